"""What the commands say of a run is what a resume would find."""

import asyncio
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from remit import Agent, Rule, Rulebook, Runtime, tool
from remit.rules import Allowance
from remit.testing import FakeClock, ScriptedProvider, call
from tests.hosts.cli.terminal import paste, remit
from tests.hosts.cli.test_allowances import fill, words

SMALL = '{"order_id": "Z", "cents": 1}'
DOUBT = "No write can start until refund, which is in doubt, is settled."
KILLED = """
import asyncio, os, sys
from remit import Agent, Runtime, tool
from remit.testing import ScriptedProvider, call

@tool
def refund() -> str:
    os._exit(9)

agent = Agent("desk", model=ScriptedProvider([call("refund")]), tools=[refund])
asyncio.run(Runtime(sys.argv[1]).run(agent, "Go.", run_id="killed", case="c"))
"""
RULES = Rulebook(
    {
        "refund": Rule(
            needs="pay",
            unless="arg(cents) <= 250",
            once="refund:{order_id}",
            draws={"daily": "arg(cents)"},
        ),
    },
    allowances={"daily": Allowance(limit=500, within=timedelta(days=1))},
)
RIVALS = [
    (("A", 10), "It may happen only once for refund:A"),
    (("B", 250), "It draws 300, and 250 is left."),
]
"""Refunds that leave no way for one of 300 on order A, and why."""


@tool(effect="read")
def get_order() -> str:
    """Fetch the order."""
    return "delivered"


@tool
def refund(order_id: str, cents: int) -> str:
    """Refund an order."""
    if order_id == "dropped":
        raise ConnectionError("The line dropped.")
    return "paid"


def desk(order_id="A", cents=300):
    model = ScriptedProvider([call("refund", order_id=order_id, cents=cents), "Done."])
    return Agent("desk", model=model, tools=[get_order, refund], rules=RULES)


def ask(journal, *request, **options):
    return fill(journal, lambda runtime: runtime.run(desk(*request), "Go.", **options))


@pytest.fixture
def killed(journal):
    """The id of a write whose process died in the middle of it."""
    assert subprocess.run([sys.executable, "-c", KILLED, journal]).returncode == 9
    return fill(journal, lambda runtime: runtime.show("killed")).effects[0].id


def test_explain_says_that_a_write_in_doubt_holds_up_writes_until_it_is_settled(journal):
    waiting, effect = ask(journal, case="c"), ask(journal, "dropped", 10, case="c").in_doubt
    for asked in (["c"], ["c", "refund"], ["c", "refund", SMALL]):
        ran = remit("explain", *asked)
        assert f"refund is held up:\n  {DOUBT}" in ran.out
        found = remit("explain", *asked, "--json").json["explanation"]
        assert (found["held_up"], found["in_doubt"]["id"]) == ({"refund": [DOUBT]}, effect.id)
    assert "get_order is admissible." in remit("explain", "c").out
    assert f"({waiting.pending[0].id}) is held up:" in remit("explain", waiting.run_id).out
    paste(ran.printed("--not-performed"))
    assert remit("explain", "c", "refund", SMALL).out.startswith("refund is admissible.")


def test_explain_knows_of_a_write_whose_process_was_killed(killed):
    out = remit("explain", "c").out
    assert (DOUBT in out, f"refund is in doubt ({killed})" in out) == (True, True)


def test_explain_says_that_a_halt_holds_up_the_writes_that_it_covers(journal):
    ask(journal, "A", 10, case="c")
    remit("halt", "--agent=another")
    assert "held up" not in remit("explain", "c").out
    halt = remit("halt", "--json").json["halt"]["id"]
    out = remit("explain", "c", "refund", SMALL).out
    assert out.startswith(f"refund is held up:\n  It cannot start until {halt} is lifted.")
    assert "get_order is admissible." in remit("explain", "c").out


@pytest.mark.parametrize(("rival", "why"), RIVALS)
def test_explain_judges_the_request_that_a_run_waits_with(journal, rival, why):
    run = ask(journal)
    subject = f'refund {{"cents": 300, "order_id": "A"}} ({run.pending[0].id})'
    assert f"{subject} needs the capability pay." in remit("explain", run.run_id).out
    ask(journal, *rival)
    for asked in ([], ["refund"]):
        out = remit("explain", run.run_id, *asked).out
        assert (f"{subject} is blocked:" in out, why in out) == (True, True)
        assert "A new request for refund needs the capability pay." in out
    for asked in (["get_order"], ["refund", SMALL]):
        assert subject not in remit("explain", run.run_id, *asked).out


@pytest.mark.parametrize(("rival", "why"), RIVALS)
def test_an_approver_is_warned_of_a_request_that_would_now_be_refused(journal, rival, why):
    run = ask(journal)
    name, commands = run.pending[0].id, [[one, run.run_id] for one in ("pending", "review", "show")]
    assert not any("Warning" in remit(*one).out for one in commands)
    ask(journal, *rival)
    assert "300; at the time, 500 was left of 500" in remit("pending").out
    for one in [*commands, ["approve", name], *commands]:
        out = remit(*one).out
        assert (f"{name} would be refused, even if approved" in out, why in out) == (True, True)
        assert why in " ".join(remit(*one, "--json").json["refusals"][name])
    resumed = fill(journal, lambda runtime: runtime.resume(desk(), run.run_id))
    assert resumed.requests[0].reason.startswith("refund is blocked: ")
    assert "Warning" not in remit("show", run.run_id).out


