"""Putting one request to admission, with all that the pure function needs from outside."""

from functools import partial
from typing import Literal, TypeAlias

from msgspec import Raw, Struct
from msgspec.structs import replace

from remit.core import events, values
from remit.core.admission import validation
from remit.core.admission.counts import over_limit, too_many_children
from remit.core.admission.elsewhere import look_elsewhere
from remit.core.admission.grounds import aged
from remit.core.admission.repeats import repeated
from remit.core.admission.requests import admit, denial, lookups_in, shares_in
from remit.core.admission.scenes import Reading, disturbed
from remit.core.admission.states import approval_stage
from remit.core.admission.validation import Valid
from remit.core.admission.verdicts import (
    Admit,
    Answer,
    AwaitApproval,
    AwaitEvidence,
    Busy,
    Consult,
    Deny,
    LookUp,
    Refuse,
)
from remit.core.journal.index import NO_PREMISES, Premises
from remit.core.journal.records import NULL, Intent, Refusal
from remit.core.journal.state import RequestState
from remit.core.rules import once
from remit.core.rules.evaluation import NOTHING_ELSEWHERE, Elsewhere, Scene
from remit.core.rules.lookups import Lookups
from remit.core.rules.verification import subjects_named
from remit.core.schemas.shapes import parse_object
from remit.engine.definition import READ_RESULT
from remit.engine.execution import Execution
from remit.engine.ledger import Decision
from remit.engine.logs import log
from remit.engine.requests import approvals
from remit.engine.requests.look_up import look_up
from remit.engine.requests.perform import Admitted
from remit.engine.requests.recheck import recheck
from remit.ports import KeyTaken, Span
from remit.ports.tracer import NO_SPAN

Judgement: TypeAlias = Admitted | Admit | Refuse | AwaitApproval | AwaitEvidence | Busy
Purpose: TypeAlias = Literal["answer", "start", "ask", "try"]
"""Why a request is judged, and so which verdicts are recorded.

The first open request is there to be answered, whatever the verdict. A read behind it may only
start early, and any request behind one that waits may only be put to its approver early. To
try one records nothing.
"""
_WORDS = {
    Admitted: "admitted",
    Refuse: "refused",
    AwaitApproval: "needs_approval",
    AwaitEvidence: "needs_evidence",
}


class _Inquiry(Struct):
    """One request, and what has been learned from outside its case in order to judge it."""

    number: int
    valid: Valid
    purpose: Purpose
    trial: RequestState | None = None
    """What is judged in place of the request as it is recorded."""
    answer: Answer | None = None
    reading: Reading = Reading()
    elsewhere: Elsewhere = NOTHING_ELSEWHERE
    premises: Premises = NO_PREMISES
    lookups: Lookups | None = None
    looked_at: int = -1
    """The case's `write_ticks` when the first of the lookups was made."""


def validate(ex: Execution, number: int) -> Valid | Refuse:
    request = ex.request(number)
    if request.proposal.action == READ_RESULT.name and ex.agent.offered:
        if not ex.run.shortened:
            return Refuse("No result has been shortened, so there is nothing more to read.")
        return validation.validate(request, {READ_RESULT.name: READ_RESULT})
    if request.proposal.action not in ex.agent.actions:  # Only what is offered is suggested.
        return validation.validate(request, {one.name: one for one in ex.agent.offered})
    return validation.validate(request, ex.agent.actions)


async def judge(ex: Execution, number: int, valid: Valid | Refuse, purpose: Purpose) -> Judgement:
    """Judge a request, and record the verdict if it serves the purpose."""
    action = ex.request(number).proposal.action
    # A name that no tool has is a model's text, which does not belong in a span's name.
    with ex.events.span("admission", action if action in ex.agent.actions else "") as span:
        if isinstance(valid, Valid):
            judged = await _inquire(ex, _Inquiry(number, valid, purpose))
        else:
            judged = valid
            if denied := denial(ex.request(number)):  # Or the model would mend it and go on.
                judged = Refuse(f"{valid.reason} Also, {denied.reason}")
            if purpose == "answer":
                if valid.cause is not None:
                    log("A validator of %s failed.", action, error=valid.cause)
                await ex.ownership.record(Refusal(number, judged.reason))
        if span is not NO_SPAN:
            _describe(span, judged)
        if isinstance(judged, Refuse) and purpose == "answer":
            ex.events.emit(events.RequestRefused, action, judged.reason)
    return judged


def _describe(span: Span, judged: Judgement) -> None:
    span.set(verdict=_WORDS.get(type(judged), "deferred"))
    if isinstance(judged, Admitted):
        span.set(capability=judged.intent.capability)
    elif isinstance(judged, AwaitApproval):
        span.set(capability=judged.capability)


