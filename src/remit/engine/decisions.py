"""What people and outside systems tell a case between runs."""

import json
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from msgspec import Raw

from remit.core import values
from remit.core.admission.signing import record_of
from remit.core.admission.submitting import evidence_of
from remit.core.checks import check_name, check_performed, roles_of, storable
from remit.core.errors import UsageError
from remit.core.journal import records as r
from remit.core.journal.chain import Unreadable
from remit.core.journal.summaries import context_filter
from remit.core.limits import Limits
from remit.core.reports import approval_of, effect_of, pending_of
from remit.core.results import Approval, Effect, Halt
from remit.core.rules.facts import Evidence, same_person
from remit.core.status import WAITING
from remit.engine.ledger import Decision
from remit.engine.logs import log
from remit.engine.run.cancelling import Live, cancel_run, finish_cancelling
from remit.engine.run.opening import check_root
from remit.engine.run.ownership import POLL_SECONDS
from remit.engine.services import Services

MAX_NOTE_CHARS = 100_000
CANCEL_SECONDS = 30
"""How long `cancel` waits for a run that is live in another process."""


def _check(by: str, reason: str) -> None:
    check_name("by=, the name of whoever decides,", by)
    if not isinstance(reason, str) or len(reason) > MAX_NOTE_CHARS:
        raise UsageError(f"A reason must be text of at most {MAX_NOTE_CHARS} characters.")
    storable("The reason", reason)


async def decide(
    services: Services,
    approval_id: str,
    approved: bool,
    by: str,
    reason: str,
    roles: Iterable[str],
    arguments: Mapping[str, Any] | None,
) -> Approval:
    _check(by, reason)
    roles = roles_of(roles)
    if not isinstance(changes := storable("The arguments", arguments or {}), dict):
        raise UsageError("arguments= takes a mapping of the arguments to change.")
    try:  # They would be stored as null.
        json.dumps(values.plain(arguments), allow_nan=False, default=str)
    except ValueError:
        raise UsageError("The arguments hold a number that is not finite.") from None
    ledger = await services.ledger_of("approval", approval_id)
    decision = r.ApprovalDecided(approval_id, approved, by.strip(), reason, roles)

    def record() -> Decision[None]:
        made = record_of(ledger.case, decision, changes, services.clock.now())
        return ([made] if made else []), None

    await ledger.commit("", record)
    return approval_of(ledger.case, approval_id)


async def halt(
    services: Services,
    by: str,
    reason: str,
    agent: str | None,
    action: str | None,
    principal: str | None,
) -> Halt:
    _check(by, reason)
    for key, name in {"agent=": agent, "action=": action, "principal=": principal}.items():
        if name is not None:
            check_name(key, name)
    made = Halt(
        id=services.ids.new("halt"),
        by=by.strip(),
        reason=reason,
        at=services.clock.now(),
        agent=agent and agent.strip(),
        action=action and action.strip(),
        principal=principal,
    )
    ledger = services.ledger(r.case_of_halt(made.id))
    await ledger.commit("", lambda: ([r.Halted(made)], None))
    return made


async def lift(services: Services, halt_id: str, by: str, reason: str) -> Halt:
    _check(by, reason)
    check_name("A halt id", halt_id)
    ledger = await services.current(r.case_of_halt(halt_id))

    def record() -> Decision[Halt]:
        if (made := ledger.case.halt) is None:
            raise UsageError(f'This journal has no halt "{halt_id}". Check the id and the journal.')
        if (lifted := ledger.case.lifted) and not same_person(lifted.by, by):
            raise UsageError(f"{halt_id} was already lifted by {lifted.by}.")
        return ([] if lifted else [r.Lifted(by.strip(), reason)]), made

    return await ledger.commit("", record)


async def resolve(
    services: Services, effect_id: str, performed: bool, by: str, reason: str, result: object
) -> Effect:
    _check(by, reason)
    check_performed(performed)
    ledger = await services.ledger_of("effect", effect_id)
    said = (
        f"{by} confirmed that it {'happened' if performed else 'did not happen'}. {reason}".strip()
    )
    receipt = r.Receipt(
        effect_id, "performed" if performed else "refused", reason=said, by=by.strip()
    )
    if performed and result is not None:
        stored, chars = values.encode(storable("The result", result)), Limits().preview_chars
        shown = chars if len(stored) > chars else None
        receipt = r.Receipt(
            effect_id, "performed", Raw(stored), shown=shown, by=by.strip(), note=reason
        )
    sender = ledger.case.effects[effect_id].sender
    gone = sender is not None and await services.journal.presence(sender) != "live"

    def decide() -> Decision[None]:
        request = ledger.case.effects[effect_id]
        known = request.receipt
        if known and known.status == receipt.status:
            if known.by is None or same_person(known.by, by):
                return (), None
            raise UsageError(f"{effect_id} was already settled as {known.status} by {known.by}.")
        if request.receipt and request.receipt.status != "unknown":
            raise UsageError(f"{effect_id} is already settled as {request.receipt.status}.")
        if request.sender and not (gone and request.sender == sender):
            raise UsageError(f"{effect_id} is being sent right now. Wait for its run to stop.")
        return [receipt], None

    await ledger.commit("", decide)
    await finish_cancelling(services.journal, ledger, ledger.case.effects[effect_id].run_id)
    effect = effect_of(ledger.case.effects[effect_id])
    assert effect is not None
    return effect


async def submit(
    services: Services,
    case_id: str,
    kind: str,
    holds: bool,
    by: str,
    note: str,
    revision: str | None,
    about: Mapping[str, Any],
    fields: Mapping[str, Any],
) -> Evidence:
    _check(by, note)
    check_name("A case id", case_id)
    if revision is not None:
        check_name("A revision", revision)
    if not isinstance(holds, bool):
        raise UsageError(f"Evidence holds or it does not: give True or False, not {holds!r}.")
    stored = storable("The evidence's fields", fields)
    ledger = await services.current(case_id)

    def decide() -> Decision[Evidence]:
        now = services.clock.now()
        evidence = evidence_of(ledger.case, kind, holds, by, note, revision, about, stored, now)
        return [r.Submitted(evidence)], evidence

    return await ledger.commit("", decide)


async def pending(
    services: Services, principal: str | None, context: Mapping[str, Any]
) -> list[Approval]:
    """Return the approvals that wait in every case that can be read, oldest first."""
    found: dict[str, Approval] = {}
    rows = await services.journal.runs(
        statuses=WAITING, principal=principal, context=context_filter(context)
    )
    for row in rows:
        try:
            case = (await services.current(row.case_id)).case
        except Unreadable as error:
            log("%s", error)
            continue
        if run := case.runs.get(row.run_id):
            found |= {one.id: one for one in pending_of(case, run, services.clock.now())}
    return sorted(found.values(), key=lambda one: one.asked_at)


async def cancel(services: Services, run_id: str) -> None:
    ledger = await services.ledger_of("run", run_id)
    check_root(ledger.case.runs[run_id])
    journal, until = services.journal, time.monotonic() + CANCEL_SECONDS

    def ask() -> Decision[None]:
        run = ledger.case.runs[run_id]
        needless = run.cancel_asked or not any(member.owner for member in run.tree())
        return ([] if needless else [r.CancelAsked(run_id)]), None

    while True:
        with suppress(Live):
            return await cancel_run(journal, ledger, run_id)
        await ledger.commit("", ask)
        if time.monotonic() > until:
            return None
        await ledger.changed(POLL_SECONDS)
        await ledger.refresh()
