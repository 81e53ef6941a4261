"""Turning a performed effect's result into evidence, as its rule says."""

from collections.abc import Mapping

import msgspec

from remit.core.rules.evaluation import Scene, evaluate
from remit.core.rules.facts import Evidence
from remit.core.rules.terms import CASE
from remit.core.values import MISSING, dig, encode

About = Mapping[str, tuple[str, str] | None]
_NO_SUBJECTS: Mapping[str, str] = {}


def subjects_of(action: str, scene: Scene) -> About:
    """Return the subject and revision, now, of each kind that the action proves."""
    return {kind: scene.subject(kind) for kind in scene.rulebook.rule(action).proves}


def subjects_named(scene: Scene) -> Mapping[str, str]:
    """Return, for each keyed template, the subject that the request names, if it names one."""
    if not (templates := scene.rulebook.keyed_subjects):
        return _NO_SUBJECTS
    return {one: name for one in templates if (name := scene.fill(one))}


def verify(action: str, scene: Scene, before: About | None) -> tuple[Evidence, ...]:
    """Return what `scene.result` proves.

    A read passes `before`, its subjects when it began. If one has moved since, nobody knows which
    revision the read saw, and it proves nothing. A write's evidence takes the revision it leaves.
    """
    rulebook, made = scene.rulebook, []
    for kind, about in subjects_of(action, scene).items():
        if about is None or (before is not None and before[kind] != about):
            continue
        subject, revision = about
        if before is None and (subject == CASE or subject not in scene.revisions):
            if subject in rulebook.host_subjects:
                continue  # The host could not say what the write left.
            if not rulebook.kind(kind).lasting:
                revision = f"#{scene.facts.revision + 1}"
        holds = evaluate(rulebook.proof(action, kind), scene)
        if holds is None and scene.conflicts_are_unknown(kind, subject):
            continue
        read = {path: dig(scene.result, path) for path in sorted(rulebook.fields.get(kind, ()))}
        fields = {path: value for path, value in read.items() if value is not MISSING}
        fields = msgspec.json.decode(encode(fields))  # As another process will read them.
        by, at = scene.principal, scene.now
        made.append(Evidence(kind, holds, subject, revision, by, at, action, fields=fields))
    return tuple(made)
