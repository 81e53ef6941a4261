"""Folding a case's records into its state. It applies recorded decisions and makes none."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any

from remit.core.attachments import with_labels
from remit.core.chat import as_history
from remit.core.errors import describe
from remit.core.journal import chain, conversations, history, omissions
from remit.core.journal import records as r
from remit.core.journal.state import (
    FORGOTTEN,
    ApprovalState,
    CaseState,
    RequestState,
    RunState,
    Tally,
    spend_of,
)
from remit.core.messages import Prompt, Turn
from remit.core.rules import once
from remit.core.rules.allowances import Share
from remit.core.rules.scopes import Scope
from remit.core.status import Status
from remit.core.usage import UNANSWERED, counts_of
from remit.core.values import digest, from_micros


def apply(case: CaseState, record: r.Record, run_id: str, at: datetime) -> None:
    if transition := _OF_A_RUN.get(type(record)):
        run = case.runs[run_id]
        run.updated_at = at
        transition(case, run, record)
    else:
        _OF_THE_CASE[type(record)](case, record, run_id, at)
        case.answers += not run_id


def follow(
    case: CaseState, entries: Sequence[chain.Entry], seq: int = 0, head: bytes = chain.GENESIS
) -> Iterator[tuple[r.Record, str, datetime]]:
    """Check the entries that follow record `seq`, whose hash is `head`, and apply them to `case`.

    This is the one reader of a case. It yields each record, with its run and time, just before it
    applies it, and raises `JournalError` if the case cannot be read.
    """
    tombstone = chain.check(entries, seq, head)
    for entry in entries:
        if entry.seq >= tombstone:
            record = chain.open_entry(entry)
            try:
                at = from_micros(entry.at)
                yield record, entry.run_id, at
                apply(case, record, entry.run_id, at)
            except (LookupError, AssertionError, OverflowError, ValueError) as error:
                problem = f"cannot be applied ({describe(error).rstrip('.')})"
                raise chain.Damaged(entry.case_id, entry.seq, problem) from None


def fold(entries: Sequence[chain.Entry]) -> CaseState:
    """Return the state of a whole case."""
    case = CaseState(entries[0].case_id)
    for _ in follow(case, entries):
        pass
    return case


def rule_keeper(case: CaseState, run: RunState, action: str) -> RunState | None:
    """Return the outermost run of a lineage whose rulebook gives an action a `once` rule."""
    keepers = (one for one in reversed(run.lineage) if case.rulebook_of(one).once_name(action))
    return next(keepers, None)


def mark_of(case: CaseState, request: RequestState) -> r.Mark | None:
    """Return what a request's `once` rule leaves in the journal, under the agent that has it."""
    action = request.proposal.action
    if (keeper := rule_keeper(case, case.runs[request.run_id], action)) is None:
        return None
    return r.Mark(keeper.agent, once.mark_of(case.rulebook_of(keeper), action))


def _started(case: CaseState, record: r.Started, run_id: str, at: datetime) -> None:
    if not case.runs:
        case.facts.inputs = record.inputs
    run = RunState(
        run_id=run_id,
        started=record,
        started_at=at,
        updated_at=at,
        agent=record.agent,
        rules=record.rules,
        metadata=record.metadata,
        limits=record.limits,
        actions=record.actions,
        owner=record.owner,
        tallies=(Tally(),),
    )
    if record.parent:
        parent = case.runs[record.parent[0]]
        parent.children[record.parent[1]] = run
        run.ancestors, run.served = parent.lineage, parent.served
        run.tallies, run.scope = run.tallies + parent.tallies, parent.scope
    elif record.scope is not None:
        run.scope = Scope(record.scope)
        if record.proposal:
            run.scope = case.scopes.setdefault(digest([record.task, record.scope]), run.scope)
    if record.history:
        case.shown.append(run)
        run.history = as_history(record.history)
        run.failed_at = len(run.history)
    if record.session:
        conversations.enter(case, run, record.session)
    else:
        run.history.append(record.task)
    case.runs[run_id], case.latest = run, run.root


