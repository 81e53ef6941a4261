"""`remit show`."""

from collections.abc import Iterator

import click

from remit import Report
from remit.core.rules import scopes
from remit.hosts.cli import stops, views
from remit.hosts.cli.channel import Line
from remit.hosts.cli.invocation import Invocation, subcommand
from remit.hosts.cli.outlook import Outlook, outlook_of
from remit.hosts.cli.reply import Reply
from remit.hosts.cli.settings import Settings


@subcommand
@click.argument("run_id", metavar="RUN")
@click.option(
    "--full",
    is_flag=True,
    help="Show arguments, results and lookups in full, and the previews of past approvals.",
)
async def command(cli: Invocation, run_id: str, full: bool) -> Reply:
    """Each tool call is shown with the evidence and the approval that allowed it, or with the
    reason why it was refused.
    """
    async with cli.runtime() as runtime:
        root = now = await outlook_of(runtime, await runtime.show(run_id))
        if now.run.parent:
            root = await outlook_of(runtime, await stops.outermost(runtime, run_id))
    steps = [step for step in stops.steps(cli, root.run, root.activity) if step.action != "show"]
    if session := root.run.session:
        steps.append(cli.step("Read the conversation", "history", session))
    return Reply({"run": now.run, **now.members}, list(_lines(now, full)), (), steps)


def _lines(now: Outlook, full: bool) -> Iterator[Line]:
    run = now.run
    yield [(run.run_id, "bold")]
    yield views.field(
        "asked by", f"{run.principal or 'no principal'}, {views.moment(run.started_at)}"
    )
    yield from views.prose("task", run.task)
    handed = "" if run.last_agent == run.agent else f", handed to {run.last_agent}"
    yield views.field("agent", f"{run.agent}{handed}")
    if run.session:
        yield views.field("session", run.session)
    if run.context:
        yield views.field("context", views.exact(run.context) if full else views.brief(run.context))
    if run.scope is not None:
        yield views.field("scope", scopes.in_words(run.scope))
    yield views.field("case", f"{run.case_id} {views.brief(run.inputs)}".strip())
    if settings := Settings.of(run):
        if settings.model:
            yield views.field("model", f"{settings.model.name} at {settings.model.base_url}")
        if workspace := settings.arguments.get("workspace"):
            yield views.field("workspace", workspace)
    if run.parent:
        yield views.field("parent", run.parent)
    yield views.field("usage", views.usage(run))
    yield []
    yield from _requests(run, now, full)
    if run.requests:
        yield []
    yield from stops.awaited(run)
    yield from views.refusals(now.refusals)
    yield from views.halts(now.halts)
    yield from stops.standing(run, now.activity)
    if run.text:
        yield from views.quoted(run.text)
    yield from stops.elsewhere(now.case, run, now.activity)


def _requests(run: Report, now: Outlook, full: bool) -> Iterator[Line]:
    for request in run.requests:
        place = run.run_id, request.number
        asked = [one[:2] for one in now.asked if one.request == place]
        yield from views.request(request, now.stages[place], asked, whole=full)
        if child := run.children.get(request.number):
            yield views.field(
                "child", f"{child.run_id} ({child.agent}) ", views.status(child.status)
            )
            yield from (["    ", *line] for line in _requests(child, now, full))
