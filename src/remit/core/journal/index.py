"""What a journal keeps beside the records, so that it can answer across cases without folding.

All of it follows from the records, and none of it is in the chain.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from remit.core.journal import records as r
from remit.core.journal.chain import GENESIS, Entry
from remit.core.journal.fold import follow, mark_of
from remit.core.journal.records import Draw, Mark
from remit.core.journal.state import CaseState, RequestState, RunState
from remit.core.journal.summaries import RunSummary, summary_of, summary_of_new
from remit.core.rules.allowances import Share
from remit.core.status import Status
from remit.core.values import encode, to_micros


class Ceiling(Struct, frozen=True):
    """A bound that a journal must check while it writes a `Batch`.

    The amounts of the pool's draws that are later than `since` must add up to no more than `most`.
    """

    pool: str
    since: int
    most: int


class Premises(Struct, frozen=True):
    """What a decision assumed about other cases.

    A journal must write the `Batch` only if all of it is still true.
    """

    free: Sequence[str] = ()
    """Keys that no other case holds."""
    marks: Mapping[str, Collection[str]] = {}
    """For some topics, the texts that the decision knew of. No case may have marked any other text
    under that topic."""
    ceilings: Sequence[Ceiling] = ()
    """Bounds on pools, which must hold when the batch's own draws are counted."""


NO_PREMISES = Premises()
HALTS, CANCELS = "\nhalts", "\ncancels"
"""Topics of marks. The others are agents' names, which cannot have a line break."""
_NEWS = frozenset(
    {r.Started, r.Resumed, r.Stopped, r.ApprovalDecided, r.Amended, r.Submitted}
    | {r.Halted, r.Lifted, r.CancelAsked, r.Forgotten}
)


class Batch(Struct, gc=False):
    """What a journal must write in one transaction: either all of it or none of it."""

    entries: Sequence[Entry]
    """The entries to append. There is at least one, all belong to one case, and the first must be
    the next in that case's sequence."""
    sync: bool = True
    """Whether the batch must survive a power cut. Every batch must survive the death of its
    process."""
    claims: Sequence[str] = ()
    """Keys that this case takes, so that no other case can hold them. It may hold them already."""
    releases: Sequence[str] = ()
    """Keys that this case gives up."""
    summary: RunSummary | None = None
    """A row to store for a new run. For a run that has one, it updates the status, time, spend and
    request words."""
    erase: bool = False
    """Whether to destroy the salt and body of each entry of the case that is not a tombstone, and
    to replace each of its run rows with `row.erased()`."""
    previous: bytes = GENESIS
    """The hash that the case's last entry must have, unless the batch begins the case."""
    marks: Sequence[Mark] = ()
    """Marks that this case makes. It may have made them already."""
    unmarks: Sequence[Mark] = ()
    """Marks that this case takes back. Those of other cases stay."""
    draws: Sequence[Draw] = ()
    """In order. One with the pool and id of a stored draw changes only that draw's amount, and an
    amount of 0 removes it."""
    premises: Premises = NO_PREMISES
    """No other writer may come between checking these and writing the batch."""
    news: bool = False
    """Whether `Journal.changes` should report this batch."""


def key(kind: str, name: str) -> str:
    """Return the journal-wide key that leads from an id to its case."""
    return f"{kind}:{name}"


def index(batch: Batch, case: CaseState, record: r.Record, run_id: str, at: datetime) -> None:
    """Add to a batch what a record changes beside the chain. `case` has yet to apply the record."""
    batch.news |= type(record) in _NEWS
    match record:
        case r.Called():
            if record.shares:
                _draw(batch, record.shares, r.draw_id(run_id, record.call), at)
                batch.marks = [*batch.marks, *record.marks]
        case r.Intent():
            if record.once:
                _spend(batch, case, case.runs[run_id].request(record.request), record.once)
            if record.shares:
                _draw(batch, record.shares, record.effect_id, at)
        case r.Receipt():
            _end(batch, case, record, at)
        case r.ApprovalAsked():
            _claim(batch, "approval", record.id)
        case r.Started():
            _claim(batch, "run", run_id)
            if record.session:
                _claim(batch, "session", record.session)
            batch.summary = summary_of_new(run_id, record, at)
        case r.Halted(halt):
            batch.marks = [*batch.marks, Mark(HALTS, encode(halt).decode())]
        case r.Lifted():
            batch.unmarks = [*batch.unmarks, Mark(HALTS, encode(case.halt).decode())]
        case r.CancelAsked(run):
            batch.marks = [*batch.marks, Mark(CANCELS, run)]
        case r.Resumed():
            _hand_over(batch, case.runs[run_id], None, at)
        case r.Stopped(status):
            if case.runs[run_id].cancel_asked:
                batch.unmarks = [*batch.unmarks, Mark(CANCELS, run_id)]
            _hand_over(batch, case.runs[run_id], status, at)
            if status is Status.IN_DOUBT and case.writing and case.writing.intent:
                _claim(batch, "effect", case.writing.intent.effect_id)
        case _:
            index_spend(batch, record)


