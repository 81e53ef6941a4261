"""The crash kit: kill a run at each boundary in turn, resume it, and look at the world."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from itertools import count
from typing import Any, Literal, Unpack, cast

import msgspec
from msgspec import Struct

from remit.agent import Agent
from remit.checking.tables.stage import approve_fully
from remit.core.errors import UsageError
from remit.core.journal.records import Intent, Receipt
from remit.core.results import Effect, Report, Run
from remit.core.status import Status
from remit.journals.memory import MemoryJournal
from remit.options import RunOptions
from remit.ports import Authority, Batch, Journal, Rates
from remit.ports.cancel import CancelToken
from remit.ports.tracer import NO_SPAN, Span, SpanKind
from remit.runtime import Backstage, Runtime

BY = "crash_test"
MAX_WAITS = 1000


class CrashFault(Struct, frozen=True):
    """One thing that went wrong after a simulated crash."""

    kind: Literal["repeated", "lost", "unrecorded", "stuck"]
    boundary: str
    """The point at which the run was killed."""
    problem: str

    def __str__(self) -> str:
        return f"{self.kind}, when killed {self.boundary}: {self.problem}"


class CrashReport(Struct, frozen=True):
    """The result of `crash_test`. It is truthy only if nothing went wrong."""

    boundaries: tuple[str, ...]
    """Every place where the run was killed."""
    in_doubt: tuple[str, ...]
    """The places after which a person would have had to say whether a write happened. These are not
    faults."""
    faults: tuple[CrashFault, ...]

    def __bool__(self) -> bool:
        return not self.faults

    def __str__(self) -> str:
        counts = f"{len(self.in_doubt)} needed a person, {len(self.faults)} faults"
        return "\n".join([f"{len(self.boundaries)} crashes, {counts}", *map(str, self.faults)])


async def approve_all(runtime: Runtime, run: Run[Any]) -> None:
    for approval in run.pending:
        await approve_fully(runtime, approval, BY)


async def crash_test(
    agent: Agent[Any],
    task: str,
    *,
    reset: Callable[[], object],
    observe: Callable[[], Collection[object] | Awaitable[Collection[object]]],
    answer: Callable[[Runtime, Run[Any]], Awaitable[object]] = approve_all,
    crashes: int = 1,
    rates: Rates | None = None,
    authority: Authority | None = None,
    **options: Unpack[RunOptions],
) -> CrashReport:
    """Test that an agent does each thing exactly as often after a crash as it does without one.

    It kills the run before and after each journal commit and each tool call, resumes it, and
    compares what happened with a run that was left alone. The tools really run, many times. The
    agent must behave the same each time, so script its model.

    Args:
        reset: A sync or async function that puts the outside world back as it was before the run.
        observe: A sync or async function that returns one item for each thing that has happened in
            the outside world, such as each payment.
        answer: An async function that is called whenever the run waits for approval or evidence.
            The default approves everything.
        crashes: How many crashes to combine. With 2, each recovery is itself killed at every point.
    """
    if crashes < 1:
        raise UsageError(f"crashes= must be at least 1, not {crashes}.")

    async def look() -> list[object]:
        seen = await _settled(observe())
        if isinstance(seen, str | bytes | Mapping) or not isinstance(seen, Collection):
            raise UsageError(
                "observe= must return a list with one item for each thing that has happened, "
                f"not a {type(seen).__name__}."
            )
        return deepcopy(list(seen))

    async def play(*plan: int) -> _Trial:
        await _settled(reset())
        trial = _Trial(look)
        await trial.play(plan, agent, task, options, answer, rates, authority)
        return trial

    expected, again = await play(), await play()
    if expected.run.status is not Status.COMPLETED:
        raise UsageError(
            f"Even with no crash, the run ends as {expected.run.status}: {expected.run.reason}"
        )
    if _beyond(expected.world, again.world) or _beyond(again.world, expected.world):
        raise UsageError(
            f"Two runs with no crash left {expected.world!r:.300} and {again.world!r:.300}. Make "
            "reset= undo everything, and leave ids and times out of what observe= returns."
        )

    boundaries, in_doubt, faults = list[str](), list[str](), list[CrashFault]()

    async def explore(*earlier: int) -> None:
        for number in count(1):
            trial = await play(*earlier, number)
            if len(trial.deaths) <= len(earlier):
                return
            boundaries.append(boundary := ", then ".join(trial.deaths))
            if trial.resolved:
                in_doubt.append(boundary)
            faults.extend(trial.faults(expected, boundary))
            if len(earlier) + 1 < crashes:
                await explore(*earlier, number)

    await explore()
    return CrashReport(tuple(boundaries), tuple(in_doubt), tuple(faults))


class _Trial:
    """One run, through as many processes as it takes."""

    run: Report
    world: list[object]

    def __init__(self, look: Callable[[], Awaitable[list[object]]]) -> None:
        self.look = look
        self.journal = MemoryJournal()
        self.deaths: list[str] = []
        self.resolved = False
        self.before: dict[str, list[object]] = {}
        """The world as each write was admitted."""
        self.seen: dict[str, Receipt] = {}
        """How each write really ended, whether or not the journal learned that."""

    async def play(
        self,
        plan: tuple[int, ...],
        agent: Agent[Any],
        task: str,
        options: RunOptions,
        answer: Callable[[Runtime, Run[Any]], Awaitable[object]],
        rates: Rates | None,
        authority: Authority | None,
    ) -> None:
        run_id, outside = options.get("run_id") or BY, Runtime(self.journal)
        for fatal in (*plan, None):
            process = _Process(self, fatal)
            runtime = Runtime(
                cast(Journal, process), rates=rates, authority=authority, tracer=process
            )
            # Delivering the job again resumes it, and starts it if no record of it survived.
            job: RunOptions = {**options, "run_id": run_id, "cancel": process.dead}
            for _ in range(MAX_WAITS):
                with suppress(_Killed):
                    async with Backstage(runtime).services() as services:
                        services.longest_arrival = 0  # No tool is stopped halfway here.
                        run = await runtime.run(agent, task, **job)
                if process.dead.cancelled or not run.status.waiting:
                    break
                records = len(await self.journal.read(run.case_id))
                await (
                    self._resolve(outside, run.in_doubt) if run.in_doubt else answer(outside, run)
                )
                if len(await self.journal.read(run.case_id)) == records:
                    break
            if not process.dead.cancelled:
                break
            await self.journal.aclose()  # Its locks go.
        self.run, self.world = await outside.show(run_id), await self.look()

    async def _resolve(self, runtime: Runtime, effect: Effect) -> None:
        """Tell the truth, as a person who had looked would."""
        seen = self.seen.get(effect.id)
        returned = seen is not None and seen.status == "performed"
        performed = returned or await self.look() != self.before[effect.id]
        result = msgspec.json.decode(seen.result) if seen else None
        await runtime.resolve(effect.id, performed=performed, by=BY, result=result)
        self.resolved = True

    def faults(self, expected: "_Trial", boundary: str) -> Iterator[CrashFault]:
        writes = list(_writes(self.run))
        for write in writes:
            truth = self.seen[write.id].status if write.id in self.seen else "refused"
            call = f"{write.action} {write.arguments!r:.300}"
            if (write.status, truth) == ("performed", "refused"):
                problem = (
                    f"{call} is recorded as performed, and it never was. Check its reconciler."
                )
                yield CrashFault("lost", boundary, problem)
                return
            if (write.status, truth) == ("refused", "performed"):
                problem = (
                    f"{call} happened, and is recorded as not performed. Check its reconciler."
                )
                yield CrashFault("unrecorded", boundary, problem)

        # A proposer that was rightly told that a write did not happen may go another way.
        told = _refused(self.run) > _refused(expected.run)
        extra = _beyond(self.world, expected.world)
        if extra := [one for one in extra if not told or one in expected.world]:
            problem = (
                f"{extra!r:.300} happened, beyond what does with no crash. Check that each read "
                "changes nothing, and that each idempotent write honours ctx.effect_id."
            )
            yield CrashFault("repeated", boundary, problem)
        if told:
            return
        if self.run.status is not Status.COMPLETED:
            problem = f"The run ends as {self.run.status}: {self.run.reason}"
            yield CrashFault("stuck", boundary, problem)
        elif missing := _beyond(expected.world, self.world):
            problem = f"{missing!r:.300} never happened."
            if self.resolved:
                problem += " A write that a person settles proves nothing, so give it a reconciler."
            yield CrashFault("lost", boundary, problem)


class _Killed(Exception):
    pass


class _Process:
    """A journal and a tracer that count boundaries. From the fatal one on, nothing is recorded.

    Its token is the run's, so no effect starts after that either.
    """

    def __init__(self, trial: _Trial, fatal: int | None) -> None:
        self.dead = CancelToken()
        self._trial, self._fatal, self._passed = trial, fatal, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._trial.journal, name)

    def reach(self, boundary: str) -> None:
        self._passed += 1
        if self._passed == self._fatal:
            self._trial.deaths.append(f"{boundary} (boundary {self._passed})")
            self.dead.cancel()

    async def append(self, batch: Batch) -> None:
        last = batch.entries[-1]
        if last.kind == Intent.__name__ and not self.dead.cancelled:
            intent = msgspec.json.decode(last.body or b"", type=Intent)
            if intent.effect == "write":
                self._trial.before[intent.effect_id] = await self._trial.look()
        commit = f"the commit of {last.kind}"
        if "/" in last.run_id:
            commit += " in a child"
        self.reach(f"before {commit}")
        if not self.dead.cancelled:
            await self._trial.journal.append(batch)
            self.reach(f"after {commit}")
        if self.dead.cancelled:
            raise _Killed

    @contextmanager
    def span(self, kind: SpanKind, name: str, parent: object, /) -> Iterator[Span]:
        if kind != "tool":
            yield NO_SPAN
            return
        self.reach(f"before the effect {name}")
        yield _Watch(self._trial.seen)
        self.reach(f"after the effect {name}")


class _Watch(Struct):
    seen: dict[str, Receipt]
    context: object = None

    def set(self, **facts: Any) -> None:
        receipt: Receipt | None = facts.get("outcome")
        if receipt is not None and receipt.status != "refused":
            earlier = self.seen.get(receipt.effect_id)
            if earlier is None or earlier.status != "performed":
                self.seen[receipt.effect_id] = receipt


def _writes(run: Report) -> Iterator[Effect]:
    yield from (effect for effect in run.effects if effect.effect == "write")
    for child in run.children.values():
        yield from _writes(child)


def _refused(run: Report) -> int:
    return sum(write.status == "refused" for write in _writes(run))


def _beyond(items: list[object], others: list[object]) -> list[object]:
    """Subtract one bag from another. Items need not be hashable."""
    rest = list(items)
    for one in others:
        with suppress(ValueError):
            rest.remove(one)
    return rest


async def _settled(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
