"""Opening a run for a call: starting it or finding it, and then taking it over."""

from collections.abc import Mapping
from datetime import datetime
from functools import partial
from math import inf
from time import monotonic

from remit.core.admission.repeats import same_proposal
from remit.core.errors import UsageError
from remit.core.journal import records as r
from remit.core.journal.index import key
from remit.core.journal.state import Conversation, RunState
from remit.core.limits import LimitReached, Limits
from remit.core.rules.facts import same_person
from remit.core.status import Status
from remit.engine.definition import Definition
from remit.engine.ledger import Decision, Ledger
from remit.engine.run.call import Call, Job
from remit.engine.run.interrupts import Interrupts
from remit.engine.run.ownership import Ownership, adoption
from remit.engine.run.preflight import check_deps, check_models
from remit.engine.services import Services
from remit.ports import Journal, KeyTaken


async def find(services: Services, call: Call) -> Ledger:
    """Return the ledger of a run that is to be resumed."""
    ledger, agent = await services.ledger_of("run", call.run_id), call.agent
    check_root(run := ledger.case.runs[call.run_id])
    if (name := run.started.agent) != agent.name:
        raise UsageError(
            f'The run "{run.run_id}" is of the agent "{name}", not "{agent.name}". Resume it with '
            "the agent that started it."
        )
    if run.only_authorizes and not (run.stopped or call.hookup.authorizes):
        raise UsageError(
            f'The run "{run.run_id}" was made by authorize, so it cannot be resumed. It goes on '
            "only when its caller asks again."
        )
    if run.started.proposal is None:
        check_models(agent, call.hookup.limits or agent.limits, services.rates)
    if not (run.stopped and run.stopped.status is Status.COMPLETED):
        check_deps(agent, call.hookup.deps)
    return ledger


def check_root(run: RunState) -> None:
    if run.ancestors:
        raise UsageError(f'The run "{run.run_id}" is a child. Use its root, {run.root.run_id}.')


async def start(services: Services, call: Call, job: Job, owner: str | None) -> Ledger:
    """Record a new run, unless the host's id names one that exists. With no owner it is queued."""
    journal, run_id, taken = services.journal, call.run_id, False
    while True:
        look = (job.redeliverable and not job.parent) or taken
        holder = await journal.find(key("run", run_id)) if look else None
        spoken = await journal.find(key("session", job.session)) if job.session else None
        if job.case and spoken not in (None, job.case):
            raise UsageError(
                f'The conversation "{job.session}" is on case "{spoken}", not "{job.case}". Leave '
                "out case=, or start a new conversation with another session=."
            )
        ledger = services.ledger(holder or job.case or spoken or r.implicit_case(run_id))
        if holder or job.case or job.session:
            await ledger.refresh()
        try:
            decide = partial(_start, ledger, call, job, owner, holder)
            await ledger.commit(run_id, decide, sync=owner is None)
        except KeyTaken:
            taken = True  # Another worker got there first, on another case.
        else:
            return ledger


def _start(
    ledger: Ledger, call: Call, job: Job, owner: str | None, holder: str | None
) -> Decision[None]:
    case, agent = ledger.case, call.agent
    if (run := case.runs.get(call.run_id)) is not None:
        _check_same(run, job, agent.name)
        return (), None
    if holder is not None:
        raise UsageError(
            f'The run "{call.run_id}" was on case "{holder}", which was forgotten. Use a new '
            "run_id."
        )

    inputs = case.facts.inputs if case.runs else job.inputs or {}
    if job.inputs is not None and job.inputs != inputs:
        raise UsageError(
            f'The case "{case.case_id}" opened with the inputs {inputs}, which are fixed. Leave '
            "out inputs=, or use a new case."
        )
    if job.inputs or (not job.parent and any(one.rulebook.inputs for one in agent.team.values())):
        _check_inputs(agent, inputs)
    if job.session in case.sessions:
        _check_conversation(case.sessions[job.session], job)
    started = r.Started(
        owner=owner,
        agent=agent.name,
        actions=tuple(agent.actions),
        task=job.task,
        commission=r.Commission(case.case_id, job.principal, job.context),
        inputs=inputs,
        session=job.session,
        metadata=job.metadata,
        rules=agent.rules,
        trusts_task=job.trusts_task,
        trusted=job.trusted,
        parent=job.parent,
        proposal=job.proposal,
        limits=None if job.parent else call.hookup.limits,
        history=job.history,
        place=job.place,
        scope=job.scope,
        digests=() if job.proposal else agent.digests,
    )
    return [*adoption(case, agent.rulebook), started], None


