"""Cases as the pages read them: checked against their chain, and never changed once folded."""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence
from datetime import datetime

from remit import Approval, JournalError, Report, UsageError, audit
from remit.audit.cases import no_such_case
from remit.core import chain
from remit.core import records as r
from remit.core.fold import CaseState
from remit.core.results import approval_of, report_of
from remit.core.summaries import key
from remit.ports import CaseIndex, Entry, Journal

LONG_RECORDS = 200
"""A longer case is folded off the event loop, and kept in case it is asked for again."""
KEPT_CASES = 24


class Case:
    """A case's state, with the history that the fold does not keep."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.id, self.entries = entries[0].case_id, entries
        self.state = CaseState(self.id)
        self.records: list[tuple[r.Record, str, datetime]] = []
        self.approvals: dict[str, Approval] = {}
        """Also those that were replaced."""
        self.decisions: dict[str, list[tuple[r.ApprovalDecided, datetime]]] = {}
        self.ended: dict[str, datetime] = {}
        """When each effect had its outcome."""
        self.damage: str | None = None
        """Why it cannot be read. Then nothing in it is shown, since nothing can be trusted."""
        self.verified: tuple[Sequence[CaseIndex], audit.Verification] | None = None
        self._reports: dict[str, Report] = {}
        try:
            self.records = chain.unseal(entries)
        except JournalError as error:
            self.damage = str(error)
        for record, run_id, at in self.records:
            self.state.apply(record, run_id, at)
            if isinstance(record, r.ApprovalAsked | r.ApprovalDecided):
                approval = approval_of(self.state, self.state.approvals[record.id])
                assert approval is not None
                self.approvals[record.id] = approval
            if isinstance(record, r.ApprovalDecided):
                self.decisions.setdefault(record.id, []).append((record, at))
            elif isinstance(record, r.Outcome):
                self.ended[record.effect_id] = at

    def report(self, run_id: str) -> Report:
        if run_id not in self._reports:
            self._reports[run_id] = report_of(self.state, self.state.runs[run_id])
        return self._reports[run_id]

    def root(self, run_id: str) -> Report:
        """Return the run that carries this one on: itself, unless it is a child."""
        return self.report(self.state.runs[run_id].lineage[-1].run_id)


class Cases:
    """Every load reads all of a case, so a record that was altered since the last one shows."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._kept: OrderedDict[str, Case] = OrderedDict()

    async def load(self, case_id: str) -> Case:
        if not (entries := await self._journal.read(case_id)):
            raise no_such_case(case_id)
        return await self.fold(entries)

    async def fold(self, entries: Sequence[Entry]) -> Case:
        if len(entries) <= LONG_RECORDS:
            return Case(entries)
        case = self._kept.pop(case_id := entries[0].case_id, None)
        if case is None or case.entries != entries:
            case = await asyncio.to_thread(Case, entries)
        self._kept[case_id] = case
        if len(self._kept) > KEPT_CASES:
            self._kept.popitem(last=False)
        return case

    async def holding(self, kind: str, name: str) -> Case:
        """Return the case of a run, an approval or an effect in doubt."""
        if (case_id := await self._journal.find(key(kind, name))) is None:
            raise UsageError(f'This journal has no {kind} "{name}". Check the id and the journal.')
        return await self.load(case_id)

    async def verify(self, case: Case) -> audit.Verification:
        index = await self._journal.cases(case.id, 1)
        if case.verified is None or case.verified[0] != index:
            case.verified = index, await audit.verify(self._journal, case=case.id)
        return case.verified[1]
