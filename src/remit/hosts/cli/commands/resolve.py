"""`remit resolve`."""

import click

from remit import Status, UsageError
from remit.core import values
from remit.engine.services import case_of
from remit.hosts.cli import options, stops, views
from remit.hosts.cli.channel import Line
from remit.hosts.cli.invocation import Invocation, subcommand
from remit.hosts.cli.outlook import outlook_of
from remit.hosts.cli.reply import Reply


@subcommand
@click.argument("effect_id", metavar="EFFECT")
@click.option("--performed", is_flag=True, help="The write happened.")
@click.option(
    "--not-performed", is_flag=True, help="The write certainly did not happen, and no longer can."
)
@click.option("--result", metavar="JSON", help="What the write returned, for the model to see.")
@options.by("Who found out")
@options.reason("How you know.")
async def command(
    cli: Invocation,
    effect_id: str,
    performed: bool,
    not_performed: bool,
    result: str | None,
    by: str,
    reason: str,
) -> Reply:
    """A write is in doubt when nobody knows whether it happened, as after a crash. Check in the
    system that the write acted on, and record the answer here. Until you do, the write's case
    accepts no other write.
    """
    if performed == not_performed:
        raise UsageError(
            "Say one of --performed and --not-performed. Use --performed if the write did happen."
        )
    if result is not None and not performed:
        raise UsageError(
            "A write that was not performed has no --result. Leave that out, or use --performed."
        )
    try:
        returned = None if result is None else values.parse(result)
    except ValueError as error:
        raise UsageError(f"--result must be JSON, with text in double quotes: {error}") from None
    async with cli.runtime() as runtime:
        case_id = await case_of(runtime.journal, "effect", effect_id)
        rows = (
            await runtime.journal.runs(
                statuses=[Status.IN_DOUBT, None], case_id=case_id, children=False
            )
            if case_id
            else []
        )
        before = [await outlook_of(runtime, await runtime.show(row.run_id)) for row in rows]
        effect = await runtime.resolve(
            effect_id, performed=performed, by=by, reason=reason, result=returned
        )
    freed = [one for one in before if one.run.in_doubt and one.run.in_doubt.id == effect_id]
    what = f"{effect.action} {views.exact(effect.arguments)}"
    lines: list[Line] = [[f"Recorded that {what} {'happened' if performed else 'did not happen'}."]]
    lines += [line for one in freed for line in stops.elsewhere(one.case, one.run)]
    steps = [step for one in freed for step in stops.resume(cli, one.run, "Go on")]
    return Reply({"effect": effect}, lines, (), steps)
