"""The parts of a run that is open, which the loop works with."""

from msgspec import Struct

from remit.core.journal.state import CaseState, RequestState, RunState
from remit.core.limits import Limits
from remit.core.rules.watching import Watch
from remit.engine.children import Children
from remit.engine.definition import Definition
from remit.engine.host import Host
from remit.engine.model.meter import Meter
from remit.engine.run.attempt import Attempt
from remit.engine.run.events import Events
from remit.engine.run.interrupts import Interrupts
from remit.engine.run.ownership import Ownership
from remit.engine.services import Services


class Execution(Struct, frozen=True, kw_only=True):
    """It is built whole and built anew after a handoff. Each part keeps its own state."""

    services: Services
    agent: Definition
    """The one that has the run."""
    limits: Limits
    line: tuple[Limits, ...]
    """Those limits, and then its ancestors'."""
    ownership: Ownership
    attempt: Attempt
    interrupts: Interrupts
    events: Events
    meter: Meter
    host: Host
    children: Children
    watch: Watch
    unattended: bool
    """Whether a worker has resumed it, and no person."""
    authorizes: str | None
    """If an outside loop is to perform the run's one request, the id for that effect."""

    @property
    def case(self) -> CaseState:
        return self.ownership.ledger.case

    @property
    def run(self) -> RunState:
        return self.ownership.ledger.case.runs[self.ownership.run_id]

    def request(self, number: int) -> RequestState:
        return self.run.request(number)
