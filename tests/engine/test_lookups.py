"""The reads that the runtime makes for its rules: when, how many, and who learns of them."""

import asyncio
import sys

import pytest

from remit import Agent, CancelToken, Limits, Rule, Rulebook, Runtime, UsageError, audit, tool
from remit.core.rules.rulebook import from_stored
from remit.documents import dump_rulebook, load_rulebook
from remit.events import EffectStarted
from remit.ports import Turn
from remit.rules import Allowance, Kind
from remit.testing import ScriptedProvider, call, crash_test
from remit.tools import MCP
from tests.engine.store import ANA, DAY, LOOKUPS, OWNS, refund
from tests.shop import Gate, answers, history, other_tasks
from tests.tools.servers import HERE

REFUND = call("refund", order_id="1001", cents=100)
PARCELS = {**LOOKUPS, "parcel(id)": "get_parcel(parcel_id=id)"}
RETURNED = 'all(parcel(id).status == "returned" for id in order.parcels)'
SECRETS = ("ana-7731", "acme-5512", "bob-4410", "6543", "9000", "leave-at-door")


def leaks(*things):
    return [secret for secret in SECRETS if secret in repr(things)]


# When they are made


async def test_each_decision_reads_afresh(runtime, store):
    give_away = call("give_away", order_id="1001")
    agent = store.agent(Rule(when=OWNS), [[REFUND, REFUND, give_away, REFUND]])
    run = await runtime.run(agent, "Go.", context=ANA)
    assert [one.performed for one in run.requests] == [True, True, True, False]
    assert store.reads == ["1001"] * 3


@pytest.mark.parametrize("here", [True, False])
async def test_a_write_that_lands_before_the_intent_means_reading_again(
    runtime, other, store, here
):
    @tool(effect="read")
    def receipt(order_id: str) -> str:
        return "private"

    async def meanwhile(ctx, name):
        store.on_read = None
        writer = runtime if here else other
        await writer.propose(agent, "give_away", {"order_id": "1001"}, key="k", case="c")

    store.tools.append(receipt)
    store.on_read, agent = (
        meanwhile,
        store.agent(Rule(when=OWNS), rules={"receipt": Rule(when=OWNS)}),
    )
    if here:  # A write would hold this runtime's turn.
        arguments = {"order_id": "1001"}
        reply = await runtime.propose(agent, "receipt", arguments, key="r", case="c", context=ANA)
    else:
        reply = await refund(runtime, agent)
    assert (reply.status, store.reads, store.paid) == ("refused", ["1001"] * 2, [])


async def test_independent_ones_go_together_and_nested_ones_follow(runtime, store):
    both = asyncio.Barrier(2)

    async def meet(ctx, name):
        if name != "1001":
            await both.wait()

    store.on_read = meet
    reply = await refund(runtime, store.agent(Rule(when=[OWNS, RETURNED]), lookups=PARCELS))
    assert (reply.status, store.reads) == ("performed", ["1001", "p1", "p2"])
    seen = [(one.name, one.arguments) for one in reply.run.requests[0].lookups]
    assert seen[1:] == [("parcel", {"parcel_id": "p1"}), ("parcel", {"parcel_id": "p2"})]


@pytest.mark.parametrize("order_id", ["2002", "none"])
@pytest.mark.parametrize(
    "behind",
    [
        {"when": [OWNS, 'parcel("p3").status == "lost"']},
        {"needs": "pay", "unless": 'parcel("p3").status == "lost"'},
        {"once": '{parcel("p3").status}:{order_id}'},
        {"draws": {"daily": 'len(parcel("p3").status)'}},
        {"when": 'claim("both")'},
    ],
)
async def test_nothing_is_read_behind_a_clause_that_is_not_true(runtime, store, behind, order_id):
    agent = store.agent(
        Rule(**{"when": OWNS, **behind}),
        lookups=PARCELS,
        claims={"both": [OWNS, 'parcel("p3").status == "lost"']},
        allowances=dict.fromkeys(behind.get("draws", ()), Allowance(limit=10, within=DAY)),
    )
    reply = await refund(runtime, agent, order_id)
    assert (reply.status, store.reads) == ("refused", [order_id])
    assert OWNS in reply.text
    assert "p3" not in reply.text


