"""`remit pending`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import click

from remit import Approval, JournalError, Runtime, Status, UsageError
from remit.audit import RunSummary
from remit.core.errors import counted
from remit.core.journal.summaries import CONTEXT, label, labels
from remit.core.status import WAITING
from remit.hosts import damage
from remit.hosts.cli import options, stops, views
from remit.hosts.cli.channel import Line
from remit.hosts.cli.invocation import Invocation, subcommand
from remit.hosts.cli.outlook import Outlook, outlook_of
from remit.hosts.cli.reply import Reply

LISTED_RUNS = 20


@subcommand
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option(
    "--principal", metavar="NAME", help="Only requests of runs that work for this person."
)
@options.context
@click.option(
    "--by",
    metavar="WHAT",
    multiple=True,
    help="Group the requests by principal or context.KEY. Repeatable.",
)
async def command(
    cli: Invocation,
    run_id: str | None,
    principal: str | None,
    context: Mapping[str, str],
    by: tuple[str, ...],
) -> Reply:
    """Each request is shown with its exact arguments, who has signed, its evidence and its whole
    preview, such as a diff. With RUN, only that run's requests are shown. Below the requests are
    the latest unfinished runs that are not waiting for approval, and their writes in doubt.

    What was left of an allowance is given as it was at the time of asking. Only with RUN are the
    requests judged again, with a warning for any that would now be refused even if approved.
    """
    for name in by:
        if name != "principal" and not (name.startswith(CONTEXT) and name != CONTEXT):
            raise UsageError(f'--by takes principal or context.KEY, not "{name}".')
    if run_id is not None and (principal or context):
        raise UsageError(
            "--principal and --context choose among runs. Give either those or a run's id, not "
            "both."
        )
    cli.log.mute()
    async with cli.runtime() as runtime:
        if run_id is None:
            pending = await runtime.pending(principal=principal, context=context)
            rows = await runtime.journal.runs(
                statuses=[None, *WAITING],
                principal=principal,
                context=labels(context),
                children=False,
            )
            listed = {one.run_id for one in pending}
            rest = [row for row in rows if row.run_id not in listed]
            waiting = (row for row in rest if row.status is Status.NEEDS_APPROVAL)
            damaged = await damage.among(runtime.journal, waiting)
            others = await _outlooks(runtime, rest[:LISTED_RUNS])
            refusals: Mapping[str, Sequence[str]] | None = None
        else:
            now = await outlook_of(runtime, await runtime.show(run_id))
            pending, damaged = sorted(now.run.pending, key=lambda one: one.asked_at), {}
            others = [] if pending or now.activity == "ended" else [now]
            refusals = now.refusals
        halts = await runtime.halts()

    groups = _groups(pending, by)
    doubts = {effect.id: effect for one in others if (effect := one.run.in_doubt)}
    lines = [*_cards(groups, by)][1:] or [[f"Nothing waits for approval in {cli.location.name}."]]
    lines += [[], *views.refusals(refusals)] if refusals else []
    lines += [[], *_others(others)] if others else []
    lines += (line for one in doubts.values() for line in [[], *views.doubt(one)])
    lines += [[], *views.halts(halts)] if halts else []
    steps = [step for each in groups.values() for one in each for step in stops.decide(cli, one)]
    steps += (step for one in doubts.values() for step in stops.settle(cli, one))
    data = {
        "pending": pending,
        "damaged": damaged,
        "groups": [
            {"group": dict(zip(by, names, strict=True)), "approvals": [one.id for one in each]}
            for names, each in groups.items()
        ],
        "others": [
            {"run_id": one.run.run_id, "status": one.run.status, "activity": one.activity}
            for one in others
        ],
        "in_doubt": [*doubts.values()],
        "halts": halts,
        "refusals": refusals,
    }
    return Reply(data, lines, views.damage(damaged), steps)


async def _outlooks(runtime: Runtime, rows: Sequence[RunSummary]) -> list[Outlook]:
    found = []
    for row in rows:
        with suppress(JournalError, UsageError):  # One damaged case must hide no other.
            found.append(await outlook_of(runtime, await runtime.show(row.run_id)))
    return found


def _groups(
    pending: Sequence[Approval], by: Sequence[str]
) -> dict[tuple[str, ...], list[Approval]]:
    groups: dict[tuple[str, ...], list[Approval]] = {}
    for one in pending:
        groups.setdefault(tuple(_value(one, name) for name in by), []).append(one)
    return dict(sorted(groups.items()))


def _value(one: Approval, name: str) -> str:
    if name == "principal":
        return one.principal
    return label(one.context.get(name.removeprefix(CONTEXT), ""))


def _cards(groups: Mapping[tuple[str, ...], list[Approval]], by: Sequence[str]) -> Iterator[Line]:
    for names, each in groups.items():
        if by:
            pairs = zip(by, names, strict=True)
            title = ", ".join(f"{name} {views.exact(value)}" for name, value in pairs)
            yield from [[], [(f"== {title}: {counted(len(each), 'request')}", "bold")]]
        for approval in each:
            yield from [[], *views.approval(approval)]


def _others(others: Sequence[Outlook]) -> Iterator[Line]:
    rows: Iterator[Line] = (
        [run.run_id, views.activity(run, activity), run.agent, run.principal, run.case_id]
        for run, activity, *_ in others
    )
    yield ["Unfinished runs that need no signature:"]
    yield from views.table(["run", "now", "agent", "principal", "case"], rows)
    if len(others) == LISTED_RUNS:
        yield [(f"These are the latest {LISTED_RUNS}. `remit runs` lists them all.", "dim")]
