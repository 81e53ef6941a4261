"""Replay and explain, with lookups, allowances, context and what a new version strands."""

import asyncio
import random
import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

from remit import Agent, Limits, Rule, Rulebook, Runtime, UsageError, audit, tool
from remit.checking import Replay, explain
from remit.core.rules.terms import Allowance
from remit.ports import Ask, Deny, Grant
from remit.rules import Kind
from remit.testing import FakeClock, ScriptedProvider, call
from tests.checking.store import (
    BOOK,
    DAY,
    KEY,
    OWN,
    TOOLS,
    Store,
    findings,
    refund,
    with_allowance,
    with_rule,
)
from tests.shop import Shop, explode

FREE = with_rule("refund", needs=None, unless=None)
UNLIMITED = with_rule("refund", FREE, draws={})


def statuses(replay):
    return [(one.arguments.get("order_id"), one.now.status) for one in replay.changes]


def proposal(pick):
    order, cents = pick.choice([0, 1, 2, 3, 4, 11]), pick.choice([13, 200, 400, 600, 950])
    refund = "refund", {"order_id": order, "cents": cents}
    others = [("gift", {"cents": cents}), ("ship", {"order_id": order})]
    return pick.choice([*[refund] * 4, *others, ("sign_in", {}), ("notes.add", {})])


@pytest.mark.parametrize("seed", range(12))
async def test_a_journal_under_its_own_rulebook_has_nothing_to_report(seed):
    pick = random.Random(seed)
    book = with_allowance(with_rule("gift", needs="gifts"), over="ask") if seed % 2 else BOOK
    store = Store(book, authority=lambda question: pick.choice([Grant(), Ask(), Ask(), Deny()]))
    own = Rulebook(
        {
            "*": Rule(),
            "refund": Rule(when="arg(cents) != 600", draws={"few": 1}),
            "notes.add": Rule(draws={"daily": 150}, once="note:{context(user)}", needs="notes"),
        },
        allowances={"few": Allowance(limit=2, within=DAY), **book.allowances},
    )

    async def delegate(case):
        script = [call(name, **given) for name, given in (proposal(pick) for _ in range(4))]
        names = ["refund", "gift", "ship", "sign_in", "notes.add"]
        model, limits = ScriptedProvider([*script, "Done."]), Limits(idle_steps=9)
        child = Agent("child", model=model, tools=names, rules=own, limits=limits)
        model = ScriptedProvider([call("child", task="Go."), "Done."])
        agent = Agent("store", model=model, tools=[*TOOLS, child], rules=book)
        context = {"user": "ann", "tenant": "t"}
        return agent, await store.runtime.run(agent, "Go.", case=case, context=context)

    async def propose(case):
        name, given = proposal(pick)
        who = {"user": pick.choice(["ann", "ann", "bob"]), "tenant": pick.choice("tu")}
        reply = await store.do(name, case, hours=pick.choice([0, 0, 9]), **who, **given)
        return Agent("store", tools=TOOLS, rules=book), reply.run

    for _ in range(12):
        cases = pick.sample("abcdef", 3)
        together = (pick.choice([propose, propose, delegate])(case) for case in cases)
        for agent, run in await asyncio.gather(*together):
            if run.status.waiting and pick.random() < 0.7:
                for one in run.pending:
                    await pick.choice([store.runtime.approve, store.runtime.deny])(one.id, by="fi")
                if run.awaits:
                    await store.runtime.submit(run.case_id, "packed", True, by="packer")
                await store.runtime.resume(agent, run.run_id)
    replay = await store.replay(book)
    assert findings(replay) == []
    assert replay.decisions > 36


@pytest.mark.parametrize(
    ("old", "new", "blocked"),
    [
        (FREE, with_allowance(FREE, limit=700), [3]),
        (FREE, with_allowance(FREE, within=2 * DAY), [4]),
        (FREE, with_allowance(FREE, per="{context(tenant)}"), [3]),
        (FREE, with_rule("refund", FREE, draws={"daily": "2 * arg(cents)"}), [2, 3]),
        (UNLIMITED, with_allowance(FREE, limit=700), [3]),
    ],
    ids=["limit", "window", "key", "amount", "new"],
)
async def test_an_allowance_is_judged_across_cases_in_order_of_time(old, new, blocked):
    store = Store(old)
    await store.do("refund", order_id=1, cents=300)
    await store.do("refund", order_id=5, cents=13)  # The bank refuses, so it draws nothing.
    await store.do("refund", order_id=11, cents=300, user="bob")
    await store.do("refund", order_id=2, cents=400)
    await store.do("refund", order_id=3, cents=300)
    await store.do("refund", order_id=4, cents=300, hours=24)
    replay = await store.replay(new)
    assert statuses(replay) == [(one, "blocked") for one in blocked]
    last = replay.changes[-1]
    assert 'over the allowance "daily"' in last.reasons[0]
    assert (await store.replay(new, case=last.case_id)).changes == [last]


