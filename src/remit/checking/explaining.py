"""Where a recorded case stands now. It is for an operator, so it shows looked-up values."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from remit.audit.cases import unblocking
from remit.core import values
from remit.core.actions import Action
from remit.core.admission.earlier import arguments_of
from remit.core.admission.elsewhere import live_owners, look_elsewhere
from remit.core.admission.grounds import aged
from remit.core.admission.halts import halt_on
from remit.core.admission.requests import lookups_in, shares_in
from remit.core.admission.scenes import scene_of
from remit.core.admission.states import ApprovalStage, approvals_at, write_in_doubt
from remit.core.errors import UsageError, describe, suggest
from remit.core.journal.fold import fold
from remit.core.journal.index import key
from remit.core.journal.state import ApprovalState, CaseState, RequestState, RunState
from remit.core.reports import draws_of, effect_of, lookups_of
from remit.core.results import Drawing, Effect, Halt, Lookup
from remit.core.rules import explanation, frontier
from remit.core.rules.evaluation import Scene, evaluate
from remit.core.rules.frontier import ADMISSIBLE, Frontier, Standing
from remit.core.rules.lookups import Looked, Lookups, Wanted
from remit.core.rules.operations import Truth
from remit.core.rules.predicates import Predicate
from remit.core.rules.rulebook import NO_RULES
from remit.core.rules.writing import text_of
from remit.engine.halts import Halts
from remit.ports import Clock, Journal
from remit.ports.clock import SystemClock

UNUSED: tuple[ApprovalStage, ...] = ("waiting", "approved")
"""The stages at which a resume would judge an approval's request as it was asked."""


class Explanation(Struct, frozen=True, kw_only=True):
    """The result of `explain`: what is allowed on a case now, and what is still missing."""

    case_id: str
    run_id: str
    """The run whose rulebook and principal were used."""
    closed: str | None
    """The outcome that closed the case, or `None` if it is open."""
    revisions: Mapping[str, str]
    """The host's revisions as they were last recorded."""
    frontier: Frontier
    """For each action, whether its rules allow it, ask for approval or block it, and why. One that
    they do not block may still be in `held_up`."""
    claims: Mapping[str, Truth]
    """Whether each of the rulebook's claims is true, false or unknown."""
    obligations: Mapping[str, tuple[str, ...]]
    """For each obligation, the reasons why it is not met. One that is met has none."""
    outcomes: Mapping[str, tuple[str, ...]]
    """For each outcome, what is still missing."""
    lookups: tuple[Lookup, ...] = ()
    """If you gave arguments, the recorded lookups that were used."""
    draws: tuple[Drawing, ...] = ()
    """If you gave arguments, what the request would take from allowances."""
    unrecorded: tuple[str, ...] = ()
    """The lookups that the request needs and the case has not recorded. If there are any, the
    action cannot be judged."""
    waiting: Mapping[str, Standing] = {}
    """If you gave no arguments, how the rules now judge each request of the run, or of its
    children, whose approval is undecided or unused. The key is the approval's id."""
    held_up: Mapping[str, tuple[str, ...]] = {}
    """The writes in `frontier` and `waiting` that the rules do not block, and that cannot start
    because of a write in doubt or a halt. Each has its reasons, under the same key."""
    in_doubt: Effect | None = None
    """The case's write that may or may not have happened."""


async def explain(
    journal: Journal,
    run_or_case: str,
    action: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    *,
    clock: Clock | None = None,
) -> Explanation:
    """Say which actions are now allowed on a case, and why the others are not.

    Args:
        run_or_case: A run's id or a case's id. For a case, its latest run's rulebook and principal
            are used.
        action: Explain only this action.
        arguments: Judge the action with these arguments. They are not validated, and defaults are
            not filled in. Without them, an action is shown as blocked only if no arguments could
            get it through.

    No tool is called. If a rule needs lookups, those of the case's latest matching request are
    used.
    """
    if arguments is not None and action is None:
        raise UsageError(
            "Arguments were given without an action. Name the action that they are for."
        )
    try:
        arguments = arguments and values.plain(arguments)
    except TypeError as error:
        raise UsageError(f"The arguments cannot be used: {describe(error)}") from None
    case, live, run = await viewpoint(journal, run_or_case)
    halts, now = await Halts(journal).read(), (clock or SystemClock()).now()
    return await explain_folded(journal, case, live, halts, run, now, action, arguments)


