"""A rulebook's sections, and all that follows from them. `rulebook` adds the checks."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias, TypeVar, cast

from msgspec import Raw, Struct

from remit.core.rules import predicates as p
from remit.core.rules.syntax import Amount, Written, amount, condition
from remit.core.rules.templates import Template, has_holes, template_of
from remit.core.rules.terms import (
    CASE,
    Allowance,
    Approvers,
    Invariant,
    Kind,
    Obligation,
    Rule,
    Trust,
)
from remit.core.values import digest, encode

T = TypeVar("T")
Place: TypeAlias = tuple[str, ...]
"""The way to a part of a rulebook, such as `("rules", "refund", "when")`."""
HEADING = r"\s*([^\W\d]\w*)\s*(?:\(\s*([^\W\d]\w*(?:\s*,\s*[^\W\d]\w*)*)?\s*\))?\s*"
"""The key of a formula or a lookup: a name, and perhaps parameters, as in `flight(leg)`."""

_FREE = Rule()
_ABOUT_THE_CASE = Kind()


def covers(pattern: str, action: str) -> bool:
    """Whether a name, or a pattern such as `git.*`, stands for an action."""
    if "*" not in pattern or action.startswith("remit."):  # The runtime's own have no rules.
        return pattern == action
    return pattern == action or fnmatchcase(action, pattern)


class Sections(Struct, frozen=True, omit_defaults=True, dict=True):
    rules: Mapping[str, Rule] = {}
    """The rule for each action, by its name. A pattern such as `git.*` covers the matching actions
    that have no rule of their own."""
    evidence: Mapping[str, Kind] = {}
    """The kinds of evidence that need describing: those that come from outside, and those that are
    about something other than the case."""
    outcomes: Mapping[str, Written] = {}
    """The named ways in which a case can be done, each with its condition. If there are any, a run
    completes only when one is true, and the first true one closes the case."""
    inputs: Mapping[str, Sequence[str | bool]] = {}
    """The facts that the host must give in `inputs=` when a case opens, each with its allowed
    values."""
    claims: Mapping[str, Written] = {}
    """Named conditions, which other conditions use as `claim(name)`."""
    obligations: Mapping[str, Obligation] = {}
    """Things that must be done before the case can reach an outcome, by name."""
    invariants: Mapping[str, Invariant] = {}
    """Properties that `remit check` should prove from the rules, by name."""
    values: Mapping[str, Any] = {}
    """Named constants and tables, for conditions to use."""
    formulas: Mapping[str, Amount] = {}
    """Named values that are calculated. A name may have parameters, as in `fee(item)`."""
    lookups: Mapping[str, p.Read | str] = {}
    """Named calls of read tools, which the runtime makes by itself when a condition needs one. A
    name may have parameters, as in `flight(leg)`."""
    allowances: Mapping[str, Allowance] = {}
    """Named limits on a total across all cases, which rules take from with `draws`."""
    trust: Mapping[str, Trust] = {}
    """The types that an argument can be trusted as, such as a payee, by name."""

    def derived(self, make: Callable[[Self], T]) -> T:
        """Return what a function makes of this rulebook. It is called only the first time."""
        return self._once(make, lambda: make(self))

    def _once(self, key: object, make: Callable[[], T]) -> T:
        if key not in self._derived:
            self._derived[key] = make()
        return cast(T, self._derived[key])

    @cached_property
    def _derived(self) -> dict[object, object]:
        return {}

    def match(self, action: str) -> str | None:
        """Return the key of an action's rule: its name, or else the longest pattern that fits."""
        if action in self.rules:
            return action
        for pattern in self.patterns:
            if covers(pattern, action):
                return pattern
        return None

    def rule(self, action: str) -> Rule:
        return self.rules.get(self.match(action) or action, _FREE) if self.rules else _FREE

    def has_rule_for(self, name: str) -> bool:
        """Whether an action has a rule. For a pattern, whether any action that it covers has."""
        return self.match(name) is not None or any(covers(name, one) for one in self.rules)

    def assumed_effect(self, action: str) -> Literal["read", "write"]:
        """Return what to take an action for when there is no tool to ask."""
        return self.rule(action).effect or ("read" if action in self.looked_up else "write")

    def kind(self, name: str) -> Kind:
        return self.evidence.get(name, _ABOUT_THE_CASE)

    def when(self, action: str) -> p.Predicate | None:
        """Return all that must be true for an action: its rule's `when`, and its obligations."""

        if action not in self._whens:
            own = self.rule(action).when
            parts = [] if own is None else [condition(own)]
            for name, obligation in self.obligations.items():
                if any(covers(gate, action) for gate in obligation.gates):
                    parts.append(self._met(name))
            self._whens[action] = p.all_of(*parts) if parts else None
        return self._whens[action]

    @cached_property
    def _whens(self) -> dict[str, p.Predicate | None]:
        return {}

    def unless(self, action: str) -> p.Predicate | None:
        written = self.rule(action).unless
        return None if written is None else condition(written)

    def proof(self, action: str, kind: str) -> p.Predicate:
        return condition(self.rule(action).proves[kind])

    def once_name(self, action: str) -> str | None:
        """Return the name of an action's `once` rule: its template, or else the action."""
        return self.once_names.get(self.match(action) or action)

    def template(self, text: str) -> Template:
        return self._once(("template", text), lambda: template_of(text, self.definitions))

    def walk(self, node: object, where: str = "", bound: Collection[str] = ()) -> Iterator[p.Node]:
        return p.walk(node, where, self.claim_trees, self.definitions, bound)

    def arguments_in(self, text: str) -> list[str]:
        """Return the paths of the arguments that a template reads."""
        nodes = (node for one in self.template(text).values for node in self.walk(one))
        return self._once(("paths", text), lambda: [n.path for n in nodes if isinstance(n, p.Arg)])

    def looks_up(self, action: str) -> bool:
        """Whether judging a request for an action may take a lookup."""
        if not self.lookups:
            return False

        def any_read() -> bool:
            trees = self.trees_of(action)
            return any(isinstance(node, p.Read) for _, one in trees for node in self.walk(one))

        return self._once(("looks up", action), any_read)

    def may_look_up(self, action: str) -> bool:
        """Whether a lookup may call an action. Nobody is asked about one, and it draws nothing."""
        rule = self.rule(action)
        return not (rule.needs or rule.draws or self.looks_up(action))

    def trees_judging(self, action: str) -> list[p.Node]:
        """Return all that is evaluated to judge a request: its rule, and its obligations."""
        trees = [tree for _, tree in self.trees_of(action)]
        return trees if (when := self.when(action)) is None else [*trees, when]

    def trees_of(self, action: str) -> Iterator[tuple[str, p.Node]]:
        """Yield what an action's rule evaluates to judge a request, each with its key."""
        rule = self.rule(action)
        for key, written in (("when", rule.when), ("unless", rule.unless)):
            if written is not None:
                yield key, condition(written)
        for tier in rule.approvers:
            if isinstance(tier, Approvers) and tier.when is not None:
                yield "approvers", condition(tier.when)
        for text in rule.once_texts:
            yield from (("once", one) for one in self.template(text).values)
        for allowance, drawn in rule.draws.items():
            yield "draws", amount(drawn)
            if terms := self.allowances.get(allowance):
                each = [*self.template(terms.per).values, amount(terms.limit)]
                yield from (("draws", one) for one in each)

    @cached_property
    def patterns(self) -> list[str]:
        """The keys of `rules` that are patterns, the longest first."""
        return sorted((key for key in self.rules if "*" in key), key=length, reverse=True)

    @cached_property
    def claim_trees(self) -> dict[str, p.Predicate]:
        return {name: condition(one) for name, one in self.claims.items()}

    @cached_property
    def definitions(self) -> dict[str, p.Definition]:
        """Its values, formulas and lookups, by name."""
        found = {name: p.Definition((), p.Constant(one)) for name, one in self.values.items()}
        for key, body in (*self.formulas.items(), *self.lookups.items()):
            if heading := re.fullmatch(HEADING, key):
                parameters = tuple(re.findall(r"\w+", heading[2] or ""))
                found[heading[1]] = p.Definition(parameters, amount(body))
        return found

    @cached_property
    def looked_up(self) -> set[str]:
        """The actions that its lookups call."""
        return {one.action for one in self.lookups.values() if isinstance(one, p.Read)}

    @cached_property
    def goals(self) -> dict[str, p.Predicate]:
        """For each outcome, all that must be true: its own condition, and every obligation."""
        owed = [self._met(name) for name in self.obligations]
        return {name: p.all_of(condition(when), *owed) for name, when in self.outcomes.items()}

    def _met(self, name: str) -> p.Predicate:
        why = f'The obligation "{name}" is open.'
        return p.Because(self.obligations[name].met, why, leads=True)

    @cached_property
    def once_names(self) -> dict[str, str]:
        """For each rule with `once`, the name of that: its template, or the action."""
        per = {action: rule.once_per for action, rule in self.rules.items() if rule.once}
        return {action: one if isinstance(one, str) else action for action, one in per.items()}

    @cached_property
    def once_known(self) -> set[str]:
        """The names of its `once` rules, with those that they had before."""
        return {*self.once_names.values(), *(n for rule in self.rules.values() for n in rule.was)}

    @cached_property
    def traces(self) -> bool:
        """Whether any condition asks where an argument came from."""
        return any(isinstance(node, p.Trusted) for _, node in self.nodes)

    @cached_property
    def recalls(self) -> bool:
        """Whether any condition reads the case's earlier requests."""
        return any(isinstance(node, p.Requests) for _, node in self.nodes)

    @cached_property
    def outside(self) -> set[str]:
        """The kinds of evidence that no action makes."""
        return {kind for kind, provers in self.provers.items() if not provers}

    @cached_property
    def digest(self) -> str:
        return digest([self, list(self.outcomes)])

    @cached_property
    def stored(self) -> Raw:
        return Raw(encode(self))

    @cached_property
    def provers(self) -> dict[str, list[str]]:
        """For each kind of evidence, the actions that make it."""
        provers: dict[str, list[str]] = {kind: [] for kind in self.evidence}
        for action, rule in self.rules.items():
            for kind in rule.proves:
                provers.setdefault(kind, []).append(action)
        return provers

    @cached_property
    def templates(self) -> list[str]:
        """Its `once` keys, subjects and allowances' keys that hold values."""
        keys = (one for r in self.rules.values() for one in r.once_texts)
        pools = (one.per for one in self.allowances.values())
        return [*filter(has_holes, (*keys, *pools)), *self.keyed_subjects]

    @cached_property
    def keyed_subjects(self) -> list[str]:
        subjects = {kind.subject for kind in self.evidence.values()}
        return sorted(filter(has_holes, subjects))

    @cached_property
    def host_subjects(self) -> set[str]:
        """The subjects whose revisions the host must report."""
        named = {node.subject for _, node in self.nodes if isinstance(node, p.Revision)}
        about = {kind.subject for kind in self.evidence.values()}
        bound = {subject for rule in self.rules.values() for subject in rule.binds}
        return (named | about | bound) - {CASE, *self.keyed_subjects}

    @cached_property
    def fields(self) -> dict[str, set[str]]:
        """For each kind, the parts of a result that conditions read, which its records keep."""
        fields = {name: set(kind.keeps) for name, kind in self.evidence.items()}
        for _, node in self.nodes:
            if isinstance(node, p.Found):
                fields.setdefault(node.kind, set()).add(node.path)
        return fields

    @cached_property
    def asks(self) -> bool:
        """Whether a run may stop for approval."""
        return any(rule.needs for rule in self.rules.values())

    def trees(self) -> Iterator[tuple[Place, p.Node]]:
        """Yield each condition and value that it evaluates, with its place."""

        def placed(place: Place, written: Written) -> tuple[Place, p.Node]:
            return place, condition(written)

        yield from (placed(("claims", name), one) for name, one in self.claims.items())
        yield from (placed(("outcomes", name), one) for name, one in self.outcomes.items())
        for action, rule in self.rules.items():
            yield from ((("rules", action, key), tree) for key, tree in self.trees_of(action))
            yield from (
                placed(("rules", action, "proves", k), one) for k, one in rule.proves.items()
            )
            for name, found in rule.typed_trusts.items():
                yield ("rules", action, "trusts", name), amount(found)
            if rule.readers is not None:
                yield placed(("rules", action, "readers"), rule.readers)
        for name, owed in self.obligations.items():
            yield placed(("obligations", name, "until"), owed.until)
            if owed.when is not None:
                yield placed(("obligations", name, "when"), owed.when)
        for name, invariant in self.invariants.items():
            yield placed(("invariants", name, "requires"), invariant.requires)
        for name, kind in self.evidence.items():
            yield from ((("evidence", name), one) for one in self.template(kind.subject).values)
        for name, terms in self.allowances.items():
            each = [*self.template(terms.per).values, amount(terms.limit)]
            yield from ((("allowances", name), one) for one in each)

    @cached_property
    def nodes(self) -> list[tuple[Place, p.Node]]:
        """Every node of all that it evaluates, with the place of that node's tree."""
        return [(place, node) for place, tree in self.trees() for node in self.walk(tree)]

    def action_at(self, place: Place) -> str | None:
        """Return the action whose arguments the condition at a place reads."""
        if place[0] == "invariants":
            return self.invariants[place[1]].action
        return place[1] if place[0] == "rules" else None

    def subject_of(self, node: p.Node) -> str:
        """Return the subject that a node reads, as the rulebook writes it, or nothing."""
        if isinstance(node, p.Fresh | p.Ever | p.Found):
            return self.kind(node.kind).subject
        return node.subject if isinstance(node, p.Revision) else ""


def length(pattern: str) -> int:
    """Return how much of a name a pattern spells out."""
    return len(pattern.replace("*", ""))
