"""What state an approval or a run is in. The engine, the CLI and the pages all ask here."""

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Literal, TypeAlias

from remit.core.journal.state import ApprovalState, CaseState, RequestState, RunState
from remit.core.status import Status

ApprovalStage: TypeAlias = Literal[
    "waiting", "amended", "approved", "used", "denied", "expired", "void"
]
"""A `waiting` approval can be decided, and an `approved` one can be used.
An `amended` one is to be judged by its run. The rest are over."""
RunStage: TypeAlias = Literal["queued", "owned", "waiting", "ready", "ended"]
"""An `owned` run is live, or has lost its process. A `ready` one has what it was waiting for."""
Activity: TypeAlias = Literal["queued", "live", "lost", "waiting", "decided", "ended"]
"""A run's stage as people are told it. A `decided` one goes on when it is resumed."""


def approval_stage(case: CaseState, approval: ApprovalState, now: datetime) -> ApprovalStage:
    """Say whether an approval is live, and if not, what became of it."""
    request = case.request_of(approval)
    if approval.used:
        return "used"
    if approval.decided and not approval.decided.approved:
        return "denied"
    if request.approval is not approval or request.intent or request.answer:
        outlived = approval.left_at is not None and approval.left_at >= approval.asked.expires_at
        return "expired" if outlived else "void"
    if now >= approval.asked.expires_at:
        return "expired"
    if approval.amendment and not approval.not_amended:
        return "amended"
    return "approved" if approval.decided else "waiting"


def approvals_at(
    case: CaseState, run: RunState, now: datetime, *stages: ApprovalStage
) -> Iterator[ApprovalState]:
    """Yield the approvals of a run's open requests, and its children's, at any of some stages."""
    for member in run.tree():
        for request in member.open:
            if request.approval and approval_stage(case, request.approval, now) in stages:
                yield request.approval


def live_approvals(case: CaseState, run: RunState, now: datetime) -> list[ApprovalState]:
    """Return a run's own approvals that can still be given or used."""
    asked = (request.approval for request in run.open if request.approval)
    live = ("waiting", "amended", "approved")
    return [one for one in asked if approval_stage(case, one, now) in live]


def reserved_approvals(case: CaseState, run: RunState, now: datetime) -> list[ApprovalState]:
    """Return a run's own approvals whose requests are kept for an agent that has their tools.

    One that has expired is kept for as long again, which is how long a second asking would last.
    """
    expired = [
        one
        for request in run.open
        if (one := request.approval) and approval_stage(case, one, now) == "expired"
        if not request.expiries and now - one.asked.expires_at < one.asked.expires_at - one.at
    ]
    return [*live_approvals(case, run, now), *expired]


def is_pending(case: CaseState, approval: ApprovalState, now: datetime) -> bool:
    """Whether an approval is put before people: it waits, and its run has stopped."""
    stopped = case.runs[approval.run_id].stopped is not None
    return stopped and approval_stage(case, approval, now) == "waiting"


def doubt_of(case: CaseState, run: RunState) -> RequestState | None:
    """Return the write that a run has stopped in doubt for, until that is settled."""
    return run.doubted if run.stopped and run.doubted is case.writing else None


def _awaits_people(case: CaseState, run: RunState, now: datetime) -> bool:
    """Requests are answered in order, so a run can go on as soon as its first is decided."""
    asking = (
        one for one in run.tree() if one.stopped and one.stopped.status is Status.NEEDS_APPROVAL
    )
    firsts = (member.open[0] for member in asking if member.open)
    asked = [one.approval for one in firsts if one.approval and not one.intent]
    stages = {approval_stage(case, one, now) for one in asked}
    return stages == {"waiting"} and not any(approvals_at(case, run, now, "amended"))


def run_stage(
    case: CaseState, run: RunState, now: datetime, halts: Collection[str] | None = None
) -> RunStage:
    """Say what a run needs next. Its status only says how it last stopped.

    `halts` has the ids of those in force. Without it, a halted run is taken to be so still.
    """
    if (stopped := run.stopped) is None:
        return "queued" if run.owner is None else "owned"
    if stopped.status is Status.NEEDS_APPROVAL:
        waits = _awaits_people(case, run, now)
    elif stopped.status is Status.NEEDS_EVIDENCE:
        waits = not run.submitted.issuperset(stopped.awaits)
    elif stopped.status is Status.IN_DOUBT:
        waits = doubt_of(case, run) is not None
    elif stopped.status is Status.HALTED:
        waits = halts is None or stopped.halt in halts
    else:
        return "ended"
    below = (run_stage(case, one, now, halts) for one in run.children.values() if one.unfinished)
    return "waiting" if waits and all(stage == "waiting" for stage in below) else "ready"


def activity_of(
    case: CaseState,
    run: RunState,
    now: datetime,
    live: Collection[str],
    halts: Collection[str] | None = None,
) -> Activity:
    """Say what a run is doing. `live` has the owners that the journal says are live."""
    if (stage := run_stage(case, run, now, halts)) == "owned":
        return "live" if run.owner in live else "lost"
    return "decided" if stage == "ready" else stage


def write_in_doubt(case: CaseState, live: Collection[str]) -> RequestState | None:
    """Return the case's unsettled write, unless one of the `live` owners is performing it."""
    return case.writing if case.writing and case.writing.sender not in live else None


def request_stage(case: CaseState, request: RequestState, live: Collection[str]) -> str:
    """Say how far a request has come. `live` has the owners that are live."""
    run, receipt = case.runs[request.run_id], request.receipt
    if request.intent is None:
        return "refused" if request.answer else "waiting"
    if request is write_in_doubt(case, live):
        return "in_doubt"
    if child := run.children.get(request.number):
        status = child.stopped and child.stopped.status
        return "performed" if status == "completed" else status or "admitted"
    if receipt is None and request.intent.authorized:
        return "authorized"
    if receipt is None or receipt.status == "unknown":
        return "running" if request.sender in live else "unknown"
    return "failed" if receipt.failed else receipt.status
