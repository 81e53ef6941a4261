"""Calling a tool, for a request or for a lookup: under its timeout, and charged to the run."""

import asyncio
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from remit.core.schemas.shapes import Arguments
from remit.engine.execution import Execution
from remit.engine.model.bound import charged_to
from remit.engine.run.interrupts import Interrupted, Interrupts
from remit.ports import Action, AdmittedRequest
from remit.ports.effects import Context


class Raised(Struct, frozen=True):
    """What a tool raised in place of a result."""

    error: BaseException
    ours: bool
    """Whether the runtime interrupted it or timed it out, so that the message holds no secret."""


def request_for(action: Action, arguments: Arguments, context: Context[Any]) -> AdmittedRequest:
    """Build what an effect port is handed. This is the only place that does."""
    request = object.__new__(AdmittedRequest)
    object.__setattr__(request, "action", action.name)
    object.__setattr__(request, "arguments", arguments.values)
    object.__setattr__(request, "context", context)
    return request


async def call_tool(
    ex: Execution,
    action: Action,
    function: Callable[[AdmittedRequest], object],
    request: AdmittedRequest,
    interrupts: Interrupts,
) -> object:
    """Return what `function` gives for a request, or a `Raised`. No error of its escapes."""
    seconds = ex.limits.tool_seconds if action.timeout is None else action.timeout
    try:
        with interrupts.scope(seconds) as scope, charged_to(request.context.model):
            return await ex.services.resources.call(function, request)
    except BaseException as error:
        ex.interrupts.notice(error)
        ours = isinstance(error, Interrupted) or (scope.fired and type(error) is TimeoutError)
        return Raised(error, ours)
    finally:
        if (task := asyncio.current_task(interrupts.loop)) and task.cancelling():
            ex.interrupts.stop()
