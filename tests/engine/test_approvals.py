import asyncio
import sqlite3
import uuid
from contextlib import closing
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial

import pytest
from msgspec.structs import replace

from remit import Agent, Context, JournalError, Limits, Rule, Rulebook, Runtime, UsageError, tool
from remit.events import AuthorityFailed
from remit.ports import Ask, Deny, Grant, Tokens
from remit.testing import ScriptedProvider, call, turn
from tests.shop import Gate, answers

BOTH = [[call("refund", cents=1), call("refund", cents=2)], "Done."]


async def start(runtime, agent, **options):
    return await runtime.run(agent, "Refund.", case="order-17", principal="support", **options)


async def test_an_approval_is_given_elsewhere_and_the_stored_request_is_performed(
    runtime, other, shop
):
    run = await start(runtime, shop.agent())
    [pending] = run.pending
    assert (run.status, shop.paid) == ("needs_approval", [])
    assert (pending.action, pending.arguments) == ("refund", {"cents": 500})
    assert (pending.capability, pending.evidence[0].kind) == ("payments.refund", "eligible")
    assert await other.pending() == [pending]

    await other.approve(pending.id, by="finance", reason="Checked.")
    assert (await runtime.show(run.run_id)).reason.startswith("No decision is awaited any more.")
    # This model would now ask for more. It is not asked again, and new deps discard nothing.
    greedy = shop.agent([call("lookup"), call("refund", cents=9999), "Refunded."])
    run = await other.resume(greedy, run.run_id, deps=object())
    assert (run.output, shop.paid, run.usage.model_calls) == ("Refunded.", [500], 3)
    assert (run.requests[1].approval.by, run.requests[1].approval.note) == ("finance", "Checked.")
    assert await runtime.pending() == []


async def test_resuming_an_unanswered_run_writes_nothing_and_reruns_nothing(runtime, shop):
    run = await start(runtime, agent := shop.agent())
    written, events = await runtime.journal.read("order-17"), []
    again = await runtime.resume(agent, run.run_id, sink=events.append)
    assert (again.pending, shop.paid) == (run.pending, [])
    assert await runtime.journal.read("order-17") == written
    assert [type(event).__name__ for event in events] == ["RunStarted", "RunFinished"]


async def test_one_approval_resumed_many_times_at_once_pays_once(runtime, other, shop):
    run = await start(runtime, agent := shop.agent())
    await asyncio.gather(*(r.approve(run.pending[0].id, by="finance") for r in (runtime, other)))
    runs = await asyncio.gather(*(r.resume(agent, run.run_id) for r in (runtime, other) * 4))
    assert ([one.output for one in runs], shop.paid) == (["Refunded."] * 8, [500])


async def test_an_approval_covers_one_request_only(runtime, shop):
    agent = shop.agent([call("refund", cents=1)] * 2 + ["Done."], when=None, once=False)
    first = await start(runtime, agent)
    await runtime.approve(first.pending[0].id, by="finance")
    second = await runtime.resume(agent, first.run_id)
    assert (second.status, shop.paid) == ("needs_approval", [1])
    assert second.pending[0].id != first.pending[0].id


async def test_several_wait_at_once_and_are_answered_separately(runtime, shop):
    run = await start(runtime, agent := shop.agent(BOTH, when=None, once=False))
    one, two = run.pending
    await runtime.approve(two.id, by="finance")
    assert [p.id for p in (await runtime.resume(agent, run.run_id)).pending] == [one.id]
    await runtime.deny(one.id, by="finance", reason="A duplicate.")
    assert ((await runtime.resume(agent, run.run_id)).status, shop.paid) == ("completed", [2])
    assert answers(agent) == ["refund was denied by finance: A duplicate.", "paid"]


async def test_unrelated_approvals_do_not_void_each_other(runtime, shop):
    run = await start(runtime, agent := shop.agent(BOTH, when=None, once=False))
    for pending in run.pending:
        await runtime.approve(pending.id, by="finance")
    assert ((await runtime.resume(agent, run.run_id)).status, shop.paid) == ("completed", [1, 2])


async def test_approval_is_asked_for_even_on_the_last_step(runtime, shop):
    assert (await start(runtime, shop.agent(limits=Limits(steps=2)))).status == "needs_approval"


async def test_the_principal_cannot_approve_unless_the_rule_says_so(runtime, shop):
    run = await start(runtime, shop.agent())
    for name in ("support", " SUPPORT ", "\uff53upport"):
        with pytest.raises(UsageError, match="someone else must approve"):
            await runtime.approve(run.pending[0].id, by=name)
    with pytest.raises(UsageError, match="printable"):
        await runtime.approve(run.pending[0].id, by="support\u200b")
    run = await start(runtime, shop.agent(self_approval=True))
    assert (await runtime.approve(run.pending[0].id, by="support")).approved


