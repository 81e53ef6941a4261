import random
from datetime import timedelta
from decimal import Decimal

import pytest
from msgspec.structs import replace

from remit import Agent, Refused, Rule, Rulebook, Runtime, UsageError, audit, tool
from remit.checking import Replay, Ruling
from remit.journals.memory import MemoryJournal
from remit.ports import Ask, Deny, Grant
from remit.rules import Kind, arg, found, fresh, given, performed, result, revision
from remit.testing import FakeClock, ScriptedProvider, call
from tests.rulebooks import Puzzle, Stage
from tests.shop import REFUND, Shop

BLOCKED, FREE = Ruling("blocked"), Ruling("admissible")
ASKS = Ruling("needs_approval", "payments.refund")


async def changes(journal, book, **only):
    return [change async for change in Replay(journal, book, **only)]


async def unchanged(journal, book):
    replay = Replay(journal, book)
    assert [change async for change in replay] == []
    assert (replay.unclear, replay.unrecorded) == (0, set())
    return replay


def with_rule(book, action, **terms):
    return replace(book, rules={**book.rules, action: replace(book.rule(action), **terms)})


@pytest.fixture
async def refunded():
    """The journal and the rulebook of one approved refund of 500."""
    runtime, agent = Runtime("memory:"), Shop().agent()
    run = await runtime.run(agent, "It broke.", case="order-17", principal="support")
    await runtime.approve(run.pending[0].id, by="finance")
    assert (await runtime.resume(agent, run.run_id)).status == "completed"
    return runtime.journal, agent.definition.rulebook


@pytest.mark.parametrize("seed", range(40))
async def test_the_recorded_rulebook_changes_nothing(seed):
    puzzle, pick, journal = Puzzle(seed), random.Random(seed), MemoryJournal()
    proposed = 0
    for case in ("one", "two"):  # They share their `once` keys.
        stage = puzzle.stage(pick.choice(puzzle.inputs), case=case, journal=journal)
        for number in range(1, 16):
            stage.answer = pick.choice([Grant(), Grant(), Ask(), Deny()])
            event = pick.choice(puzzle.events(number))
            await stage.play(event, number)
            proposed += event.kind == "perform"
            if event.kind == "perform" and (pending := stage.run.pending):
                decide = pick.choice([stage.runtime.approve, stage.runtime.deny])
                await decide(pending[0].id, by="finance")
                await stage.runtime.resume(stage.agent, stage.run.run_id)
            if pick.random() < 0.15:
                await stage.finish()
    assert (await unchanged(journal, puzzle.book)).decisions >= proposed


@pytest.mark.parametrize("seed", range(40))
async def test_the_first_change_is_where_the_real_loop_first_goes_another_way(seed):
    old, new, pick = Puzzle(seed), Puzzle(seed + 1000, shape=seed), random.Random(seed)
    was, now = old.stage(old.inputs[0]), new.stage(old.inputs[0])

    def ruling(run):
        request = run.requests[0]
        return request.revalidation, request.capability if request.effect else None

    for number in range(1, 14):
        event = pick.choice([one for one in old.events(number) if one.kind != "wait"])
        if event.kind == "submit" and event not in new.events(number):
            continue
        await was.play(event, number)
        await now.play(event, number)
        if event.kind == "perform" and ruling(was.run) != ruling(now.run):
            [change] = await changes(was.journal, new.book)
            assert (change.run_id, change.action) == (was.run.run_id, event.name)
            if change.now == BLOCKED:
                told = now.run.requests[0].reason.partition("first appeared")[0]
                assert f"{event.name} is blocked: {' '.join(change.reasons)}".startswith(told)
            return
    await unchanged(was.journal, new.book)


async def test_a_tighter_rule_shows_an_approved_request_once_with_the_reason(refunded):
    journal, book = refunded
    [change] = await changes(journal, with_rule(book, "refund", when=arg("cents").le(100)))
    assert (change.case_id, change.request, change.action) == ("order-17", 2, "refund")
    assert (change.arguments, change.was, change.now) == ({"cents": 500}, ASKS, BLOCKED)
    assert change.reasons == ('"cents" (500) must be at most 100.',)


