import asyncio
from contextlib import ExitStack

import psycopg
import pytest

from remit import JournalError, Runtime, audit
from remit.journals import open_journal
from remit.testing.conformance import JOURNAL_CHECKS
from tests.journals.on_postgres import Line, batch, becomes, opened, waiting
from tests.postgres import pgbouncer, sql
from tests.shop import Shop

pytestmark = pytest.mark.slow

CHANGED = """
    SELECT name FROM pg_settings
    WHERE source = 'session' AND name NOT IN ('application_name', 'transaction_isolation')
"""
HOLDERS = """
    SELECT DISTINCT pid FROM pg_locks JOIN pg_database ON pg_database.oid = database
    WHERE locktype = 'advisory' AND datname = current_database()
"""


def backends(stack, url, count):
    """Return connections that each keep another of the pool's backends."""
    connections = [stack.enter_context(psycopg.connect(url)) for _ in range(count)]
    for db in connections:
        db.execute("SELECT")
    return connections


@pytest.mark.parametrize("check", JOURNAL_CHECKS)
async def test_a_journal_conforms_through_a_session_pool(check, postgres_url):
    with pgbouncer(postgres_url, pool_mode="session", default_pool_size=50) as url:
        await check(lambda: open_journal(url))


async def test_a_session_pool_of_three_is_enough_and_is_left_as_it_was_found(postgres_url):
    shop = Shop()
    with pgbouncer(postgres_url, default_pool_size=3, server_reset_query="") as url:
        async with Runtime(journal=url) as runtime:
            await runtime.journal.acquire()
            runs = await asyncio.gather(*(runtime.run(shop.free_agent(), "Pay.") for _ in range(9)))
            assert await audit.verify(runtime.journal)
        assert ({run.status for run in runs}, len(shop.paid)) == ({"completed"}, 9)
        assert sql(postgres_url, HOLDERS) == []
        with ExitStack() as stack:
            assert [db.execute(CHANGED).fetchall() for db in backends(stack, url, 3)] == [[]] * 3


async def test_a_backend_that_now_serves_someone_else_is_not_ended(postgres_url):
    with pgbouncer(postgres_url, default_pool_size=2) as url, ExitStack() as stack:
        async with Line(url) as line, opened(line.url) as journal:
            released = await journal.acquire()
            [backend] = sql(postgres_url, HOLDERS)
            line.cut_after = b"pg_advisory_unlock"
            await journal.release(released)
            await line.unheard.wait()  # The pooler would drop a backend that was still at work.
            line.heal()
            both = await asyncio.to_thread(backends, stack, url, 2)
            others = {db.execute("SELECT pg_backend_pid()").fetchone(): db for db in both}
            other = others.pop(backend)
            others.popitem()[1].close()
            await journal.acquire()
            assert other.execute("SELECT pg_backend_pid()").fetchone() == backend


async def test_owners_stay_live_until_the_pooler_lets_go_of_their_old_session(postgres_url):
    with pgbouncer(postgres_url) as url:
        async with Line(url) as line, opened(line.url) as one, opened(url) as other:
            kept, released = await one.acquire(), await one.acquire()
            [old] = sql(postgres_url, HOLDERS)
            line.cut_after = b"pg_advisory_unlock"
            await one.release(released)
            later = await one.acquire()
            assert [await other.presence(owner) for owner in (kept, later)] == ["live", "live"]
            assert old in sql(postgres_url, HOLDERS)
            line.heal()
            while old in sql(postgres_url, HOLDERS):
                await asyncio.sleep(0.01)
            await becomes(other, kept, "live")
            await one.release(kept)
            assert await other.presence(kept) == "lost"


async def test_a_cancelled_read_stops_waiting_through_a_session_pool(postgres_url):
    with pgbouncer(postgres_url) as url:
        async with opened(url, wait_seconds=3600) as journal:
            await journal.append(batch("a", claims=["key"]))
            with psycopg.connect(postgres_url) as holder:
                holder.execute("LOCK remit.entries")
                read = asyncio.create_task(journal.read("a"))
                await waiting(postgres_url, 1)
                read.cancel()
                assert await journal.find("key") == "a"
                await waiting(postgres_url, 0)


@pytest.mark.parametrize("mode", ["transaction", "statement"])
@pytest.mark.parametrize("round_robin", [0, 1])
@pytest.mark.parametrize("size", [1, 2, 3])
async def test_a_pool_that_shares_backends_is_refused_before_anything_changes(
    postgres_url, mode, round_robin, size
):
    shop, settings = Shop(), {"default_pool_size": size, "server_round_robin": round_robin}
    with pgbouncer(postgres_url, pool_mode=mode, **settings) as url:

        async def on_every_backend(query):
            slow = f"SELECT ARRAY({query}), pg_sleep(0.05)"
            rows = await asyncio.gather(*(asyncio.to_thread(sql, url, slow) for _ in range(size)))
            return [name for [(names, _)] in rows for name in names]

        before = await on_every_backend(CHANGED)
        with pytest.raises(JournalError, match="PgBouncer, in transaction or statement mode"):
            await Runtime(journal=url).run(shop.free_agent(), "Pay.")
        assert await on_every_backend(CHANGED) == before
        assert sql(postgres_url, HOLDERS) == shop.paid == []
        assert sql(postgres_url, "SELECT 1 FROM pg_namespace WHERE nspname = 'remit'") == []


async def test_a_busy_transaction_pool_is_refused_every_time(postgres_url):
    async def query_on(url):
        async with await psycopg.AsyncConnection.connect(url, autocommit=True) as db:
            while not done.is_set():
                await db.execute("SELECT pg_sleep(random() / 500)", prepare=False)

    done = asyncio.Event()
    with pgbouncer(postgres_url, pool_mode="transaction", default_pool_size=3) as url:
        load = asyncio.gather(*(query_on(url) for _ in range(4)))
        try:
            async with opened(url) as journal:
                for _ in range(30):
                    with pytest.raises(JournalError, match="transaction or statement mode"):
                        await journal.acquire()
        finally:
            done.set()
            await load
