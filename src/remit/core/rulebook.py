"""Data that says which action may happen when, what proves what, and when a case is done."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from itertools import islice
from typing import Literal

from msgspec import Raw, Struct

from remit.core import values
from remit.core.actions import Action
from remit.core.errors import UsageError, suggest
from remit.core.predicates import (
    Arg,
    Claim,
    Compare,
    Constant,
    Ever,
    Found,
    Fresh,
    Given,
    Operand,
    Performed,
    Predicate,
    Result,
    Revision,
    Trusted,
    all_of,
    walk,
)

MAX_NODES = 100_000
CASE = "case"
"""The default subject. Every performed write moves its revision."""


class Rule(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The terms on which one action may happen. `Rule()` permits it freely."""

    when: Predicate | None = None
    """The action is blocked unless this is true."""
    needs: str | None = None
    """A capability, which the authority or a person must grant for each request."""
    unless: Predicate | None = None
    """While this is true, the capability is not needed."""
    once: bool | str = False
    """`True` is once per case. A key such as `"refund:{order_id}"` is once per journal."""
    proves: Mapping[str, Predicate] = {}
    """For each kind of evidence that the action makes, what its result must show."""
    trusts: Sequence[str] = ()
    """Result fields whose values are trusted, such as `"contacts.*.email"`."""
    binds: Sequence[str] = ()
    """Subjects whose change voids an approval, beyond those that the conditions read."""
    self_approval: bool = False
    """Whether the run's own principal may approve."""
    approval_lasts: timedelta = timedelta(days=7)
    """From when approval is asked for until it can no longer be given or used."""