async def test_a_request_that_came_to_be_blocked_while_its_authority_denied_it_is_clear():
    async def authority(question):
        await store.do("refund", order_id=2, cents=400)
        return Deny()

    store = Store(authority=authority)
    assert "is blocked" in (await store.do("refund", order_id=1, cents=700)).text
    assert findings(await store.replay(BOOK)) == []


async def test_a_refused_draw_fits_under_a_higher_limit_and_a_forgotten_one_still_counts():
    store = Store(FREE)
    await store.do("refund", "gone", order_id=1, cents=900)
    assert (await store.do("refund", order_id=2, cents=200)).status == "refused"
    await audit.forget(store.journal, "gone", by="privacy")
    for limit, changes in [(1099, []), (1100, [(2, "admissible")])]:
        book = with_allowance(FREE, limit=limit, within=2 * DAY)
        assert statuses(await store.replay(book)) == changes


async def test_a_lookup_that_was_not_recorded_is_neither_a_change_nor_a_pass():
    store = Store(FREE)
    await store.do("refund", order_id=1, cents=100)
    await store.do("refund", order_id=11, cents=100)  # Refused before its items were looked up.
    items = "arg(cents) < item(1).cents / 3"
    replay = await store.replay(with_rule("refund", FREE, when=items))
    assert statuses(replay) == [(1, "blocked")]
    assert (replay.undecided, replay.unclear, replay.unrecorded) == (1, 0, {"item"})


async def test_a_renamed_lookup_is_found_by_its_read_but_not_among_earlier_requests():
    store = Store(FREE)
    for action, given in [("sign_in", {}), ("refund", {"order_id": 1}), ("gift", {})]:
        cents = {} if action == "sign_in" else {"cents": 5}
        assert (await store.do(action, "a", **given, **cents)).status == "performed"
    book = replace(FREE, lookups={**FREE.lookups, "sale": "get_order(order_id=arg(order_id))"})
    book = with_rule("refund", book, when='sale.user == "ann"')
    assert findings(await store.replay(with_rule("gift", book, when=None))) == []
    book = with_rule("gift", book, when='requests(refund)[0].lookups.sale.user == "ann"')
    assert findings(await store.replay(book)) == [1, {"sale"}]


async def test_a_looked_up_tools_new_rule_applies_to_the_recorded_lookups():
    store = Store(FREE)
    for order in (1, 2):
        await store.do("refund", order_id=order, cents=100)
    book = with_rule("get_order", FREE, when="arg(order_id) == 1")
    assert statuses(await store.replay(book)) == [(2, "blocked")]


async def test_earlier_requests_are_as_they_stood_and_patterns_and_lookup_only_apply():
    store = Store()
    for action, given in [("notes.add", {})] * 3 + [("get_item", {"id": 1})]:
        await store.do(action, "a", **given)
    [change] = (await store.replay(with_rule("notes.*", when="len(requests()) < 2"))).changes
    assert change.reasons == ("len(requests()) (2) must be less than 2.",)
    [change] = (await store.replay(with_rule("get_item", lookup_only=True))).changes
    assert change.action == "get_item"
    assert (await store.replay(Rulebook({"notes.*": Rule()}))).runs == 4


@pytest.mark.parametrize("lasted", [True, False])
async def test_evidence_outlasts_a_write_only_under_the_rulebook_that_says_so(lasted):
    def book(lasting):
        kinds = {name: replace(one, lasting=lasting) for name, one in BOOK.evidence.items()}
        return replace(BOOK, evidence={**kinds, "known": Kind(lasting=lasting)})

    store = Store(book(lasted))
    await store.do("sign_in", "a")
    await store.runtime.submit("a", "packed", True, by="packer")
    await store.do("notes.add", "a")
    await store.do("gift", "a", cents=1)
    await store.do("ship", "a", order_id=1)
    found = [one.now.status for one in (await store.replay(book(not lasted))).changes]
    assert found == (["blocked", "needs_evidence"] if lasted else ["admissible"] * 2)


