"""Comparing values, reaching into them and doing arithmetic on them.

A value is JSON's, or a decimal, a time, a length of time or a `Table`. Whatever does not make sense
is `MISSING`, which a condition takes for unknown.
"""

import operator
import re
from collections.abc import Callable, Hashable, Iterable
from datetime import UTC, datetime, timedelta
from decimal import Context, Decimal
from typing import Any, TypeAlias

from msgspec import Raw

from remit.core.rules.predicates import Operator
from remit.core.values import MISSING, spelling

Truth: TypeAlias = bool | None
MAX_STEPS = 500_000
"""How much one condition may do. A step is one part of it, or one item that a function touches."""
DECIMALS = Context(prec=100, Emin=-999, Emax=999)
LISTS = (list, tuple)

_NUMERAL = r"-?[0-9]{1,99}(\.[0-9]{1,99})?([eE][-+]?[0-9]{1,3})?"
_NUMBERS = (int, float, Decimal)
_ORDER: dict[str, Callable[[Any, Any], bool]] = {
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}
_ARITHMETIC = {
    "+": DECIMALS.add,
    "-": DECIMALS.subtract,
    "*": DECIMALS.multiply,
    "/": DECIMALS.divide,
}
TIME_FIELDS = ("year", "month", "day", "hour", "minute", "second")
_SHORT_LIST = 8
_MICROSECOND = timedelta(microseconds=1)


class TooMuch(Exception):
    """A condition has taken more than `MAX_STEPS`."""


