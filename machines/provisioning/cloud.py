"""The provider's API, as the provisioner's `deps`."""

from typing import Protocol
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter

from stateward.engine import Failure
from stateward.machines.provisioning.events import Server
from stateward.machines.web import ApiClient

_SERVERS = TypeAdapter(tuple[Server, ...])


class Cloud(Protocol):
    """Implement this for a provider whose API is not that of `HttpCloud`."""

    async def servers(self, region: str) -> tuple[Server, ...]: ...

    async def create(self, region: str, count: int, key: str) -> tuple[Server, ...]:
        """Create servers. Given a `key` that it has seen before, return the servers made for that key instead."""

    async def delete(self, region: str, server: Server) -> None:
        """Delete a server. It is not an error if the server is already gone."""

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
        self._base = api.rstrip("/") if "{region}" in api else api.rstrip("/") + "/{region}"
        self._api = ApiClient(token, client, timeout=30)

    async def servers(self, region: str) -> tuple[Server, ...]:
        response = await self._api.request("GET", self._url(region))
        return _SERVERS.validate_json(response.raise_for_status().content)

    async def create(self, region: str, count: int, key: str) -> tuple[Server, ...]:
        response = await self._api.request("POST", self._url(region), key, json={"count": count, "key": key})
        try:
            return _SERVERS.validate_json(response.raise_for_status().content)
        except ValueError:
            raise Failure("unknown", f"{region} said OK, but not with a list of servers.") from None

    async def delete(self, region: str, server: Server) -> None:
        response = await self._api.request("DELETE", f"{self._url(region)}/{quote(server.id, safe='')}")
        if response.status_code not in (404, 410):
            response.raise_for_status()

    async def answers(self, server: Server) -> bool:
        try:
            return (await self._api.anonymous.get(server.url, timeout=5)).is_success
        except (httpx.HTTPError, httpx.InvalidURL):
            return False

    def _url(self, region: str) -> str:
        return self._base.replace("{region}", quote(region, safe="")) + "/servers"
