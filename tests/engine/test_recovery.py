import asyncio

import pytest

from remit import Agent, Context, Refused, Rule, Rulebook, UsageError, audit, tool
from remit.ports import NotFound, Performed
from remit.testing import ScriptedProvider, call
from tests.shop import Gate, answers, explode

TWICE = [call("refund", cents=1), call("refund", cents=2), "Done."]


def unguarded(shop, script=TWICE, **rule):
    return shop.agent(script, when=None, needs=None, **rule)


async def test_an_exception_in_a_write_leaves_the_run_in_doubt(runtime, other, shop):
    shop.after_paying = explode
    run = await runtime.run(agent := shop.free_agent(), "Go.", case="c")
    assert (run.status, run.in_doubt.arguments) == ("in_doubt", {"cents": 500})
    for named in ("ConnectionError: the line dropped", 'effect="read"', "Refused", "resolve"):
        assert named in run.reason

    shop.after_paying = None
    assert (await other.resume(agent, run.run_id)).status == "in_doubt"
    second = await other.run(agent, "Again.", case="c")
    assert (second.status, second.in_doubt.id, shop.paid) == ("in_doubt", run.in_doubt.id, [500])

    await other.resolve(run.in_doubt.id, performed=True, by="ops", reason="It is in the ledger.")
    with pytest.raises(UsageError, match="already settled as performed"):
        await runtime.resolve(run.in_doubt.id, performed=False, by="ops")
    assert (await runtime.show(run.run_id)).reason.startswith("No write is in doubt any more.")
    run = await runtime.resume(agent, run.run_id)
    assert (run.status, run.effects[0].resolved_by, shop.paid) == ("completed", "ops", [500])
    assert answers(agent) == ["ops confirmed that it happened. It is in the ledger."]


async def test_a_write_that_timed_out_is_said_to_be_running_and_gets_no_advice_on_raising(runtime):
    @tool(timeout=0.001)
    async def pay() -> None:
        await asyncio.Event().wait()

    run = await runtime.run(Agent("a", model=ScriptedProvider([call("pay")]), tools=[pay]), "Go.")
    assert ("may still be running" in run.reason, "Refused" in run.reason) == (True, False)


def with_a_reason(cents: int, reason: str) -> None: ...


@pytest.mark.parametrize(
    ("name", "said"), [("pay", "no longer has that tool"), ("refund", "arguments differently")]
)
async def test_a_doubt_says_why_a_new_version_cannot_settle_it(runtime, shop, name, said):
    shop.after_paying = explode
    run = await runtime.run(old := shop.free_agent(), "Go.")
    new = Agent(old.name, model=ScriptedProvider([]), tools=[tool(with_a_reason, name=name)])
    run = await runtime.resume(new, run.run_id)
    assert (run.status, said in run.reason) == ("in_doubt", True)


@pytest.mark.parametrize(("performed", "paid"), [(True, [1]), (False, [1, 2])])
async def test_unknown_holds_a_once_key_and_refused_frees_it(runtime, shop, performed, paid):
    shop.after_paying = explode
    run = await runtime.run(agent := unguarded(shop), "Go.", case="c")
    shop.after_paying = None
    await runtime.resolve(run.in_doubt.id, performed=performed, by="ops")
    await runtime.resume(agent, run.run_id)
    assert shop.paid == paid


async def test_once_means_once_per_case_whatever_the_arguments(runtime, other, shop):
    await asyncio.gather(*(r.run(unguarded(shop), "Go.", case="c") for r in (runtime, other) * 3))
    assert shop.paid == [1]
    await runtime.run(unguarded(shop), "Go.", case="d")
    assert shop.paid == [1, 1]


@pytest.mark.parametrize("session", [None, "chat"])
async def test_without_a_named_case_only_the_once_action_is_refused(runtime, shop, session):
    run = await runtime.run(shop.agent(), "Go.", session=session)
    assert (run.status, [one.action for one in run.effects]) == ("completed", ["lookup"])
    assert "needs case=" in run.requests[1].reason
    assert run.frontier["refund"].status == "blocked"


async def test_a_conversation_keeps_its_named_case_for_once(runtime, shop):
    agent = unguarded(shop, ["Hello.", *TWICE])
    await runtime.run(agent, "Hi.", case="c", session="chat")
    await runtime.run(agent, "Go.", session="chat")
    assert shop.paid == [1]


async def test_a_key_from_arguments_is_unique_across_cases(runtime, other, shop):
    agent = unguarded(shop, once="refund:{cents}")
    await asyncio.gather(*(r.run(agent, "Go.") for r in (runtime, other) * 3))
    assert sorted(shop.paid) == [1, 2]
    asks = shop.agent(TWICE, when=None, once="refund:{cents}")
    assert (await runtime.run(asks, "Go.")).status == "completed"  # Nobody is asked in vain.
    assert "only once for refund:1" in answers(asks)[0]


async def test_one_write_at_a_time_per_case(runtime, other, shop):
    shop.after_paying = gate = Gate()
    runs = [
        asyncio.create_task(r.run(shop.free_agent(), "Go.", case="c")) for r in (runtime, other)
    ]
    await gate.reached.wait()
    await other.run(shop.free_agent([call("lookup"), "Reads go on."]), "Go.", case="c")
    await asyncio.sleep(0.25)
    assert shop.paid == [500]
    gate.opened.set()
    assert [run.status for run in await asyncio.gather(*runs)] == ["completed"] * 2
    assert shop.paid == [500, 500]


