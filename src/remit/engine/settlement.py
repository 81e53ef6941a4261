"""How every run ends: each call answered, one record, one last event, nothing left running."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from copy import copy
from functools import partial
from typing import Any

from msgspec.structs import replace

from remit.core import events, frontier
from remit.core import records as r
from remit.core.errors import JournalError, UsageError, describe
from remit.core.fold import CaseState, RunState
from remit.core.limits import LimitReached
from remit.core.results import Run, run_of
from remit.engine import effects, ownership, recovery
from remit.engine.connections import connect
from remit.engine.execution import Displaced, Execution
from remit.engine.finishing import reached
from remit.engine.ledger import Decision
from remit.engine.loop import drive
from remit.engine.meter import Meter
from remit.engine.models import BoundModel, current_model
from remit.engine.ownership import Job
from remit.ports import ProviderError

OBSERVE_SECONDS = 10
"""How long a stopping run waits for the revisions that its last frontier is drawn at."""


async def execute(ex: Execution, job: Job | None) -> Run[Any]:
    """Start `job`, or resume the run if there is none. It raises only before the first event."""
    meter, journal = Meter(ex), ex.services.journal
    ex.model_at = partial(BoundModel, meter)
    current_model.set(ex.model_at(0))
    try:
        ex.owner = await journal.acquire()
        try:
            new = await _open(ex, job)
            ex.emit(events.RunStarted, ex.agent.name, ex.case.case_id, not new)
            connected = AsyncExitStack()
            try:
                unsaved = await _see_through(ex, meter, connected, new, job is not None)
            finally:
                with suppress(
                    Exception
                ):  # The ending is recorded, and a farewell cannot change it.
                    await connected.aclose()
        finally:
            await journal.release(ex.owner)
    finally:
        ex.interrupts.close()
    changes = {"status": unsaved.status, "reason": unsaved.reason} if unsaved else {}
    result = run_of(ex.case, ex.run, ex.agent.output.parse, **changes)
    ex.emit(events.RunFinished, result)
    return result


async def _open(ex: Execution, job: Job | None) -> bool:
    if job is not None:
        return await ownership.start(ex, job)
    ex.ledger = await ex.services.ledger_of("run", ex.run_id)
    if (name := ex.run.started.agent) != ex.agent.name:
        raise UsageError(
            f'The run "{ex.run_id}" belongs to the agent "{name}", not "{ex.agent.name}".'
        )
    return False


async def _see_through(
    ex: Execution, meter: Meter, connected: AsyncExitStack, new: bool, redelivered: bool
) -> r.Stopped | None:
    """Drive the run and record its ending. Returns the ending only if it was not recorded."""
    displaced = False
    while True:
        try:
            if not new and not await ownership.take_over(
                ex, redelivered=redelivered, displaced=displaced
            ):
                return None
        except (Exception, asyncio.CancelledError) as error:
            return _ending(ex, error)
        try:
            try:
                if ex.agent.toolsets:
                    await connect(ex, connected)
                ending = await drive(ex, meter)
            except Displaced:
                raise
            except (Exception, asyncio.CancelledError) as error:
                ending = _ending(ex, error)
            return await _stop(ex, meter, ending)
        except Displaced:
            ex.ledger.abandon(ex.run_id)
            new, displaced = False, True
            with suppress(JournalError):
                await ex.ledger.refresh()
        except (Exception, asyncio.CancelledError) as error:
            ex.ledger.abandon(ex.run_id)
            return _unrecorded(ex, error)


def _ending(ex: Execution, error: BaseException) -> r.Stopped:
    if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()):
        while task.cancelling():
            ex.interrupts.halt()
            task.uncancel()
    if ex.interrupts.ending is not None:
        return ex.interrupts.ending
    if isinstance(error, LimitReached):
        return r.Stopped(r.Status.LIMIT_REACHED, str(error))
    if isinstance(error, ProviderError):
        return r.Stopped(
            r.Status.FAILED, f"The model call failed. {describe(error)} Resume to try again."
        )
    return r.Stopped(r.Status.FAILED, describe(error))


def _unrecorded(ex: Execution, error: BaseException) -> r.Stopped:
    reason = (
        f"The run's ending could not be recorded: {describe(error)} Resume it when that is fixed."
    )
    if ex.unsaved is None or ex.unsaved.effect_id not in ex.case.effects:
        return r.Stopped(r.Status.FAILED, reason)
    seen = f"{ex.unsaved.effect_id} ended as {ex.unsaved.status}, which the journal does not know."
    return r.Stopped(r.Status.IN_DOUBT, f"{reason} {seen}")


async def _stop(ex: Execution, meter: Meter, ending: r.Stopped) -> r.Stopped | None:
    if ending.status is not r.Status.COMPLETED:
        ending = ex.interrupts.poll() or ending
    if ex.unclaimed and not ending.cancelled:
        if ending.status is ex.unclaimed.status and ending.awaits == ex.unclaimed.awaits:
            return None  # It still waits.
        if ending.status is r.Status.FAILED:
            return ending  # Only this call failed. What the run waits for stands.
    if meter.in_flight:  # The host, or a task that a tool left behind, is still asking a model.
        ex.interrupts.halt(ending)
        while meter.in_flight:
            await ex.ledger.changed(0.005)
    await effects.save_unsaved(ex)

    revisions: Mapping[str, str] | None = None
    with suppress(UsageError, TimeoutError):
        revisions = {} if ex.agent.revisions is None else await _last_revisions(ex)

    def decide() -> Decision[None]:
        return closing(ex.case, ex.run, _with_frontier(ex, ending, revisions)), None

    await ex.commit(decide)
    return None


async def _last_revisions(ex: Execution) -> Mapping[str, str]:
    async with asyncio.timeout(OBSERVE_SECONDS):
        return await ex.read_revisions(None)


def _with_frontier(
    ex: Execution, ending: r.Stopped, revisions: Mapping[str, str] | None
) -> r.Stopped:
    if revisions is None:
        return ending
    scene = ex.scene(revisions)
    gave_up = ending.status in (r.Status.BLOCKED, r.Status.LIMIT_REACHED, r.Status.FAILED)
    only_words_missing = gave_up and ex.agent.output.shape is None and not ex.run.turn
    if only_words_missing and scene.facts.outcome is None and (outcome := reached(scene)):
        done = f'The case reached "{outcome}".'
        ending = r.Stopped(r.Status.COMPLETED, f"{done} Then: {ending.reason}", done, outcome)
    if ending.outcome and scene.facts.outcome is None:
        scene.facts = copy(scene.facts)
        scene.facts.outcome = ending.outcome
    standings = frontier.frontier(ex.agent.actions.values(), scene, ex.case.case_id)
    notable = {name: one for name, one in standings.items() if one is not frontier.ADMISSIBLE}
    return replace(ending, frontier=notable, revisions=revisions)


def closing(case: CaseState, run: RunState, ending: r.Stopped) -> Sequence[r.Record]:
    """Return the records that stop a run. Unless it waits, they answer every open request."""
    if ending.status.waiting:
        return [ending]
    records: list[r.Record] = []
    not_started = f"It was not started, because the run stopped ({ending.status})."
    for request in run.open:
        if request.intent is None:
            records.append(r.Refusal(request.number, not_started))
        elif request.intent.effect == "read":
            records.append(
                r.Outcome(request.intent.effect_id, "refused", reason="It was interrupted.")
            )
        else:
            doubt = recovery.in_doubt(case)
            ending = replace(ending, status=doubt.status, reason=doubt.reason)
    return [*records, ending]
