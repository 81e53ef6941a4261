"""A LangGraph agent whose tools go through Remit's gate. See docs/gate.md."""

import asyncio
from pathlib import Path

import langsmith
from langchain.agents import create_agent
from langchain.messages import AIMessage, ToolMessage
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import interrupt
from shop import TASK, demonstrate, scripted

langsmith.configure(enabled=False)


class Model(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_) -> ChatResult:
        match scripted([one.text for one in messages if isinstance(one, ToolMessage)]):
            case name, arguments, call_id:
                said = AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": call_id}])
            case answer:
                said = AIMessage(answer)
        return ChatResult(generations=[ChatGeneration(message=said)])


async def governed(runtime: ToolRuntime, action: str, **arguments) -> str:
    # A resume runs the tool again from its start, which is harmless with the same key.
    while True:
        reply = await runtime.context["gate"](action, arguments, key=runtime.tool_call_id)
        if not reply.run.status.waiting:
            return reply.text
        interrupt(reply.text)


@tool
async def lookup(runtime: ToolRuntime[dict]) -> str:
    """Fetch this order."""
    return await governed(runtime, "lookup")


@tool
async def refund(cents: int, runtime: ToolRuntime[dict]) -> str:
    """Refund this order."""
    return await governed(runtime, "refund", cents=cents)


async def advance(gate, saved: Path) -> str | None:
    async with AsyncSqliteSaver.from_conn_string(str(saved)) as saver:
        agent = create_agent(Model(), [lookup, refund], checkpointer=saver)
        thread = {"configurable": {"thread_id": "order-17"}}
        start = None if await saver.aget(thread) else {"messages": [("user", TASK)]}
        # "sync" saves the model's call, and so its key, before the tool starts.
        state = await agent.ainvoke(start, thread, context={"gate": gate}, durability="sync")
    return None if "__interrupt__" in state else state["messages"][-1].text


if __name__ == "__main__":
    asyncio.run(demonstrate(advance))
