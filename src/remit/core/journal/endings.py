"""The records that stop a run, whether its owner writes them or someone cancels it from outside."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from remit.core.journal import records as r
from remit.core.journal.state import ApprovalState, CaseState, RunState
from remit.core.rules.lookups import Looked
from remit.core.status import Status

CANCELLED = r.Stopped(
    Status.CANCELLED, "The run was cancelled. Resume it to go on.", cancelled=True
)
_TO_RESUME = re.compile(r", (then|and) resume(?=\.)| (Resume it to go on|To go on, resume .*)\.$")


def completed(text: str | None, outcome: str | None, *, closes: bool) -> r.Stopped:
    """Return the ending of a run that has finished. Only a root run `closes` its case."""
    reason = f'The case reached "{outcome}".' if outcome else "The agent gave its answer."
    output = reason if text is None else text
    return r.Stopped(Status.COMPLETED, reason, output, outcome if closes else None)


def needs_approval(case: CaseState, waiting: Iterable[ApprovalState]) -> r.Stopped:
    wanted = ", ".join(
        f"{case.request_of(one).proposal.action} needs approval ({one.asked.id})" for one in waiting
    )
    reason = f"{wanted or 'Its approval is no longer waiting'}. Approve or deny, then resume."
    return r.Stopped(Status.NEEDS_APPROVAL, reason)


def needs_evidence(
    case: CaseState, kinds: tuple[str, ...], why: str, lookups: tuple[Looked, ...] = ()
) -> r.Stopped:
    reason = f"{why} Submit {' and '.join(kinds)} evidence, then resume."
    return r.Stopped(
        Status.NEEDS_EVIDENCE, reason, awaits=kinds, lookups=lookups, moment=case.facts.moment
    )


def in_doubt(case: CaseState, obstacle: str = "") -> r.Stopped:
    """Return the ending of a run that is held up by the case's unsettled write.

    `obstacle` says why its tool could not be asked about it, or sent it again.
    """
    request = case.writing
    assert request is not None
    assert request.intent is not None
    receipt, effect_id = request.receipt, request.intent.effect_id
    why = receipt.reason if receipt else "How it ended could not be recorded"
    said = [f"Nobody knows whether {request.proposal.action} happened: {why.rstrip('.')}."]
    if receipt and receipt.may_continue:
        said.append("It may still be running, so no reconciler can say that it did not happen.")
    if obstacle:
        said.append(obstacle)
    said.append(
        f"Find out, then settle {effect_id} with `remit resolve` or `runtime.resolve`, and resume."
    )
    if receipt and receipt.told:  # The tool raised.
        said.append(
            'To avoid this, declare a tool that changes nothing with effect="read", and raise '
            "Refused from a write when nothing happened."
        )
    return r.Stopped(Status.IN_DOUBT, " ".join(said))


def holds_doubt(case: CaseState, run: RunState) -> bool:
    """Whether the case's unsettled write is this run's, or a descendant's."""
    return case.writing is not None and run in case.runs[case.writing.run_id].lineage


def closing(case: CaseState, run: RunState, ending: r.Stopped) -> Sequence[r.Record]:
    """Return the records that stop a run.

    Unless it waits, they answer every open request, but for one whose write is in doubt, or whose
    child's is. The proposer is to hear how that really ended.
    """
    if ending.status.waiting:
        return [ending]
    records: list[r.Record] = []
    not_started = f"It was not started, because the run stopped ({ending.status})."
    for request in run.open:
        if (intent := request.intent) is None:
            records.append(r.Refusal(request.number, not_started))
        elif intent.effect != "write":
            children = _awaited(run, intent)
            if any(holds_doubt(case, child) for child in children.values()):
                continue
            news = (
                msgspec.json.encode({"child": number, **news_of(child)}).decode()
                for number, child in children.items()
                if child.stopped
            )
            why = " ".join(["It was interrupted.", *news])
            records.append(r.Receipt(intent.effect_id, "refused", reason=why))
    if holds_doubt(case, run):
        doubt = in_doubt(case)
        ending = replace(ending, status=doubt.status, reason=doubt.reason)
    return [*records, ending]


def _awaited(run: RunState, intent: r.Intent) -> dict[int, RunState]:
    """Return the children that a request starts, waits for or stops, by their numbers."""
    numbers = [intent.request]
    if intent.effect == "join":
        numbers = msgspec.json.decode(intent.arguments)["children"]
    return {number: run.children[number] for number in numbers if number in run.children}


def reason_for(run: RunState, ending: r.Stopped) -> str:
    """Return why a run stopped, with no advice to resume a call at the gate or a dismissed run."""
    if run.started.proposal is not None and ending.status is Status.COMPLETED:
        return ending.reason if ending.outcome else "Its one call has been judged."
    return _TO_RESUME.sub("", ending.reason) if run.at_gate or run.dismissed else ending.reason


def for_a_model(status: Status, reason: str) -> str:
    """Return why a run stopped, without the message of any exception."""
    if status is Status.IN_DOUBT:
        return "Nobody knows whether one of its writes happened."
    if status is Status.HALTED:
        return "An operator has halted this work."
    return "It failed. Its operator can see why." if status is Status.FAILED else reason


def news_of(child: RunState) -> dict[str, Any]:
    """Return what a parent's proposer learns. It must hear of writes, or it may ask again."""
    stopped = child.stopped
    assert stopped is not None
    if stopped.status is Status.COMPLETED:
        return {"status": stopped.status, "answer": stopped.output}
    writes: dict[str, list[dict[str, str]]] = {"performed": []}
    for one in (one for run in child.tree() for one in run.requests):
        status = one.receipt.status if one.receipt else "unknown"
        if one.intent and one.intent.effect == "write" and status != "refused":
            write = {"action": one.proposal.action, "arguments": one.arguments[:500]}
            writes.setdefault(status, []).append(write)
    latest = {status: some[-50:] for status, some in writes.items()}
    reason = for_a_model(stopped.status, reason_for(child, stopped))
    return {"status": stopped.status, "reason": reason, **latest}
