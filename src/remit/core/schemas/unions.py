"""Keeping pydantic from taking a faulty member of a union for one that ignores its keys.

This reads pydantic's core schema, and not the annotations. Only that says which keys a class takes
once aliases, inherited configs, type variables and forward references have been applied.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial, reduce
from operator import getitem
from typing import Any, NamedTuple

from pydantic import RootModel, ValidationError
from pydantic_core import SchemaValidator, core_schema

from remit.core import values
from remit.core.schemas.libraries import Adapted, Node, fields_in, nodes_of, refusal
from remit.core.schemas.strays import stray_key

_UNIONS = ("union", "tagged-union")
_WRAPPED = ("schema", "json_schema", "strict_schema", "arguments_schema")
_SCALARS = ("none", "bool", "int", "float", "decimal", "str", "literal", "enum", "date", "datetime")
_FIELDS = ("model-field", "dataclass-field", "typed-dict-field")


def has_rivals(schema: Node) -> bool:
    """Say whether a type holds a union in which one record or collection could pass for another."""
    return any(map(_is_contested, nodes_of(schema)))


class _Place(NamedTuple):
    """A piece of the data, with the node that validates it and what surrounds that node."""

    path: str
    node: Node
    data: Any
    strict: bool
    config: Node
    record: Node
    info: Callable[[], Any]
    """Finds the `ValidationInfo` of the field that it is in, if any, by validating the record."""


class _Reached(Exception):
    """Stops pydantic at a field, and carries that field's `ValidationInfo`."""


class _Part:
    """A node that validates apart from the rest of its schema."""

    def __init__(self, node: Any, config: Any, root: Node) -> None:
        self._schema: Any = core_schema.definitions_schema(node, root.get("definitions", []))
        self._config, self._validator = config, cache(self._build)
        outside_fields = nodes_of(self._schema, skipping=("fields",))
        self._takes_info = any(one.get("type") == "with-info" for one in outside_fields)

    def attempt(self, place: _Place) -> Any:
        """Return the value, or `None` if the data is valid only once a validator has changed it."""
        with suppress(ValueError):
            return self.validate(place, values.encode(place.data), strict=place.strict)
        return None

    def validate(self, place: _Place, text: bytes, *, strict: bool | None) -> Any:
        if not (self._takes_info and (info := place.info())):
            return self._validator().validate_json(text, strict=strict or None)
        name = info.field_name or ""
        validator = self._validator(name, *info.data)
        try:
            return validator.validate_python(info.data | {name: text}, strict=strict or None)[name]
        except ValidationError as error:
            raise refusal(error, skip=1) from None

    def _build(self, name: str | None = None, *earlier: str) -> SchemaValidator:
        """Pydantic has `info.data` only in a record, so a name makes the node a field of one."""
        node = self._schema["schema"]
        if name is not None:
            field = core_schema.typed_dict_field
            fields = dict.fromkeys(earlier, field(core_schema.any_schema()))
            fields[name] = field(core_schema.json_schema(node))
            node = core_schema.typed_dict_schema(fields, config=self._config)
        return SchemaValidator(self._schema | {"schema": node}, self._config)


class _Member(_Part):
    """One member of a union, with a JSON Schema of its own."""

    def __init__(self, node: Node, config: Node, root: Node) -> None:
        super().__init__(node, config, root)
        schema = _copied(self._schema, {})  # Pydantic changes it, and it belongs to the host.
        kind = type("Root", (), {"__get_pydantic_core_schema__": lambda *_: schema})
        body = {"__module__": __name__, "model_config": config, "__annotations__": {"root": kind}}
        self._adapted, self.has_fields = None, False
        with suppress(Exception):  # The schema hides it.
            self._adapted = Adapted(type("Member", (RootModel,), body))
            self.has_fields = b'"properties"' in values.encode(self._adapted.schema)

    def judge(self, place: _Place) -> tuple[str | None, bool]:
        """Return what it would ignore, and whether it was strict. Raises `ValueError`."""
        if self._adapted is None:
            return "the schema offers no such value", place.strict
        data, schema, validate = place.data, self._adapted.schema, partial(self.validate, place)
        _, strict = self._adapted.parse(values.encode(data), data, place.strict, validate)
        return stray_key(data, schema, schema.get("$defs", {})), strict