def test_a_write_whose_process_was_killed_is_in_doubt_before_any_resume(killed):
    for command in (["pending"], ["pending", "killed"], ["show", "killed"]):
        ran = remit(*command)
        assert f"refund is in doubt ({killed})" in ran.out
        assert killed in ran.printed("resolve")
    assert "1. refund in_doubt" in ran.out
    assert "nobody knows whether refund happened" in ran.out
    assert [one["id"] for one in remit("pending", "--json").json["in_doubt"]] == [killed]
    assert remit("show", "killed", "--json").json["run"]["in_doubt"]["id"] == killed

    assert 'runtime.resume(agent, "killed")' in paste(ran.printed("--performed")).out
    assert "lost: Its process is gone.\n" in remit("show", "killed").out
    out = remit("pending").out
    assert ("killed lost" in words(out), "in doubt" in out) == (True, False)


def test_pending_gives_a_write_in_doubt_once_however_many_runs_it_holds_up(journal):
    effect = ask(journal, "dropped", 10, case="c").in_doubt
    assert ask(journal, "B", 10, case="c").in_doubt == effect
    assert remit("pending").out.count(f"refund is in doubt ({effect.id})") == 1


def speaks_of_workers(ran):
    assert "runtime.resume(agent, " in ran.text
    return "A worker" in ran.text


def test_a_decided_run_is_not_promised_a_worker(journal):
    remit("approve", (run := ask(journal)).pending[0].id)
    assert "does not say whether any worker has this agent" in remit("show", run.run_id).out


def test_no_worker_is_spoken_of_for_a_run_that_was_cancelled(journal):
    waiting, doubting = ask(journal), ask(journal, "dropped", 10)
    for run in (waiting, doubting):
        assert speaks_of_workers(remit("show", run.run_id))
        remit("cancel", run.run_id)
        assert not speaks_of_workers(remit("show", run.run_id))
    assert not speaks_of_workers(remit("resume", waiting.run_id))
    assert not speaks_of_workers(remit("resolve", doubting.in_doubt.id, "--performed"))


AGAIN = "Its caller goes on by making the same call again."


def gate(journal, form, order_id="A", cents=300):
    async def call_it(runtime):
        arguments = {"order_id": order_id, "cents": cents}
        return await getattr(runtime, form)(desk(), "refund", arguments, case="c", key=order_id)

    return fill(journal, call_it)


def of_the_gate(*command):
    text = remit(*command).text
    assert re.findall("(?i)resum|worker|answer", text) == []
    return text


@pytest.mark.parametrize("form", ["propose", "authorize"])
@pytest.mark.parametrize("verdict", ["approve", "deny"])
def test_a_call_at_the_gate_is_left_to_its_caller(journal, form, verdict):
    run = gate(journal, form).run
    for command in ("show", "review", "resume"):
        assert AGAIN in of_the_gate(command, run.run_id)
    assert AGAIN in of_the_gate(verdict, run.pending[0].id)
    assert f"No decision is awaited any more.\n{AGAIN}" in of_the_gate("show", run.run_id)
    assert (gate(journal, form).status == "refused") == (verdict == "deny")
    assert of_the_gate("show", run.run_id).endswith("completed: Its one call has been judged.\n")


def test_a_call_at_the_gate_is_left_to_its_caller_after_a_halt_or_a_doubt(journal):
    halt = fill(journal, lambda runtime: runtime.halt(by="ops")).id
    run_id = gate(journal, "propose", "dropped", 10).run.run_id
    assert f"Lift {halt}.\n{AGAIN}" in of_the_gate("show", run_id)
    remit("lift", halt)
    assert f"has been lifted.\n{AGAIN}" in of_the_gate("show", run_id)
    effect = gate(journal, "propose", "dropped", 10).run.in_doubt
    assert AGAIN in of_the_gate("show", run_id)
    assert AGAIN in of_the_gate("resolve", effect.id, "--performed")
    assert gate(journal, "propose", "dropped", 10).status == "performed"


def test_a_call_at_the_gate_that_was_cancelled_is_over(journal):
    run_id = gate(journal, "propose").run.run_id
    assert "The run was cancelled." in of_the_gate("cancel", run_id)
    assert "This call is over." in of_the_gate("show", run_id)
    assert gate(journal, "propose").status == "refused"


def test_an_expired_approval_at_the_gate_is_left_to_its_caller(journal):
    past = Runtime(journal, clock=FakeClock(datetime.now(UTC) - timedelta(days=8)))
    arguments = {"order_id": "A", "cents": 300}
    run = asyncio.run(past.propose(desk(), "refund", arguments, key="1")).run
    assert "Its caller must repeat the call" in of_the_gate("approve", run.pending[0].id)
    assert f"has expired.\n{AGAIN}" in of_the_gate("show", run.run_id)
