"""What is said when a run has stopped, and the commands that answer each kind of stop."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from math import ceil
from typing import Any, assert_never

from remit import Approval, Effect, Limits, Report, Runtime, Status, UsageError
from remit.core.admission.states import Activity
from remit.core.admission.waking import is_for_workers
from remit.core.journal.state import CaseState
from remit.core.limits import LimitReached
from remit.core.rules.facts import same_person
from remit.hosts.cli import reply, views
from remit.hosts.cli.channel import WRITING, Line
from remit.hosts.cli.invocation import Invocation
from remit.hosts.cli.location import load_deployment
from remit.hosts.cli.options import limit_words, login
from remit.hosts.cli.reply import Reply, Step
from remit.hosts.cli.settings import KEY, Settings
from remit.hosts.display import overdrawn
from remit.hosts.metadata import worker_queue

EXIT_CODES = {
    Status.COMPLETED: reply.OK,
    Status.FAILED: reply.FAILED,
    Status.NEEDS_APPROVAL: reply.WAITING,
    Status.NEEDS_EVIDENCE: reply.WAITING,
    Status.IN_DOUBT: reply.WAITING,
    Status.HALTED: reply.WAITING,
    Status.BLOCKED: reply.STUCK,
    Status.LIMIT_REACHED: reply.STUCK,
    Status.CANCELLED: reply.CANCELLED,
}
WILL_TRY = "will try to continue this run. If it cannot, its log says why."
_USUAL_OUTPUT_TOKENS = 8192
_DOINGS = {
    "live": "A process is at work on it.",
    "lost": "Its process is gone.",
}


def ending(cli: Invocation, run: Report) -> Reply:
    """Return the reply of a subcommand that took a run as far as it can go."""
    assert run.status is not None
    footer: Line = [(f"{run.run_id}: {views.usage(run)}", "dim")]
    answer: list[Line] = []
    remarks = [*standing(run), footer]
    if run.status is Status.COMPLETED:
        answer = [[(line, WRITING)] for line in (run.text or "").splitlines()]
    elif run.status.waiting:
        answer, remarks = [*awaited(run), *remarks], []
    return Reply({"run": run}, answer, remarks, steps(cli, run), EXIT_CODES[run.status])


async def outermost(runtime: Runtime, run_id: str) -> Report:
    """Return the run that carries this one on: itself, unless it is a child."""
    run = await runtime.show(run_id)
    return await outermost(runtime, run.parent) if run.parent else run


def standing(run: Report, activity: Activity = "ended") -> Iterator[Line]:
    """Yield the status and its reason. Without its `activity`, the run has only just stopped."""
    reason = _DOINGS.get(activity, run.reason)
    if activity == "lost" and (effect := run.in_doubt):
        reason = (
            f"Its process is gone, and nobody knows whether {effect.action} happened. Going on "
            "settles that only if the tool has a reconciler or is idempotent. Otherwise find out, "
            f"and settle {effect.id} with `remit resolve`."
        )
    if run.limit and not spent_allowance(run) and Settings.of(run):
        # A command is offered in place of the advice for Python.
        reason = reason.removesuffix(str(LimitReached(run.limit, detail="")))
    first, _, rest = reason.partition("\n")
    yield [views.activity(run, activity), f": {first}"]
    yield from views.quoted(rest) if rest else ()


def awaited(run: Report) -> Iterator[Line]:
    """Yield all that someone needs to see in order to answer the run."""
    for approval in run.pending:
        yield from views.approval(approval)
        yield []
    if run.in_doubt:
        yield from views.doubt(run.in_doubt)
        yield []


def steps(cli: Invocation, run: Report, activity: Activity = "ended") -> list[Step]:
    """Return the commands that answer a run as it stands, in the order to use them."""
    then = resume(cli, run, "Then go on")
    if run.in_doubt:
        return [*settle(cli, run.in_doubt), *then]
    match run.status:
        case Status.COMPLETED:
            return []
        case Status.NEEDS_APPROVAL:
            if run.pending:
                approve, deny = zip(*(decide(cli, one) for one in run.pending), strict=True)
                now = resume(cli, run, "Go on with what is decided")
                return (
                    [*now, *approve, *deny] if activity == "decided" else [*approve, *then, *deny]
                )
            return resume(cli, run, "Go on")
        case Status.NEEDS_EVIDENCE:
            about = f"See what needs {' and '.join(run.awaits)} evidence, and how to give it"
            return [cli.step(about, "review", run.run_id), *then]
        case Status.LIMIT_REACHED if name := spent_allowance(run):
            look = cli.step("See what is left", "allowances", f"--name={name}")
            return [look, *resume(cli, run, "Go on once there is room")]
        case Status.LIMIT_REACHED:
            return _higher(cli, run)
        case Status.BLOCKED | Status.FAILED:
            look = cli.step("See what was tried", "show", run.run_id, "--full")
            return [look, *resume(cli, run, "Try again")]
        case Status.HALTED if run.halt and activity != "decided":
            return [cli.step("Lift the halt", "lift", run.halt), *then]
        case None if activity == "live":
            return [] if run.parent else [cli.step("To stop it", "cancel", run.run_id)]
        case Status.CANCELLED | Status.HALTED | Status.IN_DOUBT | None:
            return resume(cli, run, "Go on")
        case _:
            assert_never(run.status)


def settle(cli: Invocation, effect: Effect) -> list[Step]:
    """Return the commands that say how a write in doubt ended."""
    return [
        cli.step("If it happened", "resolve", effect.id, "--performed"),
        cli.step("If it did not, and no longer can", "resolve", effect.id, "--not-performed"),
    ]


def spent_allowance(run: Report) -> str | None:
    """Return the allowance of model spend that stopped a run, if one did."""
    section, _, name = (run.limit or "").partition(".")
    return name if section == "allowances" else None


def decide(cli: Invocation, approval: Approval) -> tuple[Step, Step]:
    """Return the commands that sign a request for a tier that is not met, and that deny it."""
    about, name = f"Approve {approval.action}", []
    barred = [one.by for one in approval.decisions]
    barred += [] if approval.self_approval else [approval.principal]
    with suppress(UsageError):
        if you := next((one for one in barred if same_person(login(), one)), None):
            about = f"Someone other than {you} can approve {approval.action}"
            name = ["--by", "APPROVER"]
    unmet = (one.role for one in approval.approvers if len(one.signed) < one.count)
    if role := next(filter(None, unmet), None):
        about += f', with the role "{role}"'
        name.append(f"--role={role}")
    if over := overdrawn(approval):
        about += f", going over {over}"
    return (
        cli.step(about, "approve", approval.id, *name),
        cli.step("Or deny it (--reason tells the model why)", "deny", approval.id),
    )


def resume(cli: Invocation, run: Report, about: str, *flags: str) -> list[Step]:
    """Return the command that resumes a run, unless a worker or another program goes on."""
    return [cli.step(about, "resume", run.run_id, *flags)] if _by_command(run) else []


def elsewhere(case: CaseState, run: Report, activity: Activity = "ended") -> list[Line]:
    """Say what takes an unfinished run further, if that is not `remit resume`."""
    if _by_command(run) or run.parent or run.status is Status.COMPLETED or activity == "live":
        return []
    return [[how_to_resume(case, run, datetime.now(UTC))]]


def _by_command(run: Report) -> bool:
    return Settings.of(run) is not None and worker_queue(run) is None


def how_to_resume(case: CaseState, run: Report, now: datetime) -> str:
    """Say what can take a root run further."""
    workers = is_for_workers(case, state := case.runs[run.run_id], now)
    if workers and (queue := worker_queue(run)) is not None:
        return f'A worker on the queue "{queue}" {WILL_TRY}'
    if state.at_gate and not state.unfinished:
        return "This call is over. Its caller can make a new one."
    if state.at_gate:
        return "Its caller goes on by making the same call again."
    if Settings.of(run):
        return "No worker will continue this run. `remit resume` can."
    if KEY in run.metadata:
        return f"{run.run_id} was started by another release of Remit. Resume it with that one."
    said = [f'The agent "{run.agent}" was started from Python.']
    if workers:
        said.append(
            "A worker that has it tries to continue a run whose wait is over, and logs why if it "
            "cannot. The journal does not say whether any worker has this agent and its tools."
        )
    said.append(f"To resume it from that program: runtime.resume(agent, {views.exact(run.run_id)})")
    return " ".join(said)


def _higher(cli: Invocation, run: Report) -> list[Step]:
    """Return the command that goes on with twice the limit needed, or else with its ceiling."""
    name, settings = run.limit, Settings.of(run)
    if not name or not settings or name in ("deadline", "per_action"):  # No flag sets these.
        return resume(cli, run, "Raise the limit where it is set, then go on")
    needed = run.limit_needed or (_USUAL_OUTPUT_TOKENS if name == "output_tokens" else 1)
    wanted: Any = f"{Decimal(str(2 * needed)):f}" if name == "cost_usd" else ceil(2 * needed)
    path, allowed = cli.deployment or settings.deployment, wanted
    with suppress(UsageError):  # If the file cannot be read, the resume will say so.
        allowed = getattr(load_deployment(path).narrowed(Limits(**{name: wanted})), name)
    if float(allowed) <= run.limit_needed:
        about = f'Raise the ceiling on "{name}" in {path}, then go on'
        return resume(cli, run, about, *limit_words(name, wanted))
    return resume(cli, run, "Go on with a higher limit", *limit_words(name, allowed))
