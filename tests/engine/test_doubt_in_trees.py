"""Cancelling and writes in doubt, where they meet children and conversations."""

import asyncio

import pytest

from remit import Agent, CancelToken, Child, Rule, Rulebook, Runtime, tool
from remit.ports import Performed
from remit.testing import ScriptedProvider, call
from tests.engine.journals import Full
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


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("by", ["reconciler", "person"])
async def test_a_child_stays_cancelled_when_the_resume_that_settles_it_is_lost(runtime, shop, by):
    shop.refund.reconciler(lambda: Performed("paid"))
    agent = family(shop, ["Done."], [PAY[0], call("refund", cents=1), "Paid."])
    doubt = (await cancelled_in_a_write(runtime, shop, agent, run_id="r")).in_doubt
    await Runtime(Full("Outcome", runtime.journal)).resume(agent, "r")
    assert (await runtime.show("r")).children[1].status is None

    if by == "person":
        await runtime.resolve(doubt.id, performed=True, by="ops")
    run = await runtime.resume(agent, "r")
    assert (run.output, run.children[1].status, shop.paid) == ("Done.", "cancelled", [500])
    assert run.children[1].reason == "The run was cancelled."
    assert '"performed":[{"action":"refund"' in answers(agent)[0]


@pytest.mark.parametrize("act", ["cancel", "resolve"])
async def test_a_cancelled_run_is_live_while_a_resume_reconciles_it(runtime, other, shop, act):
    agent = shop.free_agent([PAY[0], call("refund", cents=1), "Paid."])
    run, gate = await cancelled_in_a_write(runtime, shop, agent), Gate()

    @shop.refund.reconciler
    async def find():
        await gate()
        return Performed("paid")

    resuming = asyncio.create_task(runtime.resume(agent, run.run_id))
    await gate.reached.wait()
    if act == "cancel":
        await other.cancel(run.run_id)
    else:
        await other.resolve(run.in_doubt.id, performed=True, by="ops")
    gate.opened.set()
    ended = (await resuming).status, shop.paid
    assert ended == (("in_doubt", [500]) if act == "cancel" else ("completed", [500, 1]))


@pytest.mark.parametrize("tool_name", ["children.wait", "children.stop"])
async def test_a_background_childs_doubt_is_settled_and_told(runtime, shop, tool_name):
    found, later = [], one_after_another(shop)
    shop.refund.reconciler(lambda: found[0] if found else None)
    script = [call("later"), call(tool_name, children=[1]), "Done."]
    run = await runtime.run(agent := family(shop, script, background=True, more=[later]), "Go.")
    assert run.status == "in_doubt"
    if tool_name == "children.wait":
        await runtime.cancel(run.run_id)
    found.append(Performed("paid"))
    assert (await runtime.resume(agent, run.run_id)).output == "Done."
    assert '"performed":[{"action":"refund"' in answers(agent)[-1]


async def test_a_cancelled_wait_tells_what_the_child_did(runtime, shop):
    rules = Rulebook({"refund": Rule(), "note": Rule(needs="note")})
    script = [call("children.wait", children=[1]), "Done."]
    agent = family(shop, script, [PAY[0], call("note")], background=True, rules=rules)
    run = await runtime.run(agent, "Go.")
    await runtime.cancel(run.run_id)
    await runtime.resume(agent, run.run_id)
    assert '"performed":[{"action":"refund"' in answers(agent)[-1]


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
