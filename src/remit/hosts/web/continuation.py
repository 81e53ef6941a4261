"""Who takes a stopped run further: a worker, a command, or the program that started it."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from remit import Report, Status
from remit.core.admission.waking import is_for_workers
from remit.core.journal.state import CaseState
from remit.hosts.cli import stops
from remit.hosts.cli.invocation import Invocation
from remit.hosts.cli.reply import shell_line
from remit.hosts.metadata import worker_queue

_ON_THE_PAGES = ("approve", "deny", "resolve", "lift", "show", "allowances")


class Continuation(Struct, frozen=True):
    commands: Sequence[tuple[str, str]]
    """What each is for, and its line."""
    text: str = ""


def continuation(cli: Invocation, case: CaseState, run: Report, now: datetime) -> Continuation:
    """Say what may take a root run further. A resume can fail and leave no record of that."""
    workers = is_for_workers(case, state := case.runs[run.run_id], now)
    if workers and run.agent in cli.works_for:
        return Continuation([], f"A worker {stops.WILL_TRY}")
    steps = [step for step in stops.steps(cli, run) if step.action not in _ON_THE_PAGES]
    text = stops.how_to_resume(case, run, now) if stops.elsewhere(case, run) else ""
    stopped_short = run.status not in (None, Status.COMPLETED)
    if stopped_short and not state.at_gate and worker_queue(run) is None:
        if not workers:
            text = f"No worker will continue this run. {text}".strip()
        elif not text:
            text = f"A worker that has its agent {stops.WILL_TRY}"
    return Continuation([(step.about, shell_line(step.argv)) for step in steps], text)
