"""The port to storage. A journal keeps sealed entries and never looks inside them."""

from collections.abc import Awaitable, Collection, Mapping, Sequence
from typing import Literal, Protocol, TypeAlias, TypedDict, Unpack

from msgspec import Struct

from remit.core.errors import RemitError
from remit.core.journal.chain import Entry
from remit.core.journal.index import Batch as Batch
from remit.core.journal.records import Draw, Mark
from remit.core.journal.summaries import GroupSpend, RunSummary, SpendQuery
from remit.core.status import Status

Presence: TypeAlias = Literal["live", "dead", "lost"]
"""Whether the owner of a lock is still working.

A `live` owner holds its lock, and a `dead` one has surely stopped. A `lost` one no longer holds its
lock, but may still be working.
"""


class Conflict(RemitError):
    """A journal raises this if another writer has added to the case first. Nothing was written."""


class KeyTaken(RemitError):
    """A journal raises this if another case holds a key that a batch claims.

    It also raises it if one of the batch's `premises` is no longer true. Nothing was written.
    """


class Change(Struct, frozen=True, gc=False):
    """One item of `Journal.changes`. It says that entries `first` to `last` were added to a
    case."""

    case_id: str
    first: int
    last: int


class RunQuery(TypedDict, total=False):
    """The filters of `Journal.runs`. A filter that is `None` is the same as one that is left
    out."""

    statuses: Collection[Status | None] | None
    case_id: str | None
    agent: str | None
    principal: str | None
    context: Mapping[str, str] | None
    """Items that the row's `context` must have."""
    text: str | None
    """A search of at most 20 words. A row is listed if `row.matches(text)` is true."""
    unstopped_match: bool
    """Whether a row with no status passes any search, since its words may be out of date."""
    children: bool
    """Whether to list runs that have a parent. The default is true."""
    before: str | None
    """The id of the last run of the page before."""
    limit: int | None


class CaseIndex(Struct, frozen=True):
    """A snapshot of a case's last entry and of what the journal stores beside its entries."""

    case_id: str
    seq: int
    hash: bytes
    """The hash of the case's last entry, whose number is `seq`. With no entries, they are empty and
    0."""
    keys: frozenset[str]
    runs: tuple[RunSummary, ...]
    """The rows of the case's runs, the latest to start first."""
    marks: frozenset[Mark] = frozenset()
    draws: frozenset[Draw] = frozenset()
    problems: tuple[str, ...] = ()
    """What is wrong with anything else that the journal stores for the case, such as a total that
    does not add up. `verify` reports these."""


class Journal(Protocol):
    """Stores the records of many cases. Implement it to use another database.

    Any method may raise `JournalError`. Test yours with `remit.testing.conformance.JOURNAL_CHECKS`.
    """

    def append(self, batch: Batch) -> Awaitable[None]:
        """Write a batch, or raise `Conflict` or `KeyTaken`. The runtime never cancels this.

        After a `JournalError`, the batch may or may not have been written.
        """

    async def read(self, case_id: str, after: int = 0) -> Sequence[Entry]:
        """Return a case's entries past sequence number `after`, in order."""

    async def read_first(self, case_ids: Sequence[str]) -> Sequence[Sequence[Entry]]:
        """Return all the entries of the first case, and of as many more as fit in a few megabytes.

        There are 1 to 500 ids, in order and with no repeats. It is correct to read only the first.
        """

    async def find(self, key: str) -> str | None:
        """Return the id of the case that holds a key, or `None` if none does."""

    async def marks(self, topic: str) -> Collection[str]:
        """Return each text that any case has marked under a topic, once."""

    async def drawn(self, pool: str, since: int) -> int:
        """Return the sum of a pool's draws after the time `since`, which is in microseconds."""

    async def pools(self, limit: int, pool: str | None = None) -> Sequence[tuple[str, str]]:
        """Return up to `limit` pools, each with the case that last drew on it, the latest first.

        If `pool` is given, return only that one. Changing or removing a draw does not count as
        drawing.
        """

    async def runs(self, **query: Unpack[RunQuery]) -> Sequence[RunSummary]:
        """Return the rows of the runs that match, the latest to start first."""

    async def spend(self, query: SpendQuery) -> Sequence[GroupSpend]:
        """Add up the spend in the runs' rows, and return the groups in order."""

    async def cases(self, start: str, limit: int) -> Sequence[CaseIndex]:
        """Return up to `limit` cases, in order of id from `start` on.

        Include every case that is named by anything stored, even if it has no entries. Here and in
        every other method, text is ordered by code point.
        """

    async def changes(self, cursor: str | None, limit: int) -> tuple[Sequence[Change], str]:
        """Return up to `limit` changes after a cursor, and the cursor to pass next time.

        The cursor `""` means the beginning. `None` returns no changes, and a cursor for the
        present.

        A reader that follows the cursors must see every batch that has `news`, with each case's in
        order. It may see one twice. When there is nothing new, the cost must not grow with the size
        of the journal.
        """

    async def bookmark(self, name: str) -> str | None:
        """Return the text that `set_bookmark` last stored under a name, or `None`."""

    async def set_bookmark(self, name: str, cursor: str) -> None:
        """Store a cursor, or any text that holds one, under a name. It must last as the
        records do."""

    async def acquire(self) -> str:
        """Take a new lock, and return an id for its owner.

        The lock is held until it is released or the process ends. Others use it to tell whether a
        run is still being worked on.
        """

    async def release(self, owner: str) -> None:
        """Give up a lock. It never raises, and it takes effect even if storage is failing."""

    async def presence(self, owner: str) -> Presence:
        """Say whether an owner, in any process, still holds its lock.

        Say `dead` only if that is sure. An owner that the journal knows nothing of is `lost`.
        """

    async def aclose(self) -> None:
        """Release every lock, connection and thread. The next use opens them again."""
