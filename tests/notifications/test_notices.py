"""What `runtime.notify` tells, and that it tells it whatever fails."""

import asyncio
import os
import sqlite3
import sys
import threading
from contextlib import asynccontextmanager, closing
from datetime import timedelta
from functools import partial

import msgspec
import pytest

from remit import Agent, Child, Refused, Rule, Rulebook, Runtime, UsageError, audit, tool
from remit.journals import open_journal
from remit.notifications.wording import title_of
from remit.ports import NotFound, Performed
from remit.rules import Approvers, Kind, fresh
from remit.testing import FakeClock, ScriptedProvider, call
from remit.work import notifier, stories
from tests.shop import Gate, explode
from tests.work.test_worker import Spy, both_journals, brisk, shop, site  # noqa: F401

# ruff: noqa: F811

HOUR = timedelta(hours=1)


@asynccontextmanager
async def listening(site, others=None, name="mine", **options):
    """Yield a function that returns what one destination has heard since it was last called."""
    spy, notices = Spy(open_journal(site.where)), []
    destinations = {name: notices.append, **(others or {})}
    task = asyncio.create_task(Runtime(spy, clock=site.clock).notify(destinations, **options))

    async def heard(count=0):
        while len(notices) < count:
            await asyncio.sleep(0.005)
        await spy.laps(8 * len(destinations))
        heard.last, notices[:] = [*notices], []
        return [one.type for one in heard.last]

    heard.spy = spy
    try:
        await spy.laps(2)
        yield heard
    finally:
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await spy.aclose()


async def ask(site, agent, case="c", **options):
    return (await site.runtime.run(agent, "Go.", case=case, **options)).pending[0]


def reviewed(shop):
    rules = {"refund": Rule(when=fresh("review")), "note": Rule()}
    return shop.free_agent(rules=Rulebook(rules, evidence={"review": Kind()}))


@both_journals
async def test_an_approval_is_told_from_its_asking_to_its_last_signature(site, shop):
    agent = shop.agent(approvers=[Approvers(count=2)])
    async with listening(site, url="https://inbox.example/") as heard:
        approval = await ask(site, agent, principal="support")
        await site.runtime.resume(agent, approval.run_id)
        await site.runtime.approve(approval.id, by="one")
        await site.runtime.approve(approval.id, by="two")
        await site.runtime.resume(agent, approval.run_id)
        assert await heard(3) == ["approval.waiting", "approval.signed", "approval.approved"]
    first = heard.last[0]
    assert [one.by for one in heard.last] == [None, "one", "two"]
    assert [one.approvers[0].signed for one in heard.last] == [(), ("one",), ("one", "two")]
    assert len({one.id for one in heard.last}) == 3
    assert (first.about, first.run_id, first.case_id) == (approval.id, approval.run_id, "c")
    assert (first.agent, first.action, first.principal) == ("refunds", "refund", "support")
    assert first.expires_at == approval.expires_at
    assert first.url == f"https://inbox.example/approval?id={approval.id}"


async def test_a_denial_and_a_cancellation_are_told_even_after_a_yes(site, shop):
    agent = shop.agent()
    async with listening(site) as heard:
        await site.runtime.deny((await ask(site, agent)).id, by="finance")
        assert await heard(2) == ["approval.waiting", "approval.denied"]
        assert heard.last[1].by == "finance"
        approval = await ask(site, agent, "d")
        await site.runtime.approve(approval.id, by="finance")
        await site.runtime.cancel(approval.run_id)
        assert await heard(3) == ["approval.waiting", "approval.approved", "approval.void"]


async def test_an_amendment_is_told_with_what_became_of_it(site, shop):
    agent = shop.agent(when="arg(cents) <= 500")
    async with listening(site, arguments=True) as heard:
        approval = await ask(site, agent)
        for cents in (900, 3):
            await site.runtime.approve(approval.id, by="finance", arguments={"cents": cents})
            await site.runtime.resume(agent, approval.run_id)
        told = [one.removeprefix("approval.") for one in await heard(6)]
    assert told == ["waiting", "amended", "waiting", "amended", "void", "approved"]
    assert (heard.last[-1].amends, heard.last[-1].arguments) == (approval.id, {"cents": 3})
    assert len({one.id for one in heard.last}) == 6


