import asyncio
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from remit import Agent, Handoff, Limits, Rule, Rulebook, Runtime, audit
from remit.hosts.metadata import WORKER
from remit.hosts.web.inbox import PAGE_WAITS
from remit.rules import Kind, result
from remit.testing import FakeClock, ScriptedProvider, call
from tests.engine.test_grounds import payer
from tests.hosts.temporal.conftest import address  # noqa: F401
from tests.hosts.temporal.conftest import site as temporal  # noqa: F401
from tests.hosts.web.journals import ask, editor, lead, metered, rates, reviewed
from tests.hosts.web.site import hosted, opened, words
from tests.postgres import postgres_url  # noqa: F401
from tests.shop import explode


def cases(response):
    return re.findall(r"/case\?id=([\w-]+)", response.text)


def days_ago(days):
    return FakeClock(datetime.now(UTC) - timedelta(days))


async def test_a_card_has_all_that_an_approver_needs(site, shop):
    await ask(Runtime(site.journal, clock=days_ago(3)), lead(shop))
    text = site.text()
    assert text.count("needs approval") == 1  # The child's, which its parent waits for too.
    for fact in (
        "Case order-17 Asked by clerk, for support Asked 3 days ago Expires in 4 days",
        "Arguments cents 500",
        "eligible holds current for case at #0 , from lookup, 3 days ago",
        "Why refund needs the capability payments.refund.",
        'The agent "lead" was started from Python. A worker that has it tries to continue a run',
    ):
        assert fact in text


async def test_a_scope_is_shown_with_the_run_and_with_what_it_holds_back(site, shop):
    run = await Runtime(site.journal).run(shop.agent(), "Go.", case="c", scope={})
    assert "Scope Every write needs approval." in site.text("run", id=run.run_id)
    assert "Scope Every write" in site.text() and "is outside this run's scope" in site.text()


async def test_the_page_says_that_a_worker_will_try_and_one_does(temporal, shop):  # noqa: F811
    with opened(temporal.journal) as site:
        async with temporal.worker(agent := shop.agent()):
            run_id = await temporal.scheduler.submit(agent, "It broke.", case="order-17")
            [approval] = (await temporal.until(run_id, lambda run: run.status)).pending
            assert f'A worker on the queue "{temporal.queue}" will try' in site.text()
            site.post("approval", approval.id, seal=site.seal(), verdict="approve")
            assert (await temporal.scheduler.wait(run_id)).status == "completed"
    assert shop.paid == [500]


@pytest.mark.parametrize("metadata", [{}, {WORKER: "shop"}], ids=["from Python", "on a queue"])
@pytest.mark.parametrize("works_for", [(), ["payer"]], ids=["pages", "pages that work"])
async def test_the_page_promises_nothing_that_a_rename_can_break(tmp_path, metadata, works_for):
    runtime = Runtime(journal := tmp_path / "j.db")
    run = await runtime.run(payer([]), "Pay.", metadata=metadata)
    await runtime.approve(run.pending[0].id, by="finance")
    assert (await runtime.resume(payer([], "send"), run.run_id)).status == "failed"
    with hosted(journal, works_for=works_for) as site:
        for text in (site.text(), site.text("run", id=run.run_id)):
            assert re.search(r"(will try|tries) to continue .* logs? (says )?why", text)
            assert not re.search("will continue|continues|goes on when", text)


async def test_the_page_names_no_worker_for_a_run_that_was_cancelled_in_doubt(tmp_path, shop):
    runtime, shop.after_paying = Runtime(journal := tmp_path / "j.db"), explode
    run = await runtime.run(agent := shop.free_agent(), "Go.")
    await runtime.cancel(run.run_id)
    with hosted(journal, works_for=[agent.name]) as site:
        text = site.text("run", id=run.run_id)
    assert ("No worker will continue" in text, "A worker" in text) == (True, False)


async def test_a_case_shows_what_a_doubt_and_a_halt_hold_up(site, shop):
    shop.after_paying = explode
    await site.runtime.run(shop.free_agent(), "Go.", case="c")
    halt = await site.runtime.halt(by="ops", action="note")
    text = site.text("case", id="c")
    assert "No write can start until refund, which is in doubt, is settled." in text
    assert text.count(f"It cannot start until {halt.id} is lifted.") == 1


