"""Where an argument's value came from, worked out from the case's records.

A value is trusted if the user typed it, the host vouched for it, or a result gave it in a field
that the rulebook trusts before any request had carried it. The records are read, never the
history, so compaction, a resume and delegation change nothing.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw

from remit.core.evaluation import Origin
from remit.core.fold import CaseState, RequestState, RunState
from remit.core.rulebook import Rulebook
from remit.core.values import spelling

KEYS = "@keys"
_OPENERS = "\"'`([{<*\u2018\u201c\u00ab$\u00a3\u00a5\u20ac"
_CLOSERS = re.compile("(?:['\u2019]s)?[\"'`)\\]}>*\u2019\u201d\u00bb.,;:!?]*(?:\\s|\\Z)")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_DISTINCTIVE = 8
"""From this length, a value is recognised in arguments however it is spaced or punctuated."""


def origin_of(value: Any, case: CaseState, run: RunState, rulebook: Rulebook) -> Origin:
    """Trace a value. A list or mapping is trusted only if all that it holds is, keys included."""
    for part in _scalars(value):
        text = spelling(part)
        if not any(_typed(part, one) for one in _trusted_runs(run)):
            source = _vouched(case, rulebook).get(text)
            if source is None or _carried_before(text, case, source.ended):
                return Origin(False, lambda: _first_seen(text, case, run))  # noqa: B023
    return Origin(True, lambda: "is trusted")


def _scalars(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list | tuple | set | frozenset):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _scalars(item)
    elif value is not None and value != "":
        yield value


def _trusted_runs(run: RunState) -> Iterator[RunState]:
    """The root of the tree, and the runs of its conversation. A child's task is a model's."""
    earlier: RunState | None = run.lineage[-1]
    while earlier is not None:
        yield earlier
        earlier = earlier.before


def _typed(value: Any, run: RunState) -> bool:
    text, started = spelling(value), run.started
    if any(text == spelling(one) for one in _scalars(started.trusted)):
        return True
    if not started.trusts_task:
        return False
    task = started.task.text
    if isinstance(value, str | bool):
        return any(_stands_alone(task, *m.span()) for m in re.finditer(re.escape(text), task))
    numbers = (m for m in _NUMBER.finditer(task) if _stands_alone(task, *m.span()))
    return any(spelling(Decimal(number[0])) == text for number in numbers)


def _stands_alone(task: str, start: int, end: int) -> bool:
    """Whether a stretch is whole tokens: only quotes and the like part it from white space."""
    before = task[max(0, start - 8) : start].rstrip(_OPENERS)
    starts = before[-1].isspace() if before else start <= 8
    return starts and _CLOSERS.match(task, end) is not None


def _vouched(case: CaseState, rulebook: Rulebook) -> dict[str, RequestState]:
    """Return each value in a trusted field, with the first request that gave it."""
    read, values = case.vouched.get(rulebook.digest, (0, {}))
    for request in case.performed[read:]:
        paths = rulebook.rule(request.proposal.action).trusts
        result = msgspec.json.decode(request.outcome.result) if paths and request.outcome else None
        for path in paths:
            for field in _fields(result, path.split(".") if path else []):
                values.setdefault(spelling(field), request)
    case.vouched[rulebook.digest] = len(case.performed), values
    return values


def _fields(value: Any, path: list[str]) -> Iterator[Any]:
    """Yield the scalars at a path, where `*` is every item and `@keys` is a mapping's keys."""
    if not path:
        items = value if isinstance(value, list) else [value]
        yield from (item for item in items if not isinstance(item, dict | list | None))
        return
    step, *rest = path
    if isinstance(value, list):
        items = [item for index, item in enumerate(value) if step in ("*", str(index))]
    elif isinstance(value, dict):
        items = [*value] if step == KEYS else [v for k, v in value.items() if step in ("*", k)]
    else:
        items = []
    for item in items:
        yield from _fields(item, rest)


def _carried_before(text: str, case: CaseState, moment: int) -> bool:
    """Whether a request had already sent the value out, so that the result may be its echo."""
    started = (one.intent for one in case.effects.values() if one.intent and one.began < moment)
    return any(_mentions(intent.arguments, text, keys=False) for intent in started)


def _mentions(stored: Raw, text: str, *, keys: bool = True) -> bool:
    value = msgspec.json.decode(stored)
    value = value if keys else [*value.values()]
    return any(_contains(spelling(part), text) for part in _scalars(value))


def _contains(whole: str, text: str) -> bool:
    """A loose match. It only ever withholds trust, so it errs towards finding."""
    whole, text = whole.casefold(), text.casefold()
    if len(squashed := re.sub(r"\W|_", "", text)) >= _DISTINCTIVE:
        return squashed in re.sub(r"\W|_", "", whole)
    return re.search(rf"(?<![^\W_]){re.escape(text)}(?![^\W_])", whole) is not None


def _first_seen(text: str, case: CaseState, run: RunState) -> str:
    sightings = [
        (0, f"the task of {one.run_id}, which is not trusted")
        for one in _trusted_runs(run)
        if not one.started.trusts_task and _contains(one.started.task.text, text)
    ]
    for request in case.effects.values():
        name = f"{request.proposal.action} (request {request.number})"
        if request.intent and _mentions(request.intent.arguments, text, keys=False):
            sightings.append((request.began, f"the model's own arguments to {name}"))
        elif request.outcome and _mentions(request.outcome.result, text):
            sightings.append((request.ended, f"the result of {name}, in no trusted field"))
    return f"first appeared in {min(sightings)[1] if sightings else 'this proposal'}"