def _receipt(case: CaseState, receipt: r.Receipt, _run_id: str, at: datetime) -> None:
    request = case.effects[receipt.effect_id]
    run, intent, facts = case.runs[request.run_id], request.intent, case.facts
    assert intent is not None
    if run.scope and intent.effect == "write":  # One that surely did not happen uses none of it.
        was_refused = request.receipt is not None and request.receipt.status == "refused"
        run.scope.count(request.proposal.action, was_refused - (receipt.status == "refused"))
    request.receipt, request.sender = receipt, None
    if request.answer:
        run.described.clear()
    request.ended = case.ticks = case.ticks + 1
    case.write_ticks += intent.effect == "write"
    if receipt.status == "unknown":
        request.doubted_at = at
        return
    if intent.authorized:
        facts.unreported[request.proposal.action] -= 1
    if case.writing is request:
        case.writing = None
    if receipt.status == "refused":
        facts.once.discard(intent.once or "")
        if request.mark:
            case.marks[request.mark] -= 1
        run.answer(request, receipt.told or receipt.reason, error=True)
        return

    if receipt.once and request.mark:
        case.marks[request.mark] += 1
    for made in receipt.evidence:
        if made.subject in case.revisions:
            case.revisions[made.subject] = made.revision
    if not intent.authorized:  # What an outside loop reports makes nothing trusted.
        case.performed.append(request)
        case.shown.append(request)
    written = intent.subjects if intent.effect == "write" else None
    facts.perform(request.proposal.action, receipt.evidence, written, intent.once)
    if written is not None:
        run.idle = 0
    else:
        seen = (request.proposal.action, bytes(intent.arguments), bytes(receipt.result))
        read = hash((*seen, receipt.attachments, facts.revision, *intent.revisions.values()))
        run.idle = run.idle if read in run.reads else 0
        run.reads.add(read)
    text = receipt.told or receipt.reason or history.text_of(receipt.result)
    if receipt.shown is not None:
        text, run.shortened = history.preview(text, request.number, receipt.shown), True
    text = with_labels(text, receipt.attachments)
    run.answer(request, text, error=False, attachments=receipt.attachments)


def _rules_adopted(case: CaseState, record: r.RulesAdopted, *_: object) -> None:
    case.adopted[record.digest] = record


def _submitted(case: CaseState, record: r.Submitted, *_: object) -> None:
    case.facts.add([record.evidence])
    case.submitted_at[record.evidence.kind] = case.facts.moment
    for run in case.answered_by(record.evidence):
        case.awaiting[record.evidence.kind].remove(run)
        run.submitted |= {record.evidence.kind}


def _approval_decided(case: CaseState, record: r.ApprovalDecided, _: str, at: datetime) -> None:
    approval = case.approvals[record.id]
    approval.decisions.append((record, at))
    if record.approved:
        met = all(len(approval.signers(one)) >= one.count for one in approval.asked.quorums)
        approval.decided = approval.decided or (record if met else None)
    elif approval.decided is None or approval.decided.approved:
        approval.decided = record
    if case.request_of(approval).answer:
        case.runs[approval.run_id].described.clear()


def _amended(case: CaseState, record: r.Amended, *_: object) -> None:
    approval = case.approvals[record.id]
    approval.amendment, approval.not_amended = record, None


def _not_amended(case: CaseState, record: r.NotAmended, *_: object) -> None:
    case.approvals[record.id].not_amended = record.reason


def _rechecked(case: CaseState, record: r.Rechecked, *_: object) -> None:
    case.facts.add(record.evidence)


def _cancel_asked(case: CaseState, record: r.CancelAsked, *_: object) -> None:
    case.runs[record.run].cancel_asked = True


def _halted(case: CaseState, record: r.Halted, *_: object) -> None:
    case.halt = record.halt


def _lifted(case: CaseState, record: r.Lifted, _: str, at: datetime) -> None:
    case.lifted, case.lifted_at = record, at


def _forgotten(case: CaseState, *_: object) -> None:
    case.__init__(case.case_id)  # type: ignore[misc]
    case.facts.outcome = FORGOTTEN


def _called(case: CaseState, run: RunState, record: r.Called) -> None:
    run.calls[record.call] = record, run.updated_at
    _drew(case, record.shares)
    run.charge(1, record.reserved_tokens, record.reserved_micro_usd)


def _returned(case: CaseState, run: RunState, record: r.Returned) -> None:
    """What is known takes the place of what was reserved."""
    called, at = run.calls.pop(record.call)
    used, paid = record.tokens, record.cost_micro_usd
    run.spend(spend_of(called, at, record.model, counts_of(1, used, paid)))
    if used and used.input_tokens:
        wrote = bool(used.cache_write_tokens), bool(used.long_cache_write_tokens)
        run.served.setdefault(called.model, set()).add((record.model, used.variant, *wrote))
        if called.series:
            run.measured[called.series] = called.bound, used.input_tokens
    paid = record.at_most_micro_usd if paid is None else paid
    tokens = 0 if used is None else used.input_tokens + used.output_tokens - called.reserved_tokens
    run.charge(0, tokens, 0 if paid is None else paid - called.reserved_micro_usd)


