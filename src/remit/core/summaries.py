"""One row about each run, which a journal keeps so that runs can be listed without folding."""

from datetime import UTC, date, datetime

from msgspec import Struct
from msgspec.structs import replace

from remit.core.fold import RunState
from remit.core.records import Started, Status
from remit.core.usage import Spend, Totals, total

TASK_CHARS = 200


class DaySpend(Totals, frozen=True, kw_only=True):
    """What a run spent on one model in one UTC day."""

    day: date
    model: str
    """Empty for usage that a proposer or tool reported itself."""


class RunSummary(Struct, frozen=True, kw_only=True):
    """A run as it was when it last started, resumed or stopped."""

    run_id: str
    case_id: str
    agent: str
    principal: str
    task: str
    """Its beginning."""
    status: Status | None
    started_at: datetime
    updated_at: datetime
    spend: tuple[DaySpend, ...]


def spend_of(run: RunState) -> tuple[DaySpend, ...]:
    groups: dict[tuple[date, str], list[Spend]] = {}
    for spend in run.spends:
        groups.setdefault((spend.at.astimezone(UTC).date(), spend.model or ""), []).append(spend)
    return tuple(DaySpend(day=day, model=model, **total(of)) for (day, model), of in groups.items())


def summary_of_new(run_id: str, started: Started, at: datetime) -> RunSummary:
    return RunSummary(
        run_id=run_id,
        case_id=started.commission.case_id,
        agent=started.agent,
        principal=started.commission.principal,
        task=started.task.text[:TASK_CHARS],
        status=None,
        started_at=at,
        updated_at=at,
        spend=(),
    )


def summary_of(run: RunState, status: Status | None, at: datetime) -> RunSummary:
    new = summary_of_new(run.run_id, run.started, run.started_at)
    return replace(new, status=status, updated_at=at, spend=spend_of(run))
