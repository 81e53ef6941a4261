"""The queries that SQLite and PostgreSQL share. docs/format.md describes the tables."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import date
from functools import partial
from typing import ClassVar, TypeVar, Unpack

from remit.core.journal.searching import terms_of
from remit.core.journal.summaries import CONTEXT, GroupSpend, RunSummary, SpendQuery
from remit.core.usage import figures
from remit.journals.columns import COUNTS, NO_LIMIT, Select, context_text, select_runs
from remit.journals.cursors import number_of
from remit.journals.indexes import case_indexes
from remit.ports import CaseIndex, Change, Entry, RunQuery

T = TypeVar("T")

WAIT_SECONDS = 30.0
"""How long storage may stay locked or out of reach before that is an error."""
READ_BYTES = 2**22
ENTRY_BYTES = 2**10
"""About what an entry takes in memory while it is read, apart from its body."""
SET_BOOKMARK = (
    "INSERT INTO bookmarks VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET cursor = excluded.cursor"
)

_COLUMNS = {"run": "run_id", "case": "case_id"} | {
    name: name for name in ("agent", "model", "day", "principal")
}
_ENTRIES = "SELECT * FROM entries WHERE case_id = ? AND seq > ? ORDER BY seq"
# Each step jumps to the next digest, past all the other cases that made the same mark.
_MARKED = """
    WITH RECURSIVE found (digest) AS (
        SELECT min(digest) FROM marks WHERE topic = ?
        UNION ALL
        SELECT (SELECT min(digest) FROM marks WHERE topic = ? AND digest > found.digest)
        FROM found WHERE found.digest IS NOT NULL)
    SELECT (SELECT text FROM marks WHERE topic = ? AND digest = found.digest
            ORDER BY case_id LIMIT 1)
    FROM found WHERE found.digest IS NOT NULL
