"""An MCP server to run as a process: over stdio, or with a socket's descriptor as its argument, over HTTP."""

import os
import socket
import sys

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import CallToolResult, TextContent

server = MCPServer("shop", log_level="CRITICAL")


@server.tool()
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="orders.refund", structured_output=False)
def refund(amount: float = 500) -> str:
    if amount < 0:
        raise ToolError("nothing to pay back")
    return f"refunded {amount:g}"


@server.tool(structured_output=False)
def picture() -> list:
    return ["a dot", Image(data=b"x", format="png")]


@server.tool()
def about(context: Context) -> dict[str, object]:
    request = context.request_context
    header = request.request.headers.get("x-pass") if request.request else None
    return {"pid": os.getpid(), "header": header, "meta": request.meta, "env": sorted(os.environ)}


@server.tool()
async def wait(seconds: float) -> None:
    await anyio.sleep(seconds)


arrived = []


@server.tool()
async def meet(parties: int) -> None:
    """Returns once this many calls are under way together."""
    arrived.append(own := anyio.Event())
    if len(arrived) == parties:
        while arrived:
            arrived.pop().set()
    await own.wait()


@server.tool()
def say(texts: list[str], structured: object = None, is_error: bool = False) -> CallToolResult:
    content = [TextContent(type="text", text=text) for text in texts]
    return CallToolResult(content=content, structured_content=structured, is_error=is_error)


@server.tool()
def rows() -> list[dict[str, int] | str]:
    return [{"a": 1}, "b"]


@server.tool()
def die() -> None:
    os._exit(1)


def with_faults(app):
    """X-Status is the status to answer with, as a proxy might. With X-Old it speaks only the protocol with sessions.

    After X-Forget, that session gets 400 for good. X-Once gets 400 the first time that its value is seen.
    """
    forgotten = set()

    async def serve(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if b"x-forget" in headers:
            forgotten.add(headers[b"mcp-session-id"])
        too_new = b"x-old" in headers and headers.get(b"mcp-method") == b"server/discover"
        is_refused = too_new or headers.get(b"mcp-session-id") in forgotten
        if b"x-once" in headers and headers[b"x-once"] not in forgotten:
            forgotten.add(headers[b"x-once"])
            is_refused = True
        if not (status := 400 if is_refused else headers.get(b"x-status")):
            return await app(scope, receive, send)
        await send(
            {"type": "http.response.start", "status": int(status), "headers": [(b"retry-after", b"7")]}
        )
        await send({"type": "http.response.body"})

    return serve


if __name__ == "__main__":
    if sys.argv[1:]:
        config = uvicorn.Config(with_faults(server.streamable_http_app()), log_level="critical")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        server.run()
