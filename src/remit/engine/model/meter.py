"""Every model call of a run: counted before it is sent, retried, and charged when it ends."""

import asyncio
import operator
import random
import time
from collections.abc import Collection, Hashable, Sequence
from functools import partial
from itertools import count
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from remit.core import events
from remit.core.errors import RemitError, UsageError, describe
from remit.core.journal import history
from remit.core.journal.omissions import omissions, without
from remit.core.journal.records import Called, LeftOut, Reported, Stopped
from remit.core.limits import LimitReached
from remit.core.messages import Message, Prompt, Turn
from remit.core.usage import NO_TOKENS, Tokens
from remit.engine.definition import Definition
from remit.engine.logs import log
from remit.engine.model.budget import Budget, Ending, Reservation
from remit.engine.model.outer import NO_OUTERS, UNSENT, Loan
from remit.engine.model.turns import Gathering, tool_calls
from remit.engine.run.events import Events
from remit.engine.run.interrupts import ENDED, Interrupted, Interrupts
from remit.engine.run.ownership import Ownership
from remit.ports import (
    Finish,
    ModelRequest,
    Provider,
    ProviderError,
    Resources,
    Span,
    ToolSpec,
)
from remit.ports.tracer import NO_SPAN

RETRIES = 2
OVERLOAD_SECONDS = 90
"""How long the last model's overload is waited out for. The last pause may end after that."""
LONGEST_RETRY_AFTER = 120
MOST_PAUSES = 16
CHARS_PER_TOKEN = 3
"""Low for prose, so that the estimate errs towards compacting."""


class Asking(Struct, frozen=True, gc=False):
    """Whom one question to a model is for."""

    step: int
    interrupts: Interrupts
    live: bool = False
    """Whether its text goes out as deltas."""


