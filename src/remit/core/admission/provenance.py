"""Where an argument's value came from, worked out from the case's records.

A value is trusted if the user typed it, the host vouched for it, or a result gave it in a field
that the rulebook trusts before any request had carried it. The records are read, never the
history, so compaction, a resume and delegation change nothing.

For a type, each of the three counts only as far as the rulebook and the host say so of that type.
"""

import re
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property, partial
from typing import Any

import msgspec

from remit.core.admission.earlier import scene_of_result
from remit.core.journal.records import Intent, Receipt, Started
from remit.core.journal.state import CaseState, RequestState, RunState
from remit.core.rules.evaluation import Origin, known_items
from remit.core.rules.functions import pattern
from remit.core.rules.rulebook import Rulebook
from remit.core.rules.selection import CLOSERS, OPENERS, scalars, select, unadorned
from remit.core.rules.syntax import amount
from remit.core.values import MISSING, spelling

MAX_VALUES = 1000
"""An argument with more distinct values than this is not traced, and so is not trusted."""

_OPENERS = f"{OPENERS}$\u00a3\u00a5\u20ac"
_CLOSERS = f"(?:['\u2019]s)?[{re.escape(CLOSERS)}]{{0,8}}(?:\\s|\\Z)"
_NUMBER = r"-?\d+(?:\.\d+)?"
_DISTINCTIVE = 8
"""From this length, a value is recognised in arguments however it is spaced or punctuated."""


def origin_of(
    value: Any, kind: str | None, case: CaseState, run: RunState, rulebook: Rulebook
) -> Origin:
    """Trace a value. A list or mapping is trusted only if all that it holds is, keys included."""
    parts = dict.fromkeys((spelling(one), isinstance(one, str | bool)) for one in scalars(value))
    if len(parts) > MAX_VALUES:
        return Origin(False, lambda: f"holds over {MAX_VALUES} values, too many to trace")
    sources = _Sources(case, run, rulebook, kind)
    for text, is_word in parts:
        if not (sources.host_gave(text) or sources.typed(text, is_word) or sources.found(text)):
            return Origin(False, partial(sources.story, text, named=len(parts) > 1))
    return Origin(True, lambda: "is trusted")


class _Text:
    """Something to search loosely. That only ever withholds trust, so it errs towards finding."""

    def __init__(self, value: Any, names: Iterable[str] = ()) -> None:
        # Strings are joined, so that a value is also found when it was sent in pieces.
        self._whole = _loose("\n".join(map(spelling, scalars(value))))
        # These match only whole, or a parameter called "line_1" would mention 1.
        self._names = {*map(_loose, names)}

    @cached_property
    def _squashed(self) -> str:
        return _squash(self._whole)

    def mentions(self, text: str) -> bool:
        if (text := _loose(text)) in self._names:
            return True
        if len(squashed := _squash(text)) >= _DISTINCTIVE:
            return squashed in self._squashed
        alone = rf"(?<![^\W_]){re.escape(text)}(?![^\W_])"
        return text in self._whole and re.search(alone, self._whole) is not None


