"""A package's names that load on first use, so that a program pays only for what it needs."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def on_first_use(
    package: str, homes: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a package's `__getattr__` and `__dir__`. `homes` has each module's names, spaced.

    Hide them from type checkers, which would take any misspelt name for an export.
    """

    def load(name: str) -> Any:
        for module, names in homes.items():
            if name in names.split():
                value = getattr(import_module(f"remit.{module}"), name)
                setattr(sys.modules[package], name, value)
                return value
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return load, lambda: sys.modules[package].__all__
