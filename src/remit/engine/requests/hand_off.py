"""Passing a run to another agent that the host named. It stays one run, with one budget."""

from collections.abc import Sequence

from remit.core import events
from remit.core.journal import records as r
from remit.engine.definition import Definition
from remit.engine.execution import Execution
from remit.engine.requests.perform import Admitted, performed
from remit.engine.run.ownership import adoption


async def hand_off(ex: Execution, admitted: Admitted) -> r.Stopped | None:
    """Carry out a request to hand off. Returns the run's ending if one of its children waits."""
    if waiting := await ex.children.join():
        return waiting
    ex.meter.budget.check()
    name = ex.agent.handoffs[admitted.valid.action.name]
    receipt = await performed(
        ex, admitted, f'The conversation has passed to "{name}": that is you.'
    )
    # Left open, they would be judged as the next agent's, and the first would gain its tools.
    why = "It was not started, because the conversation was passed on."
    behind = [r.Refusal(one.number, why) for one in ex.run.open if one.intent is None]
    await _pass(ex, ex.ownership.team[name], [receipt, *behind])
    return None


async def follow(ex: Execution) -> None:
    """Pass a new run to the agent that its conversation was last handed to."""
    run = ex.run
    if run.labels or run.started.proposal:  # A proposal at the gate is for the agent that it names.
        return
    if run.follows and run.follows in ex.ownership.team and run.follows != run.agent:
        await _pass(ex, ex.ownership.team[run.follows], [])


async def _pass(ex: Execution, agent: Definition, first: Sequence[r.Record]) -> None:
    record = r.HandedOff(agent.name, tuple(agent.actions), agent.rules, agent.digests)
    await ex.ownership.record(*first, *adoption(ex.case, agent.rulebook), record)
    ex.events.emit(events.HandedOff, agent.name, not first)
