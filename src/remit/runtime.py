"""Where agents run: a journal, an authority and prices, with the connections that runs share."""

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack

from msgspec.structs import replace

from remit.agent import Agent
from remit.core import values
from remit.core.chat import ChatMessage
from remit.core.checks import check_name, check_performed, storable
from remit.core.errors import UsageError
from remit.core.journal import index
from remit.core.journal.conversations import messages_of
from remit.core.journal.records import implicit_case
from remit.core.reports import report_of
from remit.core.results import Approval, Effect, Halt, Output_co, Report, Run
from remit.core.rules.facts import Evidence
from remit.core.status import Status
from remit.engine import authorizing, decisions
from remit.engine.definition import Definition
from remit.engine.door import Door
from remit.engine.gate import Reply, proposal_of, reply_of
from remit.engine.lifecycle import execute
from remit.engine.run.call import Call, Hookup, Job
from remit.engine.run.opening import start
from remit.engine.run.outlet import Queue
from remit.engine.run.preflight import check_call, check_deps, check_job
from remit.engine.services import Services
from remit.engine.shelf import Shelf
from remit.engine.stream import Launch, Stream, result_of
from remit.journals import open_journal
from remit.journals.memory import MemoryJournal
from remit.options import CallOptions, ResumeOptions, RunOptions, hookup_of, job_of
from remit.ports import (
    Authority,
    Clock,
    Commission,
    EventSink,
    Guard,
    Ids,
    Journal,
    Rates,
    Tracer,
)
from remit.ports.cancel import outlast, to_the_end, together
from remit.ports.clock import RandomIds, SystemClock
from remit.ports.guards import guards_of

if TYPE_CHECKING:
    from remit.work.notifier import Destination


