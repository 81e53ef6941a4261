"""Scratch repositories."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Project:
    root: Path

    def git(self, *arguments):
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        identity = ("-c", "user.name=maintainer", "-c", "user.email=maintainer@example.invalid")
        command = ["git", "-C", self.root, *identity, *arguments]
        return os.fsdecode(subprocess.check_output(command, env=env)).strip()

    def write(self, files):
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(content if type(content) is bytes else content.encode())
            if content[:2] == "#!":
                (self.root / name).chmod(0o755)

    def commit(self, files):
        self.write(files)
        self.git("add", "--force", "--", *(f"./{name}" for name in files))
        self.git("commit", "-qm", "By hand")

    def read(self, name):
        return (self.root / name).read_bytes()

    def state(self):
        """All that the user can see of their own work."""
        files = (path for path in self.root.rglob("*") if ".git" not in path.parts)
        contents = {path: path.read_bytes() for path in files if path.is_file()}
        return contents, self.git("ls-files", "--stage"), self.git("rev-parse", "HEAD")
