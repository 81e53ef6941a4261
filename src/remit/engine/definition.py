"""An agent as the engine needs it, checked once and shared by all of its runs."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, TypeAlias

from msgspec import Meta, Struct
from msgspec.structs import replace

from remit.core import values
from remit.core.errors import UsageError, suggest
from remit.core.journal import history
from remit.core.journal.state import RunState
from remit.core.limits import Limits
from remit.core.messages import Effort
from remit.core.rules.narrowing import narrow
from remit.core.rules.rulebook import NO_RULES, Rulebook
from remit.core.schemas.output import Output
from remit.engine.granting import check_hooks
from remit.ports import Action, EffectPort, Guard, Proposer, Provider, Toolset
from remit.ports.effects import Context

Revisions: TypeAlias = Callable[[Context[Any]], Mapping[str, str] | Awaitable[Mapping[str, str]]]
Instructions: TypeAlias = Callable[[Context[Any]], str | Awaitable[str]]
Validator: TypeAlias = Callable[[Context[Any], Any], object]


class Definition(Struct, frozen=True, kw_only=True, dict=True):
    name: str
    instructions: str | Instructions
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
    revisions: Sequence[Revisions]
    children: "Mapping[str, ChildTerms]"
    """By the name of the action that starts each."""
    borrows: Sequence[str]
    """Tools of its parent's that it names. With any, it can run only as a child."""
    needs_deps: Sequence[str]
    """Its tools that cannot work without `deps=`."""
    handoffs: Mapping[str, str] = {}
    """For each action that passes the run on, the name of the agent that gets it."""
    colleagues: "Mapping[str, Definition]" = {}
    """The agents that it may hand off to, and those that they may, by name."""
    output: Output
    validate: Validator | None = None
    limits: Limits
    owes_outcome: bool = True
    """False where the run is one request, and the case's outcome is another's business."""
    inherited: Mapping[str, tuple[Action, EffectPort]] = {}
    """For a child, the tools that its parent's lookups call. They serve lookups alone."""

    @property
    def rules(self) -> str | None:
        """The digest of its rulebook, if it has one."""
        return None if self.rulebook is NO_RULES else self.rulebook.digest

    @cached_property
    def digests(self) -> tuple[str, ...]:
        """Short ones of its fixed instructions and of each action, by which a change is noticed."""
        fixed = self.instructions if isinstance(self.instructions, str) else ""
        text = f"{fixed}\n{self.output.instructions}".encode(errors="replace").decode()
        shown = [text, *([one.description, one.schema] for one in self.actions.values())]
        return tuple(values.digest(one)[:8] for one in shown)

    @property
    def team(self) -> "dict[str, Definition]":
        """Every agent that may have one of its runs, by name."""
        return {self.name: self, **self.colleagues}

    def instructions_for(self, run: RunState) -> str:
        """Return what a run's model is told. A function's are those that the run has kept."""
        own = self.instructions if run.instructions is None else run.instructions
        assert isinstance(own, str)
        return f"{own}\n\n{self.output.instructions}".strip("\n") if self.output.shape else own

    @cached_property
    def offered(self) -> Sequence[Action]:
        """The actions that a proposer is shown."""
        rule = self.rulebook.rule
        return tuple(one for one in self.actions.values() if not rule(one.name).lookup_only)

    @cached_property
    def model_tools(self) -> Sequence[Action]:
        """Those that its model is sent."""
        return (*self.offered, READ_RESULT) if self.offered else ()

    def lookup_tool(self, name: str) -> tuple[Action, EffectPort]:
        return self.inherited.get(name) or (self.actions[name], self.ports[name])


class ChildTerms(Struct, frozen=True):
    agent: Definition
    background: bool


READ_RESULT = Action.of(
    history.READ_RESULT,
    "Read on in a result that was shortened, from a character offset.",
    {"request": Annotated[int, Meta(ge=1)], "offset": Annotated[int, Meta(ge=0)]},
    effect="read",
)
"""A model that has tools is offered it from the start, since a change of tools spoils its cache.

It grants nothing: it is refused until something was shortened, and reads only the conversation.
"""
_CHILDREN = {"children": Annotated[list[int], Meta(min_length=1, max_length=256)]}
WAIT = Action.of(
    "children.wait", "Wait for children, and get their answers.", _CHILDREN, effect="join"
)
STOP = Action.of(
    "children.stop", "Stop children that are not needed now.", _CHILDREN, effect="join"
)


