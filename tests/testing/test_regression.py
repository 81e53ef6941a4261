"""Recorded runs, played against the agent that made them and against changed ones."""

import shutil
from datetime import timedelta
from pathlib import Path

import pytest

from remit import Agent, Handoff, Limits, Refused, Rule, Rulebook, Runtime, UsageError, audit, tool
from remit.checking import Replay
from remit.ports import Ask, Deny, Grant
from remit.rules import Allowance, Kind, fresh
from remit.testing import FakeClock, ScriptedProvider, call, regression_test
from tests.journals import stored

STORED = Path(stored.__file__).parent
REFUND = call("refund", order="A", cents=500)
ASKS = {"needs": "payments.refund", "when": "order.open"}


class Shop:
    def __init__(self):
        self.done = []

    def agent(self, *script, rule=ASKS, note="none", key="order", book=None, child=None, **options):
        @tool(effect="read")
        async def get_order(order: str) -> dict:
            self.done.append("read")
            return {"open": True, "cents": 500}

        @tool
        async def refund(order: str, cents: int, note: str = note) -> str:
            self.done.append("paid")
            if cents == 13:
                raise ConnectionError("the line dropped")
            return "paid"

        lookups = {"order": f"get_order(order=arg({key}))"}
        rules = Rulebook({"refund": Rule(**rule)}, lookups=lookups, **(book or {}))
        tools = [get_order, refund, *options.pop("tools", []), *([child] if child else [])]
        model = ScriptedProvider(script or [REFUND, "Refunded."])
        return Agent("shop", model=model, tools=tools, rules=rules, **options)


@pytest.fixture
async def runtime():
    async with Runtime("memory:") as runtime:
        yield runtime


async def approved(runtime, agent, arguments=None, **options):
    run = await runtime.run(agent, "Refund it.", run_id="r", **options)
    await runtime.approve(run.pending[0].id, by="finance", arguments=arguments)
    assert (await runtime.resume(agent, "r")).status == "completed"


async def holds(agent, source, *run_id, **options):
    report = await regression_test(agent, source, *run_id, **options)
    assert report, report


@pytest.mark.parametrize("amended", [None, {"cents": 300}])
async def test_an_export_plays_with_no_model_and_no_effect(runtime, tmp_path, amended):
    await approved(runtime, Shop().agent(), amended)
    lines = [line async for line in audit.export(runtime.journal)]
    (path := tmp_path / "runs.jsonl").write_bytes(b"".join(lines))
    agent = (shop := Shop()).agent()
    await holds(agent, path)
    assert (shop.done, agent.definition.providers[0].last_request) == ([], None)


@tool(effect="read")
async def extra() -> None: ...


def never(ctx, answer):
    raise Refused("Say sorry.")


@pytest.mark.parametrize(
    ("change", "ignore", "differs", "words"),
    [
        ({"instructions": "Be brief."}, [], "instructions", "for shop"),
        ({"tools": [extra]}, [], "tools", "for extra.\n  was: nothing"),
        ({"note": "new"}, [], "tools", "for refund"),
        ({"note": "new"}, ["tools"], "arguments", '"note":"new"'),
        ({"rule": {"when": "order.open"}}, [], "decision", "was: needs approval\n  now: admitted"),
        ({"rule": ASKS | {"when": "order.cents < 9"}}, [], "decision", "order.cents < 9"),
        ({"key": "note"}, [], "decision", 'not recorded: get_order({"order":"none"})'),
        ({"validate": never}, [], "told", "Say sorry."),
        ({"limits": Limits(steps=1)}, [], "ending", "now: limit_reached"),
    ],
)
async def test_the_first_difference_is_named(runtime, change, ignore, differs, words):
    await approved(runtime, Shop().agent())
    report = await regression_test(Shop().agent(**change), runtime.journal, "r", ignore=ignore)
    assert (bool(report), report.differs) == (False, differs), report
    assert words in str(report)


