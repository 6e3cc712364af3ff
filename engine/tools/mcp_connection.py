"""The connection to an MCP server.

The SDK's client must be entered and left by one task, while runs come and go on any loop. So a task on the
background loop holds it, and every call is run on that loop. What matters most is telling a request that was never
sent, which may be tried again, from one whose reply was lost.
"""

import atexit
import contextlib
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import anyio
import httpx2
import mcp_types as types
from mcp import Client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from pydantic import JsonValue, ValidationError

from stateward.engine.core.credentials import mask, secret_words
from stateward.engine.core.errors import Failure, FailureKind, StatewardError, explain
from stateward.engine.core.messages import Schema
from stateward.engine.loop import forking, threads
from stateward.engine.loop.loops import Loop, PortalCall, background_loop, current_loop
from stateward.engine.tls import ssl_context
from stateward.engine.tools.mcp_results import error_in, value_in

T = TypeVar("T")

_MAX_PAGES = 1_000
_NO_SUCH_SESSION = (400, 404)
"""The protocol says 404, and many servers answer 400."""
_REFUSALS = (types.METHOD_NOT_FOUND, types.INVALID_REQUEST, types.PARSE_ERROR)


@dataclass
class _Exchange:
    """One request's extra headers, and the HTTP facts about it that the SDK's errors leave out."""

    headers: dict[str, str] = field(default_factory=dict)
    unsent: Exception | None = None
    status: int | None = None
    retry_after: float | None = None
    has_session: bool = False
    session_expired: bool = False


class _Session:
    """One lifetime of the SDK's client. Once `ready` is set, it has a `client` or has failed to connect."""

    def __init__(self) -> None:
        self.ready, self.closing, self.closed = anyio.Event(), anyio.Event(), anyio.Event()
        self.opening = anyio.CancelScope()
        self.exchange = _Exchange()
        self.client: Client | None = None
        self.error: BaseException | None = None


_exchange: ContextVar[_Exchange] = ContextVar("stateward MCP exchange")
_open: set["Connection"] = set()
forking.in_child(_open.clear)


class Connection:
    """Connects on first use, and again after the session ends. A subclass gives the transport."""

    def __init__(self, name: str, timeout: float, secrets: list[str]) -> None:
        self.name, self._timeout = name, timeout
        self._secrets = secret_words(secrets)
        self._session: _Session | None = None
        self._loop: Loop | None = None

    def transport(self, session: _Session) -> Any:
        raise NotImplementedError

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        with threads.real_time():
            loop = self._owner_loop()
            return await (work() if loop is current_loop() else PortalCall(loop, work).join())

    def run_blocking(self, work: Callable[[], Awaitable[T]], name: str) -> T:
        if self._owner_loop().thread == threading.get_ident():
            raise StatewardError(
                f"{name}() would block the loop that runs it. Write `await server.a{name}()`."
            )
        return PortalCall(self._owner_loop(), work).wait()

    async def list_tools(self) -> list[Schema]:
        session, found, cursor = await self._connect(), [], None
        for _ in range(_MAX_PAGES):
            async with self._request(session, {}, "transient") as client:
                with anyio.fail_after(self._timeout):
                    page = await client.list_tools(cursor=cursor, cache_mode="bypass")
            found += [
                Schema(name=tool.name, description=tool.description or "", json_schema=tool.input_schema)
                for tool in page.tools
            ]
            if (cursor := page.next_cursor) is None:
                return found
        raise Failure("permanent", f"MCP server {self.name} lists over {_MAX_PAGES:,} pages of tools.")

    async def call_tool(
        self, name: str, arguments: dict[str, Any], key: str, headers: dict[str, str]
    ) -> JsonValue:
        meta = {"stateward/idempotency-key": key}
        try:
            async with self._request(await self._connect(), headers, "unknown") as client:
                result = await client.call_tool(name, arguments, meta=meta)  # type: ignore[arg-type]
        except ValidationError as error:
            problem = f"answered with no result: {explain(error)}"
            raise self._failure("unknown", problem, "bad_reply") from None
        if result.is_error:
            problem = mask(error_in(result), self._secrets) or f"{name} failed."
            raise Failure("permanent", problem, code="tool_error")
        return value_in(result)

    async def close(self) -> None:
        if (session := self._session) is not None:
            session.closing.set()
            if not session.ready.is_set():
                session.opening.cancel()
            await session.closed.wait()

    def _owner_loop(self) -> Loop:
        if self._loop is None or not self._loop.is_background:  # a forked process has a new one
            self._loop, self._session = background_loop("trio"), None
        return self._loop

    @contextlib.asynccontextmanager
    async def _request(
        self, session: _Session, headers: dict[str, str], if_lost: FailureKind
    ) -> AsyncIterator[Client]:
        """Turn the errors of one request into `Failure`s. `if_lost` is the kind if it was sent and not answered."""
        assert session.client is not None
        token = _exchange.set(exchange := _Exchange(headers))
        try:
            yield session.client
        except (MCPError, TimeoutError) as error:
            if exchange.has_session and exchange.status in _NO_SUCH_SESSION:
                exchange.session_expired = exchange.status == 404 or await self._refuses_all(session, headers)
            if exchange.session_expired:
                session.closing.set()
            raise self._classify(error, exchange, if_lost) from None
        finally:
            _exchange.reset(token)

    async def _refuses_all(self, session: _Session, headers: dict[str, str]) -> bool:
        """Whether a 400 was about the session and not the request. Servers word that in many ways, so ask again."""
        assert session.client is not None
        _exchange.set(probe := _Exchange(headers))
        with contextlib.suppress(MCPError, ValidationError), anyio.move_on_after(self._timeout):
            await session.client.list_tools(cache_mode="bypass")
        return probe.status in _NO_SUCH_SESSION or session.closing.is_set()

    async def _connect(self) -> _Session:
        session = self._session
        if session is None or session.closing.is_set():
            self._session = session = fresh = _Session()
            current_loop().spawn(lambda: self._hold_session(fresh))
        await session.ready.wait()
        if session.client is not None:
            return session
        error = session.error
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, FileNotFoundError | PermissionError | NotADirectoryError):
            problem = f"cannot be started: {error}. Check the command and cwd"
            raise self._failure("permanent", problem, "no_program")
        if error is None:
            raise self._failure("transient", f"did not answer within {self._timeout:g} s", "no_connection")
        raise self._classify(error, session.exchange, "transient")

    async def _hold_session(self, session: _Session) -> None:
        _exchange.set(session.exchange)
        _open.add(self)
        try:
            with session.opening:
                session.opening.deadline = anyio.current_time() + self._timeout
                async with Client(self.transport(session), validate_tool_results=False) as client:
                    session.opening.deadline, session.client = float("inf"), client
                    session.ready.set()
                    await session.closing.wait()
        except Exception as error:
            session.error = error
        finally:
            if self._session is session:
                _open.discard(self)
            for event in (session.closing, session.ready, session.closed):
                event.set()

    def _classify(self, error: BaseException, exchange: _Exchange, if_lost: FailureKind) -> Failure:
        status = exchange.status or 200
        if exchange.unsent is not None:
            return self._failure(
                "transient", f"cannot be reached: {_reason(exchange.unsent)}", "no_connection"
            )
        if exchange.session_expired:
            return self._failure("transient", "has forgotten the session", "no_connection")
        if isinstance(error, MCPError) and error.code == types.INVALID_PARAMS:
            return self._failure("invalid", f"refused the request: {error}", "bad_arguments")
        if status >= 400:
            kind: FailureKind = (
                "transient" if status in (408, 429, 503) else if_lost if status >= 500 else "permanent"
            )
            return self._failure(
                kind, f"answered HTTP {status}: {error}", f"http_{status}", exchange.retry_after
            )
        if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
            kind = "permanent" if error.code in _REFUSALS else if_lost
            return self._failure(kind, f"answered: {error}", "mcp_error")
        return self._failure(if_lost, f"went away without answering: {str(error) or 'timed out'}", "cut_off")

    def _failure(self, kind: FailureKind, what: str, code: str, retry_after: float | None = None) -> Failure:
        message = mask(f"MCP server {self.name} {what.rstrip('.')}.", self._secrets)
        return Failure(kind, message, code=code, retry_after=retry_after)


