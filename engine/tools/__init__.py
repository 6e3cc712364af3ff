"""MCP servers, and what a tool can ask for. `@tool` and `Memory` are in `stateward.engine`."""

from stateward.engine.tools.headers import call_headers
from stateward.engine.tools.mcp import MCPServer

__all__ = ["MCPServer", "call_headers"]
