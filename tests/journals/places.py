"""Fixtures for tests that run on each kind of journal."""

import sqlite3
from contextlib import closing

import pytest

from remit.journals import open_journal
from tests.postgres import sql


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    """The path or URL of an empty journal."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return str(tmp_path / "remit.db")


@pytest.fixture
async def journal(place):
    yield (opened := open_journal(place))
    await opened.aclose()


def tamper(place, statements):
    """Change the tables as someone with direct access could."""
    if "://" in place:
        sql(place, f"SET search_path = remit; {statements}")
    else:
        with closing(sqlite3.connect(place)) as db:
            db.executescript(statements)
