"""Finding every way in which plain data does not fit a msgspec type."""

import re
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
from msgspec import Struct

from remit.core.errors import suggest

Keys = tuple[str | int, ...]
"""A path into a document's data."""
Found = Iterator[tuple[Keys, str]]

_fields = cache(msgspec.structs.fields)
_SECRET = re.compile(r"\b(?:sk|ghp|xox.)[-_]\S+|(?<=\w[:=]).+|\b(?=[a-zA-Z]*+\d)[^\W_]{16,}\S*")
_KINDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "decimal": "a number",
    "bool": "true or false",
    "object": "a mapping",
    "array": "a list",
    "null": "nothing",
    "datetime": "a time",
    "date": "a date",
}


def quoted(name: str) -> str:
    """Quote a name from a document, without whatever could be a secret or drive a terminal."""
    shown = _SECRET.sub("...", name[:80])
    return '"' + "".join(char if char.isprintable() else "?" for char in shown) + '"'


def unknown(what: str, name: str, known: Sequence[str]) -> str:
    """Say that a name is unknown, with the nearest valid one, or else all of them."""
    choices = f"; choose from {', '.join(known)}" if 0 < len(known) <= 30 else ""
    return f"unknown {what} {quoted(name)}{suggest(name.lower(), known) or choices}"


def misfits(value: Any, shape: Any, keys: Keys = ()) -> Found:
    """Yield each fault's path and message. Every Struct refuses keys that it does not have."""
    inner = list(_inner(value, shape, keys))
    yield from inner
    if not inner:
        try:
            msgspec.convert(value, shape)
        except msgspec.ValidationError as error:
            yield _explain(str(error), value, shape, keys)


def _members(shape: Any) -> list[Any]:
    if get_origin(shape) is Annotated:
        return _members(get_args(shape)[0])
    if get_origin(shape) in (Union, UnionType):
        return [member for one in get_args(shape) for member in _members(one)]
    return [shape]


def _inner(value: Any, shape: Any, keys: Keys) -> Found:
    members = _members(shape)
    structs = [one for one in members if isinstance(one, type) and issubclass(one, Struct)]
    if isinstance(value, dict) and structs:
        yield from _struct(value, structs, keys)
        return
    for member in members:
        origin, parts = get_origin(member), get_args(member)
        if isinstance(value, dict) and origin in (dict, Mapping):
            for key, item in value.items():
                if any(misfits(key, parts[0])):
                    yield (*keys, key), f"{quoted(key)} is not a valid name here"
                yield from misfits(item, parts[1], (*keys, key))
        elif isinstance(value, list) and (origin in (list, Sequence, frozenset) or ... in parts):
            for index, item in enumerate(value):
                yield from misfits(item, parts[0], (*keys, index))


def _struct(value: dict[str, Any], structs: list[type[Struct]], keys: Keys) -> Found:
    struct, tag = structs[0], structs[0].__struct_config__.tag_field
    if tag and (tag in value or len(structs) > 1):
        tags = [str(one.__struct_config__.tag) for one in structs]
        if tag not in value:
            yield keys, f'the key "{tag}" is missing; it is one of {", ".join(tags)}'
            return
        if value[tag] not in tags:
            yield (*keys, tag), unknown(tag, str(value[tag]), tags)
            return
        struct = structs[tags.index(value[tag])]
    fields = {field.encode_name: field for field in _fields(struct)}
    meant = ""
    for key, item in value.items():
        if key in fields:
            yield from misfits(item, fields[key].type, (*keys, key))
        elif key != tag:
            meant += suggest(key.lower(), fields)
            yield (*keys, key), unknown("key", key, list(fields))
    for name, field in fields.items():
        if field.required and name not in value and f'"{name}"' not in meant:
            yield keys, f'the key "{name}" is missing'


def _choices(shape: Any) -> Iterator[str]:
    for member in _members(shape):
        if get_origin(member) is Literal:
            yield from map(str, get_args(member))
        elif isinstance(member, type) and issubclass(member, Enum):
            yield from (str(one.value) for one in member)


def _explain(error: str, value: Any, shape: Any, keys: Keys) -> tuple[Keys, str]:
    """Reword msgspec's error, so that it names the key and quotes no value."""
    names = [key for key in keys if isinstance(key, str)]
    name = quoted(names[-1]) if names else "the document"
    if keys and isinstance(keys[-1], int):
        name = f"item {keys[-1] + 1} of {name}"
    if error.startswith("Invalid enum value"):
        choices = list(_choices(shape))
        nearest = suggest(str(value).lower(), choices)
        return keys, f"{name} must be {' or '.join(choices)}{nearest}"
    if match := re.fullmatch(r"Expected `(.+?)`(?:, got `(\w+)`)?(.*)", error):
        kinds = [_KINDS.get(kind, kind) for kind in match[1].split(" | ") if kind != "null"]
        wanted = f"{name} must be {' or '.join(dict.fromkeys(kinds)) or 'empty'}{match[3]}"
        if match[2] == "null":
            return keys, f"{wanted}; give it a value or remove it"
        if match[2] == "float" and "int" in match[1]:
            return keys, f"{wanted}, without a point or an exponent"
        return keys, f"{wanted}, not {_KINDS.get(match[2], match[2])}" if match[2] else wanted
    if not isinstance(value, dict):
        return keys, f"{name}: {error}"
    # A Struct's own check belongs on the line of the first key that it names.
    return (*keys, *[word for word in re.findall(r"\w+", error) if word in value][:1]), error
