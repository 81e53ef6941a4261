"""Judging an approver's amendment. It takes the request's place, or the original waits on."""

from msgspec.structs import replace

from remit.core.admission import validation
from remit.core.admission.grounds import still_covers
from remit.core.admission.states import approval_stage
from remit.core.admission.verdicts import Admit, AwaitApproval, AwaitEvidence, Refuse
from remit.core.journal.records import Amended, ApprovalDecided, NotAmended, Record
from remit.core.journal.state import RequestState
from remit.engine.execution import Execution
from remit.engine.ledger import Decision
from remit.engine.requests import approvals
from remit.engine.requests.admit import try_out, validate


def amendment_of(ex: Execution, request: RequestState) -> Amended | None:
    """Return a request's amendment, if one is still to be judged."""
    if (approval := request.approval) is None:
        return None
    stage = approval_stage(ex.case, approval, ex.services.clock.now())
    return approval.amendment if stage == "amended" else None


async def amend(ex: Execution, number: int, amendment: Amended) -> None:
    """Record what comes of an amendment, unless a denial or a write comes while it is judged."""
    writes = ex.case.write_ticks
    records = await _judged(ex, number, amendment)

    def decide() -> Decision[bool]:
        stands = amendment_of(ex, ex.request(number)) == amendment and ex.case.write_ticks == writes
        return (records if stands else []), stands

    if await ex.ownership.commit(decide) and not isinstance(records[0], NotAmended):
        approvals.announce(ex, number)


async def _judged(ex: Execution, number: int, amendment: Amended) -> list[Record]:
    def refused(why: str) -> list[Record]:
        return [NotAmended(amendment.id, why)]

    if isinstance(valid := validate(ex, number), Refuse):
        return refused(valid.reason)
    original, old = ex.request(number), ex.case.approvals[amendment.id].asked
    verdict, scene = await try_out(ex, original, valid)
    if not (isinstance(verdict, Admit) or (isinstance(verdict, AwaitApproval) and verdict.asked)):
        return refused("What the approver saw has changed since.")
    unchanged = still_covers(old, valid, scene)  # The original may have come to need no approval.

    amended = replace(original, approval=None, amendment=amendment)
    if isinstance(valid := validation.validate(amended, ex.agent.actions), Refuse):
        return refused(valid.reason)
    as_shown = validation.with_the_rest_as_shown(valid, amendment, old)
    verdict, scene = await try_out(ex, amended, valid := as_shown or valid)
    if isinstance(verdict, Refuse | AwaitEvidence):
        return refused(verdict.reason)
    assert isinstance(verdict, AwaitApproval)  # An amendment is never waived.
    asked = replace(await approvals.question(ex, number, valid, verdict, scene), amends=old.id)
    was_over, is_over = ({one.pool for one in each.shares if one.over} for each in (old, asked))
    if not (unchanged and as_shown and is_over <= was_over):
        return [asked]  # The approver has yet to see some of it.
    return [asked, ApprovalDecided(asked.id, True, amendment.by, amendment.reason, amendment.roles)]
