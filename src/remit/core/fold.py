"""A case's state, as a fold over its records. It applies recorded decisions and makes none."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from typing import assert_never

import msgspec
from msgspec import Struct

from remit.core import history
from remit.core import records as r
from remit.core.facts import Facts
from remit.core.messages import Message, Prompt, Proposal, Result, Turn
from remit.core.rulebook import NO_RULES, Rulebook
from remit.core.usage import Spend

FORGOTTEN = "forgotten"


class RequestState(Struct, eq=False):
    """A proposal on its way through admission to an answer."""

    run_id: str
    number: int
    step: int
    proposal: Proposal
    at: datetime
    asked: r.ApprovalAsked | None = None
    asked_at: datetime | None = None
    decided: r.ApprovalDecided | None = None
    intent: r.Intent | None = None
    sender: str | None = None
    """The owner that is performing the effect. `None` once it has any outcome."""
    resent: bool = False
    outcome: r.Outcome | None = None
    answer: Result | None = None


class RunState:
    """One run, over every process that it has lived in."""

    def __init__(self, run_id: str, started: r.Started, at: datetime, before: "RunState | None"):
        self.run_id = run_id
        self.started = started
        self.started_at = self.updated_at = at
        self.actions = started.actions
        self.pinned: Mapping[str, str] | None = None
        self.owner: str | None = started.owner
        self.stopped: r.Stopped | None = None
        """How it last ended. `None` while it has an owner, live or not."""

        self.history: list[Message] = [*(before.history if before else ()), started.task]
        self.conversation: list[RequestState] = [*before.conversation] if before else []
        """The requests of this run and of those that it continues. Request N is at N - 1."""
        self.first_request = len(self.conversation)
        self.proposal_ids: set[str] = set(before.proposal_ids) if before else set()
        self.shortened: bool = before.shortened if before else False
        """Whether the history holds less than the journal does."""
        self.told: dict[str, str] = dict(before.told) if before else {}

        self.labels: list[str | None] = []
        """One for each step taken."""
        self.turn: list[RequestState] = []
        """The latest turn's requests, until all are answered."""
        self.idle = 0
        """Steps since the last one that made progress."""
        self.refusal = ""
        """The latest refusal in those steps."""
        self.reads: set[int] = set()
        self.effects: Counter[str] = Counter()

        self.spends: list[Spend] = []
        self.calls: dict[int, tuple[r.Called, Spend]] = {}
        """The model calls that have not returned."""
        self.model_calls = 0
        self.charged_tokens = self.charged_micro_usd = 0
        """Known usage, plus the reservations of calls whose usage is not known."""

    @property
    def requests(self) -> list[RequestState]:
        return self.conversation[self.first_request :]

    @property
    def open(self) -> list[RequestState]:
        """The requests that have no answer yet, in order."""
        return [request for request in self.turn if request.answer is None]

    @property
    def final_turn(self) -> Turn | None:
        """The proposal to finish, if that is what awaits an answer."""
        last = self.history[-1]
        return last if isinstance(last, Turn) and not last.proposals else None

    def answer(self, request: RequestState, text: str, *, error: bool) -> None:
        if request.answer is not None:
            return  # A late outcome corrects the facts, but what the proposer was told stands.
        request.answer = Result(request.proposal, text, error, request.number)
        self.refusal = text if error else self.refusal if self.idle else ""
        if all(one.answer for one in self.turn):
            self.history += [one.answer for one in self.turn if one.answer]
            self.turn = []


