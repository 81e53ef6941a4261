"""Where prices come from."""

from remit.rates.card import RateCard

__all__ = ["RateCard"]
