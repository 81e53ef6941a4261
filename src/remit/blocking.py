"""The runtime for code that is not async. It runs the same one loop, on a thread of its own."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, AsyncExitStack, contextmanager, suppress
from functools import partial, wraps
from queue import Empty, SimpleQueue
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack, cast

from remit.agent import Agent
from remit.core.errors import UsageError
from remit.core.events import Event
from remit.core.results import Output_co, Run
from remit.engine.door import FORKED
from remit.engine.model.outer import blocking_context
from remit.engine.stream import Stream
from remit.options import ResumeOptions, RunOptions
from remit.ports.cancel import CancelToken
from remit.runtime import Runtime

P = ParamSpec("P")
T = TypeVar("T")
_BETWEEN_SIGNALS = 0.1
"""A wait misses a signal that comes just as it begins, and on Windows it misses every one."""
_CLOSED = "Use it in a block: `with BlockingRuntime(...) as runtime:`."


def _blocking(
    method: Callable[Concatenate[Runtime, P], Coroutine[Any, Any, T]], *, runs: bool = False
) -> Callable[Concatenate["BlockingRuntime", P], T]:
    @wraps(method)
    def call(self: "BlockingRuntime", /, *args: P.args, **kwargs: P.kwargs) -> T:
        with _own_token(kwargs if runs else {}) as token:
            return self._wait(lambda: method(self._runtime, *args, **kwargs), token)

    return call


class _Token(CancelToken):
    _ctrl_c: BaseException | None = None

    def interrupt(self, error: BaseException) -> None:
        """Cancel, for an exception that a signal has raised. A second Ctrl-C forces it."""
        pressed = isinstance(error, KeyboardInterrupt)
        if pressed and self._ctrl_c is None:
            self._ctrl_c = error
        self.cancel(force=pressed and error is not self._ctrl_c)


@contextmanager
def _own_token(options: Any) -> Iterator[_Token]:
    """Put a token in the options that Ctrl-C can set, and that follows the host's."""
    own, hosts = _Token(), options.get("cancel")
    if isinstance(hosts, CancelToken | None):
        options["cancel"] = own
    if not isinstance(hosts, CancelToken):
        yield own
        return
    unwatch = hosts.watch(lambda: own.cancel(force=hosts.forced))
    try:
        yield own
    finally:
        unwatch()


class BlockingRuntime:
    """A `Runtime` for code that is not async. Use it in a `with` block, from any number of threads.

    Each method does what the `Runtime` method of the same name does, and blocks until it is done.

    Args:
        runtime: The runtime to wrap. The default keeps its records in memory.

    Ctrl-C cancels the call that it interrupts, waits for the run to stop, and then raises
    `KeyboardInterrupt`. A second Ctrl-C cuts off a write that is still running.
    """

    def __init__(self, runtime: Runtime | None = None) -> None:
        if runtime is not None and not isinstance(runtime, Runtime):
            raise UsageError('It wraps a Runtime, as in BlockingRuntime(Runtime("remit.db")).')
        self._runtime = runtime or Runtime()
        self._thread: _LoopThread | None = None
        self._blocks = 0
        self._counting = threading.Lock()

    def __enter__(self) -> Self:
        self._check_process()
        with self._counting:
            self._thread = self._thread or _LoopThread(self._runtime)
            self._blocks += 1
        return self

    def __exit__(self, *_: object) -> None:
        if (thread := self._thread) is None or thread.process != os.getpid():
            return
        with self._counting:
            self._blocks -= 1
            if not self._blocks:
                self._thread = None
                thread.close()

    def run(
        self, agent: Agent[Output_co], task: str, **options: Unpack[RunOptions]
    ) -> Run[Output_co]:
        """Start a run, and return how it ended. See `Runtime.run`."""
        with _own_token(options) as token:
            return self._wait(lambda: self._runtime.run(agent, task, **options), token)

    def resume(
        self, agent: Agent[Output_co], run_id: str, **options: Unpack[ResumeOptions]
    ) -> Run[Output_co]:
        """Continue a run, and return how it ended. See `Runtime.resume`."""
        with _own_token(options) as token:
            return self._wait(lambda: self._runtime.resume(agent, run_id, **options), token)

    def stream(
        self, agent: Agent[Any], task: str, **options: Unpack[RunOptions]
    ) -> AbstractContextManager[Iterator[Event]]:
        """Start a run, and iterate over its events: `with runtime.stream(...) as events`.

        Leaving the block early cancels the run.
        """
        return self._streaming(lambda: self._runtime.stream(agent, task, **options), options)

    def stream_resume(
        self, agent: Agent[Any], run_id: str, **options: Unpack[ResumeOptions]
    ) -> AbstractContextManager[Iterator[Event]]:
        """Continue a run, and iterate over its events as with `stream`."""
        begin = self._runtime.stream_resume
        return self._streaming(lambda: begin(agent, run_id, **options), options)

    propose = _blocking(Runtime.propose, runs=True)
    """Check one tool call against the rules, and perform it. See `Runtime.propose`."""
    authorize = _blocking(Runtime.authorize, runs=True)
    """Ask whether your own loop may perform a tool call. See `Runtime.authorize`."""
    report = _blocking(Runtime.report)
    """Record how an authorized call ended. See `Runtime.report`."""
    enqueue = _blocking(Runtime.enqueue)
    """Record a run for a worker to start. See `Runtime.enqueue`."""
    approve = _blocking(Runtime.approve)
    """Approve a waiting request. See `Runtime.approve`."""
    deny = _blocking(Runtime.deny)
    """Deny a waiting request. See `Runtime.deny`."""
    halt = _blocking(Runtime.halt)
    """Stop work in every process. See `Runtime.halt`."""
    lift = _blocking(Runtime.lift)
    """End a halt. See `Runtime.lift`."""
    halts = _blocking(Runtime.halts)
    """Return the halts that are in force. See `Runtime.halts`."""
    submit = _blocking(Runtime.submit)
    """Add outside evidence to a case. See `Runtime.submit`."""
    resolve = _blocking(Runtime.resolve)
    """Say whether a write that is in doubt happened. See `Runtime.resolve`."""
    cancel = _blocking(Runtime.cancel)
    """Cancel a run, and wait for it to stop. See `Runtime.cancel`."""
    show = _blocking(Runtime.show)
    """Return what the journal holds about a run. See `Runtime.show`."""
    history = _blocking(Runtime.history)
    """Return the messages of a conversation. See `Runtime.history`."""
    pending = _blocking(Runtime.pending)
    """Return the approvals that wait for a decision. See `Runtime.pending`."""

    @contextmanager
    def _streaming(
        self, begin: Callable[[], Stream[Any]], options: Any
    ) -> Iterator[Iterator[Event]]:
        with _own_token(options) as token:
            stream, stack = begin(), AsyncExitStack()
            try:
                self._wait(lambda: stack.enter_async_context(stream), token)
                yield self._events(stream, token)
            except KeyboardInterrupt as error:
                token.interrupt(error)
                raise
            finally:
                self._wait(stack.aclose, token)

    def _events(self, stream: Stream[Any], token: _Token) -> Iterator[Event]:
        while ready := self._wait(stream.take_all, token):
            yield from ready

    def _wait(self, start: Callable[[], Coroutine[Any, Any, T]], token: _Token) -> T:
        self._check_process()
        if (thread := self._thread) is None:
            raise UsageError(_CLOSED)
        if threading.current_thread() is thread.thread:
            raise UsageError(
                "A sink or async tool cannot block on the runtime that is calling it. Make the "
                "call from a sync tool, or after the run has returned."
            )
        errand = _Errand(start)
        interruption: BaseException | None = None
        while True:
            try:  # All of it is in here, since a signal can raise anywhere once the call has begun.
                if interruption is not None:
                    token.interrupt(interruption)
                thread.see_through(errand, cancel=interruption is not None)
                break
            except BaseException as error:
                if token.forced:
                    raise
                interruption = error
        if interruption is not None:
            raise interruption
        return errand.result()

    def _check_process(self) -> None:
        if (thread := self._thread) is not None and thread.process != os.getpid():
            raise UsageError(FORKED)


