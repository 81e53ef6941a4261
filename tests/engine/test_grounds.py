"""An approval outlasts a slow approver and unrelated changes, and no change to what it rests on."""

import shutil
from datetime import timedelta

import pytest
from msgspec.structs import replace

from remit import Agent, Refused, Rule, Rulebook, Runtime, tool
from remit.checking import Replay
from remit.rules import Allowance, Kind, Obligation
from remit.testing import FakeClock, ScriptedProvider, call
from tests.engine.journals import DeniesFirst, Full
from tests.engine.store import DAY, refund
from tests.journals.spent import STORED, refunding
from tests.shop import answers

TEN_MINUTES = timedelta(minutes=10)
ORDER = {"ok": True, "total": 500, "memo": "a", "tier": "gold"}


class Desk:
    """An agent that makes evidence about an order, and then asks to pay for it."""

    def __init__(self, effect="read"):
        self.order, self.checks, self.paid = dict(ORDER), 0, []

        @tool(effect=effect)
        async def check() -> dict:
            self.checks += 1
            if not self.order:
                raise Refused("The shop is closed.")
            return self.order

        @tool
        async def pay(cents: int) -> None:
            self.paid.append(cents)

        @tool
        async def note() -> None:
            pass

        self.tools = [check, pay, note]

    def agent(self, script=None, rules=None, **sections):
        usual = {
            "check": Rule(proves={"eligible": "result(ok) == true"}),
            "pay": Rule(when=["claim(good)", "arg(cents) <= found(eligible, total)"], needs="pay"),
            "note": Rule(when='found(eligible, memo) != ""'),
        }
        sections = {
            "evidence": {"eligible": Kind(max_age=TEN_MINUTES)},
            "claims": {"good": ["fresh(eligible)", "arg(cents) <= most or performed(note)"]},
            "formulas": {"most": "2 * half"},
            "values": {"half": 500},
        } | sections
        return Agent(
            "desk",
            model=ScriptedProvider(script or [call("check"), call("pay", cents=100), "Done."]),
            tools=self.tools,
            rules=Rulebook(usual | (rules or {}), **sections),
        )


@pytest.fixture
def desk():
    return Desk()


async def approved(runtime, agent):
    run = await runtime.run(agent, "Pay.", case="c")
    await runtime.approve(run.pending[0].id, by="finance")
    return run.run_id


def is_void(run):
    return run.status == "needs_approval" and "is void" in run.pending[0].reason


# Changes of rules

UNRELATED = {
    "another rule": {"rules": {"note": Rule(needs="notes")}},
    "a field that another rule reads": {"rules": {"note": Rule(when="found(eligible, tier) == 1")}},
    "a value": {"values": {"half": 500, "other": 1}},
    "the first lookup": {
        "rules": {"note": Rule(when="order.ok")},
        "lookups": {"order": "check()"},
    },
    "an allowance": {
        "rules": {"note": Rule(draws={"notes": "1"})},
        "allowances": {"notes": Allowance(limit=5, within=DAY)},
    },
    "an obligation": {"obligations": {"o": Obligation(until="performed(pay)", gates=["note"])}},
    "an outcome": {"outcomes": {"paid": "performed(pay)"}},
}
RELATED = {
    "a claim": {"claims": {"good": ["fresh(eligible)", "arg(cents) <= most"]}},
    "a formula": {"formulas": {"most": "3 * half"}},
    "a value in a formula": {"values": {"half": 501}},
    "a kind": {"evidence": {"eligible": Kind(max_age=DAY)}},
    "a proof": {"rules": {"check": Rule(proves={"eligible": "result(total) > 0"})}},
    "another prover": {"rules": {"note": Rule(proves={"eligible": "true"})}},
    "an obligation": {"obligations": {"o": Obligation(until="fresh(eligible)", gates=["pay"])}},
}


@pytest.mark.parametrize("change", UNRELATED)
@pytest.mark.parametrize("minutes", [0, 11])
async def test_an_unrelated_change_of_rules_voids_nothing(runtime, desk, clock, change, minutes):
    run_id = await approved(runtime, desk.agent())
    clock.advance(minutes=minutes)
    run = await runtime.resume(desk.agent(**UNRELATED[change]), run_id)
    assert (run.status, desk.paid) == ("completed", [100])


