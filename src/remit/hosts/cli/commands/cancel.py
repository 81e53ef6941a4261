"""`remit cancel`."""

import click

from remit import Status
from remit.hosts.cli import stops
from remit.hosts.cli.invocation import Invocation, subcommand
from remit.hosts.cli.reply import OK, WAITING, Reply


@subcommand
@click.argument("run_id", metavar="RUN")
async def command(cli: Invocation, run_id: str) -> Reply:
    """That voids its approvals. To cancel a run that is live, press Ctrl-C where it runs, or send
    its process SIGTERM.
    """
    async with cli.runtime() as runtime:
        run = await runtime.cancel(run_id)
    lines = [*stops.awaited(run), *stops.standing(run)]
    code = WAITING if run.status is Status.IN_DOUBT else OK
    return Reply({"run": run}, lines, (), stops.steps(cli, run), code)
