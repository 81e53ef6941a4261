"""Which library describes and parses a type. Pydantic is loaded only by the types that use it."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields
from datetime import date, datetime, time, timedelta
from functools import cached_property, partial
from typing import Any, Literal, TypeAlias, get_origin

import msgspec
from msgspec import Struct

from remit.core.schemas.fields import fields_of
from remit.core.schemas.outlines import Outline

Library: TypeAlias = Literal["msgspec", "pydantic", "composed"]
"""The last is for what msgspec refuses: see `composing`."""
Codec: TypeAlias = tuple[dict[str, Any], Callable[[bytes], Any]]
"""A JSON Schema, and a function that parses JSON strictly."""
Node: TypeAlias = dict[str, Any]
"""A part of pydantic's core schema."""
_TIMES = {"date": date, "date-time": datetime, "time": time, "duration": timedelta}
_Validate: TypeAlias = Callable[..., Any]
"""Takes the place of a type's own `validate_json`."""
_NOT_VALIDATION = ("serialization", "python_schema", "lax_schema", "default", "metadata")


def library_for(outline: Outline) -> Library:
    """Choose pydantic for a type that mentions it and holds no struct, which it cannot read."""
    if "pydantic" not in sys.modules:
        return "msgspec"
    inside = list(outline.walk())
    if not any(issubclass(one.cls, Struct) for one in inside):
        notes = (note for one in inside for note in one.notes)
        if any(map(is_for_pydantic, notes)) or any(_needs_pydantic(one.cls) for one in inside):
            return "pydantic"
    for one in inside:
        if one.form == "record" and _needs_pydantic(one.cls):
            raise TypeError(f"only pydantic can check {one.cls.__name__}, and it reads no Struct")
    return "msgspec"


def is_for_pydantic(note: object) -> bool:
    return _from_pydantic(type(note)) or hasattr(note, "__get_pydantic_core_schema__")


def _from_pydantic(cls: type) -> bool:
    return any(base.__module__.startswith(("pydantic", "annotated_types")) for base in cls.__mro__)


def _needs_pydantic(cls: type) -> bool:
    """Say whether a class has checks that msgspec would pass over."""
    if _from_pydantic(cls) or hasattr(cls, "__get_pydantic_core_schema__"):
        return True
    if getattr(cls, "__pydantic_config__", None):
        return True
    if issubclass(cls, dict):  # A TypedDict's bases are not in its `__mro__`.
        bases = (get_origin(base) or base for base in getattr(cls, "__orig_bases__", ()))
        if any(isinstance(base, type) and _needs_pydantic(base) for base in bases):
            return True
    if decorators := getattr(cls, "__pydantic_decorators__", None):
        return any(getattr(decorators, kind.name) for kind in fields(decorators))
    members = (member for base in cls.__mro__ for member in vars(base).values())
    return any(type(member).__name__ == "PydanticDescriptorProxy" for member in members)


def is_made_from_text(cls: type) -> bool:
    """Say whether a class is a path or an IP address, which msgspec does not know."""
    return cls.__module__.partition(".")[0] in ("pathlib", "ipaddress")


def msgspec_codec(annotation: Any, outline: Outline) -> Codec:
    """Raises `TypeError` for a type that msgspec cannot parse."""
    if any(is_made_from_text(one.cls) for one in outline.walk()):
        raise TypeError  # As a mapping's key, msgspec would describe it and then refuse every one.
    return msgspec.json.schema(annotation), msgspec.json.Decoder(annotation).decode


class Adapted:
    """A type that pydantic describes and parses."""

    def __init__(self, annotation: Any) -> None:
        import pydantic

        self._adapter = pydantic.TypeAdapter[Any](annotation)
        self.schema = self._adapter.json_schema()
        self.core_schema: Any = self._adapter.core_schema
        nodes = [*nodes_of(self.core_schema)]
        _check_keys(nodes)
        if any(node.get("type") == "json" for node in nodes):
            raise TypeError(
                "JSON inside a string cannot be checked: write X in place of pydantic.Json[X], "
                "and pydantic.JsonValue in place of a bare Json"
            )
        self.has_decimals = any(node.get("type") == "decimal" for node in nodes)
        """An outline misses those of a class that builds its own core schema."""
        self.is_lazy = any(node.get("type") == "generator" for node in nodes)
        """Whether it has an `Iterable`, which even strict pydantic makes from text or an object."""
        self.leaves_json = any(map(_leaves_json, nodes))
        """Whether a validator hands pydantic Python values, of which strictness takes no text as
        a date and no list as a set."""

    def parse(
        self, text: bytes, data: Any, strict: bool = False, validate: _Validate | None = None
    ) -> tuple[Any, bool]:
        """Return the value of `text`, already read as `data`, and whether strict mode made it.

        Unless `strict`, data that fits the schema need not also pass pydantic's strict mode.
        """
        misfit = self.misfit(data) if self.leaves_json or self.is_lazy else None
        if misfit and self.is_lazy:
            raise ValueError(misfit)
        strict = strict or misfit is not None or not self.leaves_json
        try:
            return self.decode(text, strict, validate), strict
        except ValueError as error:
            raise ValueError(f"{misfit}; {error}" if misfit else str(error)) from None

    def decode(self, text: bytes, strict: bool = True, validate: _Validate | None = None) -> Any:
        import pydantic

        try:
            value = (validate or self._adapter.validate_json)(text, strict=strict or None)
            return _drained(value) if self.is_lazy else value
        except pydantic.ValidationError as error:
            raise refusal(error) from None

    def misfit(self, data: Any) -> str | None:
        """Say where data departs from the schema. If it does not, there is nothing to coerce."""
        try:
            error = next(self._validator.iter_errors(data), None)
        except ValueError as unusable:
            return str(unusable)[:300]
        if error is None:
            return None
        return _at(error.message[:300], error.instance_path)

    @cached_property
    def _validator(self) -> Any:
        import jsonschema_rs

        formats = {name: partial(_is_text_of, Adapted(kind)) for name, kind in _TIMES.items()}
        return jsonschema_rs.Draft202012Validator(
            _terse(self.schema),
            formats=dict(formats),
            validate_formats=True,
            retriever=_no_retrieval,
        )


