"""The range of a decimal, in each library and at any depth."""

from collections import deque
from collections.abc import Iterable
from dataclasses import InitVar, dataclass, make_dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import msgspec
import pydantic
import pytest
from pydantic_core import core_schema

from tests.core.schemas.test_unions import answer, argument, both

Lenient = Annotated[Decimal, pydantic.Field(allow_inf_nan=True)]
UNUSABLE = ["1e999999", "1e300", "-1e-300", "0e999999", "NaN", "Infinity", "-Infinity"]


def model(kind):
    return pydantic.create_model("Model", it=kind)


def pydantic_dataclass(kind):
    return pydantic.dataclasses.dataclass(make_dataclass("Data", [("it", kind)]))


def struct(kind):
    return msgspec.defstruct("Record", [("it", kind)])


def composed(kind):
    return msgspec.defstruct("Record", [("it", kind), ("file", Path | None, None)])


@both
@pytest.mark.parametrize("record", [model, pydantic_dataclass, struct, composed])
@pytest.mark.parametrize(
    ("kind", "around"),
    [
        (Lenient, lambda text: text),
        (list[tuple[int, Lenient | None]], lambda text: [[1, text]]),
        (frozenset[Lenient], lambda text: [text]),
        (deque[Lenient], lambda text: [text]),
        (Iterable[Lenient], lambda text: [text]),
        (dict[str, Lenient], lambda text: {"a": text}),
        (dict[Lenient, int], lambda text: {text: 1}),
    ],
)
def test_a_decimal_is_finite_and_in_range_wherever_it_is(parse, record, kind, around):
    kind = record(kind)
    for text in ("9.9e299", "-1e-299", "0"):
        assert parse(kind, {"it": around(text)}).it is not None
    for text in UNUSABLE:
        with pytest.raises(ValueError, match="not a usable number"):
            parse(kind, {"it": around(text)})


class Extras(pydantic.BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, Decimal]


class Money:
    def __init__(self, amount):
        self.amount = amount

    @classmethod
    def __get_pydantic_core_schema__(cls, *_):
        return core_schema.no_info_after_validator_function(cls, core_schema.decimal_schema())


class Rounded(pydantic.BaseModel):
    it: Decimal

    @pydantic.computed_field
    def cents(self) -> Decimal:
        return self.it.quantize(Decimal("0.01"))


@dataclass
class Kept:
    it: InitVar[Annotated[Decimal, pydantic.Field(gt=0)]]

    def __post_init__(self, it):
        self.amount = it


@both
@pytest.mark.parametrize(
    "kind",
    [
        model(Decimal),
        model(pydantic.condecimal(gt=0)),
        model(pydantic.Secret[Decimal]),
        model(pydantic.RootModel[Decimal]),
        model(Annotated[Decimal, pydantic.PlainValidator(Decimal)]),
        model(Money),
        Extras,
        Rounded,
        Kept,
    ],
)
def test_pydantic_hides_no_decimal_from_the_limit(parse, kind):
    assert parse(kind, {"it": "1.5"}) is not None
    with pytest.raises(ValueError, match=r"1E\+999999 is not a usable number"):
        parse(kind, {"it": "1e999999"})


@pytest.mark.parametrize("record", [model, struct, composed])
@pytest.mark.parametrize("text", ["NaN", "sNaN", "inf", "-Infinity"])
def test_a_plain_decimal_is_finite(record, text):
    with pytest.raises(ValueError, match=r"finite|usable"):
        argument(record(Decimal), {"it": text})


def test_the_hosts_own_default_may_be_infinite():
    kind = pydantic.create_model("Range", most=(Lenient, Decimal("Infinity")))
    assert argument(kind, {}).most == Decimal("Infinity")
    with pytest.raises(ValueError, match="not a usable number"):
        argument(kind, {"most": "Infinity"})


def test_an_answer_that_holds_itself_is_checked_once():
    class Loop(pydantic.BaseModel):
        it: Decimal
        peers: list[object] = []

        def model_post_init(self, _):
            self.peers.append(self)

    assert answer(Loop, {"it": "2"}).it == 2


@pytest.mark.parametrize("text", ["1e99999999999999999", "1e-99999999999999999", "100", "0.001"])
def test_digits_are_counted_without_spelling_them_out(text):
    kind = composed(Annotated[Decimal, pydantic.Field(max_digits=2)])
    for fits in ("0.000", "-10.0", "0.01", "1e1"):
        assert answer(kind, {"it": fits}).it == Decimal(fits)
    with pytest.raises(ValueError, match="2 digits at most"):
        answer(kind, {"it": text})
