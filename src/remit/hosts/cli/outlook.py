"""What a report leaves out: whether its run is live, what is in its way, and its approvals."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import asdict, replace

from remit import Approval, Halt, Report, Runtime
from remit.checking.explaining import refusals
from remit.core.admission.halts import halt_on
from remit.core.admission.states import (
    Activity,
    ApprovalStage,
    activity_of,
    approval_stage,
    request_stage,
    write_in_doubt,
)
from remit.core.journal.endings import holds_doubt
from remit.core.journal.state import CaseState, RunState
from remit.core.reports import approval_of, effect_of, report_of
from remit.hosts.owners import with_live_owners


class Asked(NamedTuple):
    approval: Approval
    stage: ApprovalStage
    request: tuple[str, int]
    """The id of the run that made the request, and its number there."""


class Outlook(NamedTuple):
    """A run as it stands now."""

    run: Report
    """It has its write `in_doubt` even if it lost its process before it could stop for that."""
    activity: Activity
    halts: Sequence[Halt]
    """Those in force that bind anything that it, or a child, may still do."""
    asked: Sequence[Asked]
    """Every approval of the run and its children, oldest first."""
    refusals: Mapping[str, Sequence[str]]
    """By approval, why a request that waits would now be refused even if it is approved."""
    stages: Mapping[tuple[str, int], str]
    """How far each request of the run and its children has come, by its run's id and its number."""
    case: CaseState

    @property
    def members(self) -> dict[str, object]:
        """What it adds to a JSON reply."""
        approvals = [asdict(one.approval) | {"stage": one.stage} for one in self.asked]
        return {
            "activity": self.activity,
            "halts": self.halts,
            "approvals": approvals,
            "refusals": self.refusals,
        }


async def outlook_of(runtime: Runtime, run: Report) -> Outlook:
    """Read a run again, with all that stands around it."""
    halts, now = await runtime.halts(), datetime.now(UTC)
    entries = await runtime.journal.read(run.case_id)
    case, live = await with_live_owners(runtime.journal, run.case_id, entries)
    state, in_force = case.runs[run.run_id], {one.id for one in halts}
    activity = activity_of(case, state, now, live, in_force)
    binding = [] if activity == "ended" else binding_on(halts, state)
    run, doubt = report_of(case, state, now, in_force), write_in_doubt(case, live)
    if doubt and activity != "live" and holds_doubt(case, state):
        run = replace(run, in_doubt=effect_of(doubt))
    requests = (one for member in state.tree() for one in member.requests)
    return Outlook(
        run,
        activity,
        binding,
        [*_asked(case, state, now)],
        await refusals(runtime.journal, case, state, now),
        {(one.run_id, one.number): request_stage(case, one, live) for one in requests},
        case,
    )


def binding_on(halts: Iterable[Halt], run: RunState) -> list[Halt]:
    """Return the halts that bind a model call or an action of a run, or of its children."""
    doings = [(one, action) for one in run.tree() for action in (None, *one.action_names)]
    return [halt for halt in halts if any(halt_on([halt], *doing) for doing in doings)]


def _asked(case: CaseState, run: RunState, now: datetime) -> Iterator[Asked]:
    members = {one.run_id for one in run.tree()}
    for name, one in case.approvals.items():
        if one.run_id in members:
            request = one.run_id, case.request_of(one).number
            yield Asked(approval_of(case, name), approval_stage(case, one, now), request)
