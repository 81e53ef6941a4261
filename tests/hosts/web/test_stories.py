"""What approvers and operators do in a working day, in Chromium, on each kind of journal."""

import asyncio
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from playwright.async_api import expect

from remit import Agent, Child, Context, Limits, Rule, Rulebook, Runtime, tool
from remit.ports import Grant
from remit.providers import OpenAIChat
from remit.rules import Approvers, Kind, fresh, result
from remit.testing import FakeClock, ScriptedProvider, call
from tests import model_server
from tests.hosts.web.chromium import (  # noqa: F401
    browser,
    button,
    deafen,
    follow,
    in_the_browsers_loop,
    page,
)
from tests.hosts.web.journals import MARKUP, UNSEEN, added, ask, editor, rates
from tests.hosts.web.site import hosted
from tests.postgres import postgres_url  # noqa: F401
from tests.shop import REFUND, Gate

# ruff: noqa: F811

pytestmark = in_the_browsers_loop

ELIGIBLE = Rule(proves={"eligible": result("refundable").eq(True)})
BRIEFLY = {"eligible": Kind(max_age=timedelta(minutes=10))}
PAYING_FOR_EVER = """
import asyncio, sys
from remit import Runtime
from tests.shop import Shop

async def hang():
    print(flush=True)
    await asyncio.Event().wait()

(shop := Shop()).after_paying = hang
asyncio.run(Runtime(sys.argv[1]).run(shop.agent(needs=None), "Pay.", case="order-17", run_id="r"))
"""


@pytest.fixture(params=["sqlite", "postgres"])
def site(request, tmp_path, capsys):
    on_disk = request.param == "sqlite"
    journal = tmp_path / "remit.db" if on_disk else request.getfixturevalue("postgres_url")
    with hosted(journal, FakeClock(datetime.now(UTC)), roles=["treasury"]) as site:
        yield site
    assert "Traceback" not in capsys.readouterr().err


async def visit(page, site, name="", /, **query):
    await page.goto(
        f"{site.origin}/{name}?token={site.token}"
        + "".join(f"&{key}={one}" for key, one in query.items())
    )
    return page


def says(page, selector, text):
    return expect(page.locator(selector).first).to_contain_text(text)


def refunder(shop, rules=None, tools=None, **sections):
    """Its evidence lasts ten minutes."""
    refund = Rule(when=fresh("eligible"), needs="payments.refund")
    rules = Rulebook({"lookup": ELIGIBLE, **(rules or {"refund": refund})}, evidence=BRIEFLY)
    tools = tools or [shop.lookup, shop.refund]
    return Agent("refunds", model=ScriptedProvider(REFUND), tools=tools, rules=rules, **sections)


async def test_a_slow_approver_sees_that_evidence_lapsed_and_the_refund_is_paid(page, site, shop):
    approval = await ask(site.runtime, agent := refunder(shop))
    await says(await visit(page, site), ".evidence", "eligible holds current")
    site.clock.advance(minutes=11)
    await says(page, ".evidence", "eligible held lapsed")
    await expect(page.locator(".evidence .good")).to_have_count(0)
    await button(page, "Approve").click()
    await says(page, ".verdict", "Approved by finance")
    await site.runtime.resume(agent, approval.run_id)
    await says(page, ".verdict", "Approved by finance, and performed")
    assert shop.paid == [500]


async def test_an_approval_stands_through_a_new_rule_and_a_missing_tool(page, site, shop):
    approval = await ask(site.runtime, agent := refunder(shop))
    renamed = refunder(shop, {"note": Rule()}, [shop.lookup, shop.note])
    assert (await site.runtime.resume(renamed, approval.run_id)).status == "failed"
    rules = {**agent.definition.rulebook.rules, "note": Rule()}
    wider = refunder(shop, rules, [shop.lookup, shop.refund, shop.note])
    await site.runtime.resume(wider, approval.run_id)
    await button(await visit(page, site, "approval", id=approval.id), "Approve").click()
    await says(page, ".verdict", "Approved")
    await site.runtime.resume(wider, approval.run_id)
    assert shop.paid == [500]


