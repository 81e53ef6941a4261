import asyncio

import pytest

from remit import Rule, Rulebook
from remit.documents import dump_rulebook
from tests.checking.store import BOOK, Store, with_allowance, with_rule
from tests.hosts.cli.terminal import remit


@pytest.fixture
def export(journal, tmp_path):
    """Two small refunds, one that was refused, and one that waits."""

    async def fill():
        store = Store(journal=journal)
        async with store.runtime:
            for order, cents in [(1, 100), (2, 100), (11, 100), (3, 500)]:
                await store.do("refund", f"order-{order}", order_id=order, cents=cents)

    asyncio.run(fill())
    (path := tmp_path / "export.jsonl").write_text(remit("export").out)
    return path


def replay(export, book, *flags):
    (path := export.with_name("new.yaml")).write_text(dump_rulebook(book))
    return remit("replay", export, "--rules", path, "--journal", "absent.db", *flags)


def test_a_change_fails_the_command_only_when_that_is_asked_for(export):
    assert replay(export, BOOK, "--strict").code == 0
    tight = with_allowance(limit=150)
    assert replay(export, tight).code == 0
    ran = replay(export, tight, "--fail-on-change")
    assert ran.code == 1
    assert "It draws 100, and 50 is left." in ran.out
    assert "2 of 4 decisions in 4 runs would change.\nStranded: 1 waiting run" in ran.out


@pytest.mark.parametrize(
    ("terms", "said"),
    [
        ({"when": "item(1).cents > 0"}, "Left out: 1 decision, for want of a recorded lookup."),
        ({"once": "{order_id}"}, 'was: ["{context(tenant)}:{order_id}"]'),
    ],
)
def test_only_strict_fails_for_what_is_undecided_or_stranded(export, terms, said):
    book = with_rule("refund", **terms)
    assert replay(export, book, "--fail-on-change").code == 0
    ran = replay(export, book, "--strict")
    assert (ran.code, said in ran.out + ran.err) == (1, True)


def test_a_renamed_tool_is_not_said_to_void_an_approval(export):
    book = Rulebook({"repay": Rule()})
    assert "give --agent" in replay(export, book).err
    ran = replay(export, book, "--agent=store")
    assert "refund: a waiting request would have no tool" in ran.out
    assert ("The approval stays good" in ran.out, "void" in ran.out) == (True, False)
    assert "Stranded: 1 waiting request." in ran.out


def test_a_damaged_case_is_named_and_fails_the_command(export):
    export.write_text(export.read_text().replace('"user":"bob"', '"user":"ann"'))
    ran = replay(export, BOOK, "--json")
    found = ran.json["replay"]
    assert (ran.code, found["runs"], [*found["damaged"]]) == (1, 3, ["order-11"])


def test_explain_shows_the_recorded_lookups_and_says_when_one_is_lacking(export):
    ran = remit("explain", "order-11", "refund", '{"order_id": 11, "cents": 1}')
    assert "The lookup order (get_order order_id=11) was" in ran.out
    ran = remit("explain", "order-11", "refund", '{"order_id": 1, "cents": 1}')
    assert ran.out.startswith('refund cannot be judged:\n  The rule reads the lookup "order"')


@pytest.mark.parametrize("gate", ["--strict", "--fail-on-change"])
def test_a_gate_fails_if_no_decision_was_checked(export, gate):
    renamed = Rulebook({"repay": Rule()})
    assert replay(export, renamed).code == 0
    for ran in (replay(export, renamed, gate), replay(export, BOOK, gate, "--agent=stroe")):
        assert (ran.code, "No decision was checked" in ran.err) == (1, True)
