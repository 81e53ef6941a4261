"""The commands that need no agent, on runs that were started from Python."""

import asyncio
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import timedelta

import pytest

from remit import Runtime
from remit.hosts.cli.location import Location
from remit.hosts.metadata import WORKER
from tests.hosts.cli.terminal import PROGRAM, bash, own_journal, paste, remit
from tests.postgres import postgres_url  # noqa: F401
from tests.shop import Shop, explode

READERS = ["pending", "runs", "usage", "verify", "heads", "export"]


def test_help_loads_nothing_heavy():
    code = "from remit.hosts.cli import main; import atexit, sys; "
    code += "atexit.register(lambda: print(*sys.modules)); main(['--help'])"
    out = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "change" in out
    assert not {"asyncio", "rich", "msgspec", "remit.core"} & set(out)


@pytest.mark.parametrize(
    "words", [["aprove"], ["show"], ["runs", "--nope"], ["show", "run_x"], ["verify", "--heads="]]
)
def test_misuse_exits_with_2_in_both_forms(words):
    plain, document = remit(*words), remit(*words, "--json").json
    assert (plain.code, plain.out, document["exit_code"]) == (2, "", 2)
    assert plain.err == f"Error: {document['error']['message']}\n"


@pytest.mark.parametrize("command", READERS)
def test_reading_creates_no_journal_and_hides_no_mistyped_path(command, tmp_path):
    assert remit(command).code == 0
    mistyped = remit(command, "--journal", tmp_path / "new/typo.db")
    assert (mistyped.code, "There is no journal at" in mistyped.err) == (2, True)
    assert (list(tmp_path.iterdir()), own_journal().parent.exists()) == ([], False)


def test_a_file_that_is_no_journal_is_a_journal_error(journal):
    journal.write_text("Not a database. " * 100)
    assert remit("runs", "--json").json["error"]["kind"] == "journal"


def test_a_python_run_is_approved_here_and_resumed_there(refund, journal):
    pending = remit("pending", refund.run_id)
    assert '{"cents": 500}' in pending.out
    approved = paste(pending.printed("approve"), {"REMIT_JOURNAL": ""})
    advice = f'runtime.resume(agent, "{refund.run_id}")'
    assert advice in approved.out
    resumed = remit("resume", refund.run_id)
    assert (resumed.code, advice in resumed.err) == (2, True)
    run = asyncio.run(Runtime(journal).resume(Shop().agent(), refund.run_id))
    assert run.requests[1].approval.by == "developer"
    assert remit("resume", refund.run_id).out == "Refunded.\n"


def test_an_expired_approval_is_not_offered(journal):
    agent = Shop().agent(approval_lasts=timedelta(microseconds=1))
    run = asyncio.run(Runtime(journal).run(agent, "It broke.", case="order-17"))
    assert "has expired" in remit("show", run.run_id).out
    assert remit("show", run.run_id, "--json").json["next"] == []


@pytest.mark.parametrize(("flag", "status"), [("--performed", "performed"), ("--not-", "refused")])
def test_a_doubt_is_shown_with_its_cause_and_resolved(journal, flag, status):
    shop = Shop()
    shop.after_paying = explode
    run = asyncio.run(Runtime(journal).run(shop.free_agent(), "Refund it."))
    shown = remit("show", run.run_id)
    for part in ("ConnectionError: the line dropped", 'effect="read"', "Refused", '{"cents": 500}'):
        assert part in shown.out
    assert remit("resolve", run.in_doubt.id).code == 2
    assert run.run_id in paste(shown.printed(flag)).out
    [effect] = asyncio.run(Runtime(journal).show(run.run_id)).effects
    assert (effect.status, effect.resolved_by) == (status, "developer")


def test_runs_are_filtered_and_paged(refund, journal):
    later = asyncio.run(Runtime(journal).run(Shop().free_agent(), "Another\x1b[2J."))
    first = remit("runs", "-n", "1", "--agent", "refunds")
    assert (later.run_id in first.out, r"Another\x1b[2J." in first.out) == (True, True)
    assert refund.run_id in paste(first.printed("--before")).out
    [waiting] = remit("runs", "--status", "needs_approval", "--json").json["runs"]
    assert waiting["principal"] == "support"


