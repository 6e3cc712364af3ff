"""What the fleet agent does to the world."""

import functools
import uuid
from datetime import datetime
from typing import Literal

import httpx
from pydantic import BaseModel, ConfigDict

from stateward.engine import Failure
from stateward.machines.fleets.events import identity
from stateward.machines.web import bearer, web_address

Kind = Literal["alert", "power_cycle", "call_technician"]


class Action(BaseModel):
    """A webhook's body. `at` is the time of the reading that called for it."""

    model_config = ConfigDict(frozen=True)

    action: Kind
    device: str
    at: datetime
    text: str

    @property
    def key(self) -> str:
        """The same for the same reading, even in another store."""
        name = f"stateward:fleet/{self.action}/{self.at.isoformat()}/{identity(self.device)}"
        return str(uuid.uuid5(uuid.NAMESPACE_URL, name))


class Webhooks:
    """The fleet's `deps`: where each action is POSTed. An action with no URL is only recorded."""

    def __init__(
        self,
        *,
        alert: str = "",
        power_cycle: str = "",
        call_technician: str = "",
        token: str | None = None,
        client: httpx.AsyncClient | None = None,
    ) -> None:
        given = {"alert": alert, "power_cycle": power_cycle, "call_technician": call_technician}
        self._urls = {kind: _address(kind, url) for kind, url in given.items() if url}
        self._token, self._given = token, client

    async def _post(self, action: Action) -> None:
        url = self._urls[action.action]
        headers = bearer(self._token) | {"Idempotency-Key": action.key}
        body = action.model_dump(mode="json") | {"key": action.key}
        response = await self._client.post(url, json=body, headers=headers)
        if response.is_success:
            return
        status = response.status_code
        message = f"{url.host} answered HTTP {status}."  # the URL's path is often a secret
        if action.action == "power_cycle":  # it has arrived, so no answer may lead to a second one
            raise Failure("unknown" if status >= 500 else "permanent", message, code=f"http_{status}")
        raise httpx.HTTPStatusError(message, request=response.request, response=response)

    @functools.cached_property
    def _client(self) -> httpx.AsyncClient:
        # A kept connection that the server has closed fails just as a lost reply does.
        return self._given or httpx.AsyncClient(timeout=15, limits=httpx.Limits(max_keepalive_connections=0))


def _address(kind: str, url: str) -> httpx.URL:
    complaint = f"the webhook for {kind} needs a URL that starts with https:// or http:// and a host."
    return web_address(url, complaint)
