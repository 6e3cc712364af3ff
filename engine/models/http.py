"""Sends one POST to a model's server. This module is imported at the first call, since httpx is slow to import."""

import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from functools import lru_cache

import anyio
import httpx

from stateward.engine.core.errors import Failure
from stateward.engine.models.pool import ConnectionPool
from stateward.engine.models.response import ResponseReader
from stateward.engine.models.wire import Post, unsendable

CONNECT_SECONDS = 10.0
DRAIN_SECONDS = 0.25
MAX_REPLY_BYTES = 256 * 2**20


async def post(request: Post, reader: ResponseReader, client: httpx.AsyncClient | None) -> Failure | None:
    """Send the request once and feed the response to `reader`.

    A network error is returned, not raised: the reader may already have the whole reply, and httpx's own
    exception, whose frames hold the credentials, stays out of every traceback.
    """
    if (name := unsendable(request.headers)) is not None:
        return Failure(
            "permanent",
            f"the header {name!r} holds a line break or a character outside ASCII. "
            "Check the API key and any headers that you set.",
        )
    try:
        async with _response(request, client) as response:
            reader.start(response.status_code, response.headers)
            await _read(response, reader.feed)
    except (httpx.RequestError, ssl.SSLError) as error:
        return _network_failure(error, request)
    return None


@asynccontextmanager
async def _response(request: Post, client: httpx.AsyncClient | None) -> AsyncIterator[httpx.Response]:
    url = _parsed(request.url)
    timeout = httpx.Timeout(request.timeout, connect=min(request.timeout, CONNECT_SECONDS))
    if client is not None:
        sending = client.stream("POST", url, headers=request.headers, content=request.body, timeout=timeout)
        async with sending as response:
            yield response
        return
    extensions = {"timeout": timeout.as_dict()}
    message = httpx.Request("POST", url, headers=request.headers, content=request.body, extensions=extensions)
    pool = await ConnectionPool.of_this_loop()
    async with pool.acquire(url) as sender, aclosing(await sender.handle_async_request(message)) as response:
        yield response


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
    place = request.url.partition("?")[0]  # the query may hold a key
    cause: BaseException = error
    for _ in range(10):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return Failure(
                "permanent",
                f"the certificate of {place} is not trusted ({cause.verify_message}). "
                "For a private authority, name its certificate in SSL_CERT_FILE.",
                code="certificate",
            )
        inner = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else None
        cause = inner or cause.__cause__ or cause.__context__ or cause
    detail = (isinstance(cause, OSError) and str(cause)) or str(error) or type(error).__name__
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        return Failure(
            "transient",
            f"no connection to {place} ({detail}). Check that the server is up and the URL is right.",
            code="no_connection",
        )
    if isinstance(error, httpx.TimeoutException):
        return Failure(
            "transient",
            f"{place} was silent for {request.timeout:g} s. For a slow model, raise timeout=.",
            code="timeout",
        )
    return Failure("transient", f"the reply from {place} was cut off ({detail}).", code="cut_off")


@lru_cache(maxsize=256)
def _parsed(url: str) -> httpx.URL:
    try:
        return httpx.URL(url)
    except httpx.InvalidURL as error:
        raise Failure("permanent", f"the base URL cannot be used: {error}") from None
