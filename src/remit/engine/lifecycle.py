"""One call from its beginning to its end: open the run, drive it, stop it, and let go."""

import asyncio
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from remit.core import events
from remit.core.errors import JournalError, describe
from remit.core.journal.records import Stopped
from remit.core.reports import run_of
from remit.core.results import Run
from remit.core.rules.watching import Watch
from remit.core.status import Status
from remit.core.veiling import veiled
from remit.engine.children import Children
from remit.engine.execution import Execution
from remit.engine.gate import for_proposal
from remit.engine.host import Host
from remit.engine.joining import join
from remit.engine.logs import log
from remit.engine.loop import drive
from remit.engine.model.bound import BoundModel, current_model
from remit.engine.model.budget import Budget
from remit.engine.model.meter import Meter
from remit.engine.model.outer import Outers, outer_runs
from remit.engine.model.pools import Pools
from remit.engine.requests.hand_off import follow
from remit.engine.requests.in_doubt import settle_cancelled
from remit.engine.requests.reserved import why_unfit
from remit.engine.run import opening
from remit.engine.run.attempt import Attempt
from remit.engine.run.call import Call
from remit.engine.run.connections import connect, disconnect
from remit.engine.run.events import Events
from remit.engine.run.interrupts import LEFT, Left
from remit.engine.run.ownership import Displaced, Hold, Ownership
from remit.engine.services import Services
from remit.engine.stopping import ending_of, save_attempt, stop
from remit.ports.guards import guards_of

_Trouble = (Exception, asyncio.CancelledError, KeyboardInterrupt, SystemExit)


async def execute(services: Services, call: Call, above: Budget | None = None) -> Run[Any]:
    """Carry out a call. It raises only before the first event. A child has a budget `above` it."""
    tell, name = Events(call.run_id, call.outlet, services.tracer), call.agent.name
    with call.interrupts, tell.span("run", name, call.hookup.trace_parent) as span:
        with call.interrupts.journal_scope():
            owner = await services.journal.acquire()
        try:
            ex = await _open(services, call, owner, tell, above)
            call.model = BoundModel(ex.meter, 0, call.interrupts)
            current_model.set(call.model)
            span.set(run_id=call.run_id, case_id=ex.case.case_id, session=ex.run.started.session)
            resumed = ex.ownership.hold is Hold.OUTSIDE
            if call.parent:
                tell.emit(events.ChildStarted, name, call.parent.run_id, resumed)
            else:
                tell.emit(events.RunStarted, name, ex.case.case_id, resumed)
            result = await _with_connections(ex, call)
        finally:
            call.stopping, call.model = True, None
            with suppress(JournalError), call.interrupts.journal_scope():
                await services.journal.release(owner)
        span.set(run=result)
    if call.outlet.heard:
        tell.emit(events.ChildFinished if call.parent else events.RunFinished, veiled(result))
    return result


async def _open(
    services: Services, call: Call, owner: str, tell: Events, above: Budget | None
) -> Execution:
    """Start or find the run, and build all that works on it."""
    interrupts, now = call.interrupts, services.clock.now()
    if call.job:  # Until the run's own limits are known.
        opening.start_timing(interrupts, call.hookup.limits or call.agent.limits, now)
    with interrupts.journal_scope():
        if call.job is None:
            ledger = await opening.find(services, call)
        else:
            ledger = await opening.start(services, call, call.job, owner)
    ownership = opening.ownership_of(ledger, call, owner)
    ex = _equip(services, call, ownership, tell, above)
    if outer_runs.get():
        with interrupts.journal_scope():
            ex.meter.outers = await Outers.of(call.run_id, services.journal)
    return ex


def _equip(
    services: Services,
    call: Call,
    ownership: Ownership,
    tell: Events,
    above: Budget | None,
    earlier: Execution | None = None,
) -> Execution:
    """Build all that works on a run, for the agent that has it. `earlier` is the last agent's."""
    interrupts, agent, limits = call.interrupts, ownership.agent, opening.limits_of(ownership, call)
    opening.start_timing(interrupts, limits, services.clock.now())
    if proposal := ownership.run.started.proposal:
        agent = for_proposal(agent, proposal)
    pools = Pools(agent.rulebook, ownership, services.journal, services.clock)
    budget = Budget(ownership, limits, pools, services.halts, services.rates, call.outlet, above)
    meter = earlier.meter if earlier else Meter(ownership, interrupts, tell, services.resources)
    meter.serve(agent, budget)
    guards = (*call.agent.guards, *agent.guards) if ownership.run.handed_off else agent.guards
    host = Host(
        services=services,
        agent=agent,
        deps=call.hookup.deps,
        guards=(*services.guards, *guards, *guards_of([call.outlet.sink])),
        seconds=limits.tool_seconds,
        ownership=ownership,
        interrupts=interrupts,
        events=tell,
        meter=meter,
    )
    for_a_child = partial(execute, services, above=budget)
    return Execution(
        services=services,
        agent=agent,
        limits=limits,
        line=tuple(one.limits for one in budget.lineage),
        ownership=ownership,
        attempt=earlier.attempt
        if earlier
        else Attempt(ownership.ledger, call.run_id, ownership.owner),
        interrupts=interrupts,
        events=tell,
        meter=meter,
        host=host,
        children=Children(call, ownership, services.journal, limits, for_a_child),
        watch=Watch(agent.rulebook),
        unattended=not call.root.hookup.revive,
        authorizes=call.hookup.authorizes,
    )


