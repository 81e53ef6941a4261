"""What can be wrong with a rulebook in itself, and where."""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from remit.core.errors import UsageError, counted, suggest
from remit.core.rules import predicates as p
from remit.core.rules.functions import FUNCTIONS, command_pattern, pattern, zone
from remit.core.rules.operations import number
from remit.core.rules.sections import HEADING, Place, Sections
from remit.core.rules.sorts import mistakes
from remit.core.rules.syntax import BY_NAME, LITERALS, ORDERS
from remit.core.rules.templates import has_holes
from remit.core.rules.terms import (
    MAX_AMOUNT,
    Allowance,
    Approvers,
    Invariant,
    Kind,
    Obligation,
    Rule,
    Trust,
)

MAX_NODES = 100_000
_Problems: TypeAlias = Iterator[tuple[str, str]]
"""Keys of some terms, each with what is wrong with it."""
_ENTRIES = {
    "rules": Rule,
    "evidence": Kind,
    "obligations": Obligation,
    "invariants": Invariant,
    "allowances": Allowance,
    "trust": Trust,
    "lookups": p.Read,
}
_CALLABLE = (*FUNCTIONS, *BY_NAME, *ORDERS, "decimal")
_KEYWORDS = ("and", "or", "not", "in", "if", "else", "for", "otherwise", *LITERALS)
_CHECKED_AT_ONCE: dict[str, Callable[[str], object]] = {
    "matches": pattern,
    "runs": command_pattern,
    "runs_only": command_pattern,
    "time": zone,
}
"""What reads the second value of these functions, so that a constant one is checked early."""
_CONDITIONS = ("when", "unless", "proves", "approvers", "until", "requires", "readers")


class Flaw(NamedTuple):
    place: Place
    message: str
    node: object = None
    """The part of a condition that is wrong."""


class RulebookError(UsageError):
    """All that is wrong with a rulebook, one flaw a line."""

    def __init__(self, *flaws: Flaw) -> None:
        super().__init__(*flaws)
        self.flaws = flaws

    def __str__(self) -> str:
        return "\n".join(dict.fromkeys(flaw.message for flaw in self.flaws))


def flaws(book: Sections) -> list[Flaw]:
    """Return what is wrong with a rulebook. Each kind of check relies on those before it."""
    for check in (_of_entries, _of_templates, _of_trees, _of_meaning, _of_uses):
        if found := [*check(book)]:
            return found
    return []


def _of_entries(book: Sections) -> Iterator[Flaw]:
    for section, kind in _ENTRIES.items():
        for name, one in getattr(book, section).items():
            if not isinstance(one, kind):
                form = "the text of a call" if kind is p.Read else f"made with {kind.__name__}(...)"
                yield Flaw((section, name), f'"{name}" in {section} must be {form}, not {one!r}.')
    seen: set[str] = set()
    for section in ("values", "formulas", "lookups"):
        for key in getattr(book, section):
            heading = re.fullmatch(HEADING, key) if isinstance(key, str) else None
            if heading is None or (section == "values" and key != heading[1]):
                form = (
                    "such as daily_limit" if section == "values" else "such as order or fee(item)"
                )
                yield Flaw((section, key), f'"{key}" in {section} must be a name, {form}.')
                continue
            name, called = heading[1], heading[2] is not None
            if name in seen or name.lower() in _KEYWORDS or (called and name in _CALLABLE):
                yield Flaw((section, key), f'The name "{name}" in {section} is taken.')
            seen.add(name)


