"""Stopping a run at the places where that is safe.

A run is interrupted only inside a `Scope`: while it waits for a model, a read or another run.
Elsewhere it notices at its next `check`. A write that has started waits in a scope of
`of_writes`, which nothing stops but the host's forcing it.
"""

import asyncio
import time
from collections.abc import Callable
from contextvars import Context
from math import inf
from types import TracebackType
from typing import Any

from msgspec import Struct

from remit.core.errors import JournalError, RemitError
from remit.core.journal.endings import CANCELLED
from remit.core.journal.records import Stopped
from remit.core.limits import LimitReached
from remit.core.status import Status
from remit.ports.cancel import CancelToken

ENDED = "The run has ended, so nothing more can be charged to it."
JOURNAL_SECONDS = 3
"""How long a stopped run still waits for each answer from its journal."""
_LONGEST_SLEEP = 60
"""Less than the usual timeouts, so that the timer which is set first also serves them."""


class Left(Stopped, frozen=True):
    """An ending of the call alone, which is never recorded.

    The run goes on waiting, or stays as one that lost its process at a harmless moment.
    """


LEFT = Left(Status.HALTED, "Its worker is stopping. The next one goes on with it.")


class Interrupted(RemitError):
    """The run is stopping. `Interrupts.ending` says why."""


class Interrupts:
    """Every reason to stop that can come from outside the loop. The first one stands."""

    _late: Callable[[], LimitReached]

    def __init__(
        self, cancel: CancelToken | None, parent: "Interrupts | None", *, of_a_write: bool = False
    ) -> None:
        self.ending: Stopped | None = None
        self.token = CancelToken()
        """What tools and providers watch. It is set whatever the reason for stopping."""
        self.began = time.monotonic()
        self.deadline: float | None = None
        self.leaving: bool = bool(parent and parent.leaving)
        """Whether the run is to be left for another call, once its request in hand is answered."""
        self.answering = False
        """Whether it has a request in hand."""
        self.scopes: list[Scope] = []
        self.loop = asyncio.get_running_loop()
        self.exit: BaseException | None = None
        """What is ending the process, to be raised again once the run has settled."""
        self._cancel, self._parent, self.of_a_write = cancel, parent, of_a_write
        self._of_writes: Interrupts | None = None
        self._undo: list[Callable[[], object]] = []
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = inf
        """One timer serves the deadline and every scope, so most steps set and cancel none."""

    def __enter__(self) -> None:
        if self._cancel is not None:
            self._undo.append(self._cancel.watch(self._cancel_soon))
        if self._parent is not None:
            self._undo.append(self._parent.token.watch(self.poll))

    def __exit__(self, *_: object) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        while self._undo:
            self._undo.pop()()

    @property
    def root(self) -> "Interrupts":
        return self._parent.root if self._parent else self

    @property
    def of_writes(self) -> "Interrupts":
        """What may interrupt a write, and the model calls that it makes."""
        if self._of_writes is None:
            self._of_writes = Interrupts(self.root._cancel, None, of_a_write=True)
            self._of_writes.__enter__()
            self._undo.append(self._of_writes.__exit__)
        return self._of_writes

    def notice(self, error: BaseException) -> None:
        """Stop the whole tree if an error that has been caught is meant to end the process."""
        if isinstance(error, KeyboardInterrupt | SystemExit):
            self.root.exit = error
            self.root.stop()

    def allow(self, seconds: float, late: Callable[[], LimitReached]) -> None:
        """Stop the run after `seconds`, for the reason that `late` gives."""
        self.deadline, self._late = time.monotonic() + seconds, late
        self.wake_by(self.deadline)

    def wake_by(self, moment: float) -> None:
        if moment < self._alarm_at:
            if self._alarm is not None:
                self._alarm.cancel()
            now = time.monotonic()
            delay = min(moment - now, _LONGEST_SLEEP)
            self._alarm_at = now + delay
            # A cancelled timer keeps its context, and the current one leads to the whole run.
            self._alarm = self.loop.call_later(delay, self._ring, context=Context())

    def _ring(self) -> None:
        self._alarm, self._alarm_at, now = None, inf, time.monotonic()
        if not self.poll() and self.deadline is not None:
            self.wake_by(self.deadline)
        for scope in self.scopes:
            if scope.seconds is not None and not scope.fired:
                due = scope.seconds + (now if scope.since is None else scope.since)
                if due <= now and scope.since is not None:
                    scope.interrupt()
                else:
                    self.wake_by(due)

    def stop(self, ending: Stopped = CANCELLED) -> None:
        if self.ending is None:
            self.ending = ending
            self.token.cancel()
            # Not now: a task that cancels itself could have left its scope before that lands.
            self.loop.call_soon(self._interrupt)

    def poll(self) -> Stopped | None:
        """Return why the run must stop, if it must."""
        cancel = self._cancel
        if cancel is not None and (cancel.forced if self.of_a_write else cancel.cancelled):
            self.stop()
        elif self._parent is not None and (ending := self._parent.poll()):
            self.stop(ending)
        elif self.deadline is not None and time.monotonic() >= self.deadline:
            late = self._late()
            self.stop(
                Stopped(Status.LIMIT_REACHED, str(late), limit=late.limit, limit_needed=late.needed)
            )
        return self.ending

    def check(self) -> None:
        if ending := self.poll():
            raise Interrupted(ending.reason)

    def scope(self, seconds: float | None = None) -> "Scope":
        """Let the block end early, with `Interrupted`, or with `TimeoutError` after `seconds`."""
        self.check()
        return Scope(self, asyncio.current_task(self.loop), seconds)

    def journal_scope(self) -> "Scope":
        """Let the block go on for a while after a stop, and then raise `JournalError`."""
        seconds = JOURNAL_SECONDS if self.ending else None
        return Scope(self, asyncio.current_task(self.loop), seconds, of_journal=True)

    def _cancel_soon(self) -> None:
        if not self.loop.is_closed():
            self.loop.call_soon_threadsafe(self.poll)

    def _interrupt(self) -> None:
        for scope in self.scopes:
            scope.stopped()


class Scope(Struct, eq=False):
    """A stretch of one task that a stop, or its own timeout, ends by cancelling the task."""

    _owner: Interrupts
    _task: Any
    seconds: float | None
    of_journal: bool = False
    """A run that is stopping still has to record that, unless its journal has ceased to answer."""
    since: float | None = None
    """The timeout counts from here. Move it to show progress, or clear it to pause."""
    fired: bool = False
    _cancelling: int = 0

    def __enter__(self) -> "Scope":
        self._cancelling = self._task.cancelling()
        self._owner.scopes.append(self)
        if self.seconds is not None:
            self.since = time.monotonic()
            self._owner.wake_by(self.since + self.seconds)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._owner.scopes.remove(self)
        if self.fired:
            ours = self._task.uncancel() <= self._cancelling
            if ours and isinstance(error, asyncio.CancelledError):
                self._raise()

    def stopped(self) -> None:
        if not self.of_journal:
            self.interrupt()
        elif self.seconds is None:
            self.seconds, self.since = JOURNAL_SECONDS, time.monotonic()
            self._owner.wake_by(self.since + self.seconds)

    def interrupt(self) -> None:
        if not self.fired:
            self.fired = True
            self._task.cancel()

    def _raise(self) -> None:
        if self.of_journal:
            raise JournalError(
                f"The journal gave no answer within {JOURNAL_SECONDS} s after the run was told to "
                "stop. Check the database, and then resume the run."
            ) from None
        self._owner.check()
        raise TimeoutError(f"no answer within {self.seconds:g} s") from None
