"""When a run should be resumed with nobody asking. Every kind of worker asks here."""

from collections.abc import Collection
from datetime import datetime, timedelta

from remit.core.admission.states import approvals_at, run_stage
from remit.core.journal.conversations import ahead_of
from remit.core.journal.state import CaseState, RunState
from remit.core.status import Status

FIRST_PAUSE = timedelta(seconds=2)
LONGEST_PAUSE = timedelta(minutes=10)


def due_at(
    case: CaseState, run: RunState, now: datetime, halts: Collection[str]
) -> datetime | None:
    """Return when to resume a root run if nothing new is recorded, or `None` for never.

    `halts` has the ids of those in force. For a run with an owner, the answer holds only if that
    owner is not live. It comes later for each owner that the run has lost in a row.
    """
    if run.stopped is None and run.owner is None and _queued_behind(run):
        return None
    if (stopped := run.stopped) is None:
        return run.updated_at + pause(run.owners_lost) if run.owner else now
    if stopped.cancelled or (stage := run_stage(case, run, now, halts)) == "ended":
        return None
    if stage == "ready" or any(one.submitted for one in run.tree()):  # One kind may do.
        return now
    if stopped.status is Status.IN_DOUBT:  # A reconciler or a resend may yet tell.
        return run.updated_at + FIRST_PAUSE
    return min(
        (one.asked.expires_at for one in approvals_at(case, run, now, "waiting")), default=None
    )


def _queued_behind(run: RunState) -> bool:
    """Whether its agent has an earlier message of the same conversation to answer first."""
    ahead = (one for one in ahead_of(run) if not is_left_to_caller(one))
    return not run.joined and any(one.started.agent == run.started.agent for one in ahead)


def is_left_to_caller(run: RunState) -> bool:
    """Whether a run is a proposal at the gate that only its caller may take further.

    That caller may have moved on. Once a person has decided on the proposal, or its effect has
    started, it is seen through like any run, unless the caller is to perform it.
    """
    if run.only_authorizes:
        return True
    return run.started.proposal is not None and not any(
        one.intent or (one.approval and (one.approval.decided or one.approval.amendment))
        for one in run.requests
    )


def is_for_workers(case: CaseState, run: RunState, now: datetime) -> bool:
    """Whether a worker that has its agent would take a run up, once its wait is over."""
    if not run.unfinished or run.only_authorizes:
        return False
    return not is_left_to_caller(run) or any(approvals_at(case, run, now, "waiting"))


def pause(failures: int) -> timedelta:
    """Return how long to leave a run alone after so many tries in a row that came to nothing."""
    return min(FIRST_PAUSE * 2 ** min(failures - 1, 20), LONGEST_PAUSE) if failures else timedelta()
