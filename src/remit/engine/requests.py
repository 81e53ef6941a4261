"""Taking a turn's requests through admission, in order. Reads go together; a write goes alone."""

from collections.abc import Mapping
from typing import TypeAlias

from msgspec import Raw, Struct

from remit.core import admission, events, frontier, values
from remit.core import records as r
from remit.core.admission import Admit, Answer, AwaitApproval, AwaitEvidence, Consult, Refuse, Valid
from remit.core.limits import LimitReached
from remit.core.results import pending_of
from remit.engine import approvals, effects, recovery
from remit.engine.effects import Admitted
from remit.engine.execution import Execution
from remit.engine.finishing import needs_evidence
from remit.engine.ledger import Decision, key
from remit.engine.reading import READ_ON
from remit.ports import KeyTaken


class Busy(Struct, frozen=True):
    """Another write is unsettled, or ended while the world was being read."""


Judgement: TypeAlias = Admitted | Refuse | AwaitApproval | AwaitEvidence | Busy
_ANYTHING = (Admit, Refuse, AwaitApproval)


async def answer_next(ex: Execution) -> r.Stopped | None:
    """Deal with the first open request, and any reads beside it. Returns an ending if it waits."""
    first, *later = (request.number for request in ex.run.open)
    if ex.run.conversation[first - 1].intent is not None:
        return await recovery.recover(ex, validate(ex, first))

    valid = validate(ex, first)
    if isinstance(valid, Valid) and valid.action.effect == "write":
        with ex.interrupts.scope():
            await ex.ledger.write_turn.acquire()
        try:
            judged = await _judge(ex, first, valid, _ANYTHING)
            if isinstance(judged, Admitted):
                return await _write(ex, judged)
            if isinstance(judged, Busy):
                return await recovery.await_other_write(ex)
        finally:
            ex.ledger.write_turn.release()
    else:
        judged = await _judge(ex, first, valid, _ANYTHING)
        if isinstance(judged, Admitted):
            await effects.read(ex, [judged, *await _reads_beside(ex, later)])

    if isinstance(judged, AwaitEvidence):
        return needs_evidence(judged.kinds, judged.reason)
    if isinstance(judged, AwaitApproval):
        for number in later:  # They wait their turn, but whoever approves can see them all now.
            await _judge(ex, number, validate(ex, number), (AwaitApproval,))
        return approvals.waiting_for(pending_of(ex.case, ex.run))
    return None


def validate(ex: Execution, number: int) -> Valid | Refuse:
    request = ex.run.conversation[number - 1]
    reads_on = ex.run.shortened and request.proposal.action == READ_ON.name
    return admission.validate(request, {READ_ON.name: READ_ON} if reads_on else ex.agent.actions)


async def _write(ex: Execution, admitted: Admitted) -> r.Stopped | None:
    if (await effects.write(ex, admitted)).status != "unknown":
        return None
    # What has just failed may still be on its way, so "not found" would prove nothing yet.
    return await recovery.settle(ex, admitted, trust_not_found=False)


async def _reads_beside(ex: Execution, numbers: list[int]) -> list[Admitted]:
    """Admit the reads that follow one. The first that is not admitted may need their results."""
    batch = []
    for number in numbers:
        valid = validate(ex, number)
        if isinstance(valid, Refuse) or valid.action.effect != "read" or _over(ex, valid):
            break
        if not isinstance(judged := await _judge(ex, number, valid, (Admit,)), Admitted):
            break
        batch.append(judged)
    return batch


