"""A case's earlier requests, as a condition reads them with `requests()`."""

from typing import Any

import msgspec
from msgspec import Raw

from remit.core.journal.records import NULL
from remit.core.journal.state import CaseState, RequestState
from remit.core.rules.evaluation import Scene
from remit.core.rules.facts import EarlierRequest, Facts, Fate
from remit.core.rules.rulebook import Rulebook
from remit.core.rules.sections import covers
from remit.core.schemas.shapes import parse_object
from remit.core.values import MISSING


def earlier_requests(case: CaseState, but: RequestState | None, action: str) -> list[object]:
    """Return those that have been decided, oldest first: all, or those of an action or pattern."""
    named = (one for one in case.judged if not action or covers(action, one.proposal.action))
    decided = ((one, _decision(one)) for one in named if one is not but)
    return [_described(case, one, decision) for one, decision in decided if decision]


def _decision(request: RequestState) -> Fate | None:
    if request.intent:
        status = request.receipt.status if request.receipt else "unknown"
        return "failed" if status == "refused" else status
    decided = request.approval.decided if request.approval else None
    if (decided and not decided.approved) or (
        request.refusal and request.refusal.by == "authority"
    ):
        return "denied"
    return "refused" if request.refusal else None


def _described(case: CaseState, request: RequestState, decision: Fate) -> EarlierRequest:
    """It is kept, or each decision on a long case would decode all the earlier ones again."""
    if request.described is None or request.described["decision"] != decision:
        run = case.runs[request.run_id]
        request.described = {
            "action": request.proposal.action,
            "arguments": arguments_of(request),
            "decision": decision,
            "result": msgspec.json.decode(_result(request)),
            "lookups": _lookups(case, request),
            "principal": run.started.commission.principal,
            "at": request.at,
        }
    return request.described


def scene_of_result(case: CaseState, request: RequestState, rulebook: Rulebook) -> Scene:
    """Return what `trusts` and `readers` are evaluated against. It never changes."""
    commission, stored = case.runs[request.run_id].started.commission, _result(request)
    facts = Facts()
    facts.inputs = case.facts.inputs
    return Scene(
        rulebook=rulebook,
        facts=facts,
        revisions={},
        principal=commission.principal,
        context=commission.context,
        case_id=case.case_id,
        now=request.at,
        arguments=arguments_of(request),
        result=MISSING if stored == NULL else msgspec.json.decode(stored),
    )


def _result(request: RequestState) -> Raw:
    """What an outside loop reports is only its word."""
    reported = request.intent is not None and request.intent.authorized
    return NULL if request.receipt is None or reported else request.receipt.result


def arguments_of(request: RequestState) -> Any:
    judged = request.judged
    return parse_object(request.arguments) if judged is None else msgspec.json.decode(judged)


def _lookups(case: CaseState, request: RequestState) -> dict[str, Any]:
    """Return each lookup's result by its name. One with parameters has a list of results."""
    definitions, found = case.rulebook_named(request.rules).definitions, dict[str, Any]()
    for one in request.lookups:
        if one.error is None:
            result = msgspec.json.decode(one.result)
            if one.name in definitions and definitions[one.name].parameters:
                found.setdefault(one.name, []).append(result)
            else:
                found[one.name] = result
    return found