async def test_the_page_leaves_an_authorized_call_to_its_caller_beside_a_worker(tmp_path):
    runtime = Runtime(journal := tmp_path / "j.db")
    await runtime.authorize(payer([]), "pay", {"cents": 5}, case="c", key="call-1")
    with hosted(journal, works_for=["payer"]) as site:
        assert "making the same call again" in site.text() and "A worker" not in site.text()


async def test_the_pages_leave_a_proposal_to_its_caller(site):
    reply = await site.runtime.propose(payer([]), "pay", {"cents": 5}, key="call-1")
    for text in (site.text(), site.text("run", id=reply.run.run_id)):
        assert "Its caller goes on by making the same call again." in text
        assert ("resume" in text, "worker" in text) == (False, False)


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_the_inbox_pages_through_all_that_waits_oldest_first(store, request, tmp_path, shop):
    journal = request.getfixturevalue("postgres_url") if store == "postgres" else tmp_path / "j.db"
    clock, asked = days_ago(1), []
    async with Runtime(journal, clock=clock) as runtime:
        for number in range(3 * PAGE_WAITS + 5):
            clock.advance(seconds=-1)  # The order in which runs start says nothing.
            asked.insert(0, await ask(runtime, shop.agent(), f"order-{number}"))
        with opened(journal) as site:
            assert f"{len(asked)} waiting" in site.text()
            await asyncio.gather(*(runtime.deny(one.id, by="finance") for one in asked[:30]))
            await runtime.cancel(asked[30].run_id)
            await ask(site.runtime, shop.agent(), "new")
            seen, page = [], site.get()
            while page:
                seen += cases(page)
                page = site.follow(page, "Later ones")
    assert seen == [*(one.case_id for one in asked[31:]), "new"]


async def test_a_click_decides_only_the_request_that_was_shown(site, shop):
    old = await ask(site.runtime, agent := shop.agent())
    seal = site.seal()
    later = FakeClock(datetime.now(UTC) + timedelta(8))
    [new] = (await Runtime(site.journal, clock=later).resume(agent, old.run_id)).pending

    response = site.post("approval", old.id, seal=seal, verdict="approve", reason="<b>Fine.")
    assert response.status_code == 409
    assert f"Nothing was recorded. {old.id} expired at" in words(response)
    assert f"It was replaced by {new.id}" in words(response)
    assert "You wrote: <b>Fine." in words(response)
    assert [one.id for one in await site.runtime.pending()] == [new.id]


async def test_what_has_expired_leaves_the_inbox_and_cannot_be_approved(site, shop):
    await ask(site.runtime, shop.agent())
    old = await ask(Runtime(site.journal, clock=days_ago(8)), shop.agent(), "old")
    assert cases(site.get()) == ["order-17"]
    response = site.post("approval", old.id, seal=site.seal(), verdict="approve")
    assert (response.status_code, "Resume its run to ask again" in response.text) == (409, True)


async def test_only_someone_who_has_seen_an_approval_takes_it_back(site, shop):
    approval = await ask(site.runtime, agent := shop.agent())
    seal = site.seal()
    await site.runtime.approve(approval.id, by="reviewer")
    late = site.post("approval", approval.id, seal=seal, verdict="deny")
    assert (late.status_code, "already approved by reviewer" in late.text) == (409, True)
    assert "Take the approval back" in late.text
    assert "Denied by finance" in words(
        site.post("approval", approval.id, seal=seal, verdict="revoke")
    )
    await site.runtime.resume(agent, approval.run_id)
    assert shop.paid == []
    assert re.search(
        "approved by reviewer.*denied by finance", site.text("run", id=approval.run_id)
    )


async def test_a_principal_is_told_that_someone_else_must_approve(site, shop):
    await ask(site.runtime, shop.agent(), principal="Finance")
    assert "<button disabled>Approve" in site.get().text
    assert "someone else must approve" in site.text()


