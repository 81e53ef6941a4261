"""An agent as the engine needs it, checked once and shared by all of its runs."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from msgspec import Struct

from remit.core.errors import UsageError
from remit.core.limits import Limits
from remit.core.messages import Effort
from remit.core.output import Output
from remit.core.rulebook import Rulebook
from remit.ports import Action, EffectPort, Guard, Proposer, Provider, Toolset
from remit.ports.effects import Context

Revisions: TypeAlias = Callable[[Context[Any]], Mapping[str, str] | Awaitable[Mapping[str, str]]]
MAX_ACTIONS = 4096


class Definition(Struct, frozen=True, kw_only=True):
    name: str
    instructions: str
    providers: Sequence[Provider]
    """The model, then its fallbacks."""
    reasoning: Effort | None
    proposer: Proposer | None
    """`None` asks the model directly."""
    actions: Mapping[str, Action]
    ports: Mapping[str, EffectPort]
    toolsets: Sequence[Toolset]
    """Not yet connected. Their actions join the others when a run connects them."""
    guards: Sequence[Guard]
    rulebook: Rulebook
    revisions: Revisions | None
    output: Output
    limits: Limits


def grant(
    tools: Iterable[Any], taken: Collection[str]
) -> tuple[dict[str, Action], dict[str, EffectPort]]:
    """Return the tools' actions and their ports, by name."""
    actions: dict[str, Action] = {}
    ports: dict[str, EffectPort] = {}
    for port in tools:
        if not (hasattr(port, "actions") and hasattr(port, "perform")):
            raise UsageError(f"{port!r} is not a tool. Decorate a function with @tool.")
        for action in port.actions:
            if action.name in actions or action.name in taken or action.name.startswith("remit."):
                raise UsageError(f'The tool name "{action.name}" is taken. Use @tool(name=...).')
            actions[action.name], ports[action.name] = action, port
    if len(actions) > MAX_ACTIONS:
        raise UsageError(f"An agent takes at most {MAX_ACTIONS} tools, not {len(actions)}.")
    return actions, ports
