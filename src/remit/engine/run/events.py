"""What one run tells those who watch it: its events and its spans."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from remit.core.events import EffectOutput, Event
from remit.engine.run.outlet import Outlet
from remit.ports import Span, Tracer
from remit.ports.tracer import NO_SPAN, SpanKind


class Events:
    def __init__(self, run_id: str, outlet: Outlet, tracer: Tracer | None) -> None:
        self.outlet = outlet
        self.running: list[str] = []
        """The effects that are being performed. Only those have output."""
        self._run_id, self._tracer = run_id, tracer
        self._loop = asyncio.get_running_loop()

    def emit(self, kind: Callable[..., Event], *fields: Any) -> None:
        if (outlet := self.outlet).heard:
            outlet.seq += 1
            outlet.put(kind(self._run_id, outlet.seq, *fields))

    def span(
        self, kind: SpanKind, name: str, parent: object = None
    ) -> AbstractContextManager[Span]:
        return NO_SPAN if self._tracer is None else self._tracer.span(kind, name, parent)

    def output(self, effect_id: str, text: str) -> None:
        """Show what an effect printed, from any thread."""
        if asyncio._get_running_loop() is not self._loop:
            self._loop.call_soon_threadsafe(self.output, effect_id, text)
        elif effect_id in self.running and not self.outlet.congested:
            # An effect is never made to wait for a consumer, so a slow one misses some output.
            self.emit(EffectOutput, effect_id, text)
