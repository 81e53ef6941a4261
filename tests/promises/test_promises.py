"""The promises, through any sequence of operations on one journal.

For a long run, which also shrinks a failure to the fewest steps:

    PROMISES_EXAMPLES=500 PROMISES_SEED=7 pytest tests/promises -k hold
"""

import os
import sys
from datetime import UTC, datetime
from itertools import count

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from remit.core.admission.finishing import may_finish
from remit.core.journal import index
from remit.core.journal.index import NO_PREMISES
from remit.core.reports import pending_of
from remit.core.rules import once
from remit.core.rules.evaluation import _Evaluation
from remit.core.rules.facts import same_person
from remit.core.rules.frontier import quorums_of
from remit.engine.halts import Halts
from remit.engine.services import Services
from tests.postgres import shared_postgres
from tests.promises import checks
from tests.promises.machine import Machine
from tests.promises.operations import OPERATIONS
from tests.promises.world import BEFORE_EFFECT, BEFORE_INTENT, FREE_CENTS, LARGE_CENTS, agent_of

LONG = int(os.environ.get("PROMISES_EXAMPLES", 0))
SEED = int(os.environ.get("PROMISES_SEED", 1))


@pytest.fixture(autouse=True)
def nothing_is_on_its_way(monkeypatch):
    """The ledger has a payment as soon as it is made, so waiting for one would only take time."""
    monkeypatch.setattr(Services, "longest_arrival", 0)


def explore(new_journal, examples, steps, *, shrink=False, **parts):
    options = settings(
        max_examples=examples,
        stateful_step_count=steps,
        phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(SEED)(lambda: Machine(new_journal(), **parts)), settings=options)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A cancelled call may be held at its journal for any number of steps, and must not give up."""
    monkeypatch.setattr("remit.engine.run.interrupts.JOURNAL_SECONDS", 3600)


@pytest.fixture
def new_file(tmp_path):
    numbers = count()
    return lambda: tmp_path / f"{next(numbers)}.db"


@pytest.mark.timeout(0 if LONG else 180)
def test_the_promises_hold_on_sqlite(new_file):
    explore(new_file, LONG or 12, 50, shrink=bool(LONG))


@pytest.mark.slow
@pytest.mark.timeout(0 if LONG else 180)
def test_the_promises_hold_on_postgres():
    explore(shared_postgres().new_database, LONG or 4, 50, shrink=bool(LONG))


def undo(monkeypatch, function, faulty):
    """Put a faulty function in place of a core one, under every name that Remit imports it by."""
    for name, module in list(sys.modules.items()):
        if name.startswith("remit.") and vars(module).get(function.__name__) is function:
            monkeypatch.setattr(module, function.__name__, faulty)


def hunt(new_journal, check, names, **values):
    """Explore with one check, and only the operations that bear on it, to find a fault soon."""
    operations = {
        name: OPERATIONS[name].narrowed(chats=[False], **values) for name in names.split()
    }
    explore(new_journal, 100, 20, operations=operations, checks=[check])


@pytest.mark.slow
def test_it_finds_a_redeployment_that_frees_a_once(new_file, monkeypatch):
    undo(monkeypatch, once._unexplained, lambda *_: [])
    with pytest.raises(AssertionError, match=r"^Paid twice"):
        hunt(new_file, checks.nothing_is_paid_twice, "run rename change_key", until=[None])


@pytest.mark.slow
def test_it_finds_a_case_that_closes_over_an_unsettled_write(new_file, monkeypatch):
    undo(monkeypatch, may_finish, lambda scene, *, disturbed=False: may_finish(scene))
    values = {"cents": [FREE_CENTS], "until": [BEFORE_EFFECT], "holds": [True]}
    with pytest.raises(AssertionError, match=r"^case-\d+ closed over an unsettled write"):
        hunt(new_file, checks.a_case_closes_only_on_the_truth, "run crash finish submit", **values)


@pytest.mark.slow
def test_it_finds_a_draw_that_is_not_checked_as_it_is_taken(new_file, monkeypatch):
    def unchecked(batch, *rest, draw=index._draw):
        premises = batch.premises
        draw(batch, *rest)
        batch.premises = premises

    monkeypatch.setattr(index, "_draw", unchecked)
    monkeypatch.setattr("tests.promises.world.GOODWILL_CENTS", 2 * FREE_CENTS)
    monkeypatch.setattr("tests.promises.world.agent_of", agent_of.__wrapped__)
    monkeypatch.setattr(checks, "GOODWILL_CENTS", 2 * FREE_CENTS)
    values = {"kind": ["goodwill"], "cents": [FREE_CENTS], "until": [BEFORE_INTENT, None]}
    with pytest.raises(AssertionError, match=r"^Overdrawn"):
        hunt(new_file, checks.an_allowance_is_never_passed, "run go_on", **values)


@pytest.mark.slow
def test_it_finds_an_approval_that_outlasts_what_was_looked_up(new_file, monkeypatch):
    monkeypatch.setattr(_Evaluation, "_from_a_lookup", lambda self, found: found)
    names = "run approve edit_order resume_approved"
    values = {"kind": ["goodwill"], "cents": [500], "until": [None], "part": ["grade"]}
    with pytest.raises(AssertionError, match=r"^run-\d+ was approved for another grade"):
        hunt(new_file, checks.each_payment_rests_on_a_current_lookup, names, **values)


@pytest.mark.slow
def test_it_finds_one_person_who_counts_as_two(new_file, monkeypatch):
    undo(monkeypatch, same_person, lambda one, other: one == other)
    values = {"kind": ["refund"], "cents": [LARGE_CENTS], "until": [None]}
    check, names = checks.each_payment_is_what_was_asked_and_approved, "run approve resume_approved"
    with pytest.raises(AssertionError, match=r"^effect-\d+ has too few signatures"):
        hunt(new_file, check, names, **values)


@pytest.mark.slow
def test_it_finds_an_amendment_that_skips_its_tier(new_file, monkeypatch):
    undo(monkeypatch, quorums_of, lambda *_: ())
    values = {"kind": ["refund"], "until": [None]}
    check, names = checks.each_payment_is_what_was_asked_and_approved, "run amend resume_approved"
    with pytest.raises(AssertionError, match=r"^effect-\d+ has too few signatures"):
        hunt(new_file, check, names, **values)


@pytest.mark.slow
def test_it_finds_a_halt_that_is_not_checked_in_the_commit(new_file, monkeypatch):
    monkeypatch.setattr(Halts, "premises", lambda self, others=NO_PREMISES: others)
    values = {"cents": [FREE_CENTS], "until": [BEFORE_INTENT], "action": ["refund*"]}
    with pytest.raises(AssertionError, match=r"^effect-\d+ started during a halt"):
        hunt(new_file, checks.a_halt_stops_what_it_names, "run halt go_on", **values)


@pytest.mark.slow
def test_it_finds_an_expired_approval_that_is_shown_as_pending(new_file, monkeypatch):
    long_ago = datetime.min.replace(tzinfo=UTC)
    undo(monkeypatch, pending_of, lambda case, run, now: pending_of(case, run, long_ago))
    with pytest.raises(AssertionError, match=r"^approval-\d+ has expired, and is shown as pending"):
        hunt(new_file, checks.pending_agrees_with_show, "run approve expire", until=[None])
