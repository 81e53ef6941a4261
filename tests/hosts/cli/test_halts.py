"""Halting, lifting and cancelling from a terminal, while other processes work."""

import json
import time
from pathlib import Path

import pytest

from remit.engine import decisions
from tests.documents.conftest import write  # noqa: F401
from tests.documents.faults import HEAD
from tests.hosts.cli.terminal import own_journal, paste, remit, spawn
from tests.hosts.cli.test_allowances import words
from tests.hosts.cli.test_approvals import ask, resume
from tests.hosts.serving import TILL, paid
from tests.journals.places import place  # noqa: F401
from tests.model_server import ModelServer, call
from tests.postgres import postgres_url  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def named(place, monkeypatch):
    monkeypatch.setenv("REMIT_JOURNAL", place)
    return place


@pytest.fixture
def paying(named, write, monkeypatch):
    """Another process and its run, inside the first of two writes until the file `hold` goes."""
    pytest.importorskip("jsonschema_rs", exc_type=ImportError)  # Wine cannot load it.
    ops = write("ops/d.toml", f"[mcp.till]\ncommand = {json.dumps([*TILL, 'plain'])}\n")
    agent = write("a.yaml", f"{HEAD}tools: [{{type: mcp, name: till}}]")
    monkeypatch.chdir("ops")
    Path("hold").touch()
    with ModelServer([[call("till_refund", cents=n) for n in (5, 6)], "Done."]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
        with spawn("run", Path("..", agent), "Go.", "--deployment", Path("..", ops)) as process:
            try:
                while not paid():
                    assert process.poll() is None, process.communicate()
                    time.sleep(0.02)
                yield process, remit("runs", "--json").json["runs"][0]["run_id"]
            finally:
                Path("hold").unlink(missing_ok=True)
                process.kill()


def activity(run_id):
    return remit("show", run_id, "--json").json["activity"]


def test_a_halt_stops_another_process_at_its_next_write_until_it_is_lifted(paying):
    process, run_id = paying
    assert (activity(run_id), f"{run_id} live" in words(remit("pending").out)) == ("live", True)
    out = remit("show", run_id).out
    assert ("1. till.refund running" in out, "in doubt" in out) == (True, False)
    halted = remit("halt", "--action=till.*", "--by=ops", "--reason=Fraud.")
    assert (halted.code, halted.err) == (0, "")
    Path("hold").unlink()
    out, _ = process.communicate()
    assert (process.returncode, paid(), "ops halted it: Fraud." in out) == (3, ["5"], True)
    for command in ("halts", "pending", "doctor"):
        assert " till.*" in remit(command).out
    assert "stops till.*" in remit("explain", run_id, "till.refund").out
    assert remit("resume", run_id).code == 3

    lifted = paste(remit("show", run_id).printed("lift") + " --reason Cleared.")
    assert run_id in paste(lifted.printed("runs")).out
    shown = remit("show", run_id)
    assert ("has been lifted" in shown.out, " lift " in shown.out) == (True, False)
    assert (paste(shown.printed("resume")).out, paid()) == ("Done.\n", ["5", "6"])
    assert remit("halts").out == "No halt is in force.\n"
    [past] = remit("halts", "--all", "--json").json["lifted"]
    assert (past["halt"]["by"], past["by"], past["reason"]) == ("ops", "developer", "Cleared.")


def test_cancel_reaches_a_live_run_and_says_so_if_its_write_outlasts_the_wait(paying, monkeypatch):
    process, run_id = paying
    with monkeypatch.context() as patched:
        patched.setattr(decisions, "CANCEL_SECONDS", 0)
        asked = paste(remit("show", run_id).printed("cancel"))
    assert (asked.code, "asked to stop" in asked.out) == (3, True)
    Path("hold").unlink()
    done = remit("cancel", run_id, "--json").json
    process.communicate()
    assert (done["exit_code"], done["run"]["status"], process.returncode) == (0, "cancelled", 130)
    assert paid() == ["5"]


def test_a_killed_run_is_lost(paying):
    process, run_id = paying
    process.kill()
    process.wait()
    while activity(run_id) == "live":  # PostgreSQL has yet to see the connection close.
        time.sleep(0.02)
    assert "lost: Its process is gone, and nobody knows" in remit("show", run_id).out
    assert f"{run_id} lost" in words(remit("pending").out)


def test_an_approver_is_told_of_a_halt_that_will_hold_the_request(named):
    run = ask(named, 9000)
    assert "No recent run" in remit("halt", "--agent=dsek").err
    assert "No recent run" in remit("halt", "--action=refunds").err
    halt = remit("halt", "--principal=support", "--json").json["halt"]
    reply = remit("approve", run.pending[0].id, "--json").json
    assert reply["halts"] == [halt]
    assert resume(named, run).status == "halted"
    assert "Still in force" in remit("lift", halt["id"]).out
    again = remit("lift", halt["id"], "--by=bo")
    assert (again.code, "already lifted by developer" in again.err) == (2, True)
    assert resume(named, run).status == "completed"


def test_a_halts_case_is_audited_like_any_other_and_forgotten_only_once_lifted(named, tmp_path):
    ask(named, 100)
    name = remit("halt", "--reason=pr1vate", "--json").json["halt"]["id"]
    case = f"halt:{name}"
    assert json.loads(remit("heads", "--case", case).out)["seq"] == 1
    assert remit("verify", "--case", case).code == 0
    assert paste(remit("export", tmp_path / "all.jsonl").printed("verify")).code == 0
    assert "records a halt" in remit("explain", case).err
    assert "(a halt)" in remit("forget", case).err
    assert "in force" in remit("forget", case, "--yes").err
    remit("lift", name)
    assert remit("forget", case, "--yes").code == 0
    assert (remit("verify").code, "pr1vate" in remit("export").out) == (0, False)
    assert remit("halts", "--all", "--json").json["lifted"] == []


def test_a_halt_is_never_put_where_it_would_stop_nothing(tmp_path):
    assert remit("halt", "--journal", tmp_path / "mistyped.db").code == 2
    assert not (tmp_path / "mistyped.db").exists()
    assert str(own_journal()) in remit("halt").out
    assert len(remit("halts", "--json").json["halts"]) == 1
