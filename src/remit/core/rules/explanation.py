"""Why a predicate is not true, and what would make it so, in words for a model or a person."""

from collections.abc import Iterator
from datetime import timedelta
from typing import assert_never

from remit.core.rules import predicates as p
from remit.core.rules.evaluation import (
    OPEN,
    Scene,
    evaluate,
    origin_of,
    readers_in,
    takes_too_much,
    value,
)
from remit.core.rules.facts import Evidence
from remit.core.rules.operations import MAX_STEPS, TooMuch, Work, as_json
from remit.core.rules.rulebook import Rulebook
from remit.core.rules.selection import select
from remit.core.rules.terms import CASE
from remit.core.rules.writing import text_of
from remit.core.spans import spelt
from remit.core.values import MISSING, encode

_MUST = {
    "eq": "be",
    "ne": "differ from",
    "lt": "be less than",
    "le": "be at most",
    "gt": "be more than",
    "ge": "be at least",
    "in": "be one of",
}


def explain(predicate: p.Predicate, scene: Scene) -> tuple[str, ...]:
    """Return a sentence or two for each thing that keeps `predicate` from being true."""
    if not is_simple(predicate, scene.rulebook) and takes_too_much(predicate, scene):
        return (f"Judging it takes over {MAX_STEPS:,} steps. Ask for less at a time.",)
    return tuple(dict.fromkeys(_obstacles(predicate, scene, True)))


def is_simple(node: p.Node, rulebook: Rulebook) -> bool:
    """Whether a tree only compares values that are read as they are."""
    return all(
        isinstance(one, p.Simple | p.Predicate) and type(one) is not p.Holds
        for one in rulebook.walk(node)
    )


def is_private(node: p.Node, rulebook: Rulebook) -> bool:
    """Whether a tree reads what a proposer may not have seen."""
    return any(isinstance(one, p.Read | p.Context | p.Requests) for one in rulebook.walk(node))


def in_words(template: str, scene: Scene) -> str | None:
    """Return a template filled in, or if that would tell a proposer too much, what it is for."""
    holes = scene.rulebook.template(template).values
    if scene.candid or not any(is_private(one, scene.rulebook) for one in holes):
        return scene.fill(template)
    return " and ".join(dict.fromkeys(_hole(one, scene) for one in holes))


def _hole(hole: p.Operand, scene: Scene) -> str:
    if not is_private(hole, scene.rulebook):
        return _operand(hole, scene)
    return f"this {hole.path if isinstance(hole, p.Context) else text_of(hole)}"


def short(revision: str) -> str:
    """Abbreviate a revision that is a long hash."""
    return revision[:7] if len(revision) >= 32 and revision.isalnum() else revision


def _obstacles(predicate: p.Predicate, scene: Scene, want: bool) -> Iterator[str]:
    if evaluate(predicate, scene, want) is want:
        return
    whole = isinstance(predicate, p.All | p.Because | p.Claim) and want
    if not (whole or scene.candid) and is_private(predicate, scene.rulebook):
        # Which of its parts failed, or whether it was false or unknown, would tell of the values.
        yield from _as_written(predicate, scene, want)
        return
    match predicate:
        case p.Not(part):
            yield from _obstacles(part, scene, not want)
        case p.Otherwise(part):
            yield from _obstacles(part, scene, want)
        case p.Because(part, text, leads=True):
            yield text
            yield from _obstacles(part, scene, want)
        case p.Because(part, text):
            yield text
            for node in scene.rulebook.walk(part):
                if isinstance(node, p.Fresh | p.Ever):
                    yield from (_note(r) for r in _deciding(node, scene) if r.note and not r.holds)
        case p.All(parts) | p.AnyOf(parts) if (type(predicate) is p.All) == want:
            for part in parts:
                yield from (found := [*_obstacles(part, scene, want)])
                if found and _looks_up(predicate, scene.rulebook):
                    break  # Nothing was looked up for the rest.
        case p.All(parts) | p.AnyOf(parts):
            # What hangs on the case's inputs alone can never change, so it is no way out.
            open_to_change = [part for part in parts if not fixed(part, scene.rulebook)] or parts
            ways = dict.fromkeys(" ".join(_obstacles(way, scene, want)) for way in open_to_change)
            yield " Or else: ".join(ways) or "The rulebook never allows it."
        case p.Fresh() | p.Ever():
            yield _about_evidence(predicate, scene)
        case p.Performed(action):
            yield f"{action} has {'not been' if want else 'already been'} performed."
        case p.Claim(name):
            yield f'The claim "{name}" must {"" if want else "not "}hold.'
            yield from _obstacles(scene.rulebook.claim_trees[name], scene, want)
        case p.Trusted(path, kind):
            if (origin := origin_of(predicate, scene)) is None:
                yield f'"{path}" must {"" if want else "not "}come from a trusted source.'
            else:
                must = f' It must {"" if want else "not "}be trusted as "{kind}".' if kind else ""
                yield f'The value of "{path}"{_sole_link(path, scene)} {origin.story()}.{must}'
        case p.Holds(p.Call("may_see", (who,))) if want and (hidden := _hidden(who, scene)):
            yield hidden
        case p.Before(one, other) | p.After(one, other):
            order = type(predicate).__name__.lower()
            yield f"{_mark(one)} must {'' if want else 'not '}come {order} {_mark(other)}."
            if want:
                yield from _obstacles(one, scene, True)
        case p.Holds():
            yield from _as_written(predicate, scene, want)
        case p.Compare(name, left, right):
            must = f"must {'' if want else 'not '}{_MUST[name]}"
            yield f"{_operand(left, scene)} {must} {_operand(right, scene)}."
            for side in (left, right):
                if isinstance(side, p.Found) and not _deciding(p.Fresh(side.kind), scene):
                    yield _about_evidence(p.Fresh(side.kind), scene)
        case _:
            assert_never(predicate)


