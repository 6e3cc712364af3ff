"""What the publisher needs of a place to post, and what the two that ship have in common."""

from typing import Protocol

import httpx

from stateward.engine import Failure
from stateward.machines.publishing.events import Receipt
from stateward.machines.web import parse_url


class Outlet(Protocol):
    """What `publisher` needs of a place to post. Implement it if neither `Mastodon` nor `Webhook` fits."""

    async def mark(self, text: str) -> tuple[str, ...]:
        """Note where the feed stands, so that `find` can tell a new post from an older one with the same text.

        It is called once, before the first try at this outlet.

        Args:
            text: The text that is about to be posted.

        Returns:
            Any strings that `find` will need, such as the id of the newest post. They are stored in the journal.
        """

    async def post(self, text: str, key: str) -> Receipt:
        """Publish a post.

        Args:
            text: Its text.
            key: An idempotency key, to pass on if the platform takes one.

        Raises:
            Failure: It must raise `Failure("unknown", ...)` if it fails and may have posted all the same.
        """

    async def find(self, text: str, mark: tuple[str, ...], id: str | None) -> Receipt | None:
        """Look for a post in the feed, as a reader would. Returns None if it is not there.

        Args:
            text: The post's text.
            mark: What `mark` returned. Posts from before that must not match.
            id: The id that `post` gave, or None if that is not known.
        """

    async def withdraw(self, id: str) -> None:
        """Delete a post that was accepted but never shown, so that it cannot appear late.

        Do nothing if the platform does not allow that.

        Args:
            id: The id that `post` gave.
        """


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
