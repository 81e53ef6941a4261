"""Server-sent events, read in linear time and bounded memory."""

import re

MAX_EVENT_BYTES = 16 * 2**20

_BOM = b"\xef\xbb\xbf"
_LF = ord("\n")
_CR = ord("\r")
_FIELD = rb"(?m)^(data|event)(?:: ?(.*))?$"


class EventTooLarge(Exception):
    """An event passed the reader's limit."""


class ErrorData(bytes):
    """The data of an event named `error`. No other name says anything that its data does not."""


class EventReader:
    """Turns a body into the data of its events, wherever the body is cut into blocks."""

    __slots__ = ("_after_cr", "_first", "_limit", "_pending")

    def __init__(self, limit: int = MAX_EVENT_BYTES) -> None:
        self._limit = limit
        self._pending = bytearray()
        self._after_cr = False
        self._first = True

    def feed(self, block: bytes) -> list[bytes]:
        """Return the data of each event that this block completes, unless it is empty."""
        if block and (self._after_cr or _CR in block):
            rest_of_crlf = self._after_cr and block[0] == _LF
            self._after_cr = block[-1] == _CR
            block = block[rest_of_crlf:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        pending = self._pending
        if pending.endswith(b"\n"):
            # It may be the first half of a blank line.
            block = b"\n" + block
            pending.pop()
        frames = block.split(b"\n\n")
        rest = frames.pop()
        if frames and pending:
            frames[0] = b"".join((pending, frames[0]))
            pending.clear()
        pending += rest
        if len(pending) - pending.endswith(b"\n") > self._limit:
            raise EventTooLarge
        if not frames:
            return frames
        if max(map(len, frames)) > self._limit:
            raise EventTooLarge
        if self._first:
            frames[0], self._first = frames[0].removeprefix(_BOM), False
        events = []
        for frame in frames:
            head, _, data = frame.partition(b"data: ")
            if _LF in data or (head and not _is_plain_name(head)):
                data = _parse(frame)
            if data:
                events.append(data)
        return events

    def close(self) -> list[bytes]:
        """Return the last event, if the body ended without the blank line that should follow it."""
        return self.feed(b"\n\n\n")


def _is_plain_name(head: bytes) -> bool:
    return head[:7] == b"event: " and head.find(_LF) == len(head) - 1 and head[7:] != b"error\n"


def _parse(frame: bytes) -> bytes:
    name, data = b"", bytearray()
    for line in re.finditer(_FIELD, frame):
        if line[1] == b"event":
            name = line[2]
        else:
            data += line[2] or b""
            data.append(_LF)
    return (ErrorData if name == b"error" else bytes)(data[:-1])
