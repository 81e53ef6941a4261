import pytest

from remit.core.messages import Prompt, Result, Turn
from remit.core.usage import Tokens
from remit.providers import OpenAIResponses
from tests.model_server import Http, sse
from tests.providers.calls import ask, at
from tests.providers.sdk import validate

THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
MESSAGE = {
    "type": "message",
    "id": "msg_1",
    "role": "assistant",
    "status": "completed",
    "phase": "commentary",
    "content": [{"type": "output_text", "text": "Looking.", "annotations": []}],
}


def item(name, arguments=""):
    ids = {"id": f"fc_{name}", "call_id": f"call_{name}"}
    return {"type": "function_call", "name": name, "arguments": arguments, **ids}


def event(kind, **fields):
    return {"type": f"response.{kind}", **fields}


def arguments(text, **place):
    return event("function_call_arguments.delta", delta=text, **place)


def completed(*output):
    return event("completed", response={"status": "completed", "output": output})


async def play(server, *events):
    server.script.append(Http(sse(*events)))
    return await ask(at(server, OpenAIResponses))


async def replayed(server, turn, model="m"):
    server.script.append("Done.")
    results = [Result(proposal, "ok") for proposal in turn.proposals]
    await ask(at(server, OpenAIResponses, model), Prompt("Go."), turn, *results)
    validate(OpenAIResponses, server.requests[-1].json)
    return server.requests[-1].json["input"][1 : -len(results) or None]


A, B = (event("output_item.added", item=item(name)) for name in "ab")
FINAL = item("a", '{"x":1}'), item("b", "{}")
DIALECTS = {
    "by item id": [A, B, arguments('{"x":1}', item_id="fc_a"), arguments("{}", item_id="fc_b")],
    "by index": [A | {"output_index": 3}, B, arguments('{"x":1}', output_index=3)],
    "by order": [A, arguments('{"x"'), arguments(":1}"), B, arguments("{}")],
    "without deltas": [A, B],
    "only at the end": [],
}


@pytest.mark.parametrize("events", DIALECTS.values(), ids=DIALECTS)
async def test_parallel_calls_are_found_in_every_dialect(server, events):
    done = [event("output_item.done", item=each) for each in FINAL]
    for ending in ([completed(*FINAL)], [*done, completed()]):
        got = await play(server, *events, *ending)
        assert (got.calls, got.finish.reason) == ([("a", '{"x":1}'), ("b", "{}")], "stop")


@pytest.mark.parametrize(
    "events",
    [
        [A, arguments('{"x":1}'), completed(item("a", '{"x":2}'))],
        [A, arguments("{}"), completed(item("b", "{}"))],
        [A, completed()],
    ],
)
async def test_calls_that_disagree_with_their_final_items_fail_the_turn(server, events):
    assert "differ" in str((await play(server, *events)).error)


async def test_reasoning_goes_back_with_its_dependants_in_order(server):
    output = [THOUGHT, MESSAGE, FINAL[0], THOUGHT | {"id": "rs_2"}, FINAL[1]]
    got = await play(server, event("reasoning_summary_text.delta", delta="Hm"), completed(*output))

    assert (got.reasoning, got.text) == ("Hm", "Looking.")
    assert await replayed(server, got.turn) == output


async def test_reasoning_is_never_sent_without_what_follows_it(server):
    got = await play(server, completed(THOUGHT, MESSAGE, FINAL[0], THOUGHT | {"id": "rs_2"}))
    plain = {"type": "message", "role": "assistant", "content": "Looking."}

    assert await replayed(server, got.turn) == [THOUGHT, MESSAGE, FINAL[0]]
    assert await replayed(server, Turn(got.text, (), got.turn.opaque)) == [plain]
    assert not any("id" in each for each in await replayed(server, got.turn, "another"))


async def test_reasoning_that_only_the_server_could_look_up_is_left_out(server):
    got = await play(server, completed(THOUGHT | {"encrypted_content": None}, MESSAGE, FINAL[0]))

    sent = await replayed(server, got.turn)

    assert [(each["type"], each.get("id"), each.get("phase")) for each in sent] == [
        ("message", None, "commentary"),
        ("function_call", None, None),
    ]


@pytest.mark.parametrize(
    ("events", "reason"),
    [
        (
            [event("incomplete", response={"incomplete_details": {"reason": "content_filter"}})],
            "filtered",
        ),
        ([event("refusal.delta", delta="No."), completed()], "filtered"),
        ([completed(FINAL[0] | {"status": "incomplete"})], "length"),
    ],
)
async def test_an_unfinished_turn_says_why(server, events, reason):
    assert (await play(server, *events)).finish.reason == reason


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("server_error", "transient"),
        ("rate_limit_exceeded", "transient"),
        ("context_length_exceeded", "overflow"),
        ("insufficient_quota", "rejected"),
        ("invalid_prompt", "rejected"),
    ],
)
async def test_errors_in_the_stream_are_classified(server, code, kind):
    said = {"code": code, "message": "It went wrong."}
    usage = {"input_tokens": 9, "output_tokens": 2}

    failed = (await play(server, event("failed", response={"error": said, "usage": usage}))).error
    flat = (await play(server, {"type": "error", **said})).error

    assert (failed.kind, flat.kind, failed.usage) == (kind, kind, Tokens(9, 2, 0))
    assert "It went wrong." in str(flat)


@pytest.mark.parametrize(
    ("place", "allowance", "reason"),
    [({}, 16, "length"), ({}, 17, "stop"), ({"output_index": 0}, 16, "stop")],
)
async def test_a_cut_that_llama_cpp_calls_completed_is_found(server, place, allowance, reason):
    usage = {"input_tokens": 9, "output_tokens": 16}
    done = event("output_item.done", item=item("pay"), **place)
    server.script.append(Http(sse(done, event("completed", response={"usage": usage}))))

    got = await ask(at(server, OpenAIResponses), max_output_tokens=allowance)

    assert got.finish.reason == reason
