import asyncio

import pytest

from remit import Agent, Limits, Rule, Rulebook, UsageError
from remit.providers import Anthropic
from remit.rules import performed
from remit.testing import call
from tests.shop import explode


async def test_an_outside_proposal_gets_a_refusal_an_approval_and_one_result(runtime, other, shop):
    agent = shop.agent([])

    def submit(runtime, action, key, **arguments):
        return runtime.propose(agent, action, arguments, key=key, case="c", principal="support")

    early = await submit(runtime, "refund", "1", cents=5)
    assert (early.status, early.text[-11:]) == ("refused", "Run lookup.")
    assert (await submit(runtime, "lookup", "2")).result == {"refundable": True, "cents": 500}
    assert (await submit(runtime, "refund", "1", cents=5)).status == "refused"
    waiting = await submit(runtime, "refund", "3", cents=5)
    assert (await submit(other, "refund", "3", cents=5)).pending == waiting.pending

    await other.approve(waiting.pending[0].id, by="finance")
    with pytest.raises(UsageError, match="another proposal"):
        await submit(runtime, "refund", "3", cents=900)
    replies = await asyncio.gather(
        *(submit(r, "refund", "3", cents=5) for r in (runtime, other) * 2)
    )
    assert ([(one.status, one.text) for one in replies], shop.paid) == (
        [("performed", "paid")] * 4,
        [5],
    )


async def test_it_needs_no_model_owes_no_outcome_and_resumes_like_any_run(runtime, shop):
    rules = Rulebook(
        {"refund": Rule(needs="pay"), "note": Rule()}, outcomes={"paid": performed("refund")}
    )
    agent = Agent("gate", tools=[shop.refund, shop.note], rules=rules)
    assert (await runtime.propose(agent, "note", "{}", key="k", case="c")).run.status == "completed"
    reply = await runtime.propose(agent, "refund", '{"cents": 5}', key="k", case="d")
    await runtime.approve(reply.pending[0].id, by="finance")
    assert ((await runtime.resume(agent, reply.run.run_id)).outcome, shop.paid) == ("paid", [5])
    with pytest.raises(UsageError, match="needs model="):
        await runtime.run(agent, "Go.")


async def test_a_proposal_in_doubt_is_not_sent_again(runtime, shop):
    shop.after_paying = explode
    for _ in range(2):
        reply = await runtime.propose(shop.free_agent(), "refund", {"cents": 5}, key="k")
    assert (reply.status, shop.paid) == ("in_doubt", [5])


async def test_a_queued_run_is_started_by_a_resume(runtime, other, shop):
    run_id = await runtime.enqueue(agent := shop.free_agent(), "Go.")
    assert ((await other.show(run_id)).status, shop.paid) == (None, [])
    assert ((await other.resume(agent, run_id)).status, shop.paid) == ("completed", [500])
    await runtime.cancel(run_id := await runtime.enqueue(agent, "Go."))
    assert (await other.resume(agent, run_id, revive=False)).status == "cancelled"
    with pytest.raises(UsageError, match="deps= is not stored"):
        await runtime.enqueue(agent, "Go.", deps=object())


async def test_a_run_that_does_not_wait_refuses_what_needs_approval(shop):
    run = await shop.agent(limits=Limits(on_approval="refuse")).run("Go.", case="c")
    assert (run.status, shop.paid) == ("completed", [])
    assert "does not wait" in run.requests[1].reason


@pytest.mark.parametrize(("policy", "paid"), [("discard", []), ("keep", [1])])
async def test_a_step_that_overspends_is_discarded_or_kept(shop, policy, paid):
    limits = Limits(tokens=100, on_overspend=policy)

    class Reports:
        async def propose(self, step):
            turn = await step.ask()
            step.model.report(input_tokens=101)
            return turn

    run = await shop.free_agent([call("refund", cents=1)], proposer=Reports(), limits=limits).run(
        ""
    )
    assert (run.status, run.limit, shop.paid) == ("limit_reached", "tokens", paid)


async def test_only_a_run_that_asks_a_model_needs_a_key_and_prices_to_resume(runtime, shop):
    terms = {"tools": [shop.refund], "rules": Rulebook({"refund": Rule(needs="pay")})}
    keyless = Anthropic("m", base_url="https://api.anthropic.com", api_key="")
    agent = Agent("gate", model=keyless, limits=Limits(cost_usd="1"), **terms)
    reply = await runtime.propose(agent, "refund", {"cents": 5}, key="k")
    await runtime.approve(reply.pending[0].id, by="finance")
    assert ((await runtime.resume(agent, reply.run.run_id)).status, shop.paid) == ("completed", [5])
    with pytest.raises(UsageError, match="needs prices"):
        await runtime.resume(agent, await runtime.enqueue(agent, "Go."))
