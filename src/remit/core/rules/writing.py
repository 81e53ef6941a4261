"""Conditions and values as the text that `syntax` reads."""

import json
import re
from enum import IntEnum, auto

from msgspec.structs import astuple

from remit.core.rules import predicates as p
from remit.core.rules.syntax import BY_NAME, OPERATORS, ORDERS
from remit.core.spans import spelt

_FUNCTIONS = {node: name for name, node in (BY_NAME | ORDERS).items()}
_SIGNS = {operator: sign for sign, operator in OPERATORS.items()}
_BARE_NAME = r"[\w.\-/:{}*@]+"


class Binding(IntEnum):
    """How tightly each form holds together, the loosest first."""

    CHOICE = auto()
    OR = auto()
    AND = auto()
    NOT = auto()
    OTHERWISE = auto()
    COMPARISON = auto()
    SUM = auto()
    PRODUCT = auto()
    ATOM = auto()


_INFIX = {
    "otherwise": Binding.OTHERWISE,
    "+": Binding.SUM,
    "-": Binding.SUM,
    "*": Binding.PRODUCT,
    "/": Binding.PRODUCT,
}


def text_of(node: p.Node, at_least: int = Binding.CHOICE) -> str:
    """Return a node on one line, without its reasons, in brackets if it binds less tightly."""
    text, binding = _written(node)
    return f"({text})" if binding < at_least else text


def _written(node: p.Node) -> tuple[str, int]:
    match node:
        case p.All(()) | p.AnyOf(()):
            return json.dumps(type(node) is p.All), Binding.ATOM
        case p.AnyOf(parts):
            return " or ".join(text_of(part, Binding.AND) for part in parts), Binding.OR
        case p.All(parts):
            return " and ".join(text_of(part, Binding.NOT) for part in parts), Binding.AND
        case p.Not(p.Compare("in", left, right)):
            return _infix(left, "not in", right, Binding.COMPARISON)
        case p.Not(part):
            return f"not {text_of(part, Binding.SUM)}", Binding.NOT
        case p.Otherwise(part, value):
            return f"{text_of(part, Binding.SUM)} otherwise {json.dumps(value)}", Binding.OR
        case p.Because(inner) | p.Test(inner) | p.Holds(inner):
            return _written(inner)
        case p.Compare(operator, left, right):
            return _infix(left, _SIGNS[operator], right, Binding.COMPARISON)
        case p.Choice(test, then, otherwise):
            first = f"{text_of(then, Binding.OR)} if {text_of(test, Binding.OR)}"
            return f"{first} else {text_of(otherwise)}", Binding.CHOICE
        case p.Call(sign, (left, right)) if sign in _INFIX:
            return _infix(left, sign, right, _INFIX[sign])
        case p.Constant(constant):
            text = json.dumps(constant, ensure_ascii=False, default=str)
            return text, Binding.PRODUCT if text.startswith("-") else Binding.ATOM
        case _:
            return _atom(node), Binding.ATOM


def _infix(left: p.Node, sign: str, right: p.Node, binding: Binding) -> tuple[str, int]:
    first, second = max(binding, Binding.SUM), max(binding + 1, Binding.SUM)
    return f"{text_of(left, first)} {sign} {text_of(right, second)}", binding


def _atom(node: p.Node) -> str:
    match node:
        case p.Before(one, other) | p.After(one, other):
            return f"{_FUNCTIONS[type(node)]}({text_of(one)}, {text_of(other)})"
        case p.Exact(exact):
            return f"decimal({exact})"
        case p.Span(length):
            return spelt(length)
        case p.Result("") | p.Requests("") | p.Context(""):
            return f"{_FUNCTIONS[type(node)]}()"
        case p.Found(kind, path):
            return f"found({_name(kind)}, {_name(path)})"
        case p.Trusted(path, kind, optional):
            names = [path, *filter(None, [kind, "optional" if optional else None])]
            return f"trusted({', '.join(map(_name, names))})"
        case p.Name(name):
            return name
        case p.Item(whole, p.Constant(str(key))) if key.isidentifier() and key.isascii():
            return f"{_whole(whole)}.{key}"
        case p.Item(whole, key):
            return f"{_whole(whole)}[{text_of(key)}]"
        case p.Items(items):
            return f"[{', '.join(map(text_of, items))}]"
        case p.Each():
            return f"[{_each(node)}]"
        case p.Call(name, (p.Each() as each,)):
            return f"{name}({_each(each)})"
        case p.Call(name, arguments):
            return f"{name}({', '.join(map(text_of, arguments))})"
        case p.Read(action, named):
            each_one = (f"{_key(key)}={text_of(one)}" for key, one in named.items())
            return f"{action}({', '.join(each_one)})"
        case _:
            [name] = astuple(node)
            return f"{_FUNCTIONS[type(node)]}({_name(name)})"


def _whole(node: p.Operand) -> str:
    number = isinstance(node, p.Constant) and type(node.value) in (int, float)
    return f"({text_of(node)})" if number else text_of(node, Binding.ATOM)


def _each(each: p.Each) -> str:
    words = [text_of(each.item)]
    for loop in each.loops:
        words.append(f"for {', '.join(loop.names)} in {text_of(loop.over, Binding.OR)}")
        words += [f"if {text_of(test, Binding.OR)}" for test in loop.tests]
    return " ".join(words)


def _name(name: str) -> str:
    return name if re.fullmatch(_BARE_NAME, name) else json.dumps(name, ensure_ascii=False)


def _key(name: str) -> str:
    return name if name.isidentifier() else json.dumps(name, ensure_ascii=False)
