"""Where records are kept."""

import os

from remit.core.errors import UsageError
from remit.ports import Journal

MEMORY = "memory:"


def open_journal(where: str | os.PathLike[str]) -> Journal:
    """Return the journal at a path or URL. Nothing is read or created until it is used."""
    name = os.fspath(where)
    if name == MEMORY:
        from remit.journals.memory import MemoryJournal

        return MemoryJournal()
    if "://" in name or name.strip() in ("", ":memory:"):
        scheme = f"{name.partition('://')[0]}://..." if "://" in name else name
        raise UsageError(f'A journal is a SQLite file\'s path or "{MEMORY}", not "{scheme}".')
    from remit.journals.sqlite import SQLiteJournal

    return SQLiteJournal(name)
