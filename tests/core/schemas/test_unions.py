"""Unions, paths and validators, as arguments and as answers."""

import gc
import json
from collections import OrderedDict, deque
from dataclasses import dataclass, field, make_dataclass
from datetime import date, datetime
from decimal import Decimal
from ipaddress import IPv4Address
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar

import jsonschema_rs
import pydantic
import pytest
import typing_extensions
from msgspec import Meta, Struct
from pydantic.alias_generators import to_camel
from pydantic_core import SchemaValidator

from remit import Agent, BlockingRuntime, Rule, Rulebook, Runtime, UsageError, tool
from remit.core.schemas.output import Output
from remit.ports import Action
from remit.testing import ScriptedProvider, call

T = TypeVar("T")


@dataclass
class Done:
    total: Annotated[int, Meta(ge=0)]


@dataclass
class Stuck:
    why: str = ""


class Pay(TypedDict):
    kind: Literal["pay"]
    amount: Annotated[int, Meta(le=100)]


class Note(TypedDict):
    kind: Literal["note"]
    amount: int
    file: "NotRequired[Path]"


@dataclass
class Job:
    """Some work."""

    folder: Path
    state: Done | Stuck | None = None
    tags: list[str] = field(default_factory=list)


@dataclass
class Box(Generic[T]):
    item: T


class Move(Struct, tag="move", rename="camel"):
    to_path: Path
    fee: Annotated[Decimal, pydantic.Field(gt=0)] | None = None


class Spot(NamedTuple):
    file: Path
    line: int = 1


@dataclass
class Add:
    left: "Add | Times | int"
    op: Literal["+"]


@dataclass
class Times:
    left: "Add | Times | int"
    op: Literal["*"]


@dataclass
class Price:
    amount: Decimal
    receipt: Path


def argument(kind, data):
    return Action.of("a", "A.", {"it": kind}).signature.parse(json.dumps({"it": data})).values["it"]


def answer(kind, data):
    return Output(kind).parse(json.dumps(data))


both = pytest.mark.parametrize("parse", [argument, answer])


@both
@pytest.mark.parametrize(
    ("kind", "data", "value"),
    [
        (Stuck | Done, {"total": 3}, Done(3)),
        (list[Done | Stuck], [{}, {"total": 3}], [Stuck(), Done(3)]),
        (Pay | Note, {"kind": "note", "amount": 500}, {"kind": "note", "amount": 500}),
        (Path, "a/b.txt", Path("a/b.txt")),
        (dict[Path, deque[int]], {"a": [1]}, {Path("a"): deque([1])}),
        (dict[int, IPv4Address], {"1": "192.0.2.1"}, {1: IPv4Address("192.0.2.1")}),
        (date | Literal["soon"], "2027-03-04", date(2027, 3, 4)),
        (list[int] | list[str], ["1"], ["1"]),
        (float | int | Path, 1, 1),
        (Job, {"folder": "a", "state": {"total": 1}}, Job(Path("a"), Done(1))),
        (Box[Path] | Box[int], {"item": 1}, Box(1)),
        (Move | Done, {"type": "move", "toPath": "a"}, Move(Path("a"))),
        (Spot, ["a"], Spot(Path("a"))),
    ],
)
def test_ordinary_types_parse_and_their_schemas_agree(parse, kind, data, value):
    parsed = parse(kind, data)
    assert (parsed, type(parsed)) == (value, type(value))
    assert jsonschema_rs.is_valid(Output(kind).shape.schema, data)


@both
@pytest.mark.parametrize(
    ("kind", "data", "why"),
    [
        (Done | Stuck, {"total": "3"}, r"Expected `int`, got `str` - at `\$.total`"),
        (Done | Stuck, {"total": -1}, ">= 0"),
        (Done | Stuck, {"total": 1, "why": ""}, "unknown key"),
        (Pay | Note, {"kind": "pay", "amount": 500}, "<= 100"),
        (list[Job], [{"folder": "a", "state": {"total": 1.5}}], r"state.total`"),
        (Move, {"type": "move", "toPath": "a", "fee": "-1"}, "a value > 0"),
        (Price, {"receipt": "a", "amount": "NaN"}, "not a usable number"),
        (Price, {"receipt": "a", "amount": 1, "amuont": 1}, "did you mean"),
        (Price, {"amount": 1}, "missing required field `receipt`"),
        (Path, 3, "Expected `str`"),
        (Annotated[list[Path], Meta(max_length=1)], ["a", "b"], "length <= 1"),
        (dict[Path, int], {"a": 1, "./a": 2}, "mean the same"),
        (Move, {"type": "copy", "toPath": "a"}, "to be 'move'"),
        (Spot, ["a", 1, 2], "at most 2"),
    ],
)
def test_they_are_as_strict_as_any_other(parse, kind, data, why):
    with pytest.raises(ValueError, match=why):
        parse(kind, data)


