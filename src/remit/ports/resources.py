"""What adapters keep open between calls. The runtime owns it, so adapters need no closing."""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, TypeVar, cast

T = TypeVar("T")


class Resources:
    """Things that are opened on first use, shared by a runtime's runs and closed with it."""

    def __init__(self) -> None:
        self._stack = AsyncExitStack()
        self._open: dict[Hashable, Any] = {}
        self._opening = asyncio.Lock()

    async def get(self, key: Hashable, opener: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        """Return what is open under `key`, entering `opener()` if nothing is."""
        if key not in self._open:
            async with self._opening:
                if key not in self._open:
                    self._open[key] = await self._stack.enter_async_context(opener())
        return cast(T, self._open[key])

    async def aclose(self) -> None:
        self._open.clear()
        await self._stack.aclose()