async def test_nothing_is_read_for_a_request_that_is_invalid_or_was_denied(runtime, store):
    agent = store.agent(Rule(when=OWNS, needs="pay"))
    assert (await refund(runtime, agent, cents="many")).status == "refused"
    await runtime.deny((await refund(runtime, agent)).pending[0].id, by="finance")
    assert ((await refund(runtime, agent)).status, store.reads) == ("refused", ["1001"])


# When they go wrong


async def explode(ctx, name):
    raise ConnectionError("bob-4410")


async def hang(ctx, name):
    await asyncio.Event().wait()


async def give_up(ctx, name):
    raise asyncio.CancelledError


@pytest.mark.parametrize("fault", [explode, hang, give_up])
@pytest.mark.parametrize("when", [f"not ({RETURNED})", 'parcel("p1").status != "lost"'])
async def test_one_that_fails_is_unknown(runtime, store, fault, when):
    store.on_read = lambda ctx, name: asyncio.sleep(0) if name == "1001" else fault(ctx, name)
    limits = Limits(tool_seconds=0.05 if fault is hang else 20)
    agent = store.agent(Rule(when=when), [REFUND], lookups=PARCELS, limits=limits)
    run = await runtime.run(agent, "Go.", context=ANA)
    assert (run.status, store.paid, leaks(history(agent))) == ("completed", [], [])
    assert run.requests[0].lookups[-1].error


async def test_one_that_is_oversized_or_has_bad_arguments_is_unknown(runtime, store):
    store.orders["1001"]["memo"] = "x" * 5000
    big = await refund(runtime, store.agent(Rule(when=OWNS), limits=Limits(result_bytes=2000)))
    assert "the limit is 2000" in big.run.requests[0].lookups[0].error
    agent = store.agent(Rule(when=OWNS), lookups={"order": "get_order(order_id=arg(cents))"})
    odd = await refund(runtime, agent, cents=1001)
    assert "invalid" in odd.run.requests[0].lookups[0].error
    assert (big.status, odd.status, store.reads) == ("refused", "refused", ["1001"])


@pytest.mark.parametrize("stuck_at", ["1001", "p2"])
@pytest.mark.parametrize("by_token", [True, False])
async def test_cancelling_cuts_them_off_and_decides_nothing(runtime, store, stuck_at, by_token):
    gate, token, tasks = Gate(), CancelToken(), len(other_tasks())
    store.on_read = lambda ctx, name: gate() if name == stuck_at else asyncio.sleep(0)
    agent = store.agent(Rule(when=f"({RETURNED}) otherwise true"), [REFUND], lookups=PARCELS)
    task = asyncio.create_task(runtime.run(agent, "Go.", run_id="r", cancel=token))
    await gate.reached.wait()
    token.cancel() if by_token else task.cancel()
    await asyncio.wait([task])
    run = await runtime.show("r")
    assert (run.status, run.effects, store.paid) == ("cancelled", (), [])
    assert len(other_tasks()) == tasks


async def test_too_many_are_refused_before_they_are_made(runtime, store):
    store.orders["1001"]["parcels"] = [f"p{n}" for n in range(1000)]
    reply = await refund(runtime, store.agent(Rule(when=RETURNED), lookups=PARCELS))
    assert ("over 1,000 lookups" in reply.text, store.reads) == (True, ["1001"])


async def test_reading_stops_once_the_results_are_too_large(runtime, store, monkeypatch):
    monkeypatch.setattr("remit.engine.requests.look_up.MAX_BYTES", 2000)
    store.orders["1001"]["parcels"] = [f"p{n}" for n in range(200)]
    reply = await refund(runtime, store.agent(Rule(when=RETURNED), lookups=PARCELS))
    assert ("over 2,000 bytes" in reply.text, len(store.reads) < 100) == (True, True)


