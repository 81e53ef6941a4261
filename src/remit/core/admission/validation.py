"""Whether a proposal names a granted action and fits its signature."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct

from remit.core import values
from remit.core.actions import Action
from remit.core.admission.verdicts import Refuse
from remit.core.errors import complaint, suggest
from remit.core.journal.records import Amended, ApprovalAsked
from remit.core.journal.state import RequestState
from remit.core.schemas.restoring import restored
from remit.core.schemas.shapes import Arguments


class Valid(Struct, frozen=True):
    """A proposal that names a granted action and fits its signature."""

    action: Action
    arguments: Arguments


def with_the_rest_as_shown(valid: Valid, amendment: Amended, asked: ApprovalAsked) -> Valid | None:
    """Give an amendment's other arguments the values that its approver saw, if that can be done."""
    data, changes = valid.arguments.data, msgspec.json.decode(amendment.changes)
    changed = {name: one for name, one in data.items() if name in changes}
    seen = values.canonical(msgspec.json.decode(asked.arguments) | changed)
    if seen == values.canonical(data):
        return valid
    earlier = restored(valid.action.signature, amendment.arguments, seen, whole=asked.whole)
    return Valid(valid.action, earlier) if earlier else None


def validate(request: RequestState, actions: Mapping[str, Action]) -> Valid | Refuse:
    """Check a request against the granted actions. Nothing is repaired or guessed.

    A request that was shown to an approver, or started, gets the values that it had then. If it
    cannot, one that was started is refused. One that was only shown gets today's values, which its
    approval does not cover.
    """
    name, text = request.proposal.action, request.arguments
    if (action := actions.get(name)) is None:
        return Refuse(f'There is no action "{name[:128]}"{suggest(name, actions)}.')
    try:
        arguments = action.signature.parse(text)
        shown = request.intent or (request.approval and request.approval.asked)
        if not shown or values.canonical(arguments.data) == (stored := bytes(shown.arguments)):
            return Valid(action, arguments)
        whole = isinstance(shown, ApprovalAsked) and shown.whole
        if earlier := restored(action.signature, text, stored, whole=whole):
            return Valid(action, earlier)
        if request.intent:
            return Refuse(f"{name} now reads its arguments differently than when it was started.")
        if not restored(action.signature, text, values.canonical(arguments.data), whole=True):
            # Asking again would never end.
            return Refuse(
                f"{name} makes new values each time that it reads its arguments, and those that "
                "an approver saw cannot be made again. Nothing was run. Give every argument."
            )
    except Exception as error:
        why, cause = complaint(error), None
        if why == type(error).__name__:  # A validator has a bug, which is for the host's log.
            why, cause = "they did not pass a check", error
        return Refuse(f"The arguments of {name} are invalid: {why}. Nothing was run.", cause)
    return Valid(action, arguments)
