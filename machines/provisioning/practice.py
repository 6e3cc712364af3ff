"""A fake provider on loopback, with the API that `HttpCloud` speaks."""

import itertools
from functools import partial
from typing import Any

from stateward.machines.practice import Received, Service

__all__ = ["PracticeCloud"]


class PracticeCloud(Service):
    """A fake provider with the API of `HttpCloud`. Try `provisioner` on it before it spends money.

    For the region "eu", the routes to give `fail` and `drop` are "GET /eu/servers", "POST /eu/servers" and "DELETE
    /eu/servers/{id}".

    Args:
        *regions: The names of its regions.

    Attributes:
        servers: The servers that are running, by region.
        duds: The regions whose servers never answer. Add a region to see a rollback.
    """

    def __init__(self, *regions: str) -> None:
        self.servers: dict[str, list[dict[str, str]]] = {region: [] for region in regions}
        self.duds: set[str] = set()
        self._numbers = itertools.count(1)
        handlers = {
            "GET /{region}/servers": self._list,
            "POST /{region}/servers": self._create,
            "DELETE /{region}/servers/{id}": self._delete,
            "GET /{region}/up/{id}": self._up,
        }
        super().__init__(
            {
                route.replace("{region}", region): partial(handler, region)
                for route, handler in handlers.items()
                for region in regions
            }
        )

    def _list(self, region: str, request: Received) -> Any:
        return self.servers[region]

    def _create(self, region: str, request: Received) -> Any:
        key, running = request.body["key"], self.servers[region]
        if not any(server["key"] == key for server in running):
            for _ in range(request.body["count"]):
                id = f"{region}-{next(self._numbers)}"
                running.append({"id": id, "url": f"{self.url}/{region}/up/{id}", "key": key})
        return 201, [server for server in running if server["key"] == key]

    def _delete(self, region: str, request: Received) -> Any:
        if (server := self._find(region, request)) is None:
            return 404, {"error": "no such server"}
        self.servers[region].remove(server)
        return 204, None

    def _up(self, region: str, request: Received) -> Any:
        return 200 if self._find(region, request) and region not in self.duds else 502, {}

    def _find(self, region: str, request: Received) -> dict[str, str] | None:
        return next((server for server in self.servers[region] if server["id"] == request.params["id"]), None)