async def test_a_looked_up_tool_keeps_its_own_condition(runtime, store):
    agent = store.agent(Rule(when=OWNS), rules={"get_order": Rule(when='arg(order_id) != "1001"')})
    assert ((await refund(runtime, agent)).status, store.reads) == ("refused", [])


# Who learns of them


async def test_they_reach_no_history_stream_or_effects_and_count_as_no_call(runtime, store):
    async def chatter(ctx, name):
        ctx.progress("leave-at-door")

    store.on_read, events = chatter, []
    agent = store.agent(Rule(when=OWNS), [REFUND], limits=Limits(tool_calls=1))
    run = await runtime.run(agent, "Go.", context=ANA, sink=events.append)
    assert [one.action for one in run.effects] == ["refund"]
    assert [one.action for one in events if isinstance(one, EffectStarted)] == ["refund"]
    assert leaks(history(agent), events, run.effects) == []
    assert [(one.number, one.lookups[0].result["total"]) for one in run.requests] == [(1, 9000)]


async def test_a_proposer_of_the_hosts_is_not_shown_them(runtime, store):
    seen = []

    class Proposer:
        async def propose(self, step):
            seen.extend(step.requests)
            return Turn() if step.requests else Turn(proposals=(REFUND,))

    rules = Rulebook(
        {"refund": Rule(when=OWNS, needs="pay", draws={"daily": 1}), "give_away": Rule()},
        lookups=LOOKUPS,
        allowances={"daily": Allowance(limit=5, within=DAY, per="{context(tenant)}")},
    )
    agent = Agent("store", proposer=Proposer(), tools=store.tools, rules=rules)
    run = await runtime.run(agent, "Go.", context=ANA)
    await runtime.approve(run.pending[0].id, by="finance")
    await runtime.resume(agent, run.run_id)
    assert ([one.performed for one in seen], leaks(seen)) == ([True], [])


@pytest.mark.parametrize("when", ["fresh(seen)", "performed(get_order)", "trusted(cents)"])
async def test_they_prove_nothing_and_make_nothing_trusted(runtime, store, when):
    rules = {"get_order": Rule(proves={"seen": "result(total) > 0"}, trusts=["total"])}
    pay = call("refund", order_id="1001", cents=9000)
    script = [pay, pay, call("get_order", order_id="1001"), pay]
    agent = store.agent(Rule(when=[OWNS, when]), script, rules=rules)
    run = await runtime.run(agent, "Go.", context=ANA)
    assert [one.performed for one in run.requests] == [False, False, True, True]


@pytest.mark.parametrize(
    "when",
    [
        [OWNS, "arg(cents) <= order.total"],
        f"{OWNS} and order.total > 0",
        f'{OWNS} or order.memo == "open"',
        "not (order.owner != context(user))",
        ["claim(owns)"],
        "mine",
        [OWNS, "fresh(review)"],
        [f"{OWNS} or fresh(review) and order.total < 0"],
    ],
)
async def test_a_refusal_does_not_tell_not_found_from_not_yours(runtime, store, when):
    agent = store.agent(
        Rule(when=when, once="{order.owner}:{order_id}"),
        claims={"owns": [OWNS, "order.total > 0"]},
        formulas={"mine": OWNS},
        evidence={"review": Kind()},
    )
    theirs, absent = [await refund(runtime, agent, one) for one in ("2002", "3003")]
    assert (theirs.status, theirs.text) == ("refused", absent.text)
    assert leaks(theirs.text) == []


