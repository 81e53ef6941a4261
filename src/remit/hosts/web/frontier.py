"""What stands behind a case's actions, beside what its rules say of them."""

from remit.core.journal.state import RequestState
from remit.hosts.web.cases import Case


def spenders(case: Case, action: str) -> list[RequestState]:
    """Return the case's requests for an action that hold a `once` key."""
    return [
        one
        for one in case.state.effects.values()
        if one.proposal.action == action
        and one.intent
        and one.intent.once
        and not (one.receipt and one.receipt.status == "refused")
    ]
