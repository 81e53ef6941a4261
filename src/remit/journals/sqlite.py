"""A journal in one SQLite file, which the processes of one machine can share."""

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

import msgspec

from remit.core.chain import to_micros
from remit.core.errors import JournalError
from remit.core.records import Status
from remit.journals.owners import Owners
from remit.ports import Batch, Conflict, Entry, Guard, KeyTaken, Presence, RunSummary
from remit.ports.cancel import outlast

T = TypeVar("T")
Job = tuple[Batch | Callable[[], Any] | None, "asyncio.Future[Any]"]

APPLICATION_ID = 0x52454D54
LOCK_SECONDS = 10
MIGRATIONS: list[list[str]] = [
    [
        """CREATE TABLE entries (
            case_id TEXT NOT NULL, seq INTEGER NOT NULL, at INTEGER NOT NULL, run_id TEXT NOT NULL,
            kind TEXT NOT NULL, format INTEGER NOT NULL, digest BLOB NOT NULL, hash BLOB NOT NULL,
            salt BLOB, body BLOB, UNIQUE (case_id, seq))""",
        "CREATE TABLE keys (key TEXT PRIMARY KEY, case_id TEXT NOT NULL) WITHOUT ROWID",
        """CREATE TABLE runs (
            run_id TEXT NOT NULL UNIQUE, case_id TEXT NOT NULL, status TEXT NOT NULL,
            started_at INTEGER NOT NULL, summary BLOB NOT NULL)""",
        "CREATE INDEX runs_by_status ON runs (status, started_at)",
    ]
]
"""Item N takes the file from version N to N + 1. Add to the list, and never change it."""

_decode_summary = msgspec.json.Decoder(RunSummary).decode


