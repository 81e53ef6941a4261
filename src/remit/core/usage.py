"""What model calls used, and their totals. Unknown is `None`, never zero."""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, date, datetime
from operator import add, attrgetter
from typing import Any, TypeAlias, TypeVar

from msgspec import Struct

K = TypeVar("K")
_STEP, _COUNTS = attrgetter("step"), attrgetter("counts")


class Tokens(Struct, frozen=True, omit_defaults=True, gc=False):
    """The tokens of one model call, as its provider reported them."""

    input_tokens: int
    """All the input, including what was read from the cache or written to it."""
    output_tokens: int
    """All the output, including reasoning."""
    cached_input_tokens: int | None = None
    cache_write_tokens: int | None = None
    long_cache_write_tokens: int = 0
    """How many of the cache writes are kept for longer than usual, which costs more."""
    variant: str = ""
    """The service tier, speed and region that served the call, if they are not the standard ones.
    They are joined in that order, as in `"priority"` or `"fast+us"`. Each variant has its own
    price.
    """

    def __post_init__(self) -> None:
        cached, written = self.cached_input_tokens or 0, self.cache_write_tokens or 0
        long = self.long_cache_write_tokens
        if min(self.input_tokens, self.output_tokens, cached, written, long) < 0:
            raise ValueError("a token count cannot be negative")


NO_TOKENS = Tokens(0, 0, 0)


class LowerBound(Struct, frozen=True, gc=False):
    """The known part of each total. The true figure is this or more."""

    input_tokens: int
    output_tokens: int
    cached_input_tokens: int
    cost_micro_usd: int


class Totals(Struct, frozen=True, kw_only=True, gc=False):
    """The tokens and cost of some model calls, added up.

    A total is `None` if any part of it is unknown. `at_least` then has the known part.
    """

    model_calls: int
    input_tokens: int | None
    output_tokens: int | None
    cached_input_tokens: int | None
    cost_micro_usd: int | None
    """The cost, in millionths of a dollar."""
    at_least: LowerBound
    """The known part of each total, as `input_tokens`, `output_tokens`, `cached_input_tokens` and
    `cost_micro_usd`. The true figure is this or more."""


class StepUsage(Totals, frozen=True, kw_only=True):
    """The tokens and cost of one step. Step 0 holds what was spent outside any step."""

    step: int
    label: str | None
    """The label that the proposer gave to the step, if any."""


class Usage(Totals, frozen=True, kw_only=True):
    """The tokens and cost of a whole run, including every resume."""

    steps: tuple[StepUsage, ...]
    """The usage of each step. These add up to the run's totals."""


Counts: TypeAlias = Sequence[int]
"""Totals in a form that adds up: the calls, four lower bounds, and how many of each are unknown."""
NOTHING: Counts = (0,) * 9
UNANSWERED: Counts = (1, 0, 0, 0, 0, 1, 1, 1, 1)
"""A model call that has not returned."""


def counts_of(calls: int, tokens: Tokens | None, cost: int | None) -> Counts:
    if tokens is None:
        return calls, 0, 0, 0, cost or 0, 1, 1, 1, cost is None
    cached = tokens.cached_input_tokens
    known = tokens.input_tokens, tokens.output_tokens, cached or 0, cost or 0
    return calls, *known, 0, 0, cached is None, cost is None


def counts(totals: Totals, largest: float = float("inf")) -> Counts:
    names = LowerBound.__struct_fields__
    bounds = [int(min(getattr(totals.at_least, name), largest)) for name in names]
    unknown = (getattr(totals, name) != bound for name, bound in zip(names, bounds, strict=True))
    return (totals.model_calls, *bounds, *map(int, unknown))


def add_up(rows: Iterable[Counts]) -> Counts:
    return tuple(map(sum, zip(NOTHING, *rows, strict=True)))


def figures(row: Counts) -> dict[str, Any]:
    """Return the fields of `Totals` for some counts."""
    calls, inputs, outputs, cached, cost, no_inputs, no_outputs, no_cached, no_cost = row
    return {
        "model_calls": calls,
        "input_tokens": None if no_inputs else inputs,
        "output_tokens": None if no_outputs else outputs,
        "cached_input_tokens": None if no_cached else cached,
        "cost_micro_usd": None if no_cost else cost,
        "at_least": LowerBound(inputs, outputs, cached, cost),
    }


class Spend(Struct, gc=False):
    """A model call, or what a proposer or tool reported for itself."""

    step: int
    at: datetime
    model: str | None
    """Empty for a report. `None` for a child's or inner run's spend, which is in its own row."""
    counts: Counts


class Spending:
    """A run's spends that have ended. Each is added up once, however often it is asked about.

    The totals also count the `unanswered` calls that they are given.
    """

    def __init__(self) -> None:
        self._new: list[Spend] = []
        self._whole = NOTHING
        self._by_step: dict[int, Counts] = {}
        self._steps: dict[int, StepUsage] = {}
        self._changed: set[int] = set()
        self._labelled = 0
        self._by_day: dict[tuple[date, str], Counts] = {}

    def add(self, spend: Spend) -> None:
        self._new.append(spend)

    def by_day(self, unanswered: Iterable[Spend]) -> dict[tuple[date, str], Counts]:
        """Return the totals for each UTC day and model."""
        self._take_in()
        return _added(dict(self._by_day), unanswered, _day_and_model)

    def usage(self, labels: Sequence[str | None], unanswered: Iterable[Spend]) -> Usage:
        """Return the totals for each step. `labels` has one item for each step taken."""
        self._take_in()
        self._changed.update(range(self._labelled + 1, len(labels) + 1))
        self._labelled = len(labels)
        for step in self._changed:
            self._steps[step] = _step_usage(step, labels, self._by_step.get(step, NOTHING))
        self._changed.clear()
        steps, whole = dict(self._steps), self._whole
        for step, row in _added({}, unanswered, _STEP).items():
            whole = add_up([whole, row])
            steps[step] = _step_usage(step, labels, add_up([self._by_step.get(step, NOTHING), row]))
        return Usage(steps=tuple(map(steps.__getitem__, sorted(steps))), **figures(whole))

    def _take_in(self) -> None:
        if not self._new:
            return
        new, self._new = self._new, []
        self._whole = add_up([self._whole, *map(_COUNTS, new)])
        self._changed.update(map(_STEP, new))
        _added(self._by_step, new, _STEP)
        _added(self._by_day, new, _day_and_model)


def _added(
    totals: dict[K, Counts], spends: Iterable[Spend], key: Callable[[Spend], K | None]
) -> dict[K, Counts]:
    for spend in spends:
        if (group := key(spend)) is not None:
            known = totals.get(group)
            totals[group] = tuple(map(add, known, spend.counts)) if known else spend.counts
    return totals


def _day_and_model(spend: Spend) -> tuple[date, str] | None:
    return None if spend.model is None else (spend.at.astimezone(UTC).date(), spend.model)


def _step_usage(step: int, labels: Sequence[str | None], row: Counts) -> StepUsage:
    label = labels[step - 1] if 1 <= step <= len(labels) else None
    return StepUsage(step=step, label=label, **figures(row))
