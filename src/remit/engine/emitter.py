"""Handing a run's events, in order, to its sink and its stream."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any

from remit.core.errors import describe
from remit.core.events import Event, RunFinished
from remit.core.records import Status, Stopped
from remit.ports import EventSink
from remit.ports.cancel import wake

HIGH_WATER = 256


class Queue:
    """Events on their way to one consumer. Putting never waits; the run waits for `room`."""

    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self.closed = False
        self._reader: asyncio.Future[None] | None = None
        self._writers: list[asyncio.Future[None]] = []

    def put(self, event: Event) -> None:
        self.events.append(event)
        if self._reader is not None:
            wake(self._reader)
            self._reader = None

    def close(self, _cause: object = None) -> None:
        self.closed = True
        if self._reader is not None:
            wake(self._reader)

    async def room(self) -> None:
        """Wait until the consumer has taken everything."""
        self._writers.append(writer := asyncio.get_running_loop().create_future())
        await writer

    async def filled(self) -> None:
        """Wait until there is an event, or there will be no more."""
        while self._writers:
            wake(self._writers.pop())
        while not self.events and not self.closed:
            self._reader = asyncio.get_running_loop().create_future()
            await self._reader


class Emitter:
    def __init__(
        self,
        run_id: str,
        sink: EventSink | None,
        queue: Queue | None,
        halt: Callable[[Stopped], None],
    ) -> None:
        self.heard = sink is not None or queue is not None
        """Whether anyone listens. If not, an event that is costly to build can be skipped."""
        self.queue = queue
        self._run_id, self._seq = run_id, 0
        self._sink, self._sink_failed = sink, False
        self._halt = halt

    def __call__(self, kind: Callable[..., Event], *fields: Any) -> None:
        if not self.heard:
            return
        self._seq += 1
        event = kind(self._run_id, self._seq, *fields)
        if self.queue is not None:
            self.queue.put(event)
        if self._sink is None:
            return
        try:
            self._sink(event)
        except Exception as error:
            if kind is RunFinished and not self._sink_failed:
                import logging  # The run has settled, so there is no ending left to carry this.

                logging.getLogger("remit").exception("The sink failed on the run's last event.")
            self._sink_failed = True
            self._halt(Stopped(Status.FAILED, f"The sink failed: {describe(error)}"))

    @property
    def congested(self) -> bool:
        return self.queue is not None and len(self.queue.events) >= HIGH_WATER