def _sole_link(path: str, scene: Scene) -> str:
    """A reader cannot tell which word was taken for a link. Of several, the story names one."""
    if path.split(".")[-1] != "@links":
        return ""
    found = {one for one in select(scene.arguments, path) if isinstance(one, str)}
    return f" ({found.pop()[:80]!a})" if len(found) == 1 else ""


def _hidden(who: p.Operand, scene: Scene) -> str | None:
    if scene.kept_from is None or (readers := value(who, scene)) is MISSING or readers is OPEN:
        return None
    try:
        kept = scene.kept_from(readers_in(readers))
    except TooMuch:
        return None
    return kept and f"{value_text(kept[0])} may not see {kept[1]}."


def _looks_up(node: p.Node, rulebook: Rulebook) -> bool:
    return bool(rulebook.lookups) and any(isinstance(one, p.Read) for one in rulebook.walk(node))


def _as_written(clause: p.Predicate, scene: Scene, want: bool) -> Iterator[str]:
    """Quote a clause, and say what the proposer can change about it."""
    yield f"This must be {'true' if want else 'false'}: {text_of(clause)}."
    nodes = [*scene.rulebook.walk(clause)]
    if paths := dict.fromkeys(f'"{node.path}"' for node in nodes if isinstance(node, p.Arg)):
        yield f"Check {' and '.join(paths)}."
    elif not any(isinstance(node, p.Fresh | p.Found) for node in nodes):
        yield "Other arguments would not change that."
    for node in nodes:
        if isinstance(node, p.Fresh | p.Found) and not _deciding(p.Fresh(node.kind), scene):
            yield _about_evidence(p.Fresh(node.kind), scene)


def fixed(predicate: p.Predicate, rulebook: Rulebook) -> bool:
    """Whether a predicate reads nothing but the case's inputs."""
    joining = (p.All, p.AnyOf, p.Not, p.Otherwise, p.Because, p.Claim, p.Compare)
    steady = (*joining, p.Constant, p.Exact, p.Given)
    return all(isinstance(node, steady) for node in rulebook.walk(predicate))


def _mark(mark: p.Mark) -> str:
    return mark.action if isinstance(mark, p.Performed) else f'"{mark.kind}" evidence'


def _deciding(leaf: p.Fresh | p.Ever, scene: Scene) -> list[Evidence]:
    if (about := scene.subject(leaf.kind)) is None:
        return []
    return scene.records(leaf.kind, about[0], about[1] if isinstance(leaf, p.Fresh) else None)


def _note(record: Evidence) -> str:
    return f"{record.by} wrote: {encode(record.note).decode()}."


def _lacked(record: Evidence, scene: Scene) -> str:
    """For an undecided record, say what its rule looked for, which may be a mistyped path."""
    book, action = scene.rulebook, record.action or ""
    undecided = record.holds is None and record.kind in book.rule(action).proves
    nodes = book.walk(book.proof(action, record.kind)) if undecided else ()
    paths = " or ".join({f'"{n.path}"': 0 for n in nodes if isinstance(n, p.Result) and n.path})
    return f" The result of {record.action} lacked {paths}, or had another type." if paths else ""


def _about_evidence(leaf: p.Fresh | p.Ever, scene: Scene) -> str:
    kind, terms = leaf.kind, scene.rulebook.kind(leaf.kind)
    if (about := scene.subject(kind)) is None:
        return f'"{kind}" is about {terms.subject}, which these arguments do not name.'
    subject, now = about
    name = "the case" if subject == CASE else in_words(terms.subject, scene)
    if records := _deciding(leaf, scene):
        if len({record.holds for record in records}) > 1:
            return f'The records of "{kind}" disagree, and will until {name} changes.'
        verdict = {True: "holds", False: "does not hold", None: "is undecided"}[records[0].holds]
        more = f" {_note(records[0])}" if records[0].note else ""
        return f'"{kind}" {verdict} for {name}.{more}{_lacked(records[0], scene)}'

    if terms.independent:
        remedy = f"It must come from someone other than {scene.principal or 'the principal'}."
    elif provers := scene.rulebook.provers[kind]:
        remedy = f"Run {' or '.join(provers)}."
    else:
        remedy = "It must be submitted from outside."
    if not (lapsed := scene.records(kind, subject, None)):
        return f'There is no "{kind}" evidence for {name} yet. {remedy}'
    if lapsed[0].revision == now:
        return f'"{kind}" for {name} is older than {terms.max_age}. {remedy}'
    then = short(lapsed[0].revision)
    return f'"{kind}" was last checked at {then}, and {name} is now at {short(now)}. {remedy}'


def _operand(operand: p.Operand, scene: Scene) -> str:
    found = value(operand, scene)
    if found is MISSING:
        shown = "unknown"
    else:
        found = short(found) if isinstance(operand, p.Revision) and found is not OPEN else found
        shown = "any" if found is OPEN else value_text(found)
    match operand:
        case p.Constant() | p.Exact():
            return shown
        case p.Arg(path) | p.Result(path) | p.Given(path) | p.Revision(path):
            return f'"{path}" ({shown})'
        case p.Found(kind, path):
            return f'"{path}" of "{kind}" ({shown})'
        case p.Span():
            return text_of(operand)
        case _:
            return f"{text_of(operand)} ({shown})"


def value_text(found: object) -> str:
    """Return a value as a reason shows it."""
    if isinstance(found, timedelta):
        return f"-{spelt(-found)}" if found < timedelta() else spelt(found)
    try:
        return encode(as_json(found, Work())).decode(errors="replace")[:200]
    except (TooMuch, RecursionError):
        return "too large to show"
