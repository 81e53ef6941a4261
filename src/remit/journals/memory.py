"""A journal that lasts as long as its object."""

import asyncio
from collections.abc import Awaitable, Collection, Sequence
from itertools import count, islice

from remit.core.records import Status
from remit.ports import Batch, Conflict, Entry, KeyTaken, Presence, RunSummary


class MemoryJournal:
    def __init__(self) -> None:
        self._cases: dict[str, list[Entry]] = {}
        self._keys: dict[str, str] = {}
        self._claimed: dict[str, list[str]] = {}
        self._runs: dict[str, RunSummary] = {}
        self._owners: set[str] = set()
        self._numbers = count(1)

    def append(self, batch: Batch) -> Awaitable[None]:
        # A finished future, because a coroutine would cost each commit a task.
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        first = batch.entries[0]
        if len(self._cases.get(first.case_id, ())) != first.seq - 1:
            done.set_exception(Conflict())
        elif any(self._keys.get(key, first.case_id) != first.case_id for key in batch.claims):
            done.set_exception(KeyTaken())
        else:
            self._write(first.case_id, batch)
            done.set_result(None)
        return done

    def _write(self, case_id: str, batch: Batch) -> None:
        self._cases.setdefault(case_id, []).extend(batch.entries)
        for key in batch.releases:
            if self._keys.get(key) == case_id:
                del self._keys[key]
        for key in batch.claims:
            self._keys[key] = case_id
            self._claimed.setdefault(case_id, []).append(key)
        if batch.summary:
            self._runs[batch.summary.run_id] = batch.summary

    async def read(self, case_id: str, after: int = 0) -> Sequence[Entry]:
        return self._cases.get(case_id, [])[after:]

    async def find(self, key: str) -> str | None:
        return self._keys.get(key)

    async def runs(
        self,
        *,
        statuses: Collection[Status | None] | None = None,
        case_id: str | None = None,
        limit: int | None = None,
    ) -> Sequence[RunSummary]:
        matching = (
            run
            for run in reversed(self._runs.values())
            if (statuses is None or run.status in statuses) and case_id in (None, run.case_id)
        )
        return list(islice(matching, limit))

    def discard(self, case_id: str, run_id: str) -> None:
        """Let go of a case that had this one run. Its `once` keys still hold."""
        self._cases.pop(case_id, None)
        self._runs.pop(run_id, None)
        for key in self._claimed.pop(case_id, ()):
            if not key.startswith("once:"):
                self._keys.pop(key, None)

    async def acquire(self) -> str:
        self._owners.add(owner := str(next(self._numbers)))
        return owner

    async def release(self, owner: str) -> None:
        self._owners.discard(owner)

    async def presence(self, owner: str) -> Presence:
        return "live" if owner in self._owners else "dead"

    async def aclose(self) -> None:
        """Nothing is open, and the records stay."""
