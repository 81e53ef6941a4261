"""Asking the authority, and then a person."""

from collections.abc import Mapping
from contextlib import suppress

from msgspec import Raw
from msgspec.structs import replace

from remit.core import events, values
from remit.core.admission.requests import lookups_in
from remit.core.admission.validation import Valid
from remit.core.admission.verdicts import Answer, Ask, AwaitApproval, Deny
from remit.core.errors import UsageError, describe
from remit.core.journal import records as r
from remit.core.reports import approval_of
from remit.core.rules.evaluation import Scene
from remit.core.veiling import veiled_approval
from remit.engine.execution import Execution
from remit.engine.logs import log
from remit.ports import Question

AUTHORITY_SECONDS = 30


async def consult(ex: Execution, valid: Valid, capability: str) -> Answer:
    """Return the authority's answer. Only an explicit grant is one."""
    if (authority := ex.services.authority) is None:
        return Ask()
    commission, resources = ex.run.started.commission, ex.services.resources
    question = Question(
        commission, capability, valid.action.name, values.plain(valid.arguments.data), resources
    )
    cause = None
    try:
        with ex.interrupts.scope(AUTHORITY_SECONDS) as scope:
            answer = await resources.call(authority, question)
        if scope.fired:  # A thread cannot be stopped, but a late answer is none.
            raise TimeoutError(f"no answer within {AUTHORITY_SECONDS} s")
        if isinstance(answer, Answer) and isinstance(getattr(answer, "reason", ""), str):
            return answer
        failure = f"It answered {answer!r:.200}, and must answer Grant(), Ask() or Deny()."
    except Exception as error:
        ex.interrupts.check()
        failure, cause = describe(error), error
    ex.events.emit(events.AuthorityFailed, capability, failure)
    log("The authority failed on %s: %s", capability, failure, error=cause)
    return Deny("the authority could not decide")


def announce(ex: Execution, number: int) -> None:
    approval = ex.request(number).approval
    if approval is not None and approval.decided is None:
        asked = veiled_approval(approval_of(ex.case, approval.asked.id))
        ex.events.emit(events.ApprovalRequested, asked)


async def question(
    ex: Execution, number: int, valid: Valid, verdict: AwaitApproval, scene: Scene
) -> r.ApprovalAsked:
    rule = ex.agent.rulebook.rule(valid.action.name)
    return r.ApprovalAsked(
        request=number,
        id=ex.services.ids.new("approval"),
        digest=verdict.digest,
        arguments=Raw(values.canonical(valid.arguments.data)),
        capability=verdict.capability,
        reason=verdict.reason,
        expires_at=ex.services.clock.now() + rule.approval_lasts,
        self_approval=rule.self_approval,
        evidence=verdict.evidence,
        preview=await _preview(ex, number, valid, scene.revisions),
        effect=valid.action.effect,
        revisions=scene.revisions,
        whole=True,
        lookups=lookups_in(scene),
        shares=verdict.shares,
        quorums=verdict.quorums,
        judged_at=verdict.judged_at,
    )


async def shown(ex: Execution, number: int, valid: Valid, wait: r.Stopped) -> r.Stopped:
    """Add the request to a wait for evidence. Its preview is only a help, so it may be lacking."""
    data, preview = valid.arguments.data, None
    revisions = (await ex.host.read(data)).revisions
    scene = ex.host.scene(revisions, data)
    subjects = {kind: about[0] for kind in wait.awaits if (about := scene.subject(kind))}
    with suppress(UsageError):
        preview = await _preview(ex, number, valid, revisions)
    return replace(wait, arguments=Raw(values.canonical(data)), preview=preview, subjects=subjects)


async def _preview(
    ex: Execution, number: int, valid: Valid, revisions: Mapping[str, str]
) -> str | None:
    name, arguments = valid.action.name, valid.arguments
    if (preview := getattr(ex.agent.ports.get(name), "preview", None)) is None:
        return None
    context = ex.host.context(ex.request(number).step, arguments.data, revisions)
    try:
        with ex.interrupts.scope(ex.limits.tool_seconds):
            text = await ex.services.resources.call(preview, name, arguments.values, context)
    except Exception as error:
        ex.interrupts.check()
        log("The preview of %s failed.", name, error=error)
        raise UsageError(f"The preview of {name} failed: {describe(error)}") from error
    if text is None:
        return None
    if len(stored := str(text).encode(errors="backslashreplace")) > ex.limits.result_bytes:
        # An approver who saw only a part would be approving the rest unseen.
        raise UsageError(
            f"The preview of {name} has {len(stored)} bytes, over Limits.result_bytes. Shorten the "
            "preview, or raise that limit."
        )
    return stored.decode()
