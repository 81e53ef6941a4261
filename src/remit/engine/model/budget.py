"""Reserving the most that a model call can cost before it is sent, and pricing it afterwards."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from remit.core import values
from remit.core.errors import UsageError, counted
from remit.core.journal.index import NO_PREMISES
from remit.core.journal.records import Called, Draw, Reported, Returned, draw_id
from remit.core.limits import LimitReached, Limits
from remit.core.pricing import PICO_PER_MICRO, Price
from remit.core.rules.allowances import UNIT, Share
from remit.core.usage import NO_TOKENS
from remit.engine.halts import Halts
from remit.engine.ledger import Decision
from remit.engine.model.pools import Pools
from remit.engine.run.interrupts import Interrupts
from remit.engine.run.outlet import Outlet
from remit.engine.run.ownership import Ownership
from remit.ports import Bound, KeyTaken, ModelRequest, Pass, Provider, Rates, Tokens
from remit.ports.rates import rates_for

_DATE = r"[-@](\d{4}-\d{2}-\d{2}|\d{8}|\d{4})"


class Reservation(Struct, frozen=True, gc=False):
    called: Called
    output_tokens: int | None
    limit: str = "output_tokens"
    """The limit that set `output_tokens`."""


class Ending(Struct, frozen=True):
    """How a model call ended, as far as its bill goes."""

    served: str | None
    tokens: Tokens | None
    passes: Sequence[Pass] = ()
    error: str | None = None


class _Wish(Struct):
    """A model call that is to be reserved for. Only under a cap does it need the last two."""

    provider: Provider
    request: ModelRequest
    step: int
    listed_under: str | None
    bound: Bound | None = None
    series: str | None = None


class _Room(NamedTuple):
    """What one cap or allowance has left, in tokens or in micro-dollars."""

    limit: str
    of: str
    cap: int
    left: int
    held: int = 0
    """What the calls of any run have reserved of an allowance, and may yet give back."""

    def too_small(self, needs: int) -> LimitReached:
        left, needed = max(self.left, 0), self.cap - self.left + needs
        whose = "" if self.limit == self.of else f" of {self.limit}"
        if self.of == "tokens":
            why = f"The next model call may take {needs} tokens, and {left} are left{whose}."
            return LimitReached(self.limit, why, needed)
        why = f"The next model call may cost {_usd(needs)}, and {_usd(left)} is left{whose}."
        return LimitReached(self.limit, why, needed / 1e6)


class Budget:
    """One run's caps. A child's budget has its parent's `above` it."""

    def __init__(
        self,
        ownership: Ownership,
        limits: Limits,
        pools: Pools,
        halts: Halts,
        rates: Rates | None,
        outlet: Outlet,
        above: "Budget | None",
    ) -> None:
        self.limits, self._pools, self._halts = limits, pools, halts
        self._ownership, self._rates, self._outlet, self._above = ownership, rates, outlet, above
        self._reserved: set[tuple[str, int]] = above._reserved if above else set()
        """The model calls of the whole tree that are under way."""
        self._overspent: str | None = None
        """Why its caps can no longer be kept, if they cannot."""
        self._tokens, self._micro_usd = limits.tokens, limits.cost_micro_usd
        self._priced = self._micro_usd is not None or "cost_usd" in pools.counted.values()
        self.capped = self._priced or self._tokens is not None or bool(pools.counted)
        """Whether it counts tokens or money. A child's limits are within its parent's, so this
        covers every run up the line."""

    @property
    def lineage(self) -> "list[Budget]":
        return [self, *self._above.lineage] if self._above else [self]

    @property
    def limits_calls(self) -> bool:
        """Whether a model call has to be reserved before it is sent."""
        return self.capped or self.limits.model_calls is not None

    def reported(self, record: Reported, drawn: Collection[str] = ()) -> Reported:
        """Take in usage that nothing reserved for. Returns its record, with what that draws."""
        if (cost := record.cost_micro_usd) is None:
            for one in self.lineage:
                if one._priced:
                    one._overspent = (
                        f"{one._money} cannot be kept: usage was reported without a cost."
                    )
        if not self._pools.counted:
            return record
        tokens = record.tokens.input_tokens + record.tokens.output_tokens
        shares = tuple(one for one in self._pools.shares() if one.pool not in drawn)
        return replace(record, draws=self._pools.settled(shares, None, tokens, cost), shares=shares)

    @property
    def _money(self) -> str:
        return "An allowance of money" if self._micro_usd is None else "Limits.cost_usd"

    def _check_bounds_held(self) -> None:
        for one in self.lineage:
            if one._overspent:
                raise UsageError(one._overspent)

    def check(self) -> None:
        """Stop a run that has spent what nothing could reserve for."""
        if not self.capped:
            return
        self._check_bounds_held()
        if self._tokens is not None and (left := self._left()[0]) < 0:
            over = f"Reported usage has passed the cap by {-left} tokens."
            raise LimitReached("tokens", over, self._tokens - left)
        if self._micro_usd is not None and (left := self._left()[1]) < 0:
            over = f"Reported usage has passed the cap by {_usd(-left)}."
            raise LimitReached("cost_usd", over, (self._micro_usd - left) / 1e6)

    async def check_allowances(self, interrupts: Interrupts) -> None:
        """Stop a run if reported usage, of any run, has passed one of its allowances."""
        for share in await self._balances(interrupts) if self._pools.counted else ():
            if (room := self._room(share, 0)).left < 0:
                over = f"Reported usage has passed {room.limit}."
                needed = room.cap - room.left
                raise LimitReached(
                    room.limit, over, needed if room.of == "tokens" else needed / 1e6
                )

    async def give_back(self, interrupts: Interrupts) -> None:
        """Let other runs have what its calls did not use of an allowance. They may be waiting."""
        if self._pools.counted and not interrupts.poll():  # Or else the run's last commit does it.
            await self._ownership.write_notes()

    def _left(self) -> tuple[int, int]:
        """Return the tokens and money that every run up the line can still spare."""
        caps = [(one.limits, one._ownership.run.tally) for one in self.lineage]
        tokens = (c.tokens - tally.tokens for c, tally in caps if c.tokens is not None)
        money = (m - tally.micro_usd for c, tally in caps if (m := c.cost_micro_usd) is not None)
        return min(tokens, default=0), min(money, default=0)

    async def reserve(
        self,
        provider: Provider,
        request: ModelRequest,
        step: int,
        interrupts: Interrupts,
        listed_under: str | None = None,
        drawn: Collection[str] = (),
    ) -> Reservation:
        """Count a call, and hold its upper bound against the caps. Raises if it does not fit.

        The last two arguments are for an inner run's call: see `Outer.reserve`.
        """
        ownership, halts = self._ownership, self._halts
        wish = _Wish(provider, request, step, listed_under)
        if self.capped:
            if prepare := getattr(provider, "prepare_bound", None):
                with interrupts.scope():
                    await prepare(request)
            wish.bound, wish.series = _bound(provider, request), self._series(provider, request)
        bound_by_halts = not interrupts.of_a_write  # Started writes finish.
        while True:
            if bound_by_halts and halts.forbids(ownership.run, None):
                with interrupts.journal_scope():
                    await halts.confirm(ownership.run, None)
            premises = halts.premises() if bound_by_halts else NO_PREMISES
            shares = await self._balances(interrupts) if self._pools.counted else ()
            if drawn:
                shares = [share for share in shares if share.pool not in drawn]
            try:
                hoping = partial(self._decide, wish, interrupts, shares, None)
                reservation = await ownership.commit(hoping, sync=self.capped, premises=premises)
                # Only a call that does not fit asks how much of each balance is merely reserved.
                if not reservation and shares and (held := await self._held(shares, interrupts)):
                    knowing = partial(self._decide, wish, interrupts, shares, held)
                    reservation = await ownership.commit(knowing, premises=premises)
            except KeyTaken:  # A halt has come, or another run has drawn on an allowance.
                with interrupts.journal_scope():
                    await halts.read()
                continue
            if reservation:
                self._reserved.add((ownership.run_id, reservation.called.call))
                return reservation
            await ownership.pause(interrupts)

    def _decide(
        self,
        wish: _Wish,
        interrupts: Interrupts,
        shares: Sequence[Share],
        held: Sequence[int] | None,
    ) -> Decision[Reservation | None]:
        """Return a call's record and reservation, or neither if it is to wait for room.

        `held` is how much of each share's balance is only reserved. If unknown, all of it may be.
        """
        interrupts.check()
        if self.capped:
            self._check_bounds_held()
        if self.limits.model_calls is not None:
            self._check_calls_left()
        call = self._ownership.run.tally.model_calls + 1
        called = Called(call, wish.step, wish.provider.model, listed_under=wish.listed_under)
        if (bound := wish.bound) is None:
            return [called], Reservation(called, wish.request.max_output_tokens)

        most_input = self._tighten(wish.series, bound.input_tokens)
        # The host may be the stream's consumer, for which the other calls are waiting.
        stuck = wish.step == 0 and self._outlet.queue is not None and self._outlet.queue.holds_up
        if stuck or held is None:
            held = [0 if stuck else share.before for share in shares]
        rooms, waits = self._rooms(shares, held), bool(self._reserved) and not stuck
        if (fit := self._fit(wish.provider, wish.request, bound, most_input, rooms, waits)) is None:
            return (), None
        output_tokens, cost, limit = fit
        taken = self._pools.taking(shares, most_input + output_tokens, cost)
        called = replace(
            called,
            reserved_tokens=most_input + output_tokens,
            reserved_micro_usd=cost,
            series=wish.series,
            bound=bound.input_tokens,
            shares=taken,
            marks=self._pools.marks(taken, draw_id(self._ownership.run_id, call)),
        )
        return [called], Reservation(called, output_tokens, limit)

    def _check_calls_left(self) -> None:
        for one in self.lineage:
            most = one.limits.model_calls
            if most is not None and one._ownership.run.tally.model_calls >= most:
                made = counted(most, "model call")
                raise LimitReached("model_calls", f"The run made its {made}.")

    async def _balances(self, interrupts: Interrupts) -> Sequence[Share]:
        await self._ownership.write_notes()  # Reported usage is drawn by a commit.
        with interrupts.scope():
            return await self._pools.balances()

    async def _held(self, shares: Sequence[Share], interrupts: Interrupts) -> Sequence[int] | None:
        with interrupts.scope():
            return await self._pools.held(shares)

    def _rooms(self, shares: Sequence[Share], held: Sequence[int]) -> list[_Room]:
        rooms, (tokens, micro_usd) = [], self._left()
        if self._tokens is not None:
            rooms.append(_Room("tokens", "tokens", self._tokens, tokens))
        if self._micro_usd is not None:
            rooms.append(_Room("cost_usd", "cost_usd", self._micro_usd, micro_usd))
        return [*rooms, *map(self._room, shares, held)]

    def _room(self, share: Share, held: int) -> _Room:
        unit = UNIT if (of := self._pools.counted[share.allowance]) == "tokens" else 1
        cap, left = share.limit // unit, (share.limit - share.before) // unit
        return _Room(f"allowances.{share.allowance}", of, cap, left, held // unit)

    def _fit(
        self,
        provider: Provider,
        request: ModelRequest,
        bound: Bound,
        most_input: int,
        rooms: Sequence[_Room],
        waits: bool,
    ) -> tuple[int, int, str] | None:
        """Return the output limit, the cost to hold and the limit that binds, or `None` to wait."""
        own = request.max_output_tokens
        wanted = own if own is not None and bound.output_tokens else bound.output_tokens
        least, rates = min(bound.min_output_tokens, wanted), (0, 0)
        if self._priced and most_input + wanted:
            rates = self._dearest(provider, bound, most_input)

        def within(rooms: "Sequence[_Room]") -> "tuple[LimitReached | None, str, int]":
            short, fits = None, {"output_tokens": wanted}
            for room in rooms:
                scale, (each_in, each_out) = (
                    (1, (1, 1)) if room.of == "tokens" else (PICO_PER_MICRO, rates)
                )
                spare = room.left * scale - most_input * each_in
                fits[room.limit] = spare // each_out if each_out else wanted
                if short is None and (spare < 0 or fits[room.limit] < least):
                    short = room.too_small(-(-(most_input * each_in + least * each_out) // scale))
            return short, *min(fits.items(), key=lambda item: item[1])

        short, limit, output_tokens = within(rooms)
        if short or output_tokens < wanted:
            hopeless, _, best = within([one._replace(left=one.left + one.held) for one in rooms])
            if waits or (not hopeless and (short or best > output_tokens)):
                return None  # Other calls will give back what they do not use.
        if short:
            raise short
        return output_tokens, _ceil(most_input * rates[0] + output_tokens * rates[1]), limit

    def _dearest(self, provider: Provider, bound: Bound, most_input: int) -> tuple[int, int]:
        """Allow for what the request asks for, and for all that has served the model so far."""
        rates, served = [], self._ownership.run.served.get(provider.model, ())
        for name, variant, wrote, long in [(provider.model, bound.variant, False, False), *served]:
            price = self._price(provider, name)
            writes, long = wrote or bound.writes_cache, long or bound.writes_long_cache
            if not (rate := price and price.highest(most_input, variant, writes=writes, long=long)):
                which = f' in the variant "{variant}"' if price else ""
                raise UsageError(
                    f'{self._money} cannot be kept: the rate card has no price for "{name}"'
                    f"{which}. Add it, then resume."
                )
            rates.append(rate)
        return max(rate[0] for rate in rates), max(rate[1] for rate in rates)

    def _series(self, provider: Provider, request: ModelRequest) -> str | None:
        """Name all that must stay the same for the run's own requests to extend each other."""
        run = self._ownership.run
        if request.history != run.history:
            return None
        tools = [(tool.name, tool.description, tool.schema) for tool in request.tools]
        model = [provider.model, repr(provider), request.reasoning]
        return values.digest([model, request.instructions, tools, run.compactions])

    def _tighten(self, series: str | None, bound: int) -> int:
        """A request that extends another costs that one's bill, plus the new part's bound."""
        if series not in self._ownership.run.measured:
            return bound
        earlier, billed = self._ownership.run.measured[series]
        return min(bound, billed + max(0, bound - earlier))

    def settle(self, provider: Provider, called: Called, ending: Ending) -> Returned:
        """Return the record of a call that has ended. No other waits any more for what it held."""
        run_id, model, used = self._ownership.run_id, ending.served or called.model, ending.tokens
        self._reserved.discard((run_id, called.call))
        cost, most = None, None
        if used is NO_TOKENS:
            cost = 0
        elif used is not None and (self._rates is not None or self.capped):
            cost, most = self._cost(provider, called, ending.passes or [Pass(model, used)])
        draws: tuple[Draw, ...] = ()
        if called.shares:
            tokens = None if used is None else used.input_tokens + used.output_tokens
            money = most if cost is None else cost
            draws = self._pools.settled(called.shares, draw_id(run_id, called.call), tokens, money)
        return Returned(called.call, model, used, cost, ending.error, most, draws, called.marks)

    def _cost(
        self, provider: Provider, called: Called, passes: Sequence[Pass]
    ) -> tuple[int | None, int | None]:
        """Return a call's cost, and failing that its most. Note if the provider broke its bound."""
        prices = [self._price(provider, one.model) for one in passes]
        cost = _total(Price.cost, passes, prices)
        if not self.capped:
            return cost, None
        most = _total(Price.at_most, passes, prices)
        tokens, over = sum(one.tokens.input_tokens + one.tokens.output_tokens for one in passes), ""
        if tokens > called.reserved_tokens:
            over = f"{tokens} tokens, over its bound of {called.reserved_tokens}"
        elif self._priced and cost is not None and cost > called.reserved_micro_usd:
            over = f"{_usd(cost)}, over its bound of {_usd(called.reserved_micro_usd)}"
        for one in self.lineage if over else ():
            if one.capped:
                one._overspent = f"{called.model} billed {over}, so the caps cannot be kept."
        return cost, most if cost is None else None

    def _price(self, provider: Provider, served: str) -> Price | None:
        """The served model's own price, or the requested one's if it only adds a date."""
        if self._rates is None:
            return None
        rates, requested = rates_for(self._rates, provider), provider.model
        dated = served.startswith(requested) and re.fullmatch(_DATE, served[len(requested) :])
        return rates.price(served) or (rates.price(requested) if dated else None)


def _total(
    of: Callable[[Price, Tokens], int | None],
    passes: Sequence[Pass],
    prices: Sequence[Price | None],
) -> int | None:
    pairs = zip(passes, prices, strict=True)
    costs = [of(price, one.tokens) if price else None for one, price in pairs]
    return None if None in costs else sum(filter(None, costs))


def _bound(provider: Provider, request: ModelRequest) -> Bound:
    if (attest := getattr(provider, "bound", None)) is None:
        raise UsageError(
            f"A token or cost cap cannot be kept with {type(provider).__name__}, because it has no "
            "bound() method to say the most that a request can be billed. Add that method, or "
            "remove the cap."
        )
    bound: Bound = attest(request)
    return bound


def _ceil(pico: int) -> int:
    return -(-pico // PICO_PER_MICRO)


def _usd(micro: int) -> str:
    return f"${micro / 1e6:.6f}"
