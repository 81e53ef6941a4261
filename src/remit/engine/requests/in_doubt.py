"""Writes that may or may not have happened. Knowledge settles them, and never a blind retry."""

import time
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from remit.core.admission.halts import Forbidden
from remit.core.admission.verdicts import Refuse
from remit.core.journal.endings import CANCELLED, in_doubt
from remit.core.journal.records import Receipt, Resent, Stopped
from remit.core.journal.state import CaseState
from remit.engine.execution import Execution
from remit.engine.ledger import Decision
from remit.engine.logs import log
from remit.engine.requests.admit import validate
from remit.engine.requests.perform import Admitted, perform, performed, save
from remit.engine.run.interrupts import Interrupted
from remit.engine.run.ownership import Ownership
from remit.ports import Journal, KeyTaken, NotFound, Performed

ARRIVAL_SECONDS = 5
"""How long a write is given to reach the outside system, if its tool has no timeout of its own."""


async def recover(ex: Execution, number: int, *, trust_not_found: bool) -> Stopped | None:
    """Go on from this run's own unsettled write. Returns an ending if it stays in doubt."""
    await _outwait_sender(ex.ownership, ex.services.journal)
    request = ex.case.writing
    if request is None or request.run_id != ex.run.run_id or (intent := request.intent) is None:
        return None
    # Afresh, since the tool may have changed the values that it was given.
    if isinstance(valid := validate(ex, number), Refuse):
        known = request.proposal.action in ex.agent.actions
        change = "reads its arguments differently now" if known else "no longer has that tool"
        return in_doubt(ex.case, f"The agent {change}, so it cannot reconcile or resend it.")
    return await _settle(ex, Admitted(valid, intent, request.step), trust_not_found)


async def settle_cancelled(ex: Execution) -> Stopped:
    """Try to settle a cancelled child's write, or let its own children try. It stays cancelled."""
    await ex.children.outwait()
    if (request := ex.case.writing) and request.run_id == ex.run.run_id:
        await recover(ex, request.number, trust_not_found=True)
    return CANCELLED


async def await_other_write(ex: Execution) -> Stopped | None:
    """Wait for another run's write to end. Returns an ending if nobody can say how it did."""
    while True:
        await _outwait_sender(ex.ownership, ex.services.journal)
        if (request := ex.case.writing) is None:
            return None
        if await ex.children.at_work(ex.case.runs[request.run_id]):
            await ex.ownership.pause()
            continue
        with ex.interrupts.scope():
            await ex.ownership.ledger.refresh()
        if ex.case.writing is request and request.sender is None:
            return in_doubt(ex.case)


async def _outwait_sender(ownership: Ownership, journal: Journal) -> None:
    """Return once nobody is performing a write, recording as unknown one whose sender is gone."""

    def decide(lost: Receipt, sender: str) -> Decision[None]:
        return ([lost] if ownership.case.effects[lost.effect_id].sender == sender else []), None

    while (request := ownership.case.writing) and request.intent and (sender := request.sender):
        presence = await ownership.presence(journal, sender)
        if presence == "live" and sender != ownership.owner:
            await ownership.pause()
            continue
        earlier = request.receipt is not None and request.receipt.may_continue
        lost = Receipt(
            request.intent.effect_id,
            "unknown",
            reason="The process that started it was lost",
            may_continue=earlier or presence != "dead",
        )
        await ownership.commit(partial(decide, lost, sender))


