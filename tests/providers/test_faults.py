import json
import time
from email.utils import formatdate

import pytest

from tests.model_server import Http, error, sse
from tests.providers.calls import ask, at

CAP = {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}
FAULTS = [
    (500, "Oops", {"type": "server_error"}, "transient"),
    (529, "Overloaded", {"type": "overloaded_error"}, "transient"),
    (408, "Slow", {}, "transient"),
    (429, "Reduce the prompt or the context length", {"type": "rate_limit_error"}, "transient"),
    (429, "You exceeded your current quota", {"status": "RESOURCE_EXHAUSTED"}, "transient"),
    (429, "You exceeded your current quota", {"code": "insufficient_quota"}, "rejected"),
    (429, "Monthly threshold crossed", CAP, "rejected"),
    (401, "Bad key", {"type": "authentication_error"}, "rejected"),
    (400, "max_tokens: 99999 > 64000", {"type": "invalid_request_error"}, "rejected"),
    (400, "Too much", {"code": "context_length_exceeded"}, "overflow"),
    (
        400,
        "prompt is too long: 9 tokens > 8 maximum",
        {"type": "invalid_request_error"},
        "overflow",
    ),
    (400, "This model's maximum context length is 8 tokens", {}, "overflow"),
    (400, "The input token count (9) exceeds the maximum allowed (8)", {}, "overflow"),
    (400, "No room", {"type": "exceed_context_size_error"}, "overflow"),
    (400, "Provider returned error", {"metadata": {"raw": "prompt is too long"}}, "overflow"),
    (413, "Too big", {"type": "request_too_large"}, "overflow"),
]


@pytest.mark.parametrize(("status", "message", "fields", "kind"), FAULTS)
async def test_an_error_has_one_kind_however_it_arrives(
    server, wire, status, message, fields, kind
):
    envelope = {"error": {"message": message, **fields}}
    server.script += [
        error(status, message, **fields),
        Http(json.dumps([envelope]).encode(), status),
        Http(sse(envelope, "[DONE]")),
        Http(json.dumps(envelope).encode(), headers={"Content-Type": "application/json"}),
    ]
    for billed in (False, False, True, True):
        failure = (await ask(at(server, wire))).error
        assert (failure.kind, failure.billed, message in str(failure)) == (kind, billed, True)


@pytest.mark.parametrize(
    ("headers", "message", "seconds"),
    [
        ({"Retry-After": "7"}, "", 7),
        ({"Retry-After": "0.5"}, "", 0.5),
        ({"Retry-After": "7", "retry-after-ms": "250"}, "", 0.25),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, "", 0),
        ({}, "Please try again in 120ms.", 0.12),
        ({}, "Please retry in 2.5s.", 2.5),
        *(({"Retry-After": bad}, "", None) for bad in ("soon", "-1", "nan", "inf", "")),
    ],
)
async def test_retry_after_is_read_in_every_form(server, headers, message, seconds):
    server.script.append(error(429, message, headers))
    assert (await ask(at(server))).error.retry_after == seconds


async def test_retry_after_may_be_a_date(server):
    date = formatdate(time.time() + 3600, usegmt=True)
    server.script.append(error(503, "Busy", {"Retry-After": date}))
    assert 3000 < (await ask(at(server))).error.retry_after <= 3600


async def test_a_server_may_say_whether_to_retry(server):
    server.script += [error(500, "A", {"x-should-retry": "false"})]
    assert (await ask(at(server))).error.kind == "rejected"


@pytest.mark.parametrize(
    ("body", "said", "kind"),
    [
        (b"event: error\ndata: worker \x1b[2Jdied\n\n", "worker ?[2Jdied", "transient"),
        (b"<html>Sign in</html>", "not an event stream", "rejected"),
        (b"", "ended before", "transient"),
        (b"data: \xff\n\n", "malformed", "transient"),
        (b'data: {"error":' + b"[" * 10**5 + b"\n\n", "malformed", "transient"),
    ],
    ids=range(5),
)
async def test_a_reply_that_is_no_turn_is_explained(server, wire, body, said, kind):
    server.script.append(Http(body))
    failure = (await ask(at(server, wire))).error
    assert (said in str(failure), failure.kind) == (True, kind)
