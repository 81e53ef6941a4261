"""Making what a host is told out of a case's state."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Raw

from remit.core.admission.earlier import arguments_of
from remit.core.admission.states import approvals_at, doubt_of, is_pending, run_stage
from remit.core.journal.endings import reason_for
from remit.core.journal.state import ApprovalState, CaseState, RequestState, RunState
from remit.core.results import (
    Amendment,
    Approval,
    Decision,
    Drawing,
    Effect,
    Lookup,
    Report,
    Request,
    Run,
    Signers,
)
from remit.core.rules.allowances import Share, units
from remit.core.rules.frontier import ADMISSIBLE
from remit.core.rules.lookups import Looked
from remit.core.schemas.showing import holds_secret
from remit.core.status import Status


def _data(raw: Raw) -> Any:
    return msgspec.json.decode(raw)


def lookups_of(looked: Sequence[Looked]) -> tuple[Lookup, ...]:
    return tuple(
        Lookup(
            name=one.name,
            action=one.action,
            arguments=_data(one.arguments),
            result=_data(one.result),
            error=one.error,
        )
        for one in looked
    )


def draws_of(shares: Sequence[Share]) -> tuple[Drawing, ...]:
    return tuple(
        Drawing(
            allowance=one.allowance,
            key=one.label,
            amount=units(one.amount),
            limit=units(one.limit),
            within=one.within,
            left=units(max(one.limit - one.before, 0)),
            over=one.over,
        )
        for one in shares
    )


def _amendment(approval: ApprovalState) -> Amendment | None:
    if (made := approval.amendment) is None:
        return None
    before = _data(approval.asked.arguments)
    changes = {
        name: "(a secret)" if holds_secret(before.get(name)) else value
        for name, value in _data(made.changes).items()
    }
    return Amendment(by=made.by, changes=changes, reason=made.reason, refused=approval.not_amended)


def approval_of(case: CaseState, approval_id: str) -> Approval:
    approval = case.approvals[approval_id]
    run, asked, decided = case.runs[approval.run_id], approval.asked, approval.decided
    return Approval(
        id=asked.id,
        run_id=run.root.run_id,
        agent=approval.agent,
        case_id=case.case_id,
        principal=run.started.commission.principal,
        action=case.request_of(approval).proposal.action,
        arguments=_data(asked.arguments),
        capability=asked.capability,
        reason=asked.reason,
        evidence=asked.evidence,
        preview=asked.preview,
        asked_at=approval.at,
        expires_at=asked.expires_at,
        self_approval=asked.self_approval,
        approved=decided.approved if decided else None,
        by=decided.by if decided else None,
        note=decided.reason if decided else "",
        lookups=lookups_of(asked.lookups),
        draws=draws_of(asked.shares),
        context=run.started.commission.context,
        approvers=tuple(
            Signers(count=one.count, role=one.role, signed=approval.signers(one))
            for one in asked.quorums
        ),
        decisions=tuple(
            Decision(approved=one.approved, by=one.by, roles=one.roles, reason=one.reason, at=at)
            for one, at in approval.decisions
        ),
        amendment=_amendment(approval),
        amends=asked.amends,
    )


def effect_of(request: RequestState) -> Effect | None:
    intent, receipt = request.intent, request.receipt
    if intent is None or (intent.effect != "read" and intent.effect != "write"):
        return None
    return Effect(
        id=intent.effect_id,
        action=request.proposal.action,
        arguments=_data(intent.arguments),
        effect=intent.effect,
        status=receipt.status if receipt else "unknown",
        result=_data(receipt.result) if receipt else None,
        reason=(receipt.reason or receipt.note) if receipt else "",
        evidence=receipt.evidence if receipt else (),
        resolved_by=receipt.by if receipt else None,
        attachments=receipt.attachments if receipt else (),
    )


def _judged(request: RequestState) -> Any:
    by_rules = request.refusal is not None and request.refusal.by is not None
    return arguments_of(request) if by_rules or request.judged is not None else None


def request_of(case: CaseState, request: RequestState) -> Request:
    intent, answer = request.intent, request.answer
    asked = request.approval.asked if request.approval else None
    grounds, granted = intent or asked, intent is not None and intent.approval is None
    receipt, effect = request.receipt, effect_of(request)
    return Request(
        number=request.number,
        step=request.step,
        label=case.runs[request.run_id].labels[request.step - 1],
        at=request.at,
        action=request.proposal.action,
        proposed=request.proposal.arguments,
        arguments=effect.arguments if effect else _judged(request),
        confidence=request.proposal.confidence,
        revalidation="admitted" if intent else "refused" if answer else "waiting",
        performed=receipt is not None and receipt.status == "performed",
        result=effect.result if effect else _data(receipt.result) if receipt else None,
        reason=(receipt.told or receipt.reason) if receipt else answer.text if answer else "",
        capability=grounds.capability if grounds else None,
        approval=approval_of(case, asked.id) if asked and not granted else None,
        evidence=grounds.evidence if grounds else (),
        revisions=intent.revisions if intent else {},
        effect=effect,
        lookups=lookups_of(request.lookups) if request.lookups else (),
        draws=draws_of(request.shares) if request.shares else (),
        waived=intent is not None and intent.waived,
        amended=request.amended,
    )


def pending_of(case: CaseState, run: RunState, now: datetime) -> tuple[Approval, ...]:
    """Return the approvals that wait for a decision, of the run and of its children."""
    waiting = approvals_at(case, run, now, "waiting")
    return tuple(approval_of(case, one.asked.id) for one in waiting if is_pending(case, one, now))


def report_of(
    case: CaseState, run: RunState, now: datetime, halts: Collection[str] | None = None
) -> Report:
    """Return a run as it stands. `halts` has the ids of those in force, if that is known."""
    return Report(**_fields(case, run, now, halts))


def run_of(case: CaseState, run: RunState, now: datetime, **unsaved: Any) -> Run[Any]:
    """Return a stopped run's result. `unsaved` holds what could not be written to the journal."""
    fields = _fields(case, run, now, None) | unsaved
    if unsaved.get("status") is Status.IN_DOUBT and case.writing:
        fields["in_doubt"] = effect_of(case.writing)
    return Run(**fields)


