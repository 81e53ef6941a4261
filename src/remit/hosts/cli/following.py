"""Starting or resuming a run, and following it until it stops."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Unpack

from msgspec.structs import replace

from remit import Report, Run, Runtime, Stream, UsageError
from remit.audit.cases import load_case
from remit.hosts import telemetry
from remit.hosts.cli import stops
from remit.hosts.cli.invocation import CANCELLING, Invocation
from remit.hosts.cli.location import load_deployment
from remit.hosts.cli.progress import LiveProgress, Progress
from remit.hosts.cli.settings import Settings
from remit.options import RunOptions
from remit.ports import Authority, EventSink, Rates
from remit.providers.wire import Wire
from remit.sinks import JsonLines

if TYPE_CHECKING:
    from remit.documents import Deployment


async def start(
    cli: Invocation,
    settings: Settings,
    provider: Wire | None,
    task: str,
    **options: Unpack[RunOptions],
) -> Run[Any]:
    """Start a run of the agent that `settings` describe, and store them with it."""
    if not task.strip():
        raise UsageError("The task is empty. Say what the agent should do.")
    agent = await settings.agent(provider, options.get("case") or "")
    options |= {
        "limits": settings.limits_of(agent),
        "metadata": settings.metadata,
    }
    deployment = load_deployment(settings.deployment)
    async with hosting(cli, deployment, settings.rate_card(), create=True) as (runtime, sink):
        options |= {"sink": sink, "context": deployment.file.context, "cancel": cli.cancel}
        return await follow(cli, runtime.stream(agent, task, **options))


async def resume(cli: Invocation, run: Report, flags: Mapping[str, Any]) -> Run[Any]:
    """Go on with a run as it was set up, as the values of `options.settings` change them."""
    if (stored := Settings.of(run)) is None:
        async with cli.journal() as journal:
            case = await load_case(journal, run.case_id)
        raise UsageError(stops.how_to_resume(case, run, datetime.now(UTC)))
    stored = replace(stored, deployment=cli.deployment or stored.deployment)
    settings, provider = stored.changed(**flags)
    if settings.model and provider and (warning := settings.model.missing_key(provider)):
        cli.note(warning)
    agent = await settings.agent(provider, run.case_id)
    limits = settings.limits_of(agent)
    deployment = load_deployment(settings.deployment)
    async with hosting(cli, deployment, settings.rate_card()) as (runtime, sink):
        stream = runtime.stream_resume(
            agent,
            run.run_id,
            limits=limits,
            metadata=settings.metadata,
            sink=sink,
            cancel=cli.cancel,
        )
        return await follow(cli, stream)


@asynccontextmanager
async def hosting(
    cli: Invocation,
    deployment: "Deployment",
    rates: Rates | None = None,
    *,
    create: bool = False,
    authority: Authority | None = None,
) -> AsyncIterator[tuple[Runtime, EventSink | None]]:
    """Open a runtime that can run agents as the deployment says, and the sink for its trace."""
    parts = {"rates": rates or deployment.rates(), "authority": authority or deployment.authority()}
    with (
        JsonLines(cli.trace) if cli.trace else deployment.trace() or nullcontext() as sink,
        telemetry.exporting(cli.note, deployment) as tracer,
    ):
        async with cli.runtime(
            create=create, guards=deployment.guards(), tracer=tracer, **parts
        ) as runtime:
            yield runtime, sink


async def follow(cli: Invocation, stream: Stream[Any]) -> Run[Any]:
    """Show the progress of a run that holds `cli.cancel`, and return when it has settled."""
    progress = (LiveProgress if cli.err.terminal else Progress)(cli.err)

    loop = asyncio.get_running_loop()

    def warn(text: str) -> None:
        loop.call_soon_threadsafe(loop.run_in_executor, None, progress.warn, text)

    def interrupt() -> None:
        if not progress.cancelling:
            progress.cancelling = True
            warn(CANCELLING)

    cli.on_interrupt, cli.log.say = interrupt, warn
    with progress:
        async with stream:
            while events := await stream.take_all():
                await asyncio.to_thread(progress.show, events)  # A full pipe blocks its writer.
    cli.err.say()
    return stream.run
