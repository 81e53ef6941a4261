"""Reading one case, or all of them a few at a time."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TypeVar

from remit.core import chain
from remit.core.errors import UsageError
from remit.core.fold import CaseState
from remit.ports import CaseIndex, Entry, Journal

T = TypeVar("T")

PAGE_CASES = 500
LONG_RECORDS = 200
AHEAD_RECORDS = 200
"""Short cases are read together, up to about this many records."""


async def load_case(journal: Journal, case_id: str) -> CaseState:
    """Check a case's chain and fold its records. Raises `JournalError` if it is damaged."""
    if not (entries := await journal.read(case_id)):
        raise no_such_case(case_id)
    return await unblocking(fold, entries)


async def unblocking(work: Callable[[Sequence[Entry]], T], entries: Sequence[Entry]) -> T:
    """Do work on a case's entries, off the event loop if they are many."""
    if len(entries) <= LONG_RECORDS:
        return work(entries)
    return await asyncio.to_thread(work, entries)


def fold(entries: Sequence[Entry]) -> CaseState:
    case = CaseState(entries[0].case_id)
    for record, run_id, at in chain.unseal(entries):
        case.apply(record, run_id, at)
    return case


def no_such_case(case_id: str) -> UsageError:
    return UsageError(f'This journal has no case "{case_id}". Check the id and the journal.')


async def indexes(journal: Journal, case_id: str | None) -> AsyncIterator[CaseIndex]:
    """Yield every case in order, or the one that is named if it exists."""
    if case_id is not None:
        for index in await journal.cases(case_id, 1):
            if index.case_id == case_id:
                yield index
        return
    start = ""
    while page := await journal.cases(start, PAGE_CASES):
        for index in page:
            yield index
        start = page[-1].case_id + "\0"  # The first text that sorts after it.


async def contents(
    journal: Journal, case_id: str | None
) -> AsyncIterator[tuple[CaseIndex, Sequence[Entry]]]:
    """Yield `indexes` with their entries, which may go on past the index if the case is in use."""

    async def read(group: list[CaseIndex]) -> list[tuple[CaseIndex, Sequence[Entry]]]:
        entries = await asyncio.gather(*(journal.read(index.case_id) for index in group))
        return list(zip(group, entries, strict=True))

    group, records = list[CaseIndex](), 0
    async for index in indexes(journal, case_id):
        group.append(index)
        if (records := records + max(index.seq, 1)) >= AHEAD_RECORDS:
            for one in await read(group):
                yield one
            group, records = [], 0
    for one in await read(group):
        yield one