@pytest.mark.parametrize("change", RELATED)
async def test_a_change_to_any_part_that_its_rule_reaches_voids_it(runtime, desk, change):
    run_id = await approved(runtime, desk.agent())
    assert is_void(await runtime.resume(desk.agent(**RELATED[change]), run_id))
    assert desk.paid == []


async def test_an_approval_of_format_1_rests_on_its_whole_rulebook(tmp_path):
    done = []
    before = refunding(done, "approved").definition
    rules = replace(before.rulebook, values={"unrelated": 1})
    tools = {*before.ports.values()}
    agent = Agent(before.name, model=before.providers[0], tools=tools, rules=rules)
    async with Runtime(shutil.copy(STORED, tmp_path), clock=FakeClock()) as runtime:
        run = await runtime.resume(agent, "approved")
        assert is_void(run)
        await runtime.approve(run.pending[0].id, by="finance")
        await runtime.resume(refunding(done, "approved"), "approved")
    assert done == ["approved"]


# A slow approver


async def test_the_read_behind_aged_evidence_is_made_again_and_only_the_journal_sees_it(
    runtime, other, desk, clock
):
    run = await runtime.run(agent := desk.agent(), "Pay.", case="c")
    clock.advance(minutes=11)
    assert ((await other.resume(agent, run.run_id)).pending, desk.checks) == (run.pending, 1)
    await other.approve(run.pending[0].id, by="finance")
    desk.order["memo"] = "Only another rule reads this."
    run = await runtime.resume(agent, run.run_id)
    assert (run.status, desk.paid, desk.checks) == ("completed", [100], 2)
    assert (len(run.effects), len(answers(agent))) == (2, 2)
    assert run.requests[1].evidence[0].at == clock.now()

    replay = Replay(runtime.journal, agent.definition.rulebook)
    assert ([change async for change in replay], replay.unclear) == ([], 0)
    stricter = desk.agent(rules={"check": Rule(proves={"eligible": 'result(memo) == "a"'})})
    [change] = [one async for one in Replay(runtime.journal, stricter.definition.rulebook)]
    assert (change.at, change.now.status) == (clock.now(), "blocked")


async def test_a_field_that_has_changed_when_it_is_read_again_voids_it(runtime, desk, clock):
    run_id = await approved(runtime, agent := desk.agent())
    clock.advance(minutes=11)
    desk.order["total"] = 400
    run = await runtime.resume(agent, run_id)
    assert is_void(run)
    assert (run.pending[0].evidence[0].fields["total"], desk.paid) == (400, [])


@pytest.mark.parametrize("order", [{**ORDER, "ok": False}, {}], ids=["is against", "fails"])
async def test_it_is_refused_if_the_read_does_not_prove_it_again(runtime, desk, clock, order):
    run_id = await approved(runtime, agent := desk.agent())
    clock.advance(minutes=11)
    desk.order = order
    await runtime.resume(agent, run_id)
    assert (desk.paid, answers(agent)[-1][:14]) == ([], "pay is blocked")


async def test_evidence_that_a_write_has_lapsed_is_not_read_again(runtime, desk, clock):
    run_id = await approved(runtime, agent := desk.agent())
    await runtime.run(desk.agent([call("note"), "Done."]), "Note.", case="c")
    clock.advance(minutes=11)
    await runtime.resume(agent, run_id)
    assert (desk.paid, desk.checks) == ([], 1)


async def test_neither_a_write_nor_a_read_that_needs_approval_is_made_again(runtime, clock):
    desk = Desk(effect="write")
    run_id = await approved(runtime, agent := desk.agent())
    clock.advance(minutes=11)
    await runtime.resume(agent, run_id)
    assert (desk.paid, desk.checks) == ([], 1)

    desk = Desk()
    agent = desk.agent(rules={"check": Rule(needs="see", proves={"eligible": "result(ok)"})})
    run_id = await approved(runtime, agent)
    await runtime.approve((await runtime.resume(agent, run_id)).pending[0].id, by="finance")
    clock.advance(minutes=11)
    await runtime.resume(agent, run_id)
    assert (desk.paid, desk.checks) == ([], 1)


