"""One run with a model stream, a shell command, an MCP call and two children, stopped anywhere."""

import asyncio
import gc
import os
import sys
import threading
import uuid
from contextlib import suppress
from functools import partial

import anyio
import pytest

from remit import Agent, CancelToken, Child, Runtime
from remit.events import ChildFinished, ChildStarted, EffectFinished, EffectStarted, RunFinished
from remit.providers import OpenAIChat
from remit.tools import MCP, Shell
from tests.model_server import ModelServer, Say, call
from tests.sandboxes.confinement import require_bubblewrap
from tests.services import processes
from tests.tools.servers import HERE

STRIDE = int(os.environ.get("CANCEL_STRIDE", "4"))
"""A token stops the run at every event, and each other way at every fourth. 1 tries them all."""


class Tree:
    def __init__(self, directory):
        self.mark = uuid.uuid4().hex
        (root := directory / "root").mkdir()
        command = f"setsid sh -c 'sleep 600; : {self.mark}' & echo started"
        self.scripts = {
            "root": [
                Say("Starting.", [call("worker", task="Run it."), call("talker", task="Ask.")]),
                call("children_wait", children=[1]),
                "All done.",
            ],
            "worker": [call("shell_run", command=command), "Ran."],
            "talker": [call("s_echo", text="hello"), "Asked."],
        }
        server = [sys.executable, "-I", "-S", HERE / "plain.py", directory / self.mark]
        self.tools = [Shell(root), MCP("s", command=server, reads=["echo"])]

    def reply(self, request):
        body = request.json
        turns = sum(message["role"] == "assistant" for message in body["messages"])
        return self.scripts[body["model"]][turns]

    def agent(self, url):
        def member(name, *tools):
            return Agent(name, model=OpenAIChat(name, base_url=url), tools=tools)

        worker = Child(member("worker", "shell.run"), background=True)
        return member("root", *self.tools, worker, member("talker", "s.echo"))

    def processes(self):
        return processes(self.mark)


async def by_token(runtime, agent, watch):
    token = CancelToken()
    await runtime.run(agent, "Go.", sink=watch(token.cancel), cancel=token)


async def by_task(runtime, agent, watch):
    task = asyncio.create_task(runtime.run(agent, "Go.", sink=watch(lambda: task.cancel())))
    await asyncio.gather(task, return_exceptions=True)


async def by_timeout(runtime, agent, watch):
    with suppress(TimeoutError):
        async with asyncio.timeout(None) as timeout:
            await runtime.run(agent, "Go.", sink=watch(lambda: timeout.reschedule(0)))


async def by_anyio(runtime, agent, watch):
    with anyio.CancelScope() as scope:
        await runtime.run(agent, "Go.", sink=watch(scope.cancel))


async def by_leaving(runtime, agent, watch):
    stop = []
    async with runtime.stream(agent, "Go.", sink=watch(lambda: stop.append(1))) as events:
        async for _ in events:
            if stop:
                break


WAYS = [by_token, by_task, by_timeout, by_anyio, by_leaving]


def watch(events, stop_at, stop):
    def sink(event):
        events.append(event)
        if event.seq == stop_at:
            stop()

    return sink


def held():
    threads = {one for one in threading.enumerate() if one.name.startswith("remit")}
    return asyncio.all_tasks(), threads


@pytest.mark.timeout(600)
@pytest.mark.parametrize("way", WAYS)
async def test_it_settles_and_leaves_nothing(way, tmp_path):
    require_bubblewrap()
    tree, before, endings = Tree(tmp_path), held(), set()
    stop_at, stride = (1, 1) if way is by_token else (1 + WAYS.index(way) % STRIDE, STRIDE)
    with ModelServer(tree.reply) as server:
        agent = tree.agent(server.base_url)
        while "completed" not in endings:
            events = []

            await way(Runtime(tmp_path / "journal.db"), agent, partial(watch, events, stop_at))
            kinds, run = [type(event) for event in events], events[-1].run
            assert kinds.count(RunFinished) == 1
            assert kinds.count(ChildStarted) == kinds.count(ChildFinished) == len(run.children)
            assert kinds.count(EffectStarted) == kinds.count(EffectFinished)
            for one in (run, *run.children.values()):
                assert one.status in ("cancelled", "completed"), one.reason
                assert all(request.revalidation != "waiting" for request in one.requests)
            assert (tree.processes(), held()) == ([], before)
            gc.collect()  # A socket that was left open would warn here, and warnings are errors.
            endings.add(run.status)
            stop_at += stride
    assert endings == {"cancelled", "completed"}
    assert len(events) > 30