async def test_a_changed_once_key_must_be_declared_and_the_line_to_add_is_given():
    store = Store(with_rule("refund", FREE, once="refund:{order_id}"))
    await store.do("refund", order_id=1, cents=100)
    await store.do("refund", order_id=1, cents=100, tenant="u")
    replay = await store.replay(FREE)
    assert statuses(replay) == [(1, "admissible")]
    [one] = replay.stranded
    assert (one.kind, one.agent, one.action) == ("undeclared", "store", "refund")
    assert f'once: {{key: "{KEY}", was: ["refund:{{order_id}}"]}}' in one.reasons[0]

    declared = with_rule("refund", FREE, once={"key": KEY, "was": ["refund:{order_id}"]})
    assert findings(await store.replay(declared)) == []
    for once in (False, {"key": KEY, "unrelated": ["refund:{order_id}"]}):
        [one] = (await store.replay(with_rule("refund", FREE, once=once))).stranded
        assert (one.kind, "spent 1 key " in one.reasons[0]) == ("freed", True)

    store.book = FREE
    assert (await store.do("refund", order_id=2, cents=100)).status == "refused"
    assert statuses(await store.replay(declared)) == [(2, "admissible")]


async def test_waiting_runs_and_live_approvals_are_stranded_as_the_real_loop_would_have_it():
    store = Store()
    sums = {1: 500, 2: 600, 3: 700, 4: 800}
    runs = [(await store.do("refund", order_id=n, cents=cents)).run for n, cents in sums.items()]
    await store.runtime.approve(runs[0].pending[0].id, by="finance")
    await store.runtime.deny(runs[3].pending[0].id, by="finance")
    shipping = (await store.do("ship", order_id=1)).run
    assert findings(await store.replay(BOOK)) == []

    book = with_rule("refund", when=[OWN, "arg(cents) < 700"])
    unruled = replace(book, rules={k: one for k, one in book.rules.items() if k != "ship"})
    found = {(one.kind, one.run_id): one for one in (await store.replay(unruled)).stranded}
    approvals = {("approval", run.run_id) for run in runs[:3]}
    assert found.keys() == {*approvals, ("run", runs[2].run_id), ("run", shipping.run_id)}
    assert found["run", shipping.run_id].reasons == ("ship is a write and has no rule.",)
    assert found["approval", runs[0].run_id].approval_id == runs[0].pending[0].id

    agent = Agent("store", tools=TOOLS, rules=book)
    assert "is void" in (await store.runtime.resume(agent, runs[0].run_id)).pending[0].reason
    store.clock.advance(days=8)
    assert [one.kind for one in (await store.replay(book)).stranded] == ["run"]


def repay(order_id: int, cents: int) -> None:
    """Refund an order."""


async def test_a_request_whose_tool_is_renamed_is_kept_as_the_real_loop_keeps_it():
    store = Store()
    signed, left = [(await store.do("refund", order_id=n, cents=500)).run for n in (1, 2)]
    await store.runtime.approve(signed.pending[0].id, by="finance")
    rules = {"repay" if name == "refund" else name: one for name, one in BOOK.rules.items()}
    book = replace(BOOK, rules=rules | {"gift": Rule()})
    tools = [one for one in TOOLS if one is not refund]
    renamed = Agent("store", tools=[*tools, tool(repay)], rules=book)

    async def stranded():
        return {(one.kind, one.approval_id) for one in (await store.replay(book)).stranded}

    assert await stranded() == {("tool", run.pending[0].id) for run in (signed, left)}
    assert (await store.runtime.resume(renamed, signed.run_id)).status == "failed"
    old = Agent("store", tools=TOOLS, rules=BOOK)
    assert (await store.runtime.resume(old, signed.run_id)).requests[0].performed

    store.clock.advance(days=8)
    assert await stranded() == {("tool", left.pending[0].id)}
    assert (await store.runtime.resume(renamed, left.run_id)).status == "failed"
    store.clock.advance(days=8)
    assert await stranded() == {("run", None)}
    assert (await store.runtime.resume(renamed, left.run_id)).requests[0].revalidation == "refused"


