"""A user's program. `assert_type` fails on `Any`, and an ignore that is not needed is an error."""

from dataclasses import dataclass
from typing import Literal, assert_type

from remit import Agent, BlockingRuntime, Child, Context, Intake, Rule, Rulebook, Run, Runtime, tool
from remit.events import RunFinished, TextDelta
from remit.ports import Answer, Grant, Question, Selection, Step
from remit.proposers import FixedArguments, Selecting
from remit.providers import OpenAIChat
from remit.rules import arg, fresh, result
from remit.testing import ScriptedProvider, call
from remit.tools import Files, Shell


@dataclass
class Shop:
    name: str


@dataclass
class Verdict:
    cents: int


@tool(effect="read")
def lookup(ctx: Context[Shop]) -> Verdict:
    assert_type(ctx.deps, Shop)
    assert_type(ctx.case_id, str)
    return Verdict(1)


@tool
async def refund(ctx: Context, cents: int) -> str:
    assert_type(ctx.deps, None)
    assert_type((await ctx.model.ask("?")).text, str)
    return str(cents)


class First:
    def select(self, step: Step) -> Selection:
        return Selection(step.actions[0].name)


def authority(question: Question) -> Answer:
    return Grant()


rules = Rulebook(
    {
        "lookup": Rule(proves={"ok": result("cents").gt(0)}),
        "refund": Rule(when=fresh("ok") & ~arg("cents").gt(5), needs="pay", once=True),
    }
)
plain = Agent("plain", model=ScriptedProvider([call("lookup"), "Done."]), tools=[lookup])
typed = Agent("typed", model=OpenAIChat("m"), tools=[lookup, refund], rules=rules, output=Verdict)
many = Agent("many", model=["openai:m", OpenAIChat("m")], output=list[Verdict])
maybe = Agent("maybe", model="openai:m", output=Verdict | None)
picks = Agent("picks", model="openai:m", output=Literal["yes", "no"])
Agent(
    "all",
    proposer=Selecting(First(), FixedArguments()),
    tools=[Files("."), Shell("."), Child(typed)],
)


async def main(ctx: Context[Shop]) -> None:
    assert_type(lookup(ctx), Verdict)
    lookup("not a context")  # type: ignore[arg-type]
    assert_type(plain.run_sync("Go.").output, str)
    assert_type((await many.run("Go.")).output, list[Verdict])
    assert_type((await maybe.run("Go.")).output, Verdict | None)
    assert_type((await picks.run("Go.")).output, Literal["yes", "no"])
    async with Runtime("memory:", authority=authority) as runtime:
        run = await runtime.run(typed, "Go.", case="c", deps=Shop("s"))
        assert_type(run, Run[Verdict])
        assert_type(run.usage.cost_micro_usd, int | None)
        assert_type(run.pending[0].id, str)
        assert_type((await runtime.resume(typed, run.run_id)).output, Verdict)
        await runtime.run(typed, "Go.", cse="c")  # type: ignore[call-arg]
        async with runtime.stream(typed, "Go.") as events:
            async for event in events:
                if isinstance(event, TextDelta):
                    assert_type(event.text, str)
                elif isinstance(event, RunFinished):
                    assert_type(event.run.output, object)
        assert_type(events.run.output, Verdict)
    with BlockingRuntime() as blocking:
        assert_type(blocking.run(typed, "Go.").output, Verdict)
        assert_type(blocking.approve("id", by="finance").by, str | None)
    route = await Intake("openai:m", {"typed": ("Refunds.", typed)}).route("Go.")
    assert_type(route.target, Agent[Verdict] | None)
