"""What every request passes through before it reaches a route, and every response on its way out."""

import re
from collections.abc import Collection

import anyio
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stateward.engine.core.errors import StoreError
from stateward.engine.loop.loops import logger
from stateward.engine.web.access import Identify, TokenAccess, check_origin, identity_of
from stateward.engine.web.errors import Refused
from stateward.engine.web.limits import OpenRequests, WebLimits, read_body

_HEADERS = {
    "cache-control": "no-store",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-frame-options": "SAMEORIGIN",
}

_CHAT_PATH = re.compile(r"/(ag-ui|ai-sdk)(/|$)")
"""The clients of these routes show a refusal's body as it is, so it is sent as text."""


class Gate:
    """ASGI middleware that refuses whoever may not come in, and leaves the others' `request.state.identity`.

    It also keeps exceptions from the client, since a mounted app's would reach its host's debug page.
    """

    def __init__(
        self, app: ASGIApp, access: Identify | TokenAccess, origins: Collection[str], limits: WebLimits
    ) -> None:
        self._app, self._access, self._origins, self._limits = app, access, origins, limits
        self._open = OpenRequests(limits)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        exchange = _Exchange(receive, send)
        try:
            await self._admit({**scope, "state": dict(scope.get("state", {}))}, exchange)
        except ClientDisconnect:
            pass
        except Exception as error:
            if exchange.has_started:
                raise  # the server then breaks the connection, so the client cannot take the response for whole
            path = scope["path"].removeprefix(scope.get("root_path", ""))
            await _response_to(error, as_text=bool(_CHAT_PATH.match(path)))(scope, receive, exchange.send)

    async def _admit(self, scope: Scope, exchange: "_Exchange") -> None:
        request, access = Request(scope), self._access
        check_origin(request, self._origins)
        if isinstance(access, TokenAccess):
            if redirect := access.sign_in(request):
                return await redirect(scope, exchange.from_client, exchange.send)
            access = access.identify
        request.state.identity = who = await identity_of(request, access)
        with self._open.counting(who.actor, who.operator):
            body = await read_body(Request(scope, exchange.from_client), self._limits.body)
            # A form cannot send this type, and a script of another origin must first ask permission.
            media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
            if request.method == "POST" and media_type != "application/json":
                raise Refused(415, "send JSON, with the header 'Content-Type: application/json'.")
            await exchange.run(self._app, scope, body)


class _Exchange:
    """One request and its response. If the client leaves, a route is stopped only once it has begun to respond.

    So what a route was asked to do is always done, and a stream that has nothing to send still frees its place.
    """

    def __init__(self, receive: Receive, send: Send) -> None:
        self.from_client, self._to_client = receive, send
        self._body: bytes | None = None
        self._started, self._left = anyio.Event(), anyio.Event()
        self._is_complete = False

    @property
    def has_started(self) -> bool:
        return self._started.is_set()

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            message = {**message, "headers": list(message.get("headers", ()))}
            headers = MutableHeaders(scope=message)
            for name, value in _HEADERS.items():
                headers.setdefault(name, value)
            self._started.set()
        elif not message.get("more_body"):
            self._is_complete = True
        await self._to_client(message)

    async def run(self, app: ASGIApp, scope: Scope, body: bytes) -> None:
        self._body, failure = body, None
        async with anyio.create_task_group() as group:
            group.start_soon(self._cancel_when_left, group.cancel_scope)
            try:
                await app(scope, self._receive, self.send)
            except Exception as error:  # raised below, so that the task group does not wrap it
                failure = error
            group.cancel_scope.cancel()
        if failure is not None:
            raise failure

    async def _receive(self) -> Message:
        if self._body is not None:
            body, self._body = self._body, None
            return {"type": "http.request", "body": body, "more_body": False}
        await self._left.wait()
        return {"type": "http.disconnect"}

    async def _cancel_when_left(self, route: anyio.CancelScope) -> None:
        while (await self.from_client())["type"] != "http.disconnect":
            pass
        await self._started.wait()
        self._left.set()
        if not self._is_complete:
            route.cancel()


def _response_to(error: Exception, as_text: bool) -> Response:
    if isinstance(error, Refused):
        return error.response(as_text)
    # It comes from the router, or from an `identify` that was written for FastAPI.
    if isinstance(error, HTTPException):
        response = Refused(error.status_code, error.detail).response(as_text)
        response.headers.update(error.headers or {})
        return response
    logger.error("a request failed", exc_info=error)
    return as_refusal(error).response(as_text)


def as_refusal(error: Exception) -> Refused:
    """What a client may be told of an exception."""
    if isinstance(error, Refused):
        return error
    if isinstance(error, StoreError):
        return Refused(503, "the server cannot reach its store. Send the same request again.")
    return Refused(500, "the server failed. Its log says why.")
