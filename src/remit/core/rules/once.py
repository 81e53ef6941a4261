"""`once` keys: which key a request takes, and whether it may.

A key is a digest of an action's name and case, or of a filled template. So a new name or template
gives new keys, and would free everything that was spent under the old one. To notice that, the
journal keeps a *mark* for each `once` rule that an agent has spent.
"""

from collections.abc import Collection
from functools import lru_cache

import msgspec
from msgspec import Struct

from remit.core import values
from remit.core.rules.evaluation import Scene
from remit.core.rules.explanation import in_words
from remit.core.rules.rulebook import Rulebook
from remit.core.rules.templates import has_holes


class _Spent(Struct, frozen=True, array_like=True):
    """What a mark says."""

    action: str
    name: str
    beside: tuple[str, ...]
    """Short digests of the names of all the `once` rules in the same rulebook."""


def key_of(action: str, scene: Scene) -> str | None:
    """Return the key that a request would take, if its rule has one that can be named yet."""
    name = scene.rulebook.once_name(action)
    return None if name is None else _key(name, scene)


def former_keys(action: str, scene: Scene) -> dict[str, str | None]:
    """Return the key that a request would have had under each name that its rule's `was` lists."""
    return {name: _key(name, scene) for name in scene.rulebook.rule(action).was.values()}


def every_key(action: str, scene: Scene) -> list[str | None]:
    """Return a request's key and its former ones, with `None` for any that cannot be named."""
    return [key_of(action, scene), *former_keys(action, scene).values()]


def _key(name: str, scene: Scene) -> str | None:
    if not has_holes(name):
        return values.digest([scene.case_id, name])
    text = scene.fill(name)
    return None if text is None else values.digest(text)


def obstacle(action: str, scene: Scene) -> str | None:
    """Say why an action's `once` rule blocks it, if it does."""
    if (name := scene.rulebook.once_name(action)) is None:
        return None
    if name == action and not scene.named_case:  # Each unnamed case is new, so it is no limit.
        return "It happens once per case, so the run needs case=."
    for one, key in {name: _key(name, scene), **former_keys(action, scene)}.items():
        if key in scene.facts.once or key in scene.elsewhere.keys:
            return already(one, scene)
        if key is None and scene.arguments is not None:
            return (
                f"The arguments do not fill in its key, {one}."
                if scene.rulebook.template(one).plain
                else f"Its key, {one}, cannot be filled in."
            )
    return undeclared_change(scene.rulebook, action, scene.elsewhere.marks)


def undeclared_change(rulebook: Rulebook, action: str, marks: Collection[str]) -> str | None:
    """Say what an action's `once` rule must declare, if it may have replaced one that was spent."""
    gone = _unexplained(rulebook, action, marks) if marks else None
    return _what_to_add(rulebook, action, gone) if gone else None


def already(name: str, scene: Scene) -> str:
    """Say that the key of this name or template has been taken."""
    scope = in_words(name, scene) if has_holes(name) else "this case"
    return f"It may happen only once for {scope}, and it has already been started."


def mark_of(rulebook: Rulebook, action: str) -> str:
    """Return the mark that spending an action's `once` leaves in the journal."""
    beside = tuple(sorted({_short(name) for name in rulebook.once_names.values()}))
    return values.encode(_Spent(action, rulebook.once_name(action) or action, beside)).decode()


@lru_cache(maxsize=4096)
def _short(name: str) -> str:
    return values.digest(name)[:8]


def _unexplained(rulebook: Rulebook, action: str, marks: Collection[str]) -> list[str]:
    """Return the spent `once` rules that this action's rule may have replaced without saying so."""
    rule, name = rulebook.rule(action), rulebook.once_name(action) or action
    spent = [msgspec.json.decode(mark, type=_Spent) for mark in marks]
    gone = set()
    for one in spent:
        if one.name in (name, *rule.was, *rule.unrelated):
            continue
        pair = {_short(name), _short(one.name)}
        # Two rules that stood in one rulebook are two rules, and not one under two names.
        distinct = one.name in rulebook.once_known or any(pair <= {*s.beside} for s in spent)
        if one.action == action or not distinct:
            gone.add(one.name)
    return sorted(gone)


def _what_to_add(rulebook: Rulebook, action: str, gone: list[str]) -> str:
    rule = rulebook.rule(action)
    past = {**rule.was, **{name: name for name in gone}}
    names = [*past] if [*past] == [*past.values()] else past
    terms = {"key": rule.once_per, "was": names, "unrelated": rule.unrelated}
    line = ", ".join(f"{term}: {values.encode(one).decode()}" for term, one in terms.items() if one)
    return (
        f'This agent has spent "once" under {" and ".join(gone)}, which its rule no longer has, '
        "so this could repeat what was done. Its operator must change the rule to "
        f'`once: {{{line}}}`, or write "unrelated" for "was" if the two have '
        "nothing to do with each other."
    )
