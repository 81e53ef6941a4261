"""Cancelling and writes in doubt, where they meet children and conversations."""

import asyncio

from remit import Agent, CancelToken, Child, Rule, Rulebook, tool
from remit.ports import Performed
from remit.testing import ScriptedProvider, call
from tests.shop import Gate, answers, explode

PAY = [call("refund", cents=500), "Paid."]


def family(shop, script, child_script=PAY, *, background=False, more=(), **options):
    tools = [shop.refund, shop.note, *more]
    child = Agent("clerk", model=ScriptedProvider(child_script), tools=tools, **options)
    script = [call("clerk", task="Pay."), *script]
    return Agent(
        "lead", model=ScriptedProvider(script), tools=[*tools, Child(child, background=background)]
    )


async def cancelled_in_a_write(runtime, shop, agent, **options):
    shop.after_paying, cancel = (gate := Gate()), CancelToken()
    running = asyncio.create_task(runtime.run(agent, "Go.", cancel=cancel, **options))
    await gate.reached.wait()
    cancel.cancel(force=True)
    shop.after_paying = None
    return await running


async def test_a_cancelled_run_stops_waiting_when_its_write_is_settled(runtime, shop):
    run = await cancelled_in_a_write(runtime, shop, shop.free_agent(), session="s")
    assert (await runtime.cancel(run.run_id)).status == "in_doubt"
    await runtime.resolve(run.in_doubt.id, performed=True, by="ops")
    assert (await runtime.show(run.run_id)).status == "cancelled"
    assert (await runtime.run(shop.free_agent(), "Well?", session="s")).status == "completed"


async def test_a_parent_goes_on_when_its_cancelled_childs_write_is_settled(runtime, shop):
    run = await cancelled_in_a_write(runtime, shop, agent := family(shop, ["Done."]))
    await runtime.resolve(run.in_doubt.id, performed=True, by="ops")
    assert (await runtime.resume(agent, run.run_id)).status == "completed"
    assert '"performed":[{"action":"refund"' in answers(agent)[0]  # Or it might ask again.


async def test_a_parent_is_told_what_a_child_did_before_it_was_cancelled(runtime, shop):
    rules = Rulebook({"refund": Rule(), "note": Rule(needs="note")})
    agent = family(shop, ["Done."], [PAY[0], call("note"), "Paid."], rules=rules)
    run = await runtime.run(agent, "Go.")
    await runtime.cancel(run.run_id)
    await runtime.resume(agent, run.run_id)
    assert '"performed":[{"action":"refund"' in answers(agent)[0]


def one_after_another(shop):
    """Return a read that ends only once a refund has been started."""
    paid = asyncio.Event()

    async def fail():
        paid.set()
        await explode()

    @tool(effect="read")
    async def later() -> None:
        """Wait."""
        await paid.wait()

    shop.after_paying = fail
    return later


async def test_a_background_child_does_not_wait_for_ever_on_its_parents_doubt(runtime, shop):
    writes, later = [call("later"), call("note"), "Noted."], one_after_another(shop)
    agent = family(shop, PAY, writes, background=True, more=[later])
    bystander = Agent("other", model=ScriptedProvider(writes), tools=[later, shop.note])
    runs = await asyncio.gather(*(runtime.run(one, "Go.", case="c") for one in (bystander, agent)))
    assert [run.status for run in runs] == ["in_doubt"] * 2
    await runtime.resolve(runs[1].in_doubt.id, performed=True, by="ops")
    assert (await runtime.resume(agent, runs[1].run_id)).status == "completed"


async def test_one_resume_is_enough_when_a_background_child_settles_its_own_write(runtime, shop):
    writes, later = [call("later"), call("note"), "Noted."], one_after_another(shop)
    run = await runtime.run(agent := family(shop, writes, background=True, more=[later]), "Go.")
    assert run.status == "in_doubt"
    shop.refund.reconciler(lambda: Performed("paid"))
    assert ((await runtime.resume(agent, run.run_id)).status, shop.paid) == ("completed", [500])
