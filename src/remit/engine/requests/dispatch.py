"""Taking a turn's requests in order. Reads go together; a write or a handoff goes alone."""

import asyncio
from collections.abc import Awaitable, Sequence

from remit.core.admission.counts import over_limit
from remit.core.admission.states import approvals_at
from remit.core.admission.validation import Valid
from remit.core.admission.verdicts import AwaitApproval, AwaitEvidence, Busy, Refuse
from remit.core.journal.endings import CANCELLED, needs_approval, needs_evidence
from remit.core.journal.records import Receipt, Stopped
from remit.engine.execution import Execution
from remit.engine.requests import approvals, in_doubt
from remit.engine.requests.admit import judge, validate
from remit.engine.requests.amend import amend, amendment_of
from remit.engine.requests.delegate import delegate
from remit.engine.requests.hand_off import hand_off
from remit.engine.requests.perform import Admitted, announce, perform, save
from remit.ports.cancel import outlast


async def answer_next(ex: Execution) -> Stopped | None:
    """Deal with the first open request, and any reads beside it. Returns an ending if it waits."""
    first, *later = [request.number for request in ex.run.open]
    for number in (first, *later):
        while amendment := amendment_of(ex, ex.request(number)):
            await amend(ex, number, amendment)
    if intent := ex.request(first).intent:  # An earlier call started it.
        if intent.effect == "write":
            return await in_doubt.recover(ex, first, trust_not_found=True)
        return await _carry_out(ex, await _under_way(ex))

    valid = validate(ex, first)
    if isinstance(valid, Valid) and valid.action.effect == "write":
        turn = ex.ownership.ledger.write_turn
        with ex.interrupts.scope():
            await turn.acquire()
        try:
            if isinstance(judged := await judge(ex, first, valid, "answer"), Admitted):
                return None if judged.intent.authorized else await _write(ex, judged)
        finally:
            turn.release()
    elif isinstance(judged := await judge(ex, first, valid, "answer"), Admitted):
        if judged.intent.authorized:
            return None
        beside = [] if judged.intent.effect == "handoff" else await _beside(ex, later)
        return await _carry_out(ex, [judged, *beside])

    match judged:
        case Busy():  # It waits without the turn, which that write's children may need.
            return await in_doubt.await_other_write(ex)
        case AwaitEvidence(kinds, reason, lookups):
            assert isinstance(valid, Valid)
            wait = needs_evidence(ex.case, kinds, reason, lookups)
            return await approvals.shown(ex, first, valid, wait)
        case AwaitApproval():
            for number in later:  # They wait their turn, but an approver can see them all now.
                if ex.request(number).intent is None:
                    await judge(ex, number, validate(ex, number), "ask")
            waiting = approvals_at(ex.case, ex.run, ex.services.clock.now(), "waiting")
            return needs_approval(ex.case, waiting)
        case _:
            return None


async def _write(ex: Execution, admitted: Admitted) -> Stopped | None:
    await save(ex, admitted, receipt := await perform(ex, admitted))
    if receipt.status != "unknown":
        return None
    # What has just failed may still be on its way, so "not found" would prove nothing yet.
    return await in_doubt.recover(ex, admitted.intent.request, trust_not_found=False)


async def _beside(ex: Execution, numbers: list[int]) -> list[Admitted]:
    """Admit the reads that follow one. The first that is not admitted may need their results."""
    batch = []
    for number in numbers:
        valid = validate(ex, number)
        if isinstance(valid, Refuse) or valid.action.effect in ("write", "handoff"):
            break
        if ex.request(number).intent or over_limit(ex.run, ex.line, valid.action):
            break
        if not isinstance(judged := await judge(ex, number, valid, "start"), Admitted):
            break
        batch.append(judged)
    return batch


async def _under_way(ex: Execution) -> list[Admitted]:
    """Return the open requests that were awaiting children when the run last stopped."""
    batch = []
    for request in ex.run.open:
        if (intent := request.intent) is None:
            break
        if isinstance(valid := validate(ex, request.number), Valid):
            batch.append(Admitted(valid, intent, request.step))
        else:
            await ex.children.stop(CANCELLED, [request.number])
            await ex.ownership.record(Receipt(intent.effect_id, "refused", reason=valid.reason))
    return batch


async def _carry_out(ex: Execution, batch: Sequence[Admitted]) -> Stopped | None:
    if batch and batch[0].intent.effect == "handoff":
        return await hand_off(ex, batch[0])
    return await _together(ex, batch)


async def _together(ex: Execution, batch: Sequence[Admitted]) -> Stopped | None:
    """Carry out requests that exclude nothing, and record their receipts in order."""

    def start(one: Admitted) -> "Awaitable[Receipt | Stopped]":
        return perform(ex, one) if one.intent.effect == "read" else delegate(ex, one)

    ends: Sequence[Receipt | Stopped | BaseException]
    if len(batch) == 1:
        ends = [await start(batch[0])]
    else:
        together = asyncio.gather(*map(start, batch), return_exceptions=True)
        await outlast(together, ex.interrupts.stop)
        ends = together.result()
    await ex.ownership.record(*(end for end in ends if isinstance(end, Receipt)))
    for admitted, end in zip(batch, ends, strict=True):
        if isinstance(end, Receipt) and admitted.intent.effect == "read":
            announce(ex.events, admitted.valid.action, end)
    for end in ends:
        if isinstance(end, BaseException):
            raise end
    return next((end for end in ends if isinstance(end, Stopped)), None)
