"""What a list says of its runs beyond their rows: what each is doing, and what a search found."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from remit import JournalError, Status, audit
from remit.audit import RunSummary
from remit.audit.cases import read_each
from remit.core.admission.states import Activity, activity_of, request_stage
from remit.core.journal.searching import best_matches
from remit.core.journal.state import CaseState, RequestState
from remit.engine.halts import Halts
from remit.hosts.owners import with_live_owners
from remit.ports import Entry, Journal

FOUND_REQUESTS = 3
FOUND_CHARS = 200


class Found(NamedTuple):
    """A request that a search matches."""

    action: str
    arguments: str
    """Their beginning."""
    stage: str


class Listed(NamedTuple):
    row: RunSummary
    activity: Activity | None = None
    """`None` if its case is damaged."""
    damage: str | None = None
    found: Sequence[Found] = ()
    records: int = 0
    """How many of its case's were read to tell this."""
    refused: bool = False
    """Whether it asked only to be authorized for a call, and was not."""

    @property
    def state(self) -> str:
        """Its status, or what it is doing where the status would mislead."""
        if self.refused:
            return "refused"
        if self.activity in ("waiting", "ended") and self.row.status:
            return self.row.status
        return self.activity or "damaged"


async def listed(
    journal: Journal, rows: Sequence[RunSummary], now: datetime, search: str = ""
) -> list[Listed]:
    """Read the case of each row. A damaged one hides no other."""
    halts = {one.id for one in await Halts(journal).read()}
    by_case: dict[str, list[RunSummary]] = defaultdict(list)
    done: dict[str, Listed] = {}
    for row in rows:
        by_case[row.case_id].append(row)
    async for case_id, entries in read_each(journal, by_case):
        try:
            case, live = await _read(journal, case_id, entries, by_case[case_id])
            each = [listed_from(case, row, now, live, halts, search) for row in by_case[case_id]]
        except JournalError as error:
            each = [Listed(row, damage=str(error)) for row in by_case[case_id]]
        done |= {one.row.run_id: one._replace(records=len(entries)) for one in each}
    return [done[row.run_id] for row in rows]


def listed_from(
    case: CaseState,
    row: RunSummary,
    now: datetime,
    live: Collection[str],
    halts: Collection[str],
    search: str = "",
) -> Listed:
    """`live` has the owners that are live, and `halts` the ids of those in force."""
    if (run := case.runs.get(row.run_id)) is None:  # It was forgotten.
        return Listed(row, "ended")
    found = [
        Found(one.proposal.action, _arguments(one), request_stage(case, one, live))
        for one in best_matches(run, search)[:FOUND_REQUESTS]
    ]
    asked = run.started.place is not None and row.status is Status.COMPLETED
    refused = asked and not any(one.intent for one in run.requests)
    return Listed(row, activity_of(case, run, now, live, halts), found=found, refused=refused)


def _arguments(request: RequestState) -> str:
    if (judged := request.judged) is None:
        return request.arguments[:FOUND_CHARS]
    return msgspec.json.format(judged, indent=0).decode()[:FOUND_CHARS]


async def _read(
    journal: Journal, case_id: str, entries: Sequence[Entry], rows: Sequence[RunSummary]
) -> tuple[CaseState, Collection[str]]:
    """Return a case and its live owners, or raise if it is damaged."""
    case = CaseState(case_id)
    live: Collection[str] = ()
    if entries:
        case, live = await with_live_owners(journal, case_id, entries)
    # A row can also differ because its run has just gone on.
    if not entries or any(_differs(case, row) for row in rows):
        for fault in (await audit.verify(journal, case=case_id)).faults:
            raise JournalError(str(fault))
    return case, live


def _differs(case: CaseState, row: RunSummary) -> bool:
    if (run := case.runs.get(row.run_id)) is None:
        return not row.forgotten
    return row.status != (run.stopped and run.stopped.status)