class Meter:
    """It lasts for a call. `serve` gives it the agent that has the run."""

    def __init__(
        self, ownership: Ownership, interrupts: Interrupts, tell: Events, resources: Resources
    ) -> None:
        self.in_flight = 0
        self.outers = NO_OUTERS
        self.closed = False
        """Whether the call has ended, so that nothing more can be charged to it."""
        self._lent: dict[int, tuple[Provider, Called]] = {}
        """The calls that inner runs are making on its account."""
        self.ownership, self._interrupts = ownership, interrupts
        self._tell, self._resources = tell, resources

    def serve(self, agent: Definition, budget: Budget) -> None:
        self.agent, self.budget, self._limits = agent, budget, budget.limits
        self._providers = list(agent.providers)
        self._memo: dict[Hashable, Any] = {}
        self._billed = (0, 0)
        """How many messages the history had when a call last reported its input, and that input."""

    async def converse(
        self,
        step: int,
        tools: Sequence[ToolSpec] | None = None,
        prompt: str = "",
        provider: Provider | None = None,
    ) -> Turn:
        """Ask with the run's own history, which is compacted when it does not fit.

        If it cannot be sent, less of it is tried: see `omissions`.
        Without `tools`, this is the proposer's own turn, with those that it was granted.
        """
        ownership, providers = self.ownership, [provider] if provider else self._providers
        asking = Asking(step, self._interrupts, tools is None and not ownership.run.ancestors)
        window = providers and getattr(providers[0], "context_window", None)
        if window and (estimate := self._estimate()) > 0.8 * window:
            self._compact(0.5 * window / estimate)
        omission, untried = None, None
        while True:
            request = self._with_history(omission, prompt, tools, asking)
            calls = ownership.run.tally.model_calls
            try:
                turn, tokens = await self._whole_turn(providers, request, asking)
                break
            except (ProviderError, UsageError, LimitReached) as error:
                if _is_overflow(error) and self._compact(0.5):
                    omission, untried = None, None
                    continue
                run = ownership.run
                if not _less_may_do(error, sent=run.tally.model_calls != calls):
                    raise
                untried = untried or omissions(run.history, run.started.task, run.failed_at)
                if (omission := next(untried, None)) is None:
                    raise
        if omission:
            ownership.note(omission)
        if tokens:
            self._billed = len(ownership.run.history), tokens.input_tokens
        return turn

    async def ask(
        self,
        messages: Sequence[Message],
        instructions: str,
        tools: Sequence[ToolSpec],
        provider: Provider | None,
        asking: Asking,
        schema: dict[str, Any] | None = None,
    ) -> Turn:
        """Ask apart from the run's history."""
        asking.interrupts.check()
        request = self._request(messages, instructions, tools, schema, {}, asking)
        providers = [provider] if provider else list(self.agent.providers)
        return (await self._whole_turn(providers, request, asking))[0]

    def report(self, record: Reported) -> None:
        """Charge the run for what was spent without a metered model, from any thread."""
        if not self.ownership.holds:
            raise Interrupted(ENDED)
        self.outers.report(record := self.budget.reported(record))
        if asyncio._get_running_loop() is self._interrupts.loop:
            self.ownership.note(record)
        else:
            self._interrupts.loop.call_soon_threadsafe(self.ownership.note, record)

    async def lend(
        self,
        provider: Provider,
        request: ModelRequest,
        step: int,
        interrupts: Interrupts,
        listed_under: str | None,
        drawn: Collection[str],
    ) -> Reservation:
        """Reserve for a call that an inner run is about to make. See `Outer.reserve`."""
        if self.closed:
            raise Interrupted(ENDED)
        self.in_flight += 1
        try:
            held = await self.budget.reserve(
                provider, request, step, interrupts, listed_under, drawn
            )
            self._lent[held.called.call] = provider, held.called
            return held
        finally:
            self.in_flight -= 1

    def repay(self, provider: Provider, called: Called, ending: Ending) -> None:
        """Charge the run for an inner run's call, unless it has been written off."""
        if not called.call:
            self.ownership.note(called)
        elif self._lent.pop(called.call, None) is None:
            return
        self._charge(provider, called, ending)

    async def end_calls(self, ending: Stopped) -> None:
        """Stop the calls that the host, or a task that a tool left behind, is still making."""
        if self.in_flight:
            self._interrupts.stop(ending)
            self._interrupts.of_writes.stop(ending)
        while self.in_flight:
            await self.ownership.ledger.changed(0.005)
        for provider, called in [*self._lent.values()]:  # Those runs go on, on their own.
            self.repay(provider, called, Ending(None, None, (), "The run ended before this call."))

    def _estimate(self) -> int:
        seen, tokens = self._billed
        chars = sum(map(history.size, self.ownership.run.history[seen:]))
        return tokens + chars // CHARS_PER_TOKEN

    def _compact(self, share: float) -> bool:
        run = self.ownership.run
        target = int(share * sum(map(history.size, run.history)))
        if (choice := history.plan(run.history, run.started.task, target)) is None:
            return False
        self.ownership.note(choice)
        self._billed = (0, 0)
        self._tell.emit(events.HistoryCompacted, choice.drop)
        return True

    def _with_history(
        self,
        omission: LeftOut | None,
        prompt: str,
        tools: Sequence[ToolSpec] | None,
        asking: Asking,
    ) -> ModelRequest:
        """Return a request with the run's history, less an omission, and then any prompt."""
        run, shape = self.ownership.run, self.agent.output.shape
        messages = without(run.history, omission) if omission else run.history
        messages = [*messages, Prompt(prompt)] if prompt else messages
        offered = self.agent.model_tools if tools is None else tools
        schema = shape.schema if shape and tools is None else None
        instructions = self.agent.instructions_for(run)
        return self._request(messages, instructions, offered, schema, self._memo, asking)

    def _request(
        self,
        messages: Sequence[Message],
        instructions: str,
        tools: Sequence[ToolSpec],
        schema: dict[str, Any] | None,
        memo: dict[Hashable, Any],
        asking: Asking,
    ) -> ModelRequest:
        return ModelRequest(
            history=messages,
            resources=self._resources,
            instructions=instructions,
            tools=tools,
            max_output_tokens=self._limits.output_tokens,
            reasoning=self.agent.reasoning,
            output_schema=schema,
            deadline=asking.interrupts.deadline,
            cancel=asking.interrupts.token,
            memo=memo,
        )

    async def _whole_turn(
        self, providers: list[Provider], request: ModelRequest, asking: Asking
    ) -> tuple[Turn, Tokens | None]:
        """Call again for as long as the server pauses the turn. Each call is metered."""
        earlier, said = request.history, ""
        for _ in range(MOST_PAUSES):
            turn, finish = await self._call(providers, request, asking)
            if said:
                turn = replace(turn, text=said + turn.text)
            if finish.reason != "paused" or turn.proposals:
                return turn, finish.usage
            said, request = turn.text, replace(request, history=[*earlier, turn])
        raise ProviderError(f"The server paused one turn {MOST_PAUSES} times.")

    async def _call(
        self, providers: list[Provider], request: ModelRequest, asking: Asking
    ) -> tuple[Turn, Finish]:
        """Try each provider in turn, with retries. One that fails moves to the back of the list."""
        if not providers:
            raise UsageError(f'The agent "{self.agent.name}" has no model. Give it model=.')
        failures: list[tuple[str, ProviderError]] = []
        interrupts, untried = asking.interrupts, providers.copy()
        self.in_flight += 1
        try:
            while untried:
                provider = untried.pop(0)
                asked, patience = request, 0.0 if untried else OVERLOAD_SECONDS
                for attempt in count():
                    try:
                        held = await self.budget.reserve(provider, asked, asking.step, interrupts)
                        loans: list[Loan] = []
                        if self.outers is not NO_OUTERS:
                            held = await self._borrow(provider, asked, held, interrupts, loans)
                        with self._tell.span("model", provider.model) as span:
                            return await self._send(provider, asked, held, loans, span, asking)
                    except ProviderError as error:
                        if _is_overflow(error):
                            raise
                        pause = self._pause(error, attempt, patience, request.deadline)
                        if pause is None:
                            failures.append((provider.model, error))
                            break
                        if error.correction:
                            asked = _corrected(request, error.correction)
                    finally:
                        await self.budget.give_back(interrupts)
                    with interrupts.scope():
                        await asyncio.sleep(pause)
                    patience -= pause
                providers.sort(key=partial(operator.is_, provider))
        finally:
            self.in_flight -= 1
        texts = (f"{e}" if f"{e}".startswith(f"{m} ") else f"{m}: {e}" for m, e in failures)
        rejected = any(error.kind == "rejected" for _, error in failures)
        raise ProviderError(" ".join(texts), kind="rejected" if rejected else "transient")

    async def _borrow(
        self,
        provider: Provider,
        request: ModelRequest,
        held: Reservation,
        interrupts: Interrupts,
        loans: list[Loan],
    ) -> Reservation:
        try:
            return await self.outers.reserve(provider, request, held, interrupts, loans)
        except BaseException:
            self._charge(provider, held.called, UNSENT, loans)
            raise

    def _pause(
        self, error: ProviderError, attempt: int, patience: float, deadline: float | None
    ) -> float | None:
        """Return how long to wait before the same provider is tried again, if it is to be."""
        backoff = min(0.5 * 2 ** min(attempt, 6), 30) * random.uniform(0.75, 1)
        pause = backoff if error.retry_after is None else error.retry_after
        retries = self._limits.retries
        if attempt >= (RETRIES if retries is None else retries):
            if not (retries is None and error.overloaded and patience > 0):
                return None
            pause = max(pause, backoff)  # A server that keeps saying "at once" is not believed.
        left = (deadline or float("inf")) - time.monotonic()
        too_long = pause > min(LONGEST_RETRY_AFTER, left)
        return None if error.kind != "transient" or too_long else pause

    async def _send(
        self,
        provider: Provider,
        request: ModelRequest,
        held: Reservation,
        loans: Sequence[Loan],
        span: Span,
        asking: Asking,
    ) -> tuple[Turn, Finish]:
        tell, interrupts = self._tell, asking.interrupts
        if held.output_tokens != request.max_output_tokens or span.context is not None:
            request = replace(request, max_output_tokens=held.output_tokens, span=span.context)
        if span is not NO_SPAN:
            span.set(provider=provider, request=request)
        gathering = Gathering(self._limits, interrupts, tell if asking.live else None)
        call, sent = held.called.call, False
        try:
            tell.emit(events.ModelStarted, call, asking.step, provider.model)
            interrupts.check()
            sent = True
            finish = await gathering.gather(provider, request)
            turn = gathering.turn()
        except BaseException as error:
            failure = _as_failure(error)
            known = failure if isinstance(failure, ProviderError) else None
            billed = sent and (known is None or known.billed)
            tokens = (known.usage if known else None) if billed else NO_TOKENS
            served = known.served_model if known else None
            why = describe(failure)
            cost = self._charge(provider, held.called, Ending(served, tokens, (), why), loans)
            span.set(served_model=served, tokens=tokens, cost_micro_usd=cost, error=failure)
            span.set(halted=interrupts.ending is not None)
            tell.emit(events.ModelFailed, call, why, tokens, gathering.shown)
            raise failure from failure.__cause__

        served, tokens = finish.served_model, finish.usage
        cost = self._charge(provider, held.called, Ending(served, tokens, finish.passes), loans)
        if span is not NO_SPAN:
            span.set(served_model=served, tokens=tokens, cost_micro_usd=cost)
            span.set(finish=finish, turn=turn)
        if tell.outlet.heard:
            tell.emit(
                events.ModelFinished, call, served, tokens, cost, finish.reason, tool_calls(turn)
            )
        interrupts.check()
        if finish.reason == "length":
            at = f" of {held.output_tokens} tokens" if held.output_tokens else ""
            cut = f"The model's turn was cut by the output limit{at}, and not used."
            needed = held.output_tokens if held.limit == "output_tokens" else None
            raise LimitReached(held.limit, cut, needed or 0)
        if finish.reason == "filtered":
            words = " ".join(filter(None, (finish.detail, turn.text[:500])))
            raise ProviderError(f"The model declined, or was filtered. {words}".strip())
        return turn, finish

    def _charge(
        self, provider: Provider, called: Called, ending: Ending, loans: Sequence[Loan] = ()
    ) -> int | None:
        for outer, lent in loans:
            outer.settle(provider, lent, ending)
        self.ownership.note(returned := self.budget.settle(provider, called, ending))
        return returned.cost_micro_usd


def _corrected(request: ModelRequest, correction: str) -> ModelRequest:
    told = Prompt(f"[Remit] Your last reply was not accepted, and nothing was done: {correction}")
    return replace(request, history=[*request.history, told])


def _is_overflow(error: Exception) -> bool:
    return isinstance(error, ProviderError) and error.kind == "overflow"


def _less_may_do(error: Exception, *, sent: bool) -> bool:
    """Whether a request's content may be at fault: a vendor refused it, or it was never sent."""
    return error.kind in ("rejected", "overflow") if isinstance(error, ProviderError) else not sent


def _as_failure(error: BaseException) -> BaseException:
    """Read a provider's own exception as a failed call. Anything else goes on as it is."""
    if isinstance(error, RemitError) or not isinstance(error, Exception):
        return error
    stalled = isinstance(error, TimeoutError)
    message = f"The stream stalled: {error}." if stalled else describe(error)
    if not stalled:
        log("A provider failed.", error=error)
    failure = ProviderError(message, kind="transient" if stalled else "rejected")
    failure.__cause__ = error
    return failure
