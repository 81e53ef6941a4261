from pathlib import Path
from textwrap import dedent

import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write a file in the current folder, which is new."""
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(dedent(text).lstrip("\n").encode())
        return name

    return write
