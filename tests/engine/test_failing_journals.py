"""A journal that fails, stops answering, or holds a damaged case."""

import asyncio
import itertools
import sqlite3
import subprocess
import sys
from contextlib import closing

import msgspec
import pytest

from remit import Agent, CancelToken, JournalError, Runtime, UsageError, audit, tool
from remit.testing import ScriptedProvider, call
from tests.engine.journals import Full, Intercepted, appends
from tests.journals.places import tamper
from tests.shop import Gate, Shop

pytestmark = pytest.mark.usefixtures("impatient")


class Stalling(Intercepted):
    """It answers so many calls, and then none until its gate is opened."""

    def __init__(self, journal=None):
        super().__init__(journal)
        self.left, self.gate = float("inf"), Gate()

    async def around(self, name, given, proceed):
        self.left -= 1
        if self.left < 0:
            await self.gate()
        return await proceed()


async def new_run(journal, shop):
    agent = shop.agent(needs=None)
    return lambda runtime, **options: runtime.run(agent, "Go.", case="c", **options)


async def approved_run(journal, shop):
    run = await Runtime(journal).run(agent := shop.agent(), "Go.", case="c")
    await Runtime(journal).approve(run.pending[0].id, by="finance")
    return lambda runtime, **options: runtime.resume(agent, run.run_id, **options)


async def crashed_write(journal, shop):
    return await Runtime(Full("Outcome", journal)).run(shop.free_agent(), "Go.", case="c")


async def crashed_run(journal, shop):
    run, agent = await crashed_write(journal, Shop()), shop.free_agent()
    return lambda runtime, **options: runtime.resume(agent, run.run_id, **options)


async def run_behind_a_crash(journal, shop):
    await crashed_write(journal, Shop())
    return await new_run(journal, shop)


async def run_with_a_child(journal, shop):
    child = Agent("clerk", model=ScriptedProvider([call("lookup"), "Done."]), tools=["lookup"])
    model = ScriptedProvider([call("clerk", task="Look."), "Done."])
    agent = Agent("boss", model=model, tools=[shop.lookup, child])
    return lambda runtime, **options: runtime.run(agent, "Go.", **options)


@pytest.mark.parametrize(
    "prepare", [new_run, approved_run, crashed_run, run_behind_a_crash, run_with_a_child]
)
async def test_a_cancel_ends_any_wait_for_the_journal_but_a_receipts(prepare):
    for answers in itertools.count():
        journal, shop, token = Stalling(), Shop(), CancelToken()
        begin = await prepare(journal.journal, shop)
        journal.left = answers
        running = asyncio.create_task(begin(Runtime(journal), cancel=token))
        running.add_done_callback(lambda _, gate=journal.gate: gate.reached.set())
        await journal.gate.reached.wait()
        if running.done():
            break
        token.cancel(force=bool(shop.paid))
        ended, _ = await asyncio.wait([running], timeout=60)
        journal.gate.opened.set()
        [end] = await asyncio.gather(running, return_exceptions=True)
        assert ended, f"It hung after {answers} answers."
        assert isinstance(end, JournalError) or end.status in ("failed", "in_doubt", "cancelled")
    assert answers > 3


async def test_a_limit_ends_a_wait_for_another_programs_lock_on_the_file(tmp_path, shop):
    async with Runtime(path := tmp_path / "remit.db") as runtime:
        await runtime.pending()
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(JournalError, match="gave no answer"):
                await runtime.run(shop.free_agent(), "Go.", run_id="job", limits={"seconds": 0.2})
        assert (await runtime.run(shop.free_agent(), "Go.", run_id="job")).status == "completed"


async def test_a_receipt_outwaits_a_stalled_journal_through_a_cancel(shop):
    journal, token = Stalling(), CancelToken()

    async def stall():
        journal.left = 0
        token.cancel()
        asyncio.get_running_loop().call_later(0.2, journal.gate.opened.set)

    shop.after_paying = stall
    run = await Runtime(journal).run(shop.free_agent(), "Go.", cancel=token)
    assert (run.status, run.effects[0].result) == ("cancelled", "paid")


class LosesTheReply(Intercepted):
    """It writes the first intent, and says that it failed."""

    lost = False

    async def around(self, name, given, proceed):
        answer = await proceed()
        if appends("Intent", name, given) and not self.lost:
            self.lost = True
            raise JournalError("The connection dropped.")
        return answer


