"""The records that stop a run, for its own settlement and for whoever cancels it from outside."""

from collections.abc import Sequence

from msgspec.structs import replace

from remit.core import records as r
from remit.core.errors import UsageError
from remit.core.fold import CaseState, RunState
from remit.engine.interrupts import CANCELLED
from remit.engine.ledger import Decision, Ledger
from remit.engine.recovery import in_doubt
from remit.engine.services import Services


def closing(case: CaseState, run: RunState, ending: r.Stopped) -> Sequence[r.Record]:
    """Return the records that stop a run. Unless it waits, they answer every open request."""
    if ending.status.waiting:
        return [ending]
    records: list[r.Record] = []
    not_started = f"It was not started, because the run stopped ({ending.status})."
    for request in run.open:
        if (intent := request.intent) is None:
            records.append(r.Refusal(request.number, not_started))
        elif intent.effect != "write":
            records.append(r.Outcome(intent.effect_id, "refused", reason="It was interrupted."))
    if case.writing and run in case.runs[case.writing.run_id].lineage:
        doubt = in_doubt(case)
        ending = replace(ending, status=doubt.status, reason=doubt.reason)
    return [*records, ending]


async def cancel_run(services: Services, ledger: Ledger, run_id: str) -> None:
    """Cancel a run that waits or has lost its process, and its children before it."""
    owner = ledger.case.runs[run_id].owner
    live = UsageError(f'The run "{run_id}" is live in another process. Cancel it there.')
    if owner is not None and await services.journal.presence(owner) == "live":
        raise live
    for child in list(ledger.case.runs[run_id].children.values()):
        if child.unfinished:
            await cancel_run(services, ledger, child.run_id)

    def decide() -> Decision[None]:
        run = ledger.case.runs[run_id]
        if run.owner not in (None, owner):
            raise live
        if run.stopped and (run.stopped.cancelled or run.stopped.status is r.Status.COMPLETED):
            return (), None
        return closing(ledger.case, run, CANCELLED), None

    await ledger.commit(run_id, decide)