async def test_a_write_in_doubt_is_stranded_if_its_tool_is_gone_until_it_is_settled():
    shop, runtime = Shop(), Runtime("memory:")
    shop.after_paying = explode
    agent = shop.agent(needs=None)
    effect = (await runtime.run(agent, "Go.", case="c")).in_doubt

    async def stranded(book):
        replay = Replay(runtime.journal, book)
        [one async for one in replay]
        return [(one.kind, one.effect_id) for one in replay.stranded]

    renamed = Rulebook({"repay": Rule(), "note": Rule()})
    assert await stranded(agent.definition.rulebook) == []
    assert await stranded(renamed) == [("doubt", effect.id)]
    await runtime.resolve(effect.id, performed=True, by="ops")
    assert await stranded(renamed) == []


async def test_a_waiting_request_is_held_to_the_draws_that_were_really_made():
    store = Store(with_rule("refund", draws={}))
    await store.do("refund", order_id=1, cents=400)
    await store.do("refund", order_id=2, cents=700)
    replay = await store.replay(BOOK)
    assert statuses(replay) == [(2, "blocked")]
    assert [one.kind for one in replay.stranded] == ["approval"]


async def test_an_export_gives_what_its_journal_does_and_damage_is_passed_over(tmp_path):
    store, path = Store(FREE, tmp_path / "store.db"), tmp_path / "export.jsonl"
    book = with_allowance(FREE, limit=150)
    async with store.runtime:
        for order, case in enumerate("abc", 1):
            await store.do("refund", case, order_id=order, cents=100)
        with closing(sqlite3.connect(tmp_path / "store.db")) as db, db:
            db.execute("update entries set at = at + 1 where case_id = 'b' and seq = 4")
        direct = await store.replay(book)
        lines = [line async for line in audit.export(store.journal)]
    path.write_bytes(b"".join(lines))
    replay = Replay(path, book)
    assert [one async for one in replay] == direct.changes
    assert (statuses(direct), direct.runs) == ([(3, "blocked")], 2)
    assert replay.damaged["b"].startswith(f'{path}: case "b" is damaged: record 4')
    assert 'case "b" is damaged: record 4' in direct.damaged["b"]

    with pytest.raises(UsageError, match='no case "d"'):
        [one async for one in Replay(path, book, case="d")]
    path.write_bytes(b"".join(lines[:-1]))
    with pytest.raises(UsageError, match="was cut off"):
        [one async for one in Replay(path, book)]


async def test_explain_goes_by_the_recorded_lookups_and_shows_their_values():
    store = Store(FREE)
    told = (await store.do("refund", "a", order_id=11, cents=100)).text
    await store.do("refund", "a", order_id=1, cents=5000)
    await store.do("refund", "b", order_id=2, cents=700)
    await store.do("notes.add", "a")

    async def seen(order, cents):
        given = {"order_id": order, "cents": cents}
        return await explain(store.journal, "a", "refund", given, clock=store.clock)

    foreign = await seen(11, 100)
    assert foreign.frontier["refund"].reasons == (
        'order.user ("bob") must be context(user) ("ann").',
    )
    assert "bob" not in told
    assert [(one.name, one.result["user"]) for one in foreign.lookups] == [("order", "bob")]

    fits, over = await seen(1, 300), await seen(1, 301)
    assert (fits.frontier["refund"].status, fits.draws[0].left) == ("admissible", 300)
    assert "It draws 301, and 300 is left." in over.frontier["refund"].reasons[0]

    unknown = await seen(2, 100)
    assert (unknown.unrecorded, unknown.frontier["refund"].status) == (("order",), "blocked")
    only = await explain(store.journal, "a", "get_order")
    assert "only for the rules' own lookups" in only.frontier["get_order"].reasons[0]


async def test_an_approval_whose_evidence_has_aged_is_stranded_too():
    shop, aging = Shop(), {"eligible": Kind(max_age=DAY)}
    runtime = Runtime("memory:", clock=(clock := FakeClock()))
    agent = shop.agent()
    book = replace(agent.definition.rulebook, evidence=aging)
    agent = Agent(
        "shop",
        model=agent.definition.providers[0],
        tools=[shop.lookup, shop.refund, shop.note],
        rules=book,
    )
    run = await runtime.run(agent, "Go.", case="c")
    clock.advance(days=2)
    stricter = with_rule("refund", book, needs="payments.large")
    for rules, stranded in ((book, []), (stricter, [run.pending[0].id])):
        replay = Replay(runtime.journal, rules, clock=clock)
        assert all([one.action == "refund" async for one in replay])
        assert [one.approval_id for one in replay.stranded] == stranded