class Work:
    """What one evaluation has done so far."""

    __slots__ = ("_members", "_steps")

    def __init__(self) -> None:
        self._steps = 0
        self._members: dict[int, tuple[object, set[type], set[Hashable]]] = {}

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise TooMuch

    def key(self, value: Any) -> Hashable:
        """Return what only equal values share."""
        kind = type(value)
        self.spend(1 + len(value) // 1000 if kind is str else 1)
        if kind in LISTS:
            return tuple(map(self.key, value))
        if kind is dict or kind is Table:
            return frozenset((self.key(key), self.key(item)) for key, item in pairs(value))
        if kind in _NUMBERS:
            return number(value)
        return (bool, value) if kind is bool else value

    def members(self, items: Any) -> tuple[set[type], set[Hashable]]:
        """Return the sorts and the keys of a list's items, working them out only once."""
        if id(items) not in self._members:
            self._members[id(items)] = items, {*map(_sort, items)}, {*map(self.key, items)}
        return self._members[id(items)][1:]


class Table:
    """A mapping whose keys may be any values. A tally counts 0 of what it does not have."""

    __slots__ = ("entries", "is_tally")

    def __init__(self, entries: dict[Hashable, tuple[Any, Any]], *, is_tally: bool) -> None:
        self.entries, self.is_tally = entries, is_tally

    def __len__(self) -> int:
        return len(self.entries)


CONTAINERS = (list, tuple, dict, Table)


def pairs(mapping: dict[str, Any] | Table) -> Iterable[tuple[Any, Any]]:
    return mapping.entries.values() if isinstance(mapping, Table) else mapping.items()


def items_of(value: Any) -> Any:
    """Return what a loop goes over: a list's items, or a mapping's keys."""
    if isinstance(value, dict | Table):
        return [key for key, _ in pairs(value)]
    return value if isinstance(value, LISTS) else MISSING


def number(value: Any, from_text: bool = False) -> Decimal | None:
    """Return a number as a decimal. A float is taken by its shortest spelling."""
    kind = type(value)
    if kind in _NUMBERS or (from_text and kind is str and re.fullmatch(_NUMERAL, value)):
        exact = Decimal(repr(value) if kind is float else value)
        return exact if exact.is_finite() else None
    return None


def _sort(value: Any) -> type:
    return Decimal if type(value) in _NUMBERS else list if type(value) is tuple else type(value)


def compare(name: Operator, one: Any, other: Any, work: Work | None = None) -> Truth:
    """Compare two values. Values of different types are unknown, unless one is null."""
    if name == "in":
        return _contains(other, one, work or Work())
    # A decimal is stored as text, so numerals are numbers wherever one is plainly meant.
    as_numbers = name in _ORDER or type(one) is Decimal or type(other) is Decimal
    this, that = number(one, as_numbers), number(other, as_numbers)
    if this is not None and that is not None:
        return _ORDER[name](this, that) if name in _ORDER else (this == that) == (name == "eq")
    if name in _ORDER:
        return _ordered(name, one, other, work or Work())
    if _sort(one) is not _sort(other) and one is not None and other is not None:
        return None
    if isinstance(one, CONTAINERS) and other is not None:
        work = work or Work()
        one, other = (work.key(one), work.key(other)) if len(one) == len(other) else (0, 1)
    elif isinstance(one, datetime) and other is not None:
        one, other = one - other.astimezone(UTC), timedelta()
    return bool(one == other) == (name == "eq")


def _ordered(name: str, one: Any, other: Any, work: Work) -> Truth:
    if type(one) is not type(other):
        return None
    if type(one) is Table and one.is_tally and other.is_tally:
        work.spend(len(one) + len(other))
        less, more = (one, other) if name in ("lt", "le") else (other, one)
        within = all(n <= more.entries.get(key, (0, 0))[1] for key, (_, n) in less.entries.items())
        return within and (name in ("le", "ge") or work.key(one) != work.key(other))
    if type(one) is datetime:
        return _ORDER[name](one - other.astimezone(UTC), timedelta())
    return _ORDER[name](one, other) if type(one) in (str, timedelta) else None


def _contains(whole: Any, part: Any, work: Work) -> Truth:
    if isinstance(whole, str):
        work.spend(len(whole) // 1000)
        return part in whole if isinstance(part, str) else None
    if isinstance(whole, Table):
        return work.key(part) in whole.entries
    if isinstance(whole, dict):
        return None if (key := _as_key(part)) is None else key in whole
    if not isinstance(whole, LISTS):
        return None
    if len(whole) > _SHORT_LIST and (members := work.members(whole))[0] == {_sort(part)}:
        return work.key(part) in members[1]
    work.spend(len(whole))
    truths = [compare("eq", part, option, work) for option in whole]
    return True if True in truths else None if None in truths else False


def _as_key(value: Any) -> str | None:
    """JSON's keys are text, so a table that was written with numbers as keys has their spelling."""
    if type(value) is bool:
        return str(value).lower()
    return spelling(value) if type(value) in (str, *_NUMBERS) else None


def item(whole: Any, key: Any, work: Work) -> Any:
    """Return a mapping's value, a list's item (from the end if negative), or a time's field."""
    if isinstance(whole, dict):
        return whole.get(_as_key(key), MISSING)
    if isinstance(whole, Table):
        return whole.entries.get(work.key(key), (key, 0 if whole.is_tally else MISSING))[1]
    if isinstance(whole, LISTS):
        place = number(key)
        fits = place is not None and -len(whole) <= place < len(whole) and place == int(place)
        return whole[int(place)] if place is not None and fits else MISSING
    if isinstance(whole, datetime) and key in TIME_FIELDS:
        return getattr(whole, key)
    return MISSING


def arithmetic(sign: str, work: Work, one: Any, other: Any) -> Any:
    """Return a sum, difference, product or quotient. `+` also joins lists."""
    this, that = number(one, True), number(other, True)
    if this is not None and that is not None:
        return _ARITHMETIC[sign](this, that)
    match one, sign, other:
        case [*_], "+", [*_]:
            work.spend(len(one) + len(other))
            return [*one, *other]
        case datetime(), "-", datetime():
            return one.astimezone(UTC) - other.astimezone(UTC)
        case datetime(), "+" | "-", timedelta():  # In UTC, so that a day has 24 hours.
            return (one.astimezone(UTC) + (other if sign == "+" else -other)).astimezone(one.tzinfo)
        case timedelta(), "+" | "-", timedelta():
            return one + other if sign == "+" else one - other
        case timedelta(), "/", timedelta():
            return DECIMALS.divide(one // _MICROSECOND, other // _MICROSECOND)
        case timedelta(), "*" | "/", _ if that is not None:
            return int(_ARITHMETIC[sign](one // _MICROSECOND, that)) * _MICROSECOND
        case (timedelta(), "+", datetime()) | (_, "*", timedelta()) if type(one) is not type(other):
            return arithmetic(sign, work, other, one)
        case _:
            return MISSING


def as_json(value: Any, work: Work) -> Any:
    """Return a value as plain data, for a lookup's arguments or for a person to read."""
    work.spend(1)
    if isinstance(value, LISTS):
        return [as_json(one, work) for one in value]
    if isinstance(value, dict):
        return {key: as_json(one, work) for key, one in value.items()}
    if isinstance(value, Table):
        return as_json([*pairs(value)], work)
    if isinstance(value, Decimal):
        return Raw(spelling(value).encode())
    return value
