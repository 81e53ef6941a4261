"""The code, the manual and the examples keep to the names on the stability page."""

import ast
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from tests.test_docs import PAGES, ROOT, program

PAGE = (ROOT / "docs/stability.md").read_text()
PUBLIC = {
    module: re.findall(r"`(\w+)`", names)
    for module, names in re.findall(r"^\| `(remit[\w.]*)` \| (.*) \|$", PAGE, re.MULTILINE)
}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_module_exports_exactly_what_the_page_says(name):
    module = import_module(name)
    assert sorted(module.__all__) == sorted(PUBLIC[name])
    assert all(hasattr(module, one) for one in PUBLIC[name])


@pytest.mark.parametrize(
    "path", [*PAGES, *sorted((ROOT / "examples").rglob("*.py"))], ids=lambda path: path.name
)
def test_the_manual_and_the_examples_use_public_names_only(path: Path):
    source = program(path) if path.suffix == ".md" else path.read_text()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "remit":
            for one in (alias.name for alias in node.names):
                assert one in PUBLIC.get(node.module, ()) or f"{node.module}.{one}" in PUBLIC


def test_an_agent_without_commands_needs_nothing_that_only_unix_has():
    code = """
import asyncio, sys
sys.modules.update(dict.fromkeys(["fcntl", "pwd", "grp", "resource", "termios", "pty"]))
from remit import *
import remit.providers, remit.rules, remit.tools
from remit.testing import ScriptedProvider, call
agent = Agent("a", model=ScriptedProvider([call("t"), "Done."]), tools=[tool(lambda: 1, name="t")])
print(agent.run_sync("Go.").output)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("Done.\n", "")