class _Errand(Generic[T]):
    """One call, which the loop makes for another thread.

    It is no `Future`, whose lock a signal could leave with that thread for good.
    """

    def __init__(self, start: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._start, self._context = start, blocking_context()
        self._task: asyncio.Task[None] | None = None
        self._ends: list[tuple[Any, BaseException | None]] = []
        """Its result or its error. The first stands."""
        self._bell: SimpleQueue[None] = SimpleQueue()

    def begin(self, cancel: bool) -> None:
        """On the loop, start it unless it has started, and then cancel it if that is asked."""
        if self._task is None:
            self._task = asyncio.create_task(self._call(), context=self._context)
            self._task.add_done_callback(self.abandon)
        if cancel:
            self._task.cancel()

    def abandon(self, _: object = None) -> None:
        """Answer it, if it never got to run."""
        if not self._ends:
            self._end(None, UsageError(_CLOSED))

    def wait(self) -> None:
        while not self._ends:
            with suppress(Empty):
                self._bell.get(timeout=_BETWEEN_SIGNALS)

    def result(self) -> T:
        result, error = self._ends[0]
        if error is not None:
            raise error
        return cast(T, result)

    async def _call(self) -> None:
        try:
            self._end(await self._start(), None)
        except BaseException as error:  # Even `SystemExit`, which would end the loop.
            self._end(None, error)

    def _end(self, result: object, error: BaseException | None) -> None:
        self._ends.append((result, error))
        self._bell.put(None)


class _LoopThread:
    """An event loop on a thread, with a runtime open in it."""

    def __init__(self, runtime: Runtime) -> None:
        self.process = os.getpid()
        self._errands: set[_Errand[Any]] = set()
        self._done, self._ended = asyncio.Event(), False
        ready: Future[asyncio.AbstractEventLoop] = Future()
        self.thread = threading.Thread(None, self._serve, "remit", [runtime, ready], daemon=True)
        self.thread.start()
        self._loop = ready.result()

    def see_through(self, errand: _Errand[Any], *, cancel: bool) -> None:
        """Have an errand run, and wait for its end. After an interruption, call this again."""
        self._errands.add(errand)
        self._soon(partial(errand.begin, cancel))
        if self._ended:
            errand.abandon()
        errand.wait()
        self._errands.discard(errand)

    def close(self) -> None:
        self._soon(self._done.set)
        self.thread.join()

    def _serve(self, runtime: Runtime, ready: "Future[asyncio.AbstractEventLoop]") -> None:
        async def hold_open() -> None:
            async with runtime:
                ready.set_result(asyncio.get_running_loop())
                await self._done.wait()

        try:
            asyncio.run(hold_open())
        except BaseException as error:
            if ready.done():
                raise
            ready.set_exception(error)
        finally:
            self._ended = True
            for errand in self._errands.copy():
                errand.abandon()

    def _soon(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # The loop has closed, and `_serve` answers every call.
            self._loop.call_soon_threadsafe(callback)