def refusal(error: Any, skip: int = 0) -> ValueError:
    """Word the first faults of a `ValidationError`, less the first `skip` steps of their paths."""
    # There may be a great many, and `errors` would make an object of each.
    text = error.json(include_url=False, include_context=False, include_input=False)
    faults = map(msgspec.json.decode, msgspec.json.decode(text, type=list[msgspec.Raw])[:8])
    return ValueError("; ".join(_at(fault["msg"], fault["loc"][skip:]) for fault in faults))


def _at(fault: str, path: Iterable[object]) -> str:
    return f"{fault} - at `{'.'.join(map(str, ('$', *path)))}`"


def _terse(node: Any) -> Any:
    """Make each union fail as a whole, or its members' faults would multiply at each level."""
    if isinstance(node, list):
        return [_terse(inner) for inner in node]
    if not isinstance(node, dict):
        return node
    node = {key: _terse(inner) for key, inner in node.items()}
    for word in ("anyOf", "oneOf"):
        if isinstance(node.get(word), list) and "if" not in node:
            node |= {"if": {word: node.pop(word)}, "else": {word: [False]}}
    return node


def _is_text_of(kind: Adapted, text: str) -> bool:
    try:
        kind.decode(msgspec.json.encode(text))
    except ValueError:
        return False
    return True


def _no_retrieval(address: str) -> Any:
    raise ValueError(f"{address} is not fetched")


def nodes_of(node: Any, skipping: tuple[str, ...] = ()) -> Iterator[Node]:
    """Yield each part of a core schema that takes part in validating JSON."""
    if isinstance(node, dict):
        yield node
        is_node = isinstance(node.get("type"), str)  # Or else its keys are the names of fields.
        skipped = _NOT_VALIDATION + skipping if is_node else ()
        node = [inner for key, inner in node.items() if key not in skipped]
    if isinstance(node, list | tuple):
        for inner in node:
            yield from nodes_of(inner, skipping)


def fields_in(node: Node) -> dict[str, Node]:
    """Return the fields or arguments that a node lists, by name."""
    found = node.get("fields") or node.get("arguments_schema", ())
    return found if isinstance(found, dict) else {one["name"]: one for one in found}


def _check_keys(nodes: list[Node]) -> None:
    """Each model gives its own aliases to a class inside it, but a schema has that class once."""
    classes = {node["cls"] for node in nodes if isinstance(node.get("cls"), type)}
    own = [vars(cls).get("__pydantic_core_schema__") for cls in classes]
    aliases: dict[str, list[Any]] = {}
    for node in (*nodes, *nodes_of(own)):
        if node.get("type") in ("dataclass", "typed-dict") and "ref" in node and "cls" in node:
            found = _keys(node)
            if aliases.setdefault(node["ref"], found) != found:
                raise TypeError(
                    f"{node['cls'].__name__} takes different aliases from the models that hold "
                    "it: give it a config of its own, with pydantic.with_config"
                )


def _keys(node: Node) -> list[Any]:
    while "fields" not in node or node["type"] == "dataclass":  # That lists only their names.
        node = node["schema"]
    return [field.get("validation_alias", name) for name, field in fields_in(node).items()]


def _leaves_json(node: Node) -> bool:
    before = node.get("type") in ("function-before", "function-wrap")
    return before or node.get("custom_init") is True


def _drained(value: Any) -> Any:
    """Put a list in the place of each `Iterable`, whose items pydantic checks only when read."""
    if type(value).__name__ == "ValidatorIterator":
        return [_drained(item) for item in value]
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_drained, value))
    if isinstance(value, dict | list | deque):
        for key in [*value] if isinstance(value, dict) else range(len(value)):
            value[key] = _drained(value[key])
    for field in fields_of(value.__class__) or ():
        if (item := getattr(value, field.name, None)) is not (drained := _drained(item)):
            object.__setattr__(value, field.name, drained)
    return value