def _fields(
    case: CaseState, run: RunState, now: datetime, halts: Collection[str] | None
) -> dict[str, Any]:
    started, stopped = run.started, run.stopped
    known = stopped.frontier if stopped else None
    names = run.action_names
    in_doubt = doubt_of(case, run)
    return {
        "run_id": run.run_id,
        "case_id": case.case_id,
        "agent": started.agent,
        "last_agent": run.agent,
        "principal": started.commission.principal,
        "task": started.task.text,
        "session": started.session,
        "inputs": dict(case.facts.inputs),
        "metadata": run.metadata,
        "started_at": run.started_at,
        "updated_at": run.updated_at,
        "status": stopped.status if stopped else None,
        "reason": _reason(case, run, now, halts),
        "outcome": stopped.outcome if stopped else None,
        "text": stopped.output if stopped else None,
        "pending": pending_of(case, run, now),
        "awaits": stopped.awaits if stopped else (),
        "limit": stopped.limit if stopped else None,
        "limit_needed": stopped.limit_needed if stopped else 0,
        "in_doubt": effect_of(in_doubt) if in_doubt else None,
        "requests": _requests(case, run),
        "frontier": {} if known is None else {a: known.get(a, ADMISSIBLE) for a in names},
        "revisions": stopped.revisions if stopped else {},
        "usage": run.spending.usage(run.labels, run.unanswered()),
        "context": started.commission.context,
        "place": started.place,
        "scope": run.root.started.scope,
        "halt": stopped.halt if stopped else None,
        "parent": started.parent[0] if started.parent else None,
        "children": {
            number: report_of(case, child, now, halts) for number, child in run.children.items()
        },
    }


def _requests(case: CaseState, run: RunState) -> tuple[Request, ...]:
    """Until a run ends, its answered requests are kept, or each wait would describe them again."""
    kept = run.described
    new = [request_of(case, request) for request in run.requests[len(kept) :]]
    answered = len(run.requests) - len(run.turn) - len(kept)
    every = (*kept, *new)
    if run.unfinished:
        kept += new[:answered]
    else:
        kept.clear()
    return every


_READY = {
    Status.NEEDS_APPROVAL: "No decision is awaited any more.",
    Status.NEEDS_EVIDENCE: "The evidence that it waited for has come.",
    Status.IN_DOUBT: "No write is in doubt any more.",
}


def _reason(case: CaseState, run: RunState, now: datetime, halts: Collection[str] | None) -> str:
    """The recorded reason is from when the run stopped, and may ask for what has been done."""
    stage = run_stage(case, run, now, halts)
    if run.stopped is None:
        if stage == "queued":
            return "It is queued. Resume it to start it."
        return "It is running, or its process was lost."
    if stage != "ready":
        return reason_for(run, run.stopped)
    advice = "It can go on only when it is resumed."
    if (halt := run.stopped.halt) and halts is not None and halt not in halts:
        news = f"{halt} has been lifted."
    elif expired := next(approvals_at(case, run, now, "expired"), None):
        news, advice = f"{expired.asked.id} has expired.", "Resume the run to ask again."
    elif any(approvals_at(case, run, now, "waiting")) or run.stopped.status is Status.HALTED:
        news = "Some of what it waits for has been decided."
    else:
        news = _READY[run.stopped.status]
    return news if run.at_gate else f"{news} {advice}"