def _of_templates(book: Sections) -> Iterator[Flaw]:
    texts: list[tuple[Place, object]] = []
    for name, rule in book.rules.items():
        if problem := _of_past(rule):
            yield Flaw(("rules", name, "once"), f'"once" of "{name}" {problem}.')
        else:
            texts += [(("rules", name, "once"), one) for one in rule.once_texts]
    texts += [(("evidence", name, "subject"), one.subject) for name, one in book.evidence.items()]
    texts += [(("allowances", name, "per"), one.per) for name, one in book.allowances.items()]
    for place, text in texts:
        try:
            if not isinstance(text, str) and place[0] != "rules":
                raise UsageError('it must be a name, such as "commit" or "order:{order_id}"')
            book.template(str(text))
        except UsageError as error:
            yield Flaw(place, f'"{place[2]}" of "{place[1]}" cannot be read: {error}.')


def _definitions(book: Sections) -> Iterator[tuple[Place, p.Node, tuple[str, ...]]]:
    for section in ("formulas", "lookups"):
        for key in getattr(book, section):
            one = book.definitions[key.partition("(")[0].strip()]
            yield (section, key), one.body, one.parameters


def _of_trees(book: Sections) -> Iterator[Flaw]:
    """Check that each tree is one, and ends."""
    room = MAX_NODES
    for place, tree, bound in (*_definitions(book), *((*one, ()) for one in book.trees())):
        where = words_for(place)
        try:
            if place[0] in ("claims", "outcomes") or set(place[2:3]) & set(_CONDITIONS):
                p.checked(tree, where)
            room -= sum(1 for _ in islice(book.walk(tree, where, bound), room + 1))
            if room < 0:
                raise UsageError(
                    f"A rulebook's conditions may have {MAX_NODES} parts in all, and these have "
                    'more. Move long lists and tables to "values".'
                )
        except UsageError as error:
            yield Flaw(place, str(error))
            return


def _of_meaning(book: Sections) -> Iterator[Flaw]:
    sections: dict[str, Callable[[Any], _Problems]] = {
        "rules": partial(_of_rule, book),
        "evidence": _of_kind,
        "obligations": partial(_of_obligation, book),
        "invariants": partial(_of_invariant, book),
        "allowances": _of_allowance,
        "trust": _of_trust,
    }
    for section, problems in sections.items():
        for name, terms in getattr(book, section).items():
            for key, problem in problems(terms):
                yield Flaw((section, name, key), f'"{key}" of "{name}" {problem}.')
    for name, allowed in book.inputs.items():
        listed = allowed if isinstance(allowed, list | tuple) else ()
        if not (listed and all(isinstance(one, str | bool) for one in listed)):
            must = "must list the values that it may have, as text, true or false"
            yield Flaw(("inputs", name), f'The input "{name}" {must}.')
            return
    defined = [
        (at, n) for at, tree, bound in _definitions(book) for n in book.walk(tree, "", bound)
    ]
    moot: set[int] = set()  # What a misspelt function is given, such as the x of frsh(x).
    for place, node in (*defined, *book.nodes):
        if id(node) not in moot and (flaw := node_flaw(book, place, node)):
            moot.update(map(id, node.arguments) if isinstance(node, p.Call) else ())
            yield Flaw(place, f"{words_for(place)} {flaw}.", node)


def _of_uses(book: Sections) -> Iterator[Flaw]:
    """Find what would run, and never do what it is there for."""
    drawn = {name for rule in book.rules.values() for name in rule.draws}
    for name, terms in book.allowances.items():
        if name not in drawn and not terms.of:
            add = f'Give a rule draws: {{{name}: AMOUNT}}, or for model spend, say what it is "of"'
            yield Flaw(("allowances", name), f'Nothing draws on the allowance "{name}". {add}.')
    for place, tree in book.trees():
        for node, mistake in mistakes(book, tree):
            yield Flaw(place, f"{words_for(place)} {mistake}.", node)


