"""Journals with a guard taken out, to show that the trials would notice."""

from contextlib import suppress

from remit.ports import Conflict


class _Wrapped:
    def __init__(self, journal):
        self._journal = journal

    def __getattr__(self, name):
        return getattr(self._journal, name)


class LateIntents(_Wrapped):
    """It holds an intent back until the next commit, so the effect starts first."""

    _held = ()

    async def append(self, batch):
        batches, self._held = [*self._held, batch], ()
        if batch.sync and batch.entries[-1].kind == "Intent":
            self._held = batches
            return
        for one in batches:
            await self._journal.append(one)


class NoExclusion(_Wrapped):
    """It tells each owner that it is alone, and that every commit went in."""

    async def append(self, batch):
        with suppress(Conflict):
            await self._journal.append(batch)

    async def read(self, case_id, after=0):
        return () if after else await self._journal.read(case_id)

    async def presence(self, owner):
        return "dead"


SABOTAGE = {"intents": LateIntents, "exclusion": NoExclusion}
