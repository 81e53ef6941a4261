import asyncio
import sys
import threading
import time

import anyio
import pytest

from remit import Agent, CancelToken, Limits, Runtime, tool
from remit.events import EffectFinished, EffectStarted, RunFinished, TextDelta
from remit.ports import Finish, Text
from remit.testing import ScriptedProvider, call
from tests.shop import Gate, other_tasks

SCRIPT = [["Let me ", "look.", call("lookup"), call("lookup")], call("refund", cents=1), "Done."]


def assert_settled(run, events):
    assert [event for event in events if isinstance(event, RunFinished)] == [events[-1]]
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert all(request.revalidation != "waiting" for request in run.requests)
    started = [e.effect_id for e in events if isinstance(e, EffectStarted)]
    assert started == [e.effect_id for e in events if isinstance(e, EffectFinished)]


@pytest.mark.parametrize("how", ["token", "sink error"])
async def test_stopping_at_every_event_settles_and_can_be_resumed(runtime, shop, how):
    whole = []
    await runtime.run(agent := shop.free_agent(SCRIPT), "Go.", sink=whole.append)
    tasks = other_tasks()
    for stop_at in range(1, len(whole) - 1):
        token, events = CancelToken(), []
        shop.paid.clear()

        def sink(event, token=token, events=events, stop_at=stop_at):
            events.append(event)
            if event.seq == stop_at:
                token.cancel() if how == "token" else 1 / 0

        run = await runtime.run(agent, "Go.", sink=sink, cancel=token)
        assert run.status == ("cancelled" if how == "token" else "failed")
        assert_settled(run, events)
        assert other_tasks() == tasks
        run = await runtime.resume(agent, run.run_id)
        done = [e for e in run.effects if (e.action, e.status) == ("refund", "performed")]
        assert (run.output, len(shop.paid)) == ("Done.", len(done))


async def test_a_token_that_is_already_cancelled_calls_no_model(shop):
    (token := CancelToken()).cancel()
    events = []
    run = await shop.free_agent().run("Go.", cancel=token, sink=events.append)
    assert (run.status, run.usage.model_calls, len(events)) == ("cancelled", 0, 2)


async def test_redelivery_never_revives_a_cancelled_run(runtime, shop):
    (token := CancelToken()).cancel()
    await runtime.run(agent := shop.free_agent(), "Go.", run_id="job", cancel=token)
    assert ((await runtime.run(agent, "Go.", run_id="job")).status, shop.paid) == ("cancelled", [])
    assert (await runtime.resume(agent, "job")).status == "completed"


async def test_a_forced_cancel_leaves_an_async_write_in_doubt(runtime, shop):
    shop.after_paying, token = (gate := Gate()), CancelToken()
    agent = shop.free_agent([[call("refund", cents=1), call("refund", cents=2)], "Done."])
    running = asyncio.create_task(runtime.run(agent, "Go.", run_id="job", cancel=token))
    await gate.reached.wait()
    token.cancel()
    await asyncio.sleep(0.01)
    assert not running.done()
    token.cancel(force=True)
    assert (await runtime.cancel("job")).status == (await running).status == "in_doubt"
    await runtime.resolve((await running).in_doubt.id, performed=True, by="ops")
    await runtime.run(agent, "Go.", run_id="job")
    await runtime.resume(agent, "job")
    assert shop.paid == [1]


class SlowWrite:
    """A sync write, which nothing can stop."""

    def __init__(self):
        self.started, self.finished = threading.Event(), False

        @tool
        def write(ctx) -> str:
            self.started.set()
            while not ctx.cancel.cancelled:
                time.sleep(0.001)
            time.sleep(0.2)
            self.finished = True
            return "written"

        self.agent = Agent("slow", model=ScriptedProvider([call("write"), "."]), tools=[write])

    async def has_started(self):
        while not self.started.is_set():
            await asyncio.sleep(0.001)

    def check(self, events):
        run = events[-1].run
        assert self.finished
        assert (run.status, run.effects[0].result) == ("cancelled", "written")
        assert_settled(run, events)


async def test_task_cancel_waits_for_a_sync_write_and_then_reraises(runtime):
    slow, events = SlowWrite(), []
    task = asyncio.create_task(runtime.run(slow.agent, "Go.", sink=events.append))
    await slow.has_started()
    for _ in range(3):
        task.cancel()
        await asyncio.sleep(0)
    with pytest.raises(asyncio.CancelledError):
        await task
    slow.check(events)


