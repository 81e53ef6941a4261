"""The gate's second form, for a loop that runs its own tools: authorize, and later report.

A retry comes with a new key, so the run of a request is named by what it asks and where. The
effect is named by the key, so that of several calls only one is told to go ahead.
"""

from itertools import count

from msgspec.structs import replace

from remit.core import values
from remit.core.admission.repeats import same_proposal
from remit.core.errors import UsageError
from remit.core.journal.records import Receipt
from remit.core.journal.state import CaseState
from remit.core.reports import effect_of
from remit.core.results import Effect, Run
from remit.engine.definition import Definition
from remit.engine.gate import Reply, reply_of
from remit.engine.ledger import Decision, Ledger
from remit.engine.requests import receipts
from remit.engine.run.call import Job


def effect_id_of(agent: str, case_id: str, key: str) -> str:
    return f"effect_{values.digest([agent, case_id, key])[:20]}"


def run_id_of(case: CaseState, agent: str, job: Job, effect_id: str) -> str:
    """Return the run that this key was authorized in, or that waits with this request, or a new."""
    if request := case.effects.get(effect_id):
        was = case.runs[request.run_id].started
        then = was.place, was.commission.principal, was.commission.context
        now = job.place, job.principal, job.context
        if then != now or not same_proposal(was.proposal, job.proposal):
            raise UsageError("That key was authorized for another request. Give each call its own.")
        return request.run_id
    asked = [agent, case.case_id, job.principal, job.context, job.scope, job.proposal, job.place]
    name = values.digest(asked)
    ids = (f"run_{name[:20]}_{number}" for number in count())
    return next(one for one in ids if one not in case.runs or case.runs[one].unfinished)


def reply_to(run: Run[str], effect_id: str) -> Reply | None:
    """Return the answer to one call, or `None` if the run's request went to another."""
    if not run.effects:
        return reply_of(run)
    if (effect := run.effects[0]).id != effect_id:
        return None
    if effect.status == "unknown":
        return Reply("authorized", None, "It is authorized.", run)
    return Reply("refused", None, "This call has been reported already.", run)


async def report(
    ledger: Ledger, agent: Definition, effect_id: str, performed: bool, result: object
) -> Effect:
    """Record how an authorized request ended. The first report stands."""

    def decide() -> Decision[None]:
        if (request := ledger.case.effects.get(effect_id)) is None:
            raise UsageError(
                f'Nothing was authorized under that key on "{ledger.case.case_id}". Pass the same '
                "case= and key= as you did to authorize."
            )
        if known := request.receipt:
            if (known.status == "performed") != performed:
                raise UsageError(f"{effect_id} has been reported as {known.status} already.")
            return (), None
        if not performed:
            return [Receipt(effect_id, "refused", reason="It was reported as not performed.")], None
        if (action := agent.actions.get(request.proposal.action)) is None:
            return [Receipt(effect_id, "performed")], None
        receipt, _ = receipts.of_result(action, effect_id, result, agent.limits)
        return [replace(receipt, status="performed", failed=False)], None

    await ledger.commit("", decide, sync=False)
    effect = effect_of(ledger.case.effects[effect_id])
    assert effect is not None
    return effect
