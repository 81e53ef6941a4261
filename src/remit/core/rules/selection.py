"""The paths of `trusted()` and `trusts=`, each of which may name many values.

A step is a key, an index, `*` for every item, `@keys` for a mapping's keys, or `@links` for the
words of a text that a reader's program might follow.
"""

import re
from collections.abc import Iterator
from typing import Any
from unicodedata import category, normalize

from remit.core.values import MISSING, dig

OPENERS = "\"'`([{<*\u2018\u201c\u00ab"
CLOSERS = "\"'`)]}>*\u2019\u201d\u00bb.,;:!?"
_LISTS = (list, tuple, set, frozenset)
_LINK = (
    r"(?i)[^.][.\u3002][^\W\d_][\w-]"  # A domain, an email address or a file.
    r"|\d[.\u3002]\d{1,3}[.\u3002]\d"  # An IP address.
    r"|[A-Za-z]:[^*_]|[/\\]{2}|\]\("  # A scheme, a host without one, or Markdown's link.
    r"|&#|&\w{2,9};|%2e"  # An escape that could spell any of those.
)


def select(value: Any, path: str, *, misfits: bool = False) -> Iterator[Any]:
    """Yield what is at a path, and `MISSING` for each branch that does not have it.

    With `misfits`, a value of a shape that its step cannot enter is yielded whole instead.
    """
    step, _, rest = path.partition(".")
    if not path or value is None or value is MISSING:
        yield value
        return
    items: Any
    if step == "*" and isinstance(value, (dict, *_LISTS)):
        items = value.values() if isinstance(value, dict) else value
    elif step == "@keys" and isinstance(value, dict):
        items = value.keys()
    elif step == "@links":
        items = (link for one in scalars(value) if isinstance(one, str) for link in links(one))
    elif isinstance(value, dict) or (isinstance(value, list | tuple) and step.isdecimal()):
        items = [dig(value, step)]
    else:
        yield value if misfits else MISSING
        return
    for item in items:
        yield from select(item, rest, misfits=misfits)


def selected(arguments: Any, path: str) -> Any:
    """Return all that is at a path, or `MISSING` if some branch does not have it."""
    found = [*select(arguments, path)]
    return MISSING if any(one is MISSING for one in found) else found


def scalars(value: Any) -> Iterator[Any]:
    """Yield every text, number and truth value within a value, keys included."""
    if isinstance(value, (dict, *_LISTS)):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from scalars(item)
    elif value is not None:
        yield value


def links(text: str) -> Iterator[str]:
    """Yield the words that a program might follow.

    It errs towards finding, since a word that is wrongly taken for a link only asks a person.
    """
    for word in text.split():
        bare = word.lstrip(OPENERS).rstrip(CLOSERS)
        # Browsers drop what is invisible in a domain, and read its wide letters as plain ones.
        if re.search(_LINK, unadorned("".join(filter(str.isprintable, bare)))):
            yield bare


def unadorned(text: str) -> str:
    """Return a text in plain letters, without accents and other marks."""
    if text.isascii():
        return text
    apart = normalize("NFKD", text)
    return apart.translate({ord(one): None for one in {*apart} if category(one)[0] == "M"})
