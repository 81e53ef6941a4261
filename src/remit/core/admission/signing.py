"""Who may decide an approval, and what their decision records."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Raw

from remit.core import values
from remit.core.admission.states import ApprovalStage, approval_stage
from remit.core.errors import UsageError
from remit.core.journal.records import Amended, ApprovalDecided
from remit.core.journal.state import ApprovalState, CaseState
from remit.core.rules.facts import same_person


def record_of(
    case: CaseState, decision: ApprovalDecided, arguments: Mapping[str, Any] | None, now: datetime
) -> ApprovalDecided | Amended | None:
    """Return what to record of a decision, or `None` if it has been recorded already.

    Raises `UsageError` if it cannot be recorded. `arguments` amend the request, if any differs.
    """
    approval = case.approvals[decision.id]
    stage, changes = approval_stage(case, approval, now), _changes(approval, arguments or {})
    if stage not in ("denied", "expired") and _amends_again(approval, decision.by, changes):
        return None
    if not changes and stage not in ("void", "expired") and _repeats(approval, decision):
        return None
    if not decision.approved and stage in ("waiting", "approved", "amended", "denied"):
        return decision  # A second person's reason is kept too.
    if stage != "waiting" and not (stage == "approved" and not changes):
        raise UsageError(_too_late(case, approval, stage))
    if why := may_not_sign(case, approval, decision.by, decision.roles):
        raise UsageError(why)
    if not changes:
        return decision
    if case.runs[approval.run_id].only_authorizes:
        raise UsageError(
            f"{decision.id} cannot be amended, since the agent that asks will perform it as it "
            "proposed it. Deny it, and give what you want as the reason."
        )
    proposed = case.request_of(approval).arguments.strip() or "{}"
    whole = _laid_over(
        Raw(proposed.encode()), msgspec.json.decode(approval.asked.arguments), changes
    )
    return Amended(
        decision.id,
        Raw(values.encode(changes)),
        values.encode(whole).decode(),
        decision.by,
        decision.roles,
        decision.reason,
    )


def may_not_sign(
    case: CaseState, approval: ApprovalState, by: str, roles: tuple[str, ...]
) -> str | None:
    """Say why someone cannot approve a request, if they cannot. Anyone may deny one."""
    asked = approval.asked
    principal = case.runs[approval.run_id].started.commission.principal
    if not asked.self_approval and same_person(by, principal):
        return (
            f"{by} is this run's principal, so someone else must approve {asked.id}, "
            "unless the rule says self_approval=True."
        )
    lacking = [one for one in asked.quorums if len(approval.signers(one)) < one.count]
    if lacking and not any(one.accepts(roles) for one in lacking):
        wanted = " or ".join(dict.fromkeys(f'"{one.role}"' for one in lacking))
        return f"{asked.id} needs someone with the role {wanted}, which {by} was not given."
    return None


def _changes(approval: ApprovalState, arguments: Mapping[str, Any]) -> dict[str, Any]:
    shown = msgspec.json.decode(approval.asked.arguments)
    return {
        name: one
        for name, one in arguments.items()
        if name not in shown or values.canonical(shown[name]) != values.canonical(one)
    }


def _laid_over(proposed: Raw, shown: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return the proposed arguments with some changed."""
    given = msgspec.json.decode(proposed, type=dict[str, Raw])
    return given | {
        key: _changed(given.get(key), shown.get(key), one) for key, one in changes.items()
    }


def _changed(proposed: Raw | None, shown: Any, new: Any) -> Any:
    """A field given as it was shown stays as it was proposed, or validators would run twice."""
    if proposed is None:
        return new
    if values.canonical(new) == values.canonical(shown):
        return proposed
    if isinstance(new, dict) and isinstance(shown, dict) and bytes(proposed).startswith(b"{"):
        return {key: one for key, one in _laid_over(proposed, shown, new).items() if key in new}
    return new


def _amends_again(approval: ApprovalState, by: str, changes: Mapping[str, Any]) -> bool:
    if (amendment := approval.amendment) is None or approval.not_amended:
        return False
    return same_person(amendment.by, by) and msgspec.json.decode(amendment.changes) == changes


def _repeats(approval: ApprovalState, decision: ApprovalDecided) -> bool:
    """Whether it is a second click."""
    if decision.approved and approval.decided and not approval.decided.approved:
        return False
    return any(
        one.approved == decision.approved
        and same_person(one.by, decision.by)
        and {*decision.roles} <= {*one.roles}
        and (decision.approved or decision.reason in ("", one.reason))
        for one, _ in approval.decisions
    )


def _too_late(case: CaseState, approval: ApprovalState, stage: ApprovalStage) -> str:
    asked, newer = approval.asked, case.request_of(approval).approval
    at_gate = case.runs[approval.run_id].at_gate
    go_on = "Its caller must repeat the call" if at_gate else "Resume its run"
    after = f"{go_on} to ask again."
    if newer and newer is not approval:
        after = f"It was replaced by {newer.asked.id}."
    elif approval.left_at or stage == "void":
        after = "Its run no longer waits for it."
    if stage == "expired":
        return f"{asked.id} expired at {asked.expires_at:%Y-%m-%d %H:%M} UTC. {after}"
    if stage == "amended" and approval.amendment:
        return f"{asked.id} was amended by {approval.amendment.by}. {go_on} to judge that."
    if stage != "void" and (decided := approval.decided):
        used = ", and has been used: its request was started" if stage == "used" else ""
        word = "approved" if stage == "used" else stage
        return f"{asked.id} was already {word} by {decided.by}{used}."
    return f"{asked.id} is void. {after}"
