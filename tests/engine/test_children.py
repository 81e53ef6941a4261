import asyncio

import pytest

from remit import Agent, CancelToken, Child, Limits, Rule, Rulebook, UsageError, tool
from remit.events import ChildFinished, ChildStarted, RunFinished, TextDelta
from remit.ports import NotFound, Performed, Tokens
from remit.rules import arg, fresh, result
from remit.testing import ScriptedProvider, call, turn
from tests.shop import REFUND, Gate, answers, explode, other_tasks

ASK = call("clerk", task="Refund it.")
RULES = Rulebook(
    {
        "lookup": Rule(proves={"eligible": result("refundable").eq(True)}),
        "refund": Rule(when=fresh("eligible"), needs="payments.refund"),
    }
)


def agent(name, script, *tools, **options):
    script = [
        turn(*item, usage=Tokens(10, 1))
        for item in ([i] if type(i) is not list else i for i in script)
    ]
    return Agent(name, model=ScriptedProvider(script), tools=tools, **options)


def clerk(script=REFUND, **options):
    return agent("clerk", script, "lookup", "refund", **options)


def boss(shop, script, *children, **options):
    return agent("boss", script, shop.lookup, shop.refund, *children, **options)


async def test_a_child_is_a_tool_and_is_counted_once(runtime, shop):
    events, root = [], boss(shop, [ASK, "All done."], clerk())
    run = await runtime.run(root, "Go.", case="c", sink=events.append)
    assert (run.output, shop.paid, answers(root)) == ("All done.", [500], ["Refunded."])
    assert [(s.model_calls, s.input_tokens) for s in run.usage.steps] == [(4, 40), (1, 10)]
    child = run.children[1]
    assert (child.case_id, child.parent, child.task) == ("c", run.run_id, "Refund it.")
    assert (run.effects, len(child.effects)) == ((), 2)
    rows = await runtime.journal.runs()
    assert sum(day.model_calls for row in rows for day in row.spend) == 5

    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert [e.text for e in events if isinstance(e, TextDelta)] == ["All done."]
    ends = [type(e) for e in events if isinstance(e, ChildStarted | ChildFinished | RunFinished)]
    assert ends == [ChildStarted, ChildFinished, RunFinished]


@pytest.mark.parametrize("way", ["as a tool", "awaited", "never awaited"])
async def test_a_childs_approval_surfaces_and_resumes_at_the_root(runtime, other, shop, way):
    waits = [call("children.wait", children=[1])] * (way == "awaited")
    child = Child(clerk(), background=way != "as a tool")
    root = boss(shop, [ASK, *waits, "All done."], child, rules=RULES)
    run = await runtime.run(root, "Go.")
    [pending] = run.pending
    assert (run.status, pending.run_id, pending.agent) == ("needs_approval", run.run_id, "clerk")
    assert await other.pending() == [pending]
    written = await runtime.journal.read(run.case_id)
    assert (await other.resume(root, run.run_id)).pending == run.pending
    assert await runtime.journal.read(run.case_id) == written
    with pytest.raises(UsageError, match="Use its root"):
        await runtime.resume(root, run.children[1].run_id)

    await other.approve(pending.id, by="finance")
    runs = await asyncio.gather(*(r.resume(root, run.run_id) for r in (runtime, other) * 2))
    assert ([run.output for run in runs], shop.paid) == (["All done."] * 4, [500])


async def test_cancelling_the_root_voids_its_childs_approval(runtime, shop):
    run = await runtime.run(boss(shop, [ASK], clerk(), rules=RULES), "Go.")
    report = await runtime.cancel(run.run_id)
    assert (report.children[1].status, await runtime.pending()) == ("cancelled", [])
    with pytest.raises(UsageError, match="void"):
        await runtime.approve(run.pending[0].id, by="finance")


async def test_a_child_works_under_both_rulebooks(runtime, shop):
    own = Rulebook({"refund": Rule(when=arg("cents").le(100))})
    script = [call("refund", cents=1), call("lookup"), REFUND[1], call("refund", cents=2)]
    run = await runtime.run(
        boss(shop, [ASK], child := clerk(script, rules=own), rules=RULES), "Go."
    )
    assert (shop.paid, run.pending[0].arguments) == ([], {"cents": 2})
    assert 'no "eligible" evidence' in answers(child)[0]
    assert "must be at most 100" in answers(child)[2]


def test_a_child_cannot_have_what_its_parent_lacks(shop):
    twin = tool(lambda: None, name="refund")
    forges = Rulebook({"refund": Rule(proves={"eligible": result().eq("paid")})})
    for child, why in [
        (agent("clerk", [], shop.note), "can only narrow"),
        (agent("clerk", [], twin), "can only narrow"),
        (agent("clerk", [], "note"), "no such tool"),
        (agent("clerk", [], "lookup", agent("junior", [], "refund")), "no such tool"),
        (clerk(rules=forges), "a way of its own"),
        (clerk(rules=Rulebook({"refund": Rule(needs="petty.cash")})), 'another "needs"'),
    ]:
        with pytest.raises(UsageError, match=why):
            boss(shop, [], child, rules=RULES)


async def test_a_child_that_borrows_cannot_run_alone():
    with pytest.raises(UsageError, match="must be a child"):
        await clerk().run("Go.")


