"""Prices from a JSON file."""

import os
import re
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta, Struct

from remit.core import values
from remit.core.errors import UsageError, suggest
from remit.core.pricing import Price, Tier

MAX_BYTES = 8 * 2**20
_Text = Annotated[str, Meta(pattern=r"\S")]


class _Rates(Struct, kw_only=True, forbid_unknown_fields=True):
    input_usd_per_mtok: Decimal
    cached_input_usd_per_mtok: Decimal
    output_usd_per_mtok: Decimal
    cache_write_usd_per_mtok: Decimal | None = None

    def tier(self, above: int = 0) -> Tier:
        written = self.cache_write_usd_per_mtok
        return Tier(
            _pico(self.input_usd_per_mtok),
            _pico(self.cached_input_usd_per_mtok),
            _pico(self.output_usd_per_mtok),
            None if written is None else _pico(written),
            above,
        )


class _Tier(_Rates, kw_only=True):
    above_input_tokens: Annotated[int, Meta(ge=1)]


class _Model(_Rates, kw_only=True):
    tiers: tuple[_Tier, ...] = ()

    def price(self) -> Price:
        higher = {tier.above_input_tokens: tier for tier in self.tiers}
        if len(higher) < len(self.tiers):
            raise ValueError("two tiers start at the same number of tokens")
        return Price((self.tier(), *(higher[above].tier(above) for above in sorted(higher))))


class _Card(Struct, forbid_unknown_fields=True):
    source: _Text
    as_of: date
    models: dict[_Text, Any]


def _pico(usd_per_mtok: Decimal) -> int:
    if not usd_per_mtok.is_finite() or not 0 <= usd_per_mtok < 10**9:
        raise ValueError(f"the rate {usd_per_mtok} must be 0 or more, and under a billion")
    if (rounded := round(usd_per_mtok, 6)) != usd_per_mtok:
        raise ValueError(f"the rate {usd_per_mtok} has more than six decimal places")
    return int(rounded * 10**6)


def _nearest(fault: str, keys: tuple[str, ...]) -> str:
    """Suggest one of `keys`, or of a tier's, if msgspec's complaint is of an unknown one."""
    if unknown := re.match(r"Object contains unknown field `(.*?)`( - at `\$\.tiers)?", fault):
        return suggest(unknown[1], _Tier.__struct_fields__ if unknown[2] else keys)
    return ""


class RateCard:
    """What models charge, as of one day. A card with any fault is refused whole."""

    def __init__(self, card: Mapping[str, Any], *, where: str = "The rate card") -> None:
        """Take a card in the shape of its JSON file."""
        place, keys = where, _Card.__struct_fields__
        try:
            parsed = msgspec.convert(card, _Card)
            self._prices: dict[str, Price] = {}
            for name, rates in parsed.models.items():
                place, keys = f'{where}, model "{name}"', _Model.__struct_fields__
                self._prices[name] = msgspec.convert(rates, _Model).price()
        except (ValueError, msgspec.ValidationError) as error:
            raise UsageError(f"{place}: {error}{_nearest(str(error), keys)}") from None
        self.source = parsed.source
        self.as_of = parsed.as_of

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            with Path(path).open("rb") as file:
                if len(stored := file.read(MAX_BYTES + 1)) > MAX_BYTES:
                    raise ValueError(f"it is over the limit of {MAX_BYTES} bytes")
            card = values.parse(values.without_comments(stored.decode("utf-8-sig")))
        except OSError as error:
            raise UsageError(f"{path}: cannot read the rate card: {error.strerror}") from None
        except ValueError as error:
            raise UsageError(f"{path}: a rate card must be JSON in UTF-8: {error}") from None
        return cls(card, where=str(path))

    def price(self, model: str) -> Price | None:
        return self._prices.get(model)
