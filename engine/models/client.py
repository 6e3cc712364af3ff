"""A model reached over HTTP: one call, from request to reply, in any of the protocols."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from stateward.engine.core.errors import Failure, StatewardError
from stateward.engine.core.messages import Chunk, Reply, Request, legal_name
from stateward.engine.models.attachments import objection_in, with_files_sorted
from stateward.engine.models.catalog import profile_of
from stateward.engine.models.codec import ModelEndpoint, ProtocolCodec
from stateward.engine.models.providers import CODECS, Provider
from stateward.engine.models.response import ResponseReader
from stateward.engine.models.results import NO_MESSAGES, finished, without_credentials
from stateward.engine.models.servers import host_of
from stateward.engine.models.settings import Cache, normalised, protocol_for
from stateward.engine.models.wire import Json, Post

if TYPE_CHECKING:
    import httpx

_SECRET_NAME = re.compile(r"auth|key|token|secret|cookie|password")


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class HttpModel:
    """A `Model` on HTTP. It holds no connection and reads the environment at each call, so it can be a global."""

    provider: Provider
    model: str
    given_url: str | None
    api_key: str | Callable[[], str] | None
    headers: Mapping[str, str]
    settings: Json
    timeout: float
    max_tokens_field: str | None
    cache: Cache
    client: httpx.AsyncClient | None

    @property
    def name(self) -> str:
        return f"{self.provider.name}:{self.model}"

    @property
    def base_url(self) -> str:
        """Raises `StatewardError` if the environment names one that is not a URL."""
        return self.given_url or self.provider.url()

    def __repr__(self) -> str:
        return f"model({self.name!r})"

    async def complete(self, request: Request, on_chunk: Callable[[Chunk], None] | None = None) -> Reply:
        from stateward.engine.models import http  # not sooner, so that defining a machine loads no httpx

        try:
            codec, post = self._prepare(request, stream=on_chunk is not None)
        except StatewardError as error:
            raise Failure("permanent", f"{self.name}: {error}", code="bad_request") from None
        redact = functools.partial(_redact, post=post)
        reader = ResponseReader(codec, on_chunk, redact)
        return finished(reader.result(await http.post(post, reader, self.client)), request, self.name, redact)

    def _prepare(self, request: Request, *, stream: bool) -> tuple[ProtocolCodec, Post]:
        provider = self.provider
        path, mark, query = self.base_url.partition("?")
        host = host_of(path)
        profile = profile_of(provider.name, host, self.model)
        settings = normalised(self._settings(request), profile, self.cache)
        protocol = provider.protocol
        # A URL that ends in the path of a protocol is kept to, for a gateway that has no other.
        if (base := path.removesuffix(CODECS[protocol].path)) == path:
            protocol = protocol_for(profile, settings, has_tools=bool(request.tools))
        codec = CODECS[protocol](
            ModelEndpoint(provider.name, self.model, host, profile, self.max_tokens_field)
        )
        if taken := [name for name in codec.reserved if name in settings]:
            raise StatewardError(f"{taken[0]!r} is written from the request. Take it out of the settings.")
        messages = with_files_sorted(request.messages, self.name, objection_in(profile, protocol))
        body = codec.write(request.model_copy(update={"messages": messages}), settings, stream=stream)
        try:
            content = json.dumps(body, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        except (TypeError, ValueError) as error:
            raise StatewardError(f"a setting or a schema is not JSON ({error}).") from None
        url = base.rstrip("/") + codec.path + mark + query
        headers = self._headers(request, codec, base + mark + query, stream="stream" in body)
        return codec, Post(url, headers, content.encode(errors="replace"), self.timeout)

    def _settings(self, request: Request) -> Json:
        if not request.messages:
            raise StatewardError(NO_MESSAGES)
        for tool in request.tools:
            if tool.name != legal_name(tool.name):
                raise StatewardError(
                    f"providers take tool names of up to 64 letters, digits, '_' and '-', so not "
                    f"{tool.name!r}. Name it {legal_name(tool.name)!r}."
                )
        settings = {**self.settings, **request.settings}
        if not (request.tools or settings.get("tools")):
            settings |= {"tool_choice": None, "parallel_tool_calls": None}
        if settings.get("max_tokens") is None:
            settings.pop("max_tokens", None)
        return settings

    def _headers(self, request: Request, codec: ProtocolCodec, base: str, *, stream: bool) -> dict[str, str]:
        headers = {
            "content-type": "application/json",
            "accept": "text/event-stream" if stream else "application/json",
            "user-agent": "stateward",
        }
        if stream and base.startswith("http:"):
            # llama.cpp hangs up after a stream without saying so, which breaks the next call on that
            # connection. Without TLS a new one is cheap.
            headers["connection"] = "close"
        if key := self._key():
            headers[codec.key_header] = codec.key_prefix + key
        given = {name.lower(): value.strip() for name, value in {**self.headers, **request.headers}.items()}
        has_own = self.client is not None or given.keys() & {"authorization", "x-api-key", "api-key"}
        if not (key or has_own) and self.provider.hosted and base.rstrip("/") == self.provider.base_url:
            raise Failure(
                "permanent",
                f"{self.name} needs an API key. Set {self.provider.key_variables[0]}, "
                f"or write model({self.name!r}, api_key=...).",
                code="missing_key",
            )
        betas = [each["anthropic-beta"] for each in (given, codec.headers) if "anthropic-beta" in each]
        return headers | codec.headers | given | ({"anthropic-beta": ",".join(betas)} if betas else {})

    def _key(self) -> str:
        if self.api_key is None:
            return next(filter(None, map(os.environ.get, self.provider.key_variables)), "").strip()
        key = self.api_key() if callable(self.api_key) else self.api_key
        if not isinstance(key, str):
            raise StatewardError(f"the api_key function must return a string, not a {type(key).__name__}.")
        return key.strip()


def _redact(text: str, post: Post) -> str:
    """Hide the credentials that are in the request's headers and in its URL."""
    secrets = [value for name, value in post.headers.items() if _SECRET_NAME.search(name)]
    for pair in urlsplit(post.url).query.split("&"):
        if _SECRET_NAME.search(pair.partition("=")[0].lower()):
            secrets.append(pair.partition("=")[2])
    return without_credentials(text, secrets)
