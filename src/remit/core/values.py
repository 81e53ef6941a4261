"""JSON values: reading them strictly, reaching into them and naming them by digest."""

import json
import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from hashlib import sha256
from typing import Any

import msgspec

MAX_DEPTH = 64
MISSING: Any = object()
"""What `dig` finds where there is nothing. JSON's null is a value."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_CONTAINERS = (dict, list)
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        last = {key: index for index, (key, _) in enumerate(pairs)}
        twice = next(key for index, (key, _) in enumerate(pairs) if last[key] != index)
        raise ValueError(f'the key "{twice[:100]}" appears twice')
    return value


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


_decode = json.JSONDecoder(
    object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite
).decode


def parse(text: str) -> Any:
    """Parse JSON that has one meaning only. Raises `ValueError` for anything else."""
    try:
        value = _decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if text.count("[") + text.count("{") > MAX_DEPTH:
        check_depth(value)
    return value


def without_comments(text: str) -> str:
    """Blank the `//` and `/* */` comments that editors allow in a JSON file. Nothing else moves."""
    pattern = r'("(?:[^"\\\n]|\\.)*+"?)|//.*|/\*(?s:.*?)(?:\*/|\Z)'
    return re.sub(pattern, lambda match: match[1] or re.sub(".", " ", match[0]), text)


def check_depth(value: Any) -> None:
    """Raise `ValueError` if plain data is nested past the limit."""
    level = [value] if type(value) in _CONTAINERS else []
    for _ in range(MAX_DEPTH):
        inner = (one.values() if type(one) is dict else one for one in level)
        if not (level := [item for items in inner for item in items if type(item) in _CONTAINERS]):
            return
    raise ValueError(_TOO_DEEP)


def _dump_model(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "__fspath__") or type(value).__module__.startswith(("pydantic", "ipaddress")):
        return str(value)
    raise TypeError(f"a value of type {type(value).__name__} cannot be written as JSON")


def plain(value: object) -> Any:
    """Return `value` as dicts, lists and scalars. Decimals stay, so that they compare exactly."""
    return msgspec.to_builtins(value, builtin_types=(Decimal,), enc_hook=_dump_model, str_keys=True)


encode = msgspec.json.Encoder(enc_hook=_dump_model).encode
canonical = msgspec.json.Encoder(enc_hook=_dump_model, order="sorted").encode


def digest(value: object) -> str:
    """Return a name that only equal values share."""
    return sha256(canonical(value)).hexdigest()[:32]


def dig(value: Any, path: str) -> Any:
    """Return the part of `value` at a dotted path, or `MISSING`. The empty path is all of it."""
    for key in path.split(".") if path else ():
        if isinstance(value, dict):
            value = value.get(key, MISSING)
        elif isinstance(value, list | tuple) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            return MISSING
    return value


def to_micros(time: datetime) -> int:
    return (time - _EPOCH) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND


def spelling(value: str | float | Decimal) -> str:
    """Return a scalar as text. Equal numbers are spelt alike: 17, 17.0 and 17.00 are one."""
    if isinstance(value, float | Decimal) and abs((exact := Decimal(str(value))).adjusted()) < 99:
        return text.rstrip("0").rstrip(".") if "." in (text := format(exact, "f")) else text
    return str(value)
