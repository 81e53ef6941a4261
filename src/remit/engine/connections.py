"""Tools whose actions are known only once they are connected, such as an MCP server's."""

from contextlib import AsyncExitStack

from msgspec.structs import replace

from remit.core import values
from remit.core.errors import UsageError
from remit.core.records import Pinned
from remit.engine.definition import grant
from remit.engine.execution import Execution


async def connect(ex: Execution, stack: AsyncExitStack) -> None:
    """Connect each toolset until `stack` closes, and add its actions to this call's agent.

    The first connection pins them. After a resume, a new one is left out and a changed one stops
    the run, so a server cannot widen what the run began with.
    """
    agent = ex.agent
    with ex.interrupts.scope():
        resources = ex.services.resources
        ports = [await stack.enter_async_context(one.connect(resources)) for one in agent.toolsets]
    actions, by_name = grant(ports, agent.actions)
    digests = {name: values.digest([a.description, a.schema]) for name, a in actions.items()}
    if (pinned := ex.run.pinned) is None:
        pinned = digests
    elif changed := [name for name, digest in pinned.items() if digests.get(name) != digest]:
        raise UsageError(f"These tools have changed or gone since the run began: {changed}.")
    actions = {**agent.actions, **{name: actions[name] for name in pinned}}
    agent.rulebook.check_actions(actions)
    ex.agent = replace(agent, actions=actions, ports={**agent.ports, **by_name}, toolsets=())
    if ex.run.pinned is None:
        await ex.record(Pinned(digests))
