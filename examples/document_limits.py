"""A model that never finishes is stopped by its document's budget, and then by its stop policy."""

from itertools import count as numbers
from pathlib import Path

from remit import tool
from remit.documents import load_agent
from remit.testing import ScriptedProvider, call

SHELVES = numbers()


@tool(effect="read")
def count() -> int:
    """Count the next shelf."""
    return next(SHELVES)


@tool
def order() -> str:
    """Order more."""
    return "Ordered."


for action in ("count", "order"):
    agent = load_agent(
        Path(__file__).parent / "configured/bounded.yaml",
        tools={"count": count, "order": order},
        model=ScriptedProvider([call(action)] * 100),
    )
    run = agent.run_sync("Keep the shelves stocked.")
    print(f"{run.status} after {run.usage.model_calls} model calls: {run.reason}")
