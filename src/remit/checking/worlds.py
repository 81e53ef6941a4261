"""A case's possible states, and what can happen in each.

A world holds real facts, and the runtime's own functions judge and verify in it. Its `key` leaves
out all that no later decision can depend on, which is what makes the worlds few.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from remit.checking.relevance import Relevance
from remit.checking.revisions import Changes, Revisions
from remit.checking.samples import Current, Samples, nest
from remit.checking.steps import Step
from remit.core import predicates as p
from remit.core.actions import Action
from remit.core.evaluation import Origin, Scene, moments, value
from remit.core.facts import Evidence, Facts
from remit.core.frontier import Standing, once_key, standing
from remit.core.rulebook import CASE, Rulebook
from remit.core.selection import scalars, select
from remit.core.values import MISSING, fill, placeholders
from remit.core.verification import subjects_of, verify

_CASE_ID, _PRINCIPAL, _OUTSIDER = "case", "the principal", "someone"
_START, _LONG_AGO = datetime(9000, 1, 1, tzinfo=UTC), datetime.min.replace(tzinfo=UTC)
_TICK = timedelta(microseconds=1)


class World(Struct, frozen=True):
    facts: Facts
    revisions: Revisions
    step: int
    """Its place in its trace, which is also its time, in ticks too short to age anything."""


class Request(NamedTuple):
    action: Action
    scene: Scene
    trusted: tuple[str, ...]
    standing: Standing

    @property
    def step(self) -> Step:
        return Step("propose", self.action.name, self.scene.arguments or {}, self.trusted)


class Worlds:
    """Those of the cases that have one set of inputs."""

    def __init__(self, rulebook: Rulebook, inputs: Mapping[str, str | bool]) -> None:
        self.rulebook, self._inputs = rulebook, inputs
        self._unread = dict.fromkeys(rulebook.host_subjects, "")
        read = self._read = Relevance(self.scene(World(self._opened(), {}, 0)))
        keyed = [one for one in read.subjects if one in rulebook.keyed_subjects]
        keys = {path for action in rulebook.rules for path in read.keys(action)}
        comparisons = [node for node in read.every if isinstance(node, p.Compare)]
        given = {name: [one] for name, one in inputs.items()}
        samples = Samples(comparisons, given, sorted(keys), _traced(read.every))

        self._echoed = sorted(
            {s for path in keys for s in samples.pool(("arg", path)).subjects}
            | {s for paths in read.fields.values() for path in paths for s in samples.met(path)}
        )
        """The subjects whose revisions can end up in a key, or in a field of evidence."""
        hosted = [one for one in read.subjects if one in rulebook.host_subjects]
        watched = {*self._echoed, *(rulebook.kind(kind).subject for kind in read.kinds)}
        self._changes = Changes(hosted, watched, samples)
        self._constants = samples.texts()
        counts = [one[1:] for one in samples.of(("revision", CASE)) if one[:1] == "#"]
        self._counted = max([int(one) + 1 for one in counts if one.isdecimal()], default=0)

        self._names = {
            template: samples.together("arg", placeholders(template), f"The keys of {template}")
            for template in [*keyed, *(str(r.once) for r in rulebook.rules.values() if r.once)]
        }
        self._orders = [
            (order, samples.together("arg", self._keys_of(order), "The keys of an order"))
            for order in read.orders
        ]
        self._actions, self._arguments, self._results = [], {}, {}
        for name, rule in rulebook.rules.items():
            nodes = read.nodes[name]
            self._actions.append(Action.of(name, "", effect=rule.effect or "write"))
            paths = {*read.keys(name), *(n.path for n in nodes if isinstance(n, p.Arg))}
            self._arguments[name] = samples.requests(paths, _traced(nodes), name)
            paths = {node.path for node in nodes if isinstance(node, p.Result)}
            paths.update(*(read.fields.get(kind, ()) for kind in rule.proves))
            self._results[name] = samples.together("result", sorted(paths), f"Results of {name}")
        self._fields = {
            kind: samples.together("result", read.fields[kind], f'The fields of "{kind}"')
            for kind in read.kinds
            if kind in rulebook.outside or rulebook.kind(kind).independent
        }
        lapses = bool(set(read.subjects) - rulebook.host_subjects)
        self._only_move = {
            name
            for name, rule in rulebook.rules.items()
            if not (rule.once or name in read.performed or rule.proves.keys() & read.kinds)
            and (rule.effect == "read" or not lapses)
        }
        self._moved = {subject for rule in rulebook.rules.values() for subject in rule.moves}

    def _opened(self) -> Facts:
        facts = Facts()
        facts.inputs = self._inputs
        return facts

    def _keys_of(self, order: p.Before | p.After) -> list[str]:
        subjects = map(self.rulebook.subject_of, (order.one, order.other))
        return sorted({path for subject in subjects for path in placeholders(subject)})

    def scene(self, world: World) -> Scene:
        return Scene(
            rulebook=self.rulebook,
            facts=world.facts,
            revisions={**self._unread, **world.revisions},
            principal=_PRINCIPAL,
            now=_START + world.step * _TICK,
        )

    def first(self) -> Iterator[tuple[Step, World]]:
        for revisions in self._changes.first():
            step = Step("open", "", self._inputs, revisions=revisions)
            yield step, World(self._opened(), revisions, 2)

    def requests(self, scene: Scene) -> Iterator[Request]:
        """Yield every request that could be proposed, judged."""
        for action in self._actions:
            for sample, trusted in self._arguments[action.name]:
                asked = _with_arguments(scene, sample)
                if trusted is not None:
                    vouched = [one for path in trusted for one in select(asked.arguments, path)]
                    asked.origin_of = partial(_origin, vouched)
                now = standing(action, asked, _CASE_ID, reasons=False)
                yield Request(action, asked, trusted or (), now)

    def reasons(self, request: Request) -> tuple[str, ...]:
        return standing(request.action, request.scene, _CASE_ID).reasons

    def next(
        self, world: World, scene: Scene, requests: Sequence[Request]
    ) -> Iterator[tuple[Step, World, bool]]:
        """Yield all that can happen, each with whether a case can count on it to go on."""
        tried: set[object] = {()}
        for request in requests:
            if request.standing.status != "blocked":
                yield from self._perform(world, request, tried)
        yield from self._submit(world, scene)
        for subject in self._changes.subjects:
            for revisions in self._changes.after(world.revisions, [subject], world.step):
                if (
                    revisions is not world.revisions
                    and ((subject, revisions[subject]),) not in tried
                ):
                    step = Step("change", revisions={subject: revisions[subject]})
                    after = World(self._lapsed(world, revisions), revisions, world.step + 1)
                    yield step, after, subject not in self._moved
        yield from self._wait(world, scene)

    def _perform(
        self, world: World, request: Request, tried: set[object]
    ) -> Iterator[tuple[Step, World, bool]]:
        """`tried` holds the moves that have been made by actions that do nothing else."""
        name, scene = request.action.name, request.scene
        rule, writes = self.rulebook.rules[name], request.action.effect == "write"
        arguments = scene.arguments or {}
        before = None if writes else subjects_of(name, scene)
        named = {one: fill(one, arguments) for one in self.rulebook.keyed_subjects}
        once = once_key(name, scene, _CASE_ID)
        moving = [one for one in rule.moves if one in world.revisions]
        for revisions in self._changes.after(world.revisions, moving, world.step):
            moved = {s: now for s, now in revisions.items() if now != world.revisions[s]}
            if name in self._only_move:
                if (move := tuple(sorted(moved.items()))) in tried:
                    continue
                tried.add(move)
            left = replace(scene, revisions={**scene.revisions, **moved})
            for sample in self._results[name]:
                left.result = nest(_now(sample, left)) if sample else {}
                facts = self._lapsed(world, revisions)
                left.facts = facts
                evidence = verify(name, left, before) if rule.proves else ()
                facts.mark(name)
                facts.add(evidence)
                if writes:
                    facts.move({template: one for template, one in named.items() if one})
                    facts.once.update([once] if once else [])
                step = Step("perform", name, arguments, request.trusted, left.result, moved)
                yield step, World(facts, revisions, world.step + 1), True

    def _lapsed(self, world: World, revisions: Revisions) -> Facts:
        """Return the facts, without evidence that a return to an earlier revision would revive."""
        facts = world.facts.copy()
        if revisions is not world.revisions:
            for kind in self._read.kinds:
                subject = self.rulebook.kind(kind).subject
                if revisions.get(subject) != world.revisions.get(subject):
                    facts.evidence.pop((kind, subject, revisions[subject]), None)
        return facts

    def _submit(self, world: World, scene: Scene) -> Iterator[tuple[Step, World, bool]]:
        for kind, samples in self._fields.items():
            for about, subject, revision in self._subjects(kind, scene):
                for late in (False, True)[: 1 + (kind in self._read.ever)]:
                    at = f"before step {world.step}" if late else revision
                    for holds, sample in ((h, one) for one in samples for h in (True, False)):
                        fields, facts = _now(sample, about), world.facts.copy()
                        said = Evidence(
                            kind, holds, subject, at, _OUTSIDER, scene.now, None, "", fields
                        )
                        facts.add([said])
                        step = Step(
                            "submit", kind, about.arguments or {}, (), fields, {}, holds, late
                        )
                        yield step, World(facts, world.revisions, world.step + 1), not late

    def _wait(self, world: World, scene: Scene) -> Iterator[tuple[Step, World, bool]]:
        """A record grows too old only along with each earlier one that lasts no longer."""
        ages = {kind: self.rulebook.kind(kind).max_age for kind in self._read.kinds}
        for kind, age in ages.items():
            if age is None or kind not in self._read.fresh:
                continue
            sooner = {other for other, its in ages.items() if its is not None and its <= age}
            for about, subject, revision in self._subjects(kind, scene):
                for last in scene.records(kind, subject, revision):
                    facts = world.facts.copy()
                    for (other, _, _), records in facts.evidence.items():
                        for index, record in enumerate(records if other in sooner else ()):
                            if record.at <= last.at:
                                records[index] = replace(record, at=_LONG_AGO)
                    step = Step("wait", kind, about.arguments or {})
                    yield step, World(facts, world.revisions, world.step + 1), True

    def _subjects(self, kind: str, scene: Scene) -> list[tuple[Scene, str, str]]:
        """Return each subject of a kind and its revision, with a scene that names it."""
        names = self._names.get(template := self.rulebook.kind(kind).subject)
        if names is None:
            return [(scene, *about)] if (about := scene.named(template)) else []
        scenes = [_with_arguments(scene, one) for one in names]
        return [(one, *about) for one in scenes if (about := one.named(template))]

    def key(self, world: World) -> tuple[object, ...]:
        """Return what two worlds share only if every future is judged alike in both."""
        scene, facts, read = self.scene(world), world.facts, self._read
        key: list[object] = [self._changes.pattern(world.revisions)]
        key.append(min(facts.revision, self._counted))
        key += [action in facts.performed for action in read.performed]
        made: list[datetime] = []
        echoes = self._echoes(scene) if self._echoed else {}
        for kind in read.kinds:
            for _, subject, revision in self._subjects(kind, scene):
                if kind in read.fresh:
                    key.append(
                        self._said(kind, scene.records(kind, subject, revision), echoes, made)
                    )
                if kind in read.ever:
                    key.append(_ever(kind, subject, revision, scene))
        if made:
            key.append(tuple(map(sorted(set(made)).index, made)))
        for order, names in self._orders:
            key += [_order(order, _with_arguments(scene, one)) for one in names]
        for action, rule in self.rulebook.rules.items():
            for one in self._names[str(rule.once)] if rule.once else ():
                key.append(once_key(action, _with_arguments(scene, one), _CASE_ID) in facts.once)
        return tuple(key)

    def _said(
        self, kind: str, records: list[Evidence], echoes: Mapping[str, str], made: list[datetime]
    ) -> object:
        """Sum up current records, and add to `made` when those that can grow old were made."""
        if not records:
            return ()
        paths, latest = self._read.fields[kind], {}
        for record in reversed(records):
            fields = [self._field(record.fields.get(path, MISSING), echoes) for path in paths]
            latest[record.holds, *fields] = record.at
        if records[0].holds is None and not records[0].fields:
            return ()  # It is as good as none.
        if self.rulebook.kind(kind).max_age is None:
            # Where records disagree, they go on doing so, whatever each said.
            return tuple(
                [one[0] if len({*one}) == 1 else None for one in zip(*latest, strict=True)]
            )
        said = tuple(sorted(latest, key=repr))
        made += [latest[one] for one in said]
        return said

    def _echoes(self, scene: Scene) -> dict[str, str]:
        """Return a name for each current revision that is the same whatever the revision is."""
        names: dict[str, str] = {}
        for subject in self._echoed:
            for one in self._names.get(subject, [{}]):
                now = value(p.Revision(subject), _with_arguments(scene, one))
                names[now] = f"{names.get(now, '')}{subject}{one}"
        return names

    def _field(self, field: Any, echoes: Mapping[str, str]) -> str | None:
        if isinstance(field, list):
            return repr([self._field(item, echoes) for item in field])
        if isinstance(field, str) and field not in self._constants:
            return echoes.get(field, "an earlier revision")
        return None if field is MISSING else repr(field)


def _now(sample: Mapping[str, Any], scene: Scene) -> dict[str, Any]:
    """Return a sample with each `Current` as it is in the scene."""

    def resolved(one: Any) -> Any:
        if isinstance(one, Current):
            return value(p.Revision(one.subject), scene)
        return [*map(resolved, one)] if isinstance(one, list) else one

    found = {path: resolved(one) for path, one in sample.items()}
    return {path: one for path, one in found.items() if one is not MISSING}


def _with_arguments(scene: Scene, sample: Mapping[str, Any]) -> Scene:
    named = replace(scene, arguments=nest(sample) if sample else {})
    if any(isinstance(one, Current | list) for one in sample.values()):
        named.arguments = nest(_now(sample, named))
    return named


def _traced(nodes: Sequence[object]) -> list[str]:
    return sorted({node.path for node in nodes if isinstance(node, p.Trusted)})


def _origin(vouched: list[Any], argument: list[Any]) -> Origin:
    trusted = all(one in vouched or one in [*scalars(vouched)] for one in argument)
    return Origin(trusted, lambda: f"is {'' if trusted else 'not '}trusted")


def _ever(kind: str, subject: str, revision: str, scene: Scene) -> object:
    last = scene.records(kind, subject, None)
    if not scene.conflicts_are_unknown(kind, subject):
        return last[0].holds if last else None
    # The next record will be weighed with every one at this revision, however old.
    here = filter(scene.counts, scene.facts.evidence.get((kind, subject, revision), ()))
    return frozenset([one.holds for one in last]), frozenset([one.holds for one in here])


def _order(order: p.Before | p.After, scene: Scene) -> object:
    def times(mark: p.Mark) -> Any:
        if isinstance(mark, p.Fresh) and (about := scene.subject(mark.kind)):
            # Even while they are disputed, since what disputes them may grow too old.
            return [one.moment for one in scene.records(mark.kind, *about) if one.holds]
        return moments(mark, scene)

    mine, theirs = times(order.one), times(order.other)
    if not (mine and theirs):
        return bool(mine), bool(theirs)
    return min(mine) < min(theirs) if isinstance(order, p.Before) else max(mine) > max(theirs)
