"""Keeping pydantic from taking a faulty member of a union for one that ignores its keys.

This reads pydantic's core schema, and not the annotations. Only that says which keys a class takes
once aliases, inherited configs, type variables and forward references have been applied.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial, reduce, wraps
from operator import getitem
from typing import Any, TypeAlias

from remit.core import values
from remit.core.schemas.libraries import Adapted, nodes_of
from remit.core.schemas.outlines import Outline
from remit.core.schemas.showing import check_decimals, shown
from remit.core.schemas.strays import stray_key

Node: TypeAlias = dict[str, Any]
"""A part of a core schema."""
_UNIONS = ("union", "tagged-union")
_WRAPPED = ("schema", "json_schema", "strict_schema", "arguments_schema")
_SCALARS = ("none", "bool", "int", "float", "decimal", "str", "literal", "enum", "date", "datetime")
_FIELDS = ("model-field", "dataclass-field", "typed-dict-field")
_NO_CONFIG: Node = {}
"""One object, since validators are kept by the id of their config."""
_Info: TypeAlias = Callable[[], Any]
"""Finds a field's `ValidationInfo`. That validates its record again, so it waits until asked."""
_INFO: ContextVar[_Info] = ContextVar("info", default=lambda: None)
"""That of the field from which a value was taken, to be validated alone."""


def has_rivals(outline: Outline) -> bool:
    """Say whether a type holds a union in which one record or collection could pass for another."""
    return any(map(_is_contested, nodes_of(_core_schema(outline))))


class _Reached(Exception):
    """Stops pydantic at a field, and carries that field's `ValidationInfo`."""


class _Member:
    """One member of a union, as a type of its own."""

    def __init__(self, schema: Node, config: Node) -> None:
        import pydantic

        root = type("Root", (), {"__get_pydantic_core_schema__": lambda *_: schema})
        body = {"__module__": __name__, "model_config": config, "__annotations__": {"root": root}}
        self._adapted, described = None, b""
        with suppress(Exception):  # The schema hides it.
            self._adapted = Adapted(type("Member", (pydantic.RootModel,), body))
            described = values.encode(self._adapted.schema)
        self.has_fields = b'"properties"' in described
        self._has_decimals = b'"decimal"' in described

    def judge(self, text: bytes, data: Any, strict: bool) -> tuple[str | None, bool]:
        """Return what it would ignore, and whether it was strict. Raises `ValueError`."""
        if self._adapted is None:
            return "the schema offers no such value", strict
        value, strict = self._adapted.parse(text, data, strict=strict)
        if self._has_decimals:
            check_decimals(shown(value))
        schema = self._adapted.schema
        return stray_key(data, schema, schema.get("$defs", {})) if self.has_fields else None, strict


