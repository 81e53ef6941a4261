"""Judging recorded decisions again, under another rulebook.

History stays as it was: each decision is judged against what really came before it, with the
evidence, keys and draws that the new rules would have made of what was performed.
"""

import os
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct

from remit.audit.cases import contents, no_such_case, unblocking
from remit.audit.exports import exported
from remit.checking.replay import stranding
from remit.checking.replay.retracing import Occasion, Retrace
from remit.checking.replay.rulings import Decision, Ruling
from remit.checking.replay.stranding import Spent, Stranded
from remit.checking.replay.timeline import Timeline, as_recorded, spans_cases
from remit.core.errors import UsageError
from remit.core.journal.chain import Damaged, Unreadable
from remit.core.journal.state import RequestState, RunState
from remit.core.rules import predicates as p
from remit.core.rules.rulebook import Rulebook
from remit.ports import Clock, Entry, Journal
from remit.ports.clock import SystemClock

T = TypeVar("T")


class Change(Struct, frozen=True, kw_only=True):
    """A recorded decision that the new rulebook would make differently. `Replay` yields these."""

    case_id: str
    run_id: str
    at: datetime
    request: int | None
    action: str | None
    """The action that was proposed. This and `request` are `None` if the decision was about
    finishing the run."""
    arguments: Mapping[str, Any]
    was: Ruling
    """What the rules said at the time."""
    now: Ruling
    """What the new rulebook says."""
    reasons: tuple[str, ...]
    """Why the new rulebook does not simply allow it. These may show looked-up values."""


class Replay:
    """Judges recorded decisions again under a new rulebook, to show what it would change.

    Iterate over it with `async for` to get each `Change`. Its attributes are complete once the
    iteration has ended. It holds only a few cases in memory at a time.

    Args:
        journal: A journal, or the path of an export.
        rulebook: The new rulebook.
        agent: Replay all the runs of this agent. By default, it replays the runs that were granted
            an action for which the rulebook has a rule.
        case: Replay only this case.
        clock: Gives the time, which decides which approvals have expired.
    """

    def __init__(
        self,
        journal: Journal | str | os.PathLike[str],
        rulebook: Rulebook,
        *,
        agent: str | None = None,
        case: str | None = None,
        clock: Clock | None = None,
    ) -> None:
        if not isinstance(rulebook, Rulebook):
            raise UsageError(f"Replay takes a Rulebook, not a {type(rulebook).__name__}.")
        self.rulebook, self._journal, self._agent, self._case = rulebook, journal, agent, case
        self._clock = clock or SystemClock()
        self._begin()

    def _begin(self) -> None:
        self.runs = self.skipped = self.decisions = 0
        """`runs`, `skipped` and `decisions` count the runs that were replayed, those that were not
        covered, and the decisions that were judged again."""
        self.unclear = 0
        """How many decisions were left out because even their original rules do not reproduce them
        from the records."""
        self.undecided = 0
        """How many decisions were left out because the new rulebook needs a lookup that was not
        recorded."""
        self.unrecorded: set[str] = set()
        """The inputs, host subjects and lookups that the new rulebook reads and some records
        lack."""
        self.stranded: list[Stranded] = []
        """The waiting runs, approvals, unsettled writes and `once` keys that the new rulebook
        would disturb."""
        self.damaged: dict[str, str] = {}
        """What is wrong with each case that could not be read."""
        self._timeline, self._spent = Timeline(), Spent()

    async def __aiter__(self) -> AsyncIterator[Change]:
        self._begin()
        if spans_cases(self.rulebook):
            async for _ in self._each(None, self._timeline.add):
                pass
        async for changes in self._each(self._case, self._replay):
            for change in changes:
                yield change
        self.stranded[:0] = self._spent.stranded(self.rulebook)

    def covers(self, run: RunState) -> bool:
        """Whether the rulebook is for the agent that has the run at this point of its records."""
        return self._is_for(run.root.agent, run.root.action_names)

    def _is_for(self, agent: str, actions: Sequence[str]) -> bool:
        if self._agent is not None:
            return agent == self._agent
        return any(map(self.rulebook.match, actions))

    def _agents_of(self, run: RunState) -> list[tuple[str, Sequence[str]]]:
        """Return those that have ever had a run, and that the rulebook is for."""
        every = [*run.root.earlier_agents, (run.root.agent, run.root.action_names)]
        return [one for one in every if self._is_for(*one)]

    async def _each(self, only: str | None, work: Callable[[Retrace], T]) -> AsyncIterator[T]:
        """Yield what comes of each case that can be read."""

        def retraced(entries: Sequence[Entry]) -> T:
            return work(Retrace(entries, self.rulebook, self.covers))

        found = False
        async for entries in self._cases(only):
            if entries and only in (None, entries[0].case_id):
                found = True
                try:
                    yield await unblocking(retraced, entries)
                except Unreadable as error:
                    self.damaged[entries[0].case_id] = self._described(error)
        if only is not None and not found:
            raise no_such_case(only)

    def _described(self, error: Unreadable) -> str:
        if isinstance(error, Damaged) and isinstance(self._journal, str | os.PathLike):
            return (
                f'{self._journal}: case "{error.case_id}" is damaged: record {error.seq} '
                f"{error.problem}. Export it again, and do not edit or reformat the file."
            )
        return str(error)

    def _cases(self, only: str | None) -> AsyncIterator[Sequence[Entry]]:
        if not isinstance(source := self._journal, str | os.PathLike):
            return (entries async for _, entries in contents(source, only))
        if Path(source).is_fifo():
            raise UsageError(
                f"{source}: a pipe cannot be read twice, as a replay may need to. So save it to a "
                "file first."
            )
        return exported(source)

    def _replay(self, retrace: Retrace) -> list[Change]:
        """Nothing is counted until the whole case has been read."""
        case, judging = retrace.case, _Judging(self._timeline)
        changes = [change for one in retrace if self.covers(one.run) for change in judging.of(one)]
        agents = [self._agents_of(run) for run in case.runs.values()]
        covered = sum(map(bool, agents))
        self.runs += covered
        self.skipped += len(case.runs) - covered
        self.decisions += judging.decisions
        self.unclear += judging.unclear
        self.undecided += judging.undecided
        self.unrecorded |= judging.unrecorded
        if covered:
            self.unrecorded |= self.rulebook.inputs.keys() - case.facts.inputs.keys()
        self._spent.add(retrace, (one for each in agents for one in each), judging.freeing)
        now = self._clock.now()
        self.stranded += stranding.waiting(retrace, judging.latest, self._timeline, now)
        return changes