async def test_a_childs_difference_is_found_in_the_child(runtime):
    def boss(instructions="Pay."):
        model = ScriptedProvider([REFUND, "Paid."])
        child = Agent("clerk", model=model, instructions=instructions, tools=["refund"])
        return Shop().agent(call("clerk", task="Pay."), "Done.", child=child)

    await approved(runtime, boss())
    await holds(boss(), runtime.journal)
    report = await regression_test(boss("Pay less."), runtime.journal)
    assert (report.run_id, report.differs) == ("r/1", "instructions")
    with pytest.raises(UsageError, match="Play its root, r"):
        await regression_test(boss(), runtime.journal, "r/1")


async def test_a_denial_an_expiry_and_the_authority_are_as_they_were():
    def authority(question):
        return {1: Grant(), 2: Deny("too odd")}.get(question.arguments["cents"], Ask())

    script = [call("refund", order="A", cents=cents) for cents in (1, 2, 3)]
    agent, clock = Shop().agent(*script, "Done."), FakeClock()
    async with Runtime("memory:", authority=authority, clock=clock) as runtime:
        await runtime.run(agent, "Go.", run_id="r")
        clock.advance(days=30)
        await runtime.deny((await runtime.resume(agent, "r")).pending[0].id, by="b", reason="No.")
        assert (await runtime.resume(agent, "r")).status == "completed"
        await holds(agent, runtime.journal)


@pytest.mark.parametrize("performed", [True, False])
async def test_a_write_in_doubt_is_settled_as_it_was(runtime, performed):
    agent = Shop().agent(call("refund", order="A", cents=13), "Done.", rule={"when": "order.open"})
    run = await runtime.run(agent, "Go.")
    await holds(agent, runtime.journal)
    await runtime.resolve(run.in_doubt.id, performed=performed, by="ops")
    await runtime.resume(agent, run.run_id)
    await holds(agent, runtime.journal)


async def test_other_cases_keys_and_draws_are_as_they_were(runtime):
    daily = Allowance(per="{arg(note)}", within=timedelta(days=1), limit=1000)
    rule = {"when": "order.open", "once": "{arg(order)}", "draws": {"daily": "arg(cents)"}}
    paid = []
    for order in "AABC":
        script = call("refund", order=order, cents=500), "Done."
        agent = Shop().agent(*script, rule=rule, book={"allowances": {"daily": daily}})
        paid.append((await runtime.run(agent, "Go.", case=f"c{len(paid)}")).requests[0].performed)
    assert paid == [True, False, True, False]
    await holds(agent, runtime.journal)


async def test_the_hosts_revisions_are_as_they_were(runtime):
    head = [0]

    @tool
    async def edit() -> None:
        head[0] += 1

    @tool(effect="read")
    async def test() -> bool:
        return True

    @tool
    async def merge() -> None: ...

    rules = {"edit": Rule(), "test": Rule(proves={"ok": "result() == true"})}
    rules["merge"] = Rule(when=fresh("ok"))
    script = [call(name) for name in ("test", "edit", "merge", "test", "merge")]
    agent = Agent(
        "coder",
        model=ScriptedProvider([*script, "Done."]),
        tools=[edit, test, merge],
        rules=Rulebook(rules, evidence={"ok": Kind(subject="head")}),
        revisions=lambda ctx: {"head": head[0]},
    )
    run = await runtime.run(agent, "Go.")
    assert [one.performed for one in run.requests] == [True, True, False, True, True]
    await holds(agent, runtime.journal)


async def test_outside_evidence_and_a_cancelled_wait_play(runtime):
    terms = {"rule": {"when": ["order.open", "fresh(reviewed)"]}}
    agent = Shop().agent(**terms, book={"evidence": {"reviewed": Kind()}})
    for case in ("reviewed", "cancelled"):
        run = await runtime.run(agent, "Go.", case=case, run_id=case)
        assert run.status == "needs_evidence"
    await runtime.submit("reviewed", "reviewed", True, by="reviewer")
    assert (await runtime.resume(agent, "reviewed")).status == "completed"
    await runtime.cancel("cancelled")
    await holds(agent, runtime.journal)