class CaseState:
    """Everything that follows from a case's records."""

    def __init__(self, case_id: str) -> None:
        self.case_id = case_id
        self.facts = Facts()
        self.runs: dict[str, RunState] = {}
        self.sessions: dict[str, RunState] = {}
        """The latest run of each conversation."""
        self.approvals: dict[str, RequestState] = {}
        self.effects: dict[str, RequestState] = {}
        self.writing: RequestState | None = None
        """The write that has an intent and no known outcome. It excludes every other."""
        self.write_marks = 0
        """Grows whenever a write starts or ends, so that a reading of the world can be dated."""
        self.adopted: r.RulesAdopted | None = None
        self.revisions: dict[str, str] = {}
        """The host revisions that the last run to stop saw."""

    @property
    def rulebook(self) -> Rulebook:
        """The rulebook of the latest run."""
        if self.adopted is None:
            return NO_RULES
        return msgspec.json.decode(self.adopted.rulebook, type=Rulebook)

    def apply(self, record: r.Record, run_id: str, at: datetime) -> None:
        match record:
            case r.Started():
                if not self.runs:
                    self.facts.inputs = record.inputs
                before = self.sessions.get(record.session) if record.session else None
                self.runs[run_id] = RunState(run_id, record, at, before)
                if record.session:
                    self.sessions[record.session] = self.runs[run_id]
            case r.RulesAdopted():
                self.adopted = record
            case r.Submitted(evidence):
                self.facts.add([evidence])
            case r.ApprovalDecided():
                self.approvals[record.id].decided = record
            case r.Outcome():
                self._settle(self.effects[record.effect_id], record)
            case r.Forgotten():
                self.__init__(self.case_id)  # type: ignore[misc]
                self.facts.outcome = FORGOTTEN
            case _:
                run = self.runs[run_id]
                run.updated_at = at
                self._apply_to(run, record, at)

    def _apply_to(self, run: RunState, record: "_RunRecord", at: datetime) -> None:
        match record:
            case r.Called() | r.Returned() | r.Reported():
                _charge(run, record, at)
            case r.Proposed(turn, label):
                run.labels.append(label)
                run.idle += 1
                run.history.append(turn)
                run.turn = [
                    RequestState(run.run_id, number, len(run.labels), proposal, at)
                    for number, proposal in enumerate(turn.proposals, len(run.conversation) + 1)
                ]
                run.conversation += run.turn
                run.proposal_ids.update(proposal.id for proposal in turn.proposals)
            case r.Intent():
                request = self.effects[record.effect_id] = run.conversation[record.request - 1]
                request.intent, request.sender = record, run.owner
                run.effects[request.proposal.action] += 1
                if record.once:
                    self.facts.once.add(record.once)
                if record.effect == "write":
                    self.writing = request
                    self.write_marks += 1
            case r.Resent(effect_id):
                request = self.effects[effect_id]
                request.sender, request.resent = run.owner, True
            case r.Refusal(number, reason):
                run.answer(run.conversation[number - 1], reason, error=True)
            case r.Told(text, standings):
                run.refusal = text if run.final_turn else run.refusal
                run.history.append(Prompt(text))
                run.told.update(standings)
            case r.Compacted():
                run.history = history.compact(run.history, run.started.task, record)
                run.shortened = True
                if record.drop:
                    run.told.clear()
            case r.ApprovalAsked():
                request = self.approvals[record.id] = run.conversation[record.request - 1]
                request.asked, request.asked_at, request.decided = record, at, None
            case r.Resumed(owner, actions):
                if run.stopped and run.stopped.status is r.Status.BLOCKED:
                    run.idle = 0
                run.owner, run.actions, run.stopped = owner, actions, None
                run.calls.clear()
                for request in run.open:
                    if request.intent and request.intent.effect == "read":
                        # An interrupted read starts over, without the approval that it used.
                        request.intent = request.sender = request.asked = request.decided = None
            case r.Pinned():
                run.pinned = record.actions
            case r.Stopped():
                run.owner, run.stopped = None, record
                self.revisions |= record.revisions
                self.facts.outcome = self.facts.outcome or record.outcome
            case _:
                assert_never(record)

    def _settle(self, request: RequestState, outcome: r.Outcome) -> None:
        run, intent = self.runs[request.run_id], request.intent
        assert intent is not None
        request.outcome, request.sender = outcome, None
        self.write_marks += intent.effect == "write"
        if outcome.status == "unknown":
            return
        if self.writing is request:
            self.writing = None
        if outcome.status == "refused":
            self.facts.once.discard(intent.once or "")
            run.answer(request, outcome.reason, error=True)
            return

        self.facts.performed[request.proposal.action] += 1
        self.facts.add(outcome.evidence)
        if intent.effect == "write":
            self.facts.move(intent.subjects)
            self.facts.once.update([intent.once] if intent.once else [])
            run.idle = 0
        else:
            seen = (request.proposal.action, bytes(intent.arguments), bytes(outcome.result))
            read = hash((*seen, self.facts.revision, *intent.revisions.values()))
            run.idle = run.idle if read in run.reads else 0
            run.reads.add(read)
        text = outcome.reason or history.text_of(outcome.result)
        if outcome.shown is not None:
            text, run.shortened = history.preview(text, request.number, outcome.shown), True
        run.answer(request, text, error=False)


_RunRecord = (
    r.Resumed
    | r.Pinned
    | r.Stopped
    | r.Told
    | r.Proposed
    | r.Compacted
    | r.Called
    | r.Returned
    | r.Reported
    | r.Refusal
    | r.ApprovalAsked
    | r.Intent
    | r.Resent
)


def _charge(run: RunState, record: r.Called | r.Returned | r.Reported, at: datetime) -> None:
    if isinstance(record, r.Called):
        run.spends.append(Spend(record.step, at, record.model))
        run.calls[record.call] = (record, run.spends[-1])
        run.model_calls += 1
        run.charged_tokens += record.reserved_tokens
        run.charged_micro_usd += record.reserved_micro_usd
        return
    if isinstance(record, r.Returned):
        called, spend = run.calls.pop(record.call)
        spend.model, spend.tokens = record.model, record.tokens
        spend.cost_micro_usd = record.cost_micro_usd
        tokens, cost = called.reserved_tokens, called.reserved_micro_usd
    else:
        run.spends.append(Spend(record.step, at, None, record.tokens, record.cost_micro_usd))
        tokens = cost = 0
    if record.tokens is not None:
        run.charged_tokens += record.tokens.input_tokens + record.tokens.output_tokens - tokens
    if record.cost_micro_usd is not None:
        run.charged_micro_usd += record.cost_micro_usd - cost
