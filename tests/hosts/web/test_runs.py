"""The Runs page in Chromium, on each kind of journal, with a model that answers over HTTP."""

import asyncio
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from playwright.async_api import expect

from remit import Agent, Limits, Rule, Rulebook, Runtime, tool
from remit.providers import OpenAIChat
from remit.testing import FakeClock
from tests.hosts.web.chromium import browser, button, follow, in_the_browsers_loop, page  # noqa: F401
from tests.hosts.web.journals import MARKUP, rates
from tests.hosts.web.site import hosted, words
from tests.hosts.web.test_stories import PAYING_FOR_EVER
from tests.journals.places import place, tamper  # noqa: F401
from tests.model_server import Http, ModelServer, Say, call, error
from tests.postgres import postgres_url  # noqa: F401

# ruff: noqa: F811

pytestmark = in_the_browsers_loop

WEDNESDAY = datetime(2030, 3, 13, 12, tzinfo=UTC)


@pytest.fixture
def site(place, capsys):
    with hosted(place, FakeClock(WEDNESDAY)) as site:
        yield site
    assert "Traceback" not in capsys.readouterr().err


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def work(site, model, tmp_path):
    """Return a function that runs an agent through some turns, each of which costs $0.000105."""

    async def work(case, *turns, name="refunds", day=13, task="It broke.", **options):
        model.script += turns or ["Done."]
        clock = FakeClock(WEDNESDAY.replace(day=day))
        async with Runtime(site.journal, rates=rates(tmp_path), clock=clock) as runtime:
            return await runtime.run(clerk(model, name), task, case=case, **options)

    return work


def clerk(model, name="refunds"):
    @tool
    def refund(order: str, cents: int) -> str:
        """Refund an order."""
        return "paid"

    rule = Rule(needs="payments.refund", unless="arg(cents) <= 500", once="{order}")
    return Agent(
        name,
        model=OpenAIChat("scripted", base_url=model.base_url),
        tools=[refund],
        rules=Rulebook({"refund": rule}),
        limits=Limits(retries=0),
    )


async def visit(page, site):
    await page.goto(site.url)
    await follow(page.get_by_role("link", name="Runs", exact=True))


def shows(page, selector, texts):
    return expect(page.locator(selector)).to_have_text(texts)


def lists(page, *cases):
    return shows(page, ".runs a[href*='/case?']", [*cases])


async def search(page, **boxes):
    for label, text in boxes.items():
        await page.get_by_role("search").get_by_label(label).fill(text)
    await follow(button(page, "Search"))


async def test_runs_are_told_apart_and_the_list_updates_by_itself(page, site, model, work):
    await work("broken", error(400, "No such model."))
    waiting = await work("waiting", call("refund", order="ORD-1", cents=900), name="clerk")
    queued = await site.runtime.enqueue(agent := clerk(model, "clerk"), "Later.", case="queued")
    await visit(page, site)
    await shows(page, ".state", ["queued", "needs approval", "failed"])
    await page.get_by_role("searchbox").fill("half a thou")

    command = [sys.executable, "-c", PAYING_FOR_EVER, site.journal]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            await asyncio.to_thread(process.stdout.readline)
            await shows(page, ".state", ["live", "queued", "needs approval", "failed"])
        finally:
            process.kill()
    await shows(page, ".state", ["lost", "queued", "needs approval", "failed"])
    await site.runtime.approve(waiting.pending[0].id, by="finance")
    await shows(page, ".state", ["lost", "queued", "decided", "failed"])
    model.script += ["Done."] * 2
    for run_id in (waiting.run_id, queued):
        await site.runtime.resume(agent, run_id)
    await shows(page, ".state", ["lost", "completed", "completed", "failed"])
    await expect(page.get_by_role("searchbox")).to_have_value("half a thou")
    await follow(page.get_by_role("link", name="order-17"))
    await shows(page, ".runs .state", ["lost"])


async def test_a_search_finds_who_paid_an_order_and_back_shows_the_search_before(page, site, work):
    for case, order in (("paid", "ORD-77123"), ("again", "ORD-77123"), ("other", MARKUP)):
        await work(case, call("refund", order=order, cents=500), "Done.", task=f"Lamp, {case}.")
    await visit(page, site)
    await search(page, Search="ord-77123 ")
    await lists(page, "again", "paid")
    await shows(page, ".found .tag", ["refused", "performed"])
    await expect(page.locator(".found").last).to_contain_text('"order": "ORD-77123"}')
    await search(page, Search="  onerror  LAMP")
    await lists(page, "other")
    await expect(page.locator(".found")).to_contain_text("<script>alert(2)</script>")

    await page.go_back()
    await lists(page, "again", "paid")
    await expect(page.get_by_role("searchbox")).to_have_value("ord-77123 ")
    await page.go_forward()
    await expect(page.get_by_role("searchbox")).to_have_value("  onerror  LAMP")
    # Other browsers bring a page back from memory, as it was left.
    await page.get_by_role("searchbox").fill("the next search")
    await page.evaluate("dispatchEvent(new PageTransitionEvent('pageshow', {persisted: true}))")
    await expect(page.get_by_role("searchbox")).to_have_value("  onerror  LAMP")


