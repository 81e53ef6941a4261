"""What to tell people of a case: that something has started to wait, and what became of it.

Notices follow from the records alone, so every process makes the same ones, with the same ids.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, TypeAlias, cast

from msgspec import Struct
from msgspec.structs import replace

from remit.core import values
from remit.core.admission.states import (
    ApprovalStage,
    approval_stage,
    doubt_of,
    is_pending,
    run_stage,
)
from remit.core.journal import chain
from remit.core.journal import records as r
from remit.core.journal.fold import follow
from remit.core.journal.index import Batch, index
from remit.core.journal.state import ApprovalState, CaseState, RequestState, RunState
from remit.core.reports import approval_of, effect_of
from remit.core.results import Signers
from remit.core.status import Status

NoticeType: TypeAlias = Literal[
    "approval.waiting",
    "approval.signed",
    "approval.amended",
    "approval.approved",
    "approval.denied",
    "approval.expired",
    "approval.void",
    "evidence.waiting",
    "evidence.submitted",
    "evidence.void",
    "effect.in_doubt",
    "effect.resolved",
    "halt.placed",
    "halt.lifted",
]


class Notice(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Says that something has started to wait for a person, or has been settled.

    It is about an approval, evidence that a run waits for, a write that is in doubt, or a halt.
    """

    id: str = ""
    """Identifies the notice. It is the same for every delivery and destination, so use it to drop
    duplicates."""
    type: NoticeType
    """What happened."""
    at: datetime
    """When it happened, which may be long before it is delivered."""
    about: str
    """The id of the approval, the write or the halt. For evidence, it is the id of the run."""
    case_id: str | None = None
    run_id: str | None = None
    """The run to resume. If a child made the request, this is the top-level run."""
    agent: str | None = None
    principal: str | None = None
    action: str | None = None
    """The action that the notice is about. For a halt, this, `agent` and `principal` say which work
    it stops."""
    by: str | None = None
    """The person who acted, such as the approver."""
    expires_at: datetime | None = None
    approvers: tuple[Signers, ...] = ()
    amends: str | None = None
    """If an approver changed a request's arguments, the id of the approval that this one
    replaces."""
    awaits: tuple[str, ...] = ()
    """The kinds of evidence that the run waits for."""
    performed: bool | None = None
    """Whether a write that was in doubt, or was approved, turned out to have happened."""
    arguments: dict[str, Any] | None = None
    """The request's arguments, if `notify` was given `arguments=True`."""
    url: str | None = None
    """A link to the web pages, if `notify` was given `url=`."""


