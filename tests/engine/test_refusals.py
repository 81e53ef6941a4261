"""A refusal is in words that a model can use, and holds nothing of the host's."""

from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import pytest

from remit import Agent, Rule, Rulebook, Runtime, tool
from remit.checking import explain
from remit.rules import Kind, fresh

TERMS = {"case": "c", "principal": "ann", "context": {"tenant": "PRIVATE"}}


@tool(effect="read")
def get_order(order_id: str) -> dict:
    return {"customer": "PRIVATE"}


@tool
def refund(order_id: str) -> str:
    return "paid"


def desk(rule, **sections):
    lookups = {"order": "get_order(order_id=arg(order_id))"}
    rules = Rulebook({"refund": rule}, lookups=lookups, **sections)
    return Agent("desk", tools=[get_order, refund], rules=rules)


@pytest.mark.parametrize(
    ("key", "told", "whole"),
    [
        ("{context(tenant)}:{order_id}", 'this tenant and "order_id" ("A")', '"PRIVATE":"A"'),
        ("gift:{order.customer}", "this order.customer", "gift:PRIVATE"),
        ("refund:{lower(arg(order_id))}", "refund:a", "refund:a"),
    ],
)
async def test_a_spent_key_is_named_without_its_template_or_private_values(key, told, whole):
    async with Runtime("memory:") as runtime:
        for name in "12":
            agent = desk(Rule(once=key))
            reply = await runtime.propose(agent, "refund", {"order_id": "A"}, key=name, **TERMS)
        seen = await explain(runtime.journal, "c", "refund", {"order_id": "A"})
    said = "It may happen only once for {}, and it has already been started."
    assert reply.text == f"refund is blocked: {said.format(told)}"
    assert seen.frontier["refund"].reasons == (said.format(whole),)


async def test_a_subject_is_named_without_its_template_or_private_values():
    evidence = {"review": Kind(subject="{context(tenant)}:{order_id}")}
    agent = desk(Rule(when=fresh("review")), evidence=evidence)
    reply = await Runtime("memory:").propose(agent, "refund", {"order_id": "A"}, key="1", **TERMS)
    assert 'no "review" evidence for this tenant and "order_id" ("A") yet' in reply.run.reason


@dataclass
class Price:
    amount: Decimal

    def __post_init__(self):
        self.amount = self.amount.quantize(Decimal("0.01"))


@dataclass
class Coded:
    code: str

    def __post_init__(self):
        self.code = {"a": "A"}[self.code]


@pytest.mark.parametrize(
    ("annotation", "value", "why"),
    [
        (int, "9" * 5000, "they are not valid JSON: a number has too many digits"),
        (Price, '{"amount": "1e200"}', "x: it is not a usable number"),
        (Price | Path, '{"amount": "1e200"}', "x: it is not a usable number - at `$`; or"),
        (set[Any] | Path, "[[1]]", "x: its items must not be arrays or objects - at `$`; or"),
        (Coded, '{"code": "b"}', "they did not pass a check"),
    ],
    ids=["digits", "decimal", "decimal in a union", "set", "validator"],
)
async def test_invalid_arguments_are_explained_without_python(annotation, value, why, caplog):
    def act(x):
        return "done"

    act.__annotations__ = {"x": annotation}
    agent = Agent("desk", tools=[tool(act)])
    reply = await Runtime("memory:").propose(agent, "act", f'{{"x": {value}}}', key="1")
    assert reply.text.startswith(f"The arguments of act are invalid: {why}")
    assert ("KeyError" in caplog.text) == (annotation is Coded)