def _reported(case: CaseState, run: RunState, record: r.Reported) -> None:
    used, paid = record.tokens, record.cost_micro_usd
    run.spend(spend_of(record, run.updated_at, "", counts_of(0, used, paid)))
    _drew(case, record.shares)
    run.charge(0, used.input_tokens + used.output_tokens, paid or 0)


def _proposed(case: CaseState, run: RunState, record: r.Proposed) -> None:
    run.labels.append(record.label)
    run.idle += 1
    run.history.append(record.turn)
    run.turn, run.final_turn = [], None if record.turn.proposals else record.turn
    if run.conversation and record.turn.proposals:
        conversations.note_turn(run.conversation, run, record.turn)
    for proposal in record.turn.proposals:
        number = len(run.numbered) + 1
        request = RequestState(
            run.run_id, number, len(run.labels), proposal, run.updated_at, run.agent, run.rules
        )
        run.turn.append(request)
        run.numbered.append(request)
        run.requests.append(request)
        run.proposal_ids[proposal.id] = request


def _judged(case: CaseState, run: RunState, record: r.Intent | r.Refusal | r.ApprovalAsked) -> None:
    request = run.request(record.request)
    request.lookups, request.shares = record.lookups, record.shares
    case.judged[request] = None
    if run.unlogged:
        run.log()
    case.revisions |= record.revisions


def _drew(case: CaseState, shares: Sequence[Share]) -> None:
    for share in shares:
        case.shares[share.pool] = share


def _intent(case: CaseState, run: RunState, record: r.Intent) -> None:
    request = case.effects[record.effect_id] = run.request(record.request)
    request.intent, request.sender = record, run.owner
    _leave_approval(request, run)
    request.began = case.ticks = case.ticks + 1
    action = request.proposal.action
    for tally in run.tallies:
        tally.effects[action] = tally.effects.get(action, 0) + 1
        tally.children += record.effect == "child"
    if record.approval:
        case.approvals[record.approval].used = True
    if record.once:
        case.facts.once.add(record.once)
        if mark := mark_of(case, request):
            request.mark = mark
            case.marks[mark] += 1
    _judged(case, run, record)
    _drew(case, record.shares)
    case.write_ticks += record.effect == "write"
    if run.scope and record.effect == "write":
        run.scope.count(action, 1)
    if record.authorized:
        _authorized(case, run, request, record)
    elif record.effect == "write":
        case.writing = request


def _authorized(case: CaseState, run: RunState, request: RequestState, record: r.Intent) -> None:
    """Until it is reported it may have happened. Nobody owns it, and nothing waits for it."""
    request.sender, run.idle = None, 0
    written = record.subjects if record.effect == "write" else None
    case.shown.append(request)
    case.facts.authorize(request.proposal.action, written)
    run.answer(request, "It is authorized.", error=False)


def _leave_approval(request: RequestState, run: RunState) -> None:
    if request.approval and request.approval.left_at is None:
        request.approval.left_at = run.updated_at


def _resent(case: CaseState, run: RunState, record: r.Resent) -> None:
    request = case.effects[record.effect_id]
    request.sender, request.resent = run.owner, True


def _refusal(case: CaseState, run: RunState, record: r.Refusal) -> None:
    if record.by:
        _judged(case, run, record)
    (request := run.request(record.request)).refusal = record
    _leave_approval(request, run)
    run.answer(request, record.reason, error=True)


def _told(case: CaseState, run: RunState, record: r.Told) -> None:
    case.revisions |= record.revisions or {}
    run.refusal = record.text.removeprefix("[Remit] ") if run.final_turn else run.refusal
    run.history.append(prompt := Prompt(record.text))
    if record.turns_away and run.final_turn:
        run.turned_away += [run.final_turn, prompt]
    run.final_turn = None
    run.told.update(record.standings)


def _compacted(case: CaseState, run: RunState, record: r.Compacted) -> None:
    own = len(run.history) - run.failed_at
    run.history = history.compact(run.history, run.started.task, record)
    run.failed_at = max(len(run.history) - own, 0)
    run.shortened = True
    run.compactions += 1
    if record.drop:
        run.told.clear()


def _left_out(case: CaseState, run: RunState, record: r.LeftOut) -> None:
    if run.conversation:
        run.conversation.left_out |= {
            id(run.history[place]): run.history[place] for place in record.texts
        }
    run.history = omissions.without(run.history, record)
    run.compactions += 1
    if record.texts:
        run.told.clear()


