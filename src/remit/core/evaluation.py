"""What a predicate means: strong three-valued logic over a case's facts.

A scene may leave things open: the arguments, before any are proposed, or outside evidence that has
not arrived. An open leaf takes whichever value helps the whole, so the answer becomes "could this
be true?". That one device gives both the frontier and the decision to wait for evidence.
"""

import operator
from collections.abc import Callable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeAlias, assert_never

from msgspec import Struct

from remit.core import predicates as p
from remit.core.facts import Evidence, Facts, same_person
from remit.core.rulebook import CASE, Rulebook
from remit.core.values import MISSING, dig, fill

Truth: TypeAlias = bool | None
OPEN: Any = object()


class Grounds(Struct):
    """All that an evaluation read, which is what an approval is bound to."""

    values: dict[str, Any] = {}
    evidence: list[Evidence] = []


class Scene(Struct, kw_only=True):
    """Everything that a predicate is evaluated against."""

    rulebook: Rulebook
    facts: Facts
    revisions: Mapping[str, str]
    principal: str
    now: datetime
    arguments: Mapping[str, Any] | None = None
    """`None` leaves them open."""
    result: Any = MISSING
    awaited: set[str] | None = None
    """If given, absent outside evidence is open, and its kinds are collected here."""
    grounds: Grounds | None = None
    """If given, what is read is collected here."""

    def subject(self, kind: str) -> tuple[str, str] | None:
        """Return the kind's subject and its revision now, or `None` if arguments must name it."""
        template = self.rulebook.kind(kind).subject
        subject = template if template == CASE else fill(template, self.arguments)
        if subject is None:
            return None
        hosted = None if template == CASE else self.revisions.get(subject)
        return subject, self.facts.revision_of(template, subject) if hosted is None else hosted

    def conflicts_are_unknown(self, kind: str, subject: str) -> bool:
        default = "unknown" if subject in self.revisions else "latest"
        return (self.rulebook.kind(kind).conflicts or default) == "unknown"

    def records(self, kind: str, subject: str, revision: str | None) -> list[Evidence]:
        """Return the records that decide `kind`: current ones, or with no revision, the last."""
        terms = self.rulebook.kind(kind)
        counted: list[Evidence] = []
        for record in reversed(self.facts.evidence.get((kind, subject, revision), ())):
            if terms.independent and record.holds and same_person(record.by, self.principal):
                continue
            aged = terms.max_age is not None and self.now - record.at > terms.max_age
            if aged and revision is not None:
                continue
            if not counted or record.revision == counted[0].revision:
                counted.append(record)
            if not self.conflicts_are_unknown(kind, subject):
                break
        return counted


def evaluate(predicate: p.Predicate, scene: Scene, hope: bool = True) -> Truth:
    """Return the predicate's truth. `hope` is the value that open leaves take."""
    match predicate:
        case p.Fresh(kind) | p.Ever(kind):
            records = _records(kind, scene, current=type(predicate) is p.Fresh)
            truth: Truth = hope if records is OPEN else _agreed([r.holds for r in records], None)
            return truth
        case p.All(parts) | p.AnyOf(parts):
            # No short cut: the grounds of an approval must not depend on the order of the parts.
            truths = [evaluate(part, scene, hope) for part in parts]
            decisive = type(predicate) is p.AnyOf
            return decisive if decisive in truths else None if None in truths else not decisive
        case p.Compare(name, left, right):
            one, other = value(left, scene), value(right, scene)
            if one is MISSING or other is MISSING:
                return None
            return hope if one is OPEN or other is OPEN else compare(name, one, other)
        case p.Not(part):
            truth = evaluate(part, scene, not hope)
            return None if truth is None else not truth
        case p.Otherwise(part, default):
            truth = evaluate(part, scene, hope)
            return default if truth is None else truth
        case p.Because(part):
            return evaluate(part, scene, hope)
        case p.Performed(action):
            done = scene.facts.performed[action] > 0
            if scene.grounds is not None:
                scene.grounds.values[f"performed {action}"] = done
            return done
        case _:
            assert_never(predicate)


def value(operand: p.Operand, scene: Scene) -> Any:
    """Return the operand's value, which may be `MISSING` or `OPEN`."""
    match operand:
        case p.Constant(constant) | p.Exact(constant):
            return constant
        case p.Arg(path):
            return OPEN if scene.arguments is None else dig(scene.arguments, path)
        case p.Result(path):
            return dig(scene.result, path)
        case p.Given(name):
            return scene.facts.inputs.get(name, MISSING)
        case p.Revision(subject):
            now = f"#{scene.facts.revision}" if subject == CASE else scene.revisions.get(subject)
            if scene.grounds is not None:
                scene.grounds.values[f"revision {subject}"] = now
            return MISSING if now is None else now
        case p.Found(kind, path):
            records = _records(kind, scene, current=True)
            if records is OPEN:
                return OPEN
            return _agreed([record.fields.get(path, MISSING) for record in records], MISSING)
        case _:
            assert_never(operand)


def _records(kind: str, scene: Scene, *, current: bool) -> Any:
    """Return the deciding records of a kind, or `OPEN`."""
    if (about := scene.subject(kind)) is None:
        return OPEN if scene.arguments is None else []
    subject, revision = about
    outside = not scene.rulebook.provers[kind]
    if outside and scene.awaited is not None and not scene.records(kind, subject, revision):
        scene.awaited.add(kind)
        return OPEN
    records = scene.records(kind, subject, revision if current else None)
    if scene.grounds is not None:
        scene.grounds.evidence += [r for r in records if r not in scene.grounds.evidence]
        said = {repr((r.revision, r.holds, sorted(map(str, r.fields.items())))) for r in records}
        scene.grounds.values[f"{'fresh' if current else 'ever'} {kind}"] = [subject, sorted(said)]
    return records


def _agreed(said: list[Any], unknown: Any) -> Any:
    return said[0] if said and said.count(said[0]) == len(said) else unknown


_ORDER: dict[str, Callable[[Any, Any], bool]] = {
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


def compare(name: p.Operator, one: Any, other: Any) -> Truth:
    """Compare two JSON values. Values of different types are unknown, unless one is null."""
    if name == "in":
        if not isinstance(other, list | tuple):
            return None
        truths = [compare("eq", one, option) for option in other]
        return True if True in truths else None if None in truths else False
    if _is_number(one) or _is_number(other):
        one, other = _number(one, other), _number(other, one)
    if name in _ORDER:
        comparable = type(one) is type(other) and isinstance(one, Decimal | str)
        return _ORDER[name](one, other) if comparable else None
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        one, other = list(one), list(other)
    if type(one) is not type(other) and one is not None and other is not None:
        return None
    return None if one is MISSING else bool(one == other) == (name == "eq")


def _is_number(item: Any) -> bool:
    return isinstance(item, int | float | Decimal) and not isinstance(item, bool)


def _number(item: Any, beside: Any) -> Any:
    """Return a number as a `Decimal`. A stored decimal is text, so text beside one is read too."""
    if _is_number(item) or (isinstance(item, str) and isinstance(beside, Decimal)):
        try:
            return exact if (exact := Decimal(str(item))).is_finite() else MISSING
        except ArithmeticError:
            return MISSING
    return item
