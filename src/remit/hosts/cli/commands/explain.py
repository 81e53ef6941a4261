"""`remit explain`."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import click

from remit import Approval, UsageError, checking
from remit.checking.explaining import explain_folded, viewpoint
from remit.core.admission.halts import halt_on
from remit.core.reports import approval_of
from remit.core.rules.frontier import Standing
from remit.core.schemas.shapes import parse_object
from remit.hosts.cli import stops, views
from remit.hosts.cli.channel import Line
from remit.hosts.cli.invocation import Invocation, subcommand
from remit.hosts.cli.reply import Reply

_TRUTHS = {
    True: ("holds", "green"),
    False: ("does not hold", "red"),
    None: ("is unknown", "yellow"),
}


@subcommand
@click.argument("name", metavar="RUN_OR_CASE")
@click.argument("action", required=False)
@click.argument("arguments", metavar="[JSON_ARGUMENTS]", required=False)
async def command(cli: Invocation, name: str, action: str | None, arguments: str | None) -> Reply:
    """Without JSON_ARGUMENTS, an action is shown as blocked only if it would be blocked for any
    arguments. With them, the command uses the lookups that the journal has recorded, and makes no
    new ones. It shows values that the model is not told.

    Without JSON_ARGUMENTS, it also judges the run's own requests that wait for approval. A write
    that the rules do not block is shown as held up while a halt stops it, or while a write on the
    case is in doubt.

    \b
      remit explain order-17 refund '{"cents": 500}'
    """
    try:
        given = None if arguments is None else parse_object(arguments)
    except ValueError as error:
        raise UsageError(f"The arguments cannot be read: {error}.") from None
    async with cli.runtime() as runtime:
        case, live, run = await viewpoint(runtime.journal, name)
        halts, now = await runtime.halts(), datetime.now(UTC)
        found = await explain_folded(runtime.journal, case, live, halts, run, now, action, given)
    waiting = [approval_of(case, one) for one in found.waiting]
    halts = [one for one in halts if any(halt_on([one], run, a) for a in found.frontier)]
    lines = [*_actions(found, waiting), *_grounds(found)]
    lines += views.doubt(found.in_doubt) if found.in_doubt else ()
    lines += views.halts(halts)
    seen = ", ".join(f"{subject} {at[:12]}" for subject, at in found.revisions.items())
    remarks: list[Line] = [[(f"At the revisions last recorded: {seen}.", "dim")]] if seen else []
    data = {"explanation": found, "halts": halts}
    steps = stops.settle(cli, found.in_doubt) if found.in_doubt else []
    return Reply(data, lines if action else [*_case(found, lines)], remarks, steps)


def _actions(found: checking.Explanation, waiting: Sequence[Approval]) -> Iterator[Line]:
    for one in waiting:
        subject = f"The request for {one.action} {views.exact(one.arguments)} ({one.id})"
        now = found.waiting[one.id]
        yield from _action(subject, now, found.held_up.get(one.id, ()))
        yield from views.decisions(one)
    for name, now in found.frontier.items():
        subject = (
            f"A new request for {name}" if any(one.action == name for one in waiting) else name
        )
        yield from _action(subject, now, found.held_up.get(name, ()), judged=not found.unrecorded)


def _grounds(found: checking.Explanation) -> Iterator[Line]:
    for one in found.lookups:
        came = f"failed: {one.error}" if one.error else f"was {views.exact(one.result)}"
        yield [(f"The lookup {one.name} ({one.action} {views.given(one.arguments)}) {came}", "dim")]
    for draw in found.draws:
        pool = f"{draw.allowance} for {draw.key}" if draw.key else draw.allowance
        yield [(f"It would draw {draw.amount} on {pool}, which has {draw.left} left.", "dim")]


def _action(
    name: str, one: Standing, holds: Sequence[str], *, judged: bool = True
) -> Iterator[Line]:
    if not judged:
        yield [(name, "bold"), " ", ("cannot be judged", "yellow"), ":"]
    elif holds:
        yield [(name, "bold"), " is ", ("held up", "yellow"), ":"]
        yield from (["  ", reason] for reason in holds)
        if one.status == "needs_approval":
            yield [f"  It needs the capability {one.capability}."]
    elif one.status == "admissible":
        yield [(name, "bold"), " is ", ("admissible", "green"), "."]
    elif one.status == "needs_approval":
        yield [(name, "bold"), " ", ("needs the capability", "yellow"), f" {one.capability}."]
    elif one.awaits:
        yield [(name, "bold"), " ", ("waits for outside evidence", "yellow"), ":"]
    else:
        yield [(name, "bold"), " is ", ("blocked", "red"), ":"]
    yield from (["  ", reason] for reason in one.reasons)


def _case(found: checking.Explanation, actions: list[Line]) -> Iterator[Line]:
    state = f'is closed as "{found.closed}"' if found.closed else "is open"
    yield [f"The case {views.exact(found.case_id)} {state}. As {found.run_id} sees it:"]
    yield []
    yield from actions
    if found.claims or found.obligations or found.outcomes:
        yield []
    for name, truth in found.claims.items():
        yield ["The claim ", (name, "bold"), " ", _TRUTHS[truth], "."]
    for what, each, words in [
        ("obligation", found.obligations, ("is met", "is open")),
        ("outcome", found.outcomes, ("is true", "is not reached")),
    ]:
        for name, reasons in each.items():
            verdict = (words[1], "yellow") if reasons else (words[0], "green")
            yield [f"The {what} ", (name, "bold"), " ", verdict, ":" if reasons else "."]
            yield from (["  ", reason] for reason in reasons)
