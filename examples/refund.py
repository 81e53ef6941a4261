"""A refund that needs evidence and an approval, and is paid once. The model is scripted."""

import asyncio
import tempfile
from dataclasses import dataclass
from pathlib import Path

from remit import Agent, Context, Limits, RateCard, Rule, Rulebook, Runtime, tool
from remit.ports import Tokens
from remit.rules import fresh, result
from remit.testing import ScriptedProvider, call, turn


@dataclass
class Order:
    cents: int
    refundable: bool


orders = {"order-17": Order(cents=500, refundable=True)}
payments: dict[str, int] = {}


@tool(effect="read")
def lookup(ctx: Context) -> Order:
    """Fetch this order."""
    return orders[ctx.case_id]


@tool  # a write
def refund(ctx: Context, cents: int) -> str:
    """Refund this order."""
    payments[ctx.effect_id] = cents
    return f"refunded {cents} cents"


script = [call("lookup"), call("refund", cents=500), "Refunded."]
agent = Agent(
    "refunds",
    model=ScriptedProvider([turn(item, usage=Tokens(200, 20, 0)) for item in script]),
    tools=[lookup, refund],
    rules=Rulebook(
        {
            "lookup": Rule(proves={"eligible": result("refundable").eq(True)}),
            "refund": Rule(when=fresh("eligible"), needs="payments.refund", once=True),
        }
    ),
    limits=Limits(steps=10, model_calls=12, cost_usd="0.50"),
)
prices = {"input_usd_per_mtok": 1, "cached_input_usd_per_mtok": 0.1, "output_usd_per_mtok": 5}
rates = RateCard({"source": "made up", "as_of": "2027-01-01", "models": {"scripted": prices}})


async def main(journal: Path) -> None:
    async with Runtime(journal=journal, rates=rates) as runtime:
        run = await runtime.run(agent, "It arrived broken.", case="order-17", principal="support")
        print(f"{run.status}: {run.pending[0].action} {run.pending[0].arguments}")

    # In any process, on any day:
    async with Runtime(journal=journal, rates=rates) as runtime:
        await runtime.approve(run.pending[0].id, by="finance")
        run = await runtime.resume(agent, run.run_id)
        run = await runtime.resume(agent, run.run_id)  # A second resume pays nothing more.
        print(f"{run.status}: {run.output}")
        print(f"payments: {list(payments.values())}, cost: {run.usage.cost_micro_usd} micro-USD")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(main(Path(directory, "refunds.db")))
