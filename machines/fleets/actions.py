"""The fleet agent's actions, and the webhooks that carry them out."""

import uuid
from datetime import datetime
from typing import Literal

import httpx
from pydantic import BaseModel

from stateward.engine import Failure
from stateward.machines.fleets.events import identity
from stateward.machines.web import ApiClient, parse_url

Kind = Literal["alert", "power_cycle", "call_technician"]


class Action(BaseModel, frozen=True):
    """A webhook's body. `at` is the time of the reading that called for it."""

    action: Kind
    device: str
    at: datetime
    text: str

    @property
    def key(self) -> str:
        """The idempotency key. It depends only on the action and the reading, so it is the same in any store."""
        name = f"stateward:fleet/{self.action}/{self.at.isoformat()}/{identity(self.device)}"
        return str(uuid.uuid5(uuid.NAMESPACE_URL, name))


class Webhooks:
    """The `deps` of `fleet`: the URL to which each kind of action is posted.

    The body is JSON with `action`, `device`, `at`, `text` and `key`. The key is also sent as the `Idempotency-Key`
    header. An action that has no URL is only recorded.

    Args:
        alert: The URL for alerts.
        power_cycle: The URL for power cycles.
        call_technician: The URL for calls to a technician.
        token: A bearer token to send to all three.
        client: The HTTP client to use. By default it makes its own.

    Raises:
        ValueError: If a URL is not an HTTP or HTTPS address.
    """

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
        message = "the webhook for {} needs a URL that starts with https:// or http:// and a host."
        self._urls = {kind: parse_url(url, message.format(kind)) for kind, url in given.items() if url}
        # No keep-alive: reusing a connection that the server has closed fails just as a lost reply does.
        self._api = ApiClient(token, client, timeout=15, limits=httpx.Limits(max_keepalive_connections=0))

    async def _post(self, action: Action) -> None:
        url, body = self._urls[action.action], action.model_dump(mode="json") | {"key": action.key}
        response = await self._api.request("POST", url, action.key, json=body)
        if response.is_success:
            return
        status = response.status_code
        message = f"{url.host} answered HTTP {status}."  # the URL's path is often a secret
        if action.action == "power_cycle":  # the request arrived, so a retry could cycle the power twice
            raise Failure("unknown" if status >= 500 else "permanent", message, code=f"http_{status}")
        raise httpx.HTTPStatusError(message, request=response.request, response=response)
