"""One request for a capability, put through a real run."""

from decimal import Decimal
from types import SimpleNamespace
from typing import Any

from remit import Agent, Rule, Rulebook, Runtime, tool
from remit.events import AuthorityFailed
from remit.testing import ScriptedProvider, call

SUPPORT = {"role": "support"}


async def ask(authority, *, principal="desk", context=SUPPORT, case="order-17", **arguments):
    """`verdict` is "granted", "asked", "denied", or "failed" if the host was told of a fault."""
    paid, events = [], []

    @tool
    async def refund(cents: Any = 1, extra: Any = None, exact: Decimal | None = None) -> None:
        paid.append(cents)

    model = ScriptedProvider([call("refund", **arguments), "Done."])
    rules = Rulebook({"refund": Rule(needs="payments.refund")})
    run = await Runtime("memory:", authority=authority).run(
        Agent("refunds", model=model, tools=[refund], rules=rules),
        "Refund.",
        case=case,
        principal=principal,
        context=context,
        sink=events.append,
    )
    if failures := [one.error for one in events if isinstance(one, AuthorityFailed)]:
        assert (paid, run.pending, run.status) == ([], (), "completed")
        return SimpleNamespace(verdict="failed", reason=failures[0])
    if run.pending:
        assert not paid
        return SimpleNamespace(verdict="asked", reason=run.pending[0].reason)
    return SimpleNamespace(verdict="granted" if paid else "denied", reason=run.requests[0].reason)
