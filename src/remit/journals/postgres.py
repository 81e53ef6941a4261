"""A journal in PostgreSQL, which many machines can share.

It has three connections, however many runs there are: one writes, one reads, and one holds a
session advisory lock for each owner. The server frees those locks when that connection closes.
"""

import asyncio
import os
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from hashlib import sha256
from importlib.resources import files
from typing import Any, TypeVar

import msgspec
from msgspec.structs import astuple

from remit.core.errors import JournalError, UsageError, missing_extra
from remit.journals.tables import WAIT_SECONDS, Row, Select, Tables, run_row, spend_rows
from remit.journals.worker import Connection, Unavailable, Worker
from remit.ports import Batch, Conflict, KeyTaken, Presence

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
except ImportError:
    raise missing_extra("postgres", "A PostgreSQL journal") from None

T = TypeVar("T")
Database = psycopg.Connection[tuple[Any, ...]]

MIGRATIONS = ["postgres_1.sql"]
"""Item N takes the schema from version N to N + 1. Add to the list, and never change it."""
GRACE_SECONDS = 1.0
"""After an outage, how long other processes get to take their locks again."""

# Each end notices within about 20 s that the other's machine is gone. The URL can override these.
_DEFAULTS = {
    "fallback_application_name": "remit",
    "connect_timeout": 10,
    "keepalives_idle": 5,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}
_SESSION = """
    SET search_path = remit;
    SET default_transaction_isolation = 'read committed';
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = 20000;
    SET idle_in_transaction_session_timeout = '10s';
    SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""
# Whatever the statistics say, a page of cases must walk the indexes, or each page reads everything.
_SNAPSHOT = """
    SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_hashagg = off; SET LOCAL enable_hashjoin = off;
    SET LOCAL enable_mergejoin = off