async def test_spend_has_a_range_of_days_and_draws_only_what_is_known(page, site, work):
    await work("before", Say("Done.", usage=(1000, 0)), day=10)
    await work("monday", Say("Done.", usage=(400, 0)), day=11, name="coder")
    await work("tuesday", Say("Done.", usage=(100, 0)), day=12)
    await work("unreported", Say("Done.", usage=None), day=12)
    await work("dropped", Http(then="vanish"))
    await visit(page, site)
    await shows(page, "#spend .sum", "at least $0.0045")

    await follow(page.get_by_role("link", name="This week"))
    await expect(page.locator("#spend .heading")).to_contain_text("2030-03-11 to 2030-03-13")
    await shows(page, "#spend details[open] tbody th", ["coder", "refunds"])
    costs = ["$0.0012", "at least $0.0003", "at least $0.0015"]
    await shows(page, "#spend details[open] td:first-of-type", costs)
    await shows(
        page,
        "#spend g:has(.unknown) title",
        ["2030-03-12: at least $0.0003 refunds: $0.0003", "2030-03-13: unknown"],
    )
    painted = """bars => bars.map(bar => [...bar.querySelectorAll("rect:not(.slot)")]
        .reduce((sum, one) => sum + one.getBBox().height, 0))"""
    monday, tuesday, wednesday = await page.locator("#spend g").evaluate_all(painted)
    assert (round(monday / tuesday, 1), wednesday) == (4, 0)

    await page.get_by_label("From").fill("2029-01-01")
    await page.get_by_label("To", exact=True).fill("2030-03-11")
    await follow(button(page, "Show"))
    await shows(page, "#spend .sum", "$0.0042")
    await shows(page, "#spend figcaption b", "Cost by 7 days")


async def test_runs_and_spend_go_by_principal_and_context(page, site, work):
    await work("a", principal="support", context={"tenant": "acme"})
    await work("b", principal="billing", context={"tenant": "acme"})
    await work("c", principal="support", context={"tenant": MARKUP})
    await work("d")
    await page.set_viewport_size({"width": 360, "height": 700})
    await visit(page, site)
    await page.locator("select[name=by]").select_option("context.tenant")
    await follow(button(page, "Show"))
    await shows(page, "#spend details[open] tbody th", ["acme", "(none)", MARKUP])
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360
    await search(page, Context=" tenant = acme ")
    await lists(page, "b", "a")
    await shows(page, "#spend .sum", "$0.00021")
    await search(page, Principal="support")
    await lists(page, "a")
    await shows(page, "#spend .sum", "$0.000105")


async def test_a_damaged_case_is_never_listed_as_completed(page, site, work):
    for case in ("altered", "deleted", "short", "keyless", "sound"):
        await work(case, call("refund", order=case, cents=1), "Done.")
    tamper(
        site.journal,
        "UPDATE entries SET at = at + 1 WHERE case_id = 'altered' AND seq = 3;"
        "DELETE FROM entries WHERE case_id = 'deleted' OR (case_id = 'short' AND kind = 'Stopped');"
        "UPDATE keys SET case_id = 'nobody' WHERE case_id = 'keyless' AND key LIKE 'once:%'",
    )
    await visit(page, site)
    await shows(page, ".state", ["completed", "completed", "damaged", "damaged", "damaged"])
    await follow(page.get_by_role("link", name="keyless"))
    await shows(page, ".runs .state", ["damaged"])
    await page.go_back()
    await shows(page, ".state", ["completed", *["damaged"] * 4])

    tamper(
        site.journal,
        "UPDATE entries SET at = at - 1 WHERE case_id = 'altered' AND seq = 3;"
        "UPDATE keys SET case_id = 'keyless' WHERE case_id = 'nobody'",
    )
    await page.reload()
    await shows(page, ".state", ["completed", "completed", "damaged", "damaged", "completed"])


async def test_a_mistake_in_a_filter_is_explained_beside_it(site, work):
    await work("a")
    for query, problem in (
        ({"context": "acme"}, "such as tenant=acme"),
        ({"since": "Monday"}, "is not a day"),
        ({"since": "2030-03-02", "until": "2030-03-01"}, "Swap them"),
        ({"by": "tenant"}, "context.KEY"),
        ({"text": " ".join(map(str, range(21)))}, "at most 20 words"),
    ):
        response = site.get("runs", **query)
        assert (response.status_code, problem in words(response)) == (400, True)
    assert "Spend $0.000105" in site.text("runs", since="0001-01-01", until="9999-12-31")
    assert "No model was called" in site.text("runs", until="0001-01-01")


async def test_a_long_case_is_read_once_and_flagged_when_its_page_finds_damage(
    site, work, monkeypatch
):
    monkeypatch.setattr("remit.hosts.web.runs.LONG_RECORDS", 1)
    await work("long")
    assert "damaged" not in site.text("runs")
    tamper(site.journal, "UPDATE entries SET at = 0 WHERE seq = 2")
    assert "damaged" not in site.text("runs")
    assert "damaged" in site.text("case", id="long")
    assert "damaged It broke." in site.text("runs")