async def test_evidence_is_made_again_from_the_recorded_results(refunded):
    journal, book = refunded
    stricter = with_rule(book, "lookup", proves={"eligible": result("cents").gt(1000)})
    [change] = await changes(journal, stricter)
    assert change.reasons == ('"eligible" does not hold for the case.',)
    # The recorded evidence kept no "cents".
    waived = with_rule(book, "refund", unless=arg("cents").le(found("eligible", "cents")))
    assert [(one.was, one.now) for one in await changes(journal, waived)] == [(ASKS, FREE)]


async def test_a_write_that_loses_its_rule_is_blocked_and_a_read_is_not(refunded):
    journal, _ = refunded
    [change] = await changes(journal, Rulebook({"note": Rule()}))
    assert (change.action, change.reasons) == ("refund", ("refund is a write and has no rule.",))


async def test_a_new_outcome_changes_finishing(refunded):
    journal, book = refunded
    [change] = await changes(journal, replace(book, outcomes={"noted": performed("note")}))
    assert (change.action, change.was, change.now) == (None, FREE, BLOCKED)
    assert change.reasons == ('For "noted": note has not been performed.',)


async def test_replay_writes_nothing(refunded):
    journal, book = refunded
    entries = list(await journal.read("order-17"))
    assert await changes(journal, with_rule(book, "refund", needs=None))
    assert list(await journal.read("order-17")) == entries


async def test_a_refusal_is_judged_on_its_validated_arguments_and_its_revisions():
    @tool
    def deploy(region: str = "eu") -> str:
        """Deploy."""
        return "deployed"

    def book(region):
        return Rulebook({"deploy": Rule(when=arg("region").eq(region) & revision("env").eq("b"))})

    seen = iter("ab")  # The request is judged at b, and everything else sees a.
    script = [call("deploy"), call("deploy", colour="red"), call("absent")]
    agent = Agent(
        "deploys",
        model=ScriptedProvider(script),
        tools=[deploy],
        rules=book("us"),
        revisions=lambda ctx: {"env": next(seen, "a")},
    )
    await (runtime := Runtime("memory:")).run(agent, "Deploy.")
    assert (await unchanged(runtime.journal, book("us"))).decisions == 1
    [change] = await changes(runtime.journal, book("eu"))
    assert (change.arguments, change.was, change.now) == ({"region": "eu"}, BLOCKED, FREE)


async def test_what_an_authority_denied_would_run_without_the_capability():
    runtime, agent = Runtime("memory:", authority=lambda question: Deny()), Shop().agent()
    await runtime.run(agent, "It broke.", case="order-17")
    await unchanged(runtime.journal, book := agent.definition.rulebook)
    [change] = await changes(runtime.journal, with_rule(book, "refund", needs=None))
    assert (change.was, change.now) == (ASKS, FREE)


async def test_a_new_once_key_blocks_the_later_use_in_another_case():
    clock = FakeClock()
    runtime, agent = Runtime("memory:", clock=clock), Shop().agent(needs=None)
    for case in ("b", "c", "a"):
        clock.advance(minutes=1)
        await runtime.run(agent, "It broke.", case=case)
    keyed = with_rule(agent.definition.rulebook, "refund", once="refund:{cents}")
    assert sorted(one.case_id for one in await changes(runtime.journal, keyed)) == ["a", "c"]


async def test_a_key_that_another_case_held_is_free_once_the_rule_drops_it():
    runtime, agent = Runtime("memory:"), Shop().agent(needs=None, once="refund:{cents}")
    for case in "ab":
        await runtime.run(agent, "It broke.", case=case)
    await unchanged(runtime.journal, book := agent.definition.rulebook)
    [change] = await changes(runtime.journal, with_rule(book, "refund", once=True))
    assert (change.case_id, change.was, change.now) == ("b", BLOCKED, FREE)


async def test_a_new_age_limit_goes_by_the_recorded_times():
    book = Rulebook(
        {"look": Rule(effect="read", proves={"ok": result().eq(1)}), "act": Rule(when=fresh("ok"))}
    )
    stage = Stage(book)
    await stage.do("look", result=1)
    stage.clock.advance(minutes=10)
    await stage.do("act")
    for minutes, count in [(10, 0), (9, 1)]:
        aging = replace(book, evidence={"ok": Kind(max_age=timedelta(minutes=minutes))})
        assert len(await changes(stage.journal, aging)) == count


