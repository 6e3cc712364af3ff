"""What the agents' HTTP clients share."""

import functools
from typing import Any

import httpx

from stateward.engine import ssl_context


class ApiClient:
    """Sends requests with a bearer token. With no `client`, it makes one from `options` on first use."""

    def __init__(self, token: str | None, client: httpx.AsyncClient | None, **options: Any) -> None:
        self.auth_headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._client, self._options = client, options

    @functools.cached_property
    def anonymous(self) -> httpx.AsyncClient:
        """The underlying client, for requests that must not carry the token."""
        return self._client or httpx.AsyncClient(verify=ssl_context(), **self._options)

    async def request(
        self, method: str, url: httpx.URL | str, key: str | None = None, **options: Any
    ) -> httpx.Response:
        headers = self.auth_headers | ({} if key is None else {"Idempotency-Key": key})
        return await self.anonymous.request(method, url, headers=headers, **options)


def parse_url(url: str, message: str) -> httpx.URL:
    """Raise `ValueError(message)` unless it is an HTTP(S) URL. The error omits the URL, which may be a secret."""
    try:
        parsed = httpx.URL(url.strip())
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ValueError(message)
    return parsed