async def test_a_reconciler_settles_what_it_finds(runtime, shop):
    shop.after_paying = explode

    @shop.refund.reconciler
    def find(ctx, cents):
        return Performed(f"found {cents}") if ctx.effect_id in shop.effect_ids else NotFound()

    run = await runtime.run(agent := shop.free_agent(), "Go.")
    assert (run.status, shop.paid, answers(agent)) == ("completed", [500], ["found 500"])


async def test_not_found_counts_only_once_the_attempt_has_stopped(runtime, shop):
    shop.after_paying = explode
    shop.refund.reconciler(lambda: NotFound())
    run = await runtime.run(agent := shop.free_agent(), "Go.")
    assert run.status == "in_doubt"
    run = await runtime.resume(agent, run.run_id)
    assert (run.effects[0].status, len(shop.paid)) == ("refused", 1)


@pytest.mark.parametrize("reconciler", [lambda: None, lambda: "yes", lambda: False, lambda: 1 / 0])
async def test_a_reconciler_that_cannot_tell_settles_nothing(runtime, shop, reconciler):
    shop.after_paying = explode
    shop.refund.reconciler(reconciler)
    run = await runtime.run(agent := shop.free_agent(), "Go.")
    assert (await runtime.resume(agent, run.run_id)).status == "in_doubt"


async def test_an_idempotent_write_is_sent_again_with_the_same_id(runtime):
    ids, endings = [], [OSError("lost"), Refused("busy"), None]

    @tool(idempotent=True)
    def pay(ctx: Context) -> str:
        ids.append(ctx.effect_id)
        if error := endings.pop(0):
            raise error
        return "paid"

    model = ScriptedProvider([call("pay"), "Done."])
    agent = Agent("payer", model=model, tools=[pay], rules=Rulebook({"pay": Rule(once=True)}))
    run = await runtime.run(agent, "Go.", case="c")
    assert run.status == "in_doubt"  # Refusing the second says nothing about the first.
    run = await runtime.resume(agent, run.run_id)
    assert (run.status, ids) == ("completed", [run.effects[0].id] * 3)


async def test_the_same_run_id_is_the_same_run(runtime, other, shop):
    agent = shop.free_agent()
    runs = await asyncio.gather(*(r.run(agent, "Go.", run_id="job") for r in (runtime, other) * 3))
    assert ([run.output for run in runs], shop.paid) == (["Refunded."] * 6, [500])
    for differs, changed in [("case", {"case": "c"}), ("principal", {"principal": "p"})]:
        with pytest.raises(UsageError, match=f"another {differs}"):
            await runtime.run(agent, "Go.", run_id="job", **changed)
    with pytest.raises(UsageError, match="another agent and task"):
        await runtime.run(Agent("x", model=ScriptedProvider([])), "Stop.", run_id="job")


async def test_a_live_owner_is_waited_for_and_never_displaced(runtime, other, shop):
    shop.after_paying = gate = Gate()
    agent = shop.free_agent()
    first = asyncio.create_task(runtime.run(agent, "Go.", run_id="job"))
    await gate.reached.wait()
    second = asyncio.create_task(other.resume(agent, "job"))
    await asyncio.sleep(0.25)
    assert not second.done()
    gate.opened.set()
    assert ((await first).output, (await second).output) == ("Refunded.", "Refunded.")
    assert shop.paid == [500]


async def lose_lock(runtime, run_id):
    """What a dropped database connection does to an owner that goes on working."""
    case = await audit.load_case(runtime.journal, (await runtime.show(run_id)).case_id)
    owner = case.runs[run_id].owner
    await runtime.journal.release(owner)


async def test_a_displaced_owner_records_its_outcome_and_nothing_else(runtime, other, shop):
    shop.after_paying = gate = Gate()
    agent = shop.free_agent(TWICE)
    stale = asyncio.create_task(runtime.run(agent, "Go.", run_id="job"))
    await gate.reached.wait()
    await lose_lock(runtime, "job")
    assert (await other.resume(agent, "job")).status == "in_doubt"
    gate.opened.set()
    await stale
    assert shop.paid == [1]
    run = await other.resume(agent, "job")
    assert ([effect.status for effect in run.effects], shop.paid) == (["performed"] * 2, [1, 2])


async def test_an_owner_displaced_during_a_model_call_starts_no_effect(runtime, other, shop):
    gate, slow = Gate(), shop.free_agent()
    provider, play = slow.definition.providers[0], slow.definition.providers[0].stream

    async def stream(request):
        await gate()
        async for part in play(request):
            yield part

    provider.stream = stream
    stale = asyncio.create_task(runtime.run(slow, "Go.", run_id="job"))
    await gate.reached.wait()
    await lose_lock(runtime, "job")
    assert (await other.resume(shop.free_agent(), "job")).status == "completed"
    gate.opened.set()
    run = await stale
    assert (run.output, shop.paid) == ("Refunded.", [500])
    assert (run.usage.model_calls, run.usage.input_tokens) == (3, None)