@pytest.mark.parametrize(("total", "paid"), [(500, [100]), (400, [])])
async def test_aged_evidence_from_outside_has_to_be_made_again(runtime, desk, clock, total, paid):
    agent = desk.agent([call("pay", cents=100), "Done."], rules={"check": Rule()})
    run = await runtime.run(agent, "Pay.", case="c")
    await runtime.submit("c", "eligible", True, by="ci", fields={"total": 500})
    await runtime.approve((await runtime.resume(agent, run.run_id)).pending[0].id, by="finance")
    clock.advance(minutes=11)
    assert (await runtime.resume(agent, run.run_id)).awaits == ("eligible",)
    await runtime.submit("c", "eligible", True, by="ci", fields={"total": total})
    run = await runtime.resume(agent, run.run_id)
    assert (desk.paid, is_void(run)) == (paid, not paid)


async def test_reads_are_made_again_in_the_order_in_which_they_were_made(runtime, clock):
    @tool(effect="read")
    async def first() -> None:
        pass

    desk = Desk()
    desk.tools.append(first)
    kinds = dict.fromkeys(["eligible", "seen"], Kind(max_age=TEN_MINUTES))
    rules = {
        "first": Rule(proves={"seen": "true"}),
        "pay": Rule(when="after(fresh(eligible), fresh(seen))", needs="pay"),
    }
    script = [call("first"), call("check"), call("pay", cents=100), "Done."]
    run_id = await approved(runtime, agent := desk.agent(script, rules, evidence=kinds))
    clock.advance(minutes=11)
    await runtime.resume(agent, run_id)
    assert desk.paid == [100]


# Lookups, earlier requests and the clock


async def after(change, runtime, agent):
    """Approve a refund, make a change, and say what then becomes of the refund."""
    await runtime.approve((await refund(runtime, agent)).pending[0].id, by="finance")
    if (going := change()) is not None:
        await going
    reply = await refund(runtime, agent)
    return "void" if is_void(reply.run) else reply.status


A, B, C = ({"street": name} for name in "abc")


@pytest.mark.parametrize(
    ("when", "old", "new", "then"),
    [
        ("order.x > 0", 1, 2, "void"),
        ("order.x != banned", A, B, "void"),
        ("order.x not in [banned]", A, B, "void"),
        ("banned not in order.x", [A], [B], "void"),
        ("[order.x] != [banned]", A, B, "void"),
        ("tally(order.x) != tally([banned])", [A], [B], "void"),
        ('all(one.street != "c" for one in order.x)', [A], [B], "void"),
        ('all(one.street != "c" for one in order.x)', [A], [A, A], "void"),
        ('all(one != "c" for one in order.x)', {"a": 1}, {"b": 1}, "void"),
        ('all(one.street != "c" for one in order.x)', [A], [{**A, "floor": 2}], "performed"),
        ("order.x != null", A, B, "performed"),
        ('"street" in order.x', A, B, "performed"),
        ("len(order.x) == 1", [A], [B], "performed"),
    ],
)
async def test_it_rests_on_as_much_of_a_lookup_as_was_read(store, when, old, new, then):
    agent = store.agent(Rule(when=when, needs="pay"), values={"banned": C})
    (order := store.orders["1001"])["x"] = old
    assert await after(lambda: order.update(x=new), Runtime("memory:"), agent) == then


@pytest.mark.parametrize(
    ("when", "then"),
    [
        ("sum(one.arguments.cents for one in requests(refund)) + arg(cents) <= 1000", "void"),
        ("count(earlier) < 3", "void"),
        ('not any(one.decision == "denied" for one in earlier)', "performed"),
        ("count(requests(give_away)) < 3", "performed"),
    ],
)
async def test_it_rests_on_what_its_rule_makes_of_earlier_requests(runtime, store, when, then):
    rule = Rule(when=when, needs="pay", unless="arg(cents) < 10")
    agent = store.agent(rule, formulas={"earlier": "requests(refund)"})
    assert await after(lambda: refund(runtime, agent, cents=5), runtime, agent) == then


EARLY = 'now() < time("2030-01-02T00:00:00Z")'
LATE = f"not {EARLY}"


