"""What follows from a case's records. `fold` is what changes it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec import Raw, Struct, field

from remit.core.journal import records as r
from remit.core.journal.history import notice_of
from remit.core.limits import Limits
from remit.core.messages import Attachment, Message, Prompt, Proposal, Result, Turn
from remit.core.results import Halt, Request
from remit.core.rules.allowances import Share
from remit.core.rules.facts import EarlierRequest, Evidence, Facts, same_person
from remit.core.rules.lookups import Looked
from remit.core.rules.rulebook import NO_RULES, Rulebook, from_stored
from remit.core.rules.scopes import Scope
from remit.core.rules.terms import Quorum
from remit.core.usage import UNANSWERED, Counts, Spend, Spending

FORGOTTEN = "forgotten"
TEXT_CHARS = 200
"""How much of a task, or of a model's name, is kept beside the chain."""


def spend_of(record: r.Called | r.Reported, at: datetime, model: str, counts: Counts) -> Spend:
    """Return a spend, with the model that it has in its run's row, unless it is in another's."""
    return Spend(record.step, at, None if record.listed_under else model[:TEXT_CHARS], counts)


class ApprovalState(Struct, eq=False, gc=False):
    """One question to a person. A request that is asked about again gets a new one."""

    run_id: str
    asked: r.ApprovalAsked
    at: datetime
    agent: str
    decisions: list[tuple[r.ApprovalDecided, datetime]] = []
    decided: r.ApprovalDecided | None = None
    """Its first denial, or else the signature that completed it."""
    amendment: r.Amended | None = None
    not_amended: str | None = None
    """Why that amendment was refused, if it was."""
    used: bool = False
    """Whether an intent has consumed it."""
    left_at: datetime | None = None
    """When its request was started, refused or asked about again."""

    def signers(self, quorum: Quorum) -> tuple[str, ...]:
        """Return the different people whose signatures count towards a tier."""
        names: list[str] = []
        for one, _ in self.decisions:
            known = any(same_person(one.by, name) for name in names)
            if one.approved and quorum.accepts(one.roles) and not known:
                names.append(one.by)
        return tuple(names)


class RequestState(Struct, eq=False, gc=False):
    """A proposal on its way through admission to an answer."""

    run_id: str
    number: int
    step: int
    proposal: Proposal
    at: datetime
    agent: str
    rules: str | None
    """Its run's agent, and the digest of that one's rulebook, when it was proposed."""
    approval: ApprovalState | None = None
    """The latest."""
    expiries: int = 0
    """How many of its approvals expired, and were asked for again."""
    amendment: r.Amended | None = None
    """The one that has taken the proposal's place."""
    intent: r.Intent | None = None
    sender: str | None = None
    """The owner that is performing the effect. `None` once it has any receipt."""
    doubted_at: datetime | None = None
    """When its attempt was found to have stopped with no answer."""
    resent: bool = False
    receipt: r.Receipt | None = None
    mark: r.Mark | None = None
    """What its `once` rule has left in the journal."""
    refusal: r.Refusal | None = None
    answer: Result | None = None
    lookups: tuple[Looked, ...] = ()
    shares: tuple[Share, ...] = ()
    """Both are from the last time that it was judged."""
    described: EarlierRequest | None = None
    """How `earlier` has described it."""
    began: int = 0
    ended: int = 0
    """Where its intent and its receipt fall among the case's."""

    @property
    def arguments(self) -> str:
        """The text that was proposed, or that an approver made of it."""
        return self.amendment.arguments if self.amendment else self.proposal.arguments

    @property
    def judged(self) -> Raw | None:
        """The arguments that rules and approvers saw, if a record has them. Secrets are hashed."""
        asked = self.approval.asked if self.approval else None
        for record in (self.intent, self.refusal, asked):
            if record is not None and record.arguments != r.NULL:
                return record.arguments
        return None

    @property
    def amended(self) -> str:
        """What a proposer is told of an amendment."""
        if (made := self.amendment) is None:
            return ""
        why = f" Their reason: {made.reason}" if made.reason else ""
        return f"[Remit] {made.by} changed the arguments to {made.arguments}.{why}"


