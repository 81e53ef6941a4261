"""Effect ports that can go straight into `Agent(tools=[...])`."""

from remit.tools.function import Tool, tool

__all__ = ["Tool", "tool"]
