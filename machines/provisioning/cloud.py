"""The provider's API, as the provisioner's `deps`."""

import functools
from typing import Any, Protocol
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter

from stateward.engine import Failure
from stateward.machines.provisioning.events import Server
from stateward.machines.web import bearer

_SERVERS = TypeAdapter(tuple[Server, ...])


class Cloud(Protocol):
    """Implement this for a provider whose API is not that of `HttpCloud`."""

    async def servers(self, region: str) -> tuple[Server, ...]: ...

    async def create(self, region: str, count: int, key: str) -> tuple[Server, ...]:
        """With a `key` that it has seen, it makes no more and returns those that it made."""

    async def delete(self, region: str, server: Server) -> None:
        """One that is gone already is no error."""

    async def answers(self, server: Server) -> bool:
        """Whether the server itself is up, whatever the API says."""


class HttpCloud:
    """`GET` and `POST {api}/servers`, and `DELETE {api}/servers/{id}`.

    A region's name takes the place of "{region}" in `api`, or else is added to its path.
    """

    def __init__(
        self, api: str, *, token: str | None = None, client: httpx.AsyncClient | None = None
    ) -> None:
        if not api.startswith(("http://", "https://")):
            raise ValueError(
                f"api={api!r} is not a URL. Write it like https://cloud.example.com/v1/{{region}}."
            )
        self._api = api.rstrip("/") if "{region}" in api else api.rstrip("/") + "/{region}"
        self._token, self._given = token, client

    async def servers(self, region: str) -> tuple[Server, ...]:
        response = (await self._send("GET", region)).raise_for_status()
        return _SERVERS.validate_json(response.content)

    async def create(self, region: str, count: int, key: str) -> tuple[Server, ...]:
        sent = await self._send(
            "POST", region, headers={"Idempotency-Key": key}, json={"count": count, "key": key}
        )
        try:
            return _SERVERS.validate_json(sent.raise_for_status().content)
        except ValueError:
            raise Failure("unknown", f"{region} said OK, but not with a list of servers.") from None

    async def delete(self, region: str, server: Server) -> None:
        response = await self._send("DELETE", region, "/" + quote(server.id, safe=""))
        if response.status_code not in (404, 410):
            response.raise_for_status()

    async def answers(self, server: Server) -> bool:
        try:
            return (await self._client.get(server.url, timeout=5)).is_success  # the API's token is not for it
        except (httpx.HTTPError, httpx.InvalidURL):
            return False

    async def _send(
        self,
        method: str,
        region: str,
        path: str = "",
        headers: dict[str, str] | None = None,
        json: Any = None,
    ) -> httpx.Response:
        url = f"{self._api.replace('{region}', quote(region, safe=''))}/servers{path}"
        return await self._client.request(
            method, url, headers=bearer(self._token) | (headers or {}), json=json
        )

    @functools.cached_property
    def _client(self) -> httpx.AsyncClient:
        return self._given or httpx.AsyncClient(timeout=30)
