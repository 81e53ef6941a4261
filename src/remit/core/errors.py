"""What Remit raises. How a run ends is a value, never one of these."""

from collections.abc import Iterable


class RemitError(Exception):
    """The root of everything that Remit raises."""


class UsageError(RemitError, ValueError):
    """The host asked for something that cannot be done, or configured it wrongly."""


class JournalError(RemitError):
    """The journal cannot be read or written, or does not hold what was written to it."""


class Unfinished(RemitError):
    """The output of a run that did not complete was read."""


class Refused(RemitError):
    """Raised by a tool to say that nothing happened. The proposer is told the message."""


def describe(error: BaseException) -> str:
    """Return the error as bounded text that can always be stored."""
    named = "" if isinstance(error, RemitError) else f"{type(error).__name__}: "
    return _storable(f"{named}{error}".removesuffix(": "))


def complaint(error: Exception) -> str:
    """Say why validation failed. A host's own validators take part, and may raise anything."""
    return _storable(str(error)) if type(error) is ValueError else describe(error)


def _storable(text: str) -> str:
    return text[:4000].encode(errors="backslashreplace").decode()


def suggest(name: str, known: Iterable[str]) -> str:
    """Return ` (did you mean "x"?)` for the nearest known name, or nothing."""
    from difflib import get_close_matches

    nearest = get_close_matches(name[:200], list(known), n=1)
    return f' (did you mean "{nearest[0]}"?)' if nearest else ""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def missing_extra(extra: str, feature: str) -> UsageError:
    """Return the error for a feature whose optional dependency is not installed."""
    return UsageError(
        f'{feature} needs the "{extra}" extra. In a clone of Remit, run: pip install ".[{extra}]"'
    )