def test_their_constraints_and_words_are_in_the_schema():
    schema = Output(Annotated[list[Pay | Note], Meta(max_length=2), "The steps."]).shape.schema
    assert (schema["maxItems"], schema["description"]) == (2, "The steps.")
    assert schema["$defs"]["Pay"]["properties"]["amount"]["maximum"] == 100
    assert schema["$defs"]["Note"]["required"] == ["kind", "amount"]


def test_a_decimal_keeps_every_digit():
    text = '{"amount": 0.10000000000000000001, "receipt": "a"}'
    assert Output(Price).parse(text).amount == Decimal("0.10000000000000000001")


def test_one_class_can_be_in_a_union_and_beside_it():
    action = Action.of("a", "A.", {"one": Done, "either": Done | Stuck})
    assert set(action.schema["$defs"]) == {"Done", "Stuck"}


@pytest.mark.parametrize(
    ("kind", "why"),
    [
        (Stuck | make_dataclass("Lost", [("why", str, "")]), "cannot tell Stuck from Lost"),
        (Annotated[str, Meta(ge=1)], "cannot be asked of str"),
        (make_dataclass("Vague", [("file", Path), ("other", "Nowhere")]), "Nowhere"),
    ],
)
def test_a_type_that_could_only_be_guessed_at_is_refused(kind, why):
    with pytest.raises(UsageError, match=why):
        Output(kind)


def test_a_recursive_union_is_parsed_once_at_each_level():
    data = 1
    for _ in range(60):
        data = {"left": data, "op": "*"}
    assert type(answer(Add | Times, data).left) is Times


def test_the_tool_gets_what_the_approver_saw_after_a_resume(tmp_path):
    got = []

    @tool
    def report(state: Done | Stuck, file: Path) -> None:
        """Report."""
        got.append((state, file))

    model = ScriptedProvider([call("report", state={}, file="a//b"), "Done."])
    rules = Rulebook({"report": Rule(needs="reports")})
    agent = Agent("a", model=model, tools=[report], rules=rules)
    with BlockingRuntime(Runtime(tmp_path / "journal.db")) as runtime:
        run = runtime.run(agent, "Go.")
        runtime.approve(run.pending[0].id, by="owner")
    with BlockingRuntime(Runtime(tmp_path / "journal.db")) as runtime:
        runtime.resume(agent, run.run_id)
    assert run.pending[0].arguments == {"state": {"why": ""}, "file": "a/b"}
    assert got == [(Stuck(), Path("a/b"))]


class Flight(pydantic.BaseModel):
    price: int

    @pydantic.field_validator("price")
    @classmethod
    def fair(cls, price):
        assert price != 13, "unlucky"
        return price


class NoFlight(pydantic.BaseModel):
    pass


class Trip(pydantic.BaseModel):
    legs: list[Flight | NoFlight] = pydantic.Field(alias="Legs")


@both
@pytest.mark.parametrize(("price", "why"), [("350", "valid integer"), (13, "unlucky")])
@pytest.mark.parametrize(
    ("kind", "around"),
    [
        (Flight | NoFlight, lambda one: one),
        (NoFlight | Flight | None, lambda one: one),
        (Trip, lambda one: {"Legs": [{}, one]}),
        (list[Flight] | list[NoFlight], lambda one: [one]),
        (dict[str, Annotated[Flight | NoFlight, "A leg."]], lambda one: {"out": one}),
        (pydantic.RootModel[Flight | NoFlight], lambda one: one),
        (Box[Flight | NoFlight], lambda one: {"item": one}),
        (Box[Flight] | Box[NoFlight], lambda one: {"item": one}),
        (Trip | Stuck, lambda one: {"Legs": [one]}),
    ],
)
def test_a_faulty_member_never_becomes_an_emptier_one(parse, kind, around, price, why):
    assert "price=350" in repr(parse(kind, around({"price": 350})))
    with pytest.raises(ValueError, match=f"{why}|unknown key"):
        parse(kind, around({"price": price}))