class Kind(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A kind of evidence. One that no rule proves comes from outside, by `Runtime.submit`."""

    subject: str = CASE
    """What it is about: the case, a name with a host revision, or `"order:{order_id}"`."""
    conflicts: Literal["latest", "unknown"] | None = None
    """What disagreeing records mean. By default: unknown at a host revision, else the latest."""
    independent: bool = False
    """Whether a record in favour counts only if someone other than the principal made it."""
    max_age: timedelta | None = None
    """A record that is older than this has lapsed."""
    keeps: Sequence[str] = ()
    """Result fields to show an approver, beyond those that conditions read."""


class Obligation(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Something owed. While it is open, it blocks every outcome and the actions that it gates."""

    until: Predicate
    """What discharges it."""
    when: Predicate | None = None
    """It applies unless this is false."""
    gates: Sequence[str] = ()

    @property
    def met(self) -> Predicate:
        return self.until if self.when is None else self.until | ~self.when


_OF_THE_CASE = ("outcome", "obligation")
_FREE = Rule()
_ABOUT_THE_CASE = Kind()


class Rulebook(Struct, frozen=True, omit_defaults=True, dict=True):
    """The rules of a case. A write needs a rule; a read without one is permitted."""

    rules: Mapping[str, Rule] = {}
    evidence: Mapping[str, Kind] = {}
    """Kinds that come from outside, or are about something other than the case."""
    outcomes: Mapping[str, Predicate] = {}
    """If there are any, a run completes only when one is true, and the first closes the case."""
    inputs: Mapping[str, Sequence[str | bool]] = {}
    """What the host must say about a case when it opens, with the values allowed."""
    claims: Mapping[str, Predicate] = {}
    """Named conditions, which others use as `claim(name)`."""
    obligations: Mapping[str, Obligation] = {}

    def __post_init__(self) -> None:
        if faults := dict.fromkeys(self._faults()):
            raise UsageError("\n".join(faults))

    def rule(self, action: str) -> Rule:
        return self.rules.get(action, _FREE)

    def kind(self, name: str) -> Kind:
        return self.evidence.get(name, _ABOUT_THE_CASE)

    @cached_property
    def conditions(self) -> dict[str, Predicate]:
        """For each action that has one, all that must be true: its `when` and its obligations."""
        parts = {a: [rule.when] for a, rule in self.rules.items() if rule.when is not None}
        for obligation in self.obligations.values():
            for action in obligation.gates:
                parts.setdefault(action, []).append(obligation.met)
        return {action: all_of(*all) if all[1:] else all[0] for action, all in parts.items()}

    @cached_property
    def goals(self) -> dict[str, Predicate]:
        """For each outcome, all that must be true: its own condition, and every obligation."""
        owed = [obligation.met for obligation in self.obligations.values()]
        return {name: all_of(when, *owed) for name, when in self.outcomes.items()}

    @cached_property
    def traces(self) -> bool:
        """Whether any condition asks where an argument came from."""
        return any(isinstance(node, Trusted) for _, node in self._nodes)

    @cached_property
    def outside(self) -> set[str]:
        """The kinds of evidence that no action makes."""
        return {kind for kind, provers in self.provers.items() if not provers}

    @cached_property
    def digest(self) -> str:
        return values.digest([self, list(self.outcomes)])

    @cached_property
    def stored(self) -> Raw:
        return Raw(values.encode(self))

    @cached_property
    def provers(self) -> dict[str, list[str]]:
        """For each kind of evidence, the actions that make it."""
        provers: dict[str, list[str]] = {kind: [] for kind in self.evidence}
        for action, rule in self.rules.items():
            for kind in rule.proves:
                provers.setdefault(kind, []).append(action)
        return provers

    @cached_property
    def keyed_subjects(self) -> list[str]:
        subjects = {kind.subject for kind in self.evidence.values()}
        return sorted(filter(values.placeholders, subjects))

    @cached_property
    def host_subjects(self) -> set[str]:
        """The subjects whose revisions the host must report."""
        named = {node.subject for _, node in self._nodes if isinstance(node, Revision)}
        about = {kind.subject for kind in self.evidence.values()}
        bound = {subject for rule in self.rules.values() for subject in rule.binds}
        return (named | about | bound) - {CASE, *self.keyed_subjects}

    @cached_property
    def fields(self) -> dict[str, set[str]]:
        """For each kind, the parts of a result that conditions read, which its records keep."""
        fields = {name: set(kind.keeps) for name, kind in self.evidence.items()}
        for _, node in self._nodes:
            if isinstance(node, Found):
                fields.setdefault(node.kind, set()).add(node.path)
        return fields

    @cached_property
    def asks(self) -> bool:
        """Whether a run may stop for approval."""
        return any(rule.needs for rule in self.rules.values())

    def check_condition(self, condition: Predicate, where: str) -> None:
        """Raise `UsageError` unless a proposer's own condition names only what this knows."""
        for node in walk(condition, where, self.claims):
            if fault := self._fault("proves", node):
                raise UsageError(f"{where} {fault}.")

    def check_inputs(self, inputs: Mapping[str, object]) -> None:
        """Raise `UsageError` unless `inputs` gives each input an allowed value."""
        for name in inputs.keys() - self.inputs.keys():
            raise UsageError(f'The rulebook has no input "{name}"{suggest(name, self.inputs)}.')
        for name, allowed in self.inputs.items():
            if inputs.get(name) not in allowed:
                raise UsageError(
                    f'The input "{name}" must be one of {list(allowed)}, not {inputs.get(name)!r}. '
                    f'Pass inputs={{"{name}": ...}} when the case opens.'
                )

    def check_actions(self, actions: Mapping[str, Action]) -> None:
        """Raise `UsageError` unless the rules fit these actions."""
        if self is not NO_RULES and (faults := dict.fromkeys(self._misfits(actions))):
            raise UsageError("\n".join(faults))

    @cached_property
    def _nodes(self) -> list[tuple[tuple[str, str], Predicate | Operand]]:
        """Every node with its place: the part of the rulebook, and the name within it."""
        trees: list[tuple[str, str, object]] = []
        trees += [("claim", name, tree) for name, tree in self.claims.items()]
        trees += [("outcome", name, tree) for name, tree in self.outcomes.items()]
        for action, rule in self.rules.items():
            trees += [("when", action, rule.when), ("unless", action, rule.unless)]
            trees += [("proves", action, tree) for tree in rule.proves.values()]
        for name, one in self.obligations.items():
            trees += [("obligation", name, one.until), ("obligation", name, one.when)]
        nodes = (
            ((part, name), node)
            for part, name, tree in trees
            if tree is not None or part in ("claim", "outcome", "proves")
            for node in walk(tree, _place(part, name), self.claims)
        )
        if len(listed := list(islice(nodes, MAX_NODES + 1))) > MAX_NODES:
            raise UsageError(f"A rulebook's conditions may have {MAX_NODES} parts in all.")
        return listed

    def _faults(self) -> Iterator[str]:
        for action, rule in self.rules.items():
            if not isinstance(rule, Rule):
                raise UsageError(f'The rule for "{action}" must be a Rule, not {rule!r}.')
            if rule.needs is not None and not (isinstance(rule.needs, str) and rule.needs.strip()):
                yield f'"needs" of "{action}" must name a capability, such as "payments.refund".'
            if not isinstance(rule.once, bool) and not values.placeholders(str(rule.once)):
                yield f'"once" of "{action}" must be True, or a key like "refund:{{order_id}}".'
            if not isinstance(rule.approval_lasts, timedelta) or rule.approval_lasts.days < 0:
                yield f'"approval_lasts" of "{action}" must be a timedelta, and not negative.'
            if rule.unless is not None and not rule.needs:
                yield f'"unless" of "{action}" waives a capability, and the rule "needs" none.'
            if isinstance(rule.trusts, str) or isinstance(rule.binds, str):
                yield f'"trusts" and "binds" of "{action}" take lists.'
        for name, obligation in self.obligations.items():
            if not isinstance(obligation, Obligation) or obligation.until is None:
                raise UsageError(f'The obligation "{name}" must be an Obligation with until=.')
            if not (obligation.gates or self.outcomes):
                yield f'The obligation "{name}" gates nothing: list actions, or add an outcome.'
            for action in [gate for gate in obligation.gates if gate not in self.rules]:
                hint = suggest(action, self.rules)
                yield f'The obligation "{name}" gates "{action}"{hint}, which has no rule.'
        for name, kind in self.evidence.items():
            if not isinstance(kind, Kind):
                raise UsageError(f'The evidence "{name}" must be a Kind, not {kind!r}.')
            if kind.conflicts not in (None, "latest", "unknown"):
                yield f'"conflicts" of "{name}" must be "latest" or "unknown".'
            if not isinstance(kind.max_age, timedelta | None):
                yield f'"max_age" of "{name}" must be a timedelta.'
        for place, node in self._nodes:
            if fault := self._fault(place[0], node):
                yield f"{_place(*place)} {fault}."

    def _fault(self, part: str, node: Predicate | Operand) -> str | None:
        match node:
            case Fresh(kind) | Ever(kind) | Found(kind) if kind not in self.provers:
                return (
                    f'reads the evidence "{kind}"{suggest(kind, self.provers)}, which no rule '
                    'proves. If it comes from outside, list it under "evidence"'
                )
            case Fresh(kind) | Ever(kind) | Found(kind) if part in _OF_THE_CASE:
                keyed = self.kind(kind).subject in self.keyed_subjects
                return f'reads "{kind}", whose subject needs an argument' if keyed else None
            case Given(name) if name not in self.inputs:
                return f'reads the input "{name}"{suggest(name, self.inputs)}, which is not listed'
            case Compare("eq" | "ne" | "in" as operator, Given(name), Constant(value)):
                named = value if operator == "in" else [value]
                odd = [v for v in named if v not in self.inputs.get(name, named)]
                return f'compares "{name}" with {odd[0]!r}, which it cannot be' if odd else None
            case Result() if part != "proves":
                return 'reads a result, which only "proves" has. Use found(kind, path)'
            case Arg() | Trusted() if part in _OF_THE_CASE:
                return f"reads an argument, and an {part} has none"
            case Claim(name) if name not in self.claims:
                return f'uses the claim "{name}"{suggest(name, self.claims)}, which is not listed'
            case _:
                return None

    def _misfits(self, actions: Mapping[str, Action]) -> Iterator[str]:
        for name, action in actions.items():
            if action.effect == "write" and name not in self.rules:
                yield f'"{name}" is a write and has no rule. To permit it, add "{name}": Rule().'
        for name, rule in self.rules.items():
            if name not in actions:
                yield f'There is a rule for "{name}"{suggest(name, actions)}, but no such tool.'
            elif rule.once and actions[name].effect != "write":
                yield f'"{name}" is a read, so "once" does not apply to it.'
            elif (rule.proves or rule.trusts) and actions[name].effect in ("child", "join"):
                yield f'"{name}" returns a model\'s words, which can neither prove nor be trusted.'
            else:
                subjects = [self.kind(kind).subject for kind in rule.proves]
                for template in (str(rule.once), *subjects):
                    yield from _absent(values.placeholders(template), actions[name])
        for (part, name), node in self._nodes:
            match node:
                case Performed(other) if other not in actions:
                    hint = suggest(other, actions)
                    yield f'{_place(part, name)} names "{other}"{hint}, but there is no such tool.'
                case _ if part in ("claim", *_OF_THE_CASE):
                    pass
                case Arg(path) | Trusted(path) if name in actions:
                    yield from _absent([path], actions[name])
                case Fresh(kind) | Ever(kind) | Found(kind) if name in actions:
                    yield from _absent(values.placeholders(self.kind(kind).subject), actions[name])
                case _:
                    pass


def _place(part: str, name: str) -> str:
    return f'The {part} "{name}"' if part in ("claim", *_OF_THE_CASE) else f'"{part}" of "{name}"'


def _absent(paths: Collection[str], action: Action) -> Iterator[str]:
    known = action.schema.get("properties", {})
    for name in (path.partition(".")[0] for path in paths):
        if name not in known:
            yield (
                f'The rule for "{action.name}" needs the argument "{name}"{suggest(name, known)}, '
                "which the tool does not take."
            )


NO_RULES = Rulebook()
"""What an agent without a rulebook works under: every granted action is permitted."""
