import pytest

from remit import UsageError
from remit.providers import OpenAIChat
from remit.tools import MCP, Connector


@pytest.mark.parametrize(
    "make",
    [
        lambda url: OpenAIChat("m", base_url=url),
        lambda url: MCP("a", url=url),
        lambda url: Connector("a", url, {}),
    ],
    ids=["provider", "mcp", "connector"],
)
@pytest.mark.parametrize("host", ["https://host", "http://[::1]"])
def test_a_colon_without_a_usable_port_is_refused(make, host):
    for rest in (":/v1", ":", ":?a=b"):
        with pytest.raises(UsageError, match=r"needs a port .* has none"):
            make(host + rest)
    for rest in (":0/v1", ":65536/v1", ":$PORT/v1", ":None/v1"):
        with pytest.raises(UsageError, match="needs a port from 1 to 65535"):
            make(host + rest)
    for rest in ("/v1", ":8080/v1", "/v1:"):
        make(host + rest)