class _Judging:
    """The decisions of one case, in order."""

    def __init__(self, timeline: Timeline) -> None:
        self.decisions = self.unclear = self.undecided = 0
        self.unrecorded: set[str] = set()
        self.latest: dict[RequestState, Decision] = {}
        self.freeing: list[Occasion] = []
        self._timeline, self._reported = timeline, set[object]()
        self._missed: set[str] = set()
        """Lookups that an earlier request would have under the new rules, and has not."""

    def of(self, occasion: Occasion) -> Iterator[Change]:
        decision, run, old, new, *_ = occasion
        self.decisions += 1
        self.unrecorded |= new.rulebook.host_subjects - decision.revisions.keys()
        if request := decision.request:
            self.latest[request] = decision
            old.elsewhere, new.elsewhere = as_recorded(occasion), self._timeline.then(occasion)
        if stranding.frees(occasion):
            self.freeing.append(occasion)
        now, lacking = self._ruling(occasion)
        if now == decision.was:
            return
        if (again := decision.made_in(old)) != decision.was:
            self.unclear += not (run.ancestors and again == now)  # A child's own rule decided.
        elif now is None:
            self.undecided += 1
            self.unrecorded |= lacking
        elif request is None or (request, now) not in self._reported:
            self._reported.add((request, now))  # One that waited was judged before and after.
            yield Change(
                case_id=new.case_id,
                run_id=run.run_id,
                at=new.now,
                request=request.number if request else None,
                action=decision.action,
                arguments=new.arguments or {},
                was=decision.was,
                now=now,
                reasons=decision.reasons_in(new),
            )

    def _ruling(self, occasion: Occasion) -> tuple[Ruling | None, set[str]]:
        """Return the new ruling, or `None` with the lookups that it lacks."""
        decision, scene = occasion.decision, occasion.new
        now, lacking = decision.made_in(scene), set[str]()
        if self._missed and decision.action:
            lacking = self._missed & _read_back(scene.rulebook, decision.action)
        if scene.lookups is not None:
            lacking |= {one.name for one in scene.lookups.lacking}
            if scene.rulebook.digest != occasion.old.rulebook.digest:
                wanted = {one.name for one in scene.lookups.wanted}
                self._missed |= wanted - {one.name for one in decision.lookups}
        return None if lacking else now, lacking


def _read_back(rulebook: Rulebook, action: str) -> set[str]:
    """Return the lookups of earlier requests that a rule reads, as in `one.lookups.booking`."""
    names = set()
    for _, tree in rulebook.trees_of(action):
        for node in rulebook.walk(tree):
            match node:
                case p.Item(p.Item(_, p.Constant("lookups")), p.Constant(str(name))):
                    names.add(name)
                case _:
                    pass
    return names
