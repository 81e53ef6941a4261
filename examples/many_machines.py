"""A refund that is submitted here and performed by a worker. See docs/many-machines.md.

With REMIT_JOURNAL set, and Temporal running, from the root of a clone:

    python examples/many_machines.py work    # or: remit worker examples.many_machines:agent
    python examples/many_machines.py submit
    remit pending                            # and approve it, from any machine
"""

import asyncio
import os
import sys

from temporalio.client import Client

from remit import Agent, Context, Rule, Rulebook, Runtime, tool
from remit.hosts.temporal import Scheduler, Worker
from remit.testing import ScriptedProvider, call


@tool
def refund(ctx: Context, cents: int) -> str:
    """Refund this order."""
    print(f"refunded {cents} cents for {ctx.case_id}", flush=True)
    return "refunded"


agent = Agent(
    "refunds",
    model=ScriptedProvider([call("refund", cents=500), "Refunded."]),
    tools=[refund],
    rules=Rulebook({"refund": Rule(needs="payments.refund", once=True)}),
)


async def work(runtime: Runtime, client: Client) -> None:
    await Worker(runtime, client, [agent]).run()


async def submit(runtime: Runtime, client: Client) -> None:
    scheduler = Scheduler(runtime, client)
    run_id = await scheduler.submit(
        agent, "It arrived broken.", case="order-17", principal="support", run_id="refund-17"
    )
    run = await scheduler.wait(run_id)
    print(f"{run.status}: {run.text}")


async def main(role: str) -> None:
    client = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "localhost:7233"))
    async with Runtime(os.environ["REMIT_JOURNAL"]) as runtime:
        await {"work": work, "submit": submit}[role](runtime, client)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
