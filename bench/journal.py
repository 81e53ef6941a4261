"""Time a large journal: python -m bench.journal [RUNS]"""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from msgspec import Raw

from remit import Rule, Rulebook, audit
from remit.checking import Replay
from remit.core.journal import chain
from remit.core.journal import records as r
from remit.core.journal.fold import apply
from remit.core.journal.index import index
from remit.core.journal.state import CaseState
from remit.core.messages import Prompt, Proposal, Turn
from remit.core.values import to_micros
from remit.journals import open_journal
from remit.ports import Batch, Tokens
from remit.rules import arg
from tests.audit.history import collect
from tests.postgres import Postgres

LOST = 20
STRICTER = Rulebook({"refund": Rule(when=arg("cents").lt(990))})


def sealed(case_id, run_id, at, records, *, sync=True):
    """Return the batch that records these as a new case."""
    case, entries, head = CaseState(case_id), [], chain.GENESIS
    made = Batch(entries, sync)
    for seq, record in enumerate(records, 1):
        index(made, case, record, run_id, at)
        apply(case, record, run_id, at)
        salt, micros = os.urandom(chain.SALT_BYTES), to_micros(at)
        entries.append(chain.seal(record, case_id, seq, micros, run_id, head, salt))
        head = entries[-1].hash
    return made


def batch(n, total):
    """A run of one model call and one write. They span 10 agents, 3 models and 90 days."""
    case_id, run_id, model = f"order-{n}", f"run_{os.urandom(8).hex()}", f"model-{n % 3}"
    at = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(days=90) * n / total
    task = Prompt(f"Order {n} arrived broken, and the customer would like a refund. " * 3)
    commission = r.Commission(case_id, f"support-{n % 50}", {"tenant": f"tenant-{n % 20}"})
    cents = f'{{"cents":{n % 1000}}}'
    records = [
        r.Started("owner", f"agent-{n % 10}", ("refund",), task, commission),
        r.Called(1, 1, model),
        r.Returned(1, model, Tokens(1000, 50, 0), 1500),
        r.Proposed(Turn(proposals=(Proposal("refund", cents, "call"),))),
        r.Intent(1, f"effect_{n}", Raw(cents)),
        r.Receipt(f"effect_{n}", "performed"),
        r.Proposed(Turn("Done.")),
        r.Stopped(r.Status.COMPLETED if n % 1000 else r.Status.FAILED, "It is done.", "Done."),
    ]
    return sealed(case_id, run_id, at, records[: -1 if n >= total - LOST else None])


async def drain(items):
    async for _ in items:
        pass


async def measure(where, total):
    journal = open_journal(where)
    for first in range(0, total, 1000):
        await asyncio.gather(*(journal.append(batch(n, total)) for n in range(first, first + 1000)))
    [old], month = await audit.runs(journal, case="order-500"), date(2030, 3, 2)
    _, present = await journal.changes(None, 1)
    # Several, since one that meets PostgreSQL's autovacuum waits a second for each table.
    to_forget = (f"order-{n}" for n in range(total))
    for name, repeats, work in [
        ("first page", 7, lambda: audit.runs(journal)),
        ("a late page", 7, lambda: audit.runs(journal, before=old.run_id)),
        ("a rare status", 7, lambda: audit.runs(journal, status="failed")),
        ("two statuses", 7, lambda: audit.runs(journal, status=["failed", "completed"])),
        ("an absent agent", 7, lambda: audit.runs(journal, agent="nobody")),
        ("absent text", 7, lambda: audit.runs(journal, text="a refund twice")),
        ("day and agent", 7, lambda: collect(audit.usage(journal, ["day", "agent"]))),
        (
            "the same, 30 days",
            7,
            lambda: drain(audit.usage(journal, ["day", "agent"], since=month)),
        ),
        ("usage by tenant", 3, lambda: drain(audit.usage(journal, "context.tenant"))),
        ("an idle feed", 99, lambda: journal.changes(present, 100)),
        ("usage by model", 3, lambda: drain(audit.usage(journal, "model"))),
        ("usage by run", 1, lambda: drain(audit.usage(journal, "run"))),
        ("heads", 1, lambda: drain(audit.heads(journal))),
        ("verify", 1, lambda: audit.verify(journal)),
        ("replay", 1, lambda: collect(Replay(journal, STRICTER))),
        ("export", 1, lambda: drain(audit.export(journal))),
        ("forget", 3, lambda: audit.forget(journal, next(to_forget), by="legal")),
    ]:
        times = []
        for _ in range(repeats):
            began = time.perf_counter()
            result = await work()
            times.append(1000 * (time.perf_counter() - began))
        assert name != "verify" or result
        assert name != "replay" or len(result) == total // 100
        print(f"  {name:20}{statistics.median(times):9.2f} ms (least {min(times):.2f})", flush=True)
    await journal.aclose()


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 100_000
    with tempfile.TemporaryDirectory() as directory, Postgres(fsync="on") as server:
        for title, place in ("SQLite", Path(directory, "remit.db")), ("PostgreSQL", server.url()):
            print(title)
            asyncio.run(measure(place, runs))
