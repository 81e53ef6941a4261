"""What Remit raises. How a run ends is a value, never one of these."""

import re
from collections.abc import Iterable

_WORD = r"""(?:[^\s'"<>]|(?<=\w)'(?=\w))+"""


class RemitError(Exception):
    """The base class of Remit's own exceptions."""


class UsageError(RemitError, ValueError):
    """Your code asked for something that cannot be done, or configured something wrongly."""


class JournalError(RemitError):
    """The journal cannot be read or written, or its records have been damaged or changed."""


class Unfinished(RemitError):
    """You read `Run.output`, but the run did not complete. Check `Run.status` first."""


class Refused(RemitError):
    """Raise this in a tool to say that the call had no effect. The model is told the message.

    Any other exception from a write leaves it in doubt, since the write may have happened.
    """


def describe(error: BaseException) -> str:
    """Return the error as bounded text that can be stored, with no URL's credentials or query."""
    if isinstance(error, RemitError):
        return _bounded(str(error))
    message = re.sub(_WORD, _without_secrets, str(error)[:8000])
    return _bounded(f"{type(error).__name__}: {message}".removesuffix(": "))


def _without_secrets(word: re.Match[str]) -> str:
    bare = word[0]
    if login := re.match(r"([^?]*?//|(?=[^/?]*:))(.*)@", bare):
        if "?" in login[2]:  # The "@" is in the query, or the "?" is in a password.
            return f"{login[1]}..."
        bare = login[1] + bare[login.end() :]
    place, _, query = bare.partition("?")
    if query and "/" in place:
        bare = f"{place}?..."
    # What is left of a query after a space in it, or a token in a fragment.
    return re.sub(r"([?&#])[\w.-]+=.*", r"\1...", bare)


_PYTHONS_OWN = {
    r"Exceeds the limit .{,200}?to increase the limit": "a number has too many digits",
    r"\[(<class 'decimal\.\w+'>(, )?)+\]": "it is not a usable number",
    r"(cannot use \S+ as a set element \()?unhashable type: '\w+'\)?": (
        "its items must not be arrays or objects"
    ),
}
"""Python's messages that mean nothing to a proposer, and what to say in their place.

They come through every parsing library as text alone.
"""


def complaint(error: Exception) -> str:
    """Say to a proposer why validation failed. A host's own validators may raise anything."""
    if type(error) is ValueError or isinstance(error, Refused):
        text = _bounded(str(error))
        for pattern, words in _PYTHONS_OWN.items():
            text = re.sub(pattern, words, text)
        return text
    return type(error).__name__


def _bounded(text: str) -> str:
    return text[:4000].encode(errors="backslashreplace").decode()


def suggest(name: str, known: Iterable[str]) -> str:
    """Return ` (did you mean "x"?)` for the nearest known name, or nothing."""
    from difflib import get_close_matches

    nearest = get_close_matches(name[:200], list(known), n=1)
    return f' (did you mean "{nearest[0]}"?)' if nearest else ""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def missing_extra(extra: str, feature: str) -> UsageError:
    """Return the error for a feature whose optional dependency is not installed."""
    return UsageError(
        f'{feature} needs the "{extra}" extra. In a clone of Remit, run: pip install ".[{extra}]"'
    )
