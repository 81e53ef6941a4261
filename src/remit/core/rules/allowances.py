"""What a request draws on its allowances, and whether that fits.

The draws on one allowance under one key make a *pool*, which every case in the journal shares.
"""

import json
import re
from datetime import datetime, timedelta
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import Literal

from msgspec import Struct

from remit.core import values
from remit.core.rules import predicates as p
from remit.core.rules.evaluation import Scene, value
from remit.core.rules.explanation import is_private
from remit.core.rules.operations import DECIMALS, number
from remit.core.rules.syntax import amount
from remit.core.rules.terms import MAX_AMOUNT
from remit.core.rules.writing import text_of
from remit.core.spans import spelt

UNIT = 10**6
"""Amounts are kept in millionths."""
_QUOTED = r'"(?:[^"\\]|\\["\\bfnrt]|\\u[0-9a-f]{4})*"'


class Share(Struct, frozen=True, omit_defaults=True):
    """One draw on an allowance, with how that stood. Amounts are in millionths."""

    allowance: str
    key: str
    amount: int
    limit: int
    within: timedelta
    before: int = 0
    """What had been drawn within the window."""
    of: Literal["cost_usd", "tokens"] | None = None

    @property
    def pool(self) -> str:
        return pool_of(self.allowance, self.key)

    @property
    def label(self) -> str:
        """Its key as people write it, without the quotes that keep several values apart."""
        return re.sub(_QUOTED, lambda quoted: json.loads(quoted[0], strict=False), self.key)

    @property
    def over(self) -> bool:
        return self.amount > 0 and self.before + self.amount > self.limit

    def since(self, now: datetime) -> int:
        """Return when the window begins, in microseconds."""
        return max(values.to_micros(now) - self.within // timedelta(microseconds=1), 0)


class Unsure(Struct, frozen=True):
    """A draw that cannot be worked out, and so is refused."""

    reason: str


def pool_of(allowance: str, key: str) -> str:
    return values.digest([allowance, key])


def units(millionths: int) -> Decimal:
    return Decimal(values.spelling(DECIMALS.divide(millionths, UNIT)))


def shares_of(action: str, scene: Scene) -> list[Share] | Unsure:
    """Return all that a request would draw."""
    shares = []
    for name, written in scene.rulebook.rule(action).draws.items():
        drawn = _millionths(tree := amount(written), scene, ROUND_CEILING)
        if drawn is None:
            must = f"must be a number from 0 to {MAX_AMOUNT:,}"
            return Unsure(f'It draws {text_of(tree)} on the allowance "{name}", which {must}.')
        if isinstance(share := share_of(name, drawn, scene), Unsure):
            return share
        shares.append(share)
    return shares


def share_of(name: str, drawn: int, scene: Scene) -> Share | Unsure:
    """Return a draw of so many millionths on one allowance."""
    terms = scene.rulebook.allowances[name]
    if (key := scene.fill(terms.per)) is None:
        return Unsure(f'The allowance "{name}" is per {terms.per}, which cannot be filled in.')
    if (limit := _millionths(amount(terms.limit), scene, ROUND_FLOOR)) is None:
        return Unsure(f'The limit of the allowance "{name}" is unknown.')
    before = scene.elsewhere.drawn.get(pool_of(name, key), 0)
    return Share(name, key, drawn, limit, terms.within, before, terms.of)


def _millionths(tree: p.Operand, scene: Scene, rounding: str) -> int | None:
    exact = number(value(tree, scene), from_text=True)
    if exact is None or not 0 <= exact <= MAX_AMOUNT:
        return None
    return int(DECIMALS.multiply(exact, UNIT).to_integral_value(rounding))


def too_much(share: Share, scene: Scene) -> str:
    """Say that a draw does not fit. A proposer is not told what others have drawn."""
    book = scene.rulebook
    written = amount(book.allowances[share.allowance].limit)
    hidden = not scene.candid and is_private(written, book)
    limit = text_of(written) if hidden else units(share.limit)
    over = (
        f'It would go over the allowance "{share.allowance}", {limit} within {spelt(share.within)}.'
    )
    if scene.candid:
        left = units(max(share.limit - share.before, 0))
        return f"{over} It draws {units(share.amount)}, and {left} is left."
    return over
