import asyncio
import base64
import json
import ssl
import threading
from urllib.parse import quote, unquote, urlsplit

import msgspec
import pytest
import trustme
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from remit import CancelToken, Refused, Runtime
from remit.core.errors import UsageError
from remit.testing import call
from remit.tools import Connector, Operation
from remit.tools.connector.operation import Template
from tests.providers.proxy import tunnel
from tests.tools.servers import agent, closed_port, effect_of, play, serving, until

TOKEN = 's3cret/"token"+value'


def schema(*required, optional=()):
    return {"properties": {name: {} for name in (*required, *optional)}, "required": required}


OPERATIONS = {
    "get": Operation("GET", "/items/{id}", "", schema("id", optional=["tag"]), "read"),
    "file": Operation("GET", "/files/{+path}?raw=1", "", schema("path"), "read"),
    "post": Operation("POST", "/items", "", schema(optional=["a", "b"]), query=("b",)),
    "put": Operation("PUT", "/items/1", "", schema(optional=["a"])),
    "delete": Operation("DELETE", "/items/1", "", schema(optional=["a", "b"]), body=("b",)),
    "form": Operation("POST", "/items", "", schema("a"), encoding="form"),
    "again": Operation("POST", "/items", idempotent=True),
    "hasty": Operation("POST", "/items", timeout=1),
}


class Service:
    """Records requests, and answers each with the next of `answers`, and then with `{}`."""

    def __init__(self):
        self.answers, self.requests, self.bodies = [], [], []

    def __call__(self, url=None, **options):
        options.setdefault("credentials", lambda ctx: {"Authorization": f"Bearer {TOKEN}"})
        return Connector("s", url or f"http://127.0.0.1:{self.port}/api/", OPERATIONS, **options)

    async def handle(self, request):
        self.bodies.append(await request.read())
        self.requests.append(request)
        answer = self.answers.pop(0) if self.answers else web.json_response({})
        return answer if isinstance(answer, web.Response) else await answer(request)


@pytest.fixture
async def service():
    server = Service()
    async with serving(server.handle) as server.port:
        yield server


async def drop(request):
    request.transport.abort()
    return web.Response()


async def hang(request):
    await asyncio.Event().wait()


async def cut(request):
    response = web.StreamResponse(status=201, headers={"content-length": "100"})
    await response.prepare(request)
    await response.write(b"{")
    request.transport.close()
    return response


@pytest.mark.parametrize(
    ("proposal", "line", "body"),
    [
        (call("s.get", id=17.0, tag=None), "GET /api/items/17", b""),
        (call("s.get", id="é?a=b#c @d"), "GET /api/items/%C3%A9%3Fa%3Db%23c%20%40d", b""),
        (
            call("s.get", id="100%", tag=["&b=\r\n", True]),
            "GET /api/items/100%25?tag=%26b%3D%0D%0A&tag=true",
            b"",
        ),
        (call("s.file", path="docs/.keep"), "GET /api/files/docs/.keep?raw=1", b""),
        (call("s.post", a={"n": None}, b=1), "POST /api/items?b=1", b'{"a":{"n":null}}'),
        (call("s.put"), "PUT /api/items/1", b"{}"),
        (call("s.delete", a=1, b=2), "DELETE /api/items/1?a=1", b'{"b":2}'),
        (call("s.form", a="x&y=z"), "POST /api/items", b"a=x%26y%3Dz"),
    ],
)
async def test_arguments_go_where_the_operation_says(service, proposal, line, body):
    effect = await effect_of(service(headers={"X-Version": "2"}), proposal)
    (request,) = service.requests
    assert (f"{request.method} {request.raw_path}", service.bodies) == (line, [body])
    assert request.headers["x-version"] == "2"
    assert request.headers.get("idempotency-key") == (
        effect.id if effect.effect == "write" else None
    )
    assert effect.result == {"status": 200, "body": {}}


ESCAPES = ["", ".", "..", " .. ", "..;a", "%2e%2E", "%252e%252e", "\uff0e\uff0e", "a\\b", "a%2Fb"]


@pytest.mark.parametrize(
    "proposal",
    [
        *(call("s.get", id=value) for value in [*ESCAPES, "a/b", "a\r\nx: y", None, [1], {}]),
        *(call("s.file", path=f"a/{value}/b") for value in ESCAPES),
        call("s.file", path="/a"),
        call("s.get", id=1, tag={"a": 1}),
        call("s.get", id=1, tag="x" * 20_000),
        call("s.get", id=1, sudo="admin"),
    ],
)
async def test_an_argument_that_could_leave_its_place_is_refused_at_admission(service, proposal):
    run = await play(service(), proposal)
    assert (run.requests[0].revalidation, service.requests) == ("refused", [])


