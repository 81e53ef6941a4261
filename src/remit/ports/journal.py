"""The port to storage. A journal keeps sealed entries and never looks inside them."""

from collections.abc import Awaitable, Collection, Sequence
from typing import Literal, Protocol, TypeAlias

from msgspec import Struct

from remit.core.chain import Entry
from remit.core.errors import RemitError
from remit.core.records import Status
from remit.core.summaries import RunSummary

Presence: TypeAlias = Literal["live", "dead", "lost"]
"""`dead` has surely stopped working. `lost` has only lost its lock, and may be working still."""


class Conflict(RemitError):
    """The case does not end where the batch expected. Nothing was written."""


class KeyTaken(RemitError):
    """Another case holds a key that the batch claims. Nothing was written."""


class Batch(Struct, frozen=True):
    """What one transaction writes: all of it, or none."""

    entries: Sequence[Entry]
    """At least one, of one case. The first must be the next in that case's sequence."""
    sync: bool = True
    """Whether it must outlive a power cut. Every batch outlives its process."""
    claims: Sequence[str] = ()
    """Keys that become this case's, across the whole journal. It may hold them already."""
    releases: Sequence[str] = ()
    """Keys that this case gives up."""
    summary: RunSummary | None = None
    """Replaces the row of the same run."""


class Journal(Protocol):
    """The records of many cases. Any method may raise `JournalError`."""

    def append(self, batch: Batch) -> Awaitable[None]:
        """Write a batch, or raise `Conflict` or `KeyTaken`. The runtime never cancels this.

        After a `JournalError`, the batch may or may not have been written.
        """

    async def read(self, case_id: str, after: int = 0) -> Sequence[Entry]:
        """Return a case's entries past sequence number `after`, in order."""

    async def find(self, key: str) -> str | None:
        """Return the case that holds a key."""

    async def runs(
        self,
        *,
        statuses: Collection[Status | None] | None = None,
        case_id: str | None = None,
        limit: int | None = None,
    ) -> Sequence[RunSummary]:
        """Return runs, the latest to start first."""

    async def acquire(self) -> str:
        """Take a new lock, held until it is released or the process ends. Returns its owner."""

    async def release(self, owner: str) -> None:
        """Give up a lock. It never raises, and it takes effect even if storage is failing."""

    async def presence(self, owner: str) -> Presence:
        """Say whether an owner, in any process, still holds its lock."""

    async def aclose(self) -> None:
        """Release every lock, connection and thread."""
