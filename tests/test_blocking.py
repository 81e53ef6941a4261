import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from remit import Agent, BlockingRuntime, CancelToken, Runtime, UsageError, blocking
from remit.events import RunFinished, TextDelta
from tests.shop import Shop
from tests.test_runtime import HELLO, python


async def test_the_blocking_api_works_inside_a_running_loop_and_leaves_no_thread():
    threads = set(threading.enumerate())
    assert HELLO.run_sync("Hi.").output == "Hello."
    assert set(threading.enumerate()) == threads


def test_a_journal_in_place_of_a_runtime_is_refused():
    with pytest.raises(UsageError, match="wraps a Runtime"):
        BlockingRuntime("remit.db")


def test_a_blocking_runtime_serves_many_threads_and_streams(tmp_path):
    shop = Shop()
    with BlockingRuntime(Runtime(tmp_path / "j")) as runtime, ThreadPoolExecutor(4) as pool:
        run = runtime.run(shop.agent(), "Go.", case="c")
        runtime.approve(runtime.pending()[0].id, by="finance")
        runs = pool.map(lambda _: runtime.resume(shop.agent(), run.run_id), range(4))
        assert ([run.output for run in runs], shop.paid) == (["Refunded."] * 4, [500])
        with runtime.stream(HELLO, "Hi.") as events:
            *rest, last = events
    assert [event.text for event in rest if isinstance(event, TextDelta)] == ["Hel", "lo."]
    assert isinstance(last, RunFinished)


@pytest.mark.posix
def test_ctrl_c_cancels_a_blocking_run_and_waits_for_its_write():
    code = """
import os, signal, time
from remit import Agent, tool
from remit.testing import ScriptedProvider, call
@tool
def write(ctx) -> None:
    os.kill(os.getpid(), signal.SIGINT)
    while not ctx.cancel.cancelled:
        time.sleep(0.01)
    print("written")
signal.signal(signal.SIGINT, signal.default_int_handler)
sink = lambda event: hasattr(event, "run") and print(event.run.status)
Agent("a", model=ScriptedProvider([call("write"), "."]), tools=[write]).run_sync("", sink=sink)
"""
    done = python(code)
    assert (done.stdout, done.returncode) == ("written\ncancelled\n", -signal.SIGINT)


WRITE = """
import asyncio, os, signal, sys
from remit import Agent, BlockingRuntime, CancelToken, tool
from remit.testing import ScriptedProvider, call
signal.signal(signal.SIGINT, signal.default_int_handler), signal.alarm(120)
signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
token = CancelToken()
@tool
async def write(ctx) -> None:
    for name in sys.argv[1:]:
        token.cancel() if name == "token" else os.kill(os.getpid(), signal.Signals[name])
        while not ctx.cancel.cancelled:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.05)
    await asyncio.sleep(120 if sys.argv.count("SIGINT") == 2 else 0.2)
    print("written")
agent = Agent("a", model=ScriptedProvider([call("write"), "."]), tools=[write])
options = {"cancel": token, "sink": lambda event: hasattr(event, "run") and print(event.run.status)}
"""
CALLS = {
    "run": 'agent.run_sync("", **options)',
    "stream": 'with BlockingRuntime() as r, r.stream(agent, "", **options) as events: [*events]',
}


@pytest.mark.parametrize("how", CALLS)
@pytest.mark.parametrize(
    ("interruptions", "said", "code"),
    [
        (["SIGINT"], ["written", "cancelled"], -signal.SIGINT),
        (["SIGINT", "SIGINT"], ["in_doubt"], -signal.SIGINT),
        (["token", "SIGINT"], ["written", "cancelled"], -signal.SIGINT),
        (["SIGTERM", "SIGTERM"], ["written", "cancelled"], 3),
    ],
)
@pytest.mark.posix
def test_only_a_second_ctrl_c_cuts_off_an_async_write(how, interruptions, said, code):
    done = python(WRITE + CALLS[how], *interruptions)
    assert (done.stdout.split(), done.returncode) == (said, code)


