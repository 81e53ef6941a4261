import signal
import subprocess
import sys

import pytest

from remit import Agent, Refused, Rule, Rulebook, Runtime, UsageError, tool
from remit.proposers import Fixed, Judgement, Repeat, Workflow
from remit.rules import fresh, result
from remit.testing import call
from tests.shop import Shop

LOOK = Fixed("look", "lookup", outputs={"cents": int, "refundable": bool})
PAY = Fixed(
    "pay", "refund", {"cents": result("look.cents")}, when=result("look.refundable").eq(True)
)


def follow(shop, *steps, script=(), answer="Done.", **options):
    return shop.free_agent(script, proposer=Workflow(steps, answer), **options)


@pytest.mark.parametrize(("refundable", "paid"), [(True, [500]), (False, [])])
async def test_fixed_steps_use_earlier_outputs_and_no_model(refundable, paid):
    (shop := Shop()).refundable = refundable
    run = await follow(shop, LOOK, PAY, answer={"due": result("look.cents")}).run("Go.")
    assert (run.output, shop.paid, run.usage.model_calls) == ('{"due":500}', paid, 0)


async def test_a_judgement_is_held_to_its_list():
    decide = Judgement("decide", ["note", "lookup"], "Leave a note.")
    after = Fixed("after", "refund", {"cents": 1}, when=result("decide.action").eq("note"))
    run = await follow(shop := Shop(), decide, after, script=[call("refund", cents=9)]).run("Go.")
    assert (run.status, run.usage.model_calls, shop.paid) == ("blocked", 3, [])
    agent = follow(shop, LOOK, decide, after, script=[call("note")])
    assert ((await agent.run("Go.")).status, shop.paid) == ("completed", [1])
    request = agent.definition.providers[0].last_request
    assert [spec.name for spec in request.tools] == ["lookup", "note"]
    assert '"look":{"cents":500,"refundable":true}' in request.history[0].text


async def test_an_output_of_the_wrong_type_stops_the_workflow():
    look = Fixed("look", "lookup", outputs={"cents": str, "refundable": bool})
    run = await follow(shop := Shop(), look, PAY).run("Go.")
    assert (run.status, shop.paid) == ("blocked", [])
    assert 'gave no usable "cents": Expected `str`, got `int`' in run.reason


@pytest.mark.parametrize(("at_most", "status", "edits"), [(5, "completed", 3), (2, "blocked", 2)])
async def test_repeats_are_bounded(at_most, status, edits):
    done = []
    edit = tool(lambda: done.append(1), name="edit")
    test = tool(lambda: len(done) == 3, name="test", effect="read")
    again = Repeat(until=result("test").eq(True), at_most=at_most, back_to="edit")
    steps = [Fixed("edit", "edit"), Fixed("test", "test", outputs={"": bool}, repeat=again)]
    run = await Agent("fixer", proposer=Workflow(steps), tools=[edit, test]).run("Go.")
    assert (run.status, len(done)) == (status, edits)


async def test_a_refused_step_is_tried_again_and_a_denied_one_is_not():
    shop, runtime, tries = Shop(), Runtime("memory:"), []

    @tool
    def note() -> None:
        tries.append(1)
        if len(tries) < 2:
            raise Refused("busy")

    shop.note = note
    rules = Rulebook({"refund": Rule(needs="pay"), "note": Rule()})
    agent = follow(shop, Fixed("note", "note"), LOOK, PAY, rules=rules)
    run = await runtime.run(agent, "Go.")
    await runtime.deny(run.pending[0].id, by="finance", reason="No.")
    run = await runtime.resume(agent, run.run_id)
    assert (run.status, len(tries), shop.paid) == ("blocked", 2, [])
    assert "denied by finance: No." in run.reason


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        ([], "1 to 1000 steps"),
        ([LOOK, LOOK], "a name of its own"),
        ([PAY, LOOK], "which is no earlier output"),
        ([LOOK, Fixed("pay", "refund", {"cents": result("look.cent")})], 'mean "look.cents"'),
        ([Fixed("pay", "refnud")], 'did you mean "refund"'),
        ([Fixed("pay", "refund", when=fresh("typo"))], "no rule proves"),
        ([Fixed("a", "note", repeat=Repeat(until=fresh("x"), at_most=1, back_to="b"))], "earlier"),
    ],
)
def test_mistakes_are_found_before_anything_runs(steps, fault):
    with pytest.raises(UsageError, match=fault):
        follow(Shop(), *steps)


PROGRAM = """
import asyncio, os, sys
from remit import Agent, Runtime, tool
from remit.ports import Tokens
from remit.proposers import Fixed, Judgement, Workflow
from remit.testing import ScriptedProvider, call, turn

@tool
def log(word: str) -> None:
    print(word, flush=True)

def sink(event):
    if sys.argv[1] == "die" and type(event).__name__ == "StepStarted" and event.step == 3:
        os.kill(os.getpid(), 9)

steps = [Fixed("open", "log", {"word": "one"}), Judgement("decide", ["log"]),
         Fixed("close", "log", {"word": "three"})]
model = ScriptedProvider([turn(call("log", word="two"), usage=Tokens(70, 7))])
agent = Agent("flow", model=model, proposer=Workflow(steps), tools=[log])
run = asyncio.run(Runtime("j.db").run(agent, "Go.", run_id="job", sink=sink))
print(run.status, [(s.label, s.input_tokens) for s in run.usage.steps])
"""


def test_a_killed_workflow_resumes_in_a_new_process(tmp_path):
    first, second = (
        subprocess.run(
            [sys.executable, "-c", PROGRAM, mode], cwd=tmp_path, capture_output=True, text=True
        )
        for mode in ("die", "live")
    )
    assert (first.returncode, first.stdout) == (-signal.SIGKILL, "one\ntwo\n")
    assert (
        second.stdout == "three\ncompleted [('open', 0), ('decide', 70), ('close', 0), (None, 0)]\n"
    )
