"""Noticing that another process has asked to cancel a run that is live in this one.

A run sees that at its next commit. This is for one that is waiting for a model or a read.
"""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from contextvars import Context

from remit.core.errors import JournalError
from remit.core.journal.index import CANCELS
from remit.ports import Journal
from remit.ports.cancel import outlast

LOOK_SECONDS = 0.5


class Cancellations:
    """One look serves every live run, and a run that is over in time causes none."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._live: dict[Callable[[], object], str] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._looking: asyncio.Task[None] | None = None

    def watch(self, run_id: str, stop: Callable[[], object]) -> None:
        self._live[stop] = run_id
        self._later()

    def unwatch(self, stop: Callable[[], object]) -> None:
        self._live.pop(stop, None)

    async def aclose(self) -> None:
        self._live.clear()
        if self._timer is not None:
            self._timer.cancel()
        if self._looking is not None:
            self._looking.cancel()
            await outlast(self._looking)

    def _later(self) -> None:
        if self._live and self._timer is None and self._looking is None:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(LOOK_SECONDS, self._begin, context=Context())

    def _begin(self) -> None:
        self._timer = None
        if self._live:
            self._looking = asyncio.create_task(self._look(), name="remit cancellations")

    async def _look(self) -> None:
        asked: Collection[str] = ()
        with suppress(JournalError):  # Each run meets that by itself.
            asked = await self._journal.marks(CANCELS)
        for stop in [stop for stop, run_id in self._live.items() if run_id in asked]:
            stop()
        self._looking = None
        self._later()