@pytest.mark.parametrize(
    ("terms", "status"),
    [
        ({"when": [OWNS, "arg(cents) >= order.total"]}, "refused"),
        ({"when": 'context(tenant) == "other"'}, "refused"),
        ({"when": "fresh(seen)"}, "refused"),
        ({"when": "fresh(review)"}, "needs_evidence"),
        ({"needs": "pay", "unless": "order.total < 50"}, "needs_approval"),
        ({"once": "{context(tenant)}:{order.owner}"}, "refused"),
        ({"draws": {"daily": "order.total"}}, "refused"),
        ({"draws": {"daily": "0 - order.total"}}, "refused"),
        ({"needs": "pay", "draws": {"soft": "order.total"}}, "needs_approval"),
    ],
)
async def test_no_reason_holds_a_looked_up_or_context_value(runtime, store, terms, status):
    pool = {"within": DAY, "per": "{order.owner}", "limit": "order.total - 1"}
    agent = store.agent(
        Rule(**terms),
        [REFUND, REFUND],
        rules={"get_order": Rule(proves={"seen": "result(total) > 0"})},
        evidence={
            "seen": Kind(subject="{context(user)}"),
            "review": Kind(subject="{context(user)}"),
        },
        allowances={
            name: Allowance(**pool, over="ask" if name == "soft" else "refuse")
            for name in terms.get("draws", ())
        },
    )
    run = await runtime.run(agent, "Go.", context=ANA)
    reply = await refund(runtime, agent)
    assert reply.status == status
    reasons = [one.reason for one in (*run.requests, *run.pending)]
    assert leaks(history(agent), run.reason, run.frontier, reasons, reply.text) == []


async def test_a_tool_for_lookups_only_is_neither_offered_nor_run(runtime, store):
    script = [[call("get_order", order_id="2002"), call("get_ordr"), call("get_order"), REFUND]]
    agent = store.agent(Rule(when=OWNS), script, rules={"get_order": Rule(lookup_only=True)})
    run = await runtime.run(agent, "Go.", context=ANA)
    offered = [one.name for one in agent.definition.providers[0].last_request.tools]
    assert ("get_order" in offered, store.reads) == (False, ["1001"])
    assert [one.performed for one in run.requests] == [False, False, False, True]
    assert "get_order" not in answers(agent)[1]


# Approvals


@pytest.mark.parametrize(
    ("when", "change", "status"),
    [
        ("arg(cents) <= order.total", {"memo": "new", "flags": []}, "performed"),
        ("arg(cents) <= order.total", {"total": 8000}, "needs_approval"),
        ("arg(cents) <= order.total", {"total": 1}, "refused"),
        ('"fraud" not in order.flags', {"total": 1}, "performed"),
        ('"fraud" not in order.flags', {"flags": ["gift", "disputed"]}, "needs_approval"),
        ("(order.hold otherwise false) == false", {"hold": False}, "needs_approval"),
        ("len(order.lines) > 0", {"lines": [{"sku": "b", "cents": 5}]}, "performed"),
        (
            'index(order.lines, "sku")["a"].cents > 0',
            {"lines": [{"sku": "a", "cents": 6}]},
            "needs_approval",
        ),
        (
            "sum(x.cents for x in order.lines) > 0",
            {"lines": [{"sku": "b", "cents": 5}]},
            "performed",
        ),
        ("now() > time(order.total)", {}, "performed"),
        ("now().hour == 0 or order.total > 0", {}, "performed"),
    ],
)
async def test_an_approval_rests_on_the_fields_that_were_read(
    runtime, other, clock, store, when, change, status
):
    store.orders["1001"]["lines"] = [{"sku": "a", "cents": 5}]
    agent = store.agent(Rule(when=[OWNS, when], needs="pay"))
    [approval] = (await refund(runtime, agent)).pending
    assert approval.lookups[0].result == store.orders["1001"]
    await runtime.approve(approval.id, by="finance")
    store.orders["1001"] |= change
    clock.advance(hours=1)
    assert ((await refund(other, agent)).status, store.reads) == (status, ["1001"] * 2)


# Building


