"""Reading one streamed response into parts, with no I/O."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

import msgspec

from remit.core.messages import Opaque
from remit.core.usage import Tokens
from remit.ports.provider import Finish, Part, Pass
from remit.providers.billing import as_billed
from remit.providers.faults import MAX_ERROR_BYTES, NOT_JSON, WireFault, read_fault
from remit.providers.sse import MAX_EVENT_BYTES, ErrorData, EventReader, EventTooLarge

MAX_REPLY_BYTES = 256 * 2**20

Reason = Literal["stop", "length", "filtered", "paused"]

CONTEXT_FULL = WireFault("the context filled up during the turn", "overflow")
CUT_SHORT = WireFault("the stream ended before the turn did")
TOO_LARGE = WireFault(f"the reply is over {MAX_REPLY_BYTES >> 20} MiB", "rejected")


class Sent(msgspec.Struct, frozen=True, gc=False):
    """What is needed of a request to read its reply."""

    model: str
    origin: str
    actions: Mapping[str, str]
    allowance: int | None
    begun: Any = None
    """The data of a paused turn that this reply continues."""
    options: Mapping[str, Any] = {}


class Reply(ABC):
    """One response. A wire reads each event's data, and records what it learns here."""

    def __init__(self, sent: Sent) -> None:
        self.sent = sent
        self.parts: list[Part] = []
        self.reason: Reason | None = None
        """Set by a terminal marker."""
        self.detail = ""
        """The server's words on why the turn ended."""
        self.cuts_history = False
        """Whether the reply shows that its server drops what does not fit."""
        self.closed = False
        """Whether anything that follows is to be ignored."""
        self.fault: WireFault | None = None
        self.spoilt: WireFault | None = None
        """Why the turn cannot be used, though its stream goes on to report usage."""
        self.served_model: str | None = None
        self.usage: Tokens | None = None
        self.passes: tuple[Pass, ...] = ()
        self.terms: dict[str, Any] = {}
        """What the reply says of its tier, region and cache lifetime, under the vendor's names."""
        self.events = 0
        self._reader = EventReader()
        self._size = 0
        self._head = b""

    @abstractmethod
    def read(self, data: bytes) -> None:
        """Take in one event."""

    @abstractmethod
    def opaque(self) -> object:
        """Return what must be sent back with this turn, or something false."""

    def feed(self, block: bytes) -> list[Part]:
        """Return the parts that this block completes. An empty block ends the body."""
        self.parts = []
        self._size += len(block)
        if self._size > MAX_REPLY_BYTES:
            self.fail(TOO_LARGE)
        if self.closed:
            return self.parts
        try:
            events = self._reader.feed(block) if block else self._reader.close()
            self.events += len(events)
            for data in events:
                if type(data) is ErrorData:
                    self._read_error(data)
                else:
                    self.read(data)
                if self.closed:
                    break
        except EventTooLarge:
            self.fail(
                WireFault(f"an event is over the {MAX_EVENT_BYTES >> 20} MiB limit", "rejected")
            )
        except NOT_JSON as error:
            # At the end of the body this is only the place where the stream was cut.
            if block:
                self.fail(WireFault(f"the stream holds a malformed event: {error}"))
        if not self.events and len(self._head) < MAX_ERROR_BYTES:
            self._head += block[:MAX_ERROR_BYTES]
        return self.parts

    def action(self, name: str) -> str:
        """Return the action behind a tool's name, or the name itself if the request had none."""
        return self.sent.actions.get(name, name)

    def fail(self, fault: WireFault) -> None:
        self.fault, self.closed = self.fault or fault, True

    def end(self) -> Finish | WireFault:
        """Return how the turn ended, once the body has."""
        if fault := self.fault or self.spoilt:
            return fault
        if self.reason is None:
            return self._unfinished()
        kept = self.opaque()
        opaque = Opaque(self.sent.origin, msgspec.Raw(msgspec.json.encode(kept))) if kept else None
        passes = tuple(map(self._billed_pass, self.passes))
        return Finish(self.reason, self.billed, self.served_model, opaque, passes)

    @property
    def billed(self) -> Tokens | None:
        """The usage, with the terms that it is priced by."""
        return self.usage and as_billed(self.usage, self.sent.options, self.terms)

    def _billed_pass(self, one: Pass) -> Pass:
        return Pass(one.model, as_billed(one.tokens, self.sent.options, self.terms))

    def _read_error(self, data: bytes) -> None:
        """Fail, after the wire has had its chance to find usage in the event."""
        with suppress(*NOT_JSON):
            self.read(data)
        self.fail(read_fault(data))

    def _unfinished(self) -> WireFault:
        start = self._head.lstrip()
        if self.events or not start.startswith((b"{", b"[", b"<")):
            return CUT_SHORT
        if b'"error"' in start and b'"choices"' not in start and b'"output"' not in start:
            return read_fault(start)
        text = start.decode(errors="replace")
        return WireFault(f"the reply is not an event stream (check base_url): {text}", "rejected")


def count(usage: object, key: str) -> int | None:
    """Return the token count under this key, or `None` if what is there is no count."""
    if type(usage) is not dict or (found := usage.get(key)) is None:
        return None
    if type(found) is float and found.is_integer():
        found = int(found)
    return found if type(found) is int and 0 <= found < 2**53 else None


def openai_tokens(usage: Any, inputs: str, outputs: str) -> Tokens | None:
    """Read the usage of either OpenAI wire, given its names for the two counts."""
    read, written = count(usage, inputs), count(usage, outputs)
    # No request is empty, so a server that says zero has not counted.
    if not read or written is None:
        return None
    details = usage.get(f"{inputs}_details")
    return Tokens(
        read,
        # Gemini and xAI count reasoning in the total alone.
        max(written, (count(usage, "total_tokens") or 0) - read),
        # Servers leave this count out when nothing was read from the cache.
        count(details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens") or 0,
        count(details, "cache_write_tokens"),
    )