@given(st.lists(st.sampled_from([*"./\\%?#@:; a\n\u2215\uff0f", "2e", "2f", "25"])).map("".join))
def test_an_accepted_value_is_exactly_one_segment(value):
    try:
        target = Template(OPERATIONS["get"], "get").request({"id": value}).target
    except ValueError:
        return
    url = urlsplit(f"https://service.test{target}")
    assert (url.netloc, url.query, url.fragment) == ("service.test", "", "")
    assert unquote(url.path).split("/") == ["", "items", value]
    assert unquote(value) not in ("", ".", "..")


@pytest.mark.parametrize(
    ("outcome", "statuses"),
    [
        ("performed", [200, 201, 202, 204]),
        ("refused", [307, 308, 400, 401, 404, 409, 422, 429]),
        ("unknown", [301, 302, 303, 408, 499, 500, 502, 503, 504]),
    ],
)
async def test_a_status_decides_a_writes_outcome(service, outcome, statuses):
    for status in statuses:
        service.answers = [web.Response(status=status, headers={"location": "/elsewhere"})]
        assert (await effect_of(service(), call("s.post"))).status == outcome, status
    assert [request.path for request in service.requests] == ["/api/items"] * len(statuses)


async def test_a_failed_read_goes_back_to_the_model(service):
    service.answers = [web.Response(status=503, text="busy\x1b[2J", headers={"retry-after": "5"})]
    run = await play(service(), call("s.get", id=1))
    assert (run.status, run.effects[0].status) == ("completed", "refused")
    assert "HTTP 503 (retry after 5): busy?[2J" in run.effects[0].reason


@pytest.mark.parametrize("write", ["s.post", "s.put", "s.delete"])
async def test_a_write_whose_reply_is_lost_is_not_sent_again(service, write):
    service.answers = [web.json_response({}), drop]
    run = await play(service(), call("s.get", id=1), call(write))
    assert (run.status, len(service.requests)) == ("in_doubt", 2)
    assert "ServerDisconnectedError" in run.reason
    assert service.requests[0].protocol is not service.requests[1].protocol


async def test_an_idempotent_write_is_sent_again_under_the_same_key(service):
    service.answers = [drop]
    effect = await effect_of(service(idempotency_header="X-Request-Id"), call("s.again"))
    assert effect.status == "performed"
    assert [request.headers["x-request-id"] for request in service.requests] == [effect.id] * 2


async def test_a_write_that_times_out_is_unknown(service):
    service.answers = [hang]
    assert (await play(service(), call("s.hasty"))).status == "in_doubt"


@pytest.mark.parametrize("write", ["s.post", "s.put"])
async def test_a_write_that_cannot_connect_is_refused(service, write):
    with closed_port() as held:
        effect = await effect_of(service(f"http://127.0.0.1:{held.getsockname()[1]}"), call(write))
    assert effect.status == "refused"
    assert "cannot connect" in effect.reason


async def endless(request):
    response = web.StreamResponse()
    response.enable_compression(web.ContentCoding.gzip)
    await response.prepare(request)
    while True:
        await response.write(b"0" * 2**20)
        await asyncio.sleep(0)


@pytest.mark.parametrize(("answer", "note"), [(cut, "did not arrive"), (endless, "more than")])
async def test_a_lost_body_does_not_undo_a_write_but_fails_a_read(service, answer, note):
    service.answers = [answer, answer]
    write, read = (await play(service(), call("s.post"), call("s.get", id=1))).effects
    assert (write.status, read.status) == ("performed", "refused")
    assert note in write.result["note"]
    assert note in read.reason


@pytest.mark.parametrize(
    ("body", "kind", "expected"),
    [
        (b'\xef\xbb\xbf{"a": 1}', "application/vnd.api+json", {"a": 1}),
        (b"{broken", "application/json", "{broken"),
        (b"[" * 5000, "application/json", "[" * 5000),
        (b"caf\xe9", "text/plain; charset=latin-1", "café"),
        (b"\x89PNG", "image/png", "[image/png, 4 bytes, not shown]"),
        (b"", "text/plain", None),
    ],
    ids=range(6),
)
async def test_a_body_is_data_text_or_described(service, body, kind, expected):
    service.answers = [web.Response(body=body, headers={"content-type": kind})]
    assert (await effect_of(service(), call("s.get", id=1))).result["body"] == expected


async def test_credentials_are_asked_for_at_each_call_and_scrubbed(service, tmp_path):
    async def credentials(ctx):
        basic = base64.b64encode(b"user:pass-word").decode()
        return {"X-Anything": ctx.deps.pop(), "Authorization": f"Basic {basic}"}

    said = {TOKEN: [f"?key={quote(TOKEN, safe='')}", json.dumps(TOKEN), "pass-word"]}
    service.answers = [web.json_response(said), web.json_response("second-one", status=403)]
    tester = agent(service(credentials=credentials), call("s.post"), call("s.put"))
    run = await Runtime(journal=tmp_path / "j.db").run(tester, "Go.", deps=["second-one", TOKEN])
    assert [request.headers["x-anything"] for request in service.requests] == [TOKEN, "second-one"]
    gone = "[redacted]"
    assert run.effects[0].result["body"] == {gone: [f"?key={gone}", f'"{gone}"', gone]}
    assert run.effects[1].reason.endswith(f"HTTP 403: {gone}")
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert gone.encode() in stored
    assert not any(part in stored for part in (b"s3cret", b"second-one", b"pass-word"))