"""
_REFUSALS: dict[str, Callable[[], Exception]] = {"conflict": Conflict, "taken": KeyTaken}


class PostgresJournal(Tables):
    """The journal in the schema `remit` of the database at a URL.

    Args:
        create: Whether to make the schema if there is none.
        wait_seconds: How long a server that has answered before may be out of reach.
    """

    _POSITION = "strpos"
    _WITHOUT = "run_id <> ALL (CAST(? AS text[]))"

    def __init__(
        self, url: str, *, create: bool = True, wait_seconds: float = WAIT_SECONDS
    ) -> None:
        self._server = _Server(url, create, wait_seconds)
        self._reader, self._locks = _Link(self._server), _Locks(self._server)
        self._writing = Worker(_Link(self._server))
        self._reading, self._locking = Worker(self._reader), Worker(self._locks)
        self._prefix = os.urandom(8).hex()

    def __repr__(self) -> str:
        return f"PostgresJournal({self._server.name!r})"

    def append(self, batch: Batch) -> Awaitable[None]:
        return self._erase(batch) if batch.erase else self._writing.append(batch)

    async def _erase(self, batch: Batch) -> None:
        await self._writing.append(batch)
        # On a connection of its own, since it can take long.
        worker = Worker(link := _Link(self._server))
        try:
            await worker.call(lambda: link.run(lambda db: db.execute("VACUUM entries, keys, runs")))
        finally:
            await worker.aclose()

    def _array(self, texts: Iterable[str]) -> list[object]:
        return _escaped(list(texts))

    async def _read(self, work: Callable[[Select], T], *, snapshot: bool = False) -> T:
        return await self._reading.call(lambda: self._reader.read(work, snapshot))

    async def acquire(self) -> str:
        owner = f"{self._prefix}.{os.urandom(8).hex()}"
        await self._locking.call(lambda: self._locks.take(owner))
        return owner

    async def release(self, owner: str) -> None:
        self._locks.held.discard(owner)
        released = self._locking.call(lambda: self._locks.free(owner))
        if not self._locks.connected:
            released.cancel()  # The lock went with its connection.
            return
        with suppress(JournalError):
            await released

    async def presence(self, owner: str) -> Presence:
        if owner.startswith(f"{self._prefix}."):
            return "live" if owner in self._locks.held else "dead"
        # It is free again when the statement ends, and two who ask at once do not see each other.
        query = "SELECT pg_try_advisory_xact_lock_shared(?)"
        while (await self._read(lambda select: select(query, [_lock_of(owner)])))[0][0]:
            if time.monotonic() > self._server.recovered + GRACE_SECONDS:
                return "lost"
            await asyncio.sleep(GRACE_SECONDS / 10)
        return "live"

    async def aclose(self) -> None:
        for worker in (self._writing, self._reading, self._locking):
            await worker.aclose()


class _Server:
    """How to reach the database. Only this knows the password."""

    def __init__(self, url: str, create: bool, wait_seconds: float) -> None:
        # With a bare "@" or "/" in a password, the rest of it would be shown as the host's name.
        try:
            if re.search("[@/].*@", url.partition("://")[2], re.DOTALL):
                raise ValueError
            given = conninfo_to_dict(url)
        except (psycopg.Error, ValueError):
            given = None
        if given is None:
            raise UsageError(
                "The journal's URL must be postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with "
                'only the options that libpq knows. Within a part, write "@" as %40, "/" as %2F '
                'and "%" as %25.'
            )
        self._options: dict[str, Any] = _DEFAULTS | given | {"client_encoding": "UTF8"}
        port = f":{given['port']}" if "port" in given else ""
        self.name = f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}"
        self._create, self.wait_seconds = create, wait_seconds
        self.reached = False
        self.recovered = float("-inf")
        """When a connection last came back after it was lost."""

    def connect(self) -> Database:
        db = psycopg.connect(autocommit=True, **self._options)
        try:
            db.execute(_SESSION)
            if self._version(db) < len(MIGRATIONS):
                self._migrate(db)
        except BaseException:
            db.close()
            raise
        self.reached = True
        return db

    def _version(self, db: Database) -> int:
        query = "SELECT 1 FROM pg_tables WHERE schemaname = 'remit' AND tablename = 'version'"
        if db.execute(query).fetchone() is None:
            if self.reached or not self._create:
                raise JournalError(f"There is no journal in {self.name}. Check the URL.")
            return 0
        [(version,)] = db.execute("SELECT number FROM remit.version")
        if version > len(MIGRATIONS):
            raise JournalError(
                f"{self.name} was written by a newer release of Remit. Upgrade Remit."
            )
        return int(version)

    def _migrate(self, db: Database) -> None:
        if (encoding := db.info.parameter_status("server_encoding")) != "UTF8":
            raise JournalError(f"{self.name} is in {encoding}. Create a database in UTF8.")
        with db.transaction():
            db.execute("SELECT pg_advisory_xact_lock(hashtext('remit'), 0)")
            # IF NOT EXISTS would ask for the right to create it, even where it is there.
            if not db.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'remit'").fetchone():
                db.execute("CREATE SCHEMA remit")
            for name in MIGRATIONS[self._version(db) :]:
                db.execute(files("remit.journals").joinpath(name).read_bytes())
            db.execute("UPDATE version SET number = %s", [len(MIGRATIONS)])

    def describe(self, error: Exception) -> str:
        # The server's detail lines can quote a row.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        return f"The journal {self.name} cannot be used: {cause}."


class _Link(Connection):
    """One connection, which is made again when it is lost."""

    def __init__(self, server: _Server) -> None:
        self._server = server
        self._db: Database | None = None
        self._lost = False

    @property
    def connected(self) -> bool:
        return self._db is not None

    def run(self, work: Callable[[Database], T], *, wait: bool = True) -> T:
        """Do work that is safe to do twice, again on a new connection if this one fails."""
        deadline = None
        while True:
            try:
                if self._db is None:
                    self._db = self._connect()
                    if self._lost:
                        self._server.recovered, self._lost = time.monotonic(), False
                return work(self._db)
            except psycopg.Error as error:
                if self._db is not None and not self._db.closed:
                    raise
                if self._db is None and not isinstance(error, psycopg.OperationalError):
                    raise
                self.disconnect()
                self._lost, reached = self._server.reached, self._server.reached
                deadline = deadline or time.monotonic() + self._server.wait_seconds
                if not (wait and reached) or time.monotonic() > deadline:
                    advice = "Check the URL, and that the server is running."
                    raise Unavailable(f"{self._server.describe(error)} {advice}") from None
                time.sleep(0.1)

    def read(self, work: Callable[[Select], T], snapshot: bool) -> T:
        def read(db: Database) -> T:
            def select(query: str, values: Sequence[object]) -> Sequence[Row]:
                text = query.replace("?", "%s").encode()
                # A prepared plan is made for any values at all, and can be a scan.
                rows = db.execute(text, _escaped(values), prepare=False, binary=True).fetchall()
                return _unescaped(rows)

            with db.transaction() if snapshot else nullcontext():
                if snapshot:
                    db.execute(_SNAPSHOT)
                return work(select)

        return self.run(read)

    def write(self, batches: Sequence[Batch]) -> list[Exception | None]:
        """One statement does it all, so a process that is paused holds no lock on any case.

        Every commit is synced: a server can crash alone, and its clients would outlive the loss.
        """
        group = msgspec.json.encode([_sendable(batch) for batch in batches]).decode()
        rows = self.run(lambda db: db.execute("SELECT append(%s::jsonb)", [group]).fetchall())
        return [_REFUSALS[answer]() if answer else None for (answer,) in rows]

    def explain(self, error: Exception) -> JournalError:
        return JournalError(self._server.describe(error))

    def disconnect(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            db.close()

    def close(self) -> None:
        self.disconnect()

    def _connect(self) -> Database:
        return self._server.connect()


class _Locks(_Link):
    """The connection that holds the owners' locks. A new one takes them all again."""

    def __init__(self, server: _Server) -> None:
        super().__init__(server)
        self.held: set[str] = set()
        self.idle = self._keep
        self._backend: Row = (0, None)

    def take(self, owner: str) -> None:
        self.run(lambda db: db.execute("SELECT pg_advisory_lock(%s)", [_lock_of(owner)]))
        self.held.add(owner)

    def free(self, owner: str) -> None:
        try:
            if self._db is not None:
                self._db.execute("SELECT pg_advisory_unlock(%s)", [_lock_of(owner)])
        except psycopg.Error:
            self.disconnect()

    def close(self) -> None:
        # The server would free them too, but only some time after this has returned.
        if self._db is not None:
            with suppress(psycopg.Error):
                self._db.execute("SELECT pg_advisory_unlock_all()")
        self.held.clear()
        self.disconnect()

    def _keep(self) -> None:
        if self.held:
            self.run(lambda db: db.execute("SELECT"), wait=False)

    def _connect(self) -> Database:
        db = super()._connect()
        try:
            # If only the network failed, the server still has the old session and its locks.
            db.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE pid = %s AND backend_start = %s",
                self._backend,
            )
            [self._backend] = db.execute(
                "SELECT pid, backend_start FROM pg_stat_get_activity(pg_backend_pid())"
            )
            locks = [_lock_of(owner) for owner in self.held.copy()]
            db.execute("SELECT pg_advisory_lock(unnest(%s::bigint[]))", [locks])
        except BaseException:
            db.close()
            raise
        return db


def _lock_of(owner: str) -> int:
    return int.from_bytes(sha256(owner.encode()).digest()[:8], signed=True)


def _sendable(batch: Batch) -> dict[str, object]:
    run = batch.summary
    return {
        "entries": [_escaped(astuple(entry)) for entry in batch.entries],
        "claims": _escaped(batch.claims),
        "releases": _escaped(batch.releases),
        "erase": batch.erase,
    } | ({"run": _escaped(run_row(run)), "spend": [*map(_escaped, spend_rows(run))]} if run else {})


# PostgreSQL's text cannot hold NUL. This spelling of it keeps the order of any two texts.


def _escaped(row: Row) -> list[object]:
    return [
        value.replace("\1", "\1\2").replace("\0", "\1\1") if type(value) is str else value
        for value in row
    ]


def _unescaped(rows: Sequence[Row]) -> Sequence[Row]:
    if "\1" not in "".join([value for row in rows for value in row if type(value) is str]):
        return rows
    return [
        [v.replace("\1\1", "\0").replace("\1\2", "\1") if type(v) is str else v for v in row]
        for row in rows
    ]
