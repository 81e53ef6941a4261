"""How every host words what it shows to a person."""

from datetime import timedelta

from remit.core.usage import Totals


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


def figures(totals: Totals) -> list[str]:
    """Return the input, cached and output tokens and the cost. What is unknown is said to be."""

    def figure(name: str) -> str:
        whole, least = getattr(totals, name), getattr(totals.at_least, name)
        shown = dollars(least) if name == "cost_micro_usd" else f"{least:,}"
        return shown if whole is not None else f"at least {shown}" if least else "unknown"

    names = ("input_tokens", "cached_input_tokens", "output_tokens", "cost_micro_usd")
    return [figure(name) for name in names]
