"""YAML and JSON as plain data, with the line that each part is on."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from remit.core.values import MAX_DEPTH, without_comments

MAX_VALUES = 100_000
"""Counted with every alias expanded, as is `MAX_CHARS`."""
MAX_CHARS = 8 * 2**20
TOO_DEEP = f"this is nested more than {MAX_DEPTH} deep"


class Malformed(Exception):
    """Text that cannot be read further. The message quotes none of it."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass(slots=True)
class Lines:
    """The line of a value, and of each of its parts by key or index."""

    line: int
    parts: dict[str | int, "Lines"] = field(default_factory=dict)


class Parsed(NamedTuple):
    data: Any
    lines: Lines
    repeats: list[tuple[str, int, int]]
    """Each key that a mapping holds twice, with its first line and its second."""


class _Event(NamedTuple):
    kind: Literal["scalar", "alias", "open", "close"]
    line: int
    value: Any = None
    """A scalar's value, an alias's name, or the empty container that opens."""
    text: str = ""
    """A scalar as a key."""
    anchor: str | None = None


@dataclass(slots=True)
class _Node:
    value: Any
    lines: Lines
    values: int = 1
    chars: int = 0
    depth: int = 0


_MERGE = object()


class _Builder:
    def __init__(self, events: Iterator[_Event]) -> None:
        self._events = events
        self._anchors: dict[str, _Node] = {}
        self._values = self._chars = 0
        self._repeats: list[tuple[str, int, int]] = []

    def build(self) -> Parsed:
        if (first := next(self._events, None)) is None:
            raise Malformed(1, "the file is empty")
        root = self._node(first, 0)
        for event in self._events:
            if event.kind != "scalar" or event.text:
                raise Malformed(event.line, "a second document starts here; a file holds one")
        return Parsed(root.value, root.lines, self._repeats)

    def _node(self, event: _Event, depth: int) -> _Node:
        before = self._values, self._chars
        if event.kind == "alias":
            if (node := self._anchors.get(event.value)) is None:
                raise Malformed(
                    event.line,
                    'this alias names no earlier anchor; quote text that starts with "*"',
                )
        else:
            value = event.text if event.value is _MERGE else event.value
            node = _Node(value, Lines(event.line), 1, len(event.text), int(event.kind == "open"))
        self._values += node.values
        self._chars += node.chars
        if depth + node.depth > MAX_DEPTH:
            raise Malformed(event.line, TOO_DEEP)
        if self._values > MAX_VALUES or self._chars > MAX_CHARS:
            raise Malformed(
                event.line,
                f"the document is too large: with aliases expanded, the limits are "
                f"{MAX_VALUES} values and {MAX_CHARS} characters",
            )
        if event.kind == "open":
            (self._mapping if isinstance(node.value, dict) else self._list)(node, depth + 1)
            node.values, node.chars = self._values - before[0], self._chars - before[1]
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _list(self, node: _Node, depth: int) -> None:
        while (event := next(self._events)).kind != "close":
            item = self._node(event, depth)
            node.lines.parts[len(node.value)] = item.lines
            node.value.append(item.value)
            node.depth = max(node.depth, item.depth + 1)

    def _mapping(self, node: _Node, depth: int) -> None:
        seen: dict[str, int] = {}
        while (key := next(self._events)).kind != "close":
            if key.kind != "scalar":
                raise Malformed(key.line, 'a key must be text; quote a value that starts with "{"')
            self._chars += len(key.text)
            item = self._node(next(self._events), depth)
            node.depth = max(node.depth, item.depth + 1)
            if key.text in seen:
                self._repeats.append((key.text, seen[key.text], key.line))
            elif key.value is _MERGE:
                _merge(node, item, key.line)
            else:
                node.value[key.text] = item.value
                node.lines.parts[key.text] = Lines(key.line, item.lines.parts)
            seen.setdefault(key.text, key.line)


def _merge(node: _Node, item: _Node, line: int) -> None:
    many = isinstance(item.value, list)
    sources = (item.value, item.lines.parts.values()) if many else ([item.value], [item.lines])
    for source, lines in zip(*sources, strict=True):
        if not isinstance(source, dict):
            raise Malformed(line, '"<<" merges a mapping, or a list of mappings')
        for key in source:
            node.value.setdefault(key, source[key])
            node.lines.parts.setdefault(key, lines.parts[key])


def _number(text: str, line: int) -> int | float:
    if len(text) <= 100:
        if re.fullmatch(r"[-+]?[0-9]+|0[ox].+", text):
            return int(text, 0 if text[1:2] in ("o", "x") else 10)
        if math.isfinite(number := float(text)):
            return number
    raise Malformed(line, "this number is too large or not finite; quote it if it is text")


