"""Paths that file and shell tools must keep away from, whoever names them."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from msgspec import Struct


class Guard(Struct, frozen=True):
    """A journal, tool, agent or runtime lists these as `guards`. Every tool finds them on `ctx`."""

    directory: str
    """An absolute path."""
    pattern: str
    """Which paths below it, in the syntax of `.gitignore`."""
    allows: Literal["nothing", "reading"] = "nothing"

    @classmethod
    def file(cls, path: Path, allows: Literal["nothing", "reading"] = "nothing") -> "Guard":
        """Guard one file or directory."""
        path = path.resolve()
        return cls(str(path.parent), "/" + re.sub(r"([^\w.-])", r"\\\1", path.name), allows)


def guards_of(holders: Iterable[object]) -> tuple[Guard, ...]:
    return tuple(guard for holder in holders for guard in getattr(holder, "guards", ()))
