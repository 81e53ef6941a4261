"""One `run` or `resume` call: what the host asked for, and its handle on the work."""

import asyncio
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from remit.core.chat import ChatMessage
from remit.core.limits import Limits
from remit.core.messages import Prompt, Proposal
from remit.core.results import Run
from remit.engine.definition import Definition
from remit.engine.run.interrupts import LEFT, Interrupts
from remit.engine.run.outlet import Outlet, Queue
from remit.ports import EventSink, Model
from remit.ports.cancel import CancelToken

LEAVING_SECONDS = 5
"""How long a call that is leaving still waits for its proposer, whose answer is paid for."""


class Job(Struct, frozen=True, kw_only=True, gc=False):
    """What the host asks a new run to do. All of it is stored."""

    task: Prompt
    trusts_task: bool = True
    trusted: tuple[Any, ...] = ()
    case: str | None
    principal: str
    context: Mapping[str, Any]
    inputs: Mapping[str, str | bool] | None = None
    session: str | None = None
    metadata: Mapping[str, Any] = {}
    redeliverable: bool
    """Whether the host named the run, so that it may exist already."""
    parent: tuple[str, int] | None = None
    proposal: Proposal | None = None
    history: tuple[ChatMessage, ...] = ()
    place: str | None = None
    scope: Mapping[str, int] | None = None


class Hookup(Struct, frozen=True, kw_only=True):
    """What the host gives for one call. Only the limits and the metadata are stored."""

    deps: Any = None
    limits: Limits | None = None
    changes: Mapping[str, Any] | None = None
    """If `limits` is the agent's with some changed, those, to lay over what the run has kept."""
    sink: EventSink | None = None
    cancel: CancelToken | None = None
    trace_parent: object = None
    revive: bool = True
    metadata: Mapping[str, Any] = {}
    """On a resume, it is laid over the run's."""
    authorizes: str | None = None
    """If the caller is to perform the run's one request, the id for that effect."""


class Call:
    """It exists before the run is open, so that the run can be stopped and heard from the start."""

    def __init__(
        self,
        agent: Definition,
        run_id: str,
        job: Job | None,
        hookup: Hookup,
        queue: Queue | None = None,
        parent: "Call | None" = None,
    ) -> None:
        self.agent, self.run_id, self.hookup, self.parent = agent, run_id, hookup, parent
        self.job = job
        """`None` for a resume."""
        self.interrupts: Interrupts = Interrupts(
            hookup.cancel, parent.interrupts if parent else None
        )
        self.outlet: Outlet = (
            parent.outlet if parent else Outlet(hookup.sink, queue, self.interrupts.stop)
        )
        self.children: dict[int, tuple[Call, asyncio.Task[Run[Any]]]] = {}
        """The calls that it has made for its children, by the request that started each."""
        self.model: Model | None = None
        """While the run is open, the model for the host's own questions."""
        self.stopping = False
        """Whether it has left the loop, and will start nothing more."""

    @property
    def root(self) -> "Call":
        return self.parent.root if self.parent else self

    def leave(self) -> None:
        """End the call without stopping its run. Each request in hand is seen through first."""
        for call in self.tree():
            call.interrupts.leaving = True
        self.interrupts.loop.call_later(LEAVING_SECONDS, self._give_up_waiting)

    def _give_up_waiting(self) -> None:
        # Stopping a call stops its children too, which would kill a command that one has started.
        for call in self.tree():
            if not any(one.interrupts.answering or one.stopping for one in call.tree()):
                call.interrupts.stop(LEFT)

    def tree(self) -> "Iterator[Call]":
        yield self
        for child, _ in self.children.values():
            yield from child.tree()
