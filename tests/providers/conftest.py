import socket

import pytest

from tests.model_server import ModelServer
from tests.providers.calls import WIRES


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture(params=WIRES)
def wire(request):
    return request.param


@pytest.fixture(autouse=True)
def no_other_variables(monkeypatch):
    for name in ("ANTHROPIC_AUTH_TOKEN", "AZURE_OPENAI_ENDPOINT", "OLLAMA_HOST"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """Some tests name a vendor's host to a local proxy. No fault may let them reach that host."""
    resolve = socket.getaddrinfo

    def resolve_loopback(host, *rest, **named):
        assert host == "127.0.0.1"
        return resolve(host, *rest, **named)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