async def test_a_killed_write_is_in_doubt_at_once_and_holds_up_others(page, site):
    command = [sys.executable, "-c", PAYING_FOR_EVER, str(site.journal)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            await asyncio.to_thread(process.stdout.readline)
            run = await visit(await page.context.new_page(), site, "run", id="r")
            await says(run, ".heading .tag", "live")
            await says(run, ".timeline", "refund running")
            await says(await visit(page, site), "#count", "0 waiting")
        finally:
            process.kill()
    await says(run, ".heading .tag", "lost")
    await says(page, ".card", "Nobody knows whether it happened")
    await says(page, "#stalled", "Its process was lost")

    await visit(run, site, "case", id="order-17")
    await says(run, "#frontier li:has-text('note')", "held up")
    await says(run, "#frontier li:has-text('lookup')", "admissible")
    await follow(run.get_by_role("link", name="See the write in doubt"))
    await button(run, "It happened").click()
    await says(page, ".verdict", "It happened, said finance")
    await expect(page.locator(".card")).not_to_contain_text("Nobody knows")


async def test_a_queued_run_goes_live_and_ends_on_an_open_page(page, site, shop):
    shop.after_paying = gate = Gate()
    run_id = await site.runtime.enqueue(agent := shop.free_agent(), "Pay.")
    await says(await visit(page, site, "run", id=run_id), ".heading .tag", "queued")
    running = asyncio.create_task(site.runtime.resume(agent, run_id))
    await says(page, ".heading .tag", "live")
    gate.opened.set()
    await running
    await says(page, ".heading .tag", "completed")
    await says(page, ".timeline", "refund performed")


async def test_a_run_is_listed_from_its_decision_or_expiry_until_it_goes_on(page, site, shop):
    agent = shop.agent()
    approved, unseen = [await ask(site.runtime, agent, case) for case in ("one", "two")]
    await site.runtime.approve(approved.id, by="reviewer")
    await says(await visit(page, site), "#stalled", approved.run_id)
    await site.runtime.resume(agent, approved.run_id)
    await expect(page.locator("#stalled")).to_have_count(0)

    site.clock.advance(days=8)
    await says(page, ".verdict", "It expired undecided")
    await follow(page.locator("#stalled").get_by_role("link", name=unseen.run_id))
    await says(page, ".heading .tag", "decided")
    await says(page, "main", "has expired")
    await expect(page.locator("main")).not_to_contain_text("Approve or deny")


async def test_an_approval_that_is_taken_back_shows_in_both_browsers(page, site, shop):
    approval = await ask(site.runtime, shop.agent())
    await button(await visit(page, site), "Approve").click()
    other = await visit(await page.context.new_page(), site, "approval", id=approval.id)
    await other.get_by_text("Take the approval back").click()
    await button(other, "Take it back").click()
    for tab in (page, other):
        await says(tab, ".verdict", "Denied by finance")
        await expect(tab.locator(".card")).not_to_contain_text("Expires")


async def test_a_late_denial_says_that_it_was_not_recorded(page, site, shop):
    approval = await ask(site.runtime, shop.agent())
    await deafen(page)
    await (await visit(page, site)).get_by_label("Reason").fill("Too much.")
    site.clock.advance(days=8)
    await button(page, "Deny").click()
    await says(page, "[role=alert]", re.compile(r"Nothing was recorded.* at [\d-]+ \d\d:\d\d UTC"))
    await says(page, ".buttons", "This reason was not recorded")
    await expect(page.get_by_label("Reason")).to_have_value("Too much.")
    [request] = (await site.runtime.show(approval.run_id)).requests[1:]
    assert request.approval.decisions == ()


async def test_a_second_denial_keeps_its_reason(page, site, shop):
    approval = await ask(site.runtime, shop.agent())
    await (await visit(page, site)).get_by_label("Reason").fill("No receipt.")
    await site.runtime.deny(approval.id, by="reviewer", reason="Too late.")
    await button(page, "Deny it too").click()
    await says(page, ".verdict", "Denied by reviewer and finance")
    await says(page, ".decisions", re.compile("Too late.*No receipt.", re.DOTALL))


async def test_an_approval_that_was_not_used_says_what_came_of_it(page, site, shop):
    agent = refunder(shop)
    refused, expired = [await ask(site.runtime, agent, case) for case in ("one", "two")]
    for one in (refused, expired):
        await site.runtime.approve(one.id, by="reviewer")
    shop.refundable = False
    site.clock.advance(minutes=11)
    await site.runtime.resume(agent, refused.run_id)
    await visit(page, site, "approval", id=refused.id)
    await says(page, "footer", re.compile("not used.*was refused: refund is blocked", re.DOTALL))
    site.clock.advance(days=8)
    await visit(page, site, "approval", id=expired.id)
    await says(page, ".verdict", "Approved by reviewer, but it expired unused")


async def test_the_timeline_names_who_allowed_each_write(page, site, shop):
    agent = shop.agent(unless="arg(cents) < 100")
    late = await ask(site.runtime, agent, "late")
    await site.runtime.approve(late.id, by="reviewer")
    site.clock.advance(days=8)
    granting = Runtime(site.journal, clock=site.clock, authority=lambda question: Grant())
    await granting.resume(agent, late.run_id)
    await says(await visit(page, site, "run", id=late.run_id), ".allowed", "The authority")
    await says(page, ".timeline", "expired and not used")
    await follow(page.get_by_role("link", name="See what was asked"))
    await says(page, "footer", "because the authority granted it")

    small = shop.agent([REFUND[0], call("refund", cents=5), "Paid."], unless="arg(cents) < 100")
    run = await site.runtime.run(small, "Pay.", case="small")
    await says(await visit(page, site, "run", id=run.run_id), ".allowed", "A waiver")

    first = await ask(site.runtime, agent, "twice")
    site.clock.advance(days=8)
    [second] = (await site.runtime.resume(agent, first.run_id)).pending
    await site.runtime.approve(second.id, by="reviewer")
    await site.runtime.resume(agent, first.run_id)
    await says(await visit(page, site, "run", id=first.run_id), ".allowed", "reviewer")
    await visit(page, site, "approval", id=first.id)
    await says(page, ".badge", "expired")
    await follow(page.get_by_role("link", name="A new request"))
    await says(page, ".badge", "performed")


def shipper(shipped, named="A-1"):
    @tool
    def ship(order: str, carrier: str = "post") -> str:
        """Ship an order."""
        shipped.append(order)
        return "shipped"

    ship.previewer(lambda: added(2))
    when = ["fresh(review)", "fresh(scan)", "found(scan, risk) < 5"]
    rules = Rulebook(
        {"ship": Rule(when=when, once="{order}")},
        evidence={"review": Kind(), "scan": Kind(subject="order:{order}")},
    )
    model = ScriptedProvider([call("ship", order=named), "Done."])
    return Agent("shipper", model=model, tools=[ship], rules=rules)


async def test_two_kinds_of_evidence_are_taken_with_their_subject_and_fields(page, site):
    run = await site.runtime.run(agent := shipper(shipped := []), "Ship.", case="order-17")
    await says(await visit(page, site), ".arguments", 'carrier "post"')
    await expect(page.locator(".diff ins")).to_have_count(2)
    await button(page.locator("form", has_text="review"), "It holds").click()
    await expect(scan := page.locator("form")).to_have_count(1)
    await says(page, "form", "scan for order:A-1")
    await button(scan, "It holds").click()
    await says(page, "[role=alert]", 'Nothing was recorded. The rules read "risk"')
    await scan.get_by_label("risk").fill("2")
    await button(scan, "It holds").click()
    await says(page, ".verdict", "Accepted by finance")
    await site.runtime.resume(agent, run.run_id)
    assert shipped == ["A-1"]
    await visit(page, site, "case", id="order-17")
    await says(page, "#frontier", re.compile("cannot happen again with the key of .*A-1"))


async def test_evidence_about_one_subject_leaves_a_run_that_waits_for_another(page, site):
    for order in ("A-1", "B-2"):
        await site.runtime.run(shipper([], order), "Ship.", case="orders")
    await site.runtime.submit("orders", "review", True, by="reviewer")
    await button((await visit(page, site)).locator("form", has_text="A-1"), "It does not").click()
    await says(page, "#count", "1 waiting")
    await says(page, "[data-state=waiting]", "scan for order:B-2")


async def test_rejected_evidence_reads_as_rejected(page, site):
    await site.runtime.run(shipper([]), "Ship.", case="order-17")
    await visit(page, site)
    await button(page.locator("form", has_text="scan"), "It does not").click()
    await says(page, ".evidence", "scan fails")
    await site.runtime.submit("order-17", "review", True, by="reviewer")
    await says(page, ".verdict", "Rejected by finance")


async def test_evidence_is_judged_by_a_rulebook_that_knows_it(page, site, shop):
    lasting = Rulebook(
        {"lookup": Rule(proves={"known": result("refundable").eq(True)})},
        evidence={"known": Kind(lasting=True)},
    )
    model = ScriptedProvider([call("lookup"), "Done."])
    clerk = Agent("clerk", model=model, tools=[shop.lookup], rules=lasting)
    for agent in (clerk, shop.free_agent(), refunder(shop)):
        await site.runtime.run(agent, "Go.", case="order-17")
    site.clock.advance(minutes=11)
    await site.runtime.run(Agent("idle", model=ScriptedProvider(["Done."])), "Go.", case="order-17")
    await visit(page, site, "case", id="order-17")
    await says(
        page,
        "#evidence + ul",
        re.compile(r"eligible\s+held lapsed.*known\s+holds current", re.DOTALL),
    )
    await follow(page.get_by_role("link", name="As refunds sees it"))
    await says(page, "#frontier li:has-text('refund') >> nth=-1", "blocked")


async def test_a_key_that_another_case_spent_blocks_the_write(page, site, shop):
    agent = shop.agent(needs=None, once="{context(invoice)}")
    for case in ("first", "second"):
        await site.runtime.run(agent, "Pay.", case=case, context={"invoice": "7"})
    await says(await visit(page, site, "case", id="second"), "[data-status=blocked]", "only once")


async def test_tiers_show_who_has_signed_and_who_may(page, site, shop):
    tiers = [Approvers(count=2, role="treasury"), Approvers(role="legal")]
    approval = await ask(site.runtime, agent := shop.agent(approvers=tiers))
    await says(await visit(page, site), ".tiers", "0 of 2 with the role treasury")
    await button(page, "Approve").click()
    await says(page, ".tiers", "1 of 2 with the role treasury: finance")
    await says(page, ".barred", "You have signed")
    await site.runtime.approve(approval.id, by="second", roles=["treasury"])
    await says(page, ".tiers", "met 2 of 2")
    with hosted(site.journal, site.clock, by="third", roles=["treasury"]) as other:
        assert 'needs someone with the role "legal"' in other.text()
    await site.runtime.approve(approval.id, by="counsel", roles=["legal"])
    await says(page, ".verdict", "Approved by finance and second and counsel")
    await site.runtime.resume(agent, approval.run_id)
    assert shop.paid == [500]


async def test_an_amendment_is_refused_and_the_next_is_paid(page, site, shop):
    approval = await ask(site.runtime, agent := shop.agent(when="arg(cents) <= 500"))
    await visit(page, site)
    await follow(page.get_by_role("link", name="Amend the arguments"))
    await expect(page.get_by_label("cents")).to_be_visible()  # The link opens the fold.

    async def amend(text):
        await page.get_by_label("cents").fill(text)
        await button(page, "Approve as amended").click()

    for text, problem in (("500", "No argument was changed"), ("4,00", "written as JSON")):
        await amend(text)
        await says(page, "[role=alert]", problem)
    await amend("900")
    await says(page, ".verdict", "Amended by finance")
    await site.runtime.resume(agent, approval.run_id)
    await says(page, ".amendment", re.compile("refused.*refund is blocked", re.DOTALL))
    await page.get_by_text("Amend the arguments").click()
    await amend("300")
    await says(page, ".amendment", "300")
    await site.runtime.resume(agent, approval.run_id)
    await follow(page.get_by_role("link", name="The amended request"))
    await says(page, ".verdict", "Approved by finance, and performed")
    assert shop.paid == [300]


async def test_amending_one_argument_leaves_the_others_exactly_as_they_were(page, site):
    @tool
    def post(ctx: Context, to: str, body: str, hidden: str, tags: list[str]) -> str:
        """Post."""
        sent.append((to, body, hidden, tags))
        return "posted"

    sent, rest = [], {"body": f"\n{MARKUP}\n two\n", "hidden": f"{UNSEEN}\r\n", "tags": [UNSEEN]}
    model = ScriptedProvider([call("post", to="all", **rest), "Done."])
    agent = Agent("a", model=model, tools=[post], rules=Rulebook({"post": Rule(needs="post")}))
    approval = await ask(site.runtime, agent)
    await (await visit(page, site, "approval", id=approval.id)).get_by_text("Amend the").click()
    assert not set(await page.content()) & set("\u202e\u200b\x1b")
    await page.locator("[name=argument-3]").fill("12")
    await button(page, "Approve as amended").click()
    await expect(page.locator(".amendment dt")).to_have_text(["to"])
    await site.runtime.resume(agent, approval.run_id)
    assert sent == [("12", *rest.values())]


async def test_a_halt_is_on_every_page_until_it_is_lifted(page, site, shop):
    inbox = await visit(await page.context.new_page(), site)
    await button(await visit(page, site, "halts"), "Halt").click()
    await says(page, "[role=alert]", "Nothing was recorded. Say why")
    await page.get_by_label("Action").fill("refund")
    await page.get_by_label("Reason").fill(MARKUP)
    await button(page, "Halt").click()
    await says(inbox, "#halted", f"Writes of refund are halted, by finance: {MARKUP}")
    run = await site.runtime.run(agent := shop.free_agent(), "Pay.", case="order-17")
    await says(inbox, "#stalled .tag", "halted")
    for name, one in {"runs": "", "allowances": "", "case": "order-17", "run": run.run_id}.items():
        await says(await visit(page, site, name, id=one), "#halted", "are halted")

    await follow(page.get_by_role("link", name=f"See {run.halt}"))
    await page.get_by_label("Reason").fill("A false alarm.")
    await button(page, "Lift").click()
    await says(page, ".card", re.compile(r"Lifted\s*by finance.*A false alarm", re.DOTALL))
    await says(inbox, "#stalled", "was lifted")
    await expect(inbox.locator("#halted")).to_have_count(0)
    assert (await site.runtime.resume(agent, run.run_id)).status == "completed"


async def test_a_run_is_cancelled_from_its_page(page, site, shop):
    approval = await ask(site.runtime, shop.agent())
    await (await visit(page, site, "run", id=approval.run_id)).get_by_text("Cancel this").click()
    await button(page, "Cancel it").click()
    await says(page, ".heading .tag", "cancelled")
    assert await site.runtime.pending() == []


async def test_a_providers_usage_and_errors_and_a_crashed_tool_are_told_in_words(
    page, site, tmp_path
):
    @tool(effect="read")
    def look() -> str:
        """Look."""
        raise KeyError("stock")

    script = [
        model_server.Say(calls=[model_server.call("look")], usage=(1000, 100)),
        model_server.Say(calls=[model_server.call("clerk", task="Go.")], usage=(2000, 100)),
        model_server.error(400, f"Bad request {MARKUP}"),
        model_server.Say("It failed.", usage=(3000, 100)),
    ]
    with model_server.ModelServer(script) as server:
        model = OpenAIChat("scripted", base_url=server.base_url)
        agent = Agent(
            "lead", model=model, tools=[look, Child(Agent("clerk", model=model), "Helps.")]
        )
        run = await Runtime(site.journal, rates=rates(tmp_path)).run(agent, "Go.")
    await says(await visit(page, site, "run", id=run.run_id), ".facts", "6,000 in")
    await says(page, ".facts", "$0.0225")
    for text in ("look failed read", "clerk failed", "Bad request <img"):
        await says(page, ".timeline", text)
    await expect(page.locator(".timeline")).not_to_contain_text('"status"')


async def test_a_reason_is_kept_through_read_all_and_a_restart(page, site):
    await ask(site.runtime, editor(added(200)))
    with hosted(site.journal, site.clock) as first:
        await (await visit(page, first)).get_by_label("Reason").fill("Half a thought")
        await follow(page.get_by_role("link", name="Read all to approve"))
        await expect(page.get_by_label("Reason").first).to_have_value("Half a thought")
    with hosted(site.journal, site.clock, port=int(first.origin.rpartition(":")[2])) as second:
        await says(page, "#offline", "as after a restart. Open the address")
        await button(page, "Deny").click()
        await says(page, "[role=alert]", "Nothing was recorded")
        await button(await visit(page, second), "Deny").click()
        await says(page, ".decisions", "Half a thought")


async def test_an_entry_shown_in_full_leads_back_to_its_page(page, site, shop):
    script = [[call("note", text=f"n{number}") for number in range(10)]] * 11 + ["x" * 5000]
    run = await site.runtime.run(shop.free_agent(script, limits=Limits(steps=20)), "Take notes.")
    await page.goto(site.url)
    await page.goto(site.address("run", id=run.run_id, page=2))
    await follow(page.get_by_role("link", name="Show all of it"))
    await follow(page.locator(".back a"))
    await says(page, ".pager", "Page 2 of 2")


async def test_long_names_in_large_text_fit_a_phone(page, site, shop):
    long = "w" * 60
    agent = shop.agent(approvers=[Approvers(count=2, role=long)], needs=long)
    approval = await ask(site.runtime, agent, long, principal=long)
    await site.runtime.approve(approval.id, by=f"{long}!", roles=[long])
    await site.runtime.run(shipper([]), long, case="shipping")
    halt = await site.runtime.halt(by=long, reason=long, agent=long, principal=long)
    await site.runtime.run(Agent(long, model=ScriptedProvider([])), long, principal=long)
    await page.set_viewport_size({"width": 320, "height": 600})
    await deafen(page)
    pages = {"": "", "halts": "", "halt": halt.id, "case": long, "approval": approval.id}
    for name, one in {**pages, "run": approval.run_id, "runs": ""}.items():
        await visit(page, site, name, id=one)
        await page.evaluate("""[...document.body.querySelectorAll("*")]
            .map((one) => [one, parseFloat(getComputedStyle(one).fontSize)])
            .forEach(([one, size]) => (one.style.fontSize = `${2 * size}px`))""")
        assert await page.evaluate("document.documentElement.scrollWidth") <= 320, name
