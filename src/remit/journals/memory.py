"""A journal that lasts as long as its object."""

import asyncio
from bisect import bisect_left, insort
from collections.abc import Awaitable, Collection, Iterator, Sequence
from heapq import nsmallest
from itertools import count, dropwhile, islice
from typing import Unpack

from msgspec.structs import replace

from remit.core.journal.summaries import GroupSpend, RunSummary, SpendQuery, group_spend
from remit.journals.cursors import number_of
from remit.ports import (
    Batch,
    CaseIndex,
    Ceiling,
    Change,
    Conflict,
    Draw,
    Entry,
    KeyTaken,
    Mark,
    Presence,
    RunQuery,
)


class _Pool:
    """The draws on one pool, with a running total of those later than `_since`."""

    def __init__(self, at: int, case_id: str) -> None:
        self.at, self.case_id = at, case_id
        """Of its latest draw."""
        self.draws: dict[str, Draw] = {}
        self._times: list[tuple[int, str]] = []
        self._since = self._total = 0

    def total_since(self, since: int) -> int:
        first, end = (bisect_left(self._times, (at + 1,)) for at in sorted((self._since, since)))
        between = sum(self.draws[name].amount for _, name in self._times[first:end])
        self._total += between if since < self._since else -between
        self._since = since
        return self._total

    def put(self, draw: Draw) -> None:
        if stored := self.draws.pop(draw.id, None):
            draw = replace(stored, amount=draw.amount)
            del self._times[bisect_left(self._times, (draw.at, draw.id))]
        if draw.amount:
            self.draws[draw.id] = draw
            insort(self._times, (draw.at, draw.id))
        if draw.at > self._since:
            self._total += draw.amount - (stored.amount if stored else 0)


