import asyncio
import base64
import itertools
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import aclosing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import trustme

from remit import Agent, Runtime
from remit.core.messages import Prompt
from remit.credentials import Secrets
from remit.http import find_proxy
from remit.ports.resources import Resources
from remit.providers import OpenAIChat
from tests.model_server import Http, ModelServer, error, sse
from tests.providers.calls import ask, at, request
from tests.providers.proxy import tunnel

TEXT = sse({"choices": [{"delta": {"content": "Hi"}}]})
WHOLE = TEXT + sse("[DONE]")


@pytest.fixture
async def resources():
    async with aclosing(Resources()) as resources:
        yield resources


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def tls_server(authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1", "model.test").configure_cert(context)
    with ModelServer(["Hi"], tls=context) as server:
        yield server


async def test_calls_share_a_connection_and_no_cookies(server, wire, resources):
    server.script += ["A.", error(429, "Wait", {"Set-Cookie": "a=b"}), "C."]
    for _ in range(3):
        await ask(at(server, wire), resources=resources)

    assert len({each.port for each in server.requests}) == 1
    assert "cookie" not in server.requests[-1].headers


async def test_there_is_no_pool_limit(server, resources):
    everyone = threading.Barrier(120, timeout=60)
    server.script = lambda _: str(everyone.wait())
    provider = at(server)

    outcomes = await asyncio.gather(*(ask(provider, resources=resources) for _ in range(120)))

    assert len({outcome.text for outcome in outcomes}) == 120


@pytest.mark.parametrize(
    "reply",
    [
        Http(WHOLE, then="hang"),
        Http(itertools.chain([WHOLE], itertools.repeat(b": still here\n\n"))),
        Http(WHOLE.rstrip()),
        Http(WHOLE + TEXT),
    ],
    ids=["left open", "endless comments", "no blank line", "more text"],
)
async def test_nothing_after_the_terminal_marker_matters(server, reply):
    server.script.append(reply)
    got = await ask(at(server))
    assert (got.text, got.finish.reason) == ("Hi", "stop")


@pytest.mark.parametrize("then", ["end", "drop"])
async def test_a_stream_without_a_terminal_marker_fails(server, wire, then):
    server.script.append(Http(TEXT + b'data: {"cho', then=then))
    failure = (await ask(at(server, wire))).error
    assert (failure.kind, failure.billed) == ("transient", True)


async def test_a_stale_connection_is_transient_and_not_resent(server, resources):
    server.script += ["A.", Http(then="vanish"), "C."]

    _, stale, last = [await ask(at(server), resources=resources) for _ in range(3)]

    assert (stale.error.kind, stale.error.billed, last.text) == ("transient", True, "C.")


async def test_a_refused_connection_is_not_billed():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        failure = (await ask(OpenAIChat("m", base_url=url))).error

    assert (failure.kind, failure.billed) == ("transient", False)
    assert f"{url.removeprefix('http://')}: cannot connect" in str(failure)


async def test_closing_a_stream_closes_its_connection(server, resources):
    hung_up = threading.Event()

    def endless():
        try:
            yield from itertools.repeat(TEXT)
        finally:
            hung_up.set()

    server.script.append(Http(endless()))
    async with aclosing(at(server).stream(request(resources=resources))) as parts:
        await anext(parts)

    assert await asyncio.to_thread(hung_up.wait, 30)


async def test_a_redirect_is_not_followed(server, wire):
    with ModelServer(["Hi"]) as elsewhere:
        server.script.append(Http(status=307, headers={"Location": elsewhere.base_url}))
        failure = (await ask(at(server, wire, api_key="key"))).error

    assert (failure.kind, "redirect" in str(failure), elsewhere.requests) == ("rejected", True, [])


@pytest.mark.parametrize("size", [2**20 - 1000, 2**20, 2**21])
async def test_a_large_request_is_sent_whole(server, size):
    server.script.append("Hi")
    await ask(at(server), Prompt("x" * size))
    assert len(server.requests[0].json["messages"][0]["content"]) == size


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
@pytest.mark.parametrize(("status", "said"), [(200, "16 MiB limit"), (500, "HTTP 500")])
def test_an_endless_body_is_refused_within_100_mib(server, status, said):
    server.script.append(Http(itertools.repeat(b"data: " + b"x" * 2**16), status))
    code = f"""
import asyncio
from tests.providers.calls import OpenAIChat, ask
print(asyncio.run(ask(OpenAIChat("m", base_url="{server.base_url}"))).error)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    root = Path(__file__).parents[2]
    output = subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True)

    message, kib = output.splitlines()
    assert (said in message, len(message) < 2000) == (True, True)
    assert int(kib) < 100 * 1024


async def test_an_unknown_authority_is_rejected_with_advice(tls_server):
    failure = (await ask(at(tls_server))).error
    assert (failure.kind, failure.billed, "SSL_CERT_FILE" in str(failure)) == (
        "rejected",
        False,
        True,
    )


async def test_an_authority_is_trusted_through_a_context(tls_server, authority):
    context = ssl.create_default_context()
    authority.configure_trust(context)
    assert (await ask(at(tls_server, ssl_context=context))).text == "Hi"


@pytest.mark.parametrize(
    ("first", "said"),
    [("", "completed 0"), ("import aiohttp; del os.environ['SSL_CERT_FILE']", "failed 1")],
)
def test_a_new_process_trusts_what_its_environment_names_now(tls_server, authority, first, said):
    with authority.cert_pem.tempfile() as path:
        code = f"""
import os
os.environ["SSL_CERT_FILE"] = {path!r}
{first}
from remit import Agent, http
from remit.providers import OpenAIChat
run = Agent("a", model=OpenAIChat("m", base_url={tls_server.base_url!r})).run_sync("Hi.")
print(run.status, http._trust.cache_info().misses)  # How often the CAs were loaded a second time.
"""
        assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == said


async def test_https_goes_through_the_proxy_which_sees_no_key(tls_server, authority, monkeypatch):
    port = int(tls_server.url.rpartition(":")[2])
    async with tunnel(port) as (proxy_port, heads):
        monkeypatch.setenv("HTTPS_PROXY", f"http://user:p%40ss@127.0.0.1:{proxy_port}")
        with authority.cert_pem.tempfile() as path:
            monkeypatch.setenv("SSL_CERT_FILE", path)
            got = await ask(OpenAIChat("m", base_url="https://model.test", api_key="sk-private"))

    assert got.text == "Hi"
    assert heads[0].startswith("CONNECT model.test:443 ")
    assert base64.b64encode(b"user:p@ss").decode() in heads[0]
    assert "sk-private" not in heads[0]
    assert "proxy-authorization" not in tls_server.requests[0].headers


@pytest.mark.parametrize(
    ("host", "exempt", "proxied"),
    [
        ("192.0.2.1", "", True),
        ("192.0.2.1", "example.com", True),
        *(("192.0.2.1", each, False) for each in ("*", "a, 192.0.2.1", "192.0.2.0/24")),
        *((each, "", False) for each in ("localhost", "127.0.0.2", "[::1]", "0.0.0.0")),
    ],
)
def test_the_proxy_is_for_other_machines_that_are_not_exempt(monkeypatch, host, exempt, proxied):
    monkeypatch.setenv("http_proxy", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    found = find_proxy(urlsplit(f"http://{host}:8080/v1"), Secrets())
    assert found == ("http://proxy.test:3128" if proxied else None)


async def test_a_server_on_this_machine_is_reached_directly(server, monkeypatch):
    server.script.append("direct")
    with ModelServer(["proxy"]) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert (await ask(at(server))).text == "direct"
        assert (await ask(OpenAIChat("m", base_url="http://model.test/v1"))).text == "proxy"


async def test_a_socks_proxy_is_refused_rather_than_bypassed(server, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", server.url.replace("http://", "socks5://user:hunter22@"))
    failure = (await ask(OpenAIChat("m", base_url="http://model.test/v1"))).error
    assert ("ALL_PROXY" in str(failure), "hunter22" in str(failure)) == (True, False)
    assert (failure.billed, server.requests) == (False, [])


async def test_netrc_is_not_read(server, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login user password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    server.script.append("Hi")
    await ask(at(server))
    assert "authorization" not in server.requests[0].headers


async def test_no_connection_to_llama_cpp_is_used_twice(server):
    chunk = {"choices": [{"delta": {"content": "Hi."}, "finish_reason": "stop"}]}
    heard = threading.Event()

    def body():
        yield sse({"choices": [{"delta": {"content": "Oh. "}}]})
        heard.wait()
        yield sse(chunk, "[DONE]")

    server.script = lambda _: Http(body(), headers={"Server": "llama.cpp"})
    agent = Agent("a", model=at(server, OpenAIChat))
    async with Runtime() as runtime:
        for _ in range(3):
            heard.clear()
            run = await runtime.run(agent, "Go.", sink=lambda e: hasattr(e, "text") and heard.set())
            assert run.usage.model_calls == 1
    assert len({request.port for request in server.requests}) == 3
