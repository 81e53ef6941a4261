"""`remit approve`."""

import click

from remit.hosts.cli import options, stops
from remit.hosts.cli.invocation import Invocation, subcommand
from remit.hosts.cli.reply import Reply


@subcommand
@click.argument("approval_id", metavar="APPROVAL")
@options.by("Who approves")
@options.reason("Why, for the record.")
async def command(cli: Invocation, approval_id: str, by: str, reason: str) -> Reply:
    """The request is performed when its run is resumed, once, and only if nothing that it rests on
    has changed. Read it first with `remit pending`.
    """
    async with cli.runtime() as runtime:
        approval = await runtime.approve(approval_id, by=by, reason=reason)
        return stops.decided(cli, approval, await stops.outermost(runtime, approval.run_id))
