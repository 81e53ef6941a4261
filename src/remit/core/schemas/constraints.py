"""The constraints that a type's library would pass over, because another library declares them."""

import operator
import re
from collections import abc
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any

from msgspec import UNSET, Meta, Struct, UnsetType

from remit.core.schemas.fields import is_field_info
from remit.core.schemas.libraries import Library, is_for_pydantic
from remit.core.schemas.outlines import Outline, defaults_of


def _exact(number: Any) -> Any:
    return Decimal(str(number)) if isinstance(number, int | float) else number


def _compares(test: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda value, limit: test(_exact(value), _exact(limit))


def _digits(value: Decimal) -> tuple[int, int]:
    """Return how many digits a number needs before its point, and after it."""
    # It is not spelt out, because its exponent may not have been checked yet.
    figures = len(bytes(value.as_tuple().digits).rstrip(b"\0"))
    whole = value.adjusted() + 1 if figures else 0
    return max(whole, 0), max(figures - whole, 0)


def _in_zone(value: datetime | time, zone: Any) -> bool:
    if isinstance(zone, bool):
        return (value.tzinfo is not None) is zone
    return str(value.tzinfo) == str(zone)


_NUMBERS = (int, float, Decimal)
_ORDERED = (*_NUMBERS, date, time, timedelta, str)
_KINDS: dict[str, tuple[tuple[type, ...], Callable[[Any, Any], Any], str]] = {
    # The three libraries agree on these names. Each has the types that it suits, a test, and words.
    "gt": (_ORDERED, _compares(operator.gt), "a value > {}"),
    "ge": (_ORDERED, _compares(operator.ge), "a value >= {}"),
    "lt": (_ORDERED, _compares(operator.lt), "a value < {}"),
    "le": (_ORDERED, _compares(operator.le), "a value <= {}"),
    "multiple_of": (_NUMBERS, _compares(lambda value, step: not value % step), "a multiple of {}"),
    "min_length": ((abc.Sized,), lambda value, least: len(value) >= least, "a length >= {}"),
    "max_length": ((abc.Sized,), lambda value, most: len(value) <= most, "a length <= {}"),
    "pattern": ((str,), lambda value, pattern: re.search(pattern, value), "a match for {}"),
    "max_digits": (
        (Decimal,),
        lambda value, most: sum(_digits(value)) <= most,
        "{} digits at most",
    ),
    "decimal_places": (
        (Decimal,),
        lambda value, most: _digits(value)[1] <= most,
        "{} places at most",
    ),
    "tz": ((datetime, time), _in_zone, "the time zone {}"),
    "func": ((object,), lambda value, test: test(value), "a value that passes {}"),
}
_NO_CONSTRAINT = ("Unit", "DocInfo", "Doc", "Strict", "AllowInfNan", "FailFast")
_ALWAYS_SO = ("strict", "allow_inf_nan", "fail_fast")


class Constraint(Struct, frozen=True):
    kind: str
    limit: Any

    def holds(self, value: Any) -> bool:
        try:
            return bool(_KINDS[self.kind][1](value, self.limit))
        except (TypeError, ArithmeticError):
            return False

    def __str__(self) -> str:
        if self.kind == "tz" and isinstance(self.limit, bool):
            return "a time zone" if self.limit else "no time zone"
        limit = self.limit.pattern if isinstance(self.limit, re.Pattern) else self.limit
        if self.kind == "func":  # Its `repr` holds an address, which would differ in each process.
            limit = getattr(limit, "__name__", type(limit).__name__)
        return _KINDS[self.kind][2].format(limit)


class Constraints:
    """What is left to check of a value that `library` has parsed."""

    def __init__(self, outline: Outline, library: Library) -> None:
        """Raises `TypeError` for a constraint that cannot be enforced."""
        self._outline = outline
        self.at: dict[Outline, list[Constraint]] = {}
        inside = list(outline.walk())
        for one in inside:
            if found := [each for note in one.notes for each in _passed_over(note, library)]:
                self.at[one] = found
                _check_suited(one, found)
        self._leading = {
            one for one in inside if self.at and not self.at.keys().isdisjoint(one.walk())
        }
        for one in inside:
            if one.form == "record":
                self._check_record(one, library)

    def _check_record(self, record: Outline, library: Library) -> None:
        defaults, declared = (
            defaults_of(record.cls),
            getattr(record.cls, "__dataclass_fields__", {}),
        )
        for name, part in zip(record.names, record.parts, strict=True):
            place = f"{record.cls.__name__}.{name}"
            if library != "pydantic" and is_field_info(defaults.get(name)):
                raise TypeError(f"beside a Struct, the Field of {place} must go in Annotated")
            if part in self._leading and "InitVar" in str(getattr(declared.get(name), "type", "")):
                raise TypeError(f"{place} is an InitVar, so its constraints must be pydantic's")

    def check(self, value: Any, part: Outline | None = None) -> None:
        """Raise `ValueError`, with a message for the proposer, unless they all hold."""
        if fault := self._fault(part or self._outline, value, "$"):
            raise ValueError(fault)

    def _fault(self, outline: Outline, value: Any, path: str) -> str | None:
        if outline not in self._leading or value is None or value is UNSET:
            return None
        for constraint in self.at.get(outline, ()):
            if not constraint.holds(value):
                return f"Expected {constraint} - at `{path}`"
        if outline.form == "either":
            faults = [self._fault(part, value, path) for part in _members_for(value, outline)]
            return faults[0] if all(faults) else None
        found = (
            self._fault(part, item, f"{path}.{key}") for key, part, item in _inside(outline, value)
        )
        return next(filter(None, found), None)


def _passed_over(note: Any, library: Library) -> Iterator[Constraint]:
    """Yield the constraints in one note of an `Annotated` that `library` does not enforce."""
    name = type(note).__name__
    if isinstance(note, Meta):
        if library != "msgspec":
            limits = {kind: getattr(note, kind, None) for kind in _KINDS}
            yield from (Constraint(*pair) for pair in limits.items() if pair[1] is not None)
    elif not is_for_pydantic(note) or name in _NO_CONSTRAINT:
        return
    elif is_field_info(note) or getattr(note, "__is_annotated_types_grouped_metadata__", False):
        for part in getattr(note, "metadata", note):
            yield from _passed_over(part, library)
    elif name == "Timezone":  # Pydantic ignores it too.
        yield Constraint("tz", {None: False, ...: True}.get(note.tz, note.tz))
    elif library != "pydantic":
        yield from _constraints_in(note)


def _constraints_in(note: Any) -> Iterator[Constraint]:
    if type(note).__name__ == "Not":
        yield Constraint("func", note)
        return
    names = getattr(note, "__dataclass_fields__", None) or getattr(note, "__dict__", ())
    limits = {name: getattr(note, name) for name in names if name not in _ALWAYS_SO}
    limits = {name: limit for name, limit in limits.items() if limit is not None}
    if hasattr(note, "__get_pydantic_core_schema__") or not limits.keys() <= _KINDS.keys():
        raise TypeError(f"only pydantic can apply {note!r}, and it reads no Struct")
    yield from (Constraint(*pair) for pair in limits.items())


def _check_suited(outline: Outline, constraints: list[Constraint]) -> None:
    for cls in (one.cls for one in outline.choices() if one.cls not in (NoneType, UnsetType)):
        for constraint in constraints:
            suited = _KINDS[constraint.kind][0]
            if suited is _ORDERED and isinstance(constraint.limit, _NUMBERS):
                suited = _NUMBERS
            if not issubclass(cls, suited):
                raise TypeError(f"{constraint} cannot be asked of {cls.__name__}")


def _members_for(value: Any, union: Outline) -> list[Outline]:
    """Return the members of a union that a value may have been parsed as."""

    def nearness(outline: Outline) -> int:
        if outline.form == "record" and issubclass(outline.cls, dict):  # A TypedDict.
            fits = isinstance(value, dict) and outline.cls.__required_keys__ <= value.keys()
            return 2 if fits and value.keys() <= set(outline.names) else 0
        return 2 if type(value) is outline.cls else int(isinstance(value, outline.cls))

    scores = [max(map(nearness, part.choices())) for part in union.parts]
    return [part for part, score in zip(union.parts, scores, strict=True) if score == max(scores)]


def _inside(outline: Outline, value: Any) -> Iterator[tuple[object, Outline, Any]]:
    """Yield each part of a value, with its key and its type."""
    if outline.form == "record":
        for name, part in zip(outline.names, outline.parts, strict=True):
            yield name, part, value.get(name) if type(value) is dict else getattr(value, name, None)
    elif outline.form == "mapping" and isinstance(value, abc.Mapping):
        for key, item in value.items():
            yield key, outline.parts[0], key
            yield key, outline.parts[1], item
    elif outline.form == "tuple" and isinstance(value, tuple):
        yield from zip(range(len(value)), outline.parts, value, strict=False)
    elif outline.form == "items" and isinstance(value, abc.Collection):
        yield from ((index, outline.parts[0], item) for index, item in enumerate(value))
    elif outline.parts and hasattr(value, "get_secret_value"):
        yield "secret", outline.parts[0], value.get_secret_value()
