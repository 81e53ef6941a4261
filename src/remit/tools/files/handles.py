"""Opening paths one name at a time, by directory handle, so that no link is ever followed."""

import fcntl
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

MAX_DEPTH = 100
NAME_ONLY = getattr(os, "O_PATH", os.O_RDONLY)  # Passing through a folder needs no right to list.


@contextmanager
def folder_in(parent: int, name: str, flags: int = os.O_RDONLY) -> Iterator[int]:
    handle = os.open(name, flags | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield handle
    finally:
        os.close(handle)


@contextmanager
def folder_at(path: Path, names: Iterable[str] = (), *, create: bool = False) -> Iterator[int]:
    """Open an absolute path, then `names`. What `create` made is removed if the block fails."""
    with ExitStack() as handles, ExitStack() as undo:
        handle = -1
        for name in path.parts:
            handle = handles.enter_context(folder_in(handle, name, NAME_ONLY))
        for name in names:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=handle)
                    undo.callback(_remove_if_empty, handle, name)
            handle = handles.enter_context(folder_in(handle, name, NAME_ONLY))
        yield handles.enter_context(folder_in(handle, "."))
        undo.pop_all()


def _remove_if_empty(parent: int, name: str) -> None:
    with suppress(OSError):
        os.rmdir(name, dir_fd=parent)


@contextmanager
def file_in(folder: int | None, name: str, flags: int = os.O_RDONLY) -> Iterator[int]:
    """Open a regular file. A pipe that took its place does not block."""
    handle = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
    try:
        if not stat.S_ISREG(os.fstat(handle).st_mode):
            raise OSError(0, "it is not a regular file")
        yield handle
    finally:
        os.close(handle)


def read(handle: int, most: int) -> bytes:
    with open(handle, "rb", closefd=False) as file:
        file.seek(0)
        return file.read(min(most, os.fstat(handle).st_size + 1))


def peek(name: str | Path, most: int, folder: int | None = None) -> bytes:
    """Return the start of a regular file, and nothing if there is none that can be read."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG(os.lstat(name, dir_fd=folder).st_mode):
            with file_in(folder, str(name)) as handle:
                return read(handle, most)
    return b""


def lock(handle: int, kind: int, check: Callable[[], object]) -> None:
    """Wait for a lock that lasts until the handle is closed. `check` may raise to give up."""
    while True:
        with suppress(BlockingIOError):
            return fcntl.flock(handle, kind | fcntl.LOCK_NB)
        check()
        time.sleep(0.005)


def entries(folder: int) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as listing:
        return list(listing)


def printable(path: str) -> str:
    """Return a name that is not UTF-8 with escapes, so that it can be recorded."""
    return os.fsencode(path).decode(errors="backslashreplace")
