"""Keys that a type has no place for. Both libraries would drop them in silence."""

from collections.abc import Iterator
from typing import Any, TypeAlias

from remit.core.errors import suggest
from remit.core.schemas.describing import Schema

_CONTAINERS = (dict, list)
_Seen: TypeAlias = dict[tuple[int, int], str | None]
"""What each union made of each value. Without it, the work doubles at each level of a tree."""


def stray_key(data: Any, schema: Schema, defs: Schema, seen: _Seen | None = None) -> str | None:
    """Name a key in `data` that `schema` has no place for."""
    if "$ref" in schema:
        schema = defs[schema["$ref"].rpartition("/")[2]]
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        seen = {} if seen is None else seen
        if (key := (id(data), id(schema))) not in seen:
            wanted = "object" if isinstance(data, dict) else "array"
            fitting = (one for one in branches if one.get("type", wanted) == wanted)
            faults = [stray_key(data, one, defs, seen) for one in fitting]
            seen[key] = faults[0] if faults and all(faults) else None
        return seen[key]
    return next(filter(None, _strays_inside(data, schema, defs, seen)), None)


def _strays_inside(
    data: Any, schema: Schema, defs: Schema, seen: _Seen | None
) -> Iterator[str | None]:
    if isinstance(data, list):
        first, rest = schema.get("prefixItems", ()), schema.get("items") or {}
        for index, item in enumerate(data):
            if type(item) in _CONTAINERS:
                yield stray_key(item, first[index] if index < len(first) else rest, defs, seen)
    elif isinstance(data, dict):
        known = schema.get("properties", {})
        other = schema.get("additionalProperties", "properties" not in schema)
        for key, item in data.items():
            if (place := known.get(key, other)) is False:
                yield f'unknown key "{key[:100]}"{suggest(key, known)}'
            elif place is not True and type(item) in _CONTAINERS:
                yield stray_key(item, place, defs, seen)
