"""A page of runs reads about a page of rows, whatever the planner's statistics say."""

import asyncio

import pytest

from remit import audit
from tests.journals.on_postgres import SESSIONS, opened
from tests.postgres import sql

RUNS = 30_000
FILL = f"""
    ALTER TABLE remit.runs SET (autovacuum_enabled = off);
    INSERT INTO remit.runs OVERRIDING SYSTEM VALUE
    SELECT n, 'run-' || n, 'order-' || n, 'agent-' || n % 2, '', repeat('task ', 50),
        CASE n % 1000 WHEN 0 THEN 'failed' WHEN 1 THEN 'blocked' ELSE 'completed' END,
        0, 0, 0, NULL, ''
    FROM generate_series(1, {RUNS}) AS n
"""
ROWS_READ = """
    SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = t.relid)
    FROM pg_stat_user_tables AS t WHERE relname = 'runs'
"""
LATEST = range(RUNS, 0, -1)


async def rows_read(url):
    while sql(url, f"SELECT 1 {SESSIONS}"):  # A session reports its counts as it ends.
        await asyncio.sleep(0.01)
    return sql(url, ROWS_READ)[0][0]


@pytest.mark.parametrize("analyzed", [False, True])
async def test_a_page_of_runs_does_not_read_the_table(postgres_url, analyzed):
    async with opened(postgres_url) as journal:
        await journal.read("a")
    sql(postgres_url, FILL)
    if analyzed:
        sql(postgres_url, "ANALYZE remit.runs")
    for query, numbers in [
        ({"status": "completed"}, [n for n in LATEST if n % 1000 > 1]),
        ({"status": ["completed", "failed"]}, [n for n in LATEST if n % 1000 != 1]),
        ({"status": ["blocked", "failed"]}, [n for n in LATEST if n % 1000 < 2]),
        ({"status": ["blocked", "failed"], "before": "run-1001"}, [1000, 1]),
        ({"status": ["blocked", "failed"], "agent": "agent-0"}, LATEST[::1000]),
        ({"status": ["cancelled", None]}, []),
        ({"agent": "agent-0"}, LATEST[::2]),
        ({"status": ["completed", "failed"], "case": "order-7"}, [7]),
        ({"case": "order-7", "children": True}, [7]),
    ]:
        before = await rows_read(postgres_url)
        async with opened(postgres_url) as journal:
            page = await audit.runs(journal, **query)
        assert [run.run_id for run in page] == [f"run-{n}" for n in numbers[:50]]
        assert len(page) <= await rows_read(postgres_url) - before < 300, query