def test_usage_is_grouped_and_what_is_unknown_is_not_zero(change, rates):
    remit(*change, "--rates", rates)
    [row] = remit("usage", "--by", "agent", "--by", "model", "--json").json["usage"]
    assert (row["group"], row["cost_micro_usd"]) == (
        {"agent": "software-change", "model": "m"},
        315,
    )
    remit(*change, "--steps=1")
    total = remit("usage", "--by", "run").out.splitlines()[-1]
    assert total.split() == ["total", "4", "40", "0", "20", "at", "least", "$0.000315"]
    assert remit("usage", "--until", "2020-01-01", "--json").json["usage"] == []


def test_verify_names_the_first_bad_record(refund, journal, tmp_path):
    (tmp_path / "heads").write_text(remit("heads").out)
    assert "against 1 head" in remit("verify", "--heads", tmp_path / "heads").out
    with closing(sqlite3.connect(journal)) as db, db:
        db.execute("UPDATE entries SET body = CAST('{}' AS BLOB) WHERE seq = 3")
    damaged = remit("verify")
    assert (damaged.code, '"order-17": record 3 ' in damaged.out) == (1, True)


@pytest.mark.posix
def test_an_export_is_private_overwrites_nothing_and_verifies_alone(refund, journal, tmp_path):
    file = tmp_path / "export.jsonl"
    exported = remit("export", file)
    assert (file.read_text(), file.stat().st_mode & 0o777) == (remit("export").out, 0o600)
    assert remit("export", journal).code == remit("export", "--json").code == 2
    assert remit("export", tmp_path / "none", "--case", "absent").code == 2
    assert not (tmp_path / "none").exists()
    journal.unlink()
    assert paste(exported.printed("verify")).code == 0
    file.write_text(file.read_text().replace("It broke.", "It works."))
    assert remit("verify", file, "--json").json["verification"]["ok"] is False


@pytest.mark.skipif(sys.platform != "linux", reason="It needs /dev/full.")
@pytest.mark.parametrize("command", ["export", "heads"])
@pytest.mark.posix
def test_output_that_cannot_be_written_is_a_failure(refund, command):
    full = bash(f"{' '.join(PROGRAM)} {command} > /dev/full")
    assert (full.code, "No space left" in full.err) == (1, True)


def test_forgetting_needs_a_yes_and_a_settled_case(refund, journal):
    asked = remit("forget", "order-17")
    assert asked.code == 2
    assert "cannot be forgotten yet" in paste(asked.printed("forget")).err
    remit("cancel", refund.run_id)
    assert paste(asked.printed("forget")).code == remit("verify").code == 0
    assert b"It broke." not in journal.read_bytes()


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://app:p%40ss@db:5432/remit", "postgresql://app@db:5432/remit"),
        ("postgres://app:a?b#c@db/remit", "postgres://app@db/remit"),
        (
            "postgresql://db/remit?password=x&sslmode=require",
            "postgresql://db/remit?sslmode=require",
        ),
        ("postgresql://db:5432?pass%77ord=x&sslpassword=y", "postgresql://db:5432"),
    ],
)
def test_a_password_is_left_out_of_a_journal_s_name(url, shown):
    assert Location(url).name == shown


def test_a_printed_command_reaches_postgres_without_its_password(postgres_url):  # noqa: F811
    asyncio.run(Runtime(postgres_url).run(Shop().agent(), "It broke.", case="order-17"))
    url = f"{postgres_url}{'&' if '?' in postgres_url else '?'}password=s3cret"
    pending = remit("pending", "--json", env={"REMIT_JOURNAL": url})
    assert "s3cret" not in pending.text
    approved = paste(pending.json["next"][0]["command"] + " --json", {"REMIT_JOURNAL": url})
    assert json.loads(approved.out)["approval"]["approved"] is True


@pytest.mark.parametrize("verdict", ["approve", "deny"])
def test_a_run_that_has_its_decision_does_not_ask_for_one(refund, verdict):
    assert "Approve or deny" in remit("show", refund.run_id).out
    remit(verdict, refund.pending[0].id)
    shown = remit("show", refund.run_id).out
    assert ("Approve or deny" in shown, "No decision is awaited" in shown) == (False, True)


def test_nobody_is_told_to_resume_a_run_that_a_worker_will_continue(journal):
    start = Runtime(journal).run(Shop().agent(), "It broke.", case="c", metadata={WORKER: "shop"})
    run, advice = asyncio.run(start), 'A worker on the queue "shop" will try to continue'
    for words in (["approve", run.pending[0].id], ["show", run.run_id], ["resume", run.run_id]):
        said = remit(*words).text
        assert (advice in said, "runtime.resume" in said) == (True, False)
    remit("cancel", run.run_id)
    assert advice not in remit("show", run.run_id).out