class Tally(Struct, gc=False):
    """What counts against a run's limits: its own doings, and all its descendants'."""

    model_calls: int = 0
    tokens: int = 0
    micro_usd: int = 0
    """Both are known usage, plus the reservations of calls whose usage is not known."""
    children: int = 0
    effects: dict[str, int] = {}
    """How many of each action were started."""


class Conversation(Struct, eq=False, kw_only=True):
    """What the runs of one conversation share. `conversations` says how they take turns."""

    speaker: "RunState"
    """The run that joined last."""
    runs: "list[RunState]" = []
    queue: "list[RunState]" = []
    """The runs that wait for their first turn."""
    put_off: dict[RequestState, Prompt | None] = {}
    """The requests that the history answers with a placeholder. Each that has ended has its
    notice, until the history has that."""
    in_background: list[RequestState] = []
    """The requests whose background children were unfinished when the speaker joined."""
    handed_to: str | None = None
    """The agent that it was last handed to, unless that was the first."""
    log: "list[tuple[Message, RunState, str, datetime]]" = []
    """All that was said, with its run, agent and time. Nothing is ever taken out."""
    left_out: dict[int, Message] = {}
    """The messages that models are no longer shown, by `id`. Each is kept, so none is reused."""


class RunState(Struct, eq=False, kw_only=True):
    """One run, over every process that it has lived in."""

    run_id: str
    started: r.Started
    started_at: datetime
    updated_at: datetime
    agent: str
    """The one that started it, or else the last that it was handed to."""
    earlier_agents: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Each that has handed it on, with the names of its actions."""
    instructions: str | None = None
    """What that agent's function gave for them."""
    ancestors: "Sequence[RunState]" = ()
    children: "dict[int, RunState]" = {}
    """By the request that started each."""
    rules: str | None
    metadata: Mapping[str, Any]
    limits: Limits | None
    actions: tuple[str, ...]
    scope: Scope | None = None
    """Its root's."""
    pinned: Mapping[str, str] | None = None
    owner: str | None
    stopped: r.Stopped | None = None
    """How it last ended. `None` while it has an owner, live or not."""

    conversation: Conversation | None = None
    joined: bool = True
    """Whether its task is in the history."""
    failed_at: int = 0
    """How long the history was when an earlier run last failed, or when it was brought in."""
    follows: str | None = None
    """The agent that its conversation had been handed to when it first joined."""
    overtaken: bool = False
    """Whether the history answers its latest turn with placeholders."""
    unheard: tuple[RequestState, ...] = ()
    """Other runs' requests whose endings it had not heard of when it proposed that turn."""
    unlogged: tuple[Turn, datetime] | None = None
    """That turn, until a commit follows it. A note has no fixed place among other runs' records."""
    turned_away: list[Message] = []
    """Its messages that later runs are not to see."""

    history: list[Message] = []
    numbered: list[RequestState] = []
    """The requests of its conversation so far. Request N is at N - 1."""
    requests: list[RequestState] = []
    """Its own."""
    proposal_ids: dict[str, RequestState] = {}
    shortened: bool = False
    """Whether the history holds less than the journal does."""
    told: dict[str, str] = {}
    compactions: int = 0
    measured: dict[str, tuple[int, int]] = {}
    """For each series of requests, the latest one's bound and the input that it was billed."""

    labels: list[str | None] = []
    """One for each step taken."""
    turn: list[RequestState] = []
    """The latest turn's requests, until all are answered."""
    final_turn: Turn | None = None
    """The proposal to finish, if that is what awaits an answer."""
    idle: int = 0
    """Steps since the last one that made progress."""
    refusal: str = ""
    """The latest refusal in those steps."""
    reads: set[int] = set()
    tallies: tuple[Tally, ...]
    """Its own, and then its ancestors'."""
    served: dict[str, set[tuple[str, str, bool, bool]]] = {}
    """How each requested model in the tree has been served: by which model, at which variant, and
    whether it wrote a cache, and one with a long lifetime."""

    spending: Spending = field(default_factory=Spending)
    calls: dict[int, tuple[r.Called, datetime]] = {}
    """The model calls that have not returned, with when each was sent."""

    submitted: frozenset[str] = frozenset()
    """The kinds of evidence that it waits for, and that have come since it stopped."""
    doubted: RequestState | None = None
    """The write, of any run on the case, that was unsettled when it last stopped in doubt."""
    cancel_asked: bool = False
    """Whether another process has asked its owner to cancel it."""
    dismissed: bool = False
    """Whether it is a child that has been cancelled. It is taken up only to settle its write."""
    owners_lost: int = 0
    """How many times in a row it has been taken over without having stopped."""
    lent: tuple[int, int] | None = None
    """While the next run of its conversation shares its lists, their lengths when it stopped."""
    described: list[Request] = []
    """Its first requests, as `reports` has described them."""

    def __repr__(self) -> str:
        """The default would print every run of the conversation."""
        return f"<RunState {self.run_id}>"

    @property
    def tally(self) -> Tally:
        return self.tallies[0]

    @property
    def action_names(self) -> tuple[str, ...]:
        """Its agent's own, and those that its toolsets were pinned to."""
        return (*self.actions, *(self.pinned or ()))

    @property
    def lineage(self) -> "list[RunState]":
        """This run, its parent, and so on up to the root."""
        return [self, *self.ancestors]

    @property
    def root(self) -> "RunState":
        return self.ancestors[-1] if self.ancestors else self

    def request(self, number: int) -> RequestState:
        """Return one of its own requests, or an earlier one of its conversation."""
        return self.numbered[number - 1]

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
    def cancelled_in_doubt(self) -> bool:
        """Whether it was cancelled, and only a write in doubt kept it from ending."""
        return self.stopped is not None and self.stopped.cancelled and self.stopped.status.waiting

    @property
    def open(self) -> list[RequestState]:
        """The requests that have no answer yet, in order."""
        return [request for request in self.turn if request.answer is None]

    @property
    def handed_off(self) -> bool:
        return self.agent != self.started.agent

    @property
    def at_gate(self) -> bool:
        """Whether it serves one call of an outside loop, which takes it further by asking again."""
        return self.root.started.proposal is not None

    @property
    def only_authorizes(self) -> bool:
        """Whether an outside loop performs its one request, if that is allowed."""
        return self.started.place is not None

    @property
    def speaks(self) -> bool:
        """Whether it may add to the history now."""
        return self.conversation is None or self.conversation.speaker is self

    def log(self, *messages: Message) -> None:
        """Add to what was said in its conversation, after its latest turn."""
        if self.conversation is None:
            return
        if self.unlogged:
            (turn, at), self.unlogged = self.unlogged, None
            self.conversation.log.append((turn, self, self.agent, at))
        self.conversation.log += ((one, self, self.agent, self.updated_at) for one in messages)

    def hear_of_endings(self) -> list[RequestState]:
        """Add a notice for each request that was put off and has ended, and return those."""
        assert self.conversation is not None
        ended = {one: notice for one, notice in self.conversation.put_off.items() if notice}
        for request, notice in ended.items():
            del self.conversation.put_off[request]
            self.history.append(notice)
            self.shortened |= request.receipt is not None and request.receipt.shown is not None
        return [*ended]

    def charge(self, calls: int, tokens: int, micro_usd: int) -> None:
        for tally in self.tallies:
            tally.model_calls += calls
            tally.tokens += tokens
            tally.micro_usd += micro_usd

    def spend(self, spend: Spend) -> None:
        """Count a spend here, and in each ancestor."""
        self.spending.add(spend)
        if self.started.parent:
            parent = self.ancestors[0]
            parent.spend(parent._of_child(self.started.parent[1], spend))

    def unanswered(self) -> Iterator[Spend]:
        """Yield the model calls of its tree that have not returned."""
        for called, at in self.calls.values():
            yield spend_of(called, at, called.model, UNANSWERED)
        for number, child in self.children.items():
            yield from (self._of_child(number, spend) for spend in child.unanswered())

    def _of_child(self, number: int, spend: Spend) -> Spend:
        """A child's spend counts under the step that started the child."""
        return Spend(self.request(number).step, spend.at, None, spend.counts)

    def answer(
        self,
        request: RequestState,
        text: str,
        *,
        error: bool,
        attachments: tuple[Attachment, ...] = (),
    ) -> None:
        if request.answer is not None:
            return  # A late receipt corrects the facts, but what the proposer was told stands.
        text = f"{request.amended}\n{text}" if request.amendment else text
        request.answer = Result(request.proposal, text, error, request.number, attachments)
        self.refusal = text if error else self.refusal if self.idle else ""
        if self.conversation and self.overtaken:
            self.conversation.put_off[request] = notice = notice_of(
                request.answer, request.arguments
            )
            self.log(notice)
        answers = [one.answer for one in self.turn if one.answer]
        if len(answers) == len(self.turn):
            self._end_turn([] if self.overtaken else answers)

    def _end_turn(self, answers: Sequence[Result]) -> None:
        self.history += answers
        self.turn, self.overtaken = [], False
        if self.conversation:
            self.log(*answers)
            if self.speaks:
                self.hear_of_endings()


