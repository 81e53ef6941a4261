import json
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from remit import RateCard, UsageError
from remit.ports import Tokens

RATES = {"input_usd_per_mtok": 1.25, "cached_input_usd_per_mtok": 0.125, "output_usd_per_mtok": 10}


def card(top=(), **rates):
    models = {"m": RATES | rates, "other": RATES}
    return {"source": "made up", "as_of": "2026-08-24", "models": models} | dict(top)


@pytest.mark.parametrize(
    ("tokens", "cost"),
    [
        (Tokens(100, 10, 40), 180),
        (Tokens(1_000_000, 0, 800_000), 350_000),
        (Tokens(10, 0, 99), 12),
        (Tokens(0, 0, 0), 0),
        (Tokens(2, 0, 0), 3),
        (Tokens(3, 0, 3), 0),
        (Tokens(4, 0, 4), 1),
        (Tokens(100, 10), 225),
        (Tokens(100, 10, 40, 20), None),
    ],
)
def test_a_call_is_rounded_once_half_up(tokens, cost):
    assert RateCard(card()).price("m").cost(tokens) == cost


def test_cache_writes_have_their_own_rate():
    price = RateCard(card(cache_write_usd_per_mtok=1.5)).price("m")
    assert price.cost(Tokens(100, 10, 40, 20)) == 185


def test_a_tier_prices_the_whole_call():
    tiers = [RATES | {"above_input_tokens": n, "input_usd_per_mtok": n} for n in (200, 100)]
    price = RateCard(card(tiers=tiers)).price("m")
    assert [price.cost(Tokens(n, 0)) for n in (100, 101, 201)] == [125, 10_100, 40_200]


def test_only_the_exact_name_is_priced():
    assert RateCard(card()).price("m-preview") is None


TIER = RATES | {"above_input_tokens": 5}


@pytest.mark.parametrize(
    ("bad", "on_the_line", "message"),
    [
        (card({"source": " "}), '"source"', '"source" must be text'),
        (card({"as_of": "2026-8-24"}), '"as_of"', '"as_of" must be a date'),
        (card({"as_of": "2026-02-30"}), '"as_of"', '"as_of" must be a date'),
        (card({"currency": "EUR"}), '"currency"', "choose from source, as_of, models"),
        (card({"asof": "2026-08-24"}), '"asof"', 'did you mean "as_of"'),
        (card({"models": [RATES]}), '"models"', '"models" must be a mapping'),
        (card({"models": {"a": RATES, "b": 3}}), '"b"', "must be a mapping"),
        (card({"models": {"a": RATES, 'b{,"': {}}}), '"b{', '"input_usd_per_mtok" is missing'),
        (card(output_usd_per_mtoken=1), "mtoken", 'did you mean "output_usd_per_mtok"'),
        (card(input_usd_per_mtok=-1), "-1", "0 or more"),
        (card(input_usd_per_mtok=0.0000001), "1e-07", "six decimal places"),
        (card(input_usd_per_mtok="1e-99999999"), "1e-9", "six decimal places"),
        (card(input_usd_per_mtok=f"1.{'0' * 31}1"), "1.000", "six decimal places"),
        (card(input_usd_per_mtok="NaN"), "NaN", "0 or more"),
        (card(input_usd_per_mtok=float("inf")), "Infinity", "under a billion"),
        (card(input_usd_per_mtok="1,25"), "1,25", '"input_usd_per_mtok" must be a number'),
        (card(input_usd_per_mtok=True), "true", '"input_usd_per_mtok" must be a number'),
        (card(tiers=[TIER, RATES | {"above_tokens": 6}]), "above_tok", 'mean "above_input_tokens"'),
        (card(tiers=[TIER, TIER]), "above_input", "two tiers"),
        (card(tiers=[TIER, {}]), "{}", "is missing"),
        (card(tiers=[TIER, 7]), '"tiers"', "must be a mapping"),
    ],
)
def test_a_card_with_any_fault_is_refused_at_its_line(tmp_path, bad, on_the_line, message):
    with pytest.raises(UsageError, match=rf"^The rate card\[.{{,80}}\]: .{{,50}}{message}"):
        RateCard(bad)
    lines = ["/* Our prices,", 'in {"dollars": [] */', *json.dumps(bad, indent=1).split("\n")]
    line = max(number for number, text in enumerate(lines, 1) if on_the_line in text)
    (path := tmp_path / "rates.json").write_bytes("\r\n".join(lines).encode())
    with pytest.raises(UsageError, match=rf"rates\.json:{line}: .{{,50}}{message}"):
        RateCard.load(path)


def test_a_file_loads_as_people_save_it(tmp_path):
    text = json.dumps(card(output_usd_per_mtok="10.00"), indent=2).replace("\n", "\r\n")
    (path := tmp_path / "rates.json").write_bytes(f"\ufeff\r\n{text}\r\n".encode())
    loaded = RateCard.load(path)
    assert (loaded.price("m"), loaded.as_of) == (RateCard(card()).price("m"), date(2026, 8, 24))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, " cannot read"),
        (b"{\n,", "2: this is not JSON"),
        (b'{"models": {"m": {},\n"\\u006d": {}}}', r'2: duplicate key "m" \(first on line 1'),
        (b'{\n\n"source": "caf\xe9"}', "3: this is not UTF-8"),
        (b" " * (8 * 2**20 + 1), " the file is over the limit"),
        (b"[" * 10**6, " this is nested too deep"),
        (b'{"source": "s",\n"as_of": "\\ud800", "models": {}}', '2: "as_of" must be a date'),
    ],
    ids=["missing", "malformed", "duplicate", "latin-1", "huge", "deep", "surrogate"],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, data, message):
    if data:
        (tmp_path / "rates.json").write_bytes(data)
    with pytest.raises(UsageError, match=rf"rates\.json:{message}"):
        RateCard.load(tmp_path / "rates.json")


@given(st.integers(0, 10**15 - 1))
def test_a_rate_is_exact_as_a_number_and_as_text(pico):
    rate = Decimal(pico).scaleb(-6)
    for spelling in (str(rate), float(rate)):
        assert RateCard(card(input_usd_per_mtok=spelling)).price("m").tiers[0].input == pico


KEYS = st.sampled_from([*card(), *TIER, "tiers"]) | st.text('"\\{[,:\n', max_size=3)
DATA = st.recursive(KEYS | st.integers(), lambda x: st.lists(x) | st.dictionaries(KEYS, x))


@given(DATA)
def test_any_other_json_is_refused_at_a_line(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "any.json"
    for bad in (data, card({"models": {"m": data}}), card(tiers=[data])):
        path.write_text(json.dumps(bad, indent=1))
        with pytest.raises(UsageError, match=r"any\.json:\d+: (?!duplicate)"):
            RateCard.load(path)
