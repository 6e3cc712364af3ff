"""Who a request is from, and whether it comes from a place that may ask."""

import contextlib
import dataclasses
import hashlib
import hmac
import inspect
import ipaddress
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any
from urllib.parse import quote, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from stateward.engine.core.arguments import check_id
from stateward.engine.web.errors import Refused

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


@dataclasses.dataclass(frozen=True)
class Identity:
    """Who sent a request. The `identify` function that you give to `web_app` returns one.

    Attributes:
        actor: Their name or id, which is journalled with all that they send. A chat belongs to the actor who
            started it.
        operator: Whether they may use the console, and reach every run.
        metadata: JSON data that is journalled with all that they send, such as the role that an `Approver` asks
            for.

    Raises:
        ValueError: If `actor` is not text of 1 to 1,000 characters.
        TypeError: If `operator` is not a bool, or `metadata` is not a mapping.
    """

    actor: str
    operator: bool = False
    metadata: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        check_id(self.actor, "an Identity's actor")
        if not isinstance(self.operator, bool):  # the text "false", from a header, would count as true
            raise TypeError(f"Identity(operator={self.operator!r}) must be True or False.")
        if not isinstance(self.metadata, Mapping):
            raise TypeError('an Identity\'s metadata must be a mapping, such as {"role": "supervisor"}.')


Identify = Callable[[Request], Identity | Awaitable[Identity | None] | None]


async def identity_of(request: Request, identify: Identify) -> Identity:
    """Ask `identify`. A plain function may block, so it is called in a thread."""
    is_async = inspect.iscoroutinefunction(identify)
    found = identify(request) if is_async else await run_in_threadpool(identify, request)
    who = await found if inspect.isawaitable(found) else found
    if who is None:
        raise Refused(401, "sign in first.")
    if not isinstance(who, Identity):
        raise TypeError(
            f"identify returned a {type(who).__name__}. Return Identity(actor), or None to refuse."
        )
    return who


def check_origin(request: Request, trusted: Collection[str]) -> None:
    """Refuse what another site's page makes a browser send, since the browser adds the user's cookies to it.

    A page cannot set `Sec-Fetch-Site` or `Origin`. A request with neither is not a page's, or only follows a link.
    """
    origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
    if origin in trusted or site == "same-origin":
        return
    is_foreign = origin is not None and origin.partition("://")[2] != request.headers.get("host")
    if is_foreign or (site is not None and request.method not in SAFE_METHODS):
        raise Refused(
            403, "a page of another origin may not call this server. If it is yours, list it in origins=."
        )


class TokenAccess:
    """The way in when there is no `identify`: from this machine alone, with a token. Its holder is `holder`."""

    def __init__(self, token: str, holder: Identity) -> None:
        self._token, self._holder = token, holder
        # A browser sends a host's cookies to all its ports, so each token has a cookie of its own name.
        self._cookie_name = f"stateward-{self._derived('name')[:8]}"
        self._cookie_value = self._derived("value")

    async def identify(self, request: Request) -> Identity:
        _check_local(request)
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _same(bearer.strip(), self._token):
            return self._holder
        if _same(request.cookies.get(self._cookie_name, ""), self._cookie_value):
            return self._holder
        raise Refused(
            401,
            "this needs the server's token. Open the address that it printed, or send the header "
            "'Authorization: Bearer TOKEN'.",
        )

    def sign_in(self, request: Request) -> Response | None:
        """For an address with the token in it: set a cookie, and send the browser on to the address without it."""
        _check_local(request)
        if request.method != "GET" or not _same(request.query_params.get("token", ""), self._token):
            return None
        rest = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
        path = quote(f"/{request.scope['path'].lstrip('/')}")  # two slashes would name another host
        response = RedirectResponse(f"{path}?{rest}" if rest else path, 303)
        prefix = quote(request.scope.get("root_path", "")) or "/"
        response.set_cookie(self._cookie_name, self._cookie_value, path=prefix, httponly=True, samesite="lax")
        return response

    def _derived(self, purpose: str) -> str:
        return hmac.new(_bytes(self._token), purpose.encode(), hashlib.sha256).hexdigest()


def _check_local(request: Request) -> None:
    """The Host matters too, since another site can point a name of its own at 127.0.0.1."""
    is_proxied = any(name in request.headers for name in _PROXY_HEADERS)
    if is_proxied or request.client is None or not _is_loopback(request.client.host):
        raise Refused(403, "with no identify=, this server answers only its own machine, and no proxy.")
    host = request.headers.get("host", "").lower()
    name, _, port = host.rpartition(":")
    name = name if port.isdecimal() else host
    if name != "localhost" and not _is_loopback(name.removeprefix("[").removesuffix("]")):
        raise Refused(403, "with no identify=, the Host must be localhost or a loopback address.")


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host)
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback
    return False


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(_bytes(given), _bytes(secret))


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