async def test_new_evidence_from_a_write_takes_the_revision_that_it_left():
    book = Rulebook({"build": Rule(binds=["tree"]), "ship": Rule()})
    stage = Stage(book)
    await stage.do("build", result="ok", moves={"tree": "r2"})
    await stage.do("ship")
    rules = {"build": Rule(proves={"built": result().eq("ok")}), "ship": Rule(when=fresh("built"))}
    await unchanged(stage.journal, Rulebook(rules, evidence={"built": Kind(subject="tree")}))


async def test_decimals_which_are_stored_as_text_make_no_false_change():
    @tool(effect="read")
    def price() -> Decimal:
        """Get the price."""
        return Decimal("10.0")

    @tool
    def pay(amount: Decimal) -> str:
        """Pay."""
        return "paid"

    def run(when):
        rules = {"price": Rule(proves={"ten": result().eq(10)}), "pay": Rule(when=when)}
        script = [call("price"), call("pay", amount="10"), "Paid."]
        return Agent("a", model=ScriptedProvider(script), tools=[price, pay], rules=Rulebook(rules))

    for when, unclear in [(fresh("ten") & arg("amount").le(10), 0), (arg("amount").eq(10), 1)]:
        runtime, agent = Runtime("memory:"), run(when)
        assert len((await runtime.run(agent, "Pay.")).effects) == 2
        replay = Replay(runtime.journal, agent.definition.rulebook)
        assert ([one async for one in replay], replay.unclear) == ([], unclear)


async def test_a_childs_requests_are_replayed_under_the_new_rules_of_its_parent():
    shop, runtime = Shop(), Runtime("memory:")
    own = Rulebook({"refund": Rule(when=arg("cents").le(500))})
    script = [call("refund", cents=900), *REFUND]
    child = Agent("child", model=ScriptedProvider(script), tools=["lookup", "refund"], rules=own)
    book = Rulebook({"refund": Rule()}, outcomes={"paid": performed("refund")})
    model = ScriptedProvider([call("child", task="Refund."), "Done."])
    parent = Agent("parent", model=model, tools=[shop.lookup, shop.refund, child], rules=book)
    assert (await runtime.run(parent, "It broke.")).outcome == "paid"
    await unchanged(runtime.journal, book)
    [change] = await changes(runtime.journal, with_rule(book, "refund", when=arg("cents").gt(500)))
    assert (change.arguments, change.now) == ({"cents": 500}, BLOCKED)


async def test_a_refused_write_frees_its_once_under_the_new_rules_too():
    shop, runtime, refusals = Shop(), Runtime("memory:"), [Refused("The bank is closed.")]

    async def refuse_once():
        if refusals:
            raise refusals.pop()

    shop.after_paying = refuse_once
    agent = shop.agent([*REFUND[:2], *REFUND[1:]], needs=None, once=False)
    await runtime.run(agent, "It broke.", case="a")
    await unchanged(runtime.journal, with_rule(agent.definition.rulebook, "refund", once=True))


async def test_other_agents_and_forgotten_cases_are_left_out(refunded):
    journal, book = refunded
    await Runtime(journal).run(Agent("greeter", model=ScriptedProvider("Hello.")), "Hi.")
    await Runtime(journal).run(Shop().free_agent(), "It broke.", case="gone")
    await audit.forget(journal, "gone", by="privacy")
    replay = await unchanged(journal, book)
    assert (replay.runs, replay.skipped) == (1, 1)
    stricter = with_rule(book, "refund", when=arg("cents").le(1))
    assert await changes(journal, stricter, agent="greeter") == []
    assert len(await changes(journal, stricter, case="order-17")) == 1
    with pytest.raises(UsageError, match='no case "order-18"'):
        await changes(journal, stricter, case="order-18")


async def test_it_names_what_the_new_rules_read_and_the_records_lack(refunded):
    journal, _ = refunded
    when = given("tier").eq("gold") & revision("ledger").eq("open")
    replay = Replay(journal, Rulebook({"refund": Rule(when=when)}, inputs={"tier": ["gold"]}))
    assert [change.now async for change in replay] == [BLOCKED]
    assert replay.unrecorded == {"tier", "ledger"}