def test_the_model_is_told_the_fault_of_the_member_that_it_meant():
    with pytest.raises(ValueError, match=r"as Flight, .*valid integer - at `\$.price`"):
        answer(Flight | NoFlight, {"price": "about 350"})


@dataclass
class Seat:
    row: int


class Loud(pydantic.BaseModel, alias_generator=str.upper):
    seat: Seat | Stuck


def test_a_member_is_judged_with_the_aliases_that_its_holder_gives_it():
    assert answer(Loud, {"SEAT": {"ROW": 1}}).seat == Seat(1)
    with pytest.raises(ValueError, match="valid integer"):
        answer(Loud, {"SEAT": {"ROW": "1"}})


LOUD = pydantic.ConfigDict(alias_generator=str.upper)


def model(kind, **config):
    return pydantic.create_model("Holder", __config__=config, it=(kind, ...))


@dataclass
class Leg:
    leg: Flight | NoFlight


class LegDict(typing_extensions.TypedDict):
    leg: Flight | NoFlight


class LegTuple(NamedTuple):
    leg: Flight | NoFlight


@pydantic.with_config(LOUD)
@dataclass
class LoudLeg:
    leg: Flight | NoFlight


@dataclass
class LoudLegsHeir(LoudLeg):
    pass


@pydantic.with_config(LOUD)
class LoudDict(typing_extensions.TypedDict):
    seat: Seat | Stuck


class LoudDictsHeir(LoudDict):
    pass


@pydantic.dataclasses.dataclass(config=LOUD)
class LoudTicket:
    seat: Seat | Stuck | None = None
    inner: Leg | None = None


@pydantic.dataclasses.dataclass
class QuietTicket:
    seat: Seat | Stuck


@dataclass
class Renamed:
    leg: Annotated[Flight | NoFlight, pydantic.Field(alias="Leg")]


@dataclass
class Legs(Generic[T]):
    legs: list[T] | list[NoFlight]


class Open(pydantic.BaseModel, extra="allow", validate_by_name=True):
    leg: Flight | NoFlight = pydantic.Field(
        validation_alias=pydantic.AliasChoices("Leg", pydantic.AliasPath("legs", 0))
    )


class Extras(pydantic.BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, Flight | NoFlight]


class Awkward(pydantic.BaseModel):
    serialization: Flight | NoFlight


def with_local_names():
    class Local(Flight):
        pass

    @dataclass
    class Inner:
        leg: "Local | NoFlight"

    class Outer(pydantic.BaseModel):
        inner: Inner

    return Outer


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (model(Leg, **LOUD), '{"IT": {"LEG": {"price": %s}}}'),
        (model(LegDict, **LOUD), '{"IT": {"LEG": {"price": %s}}}'),
        (model(LegTuple, **LOUD), '{"IT": [{"price": %s}]}'),
        (model(Box[Leg], **LOUD), '{"IT": {"ITEM": {"LEG": {"price": %s}}}}'),
        (model(Leg | Stuck, **LOUD), '{"IT": {"LEG": {"price": %s}}}'),
        (model(QuietTicket, **LOUD), '{"IT": {"seat": {"row": %s}}}'),
        (LoudLeg, '{"LEG": {"price": %s}}'),
        (LoudLegsHeir, '{"LEG": {"price": %s}}'),
        (LoudDict, '{"SEAT": {"ROW": %s}}'),
        (LoudDictsHeir, '{"SEAT": {"ROW": %s}}'),
        (LoudTicket, '{"SEAT": {"ROW": %s}}'),
        (LoudTicket, '{"INNER": {"LEG": {"price": %s}}}'),
        (Renamed, '{"Leg": {"price": %s}}'),
        (Legs[Flight], '{"legs": [{"price": %s}]}'),
        (model(TypeVar("Either", Flight, NoFlight)), '{"it": {"price": %s}}'),
        (Open, '{"leg": {"price": %s}}'),
        (Open, '{"legs": [{"price": %s}]}'),
        (Extras, '{"out": {"price": %s}}'),
        (Awkward, '{"serialization": {"price": %s}}'),
        (with_local_names(), '{"inner": {"leg": {"price": %s}}}'),
        (OrderedDict[str, tuple[int, Flight | NoFlight]], '{"out": [1, {"price": %s}]}'),
    ],
)
async def test_a_faulty_member_is_refused_wherever_its_union_is(kind, text):
    got = []

    @tool(effect="read")
    def book(it: kind) -> None:
        """Book."""
        got.append(repr(it))

    script = [call("book", it=json.loads(text % number)) for number in ('"350"', "350")]
    agent = Agent("a", model=ScriptedProvider([*script, "Done."]), tools=[book])
    await Runtime().run(agent, "Go.")
    assert len(got) == 1 and "=350" in got[0]
    with pytest.raises(ValueError, match="valid integer"):
        answer(kind, json.loads(text % '"350"'))


