import tomllib

import pytest

from remit import UsageError
from remit.authorities import Grants
from tests.authorities.desk import ask

FILE = tomllib.loads("""
[[grants]]
capability = "payments.*"
principals = ["desk"]
context = { role = "support" }
arguments = { cents = { gt = 0, le = 5000 }, "extra.currency" = { one_of = ["EUR", "GBP"] } }

[[grants]]
capability = "payments.refund"
context = { role = "finance" }
""")
USUAL = {"cents": 5000, "extra": {"currency": "EUR"}}


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({}, "granted"),
        ({"cents": 5001}, "asked"),
        ({"cents": "5001"}, "asked"),
        ({"cents": -1}, "asked"),
        ({"cents": None}, "asked"),
        ({"cents": True}, "asked"),
        ({"cents": [1]}, "asked"),
        ({"extra": {"currency": "USD"}}, "asked"),
        ({"extra": {}}, "asked"),
        ({"principal": "Desk"}, "asked"),
        ({"principal": None}, "asked"),
        ({"context": None}, "asked"),
        ({"context": {"role": "finance"}, "cents": 10**9}, "granted"),
    ],
)
async def test_a_grant_covers_only_what_meets_all_its_terms(change, verdict):
    assert (await ask(Grants(**FILE), **USUAL | change)).verdict == verdict


@pytest.mark.parametrize(
    ("grants", "verdict"),
    [
        (["payments.refund"], "granted"),
        (["payments"], "asked"),
        ([], "asked"),
        ([{"capability": "*", "principals": []}], "asked"),
        ([{"capability": "*", "arguments": {"extra": {"ne": "x"}}}], "asked"),
    ],
)
async def test_nothing_is_granted_by_omission(grants, verdict):
    assert (await ask(Grants(grants))).verdict == verdict


@pytest.mark.parametrize(("otherwise", "verdict"), [("ask", "asked"), ("deny", "denied")])
async def test_the_term_that_was_missed_is_named(otherwise, verdict):
    answer = await ask(Grants(**FILE, otherwise=otherwise), **USUAL | {"cents": 9000})
    assert answer.verdict == verdict
    assert "one needs cents at most 5000" in answer.reason


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"principal": ["a"]}, 'did you mean "principals"'),
        ({"principals": "desk"}, "must be a list of names"),
        ({"principals": None}, "must be a list of names"),
        ({"capability": ""}, 'needs a "capability"'),
        ({"arguments": {"cents": {"max": 5}}}, '"max" of "cents" is not one of'),
        ({"arguments": {"cents": {}}}, "needs a name and a comparison"),
        ({"arguments": {"cents": {"le": "5"}}}, "takes a number"),
        ({"arguments": {"to": ["a"]}}, 'use "one_of"'),
        ({"context": {"role": {"one_of": "support"}}}, "takes a list"),
        ({"context": ["role"]}, "must map names"),
    ],
)
def test_a_mistake_is_named_and_never_widens_a_grant(terms, message):
    with pytest.raises(UsageError, match=f"Grant 2.*{message}"):
        Grants(["a", {"capability": "b"} | terms])


def test_one_name_is_not_taken_for_a_list_of_letters():
    with pytest.raises(UsageError, match="takes a list"):
        Grants("fs.*")