class MemoryJournal:
    def __init__(self) -> None:
        self._cases: dict[str, list[Entry]] = {}
        self._keys: dict[str, str] = {}
        self._claimed: dict[str, set[str]] = {}
        self._runs: dict[str, RunSummary] = {}
        self._marks: dict[str, dict[str, set[str]]] = {}
        """The cases that made each mark, by topic and text."""
        self._marked: dict[str, set[Mark]] = {}
        self._pools: dict[str, _Pool] = {}
        self._drawers: dict[tuple[str, str], str] = {}
        """The case of each draw, by pool and id."""
        self._changes: dict[int, Change] = {}
        self._changed: dict[str, list[int]] = {}
        """The numbers of each case's changes."""
        self._last_change = 0
        self._bookmarks: dict[str, str] = {}
        self._owners: set[str] = set()
        self._numbers = count(1)

    def append(self, batch: Batch) -> Awaitable[None]:
        # A finished future, because a coroutine would cost each commit a task.
        done: asyncio.Future[None] = asyncio.Future()
        case_id = (first := batch.entries[0]).case_id
        stored = self._cases.get(case_id, ())
        if len(stored) != first.seq - 1 or (stored and stored[-1].hash != batch.previous):
            done.set_exception(Conflict())
        elif self._taken(case_id, batch):
            done.set_exception(KeyTaken())
        else:
            self._write(case_id, batch)
            done.set_result(None)
        return done

    def _taken(self, case_id: str, batch: Batch) -> bool:
        premises = batch.premises
        for key in (*batch.claims, *premises.free):
            if self._keys.get(key, case_id) != case_id:
                return True
        for topic, known in premises.marks.items():
            if topic in self._marks and self._marks[topic].keys() - known:
                return True
        for ceiling in premises.ceilings:
            if self._total_with(batch.draws, ceiling) > ceiling.most:
                return True
        return False

    def _total_with(self, draws: Sequence[Draw], ceiling: Ceiling) -> int:
        """Return what the ceiling would measure after these draws, which are tried on a copy."""
        pool, copy = self._pools.get(ceiling.pool) or _Pool(0, ""), _Pool(0, "")
        draws = [draw for draw in draws if draw.pool == ceiling.pool]
        for name in pool.draws.keys() & {draw.id for draw in draws}:
            copy.put(pool.draws[name])
        others = pool.total_since(ceiling.since) - copy.total_since(ceiling.since)
        for draw in draws:
            copy.put(draw)
        return others + copy.total_since(ceiling.since)

    def _write(self, case_id: str, batch: Batch) -> None:
        self._cases.setdefault(case_id, []).extend(batch.entries)
        for key in batch.releases:
            if self._keys.get(key) == case_id:
                del self._keys[key]
                self._claimed[case_id].remove(key)
        for key in batch.claims:
            self._keys[key] = case_id
            self._claimed.setdefault(case_id, set()).add(key)
        for mark in batch.unmarks:
            self._unmark(case_id, mark)
        for mark in batch.marks:
            self._marks.setdefault(mark.topic, {}).setdefault(mark.text, set()).add(case_id)
            self._marked.setdefault(case_id, set()).add(mark)
        for draw in batch.draws:
            self._draw(case_id, draw)
        if batch.summary:
            self._runs[batch.summary.run_id] = batch.summary
        if batch.news:
            self._last_change = number = self._last_change + 1
            self._changes[number] = Change(case_id, batch.entries[0].seq, batch.entries[-1].seq)
            self._changed.setdefault(case_id, []).append(number)
        if batch.erase:
            self._cases[case_id] = [
                entry if entry.kind == "Forgotten" else replace(entry, salt=None, body=None)
                for entry in self._cases[case_id]
            ]
            self._runs |= {
                run.run_id: run.erased() for run in self._runs.values() if run.case_id == case_id
            }

    def _unmark(self, case_id: str, mark: Mark) -> None:
        if mark in self._marked.get(case_id, ()):
            self._marked[case_id].remove(mark)
            texts = self._marks[mark.topic]
            texts[mark.text].remove(case_id)
            if not texts[mark.text]:
                del texts[mark.text]

    def _draw(self, case_id: str, draw: Draw) -> None:
        if not draw.amount:
            self._drawers.pop((draw.pool, draw.id), None)
        elif (draw.pool, draw.id) not in self._drawers:
            self._drawers[draw.pool, draw.id] = case_id
            pool = self._pools.setdefault(draw.pool, _Pool(draw.at, case_id))
            if draw.at >= pool.at:
                pool.at, pool.case_id = draw.at, case_id
        if draw.pool in self._pools:
            self._pools[draw.pool].put(draw)

    async def read(self, case_id: str, after: int = 0) -> Sequence[Entry]:
        return self._cases.get(case_id, [])[after:]

    async def read_first(self, case_ids: Sequence[str]) -> Sequence[Sequence[Entry]]:
        return [await self.read(case_ids[0])]

    async def find(self, key: str) -> str | None:
        return self._keys.get(key)

    async def marks(self, topic: str) -> Collection[str]:
        return set(self._marks.get(topic, ()))

    async def drawn(self, pool: str, since: int) -> int:
        return self._pools[pool].total_since(since) if pool in self._pools else 0

    async def pools(self, limit: int, pool: str | None = None) -> Sequence[tuple[str, str]]:
        names = (name for name in self._pools if pool in (None, name))
        latest = nsmallest(limit, names, key=lambda name: (-self._pools[name].at, name))
        return [(name, self._pools[name].case_id) for name in latest]

    async def runs(self, **query: Unpack[RunQuery]) -> Sequence[RunSummary]:
        runs: Iterator[RunSummary] = reversed(self._runs.values())
        if (before := query.get("before")) is not None:
            runs = islice(dropwhile(lambda run: run.run_id != before, runs), 1, None)
        statuses, text = query.get("statuses"), query.get("text")
        context = (query.get("context") or {}).items()
        matching = (
            run
            for run in runs
            if (statuses is None or run.status in statuses)
            and query.get("case_id") in (None, run.case_id)
            and query.get("agent") in (None, run.agent)
            and query.get("principal") in (None, run.principal)
            and (run.parent is None or query.get("children", True))
            and context <= run.context.items()
            and (not text or run.matches(text) or (not run.status and query.get("unstopped_match")))
        )
        return list(islice(matching, query.get("limit")))

    async def spend(self, query: SpendQuery) -> Sequence[GroupSpend]:
        return group_spend(self._runs.values(), query)

    async def cases(self, start: str, limit: int) -> Sequence[CaseIndex]:
        names = nsmallest(limit, (name for name in self._cases if name >= start))
        runs: dict[str, list[RunSummary]] = {name: [] for name in names}
        for run in reversed(self._runs.values()):
            if run.case_id in runs:
                runs[run.case_id].append(run)
        draws: dict[str, list[Draw]] = {name: [] for name in names}
        for (pool, draw_id), case_id in self._drawers.items():
            if case_id in draws:
                draws[case_id].append(self._pools[pool].draws[draw_id])
        return [
            CaseIndex(
                name,
                self._cases[name][-1].seq,
                self._cases[name][-1].hash,
                frozenset(self._claimed.get(name, ())),
                tuple(runs[name]),
                frozenset(self._marked.get(name, ())),
                frozenset(draws[name]),
            )
            for name in names
        ]

    async def changes(self, cursor: str | None, limit: int) -> tuple[Sequence[Change], str]:
        last = self._last_change
        after = last if cursor is None else number_of(cursor, last)
        page = list(islice(filter(self._changes.get, range(after + 1, last + 1)), limit))
        reached = last if len(page) < limit else max(page, default=after)
        return [self._changes[number] for number in page], str(reached)

    async def bookmark(self, name: str) -> str | None:
        return self._bookmarks.get(name)

    async def set_bookmark(self, name: str, cursor: str) -> None:
        self._bookmarks[name] = cursor

    def discard(self, case_id: str) -> None:
        """Let go of a case and its runs. Its `once` keys, marks and draws still hold."""
        for entry in self._cases.pop(case_id, ()):
            self._runs.pop(entry.run_id, None)
        for number in self._changed.pop(case_id, ()):
            del self._changes[number]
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
        self._owners.clear()