@pytest.mark.parametrize(
    ("limits", "calls", "paid"),
    [(Limits(model_calls=3), 3, 2), (Limits(tokens=40), 3, 2), (Limits(tool_calls=2), 4, 1)],
)
async def test_one_budget_covers_the_tree(runtime, shop, limits, calls, paid):
    child = clerk([call("refund", cents=1)] * 9, limits=Limits(model_calls=99, tokens=9999))
    run = await runtime.run(boss(shop, [ASK, ASK], child, limits=limits), "Go.")
    assert (run.status, run.usage.model_calls, len(shop.paid)) == ("limit_reached", calls, paid)


async def test_children_run_together_and_a_failure_spares_its_siblings(runtime, shop):
    gate = Gate()

    @tool(effect="read")
    async def meet(first: bool) -> None:
        await gate() if first else gate.opened.set()

    good = agent("good", [call("meet", first=True), "Fine."], meet)
    bad = agent("bad", [call("meet", first=False), call("refund", cents=7)], meet, "refund")
    root = boss(shop, [[call("good", task=""), call("bad", task="")], "Done."], meet, good, bad)
    assert (await runtime.run(root, "Go.")).status == "completed"
    assert answers(root)[0] == "Fine."
    assert '"status":"failed"' in answers(root)[1]
    assert '"performed":[{"action":"refund"' in answers(root)[1]


@pytest.fixture
def stuck():
    gate = Gate()

    @tool(effect="read")
    async def hang() -> None:
        await gate()

    @tool(effect="read")
    async def sync() -> None:
        await gate.reached.wait()

    return gate, [hang, sync, Child(agent("clerk", [call("hang"), "Late."], hang), background=True)]


async def test_a_background_child_can_be_stopped(runtime, stuck):
    stop = [call("children.stop", children=[n]) for n in (9, 1, 1)]
    root = agent("boss", [ASK, call("sync"), stop, "Done."], *stuck[1])
    run = await runtime.run(root, "Go.")
    assert (run.status, run.children[1].status) == ("completed", "cancelled")
    assert answers(root)[2] == "This run has no child 9."


@pytest.mark.parametrize("ending", ["completed", "cancelled", "failed"])
async def test_the_root_ends_only_after_its_children(runtime, stuck, ending):
    (gate, tools), token, tasks = stuck, CancelToken(), other_tasks()
    root = agent("boss", [ASK, call("sync"), *["Done."] * (ending != "failed")], *tools)
    running = asyncio.create_task(runtime.run(root, "Go.", cancel=token))
    await gate.reached.wait()
    if ending != "failed":
        await asyncio.sleep(0.1)
        assert not running.done()
        gate.opened.set() if ending == "completed" else token.cancel()
    run = await running
    assert (run.status, run.children[1].status, other_tasks()) == (ending, ending, tasks)


async def test_a_childs_doubt_is_the_roots(runtime, shop):
    shop.after_paying = explode
    run = await runtime.run(root := boss(shop, [ASK, "Done."], clerk()), "Go.")
    assert (run.status, run.in_doubt.action) == ("in_doubt", "refund")
    await runtime.resolve(run.in_doubt.id, performed=True, by="ops")
    assert ((await runtime.resume(root, run.run_id)).output, shop.paid) == ("Done.", [500])


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("by", ["reconciler", "person"])
@pytest.mark.parametrize("happened", [True, False])
async def test_a_cancelled_childs_doubt_is_settled_and_its_parent_told(
    runtime, shop, depth, by, happened
):
    found, shop.after_paying = [], explode
    shop.refund = tool(shop.refund.__wrapped__, timeout=0.05)
    shop.refund.reconciler(lambda: found[0] if found else None)
    child = clerk()
    if depth == 2:
        child = agent(
            "clerk",
            [call("junior", task=""), "Never."],
            agent("junior", REFUND, "lookup", "refund"),
            "lookup",
            "refund",
        )
    run = await runtime.run(root := boss(shop, [ASK, "Done."], child), "Go.", run_id="r")
    await runtime.cancel("r")
    assert (await runtime.resume(root, "r")).status == "in_doubt"
    assert answers(root) == []

    if by == "person":
        await runtime.cancel("r")
        await runtime.resolve(run.in_doubt.id, performed=happened, by="ops")
        assert (await runtime.show("r")).status == "cancelled"
    else:
        found.append(Performed() if happened else NotFound())
    run = await runtime.resume(root, "r")
    assert (run.output, run.children[1].status, shop.paid) == ("Done.", "cancelled", [500])
    [told] = answers(root)
    assert ('"status":"cancelled"' in told, '"action":"refund"' in told) == (True, happened)


async def test_depth_and_number_are_limited(runtime, shop):
    middle = agent("clerk", [call("junior", task=""), "Alone."], agent("junior", ["Hi."]))
    root = boss(shop, [[ASK] * 3, "Done."], middle, limits=Limits(child_depth=1, children=2))
    run = await runtime.run(root, "Go.")
    assert answers(middle) == ["Children may be only 1 deep."]
    assert answers(root) == ["Alone.", "Alone.", "A run may have only 2 children in all."]
    assert len(run.children) == 2
