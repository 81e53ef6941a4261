"""One caller's conversation: finding it, deciding on its requests, and following it."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import suppress

from remit.core import values
from remit.core.admission.states import approvals_at
from remit.core.errors import JournalError, UsageError
from remit.core.journal.index import key
from remit.core.journal.state import Conversation
from remit.core.status import Status
from remit.engine import decisions
from remit.engine.definition import Definition
from remit.engine.ledger import Ledger
from remit.engine.logs import log
from remit.engine.services import Services
from remit.hosts.agui.asgi import Rejection
from remit.hosts.agui.drafts import Drafts
from remit.hosts.agui.inputs import Answer, Input
from remit.hosts.agui.screen import Screen
from remit.hosts.agui.view import Json, View, Viewer, is_working, turn_id, user_id

POLL_SECONDS = 0.25
KEEP_ALIVE_SECONDS = 10
FOLLOW_SECONDS = 25
"""How long a stream waits for other people. A server that is shutting down waits for streams."""
NOT_YOURS = "You may not open this thread."
UNAVAILABLE = "The chat is unavailable just now. Try again shortly."
_FAILURES = (Status.FAILED, Status.BLOCKED, Status.LIMIT_REACHED)


class Thread:
    def __init__(self, services: Services, ledger: Ledger, viewer: Viewer) -> None:
        self._services, self._ledger, self._viewer = services, ledger, viewer
        self.caller, self.case_id = viewer.caller, ledger.case.case_id
        self._warnings: list[Json] = []

    @classmethod
    async def find(cls, services: Services, viewer: Viewer) -> "Thread":
        caller = viewer.caller
        case_id = await services.journal.find(key("session", caller.session))
        # Never the session's own name, in which a host may have put the client's thread id.
        case_id = case_id or caller.case or f"chat_{values.digest(caller.session)[:20]}"
        return cls(services, await services.current(case_id), viewer)

    def conversation(self) -> Conversation | None:
        """Return the conversation, if it has begun. Raises `Rejection` if it is someone else's."""
        conversation = self._ledger.case.sessions.get(self.caller.session)
        if (
            conversation
            and conversation.runs[0].started.commission.principal != self.caller.principal
        ):
            raise Rejection(403, NOT_YOURS)
        return conversation

    def warn(self, code: str, message: str) -> None:
        """Have the stream say that some of the request was passed over."""
        value = {"code": code, "message": message}
        self._warnings.append({"type": "CUSTOM", "name": "remit.warning", "value": value})

    async def stop(self, cancel: Callable[[str], Awaitable[object]]) -> None:
        """Cancel the runs that are at work, but none that would lose an approval by it."""
        conversation = self.conversation()
        # The latest goes first, or it would take its turn when the one before it stops.
        for run in [*reversed(conversation.runs if conversation else ())]:
            case, now = self._ledger.case, self._services.clock.now()
            if is_working(case, run, now) and not any(approvals_at(case, run, now, "approved")):
                await cancel(run.run_id)
                await self._ledger.refresh()

    async def decide(self, answers: list[Answer]) -> None:
        """Record the caller's answers to the requests of this conversation, and of no other."""
        case, conversation, caller = self._ledger.case, self.conversation(), self.caller
        runs = {
            one.run_id for run in (conversation.runs if conversation else ()) for one in run.tree()
        }
        ours = {name for name, approval in case.approvals.items() if approval.run_id in runs}
        for name in (one.interrupt_id for one in answers if one.approves):
            if name in ours and not self._viewer.may_sign(case, name):
                raise Rejection(403, "You may not approve this request.")
        for answer in answers:
            if (name := answer.interrupt_id) not in ours:
                self.warn("unknown_request", f"This thread has no request {name}.")
                continue
            reason = "" if answer.approves else "The user withdrew the request."
            decision = answer.approves, caller.principal, reason, caller.roles, None
            try:
                await decisions.decide(self._services, name, *decision)
            except UsageError:  # Its message can name an approver.
                self.warn("too_late", "That request no longer waits, so nothing was changed.")

    async def events(
        self, asked: Input, follow: bool, agent: Definition, drafts: Drafts, closed: asyncio.Event
    ) -> AsyncGenerator[list[Json], None]:
        """Yield the conversation and what happens next, until no run of it is at work.

        With `follow`, it also waits a while for what other people must decide.
        """
        which = {"threadId": asked.thread_id, "runId": asked.run_id}
        yield [{"type": "RUN_STARTED", **which, "protocolVersion": "1.0"}, *self._warnings]
        screen, witnessed = Screen([one.id for one in asked.messages]), set[str]()
        if asked.said and (conversation := self.conversation()):
            witnessed |= {run.run_id for run in conversation.runs if user_id(run) == asked.said.id}
        read = spoke = worked = time.monotonic()
        view, seen = View(), None
        with drafts.watching(self.case_id) as stirred:
            while not closed.is_set():
                stirred.clear()
                now, case, conversation = time.monotonic(), self._ledger.case, self.conversation()
                if seen != (
                    seen := (case, self._ledger.seq, conversation and len(conversation.log))
                ):
                    view = self._view(agent)
                    witnessed |= {run.run_id for run in view.working}
                batch = [*screen.show(view.messages, _draft(view, agent, drafts), view.state)]
                worked = now if view.working else worked
                waits = follow and view.state["waiting"] and not view.interrupts
                if not view.working and not (waits and now < worked + FOLLOW_SECONDS):
                    yield [*batch, self._ending(which, view, witnessed)]
                    return
                if batch or now > spoke + KEEP_ALIVE_SECONDS:
                    spoke = now
                    yield batch
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_SECONDS):
                        await stirred.wait()
                if time.monotonic() >= read + POLL_SECONDS:
                    read = time.monotonic()
                    try:
                        await self._ledger.refresh()
                    except JournalError as error:
                        log("A chat's stream lost its journal.", error=error)
                        break
        yield [{"type": "RUN_ERROR", "code": "unavailable", "message": UNAVAILABLE}]

    def _view(self, agent: Definition) -> View:
        if conversation := self.conversation():
            return self._viewer.view(self._ledger.case, conversation, self._services.clock.now())
        return View(state={"agent": agent.name, "status": "new", "waiting": []})

    def _ending(self, which: Json, view: View, witnessed: set[str]) -> Json:
        """A run's `reason` is left out, since it can hold an exception's message."""
        statuses = [*self._statuses(witnessed)]
        if failed := next((one for one in statuses if one in _FAILURES), None):
            message = "The message could not be answered."
            return {"type": "RUN_ERROR", "code": failed.value, "message": message}
        outcome: Json = {"type": "cancelled" if Status.CANCELLED in statuses else "success"}
        if view.interrupts:
            outcome = {"type": "interrupt", "interrupts": view.interrupts}
        return {"type": "RUN_FINISHED", **which, "outcome": outcome}

    def _statuses(self, run_ids: set[str]) -> Iterator[Status]:
        runs = (self._ledger.case.runs.get(one) for one in sorted(run_ids))
        return (run.stopped.status for run in runs if run and run.stopped)


def _draft(view: View, agent: Definition, drafts: Drafts) -> Json | None:
    """Return what a model is writing, unless a validator has yet to see it."""
    for run in view.working:
        draft, writer = drafts.by_run.get(run.run_id), agent.team.get(run.agent)
        if draft and draft.text and writer and not writer.validate:
            name = turn_id(run.run_id, draft.step)
            if all(one["id"] != name for one in view.messages):
                return {"id": name, "role": "assistant", "name": run.agent, "content": draft.text}
    return None
