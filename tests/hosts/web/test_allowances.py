"""Allowances and lookups on the pages."""

import asyncio
import json
import subprocess
import sys

import pytest

from remit import Agent, Runtime, audit
from remit.hosts.web.inbox import PAGE_WAITS
from remit.journals.sqlite import SQLiteJournal
from remit.testing import ScriptedProvider, call
from tests.desk import ADA, BEN, refunds, spender
from tests.hosts.cli.test_outlook import RIVALS, RULES, desk, get_order, refund
from tests.hosts.web.site import opened, words
from tests.journals.places import place  # noqa: F401
from tests.postgres import postgres_url  # noqa: F401

# ruff: noqa: F811

OVER = 'Approving this lets it go over the allowance "daily".'
KILLED = """
import asyncio, os, sys
from remit import Agent, Runtime, tool

@tool
def pay() -> str:
    os._exit(9)

asyncio.run(Runtime(sys.argv[1]).propose(Agent("payer", tools=[pay]), "pay", {}, key="k", case="c"))
"""


async def test_the_page_lists_what_is_left_and_no_forgotten_key(place):
    async with Runtime(place) as runtime:
        await refunds(runtime, "order-1", 4000)
        await refunds(runtime, "order-2", 1, "b")
        await audit.forget(runtime.journal, "order-2", by="privacy")
        await runtime.run(spender(tokens=1_000_000), "Go.")
    with opened(place) as site:
        text = site.text("allowances")
        assert f"daily for {ADA} Last drawn on by order-1 2,000 left 4,000 drawn of 6,000" in text
        assert "998,800 tokens left" in text
        assert ("1 balance cannot be shown" in text, BEN in text) == (True, False)
        assert ADA not in site.text("allowances", name="tokens")
        assert "No draw matches" in site.text("allowances", key="<b>")


async def test_a_card_and_a_timeline_show_draws_and_lookups(site):
    async with site.runtime as runtime:
        first = await refunds(runtime, "order-1", 4000)
        over = await refunds(runtime, "order-2", 3000, "long")
        fits = await refunds(runtime, "order-3", 5500, "b")
        lost = await refunds(runtime, "order-4", 1, "lost")
    assert site.text().count(OVER) == 1
    assert OVER not in site.text("approval", id=fits.pending[0].id)
    card = site.get("approval", id=over.pending[0].id)
    assert OVER in words(card)
    assert "3,000; at the time, 2,000 was left of 6,000 within 1d over" in words(card)
    assert "<li><details>" in card.text
    assert ("<script>alert" in card.text, "\u202e" in card.text) == (False, False)
    assert "<script>alert(1)</script>\\u202e" in words(card)
    assert "2,000 left" in words(site.follow(card, "<b><bdi>daily"))
    assert "Drew daily" in site.text("run", id=first.run_id)
    assert "Would draw daily" in site.text("run", id=over.run_id)
    assert "is <b>down</b>" in site.text("run", id=lost.run_id)


@pytest.mark.parametrize(("rival", "why"), RIVALS)
async def test_a_card_and_its_page_say_that_the_request_would_now_be_refused(site, rival, why):
    async with site.runtime as runtime:
        [approval] = (await runtime.run(desk(), "Go.")).pending
        assert "would be refused" not in site.text() + site.text("approval", id=approval.id)
        await runtime.run(desk(*rival), "Go.")
        for text in (site.text(), site.text("approval", id=approval.id)):
            assert ("would be refused, even if approved" in text, why in text) == (True, True)
        await runtime.approve(approval.id, by="finance")
        assert why in site.text("approval", id=approval.id)
        await runtime.resume(desk(), approval.run_id)
    assert "would be refused" not in site.text("approval", id=approval.id)


async def test_a_run_that_an_allowance_stopped_leads_to_its_balance(site):
    async with site.runtime as runtime:
        run = await runtime.run(spender(tokens=1), "Go.")
    page = site.get("run", id=run.run_id)
    assert "has left the window" in words(page)
    assert site.follow(page, "See what is left").url.params["name"] == "tokens"


async def test_a_write_whose_process_was_killed_can_be_settled(site):
    ended = await asyncio.to_thread(subprocess.run, [sys.executable, "-c", KILLED, site.journal])
    assert ended.returncode == 9
    async with site.runtime as runtime:
        effect = json.loads((await runtime.journal.read("c"))[-1].body)["effect_id"]
    page = site.get("effect", id=effect)
    assert "Nobody knows whether it happened" in words(page)
    seal = page.text.partition('name="seal" value="')[2].partition('"')[0]
    settled = site.post("effect", effect, seal=seal, verdict="performed")
    assert "It happened, said finance" in words(settled)


async def test_the_inbox_judges_only_the_cards_that_it_shows(site, monkeypatch):
    asks = [call("refund", order_id=str(n), cents=300) for n in range(PAGE_WAITS + 5)]
    agent = Agent("desk", model=ScriptedProvider([asks]), tools=[get_order, refund], rules=RULES)
    async with site.runtime as runtime:
        assert len((await runtime.run(agent, "Go.")).pending) > PAGE_WAITS
        await runtime.run(desk("B", 250), "Go.")
    pools, drawn = [], SQLiteJournal.drawn
    monkeypatch.setattr(SQLiteJournal, "drawn", lambda *args: pools.append(args) or drawn(*args))
    assert site.text().count("would be refused") == len(pools) == PAGE_WAITS
