"""MCP servers, and what a tool can ask for. `@tool` and `Memory` are in `stateward.engine`."""

from typing import TYPE_CHECKING

from stateward.engine.lazy import on_first_use
from stateward.engine.tools.headers import call_headers

__all__ = ["MCPServer", "call_headers"]

if TYPE_CHECKING:
    from stateward.engine.tools.mcp import MCPServer
else:
    __getattr__, __dir__ = on_first_use(__name__, {"MCPServer": "mcp"})