@pytest.mark.parametrize(
    ("lookup", "rule", "complaint"),
    [
        ("get_ordr(order_id=1)", Rule(), 'did you mean "get_order"'),
        ("give_away(order_id=1)", Rule(), 'not declared with effect="read"'),
        ("get_order()", Rule(), 'its argument "order_id"'),
        ("get_order(order_id=1, deep=true)", Rule(), "does not take"),
        ("get_order(order_id=arg(order))", Rule(), 'needs the argument "order"'),
        ("get_order(order_id=order.id)", Rule(), "in terms of itself"),
        ("get_order(order_id=1)", Rule(needs="look"), "tool of their own"),
        ("get_order(order_id=1)", Rule(when=OWNS), "tool of their own"),
        ("get_order(order_id=now() - 24h)", Rule(), "read the clock"),
    ],
)
def test_a_lookup_that_cannot_work_is_an_error_at_build(store, lookup, rule, complaint):
    with pytest.raises(UsageError, match=complaint):
        store.agent(Rule(when=OWNS), rules={"get_order": rule}, lookups={"order": lookup})


def test_the_clock_is_no_parameter_of_a_lookup_either(store):
    with pytest.raises(UsageError, match="read the clock"):
        store.agent(Rule(when="all(parcel(now() - x).ok for x in [1h])"), lookups=PARCELS)


def test_only_what_judges_a_request_may_look_up(store):
    with pytest.raises(UsageError, match="only what judges a request"):
        store.agent(
            Rule(),
            outcomes={"done": "order.total == 0"},
            lookups={"order": "get_order(order_id=1)"},
        )


def test_yaml_python_and_the_stored_form_are_one_rulebook(tmp_path):
    (path := tmp_path / "rules.yaml").write_text(f"""
format: remit.rulebook/1
values: {{caps: {{gold: 0.1, 2: [1, 2]}}}}
formulas: {{"fee(x)": x * caps.gold}}
lookups: {{order: "get_order(order_id=arg(order_id))", "parcel(id)": "get_parcel(parcel_id=id)"}}
evidence: {{signed_in: {{subject: "user:{{principal()}}", lasting: true}}}}
allowances:
  daily: {{per: "{{context(tenant)}}", within: 24h, limit: 50000, over: ask}}
  spend: {{within: 24h, limit: 0.1, of: cost_usd}}
rules:
  get_*: {{lookup_only: true}}
  refund:
    when:
      - {OWNS}
      - {RETURNED}
    needs: pay
    draws: {{daily: fee(order.total)}}
""")
    built = Rulebook(
        {
            "get_*": Rule(lookup_only=True),
            "refund": Rule(when=[OWNS, RETURNED], needs="pay", draws={"daily": "fee(order.total)"}),
        },
        values={"caps": {"gold": 0.1, 2: [1, 2]}},
        formulas={"fee(x)": "x * caps.gold"},
        lookups=PARCELS,
        evidence={"signed_in": Kind(subject="user:{principal()}", lasting=True)},
        allowances={
            "daily": Allowance(per="{context(tenant)}", within=DAY, limit=50000, over="ask"),
            "spend": Allowance(within=DAY, limit=0.1, of="cost_usd"),
        },
    )
    loaded, stored = load_rulebook(path), from_stored(bytes(built.stored))
    path.write_text(dump_rulebook(built))
    assert loaded.digest == stored.digest == load_rulebook(path).digest == built.digest


# In every kind of run


async def test_a_child_is_held_to_lookups_whose_tools_it_was_not_given(runtime, store):
    script = [call("refund", order_id="2002", cents=1), call("get_order", order_id="2002"), REFUND]
    own = Rulebook({"refund": Rule(when=RETURNED)}, lookups=PARCELS)
    clerk = Agent("clerk", model=ScriptedProvider([*script, "Done."]), tools=["refund"])
    careful = Agent(
        "careful",
        model=ScriptedProvider([script[0], REFUND, "Done."]),
        tools=["refund", "get_order", "get_parcel"],
        rules=own,
    )
    asks = [call("clerk", task="Go."), call("careful", task="Go.")]
    agent = store.agent(Rule(when=OWNS), asks, children=[clerk, careful])
    await runtime.run(agent, "Go.", context=ANA)
    assert store.paid == [("1001", 100)] * 2
    assert store.reads == ["2002", "1001", "2002", "1001", "p1", "p2"]


