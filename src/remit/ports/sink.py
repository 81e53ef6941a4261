"""The port to whatever watches a run."""

from collections.abc import Callable
from typing import TypeAlias

from remit.core.events import Event

EventSink: TypeAlias = Callable[[Event], object]
"""Called in order, on the event loop, before the run goes on. If it raises, the run fails."""
