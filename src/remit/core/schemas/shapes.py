"""Python types as JSON Schemas, and strict parsing into them. Nothing is coerced or dropped."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Annotated, Any, Protocol

import msgspec
from msgspec import Raw, Struct

from remit.core import values
from remit.core.errors import UsageError, suggest
from remit.core.schemas.constraints import Constraints
from remit.core.schemas.describing import Schema as Schema
from remit.core.schemas.describing import described, order_defaults, texts
from remit.core.schemas.fields import is_field_info
from remit.core.schemas.libraries import Adapted, Library, library_for, msgspec_codec
from remit.core.schemas.outlines import outline_of
from remit.core.schemas.showing import SCALARS, check_decimals, has_decimals, is_ordinary, shown
from remit.core.schemas.strays import stray_key

REQUIRED: Any = object()
_EMPTY = (list, dict, set, frozenset, tuple, str, int)
"""The factories that always make the same value, which a schema can therefore state."""


class Shape:
    """One Python type, with every constraint that it declares in any library's words."""

    def __init__(self, annotation: Any, where: str, library: Library | None = None) -> None:
        self._adapted: Adapted | None = None
        try:
            outline = self._outline = outline_of(annotation)
            schema, library = self._choose_codec(annotation, library or library_for(outline))
            self.schema = described(schema, outline, self._constraints, library)
        except Exception as error:
            raise UsageError(
                f"{where}: {annotation!r} cannot be described as JSON. Use JSON's own types, or a "
                f"dataclass, TypedDict, msgspec Struct or pydantic model of them. ({error})"
            ) from error
        text = values.encode(self.schema)
        self._checks_itself = library == "composed"
        self._has_fields = b'"properties"' in text
        self._has_decimals = has_decimals(outline) or (self._adapted and self._adapted.has_decimals)
        self._unions = self._rereading = None
        if self._adapted and "definitions" in self._adapted.core_schema:
            from remit.core.schemas.rereading import Rereading

            if (rereading := Rereading(self._adapted)).rivals:
                self._rereading = rereading
        if self._adapted and self._has_fields:
            from remit.core.schemas.unions import Unions, has_rivals

            if has_rivals(self._adapted.core_schema):
                self._unions = Unions(self._adapted.core_schema)
        if b'"uniqueItems"' in text:
            order_defaults(self.schema, self.schema.get("$defs", {}))
        self.ordinary = library == "msgspec" and is_ordinary(outline)
        """Whether `values.plain` shows all of a value that this has parsed."""

    def _choose_codec(self, annotation: Any, library: Library) -> tuple[Schema, Library]:
        self._constraints = Constraints(self._outline, library)
        if library == "pydantic":
            self._adapted = Adapted(annotation)
            return self._adapted.schema, library
        try:
            schema, self._decode = msgspec_codec(annotation, self._outline)
        except TypeError:
            from remit.core.schemas.composing import Composed

            self._constraints = Constraints(self._outline, "composed")
            composed = Composed(self._outline, self._constraints)
            schema, self._decode, library = composed.schema, composed.decode, "composed"
        return schema, library

    def parse(self, text: bytes | Raw, data: Any) -> Any:
        """Return the typed value of JSON `text`, already read as `data`. Raises `ValueError`."""
        try:
            if self._adapted is None:
                value = self._decode(bytes(text))
            else:
                if self._rereading:
                    self._rereading.check(data)
                value, strict = self._adapted.parse(bytes(text), data)
                if self._unions:
                    self._unions.check(data, strict=strict)
        except (msgspec.DecodeError, ArithmeticError) as error:
            raise ValueError(str(error)) from None
        if self._has_decimals:
            check_decimals(value)
        if self._checks_itself:
            return value
        if self._has_fields and (
            stray := stray_key(data, self.schema, self.schema.get("$defs", {}))
        ):
            raise ValueError(stray)
        if self._constraints.at:
            self._constraints.check(value)
        return value


class Arguments(Struct, frozen=True):
    """A proposal's arguments, validated and with defaults filled in."""

    values: dict[str, Any]
    """As the action's own types."""
    data: dict[str, Any]
    """The same as plain data, which is what rules, approvers and the journal see."""


class Signature(Protocol):
    """The arguments that an action takes."""

    @property
    def schema(self) -> Schema: ...

    def parse(self, text: str) -> Arguments:
        """Validate a JSON object. Raises `ValueError` with a message for the proposer."""


