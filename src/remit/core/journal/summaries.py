"""The row that a journal keeps for each run, so that runs and spend can be listed unfolded."""

import re
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from typing import Any, Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import astuple, replace

from remit.core.errors import UsageError
from remit.core.journal import records as r
from remit.core.journal.searching import terms_of, words_of_run
from remit.core.journal.state import TEXT_CHARS, RunState
from remit.core.status import Status
from remit.core.usage import NOTHING, Counts, Totals, add_up, counts, figures
from remit.core.values import canonical, digest, parse

LARGEST = 10**13
"""A larger figure is kept as "at least this", so that a database's sums stay within 64 bits."""
_CONTROL = r"[\0-\37]"

Grouping: TypeAlias = Literal["run", "case", "agent", "model", "day", "principal"]
CONTEXT = "context."
"""Before a key of the host's context, it names a grouping too."""


class DaySpend(Totals, frozen=True, kw_only=True):
    """What a run spent on one model in one UTC day."""

    day: date
    model: str
    """The model's name. It is empty for usage that a proposer or tool reported itself."""


class GroupSpend(Totals, frozen=True, kw_only=True):
    """What one group of runs spent."""

    group: tuple[str, ...]
    """The group's value for each thing that was grouped by. A day is written YYYY-MM-DD."""


class SpendQuery(Struct, frozen=True, kw_only=True):
    """Says which spend `Journal.spend` should add up, and how to group it."""

    by: tuple[str, ...]
    """One or more of `run`, `case`, `agent`, `model`, `day`, `principal` and `context.KEY`. A run
    that lacks the key is in the group whose value is empty."""
    since: date = date.min
    until: date = date.max
    """The last day that counts. `since` is the first."""
    agent: str | None = None
    case_id: str | None = None
    without: frozenset[str] = frozenset()
    """The ids of runs to leave out."""
    after: tuple[str, ...] = ()
    """For paging, the last group of the previous page."""
    limit: int | None = None
    principal: str | None = None
    context: Mapping[str, str] = {}
    """Items that the `context` of a run's row must have."""


class RunSummary(Struct, frozen=True, kw_only=True, gc=False):
    """One row in a list of runs. It shows the run as of its last start, resume or stop."""

    run_id: str
    case_id: str
    agent: str
    principal: str
    task: str
    """The beginning of the task."""
    status: Status | None
    """How the run last stopped. It is `None` if the run is queued or running, or if its process
    died."""
    started_at: datetime
    updated_at: datetime
    spend: tuple[DaySpend, ...]
    """What the run spent, in order of day and model."""
    parent: str | None = None
    """For a child's run, the run that started it. The parent's row does not include the child's
    spend."""
    forgotten: bool = False
    """Whether the run's case was erased with `forget`."""
    context: Mapping[str, str] = {}
    """The items of the run's context by which it can be filtered, as text."""
    request_words: str = ""
    """Casefolded words from the actions and arguments of its requests."""

    @property
    def usage(self) -> Totals:
        """The run's total spend."""
        return sum_of(self.spend)

    @property
    def words(self) -> str:
        """The run's names and task, one on each line, for searching. An erased run has none."""
        parts = (self.run_id, self.case_id, self.agent, self.principal, self.task)
        return "" if self.forgotten else "\n".join(parts).casefold()

    def matches(self, text: str) -> bool:
        """Return whether each word of a search occurs in `words` or `request_words`."""
        return all(term in self.words or term in self.request_words for term in terms_of(text))

    def erased(self) -> "RunSummary":
        """Return the row as it should be stored once its case has been erased."""
        return replace(self, principal="", task="", forgotten=True, context={}, request_words="")


def labels(context: Mapping[str, Any]) -> dict[str, str]:
    """Return a context's keys and values as a person would type them, so that 7 is "7"."""
    return {label(key): label(context[key]) for key in sorted(context)}


def context_filter(context: Mapping[str, Any] | None) -> dict[str, str]:
    """Return the labels that a run's row must have to match a host's `context=`."""
    try:
        return labels(dict(context or {}))
    except (TypeError, ValueError):
        raise UsageError('context= takes JSON values by name, as in {"tenant": "acme"}.') from None


def label(value: object) -> str:
    """Return a value as one short line. One that had to be changed for that ends in its digest."""
    if not isinstance(text := value, str):
        text = canonical(value).decode()
        text = parse(text) if text.startswith('"') else text
    if len(text) <= TEXT_CHARS and not re.search(_CONTROL, text):
        return str(text)
    return f"{re.sub(_CONTROL, ' ', text[: TEXT_CHARS - 33])}…{digest(text)}"


def summary_of_new(run_id: str, started: r.Started, at: datetime) -> RunSummary:
    return RunSummary(
        run_id=run_id,
        case_id=started.commission.case_id,
        agent=started.agent,
        principal=started.commission.principal,
        task=started.task.text[:TEXT_CHARS],
        status=None,
        started_at=at,
        updated_at=at,
        spend=(),
        parent=started.parent[0] if started.parent else None,
        context=labels(started.commission.context) if started.commission.context else {},
    )


def summary_of(run: RunState, status: Status | None, at: datetime) -> RunSummary:
    new = summary_of_new(run.run_id, run.started, run.started_at)
    return replace(
        new, status=status, updated_at=at, spend=_spend_of(run), request_words=words_of_run(run)
    )


def _spend_of(run: RunState) -> tuple[DaySpend, ...]:
    return tuple(
        _capped(DaySpend(day=day, model=model, **figures(row)))
        for (day, model), row in sorted(run.spending.by_day(run.unanswered()).items())
    )


def _capped(spend: DaySpend) -> DaySpend:
    fits = max(astuple(spend.at_least)) <= LARGEST
    return spend if fits else replace(spend, **figures(counts(spend, LARGEST)))


def group_spend(runs: Iterable[RunSummary], query: SpendQuery) -> list[GroupSpend]:
    """Answer a query from these runs alone."""
    groups: dict[tuple[str, ...], Counts] = {}
    for run in runs:
        if run.run_id in query.without:
            continue
        if query.agent not in (None, run.agent) or query.case_id not in (None, run.case_id):
            continue
        if query.principal not in (None, run.principal):
            continue
        if not query.context.items() <= run.context.items():
            continue
        names = {CONTEXT + key: value for key, value in run.context.items()}
        names |= {"run": run.run_id, "case": run.case_id, "agent": run.agent}
        for spend in run.spend:
            names |= {
                "model": spend.model,
                "day": spend.day.isoformat(),
                "principal": run.principal,
            }
            group = tuple(names.get(name, "") for name in query.by)
            if query.since <= spend.day <= query.until and group > query.after:
                groups[group] = add_up([groups.get(group, NOTHING), counts(spend)])
    ordered = sorted(groups)[: query.limit]
    return [GroupSpend(group=group, **figures(groups[group])) for group in ordered]


def sum_of(parts: Iterable[Totals]) -> Totals:
    return Totals(**figures(add_up(map(counts, parts))))