def index_spend(batch: Batch, record: r.Record) -> None:
    """Add what a record of spend changes, which needs no case. No other note changes anything."""
    if type(record) is r.Returned and (record.draws or record.unmarks):
        batch.draws = [*batch.draws, *record.draws]
        batch.unmarks = [*batch.unmarks, *record.unmarks]
    elif type(record) is r.Reported:
        batch.draws = [*batch.draws, *record.draws]


def _claim(batch: Batch, kind: str, name: str) -> None:
    batch.claims = [*batch.claims, key(kind, name)]


def _hand_over(batch: Batch, run: RunState, status: Status | None, at: datetime) -> None:
    """A model call that never returned keeps what it reserved."""
    batch.summary = summary_of(run, status, at)
    for called, _ in run.calls.values():
        batch.unmarks = [*batch.unmarks, *called.marks]


def _spend(batch: Batch, case: CaseState, request: RequestState, once: str) -> None:
    _claim(batch, "once", once)
    if mark := request.mark or mark_of(case, request):
        batch.marks = [*batch.marks, mark]


def _draw(batch: Batch, shares: Sequence[Share], name: str, at: datetime) -> None:
    taken = [share for share in shares if share.amount]
    batch.draws = [*batch.draws, *(Draw(s.pool, name, to_micros(at), s.amount) for s in taken)]
    # One that is over was approved as such.
    ceilings = (Ceiling(one.pool, one.since(at), one.limit) for one in taken if not one.over)
    batch.premises = replace(batch.premises, ceilings=[*batch.premises.ceilings, *ceilings])


def _end(batch: Batch, case: CaseState, receipt: r.Receipt, at: datetime) -> None:
    request, refused = case.effects[receipt.effect_id], receipt.status == "refused"
    assert request.intent is not None
    # A receipt that settles a doubt, or comes late, can free a run that has stopped.
    if receipt.by or request.receipt or request.sender != case.runs[request.run_id].owner:
        batch.news = True
    batch.news |= refused and request.intent.approval is not None  # Its approvers are told.
    if receipt.status == "unknown" or receipt.by:
        _claim(batch, "effect", receipt.effect_id)
    if receipt.once:
        _spend(batch, case, request, receipt.once)
    elif refused and request.intent.once:
        batch.releases = [*batch.releases, key("once", request.intent.once)]
        if request.mark and case.marks[request.mark] == 1:
            batch.unmarks = [*batch.unmarks, request.mark]
    # An effect that did not happen gives back its draws, unless it turns out that it did.
    if refused != (request.receipt is not None and request.receipt.status == "refused"):
        for share in request.intent.shares:
            draw = Draw(
                share.pool, receipt.effect_id, to_micros(at), 0 if refused else share.amount
            )
            batch.draws = [*batch.draws, draw]


class Derived:
    """A case, with all that its records put beside the chain."""

    def __init__(self, case_id: str) -> None:
        self.case = CaseState(case_id)
        self.keys: set[str] = set()
        self.marks: set[Mark] = set()
        self.draws: dict[tuple[str, str], Draw] = {}
        """By pool and id."""
        self.rows: dict[str, RunSummary | None] = {}
        """A forgotten run's is `None`."""

    def add(self, record: r.Record, run_id: str, at: datetime) -> None:
        """Take in a record that `self.case` has yet to apply."""
        index(batch := Batch(()), self.case, record, run_id, at)
        if isinstance(record, r.Forgotten):
            self.keys, self.marks = set(record.keys), set(record.marks)
            self.draws = {(draw.pool, draw.id): draw for draw in record.draws}
        self.keys.difference_update(batch.releases)
        self.keys.update(batch.claims)
        self.marks.difference_update(batch.unmarks)
        self.marks.update(batch.marks)
        for draw in batch.draws:
            earlier = self.draws.pop((draw.pool, draw.id), draw)
            if draw.amount:
                self.draws[draw.pool, draw.id] = Draw(draw.pool, draw.id, earlier.at, draw.amount)
        if batch.summary:
            self.rows[run_id] = batch.summary


def derive(entries: Sequence[Entry]) -> Derived:
    """Check and fold a whole case. Raises `JournalError` if it cannot be read."""
    derived = Derived(entries[0].case_id)
    for record, run_id, at in follow(derived.case, entries):
        derived.add(record, run_id, at)
    erased = (entry for entry in entries if entry.kind == "Started" and entry.body is None)
    derived.rows |= {entry.run_id: None for entry in erased}
    return derived
