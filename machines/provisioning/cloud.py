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
    """What `provisioner` needs of a provider, as its `deps`. Implement it if `HttpCloud` does not fit your API."""

    async def servers(self, region: str) -> tuple[Server, ...]:
        """List a region's servers, oldest first. The provisioner takes each of them as its own to remove.

        Args:
            region: The region's name.
        """

    async def create(self, region: str, count: int, key: str) -> tuple[Server, ...]:
        """Create servers, and return them.

        Args:
            region: The region's name.
            count: How many to create.
            key: An idempotency key, which each new server must keep as its `key`. If the key has been seen before,
                create nothing, and return the servers that were made for it.
        """

    async def delete(self, region: str, server: Server) -> None:
        """Delete a server. It is not an error if the server is already gone.

        Args:
            region: The region's name.
            server: The server to delete.
        """

    async def answers(self, server: Server) -> bool:
        """Whether the server itself is up, whatever the provider's API says.

        Args:
            server: The server to call.
        """


class HttpCloud:
    """A `Cloud` that lists, creates and deletes servers through a small JSON API.

    Args:
        api: The API's URL. A region's name takes the place of "{region}" in it, or else is added to its path.
        token: A bearer token for the API. It is not sent to the servers themselves.
        client: The HTTP client to use. By default it makes its own.

    Raises:
        ValueError: If `api` is not an HTTP or HTTPS address.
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
        """List a region's servers, with `GET {api}/servers`.

        Args:
            region: The region's name.
        """
        response = await self._api.request("GET", self._url(region))
        return _SERVERS.validate_json(response.raise_for_status().content)

    async def create(self, region: str, count: int, key: str) -> tuple[Server, ...]:
        """Create servers with `POST {api}/servers`, and return them.

        Args:
            region: The region's name.
            count: How many to create.
            key: An idempotency key, which is sent in the body and as the `Idempotency-Key` header.

        Raises:
            Failure: Of the kind "unknown", if the API reports success with anything but a list of servers.
        """
        response = await self._api.request("POST", self._url(region), key, json={"count": count, "key": key})
        try:
            return _SERVERS.validate_json(response.raise_for_status().content)
        except ValueError:
            raise Failure("unknown", f"{region} said OK, but not with a list of servers.") from None

    async def delete(self, region: str, server: Server) -> None:
        """Delete a server with `DELETE {api}/servers/{id}`. An answer of 404 or 410 counts as success.

        Args:
            region: The region's name.
            server: The server to delete.
        """
        response = await self._api.request("DELETE", f"{self._url(region)}/{quote(server.id, safe='')}")
        if response.status_code not in (404, 410):
            response.raise_for_status()

    async def answers(self, server: Server) -> bool:
        """Whether the server answers a GET of its `url` with a 2xx status. The timeout is five seconds.

        Args:
            server: The server to call.
        """
        try:
            return (await self._api.anonymous.get(server.url, timeout=5)).is_success
        except (httpx.HTTPError, httpx.InvalidURL):
            return False

    def _url(self, region: str) -> str:
        return self._base.replace("{region}", quote(region, safe="")) + "/servers"
