"""When a worker is to resume a run, and what such a resume does."""

from datetime import timedelta

import pytest

from remit import Agent, Child, Rule, Rulebook, Runtime, UsageError
from remit.core.admission.waking import FIRST_PAUSE, LONGEST_PAUSE, due_at, pause
from remit.core.journal.fold import fold
from remit.rules import Approvers, Kind
from remit.testing import ScriptedProvider, call
from tests.shop import answers, explode

NOW, WEEK = timedelta(), timedelta(days=7)
PAY = call("refund", cents=500)


@pytest.fixture
def runtime(clock):
    return Runtime("memory:", clock=clock)


@pytest.fixture
def due(runtime, clock):
    """Says in how long the run "r" is due, or `None` for never."""

    async def due():
        case, halts = fold(await runtime.journal.read("c")), await runtime.halts()
        at = due_at(case, case.runs["r"], clock.now(), [one.id for one in halts])
        return at and at - clock.now()

    return due


def start(runtime, agent):
    return runtime.run(agent, "Go.", case="c", run_id="r")


async def test_a_run_is_due_while_it_is_queued_and_never_once_it_has_ended(runtime, shop, due):
    await runtime.enqueue(shop.free_agent(), "Go.", case="c", run_id="r")
    assert await due() == NOW
    await runtime.cancel("r")
    assert await due() is None
    await runtime.resume(shop.free_agent(), "r")
    assert await due() is None


@pytest.mark.parametrize("last", ["signature", "denial", "amendment", "week"])
async def test_one_that_waits_for_people_is_due_when_they_decide_or_time_is_up(
    runtime, shop, clock, due, last
):
    [asked] = (await start(runtime, shop.agent(approvers=[Approvers(count=2)]))).pending
    await runtime.approve(asked.id, by="ann")
    assert await due() == WEEK
    if last == "week":
        clock.advance(days=7)
    elif last == "denial":
        await runtime.deny(asked.id, by="bo")
    else:
        await runtime.approve(asked.id, by="bo", arguments={"cents": 1 if last[0] == "a" else 500})
    assert await due() == NOW


async def test_a_decision_behind_one_that_waits_wakes_nothing_unless_it_amends(runtime, shop, due):
    run = await start(runtime, agent := shop.agent([[PAY] * 3], when=None, once=False))
    await runtime.approve(run.pending[1].id, by="ann")
    assert await due() == WEEK
    await runtime.approve(run.pending[2].id, by="ann", arguments={"cents": "many"})
    assert await due() == NOW
    await runtime.resume(agent, "r", revive=False)
    assert await due() == WEEK


async def test_a_worker_asks_once_more_after_an_expiry_and_then_refuses(runtime, shop, clock):
    await start(runtime, agent := shop.agent())
    for status in ("needs_approval", "completed"):
        clock.advance(days=7)
        assert (await runtime.resume(agent, "r", revive=False)).status == status
    why = "it was put to people twice, and expired both times."
    assert (answers(agent)[-1], shop.paid) == (
        f"refund needs approval, and did not get it: {why}",
        [],
    )
    last = (await runtime.show("r")).requests[-1].approval
    with pytest.raises(UsageError, match=r"expired at .* Its run no longer waits for it"):
        await runtime.approve(last.id, by="ann")


async def test_a_halted_one_is_due_when_its_halt_is_lifted(runtime, shop, due):
    halt = await runtime.halt(by="ops")
    await start(runtime, shop.free_agent())
    assert await due() is None
    await runtime.lift(halt.id, by="ops")
    assert await due() == NOW


async def test_one_in_doubt_is_due_for_its_reconciler_and_when_it_is_settled(runtime, shop, due):
    shop.after_paying = explode
    run = await start(runtime, shop.free_agent())
    assert await due() == FIRST_PAUSE
    await runtime.resolve(run.in_doubt.id, performed=True, by="ops")
    assert await due() == NOW


def test_pauses_double_up_to_the_longest():
    assert [*map(pause, (0, 1, 2, 10**6))] == [NOW, FIRST_PAUSE, 2 * FIRST_PAUSE, LONGEST_PAUSE]


def family(shop, first, second):
    """A parent with two children that work side by side, each with one request."""
    children = [
        Agent(name, model=ScriptedProvider([request, "Done."]), tools=["refund", "note"])
        for name, request in [("one", first), ("two", second)]
    ]
    rules = {"refund": Rule(needs="pay"), "note": Rule(when="fresh(review)")}
    return Agent(
        "boss",
        model=ScriptedProvider([[call("one", task="Go."), call("two", task="Go.")], "Done."]),
        tools=[shop.refund, shop.note, *map(Child, children)],
        rules=Rulebook(rules, evidence={"review": Kind()}),
    )


async def test_an_approved_child_that_is_halted_does_not_wake_its_parent(runtime, shop, due):
    run = await start(runtime, boss := family(shop, PAY, PAY))
    halt = await runtime.halt(by="ops", agent="two")
    await runtime.approve(run.children[2].pending[0].id, by="ann")
    assert await due() == NOW
    assert (await runtime.resume(boss, "r", revive=False)).children[2].status == "halted"
    assert await due() == WEEK
    await runtime.lift(halt.id, by="ops")
    assert await due() == NOW
    await runtime.resume(boss, "r", revive=False)
    assert (shop.paid, await due()) == ([500], WEEK)


@pytest.mark.parametrize("requests", [(PAY, call("note")), (call("note"), PAY)])
@pytest.mark.parametrize("comes", ["approval", "evidence"])
async def test_a_parent_is_due_when_any_child_can_go_on(runtime, shop, due, requests, comes):
    run = await start(runtime, boss := family(shop, *requests))
    assert await due() == WEEK
    if comes == "approval":
        await runtime.approve(run.pending[0].id, by="ann")
    else:
        await runtime.submit("c", "review", True, by="ann")
    assert await due() == NOW
    run = await runtime.resume(boss, "r", revive=False)
    assert [one.status for one in run.children.values()].count("completed") == 1
    assert await due() == (None if comes == "approval" else WEEK)


def reviewed(shop, when, **options):
    kinds = {"review": Kind(subject="refund:{cents}"), "audit": Kind()}
    rules = Rulebook({"refund": Rule(when=when)}, evidence=kinds)
    model = ScriptedProvider([PAY, "Done."])
    return Agent("payer", model=model, tools=[shop.refund], rules=rules, **options)


async def test_evidence_that_does_not_help_wakes_a_run_only_once(runtime, shop, due):
    await start(runtime, agent := reviewed(shop, "fresh(review)"))
    await runtime.submit("c", "review", True, by="ann", about={"cents": 500}, revision="old")
    assert await due() == NOW
    assert (await runtime.resume(agent, "r", revive=False)).status == "needs_evidence"
    assert await due() is None


async def test_one_of_two_kinds_of_evidence_wakes_a_run(runtime, shop, due):
    await start(runtime, reviewed(shop, "fresh(review) or fresh(audit)"))
    await runtime.submit("c", "audit", True, by="ann")
    assert await due() == NOW


async def test_evidence_that_comes_as_a_run_stops_for_it_wakes_it(runtime, shop, due):
    async def revisions(ctx):
        if ctx.arguments:
            judged.append(True)
        elif judged:
            await Runtime(runtime.journal).submit("c", "audit", True, by="ann")
        return {}

    judged = []
    run = await start(runtime, reviewed(shop, "fresh(audit)", revisions=revisions))
    assert (run.status, await due()) == ("needs_evidence", NOW)
