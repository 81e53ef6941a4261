"""Hypothesis's state machine over the world: it draws an operation, and then makes every check."""

import asyncio
from contextlib import AsyncExitStack

from hypothesis import event, note
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from tests.promises.checks import CHECKS
from tests.promises.operations import OPERATIONS
from tests.promises.world import World


class Machine(RuleBasedStateMachine):
    """It has one rule, so that operations can have weights, and a test can choose among them."""

    def __init__(self, address, operations=OPERATIONS, checks=CHECKS):
        super().__init__()
        self.operations, self.checks, self.story = operations, checks, []
        self.runner, self.stack = asyncio.Runner(), AsyncExitStack()
        self.world = self.runner.run(self.stack.enter_async_context(World(address).opened()))

    @rule(data=st.data())
    def act(self, data):
        offers = {name: one.choices(self.world) for name, one in self.operations.items()}
        names = [name for name, choices in offers.items() if choices is not None]
        name = _draw(data, [name for name in names for _ in range(self.operations[name].weight)])
        self.step(name, **{key: _draw(data, values) for key, values in offers[name].items()})

    def step(self, name, **arguments):
        line = f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"
        if self.story[-2:] == [line, line]:
            return  # Hypothesis tries its simplest step over and over, which shows nothing new.
        event(name)
        self.story.append(line)
        try:
            self.runner.run(self._step(self.operations[name].function, arguments))
        except BaseException:
            note("\n".join(["What happened:", *self.story]))
            raise

    async def _step(self, operation, arguments):
        self.world.returned = None
        self.world.clock.advance(seconds=1)
        await operation(self.world, **arguments)
        if (run := self.world.returned) and "did not stop the run" in run.reason:
            self.world.returned = None  # It speaks only for its call.
        await self.world.look()
        for check in self.checks:
            await check(self.world)

    def teardown(self):
        with self.runner:
            self.runner.run(self.stack.aclose())
            left = asyncio.all_tasks(self.runner.get_loop())
        assert not left, f"Tasks were left behind: {left}"


def _draw(data, values):
    return data.draw(st.sampled_from(values))
