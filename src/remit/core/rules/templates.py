"""Texts with values in braces, which name a `once` key, a subject or an allowance's key.

Braces hold an argument's path, as in `order:{order_id}`, or any value, as in `{context(tenant)}`.
"""

import json
import re
from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import Any

from msgspec import Struct

from remit.core.rules import predicates as p
from remit.core.rules.syntax import parse_value
from remit.core.values import spelling

_HOLE = r"\{(\w+(?:\.\w+)*|[^{}]*[(\[][^{}]*)\}"
_PATH = r"\w+(?:\.\w+)*"


class Template(Struct, frozen=True):
    texts: Sequence[str]
    """What stands before, between and after the values."""
    values: Sequence[p.Operand]

    @property
    def plain(self) -> bool:
        """Whether it holds only arguments, which whoever proposed them knows already."""
        return all(isinstance(one, p.Arg) for one in self.values)

    def filled(self, found: Sequence[Any]) -> str | None:
        """Return the text with these values in place, or `None` if one is no name or number."""
        if not all(isinstance(one, str | int | float | Decimal) for one in found):
            return None
        # Several values are quoted, or ("a:b", "c") and ("a", "b:c") would name the same thing.
        spell = json.dumps if len({*map(repr, self.values)}) > 1 else str
        after = zip(found, self.texts[1:], strict=True)
        return self.texts[0] + "".join(spell(spelling(one)) + text for one, text in after)


def has_holes(text: str) -> bool:
    return re.search(_HOLE, text) is not None


def template_of(text: str, names: Collection[str]) -> Template:
    """Read a template. A path is an argument's, unless it starts with one of these `names`."""
    pieces = re.split(_HOLE, text)
    return Template(pieces[::2], [_value(hole, names) for hole in pieces[1::2]])


def _value(hole: str, names: Collection[str]) -> p.Operand:
    if re.fullmatch(_PATH, hole) and hole.partition(".")[0] not in names:
        return p.Arg(hole)
    return parse_value(hole)
