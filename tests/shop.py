"""A refund agent, and the shop that it acts on."""

import asyncio

from remit import Agent, Context, Limits, Rule, Rulebook, tool
from remit.ports import Result
from remit.rules import fresh, result
from remit.testing import ScriptedProvider, call

REFUND = [call("lookup"), call("refund", cents=500), "Refunded."]


class Shop:
    def __init__(self):
        self.refundable = True
        self.paid = []
        self.effect_ids = []
        self.after_paying = None

        @tool(effect="read")
        async def lookup() -> dict:
            """Fetch this order."""
            return {"refundable": self.refundable, "cents": 500}

        @tool
        async def refund(ctx: Context, cents: int) -> str:
            """Refund this order."""
            self.paid.append(cents)
            self.effect_ids.append(ctx.effect_id)
            if self.after_paying:
                await self.after_paying()
            return "paid"

        @tool
        async def note(text: str = "") -> str:
            """Add a note to this order."""
            return "noted"

        self.lookup, self.refund, self.note = lookup, refund, note

    def agent(self, script=REFUND, limits=None, **rule):
        """By default the refund needs fresh evidence and approval, and happens once."""
        terms = {"when": fresh("eligible"), "needs": "payments.refund", "once": True} | rule
        return Agent(
            "refunds",
            model=ScriptedProvider(script),
            tools=[self.lookup, self.refund, self.note],
            rules=Rulebook(
                {
                    "lookup": Rule(proves={"eligible": result("refundable").eq(True)}),
                    "refund": Rule(**terms),
                    "note": Rule(),
                }
            ),
            limits=limits or Limits(),
        )

    def free_agent(self, script=(REFUND[1], REFUND[2]), **options):
        """No rulebook."""
        tools = [self.lookup, self.refund, self.note]
        return Agent("refunds", model=ScriptedProvider(script), tools=tools, **options)


def history(agent):
    """What the agent's scripted model was last sent."""
    return agent.definition.providers[0].last_request.history


def answers(agent):
    return [message.text for message in history(agent) if isinstance(message, Result)]


class Gate:
    """Holds whoever passes until it is opened."""

    def __init__(self):
        self.reached, self.opened = asyncio.Event(), asyncio.Event()

    async def __call__(self):
        self.reached.set()
        await self.opened.wait()


async def explode():
    raise ConnectionError("the line dropped")


def other_tasks():
    """Return the loop's tasks, but for the one by which an open runtime looks for cancellations."""
    return {one for one in asyncio.all_tasks() if one.get_name() != "remit cancellations"}
