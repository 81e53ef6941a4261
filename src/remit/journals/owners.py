"""Telling a live owner from a dead one, on one machine.

Each open journal holds the kernel's lock on one file, which ends with its process and only then.
Each owner is an empty file beside that one. An owner is live while its file exists and its
journal's lock is held, so a thousand runs need one descriptor, and no clock is involved.
"""

import fcntl
import os
from itertools import count
from pathlib import Path

from remit.ports import Presence


class Owners:
    def __init__(self, directory: Path) -> None:
        directory.mkdir(mode=0o700, exist_ok=True)
        self._directory = directory
        self._name = os.urandom(8).hex()
        self._numbers = count(1)
        self._held: set[str] = set()
        # It is locked under another name first, or a sweep could take it for a dead one.
        unborn = directory / f"~{self._name}"
        self._descriptor = os.open(unborn, os.O_CREAT | os.O_WRONLY, 0o600)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        self.lock = unborn.rename(directory / self._name)
        self._sweep()

    def acquire(self) -> str:
        owner = f"{self._name}.{next(self._numbers)}"
        (self._directory / owner).touch(0o600, exist_ok=False)
        self._held.add(owner)
        return owner

    def release(self, owner: str) -> None:
        self._held.discard(owner)
        (self._directory / owner).unlink(missing_ok=True)

    def presence(self, owner: str) -> Presence:
        name = owner.partition(".")[0]
        if name == self._name:
            return "live" if owner in self._held else "dead"
        return "live" if (self._directory / owner).exists() and self._locked(name) else "dead"

    def close(self) -> None:
        for owner in [*self._held, self._name]:
            self.release(owner)
        os.close(self._descriptor)

    def _locked(self, name: str) -> bool:
        try:
            with (self._directory / name).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False

    def _sweep(self) -> None:
        """Remove what dead processes left."""
        files = [file for file in self._directory.iterdir() if not file.name.startswith("~")]
        dead = {name for name in {file.stem for file in files} if not self._locked(name)}
        for file in files:
            if file.stem in dead:
                file.unlink(missing_ok=True)