async def try_out(ex: Execution, request: RequestState, valid: Valid) -> tuple[Judgement, Scene]:
    """Say how a request would be judged, and in what scene."""
    inquiry = _Inquiry(request.number, valid, "try", request)
    return await _inquire(ex, inquiry), _scene(ex, inquiry)


async def _inquire(ex: Execution, inquiry: _Inquiry) -> Judgement:
    """Read the world and judge. Whatever takes time, or turns out stale, means reading it again."""
    valid, name, book = inquiry.valid, inquiry.valid.action.name, ex.agent.rulebook
    asks, rule = inquiry.purpose in ("answer", "ask"), book.rule(name)
    if waits := await _outlast_ageing(ex, inquiry):
        return waits
    while True:
        inquiry.reading = await ex.host.read(valid.arguments.data)
        if book.looks_up(name) and (too_much := await _look_up(ex, inquiry)):
            if inquiry.purpose == "answer":
                await ex.ownership.record(Refusal(inquiry.number, too_much.reason))
            return too_much
        if rule.once or rule.draws:
            with ex.interrupts.scope():
                inquiry.elsewhere, inquiry.premises = await look_elsewhere(
                    ex.services.journal, ex.case, ex.run, name, _scene(ex, inquiry)
                )
            if change := once.undeclared_change(book, name, inquiry.elsewhere.marks):
                log("%s is blocked. %s", name, change)
        try:
            verdict = await _commit(ex, inquiry)
        except KeyTaken:
            with ex.interrupts.journal_scope():
                await ex.services.halts.read()
            continue
        if isinstance(verdict, Admitted):
            return verdict
        if isinstance(verdict, Consult):
            inquiry.answer = await approvals.consult(ex, valid, verdict.capability)
        elif isinstance(verdict, Admit) and inquiry.purpose == "answer":  # It was held back.
            with ex.interrupts.journal_scope():
                await ex.services.halts.confirm(ex.run, name)
        elif isinstance(verdict, AwaitApproval) and asks and not verdict.asked:
            if await _ask(ex, inquiry, verdict):
                return verdict
        elif not isinstance(verdict, LookUp):
            return verdict


async def _ask(ex: Execution, inquiry: _Inquiry, verdict: AwaitApproval) -> bool:
    """Record a request for approval, unless the verdict has changed while its preview was made."""
    number, valid = inquiry.number, inquiry.valid
    asked = await approvals.question(ex, number, valid, verdict, _scene(ex, inquiry))

    def decide() -> Decision[bool]:
        now = admit(ex.case, ex.request(number), valid, _scene(ex, inquiry), inquiry.answer)
        stands = isinstance(now, AwaitApproval) and now.capability == verdict.capability
        return ([asked] if stands else []), stands

    if recorded := await ex.ownership.commit(decide, sync=False):
        approvals.announce(ex, number)
    return recorded


async def _outlast_ageing(ex: Execution, inquiry: _Inquiry) -> AwaitApproval | None:
    """Keep an approval whose evidence has only aged: wait on, or once it is decided, read again."""
    request = _request(ex, inquiry)
    if (approval := request.approval) is None or not approval.asked.evidence or denial(request):
        return None
    inquiry.reading = await ex.host.read(inquiry.valid.arguments.data)
    if not (old := aged(approval, scene := _scene(ex, inquiry))):
        return None
    if approval_stage(ex.case, approval, scene.now) == "waiting":
        asked = approval.asked
        return AwaitApproval(asked.capability, asked.digest, asked.reason, asked.evidence, True)
    await recheck(ex, request, old)
    return None


def _why_not_ask(ex: Execution, inquiry: _Inquiry) -> str | None:
    if ex.limits.on_approval == "refuse":
        return "this run does not wait for any"
    request, now = _request(ex, inquiry), ex.services.clock.now()
    expired = request.approval and approval_stage(ex.case, request.approval, now) == "expired"
    if ex.unattended and expired and request.expiries:
        return "it was put to people twice, and expired both times"
    return None


def _request(ex: Execution, inquiry: _Inquiry) -> RequestState:
    return inquiry.trial or ex.request(inquiry.number)


async def _look_up(ex: Execution, inquiry: _Inquiry) -> Refuse | None:
    """Make the lookups that are lacking. A write on the case since the first voids them all."""
    if denial(request := _request(ex, inquiry)):
        return None
    if inquiry.looked_at != ex.case.write_ticks:
        inquiry.lookups, inquiry.looked_at = Lookups(), ex.case.write_ticks
    name, scene = inquiry.valid.action.name, _scene(ex, inquiry)
    if (too_much := await look_up(ex, name, scene, request.step)) or not request.approval:
        return too_much
    # An approval rests on what was read when it was asked for, though the clock now spares that.
    then = replace(scene, clock=request.approval.asked.judged_at)
    return await look_up(ex, name, then, request.step)