def test_a_signal_just_as_the_call_is_sent_cancels_it_and_waits_for_its_write(monkeypatch):
    shop, events, writing = Shop(), [], threading.Event()

    async def linger():
        writing.set()
        await asyncio.sleep(0.05)

    def send_and_be_interrupted(thread, callback):
        monkeypatch.undo()
        thread._soon(callback)
        writing.wait()
        raise KeyboardInterrupt

    shop.after_paying = linger
    with BlockingRuntime() as runtime:
        monkeypatch.setattr(blocking._LoopThread, "_soon", send_and_be_interrupted)
        with pytest.raises(KeyboardInterrupt):
            runtime.run(shop.free_agent(), "Go.", sink=events.append)
        assert [one.status for one in events[-1].run.effects] == ["performed"]
    assert shop.paid == [500]


@pytest.mark.posix
def test_a_signal_at_any_moment_of_a_call_hangs_nothing():
    code = """
import faulthandler, random, signal
from remit import BlockingRuntime
faulthandler.dump_traceback_later(60, exit=True)
delays, armed, interrupted = random.Random(0), False, 0
def interrupt(*_):
    if armed:
        raise KeyboardInterrupt
signal.signal(signal.SIGALRM, interrupt)
with BlockingRuntime() as runtime:
    for _ in range(5000):
        try:
            armed = True
            signal.setitimer(signal.ITIMER_REAL, delays.uniform(1e-6, 150e-6))
            runtime.halts()
            armed = False
        except KeyboardInterrupt:
            armed, interrupted = False, interrupted + 1
        signal.setitimer(signal.ITIMER_REAL, 0)
    print(runtime.halts(), interrupted > 0)
"""
    assert python(code).stdout == "[] True\n"


def test_a_wrong_argument_raises_and_the_runtime_goes_on():
    with BlockingRuntime() as runtime:
        with pytest.raises(TypeError, match="by"):
            runtime.approve("approval_1")
        with pytest.raises(UsageError, match="CancelToken"):
            runtime.run(HELLO, "Hi.", cancel=threading.Event())
        assert runtime.run(HELLO, "Hi.").output == "Hello."


def test_an_exit_in_one_run_reaches_its_caller_and_spares_the_runtime():
    class Leaving:
        async def propose(self, step):
            raise SystemExit(3)

    with BlockingRuntime() as runtime:
        with pytest.raises(SystemExit, match="3"):
            runtime.run(Agent("a", proposer=Leaving()), "Go.")
        assert runtime.run(HELLO, "Hi.").output == "Hello."


def test_the_hosts_token_is_followed():
    (token := CancelToken()).cancel()
    with BlockingRuntime() as runtime:
        assert runtime.run(HELLO, "Hi.", cancel=token).status == "cancelled"


def test_blocks_nest_and_the_last_one_closes_it():
    with BlockingRuntime() as runtime:
        with runtime:
            runtime.run(HELLO, "Hi.")
        assert runtime.run(HELLO, "Hi.").output == "Hello."
    with pytest.raises(UsageError, match="Use it in a block"):
        runtime.run(HELLO, "Hi.")


def test_a_waiting_run_can_be_resumed_as_a_stream():
    with BlockingRuntime(Runtime("memory:")) as runtime:
        run = runtime.run(agent := Shop().agent(), "Go.", case="c")
        runtime.approve(run.pending[0].id, by="finance")
        with runtime.stream_resume(agent, run.run_id) as events:
            assert [*events][-1].run.output == "Refunded."


@pytest.mark.posix
def test_a_child_of_an_open_one_is_refused_at_once_and_can_leave_the_block(tmp_path):
    code = """
import os, signal, sys
from remit import BlockingRuntime, Runtime, UsageError
from tests.shop import Shop
with BlockingRuntime(Runtime(sys.argv[1])) as runtime:
    runtime.run(Shop().free_agent(), "Go.")
    if os.fork():
        print(os.wait()[1])
    signal.alarm(120)
    try:
        print(runtime.run(Shop().free_agent(), "Go.").status)
    except UsageError as error:
        print(error)
"""
    refusal, *rest = python(code, tmp_path / "j").stdout.splitlines()
    assert "open when the process forked" in refusal
    assert rest == ["0", "completed"]