async def test_asyncio_timeout_settles_first(runtime):
    slow, events = SlowWrite(), []
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as timeout:
            expire = asyncio.create_task(slow.has_started())
            expire.add_done_callback(lambda _: timeout.reschedule(0))
            await runtime.run(slow.agent, "Go.", sink=events.append)
    slow.check(events)


async def test_an_anyio_scope_settles_without_spinning(runtime):
    slow, events = SlowWrite(), []
    with anyio.CancelScope() as scope:
        expire = asyncio.get_running_loop().create_task(slow.has_started())
        expire.add_done_callback(lambda _: scope.cancel())
        try:
            await runtime.run(slow.agent, "Go.", sink=events.append)
        finally:
            cancellations = asyncio.current_task().cancelling()
    assert scope.cancelled_caught
    assert cancellations < 5
    slow.check(events)


async def test_a_token_works_from_another_thread(runtime):
    slow, events, token = SlowWrite(), [], CancelToken()
    thread = threading.Thread(target=lambda: slow.started.wait() and token.cancel())
    thread.start()
    await runtime.run(slow.agent, "Go.", sink=events.append, cancel=token)
    thread.join()
    slow.check(events)


async def test_leaving_a_stream_early_settles(runtime):
    slow, seen = SlowWrite(), []
    async with runtime.stream(slow.agent, "Go.", sink=seen.append):
        await slow.has_started()
    slow.check(seen)


async def test_closing_the_runtime_settles_its_runs_and_leaves_nothing(tmp_path):
    slow, events = SlowWrite(), []
    threads, tasks = set(threading.enumerate()), asyncio.all_tasks()
    async with Runtime(tmp_path / "j.db") as runtime:
        task = asyncio.create_task(runtime.run(slow.agent, "Go.", sink=events.append))
        await slow.has_started()
    await task
    slow.check(events)
    assert (set(threading.enumerate()), asyncio.all_tasks()) == (threads, tasks)


class Chatter:
    model = "chatter"
    sent = 0
    closed = False

    async def stream(self, request):
        try:
            for _ in range(5000):
                self.sent += 1
                yield Text("x")
            yield Finish()
        finally:
            self.closed = True


async def test_a_slow_consumer_slows_the_run_and_is_no_stall():
    agent = Agent("chatter", model=(model := Chatter()), limits=Limits(stall_seconds=0.2))
    async with Runtime().stream(agent, "Go.") as events:
        await asyncio.sleep(0.5)
        assert model.sent < 300
        deltas = [event async for event in events if isinstance(event, TextDelta)]
    assert (len(deltas), events.run.usage.model_calls) == (5000, 1)


async def test_settling_never_waits_for_the_consumer():
    async with Runtime().stream(Agent("chatter", model=(model := Chatter())), "Go.") as events:
        await anext(events)
    assert (events.run.status, model.closed) == ("cancelled", True)


@pytest.mark.parametrize("escape", [sys.exit, lambda: next(iter(()))])
async def test_no_exception_from_a_tool_escapes_the_run(escape):
    write = tool(lambda: escape(), name="write")
    run = await Agent("a", model=ScriptedProvider([call("write")]), tools=[write]).run("Go.")
    assert run.status == "in_doubt"


async def test_a_tool_that_raises_cancellation_itself_is_only_in_doubt():
    @tool
    async def write() -> None:
        raise asyncio.CancelledError

    run = await Agent("a", model=ScriptedProvider([call("write")]), tools=[write]).run("Go.")
    assert (run.status, run.in_doubt.reason) == ("in_doubt", "CancelledError")


async def test_the_time_limit_interrupts_a_model_that_hangs():
    class Silent:
        model = "silent"

        async def stream(self, request):
            await asyncio.Event().wait()
            yield Finish()

    for seconds in (0.1, 1, 10):  # A busy machine can use the time up before the model is called.
        run = await Agent("a", model=Silent(), limits=Limits(seconds=seconds)).run("Go.")
        if run.usage.model_calls:
            break
    assert (run.status, run.usage.model_calls, run.usage.input_tokens) == ("limit_reached", 1, None)