async def _judge(
    ex: Execution, number: int, valid: Valid | Refuse, acts_on: tuple[type, ...]
) -> Judgement | Admit:
    """Put a request to admission, and record the verdict if it is of a kind in `acts_on`."""
    answer: Answer | None = None
    while isinstance(valid, Valid):
        marks = ex.case.write_marks
        revisions = await ex.observe(valid.arguments.data)
        try:
            verdict = await _commit(ex, number, valid, revisions, marks, answer, acts_on)
        except KeyTaken:
            valid = _taken(ex, valid)
            break
        if isinstance(verdict, Consult):
            if await _held_elsewhere(ex, valid):
                valid = _taken(ex, valid)
                break
            answer = await approvals.consult(ex, valid, verdict.capability)
            continue
        if isinstance(verdict, AwaitApproval) and not verdict.asked and AwaitApproval in acts_on:
            await approvals.ask(ex, number, valid, verdict, revisions)
        elif isinstance(verdict, Refuse) and Refuse in acts_on:
            ex.emit(events.RequestRefused, valid.action.name, verdict.reason)
        return verdict

    if Refuse in acts_on:
        await ex.record(r.Refusal(number, valid.reason))
        ex.emit(
            events.RequestRefused, ex.run.conversation[number - 1].proposal.action, valid.reason
        )
    return valid


async def _commit(
    ex: Execution,
    number: int,
    valid: Valid,
    revisions: Mapping[str, str],
    marks: int,
    answer: Answer | None,
    acts_on: tuple[type, ...],
) -> Judgement | Admit | Consult:
    """Admit and record in one transaction, so that nothing can come between them."""
    writes = valid.action.effect == "write"

    def decide() -> Decision[Judgement | Admit | Consult]:
        ex.interrupts.check()
        case, ex.unsaved = ex.case, None
        if writes and (case.writing or (ex.agent.revisions and case.write_marks != marks)):
            return (), Busy()
        request = ex.run.conversation[number - 1]
        verdict = admission.admit(request, valid, ex.scene(revisions), case.case_id, answer)
        if isinstance(verdict, Admit | Consult) and Admit in acts_on and (over := _over(ex, valid)):
            raise over
        if isinstance(verdict, Refuse) and Refuse in acts_on:
            return [r.Refusal(number, verdict.reason)], verdict
        if isinstance(verdict, Admit) and Admit in acts_on:
            intent = _intent(ex, number, valid, verdict, revisions)
            ex.unsaved = effects.not_started(intent) if writes else None
            return [intent], Admitted(valid, intent, request.step)
        return (), verdict

    return await ex.commit(decide, sync=writes)


def _intent(
    ex: Execution, number: int, valid: Valid, verdict: Admit, revisions: Mapping[str, str]
) -> r.Intent:
    data = valid.arguments.data
    named = {template: values.fill(template, data) for template in ex.agent.rulebook.keyed_subjects}
    return r.Intent(
        request=number,
        effect_id=ex.services.ids.new("effect"),
        arguments=Raw(values.canonical(data)),
        effect=valid.action.effect,
        capability=verdict.capability,
        approval=verdict.approval,
        evidence=verdict.evidence,
        revisions=revisions,
        subjects={template: subject for template, subject in named.items() if subject},
        once=verdict.once,
    )


def _over(ex: Execution, valid: Valid) -> LimitReached | None:
    name, started, limits = valid.action.name, ex.run.effects, ex.limits
    if limits.tool_calls is not None and started.total() >= limits.tool_calls:
        return LimitReached("tool_calls", f"The run made its {limits.tool_calls} tool calls.")
    if name in limits.per_action and started[name] >= limits.per_action[name]:
        return LimitReached("per_action", f"The run made its {started[name]} calls of {name}.")
    return None


async def _held_elsewhere(ex: Execution, valid: Valid) -> bool:
    """Look before anyone is asked to approve. The claim in the intent's commit is what decides."""
    scene = ex.scene({}, arguments=valid.arguments.data)
    if (once := frontier.once_key(valid.action.name, scene, ex.case.case_id)) is None:
        return False
    return await ex.services.journal.find(key("once", once)) not in (None, ex.case.case_id)


def _taken(ex: Execution, valid: Valid) -> Refuse:
    name, scene = valid.action.name, ex.scene({}, arguments=valid.arguments.data)
    return Refuse(f"{name} is blocked: {frontier.already(scene.rulebook.rule(name).once, scene)}")
