"""Performing an admitted request, once."""

from contextlib import suppress
from functools import partial

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from remit.core import events, values
from remit.core.admission.validation import Valid
from remit.core.journal.records import NULL, Intent, Receipt
from remit.core.rules.verification import About, subjects_of, verify
from remit.engine.definition import READ_RESULT
from remit.engine.execution import Execution
from remit.engine.host import Host
from remit.engine.requests import receipts
from remit.engine.requests.calling import Raised, call_tool, request_for
from remit.engine.requests.read_result import read_result
from remit.engine.run.attempt import not_started
from remit.engine.run.events import Events
from remit.engine.run.interrupts import Interrupts
from remit.ports import Action, AdmittedRequest
from remit.ports.tracer import NO_SPAN


class Admitted(Struct, frozen=True):
    """A request whose intent is in the journal."""

    valid: Valid
    intent: Intent
    step: int

    def request(self, host: Host, interrupts: Interrupts) -> AdmittedRequest:
        arguments, intent = self.valid.arguments, self.intent
        context = host.context(
            self.step, arguments.data, intent.revisions, intent.effect_id, interrupts
        )
        return request_for(self.valid.action, arguments, context)


async def perform(ex: Execution, admitted: Admitted) -> Receipt:
    """Start the effect, and say how it ended. No error of the effect's escapes."""
    action, intent = admitted.valid.action, admitted.intent
    with ex.events.span("tool", action.name) as span:
        if span is not NO_SPAN:
            span.set(agent=ex.agent.name, call_id=ex.case.effects[intent.effect_id].proposal.id)
            span.set(effect_id=intent.effect_id, effect=action.effect, arguments=intent.arguments)
        if ex.events.outlet.heard:
            data = values.plain(admitted.valid.arguments.data)
            ex.events.emit(events.EffectStarted, intent.effect_id, action.name, data)
        if ex.interrupts.poll():
            receipt = not_started(ex.case.effects[intent.effect_id])
        else:
            receipt = await _call(ex, admitted)
        if span is not NO_SPAN:
            span.set(outcome=receipt, halted=ex.interrupts.ending is not None)
    return receipt


async def _call(ex: Execution, admitted: Admitted) -> Receipt:
    action, effect_id = admitted.valid.action, admitted.intent.effect_id
    writes, before = action.effect == "write", None
    if not writes and ex.agent.rulebook.rule(action.name).proves:
        scene = ex.host.scene(admitted.intent.revisions, admitted.valid.arguments.data)
        before = subjects_of(action.name, scene)
    interrupts = ex.interrupts.of_writes if writes else ex.interrupts
    request = admitted.request(ex.host, interrupts)
    if writes:
        ex.attempt.start(effect_id)
    function = (
        partial(_read_on, ex) if action is READ_RESULT else ex.agent.ports[action.name].perform
    )
    ex.events.running.append(effect_id)
    result = await call_tool(ex, action, function, request, interrupts)
    ex.events.running.remove(effect_id)
    if type(result) is Raised:
        return receipts.of_error(action, effect_id, result.error, ours=result.ours)
    return await performed(ex, admitted, result, before)


async def _read_on(ex: Execution, request: AdmittedRequest) -> object:
    return read_result(ex.run, ex.limits.preview_chars, **request.arguments)


async def performed(
    ex: Execution, admitted: Admitted, result: object, before: About | None = None
) -> Receipt:
    """Return the receipt of an effect that gave `result`, with what that proves."""
    action, data = admitted.valid.action, admitted.valid.arguments.data
    receipt, result = receipts.of_result(action, admitted.intent.effect_id, result, ex.limits)
    if action.effect == "write":
        ex.attempt.end(receipt)
    if receipt.reason or not ex.agent.rulebook.rule(action.name).proves:
        return receipt
    # Even a run that is stopping reads them, or a finished effect would lose its evidence.
    if reading := await ex.host.read_regardless(data, ex.limits.tool_seconds):
        with suppress(TypeError):  # The result is JSON, but no plain data that rules can read.
            scene = ex.host.scene(
                reading.revisions,
                data,
                values.plain(result),
                ex.case.effects.get(receipt.effect_id),
            )
            receipt = replace(receipt, evidence=verify(action.name, scene, before))
    return receipt


async def save(ex: Execution, admitted: Admitted, receipt: Receipt) -> None:
    """Record how a write ended."""
    ex.attempt.end(receipt)
    try:
        with ex.interrupts.of_writes.journal_scope():
            await ex.attempt.save_patiently()
    finally:
        announce(ex.events, admitted.valid.action, receipt)


def announce(tell: Events, action: Action, receipt: Receipt) -> None:
    if tell.outlet.heard:
        result = None if receipt.result is NULL else msgspec.json.decode(receipt.result)
        ending = receipt.status, result, receipt.reason, receipt.attachments
        tell.emit(events.EffectFinished, receipt.effect_id, action.name, *ending)
