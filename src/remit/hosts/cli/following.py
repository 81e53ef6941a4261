"""Starting or resuming a run, and following it until it stops."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, Unpack

from remit import CancelToken, Report, Run, Stream, UsageError
from remit.hosts.cli import stops
from remit.hosts.cli.invocation import Invocation
from remit.hosts.cli.progress import LiveProgress, Progress
from remit.hosts.cli.settings import Settings
from remit.options import RunOptions
from remit.providers.wire import Wire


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
        "limits": settings.limits_over(agent.definition.limits),
        "metadata": settings.metadata,
    }
    async with cli.runtime(create=True, rates=settings.rate_card()) as runtime:
        return await follow(
            cli, lambda cancel: runtime.stream(agent, task, **options | {"cancel": cancel})
        )


async def resume(cli: Invocation, run: Report, flags: Mapping[str, Any]) -> Run[Any]:
    """Go on with a run as it was set up, as the values of `options.settings` change them."""
    if (stored := Settings.of(run)) is None:
        raise UsageError(stops.from_python(run))
    settings, provider = stored.changed(**flags)
    if settings.model and provider and (warning := settings.model.missing_key(provider)):
        cli.err.say(("Note: ", "yellow"), warning)
    agent = await settings.agent(provider, run.case_id)
    limits = settings.limits_over(agent.definition.limits)
    async with cli.runtime(rates=settings.rate_card()) as runtime:
        return await follow(
            cli,
            lambda cancel: runtime.stream_resume(agent, run.run_id, limits=limits, cancel=cancel),
        )


async def follow(cli: Invocation, begin: Callable[[CancelToken], Stream[Any]]) -> Run[Any]:
    """Show a run's progress. Ctrl-C cancels it, and this returns when it has settled."""
    cancel = CancelToken()
    progress = (LiveProgress if cli.err.terminal else Progress)(cli.err)

    def interrupt() -> None:
        progress.cancelling = True
        cancel.cancel()

    stream = begin(cancel)
    cli.on_interrupt = interrupt
    with progress:
        async with stream:
            while events := await stream.take_all():
                await asyncio.to_thread(progress.show, events)  # A full pipe blocks its writer.
    cli.err.say()
    return stream.run
