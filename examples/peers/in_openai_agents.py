"""An agent on OpenAI's Agents SDK whose tools go through Remit's gate. See docs/gate.md."""

import asyncio
from pathlib import Path

from agents import Agent, Runner, RunState, function_tool, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from agents.tool_context import ToolContext
from shop import TASK, demonstrate, scripted

set_tracing_disabled(True)


def model(call) -> list:
    turn = scripted([i["output"] for i in call.input if i.get("type") == "function_call_output"])
    if isinstance(turn, str):
        return [assistant_message(turn)]
    name, arguments, call_id = turn
    return [function_call(name, arguments, call_id=call_id)]


def build(gate) -> Agent:
    async def governed(ctx: ToolContext) -> str:
        return (await gate(ctx.tool_name, ctx.tool_arguments, key=ctx.tool_call_id)).text

    @function_tool
    async def lookup(ctx: ToolContext) -> str:
        """Fetch this order."""
        return await governed(ctx)

    # A tool cannot pause a run from inside, so a write always pauses it first.
    @function_tool(needs_approval=True)
    async def refund(ctx: ToolContext, cents: int) -> str:
        """Refund this order."""
        return await governed(ctx)

    script = ScriptedModel([ModelStep.respond(model)] * 3)
    return Agent(name="support", model=script, tools=[lookup, refund])


async def advance(gate, saved: Path) -> str | None:
    agent = build(gate)
    state = await RunState.from_string(agent, saved.read_text()) if saved.exists() else None
    while True:
        for call in state.get_interruptions() if state else ():
            reply = await gate(call.name, call.arguments, key=call.call_id)
            if reply.run.status.waiting:
                return None
            state.approve(call)  # The tool submits the same key, and gets this reply again.
        run = await Runner.run(agent, state or TASK)
        if not run.interruptions:
            return run.final_output
        state = run.to_state()
        saved.write_text(state.to_string())  # Before the write, so that a crash keeps its key.


if __name__ == "__main__":
    asyncio.run(demonstrate(advance))
