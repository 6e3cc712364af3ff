"""Any platform that takes a JSON POST and shows its posts in a feed: JSON, JSON Feed, RSS or Atom."""

import json
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import httpx

from stateward.engine import Failure
from stateward.machines.publishing.events import Receipt
from stateward.machines.publishing.outlet import HttpOutlet, address, squeezed, successful, without_markup

_TEXTS = ("text", "content_text", "content_html", "content", "encoded", "description", "summary", "title")


class Webhook(HttpOutlet):
    """POSTs `{"text": ..., "key": ...}` to `url`, and reads `feed`. The token goes to `url`'s origin alone."""

    def __init__(
        self, url: str, *, feed: str, token: str | None = None, client: httpx.AsyncClient | None = None
    ) -> None:
        super().__init__(url, token, client)
        self._feed = address(feed)

    async def mark(self, text: str) -> tuple[str, ...]:
        return tuple(id for id, entry in await self._entries() if _says(entry, text))

    async def post(self, text: str, key: str) -> Receipt:
        headers = self._login | {"Idempotency-Key": key}
        response = successful(
            await self._client.post(self._url, json={"text": text, "key": key}, headers=headers)
        )
        try:
            return Receipt(id=str(response.json()["id"]))
        except (ValueError, LookupError, TypeError):
            return Receipt()

    async def find(self, text: str, mark: tuple[str, ...], id: str | None) -> Receipt | None:
        """By the text alone, since the id that a webhook gives need not be the feed's."""
        for found, entry in await self._entries():
            if found not in mark and _says(entry, text):
                url = entry.get("url") or entry.get("link")
                return Receipt(id=found, url=url if isinstance(url, str) else None)
        return None

    async def withdraw(self, id: str) -> None:
        """A webhook has no way to."""

    async def _entries(self) -> list[tuple[str, dict[str, Any]]]:
        same = (self._feed.scheme, self._feed.netloc) == (self._url.scheme, self._url.netloc)
        headers = {"Cache-Control": "no-cache"} | (self._login if same else {})
        response = successful(await self._client.get(self._feed, headers=headers, follow_redirects=True))
        try:
            return list(_named(_parsed(response.content)))
        except (ValueError, LookupError, TypeError, AttributeError, ElementTree.ParseError):
            raise Failure("invalid", f"the feed at {self._feed.host} is not JSON, RSS or Atom.") from None


def _parsed(body: bytes) -> list[dict[str, Any]]:
    try:
        data = json.loads(body)
    except ValueError:
        root = ElementTree.fromstring(body.lstrip())
        if _tag(root) not in ("rss", "feed", "RDF"):
            raise
        items = [element for element in root.iter() if _tag(element) in ("item", "entry")]
        return [{_tag(part): "".join(part.itertext()) or part.get("href") for part in item} for item in items]
    return list(data["items"] if isinstance(data, dict) else data)


def _named(entries: list[dict[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Entries with no id go by their contents, and equal ones by how many there are."""
    seen: dict[str, int] = {}
    for entry in entries:
        names = (entry.get(field) for field in ("id", "guid", "url", "link", *_TEXTS))
        name = str(next((name for name in names if name), ""))
        seen[name] = seen.get(name, 0) + 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})", entry


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _says(entry: dict[str, Any], text: str) -> bool:
    fields = [entry[name] for name in _TEXTS if isinstance(entry.get(name), str)]
    return any(squeezed(text) in (squeezed(field), squeezed(without_markup(field))) for field in fields)