class StdioConnection(Connection):
    """Starts the server as a subprocess, and talks to it over stdin and stdout."""

    def __init__(
        self,
        name: str | None,
        timeout: float,
        command: list[str],
        env: dict[str, str],
        cwd: str | Path | None,
    ) -> None:
        scripts = [word for word in command if word.endswith((".py", ".js"))]
        super().__init__(name or Path((*scripts, command[0])[0]).stem, timeout, [*env.values()])
        self._server = StdioServerParameters(command=command[0], args=command[1:], env=env, cwd=cwd)

    @contextlib.asynccontextmanager
    async def transport(self, session: _Session) -> AsyncIterator[Any]:
        """The SDK's transport, relayed so that the session ends with the server's output, and is then restarted."""

        async def relay() -> None:
            with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError), send:
                async for message in incoming:
                    await send.send(message)
            session.closing.set()

        send, receive = anyio.create_memory_object_stream[Any]()
        # In a notebook, sys.stderr is not a file that a process can be given.
        async with (
            stdio_client(self._server, sys.__stderr__ or sys.stderr) as (incoming, outgoing),
            receive,
            anyio.create_task_group() as group,
        ):
            group.start_soon(relay)
            yield receive, outgoing
            group.cancel_scope.cancel()


class HTTPConnection(Connection):
    """Talks to a server over streamable HTTP."""

    def __init__(self, name: str | None, timeout: float, url: str, headers: dict[str, str]) -> None:
        super().__init__(name or urlsplit(url).hostname or "mcp", timeout, [*headers.values()])
        self._url, self._headers = url, headers

    @contextlib.asynccontextmanager
    async def transport(self, session: _Session) -> AsyncIterator[Any]:
        # A tool's own timeout bounds the wait for an answer. A connection is not kept between requests, since
        # one that the server has just closed would make a request that never arrived look like a lost reply.
        timeout = httpx2.Timeout(None, connect=self._timeout)
        limits = httpx2.Limits(max_keepalive_connections=0)
        async with (
            _Client(headers=self._headers, timeout=timeout, limits=limits, verify=ssl_context()) as http,
            streamable_http_client(self._url, http_client=http, keep_open_on_network_error=True) as streams,
        ):
            yield streams


def _reason(error: BaseException) -> str:
    """The first message among an error and its causes. On trio, a certificate's refusal is wrapped in empty ones."""
    cause = error.__cause__ or error.__context__
    return str(error) or (_reason(cause) if cause else type(error).__name__)


class _Client(httpx2.AsyncClient):
    """Adds the current `_Exchange`'s headers to each POST, and notes there how it went."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        exchange = _exchange.get(_Exchange()) if request.method == "POST" else _Exchange()
        request.headers.update(exchange.headers)
        try:
            response = await super().send(request, **options)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            if exchange.status is None:
                exchange.unsent = error
            raise
        wait = response.headers.get("retry-after", "")
        exchange.status = response.status_code
        exchange.has_session = "mcp-session-id" in request.headers
        exchange.retry_after = float(wait) if wait.isdecimal() else None
        return response


@atexit.register
def _close_all() -> None:
    for connection in list(_open):
        connection.run_blocking(connection.close, "close")
