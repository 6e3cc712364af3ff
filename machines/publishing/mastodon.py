"""Mastodon's REST API."""

import contextlib
import math
import re
from datetime import UTC, datetime
from typing import Literal, get_args
from urllib.parse import quote

import httpx
from pydantic import BaseModel, TypeAdapter

from stateward.engine import Failure
from stateward.machines.publishing.events import Receipt
from stateward.machines.publishing.outlet import check_response, outlet_url, without_markup, without_spaces
from stateward.machines.web import ApiClient

Visibility = Literal["public", "unlisted", "private"]

_PAGE_SIZE = 40
_MAX_PAGES = 25
_MENTION = re.compile(r"(@\w[\w.-]*)@[\w.-]*\w")


class _Entity(BaseModel):
    """An account or a status."""

    id: str
    url: str | None = None
    content: str = ""


_ONE, _MANY = TypeAdapter(_Entity), TypeAdapter(list[_Entity])


class Mastodon:
    """An `Outlet` for an account on a Mastodon server.

    Args:
        url: The server's address, such as "https://social.example.com".
        token: The account's access token, with the scopes `read:accounts`, `read:statuses` and `write:statuses`.
        visibility: Who sees the posts: "public", "unlisted" or "private".
        client: The HTTP client to use. By default it makes its own.

    Raises:
        ValueError: If `url` is not an HTTP or HTTPS address, or `visibility` is none of the three.
    """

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
        self._url, self._api = outlet_url(url), ApiClient(token, client, timeout=30)
        self._visibility = visibility
        self._account: str | None = None

    async def mark(self, text: str) -> tuple[str, ...]:
        """The id of the account's newest status, if it has one.

        Args:
            text: The text that is about to be posted, which this outlet does not need.
        """
        return tuple(status.id for status in await self._statuses({"limit": "1"}))

    async def post(self, text: str, key: str) -> Receipt:
        """Post a status.

        Args:
            text: Its text.
            key: An idempotency key, which is sent as the `Idempotency-Key` header.

        Raises:
            Failure: Of the kind "unknown", if the answer does not show whether the status was posted.
        """
        body = {"status": text, "visibility": self._visibility}
        response = _checked(await self._api.request("POST", self._endpoint("statuses"), key, json=body))
        try:
            status = _ONE.validate_json(response.content)
        except ValueError:
            raise Failure("unknown", f"{self._url.host} said OK, but not with a status.") from None
        return Receipt(id=status.id, url=status.url)

    async def find(self, text: str, mark: tuple[str, ...], id: str | None) -> Receipt | None:
        """Look for a post among the account's statuses since `mark`. Returns None if it is not there.

        Args:
            text: The post's text. A status matches if it reads the same, apart from markup, spaces and letter case.
            mark: What `mark` returned before the first try.
            id: The id that `post` gave, if it gave one. A status with this id matches too.

        Raises:
            Failure: Of the kind "permanent", if the post is not among the newest 1,000 statuses and there may be
                more.
        """
        query = {"limit": str(_PAGE_SIZE)} | ({"since_id": mark[0]} if mark else {})
        for _ in range(_MAX_PAGES):
            page = await self._statuses(query)
            for status in page:
                if status.id == id or _as_shown(without_markup(status.content)) == _as_shown(text):
                    return Receipt(id=status.id, url=status.url)
            if len(page) < _PAGE_SIZE:
                return None
            query["max_id"] = page[-1].id
        raise Failure("permanent", f"the account has posted over {_PAGE_SIZE * _MAX_PAGES:,} times since.")

    async def withdraw(self, id: str) -> None:
        """Delete a status. It is not an error if the status is already gone.

        Args:
            id: The id that `post` gave.
        """
        response = await self._api.request("DELETE", self._endpoint("statuses", id))
        if response.status_code != 404:
            _checked(response)

    async def _statuses(self, query: dict[str, str]) -> list[_Entity]:
        if self._account is None:
            self._account = _ONE.validate_json(await self._get_account("verify_credentials")).id
        return _MANY.validate_json(await self._get_account(self._account, "statuses", **query))

    async def _get_account(self, *path: str, **query: str) -> bytes:
        response = await self._api.request("GET", self._endpoint("accounts", *path), params=query)
        return _checked(response).content

    def _endpoint(self, *path: str) -> str:
        return "/".join([str(self._url).rstrip("/"), "api/v1", *(quote(part, safe="") for part in path)])


def _checked(response: httpx.Response) -> httpx.Response:
    """Mastodon gives the end of a rate limit as a time, in a header of its own."""
    if response.status_code == 429:
        with contextlib.suppress(KeyError, ValueError, TypeError):
            left = datetime.fromisoformat(response.headers["x-ratelimit-reset"]) - datetime.now(UTC)
            response.headers.setdefault("retry-after", str(math.ceil(left.total_seconds())))
    return check_response(response)


def _as_shown(text: str) -> str:
    """A mention is shown without its server."""
    return without_spaces(_MENTION.sub(r"\1", text)).casefold()
