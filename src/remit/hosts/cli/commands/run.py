"""`remit run`: the agent that a document describes."""

import sys
from pathlib import Path
from typing import Any

import click

from remit import Agent, Limits, UsageError, kits
from remit.documents import Deployment, Document, load_agent
from remit.hosts.cli import following, options, stops
from remit.hosts.cli.invocation import Invocation, subcommand
from remit.hosts.cli.location import load_deployment
from remit.hosts.cli.reply import Reply
from remit.hosts.cli.settings import Settings
from remit.ports import Provider


@subcommand
@click.argument("file", metavar="AGENT")
@click.argument("task")
@click.option(
    "--workspace",
    metavar="DIR",
    help="Where its file and shell tools work. By default the deployment's, or this folder.",
)
@click.option("--case", metavar="ID", help="The piece of work being governed, such as an order.")
@click.option(
    "--input",
    "inputs",
    metavar="NAME=VALUE",
    multiple=True,
    help="An input of the rulebook. Repeatable.",
)
@click.option("--attach", metavar="FILE", multiple=True, help="An image or a PDF. Repeatable.")
@click.option("--session", metavar="ID", help="A conversation to go on with.")
@click.option("--run-id", metavar="ID", help="The same id is the same run.")
@options.by("Who the agent works for")
@options.settings
async def command(
    cli: Invocation,
    file: str,
    task: str,
    workspace: str | None,
    case: str | None,
    inputs: tuple[str, ...],
    attach: tuple[str, ...],
    session: str | None,
    run_id: str | None,
    by: str,
    **flags: Any,
) -> Reply:
    """AGENT is a remit.agent/1 file. A TASK of - is read from standard input. An option here
    replaces what the document says, within the deployment's ceilings.

    \b
      remit run agent.yaml "Summarise README.md"
    """
    deployment, document = load_deployment(cli.deployment), Document.read(file)
    folder = deployment.workspace if workspace is None else Path(workspace).resolve()
    agent = load(document, deployment.dry(), folder).definition
    # Stored with the run, a vendor's model is found at the same address from any shell.
    if isinstance(named := document.at("model").data, str) and not deployment.file.models:
        flags["model"] = flags["model"] or named
    arguments = {"file": str(document.path), "workspace": str(folder)}
    settings, provider = Settings("run", arguments, deployment=cli.deployment).changed(**flags)
    if not (provider or agent.providers or agent.proposer):
        raise UsageError(f'{file} has no "model". Add one, or pass --model PREFIX:MODEL.')
    if agent.limits.cost_usd is not None and not (settings.rates or deployment.file.rates):
        raise UsageError(
            '"cost_usd" needs prices. Pass --rates FILE, or set rates in a deployment.'
        )
    given = {name: value for name, _, value in (pair.partition("=") for pair in inputs)}
    run = await following.start(
        cli,
        settings,
        provider,
        _standard_input(agent.limits) if task == "-" else task,
        case=case,
        principal=by,
        inputs={k: _input(v, agent.rulebook.inputs.get(k, ())) for k, v in given.items()} or None,
        attachments=attach,
        session=session,
        run_id=run_id,
    )
    return stops.ending(cli, run)


async def build(settings: Settings, provider: Provider | None, case: str) -> Agent[Any]:
    file, workspace = settings.arguments["file"], settings.arguments["workspace"]
    return load(Document.read(file), load_deployment(settings.deployment), workspace, provider)


def load(
    document: Document,
    deployment: Deployment,
    workspace: Path | None = None,
    model: Provider | None = None,
) -> Agent[Any]:
    """Load an agent as the command line does: with the kits' rulebooks, and no Python tool."""
    return load_agent(
        document, deployment, rulebook=kits.rulebook, model=model, workspace=workspace
    )


def _input(text: str, allowed: Any) -> str | bool:
    return text if text in allowed else {"true": True, "false": False}.get(text.lower(), text)


def _standard_input(limits: Limits) -> str:
    try:
        return sys.stdin.buffer.read(limits.task_bytes + 4).decode("utf-8-sig")
    except UnicodeError:
        raise UsageError(f"The task must be UTF-8, within {limits.task_bytes} bytes.") from None
