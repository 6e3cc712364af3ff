"""One POST to a model's server.

httpx is imported on first use, so that defining a machine does not pay for it.
"""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Protocol

import anyio

from stateward.engine.core.errors import Failure
from stateward.engine.models.pool import ConnectionPool

if TYPE_CHECKING:
    import httpx

CONNECT_SECONDS = 10.0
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

    if (name := unsendable(request.headers)) is not None:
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


def unsendable(headers: Mapping[str, object]) -> str | None:
    """The name of the first header that HTTP cannot carry."""
    for name, value in headers.items():
        if not (isinstance(value, str) and _HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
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
    pool = await ConnectionPool.of_this_loop()
    async with pool.acquire(url) as transport:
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
