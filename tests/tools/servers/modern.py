"""A server on the official SDK, which speaks the newest protocol. It prints its port if on HTTP."""

import socket
import sys

import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("modern", log_level="ERROR")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def protocol(ctx: Context) -> str:
    """Name the protocol in use."""
    return ctx.request_context.protocol_version


@server.tool()
def greet(ctx: Context) -> str | types.InputRequiredResult:
    """Ask for a name, and greet it."""
    if ctx.input_responses:
        return f"Hello, {ctx.input_responses['who'].content['name']}."
    form = {"type": "object", "properties": {"name": {"type": "string"}}}
    question = types.ElicitRequestFormParams(message="Who?", requested_schema=form)
    return types.InputRequiredResult(input_requests={"who": types.ElicitRequest(params=question)})


if sys.argv[1] == "stdio":
    server.run()
else:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
