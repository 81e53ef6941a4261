"""The port to prices."""

from typing import Protocol

from remit.core.pricing import Price


class Rates(Protocol):
    def price(self, model: str) -> Price | None:
        """What the model with exactly this name charges, or `None` if that is not known."""