@both_journals
@pytest.mark.parametrize("away", [False, True], ids=["heard", "missed"])
async def test_an_expiry_is_told_once_though_nothing_records_it(site, shop, away):
    agent = shop.agent(approval_lasts=HOUR)
    async with listening(site) as heard:
        approval = await ask(site, agent)
        assert await heard(1) == ["approval.waiting"]
        if not away:
            site.clock.advance(hours=1)
            assert await heard(1) == ["approval.expired"]
    site.clock.advance(hours=1)
    async with listening(site) as heard:
        assert await heard(away) == (["approval.expired"] if away else [])
        await site.runtime.resume(agent, approval.run_id)
        assert await heard(1) == ["approval.waiting"]


async def test_an_expiry_has_one_id_however_it_is_found(site, shop):
    agent = shop.agent(approval_lasts=HOUR)
    async with listening(site, name="away"):
        pass
    async with listening(site) as heard:
        approval = await ask(site, agent)
        await heard(1)
        site.clock.advance(hours=2)
        await heard(1)
    [expiry] = heard.last
    await site.runtime.cancel(approval.run_id)
    async with listening(site, name="away") as heard:
        assert await heard(2) == ["approval.waiting", "approval.expired"]
    assert (heard.last[1], expiry.at) == (expiry, approval.expires_at)


async def test_an_approval_that_was_used_does_not_expire(site, shop):
    shop.after_paying, agent = (gate := Gate()), shop.agent(approval_lasts=HOUR)
    async with listening(site) as heard:
        approval = await ask(site, agent)
        await site.runtime.approve(approval.id, by="finance")
        await heard(2)
        resuming = asyncio.create_task(site.runtime.resume(agent, approval.run_id))
        await gate.reached.wait()
        site.clock.advance(hours=2)
        assert await heard() == []
        gate.opened.set()
        await resuming


async def test_an_expiry_is_told_of_a_process_whose_clock_is_behind(site, shop):
    site.clock.advance(days=1)
    async with listening(site) as heard:
        late = Runtime(site.where, clock=FakeClock())
        await late.run(shop.agent(approval_lasts=HOUR), "Go.", case="c")
        assert await heard(2) == ["approval.waiting", "approval.expired"]


async def test_evidence_is_told_when_it_is_wanted_and_when_it_comes(site, shop):
    agent = reviewed(shop)
    async with listening(site) as heard:
        run = await site.runtime.run(agent, "Go.", case="c")
        await site.runtime.resume(agent, run.run_id)
        await site.runtime.submit("c", "review", True, by="reviewer")
        await site.runtime.resume(agent, run.run_id)
        assert await heard(2) == ["evidence.waiting", "evidence.submitted"]
        assert {(one.about, one.awaits) for one in heard.last} == {(run.run_id, ("review",))}
        await site.runtime.cancel((await site.runtime.run(agent, "Go.", case="d")).run_id)
        assert await heard(2) == ["evidence.waiting", "evidence.void"]


@pytest.mark.parametrize("performed", [True, False])
async def test_a_write_in_doubt_is_told_once_however_many_runs_it_stops(site, shop, performed):
    shop.after_paying, agent = explode, shop.free_agent()
    async with listening(site) as heard:
        run = await site.runtime.run(agent, "Go.", case="c")
        await site.runtime.run(agent, "Again.", case="c")
        await site.runtime.resolve(run.in_doubt.id, performed=performed, by="ops")
        assert await heard(2) == ["effect.in_doubt", "effect.resolved"]
    assert [(one.by, one.performed) for one in heard.last] == [(None, None), ("ops", performed)]
    assert {one.about for one in heard.last} == {run.in_doubt.id}


