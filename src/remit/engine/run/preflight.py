"""Mistakes that can be seen before a run starts, and so are raised and not recorded."""

from collections.abc import Collection, Mapping, Sequence

from remit.core.errors import UsageError, suggest
from remit.core.limits import Limits
from remit.core.rules.sections import covers
from remit.engine.definition import Definition
from remit.engine.run.call import Job
from remit.ports import Rates


def check_job(agent: Definition, job: Job, limits: Limits, *, lasting: bool) -> None:
    """Check a new run. `lasting` says whether the host has named a journal."""
    if job.scope:
        _check_scope(agent, job.scope)
    if job.trusted:
        _check_trusted(agent, job.trusted)
    if not lasting:
        _check_needs_no_journal(agent, job, limits)


def _check_trusted(agent: Definition, trusted: Sequence[object]) -> None:
    kinds = {kind for member in family(agent) for kind in member.rulebook.trust}
    for kind in (k for one in trusted if isinstance(one, dict) for k in one.keys() - kinds):
        raise UsageError(
            f'trusted= names the type "{kind}"{suggest(kind, kinds)}, which is not under "trust" '
            "in the rulebook."
        )


def _check_needs_no_journal(agent: Definition, job: Job, limits: Limits) -> None:
    rulebooks = [member.rulebook for member in family(agent)]
    asks = job.scope is not None or any(one.asks for one in rulebooks)
    waits = any(one.outside for one in rulebooks) or (asks and limits.on_approval == "wait")
    shares = any(one.allowances for one in rulebooks)
    if waits or shares or job.redeliverable:
        what = "An agent with an allowance" if shares else "A run with a run_id= or key="
        what = "An agent that can wait for a person" if waits else what
        raise UsageError(
            f'{what} needs a journal that outlives the call: Runtime(journal="remit.db"). '
            'For a test, Runtime(journal="memory:") will do.'
        )


def _check_scope(agent: Definition, scope: Mapping[str, int]) -> None:
    if (names := _action_names(family(agent))) is None:
        return
    for key in scope:
        if not any(covers(key, name) for name in names):
            raise UsageError(f'scope= names "{key}"{suggest(key, names)}: there is no such tool.')


def _action_names(agents: Collection[Definition]) -> set[str] | None:
    """Return the names of some agents' actions, or `None` if a toolset has yet to add to them."""
    if any(one.toolsets for one in agents):
        return None
    return {name for one in agents for name in one.actions}


def check_call(agent: Definition, job: Job | None, limits: Limits, rates: Rates | None) -> None:
    """Check a call that starts or resumes a run."""
    if agent.borrows:
        raise UsageError(
            f'"{agent.name}" names its parent\'s tools, so it must be a child. To run it alone, '
            "give it the tools themselves in place of their names."
        )
    team = agent.team
    for member in team.values():
        for name in member.handoffs.values():
            if name not in team:
                raise UsageError(
                    f'There is a handoff to "{name}"{suggest(name, team)}, but neither '
                    f'"{agent.name}" nor any agent that it hands off to has that name. Start with '
                    "the first agent."
                )
    names = _action_names(team.values()) if limits.per_action else None
    if names is not None and (unknown := limits.per_action.keys() - names):
        raise UsageError(f"Limits.per_action names {sorted(unknown)}: there is no such tool.")
    if job is not None and job.proposal is None:
        for member in team.values():
            if not (member.providers or member.proposer):
                raise UsageError(f'The agent "{member.name}" needs model= or proposer= to run.')
        check_models(agent, limits, rates)


def check_models(agent: Definition, limits: Limits, rates: Rates | None) -> None:
    """Check for the keys and prices that asking a model takes. A run of the gate asks none."""
    prices = 'needs prices: Runtime(rates=RateCard.load("rates.json")).'
    for one in (limits, *[colleague.limits for colleague in agent.colleagues.values()]):
        if one.cost_usd is not None and rates is None:
            raise UsageError(f"Limits.cost_usd {prices}")
    for member in family(agent):
        for name, terms in member.rulebook.allowances.items():
            if terms.of == "cost_usd" and rates is None:
                raise UsageError(f'The allowance "{name}" {prices}')
        for provider in member.providers:
            if check := getattr(provider, "check", None):
                check(member.reasoning)


def check_deps(agent: Definition, deps: object) -> None:
    """Found only when the tool ran, this would use up its approval and leave a write in doubt."""
    if deps is None and agent.needs_deps:
        raise UsageError(
            f"The tool {agent.needs_deps[0]} takes a Context with deps, so give this call deps=. "
            "They are not stored, so a resume needs them too."
        )


def family(agent: Definition) -> list[Definition]:
    """Return every agent that may work on a run: its team, and their children."""
    members = [*(team := agent.team.values())]
    for member in team:
        for child in member.children.values():
            members += family(child.agent)
    return members