def check(agent: Definition) -> None:
    """Raise `UsageError` unless the rules and the children fit the agent's tools, all known."""
    agent.rulebook.check_actions(agent.actions)
    check_hooks(agent.proposer, "check")
    if fits := getattr(agent.proposer, "check", None):
        fits(agent.actions, agent.rulebook)
    for child in agent.children.values():
        narrowed(agent, child.agent)


def connected(
    agent: Definition, actions: Mapping[str, Action], ports: Mapping[str, EffectPort]
) -> Definition:
    """Return the agent with these in place of its toolsets, checked now that all are known."""
    actions, ports = {**agent.actions, **actions}, {**agent.ports, **ports}
    check(agent := replace(agent, actions=actions, ports=ports, toolsets=()))
    return agent


def narrowed(parent: Definition, child: Definition) -> Definition:
    """Return a child as it runs under this parent. Raises `UsageError` if it would have more."""
    whose = f'The child "{child.name}" of "{parent.name}"'
    if child.handoffs:
        raise UsageError(
            f"{whose} cannot hand off, since a child has no conversation to pass on. Remove its "
            "Handoff."
        )
    if child.toolsets:
        raise UsageError(
            f"{whose} cannot connect tools of its own. Name its parent's: tools=[NAME]."
        )
    for name in child.actions:
        if parent.ports.get(name) is not child.ports.get(name):
            raise UsageError(
                f'{whose} has "{name}", and a child can only narrow its parent\'s tools. Grant the '
                f'parent the same object, or let the child name its parent\'s: tools=["{name}"].'
            )
    for name in [name for name in child.borrows if name not in parent.ports]:
        raise UsageError(f'{whose} names "{name}"{suggest(name, parent.ports)}: no such tool.')
    bound = replace(
        child,
        actions={**{name: parent.actions[name] for name in child.borrows}, **child.actions},
        ports={**{name: parent.ports[name] for name in child.borrows}, **child.ports},
        borrows=(),
        inherited={name: parent.lookup_tool(name) for name in parent.rulebook.looked_up},
        guards=(*parent.guards, *child.guards),
        revisions=[
            *(one for one in child.revisions if one not in parent.revisions),
            *parent.revisions,
        ],
    )
    child.rulebook.check_actions(bound.actions)
    bound = replace(bound, rulebook=narrow(parent.rulebook, child.rulebook, bound.actions))
    for name in [name for name in bound.rulebook.looked_up if not bound.rulebook.may_look_up(name)]:
        raise UsageError(
            f'{whose} has a rule that gives {name} "needs", "draws" or a lookup of its own. A tool '
            "that a lookup calls can have none of those, so remove it from that rule."
        )
    for grandchild in child.children.values():
        narrowed(bound, grandchild.agent)
    return bound


def colleagues_of(
    name: str, rulebook: Rulebook, others: Iterable[Definition]
) -> dict[str, Definition]:
    """Return some agents to hand off to, with all that they may hand off to, by name."""
    found: dict[str, Definition] = {}
    for other in (member for one in others for member in one.team.values()):
        if other.name == name or found.setdefault(other.name, other) is not other:
            raise UsageError(
                f'Two agents that hand off to each other are named "{other.name}". Rename one.'
            )
        if other.borrows:
            raise UsageError(
                f'"{other.name}" names its parent\'s tools, so it must be a child. To hand off to '
                "it, give it the tools themselves in place of their names."
            )
        for allowance, terms in rulebook.allowances.items():
            if terms.of and other.rulebook.allowances.get(allowance) != terms:
                raise UsageError(
                    f'A handoff to "{other.name}" would escape the allowance "{allowance}" of '
                    f'"{name}". Put the same allowance in the rulebook of "{other.name}".'
                )
    return found