@pytest.mark.parametrize(
    "kind",
    [
        Annotated[NoFlight | Flight, pydantic.Field(union_mode="left_to_right")],
        NoFlight | dict[str, int],
        NoFlight | Any,
        NoFlight | pydantic.create_model("Anything", __config__={"extra": "allow"}),
    ],
)
def test_a_union_drops_no_key_that_another_member_has_a_place_for(kind):
    with pytest.raises(ValueError, match='unknown key "price"'):
        answer(kind, {"price": 350})


def test_a_union_keeps_every_key_when_its_fuller_member_is_first():
    assert answer(dict[str, int] | NoFlight, {"price": 350}) == {"price": 350}


def test_a_member_that_the_schema_hides_takes_no_faulty_value():
    with pytest.raises(ValueError, match="as Flight"):
        answer(model(Flight | pydantic.json_schema.SkipJsonSchema[NoFlight]), {"it": {"price": ""}})


def test_a_class_that_two_models_give_different_aliases_is_refused():
    def both_holding(kind):
        quiet = pydantic.create_model("Quiet", it=(kind, ...))
        return tuple[model(kind, **LOUD), quiet]

    for kind in (Stuck, LegDict):
        with pytest.raises(UsageError, match=f"{kind.__name__} takes different aliases"):
            Output(both_holding(kind))
    leg = {"LEG": {"price": 1}}
    loud, quiet = argument(both_holding(LoudLeg), [{"IT": leg}, {"it": leg}])
    assert loud.it == quiet.it == LoudLeg(Flight(price=1))


def test_a_class_whose_aliases_are_its_own_names_can_be_in_any_model():
    class Point(typing_extensions.TypedDict):
        x: int

    kind = tuple[model(Point, alias_generator=to_camel), pydantic.create_model("Plain", it=Point)]
    assert [one.it for one in argument(kind, [{"it": {"x": 1}}] * 2)] == [{"x": 1}] * 2


class Plus(pydantic.BaseModel):
    op: Literal["+"]
    left: "Annotated[Plus | Minus, pydantic.Field(discriminator='op')] | None"


class Minus(Plus):
    op: Literal["-"]


def test_a_deep_tree_of_models_is_checked_without_trying_every_path():
    good, bad = {"op": "-", "left": None}, {"op": "-", "left": None, "right": 1}
    for _ in range(50):
        good, bad = {"op": "-", "left": good}, {"op": "-", "left": bad}
    assert answer(Minus, good).model_dump() == good
    with pytest.raises(ValueError, match='unknown key "right"'):
        answer(Minus, bad)


def test_a_new_path_through_a_recursive_union_keeps_nothing():
    def validators_after(paths):
        for path in paths:
            data = None
            for op in (*path, "-"):
                data = {"op": op, "left": data}
            output.parse(json.dumps(data))
        gc.collect()
        return sum(type(one) is SchemaValidator for one in gc.get_objects())

    output = Output(Minus)
    assert validators_after(product("+-", repeat=2)) == validators_after(product("+-", repeat=5))


@pytest.mark.parametrize(("depth", "tail_recurses"), [(5, True), (10, True), (60, False)])
def test_a_deep_fault_is_told_once_and_found_in_quadratic_work(depth, tail_recurses):
    visits = []

    class Link(pydantic.BaseModel):
        # From left to right, pydantic itself visits each link once.
        next: "Link | Tail | NoFlight" = pydantic.Field(union_mode="left_to_right")
        size: int = 0

        def model_post_init(self, _):
            visits.append(None)
            if len(visits) > (depth + 4) ** 2:
                pytest.fail("too much work")  # Pydantic would catch a failed assertion.

    class Tail(pydantic.BaseModel):
        next: (
            Link if tail_recurses else Stuck
        ) | NoFlight = pydantic.Field(union_mode="left_to_right")

    Link.model_rebuild()
    data = {"next": {}, "size": "big"}
    for _ in range(depth):
        data = {"next": data}
    with pytest.raises(ValueError) as refused:
        answer(Link, data)
    assert str(refused.value).count("In `") == 1
    assert f"In `${'.next' * depth}`: as Link, Input should be a valid integer" in str(
        refused.value
    )


