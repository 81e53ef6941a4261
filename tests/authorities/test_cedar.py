import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from remit import UsageError
from remit.authorities import Cedar, Grant, Question, resource_id
from remit.ports import Commission
from tests.authorities.desk import SUPPORT, ask

ALL = "permit (principal, action, resource);"
POLICIES = """
permit (principal in Team::"shop", action == Action::"payments.refund", resource)
when { context.verified.role == "support" && context.action == "refund" };

@reason("It is over 50 euros.")
forbid (principal, action, resource)
when { context.arguments.cents > 5000 } unless { context.approved };

@reason("nobody refunds that much")
forbid (principal, action, resource) when { context.arguments.cents > 100000 };
"""
ENTITIES = """[{"uid": {"type": "Principal", "id": "desk"}, "attrs": {},
"parents": [{"type": "Team", "id": "shop"}]}]"""


def when(condition, effect="permit"):
    policy = f"{effect} (principal, action, resource) when {{ {condition} }};"
    return Cedar(policy + ALL * (effect == "forbid"))


@pytest.mark.parametrize(
    ("request_", "verdict", "reason"),
    [
        ({"cents": 5000}, "granted", ""),
        ({"cents": 5001}, "asked", "It is over 50 euros."),
        ({"cents": 100001}, "denied", "nobody refunds that much"),
        ({"principal": 'desk" || true'}, "denied", "the policies do not allow it"),
        ({"context": {"role": "guest"}}, "denied", "the policies do not allow it"),
        ({"context": {"team": "shop"}}, "failed", "does not have the attribute `role`"),
        ({"context": None}, "failed", "Start it with context="),
    ],
)
async def test_policies_grant_ask_and_deny(request_, verdict, reason):
    answer = await ask(Cedar(POLICIES, ENTITIES), **request_)
    assert answer.verdict == verdict
    assert reason in answer.reason


@pytest.mark.parametrize("cents", ["9000", None, 9000.5, 2**63, [9000]])
async def test_a_forbid_that_cannot_be_evaluated_grants_nothing(cents):
    answer = await ask(when("context.arguments.cents > 5000", "forbid"), cents=cents)
    assert answer.verdict == "failed"


async def test_the_resource_is_the_cases_uuid():
    assert resource_id("order-17") == "afbd1713-8c20-5478-b3c6-6a3c8ed9f09c"
    assert uuid.UUID(resource_id("order-17")).version == 5
    cedar = when(f'resource == Case::"{resource_id("order-17")}"')
    assert (await ask(cedar)).verdict == "granted"
    assert (await ask(cedar, case="Order-17")).verdict == "denied"


@pytest.mark.parametrize(
    "extra",
    [
        {"__entity": {"type": "Principal", "id": "desk"}},
        [{"deep": {"__extn": {"fn": "ip", "arg": "127.0.0.1"}}}],
        {"__expr": "principal"},
    ],
)
async def test_a_model_cannot_write_an_entity_or_an_extension(extra):
    answer = await ask(when("context.arguments.extra == principal"), extra=extra)
    assert (answer.verdict, "which Cedar would act on" in answer.reason) == ("failed", True)


async def test_the_host_can_and_the_model_cannot_set_what_is_verified():
    owner = {"owner": {"__entity": {"type": "Principal", "id": "desk"}}}
    cedar = when("context.verified.owner == principal")
    assert (await ask(cedar, context=owner)).verdict == "granted"
    assert (await ask(when("context.approved"), extra={"approved": True})).verdict == "asked"


@pytest.mark.parametrize(
    ("arguments", "condition"),
    [
        ({"cents": 5.0}, "context.arguments.cents == 5"),
        ({"cents": 5}, 'context.decimals.cents == decimal("5.0")'),
        ({"cents": 12.5}, 'context.decimals.cents.lessThan(decimal("12.5001"))'),
        ({"exact": "-0.25"}, 'context.decimals.exact == decimal("-0.25")'),
        ({"cents": 5.00001}, 'context.decimals.cents == "5.00001"'),
        ({"extra": None}, "!(context.arguments has extra)"),
        ({"extra": ["a", None]}, '!["a"].containsAll(context.arguments.extra)'),
        ({"extra": True}, "context.arguments.extra"),
    ],
)
async def test_what_cedar_has_no_type_for_is_never_rounded_or_lost(arguments, condition):
    assert (await ask(when(condition), **arguments)).verdict == "granted"


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.decimals() | st.text()
KEYS = st.text().filter(lambda key: key not in ("__entity", "__extn", "__expr"))


@given(st.recursive(SCALARS, lambda one: st.lists(one) | st.dictionaries(KEYS, one)))
def test_an_argument_that_no_policy_reads_changes_nothing(value):
    question = Question(Commission("c", "desk", SUPPORT), "pay", "pay", {"extra": value})
    assert Cedar(ALL)(question) == Grant()


async def test_files_are_read_as_people_save_them_and_guarded(tmp_path):
    paths = [tmp_path / "policies.cedar", tmp_path / "entities.json"]
    for path, text in zip(paths, [f"// Refunds\n{POLICIES}", ENTITIES], strict=True):
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    cedar = Cedar.load(*paths)
    assert (await ask(cedar)).verdict == "granted"
    assert [(one.path, one.allows) for one in cedar.guards] == [(one, "reading") for one in paths]


def test_what_cannot_work_is_refused_when_it_is_loaded(tmp_path):
    with pytest.raises(UsageError, match="policies cannot be read"):
        Cedar("permit (principal")
    with pytest.raises(UsageError, match="have a template"):
        Cedar("forbid (principal == ?principal, action, resource);")
    with pytest.raises(UsageError, match="entities cannot be read"):
        Cedar(ALL, [{"uid": 1}])
    with pytest.raises(UsageError, match=r"absent\.cedar.*No such file"):
        Cedar.load(tmp_path / "absent.cedar")
