"""`remit schema`."""

import json

import click

from remit.documents.schemas import NAMES, json_schema
from remit.hosts.cli.invocation import Invocation, subcommand
from remit.hosts.cli.reply import Reply


@subcommand
@click.argument("name", type=click.Choice(NAMES, case_sensitive=False))
async def command(cli: Invocation, name: str) -> Reply:
    """Save it, and name it on a document's first line.

    \b
      remit schema agent > agent.schema.json
      # yaml-language-server: $schema=agent.schema.json
    """
    schema = json_schema(name)
    return Reply({"schema": schema}, [[line] for line in json.dumps(schema, indent=2).split("\n")])