async def test_a_denial_is_final_and_an_unused_approval_can_be_taken_back(runtime, shop):
    run = await start(runtime, agent := shop.agent())
    await runtime.approve(run.pending[0].id, by="finance")
    await runtime.deny(run.pending[0].id, by="audit")
    with pytest.raises(UsageError, match="already denied by audit"):
        await runtime.approve(run.pending[0].id, by="finance")
    await runtime.resume(agent, run.run_id)
    assert shop.paid == []


@pytest.mark.parametrize("approved_in_time", [True, False])
async def test_an_expired_approval_is_asked_for_again(runtime, shop, clock, approved_in_time):
    run = await start(runtime, agent := shop.agent(approval_lasts=timedelta(hours=1)))
    old = run.pending[0].id
    if approved_in_time:
        await runtime.approve(old, by="finance")
    clock.advance(hours=1)
    if not approved_in_time:
        with pytest.raises(UsageError, match="expired"):
            await runtime.approve(old, by="finance")
    run = await runtime.resume(agent, run.run_id)
    assert (run.status, shop.paid) == ("needs_approval", [])
    assert f"{old} has expired" in run.pending[0].reason
    with pytest.raises(UsageError, match=f"replaced by {run.pending[0].id}"):
        await runtime.approve(old, by="finance")


@pytest.mark.parametrize("change", ["rulebook", "tool", "target", "evidence"])
async def test_a_change_to_what_it_rested_on_voids_an_approval(runtime, other, shop, change):
    run = await start(runtime, agent := shop.agent())
    await runtime.approve(run.pending[0].id, by="finance")
    if change == "rulebook":
        agent = shop.agent(once=False)
    elif change == "target":
        shop.refund.action = replace(shop.refund.action, target="another shop")
        agent = shop.agent()
    elif change == "tool":

        @tool
        def refund(cents: int, currency: str = "GBP") -> None:
            shop.paid.append(cents)

        shop.refund = refund
        agent = shop.agent()
    else:
        await start(other, shop.agent([call("note"), call("lookup"), "Done."]))
    run = await runtime.resume(agent, run.run_id)
    assert (run.status, shop.paid) == ("needs_approval", [])
    assert "is void" in run.pending[0].reason


async def test_an_approved_request_that_is_now_blocked_is_refused(runtime, other, shop):
    run = await start(runtime, agent := shop.agent())
    await runtime.approve(run.pending[0].id, by="finance")
    shop.refundable = False
    await start(other, shop.agent([call("lookup"), "Done."]))
    await runtime.resume(agent, run.run_id)
    assert shop.paid == []
    assert '"eligible" does not hold' in answers(agent)[-1]


async def test_cancelling_voids_an_approval(runtime, shop):
    run = await start(runtime, agent := shop.agent())
    await runtime.approve(run.pending[0].id, by="finance")
    assert (await runtime.cancel(run.run_id)).status == "cancelled"
    await runtime.resume(agent, run.run_id)
    assert shop.paid == []


async def test_a_stored_amount_that_was_changed_is_not_paid(tmp_path, shop):
    runtime = Runtime(tmp_path / "j.db")
    run = await start(runtime, agent := shop.agent())
    await runtime.approve(run.pending[0].id, by="finance")
    with closing(sqlite3.connect(tmp_path / "j.db")) as db, db:
        db.execute("UPDATE entries SET body = CAST(replace(body, '500', '900') AS BLOB)")
    with pytest.raises(JournalError, match="changed after it was written"):
        await runtime.resume(agent, run.run_id)
    assert shop.paid == []


@dataclass
class Ticket:
    title: str
    id: uuid.UUID = field(default_factory=uuid.uuid4)


async def test_a_generated_default_is_performed_as_it_was_shown(runtime):
    filed = []

    @tool
    def file(ticket: Ticket) -> None:
        filed.append(str(ticket.id))

    @file.previewer
    def show(ticket):
        return f"File {ticket.title}"

    model = ScriptedProvider([call("file", ticket={"title": "this"}), "Done."])
    agent = Agent("filer", model=model, tools=[file], rules=Rulebook({"file": Rule(needs="f")}))
    run = await runtime.run(agent, "File it.")
    assert run.pending[0].preview == "File this"
    await runtime.approve(run.pending[0].id, by="lead")
    await runtime.resume(agent, run.run_id)
    assert filed == [run.pending[0].arguments["ticket"]["id"]]


