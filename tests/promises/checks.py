"""What must hold after every step. To add something, write one function under `@check`."""

import json
from collections import Counter

from remit import Report, audit
from remit.checking import explain
from remit.core.rules.allowances import UNIT, pool_of
from tests.promises.site import Site
from tests.promises.world import FREE_CENTS, GOODWILL_CENTS, GOODWILL_WINDOW

CHECKS = []


def check(function):
    CHECKS.append(function)
    return function


# The promises, against the ledger


@check
async def nothing_is_paid_twice(world):
    debts = Counter(one.job.debt for one in world.ledger.where("paid").values())
    assert max(debts.values(), default=1) == 1, f"Paid twice: {debts}"
    assert max(world.ledger.started.values(), default=1) == 1, "An effect started twice"


@check
async def each_payment_is_what_was_asked_and_approved(world):
    for name, one in world.ledger.payments.items():
        if one.arguments["cents"] > FREE_CENTS or one.arguments != one.job.arguments:
            assert one.signed, f"{name} has no approval that stood for exactly its arguments"
            assert one.signed.enough, f"{name} has too few signatures"
            assert one.admitted_at < one.signed.shown.expires_at, f"{name} used an expired approval"


@check
async def a_halt_stops_what_it_names(world):
    for name, one in world.ledger.payments.items():
        actions = {halt.action for halt in one.halts}
        assert not actions & {None, f"{one.job.kind}*"}, f"{name} started during a halt"
    assert await world.desk.halts() == world.ledger.halts
    if any(halt.action is None for halt in world.ledger.halts):
        for name, run in world.runs.items():
            calls = world.before[name].usage.model_calls if name in world.before else 0
            assert run.usage.model_calls == calls, f"{name} asked its model during a halt"


@check
async def each_payment_rests_on_a_current_lookup(world):
    for one in world.goodwill():
        name, sight = one.job.run_id, one.sight
        assert sight, f"{name} paid on what an earlier call looked up"
        assert not sight.order.frozen, f"{name} paid for a frozen order"
        assert sight.earlier == one.earlier, f"{name} looked before another payment on its case"
        if one.signed:
            shown = one.signed.shown.lookups[0].result["grade"]
            assert shown == sight.order.grade, f"{name} was approved for another grade"


@check
async def an_allowance_is_never_passed(world):
    payments = world.goodwill()
    for end in (one.admitted_at for one in payments):
        within = (one for one in payments if end - GOODWILL_WINDOW < one.admitted_at <= end)
        total = sum(one.arguments["cents"] for one in within)
        assert total <= GOODWILL_CENTS, f"Overdrawn: {total} by {end}"


@check
async def the_draws_match_the_effects(world):
    runs = (run for name, run in world.runs.items() if world.jobs[name].kind == "goodwill")
    held = [
        one.arguments["cents"] for run in runs for one in run.effects if one.status != "refused"
    ]
    assert await world.desk.journal.drawn(pool_of("goodwill", ""), 0) == sum(held) * UNIT


@check
async def the_journal_matches_the_ledger(world):
    effects, payments = world.effects(), world.ledger.payments
    assert payments.keys() <= effects.keys(), "A write started with no intent"
    for name, effect in effects.items():
        state = payments[name].state if name in payments else "void"
        truth = {"paid": "performed", "void": "refused", "sent": "unknown"}[state]
        assert effect.status in (truth, "unknown"), f"{name} is {effect.status}, and was {state}"
        assert name not in payments or effect.arguments == payments[name].arguments


@check
async def a_case_has_one_write_at_a_time(world):
    for case in world.cases():
        assert len(world.unsettled(case)) <= 1, f"{case} has two unsettled writes"


@check
async def a_case_closes_only_on_the_truth(world):
    earlier = {run.case_id for run in world.before.values() if run.outcome}
    for case in world.closed():
        assert not world.unsettled(case), f"{case} closed over an unsettled write"
        assert case in earlier | world.ledger.confirmed, f"{case} closed on a false outcome"
    for name, run in world.before.items():
        if run.case_id in earlier and not world.jobs[name].outside:  # That may yet be reported.
            assert world.runs[name].effects == run.effects, f"{name} wrote on a closed case"


@check
async def a_started_write_is_let_finish(world):
    for name, one in world.ledger.payments.items():
        assert not one.cut_off_unforced, f"{name} was cut off, and nobody forced that"


