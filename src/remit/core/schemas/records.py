"""All that an instance of a model, dataclass or struct holds, declared or not."""

from copy import copy
from dataclasses import is_dataclass
from functools import lru_cache
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import force_setattr

from remit.core.schemas.fields import Field, fields_of, is_model

_IMMUTABLE_TYPE = 1 << 8
_BOOKKEEPING = ("__orig_class__", "_attrs_cached_hash")


class Contents(Struct):
    """What one instance holds, by the keys that it is shown under."""

    items: dict[str, Any] = {}
    constant: set[str] = set()
    """The fields that hold their declared default."""
    private: set[str] = set()
    """What neither the proposer wrote nor the class would serialise."""
    listed: bool = False
    """Whether JSON has it as an array."""
    bare: bool = False
    """Whether JSON has its one item in its place."""

    def add(self, key: str, item: Any) -> None:
        if key in self.items:
            raise ValueError(f'the key "{key[:100]}" names two different things')
        self.items[key] = item

    def packed(self, data: dict[str, Any]) -> Any:
        """Return the data of the items as JSON has the whole."""
        if self.bare:
            return data["root"]
        return list(data.values()) if self.listed else data

    def unpacked(self, data: Any) -> Any:
        if self.bare:
            return {"root": data}
        return dict(zip(self.items, data, strict=True)) if self.listed else data


def contents_of(record: Any, fields: tuple[Field, ...], format_1: bool) -> Contents:
    """Read an instance. Raises `ValueError` if two things in it would be shown under one key.

    Journals of format 1 lack each default that msgspec leaves on a dataclass, and not its instance.
    """
    contents, cls = Contents(), record.__class__
    items, model = contents.items, hasattr(record, "__pydantic_fields_set__")
    if isinstance(record, Struct) and (tag_field := cls.__struct_config__.tag_field):
        items[tag_field] = cls.__struct_config__.tag
        contents.constant.add(tag_field)
    for field in fields:
        item = getattr(record, field.name, UNSET)
        if is_absent(item):
            continue
        if format_1 and is_dataclass(cls) and field.name not in _instance_state(record):
            continue
        items[field.key] = item
        if item is field.default:
            contents.constant.add(field.key)
        if field.excluded and field.name not in getattr(record, "__pydantic_fields_set__", ()):
            contents.private.add(field.key)
    declared = len(items)
    if model:
        _add_model_state(contents, record)
    state = _instance_state(record)
    if not state.keys() <= _names(cls):
        cached = cls.__pydantic_decorators__.computed_fields if model else ()
        for name in sorted(state.keys() - _names(cls) - set(cached)):
            contents.add(name, state[name])
            if fields:
                contents.private.add(name)
    if len(items) == declared:
        contents.bare = model and cls.__pydantic_root_model__
        contents.listed = isinstance(record, Struct) and cls.__struct_config__.array_like
    return contents


def _add_model_state(contents: Contents, model: Any) -> None:
    cls = type(model)
    for key, item in (model.__pydantic_extra__ or {}).items():
        contents.add(key, item)
    for name, decorator in cls.__pydantic_decorators__.computed_fields.items():
        if not cls.__pydantic_root_model__:
            contents.add(decorator.info.alias or name, getattr(model, name))
    for name, item in (model.__pydantic_private__ or {}).items():
        default = getattr(cls.__private_attributes__.get(name), "default", UNSET)
        if type(item) is not type(default) or item != default:  # A constant is part of the code.
            contents.add(name, item)
            contents.private.add(name)


def stored_in(value: Any) -> list[Any]:
    """Return what any object holds, less its constant defaults. No computed field is run."""
    if (fields := fields_of(value.__class__)) is None and not is_plain_class(type(value)):
        return []
    state = dict(_instance_state(value))
    for field in fields or ():
        item = getattr(value, field.name, None)
        state[field.name] = None if item is field.default else item
    return [*state.values(), getattr(value, "__pydantic_extra__", None)]


def _instance_state(record: Any) -> dict[str, Any]:
    if hasattr(record, "__pydantic_fields_set__") or isinstance(record, Struct):
        return getattr(record, "__dict__", {})
    state: Any = object.__getstate__(record) or {}
    return state if isinstance(state, dict) else {**(state[0] or {}), **state[1]}


@lru_cache(maxsize=1024)
def _names(cls: Any) -> frozenset[str]:
    return frozenset([*(field.name for field in fields_of(cls) or ()), *_BOOKKEEPING])


def is_absent(item: Any) -> bool:
    """Say whether a field holds msgspec's `UNSET` or pydantic's `MISSING`."""
    return type(item).__name__ in ("UnsetType", "Sentinel", "sentinel")


def holds_only_fields(record: Any) -> bool:
    """Say quickly whether an instance is an object of its declared fields, and no more."""
    if (names := _only_names(record.__class__)) is None or not vars(record).keys() <= names:
        return False
    return not getattr(record, "__pydantic_extra__", None)


@lru_cache(maxsize=1024)
def _only_names(cls: Any) -> frozenset[str] | None:
    if is_model(cls):
        more = cls.__private_attributes__ or cls.__pydantic_decorators__.computed_fields
        more = more or cls.__pydantic_root_model__
    else:
        more = not is_dataclass(cls) or hasattr(cls, "__slots__")
    return None if more or any(field.excluded for field in fields_of(cls) or ()) else _names(cls)


def with_items(record: Any, fields: tuple[Field, ...], items: dict[str, Any]) -> Any:
    """Return a copy of an instance that holds these items. None of its validators runs."""
    changed, names = copy(record), {field.key: field.name for field in fields}
    for key, item in items.items():
        if key in (extra := getattr(changed, "__pydantic_extra__", None) or {}):
            extra[key] = item
        elif key in (private := getattr(changed, "__pydantic_private__", None) or {}):
            private[key] = item
        elif isinstance(changed, Struct) and key in names:
            force_setattr(changed, names[key], item)
        elif isinstance(changed, Struct):
            vars(changed)[key] = item
        elif key in names or key in _instance_state(changed):  # The rest is computed from these.
            object.__setattr__(changed, names.get(key, key), item)
    return changed


def is_plain_class(cls: type) -> bool:
    """Say whether a class is written in Python, so that its attributes are all of its state."""
    return not any(base.__flags__ & _IMMUTABLE_TYPE for base in cls.__mro__[:-1] or (cls,))