async def test_a_halt_is_told_once_however_many_runs_it_stops(site, shop):
    async with listening(site, url="https://inbox.example") as heard:
        halt = await site.runtime.halt(by="ops", action="refund")
        for _ in range(2):
            await site.runtime.run(shop.free_agent(), "Go.")
        await site.runtime.lift(halt.id, by="boss")
        assert await heard(2) == ["halt.placed", "halt.lifted"]
    assert [(one.by, one.action) for one in heard.last] == [("ops", "refund"), ("boss", "refund")]
    assert heard.last[0].url == "https://inbox.example/"


@pytest.mark.parametrize("kind", ["approval", "evidence"])
async def test_a_childs_wait_is_told_once_and_names_the_root(site, shop, kind):
    child = shop.agent(once=False) if kind == "approval" else reviewed(shop)
    tools = [Child(child), shop.lookup, shop.refund, shop.note]
    boss = Agent("boss", model=ScriptedProvider([call("refunds", task="Go.")]), tools=tools)
    async with listening(site) as heard:
        run = await site.runtime.run(boss, "Go.", case="c")
        assert await heard(1) == [f"{kind}.waiting"]
    assert heard.last[0].run_id == run.run_id


@pytest.mark.parametrize("arguments", [False, True])
async def test_a_notice_holds_no_content_but_the_arguments_that_were_asked_for(
    site, shop, arguments
):
    agent = shop.free_agent(
        [call("note", text="ARGUMENT")], rules=Rulebook({"note": Rule(needs="n"), "refund": Rule()})
    )
    async with listening(site, arguments=arguments) as heard:
        run = await site.runtime.run(agent, "PRIVATE", case="c", context={"PRIVATE": "PRIVATE"})
        await site.runtime.deny(run.pending[0].id, by="finance", reason="PRIVATE")
        await site.runtime.halt(by="ops", reason="PRIVATE")
        await heard(3)
    text = msgspec.json.encode(heard.last).decode()
    assert ("PRIVATE" in text, "ARGUMENT" in text) == (False, arguments)


async def test_huge_arguments_are_left_out(site, shop):
    rules = Rulebook({"note": Rule(needs="n"), "refund": Rule()})
    async with listening(site, arguments=True) as heard:
        await ask(site, shop.free_agent([call("note", text="x" * 20_000)], rules=rules))
        await heard(1)
    assert heard.last[0].arguments is None


@both_journals
async def test_a_new_destination_hears_what_waits_and_no_history(site, shop, monkeypatch):
    monkeypatch.setattr(notifier, "PAGE", 2)
    await ask(site, shop.agent(approval_lasts=HOUR), "expired")
    site.clock.advance(hours=1)
    await site.runtime.deny((await ask(site, shop.agent(), "denied")).id, by="finance")
    await site.runtime.approve((await ask(site, shop.agent(), "approved")).id, by="finance")
    await site.runtime.lift((await site.runtime.halt(by="ops")).id, by="ops")
    await ask(site, shop.agent(), "waiting")
    await site.runtime.run(reviewed(shop), "Go.", case="evidence")
    shop.after_paying = explode
    await site.runtime.run(shop.free_agent(), "Go.", case="doubt")
    await site.runtime.halt(by="ops")
    async with listening(site) as heard:
        told = await heard(4)
    assert told == ["effect.in_doubt", "evidence.waiting", "approval.waiting", "halt.placed"]
    async with listening(site) as heard:
        assert await heard() == []


@both_journals
async def test_a_failing_destination_backs_off_and_holds_up_no_other(site, shop, pauses, caplog):
    taken, is_down = [], True

    async def flaky(notice):
        if is_down and taken:
            raise ConnectionError("https://chat.example/hook?token=PRIVATE is down")
        taken.append(notice)

    async with listening(
        site, {"flaky": flaky, "stuck": lambda _: asyncio.Event().wait()}
    ) as heard:
        for case in "abc":
            await ask(site, shop.agent(), case)
        await heard(3)
        while len(pauses) < 3:
            await asyncio.sleep(0.005)
        is_down = False
        while len(taken) < 3:
            await asyncio.sleep(0.005)
    assert (taken, pauses[:3]) == (heard.last, [1, 2, 3])
    assert 'Cannot notify "flaky"' in caplog.text
    assert "PRIVATE" not in caplog.text


