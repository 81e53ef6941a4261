"""All that is shown of one wait, before and after it is answered."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from remit import Approval, Effect, Evidence, Report, Status, UsageError
from remit.checking.explaining import UNUSED, refusal
from remit.core.admission.earlier import arguments_of
from remit.core.admission.evidence import Awaited, Currency, awaited_by, currency_of
from remit.core.admission.signing import record_of
from remit.core.admission.states import approval_stage, request_stage
from remit.core.journal.records import NULL, ApprovalDecided
from remit.core.journal.state import RequestState, RunState
from remit.core.reports import effect_of, lookups_of
from remit.core.results import Lookup
from remit.core.rules.facts import same_person
from remit.hosts.web import waits
from remit.hosts.web.access import Person
from remit.hosts.web.cases import Case
from remit.hosts.web.waits import Wait
from remit.ports import Journal


class Card(Struct, frozen=True, kw_only=True):
    wait: Wait
    state: str
    """`waiting`, or the word for how it stands since."""
    case: Case
    title: str
    run: RunState | None = None
    root: Report | None = None
    request: RequestState | None = None
    arguments: dict[str, Any] | None = None
    preview: str | None = None
    lookups: Sequence[Lookup] = ()
    evidence: Sequence[Evidence] = ()
    currencies: Sequence[Currency] = ()
    """For each of `evidence`, until a write has rested on it."""
    approval: Approval | None = None
    refusal: Sequence[str] | None = None
    """Why its request would now be refused even if it is approved."""
    effect: Effect | None = None
    awaited: Sequence[Awaited] = ()
    given: Sequence[Evidence] = ()
    """The outside evidence that has answered it."""

    @property
    def over(self) -> bool:
        """Whether nothing more can become of it."""
        ended = self.root is not None and self.root.status in (Status.COMPLETED, Status.CANCELLED)
        return ended and self.state != "waiting"

    def bars(self, person: Person, now: datetime) -> str | None:
        """Say why someone's approval would not be recorded, if it would not."""
        signature = ApprovalDecided(self.wait.id, True, person.name, roles=person.roles)
        try:
            return None if record_of(self.case.state, signature, None, now) else "You have signed."
        except UsageError as error:
            return str(error)

    def takes_reason_of(self, person: Person) -> bool:
        """Whether it was denied by others, and the model has yet to be told."""
        if self.state != "denied" or not self.approval or not self.request or self.request.answer:
            return False
        deniers = (one.by for one in self.approval.decisions if not one.approved)
        return not any(same_person(person.name, name) for name in deniers)


def card_of(case: Case, kind: str, name: str, now: datetime) -> Card:
    state = case.state
    if case.damage or kind == "damage":
        word = "waiting" if case.damage else "intact"
        return Card(wait=waits.of_damage(case), state=word, case=case, title=case.id)
    if kind == "approval" and name in state.approvals:
        return _of_approval(case, name, now)
    if kind == "effect" and name in state.effects:
        return _of_effect(case, state.effects[name], now)
    if kind == "evidence" and name in case.evidence_waits:
        return _of_evidence(case, state.runs[name], now)
    if name in state.runs:
        raise UsageError(f'The run "{name}" has not waited for evidence.')
    raise UsageError(f'The case "{case.id}" was forgotten.')


async def judged(journal: Journal, card: Card, now: datetime) -> Card:
    """Return a card with what the rules now hold against its approval's request."""
    if card.approval is None or card.state not in UNUSED:
        return card
    case = card.case.state
    return replace(card, refusal=await refusal(journal, case, case.approvals[card.wait.id], now))


def approval_word(case: Case, name: str, now: datetime) -> str:
    """Say how an approval stands. One that was used is called by what came of its request."""
    approval = case.state.approvals[name]
    match approval_stage(case.state, approval, now):
        case "used" if (request := case.state.request_of(approval)).approval is approval:
            return request_stage(case.state, request, case.live)
        case "void" if (successor := case.successors.get(name)) and successor.amends == name:
            return "replaced"
        case stage:
            return stage


def _of_approval(case: Case, name: str, now: datetime) -> Card:
    approval, held = case.approvals[name], case.state.approvals[name]
    run, request = case.state.runs[held.run_id], case.state.request_of(held)
    unused = () if held.used else approval.evidence
    # Evidence that had aged was made again, so this is what the write rested on.
    evidence = request.intent.evidence if held.used and request.intent else approval.evidence
    return Card(
        wait=waits.of_approval(case, held),
        state=approval_word(case, name, now),
        case=case,
        title=approval.action,
        run=run,
        root=case.root(run.run_id, now),
        request=request,
        arguments=approval.arguments,
        preview=approval.preview,
        lookups=approval.lookups,
        evidence=evidence,
        currencies=[currency_of(case.state, one, now, run) for one in unused],
        approval=approval,
    )


def _of_effect(case: Case, request: RequestState, now: datetime) -> Card:
    effect, word = effect_of(request), request_stage(case.state, request, case.live)
    assert effect is not None
    assert request.intent is not None
    return Card(
        wait=waits.of_effect(case, request),
        state="waiting" if word == "in_doubt" else word,
        case=case,
        title=effect.action,
        run=case.state.runs[request.run_id],
        root=case.root(request.run_id, now),
        request=request,
        arguments=effect.arguments,
        evidence=request.intent.evidence,
        effect=effect,
    )


def _of_evidence(case: Case, run: RunState, now: datetime) -> Card:
    stopped, request, given = case.evidence_waits[run.run_id]
    arguments = arguments_of(request) if request else None
    if awaited := awaited_by(case.state, run, now):
        word = "waiting"
    elif given:
        word = "accepted" if all(one.holds for one in given) else "rejected"
    else:
        word = "void"
    return Card(
        wait=waits.of_evidence(case, run),
        state=word,
        case=case,
        title=request.proposal.action if request else "Finishing",
        run=run,
        root=case.root(run.run_id, now),
        request=request,
        arguments=arguments
        if stopped.arguments == NULL
        else msgspec.json.decode(stopped.arguments),
        preview=stopped.preview,
        lookups=lookups_of(stopped.lookups),
        awaited=awaited,
        given=given,
    )