async def test_a_write_in_doubt_is_listed_once_and_settled_once(site, shop):
    shop.after_paying = explode
    for _ in range(2):
        run = await site.runtime.run(shop.free_agent(), "Refund.", case="order-17")
    assert site.text().count("ConnectionError: the line dropped") == 1
    seal = site.seal()
    verdicts = ("refused", "refused", "performed")
    sent = [site.post("effect", run.in_doubt.id, seal=seal, verdict=one) for one in verdicts]
    assert [one.status_code for one in sent] == [200, 200, 409]
    assert "It did not happen, said finance" in words(sent[2])
    assert "0 waiting" in site.text()


async def test_a_run_that_waits_for_evidence_is_listed_until_that_comes(site, shop):
    run = await site.runtime.run(reviewed(shop), "Note it.", case="order-17")
    assert f"remit review {run.run_id}" in site.text()
    await site.runtime.submit("order-17", "review", True, by="reviewer")
    assert "0 waiting" in site.text()


async def test_a_run_shows_refusals_approvals_children_usage_and_its_chain(site, shop, tmp_path):
    runtime = Runtime(site.journal, rates=rates(tmp_path))
    approval = await ask(runtime, agent := lead(shop))
    await runtime.approve(approval.id, by="finance", reason="The photo shows it.")
    await runtime.resume(agent, approval.run_id)
    page = site.get("run", id=approval.run_id)
    story = (
        r"Tokens 7,850 in, 540 out Cost \$0.03165",
        r"Hash chain intact \d+ records",
        r"Step 1: 7,035 in: 6,600 out: 435",
        r"Step 2: \$0.005325",
        "clerk started as a child",
        "refund refused .* Run lookup",
        "lookup performed read",
        "refund performed write .* approved by finance .* The photo shows it.",
        "lead proposed to finish .* The lamp is refunded.",
    )
    assert re.search(".*".join(story), words(page))
    assert re.fullmatch("0+1+0+", "".join(re.findall(r'class="depth-(\d)', page.text)))


async def test_unknown_usage_is_never_shown_as_zero(site, shop):
    approval = await ask(site.runtime, shop.agent())
    for text in (site.text("run", id=approval.run_id), site.text("runs")):
        assert "unknown" in text
        assert "$0" not in text


async def test_a_long_run_comes_in_pages_and_a_long_result_is_offered_whole(site, shop):
    script = [*(call("note", text=f"n{number}") for number in range(249)), "x" * 5000 + "END"]
    agent = shop.free_agent(script, limits=Limits(steps=300, model_calls=300))
    run = await site.runtime.run(agent, "Take notes.")
    seen, page = [], site.get("run", id=run.run_id)
    while page:
        seen += re.findall(r'text "n(\d+)"', words(last := page))
        page = site.follow(page, "Next")
    assert seen == [str(number) for number in range(249)]
    assert "3,503 more characters are not shown" in words(last)
    assert "x" * 5000 + "END" in site.follow(last, "Show all of it").text


@pytest.mark.parametrize("text", ["x" * 20_000, "x\n" * 200])
async def test_long_arguments_are_not_approved_unseen(site, text):
    approval = await ask(site.runtime, editor(text=f"{text}END"))
    assert 'value="approve"' not in site.get().text
    assert f"{text}END" in site.get("approval", id=approval.id).text


async def test_a_case_shows_claims_evidence_and_why_actions_are_blocked(site, shop):
    approval = await ask(site.runtime, agent := lead(shop))
    text = site.text("case", id="order-17")
    assert "refund needs approval It needs the capability payments.refund." in text
    assert "refundable holds" in text
    assert "eligible holds current" in text

    await site.runtime.approve(approval.id, by="finance")
    await site.runtime.resume(agent, approval.run_id)
    text = site.text("case", id="order-17")
    assert "refund blocked It may happen only once for this case" in text
    assert "refundable unknown" in text
    assert "eligible held lapsed" in text


async def test_evidence_at_an_empty_host_revision_is_current(site, shop):
    rules = Rulebook(
        {"lookup": Rule(proves={"eligible": result("refundable").eq(True)})},
        evidence={"eligible": Kind(subject="ledger")},
    )
    model = ScriptedProvider([call("lookup"), "Done."])
    agent = Agent(
        "desk", model=model, tools=[shop.lookup], rules=rules, revisions=lambda ctx: {"ledger": ""}
    )
    await site.runtime.run(agent, "Look it up.", case="order-17")
    assert "eligible holds current" in site.text("case", id="order-17")