def _check_inputs(agent: Definition, inputs: Mapping[str, str | bool]) -> None:
    """Each agent that may get the run needs its own inputs, and passes over the others'."""
    known = {name for member in agent.colleagues.values() for name in member.rulebook.inputs}
    for member in agent.team.values():
        own = member.rulebook.inputs
        mine = (name for name in inputs if name in own or (member is agent and name not in known))
        member.rulebook.check_inputs({name: inputs[name] for name in mine})


def _check_conversation(conversation: Conversation, job: Job) -> None:
    if not same_person(conversation.speaker.started.commission.principal, job.principal):
        raise UsageError(
            f'The conversation "{job.session}" belongs to another principal. Give each principal a '
            "session= of their own."
        )
    if job.history:
        raise UsageError(
            f'The conversation "{job.session}" has a history already. Give history= only with '
            "its first message."
        )


def _check_same(run: RunState, job: Job, agent: str) -> None:
    if not job.redeliverable:
        raise UsageError(
            f'Runtime(ids=) gave "{run.run_id}", which this journal has already. It must never '
            "repeat an id."
        )
    started, case_id = run.started, run.started.commission.case_id
    implicit = job.case is None and (job.session or case_id == r.implicit_case(run.run_id))
    same = {
        "agent": started.agent == agent,
        "task": started.task == job.task,
        "case": bool(implicit) or case_id == job.case,
        "principal": started.commission.principal == job.principal,
        "context": started.commission.context == job.context,
        "inputs": job.inputs in (None, started.inputs),
        "session": started.session == job.session,
        "proposal": same_proposal(started.proposal, job.proposal),
        "history": started.history == job.history,
        "scope": started.scope == job.scope,
        "place": started.place == job.place,
        "parent": started.parent == job.parent,
    }
    if differs := [name for name, equal in same.items() if not equal]:
        raise UsageError(
            f'The run "{run.run_id}" exists with another {" and ".join(differs)}. '
            "An id or key stands for one job: give a new job a new one."
        )


def ownership_of(ledger: Ledger, call: Call, owner: str) -> Ownership:
    hookup, kept = call.hookup, ledger.case.runs[call.run_id].limits
    given = None if call.parent else hookup.limits
    if hookup.changes is not None and kept:
        given = kept.changed(hookup.changes)
    return Ownership(
        ledger, call.run_id, owner, call.agent.team, given, hookup.metadata, call.interrupts
    )


def limits_of(ownership: Ownership, call: Call) -> Limits:
    """Return the limits that a call works under.

    An agent that the run was handed to narrows them by those that it sets for itself. As with the
    first agent's own, a change that the host made comes first.
    """
    limits = ownership.limits or call.hookup.limits or call.agent.limits
    if not ownership.run.handed_off:
        return limits
    hosts = limits.set_apart_from(call.agent.limits)
    own = ownership.agent.limits.set_apart_from(Limits())
    return limits.changed({name: own[name] for name in own.keys() - hosts}).within(limits)


def start_timing(interrupts: Interrupts, limits: Limits, now: datetime) -> None:
    """Stop the run at whichever of its two time limits comes first."""
    seconds, deadline = limits.seconds, limits.deadline
    left = inf if deadline is None else max(0, (deadline - now).total_seconds())
    if seconds is not None and (rest := seconds - (monotonic() - interrupts.began)) <= left:
        interrupts.allow(
            rest, lambda: LimitReached("seconds", f"The run took its {seconds} s.", seconds)
        )
    elif deadline is not None:
        interrupts.allow(
            left, lambda: LimitReached("deadline", f"The deadline, {deadline}, has passed.")
        )


async def take_over(ownership: Ownership, journal: Journal, *, revive: bool, waited: bool) -> bool:
    """Take over an existing run, or be poised to. Returns false if its stored result stands.

    A live owner is never displaced. Its result is awaited, and then stands whatever it is, as it
    does if the call has `waited` already. A run that was cancelled, blocked or limited is taken
    only with `revive`.
    """
    while True:
        owner, stopped = ownership.run.owner, ownership.run.stopped
        if stopped is not None:
            gave_up = stopped.cancelled or stopped.status in (Status.BLOCKED, Status.LIMIT_REACHED)
            if waited or stopped.status is Status.COMPLETED or (gave_up and not revive):
                return False
            # A cancelled root is taken at once, or cancelling it again would change nothing.
            if stopped.status.waiting and (ownership.run.dismissed or not stopped.cancelled):
                ownership.poise(stopped)
                return True
        elif owner and await ownership.presence(journal, owner) == "live":
            waited = True
            await ownership.pause()
            continue
        if await ownership.take_from(owner, stopped):
            return True
        waited = True
