"""A typed value as the plain data that rules, keys, approvers and the journal see.

The data is read from the value itself. No serialiser takes part, since one may hide or change what
the tool receives.
"""

import math
import re
from collections import deque
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from types import NoneType
from typing import Any
from uuid import UUID

from msgspec import UNSET, Struct

from remit.core import values
from remit.core.schemas.fields import NO_DEFAULT, Field, fields_of
from remit.core.schemas.outlines import Outline
from remit.core.schemas.records import (
    Contents,
    contents_of,
    holds_only_fields,
    is_absent,
    is_plain_class,
    stored_in,
)

SCALARS = frozenset({str, int, bool, Decimal, NoneType})
"""The types that are their own data. So is a float, if it is finite."""
_ORDINARY = (float, bytes, list, tuple, dict, date, time, timedelta, UUID, Enum)


def shown(value: Any) -> Any:
    """Return a value as data that shares nothing mutable with it. Raises `ValueError`."""
    return value if type(value) in SCALARS else Viewer().show(value)


def holds_secret(data: Any) -> bool:
    """Whether some part of a value that has been shown is a secret's hash."""
    return re.search(rb'"secret:[0-9a-f]{32}"', values.encode(data)) is not None


def has_decimals(outline: Outline) -> bool:
    return any(issubclass(one.cls, Decimal) for one in outline.walk())


def check_decimals(value: Any) -> None:
    """Raise `ValueError` if a typed value holds a decimal that is not finite or is out of range.

    A few characters of exponent can stand for more digits than rules compute with or memory holds.
    This reads the value, since showing it turns keys and secrets into text.
    """
    pending, seen = [value], {}
    while pending:
        if isinstance(item := pending.pop(), Decimal):
            if not (item.is_finite() and abs(item.adjusted()) < 300):
                raise ValueError(f"{item!s:.40} is not a usable number")
        elif type(item) not in SCALARS and id(item) not in seen:
            seen[id(item)] = item
            pending += _held_by(item)


def _held_by(value: Any) -> Iterable[Any]:
    if isinstance(value, list | tuple | deque | Set):
        return value
    if isinstance(value, Mapping):
        return [*value, *value.values()]
    if hasattr(type(value), "get_secret_value"):
        return [value.get_secret_value()]
    return () if isinstance(value, Enum) else stored_in(value)


class Viewer:
    """One walk over a value."""

    def __init__(self, *, format_1: bool = False) -> None:
        """`format_1` leaves out what journals of that format do. See `contents_of`."""
        self._format_1 = format_1
        self.complete = True
        """Whether all of the value has been shown, and none of it only named."""
        self._around: list[int] = []

    def show(self, value: Any, private: bool = False) -> Any:
        """`private` marks what the host put there, whose objects may hold its credentials."""
        if (kind := type(value)) in SCALARS:
            return value
        if kind is float:
            return value if math.isfinite(value) else str(value)  # JSON would write null.
        if kind is list:
            return [item if type(item) in SCALARS else self.show(item, private) for item in value]
        if (fields := fields_of(value.__class__)) is not None and not isinstance(value, Enum):
            return self._record(value, fields, private)
        if isinstance(value, Enum):
            return self.show(value.value, private)
        if isinstance(value, Mapping):
            return self._mapping(value, private)
        if isinstance(value, tuple):
            return tuple(self.show(item, private) for item in value)
        if isinstance(value, Set):
            return sorted((self.show(item, private) for item in value), key=set_order)
        if isinstance(value, list | deque):
            return [self.show(item, private) for item in value]
        if hasattr(kind, "get_secret_value"):
            return f"secret:{values.digest(self.show(value.get_secret_value(), private))}"
        return self._other(value, private)

    def _mapping(self, value: Mapping[Any, Any], private: bool) -> dict[str, Any]:
        data = {
            key if type(key) is str else self.key(key): self.show(item, private)
            for key, item in value.items()
        }
        if len(data) < len(value):
            raise ValueError("two of its keys are spelt alike")
        return data

    def key(self, key: Any) -> str:
        """Return a mapping's key as JSON spells it."""
        data = self.show(key)
        return str(data) if type(data) in (str, float, Decimal) else values.canonical(data).decode()

    def _record(self, value: Any, fields: tuple[Field, ...], private: bool) -> Any:
        if id(value) in self._around:
            return self._named(value)
        self._around.append(id(value))
        if holds_only_fields(value) and not self._format_1:
            data = self._fields(value, fields, private)
        else:
            data = self._contents(contents_of(value, fields, self._format_1), private)
        self._around.pop()
        return data

    def _fields(self, value: Any, fields: tuple[Field, ...], private: bool) -> Any:
        """Do as `_contents` does, for the usual record."""
        data = {}
        for field in fields:
            item = getattr(value, field.name, UNSET)
            if type(item) in SCALARS or (type(item) is float and item is field.default):
                data[field.key] = item
            elif not is_absent(item):
                data[field.key] = self.show(item, private)
        return data

    def _contents(self, contents: Contents, private: bool) -> Any:
        data = {
            key: item
            if type(item) is float and key in contents.constant  # Approvals digest it as it is.
            else self.show(item, private or key in contents.private)
            for key, item in contents.items.items()
        }
        return contents.packed(data)

    def _other(self, value: Any, private: bool) -> Any:
        for scalar in (str, int, float):
            if isinstance(value, scalar):
                return self.show(scalar.__getnewargs__(value)[0])  # type: ignore[arg-type]
        with suppress(TypeError):
            if not hasattr(value, "model_dump"):
                return values.plain(value)
        if isinstance(value, date | time):
            return value.isoformat()
        if private:
            return self._named(value)
        if is_its_text(value):
            return str(value)
        if is_plain_class(type(value)):
            return self._record(value, (), private)
        raise ValueError(f"a value of type {type(value).__name__} cannot be written as JSON")

    def _named(self, value: Any) -> str:
        self.complete = False
        return f"<{type(value).__name__}>"


def is_its_text(value: Any) -> bool:
    """Say whether a value's class makes an equal one from its `str`, as that of an id may."""
    if not any("__eq__" in vars(base) for base in type(value).__mro__[:-1]):
        return False
    try:
        return bool(type(value)(str(value)) == value)
    except Exception:
        return False


def set_order(data: Any) -> tuple[int, Any]:
    """The key that puts the data of a set's items in one order, in every process."""
    if isinstance(data, int | float):
        return 0, data
    return (1, data) if isinstance(data, str) else (2, values.canonical(data))


def is_ordinary(outline: Outline) -> bool:
    """Say whether `values.plain`, which is quicker, shows all that msgspec parses as this type."""
    return all(map(_is_ordinary, outline.walk()))


def _is_ordinary(outline: Outline) -> bool:
    cls = outline.cls
    if outline.form != "record":
        return cls in SCALARS or issubclass(cls, _ORDINARY) or cls is object
    if hasattr(cls, "__post_init__") or hasattr(cls, "__attrs_attrs__"):
        return False
    if issubclass(cls, Struct) and cls.__struct_config__.omit_defaults:
        return False
    # `plain` misses a dataclass's constant default, which msgspec leaves on the class.
    constants = (*SCALARS, float) if issubclass(cls, Struct) else ()
    return all(
        field.factory in (None, list, dict)
        and (field.default is NO_DEFAULT or type(field.default) in constants)
        for field in fields_of(cls) or ()
    )