class Unions:
    """Parses the member that each union chose alone, to see that it has a place for everything."""

    def __init__(self, outline: Outline) -> None:
        self._root = _core_schema(outline)
        self._definitions = {one["ref"]: one for one in self._root.get("definitions", ())}
        self._stoppers: dict[tuple[int, int, int], Any] = {}
        self._choosers: dict[tuple[int, int], Any] = {}
        self._members: dict[tuple[int, int], _Member] = {}

    def check(self, data: Any, *, strict: bool) -> None:
        """Raise `ValueError` if a union has accepted its part of `data` by ignoring some of it."""
        faults: list[tuple[str, str, Iterator[str]]] = []
        pending: list[tuple[str, Node, Any, Node, Node, _Info, bool]]
        pending = [("$", self._root, data, _NO_CONFIG, {}, lambda: None, strict)]
        while pending:
            path, node, data, config, record, info, strict = pending.pop()
            if type(data) not in (dict, list):
                continue
            if node["type"] == "definition-ref":
                node = self._definitions[node["schema_ref"]]
                pending.append((path, node, data, config, record, info, strict))
            elif _is_contested(node):
                text, inside = values.encode(data), strict
                with _within(info):
                    if (chosen := self._choose(node, text, config, strict)) is None:
                        continue
                    member = self._member(chosen, config)
                    try:
                        fault, inside = member.judge(text, data, strict)
                    except ValueError as error:
                        fault = str(error)
                if fault:
                    pending.clear()  # All that is left is to see whether its cause is deeper.
                    meant = self._meant(node, chosen, data, config, info, strict)
                    faults.append((path, f"as {self._name(chosen)}, {fault}", meant))
                if member.has_fields:
                    pending.append((path, chosen, data, config, record, info, inside))
            else:
                config = node.get("config", config)
                if node["type"] in ("model", "dataclass", "typed-dict"):
                    record = node.get("schema", node)  # Its fields, after its `before` validators.
                for step, part, item in _inside(node, data, config):
                    told = info
                    if part["type"] in _FIELDS and type(item) in (dict, list):
                        told = cache(partial(self._info, record, part, data, config, strict, info))
                    pending.append((path + step, part, item, config, record, told, strict))
        if faults:
            # The innermost union has the cause, but the outermost may have the member meant.
            # If they are the same union, its rivals are used up the first time.
            path, fault, meant = faults[-1]
            said = [(path, [*meant, fault]), (faults[0][0], [*faults[0][2]])]
            raise ValueError(". ".join(_placed(at, "; or ".join(why)) for at, why in said if why))

    def _info(
        self, record: Node, field: Node, data: Any, config: Any, strict: bool, outer: _Info
    ) -> Any:
        """Validate a record as far as one field, and return what its validators are told."""
        from pydantic_core import SchemaValidator, core_schema

        def stop(_: Any, info: Any) -> None:
            raise _Reached(info)

        if (key := (id(record), id(field), id(config))) not in self._stoppers:
            stopping = {**field, "schema": core_schema.with_info_plain_validator_function(stop)}
            schema = self._whole(_copied(record, {id(field): stopping}))
            self._stoppers[key] = SchemaValidator(schema, config)
        try:
            with _within(outer), suppress(ValueError):  # A validator may have changed the data.
                self._stoppers[key].validate_json(values.encode(data), strict=strict or None)
        except _Reached as reached:
            return reached.args[0]
        return None

    def _meant(
        self, union: Node, chosen: Node, data: Any, config: Node, info: _Info, strict: bool
    ) -> Iterator[str]:
        """Say why each rival of the chosen member is invalid: the model may have meant it."""
        for rival in _members(union) if union["type"] == "union" else ():
            try:
                with _within(info):
                    if rival is not chosen:
                        self._member(rival, config).judge(values.encode(data), data, strict)
            except ValueError as error:
                yield f"as {self._name(rival)}, {error}"

    def _choose(self, union: Node, text: bytes, config: Any, strict: bool) -> Any:
        """Return the member that pydantic takes, or `None` if a validator has changed the data."""
        from pydantic_core import SchemaValidator, core_schema

        def telling(member: Node) -> Any:
            return core_schema.no_info_after_validator_function(lambda _: member, member)

        if (key := (id(union), id(config))) not in self._choosers:
            told = [telling(member) for member in _members(union)]
            tagged = union["type"] == "tagged-union"
            choices = dict(zip(union["choices"], told, strict=True)) if tagged else told
            schema = _copied(self._whole({**union, "choices": choices}), {})
            self._choosers[key] = SchemaValidator(schema, config)
        with suppress(ValueError):
            return self._choosers[key].validate_json(text, strict=strict or None)
        return None

    def _member(self, node: Node, config: Node) -> _Member:
        if (key := (id(node), id(config))) not in self._members:
            self._members[key] = _Member(_copied(self._whole(node), {}), config)
        return self._members[key]

    def _whole(self, node: Node) -> Any:
        return {"type": "definitions", "schema": node, "definitions": [*self._definitions.values()]}

    def _name(self, node: Node) -> str:
        node = self._definitions.get(node.get("schema_ref"), node)
        if "cls" in node:
            return str(node["cls"].__name__)
        return self._name(node["schema"]) if "schema" in node else str(node["type"])


