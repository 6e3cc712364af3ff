"""Keeps connections to models' servers open between calls, in one pool for each event loop."""

import math
import time
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import anyio
import httpx
from anyio.lowlevel import RunVar

from stateward.engine.core.errors import Failure
from stateward.engine.tls import ssl_context

IDLE_SECONDS = 5.0


@lru_cache(maxsize=256)
def proxy_for(origin: str) -> str | None:
    """The proxy that the environment names for this origin. This machine is always reached directly."""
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


class ConnectionPool:
    """One event loop's idle connections, each in a transport of its own.

    httpx scans all of a transport's connections for every request, which is quadratic in the calls under
    way. A stack of one-connection transports costs the same at any number.
    """

    _current: RunVar["ConnectionPool | None"] = RunVar("stateward.http", None)

    def __init__(self) -> None:
        self._idle: defaultdict[str, deque[tuple[float, httpx.AsyncHTTPTransport]]] = defaultdict(deque)
        self._finalizer = self._close_at_shutdown()

    @classmethod
    async def of_this_loop(cls) -> "ConnectionPool":
        if (pool := cls._current.get()) is None:
            cls._current.set(pool := cls())
            await anext(pool._finalizer)
        return pool

    async def _close_at_shutdown(self) -> AsyncGenerator[None]:
        # Both trio and asyncio close suspended async generators at shutdown. They share no other such hook.
        try:
            yield
        finally:
            self._current.set(None)
            await self._close_idle(before=math.inf)

    @asynccontextmanager
    async def acquire(self, url: httpx.URL) -> AsyncIterator[httpx.AsyncHTTPTransport]:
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
    limits = httpx.Limits(max_keepalive_connections=1, keepalive_expiry=IDLE_SECONDS)
    try:
        return httpx.AsyncHTTPTransport(verify=ssl_context(), limits=limits, proxy=proxy_for(origin))
    except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
        raise Failure(
            "permanent", f"cannot set up HTTP ({error}). Check SSL_CERT_FILE and the proxy variables."
        ) from None


async def _close(transport: httpx.AsyncHTTPTransport) -> None:
    with anyio.CancelScope(shield=True):
        await transport.aclose()