@pytest.mark.parametrize(
    ("terms", "then"),
    [
        ({"when": f"{EARLY} or order.total > 0"}, "performed"),
        ({"when": f"{LATE} or order.total > 0"}, "performed"),
        ({"unless": f"{EARLY} and order.total < 0"}, "performed"),
        ({"when": "count(now() for one in requests()) * 1h + now() >= now()"}, "performed"),
        ({"approvers": [{"when": EARLY}]}, "performed"),
        ({"approvers": [{"when": LATE, "count": 2}]}, "void"),
        ({"when": EARLY}, "refused"),
    ],
)
async def test_the_clock_is_judged_again_and_voids_nothing_but_for_a_new_tier(
    runtime, store, clock, terms, then
):
    agent = store.agent(Rule(needs="pay", **terms))
    assert await after(lambda: clock.advance(days=2), runtime, agent) == then


async def test_a_field_still_counts_once_the_clock_has_made_it_needless(runtime, store, clock):
    def change():
        clock.advance(days=2)
        store.orders["1001"]["total"] = 1

    agent = store.agent(Rule(needs="pay", when=f"{LATE} or order.total > 0"))
    assert await after(change, runtime, agent) == "void"


async def test_a_denial_stands_though_it_comes_as_the_request_is_asked_about_again(desk):
    runtime = Runtime(journal := DeniesFirst())
    run = await runtime.run(desk.agent(), "Pay.")
    journal.denies = run.pending[0].id
    run = await runtime.resume(agent := desk.agent(**RELATED["a formula"]), run.run_id)
    assert (run.status, answers(agent)[-1][:23]) == ("completed", "pay was denied by audit")


@pytest.mark.parametrize("amends", [False, True])
async def test_nobody_is_asked_about_a_key_that_was_spent_during_the_preview(runtime, amends):
    rules = Rulebook({"pay": Rule(needs="pay", unless="arg(cents) < 5", once=True)})

    @tool
    def pay(cents: int) -> None:
        """Pay."""

    def paying(cents):
        model = ScriptedProvider([call("pay", cents=cents), "Done."])
        return Agent("payer", model=model, tools=[pay], rules=rules)

    @pay.previewer
    async def race(cents):
        if cents == 9:
            await Runtime(runtime.journal).run(paying(1), "Pay.", case="c")

    run = await runtime.run(agent := paying(10 if amends else 9), "Pay.", case="c")
    if amends:
        await runtime.approve(run.pending[0].id, by="finance", arguments={"cents": 9})
        run = await runtime.resume(agent, run.run_id)
    assert (run.status, "only once" in run.requests[0].reason) == ("completed", True)
    replay = Replay(runtime.journal, rules)
    assert ([change async for change in replay], replay.unclear) == ([], 0)


# A tool that is gone


def payer(paid, name="pay", child=None, once=False):
    """An agent that pays, itself or through a child of that name."""

    def pay(cents: int) -> None:
        paid.append(cents)

    script, tools = [call("pay", cents=5), "Paid."], [tool(pay, name=name)]
    if child:
        tools.append(Agent(child, model=ScriptedProvider(script), tools=[name]))
        script = [call("clerk", task="Pay."), "Paid."]
    rules = Rulebook({name: Rule(needs="pay", once=once)})
    return Agent("payer", model=ScriptedProvider(script), tools=tools, rules=rules)


@pytest.mark.parametrize(
    ("child", "renamed"),
    [(None, ("send", None)), ("clerk", ("send", "clerk")), ("clerk", ("pay", "cashier"))],
    ids=["a tool", "a child's tool", "a child"],
)
async def test_a_rename_fails_the_resume_and_leaves_the_approval(runtime, caplog, child, renamed):
    paid = []
    run_id = await approved(runtime, payer(paid, child=child))
    written = await runtime.journal.read("c")
    run = await runtime.resume(payer(paid, *renamed), run_id)
    assert (run.status, await runtime.journal.read("c")) == ("failed", written)
    assert "no longer has such a tool" in run.reason
    assert run_id in caplog.text
    assert ((await runtime.resume(payer(paid, child=child), run_id)).output, paid) == ("Paid.", [5])


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("in_a_child", [False, True])
@pytest.mark.parametrize(("name", "once"), [("send", "pay:{cents}"), ("pay", "sent:{cents}")])
async def test_a_signed_request_of_a_lost_run_is_kept_too(runtime, in_a_child, name, once):
    paid = set()

    def pay(cents: int) -> None:
        paid.add(cents)

    def version(name="pay", once="pay:{cents}"):
        script = [[call("pay", cents=5), call("pay", cents=6)], "Paid."]
        tools = [tool(pay, name=name, idempotent=True)]
        if in_a_child:
            tools.append(Agent("clerk", model=ScriptedProvider(script), tools=[name]))
            script = [call("clerk", task="Pay."), "Paid."]
        rules = Rulebook({name: Rule(needs="pay", once=once)})
        return Agent("payer", model=ScriptedProvider(script), tools=tools, rules=rules)

    for approval in (await runtime.run(version(), "Pay.", run_id="r")).pending:
        await runtime.approve(approval.id, by="finance")
    await Runtime(Full("Outcome", runtime.journal)).resume(version(), "r")
    lost = await runtime.show("r")
    assert (lost.children.get(1, lost).status, paid) == (None, {5})

    assert (await runtime.resume(version(name, once), "r")).status == "failed"
    assert ((await runtime.resume(version(), "r")).output, paid) == ("Paid.", {5, 6})