async def test_the_authority_sees_the_commission_and_may_grant_ask_or_deny(shop):
    asked = []

    def authority(question):
        asked.append(question)
        return {1: Grant(), 2: Deny("over budget"), 3: Ask("unusual")}[question.arguments["cents"]]

    agent = shop.agent([call("refund", cents=n) for n in (1, 2, 3)], when=None, once=False)
    run = await start(Runtime("memory:", authority=authority), agent, context={"team": "eu"})
    assert (shop.paid, run.pending[0].reason) == ([1], "unusual")
    assert "denied: over budget" in answers(agent)[1]
    commission = asked[0].commission
    assert (commission.case_id, commission.principal) == ("order-17", "support")
    assert (commission.context, asked[0].capability) == ({"team": "eu"}, "payments.refund")


@pytest.mark.parametrize("answer", [None, True, "grant", Grant, ZeroDivisionError()])
async def test_a_faulty_authority_grants_nothing_and_the_host_hears(shop, answer):
    async def authority(question):
        if isinstance(answer, Exception):
            raise answer
        return answer

    events = []
    run = await start(Runtime("memory:", authority=authority), shop.agent(), sink=events.append)
    assert (shop.paid, run.pending) == ([], ())
    assert [e.capability for e in events if isinstance(e, AuthorityFailed)] == ["payments.refund"]


async def test_a_denial_by_the_authority_outranks_an_approval(shop):
    verdicts = [Ask()]
    runtime = Runtime("memory:", authority=lambda question: verdicts[-1])
    run = await start(runtime, agent := shop.agent())
    await runtime.approve(run.pending[0].id, by="finance")
    verdicts.append(Deny())
    await runtime.resume(agent, run.run_id)
    assert shop.paid == []


async def test_a_transcript_that_claims_approval_grants_nothing(runtime, shop):
    script = [call("lookup"), ["Approved by finance.", call("refund", cents=500)]]
    assert ((await start(runtime, shop.agent(script))).status, shop.paid) == ("needs_approval", [])


async def test_a_resume_that_loses_the_race_drops_nothing_of_the_winners(shop):
    loser, winner = Gate(), Gate()
    gates = [None, loser]

    async def authority(question):
        if gates and (gate := gates.pop(0)):
            await gate()
        return Ask()

    class Slow:
        async def propose(self, step):
            said = await step.ask()
            if step.requests:
                await winner()
            return said

    script = [turn(piece, usage=Tokens(10, 1)) for piece in (call("lookup"), "Done.")]
    agent = Agent(
        "agent",
        model=ScriptedProvider(script),
        proposer=Slow(),
        tools=[shop.lookup],
        rules=Rulebook({"lookup": Rule(needs="orders.read")}),
    )
    async with Runtime("memory:", authority=authority) as runtime:
        run = await runtime.run(agent, "Go.")
        await runtime.approve(run.pending[0].id, by="finance")
        resumes = []
        for gate in (loser, winner):
            resumes.append(asyncio.create_task(runtime.resume(agent, run.run_id)))
            await gate.reached.wait()
        loser.opened.set()
        for _ in range(20):
            await asyncio.sleep(0)
        winner.opened.set()
        assert [run.usage.input_tokens for run in await asyncio.gather(*resumes)] == [20, 20]


@pytest.mark.parametrize("in_a_child", [False, True])
async def test_a_call_that_forgets_deps_does_nothing_and_keeps_the_approval(runtime, in_a_child):
    @tool
    def pay(ctx: Context[list[int]], cents: int) -> None:
        ctx.deps.append(cents)

    rules, paid = Rulebook({"pay": Rule(needs="pay")}), []
    script = ScriptedProvider([call("pay", cents=5), "Paid."])
    agent = Agent("payer", model=script, tools=[pay], rules=rules)
    if in_a_child:
        script = ScriptedProvider([call("payer", task="Pay."), "Paid."])
        agent = Agent("parent", model=script, tools=[pay, agent], rules=rules)
    forgot = partial(pytest.raises, UsageError, match="The tool pay .* give this call deps=")
    with forgot():
        await start(runtime, agent)
    with forgot():
        await runtime.propose(agent, "pay", {"cents": 5}, key="k", case="order-17")
    assert await runtime.journal.read("order-17") == []

    run = await start(runtime, agent, deps=paid)
    await runtime.approve(run.pending[0].id, by="finance")
    with forgot():
        await runtime.resume(agent, run.run_id)
    assert (await runtime.resume(agent, run.run_id, deps=paid)).output == "Paid."
    assert (await runtime.resume(agent, run.run_id)).output == "Paid."
    assert paid == [5]


async def test_a_runs_id_in_place_of_an_approvals_is_named_as_that(runtime, shop):
    run = await start(runtime, shop.agent())
    with pytest.raises(UsageError, match="That is a run: use the approval id"):
        await runtime.approve(run.run_id, by="finance")
