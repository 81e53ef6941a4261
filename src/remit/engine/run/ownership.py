"""A run has one owner at a time, and only its owner adds to it.

Each call holds a lock in the journal for as long as it lasts. The run's latest `Started` or
`Resumed` record names the lock of its owner. A call moves through these states:

    OUTSIDE ── find it waiting ──> POISED ── take ──> OWNER ── stop ──> DONE
       │ └───────────────────── take ─────────────────^ │
       └<──────────── lose (also from POISED) ──────────┘

A call is POISED so that resuming a run which still waits writes nothing. It takes the run in the
same commit as the first thing that it has to record.
"""

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum, auto
from typing import Any, Literal, TypeAlias, TypeVar

from remit.core.errors import RemitError, UsageError
from remit.core.journal import records as r
from remit.core.journal.index import NO_PREMISES, Premises
from remit.core.journal.state import CaseState, RunState
from remit.core.limits import Limits
from remit.core.rules.rulebook import NO_RULES, Rulebook
from remit.engine.definition import Definition
from remit.engine.ledger import Decision, Ledger
from remit.engine.run.interrupts import Interrupts
from remit.ports import Journal, Presence

T = TypeVar("T")
POLL_SECONDS = 0.1
"""How often a run looks for news from other processes while it waits for one."""


class Hold(StrEnum):
    OUTSIDE = auto()
    POISED = auto()
    OWNER = auto()
    DONE = auto()


Move: TypeAlias = Literal["find it waiting", "take", "lose", "stop"]
MOVES: dict[tuple[Hold, Move], Hold] = {
    (Hold.OUTSIDE, "find it waiting"): Hold.POISED,
    (Hold.OUTSIDE, "take"): Hold.OWNER,
    (Hold.POISED, "take"): Hold.OWNER,
    (Hold.POISED, "lose"): Hold.OUTSIDE,
    (Hold.OWNER, "lose"): Hold.OUTSIDE,
    (Hold.OWNER, "stop"): Hold.DONE,
}


class Displaced(RemitError):
    """Another owner has taken the run."""


def adoption(case: CaseState, rulebook: Rulebook) -> Sequence[r.Record]:
    """Return the record of a rulebook, unless the case has it already."""
    if rulebook is NO_RULES or rulebook.digest in case.adopted:
        return ()
    return [r.RulesAdopted(rulebook.digest, rulebook.stored)]