def _of_rule(book: Sections, rule: Rule) -> _Problems:
    if rule.effect not in (None, "read", "write"):
        yield "effect", 'must be "read" or "write"'
    if rule.needs is not None and not (isinstance(rule.needs, str) and rule.needs.strip()):
        yield "needs", 'must name a capability, such as "payments.refund"'
    if not (rule.once is False or rule.once_per is True or has_holes(str(rule.once_per))):
        yield "once", 'must be true, or a key like "refund:{order_id}"'
    if rule.once_per is True and any(book.rules[one] is rule for one in book.patterns):
        yield "once", 'needs a key like "push:{branch}" on a pattern, or renaming a tool frees it'
    for name in rule.draws:
        if (terms := book.allowances.get(name)) is None:
            yield "draws", f'names "{name}"{suggest(name, book.allowances)}: no such allowance'
        elif terms.of:
            yield "draws", f'names "{name}", which only model calls draw on'
        elif terms.over == "ask" and not rule.needs:
            yield (
                "draws",
                f'names "{name}", which asks when it is passed, so the rule "needs" a capability',
            )
    if rule.approvers and not rule.needs:
        yield "approvers", 'approve a capability, and the rule "needs" none'
    for tier in rule.approvers:
        if not isinstance(tier, Approvers):
            yield "approvers", f"must each be made with Approvers(...), not {tier!r}"
        elif not (type(tier.count) is int and 1 <= tier.count <= 100):
            yield "approvers", 'must each have a "count" from 1 to 100'
        elif not (tier.role is None or (isinstance(tier.role, str) and tier.role.strip())):
            yield "approvers", 'must each have a name as their "role", if they have one'
    if type(rule.lookup_only) is not bool:
        yield "lookup_only", "must be true or false"
    elif rule.lookup_only and not book.lookups:
        yield "lookup_only", "is set, and the rulebook has no lookups"
    if not isinstance(rule.approval_lasts, timedelta) or rule.approval_lasts.days < 0:
        yield "approval_lasts", "must be a timedelta, and not negative"
    if rule.unless is not None and not rule.needs:
        yield "unless", 'waives a capability, and the rule "needs" none'
    for name in [name for name in rule.typed_trusts if name not in book.trust]:
        yield "trusts", f'names "{name}"{suggest(name, book.trust)}, which is not under "trust"'
    for key in ("binds", "moves") if rule.typed_trusts else ("trusts", "binds", "moves"):
        if not isinstance(getattr(rule, key), tuple):
            yield key, "takes a list"
    for key in ("once", "moves"):
        if rule.effect == "read" and getattr(rule, key):
            yield key, "does not apply to a read"
    if isinstance(rule.moves, tuple) and rule.moves:
        known = {*book.host_subjects, *book.keyed_subjects}
        for one in [subject for subject in rule.moves if subject not in known]:
            yield "moves", f'names "{one}"{suggest(one, known)}, which nothing else reads'


def _of_past(rule: Rule) -> str | None:
    terms: Mapping[str, Any] = rule.once if isinstance(rule.once, dict) else {}
    for key in terms.keys() - (known := ("key", "was", "unrelated")):
        return f'has no key "{key}"{suggest(key, known)}'
    for key, kinds in {"was": (list, tuple, dict), "unrelated": (list, tuple)}.items():
        if not isinstance(terms.get(key, ()), kinds):
            return f'takes a list as "{key}"'
    if not all(isinstance(one, str) for one in (*rule.was, *rule.was.values(), *rule.unrelated)):
        return 'lists former keys, such as "refund:{order_id}", and former names of its action'
    return None


def _of_obligation(book: Sections, obligation: Obligation) -> _Problems:
    if not isinstance(obligation.gates, tuple):
        yield "gates", "takes a list"
        return
    if not (obligation.gates or book.outcomes):
        yield "gates", "is empty, so it gates nothing. List actions, or add an outcome"
    for action in [gate for gate in obligation.gates if not book.has_rule_for(gate)]:
        yield "gates", f'names "{action}"{suggest(action, book.rules)}, which has no rule'


