"""A request's instructions, tools and history as JSON, each encoded once for the whole run."""

import re
from abc import ABC, abstractmethod
from binascii import b2a_base64, crc32
from collections.abc import Container, Mapping, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any

import msgspec

from remit.core.errors import UsageError
from remit.core.messages import Attachment, Message, Prompt, Proposal, Result, Turn
from remit.ports.provider import ModelRequest
from remit.providers.faults import NOT_JSON

Json = dict[str, Any]

BLANK = "(empty)"
"""Stands for a text that is blank, which several servers reject."""

PDF = "application/pdf"

# From 5.1, Claude rejects thinking unless all that came before it is unchanged. For these models
# the origin includes that prefix, so compaction or new instructions leave the thinking out.
_BINDING_MODEL = r"claude-[a-z]+-(5[-.]\d\b|[6-9])"

_decode_object = msgspec.json.Decoder(Json).decode
_PORTABLE = re.compile(r"[A-Za-z0-9_-]{1,40}")


class Transcript(ABC):
    """The part of a request's body that only grows. A wire says how each message is written."""

    closing = b"]"

    def __init__(self, origin: str, request: ModelRequest, model: str) -> None:
        self.instructions = request.instructions
        self.tools = tuple(request.tools)
        self._names, self.actions = _name_tools(tuple([tool.name for tool in self.tools]))
        """`actions` has the action behind each tool name."""
        self.history: list[Message] = []
        self.body = bytearray()
        """The start of a JSON object, which `closing` and more members complete."""
        self.media_bytes: int | None = None
        """How much of the body is attachments, if there are any."""
        self._origin = origin
        self._binding = re.search(_BINDING_MODEL, model) is not None
        self._checksum = self._summed = 0

    def origin(self) -> str:
        """Name who can read the opaque data of a turn that comes next."""
        if not self._binding:
            return self._origin
        self._checksum = crc32(self.body[self._summed :], self._checksum)
        self._summed = len(self.body)
        return f"{self._origin} {self._checksum:08x}"

    @abstractmethod
    def prompt(self, prompt: Prompt) -> None: ...
    @abstractmethod
    def turn(self, turn: Turn, kept: Any) -> None:
        """Write a turn. `kept` is its decoded opaque data, if that came from this origin."""

    @abstractmethod
    def result(self, result: Result) -> None: ...

    def begins(self, request: ModelRequest) -> bool:
        """Say whether the request is this transcript with more history. Identity makes it quick."""
        return (
            request.instructions == self.instructions
            and tuple(request.tools) == self.tools
            and list(request.history[: len(self.history)]) == self.history
        )

    def extend(self, history: Sequence[Message]) -> None:
        """Write the messages that are new."""
        for message in history[len(self.history) :]:
            if isinstance(message, Result):
                self.result(message)
            elif isinstance(message, Turn):
                opaque = message.opaque
                ours = opaque is not None and opaque.origin == self.origin()
                self.turn(message, msgspec.json.decode(opaque.data) if opaque and ours else None)
            else:
                self._weigh(message.attachments)
                self.prompt(message)
            self.history.append(message)

    def open(self, members: Json, key: str) -> None:
        """Start the body with those members that are not empty, then the list named `key`."""
        members = {name: value for name, value in members.items() if value}
        self.body += encode({**members, key: []})[:-2]

    def add(self, item: Json) -> None:
        """Append to the list that is open."""
        if not self.body.endswith(b"["):
            self.body += b","
        self.body += encode(item)

    def name(self, proposal: Proposal) -> str:
        return self._names.get(proposal.action) or _legal_name(proposal.action, self.actions)

    def _weigh(self, attachments: Sequence[Attachment]) -> None:
        for attachment in attachments:
            if attachment.media_type != PDF and not attachment.media_type.startswith("image/"):
                raise UsageError(f"{attachment!r} cannot be sent: attach an image or a PDF")
        if attachments:
            size = sum(len(attachment.data) * 4 // 3 for attachment in attachments)
            self.media_bytes = (self.media_bytes or 0) + size


def encode(value: object) -> bytes:
    """Return JSON in which a lone surrogate, as in an undecodable file name, is a question mark."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        import json

        return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def filled(text: str) -> str:
    return BLANK if not text or text.isspace() else text


def base64(attachment: Attachment) -> str:
    return b2a_base64(attachment.data, newline=False).decode()


def data_url(attachment: Attachment) -> str:
    return f"data:{attachment.media_type};base64,{base64(attachment)}"


def arguments(proposal: Proposal) -> tuple[str, Json]:
    """Return the arguments as text and as an object. Servers parse them, so others are quoted."""
    try:
        return proposal.arguments, _decode_object(proposal.arguments)
    except NOT_JSON:
        quoted = {"malformed_arguments": proposal.arguments} if proposal.arguments.strip() else {}
        return encode(quoted).decode(), quoted


def lay_out(
    turn: Turn, kept: list[Json] | None, text: Json, call: str
) -> list[tuple[Json, Proposal | None]]:
    """Return a turn's items in order, those of type `call` each paired with its proposal.

    The items are those that were kept, if they have a place for each proposal and no more.
    Otherwise they are `text` and then the calls.
    """
    if not kept or sum(item.get("type") == call for item in kept) != len(turn.proposals):
        kept = [text] if turn.text.strip() or not turn.proposals else []
        kept += [{"type": call}] * len(turn.proposals)
    proposals = iter(turn.proposals)
    return [(item, next(proposals) if item.get("type") == call else None) for item in kept]


def is_portable(label: str) -> bool:
    """Say whether every wire accepts this as a call's id."""
    return _PORTABLE.fullmatch(label) is not None


def call_id(proposal: Proposal) -> str:
    return proposal.id if is_portable(proposal.id) else f"call_{digest(proposal.id, 24)}"


def digest(text: str, length: int) -> str:
    """Return letters and digits that stand for this text."""
    hashed = sha256(text.encode(errors="backslashreplace")).digest()
    return b2a_base64(hashed).translate(None, b"+/=\n")[:length].decode()


@lru_cache(maxsize=64)
def _name_tools(actions: tuple[str, ...]) -> tuple[Mapping[str, str], Mapping[str, str]]:
    """Return each action's distinct legal name, and the reverse. A legal one stays as it is."""
    names = {action: action if _legal_name(action, ()) == action else "" for action in actions}
    taken = set(filter(None, names.values()))
    for action in sorted(action for action, name in names.items() if not name):
        names[action] = _legal_name(action, taken)
        taken.add(names[action])
    return names, {name: action for action, name in names.items()}


def _legal_name(action: str, taken: Container[str]) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]|^(?![A-Za-z_])", "_", action)
    return f"{name[:55]}_{digest(action, 8)}" if len(name) > 64 or name in taken else name
