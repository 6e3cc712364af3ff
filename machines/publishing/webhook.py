"""Any platform that takes a JSON POST and shows its posts in a feed: JSON, JSON Feed, RSS or Atom."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import httpx

from stateward.engine import Failure
from stateward.machines.publishing.events import Receipt
from stateward.machines.publishing.outlet import check_response, outlet_url, without_markup, without_spaces
from stateward.machines.web import ApiClient

_TEXT_FIELDS = (
    "text",
    "content_text",
    "content_html",
    "content",
    "encoded",
    "description",
    "summary",
    "title",
)


class Webhook:
    """An `Outlet` for any platform that takes a JSON POST, and shows its posts in a feed.

    Args:
        url: Where to post `{"text": ..., "key": ...}`.
        feed: The URL of the feed: RSS, Atom, JSON Feed, or a JSON array of objects.
        token: A bearer token. It is sent for the feed too only if that has the same origin as `url`.
        client: The HTTP client to use. By default it makes its own.

    Raises:
        ValueError: If `url` or `feed` is not an HTTP or HTTPS address.
    """

    def __init__(
        self, url: str, *, feed: str, token: str | None = None, client: httpx.AsyncClient | None = None
    ) -> None:
        self._url, self._feed = outlet_url(url), outlet_url(feed)
        self._api = ApiClient(token, client, timeout=30)

    async def mark(self, text: str) -> tuple[str, ...]:
        """The ids of the feed's entries that already have this text.

        Args:
            text: The text that is about to be posted.
        """
        return tuple(id for id, entry in await self._entries() if _has_text(entry, text))

    async def post(self, text: str, key: str) -> Receipt:
        """Send a post to the webhook.

        Args:
            text: Its text.
            key: An idempotency key, which is sent in the body and as the `Idempotency-Key` header.

        Raises:
            Failure: Of the kind "unknown", if the answer does not show whether the post was stored.
        """
        body = {"text": text, "key": key}
        response = check_response(await self._api.request("POST", self._url, key, json=body))
        try:
            return Receipt(id=str(response.json()["id"]))
        except (ValueError, LookupError, TypeError):
            return Receipt()

    async def find(self, text: str, mark: tuple[str, ...], id: str | None) -> Receipt | None:
        """Look for a new entry with this text in the feed. Returns None if there is none.

        Args:
            text: The post's text. White space and HTML tags are ignored.
            mark: What `mark` returned before the first try.
            id: Not used, since the id that a webhook gives need not be the feed's.

        Raises:
            Failure: Of the kind "invalid", if the feed is not JSON, RSS or Atom.
        """
        for found, entry in await self._entries():
            if found not in mark and _has_text(entry, text):
                url = entry.get("url") or entry.get("link")
                return Receipt(id=found, url=url if isinstance(url, str) else None)
        return None

    async def withdraw(self, id: str) -> None:
        """Do nothing, since a webhook cannot delete a post.

        Args:
            id: The id that `post` gave.
        """

    async def _entries(self) -> list[tuple[str, dict[str, Any]]]:
        same = (self._feed.scheme, self._feed.netloc) == (self._url.scheme, self._url.netloc)
        headers = {"Cache-Control": "no-cache"} | (self._api.auth_headers if same else {})
        response = await self._api.anonymous.get(self._feed, headers=headers, follow_redirects=True)
        body = check_response(response).content
        try:
            return list(_with_ids(_parse_feed(body)))
        except (ValueError, LookupError, TypeError, AttributeError, ElementTree.ParseError):
            raise Failure("invalid", f"the feed at {self._feed.host} is not JSON, RSS or Atom.") from None


def _parse_feed(body: bytes) -> list[dict[str, Any]]:
    try:
        data = json.loads(body)
    except ValueError:
        root = ElementTree.fromstring(body.lstrip())
        if _tag(root) not in ("rss", "feed", "RDF"):
            raise
        items = [element for element in root.iter() if _tag(element) in ("item", "entry")]
        return [{_tag(part): "".join(part.itertext()) or part.get("href") for part in item} for item in items]
    return list(data["items"] if isinstance(data, dict) else data)


def _with_ids(entries: list[dict[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Give each entry an id: its own, or else its text, with a number added to tell repeats apart."""
    seen = Counter[str]()
    for entry in entries:
        names = (entry.get(field) for field in ("id", "guid", "url", "link", *_TEXT_FIELDS))
        name = str(next((name for name in names if name), ""))
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})", entry


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _has_text(entry: dict[str, Any], text: str) -> bool:
    fields = [entry[name] for name in _TEXT_FIELDS if isinstance(entry.get(name), str)]
    return without_spaces(text) in map(without_spaces, [*fields, *map(without_markup, fields)])