class Parameter(Struct, frozen=True):
    annotation: Any
    default: Any = REQUIRED
    description: str | None = None


_split = msgspec.json.Decoder(dict[str, Raw]).decode


def parse_object(text: str) -> dict[str, Any]:
    """Parse proposed arguments. No text at all is how some models say "no arguments"."""
    try:
        data = values.parse(text) if text.strip() else {}
    except ValueError as error:
        raise ValueError(f"they are not valid JSON: {error}") from None
    if not isinstance(data, dict):
        raise ValueError("they must be a JSON object")
    return data


class Parameters:
    """A signature made of named Python types."""

    def __init__(self, parameters: Mapping[str, Parameter], where: str) -> None:
        self._shapes: dict[str, Shape] = {}
        self._defaults: dict[str, Callable[[], Any]] = {}
        properties: Schema = {}
        defs: Schema = {}
        for name, parameter in parameters.items():
            annotation, default = parameter.annotation, parameter.default
            if is_field_info(default):  # `cents: int = pydantic.Field(gt=0)`
                annotation, default = Annotated[annotation, default], REQUIRED
            notes = getattr(annotation, "__metadata__", ())
            place = f'{where}, parameter "{name}"'
            default, make = _default(default, notes, place)
            shape = self._shapes[name] = Shape(annotation, place)
            properties[name] = schema = dict(shape.schema)
            for title, definition in schema.pop("$defs", {}).items():
                if defs.setdefault(title, definition) != definition:
                    raise UsageError(
                        f"{where} uses two different types that are named {title}. Rename one of "
                        "them."
                    )
            if parameter.description:
                lines = dict.fromkeys([parameter.description, *texts(notes)])
                schema["description"] = "\n".join(lines)
            if make:
                self._defaults[name] = make
            if default is not REQUIRED and default is not None:
                schema["default"] = msgspec.json.decode(values.encode(default))
                order_defaults(schema, defs)
        self.schema: Schema = {
            "type": "object",
            "properties": properties,
            "required": [name for name in properties if name not in self._defaults],
            "additionalProperties": False,
        } | ({"$defs": defs} if defs else {})

    def parse(self, text: str) -> Arguments:
        given = parse_object(text)
        try:
            pieces = _split(text) if given else {}
        except (msgspec.DecodeError, UnicodeError) as error:
            raise ValueError(f"they are not valid JSON: {error}") from None
        typed: dict[str, Any] = {}
        data: dict[str, Any] = {}
        faults: list[str] = []
        for name in given:
            if name not in self._shapes and len(faults) < 8:
                faults.append(f'unknown argument "{name[:100]}"{suggest(name, self._shapes)}')
        for name, shape in self._shapes.items():
            if name in given:
                try:
                    typed[name] = value = shape.parse(pieces[name], given[name])
                    plain = shape.ordinary and type(value) not in SCALARS
                    data[name] = values.plain(value) if plain else shown(value)
                except ValueError as error:
                    faults.append(f"{name}: {str(error)[:1000]}")
            elif name not in self._defaults:
                faults.append(f'"{name}" is missing')
            else:
                typed[name] = value = self._defaults[name]()
                data[name] = value if type(value) is float else shown(value)
        if faults:
            raise ValueError("; ".join(faults))
        return Arguments(typed, data)


def _default(
    default: Any, notes: tuple[Any, ...], where: str
) -> tuple[Any, Callable[[], Any] | None]:
    """Return the default that a schema can state, and what makes the default for each call."""
    infos = [note for note in notes if is_field_info(note) and not note.is_required()]
    if default is REQUIRED and infos:
        if getattr(infos[-1], "default_factory_takes_validated_data", False):
            raise UsageError(
                f"{where}: outside a pydantic model, a default factory takes no argument. Give it "
                "one that takes none, or move the parameter into a model."
            )
        if (factory := infos[-1].default_factory) is not None:
            return factory() if factory in _EMPTY else REQUIRED, factory
        default = infos[-1].default
    if default is REQUIRED:
        return REQUIRED, None
    if type(default) in SCALARS:
        return default, lambda: default
    # A mutable default is copied, or one call could change what the next is admitted with.
    return default, lambda: deepcopy(default)
