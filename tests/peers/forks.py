"""Runs in the peers' environment. It imports one example, and gives each job a process of its own.

A line of input is a list of jobs to run at once. The line in answer has what became of each.
"""

import asyncio
import importlib
import json
import os
import signal
import sys
from functools import partial
from pathlib import Path

from remit import Agent, Rule, Rulebook, Runtime, tool

sys.path.insert(0, str(Path(__file__).parents[2] / "examples/peers"))
example, shop = map(importlib.import_module, (sys.argv[1], "shop"))


async def advance(saved, rule, kill=None):
    def die(moment):
        if kill == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    @tool
    async def refund(cents: int) -> str:
        """Refund this order."""
        with Path("ledger").open("a") as ledger:
            ledger.write(f"{cents}\n")
        die("after the effect")
        return "paid"

    rules = Rulebook({"lookup": Rule(), "refund": Rule(**rule)})
    desk = Agent("desk", tools=[shop.lookup, refund], rules=rules)
    async with Runtime("remit.db") as runtime:

        async def gate(action, arguments, key):
            propose = partial(runtime.propose, desk, case="order-17", principal="support")
            reply = await propose(action, arguments, key=key)
            if (action, reply.status) == ("refund", "performed"):
                die("after the record")
            return reply

        return await example.advance(gate, Path(saved))


def fork(folder, **job):
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        os.chdir(folder)
        os.write(writing, json.dumps(asyncio.run(advance(**job))).encode())
        os._exit(0)
    os.close(writing)
    return pid, reading


def outcome(pid, reading):
    with os.fdopen(reading) as pipe:
        answer = pipe.read()
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return {0: lambda: json.loads(answer), -signal.SIGKILL: lambda: "killed"}[code]()


for line in sys.stdin:
    started = [fork(**job) for job in json.loads(line)]
    print(json.dumps([outcome(*one) for one in started]), flush=True)