"""


class Tables(ABC):
    """The reading half of a journal in a SQL database."""

    _POSITION: ClassVar[str]
    """The function that gives the place of its second argument in its first, or 0."""
    _LINE_AFTER: ClassVar[str]
    """The rest of the line of `context` that follows a text, or "". Each "?" is that text."""
    _WITHOUT: ClassVar[str]
    """The condition that `run_id` is not in what `_array` returns."""

    @abstractmethod
    def _array(self, texts: Iterable[str]) -> object:
        """Return any number of texts as one parameter."""

    @abstractmethod
    async def _read(self, work: Callable[[Select], T], *, snapshot: bool = False) -> T:
        """Run queries off the event loop.

        With `snapshot`, they all see the same moment, and walk indexes whatever the statistics say.
        """

    @abstractmethod
    def _settled(self, select: Select, last: int) -> int:
        """Return how far the changes up to a committed one are free of holes that may yet fill."""

    async def read(self, case_id: str, after: int = 0) -> Sequence[Entry]:
        return await self._read(lambda select: _entries(select, case_id, after))

    async def read_first(self, case_ids: Sequence[str]) -> Sequence[Sequence[Entry]]:
        return await self._read(lambda select: first_cases(select, case_ids), snapshot=True)

    async def find(self, key: str) -> str | None:
        query = "SELECT case_id FROM keys WHERE key = ?"
        rows = await self._read(lambda select: select(query, (key,)))
        return str(rows[0][0]) if rows else None

    async def marks(self, topic: str) -> Collection[str]:
        return await self._read(lambda select: marked(select, topic))

    async def drawn(self, pool: str, since: int) -> int:
        return await self._read(lambda select: total_since(select, pool, since), snapshot=True)

    async def pools(self, limit: int, pool: str | None = None) -> Sequence[tuple[str, str]]:
        where, values = _where({"pool = ?": pool})
        query = f"SELECT pool, case_id FROM pools WHERE {where} ORDER BY at DESC, pool LIMIT ?"
        rows = await self._read(lambda select: select(query, (*values, limit)))
        return [(name, case_id) for name, case_id in rows]

    async def runs(self, **query: Unpack[RunQuery]) -> Sequence[RunSummary]:
        terms: dict[str, object] = {
            "case_id = ?": query.get("case_id"),
            "agent = ?": query.get("agent"),
            "principal = ?": query.get("principal"),
            "number < (SELECT number FROM runs WHERE run_id = ?)": query.get("before"),
        }
        where, values = self._where_context(terms, query.get("context") or {})
        for term in terms_of(query.get("text") or ""):
            where += f" AND ({self._POSITION}(words, ?) + {self._POSITION}(request_words, ?) > 0"
            where += " OR status = '')" if query.get("unstopped_match") else ")"
            values += [term, term]
        where += "" if query.get("children", True) else " AND parent IS NULL"
        limit = query.get("limit")
        if (wanted := query.get("statuses")) is not None:
            statuses = {str(status or "") for status in wanted}
            if limit is not None and len(statuses) > 1 and query.get("case_id") is None:
                page = partial(_page_of_statuses, where, values, statuses, limit)
                return await self._read(page, snapshot=True)
            where += f" AND {_among('status', statuses)}"
            values += statuses
        return await self._read(
            lambda select: select_runs(select, where, values, limit), snapshot=limit is not None
        )

    async def spend(self, query: SpendQuery) -> Sequence[GroupSpend]:
        without = self._array(query.without) if query.without else None
        terms: dict[str, object] = {
            "day >= ?": None if query.since == date.min else query.since.isoformat(),
            "day <= ?": None if query.until == date.max else query.until.isoformat(),
            "agent = ?": query.agent,
            "case_id = ?": query.case_id,
            "principal = ?": query.principal,
            self._WITHOUT: without,
        }
        where, values = self._where_context(terms, query.context)
        keys = [name.removeprefix(CONTEXT) for name in query.by if name not in _COLUMNS]
        joined = keys or query.context or "principal" in query.by or query.principal is not None
        source = "spend JOIN runs USING (run_id, case_id, agent)" if joined else "spend"
        columns = [_COLUMNS.get(name, self._LINE_AFTER) for name in query.by] + list(COUNTS)
        values = [f"\n{key}\t" for key in keys for _ in range(self._LINE_AFTER.count("?"))] + values
        width = len(query.by)
        by = ", ".join(f"group_{n}" for n in range(width))
        after = f"({by}) > ({', '.join('?' * width)})" if query.after else "true"
        sums = ", ".join(f"CAST(sum({name}) AS BIGINT)" for name in COUNTS)
        text = (
            f"WITH spent ({by}, {', '.join(COUNTS)}) AS "
            f"(SELECT {', '.join(columns)} FROM {source} WHERE {where}) "
            f"SELECT {by}, {sums} FROM spent WHERE {after} GROUP BY {by} ORDER BY {by} LIMIT ?"
        )
        values += [*query.after, NO_LIMIT if query.limit is None else query.limit]
        return await self._read(
            lambda select: [
                GroupSpend(group=tuple(row[:width]), **figures(row[width:]))
                for row in select(text, values)
            ]
        )

    def _where_context(
        self, terms: dict[str, object], context: Mapping[str, str]
    ) -> tuple[str, list[object]]:
        where, values = _where(terms)
        for key, value in context.items():
            where += f" AND {self._POSITION}(context, ?) > 0"
            values.append(context_text({key: value}))
        return where, values

    async def cases(self, start: str, limit: int) -> Sequence[CaseIndex]:
        return await self._read(lambda select: case_indexes(select, start, limit), snapshot=True)

    async def changes(self, cursor: str | None, limit: int) -> tuple[Sequence[Change], str]:
        def read(select: Select) -> tuple[Sequence[Change], str]:
            [(last,)] = select("SELECT coalesce(max(number), 0) FROM changes", ())
            if cursor is None:
                return [], str(self._settled(select, last))
            if (after := number_of(cursor, last)) == last:
                return [], str(after)
            query = "SELECT * FROM changes WHERE number > ? AND number <= ? ORDER BY number LIMIT ?"
            rows = select(query, (after, self._settled(select, last), limit))
            return [Change(*row[1:]) for row in rows], str(rows[-1][0] if rows else after)

        number_of(cursor or "", 0)  # The connection would blame a bad cursor on the storage.
        return await self._read(read)

    async def bookmark(self, name: str) -> str | None:
        query = "SELECT cursor FROM bookmarks WHERE name = ?"
        rows = await self._read(lambda select: select(query, (name,)))
        return str(rows[0][0]) if rows else None


def _where(terms: dict[str, object]) -> tuple[str, list[object]]:
    given = {term: value for term, value in terms.items() if value is not None}
    return " AND ".join(given) or "true", list(given.values())


def _among(column: str, values: Collection[object]) -> str:
    return f"{column} IN ({', '.join('?' * len(values)) or 'NULL'})"


def _page_of_statuses(
    where: str, values: Sequence[object], statuses: Iterable[str], limit: int, select: Select
) -> list[RunSummary]:
    """The index is in order only within a status. Asked for several, PostgreSQL may sort it all."""
    query = f"SELECT number FROM runs WHERE {where} AND status = ? ORDER BY number DESC LIMIT ?"
    numbers = (number for one in statuses for (number,) in select(query, (*values, one, limit)))
    latest = ", ".join(map(str, sorted(numbers, reverse=True)[:limit]))
    return select_runs(select, f"number IN ({latest})", ()) if latest else []


def _entries(select: Select, case_id: str, after: int = 0) -> list[Entry]:
    return [Entry(*row) for row in select(_ENTRIES, (case_id, after))]


def marked(select: Select, topic: str) -> set[str]:
    """Return the texts marked under a topic, at a cost that does not grow with the cases."""
    return {text for (text,) in select(_MARKED, (topic, topic, topic))}


def total_since(select: Select, pool: str, since: int) -> int:
    """Return a pool's total, reading only the draws between its stored window and this one."""
    if not (rows := select("SELECT since, total FROM pools WHERE pool = ?", (pool,))):
        return 0
    [(stored, total)] = rows
    query = "SELECT amount FROM draws WHERE pool = ? AND at > ? AND at <= ?"
    # SQLite's own sum would overflow.
    between = sum(amount for (amount,) in select(query, (pool, *sorted((stored, since)))))
    return int(total) + (between if since < stored else -between)


def first_cases(select: Select, case_ids: Sequence[str]) -> list[list[Entry]]:
    """Both databases know a body's length without reading it, so the cases are measured first."""
    sizes = select(
        f"SELECT case_id, count(*) * {ENTRY_BYTES} + coalesce(sum(size), 0) FROM ("
        f"SELECT case_id, length(body) AS size FROM entries WHERE {_among('case_id', case_ids)} "
        "ORDER BY case_id LIMIT ?) AS enough GROUP BY case_id ORDER BY case_id",
        (*case_ids, READ_BYTES // ENTRY_BYTES + 1),
    )
    room = READ_BYTES
    for case_id, size in sizes:
        if (room := room - size) < 0:
            case_ids = case_ids[: case_ids.index(case_id) or 1]
            break
    cases: dict[str, list[Entry]] = {case_id: [] for case_id in case_ids}
    query = f"SELECT * FROM entries WHERE {_among('case_id', case_ids)} ORDER BY case_id, seq"
    for row in select(query, case_ids):
        cases[row[0]].append(Entry(*row))
    return list(cases.values())
