"""A case's state, as a fold over its records. It applies recorded decisions and makes none."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from datetime import datetime
from typing import Any, assert_never

import msgspec
from msgspec import Struct, field

from remit.core import history
from remit.core import records as r
from remit.core.facts import Facts
from remit.core.messages import Message, Prompt, Proposal, Result, Turn
from remit.core.rulebook import NO_RULES, Rulebook
from remit.core.usage import Spend

FORGOTTEN = "forgotten"


class RequestState(Struct, eq=False, gc=False):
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
    began: int = 0
    ended: int = 0
    """Where its intent and its outcome fall among the case's."""


class Tally(Struct):
    """What counts against a run's limits: its own doings, and all its descendants'."""

    model_calls: int = 0
    tokens: int = 0
    micro_usd: int = 0
    """Both are known usage, plus the reservations of calls whose usage is not known."""
    children: int = 0
    effects: Counter[str] = field(default_factory=Counter)


class RunState:
    """One run, over every process that it has lived in."""

    def __init__(
        self,
        run_id: str,
        started: r.Started,
        at: datetime,
        before: "RunState | None",
        parent: "RunState | None",
    ) -> None:
        self.run_id = run_id
        self.started = started
        self.before = before
        """The run whose conversation it continues."""
        self.ancestors: list[RunState] = parent.lineage if parent else []
        self.children: dict[int, RunState] = {}
        """By the request that started each."""
        self.rules, self.metadata, self.limits = started.rules, started.metadata, started.limits
        self.started_at = self.updated_at = at
        self.actions = started.actions
        self.pinned: Mapping[str, str] | None = None
        self.owner: str | None = started.owner
        self.stopped: r.Stopped | None = None
        """How it last ended. `None` while it has an owner, live or not."""

        # A completed run never grows again, so a long conversation need not be copied at each turn.
        done = before and before.stopped and before.stopped.status is r.Status.COMPLETED
        take: Callable[[Any], Any] = (lambda shared: shared) if done else copy
        self.history: list[Message] = take(before.history) if before else []
        self.history.append(started.task)
        self.conversation: list[RequestState] = take(before.conversation) if before else []
        """The requests of its conversation so far. Request N is at N - 1."""
        self.requests: list[RequestState] = []
        """Its own."""
        self.proposal_ids: set[str] = take(before.proposal_ids) if before else set()
        self.shortened: bool = before.shortened if before else False
        """Whether the history holds less than the journal does."""
        self.told: dict[str, str] = dict(before.told) if before else {}
        self.compactions: int = before.compactions if before else 0
        self.measured: dict[str, tuple[int, int]] = dict(before.measured) if before else {}
        """For each series of requests, the latest one's bound and the input that it was billed."""

        self.labels: list[str | None] = []
        """One for each step taken."""
        self.turn: list[RequestState] = []
        """The latest turn's requests, until all are answered."""
        self.idle = 0
        """Steps since the last one that made progress."""
        self.refusal = ""
        """The latest refusal in those steps."""
        self.reads: set[int] = set()
        self.tally = Tally()
        self.served: dict[str, dict[str, bool]] = parent.served if parent else {}
        """Who has answered for each requested model in the tree, and whether it wrote a cache."""

        self.spends: list[Spend] = []
        """Its own, without its children's."""
        self.calls: dict[int, tuple[r.Called, Spend]] = {}
        """The model calls that have not returned."""

    @property
    def lineage(self) -> "list[RunState]":
        """This run, its parent, and so on up to the root."""
        return [self, *self.ancestors]

    def tree(self) -> "Iterator[RunState]":
        yield self
        for child in self.children.values():
            yield from child.tree()

    @property
    def unfinished(self) -> bool:
        """Whether it is live, lost its process, or waits for something."""
        stopped = self.stopped
        return stopped is None or (stopped.status.waiting and not stopped.cancelled)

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
        answers = [one.answer for one in self.turn if one.answer]
        if len(answers) == len(self.turn):
            self.history += answers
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
        self.performed: list[RequestState] = []
        self.ticks = 0
        self.vouched: dict[str, tuple[int, dict[str, RequestState]]] = {}
        """An index that `provenance` keeps over `performed`, for each rulebook."""
        self.adopted: dict[str, r.RulesAdopted] = {}
        self.latest: RunState | None = None
        """The root run that last started or resumed."""
        self.revisions: dict[str, str] = {}
        """The host revisions that the last run to stop saw."""

    @property
    def rulebook(self) -> Rulebook:
        """The rulebook of the latest root run."""
        return self.rulebook_of(self.latest) if self.latest else NO_RULES

    def rulebook_of(self, run: RunState) -> Rulebook:
        if run.rules is None:
            return NO_RULES
        return msgspec.json.decode(self.adopted[run.rules].rulebook, type=Rulebook)

    def apply(self, record: r.Record, run_id: str, at: datetime) -> None:
        match record:
            case r.Called() | r.Returned() | r.Reported():
                _charge(self.runs[run_id], record, at)
            case r.Outcome():
                self._settle(self.effects[record.effect_id], record)
            case r.Started():
                if not self.runs:
                    self.facts.inputs = record.inputs
                before = self.sessions.get(record.session) if record.session else None
                parent = self.runs[record.parent[0]] if record.parent else None
                run = self.runs[run_id] = RunState(run_id, record, at, before, parent)
                if record.session:
                    self.sessions[record.session] = run
                if parent and record.parent:
                    parent.children[record.parent[1]] = run
                self.latest = run.lineage[-1]
            case r.RulesAdopted():
                self.adopted[record.digest] = record
            case r.Submitted(evidence):
                self.facts.add([evidence])
            case r.ApprovalDecided():
                self.approvals[record.id].decided = record
            case r.Forgotten():
                self.__init__(self.case_id)  # type: ignore[misc]
                self.facts.outcome = FORGOTTEN
            case _:
                run = self.runs[run_id]
                run.updated_at = at
                self._apply_to(run, record, at)

    def _apply_to(self, run: RunState, record: "_RunRecord", at: datetime) -> None:
        match record:
            case r.Proposed(turn, label):
                run.labels.append(label)
                run.idle += 1
                run.history.append(turn)
                run.turn = [
                    RequestState(run.run_id, number, len(run.labels), proposal, at)
                    for number, proposal in enumerate(turn.proposals, len(run.conversation) + 1)
                ]
                run.conversation += run.turn
                run.requests += run.turn
                run.proposal_ids.update([proposal.id for proposal in turn.proposals])
            case r.Intent():
                request = self.effects[record.effect_id] = run.conversation[record.request - 1]
                request.intent, request.sender = record, run.owner
                request.began = self.ticks = self.ticks + 1
                for one in run.lineage:
                    one.tally.effects[request.proposal.action] += 1
                    one.tally.children += record.effect == "child"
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
                run.refusal = text.removeprefix("[Remit] ") if run.final_turn else run.refusal
                run.history.append(Prompt(text))
                run.told.update(standings)
            case r.Compacted():
                run.history = history.compact(run.history, run.started.task, record)
                run.shortened = True
                run.compactions += 1
                if record.drop:
                    run.told.clear()
            case r.ApprovalAsked():
                request = self.approvals[record.id] = run.conversation[record.request - 1]
                request.asked, request.asked_at, request.decided = record, at, None
            case r.Resumed(owner, actions):
                if run.stopped and run.stopped.status is r.Status.BLOCKED:
                    run.idle = 0
                run.owner, run.actions, run.stopped = owner, actions, None
                run.rules, run.metadata = record.rules, {**run.metadata, **record.metadata}
                run.limits = record.limits or run.limits
                self.latest = run.lineage[-1]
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
        request.ended = self.ticks = self.ticks + 1
        self.write_marks += intent.effect == "write"
        if outcome.status == "unknown":
            return
        if self.writing is request:
            self.writing = None
        if outcome.status == "refused":
            self.facts.once.discard(intent.once or "")
            run.answer(request, outcome.reason, error=True)
            return

        self.performed.append(request)
        self.facts.mark(request.proposal.action)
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
    | r.Refusal
    | r.ApprovalAsked
    | r.Intent
    | r.Resent
)


