"""What model calls used, and their totals. Unknown is `None`, never zero."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct


class Tokens(Struct, frozen=True, omit_defaults=True):
    """The tokens of one model call, as its provider reported them."""

    input_tokens: int
    """Includes cache reads and writes."""
    output_tokens: int
    """Includes reasoning."""
    cached_input_tokens: int | None = None
    cache_write_tokens: int | None = None

    def __post_init__(self) -> None:
        cached, written = self.cached_input_tokens or 0, self.cache_write_tokens or 0
        if min(self.input_tokens, self.output_tokens, cached, written) < 0:
            raise ValueError("a token count cannot be negative")


NO_TOKENS = Tokens(0, 0, 0)


class Spend(Struct, gc=False):
    """One model call, or what a proposer or tool reported for itself."""

    step: int
    at: datetime
    model: str | None
    """`None` for a report, which is no model call."""
    tokens: Tokens | None = None
    cost_micro_usd: int | None = None


class LowerBound(Struct, frozen=True):
    """The known part of each total. The true figure is this or more."""

    input_tokens: int
    output_tokens: int
    cached_input_tokens: int
    cost_micro_usd: int


class Totals(Struct, frozen=True, kw_only=True):
    """Sums over some calls. A sum with an unknown part is `None`; see `at_least`."""

    model_calls: int
    input_tokens: int | None
    output_tokens: int | None
    cached_input_tokens: int | None
    cost_micro_usd: int | None
    at_least: LowerBound


class StepUsage(Totals, frozen=True, kw_only=True):
    """One step's totals. Step 0 holds what was spent outside any step."""

    step: int
    label: str | None


class Usage(Totals, frozen=True, kw_only=True):
    """A run's totals over every process that it lived in, and its steps, which sum to them."""

    steps: tuple[StepUsage, ...]


def total(spends: Iterable[Spend]) -> dict[str, Any]:
    """Return the fields of `Totals` for these spends."""
    calls = inputs = outputs = cached = cost = 0
    tokens_known = cached_known = cost_known = True
    for spend in spends:
        calls += spend.model is not None
        cost += spend.cost_micro_usd or 0
        cost_known &= spend.cost_micro_usd is not None
        if (tokens := spend.tokens) is None:
            tokens_known = cached_known = False
            continue
        inputs += tokens.input_tokens
        outputs += tokens.output_tokens
        cached += tokens.cached_input_tokens or 0
        cached_known &= tokens.cached_input_tokens is not None
    return {
        "model_calls": calls,
        "input_tokens": inputs if tokens_known else None,
        "output_tokens": outputs if tokens_known else None,
        "cached_input_tokens": cached if cached_known else None,
        "cost_micro_usd": cost if cost_known else None,
        "at_least": LowerBound(inputs, outputs, cached, cost),
    }


def usage_of(spends: Sequence[Spend], labels: Sequence[str | None]) -> Usage:
    """Total a run's spends. `labels` has one item for each step taken."""
    by_step: dict[int, list[Spend]] = {step: [] for step in range(1, len(labels) + 1)}
    for spend in spends:
        by_step.setdefault(spend.step, []).append(spend)
    label = dict(enumerate(labels, 1))
    steps = (StepUsage(step=n, label=label.get(n), **total(by_step[n])) for n in sorted(by_step))
    return Usage(steps=tuple(steps), **total(spends))
