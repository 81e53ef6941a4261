"""Child agents. Each is a run on its parent's case, in a task that its parent always joins.

A child's id follows from the request that started it, so a resume finds it again.
"""

import asyncio
from collections.abc import Callable, Collection, Coroutine
from typing import Any

import msgspec

from remit.core.errors import JournalError
from remit.core.journal.endings import holds_doubt
from remit.core.journal.records import Stopped
from remit.core.journal.state import RequestState, RunState
from remit.core.limits import Limits
from remit.core.messages import Prompt
from remit.core.results import Run
from remit.engine.definition import Definition, narrowed
from remit.engine.run.call import Call, Hookup, Job
from remit.engine.run.cancelling import cancel_run
from remit.engine.run.interrupts import LEFT
from remit.engine.run.ownership import Ownership
from remit.ports import Journal
from remit.ports.cancel import outlast


class Children:
    """One call's children. A method that takes `numbers` takes `None` for all of them."""

    def __init__(
        self,
        call: Call,
        ownership: Ownership,
        journal: Journal,
        limits: Limits,
        execute: Callable[[Call], Coroutine[Any, Any, Run[Any]]],
    ) -> None:
        self._call, self._ownership, self._journal = call, ownership, journal
        self._limits, self._execute = limits, execute

    def __contains__(self, number: int) -> bool:
        return number in self._call.children or number in self._ownership.run.children

    def launch(self, parent: Definition, request: RequestState) -> None:
        """Start the child that an admitted request asks for, or take it up, unless it has ended."""
        call, run, number = self._call, self._ownership.run, request.number
        known = run.children.get(number)
        ended = known and not (known.unfinished or known.cancelled_in_doubt)
        if number in call.children or ended:
            return
        assert request.intent is not None
        agent = narrowed(parent, parent.children[request.proposal.action].agent)
        commission = run.started.commission
        job = Job(
            task=Prompt(msgspec.json.decode(request.intent.arguments)["task"]),
            trusts_task=False,
            case=commission.case_id,
            principal=commission.principal,
            context=commission.context,
            redeliverable=True,
            parent=(run.run_id, number),
        )
        hookup = Hookup(deps=call.hookup.deps, limits=agent.limits.within(self._limits))
        child = Call(agent, f"{run.run_id}/{number}", job, hookup, parent=call)
        task = asyncio.create_task(self._execute(child), name=f"remit {child.run_id}")
        call.children[number] = child, task

    def revive(self, parent: Definition) -> None:
        """Take up the children that an earlier call left waiting, or lost with its process."""
        for request in self._ownership.run.requests if parent.children else ():
            refused = request.receipt is not None and request.receipt.status == "refused"
            if request.intent and request.proposal.action in parent.children and not refused:
                self.launch(parent, request)

    async def join(self, numbers: Collection[int] | None = None) -> Stopped | None:
        """Wait for children to stop. Returns the parent's ending if one of them waits."""
        launched, ownership = self._call.children, self._ownership
        await self.outwait(numbers)
        for number in sorted({*launched, *ownership.run.children}) if numbers is None else numbers:
            if number in launched:
                result = launched[number][1].result()
                if ownership.run.children[number].stopped is None:
                    self._call.interrupts.check()
                    if self._call.interrupts.leaving:
                        return LEFT
                    raise JournalError(result.reason)
            child = ownership.run.children[number]
            if child.stopped and (child.unfinished or holds_doubt(ownership.case, child)):
                reason = f'Its child "{child.started.agent}" waits. {child.stopped.reason}'
                return Stopped(
                    child.stopped.status,
                    reason,
                    awaits=child.stopped.awaits,
                    halt=child.stopped.halt,
                )
        return None

    async def outwait(self, numbers: Collection[int] | None = None) -> None:
        """Wait for the children's tasks. Whatever stops a parent stops its children."""
        if self._call.children and (tasks := [task for _, task in self._launched(numbers)]):
            ended = asyncio.gather(*tasks, return_exceptions=True)
            await outlast(ended, self._call.interrupts.stop)

    async def stop(self, ending: Stopped, numbers: Collection[int] | None = None) -> None:
        """Stop children, and cancel those that wait, which voids their approvals."""
        for child, _ in self._launched(numbers):
            known = self._ownership.case.runs.get(child.run_id)
            if not (known and known.dismissed):  # That one is only settling its write.
                child.interrupts.stop(ending)
        await self.outwait(numbers)
        for number, run in list(self._ownership.run.children.items()):
            if (numbers is None or number in numbers) and run.unfinished:
                with self._call.interrupts.journal_scope():
                    await cancel_run(self._journal, self._ownership.ledger, run.run_id)

    async def let_go(self) -> None:
        """Wait for the children and forget them, so that a new owner can take them up."""
        await self.outwait()
        self._call.children.clear()

    async def at_work(self, run: RunState) -> bool:
        """Whether some call, of this tree or any other, is still carrying a run on.

        Within one tree its lock does not tell. A child that has just been revived has yet to take
        it, and a parent that has given up holds it until its children have stopped.
        """
        for member in self._call.root.tree():
            if member.run_id == run.run_id:
                return not member.stopping
        if run.owner is None:
            return False
        return await self._ownership.presence(self._journal, run.owner) == "live"

    def _launched(
        self, numbers: Collection[int] | None
    ) -> list[tuple[Call, "asyncio.Task[Run[Any]]"]]:
        return [one for n, one in self._call.children.items() if numbers is None or n in numbers]
