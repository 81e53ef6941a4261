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


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (card({"source": " "}), r"\$\.source"),
        (card({"as_of": "2026-8-24"}), r"\$\.as_of"),
        (card({"as_of": "2026-02-30"}), r"\$\.as_of"),
        (card({"currency": "EUR"}), "currency"),
        (card(input_usd=1), 'model "m".*input_usd'),
        (card({"asof": "2026-08-24"}), 'did you mean "as_of"'),
        (card(output_usd_per_mtoken=1), 'did you mean "output_usd_per_mtok"'),
        (card(tiers=[RATES | {"above_tokens": 5}]), 'did you mean "above_input_tokens"'),
        (card(input_usd_per_mtok=-1), "0 or more"),
        (card(input_usd_per_mtok=0.0000001), "six decimal places"),
        (card(input_usd_per_mtok="1e-99999999"), "six decimal places"),
        (card(input_usd_per_mtok="1.00000000000000000000000000000001"), "six decimal places"),
        (card(input_usd_per_mtok="NaN"), "0 or more"),
        (card(input_usd_per_mtok="1,25"), "input_usd_per_mtok"),
        (card(input_usd_per_mtok=True), "input_usd_per_mtok"),
        (card(tiers=[RATES | {"above_input_tokens": 5}] * 2), "two tiers"),
    ],
)
def test_a_card_with_any_fault_is_refused_whole(bad, message):
    with pytest.raises(UsageError, match=message) as refusal:
        RateCard(bad)
    assert len(str(refusal.value)) < 300


def test_a_file_loads_as_people_save_it(tmp_path):
    text = json.dumps(card(output_usd_per_mtok="10.00"), indent=2).replace("\n", "\r\n")
    (path := tmp_path / "rates.json").write_bytes(f"\ufeff\r\n{text}\r\n".encode())
    loaded = RateCard.load(path)
    assert (loaded.price("m"), loaded.as_of) == (RateCard(card()).price("m"), date(2026, 8, 24))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "cannot read"),
        (b"{\n,", "line 2"),
        (json.dumps(card()).replace("other", "m").encode(), '"m" appears twice'),
        (json.dumps(card()).encode("utf-16"), "UTF-8"),
        (b" " * (8 * 2**20 + 1), "over the limit"),
    ],
    ids=["missing", "malformed", "duplicate", "utf-16", "huge"],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, data, message):
    if data:
        (tmp_path / "rates.json").write_bytes(data)
    with pytest.raises(UsageError, match=rf"rates\.json: .*{message}"):
        RateCard.load(tmp_path / "rates.json")


@given(st.integers(0, 10**15 - 1))
def test_a_rate_is_exact_as_a_number_and_as_text(pico):
    rate = Decimal(pico).scaleb(-6)
    for spelling in (str(rate), float(rate)):
        assert RateCard(card(input_usd_per_mtok=spelling)).price("m").tiers[0].input == pico
