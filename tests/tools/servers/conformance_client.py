"""What the conformance suite runs: an agent that makes the scenario's call, through Remit."""

import os
import sys

from remit import Agent
from remit.testing import ScriptedProvider, call
from remit.tools import MCP

CALLS = {
    "initialize": [],
    "tools_call": [call("suite.add_numbers", a=2, b=3)],
    "elicitation-sep1034-client-defaults": [call("suite.test_client_elicitation_defaults")],
    "sse-retry": [call("suite.test_reconnection")],
}
calls = CALLS[os.environ["MCP_CONFORMANCE_SCENARIO"]]
server = MCP("suite", url=sys.argv[-1], elicit=lambda message, schema: {})
run = Agent("client", model=ScriptedProvider([*calls, "Done."]), tools=[server]).run_sync("Go.")
assert run.output == "Done."
assert [effect.status for effect in run.effects] == ["performed"] * len(calls), run.effects
assert not any("is_error" in effect.result for effect in run.effects), run.effects