async def test_a_long_result_and_a_proposal_from_outside_play(runtime):
    script = call("get_order", order="A"), call("remit.read_result", request=1, offset=5), "Done."
    agent = Shop().agent(*script, rule={"when": "order.open"}, limits=Limits(preview_chars=5))
    assert (await runtime.run(agent, "Go.")).requests[1].performed
    await runtime.propose(agent, "refund", {"order": "A", "cents": 1}, key="k")
    await holds(agent, runtime.journal)


async def test_a_run_that_failed_is_compared_as_far_as_it_went(runtime):
    agent = Shop().agent(REFUND, rule={"when": "order.open"})
    assert (await runtime.run(agent, "Go.")).status == "failed"
    await holds(agent, runtime.journal)
    assert (await regression_test(Shop().agent(), runtime.journal)).differs == "decision"


async def test_a_conversation_that_went_on_during_an_approval_plays(runtime):
    agent = Shop().agent("Hello.", REFUND, "It waits.", "Refunded.")
    await runtime.run(agent, "Hi.", session="s")
    asked = await runtime.run(agent, "Refund it.", session="s")
    await runtime.run(agent, "Any news?", session="s")
    await runtime.approve(asked.pending[0].id, by="finance")
    assert (await runtime.resume(agent, asked.run_id)).output == "Refunded."
    await holds(agent, runtime.journal)


async def test_a_handoff_plays(runtime):
    def desk(instructions):
        billing = Shop().agent(call("transfer_to_shop"), REFUND, "Done.", instructions=instructions)
        return Agent("desk", model=billing.definition.providers, tools=[Handoff(billing)])

    await approved(runtime, desk(lambda ctx: "Be kind."), session="s")
    await holds(desk(lambda ctx: ctx.deps), runtime.journal, deps="Be kind.")
    report = await regression_test(desk(lambda ctx: "Be curt."), runtime.journal)
    assert (report.differs, report.was, report.now) == ("instructions", "Be kind.", "Be curt.")


@pytest.mark.parametrize("format", [1, 2])
async def test_stored_journals_play(format, tmp_path):
    path = shutil.copy(STORED / f"format-{format}.sqlite", tmp_path)
    await holds(stored.refunds([]), path)
    await holds(stored.courier(), path)
    with pytest.raises(UsageError, match="forgotten and its content erased"):
        await regression_test(stored.refunds([]), path, "forgotten")


async def test_aged_evidence_and_amendments_play(tmp_path):
    await holds(stored.overseen(), shutil.copy(STORED / "format-2.sqlite", tmp_path))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, 'no run of the agent "shop"'),
        ({"run_id": "x"}, 'no run "x"'),
        ({"ignore": ["tool"]}, "ignore="),
    ],
)
async def test_a_test_of_nothing_is_an_error(runtime, options, words):
    with pytest.raises(UsageError, match=words):
        await regression_test(Shop().agent(), runtime.journal, **options)


@pytest.mark.parametrize("limits", [Limits(), Limits(on_approval="refuse")])
async def test_a_request_that_got_no_approval_is_not_denied_and_plays_as_it_was(limits):
    small = call("refund", order="A", cents=1)
    unless = 'any(one.decision == "refused" for one in requests(refund))'
    agent = Shop().agent(REFUND, small, "Done.", rule=ASKS | {"unless": unless}, limits=limits)
    async with Runtime("memory:", clock=(clock := FakeClock())) as runtime:
        run = await runtime.run(agent, "Refund it.", run_id="r")
        for _ in range(2):
            clock.advance(days=7)
            run = await runtime.resume(agent, "r", revive=False)
        first, second = run.requests
        assert first.reason.startswith("refund needs approval, and did not get it: ")
        assert second.performed
        await holds(agent, runtime.journal, "r")
        replay = Replay(runtime.journal, agent.definition.rulebook)
        assert ([one async for one in replay], replay.unclear) == ([], 0)
