"""Creating the tables, and bringing those of an earlier release up to date."""

from functools import partial
from importlib.resources import files
from typing import Final

from remit.core.errors import JournalError
from remit.journals.postgres.rows import escaped, select
from remit.journals.postgres.session import Session
from remit.journals.upgrading import earlier_rows

VERSION = 2
"""postgres_N.sql takes the schema to version N. A file that has been released never changes."""

# Whatever the statistics say, a page must walk the indexes, or each page reads everything.
WALK_INDEXES: Final = """
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_hashagg = off; SET LOCAL enable_hashjoin = off;
    SET LOCAL enable_mergejoin = off
"""
_ADD_MARKS = (
    "INSERT INTO marks SELECT * FROM unnest(%s::text[], %s::text[], %s::text[], %s::text[])"
)
_FILL_RUNS = """
    UPDATE runs SET context = new.context, request_words = new.request_words
    FROM unnest(%s::text[], %s::text[], %s::text[]) AS new (context, request_words, run_id)
    WHERE runs.run_id = new.run_id
"""


def version(db: Session, name: str) -> int:
    """Return the schema's version, or 0 if there is none. A newer one is an error."""
    query = "SELECT 1 FROM pg_tables WHERE schemaname = 'remit' AND tablename = 'version'"
    if db.execute(query).fetchone() is None:
        return 0
    [(number,)] = db.execute("SELECT number FROM remit.version")
    if number > VERSION:
        raise JournalError(f"{name} was written by a newer release of Remit. Upgrade Remit.")
    return int(number)


def migrate(db: Session, name: str) -> None:
    """Bring the schema to `VERSION` in one transaction, unless another process has by then."""
    if (encoding := db.info.parameter_status("server_encoding")) != "UTF8":
        raise JournalError(f"{name} is in {encoding}. Create a database in UTF8.")
    with db.transaction():
        db.execute("SELECT pg_advisory_xact_lock(hashtext('remit'), 0)")
        # IF NOT EXISTS would ask for the right to create it, even where it is there.
        if not db.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'remit'").fetchone():
            db.execute("CREATE SCHEMA remit")
        for number in range(version(db, name) + 1, VERSION + 1):
            db.execute(files(__package__).joinpath(f"postgres_{number}.sql").read_bytes())
            if number == 2:
                _fill(db)
            db.execute("UPDATE version SET number = %s", [number])


def _fill(db: Session) -> None:
    db.execute(WALK_INDEXES)
    for marks, runs in earlier_rows(partial(select, db)):
        for query, rows in ((_ADD_MARKS, marks), (_FILL_RUNS, runs)):
            if columns := [escaped(column) for column in zip(*rows, strict=True)]:
                db.execute(query, columns, prepare=False)
