"""Agents whose traces are worth reading."""

from remit import Agent, Refused, Rule, Rulebook, tool
from remit.ports import Ask, ProviderError, Tokens
from remit.testing import ScriptedProvider, call, turn

SECRET = "s3cret"


@tool(effect="read")
async def lookup(order: str = "") -> str:
    return f"order {order}"


def tree():
    """A lead with two clerks. Its model calls take 1,110 tokens in and 111 out."""
    script = [turn(call("lookup"), usage=Tokens(5, 1)), turn("Found.", usage=Tokens(50, 4))]
    clerk = Agent("clerk", model=ScriptedProvider(script, model="small"), tools=["lookup"])
    both = call("clerk", task="First."), call("clerk", task="Second.")
    script = [turn(*both, usage=Tokens(400, 100, 300, 50)), turn("Done.", usage=Tokens(600, 1))]
    return Agent("lead", model=ScriptedProvider(script, model="large"), tools=[lookup, clerk])


def indiscreet(ending):
    """The secret is in every place that a user, a model, a tool or an authority can write."""

    @tool(effect="read")
    async def broken() -> str:
        raise RuntimeError(SECRET)

    @tool
    async def declined() -> str:
        raise Refused(SECRET)

    @tool
    async def pay(to: str) -> str:
        return to

    calls = [call(SECRET), call("lookup", **{SECRET: 1}), call("broken"), call("declined")]
    first = turn(SECRET, call("lookup", order=SECRET), call("clerk", task=SECRET), *calls)
    last = {"answer": SECRET, "error": ProviderError(SECRET), "approval": call("pay", to=SECRET)}
    return Agent(
        "teller",
        instructions=SECRET,
        model=ScriptedProvider([first, call("pay", to="nobody"), last[ending]]),
        tools=[lookup, broken, declined, pay, Agent("clerk", model=ScriptedProvider(SECRET))],
        rules=Rulebook({"declined": Rule(), "pay": Rule(needs="bank.pay")}),
    )


async def run_indiscreet(runtime, ending, **options):
    notes = {SECRET: SECRET}
    more = {"principal": SECRET, "metadata": notes, "context": notes}
    return await runtime.run(indiscreet(ending), SECRET, **more, **options)


def indiscreet_authority(question):
    if question.arguments["to"] == "nobody":
        raise RuntimeError(SECRET)
    return Ask(SECRET)
