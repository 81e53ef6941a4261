"""Running `remit` as a person or a program does: in a process of its own."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.model_server import call

PROGRAM = [sys.executable, "-m", "remit"]
FIX = call("source_edit", path="calc.sh", old="$1 - $2", new="$1 + $2", message="Make add add")
TEST, MERGE = call("tests_run"), call("repository_merge")
CHANGE = [FIX, TEST, MERGE, "It adds now."]


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        document = json.loads(self.out)
        assert (document["format"], document["exit_code"]) == ("remit.cli/1", self.code)
        return document

    @property
    def text(self):
        return self.err + self.out

    def printed(self, words):
        """Return the first command that it printed with these words in it."""
        commands = (line for line in self.text.split("\n") if line.startswith(("  /", "  git ")))
        return next(line.strip() for line in commands if f" {words}" in line)


def own_journal():
    return Path(os.environ["XDG_STATE_HOME"], "remit/journal.db")


def _run(argv, env, **options):
    done = subprocess.run(argv, capture_output=True, env=os.environ | (env or {}), **options)
    ran = Ran(done.returncode, done.stdout.decode(), done.stderr.decode())
    assert "Traceback" not in ran.text, ran.text
    return ran


def remit(*words, env=None, cwd=None):
    return _run([*PROGRAM, *map(str, words)], env, cwd=cwd)


def paste(line, env=None):
    """Run a printed command in a new shell, in another directory."""
    return _run(["bash", "-c", line], env, cwd="/")


def spawn(*words):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*PROGRAM, *map(str, words)], **pipes)
