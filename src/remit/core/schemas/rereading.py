"""Refusing a value that pydantic would read so many times over that it would stall the runtime.

Pydantic tries each member of an untagged union on the whole value, even once a `Literal` has
failed. Where two members recurse through one key, the readings multiply at each level. This follows
the data through the core schema once, and counts them.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple, TypeAlias

from remit.core.schemas.libraries import Adapted, Node, fields_in, nodes_of
from remit.core.schemas.unions import inside, members_of, routes_of

_MAX_WORK = 1_200_000
_MAX_WORK_WITH_THREE = 3_600_000
"""What a hundred nodes in six levels need, where three members recurse through one key."""
_LEAST_DEPTH = 10
"""Down to here, the length of a fault's path adds little to its cost."""
_CHARS_PER_ITEM = 200
_CONTAINERS = (dict, list)
_RECORDS = ("model-fields", "dataclass-args", "typed-dict")


class _Reader(NamedTuple):
    """A node, and how many times it validates one piece of the data."""

    node: Node
    config: Node
    times: int


_Readers: TypeAlias = defaultdict[int, dict[int, _Reader]]
"""By the id of a piece of the data, and then that of the node."""


class Rereading:
    """The work that a type's recursive unions make of a value."""

    def __init__(self, adapted: Adapted) -> None:
        self._root, self._may_reshape = adapted.core_schema, adapted.leaves_json
        self._definitions = {one["ref"]: one for one in self._root.get("definitions", ())}
        self._refs = {ref: _refs_in(node) for ref, node in self._definitions.items()}
        self.rivals = {
            ref: count
            for ref, definition in self._definitions.items()
            for node in nodes_of(definition)
            if node.get("type") == "union" and (count := self._count_rivals(node, ref)) > 1
        }
        """For each definition that a union leads back to in several ways, how many."""
        self._leading: dict[int, bool] = {}
        self._scalar_tries: dict[int, int] = {}

    def check(self, data: Any) -> None:
        """Raise `ValueError` if `data` could cost too much, whether or not it is valid."""
        work, allowed, most = 0, _MAX_WORK, max(self.rivals.values())
        readers: _Readers = defaultdict(dict, {id(data): {0: _Reader(self._root, {}, 1)}})
        pending = [(data, 1, 1, 1)] if type(data) in _CONTAINERS else []
        while pending:
            data, depth, outer, growth = pending.pop()
            times, tries = outer * growth, 0  # Unless the schema has a place for it.
            if arriving := readers.pop(id(data), {}).values():
                times = sum(one.times for one in arriving)
                if times >= 3 * outer:
                    allowed = _MAX_WORK_WITH_THREE
                leads = any(self._leads_to_rivals(one.node) for one in arriving)
                # A `before` validator may move into a union what the schema has no place for.
                growth = most if leads and self._may_reshape else 1
                if leads or times > 1:
                    tries = sum(self._follow(one, data, readers) for one in arriving)
            items = [*data.values()] if type(data) is dict else data
            if times > 1:
                chars = sum(len(one) for one in (*data, *items) if type(one) is str)
                size = 1 + len(items) + chars // _CHARS_PER_ITEM
                # Each fault carries its path, and `Unions` validates again at each level above.
                work += (tries + times * size) * max(depth, _LEAST_DEPTH)
            if work > allowed:
                raise ValueError("it is too deep for its size: flatten it, or send less at once")
            inner = (item for item in items if type(item) in _CONTAINERS)
            pending += [(item, depth + 1, times, growth) for item in inner]

    def _follow(self, reader: _Reader, data: Any, readers: _Readers) -> int:
        """Add the readers of what `data` holds, and count the fields and members tried."""
        node, config, times = reader
        config = node.get("config", config)
        tries = times * len(fields_in(node)) if node["type"] in _RECORDS else 0
        for part, item in self._parts(node, data, config):
            if item is data:
                tries += self._follow(_Reader(part, config, times), data, readers)
            elif type(item) in _CONTAINERS:
                earlier = readers[id(item)].get(id(part), _Reader(part, config, 0))
                readers[id(item)][id(part)] = earlier._replace(times=earlier.times + times)
            else:
                tries += times * (self._tries_on_scalar(part) - 1)
        return tries or times

    def _tries_on_scalar(self, node: Node) -> int:
        """An empty object stands for it, since that is tried against as much, and holds nothing."""
        if id(node) not in self._scalar_tries:
            self._scalar_tries[id(node)] = self._follow(_Reader(node, {}, 1), {}, defaultdict(dict))
        return self._scalar_tries[id(node)]

    def _parts(self, node: Node, data: Any, config: Node) -> Iterator[tuple[Node, Any]]:
        if node["type"] == "definition-ref":
            yield self._definitions[node["schema_ref"]], data
        elif node["type"] == "tagged-union" and (member := _tagged(node, data)):
            yield member, data
        elif type(data) is dict or node["type"] not in _RECORDS:
            yield from ((part, item) for _, part, item in inside(node, data, config))

    def _count_rivals(self, union: Node, ref: str) -> int:
        kinds = [one["type"] for one in members_of(union) if ref in self._reached_from(one)]
        return 1 if sorted(kinds) == ["dict", "list"] else len(kinds)  # No value is both.

    def _leads_to_rivals(self, node: Node) -> bool:
        if id(node) not in self._leading:
            self._leading[id(node)] = not self._reached_from(node).isdisjoint(self.rivals)
        return self._leading[id(node)]

    def _reached_from(self, node: Node) -> set[str]:
        reached, new = set(), _refs_in(node)
        while new:
            reached |= new
            new = {inner for ref in new for inner in self._refs[ref]} - reached
        return reached


def _refs_in(node: Node) -> set[str]:
    return {one["schema_ref"] for one in nodes_of(node) if one.get("type") == "definition-ref"}


def _tagged(union: Node, data: Any) -> Any:
    """Return the member that the data's tag names, unless only a function could say."""
    finder = union["discriminator"]
    for route in () if callable(finder) else routes_of(finder):
        with suppress(LookupError, TypeError):
            return union["choices"][reduce(getitem, route, data)]
    return None
