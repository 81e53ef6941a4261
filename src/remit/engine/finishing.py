"""Finishing is a proposal too, and only the rulebook completes a case."""

from remit.core import events
from remit.core.errors import describe
from remit.core.evaluation import Scene, evaluate
from remit.core.explanation import explain
from remit.core.frontier import awaited
from remit.core.messages import Turn
from remit.core.predicates import any_of
from remit.core.records import Status, Stopped, Told
from remit.engine.execution import Execution


def reached(scene: Scene) -> str | None:
    """Return the outcome that closed the case, or else the first that is true now."""
    true = (name for name, when in scene.rulebook.outcomes.items() if evaluate(when, scene))
    return scene.facts.outcome or next(true, None)


async def finish(ex: Execution, turn: Turn) -> Stopped | None:
    """Accept a final answer, wait for the evidence that it lacks, or say what is missing."""
    try:
        ex.agent.output.parse(turn.text)
    except Exception as error:  # A host's own validators run here, and may raise anything.
        why = str(error)[:2000] if type(error) is ValueError else describe(error)
        return await _refuse(ex, f"The answer does not match the schema: {why}. Answer again.")
    if not (outcomes := ex.agent.rulebook.outcomes):
        return Stopped(Status.COMPLETED, "The agent gave its answer.", turn.text)

    await ex.ledger.refresh()
    scene = ex.scene(await ex.observe())
    if outcome := reached(scene):
        return Stopped(Status.COMPLETED, f'The case reached "{outcome}".', turn.text, outcome)
    missing = " ".join(f'For "{n}": {" ".join(explain(w, scene))}' for n, w in outcomes.items())
    if kinds := awaited(any_of(*outcomes.values()), scene):
        return needs_evidence(kinds, f"The case is not done. {missing}")
    return await _refuse(ex, f"The case is not done, so you cannot finish yet. {missing}")


def needs_evidence(kinds: tuple[str, ...], why: str) -> Stopped:
    reason = f"{why} Submit {' and '.join(kinds)} evidence, then resume."
    return Stopped(Status.NEEDS_EVIDENCE, reason, awaits=kinds)


async def _refuse(ex: Execution, reason: str) -> Stopped | None:
    await ex.record(Told(f"[Remit] {reason}"))
    ex.emit(events.RequestRefused, None, reason)
    return None