class Unions:
    """Parses the member that each union chose alone, to see that it has a place for everything."""

    def __init__(self, schema: Node) -> None:
        self._root, self._config = schema, Node()
        self._definitions = {one["ref"]: one for one in schema.get("definitions", ())}
        self._stoppers: dict[tuple[int, int, int], _Part] = {}
        self._choosers: dict[tuple[int, int], _Part] = {}
        self._members: dict[tuple[int, int], _Member] = {}

    def check(self, data: Any, *, strict: bool) -> None:
        """Raise `ValueError` if a union has accepted its part of `data` by ignoring some of it."""
        faults: list[tuple[str, str, Iterator[str]]] = []
        pending = [_Place("$", self._root, data, strict, self._config, {}, lambda: None)]
        while pending:
            if type((place := pending.pop()).data) not in (dict, list):
                continue
            if not _is_contested(place.node):
                pending += self._places_in(place)
            elif chosen := self._choose(place):
                member, strict = self._member(chosen, place.config), place.strict
                try:
                    fault, strict = member.judge(place)
                except ValueError as error:
                    fault = str(error)
                if fault:
                    pending.clear()  # All that is left is to see whether its cause is deeper.
                    meant = self._meant(place, chosen)
                    faults.append((place.path, f"as {self._name(chosen)}, {fault}", meant))
                if member.has_fields:
                    pending.append(place._replace(node=chosen, strict=strict))
        if faults:
            # The innermost union has the cause, but the outermost may have the member meant.
            # If they are the same union, its rivals are used up the first time.
            path, fault, meant = faults[-1]
            said = [(path, [*meant, fault]), (faults[0][0], [*faults[0][2]])]
            raise ValueError(". ".join(_placed(at, "; or ".join(why)) for at, why in said if why))

    def _places_in(self, place: _Place) -> Iterator[_Place]:
        path, node, data, strict, config, record, outer = place
        if node["type"] == "definition-ref":
            yield place._replace(node=self._definitions[node["schema_ref"]])
            return
        config = node.get("config", config)
        if node["type"] in ("model", "dataclass", "typed-dict"):
            record = node.get("schema", node)  # Its fields, after its `before` validators.
        place = _Place(path, node, data, strict, config, record, outer)
        for step, part, item in inside(node, data, config):
            if type(item) in (dict, list):
                is_field = part["type"] in _FIELDS
                info = cache(partial(self._info, place, part)) if is_field else outer
                yield _Place(path + step, part, item, strict, config, record, info)

    def _info(self, place: _Place, field: Node) -> Any:
        """Validate a record as far as one field, and return what its validators are told."""

        def stop(_: Any, info: Any) -> None:
            raise _Reached(info)

        if (key := (id(place.record), id(field), id(place.config))) not in self._stoppers:
            stopping = {**field, "schema": core_schema.with_info_plain_validator_function(stop)}
            record = _copied(place.record, {id(field): stopping})
            self._stoppers[key] = _Part(record, place.config, self._root)
        try:
            self._stoppers[key].attempt(place)
        except _Reached as reached:
            return reached.args[0]
        return None

    def _choose(self, place: _Place) -> Any:
        """Return the member that pydantic takes, if any."""

        def telling(member: Node) -> Any:
            return core_schema.no_info_after_validator_function(lambda _: member, member)

        if (key := (id(union := place.node), id(place.config))) not in self._choosers:
            told = [telling(member) for member in members_of(union)]
            tagged = union["type"] == "tagged-union"
            choices = dict(zip(union["choices"], told, strict=True)) if tagged else told
            self._choosers[key] = _Part({**union, "choices": choices}, place.config, self._root)
        return self._choosers[key].attempt(place)

    def _meant(self, place: _Place, chosen: Node) -> Iterator[str]:
        """Say why each rival of the chosen member is invalid: the model may have meant it."""
        for rival in members_of(place.node) if place.node["type"] == "union" else ():
            try:
                if rival is not chosen:
                    self._member(rival, place.config).judge(place)
            except ValueError as error:
                yield f"as {self._name(rival)}, {error}"

    def _member(self, node: Node, config: Node) -> _Member:
        if (key := (id(node), id(config))) not in self._members:
            self._members[key] = _Member(node, config, self._root)
        return self._members[key]

    def _name(self, node: Node) -> str:
        node = self._definitions.get(node.get("schema_ref"), node)
        if "cls" in node:
            return str(node["cls"].__name__)
        return self._name(node["schema"]) if "schema" in node else str(node["type"])


def _placed(path: str, fault: str) -> str:
    return fault if path == "$" else f"In `{path}`: {fault}"


def _copied(node: Any, swaps: dict[int, Node]) -> Any:
    """Copy a schema, with `swaps` in place of the nodes of those ids."""
    if type(node) in (list, tuple):
        return type(node)(_copied(inner, swaps) for inner in node)
    if type(node) is not dict:
        return node
    return swaps.get(id(node)) or {key: _copied(inner, swaps) for key, inner in node.items()}


def members_of(union: Node) -> list[Node]:
    choices = union.get("choices", ())
    if isinstance(choices, dict):
        return [*choices.values()]
    return [one[0] if isinstance(one, tuple) else one for one in choices]  # Some have a label.


def _is_contested(node: Node) -> bool:
    return node.get("type") in _UNIONS and (
        sum(member["type"] not in _SCALARS for member in members_of(node)) > 1
    )


def inside(node: Node, data: Any, config: Node) -> Iterator[tuple[str, Node, Any]]:
    """Yield each part of `data`, with its step in the path and the node that validates it."""
    if wrapped := [node[key] for key in _WRAPPED if type(node.get(key)) is dict]:
        yield "", wrapped[0], data
    elif node["type"] == "chain":
        yield from (("", step, data) for step in node["steps"])
    elif node["type"] in _UNIONS:
        yield from (("", member, data) for member in members_of(node))
    elif type(data) is list:
        parts = node.get("items_schema") or [one["schema"] for one in fields_in(node).values()]
        parts = parts if type(parts) is list else [parts]
        for index, item in enumerate(data if parts else ()):
            yield f".{index}", parts[min(index, len(parts) - 1)], item
    else:
        yield from _inside_object(node, data, config)


def _inside_object(node: Node, data: Any, config: Node) -> Iterator[tuple[str, Node, Any]]:
    rest = dict(data)
    for name, field in fields_in(node).items():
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


def _routes(name: str, field: Node, config: Node) -> list[list[Any]]:
    """Return where pydantic looks for a field, in order. Each route is a list of keys."""
    alias = field.get("validation_alias") or field.get("alias")
    if alias is None or config.get("validate_by_alias") is False:
        return [[name]]
    by_name = config.get("validate_by_name") or config.get("populate_by_name")
    return [*routes_of(alias), [name]] if by_name else routes_of(alias)


def routes_of(alias: Any) -> list[list[Any]]:
    """An alias is a key, a route, or a list of routes."""
    return [[alias]] if isinstance(alias, str) else alias if type(alias[0]) is list else [alias]
