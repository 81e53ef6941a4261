"""One proposal from an outside loop. It is a run like any other, whose proposer has one idea."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from remit.core import values
from remit.core.attachments import with_labels
from remit.core.checks import storable
from remit.core.errors import UsageError
from remit.core.journal.endings import for_a_model
from remit.core.messages import Attachment
from remit.core.results import Approval, Run
from remit.core.schemas.output import Output
from remit.core.schemas.showing import shown
from remit.core.status import Status
from remit.engine.definition import Definition
from remit.ports import Action, Proposal, Step, Turn


class Reply(Struct, frozen=True):
    """The answer to `Runtime.propose` or `Runtime.authorize`.

    If the call has to wait, submit it again later with the same key.
    """

    status: Literal[
        "performed",
        "authorized",
        "refused",
        "needs_approval",
        "needs_evidence",
        "in_doubt",
        "halted",
    ]
    """What became of the call. Only `authorize` can give `authorized`."""
    result: Any
    """What the tool returned, as plain data, if the call was performed."""
    text: str
    """The result, or the reason why there is none, as text to give to your model."""
    run: Run[str]
    """The run that records this one call."""

    @property
    def pending(self) -> tuple[Approval, ...]:
        """The approvals that the call waits for."""
        return self.run.pending

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        """The images and PDFs that the tool returned, to hand to the model with `text`."""
        return _attachments_of(self.run)


def _attachments_of(run: Run[str]) -> tuple[Attachment, ...]:
    return tuple(one for effect in run.effects for one in effect.attachments)


def proposal_of(agent: Definition, action: str, arguments: Mapping[str, Any] | str) -> Proposal:
    """Return what a host gives as a proposal, or raise `UsageError` if it cannot stand as one."""
    if isinstance(arguments, str):
        text = arguments
    else:
        text = values.canonical(stored := storable("The arguments", arguments)).decode()
        if stored != arguments and action in agent.actions:  # They hold more than plain JSON.
            _check_objects(agent.actions[action], arguments, stored, text)
    storable("The proposal", proposal := Proposal(action, text))
    return proposal


def _check_objects(
    action: Action, given: Mapping[str, Any], stored: Mapping[str, Any], text: str
) -> None:
    """Serialising an object and validating it again can convert a value twice, or lose a field."""
    try:
        received = action.signature.parse(text).data
        objects = {name: shown(one) for name, one in given.items() if one != stored[name]}
    except Exception:
        return  # Admission refuses it, and says why.
    for name, one in objects.items():
        if not _survives(one, received.get(name)):
            raise UsageError(
                f'The argument "{name}" is a {type(given[name]).__name__} that would not reach '
                f"{action.name} as it is, since it is written as JSON and validated again. Pass "
                "the arguments as the model wrote them, before your framework parsed them."
            )


def _survives(given: Any, received: Any) -> bool:
    """Whether nothing is changed or lost. The tool's own types may add defaults."""
    if isinstance(given, dict) and isinstance(received, dict):
        return all(key in received and _survives(one, received[key]) for key, one in given.items())
    if isinstance(given, list | tuple) and isinstance(received, list | tuple):
        return len(given) == len(received) and all(map(_survives, given, received))
    return bool(given == received) or values.canonical(given) == values.canonical(received)


class _Once(Struct, frozen=True):
    proposal: Proposal

    async def propose(self, step: Step) -> Turn:
        return Turn() if step.requests else Turn(proposals=(self.proposal,))


def for_proposal(agent: Definition, proposal: Proposal) -> Definition:
    return replace(
        agent,
        instructions="",
        proposer=_Once(proposal),
        actions={name: one for name, one in agent.actions.items() if name not in agent.handoffs},
        output=Output(str),
        validate=None,
        owes_outcome=False,
    )


def reply_of(run: Run[str]) -> Reply:
    """A run's own reason tells an operator what to do. These texts are for a model."""
    request = run.requests[0] if run.requests else None
    if run.status is Status.NEEDS_APPROVAL:
        asked = "".join(f" {one.reason} ({one.id})" for one in run.pending)
        text = f"Not performed yet. It waits for a person's approval.{asked}"
        return Reply("needs_approval", None, text, run)
    if run.status is Status.NEEDS_EVIDENCE:
        text = f"Not performed yet. It waits for outside evidence: {', '.join(run.awaits)}."
        return Reply("needs_evidence", None, text, run)
    if run.status is Status.HALTED:
        return Reply("halted", None, "Not performed yet. An operator has halted this work.", run)
    if run.status is Status.IN_DOUBT:
        doubt = f"{run.in_doubt.action} ({run.in_doubt.id})" if run.in_doubt else "it"
        held = "" if run.effects else "Not started, because of an earlier write. "
        text = f"{held}Nobody knows whether {doubt} happened, and a person must find out."
        return Reply("in_doubt", None, f"{text} Do not try it again.", run)
    if request is None or not (request.performed or request.reason):
        return Reply("refused", None, for_a_model(run.status, run.reason), run)
    result = request.result if request.performed else None
    text = request.reason or (result if isinstance(result, str) else values.encode(result).decode())
    text = with_labels(text, _attachments_of(run))
    if not text.startswith(request.amended):
        text = f"{request.amended}\n{text}"
    return Reply("performed" if request.performed else "refused", result, text, run)
