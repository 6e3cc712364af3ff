"""One POST to a model's server, and the pool of connections that it goes over.

httpx is imported on first use, so that defining a machine does not pay for it.
"""

from __future__ import annotations

import math
import re
import time
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache
from ipaddress import ip_address
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urlsplit

import anyio
from anyio.lowlevel import RunVar

from stateward.engine.core.errors import Failure

if TYPE_CHECKING:
    import ssl

    import httpx

CONNECT_SECONDS = 10.0
IDLE_SECONDS = 5.0
DRAIN_SECONDS = 0.25
MAX_REPLY_BYTES = 256 * 2**20

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")


@dataclass(frozen=True, slots=True)
class Post:
    """A request. Its repr is empty of data, since tracebacks may show local variables."""

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    timeout: float

    @property
    def place(self) -> str:
        """The URL without its query, which may hold a key."""
        return self.url.partition("?")[0]


class Receiver(Protocol):
    def start(self, status: int, headers: Mapping[str, str]) -> None: ...

    def feed(self, data: bytes) -> bool:
        """Take the next piece of the body, and say whether that is all that is wanted."""


async def post(request: Post, receiver: Receiver, client: httpx.AsyncClient | None = None) -> Failure | None:
    """Send once and feed the response to `receiver`.

    A network fault is returned, not raised: the receiver may have all that it needs, and httpx's own
    exception, whose frames hold the credentials, stays out of every traceback.
    """
    import ssl

    import httpx

    if (name := _unsendable(request.headers)) is not None:
        return Failure(
            "permanent",
            f"the header {name!r} holds a line break or a character outside ASCII. "
            "Check the API key and any headers that you set.",
        )
    timeout = httpx.Timeout(request.timeout, connect=min(request.timeout, CONNECT_SECONDS))
    try:
        async with _response(request, timeout, client) as response:
            receiver.start(response.status_code, response.headers)
            await _read(response, receiver.feed)
    except (httpx.RequestError, ssl.SSLError) as error:
        return _network_failure(error, request)
    return None


def _unsendable(headers: Mapping[str, str]) -> str | None:
    for name, value in headers.items():
        if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
            return name
    return None


@asynccontextmanager
async def _response(
    request: Post, timeout: httpx.Timeout, client: httpx.AsyncClient | None
) -> AsyncIterator[httpx.Response]:
    import httpx

    url = _parsed(request.url)
    if client is not None:
        async with client.stream(
            "POST", url, headers=request.headers, content=request.body, timeout=timeout
        ) as response:
            yield response
        return
    message = httpx.Request(
        "POST", url, headers=request.headers, content=request.body, extensions={"timeout": timeout.as_dict()}
    )
    pool = await _Pool.of_this_loop()
    async with pool.lend(url) as transport:
        response = await transport.handle_async_request(message)
        try:
            yield response
        finally:
            await response.aclose()


async def _read(response: httpx.Response, feed: Callable[[bytes], bool]) -> None:
    # Leaving this loop early would abandon httpx's nested generators, so it ends only by reaching the end
    # of the body, which also frees the connection for reuse, or by cancellation.
    size, wanted = 0, True
    problem: Exception | None = None
    try:
        with anyio.CancelScope() as scope:
            async for data in response.aiter_bytes():
                if not wanted:
                    continue
                try:
                    if (size := size + len(data)) > MAX_REPLY_BYTES:
                        raise Failure("permanent", f"the reply is over {MAX_REPLY_BYTES} bytes.")
                    if feed(data):
                        wanted, scope.deadline = False, anyio.current_time() + DRAIN_SECONDS
                except Exception as error:
                    wanted, problem = False, error
                    scope.cancel()
    except Exception:
        if wanted:
            raise
    if problem is not None:
        raise problem


def _network_failure(error: Exception, request: Post) -> Failure:
    import ssl

    import httpx

    cause: BaseException = error
    for _ in range(10):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return Failure(
                "permanent",
                f"the certificate of {request.place} is not trusted ({cause.verify_message}). "
                "For a private authority, name its certificate in SSL_CERT_FILE.",
                code="certificate",
            )
        inner = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else None
        cause = inner or cause.__cause__ or cause.__context__ or cause
    detail = (isinstance(cause, OSError) and str(cause)) or str(error) or type(error).__name__
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        return Failure(
            "transient",
            f"no connection to {request.place} ({detail}). Check that the server is up and the URL is right.",
            code="no_connection",
        )
    if isinstance(error, httpx.TimeoutException):
        return Failure(
            "transient",
            f"{request.place} was silent for {request.timeout:g} s. For a slow model, raise timeout=.",
            code="timeout",
        )
    return Failure("transient", f"the reply from {request.place} was cut off ({detail}).", code="cut_off")


@lru_cache(maxsize=256)
def _parsed(url: str) -> httpx.URL:
    import httpx

    try:
        return httpx.URL(url)
    except httpx.InvalidURL as error:
        raise Failure("permanent", f"the base URL cannot be used: {error}") from None


@cache
def _tls() -> ssl.SSLContext:
    import httpx

    return httpx.create_ssl_context()


@lru_cache(maxsize=256)
def proxy_for(origin: str) -> str | None:
    """The proxy that the environment names for this origin. This machine is always reached directly."""
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(origin)
    if _is_this_machine(parts.hostname or "") or proxy_bypass(parts.netloc):
        return None
    proxies = getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _is_this_machine(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host.rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


class _Pool:
    """One event loop's idle connections, each in a transport of its own.

    httpx scans all of a transport's connections for every request, which is quadratic in the calls under
    way. A stack of one-connection transports costs the same at any number.
    """

    _current: RunVar[_Pool | None] = RunVar("stateward.http", None)

    def __init__(self) -> None:
        self._idle: defaultdict[str, deque[tuple[float, httpx.AsyncHTTPTransport]]] = defaultdict(deque)
        self._life = self._until_the_loop_ends()

    @classmethod
    async def of_this_loop(cls) -> _Pool:
        if (pool := cls._current.get()) is None:
            cls._current.set(pool := cls())
            await anext(pool._life)
        return pool

    async def _until_the_loop_ends(self) -> AsyncGenerator[None]:
        # Closing the generators that are still suspended is the one shutdown hook that both loops have.
        try:
            yield
        finally:
            self._current.set(None)
            await self._close_idle(before=math.inf)

    @asynccontextmanager
    async def lend(self, url: httpx.URL) -> AsyncIterator[httpx.AsyncHTTPTransport]:
        origin = f"{url.scheme}://{url.netloc.decode()}"
        idle = self._idle[origin]
        transport = idle.pop()[1] if idle else _transport(origin)
        try:
            await self._close_idle(before=time.monotonic() - IDLE_SECONDS)
            yield transport
        except BaseException:
            await _close(transport)
            raise
        idle.append((time.monotonic(), transport))

    async def _close_idle(self, *, before: float) -> None:
        for idle in list(self._idle.values()):
            while idle and idle[0][0] < before:
                await _close(idle.popleft()[1])


def _transport(origin: str) -> httpx.AsyncHTTPTransport:
    import httpx

    limits = httpx.Limits(max_keepalive_connections=1, keepalive_expiry=IDLE_SECONDS)
    try:
        return httpx.AsyncHTTPTransport(verify=_tls(), limits=limits, proxy=proxy_for(origin))
    except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
        raise Failure(
            "permanent", f"cannot set up HTTP ({error}). Check SSL_CERT_FILE and the proxy variables."
        ) from None


async def _close(transport: httpx.AsyncHTTPTransport) -> None:
    with anyio.CancelScope(shield=True):
        await transport.aclose()