def test_a_fault_in_an_inner_union_still_names_the_outer_member_that_was_meant():
    with pytest.raises(ValueError, match=r'In `\$.item`: .*unknown key "price".*valid integer'):
        answer(Box[NoFlight | Stuck] | Box[Flight], {"item": {"price": "350"}})


def test_a_member_may_not_coerce_what_the_schema_offers_for_its_rival():
    class Quote(pydantic.BaseModel):
        price: str

    first = Annotated[Flight | Quote, pydantic.Field(union_mode="left_to_right")]
    with pytest.raises(ValueError, match="valid integer"):
        argument(tuple[Booking, first], [{"day": "2027-03-04"}, {"price": "350"}])


def test_a_field_that_the_schema_hides_is_not_set_through_a_rival():
    class Staff(pydantic.BaseModel):
        price: pydantic.json_schema.SkipJsonSchema[int] = 0

    with pytest.raises(ValueError, match='unknown key "price"'):
        answer(Staff | Flight, {"price": 350})


class Booking(pydantic.BaseModel):
    day: date
    at: datetime | None = None
    fare: Decimal = Decimal(0)
    seats: tuple[int, ...] = ()
    paid: bool = False

    @pydantic.model_validator(mode="before")
    @classmethod
    def untouched(cls, data):
        return data


@both
@pytest.mark.parametrize("kind", [Booking, Booking | NoFlight])
def test_a_before_validator_leaves_every_type_sendable(parse, kind):
    data = {"day": "2027-03-04", "at": "2027-03-04T05:06:07", "fare": "9.50", "seats": [1]}
    assert parse(kind, data) == Booking.model_validate(data)


@pytest.mark.parametrize("kind", [Booking, Booking | NoFlight])
@pytest.mark.parametrize(
    "change", [{"seats": ["1"]}, {"paid": "yes"}, {"paid": 1}, {"at": "2027-03-04"}, {"day": 0}]
)
def test_a_before_validator_lets_nothing_be_coerced(kind, change):
    with pytest.raises(ValueError, match=next(iter(change))):
        argument(kind, {"day": "2027-03-04"} | change)


def test_a_before_validator_may_still_take_what_the_schema_does_not_offer():
    cents = Annotated[int, pydantic.BeforeValidator(lambda text: int(text.strip("$")) * 100)]
    assert argument(cents, "$5") == 500


@pytest.mark.parametrize(
    "kind",
    [
        pydantic.Json,
        pydantic.Json[Flight],
        pydantic.Json[Flight | NoFlight],
        list[pydantic.Json[int]] | None,
        model(pydantic.Json[Flight]),
        Box[pydantic.Json[Seat]],
        pydantic.create_model("Named", default=(pydantic.Json[Flight], None)),
    ],
)
def test_json_inside_a_string_is_refused_with_what_to_write_instead(kind):
    def book(it: kind) -> None:
        """Book."""

    for build in (lambda: tool(book), lambda: Output(kind)):
        with pytest.raises(UsageError, match=r"write X in place of pydantic.Json\[X\]"):
            build()


def test_a_default_or_an_example_is_not_taken_for_json_inside_a_string():
    class Export(pydantic.BaseModel):
        form: pydantic.JsonValue = pydantic.Field({"type": "json"}, examples=[{"type": "json"}])

    assert argument(Export, {}).form == {"type": "json"}
    assert argument(Export, {"form": {"a": [1]}}).form == {"a": [1]}


def in_euros(value, info):
    assert (info.field_name, [*info.data]) == ("leg", ["currency"])
    assert info.data["currency"] == "EUR", "only euros"
    return value


Currency = Annotated[str, pydantic.AfterValidator(str.upper)]
InEuros = Annotated[Flight, pydantic.AfterValidator(in_euros)]
FirstInEuros = Annotated[Flight, pydantic.BeforeValidator(in_euros)]
WrappedInEuros = Annotated[
    Flight, pydantic.WrapValidator(lambda value, inner, info: inner(in_euros(value, info)))
]


def fare(leg):
    return pydantic.create_model("Fare", currency=(Currency, ...), leg=(leg, ...), note=(str, ""))


