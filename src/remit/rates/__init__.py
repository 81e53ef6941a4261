"""Where prices come from."""

from remit.rates.card import RateCard
from remit.rates.genai import GenaiPrices

__all__ = ["GenaiPrices", "RateCard"]
