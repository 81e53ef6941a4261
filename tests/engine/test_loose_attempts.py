"""An attempt that may still be running is never "not found"."""

import asyncio
import socket
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from remit import Agent, CancelToken, Runtime, tool
from remit.ports import NotFound, Performed
from remit.testing import FakeClock, ScriptedProvider, call
from tests.engine.journals import Intercepted
from tests.engine.test_recovery import lose_lock
from tests.shop import Gate, explode


class Bank:
    """Its client blocks until the test lets it through."""

    def __init__(self):
        self.paid, self.opened, self.pool = [], threading.Event(), ThreadPoolExecutor(1)
        self.called = threading.Event()

    def pay(self):
        self.called.set()
        self.opened.wait()
        self.paid.append(1)

    def settle(self):
        self.opened.set()
        self.pool.shutdown()

    def sending(self):
        sent = asyncio.get_running_loop().run_in_executor(self.pool, self.pay)
        self.called.wait()  # Until then, a timeout would take the job back.
        return sent

    async def past_the_tools_timeout(self):
        await self.sending()

    async def past_its_own_wait_for(self):
        await asyncio.wait_for(self.sending(), 0.001)

    async def behind_an_error_of_its_own(self):
        try:
            await self.past_its_own_wait_for()
        except TimeoutError:
            raise ConnectionError("the bank is slow") from None

    async def in_a_task_group(self):
        async with asyncio.TaskGroup() as group:
            group.create_task(self.past_its_own_wait_for())

    def past_a_futures_timeout(self):
        self.pool.submit(self.pay).result(0.001)


@pytest.fixture
def bank():
    yield (bank := Bank())
    bank.settle()


def payer(function, found):
    seconds = 0.05 if function.__name__ == "past_the_tools_timeout" else 60
    pay = tool(function, name="pay", timeout=seconds)
    pay.reconciler(lambda: Performed() if found else NotFound())
    return Agent("a", model=ScriptedProvider([call("pay"), "Done."]), tools=[pay])


@pytest.mark.parametrize(
    "way",
    [
        "past_the_tools_timeout",
        "past_its_own_wait_for",
        "behind_an_error_of_its_own",
        "in_a_task_group",
        "past_a_futures_timeout",
    ],
)
async def test_a_write_whose_thread_goes_on_stays_in_doubt_until_it_is_found(bank, way):
    runtime, agent = Runtime("memory:"), payer(getattr(bank, way), bank.paid)
    run = await runtime.run(agent, "Go.")
    assert (await runtime.resume(agent, run.run_id)).status == "in_doubt"
    bank.settle()
    run = await runtime.resume(agent, run.run_id)
    assert ([effect.status for effect in run.effects], bank.paid) == (["performed"], [1])


@pytest.mark.parametrize("client", [httpx.get, urllib.request.urlopen])
async def test_a_server_may_still_act_after_its_client_has_timed_out(client):
    runtime = Runtime("memory:", clock=(clock := FakeClock()))
    with socket.create_server(("127.0.0.1", 0)) as silent:

        def send():
            client(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.05)

        run = await runtime.run(agent := payer(send, False), "Go.")
    clock.advance(days=1)
    run = await runtime.resume(agent, run.run_id)
    assert (run.status, "may still be running" in run.reason) == ("in_doubt", True)


class SlowBank:
    """It drops the line. If it `pays`, that shows only after the reconciler's second look."""

    def __init__(self, *, pays, timeout=0.05):
        self.clock, self.looks, self.looked = FakeClock(), 0, asyncio.Event()
        self.runtime = Runtime("memory:", clock=self.clock)

        @tool(timeout=timeout)
        async def pay():
            self.clock.advance(hours=1)
            raise ConnectionResetError

        @pay.reconciler
        async def find():
            self.looks += 1
            self.looked.set()
            return Performed() if pays and self.looks > 2 else NotFound()

        self.agent = Agent("a", model=ScriptedProvider([call("pay"), "Done."]), tools=[pay])

    async def drop(self):
        run = await self.runtime.run(self.agent, "Go.", run_id="job")
        self.looked.clear()
        return run.in_doubt

    async def resume(self, **options):
        run = await self.runtime.resume(self.agent, "job", **options)
        return run.effects[0].status


