"""What a new rulebook would strand, if it took over the journal as that is now.

Nothing is made again here. A deployment goes on with the recorded evidence, keys and draws.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from remit.checking.replay.retracing import Occasion, Retrace
from remit.checking.replay.rulings import BLOCKED, Decision
from remit.checking.replay.timeline import Timeline
from remit.core.admission.grounds import aged, digest_like
from remit.core.admission.requests import denial
from remit.core.admission.states import live_approvals, reserved_approvals, run_stage
from remit.core.admission.validation import Valid
from remit.core.errors import counted
from remit.core.journal.records import ApprovalAsked
from remit.core.journal.state import CaseState, RequestState, RunState
from remit.core.rules import once
from remit.core.rules.evaluation import Scene
from remit.core.rules.rulebook import Rulebook
from remit.core.schemas.shapes import Arguments


class Stranded(Struct, frozen=True, kw_only=True):
    """Something in the journal that would not carry over to a new rulebook unchanged."""

    kind: Literal["undeclared", "freed", "run", "approval", "tool", "doubt"]
    """What would happen to it:

    - `undeclared`: a `once` rule has changed, and must say what it `was`.
    - `freed`: keys that were already used would no longer block anything.
    - `run`: a waiting run's request would be blocked.
    - `approval`: an approval that is still valid would become void.
    - `tool`: a request that is kept for its approval would have no tool, so a resume would fail.
    - `doubt`: a write that is not settled would have no tool to reconcile or resend it.
    """
    agent: str
    action: str
    reasons: tuple[str, ...]
    case_id: str | None = None
    run_id: str | None = None
    """The run. This and `case_id` are `None` for a `once` rule, which concerns all cases."""
    approval_id: str | None = None
    effect_id: str | None = None
    """For `doubt`, the id that `Runtime.resolve` takes."""


def waiting(
    retrace: Retrace, latest: Mapping[RequestState, Decision], timeline: Timeline, now: datetime
) -> Iterator[Stranded]:
    """Yield what is stranded in a case that has been retraced, by each request's last decision."""
    case = retrace.case
    for request, decision in latest.items():
        run, action = case.runs[request.run_id], request.proposal.action
        if decision.unruled(retrace.rulebook) and (kept := _kept_for_its_tool(case, request, now)):
            yield kept
            continue
        if request.intent or request.answer or denial(request):
            continue
        old, new = retrace.scenes(decision, run, case.revisions, now)
        if request.approval and aged(request.approval, old):  # A resume would read that again.
            old, new = retrace.scenes(decision, run, case.revisions, request.approval.at)
        old.elsewhere, new.elsewhere = timeline.now(action, old), timeline.now(action, new)
        if (was := decision.made_in(old)) == BLOCKED:
            continue  # That is not the new rulebook's doing.
        would, where = decision.made_in(new), _at(run, action)
        if would == BLOCKED and run_stage(case, run.root, now) in ("waiting", "ready"):
            yield replace(where, reasons=decision.reasons_in(new))
        approval = request.approval
        if approval is None or approval not in live_approvals(case, run, now):
            continue
        waived = was != would and would is not None and would.status == "admissible"
        asked = approval.asked
        if not waived and _digest(decision, old, asked) != _digest(decision, new, asked):
            signed = approval.decided
            state = f"{signed.by} has given it" if signed else "It waits for a person"
            reasons = (f"{state}, and it rests on rules that would change.",)
            yield replace(where, kind="approval", reasons=reasons, approval_id=asked.id)


def _kept_for_its_tool(case: CaseState, request: RequestState, now: datetime) -> Stranded | None:
    """Say what becomes of a write whose tool is gone, unless it is over or would be refused."""
    run, action, approval = case.runs[request.run_id], request.proposal.action, request.approval
    where = _at(run, action)
    gone = f"The rulebook has no rule for {action}, so an agent that uses it has no such tool."
    if request is case.writing and request.intent:
        state = "It is in doubt" if request.sender is None else "It is running, or is in doubt"
        then = (
            f"{state}. Only an agent that still has the tool can reconcile or resend it. Otherwise "
            "a person must resolve it, and until then no write on its case can start."
        )
        return replace(
            where, kind="doubt", reasons=(gone, then), effect_id=request.intent.effect_id
        )
    if approval is None or approval not in reserved_approvals(case, run, now):
        return None
    then = (
        "The approval stays good until it expires, and an agent that still has the tool can use it."
        if approval in live_approvals(case, run, now)
        else "The approval has expired. For a while, an agent that has the tool can ask again."
    )
    reasons = gone, "A resume by that agent would fail, and record nothing.", then
    return replace(where, kind="tool", reasons=reasons, approval_id=approval.asked.id)


def _at(run: RunState, action: str) -> Stranded:
    root, case_id = run.root, run.started.commission.case_id
    agent = root.agent
    return Stranded(
        kind="run", agent=agent, action=action, reasons=(), case_id=case_id, run_id=root.run_id
    )


def _digest(decision: Decision, scene: Scene, asked: ApprovalAsked) -> str:
    """The journal lacks the tool, so this can be compared only with another that is made here."""
    data = dict(scene.arguments or {})
    valid = Valid(decision.stand_in(), Arguments(data, data))
    return digest_like(asked, valid, scene)


def frees(occasion: Occasion) -> bool:
    """Whether the new rules would let an effect happen again, though its `once` key is spent."""
    action, new = occasion.decision.action or "", occasion.new.apart()
    if not (occasion.intent and occasion.intent.once and occasion.old.rulebook.once_name(action)):
        return False
    keys = once.every_key(action, new)
    unknown = new.rulebook.once_name(action) and None in keys
    return not (occasion.intent.once in keys or unknown or new.rulebook.match(action) is None)


class Spent:
    """The `once` rules that have been spent, over all cases."""

    def __init__(self) -> None:
        self._marks: defaultdict[str, set[str]] = defaultdict(set)
        self._actions: defaultdict[str, set[str]] = defaultdict(set)
        """Both are by agent. Only the agents that are covered have actions."""
        self._freed: Counter[tuple[str, str]] = Counter()

    def add(
        self, retrace: Retrace, agents: Iterable[tuple[str, Sequence[str]]], freeing: list[Occasion]
    ) -> None:
        """Take in a retraced case, its covered agents, and the effects that `frees` chose."""
        case = retrace.case
        for mark in retrace.tombstone.marks if retrace.tombstone else +case.marks:
            self._marks[mark.topic].add(mark.text)
        for agent, actions in agents:
            self._actions[agent].update(actions)
        for one in freeing:
            if one.intent and one.intent.effect_id not in retrace.refused:
                self._freed[one.agent, one.decision.action or ""] += 1

    def stranded(self, rulebook: Rulebook) -> Iterator[Stranded]:
        for agent, known in sorted(self._actions.items()):
            named = (name for name in rulebook.once_names if name not in rulebook.patterns)
            for action in sorted({*known, *named}):
                marks = self._marks[agent] if rulebook.once_name(action) else ()
                if change := once.undeclared_change(rulebook, action, marks):
                    yield Stranded(kind="undeclared", agent=agent, action=action, reasons=(change,))
                elif count := self._freed[agent, action]:
                    freed = (
                        f"It has spent {counted(count, 'key')} that the new rule would not check, "
                        "so what was done could be done again."
                    )
                    yield Stranded(kind="freed", agent=agent, action=action, reasons=(freed,))
