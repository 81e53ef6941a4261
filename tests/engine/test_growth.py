"""Work is counted in records, and in what the engine builds from them. Nothing here is timed."""

import asyncio
import gc
import tracemalloc

import pytest

from remit import Agent, Limits, Rule, Rulebook, Runtime, audit, tool
from remit.core import reports
from remit.core.journal.state import CaseState
from remit.engine.ledger import CONFIRMED_RECORDS
from remit.journals.memory import MemoryJournal
from remit.ports import ProviderError
from remit.providers import OpenAIChat
from remit.testing import ScriptedProvider, call
from tests.engine.journals import Intercepted
from tests.model_server import ModelServer
from tests.shop import answers


class Counting(Intercepted):
    records = 0

    async def around(self, name, given, proceed):
        answer = await proceed()
        self.records += len(answer) if name == "read" else 0
        return answer


@tool
async def write(size: int = 1) -> str:
    return "x" * size


def writer(*script, **options):
    return Agent("a", model=ScriptedProvider([*script, "Done."]), tools=[write], **options)


async def test_a_cycle_of_approval_reads_and_describes_only_what_is_new(monkeypatch):
    described, describe = [], reports.request_of
    monkeypatch.setattr(reports, "request_of", lambda *of: described.append(1) or describe(*of))
    rules, cycles = Rulebook({"write": Rule(needs="x")}), 40
    agent = writer(*[call("write")] * cycles, rules=rules, limits=Limits(steps=100))
    async with Runtime(journal := Counting()) as runtime:
        run = await runtime.run(agent, "Go.")
        while run.pending:
            await runtime.approve(run.pending[0].id, by="boss")
            run = await runtime.resume(agent, run.run_id)
    assert (len(run.effects), journal.records) == (cycles, 0)
    assert len(described) <= 2 * cycles


class Asker:
    async def propose(self, step):
        return await step.model.ask("Well?")


@pytest.mark.parametrize("opener", ["the run", "a proposer", "a tool"])
async def test_a_connection_that_outlasts_its_run_does_not_keep_the_run(opener):
    @tool
    async def ask(ctx) -> str:
        return (await ctx.model.using(model).ask("Well?")).text

    with ModelServer(["Hi"]) as server:
        model = OpenAIChat("m", base_url=server.base_url, api_key="k")
        agent = {
            "the run": Agent("a", model=model),
            "a proposer": Agent("a", model=model, proposer=Asker()),
            "a tool": Agent("a", model=ScriptedProvider([call("ask"), "Hi"]), tools=[ask]),
        }[opener]
        async with Runtime() as runtime:
            run = await runtime.run(agent, "Go.")
            await asyncio.sleep(0)
            gc.collect()
            cases = [one.case_id for one in gc.get_objects() if type(one) is CaseState]
    assert (run.output, run.case_id in cases) == ("Hi", False)


async def test_runs_outside_a_block_do_not_read_their_case_again():
    runtime, agent = Runtime(journal := Counting()), writer(call("write"))
    for _ in range(40):
        await runtime.run(agent, "Go.", case="c")
    assert journal.records <= 40 * CONFIRMED_RECORDS


async def test_a_kept_case_learns_what_happened_while_the_runtime_was_closed():
    runtime = Runtime(journal := Intercepted())
    agent = writer(call("write"), rules=Rulebook({"write": Rule(once=True)}))
    await runtime.run(writer(), "Go.", case="c")
    await Runtime(journal).run(agent, "Go.", case="c")
    assert not (await runtime.run(agent, "Go.", case="c")).effects

    journal.journal = MemoryJournal()
    assert (await runtime.run(agent, "Go.", case="c")).effects

    await audit.forget(journal, "c", by="ops")
    await runtime.run(agent, "Go.", case="c")
    assert "forgotten" in answers(agent)[0]


async def test_failed_turns_of_a_conversation_share_its_history():
    agent = writer(ProviderError("It is down.", billed=False))
    async with Runtime(journal := Counting()) as runtime:
        for _ in range(30):
            run = await runtime.run(agent, "Hello?", session="s")
    assert (run.status, journal.records) == ("failed", 0)
    case = await audit.load_case(journal, run.case_id)
    assert len({id(one.history) for one in case.runs.values()}) == 1


@pytest.mark.parametrize("size", [100_000, 600_000])
async def test_finished_cases_are_kept_up_to_a_size(tmp_path, monkeypatch, size):
    monkeypatch.setattr("remit.engine.shelf.MAX_BYTES", 500_000)
    agent = writer(call("write", size=size))
    async with Runtime(tmp_path / "remit.db") as runtime:
        await runtime.run(agent, "Go.")
        tracemalloc.start()
        try:
            for number in range(30):
                await runtime.run(agent, "Go.", case=f"c{number}")
            gc.collect()
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert held < 2_500_000
