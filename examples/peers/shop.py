"""What the three examples share: the governed tools, a model's script, and a day at the shop."""

import tempfile
from functools import partial
from pathlib import Path
from uuid import uuid4

from remit import Agent, Context, Rule, Rulebook, Runtime, tool
from remit.rules import fresh, result

TASK = "It arrived broken."


@tool(effect="read")
def lookup() -> dict:
    """Fetch this order."""
    return {"refundable": True, "cents": 1250}


@tool
def refund(ctx: Context, cents: int) -> str:
    """Refund this order."""
    print(f"Paying {cents} cents on {ctx.case_id}.")
    return "paid"


# It has no model: the other framework's proposes. The key makes a replayed call harmless, and
# `once` does the same for a model that is asked again and makes a new call.
desk = Agent(
    "desk",
    tools=[lookup, refund],
    rules=Rulebook(
        {
            "lookup": Rule(proves={"eligible": result("refundable").eq(True)}),
            "refund": Rule(when=fresh("eligible"), needs="payments.refund", once=True),
        }
    ),
)


def scripted(results: list[str]) -> tuple[str, dict, str] | str:
    """Return a call or an answer. As with a real model, a call's id is new each time."""
    calls = [("lookup", {}), ("refund", {"cents": 1250})]
    if len(results) < len(calls):
        return *calls[len(results)], f"call_{uuid4().hex}"
    return f"The refund: {results[-1]}"


async def demonstrate(advance) -> None:
    """`advance` starts or continues a saved conversation. It gives `None` while that waits."""
    with tempfile.TemporaryDirectory() as folder:
        async with Runtime(Path(folder, "remit.db")) as runtime:
            gate = partial(runtime.propose, desk, case="order-17", principal="support")
            while (answer := await advance(gate, Path(folder, "conversation"))) is None:
                [approval] = await runtime.pending()
                print(f"finance approves {approval.action} {approval.arguments}.")
                await runtime.approve(approval.id, by="finance")
            print(answer)