def _joined(case: CaseState, run: RunState, record: r.Joined) -> None:
    conversations.join(case, run)


def _handed_off(case: CaseState, run: RunState, record: r.HandedOff) -> None:
    run.earlier_agents += ((run.agent, run.action_names),)
    run.agent, run.actions, run.rules = record.agent, record.actions, record.rules
    run.instructions = run.pinned = None
    if run.labels:  # Otherwise it only follows its conversation, which has told this agent.
        run.told = dict.fromkeys(run.told.keys() & record.actions, "")  # Each is told afresh.
        if run.conversation:
            run.conversation.handed_to = run.agent if run.handed_off else None


def _instructed(case: CaseState, run: RunState, record: r.Instructed) -> None:
    run.instructions = record.text


def _approval_asked(case: CaseState, run: RunState, record: r.ApprovalAsked) -> None:
    _judged(case, run, record)
    approval = ApprovalState(run.run_id, record, run.updated_at, run.agent)
    case.approvals[record.id] = approval
    request = run.request(record.request)
    _leave_approval(request, run)
    if request.approval and approval.at >= request.approval.asked.expires_at:
        request.expiries += 1
    if record.amends:
        request.amendment = case.approvals[record.amends].amendment
    request.approval = approval


def _resumed(case: CaseState, run: RunState, record: r.Resumed) -> None:
    if run.stopped and run.stopped.status is Status.BLOCKED:
        run.idle = 0
    run.owners_lost += run.owner is not None
    run.owner, run.actions, run.stopped = record.owner, record.actions, None
    run.rules, run.metadata = record.rules, {**run.metadata, **record.metadata}
    run.limits = record.limits or run.limits
    case.latest = run.root
    if run.lent:
        conversations.step_aside(run, *run.lent)
    while run.calls:  # They were lost with the last owner.
        _, (called, at) = run.calls.popitem()
        run.spend(spend_of(called, at, called.model, UNANSWERED))
    for request in run.open:
        if request.intent and request.intent.effect == "read":
            # An interrupted read starts over, without the approval that it used.
            request.intent = request.sender = request.approval = None


def _pinned(case: CaseState, run: RunState, record: r.Pinned) -> None:
    run.pinned = record.actions


def _stopped(case: CaseState, run: RunState, record: r.Stopped) -> None:
    run.owner, run.stopped = None, record
    run.doubted = case.writing if record.status is Status.IN_DOUBT else None
    run.cancel_asked, run.owners_lost = False, 0
    if record.cancelled and run.ancestors:
        run.dismissed = True
    run.submitted = frozenset()
    if run.conversation:
        conversations.leave_queue(run)
        run.log(*([] if record.output is None else [Turn(record.output)]))
        if record.turns_away and not run.labels:
            run.turned_away.append(run.started.task)
    if record.lookups:
        run.open[0].lookups = record.lookups
    for kind in record.awaits:
        if record.moment is not None and case.submitted_at.get(kind, 0) > record.moment:
            run.submitted |= {kind}  # It came while the run was stopping.
        else:
            case.awaiting.setdefault(kind, set()).add(run)
    case.revisions |= record.revisions
    case.revisions_at_stop |= record.revisions
    case.facts.outcome = case.facts.outcome or record.outcome


_OF_THE_CASE: dict[type, Callable[[CaseState, Any, str, datetime], None]] = {
    r.RulesAdopted: _rules_adopted,
    r.Started: _started,
    r.ApprovalDecided: _approval_decided,
    r.Amended: _amended,
    r.NotAmended: _not_amended,
    r.Rechecked: _rechecked,
    r.CancelAsked: _cancel_asked,
    r.Halted: _halted,
    r.Lifted: _lifted,
    r.Receipt: _receipt,
    r.Submitted: _submitted,
    r.Forgotten: _forgotten,
}
_OF_A_RUN: dict[type, Callable[[CaseState, RunState, Any], None]] = {
    r.Resumed: _resumed,
    r.Joined: _joined,
    r.HandedOff: _handed_off,
    r.Instructed: _instructed,
    r.Pinned: _pinned,
    r.LeftOut: _left_out,
    r.Told: _told,
    r.Compacted: _compacted,
    r.Called: _called,
    r.Returned: _returned,
    r.Reported: _reported,
    r.Proposed: _proposed,
    r.Refusal: _refusal,
    r.ApprovalAsked: _approval_asked,
    r.Intent: _intent,
    r.Resent: _resent,
    r.Stopped: _stopped,
}
"""These find their run's `updated_at` already set to the record's time."""
