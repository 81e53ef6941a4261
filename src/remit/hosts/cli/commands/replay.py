"""`remit replay`."""

from collections import Counter
from collections.abc import Iterator

import click

from remit import checking
from remit.core.errors import counted
from remit.hosts.cli import views
from remit.hosts.cli.channel import Line
from remit.hosts.cli.commands.check import rulebook_named
from remit.hosts.cli.invocation import Invocation, subcommand
from remit.hosts.cli.reply import Reply

_FINISHING = "(finishing)"


@subcommand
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
async def command(
    cli: Invocation, rules: str, agent: str | None, case: str | None, count: int
) -> Reply:
    """It calls no model and no tool, and writes nothing. Each decision is judged against what
    really came before it. Without --agent, it covers runs with an action that the rulebook names.
    """
    rulebook, changes = rulebook_named(rules), list[checking.Change]()
    totals: Counter[tuple[str | None, checking.Ruling, checking.Ruling]] = Counter()
    async with cli.journal() as journal:
        async for change in (replay := checking.Replay(journal, rulebook, agent=agent, case=case)):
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
    among = f"{counted(replay.decisions, 'decision')} in {counted(replay.runs, 'run')}"
    lines.append([f"{totals.total():,} of {among} would change."])
    summary = {
        "runs": replay.runs,
        "skipped": replay.skipped,
        "decisions": replay.decisions,
        "changed": totals.total(),
        "unclear": replay.unclear,
        "unrecorded": sorted(replay.unrecorded),
        "totals": [
            {"action": action, "was": was, "now": now, "count": number}
            for (action, was, now), number in totals.most_common()
        ],
        "changes": changes,
    }
    remarks: list[Line] = [[(one, "yellow")] for one in _caveats(replay, totals.total() - count)]
    return Reply({"replay": summary}, lines, remarks)


def _change(change: checking.Change) -> Iterator[Line]:
    what = f"{change.action} {views.given(change.arguments)}" if change.action else "Finishing"
    request = f", request {change.request}" if change.request else ""
    yield [(what.strip(), "bold"), f": {change.was} -> ", (str(change.now), "yellow")]
    yield [(f"  {change.run_id}{request}, case {change.case_id}, {views.moment(change.at)}", "dim")]
    yield from (["  ", reason] for reason in change.reasons)
    yield []


def _caveats(replay: checking.Replay, unlisted: int) -> Iterator[str]:
    if unlisted > 0:
        yield f"Not listed: {counted(unlisted, 'change')}. Raise --count to see more."
    if replay.skipped:
        yield f"Left out: {counted(replay.skipped, 'run')} of other agents."
    if replay.unclear:
        some = counted(replay.unclear, "decision")
        yield f"Left out: {some} that the recorded rules do not make again from the records."
    if replay.unrecorded:
        yield f"The rulebook reads {', '.join(sorted(replay.unrecorded))}, which some records lack."
