"""On PostgreSQL an owner can lose its lock and live on. Here one is frozen just before a write."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

from remit import Runtime
from tests.chaos import orders
from tests.chaos.temporal import ROOT
from tests.postgres import postgres_url, sql  # noqa: F401

OWNER = """
import asyncio, json, os, signal, sys
from remit import Runtime
from remit.events import EffectStarted
from tests.chaos import orders

def freeze(event):
    if isinstance(event, EffectStarted):
        print(event.action, flush=True)
        if event.action == "ship":
            os.kill(os.getpid(), signal.SIGSTOP)

runtime, job = Runtime(sys.argv[1]), json.loads(sys.argv[2])
print(asyncio.run(runtime.run(orders.agent, **job, sink=freeze)).status)
"""
CUT = """
    SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = 'stale'
"""


@contextmanager
def stale_owner(url, job):
    command = [sys.executable, "-c", OWNER, f"{url}?application_name=stale", json.dumps(job)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as owner:
        try:
            os.waitpid(owner.pid, os.WUNTRACED)
            assert sql(url, CUT)
            yield owner
        finally:
            owner.kill()


async def wake(owner):
    """Return the effects that it started, and then how its call ended."""
    owner.send_signal(signal.SIGCONT)
    return (await asyncio.to_thread(owner.communicate))[0].split()


async def test_not_found_does_not_count_and_it_records_only_its_outcome(postgres_url, tmp_path):  # noqa: F811
    job = orders.job(tmp_path, "order")
    async with Runtime(postgres_url) as runtime:
        await orders.attend(runtime, await runtime.run(orders.agent, **job))
        with stale_owner(postgres_url, job) as owner:
            for _ in range(2):  # The reconciler finds nothing, and is not believed.
                run = await runtime.resume(orders.agent, "order")
                assert (run.status, run.in_doubt.action) == ("in_doubt", "ship")
            before = len(await runtime.journal.read("order"))
            assert await wake(owner) == ["charge", "ship", "in_doubt"]
        assert [one.kind for one in await runtime.journal.read("order", before)] == ["Outcome"]
        run = await runtime.resume(orders.agent, "order")
    assert +orders.judge(run) == {"runs": 1, "effects": 4}


async def test_it_starts_nothing_more_once_another_has_finished_the_run(postgres_url, tmp_path):  # noqa: F811
    job = orders.job(tmp_path, "order")
    async with Runtime(postgres_url) as runtime:
        await orders.attend(runtime, await runtime.run(orders.agent, **job))
        with stale_owner(postgres_url, job) as owner:
            await orders.attend(runtime, await runtime.resume(orders.agent, "order"))
            await runtime.resume(orders.agent, "order")
            before = len(await runtime.journal.read("order"))
            assert await wake(owner) == ["charge", "ship", "completed"]
        assert not await runtime.journal.read("order", before)
        assert +orders.judge(await runtime.show("order")) == {"runs": 1, "effects": 4}
