"""One step: show the proposer where things stand, and record what it proposes."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from remit.core import events
from remit.core.checks import storable
from remit.core.errors import Refused, UsageError, describe
from remit.core.journal.records import Instructed, Proposed, Told
from remit.core.journal.state import CaseState, RequestState, RunState
from remit.core.limits import LimitReached, Limits
from remit.core.messages import Message, Turn
from remit.core.reports import request_of
from remit.core.results import Request
from remit.core.rules import frontier
from remit.core.rules.evaluation import evaluate
from remit.core.rules.syntax import Written
from remit.core.values import encode
from remit.core.veiling import veiled_request
from remit.engine.definition import Instructions
from remit.engine.execution import Execution
from remit.engine.model.bound import BoundModel, charged_to
from remit.engine.run.ownership import Hold
from remit.engine.stopping import GaveUp
from remit.ports import Action, Model, Proposer, Provider, ToolSpec
from remit.ports.effects import Context


class _Requests(Sequence[Request]):
    """Builds each one when it is read, so that a proposer pays only for those that it looks at.

    They are without their lookups and draws, which a proposer might pass on to its model.
    """

    def __init__(self, case: CaseState, states: list[RequestState]) -> None:
        self._case, self._states = case, states

    def __len__(self) -> int:
        return len(self._states)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _Requests(self._case, self._states[index])
        request = veiled_request(request_of(self._case, self._states[index]))
        approval = request.approval and replace(request.approval, draws=())
        return replace(request, approval=approval, draws=())


class LiveStep:
    """The `Step` port. Each part is worked out only if the proposer looks at it."""

    def __init__(self, ex: Execution, number: int, revisions: Mapping[str, str]) -> None:
        self.label: str | None = None
        self.number = number
        self._ex, self._revisions = ex, revisions

    @property
    def task(self) -> str:
        return self._ex.run.started.task.text

    @property
    def history(self) -> Sequence[Message]:
        return tuple(self._ex.run.history)

    @property
    def requests(self) -> Sequence[Request]:
        return _Requests(self._ex.case, self._ex.run.requests)

    @property
    def actions(self) -> Sequence[Action]:
        agent = self._ex.agent
        return [*(agent.model_tools if self._ex.run.shortened else agent.offered)]

    @property
    def frontier(self) -> frontier.Frontier:
        return frontier.frontier(self.actions, self._ex.host.scene(self._revisions))

    @property
    def context(self) -> Context[Any]:
        return self._ex.host.context(self.number, revisions=self._revisions)

    @property
    def model(self) -> Model:
        return BoundModel(self._ex.meter, self.number, self._ex.interrupts)

    @property
    def instructions(self) -> str:
        return self._ex.agent.instructions_for(self._ex.run)

    def evaluate(self, condition: Written, result: object = None) -> bool | None:
        tree = self._ex.agent.rulebook.check_condition(condition, "A proposer's condition")
        return evaluate(tree, self._ex.host.scene(self._revisions, arguments={}, result=result))

    async def ask(
        self,
        prompt: str = "",
        *,
        tools: Sequence[ToolSpec] | None = None,
        provider: Provider | None = None,
    ) -> Turn:
        return await self._ex.meter.converse(self.number, tools, prompt, provider)


async def take_step(ex: Execution, number: int) -> None:
    agent, budget = ex.agent, ex.meter.budget
    if ex.ownership.hold is Hold.POISED:
        await ex.ownership.take()
        if not ex.run.speaks:  # Another run joined while this one was only poised.
            return
    ex.events.emit(events.StepStarted, number)
    if budget.capped:
        await _check_spend(ex)
    revisions = (await ex.host.read()).revisions
    if callable(agent.instructions) and ex.run.instructions is None:
        await _instruct(ex, agent.instructions, ex.host.context(number, revisions=revisions))
    _tell_changes(ex, revisions)
    if agent.proposer is None:
        turn, label = await ex.meter.converse(number), None
    else:
        turn, label = await _ask_proposer(ex, agent.proposer, LiveStep(ex, number, revisions))
    if budget.capped and ex.limits.on_overspend == "discard":
        await _check_spend(ex)
    ex.ownership.note(Proposed(_with_ids(turn, ex.run), label))


async def _ask_proposer(
    ex: Execution, proposer: Proposer, step: LiveStep
) -> tuple[Turn, str | None]:
    try:
        with ex.interrupts.scope(), charged_to(step.model):
            turn = await proposer.propose(step)
    except Refused as error:
        raise GaveUp(describe(error)) from error
    return _checked(turn, ex.limits), step.label


async def _instruct(ex: Execution, function: Instructions, context: Context[Any]) -> None:
    text = await ex.host.call("instructions", function, context)
    if not isinstance(text, str):
        raise UsageError(f"The agent's instructions function must give text, not {text!r:.200}.")
    ex.ownership.note(Instructed(storable("The instructions", text)))


async def _check_spend(ex: Execution) -> None:
    """A host's proposer may only report what it spends, so that no reservation would stop it."""
    ex.meter.budget.check()
    if ex.agent.proposer and ex.run.started.proposal is None:
        await ex.meter.budget.check_allowances(ex.interrupts)


def _tell_changes(ex: Execution, revisions: Mapping[str, str]) -> None:
    """Append what has changed to the history. Editing the tool list would spoil prompt caches."""
    if not ex.agent.rulebook.rules or ex.run.only_authorizes:  # Nobody would read it.
        return
    scene, told, changes = ex.host.scene(revisions), ex.run.told, {}
    era = ex.case, ex.case.facts.outcome, ex.run.compactions  # Each can change what it was told.
    for action in ex.watch.stirred(ex.agent.offered, scene, era):
        now = frontier.standing(action, scene, reasons=False)
        if frontier.summary(now) != told.get(action.name, "admissible"):
            changes[action.name] = frontier.standing(action, scene)
    if changes:
        summaries = {name: frontier.summary(one) for name, one in changes.items()}
        ex.ownership.note(Told(frontier.notice(changes), summaries))


def _checked(turn: Turn, limits: Limits) -> Turn:
    """Hold a host's proposer to what is asked of a model. Returns the turn as it will be stored."""
    try:
        if not isinstance(turn, Turn):
            raise TypeError(f"it returned a {type(turn).__name__}")
        size = len(stored := encode(turn))
        turn = msgspec.json.decode(stored, type=Turn)
    except (TypeError, ValueError, msgspec.ValidationError) as error:
        raise UsageError(
            f"The proposer must return a Turn of text and proposals: {error}"
        ) from None
    if size > limits.turn_chars:
        raise LimitReached("turn_chars", f"The proposer's turn has {size} characters.")
    if len(turn.proposals) > limits.proposals_per_turn:
        raise LimitReached("proposals_per_turn", f"One turn had {len(turn.proposals)} proposals.")
    return turn


def _with_ids(turn: Turn, run: RunState) -> Turn:
    """Replace ids that are missing or were used before, so that results pair up on every wire."""
    used, own, proposals = run.proposal_ids, set(), []
    for place, proposal in enumerate(turn.proposals):
        label, tries = proposal.id, 0
        while not 0 < len(label) <= 256 or label in used or label in own:
            label, tries = f"remit_{len(run.numbered) + 1 + place}_{tries}", tries + 1
        own.add(label)
        proposals.append(replace(proposal, id=label) if tries else proposal)
    return replace(turn, proposals=tuple(proposals))
