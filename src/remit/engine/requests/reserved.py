"""Keeping a request that was put to people for a version of its agent that can perform it."""

from typing import NoReturn

from remit.core.admission.states import reserved_approvals
from remit.core.errors import UsageError
from remit.core.journal.fold import rule_keeper
from remit.core.journal.state import ApprovalState, RunState
from remit.core.rules.once import undeclared_change
from remit.engine.definition import Definition, narrowed
from remit.engine.execution import Execution
from remit.engine.logs import log


async def check_reserved(ex: Execution, run: RunState, agent: Definition) -> None:
    """Raise if only this version would refuse such a request. The run could complete without it."""
    now = ex.services.clock.now()

    def fail(approval: ApprovalState, name: str, problem: str) -> NoReturn:
        other = "deny the request" if now < approval.asked.expires_at else "cancel the run"
        why = f'{approval.asked.id} takes "{name}", {problem}, or {other}.'
        log("%s cannot go on. %s", ex.run.run_id, why)
        raise UsageError(why)

    def check_granted(approval: ApprovalState, name: str) -> None:
        if name not in agent.actions:
            problem = "and the agent no longer has such a tool."
            fail(approval, name, f"{problem} Resume the run with an agent that has it")

    for approval in reserved_approvals(ex.case, run, now):
        check_granted(approval, name := ex.case.request_of(approval).proposal.action)
        if change := await _undeclared(ex, run, agent, name):
            fail(approval, name, f"which is blocked. {change} Then resume the run")
    for number, child in run.children.items():
        name = run.request(number).proposal.action
        if below := [
            one for member in child.tree() for one in reserved_approvals(ex.case, member, now)
        ]:
            check_granted(below[0], name)
            if name in agent.children:
                await check_reserved(ex, child, narrowed(agent, agent.children[name].agent))


async def _undeclared(ex: Execution, run: RunState, agent: Definition, action: str) -> str | None:
    if agent.rulebook.once_name(action) is None:
        return None
    with ex.interrupts.journal_scope():
        marks = await ex.services.journal.marks((rule_keeper(ex.case, run, action) or run).agent)
    return undeclared_change(agent.rulebook, action, marks)