async def test_a_function_that_cancels_itself_is_called_again(site, shop, pauses):
    calls = asyncio.Queue()

    async def odd(notice):
        calls.put_nowait(notice)
        raise asyncio.CancelledError

    async with listening(site, {"odd": odd}):
        await ask(site, shop.agent())
        assert await calls.get() == await calls.get()


async def test_cancelling_waits_for_a_function_in_a_thread_and_sends_no_more(site, shop):
    calls, release = [], threading.Event()
    for case in "ab":
        await ask(site, shop.agent(), case)
    slow = {"mine": lambda notice: calls.append(notice) or release.wait()}
    task = asyncio.create_task(site.runtime.notify(slow))
    while not calls:
        await asyncio.sleep(0.005)
    task.cancel()
    await asyncio.sleep(0.02)
    release.set()
    await asyncio.wait([task])
    async with listening(site) as heard:
        await heard(1)
    assert (task.cancelled(), [one.case_id for one in calls + heard.last]) == (True, ["b", "a"])


@pytest.mark.parametrize("method", ["changes", "read", "set_bookmark"])
async def test_an_outage_of_the_journal_loses_and_repeats_nothing(site, shop, pauses, method):
    async with listening(site) as heard:
        left = iter(range(3))
        heard.spy.fails = lambda name, *_: name == method and next(left, None) is not None
        await site.runtime.deny((await ask(site, shop.agent())).id, by="finance")
        assert await heard(2) == ["approval.waiting", "approval.denied"]


@pytest.mark.parametrize("is_new", [True, False])
async def test_a_forgotten_or_damaged_case_stops_nothing(site, shop, caplog, is_new):
    async with listening(site, name="other" if is_new else "mine"):
        pass
    approvals = [await ask(site, shop.agent(), case) for case in ("gone", "altered", "sound")]
    await site.runtime.cancel(approvals[0].run_id)
    await audit.forget(site.runtime.journal, "gone", by="privacy")
    with closing(sqlite3.connect(site.where)) as file, file:
        file.execute("UPDATE entries SET body = x'7b7d' WHERE case_id = 'altered'")
    async with listening(site) as heard:
        await heard(1)
    assert [one.case_id for one in heard.last] == ["sound"]
    assert caplog.text.count('No notice is sent of case "altered"') == 1


async def test_a_long_case_is_read_on_from_where_it_was_until_it_is_forgotten(
    site, shop, monkeypatch
):
    monkeypatch.setattr(stories, "LONG_RECORDS", 0)
    reader = stories.Stories(site.runtime.journal)
    approval = await ask(site, shop.agent())
    first = await reader.read("c")
    await site.runtime.cancel(approval.run_id)
    assert await reader.read("c") is first
    whole = await stories.Stories(site.runtime.journal).read("c")
    assert first.between(1, 99) == whole.between(1, 99) != []
    await audit.forget(site.runtime.journal, "c", by="privacy")
    assert (await reader.read("c")).between(1, 99) == []


async def test_an_idle_notifier_only_asks_for_changes(site, shop):
    await ask(site, shop.agent())
    async with listening(site) as heard:
        await heard(1)
        heard.spy.uses.clear()
        await heard()
        assert [*heard.spy.uses] == ["changes"]


@pytest.mark.parametrize(
    ("journal", "destinations", "options", "problem"),
    [
        ("memory:", [print], {}, "by name"),
        ("memory:", {}, {}, "by name"),
        ("memory:", {"": print}, {}, "name must be"),
        ("memory:", {"a": "https://PRIVATE"}, {}, "not a str"),
        ("memory:", {"a": print}, {"url": "PRIVATE"}, "http://"),
        ("memory:", {"a": print}, {"url": "http://inbox.example/?token=PRIVATE"}, "a token"),
        (None, {"a": print}, {}, "need a journal"),
    ],
)
async def test_a_mistake_is_refused_at_once(journal, destinations, options, problem):
    with pytest.raises(UsageError, match=problem) as caught:
        await Runtime(journal).notify(destinations, **options)
    assert "PRIVATE" not in str(caught.value)


