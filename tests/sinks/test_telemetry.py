import os
import socket
import subprocess
import sys
from collections import Counter

import pytest

from remit import Runtime
from remit.hosts.telemetry import exporting
from tests.sinks.agents import SECRET, tree
from tests.sinks.collector import collector

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("OTEL_", "TRACE"))]:
        monkeypatch.delenv(name)
    return lambda **given: [monkeypatch.setenv(name, value) for name, value in given.items()]


async def traced():
    warnings = []
    with exporting(warnings.append) as tracer:
        assert (await Runtime(tracer=tracer).run(tree(), SECRET)).output == "Done."
    return warnings


async def test_a_receiver_gets_a_tree_with_the_right_parents_and_counts(variables):
    with collector() as seen:
        variables(OTEL_EXPORTER_OTLP_ENDPOINT=seen.url, TRACEPARENT=f"00-{TRACE}-{SPAN}-01")
        assert await traced() == []
    names = {one.id: one.name for one in seen.spans} | {SPAN: "caller"}
    assert Counter((names[one.parent], one.name) for one in seen.spans) == {
        ("caller", "invoke_agent lead"): 1,
        ("invoke_agent lead", "chat large"): 2,
        ("invoke_agent lead", "admit clerk"): 2,
        ("invoke_agent lead", "invoke_agent clerk"): 2,
        ("invoke_agent clerk", "chat small"): 4,
        ("invoke_agent clerk", "admit lookup"): 2,
        ("invoke_agent clerk", "execute_tool lookup"): 2,
    }
    for prefix in ("gen_ai.usage", "remit.total"):
        for name, total in (("input_tokens", 1110), ("output_tokens", 111)):
            assert sum(one.attributes.get(f"{prefix}.{name}", 0) for one in seen.spans) == total
    origins = {(one.trace, one.scope, one.resource["service.name"]) for one in seen.spans}
    assert origins == {(TRACE, "remit", "remit")}
    assert SECRET.encode() not in seen.bytes


async def test_the_standard_variables_are_honoured(variables):
    with collector() as seen:
        variables(
            OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{seen.url}/own",
            OTEL_EXPORTER_OTLP_HEADERS="x-team=support",
            OTEL_EXPORTER_OTLP_COMPRESSION="gzip",
            OTEL_SERVICE_NAME="refunds",
            OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="TRUE",
        )
        await traced()
    assert {(path, headers["x-team"]) for path, headers in seen.requests} == {("/own", "support")}
    assert seen.spans[0].resource["service.name"] == "refunds"
    assert SECRET.encode() in seen.bytes


@pytest.mark.parametrize(
    ("name", "value", "warning"),
    [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", " ", None),
        ("OTEL_SDK_DISABLED", "True", None),
        ("OTEL_TRACES_EXPORTER", "none", None),
        ("OTEL_TRACES_SAMPLER", "always_off", None),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "not gRPC"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "-1", "Spans are not exported"),
    ],
)
async def test_a_run_goes_on_when_export_is_off_or_set_wrongly(variables, name, value, warning):
    with collector() as seen:
        variables(**{"OTEL_EXPORTER_OTLP_ENDPOINT": seen.url, name: value})
        warnings = await traced()
    assert seen.requests == []
    assert [warning in one for one in warnings] == [True] * bool(warning)


PROGRAM = """
import asyncio
from remit import Runtime
from remit.hosts.telemetry import exporting
from tests.sinks.agents import tree
with exporting(print) as tracer:
    print(asyncio.run(Runtime(tracer=tracer).run(tree(), "Go.")).output)
"""


@pytest.mark.parametrize("fault", ["closed", "silent", "unauthorised"])
def test_a_dead_collector_changes_no_outcome_and_holds_up_no_exit(variables, fault, pytestconfig):
    with collector(None if fault == "silent" else 401) as seen, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}" if fault == "closed" else seen.url
        # An exit that waited for the export would outlast the test.
        variables(OTEL_EXPORTER_OTLP_ENDPOINT=url, OTEL_EXPORTER_OTLP_TIMEOUT="1000000")
        command = [sys.executable, "-c", PROGRAM]
        done = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("Done.\nSome spans were not exported.")