def _of_invariant(book: Sections, invariant: Invariant) -> _Problems:
    action, outcome = invariant.action, invariant.outcome
    if action is not None and not book.has_rule_for(action):
        yield "action", f'names "{action}"{suggest(action, book.rules)}, which has no rule'
    if outcome is not None and outcome not in book.outcomes:
        yield "outcome", f'names "{outcome}"{suggest(outcome, book.outcomes)}: no such outcome'
    if outcome is not None and action is not None:
        yield "outcome", 'cannot stand beside "action". Make two invariants'
    if invariant.unattended and action is None:
        yield "unattended", 'needs an "action"'


def node_flaw(book: Sections, place: Place, node: p.Node) -> str | None:
    """Say what is wrong with one node of the tree at a place."""
    section, shared = place[0], place[0] in ("claims", "formulas", "lookups")
    drawn = section == "allowances" and not book.allowances[place[1]].of
    # What is shared is checked again at each place that uses it.
    has_request = shared or drawn or book.action_at(place) is not None
    of_a_result = place[2:3] in (("trusts",), ("readers",))
    is_proof = of_a_result or place[2:3] == ("proves",)
    match node:
        case _ if of_a_result and _can_change(node):
            return "reads what could change later. It can read the result, arguments and context"
        case p.Call("reader") if not (shared or place[2:3] == ("readers",)):
            return 'calls reader(), which only "readers" has'
        case p.Call("may_see") if section == "evidence" or is_proof or not has_request:
            return "calls may_see(), which only what judges a request can"
        case p.Trusted(_, str(name)) if name not in book.trust:
            return f'names the type "{name}"{suggest(name, book.trust)}, which is not under "trust"'
        case p.Trusted(_, None, True):
            return "calls an argument optional, and gives it no type"
        case p.Read(action) if is_proof or not has_request:
            return f"looks up {action}, which only what judges a request can"
        case p.Fresh() | p.Ever() | p.Found() | p.Revision() | p.Requests() | p.Call("now") if (
            section == "evidence"
        ):
            return "has a subject that could change while its evidence stays"
        case p.Fresh(kind) | p.Ever(kind) | p.Found(kind) if kind not in book.provers:
            return (
                f'reads the evidence "{kind}"{suggest(kind, book.provers)}, which no rule '
                'proves. If it comes from outside, list it under "evidence"'
            )
        case p.Fresh(name) | p.Ever(name) | p.Found(name) | p.Revision(name) if not has_request:
            subject = book.subject_of(node)
            keyed = subject in book.keyed_subjects and book.arguments_in(subject)
            return f'reads "{name}", whose subject needs an argument' if keyed else None
        case p.Given(name) if name not in book.inputs:
            return f'reads the input "{name}"{suggest(name, book.inputs)}, which is not listed'
        case p.Compare("eq" | "ne" | "in" as operator, p.Given(name), p.Constant(value)):
            named = value if operator == "in" else [value]
            odd = [v for v in named if v not in book.inputs.get(name, named)]
            return f'compares "{name}" with {odd[0]!r}, which it cannot be' if odd else None
        case p.Result() if not (is_proof or section == "formulas"):
            return 'reads a result, which only "proves" and its like have. Use found(kind, path)'
        case p.Arg() | p.Trusted() if not (has_request or section == "evidence"):
            return "reads an argument, which only a condition on an action has"
        case p.Claim(name) if name not in book.claims:
            return f'uses the claim "{name}"{suggest(name, book.claims)}, which is not listed'
        case p.Read() | p.Call() if _asks_by_the_clock(book, node):
            return "gives now() to a lookup, so no answer would last. Let the tool read the clock"
        case p.Name() | p.Call():
            return _of_call(book, node)
        case _:
            return None


def _can_change(node: p.Node) -> bool:
    if isinstance(node, p.Call):
        return node.name in ("now", "may_see")
    return isinstance(node, p.Mark | p.Found | p.Revision | p.Requests | p.Trusted)


