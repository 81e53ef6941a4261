"""What a tool returned, as the JSON and the attachments that a receipt keeps.

No library is imported here. Its values are known by the methods that they have.
"""

from collections import UserString
from collections.abc import Mapping, MappingView, Sequence, Set
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Number
from types import NoneType, SimpleNamespace
from typing import Any

from msgspec import UNSET, Raw, Struct

from remit.core import values
from remit.core.messages import Attachment
from remit.core.schemas.fields import fields_of

_SCALARS = frozenset({int, bool, float, Decimal, NoneType})
_BUFFERS = (bytearray, memoryview)
_MOST_ITEMS = 1_000_000
"""Of a collection that makes its items on demand, as a range does."""


def kept(value: object) -> tuple[Any, bytes, tuple[Attachment, ...]]:
    """Return a result as a value that JSON can hold, that JSON, and its attachments.

    A list or tuple that holds attachments stands for its other items: none, one, or a list of
    several. An attachment that lies deeper leaves its name in its place.
    """
    try:
        if b'"media_type":' not in (stored := values.encode(value)):
            return value, stored, ()
    except (TypeError, UnicodeError):
        pass
    walk = _Walk()
    items = [value] if isinstance(value, Attachment) else value
    if isinstance(items, list | tuple) and any(isinstance(one, Attachment) for one in items):
        data = [walk.data(one, 1) for one in items]
        rest = [d for d, one in zip(data, items, strict=True) if not isinstance(one, Attachment)]
        value = rest if len(rest) > 1 else rest[0] if rest else None
    else:
        value = walk.data(value, 0)
    return value, values.encode(value), tuple(walk.attachments)


class _Walk:
    def __init__(self) -> None:
        self.attachments: list[Attachment] = []

    def data(self, value: Any, depth: int) -> Any:
        if type(value) in _SCALARS:
            return value
        if type(value) is str:
            return _escaped(value)
        if depth > values.MAX_DEPTH:
            raise ValueError(f"it is nested more than {values.MAX_DEPTH} deep")
        if isinstance(value, Attachment):
            name = _escaped(value.name) if isinstance(value.name, str) else value.name
            content = bytes(value.data) if isinstance(value.data, _BUFFERS) else value.data
            self.attachments.append(Attachment(value.media_type, content, name))
            return name or value.media_type
        if isinstance(value, list | tuple):
            return [self.data(item, depth + 1) for item in value]
        if isinstance(value, Mapping):
            data = {
                self._key(key, depth): self.data(item, depth + 1) for key, item in value.items()
            }
            if len(data) < len(value):
                raise ValueError("two of its keys are spelt alike")
            return data
        return self.data(_opened(value), depth + 1)

    def _key(self, key: Any, depth: int) -> str:
        data = self.data(key, depth + 1)
        return str(data) if type(data) in (str, Decimal) else values.encode(data).decode()


def _escaped(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8, which Python keeps as lone surrogates."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _opened(value: Any) -> Any:
    """Return a value as something one step nearer to JSON."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Raw):
        return values.parse(bytes(value).decode())
    if hasattr(value, "model_dump"):
        return value.model_dump(by_alias=True)
    if (fields := fields_of(value.__class__)) is not None:
        return _record(value, {one.key: getattr(value, one.name, UNSET) for one in fields})
    if type(value).__module__.partition(".")[0] in ("numpy", "pandas", "polars", "pyarrow"):
        return _numerical(value)
    if not isinstance(value, set | frozenset):
        with suppress(TypeError):
            return values.plain(value)
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind.__getnewargs__(value)[0]  # type: ignore[arg-type]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Number | UserString):
        return str(value)
    if isinstance(value, SimpleNamespace):
        return vars(value)
    return _collection(value)


def _record(record: Any, items: dict[str, Any]) -> Any:
    """Return a record's fields as msgspec lays them out, where it can."""
    with suppress(TypeError, UnicodeError):
        if b'"media_type":' not in values.encode(record):
            return values.plain(record)
    items = {key: item for key, item in items.items() if item is not UNSET and key[0] != "_"}
    if not isinstance(record, Struct):
        return items
    config = record.__struct_config__
    items = {config.tag_field: config.tag} | items if config.tag_field else items
    return list(items.values()) if config.array_like else items


def _collection(value: Any) -> Any:
    if hasattr(value, "_asdict"):  # SQLAlchemy's row.
        return value._asdict()
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):  # `sqlite3.Row`.
        return {key: value[key] for key in value.keys()}  # noqa: SIM118
    if isinstance(value, Sequence | Set | MappingView):
        if len(value) > _MOST_ITEMS:
            raise ValueError(f"it has more than {_MOST_ITEMS} items")
        return list(value)  # type: ignore[arg-type]
    advice = ": return a list of its items" if hasattr(value, "__iter__") else ""
    raise TypeError(f"a value of type {type(value).__name__} cannot be written as JSON{advice}")


def _numerical(value: Any) -> Any:
    """Open a value of numpy, pandas, Polars or Arrow. What is missing becomes null."""
    kind = type(value).__name__
    if kind in ("NAType", "NaTType"):
        return None
    if hasattr(value, "reset_index"):
        return _pandas_table(value)
    if getattr(getattr(value, "dtype", None), "kind", "") in ("M", "m") and hasattr(value, "flat"):
        # `tolist` would give a time in nanoseconds as a bare number.
        if value.ndim:
            return list(value)
        return None if str(value) == "NaT" else str(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return timedelta(value.days, value.seconds, value.microseconds)
    if kind == "longdouble":
        return float(value)
    for method in ("to_dicts", "to_pylist", "as_py", "tolist", "to_list"):
        if hasattr(value, method):
            return getattr(value, method)()
    if kind in ("Period", "Interval") or kind.endswith(("DType", "Dtype")):
        return str(value)
    return _collection(value)


def _pandas_table(table: Any) -> Any:
    """Return a frame as a list of rows, and a series as a mapping. Row numbers are left out."""
    index = table.index
    numbered = index.names == [None] and index.dtype.kind == "i"
    if table.ndim == 1:
        if not index.is_unique:
            return [list(pair) for pair in table.items()]
        return dict(table.items())
    table = table if numbered else table.reset_index(allow_duplicates=True)
    if not table.columns.is_unique:
        raise ValueError("two of its columns have one name")
    return table.to_dict("records")