@pytest.mark.parametrize("resumed", [False, True])
async def test_an_intent_whose_commit_seemed_to_fail_leaves_no_doubt(shop, resumed):
    journal = LosesTheReply()
    if resumed:
        run = await (await approved_run(journal.journal, shop))(Runtime(journal))
    else:
        run = await Runtime(journal).run(shop.free_agent(), "Go.")
    report = await Runtime(journal).show(run.run_id)
    assert (run.status, report.status, shop.paid) == ("failed", "failed", [])
    assert report.effects[-1].status == "refused"


async def test_a_write_whose_receipt_was_lost_can_be_resolved_at_once(shop):
    runtime = Runtime(journal := Full("Outcome"))
    run = await runtime.run(agent := shop.free_agent(), "Go.")
    assert (run.status, run.in_doubt.action) == ("in_doubt", "refund")
    assert "ended as performed" in run.reason
    journal.kind = None
    for _click in range(2):
        await runtime.resolve(run.in_doubt.id, performed=True, by="ops")
    assert not (await audit.verify(journal.journal)).faults
    assert ((await runtime.resume(agent, run.run_id)).status, shop.paid) == ("completed", [500])


@pytest.mark.parametrize("resolver", ["runtime", "Runtime(path)"])
@pytest.mark.posix
def test_so_it_can_when_no_file_could_be_written(tmp_path, resolver):
    program = f"""
import asyncio, resource, signal, sys
from remit import Runtime, UsageError
from remit.engine.run import attempt
from tests.shop import Shop
signal.signal(signal.SIGXFSZ, signal.SIG_IGN), signal.alarm(120)
attempt.SAVE_PAUSES, path, shop = (), sys.argv[1], Shop()
async def allow(size=1):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
async def main():
    shop.after_paying = allow
    async with Runtime(path) as runtime:
        run = await runtime.run(shop.free_agent(), "Go.")
        await allow(resource.RLIM_INFINITY)
        while {resolver} is not runtime:  # It learns of the release a moment later.
            try:
                await {resolver}.resolve(run.in_doubt.id, performed=True, by="ops")
                break
            except UsageError:
                await asyncio.sleep(0.05)
        await runtime.resolve(run.in_doubt.id, performed=True, by="ops")
        print(run.status, (await runtime.resume(shop.free_agent(), run.run_id)).status, shop.paid)
asyncio.run(main())
"""
    command = [sys.executable, "-c", program, tmp_path / "remit.db"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "in_doubt completed [500]\n", done.stderr


@pytest.mark.parametrize("body", [b"<html>502</html>", b"", b'1,"status":"refused"', b'"\xff"'])
@pytest.mark.parametrize(("effect", "status"), [("read", "refused"), ("write", "performed")])
async def test_a_result_that_is_not_json_damages_nothing(body, effect, status):
    fetch = tool(lambda: msgspec.Raw(body), name="fetch", effect=effect)
    runtime = Runtime("memory:")
    agent = Agent("a", model=ScriptedProvider([call("fetch"), "Done."]), tools=[fetch])
    run = await runtime.run(agent, "Go.")
    assert (run.status, run.effects[0].status) == ("completed", status)
    assert not (await audit.verify(runtime.journal)).faults


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE entries SET at = 0 WHERE case_id = 'bad' AND seq = 2",
        "DELETE FROM entries WHERE case_id = 'bad' AND seq = 1",
        "DELETE FROM entries WHERE case_id = 'bad'",
    ],
)
async def test_one_damaged_case_hides_no_other(tmp_path, shop, damage):
    runtime = Runtime(path := str(tmp_path / "remit.db"))
    for case in ("bad", "good"):
        await runtime.run(shop.agent(), "Go.", case=case)
    await runtime.enqueue(shop.agent(), "Go.", case="bad")
    tamper(path, damage)
    assert [approval.case_id for approval in await Runtime(path).pending()] == ["good"]
    with pytest.raises(UsageError, match="no effect in doubt"):
        await Runtime(path).resolve("effect_0", performed=True, by="ops")


async def test_a_damaged_case_is_named_to_the_logger(tmp_path, shop, caplog):
    await Runtime(path := str(tmp_path / "remit.db")).run(shop.agent(), "Go.", case="bad")
    tamper(path, "UPDATE entries SET at = 0")
    assert await Runtime(path).pending() == []
    assert 'case "bad" is damaged' in caplog.text
