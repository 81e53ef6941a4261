"""Servers for the MCP and connector tests, and a short way to run an agent against them."""

import asyncio
import socket
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web

from remit import Agent, Runtime
from remit.testing import ScriptedProvider
from tests.services import require

HERE = Path(__file__).parent


def installed(path):
    program = HERE.parents[2] / ".tools" / path
    require(program.exists(), f"{path} is missing. Run .ci/install-tool-servers.")
    return program


def agent(tool, *calls, **options):
    return Agent("tester", model=ScriptedProvider([*calls, "Done."]), tools=[tool], **options)


async def play(tool, *calls, **options):
    return await Runtime().run(agent(tool, *calls), "Go.", **options)


async def effect_of(tool, call, **options):
    run = await play(tool, call, **options)
    assert run.effects, (run.reason, run.requests)
    return run.effects[0]


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


def closed_port():
    """Return a socket that holds a port, and takes no connection on it."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held


@asynccontextmanager
async def serving(handler, tls=None):
    """Serve every request with `handler`, and yield the port."""
    runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    try:
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