def _charge(run: RunState, record: r.Called | r.Returned | r.Reported, at: datetime) -> None:
    run.updated_at = at
    if isinstance(record, r.Called):
        run.spends.append(Spend(record.step, at, record.model))
        run.calls[record.call] = (record, run.spends[-1])
        tokens, cost = record.reserved_tokens, record.reserved_micro_usd
    else:
        used, paid, held = record.tokens, record.cost_micro_usd, (0, 0)
        if isinstance(record, r.Returned):
            called, spend = run.calls.pop(record.call)
            spend.model, spend.tokens, spend.cost_micro_usd = record.model, used, paid
            held = called.reserved_tokens, called.reserved_micro_usd
            paid = record.at_most_micro_usd if paid is None else paid
            if used and used.input_tokens:
                served = run.served.setdefault(called.model, {})
                served[record.model] = served.get(record.model) or bool(used.cache_write_tokens)
                if called.series:
                    run.measured[called.series] = called.bound, used.input_tokens
        else:
            run.spends.append(Spend(record.step, at, None, used, paid))
        tokens = 0 if used is None else used.input_tokens + used.output_tokens - held[0]
        cost = 0 if paid is None else paid - held[1]
    for one in run.lineage:
        one.tally.model_calls += isinstance(record, r.Called)
        one.tally.tokens += tokens
        one.tally.micro_usd += cost