class _Sources:
    """What one argument is traced through. Each record is read at most once for all its values."""

    def __init__(
        self, case: CaseState, run: RunState, rulebook: Rulebook, kind: str | None
    ) -> None:
        self._case, self._rulebook, self._kind = case, rulebook, kind
        self._agent = run.root.agent
        self._words = kind is None or rulebook.trust[kind].words
        root = run.root  # A child's task is a model's.
        self._runs = root.conversation.runs if root.conversation else [root]
        self._tasks = [one.started.task.text for one in self._runs if one.started.trusts_task]
        self._sent: dict[str, _Text] = {}

    @cached_property
    def _given(self) -> set[str]:
        given = [one for run in self._runs for one in run.started.trusted]
        if self._kind is not None:
            given = [one.get(self._kind) for one in given if isinstance(one, dict)]
        else:  # The name of a type is no value.
            given = [[*one.values()] if isinstance(one, dict) else one for one in given]
        return {*map(spelling, scalars(given))}

    @cached_property
    def _shaped(self) -> set[str]:
        """The words of the tasks that the type's pattern finds."""
        shape = pattern(str(self._words))
        found = ((m, m.span(min(shape.groups, 1))) for t in self._tasks for m in shape.finditer(t))
        return {m.string[a:b] for m, (a, b) in found if a >= 0 and _stands_alone(m.string, a, b)}

    @cached_property
    def _numbers(self) -> set[str]:
        found = (match for task in self._tasks for match in re.finditer(_NUMBER, task))
        return {spelling(Decimal(m[0])) for m in found if _stands_alone(m.string, *m.span())}

    def host_gave(self, text: str) -> bool:
        return text in self._given

    def typed(self, text: str, is_word: bool) -> bool:
        if self._words is False:
            return False
        if self._words is not True:
            numbers = (spelling(Decimal(one)) for one in self._shaped if re.fullmatch(_NUMBER, one))
            return bool(_squash(text)) and text in (self._shaped if is_word else numbers)
        if not is_word:
            return text in self._numbers
        # A bullet or an ellipsis is no value, and to a tool "*", ".." or "" can mean everything.
        return bool(_squash(text)) and any(_has_tokens(task, text) for task in self._tasks)

    def found(self, text: str) -> bool:
        """Whether a trusted field gave it, and that cannot be the echo of an earlier request."""
        vouched = _vouched(self._case, self._agent, self._rulebook, self._kind)
        if (source := vouched.get(text)) is None:
            return False
        earlier = (one.intent for one in self._case.effects.values() if one.began < source.ended)
        return not any(intent and self._arguments(intent).mentions(text) for intent in earlier)

    def story(self, text: str, *, named: bool) -> str:
        sightings = [
            (0, f"the task of {one.run_id}, {self._flaw(one.started, text)}")
            for one in self._runs
            if (self._kind or not one.started.trusts_task)
            and _Text(one.started.task.text).mentions(text)
        ]
        for request in self._case.effects.values():
            name = f"{request.proposal.action} (request {request.number})"
            if request.intent and self._arguments(request.intent).mentions(text):
                sightings.append((request.began, f"the model's own arguments to {name}"))
            elif request.receipt and _said(request.receipt).mentions(text):
                sightings.append((request.ended, f"the result of {name}, in no trusted field"))
        place = min(sightings)[1] if sightings and text else "this proposal"
        which = f"holds {text[:80]!a}, which " if named else ""
        return f"{which}first appeared in {place}"

    def _flaw(self, started: Started, text: str) -> str:
        """Say why a task that mentions a value does not vouch for it."""
        if not started.trusts_task:
            return "which is not trusted"
        if self._words and text not in started.task.text:
            return "but spelt another way"
        return f'in words that do not count as "{self._kind}"'

    def _arguments(self, intent: Intent) -> _Text:
        if intent.effect_id not in self._sent:
            arguments = msgspec.json.decode(intent.arguments)
            self._sent[intent.effect_id] = _Text([*arguments.values()], names=arguments)
        return self._sent[intent.effect_id]


def _has_tokens(task: str, text: str) -> bool:
    start = task.find(text)
    while start >= 0 and not _stands_alone(task, start, start + len(text)):
        start = task.find(text, start + 1)
    return start >= 0


def _stands_alone(task: str, start: int, end: int) -> bool:
    """Whether a stretch is whole tokens: only quotes and the like part it from white space."""
    before = task[max(0, start - 8) : start].rstrip(_OPENERS)
    starts = before[-1].isspace() if before else start <= 8
    return starts and re.compile(_CLOSERS).match(task, end) is not None


def _vouched(
    case: CaseState, agent: str, rulebook: Rulebook, kind: str | None
) -> dict[str, RequestState]:
    """Return each value that results are trusted for, with the first request that gave it."""
    read, values = case.vouched.get((agent, rulebook.digest, kind), (0, {}))
    for request in case.performed[read:]:
        if kind is not None and not _may_vouch(case, request, agent, kind):
            continue
        for field in _trusted_fields(case, request, rulebook, kind):
            for item in field if isinstance(field, list) else [field]:
                # A blank field is one that nobody filled in.
                if not (isinstance(item, dict | list | None) or item is MISSING or item == ""):
                    values.setdefault(spelling(item), request)
    case.vouched[agent, rulebook.digest, kind] = len(case.performed), values
    return values


def _may_vouch(case: CaseState, request: RequestState, agent: str, kind: str) -> bool:
    """Another agent's tool may share only its name with ours, so its own rules must agree."""
    first = request
    while parent := case.runs[first.run_id].started.parent:
        first = case.runs[parent[0]].request(parent[1])
    if first.agent == agent:
        return True
    return kind in case.rulebook_named(request.rules).rule(request.proposal.action).typed_trusts


def _trusted_fields(
    case: CaseState, request: RequestState, rulebook: Rulebook, kind: str | None
) -> list[Any]:
    rule = rulebook.rule(request.proposal.action)
    if kind is not None and kind in rule.typed_trusts:
        scene = scene_of_result(case, request, rulebook)
        return known_items(amount(rule.typed_trusts[kind]), scene)
    if kind is not None or rule.typed_trusts or not (rule.trusts and request.receipt):
        return []
    result = msgspec.json.decode(request.receipt.result)
    return [field for path in rule.trusts for field in select(result, path)]


def _said(receipt: Receipt) -> _Text:
    return _Text([receipt.reason, msgspec.json.decode(receipt.result)])


def _loose(text: str) -> str:
    return unadorned(text).casefold()


def _squash(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)
