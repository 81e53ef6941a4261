"""The decisions of a rulebook: as they were recorded, and as they would be made."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from remit.core.actions import Action, Effect
from remit.core.admission.finishing import may_finish
from remit.core.admission.verdicts import AwaitEvidence, Finish
from remit.core.journal import records as r
from remit.core.journal.state import RequestState, RunState
from remit.core.rules import frontier
from remit.core.rules.allowances import Share
from remit.core.rules.evaluation import Scene
from remit.core.rules.lookups import Looked
from remit.core.rules.rulebook import NO_RULES, Rulebook
from remit.core.schemas.shapes import Parameters, parse_object
from remit.core.status import Status

_UNSIGNED = Parameters({}, "")


class Ruling(Struct, frozen=True):
    """What a rulebook says about a request, or about finishing a run.

    It does not include what an authority or an approver then decides.
    """

    status: Literal["admissible", "needs_approval", "needs_evidence", "blocked"]
    capability: str | None = None
    outcome: str | None = None

    def __str__(self) -> str:
        if self.capability:
            return f"needs {self.capability}"
        return f'reaches "{self.outcome}"' if self.outcome else self.status.replace("_", " ")


BLOCKED, WAITS = Ruling("blocked"), Ruling("needs_evidence")


class Decision(Struct, frozen=True):
    """A recorded ruling, with what it was made on."""

    was: Ruling
    revisions: Mapping[str, str]
    request: RequestState | None = None
    """`None` for a proposal to finish."""
    effect: Effect = "write"
    validated: Raw = r.NULL
    lookups: tuple[Looked, ...] = ()
    shares: tuple[Share, ...] = ()
    taken: bool = False
    """Whether what other cases had spent of `once` stood against it."""
    amended: bool = False

    @property
    def action(self) -> str | None:
        return self.request.proposal.action if self.request else None

    def arguments(self) -> dict[str, Any] | None:
        if self.request is None:
            return None
        if self.validated == r.NULL:
            return parse_object(self.request.arguments)
        arguments: dict[str, Any] = msgspec.json.decode(self.validated)
        return arguments

    def stand_in(self) -> Action:
        """Return as much of its action as the journal knows."""
        return Action(self.action or "", "", _UNSIGNED, self.effect)

    def made_in(self, scene: Scene) -> Ruling | None:
        """Return the ruling in a scene, or `None` if it takes a lookup that the scene lacks."""
        if self.action is None:
            if isinstance(verdict := may_finish(scene), Finish):
                return Ruling("admissible", None, verdict.outcome)
            return WAITS if isinstance(verdict, AwaitEvidence) else BLOCKED
        if self.unruled(scene.rulebook):
            return BLOCKED
        now = frontier.standing(self.stand_in(), scene, reasons=False)
        if scene.lookups is not None and scene.lookups.lacking:
            return None
        if now.status == "blocked":
            return WAITS if now.awaits else BLOCKED
        if self.amended:  # An amendment is never waived.
            return Ruling("needs_approval", now.capability or self.was.capability)
        return Ruling(now.status, now.capability)

    def reasons_in(self, scene: Scene) -> tuple[str, ...]:
        """Tell an operator why it is not simply allowed."""
        scene = replace(scene, candid=True)
        if self.action is None:
            return () if isinstance(may_finish(scene), Finish) else frontier.lacking(scene)
        if self.unruled(scene.rulebook):
            return (f"{self.action} is a write and has no rule.",)
        return frontier.standing(self.stand_in(), scene).reasons

    def unruled(self, rulebook: Rulebook) -> bool:
        """Whether it is about a write that has no rule. No agent has both that and the rulebook."""
        unmatched = rulebook.match(self.action or "") is None
        return unmatched and self.effect == "write" and rulebook is not NO_RULES


def decision_in(record: r.Record, run: RunState, rulebook: Rulebook) -> Decision | None:
    """Return the decision that a record holds, if its run's rulebook made one."""
    finishes = not run.ancestors and run.started.proposal is None
    match record:
        case r.Intent(number) | r.ApprovalAsked(number):
            was = Ruling("needs_approval" if record.capability else "admissible", record.capability)
            request = run.request(number)
            return _of_request(was, request, record)
        case r.Refusal(number, by=str(by)):
            request = run.request(number)
            needs = rulebook.rule(request.proposal.action).needs
            # The rules may have come to block it while the authority was being asked.
            blocked = record.reason.startswith(f"{request.proposal.action} is blocked: ")
            asked = by in ("authority", "approval") and not blocked
            was = Ruling("needs_approval", needs) if asked else BLOCKED
            return replace(_of_request(was, request, record), taken=by == "key")
        case r.Told(revisions=revisions) if revisions is not None and finishes:
            return Decision(BLOCKED, revisions)
        case r.Stopped(frontier=None):
            return None  # The host's revisions could not be read.
        case r.Stopped(Status.COMPLETED) if finishes:
            return Decision(Ruling("admissible", None, record.outcome), record.revisions)
        case r.Stopped(Status.NEEDS_EVIDENCE):
            if any(child.unfinished for child in run.children.values()):
                return None
            if not run.open:
                return Decision(WAITS, record.revisions) if finishes else None
            effect = rulebook.rule(run.open[0].proposal.action).effect or "write"
            return Decision(WAITS, record.revisions, run.open[0], effect, lookups=record.lookups)
        case _:
            return None


def _of_request(
    was: Ruling, request: RequestState, record: r.Intent | r.ApprovalAsked | r.Refusal
) -> Decision:
    grounds = record.arguments, record.lookups, record.shares
    amended = bool(request.amendment or (isinstance(record, r.ApprovalAsked) and record.amends))
    return Decision(was, record.revisions, request, record.effect, *grounds, amended=amended)