class Ownership:
    """One call's hold on its run. Every record of the run goes through it, but a write's receipt.

    Args:
        owner: The name of the call's lock.
        team: The agents that may have the run, by name.
        limits: Those that the host gives in this call, if any.
        metadata: What the host lays over the run's in this call.
    """

    def __init__(
        self,
        ledger: Ledger,
        run_id: str,
        owner: str,
        team: Mapping[str, Definition],
        limits: Limits | None,
        metadata: Mapping[str, Any],
        interrupts: Interrupts,
    ) -> None:
        self.ledger, self.run_id, self.owner, self.team = ledger, run_id, owner, team
        self._limits, self._metadata, self._interrupts = limits, metadata, interrupts
        self.hold = Hold.OWNER if self.run.owner == self.owner else Hold.OUTSIDE
        self._found: r.Stopped | None = None

    @property
    def agent(self) -> Definition:
        """The one that has the run now."""
        if (name := self.run.agent) not in self.team:
            raise UsageError(
                f'The run "{self.run_id}" was handed to "{name}", and its agent no longer hands '
                "off to that one. Resume it with an agent that does, or cancel it."
            )
        return self.team[name]

    @property
    def case(self) -> CaseState:
        return self.ledger.case

    @property
    def run(self) -> RunState:
        return self.ledger.case.runs[self.run_id]

    @property
    def wait(self) -> r.Stopped | None:
        """While the call is poised, the ending that it found the run waiting at."""
        taken = self.run.owner == self.owner  # By a commit that seemed to fail.
        return self._found if self.hold is Hold.POISED and not taken else None

    @property
    def limits(self) -> Limits | None:
        """Those that the host gave in place of the agent's, in this call or an earlier one."""
        return self._limits or self.run.limits

    @property
    def new_rules(self) -> bool:
        return self.agent.rules != self.run.rules

    @property
    def new_terms(self) -> bool:
        """Whether the call brings limits or metadata that the run does not have yet."""
        run = self.run
        new_metadata = {**run.metadata, **self._metadata} != run.metadata
        return new_metadata or self._limits not in (None, run.limits)

    @property
    def holds(self) -> bool:
        """Whether the records, as far as this process has read them, leave the run to this call."""
        return self._held() is not None

    def _held(self) -> RunState | None:
        run = self.ledger.case.runs.get(self.run_id)
        if run is None or run.owner == self.owner:
            return run
        return run if self.wait is not None and run.stopped == self.wait else None

    def poise(self, wait: r.Stopped) -> None:
        self._found = wait
        self._move("find it waiting")

    async def take_from(self, owner: str | None, stopped: r.Stopped | None) -> bool:
        """Take the run, provided that it is still as it was seen. Returns whether it was."""

        def decide() -> Decision[bool]:
            unchanged = (self.run.owner, self.run.stopped) == (owner, stopped)
            return (self._taking() if unchanged else ()), unchanged

        with self._interrupts.journal_scope():
            taken = await self.ledger.commit(self.run_id, decide, sync=False)
        if taken:
            self._move("take")
        return taken

    async def take(self) -> None:
        """Take the run now, if the call is only poised to."""
        if self.hold is Hold.POISED and not await self.take_from(None, self._found):
            raise Displaced

    def lose(self) -> None:
        self._move("lose")

    def note(self, record: r.Record) -> None:
        """Record something about this run alone, to be written with its next commit."""
        if self.hold is not Hold.OWNER or self._held() is None:
            raise Displaced
        self.ledger.note(self.run_id, record)

    async def commit(
        self,
        decide: Callable[[], Decision[T]],
        *,
        sync: bool = True,
        premises: Premises = NO_PREMISES,
    ) -> T:
        """Commit a decision, provided that the run is still this call's. See `Ledger.commit`."""

        records: Sequence[r.Record] = ()

        def fenced() -> "Decision[T]":  # Quoted, since it would be worked out for every commit.
            nonlocal records
            if (run := self._held()) is None:
                raise Displaced
            if run.root.cancel_asked:
                self._interrupts.root.stop()
            records, value = decide()
            if records and run.owner != self.owner:
                records = [*self._taking(), *records]
            return records, value

        with self._interrupts.journal_scope():
            value = await self.ledger.commit(self.run_id, fenced, sync, premises)
        if records and self.hold is Hold.POISED:
            self._move("take")
        if records and type(records[-1]) is r.Stopped:
            self._move("stop")
        return value

    async def record(self, *records: r.Record) -> None:
        """Commit records that need no decision, and need not outlive a power cut."""
        await self.commit(lambda: (records, None), sync=False)

    async def write_notes(self) -> None:
        """Write what has been noted now, so that other cases see its effects."""
        with self._interrupts.journal_scope():
            await self.ledger.write_notes(self.run_id)

    async def presence(self, journal: Journal, owner: str) -> Presence:
        with self._interrupts.journal_scope():
            return await journal.presence(owner)

    async def pause(self, interrupts: Interrupts | None = None) -> None:
        """Wait for the case to change, here or in another process."""
        with (interrupts or self._interrupts).scope():
            await self.ledger.changed(POLL_SECONDS)
            await self.ledger.refresh()

    def _taking(self) -> Sequence[r.Record]:
        agent, actions = self.agent, tuple(self.agent.actions)
        resumed = r.Resumed(self.owner, actions, agent.rules, self._metadata, self._limits)
        return [*adoption(self.case, agent.rulebook), resumed]

    def _move(self, move: Move) -> None:
        self.hold = MOVES[self.hold, move]