async def _settle(ex: Execution, admitted: Admitted, trust_not_found: bool) -> Stopped | None:
    """Try the reconciler, then a resend if that is harmless. Returns an ending if neither tells."""
    action, effect_id = admitted.valid.action, admitted.intent.effect_id
    doubt = _doubt(ex.case, effect_id)
    believed = trust_not_found and not (action.idempotent or (doubt and doubt.may_continue))
    early_by = _time_to_arrive(ex, admitted)
    found = await _reconcile(ex, admitted) if doubt else None
    if isinstance(found, NotFound) and believed and early_by > 0:
        found = await _reconcile_later(ex, admitted, early_by)
    if isinstance(found, Performed):
        await ex.ownership.take()
        await save(ex, admitted, await performed(ex, admitted, found.result))
    elif isinstance(found, NotFound) and believed:
        await ex.ownership.commit(lambda: _not_found(ex.case, effect_id, doubt))
    if action.idempotent and _doubt(ex.case, effect_id):
        await _resend(ex, admitted)
    ex.interrupts.check()
    return in_doubt(ex.case) if _doubt(ex.case, effect_id) else None


def _doubt(case: CaseState, effect_id: str) -> Receipt | None:
    receipt = case.effects[effect_id].receipt
    return receipt if receipt and receipt.status == "unknown" else None


def _not_found(case: CaseState, effect_id: str, asked_at: Receipt | None) -> Decision[None]:
    """An attempt that may have been running when the reconciler was asked is never "not found"."""
    if (doubt := _doubt(case, effect_id)) is None or doubt != asked_at:
        return (), None
    why = f"{case.effects[effect_id].proposal.action} was interrupted, and did not happen."
    return [Receipt(effect_id, "refused", reason=why)], None


def _time_to_arrive(ex: Execution, admitted: Admitted) -> float:
    """Return the seconds for which what a stopped attempt sent may still be on its way."""
    now = ex.services.clock.now()
    since = now - (ex.case.effects[admitted.intent.effect_id].doubted_at or now)
    allowed = min(admitted.valid.action.timeout or ARRIVAL_SECONDS, ex.services.longest_arrival)
    return allowed - max(since.total_seconds(), 0)


async def _reconcile_later(ex: Execution, admitted: Admitted, seconds: float) -> object:
    """Ask again after a wait, unless someone settles the write meanwhile."""
    until = time.monotonic() + seconds
    while _doubt(ex.case, admitted.intent.effect_id) and not ex.interrupts.leaving:
        if time.monotonic() >= until:
            return await _reconcile(ex, admitted)
        await ex.ownership.pause()
    return None


async def _reconcile(ex: Execution, admitted: Admitted) -> object:
    name = admitted.valid.action.name
    if (reconcile := getattr(ex.agent.ports[name], "reconcile", None)) is None:
        return None
    try:
        with ex.interrupts.scope(ex.limits.tool_seconds):
            request = admitted.request(ex.host, ex.interrupts)
            return await ex.services.resources.call(reconcile, request)
    except Interrupted:
        return None
    except Exception as error:
        log("The reconciler of %s failed on %s.", name, admitted.intent.effect_id, error=error)
        return None


async def _resend(ex: Execution, admitted: Admitted) -> None:
    effect_id = admitted.intent.effect_id

    def decide() -> Decision[Receipt | None]:
        doubt = _doubt(ex.case, effect_id)
        return ([Resent(effect_id)] if doubt else []), doubt

    ex.interrupts.check()
    halts, earlier = ex.services.halts, None
    ex.attempt.judge()
    try:
        while True:
            with ex.interrupts.journal_scope():
                await halts.confirm(ex.run, admitted.valid.action.name)
            with suppress(KeyTaken):  # A halt has come meanwhile.
                earlier = await ex.ownership.commit(decide, premises=halts.premises())
                break
    except Forbidden:
        pass  # The write stays in doubt, and is sent again by a resume after the halt.
    ex.attempt.judged(ex.case.effects[effect_id] if earlier else None)
    if earlier is None:
        return
    receipt = await perform(ex, admitted)
    if receipt.status != "performed" and receipt is not earlier:
        # A refusal now says nothing of the first attempt.
        reason = f"{earlier.reason[:2000].rstrip('.')}. Sent again: {receipt.reason}"
        loose = earlier.may_continue or receipt.may_continue
        receipt = replace(earlier, reason=reason, may_continue=loose)
    await save(ex, admitted, receipt)