async def _with_connections(ex: Execution, call: Call) -> Run[Any]:
    connections: list[AsyncExitStack] = []
    try:
        unsaved = await _see_through(ex, call, connections)
        return _result(ex, unsaved)  # Before any await, or another call could take the run on.
    finally:
        call.stopping = ex.meter.closed = True
        await ex.children.let_go()
        await disconnect(connections)
        ex.services.keep(ex.ownership.ledger)


async def _see_through(
    ex: Execution, call: Call, connections: list[AsyncExitStack]
) -> Stopped | None:
    """Drive the run and record its ending. Returns the ending only if it was not recorded."""
    ownership, journal, displaced = ex.ownership, ex.services.journal, False
    revive = ex.run.dismissed or (call.job is None and call.hookup.revive)
    if ex.run.only_authorizes and not ex.authorizes:
        return None  # Only the loop that will perform its request may use the approval.
    while True:
        try:
            if ownership.hold is Hold.OUTSIDE and not await opening.take_over(
                ownership, journal, revive=revive, waited=displaced
            ):
                return None
        except _Trouble as error:
            return _of_the_call_alone(ending_of(error, ex.interrupts, ex.limits))
        try:
            ex, ending = await _drive(ex, call, connections)
            if ownership.hold is Hold.DONE:
                return None
            if ex.interrupts.ending is LEFT:
                ending = LEFT
            if isinstance(ending, Left):
                await ex.meter.end_calls(ending)
                await save_attempt(ex)
                await ownership.write_notes()
                return ending
            return await stop(ex, ending)
        except Displaced:
            ownership.lose()
            displaced = True
            await ex.children.let_go()  # They own themselves, and the new owner waits for them.
            with suppress(JournalError):
                await save_attempt(ex)
                with ex.interrupts.journal_scope():
                    await ownership.ledger.refresh()
        except _Trouble as error:
            if ownership.holds:  # Or the notes are those of another call in this process.
                ownership.ledger.abandon(call.run_id)
            ex.interrupts.notice(error)
            ex.interrupts.stop(unrecorded := _unrecorded(ex, error))
            return unrecorded


async def _drive(
    ex: Execution, call: Call, connections: list[AsyncExitStack]
) -> tuple[Execution, Stopped]:
    """Run the loop for each agent that gets the run, until it says how the run ends."""
    call.stopping = False
    try:
        if not ex.run.joined:
            await join(ex)
        await follow(ex)
        while True:
            # A call that was displaced comes back with its first parts, and its last meter.
            if not ex.run.agent == ex.agent.name == ex.meter.agent.name:
                await disconnect(connections)
                connections.clear()
                ex = _equip(ex.services, call, ex.ownership, ex.events, None, ex)
            if ex.agent.toolsets:
                reach = ex.services.resources, ex.host.guards
                agent = await connect(ex.agent, ex.ownership, ex.interrupts, *reach, connections)
                ex = replace(ex, agent=agent)
                ex.meter.serve(agent, ex.meter.budget)
            if ex.case.approvals and (why := await why_unfit(ex, ex.run, ex.agent)):
                log("%s cannot go on. %s", call.run_id, why)
                return ex, Left(Status.FAILED, why)
            # A record's meaning can depend on the rules before it, and evidence wakes a run once.
            if ex.ownership.new_rules or ex.run.submitted:
                await ex.ownership.take()
            ex.children.revive(ex.agent)
            if ending := await (settle_cancelled(ex) if ex.run.dismissed else drive(ex)):
                return ex, ending
    except Displaced:
        raise
    except _Trouble as error:
        return ex, ending_of(error, ex.interrupts, ex.limits)
    finally:
        call.stopping = True


def _of_the_call_alone(ending: Stopped) -> Stopped:
    """Return the ending of a call that did not have the run, and so has not stopped it."""
    why = "This call was cancelled." if ending.cancelled else ending.reason
    left = "That did not stop the run, which another process may be continuing."
    return replace(ending, reason=f"{why} {left}")


def _unrecorded(ex: Execution, error: BaseException) -> Stopped:
    reason = f"The run's ending could not be recorded: {describe(error)} Fix that, and resume."
    if (owed := ex.attempt.owed) is None:
        return Stopped(Status.FAILED, reason)
    seen = f"{owed.effect_id} ended as {owed.status}, which the journal does not know."
    return Stopped(Status.IN_DOUBT, f"{reason} {seen}")


def _result(ex: Execution, unsaved: Stopped | None) -> Run[Any]:
    changes = {"status": unsaved.status, "reason": unsaved.reason} if unsaved else {}
    result = run_of(ex.case, ex.run, ex.services.clock.now(), **changes)
    if result.status is Status.COMPLETED:
        with suppress(Exception):  # Its type has changed since, which reading `output` says.
            agent = ex.agent if ex.agent.name == ex.run.agent else ex.ownership.agent
            result.__dict__["output"] = agent.output.parse(result.text or "")
    return result
