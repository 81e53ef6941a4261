"""Checking a journal: each chain, and the keys and run rows that lie outside the chains."""

from collections.abc import Iterable, Sequence
from functools import partial

from remit.audit.cases import contents, no_such_case
from remit.audit.findings import Fault, Findings, Verification
from remit.audit.head import Head
from remit.core import chain
from remit.core.errors import JournalError, describe
from remit.core.fold import CaseState
from remit.core.records import Forgotten
from remit.core.summaries import Index, RunSummary
from remit.ports import CaseIndex, Entry, Journal


async def verify(
    journal: Journal, *, case: str | None = None, heads: Iterable[Head] = ()
) -> Verification:
    """Check every case, or one. The journal may be in use meanwhile.

    Without `heads`, a case that was cut short, or rewritten or deleted whole, can pass.
    """
    findings = Findings(head for head in heads if case in (None, head.case_id))
    async for index, entries in contents(journal, case):
        findings.check(index.case_id, entries, partial(_index_fault, index, entries))
    result = findings.result()
    if case is not None and result.ok and not result.cases:
        raise no_such_case(case)
    return result


def _index_fault(index: CaseIndex, entries: Sequence[Entry]) -> Fault | None:
    if not entries:
        return Fault(index.case_id, 1, "is missing, though keys or run rows name the case")
    if any(entry.kind == "Forgotten" for entry in entries[index.seq :]):
        return None  # It was forgotten a moment ago, so there is nothing to compare with.
    try:
        keys, rows = derive(entries[: index.seq])
    except chain.Damaged as damage:
        return Fault(index.case_id, damage.seq, damage.problem)
    problems = [f'the key "{key}" is missing, or another case\'s' for key in keys - index.keys]
    problems += [f'it holds the key "{key}", which no record claims' for key in index.keys - keys]
    stored = {row.run_id: row for row in index.runs}
    for run_id in rows.keys() | stored.keys():
        if (row := stored.get(run_id)) is None:
            problems.append(f'the row of the run "{run_id}" is missing')
        elif run_id not in rows or row != (rows[run_id] or row.erased()):
            problems.append(f'the row of the run "{run_id}" does not match the records')
    return Fault(index.case_id, None, min(problems)) if problems else None


def derive(entries: Sequence[Entry]) -> tuple[set[str], dict[str, RunSummary | None]]:
    """Return the keys and run rows that a sound chain implies. A forgotten run's row is `None`."""
    keys: set[str] = set()
    rows: dict[str, RunSummary | None] = {}
    case = CaseState(entries[0].case_id) if entries else CaseState("")
    for entry in entries:
        try:
            if (record := chain.open_entry(entry)) is None:
                rows |= {entry.run_id: None} if entry.kind == "Started" else {}
                continue
            index, at = Index(), chain.from_micros(entry.at)
            index.add(case, record, entry.run_id, at)
            case.apply(record, entry.run_id, at)
        except (JournalError, LookupError, AssertionError, OverflowError) as error:
            problem = f"cannot be applied ({describe(error).rstrip('.')})"
            raise chain.Damaged(entry.case_id, entry.seq, problem) from None
        if isinstance(record, Forgotten):
            keys = set(record.keys)
        keys.difference_update(index.releases)
        keys.update(index.claims)
        if index.summary:
            rows[entry.run_id] = index.summary
    return keys, rows
