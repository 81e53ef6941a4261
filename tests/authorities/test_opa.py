import json
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from remit import UsageError
from remit.authorities import OPA, resource_id
from tests.authorities.desk import SUPPORT, ask
from tests.services import free_port, require

TOKEN = "a-token-for-opa"
HEADERS = {"Authorization": f"Bearer {TOKEN}"}
POLICIES = {
    "remit.rego": """package remit

default decision := "deny"
decision := "allow" if { input.verified.role == "support"; input.arguments.cents <= 5000 }
decision := {"decision": "needs_approval", "reason": "It is over 50 euros."} if {
    input.verified.role == "support"
    input.arguments.cents > 5000
}

seen := {"decision": "deny", "reason": json.marshal(input)}
parrot := input.arguments.extra

default unless_large := "allow"
unless_large := "deny" if to_number(input.arguments.cents) > 5000

torn := "allow" if input.principal
torn := "deny" if input.action
""",
    "authz.rego": f"""package system.authz

default allow := false
allow if input.identity == "{TOKEN}"
""",
}


@contextmanager
def serving(directory):
    places = [str(Path(__file__).parents[2] / ".tools/bin"), os.environ["PATH"]]
    require(program := shutil.which("opa", path=os.pathsep.join(places)), "opa is not installed")
    for name, text in POLICIES.items():
        (directory / name).write_text(text)
    port = free_port()
    options = ["--server", "--skip-version-check", f"--addr=127.0.0.1:{port}", "--log-level=error"]
    guarded = ["--authentication=token", "--authorization=basic"]
    with subprocess.Popen([program, "run", *options, *guarded, directory]) as process:
        try:
            while not listens(port):
                assert process.poll() is None
                time.sleep(0.02)

            def rule(name="decision", headers=HEADERS, timeout=25):
                url = f"http://127.0.0.1:{port}/v1/data/remit/{name}"
                return OPA(url, headers=headers, timeout=timeout)

            yield SimpleNamespace(rule=rule, process=process)
        finally:
            process.kill()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def opa(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("opa")) as server:
        yield server


@pytest.mark.parametrize(
    ("rule", "request_", "verdict", "reason"),
    [
        ("decision", {"cents": 5000}, "granted", ""),
        ("decision", {"cents": 5001}, "asked", "It is over 50 euros."),
        ("decision", {"context": {"role": "guest"}}, "denied", "the policies do not allow it"),
        ("unless_large", {"cents": "10"}, "granted", ""),
        ("unless_large", {"cents": "9,000"}, "failed", "eval_builtin_error"),
        ("unless_large", {"context": None}, "failed", "Start it with context="),
        ("torn", {}, "failed", "eval_conflict_error"),
        ("misspelt", {}, "failed", "has no value for /v1/data/remit/misspelt"),
    ],
)
async def test_a_rule_grants_asks_denies_or_fails(opa, rule, request_, verdict, reason):
    answer = await ask(opa.rule(rule), **request_)
    assert answer.verdict == verdict
    assert reason in answer.reason


async def test_the_rule_sees_the_whole_question(opa):
    answer = await ask(opa.rule("seen"), cents=5, exact="12.5")
    assert json.loads(answer.reason.partition("denied: ")[2]) == {
        "principal": "desk",
        "verified": SUPPORT,
        "capability": "payments.refund",
        "action": "refund",
        "arguments": {"cents": 5, "extra": None, "exact": 12.5},
        "resource": {"type": "case", "id": resource_id("order-17")},
    }


@pytest.mark.parametrize(
    "said",
    [True, None, "Allow", ["allow"], {}, {"decision": "allow", "unless": "weekend"}],
)
async def test_any_other_answer_grants_nothing(opa, said):
    answer = await ask(opa.rule("parrot"), extra=said)
    assert (answer.verdict, "must answer" in answer.reason) == ("failed", True)


async def test_a_wrong_token_grants_nothing(opa):
    answer = await ask(opa.rule(headers={"Authorization": "Bearer another"}))
    assert (answer.verdict, "HTTP 401" in answer.reason) == ("failed", True)


async def test_an_outage_grants_nothing_while_it_lasts(tmp_path):
    with serving(tmp_path) as server:
        authority = server.rule()
        server.process.send_signal(signal.SIGSTOP)
        os.waitpid(server.process.pid, os.WUNTRACED)
        assert "did not answer within 0.1 s" in (await ask(server.rule(timeout=0.1))).reason
        server.process.send_signal(signal.SIGCONT)
        assert (await ask(authority)).verdict == "granted"
    answer = await ask(authority)
    assert (answer.verdict, "cannot connect" in answer.reason) == ("failed", True)


@pytest.mark.parametrize(
    ("status", "body", "reason"),
    [
        (200, "<html>Sign in</html>", "did not answer in JSON"),
        (200, '{"result": "deny", "result": "allow"}', "appears twice"),
        (200, '{"result": "allow"}' + " " * 2**20, "answered with over"),
        (200, None, "broke off its answer"),
        (307, '{"result": "allow"}', "HTTP 307"),
        (502, f"bad token {TOKEN}\x1b[2J", "bad token [redacted]?[2J"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_whatever_stands_in_for_opa_grants_nothing(status, body, reason):
    async def answer(request):
        if body is not None:
            return web.Response(status=status, text=body, headers={"location": "/v1/data/b"})
        response = web.StreamResponse(headers={"content-length": "99"})
        await response.prepare(request)
        await response.write(b'{"result": "allow"}')
        request.transport.close()
        return response

    app = web.Application()
    app.router.add_post("/v1/data/a", answer)
    async with TestServer(app, host="127.0.0.1") as server:
        said = await ask(OPA(str(server.make_url("/v1/data/a")), headers=HEADERS, timeout=25))
    assert said.verdict == "failed"
    assert reason in said.reason


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("http://127.0.0.1:8181", "must name a rule"),
        ("http://opa.test/v1/data/a", "plain HTTP to another machine"),
        ("https://user:word@opa.test/v1/data/a", "cannot hold a user"),
    ],
)
def test_a_bad_address_is_refused_at_once(url, message):
    with pytest.raises(UsageError, match=message):
        OPA(url)
