"""Delivering the feed's notices to one destination: in order, and each at least once."""

import asyncio
import heapq
import random
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from typing import NoReturn, TypeAlias

import msgspec
from msgspec import Struct

from remit.core.admission.waking import LONGEST_PAUSE, pause
from remit.core.checks import check_name
from remit.core.errors import UsageError, describe
from remit.core.journal.records import case_of_halt
from remit.core.notices import Notice, Story
from remit.core.status import WAITING
from remit.engine.services import Services
from remit.notifications import Apprise, Webhook
from remit.notifications.addressing import Addressing
from remit.notifications.webhook import Busy
from remit.ports.cancel import raise_if_cancelling
from remit.work.feed import Feed, logger
from remit.work.stories import Stories

Destination: TypeAlias = Webhook | Apprise | Callable[[Notice], object]
PAGE = 20
"""It is small since the bookmark names each notice that was sent from the page in hand."""


def check_destinations(destinations: Mapping[str, Destination]) -> None:
    if not (isinstance(destinations, Mapping) and destinations):
        raise UsageError('notify takes one or more destinations by name: {"finance": webhook}.')
    for name, destination in destinations.items():
        check_name("A destination's name", name)
        if not (isinstance(destination, Webhook | Apprise) or callable(destination)):
            raise UsageError(
                f'The destination "{name}" must be a Webhook, an Apprise or a function of a '
                f"notice, not a {type(destination).__name__}."
            )


class _Place(Struct):
    """How far a destination has been told. This is what its bookmark holds."""

    cursor: str
    expired: datetime
    """Every expiry up to this time has been told, or came before the destination did."""
    is_new: bool = True
    """Whether it has yet to hear of all that waited when it came."""
    before: str | None = None
    """The last run that it has been told of in that way."""
    sent: set[str] = set()
    """The notices that it has taken since any of those moved."""


