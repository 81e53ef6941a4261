"""Asking a run to stop, from any thread."""

from collections.abc import Callable


class CancelToken:
    """A request to settle. It is safe to use from any thread and from a signal handler."""

    __slots__ = ("_callbacks", "_cancelled")

    def __init__(self) -> None:
        self._cancelled = False
        # Each operation on a list is atomic, and a lock could deadlock a signal handler.
        self._callbacks: list[Callable[[], object]] = []

    @property
    def cancelled(self) -> bool:
        return self._cancelled

    def cancel(self) -> None:
        """Ask every run that holds this token to stop. Keep awaiting them."""
        self._cancelled = True
        for callback in self._callbacks.copy():
            callback()

    def watch(self, callback: Callable[[], object]) -> Callable[[], None]:
        """Call `callback` at least once on cancellation, in any thread. Returns how to stop."""
        self._callbacks.append(callback)
        if self._cancelled:
            callback()
        return lambda: self._callbacks.remove(callback)
