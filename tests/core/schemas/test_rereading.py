"""The limit on how often pydantic may read a value of a recursive union."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Generic, Literal, TypeVar, Union, get_args

import pydantic
import pytest
from typing_extensions import TypeAliasType, TypedDict

from remit import Agent, tool
from remit.core.schemas.libraries import Adapted
from remit.core.schemas.rereading import Rereading
from remit.testing import ScriptedProvider, call
from tests.core.schemas.test_unions import answer, argument, both

T = TypeVar("T")
LEAF = {"op": "eq", "field": "size", "value": 1}
TOO_DEEP = "too deep for its size: flatten it"


class Leaf(pydantic.BaseModel):
    op: Literal["eq"]
    field: str
    value: Any


def expression(holder=lambda it: list[it], ops=("and", "or"), note=None, base=None):
    """Return the last operator's model. Its `args` hold a union of all of them and `Leaf`."""
    union = Union[(*(op.title() for op in ops), Leaf)]
    union = Annotated[union, note] if note else union
    models = {
        op.title(): pydantic.create_model(
            op.title(), __base__=base, op=Literal[op], args=holder(union)
        )
        for op in ops
    }
    for one in models.values():
        one.model_rebuild(_types_namespace=models)
    return models[ops[-1].title()]


def nested(depth, around=lambda it: [it], inner=LEAF, key="args"):
    for _ in range(depth):
        inner = {"op": "or", key: around(inner)}
    return inner


def wide(depth, count, leaf=LEAF):
    return nested(depth - 1, inner={"op": "or", "args": [leaf] * count})


def reshaping(change):
    class Base(pydantic.BaseModel):
        reshape = pydantic.model_validator(mode="before")(change)

    return Base


@both
@pytest.mark.parametrize("note", [None, pydantic.Field(union_mode="left_to_right")])
@pytest.mark.parametrize(
    ("holder", "around"),
    [
        (lambda it: it, lambda it: it),
        (lambda it: list[it] | None, lambda it: [it]),
        (lambda it: Sequence[it], lambda it: [it]),
        (lambda it: dict[str, it], lambda it: {"a": it}),
        (lambda it: tuple[int, it], lambda it: [1, it]),
        (lambda it: tuple[it, ...], lambda it: [LEAF, it]),
    ],
)
def test_a_value_that_would_be_read_too_often_is_refused(parse, note, holder, around):
    kind = expression(holder, note=note)
    assert parse(kind, nested(6, around)).op == "or"
    with pytest.raises(ValueError, match=TOO_DEEP):
        parse(kind, nested(16, around))


class AllOf(TypedDict):
    op: Literal["and"]
    args: "list[AllOf | AnyOf | Leaf]"


class AnyOf(TypedDict):
    op: Literal["or"]
    args: "list[AllOf | AnyOf | Leaf]"


Aliased = TypeAliasType("Aliased", "Both | Either | Leaf")


@pydantic.dataclasses.dataclass
class Both:
    op: Literal["and"]
    args: list[Aliased]


@pydantic.dataclasses.dataclass
class Either:
    op: Literal["or"]
    parts: list[Aliased] = pydantic.Field(alias="args")


class Every(pydantic.BaseModel, Generic[T]):
    op: Literal["and"]
    args: "list[Every[T] | Some[T] | T]"


class Some(pydantic.BaseModel, Generic[T]):
    op: Literal["or"]
    args: "list[Every[T] | Some[T] | T]"


class Routed(pydantic.BaseModel):
    op: Literal["and"]
    first: "Routed | Listed | Leaf" = pydantic.Field(validation_alias=pydantic.AliasPath("args", 0))


class Listed(pydantic.BaseModel):
    op: Literal["or"]
    args: "list[Routed | Listed | Leaf]"


for one in (Every, Some, Routed):
    one.model_rebuild()


@pytest.mark.parametrize("kind", [AllOf | AnyOf, Aliased, Some[Leaf], Listed])
def test_the_limit_holds_however_the_union_is_declared(kind):
    assert len(answer(dict[str, kind], {"a": nested(5)})) == 1
    with pytest.raises(ValueError, match=TOO_DEEP):
        answer(dict[str, kind], {"a": nested(16)})


