"""What the publisher needs of a place to post, and what the two that ship have in common."""

import functools
from typing import Protocol

import httpx

from stateward.engine import Failure
from stateward.machines.publishing.events import Receipt
from stateward.machines.web import bearer, web_address


class Outlet(Protocol):
    """Implement this for another platform."""

    async def mark(self, text: str) -> tuple[str, ...]:
        """Whatever `find` needs to tell a new post with this text from those that are there already."""

    async def post(self, text: str, key: str) -> Receipt:
        """If it fails and may have posted all the same, it must raise `Failure("unknown", ...)`."""

    async def find(self, text: str, mark: tuple[str, ...], id: str | None) -> Receipt | None:
        """The post in the feed since the mark, by its id or its text."""

    async def withdraw(self, id: str) -> None:
        """See to it, if the platform allows, that a post which was accepted never shows up late."""


class HttpOutlet:
    def __init__(self, url: str, token: str | None, client: httpx.AsyncClient | None) -> None:
        self._url, self._token, self._given = address(url), token, client

    @functools.cached_property
    def _client(self) -> httpx.AsyncClient:
        return self._given or httpx.AsyncClient(timeout=30)

    @property
    def _login(self) -> dict[str, str]:
        return bearer(self._token)


def address(url: str) -> httpx.URL:
    return web_address(url, "an outlet's or a feed's URL starts with https:// or http:// and a host.")


def successful(response: httpx.Response) -> httpx.Response:
    """The response, or its error with what the server said. The URL's path is left out: it may be a secret."""
    if response.is_success:
        return response
    request, status = response.request, response.status_code
    said = " ".join(response.text.split())[:200]
    message = f"{request.url.host} answered {request.method} with HTTP {status}: {said}"
    # A server may fail after it has stored the post: only one that names a time to return has surely declined.
    # And a redirect is how a form says that it is done.
    unsure = status in (302, 303) or (status >= 500 and "retry-after" not in response.headers)
    if request.method == "POST" and unsure:
        raise Failure("unknown", message, code=f"http_{status}")
    raise httpx.HTTPStatusError(message, request=request, response=response)


def squeezed(text: str) -> str:
    """Platforms wrap lines and paragraphs as they like."""
    return "".join(text.split())


def without_markup(html: str) -> str:
    if "<" not in html and "&" not in html:
        return html
    from bs4 import BeautifulSoup

    return BeautifulSoup(f"<div>{html}</div>", "html.parser").get_text()