def crashing(found=None, then=lambda: os._exit(9)):
    """An agent whose approved refund ends its process."""

    @tool
    def refund() -> str:
        return then()

    if found:
        refund.reconciler(lambda: found)
    rules = Rulebook({"refund": Rule(needs="pay")})
    model = ScriptedProvider([call("refund"), "Done."])
    return Agent("desk", model=model, tools=[refund], rules=rules)


CRASH = """
import asyncio, sys
from remit import Runtime
from remit.testing import FakeClock
from tests.notifications.test_notices import crashing
asyncio.run(Runtime(sys.argv[1], clock=FakeClock()).resume(crashing(), "r"))
"""


async def approved(site, agent):
    approval = await ask(site, agent, run_id="r")
    await site.runtime.approve(approval.id, by="finance")


async def crash(site):
    await approved(site, crashing())
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", CRASH, str(site.where))
    assert await process.wait() == 9
    return (await site.runtime.show("r")).effects[0].id


@both_journals
@pytest.mark.parametrize("performed", [True, False])
async def test_an_approved_write_that_a_crash_leaves_in_doubt_is_told_with_no_resume(
    site, performed
):
    async with listening(site) as heard:
        effect_id = await crash(site)
        assert await heard(3) == ["approval.waiting", "approval.approved", "effect.in_doubt"]
        assert (heard.last[2].about, heard.last[2].run_id) == (effect_id, "r")
        await site.runtime.resolve(effect_id, performed=performed, by="ops")
        assert await heard(1) == ["effect.resolved"]
        assert (heard.last[0].by, heard.last[0].performed) == ("ops", performed)


async def test_a_crash_is_told_under_one_id_however_it_is_found(site):
    async with listening(site, name="away"):
        pass
    await crash(site)
    async with listening(site) as heard:
        assert await heard(1) == ["effect.in_doubt"]
        [before] = heard.last
        assert (await site.runtime.resume(crashing(), "r")).status == "in_doubt"
        assert await heard() == []
    async with listening(site, name="away") as heard:
        assert await heard(3) == ["approval.waiting", "approval.approved", "effect.in_doubt"]
    assert heard.last[2].id == before.id


@pytest.mark.parametrize("found", [NotFound(), Performed("paid")], ids=["absent", "found"])
async def test_what_a_reconciler_finds_of_an_approved_write_is_told(site, found):
    async with listening(site):
        pass
    await crash(site)
    assert (await site.runtime.resume(crashing(found), "r")).status == "completed"
    async with listening(site) as heard:
        assert await heard(3) == ["approval.waiting", "approval.approved", "effect.resolved"]
    assert heard.last[2].performed == isinstance(found, Performed)


async def test_an_approved_write_that_its_tool_refuses_is_told_as_not_performed(site):
    def decline():
        raise Refused("The card has expired.")

    async with listening(site, url="https://inbox.example") as heard:
        await approved(site, agent := crashing(then=decline))
        await site.runtime.resume(agent, "r")
        assert await heard(3) == ["approval.waiting", "approval.approved", "effect.resolved"]
    last = heard.last[2]
    assert (last.performed, last.url) == (False, "https://inbox.example/run?id=r")
    assert title_of(last) == "refund did not happen"


async def test_an_approved_call_that_its_caller_did_not_perform_is_told(site):
    authorize = partial(site.runtime.authorize, agent := crashing(), "refund", {}, case="c")
    async with listening(site) as heard:
        await site.runtime.approve((await authorize(key="1")).pending[0].id, by="finance")
        await authorize(key="2")
        await site.runtime.report(agent, case="c", key="2", performed=False)
        assert await heard(3) == ["approval.waiting", "approval.approved", "effect.resolved"]
    assert heard.last[2].performed is False
