"""What the runs of one open runtime share."""

from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

from remit.core.checks import check_name
from remit.core.errors import UsageError
from remit.core.journal.chain import Unreadable
from remit.core.journal.fold import fold
from remit.core.journal.index import key
from remit.core.journal.records import implicit_case
from remit.engine.cancellations import Cancellations
from remit.engine.halts import Halts
from remit.engine.ledger import Ledger
from remit.engine.shelf import Shelf
from remit.ports import Authority, Clock, Guard, Ids, Journal, Rates, Resources, Tracer


class Services:
    longest_arrival: float = 60
    """The most seconds that a write in doubt is given to arrive, before "not found" is believed."""

    def __init__(
        self,
        journal: Journal,
        rates: Rates | None,
        authority: Authority | None,
        clock: Clock,
        ids: Ids,
        guards: Sequence[Guard],
        tracer: Tracer | None,
        shelf: Shelf,
    ) -> None:
        self.journal = journal
        self.rates = rates
        self.authority = authority
        self.clock = clock
        self.ids = ids
        self.guards = guards
        self.tracer = tracer
        self.resources = Resources()
        self.halts = Halts(journal)
        self.cancellations = Cancellations(journal)
        self._ledgers: WeakValueDictionary[str, Ledger] = WeakValueDictionary()
        self._shelf = shelf

    def ledger(self, case_id: str) -> Ledger:
        """Return a case's ledger, which may be behind its journal."""
        if (ledger := self._ledgers.get(case_id)) is None:
            ledger = Ledger(case_id, self.journal, self.clock, self._shelf.get(case_id))
            self._ledgers[case_id] = ledger
        return ledger

    async def current(self, case_id: str) -> Ledger:
        """Return a case's ledger, up to date."""
        await (ledger := self.ledger(case_id)).refresh()
        self.keep(ledger)
        return ledger

    def keep(self, ledger: Ledger) -> None:
        """Keep a case folded, unless it was for one run alone and that has ended."""
        case = ledger.case
        if (run := case.latest) is None or (
            case.case_id == implicit_case(run.run_id)
            and not (run.unfinished or run.started.session)
        ):
            self._shelf.drop(case.case_id)
        else:
            self._shelf.put(ledger)

    async def ledger_of(self, kind: str, name: str) -> Ledger:
        """Return the up-to-date ledger of the case that holds a run, approval or effect."""
        check_name(f"A {kind} id", name)
        if (case_id := await case_of(self.journal, kind, name)) is None:
            what = "effect in doubt" if kind == "effect" else kind
            advice = "Check the id and the journal."
            if kind != "run" and await self.journal.find(key("run", name)):
                advice = f"That is a run: use the {kind} id that `remit show {name}` gives."
            raise UsageError(f'This journal has no {what} "{name}". {advice}')
        case = (ledger := await self.current(case_id)).case
        if name not in case.runs and name not in case.approvals and name not in case.effects:
            raise UsageError(f'The {kind} "{name}" was on case "{case_id}", which was forgotten.')
        return ledger


async def case_of(journal: Journal, kind: str, name: str) -> str | None:
    """Return the case that holds a run, an approval or a write in doubt."""
    if (case_id := await journal.find(key(kind, name))) or kind != "effect":
        return case_id
    # A write gets its key with its first receipt, which a crash or a full disk can prevent.
    for case_id in {row.case_id for row in await journal.runs(statuses=[None])}:
        with suppress(Unreadable):
            writing = fold(entries).writing if (entries := await journal.read(case_id)) else None
            if writing and writing.intent and writing.intent.effect_id == name:
                return case_id
    return None
