import asyncio
import gc
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from remit import Agent, Attachment, BlockingRuntime, Limits, Runtime, UsageError, tool
from remit.events import RunFinished, TextDelta
from remit.providers import Anthropic, OpenAIChat, OpenAIResponses
from remit.testing import ScriptedProvider
from tests import model_server
from tests.shop import Shop

HELLO = Agent("greeter", model=ScriptedProvider([["Hel", "lo."]]))


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


def test_the_smallest_program(monkeypatch):
    with model_server.ModelServer(["Hello."]) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "test-key")
        code = (
            "from remit import Agent\nprint(Agent('a', model='anthropic:m').run_sync('Hi').output)"
        )
        done = python(f"import warnings; warnings.simplefilter('error')\n{code}")
    assert (done.stdout, done.stderr) == ("Hello.\n", "")


@pytest.mark.parametrize("wire", [OpenAIChat, OpenAIResponses, Anthropic])
async def test_a_governed_run_over_http_leaks_no_credential_or_connection(wire, tmp_path):
    key, shop, events = "sk-not-a-real-key-0123456789", Shop(), []
    echo = model_server.error(500, f"bad key {key}", headers={"Retry-After": "0"})
    script = [echo, model_server.call("refund", cents=5), "Refunded."]
    with model_server.ModelServer(script) as server:
        url = server.url if wire is Anthropic else server.base_url
        agent = Agent("a", model=wire("m", base_url=url, api_key=key), tools=[shop.refund])
        run = await Runtime(tmp_path / "j").run(agent, "Go.", sink=events.append)
        gc.collect()  # An unclosed connection would warn here, and warnings are errors.
    assert (run.output, shop.paid, run.usage.model_calls) == ("Refunded.", [5], 3)
    assert (run.usage.input_tokens, run.usage.output_tokens) == (20, 10)
    assert key not in repr(events)
    assert key.encode() not in (tmp_path / "j").read_bytes() + server.requests[-1].body


def test_importing_does_nothing_and_loads_little():
    code = """
import sys, threading, remit
assert "asyncio" not in sys.modules
from remit import *
import remit.providers, remit.tools, remit.rules, remit.events, remit.testing
heavy = {"aiohttp", "pydantic", "sqlite3", "click", "rich", "opentelemetry", "mcp", "ruamel"}
assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
assert threading.active_count() == 1
"""
    assert python(code).stderr == ""


async def test_the_blocking_api_works_inside_a_running_loop_and_leaves_no_thread():
    threads = set(threading.enumerate())
    assert HELLO.run_sync("Hi.").output == "Hello."
    assert set(threading.enumerate()) == threads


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


async def test_what_must_outlive_a_call_needs_a_named_journal():
    with pytest.raises(UsageError, match="needs a journal"):
        await Runtime().run(HELLO, "Hi.", run_id="job")
    with pytest.raises(UsageError, match="needs a journal"):
        await Runtime().run(Shop().agent(), "Hi.", case="c")


async def test_the_default_journal_lets_go_of_what_nobody_named():
    runtime = Runtime()
    await runtime.run(HELLO, "Hi.")
    kept = [await runtime.run(HELLO, "Hi.", **name) for name in ({"case": "c"}, {"session": "s"})]
    assert {run.run_id for run in await runtime.journal.runs()} == {run.run_id for run in kept}


@pytest.mark.parametrize(
    ("options", "error", "why"),
    [
        ({"cse": "c"}, TypeError, 'did you mean "case"'),
        ({"case": ""}, UsageError, "printable"),
        ({"case": 17}, UsageError, "printable"),
        ({"principal": "a\nb"}, UsageError, "printable"),
        ({"context": {"when": object()}}, UsageError, "cannot be stored"),
        ({"sink": asyncio.sleep}, UsageError, "plain function"),
        ({"cancel": threading.Event()}, UsageError, "CancelToken"),
        ({"inputs": {"risk": "low"}}, UsageError, 'no input "risk"'),
        ({"limits": Limits(task_bytes=2)}, UsageError, "task_bytes"),
        ({"limits": Limits(per_action={"nope": 1})}, UsageError, "no such tool"),
        ({"attachments": ["missing.png"]}, UsageError, "cannot be read"),
        ({"attachments": [Attachment("text/html", b"")]}, UsageError, "cannot be attached"),
    ],
)
async def test_misuse_raises_and_names_the_cause(options, error, why):
    with pytest.raises(error, match=why):
        await Runtime().run(HELLO, "Hello.", **options)
    with pytest.raises(error, match=why):
        async with Runtime().stream(HELLO, "Hello.", **options):
            pytest.fail("it started")


@pytest.mark.parametrize(
    "limit",
    [
        {"steps": -1},
        {"steps": None},
        {"steps": "5"},
        {"seconds": float("nan")},
        {"cost_usd": "$1"},
        {"cost_usd": "nan"},
    ],
)
def test_a_limit_that_makes_no_sense_is_refused(limit):
    with pytest.raises(UsageError, match=next(iter(limit))):
        Limits(**limit)


async def test_attachments_are_stored_and_reach_the_model_after_a_resume(tmp_path):
    (photo := tmp_path / "Parcel.PNG").write_bytes(b"\x89PNG")
    run_id = await Runtime(tmp_path / "j").enqueue(HELLO, "Look.", attachments=[photo])
    await Runtime(tmp_path / "j").resume(HELLO, run_id)
    [sent] = HELLO.definition.providers[0].last_request.history[0].attachments
    assert sent == Attachment("image/png", b"\x89PNG", "Parcel.PNG")


async def test_a_script_can_insist_on_being_finished():
    await Agent("a", model=(model := ScriptedProvider(["One.", "Two."]))).run("Hi.")
    with pytest.raises(AssertionError, match=r"never played: \[2\]"):
        model.assert_finished()


async def test_a_run_keeps_its_output_on_the_way_to_another_process():
    assert pickle.loads(pickle.dumps(await HELLO.run("Hello."))).output == "Hello."


@pytest.mark.parametrize(
    ("build", "why"),
    [
        (lambda: Agent("a", tools=Shop().lookup), "tools= takes a list"),
        (lambda: Agent("a", tools="lookup"), "tools= takes a list"),
        (lambda: Agent("a", instructions=["Be brief."]), "instructions= takes a str"),
        (lambda: OpenAIChat(None), "name of a model"),
        (lambda: tool(Shop.agent), r"tool\(instance.agent\)"),
    ],
)
def test_a_slip_in_building_an_agent_is_named(build, why):
    with pytest.raises(UsageError, match=why):
        build()


async def test_nothing_is_held_for_a_completed_run_that_named_no_case():
    class Deps:
        pass

    # A loop keeps a cancelled timer for as long as an earlier one is pending.
    timer = asyncio.get_running_loop().call_later(100, int)
    held = weakref.ref(deps := Deps())
    gc.disable()
    try:
        async with Runtime() as runtime:
            await runtime.run(HELLO, "Hi.", deps=deps)
            del deps
            await asyncio.sleep(0)
            assert held() is None
            assert (await runtime.journal.cases("", 1), await runtime.journal.runs()) == ([], [])
    finally:
        gc.enable()
        timer.cancel()
