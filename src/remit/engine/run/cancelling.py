"""Cancelling a run that no process is working on."""

from contextlib import suppress

from msgspec.structs import replace

from remit.core.errors import UsageError
from remit.core.journal.endings import CANCELLED, closing, holds_doubt
from remit.core.status import Status
from remit.engine.ledger import Decision, Ledger
from remit.ports import Journal


class Live(UsageError):
    """Some process is at work on the run, and only that one can stop it."""


async def cancel_run(journal: Journal, ledger: Ledger, run_id: str) -> None:
    """Cancel a run that waits or has lost its process, and its children before it."""
    owner = ledger.case.runs[run_id].owner
    live = Live(f'The run "{run_id}" is live in another process.')
    if owner is not None and await journal.presence(owner) == "live":
        raise live
    for child in list(ledger.case.runs[run_id].children.values()):
        if child.unfinished:
            await cancel_run(journal, ledger, child.run_id)

    def decide() -> Decision[None]:
        run = ledger.case.runs[run_id]
        if run.owner not in (None, owner):
            raise live
        if run.stopped and (run.stopped.cancelled or run.stopped.status is Status.COMPLETED):
            return (), None
        return closing(ledger.case, run, CANCELLED), None

    await ledger.commit(run_id, decide)
    await _end_if_settled(ledger, run_id)


async def finish_cancelling(journal: Journal, ledger: Ledger, run_id: str) -> None:
    """End the cancelled runs that a write of this run held up, now that it is settled."""
    with suppress(Live):  # A resume is at work on them, and goes on from here.
        for run in ledger.case.runs[run_id].lineage:
            if run.dismissed:  # It may have been lost while it was trying to settle the write.
                await cancel_run(journal, ledger, run.run_id)
            else:
                await _end_if_settled(ledger, run.run_id)


async def _end_if_settled(ledger: Ledger, run_id: str) -> None:
    """Stop a run for good, if only a write that is now settled kept it from being cancelled."""

    def decide() -> Decision[None]:
        stopped = (run := ledger.case.runs[run_id]).stopped
        if stopped is None or not run.cancelled_in_doubt or holds_doubt(ledger.case, run):
            return (), None
        ending = replace(stopped, status=CANCELLED.status, reason=CANCELLED.reason)
        return closing(ledger.case, run, ending), None

    await ledger.commit(run_id, decide)
