"""Keeping a connection out of the SDK's logs.

They quote addresses, and replies cut short anywhere, so a credential in them cannot be scrubbed.
"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

_LOGGERS = (
    *("client", "mcp.client.client", "mcp.client.streamable_http"),
    *("mcp.shared.dispatcher", "mcp.shared.jsonrpc_dispatcher", "httpx2", "httpcore2.http11"),
)
_ours = ContextVar("ours", default=False)


@contextmanager
def unlogged() -> Iterator[None]:
    """Drop what this task, and any that it starts, logs there. Other tasks log as before."""

    def keep(_: logging.LogRecord) -> bool:
        return not _ours.get()

    with ExitStack() as stack:
        stack.callback(_ours.reset, _ours.set(True))
        for logger in map(logging.getLogger, _LOGGERS):
            logger.addFilter(keep)
            stack.callback(logger.removeFilter, keep)
        yield
