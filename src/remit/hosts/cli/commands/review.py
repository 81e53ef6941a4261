"""`remit review`."""

from datetime import UTC, datetime
from typing import Any

import click

from remit import Evidence, Report, Status, UsageError
from remit.audit.cases import load_case
from remit.core.admission.evidence import Awaited, awaited_by
from remit.core.admission.scenes import scene_of
from remit.core.journal.state import CaseState
from remit.core.rules.facts import same_person
from remit.hosts.cli import commands, options, stops, views
from remit.hosts.cli.channel import Line
from remit.hosts.cli.invocation import Invocation, subcommand
from remit.hosts.cli.outlook import Outlook, outlook_of
from remit.hosts.cli.reply import Reply, Step
from remit.hosts.cli.settings import Settings


@subcommand
@click.argument("run_id", metavar="RUN")
@click.option("--approve", is_flag=True, help="Record an approving review.")
@click.option(
    "--reject", is_flag=True, help="Record a rejection, which stands until a later review approves."
)
@click.option(
    "--revision",
    metavar="REV",
    help="The revision that you reviewed (the one at which the run last stopped).",
)
@click.option(
    "--kind",
    metavar="KIND",
    help="The kind of evidence to record (the kind that the run waits for, or else review).",
)
@options.json_object(
    "--fields", """Fields of the evidence that the rules read, as in '{"score": 4}'."""
)
@options.by("Who reviews")
@options.reason("Your comments. The model is told.")
async def command(
    cli: Invocation,
    run_id: str,
    approve: bool,
    reject: bool,
    revision: str | None,
    kind: str | None,
    fields: dict[str, Any] | None,
    by: str,
    reason: str,
) -> Reply:
    """Without --approve or --reject, it shows the change and its evidence, and prints the commands
    that approve or reject exactly that version. The person that the run works for cannot give an
    approving review.

    If the run waits only for an approval, it prints the commands for that approval instead, unless
    you give --kind.
    """
    if (approve and reject) or ((reason or revision or fields) and not (approve or reject)):
        raise UsageError("Give one verdict: --approve or --reject.")
    async with cli.runtime() as runtime:
        run = await stops.outermost(runtime, run_id)
        if not (approve or reject):
            return await _read(cli, await outlook_of(runtime, run), kind, by)
        case = await load_case(runtime.journal, run.case_id)
        awaited = _awaited(case, run)
        kind = kind or next(iter(awaited or run.awaits), "review")
        if approve and fields is None and (paths := _read_fields(awaited.get(kind))):
            raise UsageError(f'The rules read {" and ".join(paths)} of "{kind}". Give --fields.')
        if revision not in (None, *run.revisions.values()):
            raise UsageError(
                f"The run is not at {revision}, so either it has changed since you read it, or the "
                "revision is mistyped. Run this again without --approve or --reject to read it as "
                "it is now."
            )
        evidence = await runtime.submit(
            run.case_id,
            kind,
            approve,
            by=by,
            note=reason,
            revision=revision or _revision(run, kind),
            about=awaited[kind].about if kind in awaited else None,
            fields=fields,
        )
    lines = [*views.evidence("recorded", [evidence]), *stops.elsewhere(case, run)]
    rest = [other for other in awaited if other != kind and approve]
    steps = [step for other in rest for step in _verdicts(cli, run, other, awaited[other], by)]
    return Reply({"evidence": evidence}, lines, (), [*steps, *stops.resume(cli, run, "Go on")])


def _revision(run: Report, kind: str) -> str | None:
    return run.revisions.get("tree") if kind == "review" else None


def _awaited(case: CaseState, run: Report) -> dict[str, Awaited]:
    """Return, by kind, the outside evidence that a run or its children still lack."""
    members, now = case.runs[run.run_id].tree(), datetime.now(UTC)
    return {one.kind: one for member in members for one in awaited_by(case, member, now)}


def _read_fields(awaited: Awaited | None) -> list[str]:
    return [path for path, read in awaited.fields.items() if read] if awaited else []


def _current(case: CaseState, run: Report) -> list[Evidence]:
    """Return the evidence of the run's effects that has not lapsed."""
    state = case.runs[run.run_id]
    scene = scene_of(case, state, case.rulebook_of(state), run.revisions, datetime.now(UTC))
    return [one for effect in run.effects for one in effect.evidence if not scene.lapsed(one)]


async def _read(cli: Invocation, now: Outlook, kind: str | None, by: str) -> Reply:
    run, case = now.run, now.case
    settings = Settings.of(run)
    show: Any = getattr(commands.load(settings.command), "diff", None) if settings else None
    diff = await show(settings, run) if show else None
    lines: list[Line] = [
        [(f"{run.run_id}, on case {run.case_id}", "bold")],
        views.field("asked by", run.principal or "no principal"),
        *views.prose("task", run.task),
        *views.evidence("evidence", _current(case, run)),
    ]
    data = {"run": run, "diff": diff, **now.members}
    if kind is None and run.status in (Status.NEEDS_APPROVAL, Status.HALTED):
        # A verdict would not answer it. A request that still waits shows the change itself.
        change = [*views.quoted(diff, diff=True), []] if diff and not run.pending else []
        lines += views.history([one[:2] for one in now.asked if one.stage != "waiting"])
        lines += [[], *change, *stops.awaited(run), *views.refusals(now.refusals)]
        lines += views.halts(now.halts)
        lines += [*stops.standing(run, now.activity), *stops.elsewhere(case, run)]
        return Reply(data, lines, (), stops.steps(cli, run, now.activity))
    awaited = _awaited(case, run)
    for one in awaited.values():
        request = f", given {views.exact(one.about)}" if one.about else ""
        lines.append(views.field("awaits", f"{one.kind} for {one.subject}{request}"))
    if diff is None:
        lines += [views.field(name, revision) for name, revision in run.revisions.items()]
        lines += [[], *stops.standing(run, now.activity)]
    else:
        lines += [[], *views.quoted(diff, diff=True)]

    kinds = [kind] if kind else [*awaited] or run.awaits or ["review"]
    steps = [step for one in kinds for step in _verdicts(cli, run, one, awaited.get(one), by)]
    return Reply(data, lines, (), steps)


def _verdicts(
    cli: Invocation, run: Report, kind: str, awaited: Awaited | None, by: str
) -> list[Step]:
    plain = kind == "review" and run.awaits in ((), ("review",))
    words = [run.run_id, *([] if plain else ["--kind", kind])]
    words += ["--revision", revision] if (revision := _revision(run, kind)) else []
    if same_person(by, run.principal) and kind == "review":
        favour, name = f"Someone other than {by} can approve it, under their own name", "REVIEWER"
    else:
        favour, name = "Approve it" if kind == "review" else f"Say that {kind} holds", by
    values = ", ".join(f"{views.exact(path)}: VALUE" for path in _read_fields(awaited))
    fields = ["--fields", f"{{{values}}}"] if values else []
    return [
        cli.step(favour, "review", *words, "--approve", *fields, "--by", name),
        cli.step(
            "Or reject it (--reason tells the model why)", "review", *words, "--reject", "--by", by
        ),
    ]