async def test_tampering_shows_at_once_and_hides_no_other_case(site, shop):
    bad, _ = [await ask(site.runtime, shop.agent(), case) for case in ("bad", "good")]
    seal = site.seal()
    with closing(sqlite3.connect(site.journal)) as db, db:
        changed = "CAST(replace(CAST(body AS TEXT), '500', '9') AS BLOB)"
        db.execute(f"UPDATE entries SET body = {changed} WHERE case_id = 'bad'")
    for text in (site.text(), site.text("run", id=bad.run_id), site.text("case", id="bad")):
        assert "has content that was changed after it was written" in text
        assert "cents 9" not in text
    assert cases(site.get()) == ["good"]
    assert site.post("approval", bad.id, seal=seal, verdict="approve").status_code == 409


async def test_a_deleted_key_shows_on_the_pages_of_its_case(site, shop):
    run = await site.runtime.run(shop.agent(needs=None), "Pay.", case="order-17")
    pages = [("run", run.run_id), ("case", "order-17")]
    assert all("Hash chain intact" in site.text(page, id=name) for page, name in pages)
    with closing(sqlite3.connect(site.journal)) as db, db:
        db.execute("DELETE FROM keys WHERE key LIKE 'once:%'")
    assert all("is missing, or another case's" in site.text(page, id=name) for page, name in pages)


async def test_a_forgotten_case_shows_nothing_of_its_content(site, shop):
    run = await site.runtime.run(shop.free_agent(), "A secret.", case="order-17")
    assert "A secret." in site.text("run", id=run.run_id)
    await audit.forget(site.runtime.journal, "order-17", by="legal")
    await site.runtime.journal.aclose()
    assert "It was forgotten by legal" in site.text("case", id="order-17")
    assert "secret" not in site.text("run", id=run.run_id) + site.text("runs")


async def test_runs_are_searched_filtered_and_paged_and_their_spend_is_totalled(site, tmp_path):
    assert "No runs yet" in site.text("runs")
    async with Runtime(
        site.journal, rates=rates(tmp_path), clock=(clock := days_ago(40))
    ) as runtime:
        for number in range(60):
            clock.advance(days=38 * (number == 10))
            agent = Agent(f"agent-{number % 2}", model=metered("Done."))
            await runtime.run(
                agent, f"Lamp {number}.", case=f"c{number}", principal=f"p{number % 3}"
            )
        await runtime.enqueue(agent, "Later.", case="queued")

    def found(**query):
        seen, page = [], site.get("runs", **query)
        while page:
            seen += cases(page)
            page = site.follow(page, "Older")
        return seen

    assert found(status="completed") == [f"c{number}" for number in range(59, -1, -1)]
    assert found(agent="agent-0") == [f"c{number}" for number in range(58, -1, -2)]
    assert found(text="8. LAMP", principal="p0") == ["c48", "c18"]
    assert found(status="unfinished") == found(case="queued") == ["queued"]
    assert "No run matches" in site.text("runs", text="chair")
    text = site.text("runs")
    assert "Spend $0.18" in text
    assert "agent-0 $0.09 25 22,500" in text
    assert f"{clock.now().date()} $0.18 50 45,000" in text
    assert "Spend $0.036" in words(site.follow(site.get("runs"), "← Earlier"))


async def test_a_conversation_is_followed_from_run_to_run(site):
    model = ScriptedProvider([call("transfer_to_billing"), "One.", "Two."])
    desk = Agent("desk", model=model, tools=[Handoff(Agent("billing", model=model))])
    first, _ = [await site.runtime.run(desk, task, session="chat") for task in ("Hi.", "More.")]
    page = site.get("run", id=first.run_id)
    assert "handed to billing" in words(page) and not site.follow(page, "Previous message")
    page = site.follow(page, "Next message")
    assert "chat, message 2 of 2" in words(page) and not site.follow(page, "Next message")
    assert "Task Hi." in words(site.follow(page, "Previous message"))
