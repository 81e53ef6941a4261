"""`remit replay`."""

from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext

import click

from remit import checking
from remit.core.errors import counted
from remit.hosts.cli import views
from remit.hosts.cli.channel import Line
from remit.hosts.cli.commands.check import rulebook_named
from remit.hosts.cli.invocation import Invocation, subcommand
from remit.hosts.cli.reply import FAILED, OK, Reply

_FINISHING = "(finishing)"
_STRANDED = {
    "undeclared": ("undeclared once change", "its once rule has changed, and does not say how"),
    "freed": ("freed once rule", "spent once keys would be freed"),
    "run": ("waiting run", "a waiting request would be blocked"),
    "approval": ("approval", "an approval would be void"),
    "tool": ("waiting request", "a waiting request would have no tool"),
    "doubt": ("unsettled write", "an unsettled write would have no tool"),
}


@subcommand
@click.argument("export", required=False)
@click.option("--rules", metavar="NAME_OR_FILE", required=True, help="The new rulebook.")
@click.option("--agent", metavar="NAME", help="Only this agent's runs.")
@click.option("--case", metavar="CASE", help="Only this case.")
@click.option(
    "--count",
    "-n",
    metavar="N",
    default=20,
    type=click.IntRange(min=0),
    help="How many changes to list (20). All are counted.",
)
@click.option(
    "--fail-on-change",
    is_flag=True,
    help="Exit with 1 if a decision would change, or if none was checked.",
)
@click.option(
    "--strict",
    is_flag=True,
    help="Like --fail-on-change, and also exit with 1 if a decision cannot be worked out, or if "
    "work in progress would be disturbed.",
)
async def command(
    cli: Invocation,
    export: str | None,
    *,
    rules: str,
    agent: str | None,
    case: str | None,
    count: int,
    fail_on_change: bool,
    strict: bool,
) -> Reply:
    """It calls no model and no tool, and writes nothing. It checks each decision against what
    really happened before that decision. Without --agent, it covers every run that has an action
    which the rulebook names. It also lists work in progress that the new rulebook would disturb:
    waiting runs, approvals, writes in doubt and once keys.

    With EXPORT, it reads that file in place of a journal. It exits with 1 if a case is damaged.
    """
    rulebook, changes = rulebook_named(rules), list[checking.Change]()
    totals: Counter[tuple[str | None, checking.Ruling, checking.Ruling]] = Counter()
    async with cli.journal() if export is None else nullcontext(export) as source:
        async for change in (replay := checking.Replay(source, rulebook, agent=agent, case=case)):
            totals[change.action, change.was, change.now] += 1
            if len(changes) < count:
                changes.append(change)

    lines = [line for change in changes for line in _change(change)]
    rows = [
        [a or _FINISHING, str(was), str(now), f"{n:,}"] for (a, was, now), n in totals.most_common()
    ]
    lines += (
        [*views.table(["action", "was", "would be", "count"], rows, right=1), []] if rows else []
    )
    lines += (line for one in replay.stranded[:count] for line in _stranded(one))
    among = f"{counted(replay.decisions, 'decision')} in {counted(replay.runs, 'run')}"
    lines.append([f"{totals.total():,} of {among} would change."])
    if replay.stranded:
        lines.append([f"Stranded: {_kinds(replay.stranded)}."])
    summary = {
        "runs": replay.runs,
        "skipped": replay.skipped,
        "decisions": replay.decisions,
        "changed": totals.total(),
        "unclear": replay.unclear,
        "undecided": replay.undecided,
        "unrecorded": sorted(replay.unrecorded),
        "totals": [
            {"action": action, "was": was, "now": now, "count": number}
            for (action, was, now), number in totals.most_common()
        ],
        "changes": changes,
        "stranded": replay.stranded,
        "damaged": replay.damaged,
    }
    remarks: list[Line] = [
        [(one, "yellow")] for one in _caveats(replay, agent, totals.total(), count)
    ]
    remarks += ([("Left out: ", "red"), problem] for problem in replay.damaged.values())
    unproven = totals or not replay.decisions
    doubtful = replay.undecided or replay.unclear or replay.stranded
    failed = replay.damaged or (unproven and (fail_on_change or strict)) or (strict and doubtful)
    return Reply({"replay": summary}, lines, remarks, exit_code=FAILED if failed else OK)


def _stranded(one: checking.Stranded) -> Iterator[Line]:
    yield [(one.action, "bold"), ": ", (_STRANDED[one.kind][1], "yellow")]
    where = (
        [one.approval_id, one.effect_id, one.run_id, f"case {one.case_id}"] if one.run_id else []
    )
    yield [("  " + ", ".join(filter(None, where or [f"agent {one.agent}"])), "dim")]
    yield from (["  ", reason] for reason in one.reasons)
    yield []


def _kinds(stranded: list[checking.Stranded]) -> str:
    kinds = Counter(one.kind for one in stranded)
    return ", ".join(counted(number, _STRANDED[kind][0]) for kind, number in kinds.items())


def _change(change: checking.Change) -> Iterator[Line]:
    what = f"{change.action} {views.given(change.arguments)}" if change.action else "Finishing"
    request = f", request {change.request}" if change.request else ""
    yield [(what.strip(), "bold"), f": {change.was} -> ", (str(change.now), "yellow")]
    yield [(f"  {change.run_id}{request}, case {change.case_id}, {views.moment(change.at)}", "dim")]
    yield from (["  ", reason] for reason in change.reasons)
    yield []


def _caveats(replay: checking.Replay, agent: str | None, changed: int, count: int) -> Iterator[str]:
    if not replay.decisions:
        yield "No decision was checked, so this says nothing about the rulebook."
    if changed > count:
        yield f"Not listed: {counted(changed - count, 'change')}. Raise --count to see more."
    if (more := len(replay.stranded) - count) > 0:
        yield f"Not listed: {more:,} more that would be stranded. Raise --count to see more."
    if replay.undecided:
        yield f"Left out: {counted(replay.undecided, 'decision')}, for want of a recorded lookup."
    if replay.skipped and agent:
        yield f"Left out: {counted(replay.skipped, 'run')} of other agents."
    elif replay.skipped:
        yield (
            f"Left out: {counted(replay.skipped, 'run')} with no action that the rulebook names. "
            "If an agent's tools were renamed, give --agent."
        )
    if replay.unclear:
        some = counted(replay.unclear, "decision")
        yield f"Left out: {some} that the recorded rules do not make again from the records."
    if replay.unrecorded:
        yield f"The rulebook reads {', '.join(sorted(replay.unrecorded))}, which some records lack."
