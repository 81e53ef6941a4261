"""What an agent is: a proposer, the tools that it is granted, and the rules that it works under."""

from collections.abc import Iterable, Sequence
from typing import Any, Generic, Unpack, cast, get_args

from remit.core.errors import UsageError
from remit.core.limits import Limits
from remit.core.messages import Effort
from remit.core.output import Output
from remit.core.results import Output_co, Run
from remit.core.rulebook import NO_RULES, Rulebook
from remit.engine.definition import Definition, Revisions, grant
from remit.engine.models import Metered
from remit.engine.services import check_name
from remit.options import RunOptions
from remit.ports import EffectPort, Guard, Proposer, Provider, Toolset
from remit.ports.guards import guards_of


class Agent(Generic[Output_co]):
    """An agent holds no state, so one serves any number of runs, runtimes and threads.

    Args:
        name: Recorded with each run. Only an agent of the same name resumes it.
        model: A provider, a string such as `"anthropic:MODEL"`, or a list: the rest are fallbacks.
        tools: Everything that it is granted. Nothing else is.
        rules: When each tool may be used. Without a rulebook, any granted tool may be.
        output: The type of the final answer, which is validated.
        proposer: What suggests each action, if not the model itself.
        revisions: A function of a `Context` that reports each outside subject's revision now.
        guards: Paths that its file and shell tools must keep away from.
    """

    def __init__(
        self,
        name: str,
        *,
        model: str | Provider | Metered | Sequence[str | Provider | Metered] = (),
        instructions: str = "",
        tools: Iterable[EffectPort | Toolset] = (),
        rules: Rulebook | None = None,
        limits: Limits | None = None,
        output: type[Output_co] = str,  # type: ignore[assignment]
        reasoning: Effort | None = None,
        proposer: Proposer | None = None,
        revisions: Revisions | None = None,
        guards: Iterable[Guard] = (),
    ) -> None:
        check_name("An agent's name", name)
        providers = [
            _provider(one) for one in (model if isinstance(model, list | tuple) else [model])
        ]
        if not providers and proposer is None:
            raise UsageError(f'The agent "{name}" needs model= or proposer=.')
        if reasoning not in (None, *get_args(Effort)):
            raise UsageError(f"reasoning must be one of {get_args(Effort)}, not {reasoning!r}.")
        for key, value, kind in [("rules", rules, Rulebook), ("limits", limits, Limits)]:
            if value is not None and not isinstance(value, kind):
                raise UsageError(f"{key}= takes a {kind.__name__}, not a {type(value).__name__}.")
        tools = list(tools)
        toolsets = [one for one in tools if hasattr(one, "connect")]
        actions, ports = grant([one for one in tools if not hasattr(one, "connect")], {})
        if rules is not None:
            if not toolsets:  # Otherwise each run checks, when it knows them all.
                rules.check_actions(actions)
            if rules.host_subjects and revisions is None:
                raise UsageError(
                    f"The rulebook reads the revisions of {sorted(rules.host_subjects)}. "
                    "Give the agent revisions=, a function that reports them."
                )
        answer = Output(output)
        self.definition = Definition(
            name=name,
            instructions="\n\n".join(filter(None, [instructions, answer.instructions])),
            providers=providers,
            reasoning=reasoning,
            proposer=proposer,
            actions=actions,
            ports=ports,
            toolsets=cast(list[Toolset], toolsets),
            guards=(*guards, *guards_of(tools)),
            rulebook=NO_RULES if rules is None else rules,
            revisions=revisions,
            output=answer,
            limits=limits or Limits(),
        )

    @property
    def name(self) -> str:
        return self.definition.name

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, tools={list(self.definition.actions)})"

    async def run(self, task: str, **options: Unpack[RunOptions]) -> Run[Output_co]:
        """Run once, in a runtime of its own that keeps nothing afterwards."""
        from remit.runtime import Runtime

        return await Runtime().run(self, task, **_unkept(options))

    def run_sync(self, task: str, **options: Unpack[RunOptions]) -> Run[Output_co]:
        """The same, blocking. It works where an event loop is running too, as in a notebook."""
        from remit.blocking import BlockingRuntime

        with BlockingRuntime() as runtime:
            return runtime.run(self, task, **_unkept(options))


def _unkept(options: RunOptions) -> RunOptions:
    if options.get("session"):
        raise UsageError("A conversation needs a runtime that outlives the run. Use Runtime().run.")
    return options


def _provider(model: Any) -> Provider:
    if isinstance(model, str):
        from remit.providers import from_string

        return from_string(model)
    provider: Provider = model.provider if isinstance(model, Metered) else model
    if not (hasattr(provider, "stream") and isinstance(getattr(provider, "model", None), str)):
        raise UsageError(
            'model= takes a string like "openai:MODEL", or a provider with `model` and `stream`, '
            f"not a {type(model).__name__}."
        )
    return provider