def _placed(path: str, fault: str) -> str:
    return fault if path == "$" else f"In `{path}`: {fault}"


def _core_schema(outline: Outline) -> Any:
    import pydantic

    return pydantic.TypeAdapter(outline.annotation).core_schema


def _copied(node: Any, swaps: dict[int, Node]) -> Any:
    """Copy a schema for use outside its record, with `swaps` in place of the nodes of those ids.

    Pydantic changes a schema that it is given, and this one belongs to the host's classes.
    """
    if type(node) in (list, tuple):
        return type(node)(_copied(inner, swaps) for inner in node)
    if type(node) is not dict:
        return node
    if node.get("type") == "with-info":
        return {**node, "function": _informed(node["function"])}
    return swaps.get(id(node)) or {key: _copied(inner, swaps) for key, inner in node.items()}


@contextmanager
def _within(info: _Info) -> Iterator[None]:
    token = _INFO.set(info)
    try:
        yield
    finally:
        _INFO.reset(token)


def _informed(validator: Callable[..., Any]) -> Callable[..., Any]:
    """Outside a record, pydantic has no `info.data`. Give a validator what it had inside."""

    @wraps(validator)
    def informed(*arguments: Any) -> Any:
        *others, info = arguments
        return validator(*others, (_INFO.get()() or info) if info.data is None else info)

    return informed


def _members(union: Node) -> list[Node]:
    choices = union.get("choices", ())
    if isinstance(choices, dict):
        return [*choices.values()]
    return [one[0] if isinstance(one, tuple) else one for one in choices]  # Some have a label.


def _is_contested(node: Node) -> bool:
    return node.get("type") in _UNIONS and (
        sum(member["type"] not in _SCALARS for member in _members(node)) > 1
    )


def _inside(node: Node, data: Any, config: Node) -> Iterator[tuple[str, Node, Any]]:
    """Yield each part of `data`, with its step in the path and the node that validates it."""
    if wrapped := [node[key] for key in _WRAPPED if type(node.get(key)) is dict]:
        yield "", wrapped[0], data
    elif node["type"] == "chain":
        yield from (("", step, data) for step in node["steps"])
    elif node["type"] in _UNIONS:
        yield from (("", member, data) for member in _members(node))
    elif type(data) is list:
        parts = node.get("items_schema") or [one["schema"] for one in _fields(node).values()]
        parts = parts if type(parts) is list else [parts]
        for index, item in enumerate(data if parts else ()):
            yield f".{index}", parts[min(index, len(parts) - 1)], item
    else:
        yield from _inside_object(node, data, config)


def _inside_object(node: Node, data: Any, config: Node) -> Iterator[tuple[str, Node, Any]]:
    rest = dict(data)
    for name, field in _fields(node).items():
        for route in _routes(name, field, config):
            try:
                item = reduce(getitem, route, data)
            except (LookupError, TypeError):
                continue
            rest.pop(route[0], None)
            part = field if field.get("type") in _FIELDS else field["schema"]
            yield "".join(f".{step}" for step in route), part, item
            break
    if other := node.get("values_schema") or node.get("extras_schema"):
        yield from ((f".{key[:100]}", other, item) for key, item in rest.items())


def _fields(node: Node) -> dict[str, Node]:
    fields = node.get("fields") or node.get("arguments_schema", ())
    return fields if isinstance(fields, dict) else {one["name"]: one for one in fields}


def _routes(name: str, field: Node, config: Node) -> list[list[Any]]:
    """Return where pydantic looks for a field, in order. Each route is a list of keys."""
    alias = field.get("validation_alias") or field.get("alias")
    if alias is None or config.get("validate_by_alias") is False:
        return [[name]]
    routes = [[alias]] if isinstance(alias, str) else alias if type(alias[0]) is list else [alias]
    by_name = config.get("validate_by_name") or config.get("populate_by_name")
    return [*routes, [name]] if by_name else routes