def _asks_by_the_clock(book: Sections, node: p.Read | p.Call) -> bool:
    called = book.definitions.get(node.name) if isinstance(node, p.Call) else None
    if not isinstance(called.body if called else node, p.Read):
        return False
    given = node.arguments.values() if isinstance(node, p.Read) else node.arguments
    # A bare name may be a variable here, so none is followed to a definition.
    parts = (part for one in given for part in book.walk(one, "", book.definitions))
    return any(isinstance(part, p.Call) and part.name == "now" for part in parts)


def _of_call(book: Sections, node: p.Name | p.Call) -> str | None:
    name, given = node.name, node.arguments if isinstance(node, p.Call) else ()
    if isinstance(node, p.Call) and name in FUNCTIONS:
        _, least, most = FUNCTIONS[name]
    elif definition := book.definitions.get(name):
        least = most = len(definition.parameters)
    elif isinstance(node, p.Call):
        meant = "time" if name in ("date", "datetime") else name
        known = [*_CALLABLE, *book.definitions]
        return f'calls the unknown function "{name}"{suggest(meant, known)}'
    elif name in book.claims:
        return f'names the claim "{name}" alone. Write claim({name})'
    else:
        how = f"write {name}()" if name in _CALLABLE else "put quotes round text"
        return (
            f'has an unknown name{suggest(name, book.definitions)}: "{name}" cannot stand alone; '
            f"{how}, or say what it names, as in fresh(KIND), arg(NAME) or given(INPUT)"
        )
    if not least <= len(given) <= most:
        takes = counted(least, "value") if least == most else f"{least} to {most} values"
        return f"gives {len(given)} to {name}(), which takes {takes}"
    read = _CHECKED_AT_ONCE.get(name)
    if read and len(given) == 2 and isinstance(given[1], p.Constant):
        try:
            for one in given[1].value if isinstance(given[1].value, list) else [given[1].value]:
                read(text := str(one))
        except ValueError as error:
            return f"gives {name}() {text[:80]!r}, and {error}"
    return None


def _of_allowance(terms: Allowance) -> _Problems:
    if not (isinstance(terms.within, timedelta) and terms.within > timedelta()):
        yield "within", "must be a timedelta, and more than none"
    if isinstance(terms.limit, p.Constant | p.Exact):
        limit = number(terms.limit.value)
        if limit is None or not 0 <= limit <= MAX_AMOUNT:
            yield "limit", f"must be a number from 0 to {MAX_AMOUNT:,}"
    if terms.per and not has_holes(terms.per):
        yield "per", 'must hold a value in braces, such as "{context(tenant)}"'
    if terms.over not in ("refuse", "ask") or (terms.over == "ask" and terms.of):
        yield "over", 'must be "refuse", or "ask" if rules draw on it'
    if terms.of not in (None, "cost_usd", "tokens"):
        yield "of", 'must be "cost_usd" or "tokens"'


def _of_trust(terms: Trust) -> _Problems:
    if not isinstance(terms.words, bool | str) or terms.words == "":
        yield "words", "must be true, false or a pattern"
    elif isinstance(terms.words, str):
        try:
            pattern(terms.words)
        except ValueError as error:
            yield "words", f"is no pattern: {error}"


def _of_kind(kind: Kind) -> _Problems:
    if type(kind.lasting) is not bool:
        yield "lasting", "must be true or false"
    if not kind.subject.strip():
        yield "subject", 'must be a name, such as "commit" or "order:{order_id}"'
    if kind.conflicts not in (None, "latest", "unknown"):
        yield "conflicts", 'must be "latest" or "unknown"'
    age = kind.max_age
    if age is not None and not (isinstance(age, timedelta) and age > timedelta()):
        yield "max_age", "must be a timedelta, and more than none"
    if not isinstance(kind.keeps, tuple):
        yield "keeps", "takes a list"


def words_for(place: Place) -> str:
    section, name, *keys = place
    return (
        f'"{keys[0]}" of "{name}"'
        if section == "rules"
        else f'The {section.removesuffix("s")} "{name}"'
    )
