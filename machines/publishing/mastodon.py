"""Mastodon's REST API."""

import contextlib
import math
import re
from datetime import UTC, datetime
from typing import Literal, TypeVar, get_args
from urllib.parse import quote

import httpx
from pydantic import BaseModel, TypeAdapter

from stateward.engine import Failure
from stateward.machines.publishing.events import Receipt
from stateward.machines.publishing.outlet import HttpOutlet, squeezed, successful, without_markup

T = TypeVar("T")
Visibility = Literal["public", "unlisted", "private"]

_PAGE = 40
_MOST_PAGES = 25
_MENTION = re.compile(r"(@\w[\w.-]*)@[\w.-]*\w")


class _Entity(BaseModel):
    """An account or a status."""

    id: str
    url: str | None = None
    content: str = ""


_ONE, _MANY = TypeAdapter(_Entity), TypeAdapter(list[_Entity])


class Mastodon(HttpOutlet):
    """An account on a server. The token needs the scopes read:accounts, read:statuses and write:statuses."""

    def __init__(
        self,
        url: str,
        *,
        token: str | None,
        visibility: Visibility = "public",
        client: httpx.AsyncClient | None = None,
    ) -> None:
        if visibility not in get_args(Visibility):
            raise ValueError(f"visibility={visibility!r} is not one of {', '.join(get_args(Visibility))}.")
        super().__init__(url, token, client)
        self._visibility = visibility
        self._account: str | None = None

    async def mark(self, text: str) -> tuple[str, ...]:
        return tuple(status.id for status in await self._statuses({"limit": "1"}))

    async def post(self, text: str, key: str) -> Receipt:
        body = {"status": text, "visibility": self._visibility}
        headers = self._login | {"Idempotency-Key": key}
        response = _checked(await self._client.post(self._at("statuses"), json=body, headers=headers))
        try:
            status = _ONE.validate_json(response.content)
        except ValueError:
            raise Failure("unknown", f"{self._url.host} said OK, but not with a status.") from None
        return Receipt(id=status.id, url=status.url)

    async def find(self, text: str, mark: tuple[str, ...], id: str | None) -> Receipt | None:
        query = {"limit": str(_PAGE)} | ({"since_id": mark[0]} if mark else {})
        for _ in range(_MOST_PAGES):
            page = await self._statuses(query)
            for status in page:
                if status.id == id or _as_shown(without_markup(status.content)) == _as_shown(text):
                    return Receipt(id=status.id, url=status.url)
            if len(page) < _PAGE:
                return None
            query["max_id"] = page[-1].id
        raise Failure("permanent", f"the account has posted over {_PAGE * _MOST_PAGES:,} times since.")

    async def withdraw(self, id: str) -> None:
        response = await self._client.delete(self._at("statuses", id), headers=self._login)
        if response.status_code != 404:
            _checked(response)

    async def _statuses(self, query: dict[str, str]) -> list[_Entity]:
        if self._account is None:
            self._account = (await self._get(_ONE, self._at("accounts", "verify_credentials"), {})).id
        return await self._get(_MANY, self._at("accounts", self._account, "statuses"), query)

    async def _get(self, shape: TypeAdapter[T], url: str, query: dict[str, str]) -> T:
        return shape.validate_json(
            _checked(await self._client.get(url, params=query, headers=self._login)).content
        )

    def _at(self, *path: str) -> str:
        return "/".join([str(self._url).rstrip("/"), "api/v1", *(quote(part, safe="") for part in path)])


def _checked(response: httpx.Response) -> httpx.Response:
    """Mastodon gives the end of a rate limit as a time, in a header of its own."""
    if response.status_code == 429:
        with contextlib.suppress(KeyError, ValueError, TypeError):
            left = datetime.fromisoformat(response.headers["x-ratelimit-reset"]) - datetime.now(UTC)
            response.headers.setdefault("retry-after", str(math.ceil(left.total_seconds())))
    return successful(response)


def _as_shown(text: str) -> str:
    """A mention is shown without its server."""
    return squeezed(_MENTION.sub(r"\1", text)).casefold()
