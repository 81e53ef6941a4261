"""A notice in plain text, for people."""

import re
from datetime import UTC

from remit.core import values
from remit.core.notices import Notice, NoticeType
from remit.text.escapes import visible

MAX_VALUE_CHARS = 600
_TITLES: dict[NoticeType, str] = {
    "approval.waiting": "{action} needs approval",
    "approval.signed": "{action} was signed, and needs another signature",
    "approval.amended": "{action} was amended",
    "approval.approved": "{action} was approved",
    "approval.denied": "{action} was denied",
    "approval.expired": "The approval of {action} has expired",
    "approval.void": "The approval of {action} is void",
    "evidence.waiting": "{agent} waits for evidence",
    "evidence.submitted": "{agent} has the evidence that it waited for",
    "evidence.void": "{agent} no longer waits for evidence",
    "effect.in_doubt": "Nobody knows whether {action} happened",
    "effect.resolved": "{action} {ended}",
    "halt.placed": "Work was halted",
    "halt.lifted": "A halt was lifted",
}
_ACTIVE = re.compile(
    r"""
      [<>&*`~|]                             # Tags, entities, emphasis, code and spoilers.
    | (?<![^\W_])_ | _(?![^\W_])            # Emphasis, but not the _ inside a name.
    | (?<![^\W_])@ | @(?=everyone|here)     # Mentions, but not the @ inside an address.
    | (?<=\])\( | (?<=:)/(?=/) | (?<=www)\. # Links.
    """,
    re.VERBOSE | re.IGNORECASE,
)


def title_of(notice: Notice) -> str:
    names = {"action": _inert(notice.action or ""), "agent": _inert(notice.agent or "")}
    ended = "happened" if notice.performed else "did not happen"
    return _TITLES[notice.type].format(**names, ended=ended)


def body_of(notice: Notice) -> str:
    signatures = (
        f"{len(one.signed)} of {one.count}" + (f" ({one.role})" if one.role else "")
        for one in notice.approvers
    )
    can_sign = notice.type in ("approval.waiting", "approval.signed")
    expires = notice.expires_at if can_sign else None
    facts = {
        "By": notice.by,
        "Evidence": ", ".join(notice.awaits),
        "Signatures": ", ".join(signatures),
        "Expires": expires and f"{expires.astimezone(UTC):%Y-%m-%d %H:%M} UTC",
        "Agent": notice.agent,
        "Action": notice.action,
        "Principal": notice.principal,
        "Case": notice.case_id,
        "Id": notice.about,
        "Arguments": notice.arguments and values.encode(notice.arguments).decode(),
    }
    lines = [f"{name}: {_inert(value)}" for name, value in facts.items() if value]
    return "\n".join([notice.url, *lines] if notice.url else lines)


def _inert(text: str) -> str:
    """Return one short line in which a chat or mail program finds no markup, mention or link.

    Services differ in what they escape, so each such character is spelled as JSON would spell it.
    """
    line = _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", visible(text, keep=""))
    return line if len(line) <= MAX_VALUE_CHARS else f"{line[:MAX_VALUE_CHARS]}... (cut short)"