@pytest.mark.parametrize(
    "sections",
    [
        {"lookups": {"order": 'get_order(order_id="1001")'}},
        {"values": {"order": {"owner": "ana-7731"}}},
        {"values": {"order_id": "same"}},
        {"rules": {"get_order": Rule(needs="look")}},
        {"rules": {"get_*": Rule(proves={"seen": "result(total) > 0"})}},
    ],
)
def test_a_child_cannot_change_what_its_parents_rules_mean(store, sections):
    rules = Rulebook(**{**sections, "rules": {"refund": Rule(), **sections.get("rules", {})}})
    clerk = Agent("clerk", model=ScriptedProvider([]), tools=["refund", "get_order"], rules=rules)
    theirs = {"get_*": Rule(proves={"seen": "result(total) > 0"}), "get_order": Rule()}
    with pytest.raises(UsageError, match="child"):
        store.agent(Rule(when=OWNS, once="{order_id}"), rules=theirs, children=[clerk])


@pytest.mark.posix
async def test_a_servers_tools_serve_lookups_and_take_rules_by_pattern(tmp_path):
    (log := tmp_path / "log").touch()
    server = MCP("s", command=[sys.executable, "-I", "-S", HERE / "plain.py", log], reads=["echo"])
    rules = Rulebook(
        {
            "s.*": Rule(when="false"),
            "s.ec*": Rule(lookup_only=True),
            "s.st*": Rule(when='said == "ana-7731"'),
        },
        lookups={"said": "s.echo(text=context(user))"},
    )
    model = ScriptedProvider([call("s.steps"), call("s.reply"), "Done."])
    agent = Agent("user", model=model, tools=[server], rules=rules)
    async with Runtime() as runtime:
        runs = [await runtime.run(agent, "Go.", context={"user": one}) for one in ("ana-7731", "b")]
    assert [[one.action for one in run.effects] for run in runs] == [["s.steps"], []]
    calls = [line for line in log.read_text().splitlines() if line.startswith("call")]
    assert calls == ["call echo", "call steps", "call echo"]


async def test_each_turn_of_a_conversation_looks_up_with_its_own_context(runtime, store):
    agent = store.agent(Rule(when=OWNS), [REFUND, "Paid.", REFUND])
    await runtime.run(agent, "Go.", session="s", context=ANA)
    run = await runtime.run(agent, "Again.", session="s", context={"user": "bob-4410"})
    assert (run.requests[0].performed, len(store.paid), leaks(history(agent))) == (False, 1, [])


async def test_a_request_that_waited_for_evidence_is_looked_up_again(runtime, other, store):
    agent = store.agent(Rule(when=[OWNS, "fresh(review)"]), evidence={"review": Kind()})
    reply = await refund(runtime, agent)
    assert (reply.status, reply.run.requests[0].lookups[0].name) == ("needs_evidence", "order")
    records = len(await runtime.journal.read("c"))
    await refund(other, agent)
    assert len(await runtime.journal.read("c")) == records
    await runtime.submit("c", "review", True, by="lead")
    store.orders["1001"]["owner"] = "bob-4410"
    assert (await refund(other, agent)).status == "refused"


async def test_a_run_with_lookups_and_draws_survives_a_crash_anywhere(store):
    agent = store.agent(
        Rule(when=[OWNS, RETURNED], needs="pay", draws={"daily": "arg(cents)"}),
        [REFUND],
        lookups=PARCELS,
        allowances={"daily": Allowance(limit=100, within=DAY, per="{order.owner}")},
    )
    report = await crash_test(
        agent, "Go.", reset=store.paid.clear, observe=lambda: store.paid, context=ANA
    )
    assert report, str(report)


async def test_forgetting_a_case_erases_what_was_looked_up(runtime, store):
    async def exported():
        return b"".join([line async for line in audit.export(runtime.journal)])

    await refund(runtime, store.agent(Rule(when=OWNS)))
    assert leaks(await exported())
    await audit.forget(runtime.journal, "c", by="ops")
    left = [one for one in leaks(await exported()) if not one.isdigit()]  # A hash has digits too.
    assert (left, (await audit.verify(runtime.journal)).faults) == ([], ())
