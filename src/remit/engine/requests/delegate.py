"""Requests that start, await or stop children.

They are admitted like reads and exclude no write, or they would block the child's own.
"""

import msgspec

from remit.core.journal.endings import CANCELLED, news_of
from remit.core.journal.records import Receipt, Stopped
from remit.engine.definition import STOP, WAIT
from remit.engine.execution import Execution
from remit.engine.requests.perform import Admitted, performed


async def delegate(ex: Execution, admitted: Admitted) -> Receipt | Stopped:
    """Carry out such a request. Returns the run's ending if one of its children waits."""
    action, effect_id = admitted.valid.action, admitted.intent.effect_id
    if action not in (WAIT, STOP):
        number = admitted.intent.request
        ex.children.launch(ex.agent, ex.request(number))
        if ex.agent.children[action.name].background:
            return await performed(ex, admitted, {"child": number})
        if waiting := await ex.children.join([number]):
            return waiting
        if "answer" in (news := news_of(ex.run.children[number])):
            return await performed(ex, admitted, news["answer"])
        return Receipt(effect_id, "refused", reason=msgspec.json.encode(news).decode())

    numbers = admitted.valid.arguments.data["children"]
    if unknown := [number for number in numbers if number not in ex.children]:
        return Receipt(effect_id, "refused", reason=f"This run has no child {unknown[0]}.")
    if action is STOP:
        await ex.children.stop(CANCELLED, numbers)
    if waiting := await ex.children.join(numbers):
        return waiting
    each = [{"child": number, **news_of(ex.run.children[number])} for number in numbers]
    return await performed(ex, admitted, each)
