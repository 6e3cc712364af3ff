"""What the publisher needs of a place to post, and what the two that ship have in common."""

from typing import Protocol

import httpx

from stateward.engine import Failure
from stateward.machines.publishing.events import Receipt
from stateward.machines.web import parse_url


class Outlet(Protocol):
    """Implement this for another platform."""

    async def mark(self, text: str) -> tuple[str, ...]:
        """Whatever `find` needs to tell a new post with this text from those that are there already."""

    async def post(self, text: str, key: str) -> Receipt:
        """If it fails and may have posted all the same, it must raise `Failure("unknown", ...)`."""

    async def find(self, text: str, mark: tuple[str, ...], id: str | None) -> Receipt | None:
        """The post in the feed since the mark, by its id or its text."""

    async def withdraw(self, id: str) -> None:
        """If the platform allows it, delete a post that was accepted, so that it cannot show up late."""


def outlet_url(url: str) -> httpx.URL:
    return parse_url(url, "an outlet's or a feed's URL starts with https:// or http:// and a host.")


def check_response(response: httpx.Response) -> httpx.Response:
    """Return a successful response, or raise with its body. The error omits the URL's path, which may be a secret."""
    if response.is_success:
        return response
    request, status = response.request, response.status_code
    body = " ".join(response.text.split())[:200]
    message = f"{request.url.host} answered {request.method} with HTTP {status}: {body}"
    # A server may fail after it has stored the post, so only a 5xx with Retry-After is a definite refusal.
    # A form often reports success with a redirect.
    unsure = status in (302, 303) or (status >= 500 and "retry-after" not in response.headers)
    if request.method == "POST" and unsure:
        raise Failure("unknown", message, code=f"http_{status}")
    raise httpx.HTTPStatusError(message, request=request, response=response)


def without_spaces(text: str) -> str:
    """For comparing texts, since platforms rewrap lines and paragraphs."""
    return "".join(text.split())


def without_markup(html: str) -> str:
    if "<" not in html and "&" not in html:
        return html
    from bs4 import BeautifulSoup

    return BeautifulSoup(f"<div>{html}</div>", "html.parser").get_text()