@pytest.mark.parametrize(
    "headers",
    [
        {"Cookie": "a=X; session=the-key-itself"},
        {"Authorization": f"Basic {base64.b64encode(b'the-key-itself:X').decode()}"},
    ],
)
async def test_only_the_secret_part_of_a_header_is_scrubbed(service, headers):
    service.answers = [web.json_response("X the-key-itself")]
    effect = await effect_of(service(credentials=lambda ctx: headers), call("s.post"))
    assert effect.result["body"] == "X [redacted]"


def raising(error):
    def credentials(ctx):
        raise error

    return credentials


@pytest.mark.parametrize(
    ("credentials", "reason"),
    [
        (raising(KeyError(TOKEN)), "credentials= raised KeyError"),
        (raising(Refused("Link an account first.")), "Link an account first."),
        (lambda ctx: TOKEN, "must return a mapping"),
        (lambda ctx: {"x-key": f"{TOKEN}\nx: y"}, "one line"),
    ],
)
async def test_without_credentials_nothing_is_sent(service, credentials, reason):
    effect = await effect_of(service(credentials=credentials), call("s.post"))
    assert (effect.status, service.requests) == ("refused", [])
    assert reason in effect.reason
    assert "s3cret" not in effect.reason


async def test_a_run_cancelled_while_it_waits_for_credentials_sends_nothing(service):
    token, asked, answer = CancelToken(), threading.Event(), threading.Event()

    def credentials(ctx):
        asked.set()
        answer.wait()
        return {}

    task = asyncio.create_task(play(service(credentials=credentials), call("s.post"), cancel=token))
    await until(asked.is_set)
    token.cancel()
    await asyncio.sleep(0.01)
    answer.set()
    run = await task
    assert (run.status, run.effects[0].status, service.requests) == ("cancelled", "refused", [])


async def test_https_goes_through_the_proxy_and_checks_the_certificate(monkeypatch, service):
    authority, url = trustme.CA(), "https://service.test"
    ours, theirs = ssl.create_default_context(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.configure_trust(ours)
    authority.issue_cert("service.test").configure_cert(theirs)
    async with serving(service.handle, theirs) as port, tunnel(port) as (proxy, heads):
        monkeypatch.setenv("ALL_PROXY", f"http://127.0.0.1:{proxy}")
        untrusted = await effect_of(service(url), call("s.post"))
        trusted = await effect_of(service(url, ssl_context=ours), call("s.post"))
        local = await effect_of(service(), call("s.post"))
    assert [one.status for one in (untrusted, trusted, local)] == ["refused", *["performed"] * 2]
    assert [head.split()[:2] for head in heads] == [["CONNECT", "service.test:443"]] * 2


def test_an_operation_is_plain_data():
    data = {"method": "GET", "path": "/a/{b}", "arguments": schema("b"), "effect": "read"}
    connector = Connector("s", "https://service.test", {"a": msgspec.convert(data, Operation)})
    (action,) = connector.actions
    assert (action.name, action.effect, action.description) == ("s.a", "read", "GET /a/{b}")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"method": "get"}, "method must be"),
        ({"path": "items"}, 'start with "/"'),
        ({"path": "/a b"}, "what a URL may hold"),
        ({"path": "/a/../b"}, "segment"),
        ({"path": "/{+a}/b", "arguments": schema("a")}, "only the end"),
        ({"path": "/{a}"}, "not a property"),
        ({"path": "/{a}", "arguments": schema(optional=["a"])}, "required"),
        ({"path": "/{a}", "arguments": schema("a"), "query": ("a",)}, "more than one"),
        ({"path": "/?a={a}", "arguments": schema("a")}, "is fixed"),
        ({"path": "/?a=1", "arguments": schema("a")}, "cannot be an argument"),
        ({"arguments": {"additionalProperties": True}}, "list every property"),
        ({"arguments": {"name": {"type": "string"}}}, 'under "properties"'),
        ({"effect": "reed"}, "effect must be"),
        ({"timeout": 0}, "above zero"),
    ],
)
def test_a_wrong_operation_is_named(fields, message):
    with pytest.raises(UsageError, match=rf"s\.a: .*{message}"):
        operation = Operation(**{"method": "GET", "path": "/", **fields})
        Connector("s", "https://service.test", {"a": operation})


@pytest.mark.parametrize(
    "url",
    ["s3cret", "http://service.test", "https://me:s3cret@service.test", "https://a.test?s3cret"],
)
def test_an_unsafe_address_is_refused_and_not_quoted(url):
    with pytest.raises(UsageError, match="base_url") as raised:
        Connector("s", url, {})
    assert "s3cret" not in str(raised.value)
