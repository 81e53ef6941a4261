"""One case's state in this process, kept in step with its journal."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TypeVar

from remit.core.errors import JournalError
from remit.core.journal import chain
from remit.core.journal import records as r
from remit.core.journal.chain import SALT_BYTES
from remit.core.journal.fold import apply, follow
from remit.core.journal.index import NO_PREMISES, Premises, index, index_spend
from remit.core.journal.state import CaseState
from remit.core.values import from_micros, to_micros
from remit.ports.cancel import outlast, wake
from remit.ports.clock import Clock
from remit.ports.journal import Batch, Conflict, Journal, KeyTaken

T = TypeVar("T")
Decision = tuple[Sequence[r.Record], T]
_HANDOVERS = frozenset([r.Resumed, r.Stopped])
RECORD_BYTES = 200
"""What a record counts for in a case's size, beside its body."""
CONFIRMED_RECORDS = 16
"""How many of a kept case's last records are checked again: those that a resume acts on."""
LAST_SECONDS = 1
"""How long a commit that has been sent is still awaited once its task is cancelled."""


class Ledger:
    """Shared by every run on the case in one runtime."""

    def __init__(
        self, case_id: str, journal: Journal, clock: Clock, earlier: "Ledger | None" = None
    ) -> None:
        """It starts from the state of an `earlier` ledger, if the journal still agrees with it."""
        self.case = CaseState(case_id)
        """It is replaced when it is rebuilt, so hold on to no part of it across an `await`."""
        self.size = 0
        self.write_turn = asyncio.Lock()
        """Queues this process's writes, so they need not poll. The journal is what excludes."""
        self._journal, self._clock = journal, clock
        self._seq, self._head = 0, chain.GENESIS
        self._lock = asyncio.Lock()
        self._notes: dict[str, list[tuple[r.Record, int]]] = {}
        self._waiters: list[asyncio.Future[None]] = []
        self._stale = False
        """Whether the state holds what the journal may not, and must be rebuilt."""
        self._earlier = earlier if earlier and not (earlier._stale or earlier._notes) else None

    @property
    def seq(self) -> int:
        """The number of the last record that the state has taken in."""
        return self._seq

    def note(self, run_id: str, record: r.Record) -> None:
        """Apply a record now and write it with the run's next commit.

        Only for a record that touches nothing but its own run, and that a crash may safely lose.
        """
        at = self._clock.now()
        apply(self.case, record, run_id, at)
        self._notes.setdefault(run_id, []).append((record, to_micros(at)))
        if self._waiters:
            self._wake()

    async def commit(
        self,
        run_id: str,
        decide: Callable[[], Decision[T]],
        sync: bool = True,
        premises: Premises = NO_PREMISES,
    ) -> T:
        """Write what `decide` makes of the current state, and return what it returns beside that.

        If another writer got in first, `decide` is called again, so it must change nothing.
        Raises `KeyTaken` if another case has come in the way of the records or their premises.
        """
        await self._lock.acquire()
        try:
            if self._stale or self._earlier:
                await self._catch_up()
            while True:
                records, value = decide()
                if records and await self._append(run_id, records, sync, premises):
                    return value
                if not records and not await self._catch_up():
                    return value
        finally:
            self._lock.release()

    async def write_notes(self, run_id: str) -> None:
        async with self._lock:
            while self._notes.get(run_id):
                if self._stale:
                    await self._catch_up()
                else:
                    await self._append(run_id, (), False, NO_PREMISES)

    async def refresh(self) -> None:
        """Read what other processes have written."""
        async with self._lock:
            await self._catch_up()

    async def changed(self, seconds: float) -> None:
        """Wait until this process changes the case, or for `seconds`."""
        loop = asyncio.get_running_loop()
        self._waiters.append(waiter := loop.create_future())
        timer = loop.call_later(seconds, wake, waiter)
        try:
            await waiter
        finally:
            timer.cancel()
            with suppress(ValueError):
                self._waiters.remove(waiter)

    def abandon(self, run_id: str) -> None:
        """Give up a run's unwritten notes. The state has applied them, so it will be rebuilt."""
        if self._notes.pop(run_id, None):
            self._stale = True

    async def _append(
        self, run_id: str, records: Sequence[r.Record], sync: bool, premises: Premises
    ) -> bool:
        """Append a run's notes and some records, or catch up if another writer got in first."""
        now, notes = self._clock.now(), self._notes.get(run_id, [])
        batch, noted = self._batch(run_id, notes, records, now, sync, premises), len(notes)
        if not isinstance(written := self._journal.append(batch), asyncio.Future):
            written = asyncio.ensure_future(written)
        cancelled = None if written.done() else await outlast(written, seconds=LAST_SECONDS)
        try:
            if cancelled and not written.done():
                written.add_done_callback(lambda late: late.cancelled() or late.exception())
                raise cancelled
            written.result()
        except Conflict:
            pass
        except KeyTaken:
            raise
        except BaseException:
            self.abandon(run_id)  # Nobody knows if they were written.
            raise
        else:
            if noted:
                del notes[:noted]
                if not self._notes.get(run_id):  # More may have come during the write.
                    self._notes.pop(run_id, None)
            stale, self._stale = self._stale, True  # Until all of it has been applied.
            for record in records:
                apply(self.case, record, run_id, now)
            self._advance(batch.entries)
            self._stale = stale
            if run_id in self._notes and not _HANDOVERS.isdisjoint(map(type, records)):
                self.abandon(run_id)  # What its last owner noted meanwhile comes too late.
            return True
        finally:
            if cancelled:
                raise cancelled
        if not await self._catch_up():
            raise self._broken("lost records that this process has seen")
        return False

    def _batch(
        self,
        run_id: str,
        notes: Sequence[tuple[r.Record, int]],
        records: Sequence[r.Record],
        now: datetime,
        sync: bool,
        premises: Premises,
    ) -> Batch:
        entries: list[chain.Entry] = []
        case, batch = self.case, Batch(entries, sync, previous=self._head, premises=premises)
        dated, micros = [*notes], to_micros(now)
        for record, _ in notes:
            index_spend(batch, record)
        for record in records:
            index(batch, case, record, run_id, now)
            dated.append((record, micros))
        seq, head, salts = self._seq, self._head, os.urandom(SALT_BYTES * len(dated))
        for record, at in dated:
            seq, salt, salts = seq + 1, salts[:SALT_BYTES], salts[SALT_BYTES:]
            entries.append(entry := chain.seal(record, case.case_id, seq, at, run_id, head, salt))
            head = entry.hash
        return batch

    async def _catch_up(self) -> bool:
        """Apply what has been written since. Returns whether there was anything."""
        if self._earlier:
            await self._take_up(self._earlier)
        entries = () if self._stale else await self._journal.read(self.case.case_id, self._seq)
        for entry in entries:
            if entry.kind == "Forgotten":
                self._notes.clear()
            elif entry.kind in ("Resumed", "Stopped"):
                self.abandon(entry.run_id)  # Its owner here was displaced.
        if self._stale:
            await self._rebuild()
            return True
        if entries:
            for _ in follow(self.case, entries, self._seq, self._head):
                self._stale = True  # Until all of them have been applied.
            self._advance(entries)
            self._stale = False
        return bool(entries)

    async def _take_up(self, earlier: "Ledger") -> None:
        """The journal may have been replaced or edited while the runtime was closed."""
        before = max(earlier._seq - CONFIRMED_RECORDS, 0)
        last = (await self._journal.read(self.case.case_id, before))[: earlier._seq - before]
        if last and last[-1].hash == earlier._head and chain.is_sound(last):
            self.case, self.size = earlier.case, earlier.size
            self._seq, self._head = earlier._seq, earlier._head
        self._earlier, earlier._stale = None, True

    async def _rebuild(self) -> None:
        """Fold the case afresh, and apply the notes of the runs whose owners are unchanged."""
        case = CaseState(self.case.case_id)
        entries = await self._journal.read(case.case_id)
        for _ in follow(case, entries):
            pass
        for run_id, notes in list(self._notes.items()):
            if run_id not in case.runs or case.runs[run_id].owner != self.case.runs[run_id].owner:
                del self._notes[run_id]
                continue
            for record, at in notes:
                apply(case, record, run_id, from_micros(at))
        self.case, self.size, self._seq, self._head = case, 0, 0, chain.GENESIS
        self._advance(entries)
        self._stale = False

    def _advance(self, entries: Sequence[chain.Entry]) -> None:
        for entry in entries:
            self.size += RECORD_BYTES + len(entry.body or b"")
            self._seq, self._head = entry.seq, entry.hash
        if self._waiters:
            self._wake()

    def _broken(self, how: str) -> JournalError:
        return JournalError(
            f'The journal of case "{self.case.case_id}" {how}. Nothing more will be done on it. '
            "Check it with `remit verify`, and restore it from a backup."
        )

    def _wake(self) -> None:
        while self._waiters:
            wake(self._waiters.pop())
