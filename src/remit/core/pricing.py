"""The cost of tokens, in whole numbers."""

from msgspec import Struct
from msgspec.structs import replace

from remit.core.usage import Tokens

PICO_PER_MICRO = 10**6


class Tier(Struct, frozen=True):
    """Rates in pico-dollars a token, which is micro-dollars a million tokens."""

    input: int
    cached_input: int
    output: int
    cache_write: int | None = None
    above: int = 0
    """The tier prices a whole call whose input has more tokens than this."""


class Price(Struct, frozen=True):
    """What one model charges."""

    tiers: tuple[Tier, ...]
    """In rising order. The first applies from no tokens."""

    def cost(self, tokens: Tokens) -> int | None:
        """Return a call's micro-dollars, rounded half up, or `None` if it needs a missing rate."""
        tier = self._reachable(tokens.input_tokens)[-1]
        cached, written = tokens.cached_input_tokens or 0, tokens.cache_write_tokens or 0
        if written and tier.cache_write is None:
            return None
        pico = (
            max(0, tokens.input_tokens - cached - written) * tier.input
            + cached * tier.cached_input
            + written * (tier.cache_write or 0)
            + tokens.output_tokens * tier.output
        )
        return (pico + PICO_PER_MICRO // 2) // PICO_PER_MICRO

    def highest(self, input_tokens: int) -> tuple[int, int]:
        """Return the dearest input and output rates for a call with at most this much input."""
        tiers = self._reachable(input_tokens)
        dearest = max(max(t.input, t.cached_input, t.cache_write or 0) for t in tiers)
        return dearest, max(tier.output for tier in tiers)

    def with_cache_writes(self) -> "Price":
        """For caps only: take a missing cache-write rate as twice the input, the dearest known."""
        return Price(
            tuple(
                replace(tier, cache_write=2 * tier.input) if tier.cache_write is None else tier
                for tier in self.tiers
            )
        )

    def _reachable(self, input_tokens: int) -> list[Tier]:
        return [self.tiers[0], *(tier for tier in self.tiers[1:] if input_tokens > tier.above)]