class Runtime:
    """Runs agents, enforces their rules, and records what happens in a journal.

    Use it with `async with` to keep connections open between runs. Otherwise each call opens and
    closes what it needs.

    Args:
        journal: Where records are kept: a SQLite file's path, a PostgreSQL URL, `"memory:"` or a
            `Journal`. Without one, records stay in memory, and the runtime refuses `run_id=` and
            any agent that could wait for approval.
        rates: What models charge. Without it, costs are unknown.
        authority: Decides whether to grant the permission that a rule `needs`. Without one, a
            person must approve every such request.
        clock: Gives the time. Tests can pass a `FakeClock`.
        ids: Makes the ids of runs, approvals, effects and halts.
        guards: Paths that file and shell tools must keep away from. The journal's own files are
            always guarded.
        tracer: Records spans, as `remit.sinks.OpenTelemetry(tracer_provider)` does.

    A runtime works on one event loop at a time. You may build it before a fork, but it must not be
    open when the process forks.
    """

    def __init__(
        self,
        journal: str | os.PathLike[str] | Journal | None = None,
        *,
        rates: Rates | None = None,
        authority: Authority | None = None,
        clock: Clock | None = None,
        ids: Ids | None = None,
        guards: Iterable[Guard] = (),
        tracer: Tracer | None = None,
    ) -> None:
        if rates is not None and not hasattr(rates, "price"):
            raise UsageError('rates= takes a rate card, such as RateCard.load("rates.json").')
        if authority is not None and not callable(authority):
            raise UsageError("authority= takes a function that answers a Question.")
        self._unnamed: MemoryJournal | None = None
        owns_journal = isinstance(journal, str | os.PathLike)
        if journal is None:
            journal = self._unnamed = MemoryJournal()
        self.journal = open_journal(journal) if isinstance(journal, str | os.PathLike) else journal
        """The runtime's journal, for the functions of `remit.audit` and `remit.checking`."""
        self._rates, self._ids = rates, ids or RandomIds()
        self.guards = guards = (*guards, *guards_of([self.journal, authority]))
        parts = (rates, authority, clock or SystemClock(), self._ids, guards, tracer, Shelf())
        self._door = Door(
            partial(Services, self.journal, *parts), partial(_close, owns_journal=owns_journal)
        )
        self._live: dict[asyncio.Task[Run[Any]], Call] = {}
        self._blocks = 0
        """How many `async with` blocks are open."""
        self._older: set[asyncio.Task[Run[Any]]] = set()
        """The calls that were live before the first of those blocks, and a worker's."""

    async def __aenter__(self) -> Self:
        self._door.enter()
        if not self._blocks:
            self._older = set(self._live)
        self._blocks += 1
        return self

    async def __aexit__(self, *_: object) -> None:
        """Leaving the last block cancels the runs that began inside, and waits for them."""
        self._blocks -= 1
        going = [] if self._blocks else [task for task in self._live if task not in self._older]
        for task in going:
            self._live[task].interrupts.stop()
        cancelled = await outlast(asyncio.gather(*going, return_exceptions=True))
        await self._door.leave()
        if cancelled:
            raise cancelled

    async def run(
        self, agent: Agent[Output_co], task: str, **options: Unpack[RunOptions]
    ) -> Run[Output_co]:
        """Run an agent on a task until it finishes or has to wait, and return how it stopped.

        `RunOptions` describes the options. This raises only if the run could not start. Any later
        failure is reported in the result's `status` and `reason`.
        """
        return await result_of(*self._launcher(agent, *self._plan(agent, task, options))(None))

    def stream(
        self, agent: Agent[Output_co], task: str, **options: Unpack[RunOptions]
    ) -> Stream[Output_co]:
        """Start a run, and iterate over its events: `async with runtime.stream(...) as events`.

        It takes the same options as `run`. Leaving the block early cancels the run.
        """
        return Stream(self._launcher(agent, *self._plan(agent, task, options)))

    async def resume(
        self, agent: Agent[Output_co], run_id: str, **options: Unpack[ResumeOptions]
    ) -> Run[Output_co]:
        """Continue a run that has stopped, for example after an approval or a crash.

        `ResumeOptions` describes the options. It is always safe to call. A completed run returns
        its stored result, and a run that must still wait is left as it is. If another process is
        working on the run, this waits for that process's result.
        """
        return await result_of(*self._resumer(agent, run_id, options)(None))

    def stream_resume(
        self, agent: Agent[Output_co], run_id: str, **options: Unpack[ResumeOptions]
    ) -> Stream[Output_co]:
        """Continue a run as `resume` does, and iterate over its events as with `stream`."""
        return Stream(self._resumer(agent, run_id, options))

    async def enqueue(self, agent: Agent[Any], task: str, **options: Unpack[RunOptions]) -> str:
        """Record a run without starting it, and return its id.

        A worker then starts it, or any process can with `resume`.
        """
        for name in options.keys() & CallOptions.__annotations__.keys() - {"limits", "metadata"}:
            raise UsageError(f"{name}= is not stored. Give it to the call that resumes the run.")
        run_id, job, hookup = self._plan(
            agent, task, {**options, "run_id": options.get("run_id") or self._ids.new("run")}
        )
        async with self._door.use() as services:
            await start(services, Call(agent.definition, run_id, job, hookup), job, owner=None)
        return run_id

    async def work(
        self,
        agents: Iterable[Agent[Any]],
        *,
        deps_for: Callable[[Commission], object] | None = None,
        only: Callable[[Commission], bool] | None = None,
        sink: EventSink | None = None,
        concurrency: int = 100,
    ) -> None:
        """Act as a worker: start these agents' queued runs, and resume those that can go on.

        Args:
            deps_for: A sync or async function that takes a run's `Commission` and returns its
                `deps`. It is called each time that the run goes on. If it raises, the run is tried
                again later.
            only: A function that says, from a run's `Commission`, whether this worker should take
                it. By default it takes them all.
            sink: A function that receives the events of every run that this worker works on.
            concurrency: The most runs to work on at once. Runs that are waiting do not count.

        It works until its task is cancelled. It then lets started writes finish, and leaves its
        runs for the next worker without cancelling them.
        """
        from remit.work.agents import by_name, deps_of
        from remit.work.worker import Worker

        named = by_name(agents, concurrency)
        if self._unnamed is not None:
            raise UsageError('A worker needs a journal: Runtime(journal="remit.db").')
        for name, given in {"deps_for": deps_for, "only": only}.items():
            if not (given is None or callable(given)):
                raise UsageError(f"{name}= takes a function of a run's commission.")
        for agent in named.values():
            check_call(agent.definition, None, agent.definition.limits, self._rates)
            if deps_for is None and (tools := agent.definition.needs_deps):
                raise UsageError(f"The tool {tools[0]} needs deps, so give the worker deps_for=.")

        async def resume(agent: str, run_id: str, commission: Commission) -> Run[Any]:
            deps = await deps_of(deps_for, commission)
            options = ResumeOptions(revive=False, deps=deps, sink=sink)
            return await self._attend(self._resumer(named[agent], run_id, options))

        async with self._door.use() as services:
            await Worker(self.journal, services.clock, named, resume, only, concurrency).run()

    async def notify(
        self,
        destinations: "Mapping[str, Destination]",
        *,
        url: str | None = None,
        arguments: bool = False,
    ) -> None:
        """Send a notice whenever something starts to wait for a person, and when it is settled.

        Args:
            destinations: Where to send notices, by name. Each is a `Webhook`, an `Apprise` or a
                function that takes a `Notice`. The journal remembers how far each name has got. A
                new name is first told what is already waiting.
            url: The address of the inbox of `remit ui`, for a link in each notice.
            arguments: Whether a notice includes its request's arguments.

        It works until its task is cancelled. Each destination gets every notice at least once, in
        order. If a delivery fails, it is tried again later.
        """
        from remit.notifications.addressing import Addressing
        from remit.work.notifier import Notifier, check_destinations

        check_destinations(destinations)
        addressing = Addressing(url, arguments)
        if self._unnamed is not None:
            raise UsageError('Notifications need a journal: Runtime(journal="remit.db").')
        async with self._door.use() as services:
            notifiers = [Notifier(services, *one, addressing) for one in destinations.items()]
            await together(*(notifier.run() for notifier in notifiers))

    async def propose(
        self,
        agent: Agent[Any],
        action: str,
        arguments: Mapping[str, Any] | str,
        *,
        key: str,
        task: str = "",
        **options: Unpack[RunOptions],
    ) -> Reply:
        """Check one tool call from your own agent loop against the rules, and perform it if
        allowed.

        Args:
            agent: Supplies the tools and the rules. It needs no model.
            action: The tool's name.
            arguments: JSON text as the model wrote it, or a mapping. Either is checked afresh, so
                prefer the model's own to what your framework has parsed.
            key: Identifies this call within its case, as the model's call id does. Submitting the
                same key again, from any process, continues the same call and never repeats it.
            task: What the user asked for. Give it if the rules check where an argument came from.
        """
        check_name("key=", key)
        proposal = proposal_of(_definition(agent), action, arguments)
        name = values.digest([_definition(agent).name, options.get("case"), key])
        run_id, job, hookup = self._plan(agent, task, {**options, "run_id": f"run_{name[:20]}"})
        launch = self._launcher(agent, run_id, replace(job, proposal=proposal), hookup)
        return reply_of(await result_of(*launch(None)))

    async def authorize(
        self,
        agent: Agent[Any],
        action: str,
        arguments: Mapping[str, Any] | str,
        *,
        key: str,
        place: str = "",
        task: str = "",
        **options: Unpack[RunOptions],
    ) -> Reply:
        """Ask whether your own agent loop may perform a tool call itself.

        Go ahead only if the reply's status is `authorized`, and then call `report`. The `case=`
        option is required.

        Args:
            key: Identifies this call within its case. Pass the same key to `report`.
            place: Where the call will be performed, such as a directory and its git tree. An
                approval is valid only for that place.

        If the call needs approval, ask again once it has been approved, with any key. The approval
        is then used for that one call.
        """
        check_name("key=", key)
        if (case_id := options.get("case")) is None:
            raise UsageError("authorize needs case=, such as the conversation's id.")
        check_name("case=", case_id)
        if not isinstance(storable("place=", place), str):
            raise UsageError(f"place= takes text, not a {type(place).__name__}.")
        _, job, hookup = self._plan(agent, task, {**options, "run_id": key})
        job = replace(job, proposal=proposal_of(agent.definition, action, arguments), place=place)
        effect_id = authorizing.effect_id_of(agent.name, str(case_id), key)
        hookup, reply = replace(hookup, authorizes=effect_id, revive=False), None
        async with self._door.use() as services:
            while reply is None:
                case = (await services.current(str(case_id))).case
                run_id = authorizing.run_id_of(case, agent.name, job, effect_id)
                launch = self._launcher(agent, run_id, None if run_id in case.runs else job, hookup)
                reply = authorizing.reply_to(await result_of(*launch(None)), effect_id)
        return reply

    async def report(
        self, agent: Agent[Any], *, case: str, key: str, performed: bool, result: object = None
    ) -> Effect:
        """Record how a call that `authorize` allowed has ended.

        Args:
            key: The key that was passed to `authorize`.
            performed: Whether the call happened. If it did not, its `once` key and what it took
                from allowances are given back.
            result: It is stored for people to read. It is not evidence, and no rule can read it.
        """
        check_name("case=", case)
        check_performed(performed)
        effect_id = authorizing.effect_id_of(_definition(agent).name, case, key)
        async with self._door.use() as services:
            ledger = await services.current(case)
            return await authorizing.report(ledger, agent.definition, effect_id, performed, result)

    async def approve(
        self,
        approval_id: str,
        *,
        by: str,
        reason: str = "",
        roles: Iterable[str] = (),
        arguments: Mapping[str, Any] | None = None,
    ) -> Approval:
        """Approve a waiting request. Once everyone needed has approved, `resume` performs it.

        Args:
            by: The approver's name. Remit records it as given, so authenticate the person first.
            roles: The roles that you have verified this person has, for the rule's `approvers`.
            arguments: New values for some or all of the arguments. On resume, the changed request
                is judged afresh, with only this person's approval. If it is refused, the original
                still waits.

        This raises `UsageError` if the approval cannot be recorded, for example because it has
        expired.
        """
        async with self._door.use() as services:
            return await decisions.decide(services, approval_id, True, by, reason, roles, arguments)

    async def deny(self, approval_id: str, *, by: str, reason: str = "") -> Approval:
        """Deny a waiting request, or take back an approval that has not been used yet.

        When the run is resumed, the model is told the `reason`.
        """
        async with self._door.use() as services:
            return await decisions.decide(services, approval_id, False, by, reason, (), None)

    async def halt(
        self,
        *,
        by: str,
        reason: str = "",
        agent: str | None = None,
        action: str | None = None,
        principal: str | None = None,
    ) -> Halt:
        """Stop writes in every process that shares the journal, until you call `lift`.

        Args:
            by: Who ordered the halt.
            agent: Stop only the agent with this name.
            action: Stop only this action, or those that match this pattern.
            principal: Stop only runs that work for this principal.

        A halt that names no action also stops model calls. Writes that have already started finish.
        A run that is stopped has the status `halted`, and can be resumed later with nothing lost.
        """
        async with self._door.use() as services:
            return await decisions.halt(services, by, reason, agent, action, principal)

    async def lift(self, halt_id: str, *, by: str, reason: str = "") -> Halt:
        """End a halt. The runs that it stopped go on when they are resumed."""
        async with self._door.use() as services:
            return await decisions.lift(services, halt_id, by, reason)

    async def halts(self) -> list[Halt]:
        """Return the halts that are in force, oldest first."""
        async with self._door.use() as services:
            return [*await services.halts.read()]

    async def submit(
        self,
        case: str,
        kind: str,
        holds: bool,
        *,
        by: str,
        note: str = "",
        revision: str | None = None,
        about: Mapping[str, Any] | None = None,
        fields: Mapping[str, Any] | None = None,
    ) -> Evidence:
        """Add evidence from outside to a case, such as a review or a CI result.

        Args:
            kind: The rulebook's name for this kind of evidence.
            holds: Whether the finding is in favour, as when the review passed.
            by: Who made the finding.
            revision: The version of the subject that was examined. The default is its version when
                a run on the case last stopped.
            about: If the subject has a key, as `order:{order_id}` does, the values that fill it in.
            fields: Values that the rulebook reads with `found(kind, path)`, by path.
        """
        async with self._door.use() as services:
            return await decisions.submit(
                services, case, kind, holds, by, note, revision, about or {}, fields or {}
            )

    async def resolve(
        self, effect_id: str, *, performed: bool, by: str, reason: str = "", result: object = None
    ) -> Effect:
        """Say whether a write that is in doubt really happened, so that its case can go on.

        Args:
            effect_id: The write's id, as in `run.in_doubt.id`.
            performed: Whether it happened. Check the outside system first.
            by: Who found that out.
            result: If it happened, what to record as the tool's result.
        """
        async with self._door.use() as services:
            return await decisions.resolve(services, effect_id, performed, by, reason, result)

    async def cancel(self, run_id: str) -> Report:
        """Cancel a run, in whichever process it is, and wait for it to stop.

        The run's approvals become void. If another process is still working on the run after 30 s,
        this returns the run as it stands.
        """
        async with self._door.use() as services:
            live = {task: call for task, call in self._live.items() if call.run_id == run_id}
            for call in live.values():
                call.interrupts.stop()
            if live:
                await asyncio.wait(live)
            await decisions.cancel(services, run_id)
            return await self.show(run_id)

    async def show(self, run_id: str) -> Report:
        """Return what the journal holds about a run. This needs no agent, and changes nothing."""
        async with self._door.use() as services:
            ledger, halts = await services.ledger_of("run", run_id), None
            if (stopped := ledger.case.runs[run_id].stopped) and stopped.halt:
                halts = {halt.id for halt in await services.halts.read()}
            return report_of(ledger.case, ledger.case.runs[run_id], services.clock.now(), halts)

    async def history(self, session: str) -> list[ChatMessage]:
        """Return the messages of a conversation, oldest first. For a new one, the list is empty."""
        check_name("A conversation's name", session)
        async with self._door.use() as services:
            if (case_id := await self.journal.find(index.key("session", session))) is None:
                return []
            conversation = (await services.current(case_id)).case.sessions.get(session)
            return messages_of(conversation) if conversation else []

    async def pending(
        self, *, principal: str | None = None, context: Mapping[str, Any] | None = None
    ) -> list[Approval]:
        """Return the approvals that wait for a decision and have not expired, oldest first.

        Args:
            principal: Return only those of runs that work for this principal.
            context: Return only those of runs whose context has these items, as in `{"tenant":
                "acme"}`.

        If a case's records are damaged, its approvals are left out, and the `remit` logger names
        the case.
        """
        async with self._door.use() as services:
            return await decisions.pending(services, principal, context or {})

    async def _attend(self, launch: "Launch[Output_co]") -> Run[Output_co]:
        """Make a call. If this is cancelled, its run is left, uncancelled, for a worker."""
        call, task = launch(None)
        self._older.add(task)  # Leaving an `async with` block must not cancel it either.
        task.add_done_callback(lambda done: self._older.discard(done))
        return await to_the_end(result_of(call, task), call.leave)

    def _plan(self, agent: Agent[Any], task: str, options: RunOptions) -> tuple[str, Job, Hookup]:
        definition = _definition(agent)
        hookup = hookup_of(options, RunOptions, definition.limits)
        job = job_of(task, options, limits := hookup.limits or definition.limits)
        check_job(definition, job, limits, lasting=self._unnamed is None)
        return options.get("run_id") or self._ids.new("run"), job, hookup

    def _resumer(
        self, agent: Agent[Output_co], run_id: str, options: ResumeOptions
    ) -> "Launch[Output_co]":
        hookup = hookup_of(options, ResumeOptions, _definition(agent).limits)
        return self._launcher(agent, run_id, None, hookup)

    def _launcher(
        self, agent: Agent[Output_co], run_id: str, job: Job | None, hookup: Hookup
    ) -> "Launch[Output_co]":
        definition = _definition(agent)
        check_call(definition, job, hookup.limits or definition.limits, self._rates)
        if job is not None:
            check_deps(definition, hookup.deps)
        return partial(self._launch, definition, run_id, job, hookup)

    def _launch(
        self, agent: Definition, run_id: str, job: Job | None, hookup: Hookup, queue: Queue | None
    ) -> "tuple[Call, asyncio.Task[Run[Any]]]":
        call, services = Call(agent, run_id, job, hookup, queue), self._door.enter()
        # A task that is cancelled before it starts runs no `finally`, and would never leave.
        (work := self._execute(services, call)).send(None)
        # Its own task, so that cancelling the caller makes it settle and does not cut it off.
        task = asyncio.create_task(work, name=f"remit {run_id}")
        self._live[task] = call
        task.add_done_callback(self._live.pop)
        return call, task

    async def _execute(self, services: Services, call: Call) -> Run[Any]:
        try:
            await asyncio.sleep(0)  # Its task takes over from here.
            await self._door.ready(call.interrupts.stop)
            services.cancellations.watch(call.run_id, call.interrupts.stop)
            run = await execute(services, call)
            if (
                self._unnamed
                and run.status is Status.COMPLETED
                and run.case_id == implicit_case(run.run_id)
                and run.session is None
            ):
                self._unnamed.discard(run.case_id)
            return run
        finally:
            services.cancellations.unwatch(call.interrupts.stop)
            await self._door.leave()


class Backstage:
    """All that Remit's own hosts may use of a runtime beyond its methods. It is not public."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def services(self) -> AbstractAsyncContextManager[Services]:
        """Hold the runtime open, and yield what its runs share."""
        return self._runtime._door.use()

    async def attend(self, agent: Agent[Any], task: str, options: RunOptions) -> None:
        """Start a run. If this is cancelled, the run is left, uncancelled, for a worker."""
        runtime = self._runtime
        await runtime._attend(runtime._launcher(agent, *runtime._plan(agent, task, options)))


async def _close(services: Services, *, owns_journal: bool) -> None:
    try:
        await services.cancellations.aclose()
        await services.resources.aclose()
    finally:
        if owns_journal:
            await services.journal.aclose()


def _definition(agent: Agent[Any]) -> Definition:
    if not isinstance(agent, Agent):
        raise UsageError(f"The first argument must be an Agent, not a {type(agent).__name__}.")
    return agent.definition
