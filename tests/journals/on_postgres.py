"""What the tests of the PostgreSQL journal share."""

import asyncio
import os
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

from remit.journals.postgres import PostgresJournal
from remit.ports import Batch, Entry
from tests.postgres import sql

SESSIONS = "FROM pg_stat_activity WHERE application_name = 'remit' AND datname = current_database()"


def batch(case, after=None, **parts):
    """A case's first entry, or the one that follows the entry `after`."""
    if after:
        parts["previous"] = after.hash
    seq = after.seq + 1 if after else 1
    return Batch([Entry(case, seq, 0, "", "Told", 1, b"", os.urandom(32), b"", b"{}")], **parts)


async def waiting(url, count):
    """Return once this many of the database's sessions wait for a lock."""
    query = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = %s"
    while sql(url, query, [url.rpartition("/")[2]]) != [(count,)]:
        await asyncio.sleep(0.01)


@asynccontextmanager
async def opened(url, **options):
    journal = PostgresJournal(url, **options)
    try:
        yield journal
    finally:
        await journal.aclose()


async def becomes(journal, owner, presence):
    while await journal.presence(owner) != presence:
        await asyncio.sleep(0.02)


@asynccontextmanager
async def process(program, url):
    """Another process, which has a `journal`, and the first line that it prints."""
    prelude = "import asyncio, os, sys\nfrom remit.journals import open_journal\n"
    prelude += "from remit.ports import *\njournal = open_journal(sys.argv[1])\n"
    source = f"{prelude}async def main():{program}\nasyncio.run(main())"
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-c", source, url, stdout=subprocess.PIPE
    )
    try:
        yield child, (await child.stdout.readline()).decode().strip()
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.communicate()


class Line:
    """A network path to a server, which can fail on the client's side only."""

    def __init__(self, url):
        self.cut_after = None
        """The next client to send this is cut off, once the server has it."""
        self.silent = False
        """Whether it drops all that clients send."""
        self.dropped = asyncio.Event()
        self.unheard = asyncio.Event()
        """Set once the server has answered a client that was cut off."""
        self.cuts, self._url, self._tasks, self._ends = 0, url, [], []
        self._port, self._stranded = urlsplit(url).port, []

    def heal(self):
        """Let the server learn that the clients which were cut off are gone."""
        for end in self._stranded:
            end.close()

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        port = self._listener.sockets[0].getsockname()[1]
        self.url = self._url.replace(f":{self._port}/", f":{port}/")
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        for end in self._ends:
            end.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _connect(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        self._ends += [to_client, to_server]

        async def up():
            while data := await from_client.read(2**16):
                if self.silent:
                    self.dropped.set()
                    continue
                to_server.write(data)
                if self.cut_after and self.cut_after in data:
                    self.cut_after, self.cuts = None, self.cuts + 1
                    self._stranded.append(to_server)
                    return to_client.close()
            return to_server.close()

        async def down():
            while (data := await from_server.read(2**16)) and not to_client.is_closing():
                to_client.write(data)
            if data:
                self.unheard.set()

        self._tasks += [asyncio.create_task(up()), asyncio.create_task(down())]