@check
async def every_call_settles(world):
    if run := world.returned:
        # A resume by a version that cannot perform a waiting request leaves that request as it was.
        unfit = "no longer has such a tool", 'has spent "once"'
        assert run.status != "failed" or any(why in run.reason for why in unfit), run.reason
        if not run.status.waiting and run.status != "failed":
            assert all(one.revalidation != "waiting" for one in run.requests), (
                "A call is unanswered"
            )


@check
async def a_conversation_asks_for_nothing_twice(world):
    asked = Counter(
        (session, one.action, json.dumps(one.arguments))
        for one in world.pending().values()
        if (session := world.jobs[one.run_id].session) and not one.amends
    )
    assert max(asked.values(), default=1) == 1, f"Asked twice: {asked}"


@check
async def the_journal_verifies(world):
    assert not (await audit.verify(world.desk.journal)).faults


# One answer to each question, whoever is asked


@check
async def pending_agrees_with_show(world):
    shown = world.pending()
    for name, one in shown.items():
        assert world.clock.now() < one.expires_at, f"{name} has expired, and is shown as pending"
        if signed := world.ledger.signatures.get(name):
            assert not (signed.denied or signed.enough), f"{name} is decided, and is pending"
    listed = {one.id: one for one in await world.desk.pending()}
    assert listed == shown, "pending() and show() differ"


@check
async def every_process_has_the_same_conversation(world):
    for session in world.sessions():
        runs = [run for run in world.runs.values() if run.session == session]
        numbers = sorted(one.number for run in runs for one in run.requests)
        assert numbers == [*range(1, len(numbers) + 1)], f"{session} has the requests {numbers}"
        if runs != [world.before.get(run.run_id) for run in runs]:
            said = await world.desk.history(session)
            for worker in (one for one in world.workers if not one.task):
                assert await worker.runtime.history(session) == said, (
                    f"{worker} has another history"
                )


@check
async def a_result_agrees_with_show(world):
    # A resume that lacks a waiting request's tool fails without recording anything.
    if (run := world.returned) and run.status != "failed":
        lifted = run.halt not in (None, *(one.id for one in world.ledger.halts))  # As it stopped.
        for name in {*Report.__struct_fields__} - ({"reason"} if lifted else set()):
            assert getattr(run, name) == getattr(world.runs[run.run_id], name), name


@check
async def explain_agrees_with_the_ledger(world):
    """What has been taken is blocked. The rest is free, unless a release has hidden its past."""
    taken = {
        world.jobs[name].debt
        for name, run in world.runs.items()
        if any(effect.status != "refused" for effect in run.effects)
    }
    for name in list(world.runs)[-3:]:
        job, run = world.jobs[name], world.runs[name]
        pays_nothing = job.kind is None or run.last_agent != "payments"
        if pays_nothing or world.started_under[name] != len(world.releases):
            continue
        action = next(one.tool for one in world.release if one.kind == job.kind)
        seen = await explain(world.desk.journal, name, action, job.arguments, clock=world.clock)
        standing = seen.frontier[action]
        if job.debt in taken or run.case_id in world.closed():
            assert standing.status == "blocked", f"{name}: {action} is {standing}"
        elif job.kind != "goodwill" and world.declared and not world.unsettled(job.case):
            free = "needs_approval" if job.cents > FREE_CENTS else "admissible"
            assert standing.status == free, f"{name}: {action} is {standing}"


@check
async def the_pages_agree(world):
    site = world.site = world.site or await Site.serving(world)
    runs, cards = world.runs, await site.inbox()

    shown = world.pending()
    assert cards["approval"].keys() == shown.keys(), "The inbox differs on approvals"
    for name, card in cards["approval"].items():
        for key, value in shown[name].arguments.items():
            assert f"{key} {json.dumps(value)} " in card, f"The card of {name} hides its {key}"
    unsettled = {name for case in world.cases() for name in world.unsettled(case)}
    assert world.doubts() <= cards["effect"].keys() <= unsettled, "The inbox differs on doubts"

    changed = [run for name, run in runs.items() if run != world.before.get(name)]
    for run in changed:
        status, decisions = await site.run(run.run_id)
        assert status == (run.status or "unfinished"), f"The page of {run.run_id} says {status}"
        assert decisions == [one.id for one in run.pending]
    for case in {run.case_id for run in changed}:
        seen = await explain(world.desk.journal, case, clock=world.clock)
        assert seen.closed == ("settled" if case in world.closed() else None)
        frontier = {action: one.status for action, one in seen.frontier.items()}
        assert await site.case(case) == (seen.closed, frontier), f"The page of {case} differs"