class SQLiteJournal:
    """One thread does all the work, so the event loop never waits for the disk.

    Batches that arrive while it is busy share its next transaction, and so one sync.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        suffixes = ("", "-wal", "-shm", "-journal", "-owners")
        self.guards = [Guard.file(Path(f"{self.path}{suffix}")) for suffix in suffixes]
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._open: tuple[sqlite3.Connection, Owners] | None = None
        self._synced = True

    def append(self, batch: Batch) -> Awaitable[None]:
        return self._submit(batch)

    async def read(self, case_id: str, after: int = 0) -> Sequence[Entry]:
        query = "SELECT * FROM entries WHERE case_id = ? AND seq > ? ORDER BY seq"
        return await self._do(
            lambda: [Entry(*row) for row in self._db.execute(query, (case_id, after))]
        )

    async def find(self, key: str) -> str | None:
        return await self._do(lambda: self._holder(key))

    async def runs(
        self,
        *,
        statuses: Collection[Status | None] | None = None,
        case_id: str | None = None,
        limit: int | None = None,
    ) -> Sequence[RunSummary]:
        terms, values = ["1"], list[object]()
        if statuses is not None:
            terms.append(f"status IN ({', '.join('?' * len(statuses))})")
            values += [status or "" for status in statuses]
        if case_id is not None:
            terms.append("case_id = ?")
            values.append(case_id)
        query = f"SELECT summary FROM runs WHERE {' AND '.join(terms)} ORDER BY rowid DESC LIMIT ?"
        values.append(-1 if limit is None else limit)
        return await self._do(
            lambda: [_decode_summary(row) for (row,) in self._db.execute(query, values)]
        )

    async def acquire(self) -> str:
        return await self._do(lambda: self._opened()[1].acquire())

    async def release(self, owner: str) -> None:
        with suppress(JournalError):
            await self._do(lambda: self._opened()[1].release(owner))

    async def presence(self, owner: str) -> Presence:
        return await self._do(lambda: self._opened()[1].presence(owner))

    async def aclose(self) -> None:
        if (thread := self._thread) is not None:
            await outlast(self._submit(None))
            thread.join()
            self._thread = None

    async def _do(self, work: Callable[[], T]) -> T:
        result: T = await self._submit(work)
        return result

    def _submit(self, work: Batch | Callable[[], Any] | None) -> "asyncio.Future[Any]":
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="remit-journal", daemon=True)
            self._thread.start()
        future = asyncio.get_running_loop().create_future()
        self._jobs.put((work, future))
        return future

    # All that follows runs on the journal's own thread.

    def _serve(self) -> None:
        while True:
            jobs = [self._jobs.get()]
            while not self._jobs.empty():
                jobs.append(self._jobs.get())
            if writes := [(work, future) for work, future in jobs if isinstance(work, Batch)]:
                results = self._attempt(self._write, [batch for batch, _ in writes])
                results = results if isinstance(results, list) else [results] * len(writes)
                _deliver([future for _, future in writes], results)
            if others := [(work, future) for work, future in jobs if callable(work)]:
                _deliver(
                    [future for _, future in others], [self._attempt(work) for work, _ in others]
                )
            if closers := [future for work, future in jobs if work is None]:
                self._attempt(self._close)
                return _deliver(closers, [None] * len(closers))

    def _attempt(self, work: Callable[..., T], *args: object) -> T | Exception:
        try:
            return work(*args)
        except JournalError as error:
            return error
        except Exception as error:
            hint = _HINTS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "")
            return JournalError(f"The journal {self.path} cannot be used: {error}. {hint}".strip())

    @property
    def _db(self) -> sqlite3.Connection:
        return self._opened()[0]

    def _opened(self) -> tuple[sqlite3.Connection, Owners]:
        if self._open is None:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):  # SQLite gives its side files the same mode.
                self.path.touch(0o600, exist_ok=False)
            db = sqlite3.connect(self.path, timeout=LOCK_SECONDS, isolation_level=None)
            try:
                self._prepare(db)
                self._open = db, Owners(self.path.with_name(f"{self.path.name}-owners"))
            except BaseException:
                db.close()
                raise
        return self._open

    def _prepare(self, db: sqlite3.Connection) -> None:
        behind = self._version(db) < len(MIGRATIONS)
        deadline = time.monotonic() + LOCK_SECONDS
        while True:
            try:
                db.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                # SQLite does not wait for this lock when two processes start at once.
                if (
                    error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY
                    or time.monotonic() > deadline
                ):
                    raise
                time.sleep(0.005)
        db.executescript(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON"
        )
        self._synced = True
        if behind:
            with db:
                db.execute("BEGIN IMMEDIATE")
                for migration in MIGRATIONS[self._version(db) :]:
                    for statement in migration:
                        db.execute(statement)
                db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def _version(self, db: sqlite3.Connection) -> int:
        application, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != APPLICATION_ID and tables:
            raise JournalError(
                f"{self.path} is another program's database. Give Remit a file of its own."
            )
        if version > len(MIGRATIONS):
            raise JournalError(
                f"{self.path} was written by a newer release of Remit. Upgrade Remit."
            )
        return int(version)

    def _write(self, batches: list[Batch]) -> list[Exception | None]:
        db = self._db
        if (sync := any(batch.sync for batch in batches)) != self._synced:
            db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._synced = sync
        with db:
            db.execute("BEGIN IMMEDIATE")
            return [self._write_one(db, batch) for batch in batches]

    def _write_one(self, db: sqlite3.Connection, batch: Batch) -> Exception | None:
        """Check before writing, so that a refused batch leaves the shared transaction clean."""
        case_id = batch.entries[0].case_id
        (last,) = db.execute(
            "SELECT max(seq) FROM entries WHERE case_id = ?", (case_id,)
        ).fetchone()
        if (last or 0) != batch.entries[0].seq - 1:
            return Conflict()
        if any(self._holder(key) not in (None, case_id) for key in batch.claims):
            return KeyTaken()
        rows = map(msgspec.structs.astuple, batch.entries)
        db.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        for key in batch.releases:
            db.execute("DELETE FROM keys WHERE key = ? AND case_id = ?", (key, case_id))
        for key in batch.claims:
            db.execute("INSERT OR IGNORE INTO keys VALUES (?, ?)", (key, case_id))
        if run := batch.summary:
            db.execute(
                "INSERT INTO runs VALUES (?, ?, ?, ?, ?) ON CONFLICT (run_id) "
                "DO UPDATE SET status = excluded.status, summary = excluded.summary",
                (
                    run.run_id,
                    case_id,
                    run.status or "",
                    to_micros(run.started_at),
                    msgspec.json.encode(run),
                ),
            )
        return None

    def _holder(self, key: str) -> str | None:
        row = self._db.execute("SELECT case_id FROM keys WHERE key = ?", (key,)).fetchone()
        return str(row[0]) if row else None

    def _close(self) -> None:
        opened, self._open = self._open, None
        for one in opened or ():
            one.close()


_HINTS = {
    sqlite3.SQLITE_BUSY: f"Another program has kept it locked for {LOCK_SECONDS} s.",
    sqlite3.SQLITE_FULL: "Free some space.",
    sqlite3.SQLITE_CORRUPT: "Restore it from a backup.",
    sqlite3.SQLITE_NOTADB: "Check the path, or restore it from a backup.",
}


def _deliver(futures: "list[asyncio.Future[Any]]", results: Sequence[object]) -> None:
    """Wake the event loop once for a whole group."""

    def deliver() -> None:
        for future, result in zip(futures, results, strict=True):
            if future.done():
                continue
            if isinstance(result, Exception):
                future.set_exception(type(result)(*result.args))
            else:
                future.set_result(result)

    with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
        futures[0].get_loop().call_soon_threadsafe(deliver)