class Story:
    """The notices of one case, as far as its entries have been added."""

    def __init__(self, case_id: str) -> None:
        self._case = CaseState(case_id)
        self.seq, self.head = 0, chain.GENESIS
        self._approvals: dict[ApprovalState, list[Notice]] = {}
        self._evidence: dict[RunState, Notice] = {}
        self._doubts: dict[RequestState, Notice] = {}
        """These three have what is not over yet, with what was told of it."""
        self._unsure: set[RequestState] = set()
        """The writes of which people must hear the end, since they may believe otherwise."""
        self._filed: list[tuple[int, Notice]] = []
        """Each with the number of the first record at or after it that has news for the feed."""
        self._unfiled: list[Notice] = []

    def add(self, entries: Sequence[chain.Entry]) -> None:
        """Take in one or more next entries. If this raises, the story is of no more use."""
        applied = None
        for record, run_id, at in follow(self._case, entries, self.seq, self.head):
            if applied:
                self._observe(*applied)
            self._follow_approvals(at)  # One may have expired since the record before.
            index(batch := Batch(()), self._case, record, run_id, at)
            applied = record, run_id, at, batch.news
        assert applied is not None
        self._observe(*applied)
        self.seq, self.head = entries[-1].seq, entries[-1].hash

    def between(self, first: int, last: int) -> list[Notice]:
        """Return the notices of one of the feed's changes."""
        return [notice for seq, notice in self._filed if first <= seq <= last]

    def waiting(self, now: datetime) -> list[Notice]:
        """Return what was told of the things that still wait, or of a halt that is in force."""
        if self._case.halt:
            return [] if self._case.lifted else self.between(1, self.seq)
        notices = [*self._evidence.values(), *self._doubts.values()]
        for approval, told in self._approvals.items():
            if approval_stage(self._case, approval, now) in ("waiting", "amended"):
                notices += told
        return notices

    def expiries(self) -> list[Notice]:
        """Return those that no change has: past ones, and those to come if nothing is recorded."""
        past = [one for one in self._unfiled if one.type == "approval.expired"]
        return past + [self._expiry(one) for one in self._approvals]

    def performers(self) -> set[str]:
        """Return the owners that perform a request which was put to people, or may yet."""
        runs = self._case.runs.values()
        return {run.owner for run in runs if run.owner and any(one.approval for one in run.open)}

    def doubt_without(self, owner: str) -> Notice | None:
        """Return the notice of the approved write that an owner leaves in doubt if it is gone.

        No record says so until its run is resumed.
        """
        write = self._case.writing
        if write and write.sender == owner and _approved(write) and write not in self._doubts:
            return self._doubt(write, self._case.runs[write.run_id].updated_at)
        return None

    def _observe(self, record: r.Record, run_id: str, at: datetime, news: bool) -> None:
        """Take note of what a record has changed, once the case has applied it."""
        self.seq += 1
        case = self._case
        match record:
            case r.Forgotten():
                self._approvals, self._evidence, self._doubts = {}, {}, {}
                self._filed, self._unfiled, self._unsure = [], [], set()
            case r.Receipt():
                self._follow_write(record, at)
            case r.Stopped():
                self._begin_waits(case.runs[run_id], at)
            case r.ApprovalDecided(id) if case.approvals[id].asked.amends:
                if len(case.approvals[id].decisions) == 1:  # It may never wait for anyone else.
                    self._approvals[case.approvals[id]] = []
            case r.Halted():
                self._tell(self._of_halt("halt.placed", at))
            case r.Lifted(by):
                self._tell(replace(self._of_halt("halt.lifted", at), by=by))
            case _:
                pass
        self._follow_approvals(at)
        self._follow_evidence(at)
        if news:
            self._filed += ((self.seq, notice) for notice in self._unfiled)
            self._unfiled = []

    def _begin_waits(self, run: RunState, at: datetime) -> None:
        case = self._case
        for request in run.open:
            if request.approval and is_pending(case, request.approval, at):
                self._approvals.setdefault(request.approval, [])
        if (write := doubt_of(case, run)) and write not in self._doubts:
            self._doubts[write] = self._doubt(write, at)
            self._unfiled.append(self._doubts[write])
            self._unsure.add(write)
        if not run.ancestors and (awaits := self._awaits(run, at)):
            told = self._evidence.get(run)
            if told is None or told.awaits != awaits:
                notice = self._of_run("evidence.waiting", run.run_id, run, at)
                self._evidence[run] = self._tell(replace(notice, awaits=awaits))

    def _follow_approvals(self, at: datetime) -> None:
        for approval, told in [*self._approvals.items()]:
            stage = approval_stage(self._case, approval, at)
            if stage not in ("waiting", "amended", "approved"):
                del self._approvals[approval]
            if stage == "expired":
                self._unfiled.append(self._expiry(approval))
            elif stage != "used" and (notice := self._news_of(approval, stage, told, at)):
                told.append(self._tell(notice))

    def _news_of(
        self, approval: ApprovalState, stage: ApprovalStage, told: list[Notice], at: datetime
    ) -> Notice | None:
        kind, by = cast(NoticeType, f"approval.{stage}"), None
        last = told[-1] if told else None
        if stage == "waiting" and last and last.type != "approval.amended":
            signed = [approval.signers(one) for one in approval.asked.quorums]
            if signed == [one.signed for one in last.approvers]:
                return None
            kind, by = "approval.signed", approval.decisions[-1][0].by
        elif last and last.type == kind:
            return None
        elif stage == "amended" and approval.amendment:
            by = approval.amendment.by
        elif stage != "void" and approval.decided:
            by = approval.decided.by
        return replace(self._of_approval(kind, approval, at), by=by)

    def _follow_evidence(self, at: datetime) -> None:
        for run, told in [*self._evidence.items()]:
            if run.stopped and not self._awaits(run, at):  # A resumed one may stop as it was.
                came = run.stopped.status is Status.NEEDS_EVIDENCE
                kind: NoticeType = "evidence.submitted" if came else "evidence.void"
                self._tell(replace(told, type=kind, at=at))
                del self._evidence[run]

    def _follow_write(self, receipt: r.Receipt, at: datetime) -> None:
        request, performed = self._case.effects[receipt.effect_id], receipt.status == "performed"
        if _approved(request) and (receipt.by or not performed):
            self._unsure.add(request)
        if request in self._unsure and receipt.status != "unknown":
            notice = self._of_effect("effect.resolved", request, at)
            self._tell(replace(notice, by=receipt.by, performed=performed))
            self._doubts.pop(request, None)

    def _awaits(self, run: RunState, at: datetime) -> tuple[str, ...]:
        waits = run_stage(self._case, run, at) == "waiting"
        return run.stopped.awaits if run.stopped and waits else ()

    def _tell(self, notice: Notice) -> Notice:
        self._unfiled.append(notice := _identified(notice, self.seq))
        return notice

    def _expiry(self, approval: ApprovalState) -> Notice:
        """No record makes it, so its id has no record's number."""
        notice = self._of_approval("approval.expired", approval, approval.asked.expires_at)
        return _identified(notice, 0)

    def _doubt(self, write: RequestState, at: datetime) -> Notice:
        """It may be told before any record makes it, so its id has no record's number."""
        return _identified(self._of_effect("effect.in_doubt", write, at), 0)

    def _of_run(self, kind: NoticeType, about: str, run: RunState, at: datetime) -> Notice:
        return Notice(
            type=kind,
            at=at,
            about=about,
            case_id=self._case.case_id,
            run_id=run.root.run_id,
            agent=run.agent,
            principal=run.started.commission.principal or None,
        )

    def _of_approval(self, kind: NoticeType, state: ApprovalState, at: datetime) -> Notice:
        approval = approval_of(self._case, state.asked.id)
        return replace(
            self._of_run(kind, approval.id, self._case.runs[state.run_id], at),
            agent=approval.agent,
            action=approval.action,
            arguments=approval.arguments,
            expires_at=approval.expires_at,
            approvers=approval.approvers,
            amends=approval.amends,
        )

    def _of_effect(self, kind: NoticeType, request: RequestState, at: datetime) -> Notice:
        effect = effect_of(request)
        assert effect is not None
        notice = self._of_run(kind, effect.id, self._case.runs[request.run_id], at)
        return replace(notice, action=effect.action, arguments=effect.arguments)

    def _of_halt(self, kind: NoticeType, at: datetime) -> Notice:
        halt = self._case.halt
        assert halt is not None
        notice = Notice(type=kind, at=at, about=halt.id, by=halt.by)
        return replace(notice, agent=halt.agent, action=halt.action, principal=halt.principal)


def _approved(request: RequestState) -> bool:
    """Whether a request is a write that started on an approval."""
    intent = request.intent
    return intent is not None and intent.effect == "write" and intent.approval is not None


def _identified(notice: Notice, seq: int) -> Notice:
    name = values.digest([notice.case_id, notice.about, notice.type, seq])
    return replace(notice, id=f"notice_{name[:20]}")