@dataclass
class FareClass:
    currency: Currency
    leg: InEuros | NoFlight


class FareDict(typing_extensions.TypedDict):
    currency: Currency
    leg: InEuros | NoFlight


class CheckedAfter(Flight):
    @pydantic.model_validator(mode="after")
    def check(self, info):
        return in_euros(self, info)


class TidiedFare(pydantic.BaseModel):
    currency: str
    leg: InEuros | NoFlight

    @pydantic.model_validator(mode="before")
    @classmethod
    def tidy(cls, data):
        return data | {"currency": data["currency"].upper()}


@pytest.mark.parametrize(
    ("kind", "around"),
    [
        (fare(InEuros | NoFlight), "%s"),
        (fare(NoFlight | FirstInEuros | None), "%s"),
        (fare(WrappedInEuros | NoFlight), "%s"),
        (fare(typing_extensions.TypeAliasType("Either", InEuros | NoFlight)), "%s"),
        (fare(list[InEuros | NoFlight]), "[{}, %s]"),
        (fare(list[InEuros | NoFlight] | list[Stuck]), "[%s]"),
        (fare(InEuros | NoFlight) | Stuck, "%s"),
        (fare(CheckedAfter | NoFlight), "%s"),
        (FareClass, "%s"),
        (FareDict, "%s"),
        (TidiedFare, "%s"),
    ],
)
async def test_a_members_validator_reads_the_fields_before_its_union(kind, around):
    got = []

    @tool(effect="read")
    def book(it: kind) -> None:
        """Book."""
        got.append(repr(it))

    legs = [("eur", '{"price": 350}'), ("usd", '{"price": 350}'), ("eur", '{"price": "350"}')]
    script = [
        call("book", it={"currency": currency, "leg": json.loads(around % leg)})
        for currency, leg in legs
    ]
    agent = Agent("a", model=ScriptedProvider([*script, "Done."]), tools=[book])
    run = await Runtime().run(agent, "Go.")
    assert len(got) == 1 and "(price=350)" in got[0]
    assert "only euros" in run.requests[1].reason
    assert "valid integer" in run.requests[2].reason


@both
def test_each_record_gives_a_members_validator_its_own_fields(parse):
    class Fare(pydantic.BaseModel, alias_generator=str.upper):
        currency: str = "EUR"
        leg: InEuros | NoFlight

    euros, dollars = {"LEG": {"price": 1}}, {"CURRENCY": "USD", "LEG": {}}
    legs = [one.leg for one in parse(list[Fare], [euros, dollars, euros])]
    assert legs == [Flight(price=1), NoFlight(), Flight(price=1)]
    with pytest.raises(ValueError, match=r"In `\$.1.LEG`: as Flight, .*only euros"):
        parse(list[Fare], [euros, dollars | euros, euros])


@both
@pytest.mark.parametrize(
    "fits",
    [
        lambda earlier: earlier["currency"] == "EUR",
        lambda earlier: bool(earlier) and earlier["currency"] == "EUR",
        lambda earlier: not earlier or earlier["currency"] == "EUR",
    ],
)
def test_a_members_own_before_validator_reads_the_fields_before_its_union(parse, fits):
    class CheckedBefore(Flight):
        @pydantic.model_validator(mode="before")
        @classmethod
        def check(cls, data, info):
            assert fits(info.data), "only euros"
            return data

    kind = fare(CheckedBefore | NoFlight)
    assert parse(kind, {"currency": "eur", "leg": {"price": 1}}).leg.price == 1
    with pytest.raises(ValueError, match=r"(?s)as CheckedBefore, .*only euros.* - at `\$`"):
        parse(kind, {"currency": "usd", "leg": {"price": 1}})


@both
def test_a_member_that_reads_earlier_fields_is_still_parsed_as_strict_json(parse):
    class Dated(pydantic.BaseModel):
        day: date
        seats: tuple[int, ...]

    kind = fare(Annotated[Dated, pydantic.AfterValidator(in_euros)] | NoFlight)
    leg = {"day": "2027-03-04", "seats": [1]}
    assert parse(kind, {"currency": "eur", "leg": leg}).leg.day == date(2027, 3, 4)
    with pytest.raises(ValueError, match=r"valid integer - at `\$.seats.0`"):
        parse(kind, {"currency": "eur", "leg": leg | {"seats": ["1"]}})
