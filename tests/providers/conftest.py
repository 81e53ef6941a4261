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
