"""The providers that a name can start with, and the URL at which each is reached."""

import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from stateward.engine.core.errors import StatewardError
from stateward.engine.models.anthropic import Messages
from stateward.engine.models.catalog import TABLE
from stateward.engine.models.codec import ProtocolCodec
from stateward.engine.models.openai_chat import ChatCompletions
from stateward.engine.models.openai_responses import Responses
from stateward.engine.models.profile import Profile, ProtocolName

CODECS: dict[ProtocolName, type[ProtocolCodec]] = {
    "chat": ChatCompletions,
    "responses": Responses,
    "messages": Messages,
}


@dataclass(frozen=True)
class Provider:
    """What the prefix in "provider:model" stands for."""

    name: str
    protocol: ProtocolName
    base_url: str
    key_variables: tuple[str, ...]
    host_variable: str

    @property
    def url_variable(self) -> str:
        """The variable that overrides `base_url`, such as OPENAI_BASE_URL."""
        return f"{self.name.partition('-')[0].upper()}_BASE_URL"

    @property
    def hosted(self) -> bool:
        return self.base_url.startswith("https:")

    def url(self) -> str:
        if url := os.environ.get(self.url_variable, "").strip():
            return self.checked(url, self.url_variable)
        if self.host_variable and (host := os.environ.get(self.host_variable, "").strip()):
            url = _host_url(host, urlsplit(self.base_url).port)
            return self.checked(url.rstrip("/").removesuffix("/v1") + "/v1", self.host_variable)
        return self.base_url

    def checked(self, url: str, source: str) -> str:
        """Validate and normalize a base URL. The error does not quote it, since it may hold a secret."""
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or "#" in url or any(character <= " " for character in url):
            raise StatewardError(f"{source} is not an http or https URL. Write it like {self.base_url!r}.")
        if "@" in parts.netloc:
            raise StatewardError(
                f"{source} holds a user name or a password. "
                "Pass credentials as api_key=, or as headers={'Authorization': ...}."
            )
        path = parts.path.rstrip("/")
        if self.protocol == "messages":
            # Its own SDK takes the URL without the version, and most servers' manuals give it with.
            path = path.removesuffix(Messages.path).removesuffix("/v1") + "/v1"
        elif not (path.removesuffix(ChatCompletions.path) or self.hosted):
            path = "/v1" + path
        return parts._replace(path=path).geturl()


def _host_url(host: str, port: int | None) -> str:
    """OLLAMA_HOST is also the server's bind address, so it may lack the scheme, the host or the port."""
    if "://" in host:
        return host
    address, slash, path = host.partition("/")
    if ":" not in address.rpartition("]")[2]:
        address += f":{port}"
    if address.startswith((":", "0.0.0.0:")):
        address = "127.0.0.1:" + address.partition(":")[2]
    return f"http://{address}{slash}{path}"


_NAMED = {row.provider: Profile(**row.facts) for row in TABLE if "base_url" in row.facts}
PROVIDERS = {
    name: Provider(name, profile.protocol, profile.base_url, profile.key_variables, profile.host_variable)
    for name, profile in _NAMED.items()
}