@pytest.mark.parametrize("child", [None, "clerk"])
async def test_a_changed_key_without_was_fails_the_resume_and_leaves_the_approval(runtime, child):
    paid = []
    earlier = await runtime.run(first := payer(paid, child=child, once=True), "Pay.", case="b")
    await runtime.approve(earlier.pending[0].id, by="finance")
    await runtime.resume(first, earlier.run_id)
    run_id = await approved(runtime, first)
    written = await runtime.journal.read("c")

    run = await runtime.resume(payer(paid, child=child, once="pay:{cents}"), run_id)
    assert (run.status, await runtime.journal.read("c")) == ("failed", written)
    assert 'was: ["pay"]' in run.reason

    mended = payer(paid, child=child, once={"key": "pay:{cents}", "was": ["pay"]})
    [again] = (await runtime.resume(mended, run_id)).pending
    await runtime.approve(again.id, by="finance")
    assert ((await runtime.resume(mended, run_id)).output, paid) == ("Paid.", [5, 5])


@pytest.mark.parametrize("child", [None, "clerk"])
async def test_an_expired_request_is_kept_for_the_version_that_has_its_tool(child):
    runtime = Runtime("memory:", clock=(clock := FakeClock()))
    run = await runtime.run(payer([], child=child), "Pay.")
    [first] = run.pending
    clock.advance(seconds=(first.expires_at - first.asked_at).total_seconds())
    other = await runtime.resume(payer([], "send", child), run.run_id, revive=False)
    assert (other.status, other.reason.endswith("or cancel the run.")) == ("failed", True)
    [second] = (await runtime.resume(payer([], child=child), run.run_id, revive=False)).pending
    assert (second.action, second.id != first.id) == ("pay", True)


async def test_a_request_that_no_version_takes_up_is_refused_when_it_would_have_expired_twice():
    runtime = Runtime("memory:", clock=(clock := FakeClock()))
    run = await runtime.run(payer([]), "Pay.")
    clock.advance(seconds=2 * (run.pending[0].expires_at - run.pending[0].asked_at).total_seconds())
    run = await runtime.resume(payer([], "send"), run.run_id, revive=False)
    assert (run.status, run.requests[0].reason) == ("completed", 'There is no action "pay".')


async def test_denying_the_request_of_a_tool_that_is_gone_lets_its_run_go_on(runtime):
    run = await runtime.run(payer([]), "Pay.")
    await runtime.deny(run.pending[0].id, by="finance", reason="Nothing is owed.")
    run = await runtime.resume(payer([], "send"), run.run_id)
    assert (run.status, run.requests[0].reason) == (
        "completed",
        'There is no action "pay". Also, pay was denied by finance: Nothing is owed.',
    )


async def test_an_approver_is_told_that_the_condition_shown_is_for_going_without_approval(runtime):
    @tool
    def pay(cents: int) -> None:
        """Pay."""

    rules = Rulebook({"pay": Rule(needs="pay", unless="arg(cents) <= 1")})
    model = ScriptedProvider([call("pay", cents=5)])
    run = await runtime.run(Agent("payer", model=model, tools=[pay], rules=rules), "Pay.")
    assert run.pending[0].reason.endswith(
        'It does not meet the condition for going ahead without approval. "cents" (5) must be at '
        "most 1."
    )