Tree = TypeAliasType("Tree", "list[Tree] | tuple[Tree, ...] | Leaf")


def test_a_union_of_arrays_is_limited_too():
    assert answer(Tree, [[[]]]) == [[[]]]
    with pytest.raises(ValueError, match=TOO_DEEP):
        answer(Tree, json.loads("[" * 20 + "]" * 20))


@pytest.mark.parametrize(
    ("ops", "depth", "count"),
    [(("and", "or"), 6, 100), (("and", "or"), 10, 1), (("and", "not", "or"), 5, 95)],
)
@pytest.mark.parametrize("base", [None, reshaping(lambda data: data)])
def test_an_ordinary_filter_passes(ops, depth, count, base):
    data = wide(depth, count)
    [union] = get_args(expression(ops=ops, base=base).model_fields["args"].annotation)
    assert argument(union, data).model_dump() == data


@pytest.mark.parametrize(
    "data",
    [
        wide(8, 400),
        nested(1, lambda it: [it] * 100, nested(8)),
        wide(9, 1, LEAF | {"value": [0] * 2000}),
        wide(9, 1, LEAF | {"value": {"in": [[0]] * 2000}}),
        wide(9, 1, LEAF | {"field": "x" * 500_000}),
        wide(8, 400, 0),
        wide(15, 1, {"op": "faulty"}),
    ],
)
def test_width_and_bulk_count_as_well_as_depth(data):
    with pytest.raises(ValueError, match=TOO_DEEP):
        argument(expression(), data)


def test_what_a_validator_may_move_into_a_union_counts():
    def from_list(data):
        return {"op": data[0], "args": data[1:]} if type(data) is list else data

    def listed(depth):
        return ["or", listed(depth - 1)] if depth else LEAF

    kind = expression(base=reshaping(from_list))
    assert answer(kind, listed(5)).model_dump() == nested(5)
    with pytest.raises(ValueError, match=TOO_DEEP):
        answer(kind, listed(16))


Json = TypeAliasType("Json", "dict[str, Json] | list[Json] | Leaf")
TAGGED = pydantic.Field(discriminator="op")


@pytest.mark.parametrize(
    "kind",
    [expression(note=TAGGED), expression(ops=("or",)), Json, pydantic.JsonValue, Leaf | list[Leaf]],
)
def test_a_type_whose_work_cannot_multiply_is_not_checked(kind):
    assert not Rereading(Adapted(kind)).rivals


class Not(pydantic.BaseModel):
    op: Literal["not"]
    arg: "Not | OneOf | Leaf"


class OneOf(pydantic.BaseModel):
    op: Literal["or"]
    args: "list[Not | OneOf | Leaf]"


def test_members_that_recurse_through_different_keys_are_not_limited():
    assert answer(OneOf, wide(30, 100)).model_dump() == wide(30, 100)


def test_the_rest_of_a_value_is_not_limited_with_its_union():
    kind = tuple[expression(), expression(note=TAGGED), list[list[int] | tuple[int, ...]]]
    _, tagged, rows = answer(kind, [nested(3), nested(30), [[0] * 400_000]])
    assert (tagged.model_dump(), len(rows[0])) == (nested(30), 400_000)


def test_a_deep_fault_under_a_discriminator_and_a_before_validator_is_found():
    kind = expression(note=TAGGED, base=reshaping(lambda data: data))
    assert answer(kind, nested(30)).model_dump() == nested(30)
    with pytest.raises(ValueError, match=r"at `\$.args.0`; Input should be a valid string"):
        answer(kind, nested(30, inner=LEAF | {"field": 1}))


async def test_the_model_is_told_to_flatten_before_any_validator_runs():
    seen = []
    kind = expression(base=reshaping(lambda data: seen.append(data) or data))

    @tool(effect="read")
    def search(where: kind) -> int:
        """Search."""
        return 0

    model = ScriptedProvider([call("search", where=nested(16)), "I cannot."])
    run = await Agent("finder", model=model, tools=[search]).run("Find it.")
    assert TOO_DEEP in run.requests[0].reason
    assert (run.status, seen) == ("completed", [])
