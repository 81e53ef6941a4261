"""Charging a run for the model calls of the runs that its tools start.

An inner run may have another runtime, journal and event loop. It keeps its own account, and each
of its calls is also reserved and settled in every outer run, on that run's own loop.
"""

import asyncio
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Protocol, TypeAlias, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from remit.core.errors import RemitError, UsageError
from remit.core.journal.index import key
from remit.core.journal.records import Called, Reported
from remit.core.limits import LimitReached
from remit.core.usage import NO_TOKENS
from remit.engine.model.budget import Budget, Ending, Reservation
from remit.engine.run.interrupts import ENDED, Interrupted, Interrupts
from remit.engine.run.ownership import Displaced, Ownership
from remit.ports import Journal, ModelRequest, Provider

M = TypeVar("M")
outer_runs: ContextVar["tuple[Outer, ...]"] = ContextVar("remit.outer_runs", default=())
"""The runs whose tools or proposers the current code is inside, innermost first."""
_blocked: ContextVar[tuple[object, ...]] = ContextVar("remit.blocked_loops", default=())


def blocking_context() -> Context:
    """Return the context for work that this thread waits for, which stops any loop that it runs."""
    context = copy_context()
    if loop := asyncio._get_running_loop():
        context.run(_blocked.set, (*_blocked.get(), loop))
    return context


UNSENT = Ending(None, NO_TOKENS, (), "It was not sent.")


class Lender(Protocol):
    """The part of an outer run's meter that this uses."""

    ownership: Ownership
    budget: Budget
    outers: "Outers"
    closed: bool

    async def lend(
        self,
        provider: Provider,
        request: ModelRequest,
        step: int,
        interrupts: Interrupts,
        listed_under: str | None,
        drawn: Collection[str],
    ) -> Reservation: ...

    def repay(self, provider: Provider, called: Called, ending: Ending) -> None: ...


def still_there(meter: Callable[[], M | None]) -> M:
    """Return the meter behind a weak reference, which is gone once its call has ended."""
    if (found := meter()) is None:
        raise Interrupted(ENDED)
    return found


class Outer(Struct, eq=False):
    """One step of an outer run. Its methods are for the inner run, on any thread."""

    _meter_ref: Callable[[], Lender | None]
    _step: int
    _interrupts: Interrupts
    waits: bool = True
    """Whether the tool is still running. A run that it has left behind outlives the outer."""

    @property
    def meter(self) -> Lender:
        return still_there(self._meter_ref)

    def open_meter(self) -> Lender | None:
        """Return the meter, unless its call has ended."""
        meter = self._meter_ref()
        return None if meter is None or meter.closed else meter

    async def is_in(self, journal: Journal) -> bool:
        ownership = self.meter.ownership
        found = await journal.find(key("run", ownership.run_id)) == ownership.case.case_id
        return found and await journal.presence(ownership.owner) == "live"

    async def reserve(
        self,
        provider: Provider,
        request: ModelRequest,
        listed_under: str | None,
        drawn: Collection[str],
        interrupts: Interrupts,
    ) -> Reservation | None:
        """Hold an inner call against this run's caps. Returns `None` if this run is over.

        Args:
            listed_under: The run of the same journal whose row has the call, if there is one.
            drawn: The pools of that journal that the call has drawn on already.
            interrupts: The inner run's.
        """
        if self.meter.closed:
            return None
        if self._interrupts.loop in _blocked.get():
            if self.meter.budget.limits_calls:
                raise UsageError(
                    "An async tool is blocking its run by running an agent synchronously, so the "
                    "run's caps cannot be kept. Use `await agent.run(...)` there, or make the tool "
                    "a plain function."
                )
            # It is recorded when it has ended, under a number that no call in progress has.
            called = Called(0, self._step, provider.model, listed_under=listed_under)
            return Reservation(called, request.max_output_tokens)
        lend = self.meter.lend(provider, request, self._step, self._interrupts, listed_under, drawn)
        lent = asyncio.run_coroutine_threadsafe(lend, self._interrupts.loop)
        try:
            with interrupts.scope():
                return await asyncio.shield(asyncio.wrap_future(lent))
        except BaseException as error:
            lent.add_done_callback(partial(self._give_back, provider))
            if isinstance(error, LimitReached):
                whose = f"This run counts against {self.meter.ownership.run_id}, which started it."
                error.args = (f"{whose} {error}",)
            if interrupts.poll() or not isinstance(error, Interrupted | Displaced):
                raise
        if not self.waits:
            return None
        interrupts.stop()
        raise Interrupted(ENDED)

    def settle(self, provider: Provider, called: Called, ending: Ending) -> None:
        self._soon(lambda: self.meter.repay(provider, called, ending))

    def report(self, record: Reported, listed_under: str | None) -> None:
        own = Reported(self._step, record.tokens, record.cost_micro_usd, listed_under=listed_under)
        drawn = [share.pool for share in record.shares if listed_under]
        self._soon(lambda: self.meter.ownership.note(self.meter.budget.reported(own, drawn)))

    def _give_back(self, provider: Provider, lent: Future[Reservation]) -> None:
        if not lent.cancelled() and lent.exception() is None:
            self.settle(provider, lent.result().called, UNSENT)

    def _soon(self, note: Callable[[], None]) -> None:
        def attempt() -> None:
            with suppress(RemitError):  # The run has ended, or has another owner.
                note()

        if asyncio._get_running_loop() is self._interrupts.loop:
            attempt()
        else:
            with suppress(RuntimeError):  # Its loop has closed.
                self._interrupts.loop.call_soon_threadsafe(attempt)


Loan: TypeAlias = tuple[Outer, Called]


class Outers:
    """All the runs that one run works inside, innermost first."""

    def __init__(
        self, run_id: str, runs: Mapping[Outer, Lender], alongside: Collection[Outer]
    ) -> None:
        """Holding `runs` keeps their meters. Those `alongside` are in the run's own journal."""
        self._runs = runs
        self._alongside = alongside
        self._listed_under: dict[Outer, str] = {}
        """A journal lists each call once, under the innermost of its runs."""
        for outer in runs:
            nested = outer.meter.outers._alongside
            self._listed_under |= dict.fromkeys(nested, outer.meter.ownership.run_id)
        self._listed_under |= dict.fromkeys(alongside, run_id)

    @classmethod
    async def of(cls, run_id: str, journal: Journal) -> "Outers":
        runs = {one: meter for one in outer_runs.get() if (meter := one.open_meter())}
        others = [one for one in runs if one.meter.ownership.run_id != run_id]
        return cls(run_id, runs, [one for one in others if await one.is_in(journal)])

    async def reserve(
        self,
        provider: Provider,
        request: ModelRequest,
        own: Reservation,
        interrupts: Interrupts,
        loans: list[Loan],
    ) -> Reservation:
        """Return a reservation with the allowance that every run can spare, and add to `loans`."""
        drawn = {share.pool for share in own.called.shares}
        for outer in self._runs:
            asked = replace(request, max_output_tokens=own.output_tokens)
            under = self._listed_under.get(outer)
            if held := await outer.reserve(
                provider, asked, under, drawn if under else (), interrupts
            ):
                loans.append((outer, held.called))
                drawn = drawn | {share.pool for share in held.called.shares}
                if held.output_tokens != own.output_tokens:
                    own = Reservation(own.called, held.output_tokens, held.limit)
        return own

    def report(self, record: Reported) -> None:
        for outer in self._runs:
            outer.report(record, self._listed_under.get(outer))


NO_OUTERS = Outers("", {}, ())
