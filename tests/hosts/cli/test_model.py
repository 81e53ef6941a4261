"""A resumed run finds its model again, and a key goes only where it went at the start."""

import pytest

from remit import UsageError
from remit.hosts.cli.model import Model
from tests.hosts.cli.terminal import paste, remit
from tests.model_server import ModelServer

KEY = "sk-first-0123456789"


@pytest.fixture
def by_variable(change, server):
    env = {"OPENAI_BASE_URL": server.base_url, "OPENAI_API_KEY": KEY}
    return remit(*change[:-2], "--steps=1", env=env).printed("resume")


def keys(server):
    return [request.headers.get("authorization") for request in server.requests]


def test_a_missing_key_is_asked_for_by_its_option():
    with pytest.raises(UsageError, match="set OPENAI_API_KEY or pass --api-key-env"):
        Model.choose("openai:m", None, None)


def test_the_address_is_stored_and_the_key_is_not(by_variable, server):
    with ModelServer() as other:
        paste(by_variable, {"OPENAI_BASE_URL": other.base_url, "OPENAI_API_KEY": KEY})
    assert (keys(server), other.requests) == ([f"Bearer {KEY}"] * 2, [])
    assert KEY not in remit("export").out


def test_another_shell_s_key_is_not_sent_to_the_stored_address(by_variable, server):
    resumed = paste(by_variable, {"OPENAI_API_KEY": "sk-for-the-vendor"})
    assert keys(server) == [f"Bearer {KEY}", None]
    assert "--api-key-env" in resumed.err


def test_the_key_does_not_follow_a_run_to_a_new_address(by_variable):
    with ModelServer() as other:
        paste(f"{by_variable} --base-url {other.base_url}", {"OPENAI_API_KEY": KEY})
    assert keys(other) == [None]


def test_a_named_variable_is_read_again(change, server):
    started = remit(*change, "--steps=1", "--api-key-env=MY_KEY", env={"MY_KEY": KEY})
    assert "MY_KEY" in paste(started.printed("resume")).err
    paste(started.printed("resume"), {"MY_KEY": "rotated"})
    assert keys(server) == [f"Bearer {KEY}", "Bearer rotated"]


def test_a_query_is_not_stored_and_is_asked_for_again(change, server):
    url = f"{server.base_url}?key={KEY}"
    resume = remit(*change, "--steps=1", "--base-url", url).printed("resume")
    assert "--base-url" in paste(resume).err
    paste(f"{resume} --base-url '{url}'")
    assert [request.path for request in server.requests] == [f"/v1/chat/completions?key={KEY}"] * 2
    assert KEY not in remit("export").out