class Notifier:
    """See `Runtime.notify`.

    No record marks an expiry or a crash. So each expiry is kept in memory until it is due, and each
    owner of an approved write until it is gone. After a restart they are found again among the
    unfinished runs.
    """

    def __init__(
        self, services: Services, name: str, destination: Destination, addressing: Addressing
    ) -> None:
        self._services, self._name, self._addressing = services, name, addressing
        self._destination, self._bookmark = destination, f"notify:{name}"
        self._feed = Feed(services.journal, f'The notifier of "{name}"')
        self._stories = Stories(services.journal)
        self._scanned = False
        self._before: str | None = None
        """How far it has looked through the unfinished runs."""
        self._expiries: list[tuple[datetime, str]] = []
        """A heap of times, each with its case."""
        self._performers: dict[str, str] = {}
        """The owners that may leave an approved write in doubt, each with its case."""
        self._ahead: set[str] = set()
        """The notices that were sent before the feed came to them."""

    async def run(self) -> NoReturn:
        place, failures = await self._find_place(), 0
        while True:
            progress = place.cursor, place.before, place.expired, len(place.sent)
            try:
                busy = await self._lap(place)
            except Exception as error:
                raise_if_cancelling()
                moved = progress != (place.cursor, place.before, place.expired, len(place.sent))
                failures = 1 if moved else failures + 1
                await self._back_off(failures, error)
            else:
                failures = 0
                await self._feed.rest(busy=busy)

    async def _find_place(self) -> _Place:
        if kept := await self._feed.bookmark(self._bookmark):
            try:
                return msgspec.json.decode(kept, type=_Place)
            except msgspec.DecodeError:
                logger.error('The bookmark of "%s" is damaged, so it starts anew.', self._name)
        now = self._services.clock.now()
        await self._keep(place := _Place(await self._feed.present(), now))
        return place

    async def _back_off(self, failures: int, error: Exception) -> None:
        seconds = pause(failures).total_seconds() * random.uniform(0.8, 1)
        if isinstance(error, Busy):
            seconds = max(seconds, min(error.seconds, LONGEST_PAUSE.total_seconds()))
        problem = 'Cannot notify "%s", and will try again in %.0f s: %s'
        logger.warning(problem, self._name, seconds, describe(error))
        await asyncio.sleep(seconds)

    async def _lap(self, place: _Place) -> bool:
        """Do a page of work, and say whether there is more. After a failure it is safe to repeat.

        Repeating reads the cases again, so that nothing is sent of one that is forgotten meanwhile.
        """
        if place.is_new:
            await self._greet(place)
            return True
        # What is known only after the feed was asked waits a lap, behind what led to it.
        now, performers = self._services.clock.now(), [*self._performers]
        more = await self._follow(place)
        if not self._scanned:
            await self._scan(place)
            return True
        if not more:
            await self._check_on(place, performers)
        return more or await self._expire(place, now)

    async def _greet(self, place: _Place) -> None:
        """Tell a new destination of a page of what waits."""
        rows = await self._feed.roots([None, *WAITING], place.before, PAGE)
        cases = [row.case_id for row in rows]
        if not rows:
            halts = await self._feed.patiently(self._services.halts.read)
            cases = [case_of_halt(halt.id) for halt in halts]
        for case_id in dict.fromkeys(cases):
            for notice in (await self._stories.read(case_id)).waiting(self._services.clock.now()):
                await self._send_ahead(place, notice)
        place.is_new, place.sent = bool(rows), set()
        place.before = rows[-1].run_id if rows else None
        await self._keep(place)

    async def _follow(self, place: _Place) -> bool:
        """Send the notices of a page of the feed, and say whether it was full."""
        changes, cursor = await self._feed.changes(place.cursor, PAGE)
        met: list[str] = []
        for change in changes:
            story = await self._read(change.case_id)
            for notice in (notices := story.between(change.first, change.last)):
                met.append(notice.id)
                if notice.id not in self._ahead:
                    await self._send(place, notice)
            for expiry in story.expiries():
                if expiry.at > place.expired:
                    self._expect(expiry)
                elif any(one.about == expiry.about for one in notices):
                    await self._send_ahead(place, expiry)  # Its run's clock was behind ours.
        self._ahead.difference_update(met)
        if cursor != place.cursor:
            place.cursor, place.sent = cursor, set()
            await self._keep(place)
        return len(changes) >= PAGE

    async def _scan(self, place: _Place) -> None:
        """Find the expiries of a page of the unfinished runs."""
        rows = await self._feed.roots([None, *WAITING], self._before)
        for case_id in dict.fromkeys(row.case_id for row in rows):
            for expiry in (await self._read(case_id)).expiries():
                if expiry.at > place.expired:
                    self._expect(expiry)
                else:
                    self._ahead.add(expiry.id)
        self._scanned, self._before = not rows, rows[-1].run_id if rows else None

    async def _read(self, case_id: str) -> Story:
        story = await self._stories.read(case_id)
        self._performers |= dict.fromkeys(story.performers(), case_id)
        return story

    async def _check_on(self, place: _Place, performers: list[str]) -> None:
        """Tell of each approved write that one of these owners has left in doubt."""
        for owner in performers:
            presence = await self._feed.patiently(partial(self._services.journal.presence, owner))
            if presence != "live":
                story = await self._stories.read(self._performers[owner])
                if notice := story.doubt_without(owner):
                    await self._send_ahead(place, notice)
                del self._performers[owner]

    def _expect(self, expiry: Notice) -> None:
        assert expiry.case_id is not None
        heapq.heappush(self._expiries, (expiry.at, expiry.case_id))

    async def _expire(self, place: _Place, now: datetime) -> bool:
        """Send the next case's expiries that are due, and say whether there was such a case."""
        if not self._expiries or self._expiries[0][0] > now:
            return False
        at, case_id = self._expiries[0]
        for expiry in (await self._stories.read(case_id)).expiries():
            if expiry.at == at:
                await self._send_ahead(place, expiry)
        while self._expiries and self._expiries[0] == (at, case_id):
            heapq.heappop(self._expiries)
        if not self._expiries or self._expiries[0][0] > at:
            place.expired = at
            if place.sent:
                place.sent = set()
                await self._keep(place)
        return True

    async def _send_ahead(self, place: _Place, notice: Notice) -> None:
        if notice.id not in self._ahead:
            await self._send(place, notice)
            self._ahead.add(notice.id)

    async def _send(self, place: _Place, notice: Notice) -> None:
        if notice.id in place.sent:
            return
        raise_if_cancelling()
        notice, resources = self._addressing.complete(notice), self._services.resources
        try:
            if isinstance(self._destination, Webhook | Apprise):
                await self._destination.send(notice, resources)
            else:
                await resources.call(self._destination, notice)
        except asyncio.CancelledError:
            raise_if_cancelling()
            raise RuntimeError("the function was cancelled") from None
        place.sent.add(notice.id)
        await self._keep(place)
        raise_if_cancelling()

    async def _keep(self, place: _Place) -> None:
        text = msgspec.json.encode(place).decode()
        keep = partial(self._services.journal.set_bookmark, self._bookmark, text)
        await self._feed.patiently(keep)
