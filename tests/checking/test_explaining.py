import asyncio
from datetime import timedelta

import pytest
from msgspec.structs import replace

from remit import Rule, Rulebook, Runtime, UsageError, audit
from remit.checking import explain
from remit.rules import Kind, all_of, arg, claim, found, fresh, performed
from remit.testing import FakeClock, call
from tests.desk import refunds
from tests.rulebooks import Stage
from tests.shop import REFUND, Gate, Shop, answers

WITHIN = arg("cents").le(found("eligible", "cents"))


async def test_it_says_exactly_what_the_model_was_told():
    runtime = Runtime("memory:")
    agent = Shop().agent([call("lookup"), call("refund", cents=900), "Sorry."], when=WITHIN)
    run = await runtime.run(agent, "It broke.", case="order-17")
    for name in (run.run_id, "order-17"):
        seen = await explain(runtime.journal, name, "refund", {"cents": 900})
        assert (
            answers(agent)[-1] == f"refund is blocked: {' '.join(seen.frontier['refund'].reasons)}"
        )
    assert (await explain(runtime.journal, run.run_id)).frontier == run.frontier
    seen = await explain(runtime.journal, run.run_id, "refund", {"cents": 500})
    assert seen.frontier["refund"].capability == "payments.refund"


async def test_it_goes_by_the_time_now_and_by_evidence_that_came_after_the_run():
    book = Rulebook({"act": Rule(when=fresh("ok"))}, {"ok": Kind(max_age=timedelta(hours=1))})
    stage = Stage(book)
    assert await stage.do("act") == "needs_evidence"
    await stage.submit("ok", True)
    for minutes, status in [(60, "admissible"), (1, "blocked")]:
        stage.clock.advance(minutes=minutes)
        seen = await explain(stage.journal, "case", clock=stage.clock)
        assert seen.frontier["act"].status == status


async def test_a_closed_case_blocks_its_writes_and_not_its_reads():
    shop, runtime = Shop(), Runtime("memory:")
    book = Rulebook({"refund": Rule(), "note": Rule()}, outcomes={"paid": performed("refund")})
    seen = await explain(
        runtime.journal, (await runtime.run(shop.free_agent(rules=book), "Pay.")).run_id
    )
    assert (seen.closed, seen.outcomes) == ("paid", {"paid": ()})
    assert seen.frontier["note"].reasons == ("The case is closed (paid).",)
    assert seen.frontier["lookup"].status == "admissible"


async def test_it_knows_of_a_key_that_another_case_holds():
    runtime, shop = Runtime("memory:"), Shop()
    terms = {"needs": None, "when": None, "once": "refund:{cents}"}
    await runtime.run(shop.agent(REFUND, **terms), "It broke.", case="first")
    await runtime.run(shop.agent(["Hello."], **terms), "Hello.", case="second")
    for cents, status in [(500, "blocked"), (501, "admissible")]:
        seen = await explain(runtime.journal, "second", "refund", {"cents": cents})
        assert seen.frontier["refund"].status == status


async def test_a_claim_about_arguments_is_unknown_until_there_are_some():
    claims = {"small": arg("n").le(5), "sure": all_of()}
    stage = Stage(Rulebook({"act": Rule(when=claim("small"))}, claims=claims), takes={"act": "n"})
    assert (await stage.explain()).claims == {"small": None, "sure": True}
    assert (await explain(stage.journal, "case", "act", {"n": 9})).claims["small"] is False


async def test_what_cannot_be_explained_is_refused():
    runtime = Runtime("memory:")
    await runtime.run(Shop().free_agent(), "It broke.", case="order-17")
    for arguments, words in [
        (["order-18"], 'no run or case "order-18"'),
        (["order-17", "refnud"], 'did you mean "refund"'),
        (["order-17", None, {}], "without an action"),
    ]:
        with pytest.raises(UsageError, match=words):
            await explain(runtime.journal, *arguments)
    await audit.forget(runtime.journal, "order-17", by="privacy")
    with pytest.raises(UsageError, match="was forgotten"):
        await explain(runtime.journal, "order-17")


async def test_a_write_that_is_being_performed_is_not_in_doubt():
    shop, runtime = Shop(), Runtime("memory:")
    shop.after_paying = gate = Gate()
    running = asyncio.create_task(runtime.run(shop.free_agent(), "Pay.", case="c"))
    await gate.reached.wait()
    seen = await explain(runtime.journal, "c")
    gate.opened.set()
    await running
    assert (seen.in_doubt, seen.held_up) == (None, {})


async def test_a_waiting_request_is_blocked_by_evidence_that_a_write_voids_and_not_by_its_age():
    shop, runtime = Shop(), Runtime("memory:", clock=(clock := FakeClock()))
    book = replace(
        shop.agent().definition.rulebook, evidence={"eligible": Kind(max_age=timedelta(hours=1))}
    )
    agent = shop.free_agent(REFUND, rules=book)
    run = await runtime.run(agent, "It broke.", case="c")
    [approval] = run.pending
    clock.advance(hours=2)
    seen = await explain(runtime.journal, run.run_id, clock=clock)
    assert seen.waiting[approval.id].status == "needs_approval"

    await runtime.propose(agent, "note", {}, case="c", key="1")
    await runtime.approve(approval.id, by="finance")
    seen = await explain(runtime.journal, run.run_id, clock=clock)
    told = (await runtime.resume(agent, run.run_id)).requests[1].reason
    assert told == f"refund is blocked: {' '.join(seen.waiting[approval.id].reasons)}"


async def test_a_waiting_request_is_judged_on_its_own_lookups():
    async with Runtime("memory:") as runtime:
        run = await refunds(runtime, "order-1", 5500)
        await refunds(runtime, "order-2", 1000)
        [now] = (await explain(runtime.journal, run.run_id)).waiting.values()
    assert (now.status, "5000 is left" in now.reasons[-1]) == ("needs_approval", True)
