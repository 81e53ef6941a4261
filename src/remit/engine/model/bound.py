"""The models that proposers, tools and hosts are handed, each bound to a run and a step."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, TypeVar, overload
from weakref import ref

from typing_extensions import TypeForm

from remit.core.errors import UsageError, complaint, counted
from remit.core.journal.records import Reported
from remit.core.messages import Message, Prompt, Turn
from remit.core.schemas.output import Output
from remit.core.usage import Tokens
from remit.engine.model.meter import Asking, Meter
from remit.engine.model.outer import Outer, outer_runs, still_there
from remit.engine.run.interrupts import Interrupts
from remit.ports import Model, Provider, ProviderError, ToolSpec

current_model: ContextVar["BoundModel"] = ContextVar("remit.current_model")
T = TypeVar("T")


class charged_to:
    """Charge a model's run for the `Metered` providers, and the runs, that the block uses."""

    def __init__(self, model: Model) -> None:
        assert isinstance(model, BoundModel)
        self._model, self._outer = model, Outer(model._meter_ref, model._step, model._interrupts)

    def __enter__(self) -> None:
        above = [one for one in outer_runs.get() if one.open_meter()]
        self._tokens = current_model.set(self._model), outer_runs.set((self._outer, *above))

    def __exit__(self, *_: object) -> None:
        self._outer.waits = False
        current_model.reset(self._tokens[0])
        outer_runs.reset(self._tokens[1])


class BoundModel:
    """The `Model` port."""

    def __init__(
        self, meter: Meter, step: int, interrupts: Interrupts, provider: Provider | None = None
    ) -> None:
        self._meter_ref = ref(meter)
        """It is weak, since a pooled connection keeps the context that opened it, and so this."""
        self._step, self._interrupts, self._provider = step, interrupts, provider

    @property
    def _meter(self) -> Meter:
        return still_there(self._meter_ref)

    async def ask(
        self,
        prompt: str | Sequence[Message],
        *,
        instructions: str = "",
        tools: Sequence[ToolSpec] = (),
        output: Any = None,
    ) -> Any:
        if not self._on_the_loop():
            return await asyncio.wrap_future(self._elsewhere(prompt, instructions, tools, output))
        if not (messages := [Prompt(prompt)] if isinstance(prompt, str) else list(prompt)):
            raise UsageError("A model needs at least one message.")
        asking = Asking(self._step, self._interrupts)
        if output is None:
            return await self._meter.ask(messages, instructions, tools, self._provider, asking)
        if tools:
            raise UsageError("Give ask() tools= or output=, not both: no tool call is performed.")
        return await self._answer(messages, instructions, Output(output), asking)

    def ask_sync(
        self, prompt: str | Sequence[Message], *, instructions: str = "", output: Any = None
    ) -> Any:
        if self._on_the_loop():
            raise UsageError("ask_sync would block the event loop. Use `await model.ask(...)`.")
        return self._elsewhere(prompt, instructions, (), output).result()

    def using(self, provider: Provider) -> "BoundModel":
        return BoundModel(self._meter, self._step, self._interrupts, provider)

    def report(
        self, *, input_tokens: int = 0, output_tokens: int = 0, cost_micro_usd: int | None = None
    ) -> None:
        figures = (input_tokens, output_tokens, cost_micro_usd or 0)
        if not all(type(figure) is int and 0 <= figure < 2**53 for figure in figures):
            raise UsageError(f"Reported usage must be whole numbers, 0 or more, not {figures}.")
        self._meter.report(
            Reported(self._step, Tokens(input_tokens, output_tokens, 0), cost_micro_usd)
        )

    def _on_the_loop(self) -> bool:
        return asyncio._get_running_loop() is self._interrupts.loop

    async def _answer(
        self, messages: Sequence[Message], instructions: str, output: Output, asking: Asking
    ) -> Any:
        """Ask until the answer fits, telling the model each time what was wrong."""
        instructions = "\n\n".join(filter(None, [instructions, output.instructions]))
        schema = output.shape.schema if output.shape else None
        for _ in range(tries := self._meter.budget.limits.idle_steps):
            turn = await self._meter.ask(messages, instructions, (), self._provider, asking, schema)
            try:
                return output.parse(turn.text)
            except ValueError as error:
                why = complaint(error)
            told = Prompt(f"[Remit] That answer was not accepted: {why}. Answer again.")
            messages = [*messages, Turn(turn.text or "(nothing)"), told]
        raise ProviderError(f"The model gave no valid answer in {counted(tries, 'attempt')}: {why}")

    def _elsewhere(
        self,
        prompt: str | Sequence[Message],
        instructions: str,
        tools: Sequence[ToolSpec],
        output: Any,
    ) -> Future[Any]:
        asking = self.ask(prompt, instructions=instructions, tools=tools, output=output)
        return asyncio.run_coroutine_threadsafe(asking, self._interrupts.loop)


class Metered:
    """Wraps a provider so that your own calls to it are charged to the run that makes them.

    It finds that run through a context variable, which a thread that you start does not inherit. In
    such a thread, use `ctx.model.using(provider)`.
    """

    def __init__(self, provider: "Provider | Metered") -> None:
        self.provider: Provider = provider.provider if isinstance(provider, Metered) else provider

    @overload
    async def ask(
        self,
        prompt: str | Sequence[Message],
        *,
        instructions: str = "",
        tools: Sequence[ToolSpec] = (),
    ) -> Turn: ...
    @overload
    async def ask(
        self, prompt: str | Sequence[Message], *, instructions: str = "", output: TypeForm[T]
    ) -> T: ...
    async def ask(
        self,
        prompt: str | Sequence[Message],
        *,
        instructions: str = "",
        tools: Sequence[ToolSpec] = (),
        output: Any = None,
    ) -> Any:
        """Make one model call, as `Model.ask` does, and charge it to the current run."""
        return await self._bound().ask(
            prompt, instructions=instructions, tools=tools, output=output
        )

    @overload
    def ask_sync(self, prompt: str | Sequence[Message], *, instructions: str = "") -> Turn: ...
    @overload
    def ask_sync(
        self, prompt: str | Sequence[Message], *, instructions: str = "", output: TypeForm[T]
    ) -> T: ...
    def ask_sync(
        self, prompt: str | Sequence[Message], *, instructions: str = "", output: Any = None
    ) -> Any:
        """Do what `ask` does, from a sync tool."""
        return self._bound().ask_sync(prompt, instructions=instructions, output=output)

    def _bound(self) -> BoundModel:
        if (model := current_model.get(None)) is None:
            raise UsageError(
                "A metered model was called outside any run, or in a thread that lost track of it. "
                "Use ctx.model.using(provider), or events.model for a stream."
            )
        return model.using(self.provider)