@pytest.mark.parametrize(("pays", "status"), [(True, "performed"), (False, "refused")])
async def test_not_found_is_asked_again_once_the_write_has_had_time_to_arrive(pays, status):
    await (bank := SlowBank(pays=pays)).drop()
    assert (await bank.resume(), bank.looks) == (status, 3)


@pytest.mark.parametrize(("timeout", "seconds"), [(None, 5), (30, 30), (3600, 60)])
async def test_an_old_write_needs_no_second_look(timeout, seconds):
    await (bank := SlowBank(pays=False, timeout=timeout)).drop()
    bank.clock.advance(seconds=seconds)
    assert (await bank.resume(), bank.looks) == ("refused", 2)


async def test_a_person_can_settle_a_write_while_it_is_given_time():
    doubt = await (bank := SlowBank(pays=False, timeout=60)).drop()
    resumed = asyncio.create_task(bank.resume())
    await bank.looked.wait()
    await bank.runtime.resolve(doubt.id, performed=True, by="finance")
    assert (await resumed, bank.looks) == ("performed", 2)


async def test_cancelling_that_wait_leaves_the_doubt():
    await (bank := SlowBank(pays=False, timeout=60)).drop()
    resumed = asyncio.create_task(bank.resume(cancel=(token := CancelToken())))
    await bank.looked.wait()
    token.cancel()
    assert await resumed == "unknown"


KILLED_ONCE_SENT = """
import asyncio, os, sys
from remit import Agent, Runtime, tool
from remit.testing import ScriptedProvider, call

@tool
def pay():
    os._exit(9)

agent = Agent("a", model=ScriptedProvider([call("pay")]), tools=[pay])
asyncio.run(Runtime(sys.argv[1]).run(agent, "Go.", run_id="job"))
"""


async def test_a_request_can_outlive_the_process_that_sent_it(tmp_path):
    command = sys.executable, "-c", KILLED_ONCE_SENT, tmp_path / "j.db"
    assert await (await asyncio.create_subprocess_exec(*command)).wait() == 9
    (bank := SlowBank(pays=True)).looks = 1
    runtime = Runtime(tmp_path / "j.db", clock=FakeClock())  # However long ago the write began.
    run = await runtime.resume(bank.agent, "job")
    assert [effect.status for effect in run.effects] == ["performed"]


def no_threads(thread):
    raise RuntimeError("can't start new thread")


async def test_a_job_that_a_tool_left_queued_may_still_run(bank, monkeypatch):
    runtime, agent = Runtime("memory:"), payer(bank.past_the_tools_timeout, bank.paid)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", no_threads)
        run = await runtime.run(agent, "Go.")
    assert (await runtime.resume(agent, run.run_id)).status == "in_doubt"


async def test_a_sync_tool_whose_thread_cannot_start_never_runs(bank, monkeypatch):
    bank.opened.set()
    async with Runtime("memory:", clock=(clock := FakeClock())) as runtime:
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", no_threads)
            run = await runtime.run(agent := payer(bank.pay, bank.paid), "Go.")
        clock.advance(minutes=1)
        run = await runtime.resume(agent, run.run_id)
    assert ([effect.status for effect in run.effects], bank.paid) == (["refused"], [])


class NeverSure(Intercepted):
    """Like a database server, it cannot tell a dead owner from one that is cut off."""

    async def around(self, name, given, proceed):
        answer = await proceed()
        return "lost" if answer == "dead" else answer


async def test_an_answer_from_while_the_attempt_ran_does_not_count_after_it(shop):
    journal, sending, looking, asked = NeverSure(), Gate(), Gate(), []

    async def pay_and_explode():
        await sending()
        await explode()

    @shop.refund.reconciler
    async def find():
        asked.append(1)
        if len(asked) == 1:
            await looking()
            return NotFound()
        return None

    shop.after_paying, agent, ended = pay_and_explode, shop.free_agent(), asyncio.Event()

    def watch(event):
        if type(event).__name__ == "EffectFinished":
            ended.set()

    stale = asyncio.create_task(Runtime(journal).run(agent, "Go.", run_id="job", sink=watch))
    await sending.reached.wait()
    await lose_lock(other := Runtime(journal), "job")
    resumed = asyncio.create_task(other.resume(agent, "job"))
    await looking.reached.wait()
    sending.opened.set()
    await ended.wait()
    looking.opened.set()
    assert [run.status for run in await asyncio.gather(stale, resumed)] == ["in_doubt"] * 2
