"""Lengths of time as people write them: `90s`, `30m`, `1h30m`, `7 days`."""

import re
from datetime import timedelta
from decimal import Decimal

_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_PART = (
    r"([0-9]{1,6}(?:\.[0-9]{1,6})?) *(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?"
    r"|s(?:ec(?:ond)?s?)?) *"
)


def span_of(text: str) -> timedelta | None:
    """Return the length that a text spells, if it spells one."""
    if not 0 < len(text := text.strip().lower()) <= 80 or re.sub(_PART, "", text):
        return None
    seconds = sum(Decimal(count) * _SECONDS[unit[0]] for count, unit in re.findall(_PART, text))
    return timedelta(microseconds=int(seconds * 10**6))


def spelt(span: timedelta) -> str:
    """Return the text that `span_of` reads as this length."""
    left, text = Decimal(span // timedelta(microseconds=1)) / 10**6, ""
    for unit, size in _SECONDS.items():
        count, left = (left, Decimal()) if size == 1 else divmod(left, size)
        text += f"{count.normalize():f}{unit}" if count else ""
    return text or "0s"