class CaseState:
    """Everything that follows from a case's records."""

    def __init__(self, case_id: str) -> None:
        self.case_id = case_id
        self.facts = Facts()
        self.runs: dict[str, RunState] = {}
        self.sessions: dict[str, Conversation] = {}
        self.approvals: dict[str, ApprovalState] = {}
        self.effects: dict[str, RequestState] = {}
        self.writing: RequestState | None = None
        """The write that has an intent and is not known to have ended. It excludes every other."""
        self.write_ticks = 0
        """Grows whenever a write starts or ends, so that a reading of the world can be dated."""
        self.performed: list[RequestState] = []
        self.shown: list[RequestState | RunState] = []
        """What a model may have read, in order: requests' results, and runs' earlier histories."""
        self.readings: dict[object, Any] = {}
        """An index that `privacy` keeps over `shown`."""
        self.judged: dict[RequestState, None] = {}
        """The requests that were valid, in the order in which each was first judged."""
        self.shares: dict[str, Share] = {}
        """The latest draw on each pool."""
        self.ticks = 0
        self.vouched: dict[tuple[str, str, str | None], tuple[int, dict[str, RequestState]]] = {}
        """An index that `provenance` keeps over `performed`, for each agent, rulebook and type."""
        self.scopes: dict[str, Scope] = {}
        """Those of proposals at the gate. Proposals with the same task and scope share one."""
        self.adopted: dict[str, r.RulesAdopted] = {}
        self.latest: RunState | None = None
        """The root run that last started or resumed."""
        self.revisions: dict[str, str] = {}
        """The host's revisions as they were last recorded."""
        self.revisions_at_stop: dict[str, str] = {}
        """The host's revisions that the last run to stop saw."""
        self.submitted_at: dict[str, int] = {}
        """For each kind of evidence from outside, the moment at which it last came."""
        self.awaiting: dict[str, set[RunState]] = {}
        """For each kind of evidence, the runs that have stopped for it since it last came."""
        self.answers = 0
        """How many records have come from outside its runs, such as decisions and evidence."""
        self.halt: Halt | None = None
        self.lifted: r.Lifted | None = None
        self.lifted_at: datetime | None = None
        """These are for the case of a halt, which has no runs."""
        self.marks: Counter[r.Mark] = Counter()
        """How many of its writes hold each."""

    @property
    def rulebook(self) -> Rulebook:
        """The rulebook of the latest root run."""
        return self.rulebook_of(self.latest) if self.latest else NO_RULES

    def answered_by(self, evidence: Evidence) -> list[RunState]:
        """Return the runs that wait for evidence of this kind, and name no other subject."""
        kind, subject = evidence.kind, evidence.subject
        waits = ((run, run.stopped) for run in self.awaiting.get(kind, ()))
        return [
            run
            for run, wait in waits
            if wait and kind in wait.awaits and wait.subjects.get(kind, subject) == subject
        ]

    def request_of(self, approval: ApprovalState) -> RequestState:
        return self.runs[approval.run_id].request(approval.asked.request)

    def rulebook_of(self, run: RunState) -> Rulebook:
        return self.rulebook_named(run.rules)

    def rulebook_named(self, digest: str | None) -> Rulebook:
        return NO_RULES if digest is None else from_stored(bytes(self.adopted[digest].rulebook))