async def _commit(ex: Execution, inquiry: _Inquiry) -> Judgement | LookUp | Consult:
    """Admit and record in one transaction, so that nothing can come between them."""
    action, halts = inquiry.valid.action, ex.services.halts
    if action.effect != "write" or inquiry.purpose != "answer":
        return await ex.ownership.commit(partial(_decide, ex, inquiry), sync=False)
    decide = partial(_decide, ex, inquiry, halts.forbids(ex.run, action.name))
    ex.attempt.judge()
    try:
        verdict = await ex.ownership.commit(decide, premises=halts.premises(inquiry.premises))
    except KeyTaken:
        ex.attempt.judged(None)
        raise
    admitted = isinstance(verdict, Admitted) and not verdict.intent.authorized
    ex.attempt.judged(ex.request(inquiry.number) if admitted else None)
    return verdict


def _decide(
    ex: Execution, inquiry: _Inquiry, halted: bool = False
) -> Decision[Judgement | LookUp | Consult]:
    ex.interrupts.check()
    case, run, action = ex.case, ex.run, inquiry.valid.action
    request, starts = _request(ex, inquiry), inquiry.purpose in ("answer", "start")
    repeat = repeated(case, run, request, inquiry.valid)
    if ex.authorizes in case.effects:
        repeat = Refuse("Its key has just been authorized for another request.")
    if starts and action.effect == "write" and not repeat and disturbed(case, inquiry.reading):
        return (), Busy()
    if unjudged := repeat or too_many_children(run, ex.line, action) or denial(request):
        refusal = Refusal(request.number, unjudged.reason)
        return ([refusal] if inquiry.purpose == "answer" else []), unjudged

    if inquiry.lookups is not None and inquiry.looked_at != case.write_ticks:
        return (), LookUp()
    scene = _scene(ex, inquiry)
    verdict = admit(case, request, inquiry.valid, scene, inquiry.answer)
    unasked = _why_not_ask(ex, inquiry) if isinstance(verdict, AwaitApproval) else None
    if unasked:
        verdict = Refuse(f"{action.name} needs approval, and did not get it: {unasked}.")
    if starts and type(verdict) in (Admit, Consult):
        if over := over_limit(run, ex.line, action):
            raise over
        if isinstance(verdict, Admit) and not halted:
            intent = _intent(ex, inquiry, verdict, scene)
            return [intent], Admitted(inquiry.valid, intent, request.step)
    if isinstance(verdict, Refuse) and inquiry.purpose == "answer":
        refusal = _refusal(request, inquiry, verdict, scene)
        return [replace(refusal, by="approval") if unasked else refusal], verdict
    return (), verdict


def _scene(ex: Execution, inquiry: _Inquiry) -> Scene:
    request, data = _request(ex, inquiry), inquiry.valid.arguments.data
    scene = ex.host.scene(inquiry.reading.revisions, data, request=request)
    scene.elsewhere, scene.lookups = inquiry.elsewhere, inquiry.lookups
    return scene


def _intent(ex: Execution, inquiry: _Inquiry, verdict: Admit, scene: Scene) -> Intent:
    return Intent(
        request=inquiry.number,
        effect_id=ex.authorizes or ex.services.ids.new("effect"),
        authorized=ex.authorizes is not None,
        arguments=Raw(values.canonical(scene.arguments)),
        effect=inquiry.valid.action.effect,
        capability=verdict.capability,
        approval=verdict.approval,
        evidence=verdict.evidence,
        revisions=scene.revisions,
        subjects=subjects_named(scene),
        once=verdict.once,
        lookups=lookups_in(scene),
        shares=verdict.shares,
        waived=verdict.capability is None
        and bool(scene.rulebook.rule(inquiry.valid.action.name).needs),
    )


def _refusal(request: RequestState, inquiry: _Inquiry, verdict: Refuse, scene: Scene) -> Refusal:
    """Return a refusal, with what a replay needs in order to judge the request again."""
    action, judged = inquiry.valid.action, values.canonical(scene.arguments)
    as_proposed = judged == values.canonical(parse_object(request.arguments))
    alone = replace(scene, elsewhere=NOTHING_ELSEWHERE)
    by: Literal["rules", "authority", "key"] = "rules"
    if once.obstacle(action.name, scene) != once.obstacle(action.name, alone):
        by = "key"
    elif isinstance(inquiry.answer, Deny):
        by = "authority"
    arguments = NULL if as_proposed else Raw(judged)
    grounds = lookups_in(scene), shares_in(action.name, scene)
    return Refusal(
        request.number, verdict.reason, by, action.effect, scene.revisions, arguments, *grounds
    )
