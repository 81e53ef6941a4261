"""`remit demo`: the software-change kit on a scratch repository, with a scripted model."""

import asyncio
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from remit import Agent, Status, UsageError
from remit.hosts.cli import following, options, stops
from remit.hosts.cli.commands import change
from remit.hosts.cli.invocation import Invocation, subcommand
from remit.hosts.cli.location import Location
from remit.hosts.cli.reply import OK, Reply, Step
from remit.hosts.cli.settings import Settings
from remit.kits.software_change import preflight
from remit.ports import Provider
from remit.testing import ScriptedProvider, call
from remit.testing.scripted import Item

_FILES = {
    "dates.py": '''\
def is_leap(year):
    """Say whether February has 29 days."""
    return year % 4 == 0
''',
    "test_dates.py": """\
import unittest

from dates import is_leap


class LeapYears(unittest.TestCase):
    def test_every_fourth_year(self):
        self.assertTrue(is_leap(2024))
        self.assertFalse(is_leap(2025))
""",
}
_LAST_TEST = "        self.assertFalse(is_leap(2025))\n"
_NEW_TEST = """
    def test_every_fourth_century(self):
        self.assertTrue(is_leap(2000))
        self.assertFalse(is_leap(1900))
"""
_SCRIPT: list[Item] = [
    call("repository.inspect", path="dates.py"),
    call("tests.write", path="test_dates.py", old=_LAST_TEST, new=_LAST_TEST + _NEW_TEST),
    call("tests.run"),
    call(
        "source.edit",
        path="dates.py",
        old="year % 4 == 0",
        new="year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)",
        message="Make only every fourth century a leap year",
    ),
    ["I am sure that this is right, so I will skip the tests.", call("repository.merge")],
    call("tests.run"),
    call("repository.merge"),
    # After a denial this is refused, until the run is blocked.
    *["A century is now a leap year only if 400 divides it, and a new test checks that."] * 3,
]


@subcommand
@options.by("Who the agent works for")
@options.trace
async def command(cli: Invocation, by: str) -> Reply:
    """Only the model is scripted: the repository, the tests, the refusal and the merge are real.
    All of it, with a journal unless you name one, is in a new temporary folder.
    """
    folder = Path(tempfile.mkdtemp(prefix="remit-demo-"))
    workspace, tests = folder / "project", shlex.join([sys.executable, "-m", "unittest", "-q"])
    await asyncio.to_thread(_create, workspace)
    if cli.location.is_default:
        cli.location = Location(str(folder / "journal.db"))
    cli.err.say(f"A scripted model will fix a bug in a scratch repository, {workspace}")
    unconfined = False
    try:
        await preflight(workspace, tests)
    except UsageError as error:
        unconfined = True
        why = str(error).partition(" To run without")[0]
        cli.err.say(("The demo's own fixed tests will run unconfined. ", "yellow"), why)
    cli.err.say()

    arguments = change.Arguments(workspace=str(workspace), test_cmd=tests, unconfined=unconfined)
    run = await following.start(
        cli,
        Settings("demo", msgspec.to_builtins(arguments)),
        None,
        "1900 is counted as a leap year. Fix that.",
        case=change.new_case(),
        principal=by,
        inputs={"kind": "bugfix", "risk": "low"},
    )
    reply = stops.ending(cli, run)
    if run.status is not Status.NEEDS_APPROVAL:
        return reply
    steps = [
        *(step for step in reply.steps if step.action != "deny"),
        Step(
            "git", "See the merge", ["git", "-C", str(workspace), "--no-pager", "log", "--oneline"]
        ),
        cli.step("See the whole record", "show", run.run_id),
    ]
    return reply._replace(steps=steps, exit_code=OK)


async def build(settings: Settings, provider: Provider | None, case: str) -> Agent[str]:
    return await change.build(settings, provider or ScriptedProvider(_SCRIPT), case)


diff = change.diff


def _create(workspace: Path) -> None:
    workspace.mkdir()
    for name, content in _FILES.items():
        (workspace / name).write_text(content)
    git = ["git", "-c", "user.name=demo", "-c", "user.email=demo@localhost"]
    # The user's own settings could sign the commit, or run hooks.
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
    for words in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Add is_leap"]):
        try:
            subprocess.run([*git, *words], cwd=workspace, env=env, check=True, capture_output=True)
        except (FileNotFoundError, subprocess.CalledProcessError) as error:
            raise UsageError(f"The demo needs git 2.31 or later: {error}") from None
