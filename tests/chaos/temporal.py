"""A private Temporal server, and workers as processes."""

import asyncio
import os
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from tests.services import free_port, require

ROOT = Path(__file__).parents[2]


def temporal_program():
    places = os.pathsep.join([os.environ.get("PATH", ""), str(ROOT / ".tools/bin")])
    require(program := shutil.which("temporal", path=places), "Temporal's CLI is not installed")
    return program


@asynccontextmanager
async def temporal_server():
    """Yield the address of a server on 127.0.0.1."""
    port = free_port()
    # The SDK's own launcher gives up after 5 s, which a busy machine can need.
    words = ["server", "start-dev", "--headless", "--ip=127.0.0.1", f"--port={port}"]
    quiet = {"stdout": subprocess.PIPE, "env": environment("", "")}
    with subprocess.Popen([temporal_program(), *words, "--log-level=never"], **quiet) as server:
        try:
            assert await asyncio.to_thread(server.stdout.readline), "Temporal did not start"
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


def environment(address, journal):
    """Return variables that name this server and journal, and none of the developer's."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")}
    named = {"TEMPORAL_ADDRESS": address, "TEMPORAL_CONFIG_FILE": os.devnull}
    return kept | named | {"REMIT_JOURNAL": str(journal)}


def start_worker(address, journal, *words, **options):
    command = [sys.executable, "-m", "remit", "worker", *words]
    return subprocess.Popen(command, cwd=ROOT, env=environment(address, journal), **options)
