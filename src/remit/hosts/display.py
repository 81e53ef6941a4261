"""How every host words what it shows to a person."""

from datetime import timedelta

from remit.core.escapes import visible

__all__ = ["dollars", "duration", "visible"]


def duration(span: timedelta) -> str:
    """Return a length of time in the one unit that suits it."""
    seconds = max(span.total_seconds(), 0)
    for unit, size in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{round(seconds / size)} {unit}"
    return f"{int(seconds)} s"


def dollars(micro_usd: int) -> str:
    """Return the exact amount, with at least two decimal places."""
    whole, micros = divmod(micro_usd, 1_000_000)
    return f"${whole:,}.{f'{micros:06}'.rstrip('0'):0<2}"
