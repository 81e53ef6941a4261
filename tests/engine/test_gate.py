import asyncio
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from remit import Agent, Limits, Rule, Rulebook, UsageError, tool
from remit.providers import Anthropic
from remit.rules import performed
from remit.testing import call
from tests.shop import explode


async def test_an_outside_proposal_gets_a_refusal_an_approval_and_one_result(runtime, other, shop):
    agent = shop.agent([])

    def submit(runtime, action, key, **arguments):
        return runtime.propose(agent, action, arguments, key=key, case="c", principal="support")

    early = await submit(runtime, "refund", "1", cents=5)
    assert (early.status, early.text[-11:]) == ("refused", "Run lookup.")
    assert (await submit(runtime, "lookup", "2")).result == {"refundable": True, "cents": 500}
    assert (await submit(runtime, "refund", "1", cents=5)).status == "refused"
    waiting = await submit(runtime, "refund", "3", cents=5)
    assert (await submit(other, "refund", "3", cents=5)).pending == waiting.pending

    await other.approve(waiting.pending[0].id, by="finance")
    with pytest.raises(UsageError, match="another proposal"):
        await submit(runtime, "refund", "3", cents=900)
    replies = await asyncio.gather(
        *(submit(r, "refund", "3", cents=5) for r in (runtime, other) * 2)
    )
    assert ([(one.status, one.text) for one in replies], shop.paid) == (
        [("performed", "paid")] * 4,
        [5],
    )


async def test_it_needs_no_model_owes_no_outcome_and_resumes_like_any_run(runtime, shop):
    rules = Rulebook(
        {"refund": Rule(needs="pay"), "note": Rule()}, outcomes={"paid": performed("refund")}
    )
    agent = Agent("gate", tools=[shop.refund, shop.note], rules=rules)
    assert (await runtime.propose(agent, "note", "{}", key="k", case="c")).run.status == "completed"
    reply = await runtime.propose(agent, "refund", '{"cents": 5}', key="k", case="d")
    await runtime.approve(reply.pending[0].id, by="finance")
    assert ((await runtime.resume(agent, reply.run.run_id)).outcome, shop.paid) == ("paid", [5])
    with pytest.raises(UsageError, match="needs model="):
        await runtime.run(agent, "Go.")


async def test_a_proposal_in_doubt_is_not_sent_again(runtime, shop):
    shop.after_paying = explode
    for _ in range(2):
        reply = await runtime.propose(shop.free_agent(), "refund", {"cents": 5}, key="k")
    assert (reply.status, shop.paid) == ("in_doubt", [5])


async def test_a_queued_run_is_started_by_a_resume(runtime, other, shop):
    run_id = await runtime.enqueue(agent := shop.free_agent(), "Go.")
    assert ((await other.show(run_id)).status, shop.paid) == (None, [])
    assert ((await other.resume(agent, run_id)).status, shop.paid) == ("completed", [500])
    await runtime.cancel(run_id := await runtime.enqueue(agent, "Go."))
    assert (await other.resume(agent, run_id, revive=False)).status == "cancelled"
    with pytest.raises(UsageError, match="deps= is not stored"):
        await runtime.enqueue(agent, "Go.", deps=object())


async def test_a_run_that_does_not_wait_refuses_what_needs_approval(shop):
    run = await shop.agent(limits=Limits(on_approval="refuse")).run("Go.", case="c")
    assert (run.status, shop.paid) == ("completed", [])
    assert "does not wait" in run.requests[1].reason


@pytest.mark.parametrize(("policy", "paid"), [("discard", []), ("keep", [1])])
async def test_a_step_that_overspends_is_discarded_or_kept(shop, policy, paid):
    limits = Limits(tokens=100, on_overspend=policy)

    class Reports:
        async def propose(self, step):
            turn = await step.ask()
            step.model.report(input_tokens=101)
            return turn

    run = await shop.free_agent([call("refund", cents=1)], proposer=Reports(), limits=limits).run(
        ""
    )
    assert (run.status, run.limit, shop.paid) == ("limit_reached", "tokens", paid)


async def test_only_a_run_that_asks_a_model_needs_a_key_and_prices_to_resume(runtime, shop):
    terms = {"tools": [shop.refund], "rules": Rulebook({"refund": Rule(needs="pay")})}
    keyless = Anthropic("m", base_url="https://api.anthropic.com", api_key="")
    agent = Agent("gate", model=keyless, limits=Limits(cost_usd="1"), **terms)
    reply = await runtime.propose(agent, "refund", {"cents": 5}, key="k")
    await runtime.approve(reply.pending[0].id, by="finance")
    assert ((await runtime.resume(agent, reply.run.run_id)).status, shop.paid) == ("completed", [5])
    with pytest.raises(UsageError, match="needs prices"):
        await runtime.resume(agent, await runtime.enqueue(agent, "Go."))


class InDollars(BaseModel):
    amount: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]


class Rehearsed(BaseModel):
    dry_run: bool = Field(False, exclude=True)


class Locked(BaseModel):
    pin: SecretStr


class Card(BaseModel):
    card_id: str = Field(alias="cardId")
    valid_to: date
    tags: set[str]
    limit: Decimal


class Bare(BaseModel):
    amount: int


class Noted(Bare):
    note: str = ""


def taking(kind, received):
    def pay(how):
        received.append(how)

    pay.__annotations__["how"] = kind
    return Agent("a", tools=[tool(pay)])


@pytest.mark.parametrize("way", ["propose", "authorize"])
@pytest.mark.parametrize("parsed", [InDollars(amount=5), Rehearsed(dry_run=True), Locked(pin="1")])
async def test_an_object_that_would_change_on_its_way_to_the_tool_raises(runtime, way, parsed):
    for kind, given in (type(parsed), parsed), (list[type(parsed)], [parsed]):
        with pytest.raises(UsageError, match=r'"how" is a .* as the model wrote them'):
            await getattr(runtime, way)(taking(kind, []), "pay", {"how": given}, key="1", case="c")
    assert await runtime.journal.read("c") == []


CARD = Card(cardId="c", valid_to=date(2030, 1, 1), tags={"b", "a"}, limit=Decimal("1.50"))


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        (Card, CARD, CARD),
        (Noted, Bare(amount=5), Noted(amount=5)),
        (dict[str, int], Bare(amount=5), {"amount": 5}),
        (list[float], (1, 2.5), [1.0, 2.5]),
        (str, date(2030, 1, 1), "2030-01-01"),
        (InDollars, {"amount": 5}, InDollars(amount=5)),
    ],
)
async def test_an_object_that_survives_reaches_the_tool(runtime, kind, given, expected):
    reply = await runtime.propose(taking(kind, received := []), "pay", {"how": given}, key="1")
    assert (reply.status, received) == ("performed", [expected])


@pytest.mark.parametrize(("way", "status"), [("propose", "performed"), ("authorize", "authorized")])
async def test_a_key_stands_for_its_arguments_however_they_are_spelt(runtime, way, status):
    agent = taking(dict[str, int], received := [])
    submit = partial(getattr(runtime, way), agent, "pay", key="1", case="c")
    spellings = '{"how":{"a":1,"b":2}}', '{"how": {"b": 2, "a": 1}}', {"how": {"a": 1, "b": 2}}
    assert [(await submit(one)).status for one in spellings] == [status] * 3
    assert len(received) == (way == "propose")
    with pytest.raises(UsageError, match="another"):
        await submit('{"how": {"a": true, "b": 2}}')
