"""The machine as an MCP tool, at /mcp. The `mcp` package takes a second to import, so that waits for a request."""

import functools
from collections.abc import Callable

import anyio
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from stateward.engine.web.chats import Chats


def routes(chats: Chats) -> list[Route]:
    return [Route("/mcp", _OnFirstUse(functools.partial(_endpoint, chats)), methods=["POST"])]


def _endpoint(chats: Chats) -> ASGIApp:
    from stateward.engine.web.mcp.server import Endpoint

    return Endpoint(chats)


class _OnFirstUse:
    """An ASGI app that is made, in a thread, when it is first called."""

    def __init__(self, make: Callable[[], ASGIApp]) -> None:
        self._make = make
        self._app: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._app = self._app or await anyio.to_thread.run_sync(self._make)
        await self._app(scope, receive, send)
