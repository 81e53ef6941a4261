"""Opens the journal, which is where Remit keeps its records."""

import os
import re

from remit.core.errors import UsageError
from remit.ports import Journal

__all__ = ["open_journal"]

MEMORY = "memory:"
_MISTYPED = r"(?i)://|^\s*postgres(ql)?:|\b(host|dbname|password) *=|^\s*(:memory:)?$"


def open_journal(where: str | os.PathLike[str], *, create: bool = True) -> Journal:
    """Return the journal at a path or URL. Nothing is read or created until it is first used.

    Args:
        where: A SQLite file's path, a `postgresql://` URL, or `"memory:"`.
        create: Whether to create the journal if it does not exist. If false, using a missing one is
            an error.
    """
    name = os.fspath(where)
    if name == MEMORY:
        from remit.journals.memory import MemoryJournal

        return MemoryJournal()
    if name.startswith(("postgres://", "postgresql://")):
        from remit.journals.postgres import PostgresJournal

        return PostgresJournal(name, create=create)
    if re.search(_MISTYPED, name):
        # Only the beginning is shown, since a password may follow.
        shown = re.sub(r"(?s)(?<=\w)(://|[:=]).+", r"\1...", name, count=1)
        raise UsageError(
            f'A journal is a SQLite file\'s path, a postgresql:// URL or "{MEMORY}", not "{shown}".'
        )
    from remit.journals.sqlite import SQLiteJournal

    return SQLiteJournal(name, create=create)
