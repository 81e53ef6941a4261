"""Allowances and lookups, as an operator at a terminal sees them."""

import asyncio
import json

import pytest

from remit import RateCard, Runtime, audit
from tests.desk import ADA, refunds, spender
from tests.documents.conftest import write  # noqa: F401
from tests.documents.faults import HEAD
from tests.hosts.cli.terminal import paste, remit
from tests.journals.places import place  # noqa: F401
from tests.model_server import ModelServer, call
from tests.postgres import postgres_url  # noqa: F401

# ruff: noqa: F811

NOTES = f"""{HEAD}tools: [{{type: files, write: true}}]
rules:
  lookups:
    plan: fs.read(path=context(plan))
  allowances:
    notes: {{per: "{{context(tenant)}}", within: 1h, limit: 1, over: ask}}
  rules:
    fs.read: {{lookup_only: true}}
    fs.edit: {{}}
    fs.write: {{when: 'startswith(plan.text, "gold")', needs: writing, draws: {{notes: 1}}}}
"""
DEPLOYMENT = """
context = {tenant = "acme", plan = "plan.txt"}
authority = {type = "grants", grants = ["writing"]}
"""


def fill(place, work, **parts):
    async def filling():
        async with Runtime(place, **parts) as runtime:
            return await work(runtime)

    return asyncio.run(filling())


def words(text):
    return " ".join(text.split())


def test_the_listing_gives_each_amount_in_its_unit(place, rates):
    async def work(runtime):
        await refunds(runtime, "forgotten", 1, "b")
        await audit.forget(runtime.journal, "forgotten", by="privacy")
        await runtime.run(spender(tokens=1_000_000, cost_usd=20), "Go.")
        await refunds(runtime, "order-1", 4000)

    fill(place, work, rates=RateCard.load(rates))
    ran = remit("allowances", "--journal", place)
    assert words(ran.out.split("\n")[1]) == f"daily {ADA} 1d 6,000 4,000 2,000"
    assert "tokens 1d 1,000,000 tokens 1,200 tokens 998,800 tokens" in words(ran.out)
    assert "cost_usd 1d $20.00 $0.006 $19.994" in words(ran.out)
    assert "1 balance cannot be shown" in ran.err
    page = remit("allowances", "--journal", place, "--name=cost_usd", "--json").json
    assert [(one["of"], one["left"]) for one in page["allowances"]] == [("cost_usd", "19.994")]
    assert "Older balances" in remit("allowances", "--journal", place, "-n1").err
    assert "no such draws" in remit("allowances", "--journal", place, "--key=nobody").out


def test_every_way_to_approve_says_that_it_goes_over(place):
    async def work(runtime):
        await refunds(runtime, "order-1", 4000)
        return await refunds(runtime, "order-2", 3000, "long")

    run, at = fill(place, work), ["--journal", place]
    for command in ("pending", "review", "show"):
        out = remit(command, run.run_id, *at).out
        assert 'Approving this lets it go over the allowance "daily".' in out
        assert f'"{ADA}": 3,000; at the time, 2,000 was left of 6,000 within 1d (over the' in out
        assert 'order: get_order {"order_id": "long"} gave {' in out
        assert 'Approve refund, going over the allowance "daily":' in out
        assert ("\\u202e" in out, "long end" in out, "--full" in out) == (True, False, True)
    assert "long end" in remit("show", run.run_id, "--full", *at).out
    [pending] = remit("pending", "--json", *at).json["pending"]
    assert (pending["draws"][0]["over"], pending["lookups"][0]["name"]) == (True, "order")
    assert 'going over the allowance "daily"' in remit("approve", pending["id"], *at).out


def test_a_request_that_fits_has_no_warning_and_a_failed_lookup_has_its_error(journal):
    fits = fill(journal, lambda runtime: refunds(runtime, "order-1", 5500))
    out = remit("show", fits.run_id).out
    assert ("5,500; at the time, 6,000 was left of 6,000" in out, " over " in out) == (True, False)
    lost = fill(journal, lambda runtime: refunds(runtime, "order-2", 1, "lost"))
    assert "failed: " in (out := remit("show", lost.run_id).out)
    assert "is <b>down</b>" in out


def test_a_document_uses_the_deployments_context_with_lookups_and_allowances(write):
    write("plan.txt", "gold pr1vate")
    named = ["--deployment", write("ops/d.toml", DEPLOYMENT)]
    script = [call("fs_write", path=name, text="Written.") for name in ("one", "two")]
    with ModelServer([*script, "Done."]) as server:
        env = {"OPENAI_BASE_URL": server.base_url}
        started = remit("run", write("a.yaml", NOTES), "Go.", "--by=support", *named, env=env)
        assert (started.code, 'go over the allowance "notes"' in started.out) == (3, True), started
        paste(started.printed("approve"))
        assert paste(started.printed("resume")).out == "Done.\n"
        doctor = remit("doctor", "a.yaml", *named, env=env)
        assert (doctor.code, "context" in doctor.out) == (0, False), doctor
        assert "context(tenant), which is not set" in remit("doctor", "a.yaml", env=env).out
    sent = json.dumps([one.json for one in server.requests])
    assert ("pr1vate" in sent, "fs_read" in sent) == (False, False)
    assert "notes acme 1h 1 2 0" in words(remit("allowances", *named).out)


@pytest.mark.parametrize(("of", "enough"), [("tokens", 10**6), ("cost_usd", 5)])
def test_a_run_that_an_allowance_stops_is_told_how_to_go_on(write, rates, of, enough):
    def document(limit):
        terms = {"allowances": {"models": {"of": of, "limit": limit, "within": "1d"}}}
        return write("a.yaml", f"{HEAD}rules: {json.dumps(terms)}")

    with ModelServer(["Done."]) as server:
        env = {"OPENAI_BASE_URL": server.base_url}
        stopped = remit("run", document(0), "Go.", "--rates", rates, env=env)
        assert (stopped.code, "has left the window" in stopped.err) == (4, True), stopped
        assert paste(stopped.printed("allowances --")).code == 0
        document(enough)
        assert paste(stopped.printed("resume")).out == "Done.\n"
        if of == "cost_usd":
            assert "needs prices" in remit("run", "a.yaml", "Go.", env=env).err
            assert "needs a price" in remit("doctor", "a.yaml", env=env).out