async def viewpoint(journal: Journal, run_or_case: str) -> tuple[CaseState, set[str], RunState]:
    """Return a case, its live owners, and the run that was named or else its latest."""
    case_id = await journal.find(key("run", run_or_case)) or run_or_case
    if not (entries := await journal.read(case_id)):
        raise UsageError(
            f'This journal has no run or case "{run_or_case}". Check the id and the journal.'
        )
    case = await unblocking(fold, entries)
    live = await live_owners(journal, case)
    # A sender that is gone may have ended its write since the case was read.
    if write_in_doubt(case, live) and (later := await journal.read(case_id, len(entries))):
        case = await unblocking(fold, [*entries, *later])
        live = await live_owners(journal, case)
    if case.halt:
        raise UsageError(
            f'"{case_id}" records a halt, and has no actions. See `remit halts --all`.'
        )
    if (run := case.runs.get(run_or_case, case.latest)) is None:
        raise UsageError(f'The case "{case_id}" was forgotten, so there is nothing to explain.')
    return case, live, run


async def explain_folded(
    journal: Journal,
    case: CaseState,
    live: Collection[str],
    halts: Sequence[Halt],
    run: RunState,
    now: datetime,
    action: str | None = None,
    arguments: Mapping[str, Any] | None = None,
) -> Explanation:
    """Explain a case that has been read, given its `live` owners and the `halts` in force."""
    rulebook = case.rulebook_of(run)
    names = run.action_names
    if action is not None and action not in names and not rulebook.rule(action).lookup_only:
        raise UsageError(f'{run.run_id} has no action "{action}"{suggest(action, names)}.')

    scene = scene_of(case, run, rulebook, case.revisions, now, arguments=arguments)
    scene.candid, standings, unrecorded = True, {}, dict[str, None]()
    doubt, held_up = write_in_doubt(case, live), {}
    for name in names if action is None else [action]:
        reads = _is_read(name, case) or rulebook.rule(name).effect == "read"
        known = Action.of(name, "", effect="read" if reads else "write")
        if arguments is not None and rulebook.looks_up(name):
            scene.lookups = Lookups(_recorded(case, name, scene))
        scene.elsewhere, _ = await look_elsewhere(journal, case, run, name, scene)
        # This notes the lookups that the decision needs. Giving reasons may ask for more.
        frontier.standing(known, scene, reasons=False)
        standings[name] = frontier.standing(known, scene.apart())
        if scene.lookups is not None and (lacking := scene.lookups.lacking):
            unrecorded = dict.fromkeys(one.name for one in lacking)
            standings[name] = Standing("blocked", tuple(map(_unrecorded, lacking)))
        elif standings[name].status == "needs_approval" and not standings[name].reasons:
            standings[name] = replace(standings[name], reasons=_waiver(rulebook.unless(name)))
        unruled = rulebook is not NO_RULES and not rulebook.match(name)  # Every write has a rule.
        if not (reads or unruled) and standings[name].worth_proposing:
            held_up[name] = tuple(_holds(doubt, halts, run, name))
    waiting = {}
    for approval in approvals_at(case, run, now, *UNUSED) if arguments is None else ():
        asked, name = approval.asked, case.request_of(approval).proposal.action
        if action in (None, name) and (one := await _standing_of(journal, case, approval, now)):
            waiting[asked.id] = one
            if asked.effect == "write" and one.worth_proposing:
                held_up[asked.id] = tuple(_holds(doubt, halts, case.runs[approval.run_id], name))
    lookups = lookups_of(lookups_in(scene))
    scene = scene.apart()
    draws = draws_of(shares_in(action, scene)) if action and arguments is not None else ()
    # A claim that reads arguments is neither true nor false until there are some.
    claims = {
        name: truth if (truth := evaluate(one, scene)) == evaluate(one, scene, False) else None
        for name, one in rulebook.claim_trees.items()
    }
    scene = replace(scene, arguments=None, lookups=None)
    return Explanation(
        case_id=case.case_id,
        run_id=run.run_id,
        closed=case.facts.outcome,
        revisions=dict(case.revisions),
        frontier=standings,
        claims=claims,
        obligations={n: explanation.explain(o.met, scene) for n, o in rulebook.obligations.items()},
        outcomes={name: explanation.explain(goal, scene) for name, goal in rulebook.goals.items()},
        lookups=lookups,
        draws=draws,
        unrecorded=tuple(unrecorded),
        waiting=waiting,
        held_up={name: reasons for name, reasons in held_up.items() if reasons},
        in_doubt=effect_of(doubt) if doubt else None,
    )


