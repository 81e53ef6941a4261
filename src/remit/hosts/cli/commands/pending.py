"""`remit pending`."""

import click

from remit.hosts.cli import stops, views
from remit.hosts.cli.channel import Line
from remit.hosts.cli.invocation import Invocation, subcommand
from remit.hosts.cli.reply import Reply, Step


@subcommand
@click.argument("run_id", metavar="[RUN]", required=False)
async def command(cli: Invocation, run_id: str | None) -> Reply:
    """Each has its exact arguments, its evidence and its whole preview, such as a diff. With RUN,
    only that run's are shown.
    """
    async with cli.runtime() as runtime:
        pending = await runtime.pending()
        if run_id is not None:
            wanted = {one.id for one in (await runtime.show(run_id)).pending}
            pending = [one for one in pending if one.id in wanted]
    lines: list[Line] = []
    steps: list[Step] = []
    for approval in pending:
        lines += [[], *views.approval(approval)]
        steps += stops.decide(cli, approval)
    return Reply({"pending": pending}, lines[1:] or [["Nothing waits for approval."]], (), steps)
