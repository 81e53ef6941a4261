"""Ready-made tools, to list in `Agent(tools=[...])`."""

from typing import TYPE_CHECKING

from remit.lazy import on_first_use
from remit.tools.function import Tool, tool

if TYPE_CHECKING:
    from remit.tools.command import CommandTool
    from remit.tools.connector import Connector, Operation
    from remit.tools.files.port import Files
    from remit.tools.mcp import MCP, OAuth
    from remit.tools.shell.port import Shell
else:
    _HOMES = {
        "tools.command": "CommandTool",
        "tools.connector": "Connector Operation",
        "tools.files.port": "Files",
        "tools.mcp": "MCP OAuth",
        "tools.shell.port": "Shell",
    }
    __getattr__, __dir__ = on_first_use(__name__, _HOMES)

__all__ = [
    "MCP",
    "CommandTool",
    "Connector",
    "Files",
    "OAuth",
    "Operation",
    "Shell",
    "Tool",
    "tool",
]