async def refusals(
    journal: Journal, case: CaseState, run: RunState, now: datetime
) -> dict[str, tuple[str, ...]]:
    """Say, by approval, why requests of a run or its children would be refused though approved."""
    return {
        one.asked.id: reasons
        for one in approvals_at(case, run, now, *UNUSED)
        if (reasons := await refusal(journal, case, one, now)) is not None
    }


async def refusal(
    journal: Journal, case: CaseState, approval: ApprovalState, now: datetime
) -> tuple[str, ...] | None:
    """Say why the request of an unused approval would be refused though approved, if it would."""
    standing = await _standing_of(journal, case, approval, now)
    return standing.reasons if standing and not standing.worth_proposing else None


async def _standing_of(
    journal: Journal, case: CaseState, approval: ApprovalState, now: datetime
) -> Standing | None:
    """Judge an approval's request again, unless that takes a lookup which was not recorded."""
    run, request, asked = case.runs[approval.run_id], case.request_of(approval), approval.asked
    name, rulebook = request.proposal.action, case.rulebook_of(run)
    arguments = arguments_of(request)
    revisions = {**asked.revisions, **case.revisions}
    scene = scene_of(case, run, rulebook, revisions, now, arguments, request=request)
    scene.candid, scene.lookups = True, Lookups(asked.lookups)
    scene.elsewhere, _ = await look_elsewhere(journal, case, run, name, scene)
    if aged(approval, scene):  # A resume would read that again.
        scene = replace(scene, now=approval.at, clock=now)
    known = Action.of(name, "", effect=asked.effect)
    frontier.standing(known, scene, reasons=False)
    lacking = scene.lookups is not None and scene.lookups.lacking
    return None if lacking else frontier.standing(known, scene)


def _holds(
    doubt: RequestState | None, halts: Sequence[Halt], run: RunState, action: str
) -> Iterator[str]:
    """Say what keeps a write from starting, whatever its rules say."""
    if doubt:
        yield f"No write can start until {doubt.proposal.action}, which is in doubt, is settled."
    for halt in halts:
        if halt_on([halt], run, action):
            yield f"It cannot start until {halt.id} is lifted."


def _recorded(case: CaseState, action: str, scene: Scene) -> tuple[Looked, ...]:
    """Return the lookups of the latest request that has all that these arguments need.

    One with the same arguments comes first. If none has them all, the one that gets furthest does.
    """
    every = (one for run in case.runs.values() for one in run.requests if one.lookups)
    requests = [one for one in every if one.proposal.action == action]
    requests.sort(key=lambda one: (arguments_of(one) == scene.arguments, one.at))
    best: tuple[Looked, ...] = ()
    for request in reversed(requests):
        lookups = Lookups(request.lookups)
        if not frontier.lookups_needed(action, replace(scene, lookups=lookups)):
            return request.lookups
        best = max(best, lookups.made, key=len)
    return best


def _unrecorded(wanted: Wanted) -> str:
    read = f"{wanted.action} {wanted.arguments.decode()}"
    return (
        f'The rule reads the lookup "{wanted.name}" ({read}), which is not recorded on this case.'
    )


def _waiver(unless: Predicate | None) -> tuple[str, ...]:
    """Quote an `unless`. Without arguments, none of its clauses can be named as failing."""
    return () if unless is None else (f"No approval is needed if {text_of(unless)}.",)


def _is_read(name: str, case: CaseState) -> bool:
    """Say whether an action is known to be a read. Closing a case blocked every write."""
    for run in case.runs.values():
        stopped = run.stopped
        if stopped and name in stopped.reads:
            return True
        if stopped and stopped.outcome and stopped.frontier is not None and name in run.actions:
            return stopped.frontier.get(name, ADMISSIBLE).status != "blocked"
    started = (one.intent for one in case.effects.values() if one.proposal.action == name)
    return any(intent and intent.effect == "read" for intent in started)
