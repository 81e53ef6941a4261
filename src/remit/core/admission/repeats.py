"""Whether a request repeats one that an earlier run of its conversation still has in hand."""

from collections.abc import Iterator
from contextlib import suppress

from remit.core import values
from remit.core.admission.earlier import arguments_of
from remit.core.admission.validation import Valid
from remit.core.admission.verdicts import Refuse
from remit.core.journal.state import CaseState, RequestState, RunState
from remit.core.messages import Proposal
from remit.core.schemas.shapes import parse_object


def repeated(case: CaseState, run: RunState, request: RequestState, valid: Valid) -> Refuse | None:
    """Refuse a second asking, which would put one request before people twice, or do it twice."""
    if not run.root.unheard:
        return None
    name = valid.action.name
    for other in _in_hand(case, run.root):
        matters = valid.action.effect != "read" or other.approval
        if matters and other.proposal.action == name and _same(other, request, valid):
            stands = "has just ended" if other.answer else "already waits"
            return Refuse(f"The same request for {name} {stands}. A notice tells how it ends.")
    return None


def same_proposal(one: Proposal | None, other: Proposal | None) -> bool:
    """Whether two differ at most in the spacing and order of their JSON."""
    if one is None or other is None or one == other:
        return one == other
    with suppress(ValueError):
        first, second = (values.canonical(parse_object(each.arguments)) for each in (one, other))
        return (one.action, first) == (other.action, second)
    return False


def _in_hand(case: CaseState, run: RunState) -> Iterator[RequestState]:
    """Yield the requests of other runs that this one proposed its turn without hearing the end of.

    They may have ended since, while that turn waited for something of its own.
    """
    for request in run.unheard:
        yield request
        if child := case.runs[request.run_id].children.get(request.number):
            below = (one for member in child.tree() for one in member.requests)
            yield from (one for one in below if one.intent or not one.answer)


def _same(other: RequestState, request: RequestState, valid: Valid) -> bool:
    """The text is compared too, since a generated default differs each time."""
    with suppress(ValueError):
        if arguments_of(other) == valid.arguments.data:
            return True
        return parse_object(other.proposal.arguments) == parse_object(request.arguments)
    return False
