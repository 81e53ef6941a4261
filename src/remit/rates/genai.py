"""Prices from the list that ships inside the genai-prices package."""

import math
import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import lru_cache
from typing import Any

from remit.core.errors import UsageError, missing_extra, suggest
from remit.core.pricing import Price, Tier
from remit.ports.clock import Clock, SystemClock

_RELEASE = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8}|latest)$")
_RATES = ("input_mtok", "cache_read_mtok", "output_mtok", "cache_write_mtok")
_UNMETERED = (
    "requests_kcount",
    "output_reasoning_mtok",
    "output_citation_mtok",
    "output_image_mtok",
)
"""Charges on an ordinary call that token counts do not show. Such a model's cost is unknown."""


class GenaiPrices:
    """List prices for standard requests. It never uses the network.

    Making one loads the list, which takes about a second, so do that as the program starts.

    Args:
        provider: Who bills you, such as "openrouter" or "azure". The default is each model's maker.
        clock: Gives the day, for prices that change on a date.
    """

    def __init__(self, provider: str | None = None, *, clock: Clock | None = None) -> None:
        try:
            from genai_prices.data import providers
        except ImportError:
            raise missing_extra("prices", "GenaiPrices") from None
        known = {one.id: one for one in providers}
        if provider is not None and provider not in known:
            raise UsageError(
                f'genai-prices has no provider "{provider}"{suggest(provider, known)}.'
            )
        self._providers, self._provider = providers, known.get(provider or "")
        self._clock = clock or SystemClock()
        self._price_on = lru_cache(256)(self._look_up)

    def price(self, model: str) -> Price | None:
        return self._price_on(model.lower(), self._clock.now().astimezone(UTC).date())

    def _look_up(self, name: str, day: date) -> Price | None:
        makers = (p for p in self._providers if p.model_match and p.model_match.is_match(name))
        provider = self._provider or next(makers, None)
        model = provider.find_model(name, all_providers=self._providers) if provider else None
        if model is None:
            return None
        # The list matches by prefix, which would give a new model the price of an older namesake.
        spellings = {one.lower() for one in (model.id, *_spellings(model.match))}
        if spellings.isdisjoint((name, _RELEASE.sub("", name))):
            return None
        return _dearest([vars(model.get_prices(moment)) for moment in _changes(model, day)])


def _spellings(clause: Any) -> Iterator[str]:
    for kind, value in vars(clause).items():
        if kind == "or_":
            yield from (spelling for inner in value for spelling in _spellings(inner))
        elif kind in ("equals", "starts_with", "ends_with", "contains"):
            yield value


def _changes(model: Any, day: date) -> Iterator[datetime]:
    """Yield each moment of the day at which another price may begin."""
    midnight = time(tzinfo=UTC)
    times = [midnight]
    for terms in model.prices if isinstance(model.prices, list) else ():
        times += [getattr(terms.constraint, edge, midnight) for edge in ("start_time", "end_time")]
    return (datetime.combine(day, one) for one in set(times))


def _dearest(lists: list[dict[str, Any]]) -> Price | None:
    for prices in lists:
        lacking = prices.get("input_mtok") is None or prices.get("output_mtok") is None
        if lacking or any(prices.get(charge) for charge in _UNMETERED):
            return None
    rates = (prices.get(rate) for prices in lists for rate in _RATES)
    starts = {0, *(tier.start for rate in rates for tier in getattr(rate, "tiers", ()))}
    return Price(tuple(_tier(lists, above) for above in sorted(starts)))


def _tier(lists: list[dict[str, Any]], above: int) -> Tier:
    def highest(name: str, otherwise: str = "") -> int:
        rates = (
            prices.get(otherwise) if prices.get(name) is None else prices[name] for prices in lists
        )
        return max(_pico(rate, above) for rate in rates)

    writes = all(prices.get("cache_write_mtok") is not None for prices in lists)
    return Tier(
        highest("input_mtok"),
        highest("cache_read_mtok", otherwise="input_mtok"),
        highest("output_mtok"),
        highest("cache_write_mtok") if writes else None,
        above,
    )


def _pico(rate: Any, above: int) -> int:
    if hasattr(rate, "tiers"):
        rate = [rate.base, *(tier.price for tier in rate.tiers if tier.start <= above)][-1]
    return math.ceil(Decimal(rate) * 10**6)
