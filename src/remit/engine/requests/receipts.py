"""How an effect ended, as a record, from what its tool returned or raised."""

import asyncio
from collections.abc import Sequence
from types import NoneType
from typing import Literal

import msgspec
from msgspec import Raw

from remit.core import values
from remit.core.actions import Action
from remit.core.attachments import flaw_of
from remit.core.errors import Refused, describe
from remit.core.journal import history
from remit.core.journal.records import Receipt
from remit.core.limits import Limits
from remit.core.messages import Attachment
from remit.core.returns import kept
from remit.engine.logs import log

_TIMEOUTS = ("Timeout", "TimedOut", "DeadlineExceeded")


def of_result(
    action: Action, effect_id: str, result: object, limits: Limits
) -> tuple[Receipt, object]:
    """Return a receipt, and the value that it keeps.

    A write whose result cannot be kept has still been performed.
    """
    try:
        value, stored, attachments = kept(result)
        if why := _obstacle(stored, attachments, limits):
            return _not_kept(action, effect_id, why, why), None
        if type(value) not in (str, int, bool, NoneType):  # It may hold unchecked JSON text.
            values.check_depth(msgspec.json.decode(stored))
    except Exception as error:
        log("The result of %s could not be kept in %s.", action.name, effect_id, error=error)
        return _not_kept(action, effect_id, describe(error), type(error).__name__), None

    most, shown = limits.preview_chars, None
    if len(stored) > most and action.name != history.READ_RESULT:
        text = value if type(value) is str else history.text_of(Raw(stored))
        shown = most if len(text) > most else None
    return Receipt(effect_id, "performed", Raw(stored), shown=shown, attachments=attachments), value


def _obstacle(stored: bytes, attachments: Sequence[Attachment], limits: Limits) -> str | None:
    size = len(stored)
    for attachment in attachments:
        if flaw := flaw_of(attachment):
            return flaw
        size += len(attachment.data) + len(attachment.name)
    if size > limits.result_bytes:
        return f"it has {size} bytes, and the limit is {limits.result_bytes}"
    return None


def _not_kept(action: Action, effect_id: str, why: str, told: str) -> Receipt:
    writes = action.effect == "write"
    lost = f"{action.name} {'was performed' if writes else 'ran'}, but its result could not be kept"
    status: Literal["performed", "refused"] = "performed" if writes else "refused"
    reason, told = f"{lost}: {why}", f"{lost}: {told}"
    return Receipt(effect_id, status, reason=reason, told=told, failed=not writes)


def of_error(action: Action, effect_id: str, error: BaseException, *, ours: bool) -> Receipt:
    """A message may hold a secret, so a proposer is told only the type, unless it is `ours`."""
    why = describe(error)
    if isinstance(error, Refused):
        return Receipt(effect_id, "refused", reason=why or "It was refused.")
    if not (ours or isinstance(error, KeyboardInterrupt | SystemExit)):  # Those are raised again.
        log("The tool %s failed in %s.", action.name, effect_id, error=error)
    kind = None if ours else type(error).__name__
    if action.effect == "write":
        return Receipt(effect_id, "unknown", reason=why, told=kind, may_continue=_loose(error))
    told = kind and f"{action.name} failed: {kind}"
    reason = f"{action.name} failed: {why}"
    return Receipt(effect_id, "refused", reason=reason, told=told, failed=True)


def _loose(error: BaseException) -> bool:
    """Whether the tool gave up on work that may go on without it, in a thread or a server.

    A cancelled `to_thread` call goes on. So does whatever was waited for in vain, and a job that
    was queued for a thread which could not start. Clients share no class for their timeouts, so
    those are known by name.
    """
    seen: set[BaseException] = set()
    causes: list[BaseException | None] = [error]
    while causes:
        if (one := causes.pop()) is None or one in seen:
            continue
        if isinstance(one, asyncio.CancelledError | KeyboardInterrupt | SystemExit):
            return True
        if any(word in kind.__name__ for kind in type(one).__mro__ for word in _TIMEOUTS):
            return True
        if isinstance(one, RuntimeError) and "start new thread" in str(one):
            return True
        seen.add(one)
        causes += [one.__cause__, one.__context__]
        causes += one.exceptions if isinstance(one, BaseExceptionGroup) else ()
    return False
