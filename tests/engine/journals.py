"""A real journal, with a test's own code in front of it."""

from remit import JournalError, Runtime
from remit.journals.memory import MemoryJournal

_STORAGE = {"append", "read", "find", "marks", "runs", "acquire", "presence"}


class Intercepted:
    """Each call to storage goes through `around`, which a subclass overrides."""

    def __init__(self, journal=None):
        self.journal = journal or MemoryJournal()

    def __getattr__(self, name):
        method = getattr(self.journal, name)
        if name not in _STORAGE:
            return method
        return lambda *given, **query: self.around(name, given, lambda: method(*given, **query))

    async def around(self, name, given, proceed):
        return await proceed()


def appends(kind, name, given):
    """Whether a call appends a record of this kind."""
    return name == "append" and any(entry.kind == kind for entry in given[0].entries)


class DeniesFirst(Intercepted):
    """It denies the approval whose id is in `denies`, just before another is asked for."""

    denies = None

    async def around(self, name, given, proceed):
        if appends("ApprovalAsked", name, given) and (old := self.denies):
            self.denies = None
            await Runtime(self.journal).deny(old, by="audit")
        return await proceed()


class Full(Intercepted):
    """From the first record of a kind, appends fail until `kind` is cleared."""

    def __init__(self, kind, journal=None):
        super().__init__(journal)
        self.kind, self.failing = kind, False

    async def around(self, name, given, proceed):
        self.failing |= appends(self.kind, name, given)
        if name == "append" and self.failing and self.kind:
            raise JournalError("The disk is full.")
        return await proceed()
