"""A thread for one blocking connection, so that the event loop never waits for it."""

import asyncio
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias, TypeVar

from remit.core.errors import JournalError
from remit.ports import Batch
from remit.ports.cancel import outlast

T = TypeVar("T")
Job: TypeAlias = tuple[Batch | Callable[[], Any] | None, "asyncio.Future[Any]"]
Write: TypeAlias = tuple[Batch, "asyncio.Future[Any]"]

GROUP_BATCHES = 128
GROUP_BYTES = 2**23
IDLE_SECONDS = 0.2


class Unavailable(JournalError):
    """Storage stayed out of reach for the whole wait. Jobs that queued meanwhile fail with it."""


class Connection:
    """What a worker drives. Every method runs on the worker's thread."""

    idle: Callable[[], object] | None = None
    """Called a few times a second while there is nothing to do."""

    def write(self, batches: Sequence[Batch]) -> Sequence[Exception | None]:
        """Commit batches together, and say why any was refused."""
        raise NotImplementedError

    def explain(self, error: Exception) -> JournalError:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class _Lane:
    """A worker's thread and queue in one process."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.jobs: SimpleQueue[Job] | None = None
        self.thread: threading.Thread | None = None


class Worker:
    """Batches that arrive while it is busy share its next transaction, and so one sync.

    A forked child gets a thread of its own, and none of its parent's jobs. Keeping the child off
    the parent's socket or file is up to the connection.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lanes: dict[int, _Lane] = {}

    def append(self, batch: Batch) -> "asyncio.Future[None]":
        return self._submit(batch)

    def call(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        """Queue work. It is done even if the future is cancelled."""
        return self._submit(work)

    async def aclose(self) -> None:
        """Finish what is queued, close the connection and end the thread."""
        closed = asyncio.get_running_loop().create_future()
        with (lane := self._lane()).lock:
            jobs, lane.jobs, thread = lane.jobs, None, lane.thread
        if jobs is not None and thread is not None:
            jobs.put((None, closed))
            await outlast(closed)
            thread.join()

    def _submit(self, work: Batch | Callable[[], Any]) -> "asyncio.Future[Any]":
        future = asyncio.get_running_loop().create_future()
        with (lane := self._lane()).lock:
            if lane.jobs is None:
                jobs: SimpleQueue[Job] = SimpleQueue()
                thread = threading.Thread(
                    None, self._serve, "remit-journal", (jobs, lane.thread), daemon=True
                )
                try:
                    thread.start()
                except RuntimeError as error:
                    advice = "Check this process's limits on threads and memory."
                    future.set_exception(
                        JournalError(f"The journal's thread cannot start: {error}. {advice}")
                    )
                    return future
                lane.jobs, lane.thread = jobs, thread
            lane.jobs.put((work, future))
        return future

    def _lane(self) -> _Lane:
        process = os.getpid()
        return self._lanes.get(process) or self._lanes.setdefault(process, _Lane())

    def _serve(self, queue: "SimpleQueue[Job]", closing: threading.Thread | None) -> None:
        if closing is not None:
            closing.join()
        while True:
            jobs = [self._next(queue)]
            while not queue.empty():
                jobs.append(queue.get())
            self._write(writes := [(one, future) for one, future in jobs if isinstance(one, Batch)])
            if len(writes) < len(jobs):
                self._call([(work, future) for work, future in jobs if callable(work)])
            if jobs[-1][0] is None:
                self._attempt(self._connection.close)
                return _deliver([jobs[-1][1]], [None])

    def _next(self, queue: "SimpleQueue[Job]") -> Job:
        while (idle := self._connection.idle) is not None:
            try:
                return queue.get(timeout=IDLE_SECONDS)
            except Empty:
                self._attempt(idle)
        return queue.get()

    def _write(self, jobs: list[Write]) -> None:
        results: Sequence[Exception | None] | JournalError = ()
        for group in _groups(jobs):
            batches, futures = zip(*group, strict=True)
            if not isinstance(results, Unavailable):
                results = self._attempt(self._connection.write, batches)
            _deliver(
                futures, [results] * len(futures) if isinstance(results, Exception) else results
            )

    def _call(self, jobs: "list[tuple[Callable[[], Any], asyncio.Future[Any]]]") -> None:
        results: list[object] = []
        for work, _ in jobs:
            down = results and isinstance(results[-1], Unavailable)
            results.append(results[-1] if down else self._attempt(work))
        _deliver([future for _, future in jobs], results)

    def _attempt(self, work: Callable[..., T], *arguments: object) -> T | JournalError:
        try:
            return work(*arguments)
        except JournalError as error:
            return error
        except Exception as error:
            return self._connection.explain(error)


def _groups(jobs: list[Write]) -> Iterator[list[Write]]:
    first = size = 0
    for end, (batch, _) in enumerate(jobs, 1):
        size += sum(len(entry.body or b"") for entry in batch.entries)
        if end == len(jobs) or end - first == GROUP_BATCHES or size >= GROUP_BYTES:
            yield jobs[first:end]
            first, size = end, 0


def _deliver(futures: "Sequence[asyncio.Future[Any]]", results: Sequence[object]) -> None:
    """Wake each event loop once for a whole group."""

    def deliver(loop: asyncio.AbstractEventLoop) -> None:
        for future, result in zip(futures, results, strict=True):
            if future.get_loop() is not loop or future.done():
                continue
            if isinstance(result, Exception):
                # A copy shares no traceback, and carries no driver's error with a password in it.
                future.set_exception(type(result)(*result.args))
            else:
                future.set_result(result)

    for loop in {future.get_loop() for future in futures}:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(deliver, loop)
