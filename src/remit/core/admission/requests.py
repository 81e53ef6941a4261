"""Whether a request may be performed now. One pure function decides, for every kind of run."""

from msgspec.structs import replace

from remit.core.admission.grounds import digest_of, still_covers
from remit.core.admission.states import approval_stage
from remit.core.admission.validation import Valid
from remit.core.admission.verdicts import (
    Admit,
    Answer,
    Ask,
    AwaitApproval,
    AwaitEvidence,
    Consult,
    Deny,
    Grant,
    LookUp,
    Refuse,
)
from remit.core.journal.state import CaseState, RequestState
from remit.core.rules import scopes
from remit.core.rules.allowances import Share, Unsure, shares_of
from remit.core.rules.evaluation import Grounds, Scene
from remit.core.rules.frontier import quorums_of, standing
from remit.core.rules.lookups import Looked
from remit.core.rules.once import key_of


def denial(request: RequestState) -> Refuse | None:
    """Return the refusal of a request that a person has denied. It needs no judging."""
    if (approval := request.approval) is None:
        return None
    denials = [
        f"{one.by}: {one.reason or 'no reason given'}"
        for one, _ in approval.decisions
        if not one.approved
    ]
    if not denials:
        return None
    return Refuse(f"{request.proposal.action} was denied by {'; and by '.join(denials)}")


def admit(
    case: CaseState, request: RequestState, valid: Valid, scene: Scene, answer: Answer | None
) -> Admit | Refuse | LookUp | Consult | AwaitEvidence | AwaitApproval:
    """Judge a valid request in a scene. `answer` is the authority's, once it has been asked."""
    if denied := denial(request):
        return denied
    action, name, grounds = valid.action, valid.action.name, Grounds()
    scene = replace(scene, arguments=valid.arguments.data, grounds=grounds)
    now = standing(action, scene)
    if (lookups := scene.lookups) is not None and lookups.lacking:
        return LookUp()
    if now.status == "blocked":
        reason = f"{name} is blocked: {' '.join(now.reasons)}"
        return (
            AwaitEvidence(now.awaits, reason, lookups_in(scene)) if now.awaits else Refuse(reason)
        )
    rule, capability = scene.rulebook.rule(name), now.capability
    shares = shares_in(name, scene) if rule.draws else ()
    if request.amendment:  # An amendment is never waived.
        capability = capability or case.approvals[request.amendment.id].asked.capability
    evidence = tuple(grounds.evidence.values())
    admitted = Admit(evidence, key_of(name, scene) if rule.once else None, capability, None, shares)
    if capability is None:
        return admitted

    over, quorums = {share.pool for share in shares if share.over}, quorums_of(name, scene)
    out_of_scope = action.effect == "write" and scene.scope and scene.scope.excludes(name)
    needs = f"{name} needs the capability {capability}."
    if capability == scopes.CAPABILITY:  # No authority knows of it.
        answer = answer or Ask("It needs approval.")
    match answer:
        case None:
            return Consult(capability)
        case Deny(reason):
            return Refuse(f"{name} needs {capability}, which was denied: {reason}")
        case Grant() if not (over or quorums or request.amendment or out_of_scope):
            return admitted
        case Grant():
            reason = " ".join(now.reasons) or needs
        case Ask(reason):
            reason = " ".join([reason or needs, *now.reasons])
    is_asked = False
    if approval := request.approval:
        asked, stage = approval.asked, approval_stage(case, approval, scene.now)
        if not (still_covers(asked, valid, scene) and {*quorums} <= {*asked.quorums}):
            changed = "the tool, the rules or what they read has changed"
            reason += f" {asked.id} is void, because {changed}."
        elif not over <= {share.pool for share in asked.shares if share.over}:
            reason += f" {asked.id} did not cover going over."
        elif stage == "approved":
            return replace(admitted, approval=asked.id)
        elif stage in ("waiting", "amended"):
            is_asked = True
        else:
            reason += f" {asked.id} has expired."
    digest = digest_of(valid, scene)
    return AwaitApproval(capability, digest, reason, evidence, is_asked, shares, quorums, scene.now)


def lookups_in(scene: Scene) -> tuple[Looked, ...]:
    return () if scene.lookups is None else scene.lookups.made


def shares_in(action: str, scene: Scene) -> tuple[Share, ...]:
    """Return what a request would draw, or nothing if that cannot be worked out."""
    shares = shares_of(action, scene)
    return () if isinstance(shares, Unsure) else tuple(shares)
