"""Journals with something in them."""

from remit import Runtime
from remit.testing import call
from tests.shop import Shop


async def refunded(journal, case="order-17", task="It arrived broken.", **options):
    """A run that was approved, paid once and completed."""
    agent = Shop().agent()
    async with Runtime(journal=journal) as runtime:
        run = await runtime.run(agent, task, case=case, **{"principal": "support"} | options)
        await runtime.approve(run.pending[0].id, by="finance")
        run = await runtime.resume(agent, run.run_id)
    assert run.status == "completed"
    return run


async def noted(journal, case, text="", task="Note it.", **options):
    agent = Shop().free_agent([call("note", text=text), "Noted."])
    return await Runtime(journal=journal).run(agent, task, case=case, **options)


async def collect(items):
    return [item async for item in items]
