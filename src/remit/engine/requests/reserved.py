"""Keeping a request that was put to people for a version of its agent that can perform it."""

from remit.core.admission.states import reserved_approvals
from remit.core.journal.fold import rule_keeper
from remit.core.journal.state import ApprovalState, RunState
from remit.core.rules.once import undeclared_change
from remit.engine.definition import Definition, narrowed
from remit.engine.execution import Execution

_GONE = "and the agent no longer has such a tool. Resume the run with an agent that has it"


async def why_unfit(ex: Execution, run: RunState, agent: Definition) -> str | None:
    """Say why only this version would refuse such a request. The run could complete without it."""
    now = ex.services.clock.now()

    def said(approval: ApprovalState, name: str, problem: str) -> str:
        other = "deny the request" if now < approval.asked.expires_at else "cancel the run"
        return f'{approval.asked.id} takes "{name}", {problem}, or {other}.'

    for approval in reserved_approvals(ex.case, run, now):
        if (name := ex.case.request_of(approval).proposal.action) not in agent.actions:
            return said(approval, name, _GONE)
        if change := await _undeclared(ex, run, agent, name):
            return said(approval, name, f"which is blocked. {change} Then resume the run")
    for number, child in run.children.items():
        name = run.request(number).proposal.action
        below = [one for member in child.tree() for one in reserved_approvals(ex.case, member, now)]
        if below and name not in agent.actions:
            return said(below[0], name, _GONE)
        if below and name in agent.children:
            childs_agent = narrowed(agent, agent.children[name].agent)
            if why := await why_unfit(ex, child, childs_agent):
                return why
    return None


async def _undeclared(ex: Execution, run: RunState, agent: Definition, action: str) -> str | None:
    if agent.rulebook.once_name(action) is None:
        return None
    with ex.interrupts.journal_scope():
        marks = await ex.services.journal.marks((rule_keeper(ex.case, run, action) or run).agent)
    return undeclared_change(agent.rulebook, action, marks)