def _text(text: str, line: int) -> str:
    """Join the surrogate pairs that escapes spell."""
    try:
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise Malformed(line, "this text has an escape for half a character") from None


_WORDS = {
    spelling: value
    for word, value in {"null": None, "true": True, "false": False, "~": None, "": None}.items()
    for spelling in (word, word.title(), word.upper())
} | {"<<": _MERGE}
_NUMBER = re.compile(
    r"0o[0-7]+|0x[0-9a-fA-F]+|[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?"
).fullmatch
_NOT_INDENT = re.compile(r"(?m)^[ \t]*+(?:#.*)?$|\S.*")


def _yaml_events(text: str) -> Iterator[_Event]:
    from ruamel.yaml import YAML, events, reader

    # YAML allows a tab wherever it does not indent, and this parser mostly does not. It decides by
    # `peek`, and takes its text by another way, so a tab within a value is kept.
    spaced = _NOT_INDENT.sub(lambda match: match[0].replace("\t", " "), text) + "\0"

    class Reader(reader.Reader):
        def peek(self, index: int = 0) -> str:
            return spaced[self.pointer + index]

    yaml = YAML(typ="safe", pure=True)
    yaml.Reader = Reader
    for event in yaml.parse(text):
        line = event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            yield _Event("alias", line, event.anchor)
        elif isinstance(event, events.CollectionEndEvent):
            yield _Event("close", line)
        elif getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
            raise Malformed(line, 'tags are not allowed; quote text that starts with "!"')
        elif isinstance(event, events.CollectionStartEvent):
            empty: object = {} if isinstance(event, events.MappingStartEvent) else []
            yield _Event("open", line, empty, anchor=event.anchor)
        elif isinstance(event, events.ScalarEvent):
            value: object = (scalar := _text(event.value, line))
            if not event.style and event.tag is None:
                value = _number(scalar, line) if _NUMBER(scalar) else _WORDS.get(scalar, scalar)
            yield _Event("scalar", line, value, scalar, event.anchor)


def parse_yaml(text: str) -> Parsed:
    """Read YAML 1.2: `no` and dates stay text. Keys are always text. Raises `Malformed`."""
    from ruamel.yaml.error import MarkedYAMLError
    from ruamel.yaml.reader import ReaderError

    if version := re.search(r"(?m)^%YAML +(?!1\.2\b)", text):
        raise Malformed(_line(text, version.start()), "only YAML 1.2 is read; remove this line")
    try:
        return _Builder(_yaml_events(text)).build()
    except ReaderError as error:
        raise Malformed(_line(text, error.position), "a control character is not allowed") from None
    except MarkedYAMLError as error:
        mark = error.problem_mark
        if error.context_mark and re.search("quoted scalar|simple key", error.context):
            mark = error.context_mark
        # The parser quotes what it found, which may be part of a secret.
        problem = re.sub(r"""(?<=[ (])(['"])(?!<[a-z ]+>')[^'"]{3,}\1""", "...", error.problem)
        if "\\t" in problem:
            problem = "a tab cannot indent; use spaces"
        elif "mapping values" in problem:
            problem += '; check the indentation, or quote text that holds ": "'
        raise Malformed(
            mark.line + 1, f"this is not YAML: {problem} (column {mark.column + 1})"
        ) from None
    except (ValueError, OverflowError):
        raise Malformed(1, "the file has an escape that names no character") from None


_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_TOKEN = re.compile(rf'{_STRING}|[\[\]{{}}\n]|[^\s\[\]{{}},:"]+')


def _json_events(text: str) -> Iterator[_Event]:
    line = 1
    for match in _TOKEN.finditer(text):
        if (token := match[0]) == "\n":
            line += 1
        elif token in ("{", "["):
            yield _Event("open", line, {} if token == "{" else [])
        elif token in ("}", "]"):
            yield _Event("close", line)
        elif token[0] == '"':
            scalar = _text(json.loads(token), line)
            yield _Event("scalar", line, scalar, scalar)
        else:
            yield _Event("scalar", line, _WORDS[token] if token in _WORDS else _number(token, line))


def parse_json(text: str) -> Parsed:
    """Read JSON, which may hold the comments that editors allow in it. Raises `Malformed`."""
    text = without_comments(text)
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        problem = f"this is not JSON: {error.msg.removesuffix(' at')} (column {error.colno})"
        raise Malformed(error.lineno, problem if text.strip() else "the file is empty") from None
    except RecursionError:
        raise Malformed(1, TOO_DEEP) from None
    return _Builder(_json_events(text)).build()


def _line(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1
