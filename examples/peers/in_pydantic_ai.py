"""A pydantic-ai agent whose tools go through Remit's gate. See docs/gate.md."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

import pydantic_ai
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
)
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from shop import TASK, demonstrate, scripted

from remit import Reply

Gate = Callable[..., Awaitable[Reply]]
pydantic_ai.BANNER_ENABLED = False


def model(messages, _info) -> ModelResponse:
    turn = scripted([p.content for m in messages for p in m.parts if p.part_kind == "tool-return"])
    return ModelResponse([TextPart(turn) if isinstance(turn, str) else ToolCallPart(*turn)])


agent = Agent(FunctionModel(model), deps_type=Gate, output_type=[str, DeferredToolRequests])
agent.instrument = False


async def governed(ctx: RunContext[Gate], **arguments) -> str:
    reply = await ctx.deps(ctx.tool_name, arguments, key=ctx.tool_call_id)
    if reply.run.status.waiting:
        raise ApprovalRequired
    return reply.text


@agent.tool
async def lookup(ctx: RunContext[Gate]) -> str:
    """Fetch this order."""
    return await governed(ctx)


@agent.tool
async def refund(ctx: RunContext[Gate], cents: int) -> str:
    """Refund this order."""
    return await governed(ctx, cents=cents)


async def advance(gate: Gate, saved: Path) -> str | None:
    if saved.exists():
        history = ModelMessagesTypeAdapter.validate_json(saved.read_bytes())
        # This only has the tools ask again. The approval that counts is in Remit's journal.
        again = DeferredToolResults(approvals={c.tool_call_id: True for c in waiting(history)})
        run = await agent.run(message_history=history, deferred_tool_results=again, deps=gate)
    else:
        run = await agent.run(TASK, deps=gate)
    if isinstance(run.output, str):
        return run.output
    saved.write_bytes(run.all_messages_json())
    return None


def waiting(history) -> list[ToolCallPart]:
    parts = [part for message in history for part in message.parts]
    answered = {p.tool_call_id for p in parts if p.part_kind in ("tool-return", "retry-prompt")}
    return [p for p in parts if isinstance(p, ToolCallPart) and p.tool_call_id not in answered]


if __name__ == "__main__":
    asyncio.run(demonstrate(advance))
