"""What a host fixes for every run that an outside client starts."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from remit import Agent, Limits, UsageError
from remit.engine.preflight import check_job
from remit.options import CallOptions, RunOptions, hookup_of, job_of


class Terms(CallOptions, total=False):
    """As in `RunOptions`. The client can set none of them."""

    case: str | None
    principal: str | None
    context: Mapping[str, Any] | None
    inputs: Mapping[str, str | bool] | None
    trusted: Sequence[object]


def limits_of(agent: Agent[Any], terms: Terms) -> Limits:
    own = agent.definition.limits
    return hookup_of(terms, Terms, own).limits or own


def check(agent: Agent[Any], terms: Terms) -> None:
    """Raise now what would otherwise fail each of the client's requests."""
    limits = limits_of(agent, terms)
    job = job_of("", cast(RunOptions, terms), limits)
    check_job(agent.definition, job, limits, lasting=True)
    if job.inputs or job.case is None:  # A named case may have its inputs already.
        agent.definition.rulebook.check_inputs(job.inputs or {})
    if "cancel" in terms:
        raise UsageError("To stop serving, cancel the task that awaits serve().")


def resuming(terms: Terms) -> CallOptions:
    """Return those that a resume takes."""
    return cast(CallOptions, {k: v for k, v in terms.items() if k in CallOptions.__annotations__})
