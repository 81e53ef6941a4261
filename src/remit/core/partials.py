"""A typed answer while it is still being written."""

import re
from contextlib import suppress
from typing import Any

from remit.core import events

_GROWTH = 64
"""The text is read again when it has grown by one part in this many, so all reading is linear."""
_OPEN_NUMBER = r"(?<=[\[:,\s])-?[\d.eE+-]*+\Z"


class PartialAnswer:
    """Builds up a typed answer while it streams, so that you can show it before it is whole.

    Pass each event of one run to `add`, and read `value`.
    """

    def __init__(self) -> None:
        self.value: Any = None
        """The answer so far, as plain data that has not been validated. It is `None` until a JSON
        object or array has begun."""
        self._run_id: str | None = None
        self._pieces: list[str] = []
        self._chars = self._unread = 0

    def add(self, event: events.Event) -> bool:
        """Take the run's next event, and return whether `value` has changed."""
        before = self.value
        if isinstance(event, events.TextDelta):
            self._run_id = event.run_id
            self._pieces.append(event.text)
            self._chars += len(event.text)
            self._unread += len(event.text)
            if self._unread * _GROWTH >= self._chars:
                self._read()
        elif event.run_id != self._run_id:
            return False
        elif isinstance(event, events.ModelFinished) and self._unread:
            self._read()
        elif isinstance(event, events.StepStarted) or (
            isinstance(event, events.ModelFailed) and event.discarded
        ):
            self.value, self._pieces, self._chars, self._unread = None, [], 0, 0
        return self.value is not before and bool(self.value != before)

    def _read(self) -> None:
        import jiter

        from remit.core.schemas.answers import start_of

        text = "".join(self._pieces)
        self._pieces, self._unread = [text], 0
        if (start := start_of(text)) is not None:
            # The digits so far are another number than the one that is meant.
            data = re.sub(_OPEN_NUMBER, "", text[start:]).encode(errors="ignore")
            with suppress(ValueError):
                self.value = jiter.from_json(
                    data, partial_mode="trailing-strings", allow_inf_nan=False
                )
