"""The built-in providers, each with its protocol, default URL and environment variables."""

import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from stateward.engine.core.errors import StatewardError
from stateward.engine.models.anthropic import Messages
from stateward.engine.models.codec import ProtocolCodec
from stateward.engine.models.openai_chat import ChatCompletions
from stateward.engine.models.openai_responses import Responses


@dataclass(frozen=True)
class Provider:
    """What the prefix in "provider:model" stands for."""

    name: str
    codec: type[ProtocolCodec]
    base_url: str
    key_variables: tuple[str, ...]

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
        if self.name == "ollama" and (host := os.environ.get("OLLAMA_HOST", "").strip()):
            return self.checked(_ollama_url(host).rstrip("/").removesuffix("/v1") + "/v1", "OLLAMA_HOST")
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
        path = parts.path.rstrip("/").removesuffix(self.codec.path)
        if self.name == "anthropic":
            # Its own SDK takes the URL without the version, and most servers' manuals give it with.
            path = path.removesuffix("/v1") + "/v1"
        elif not (path or self.hosted):
            path = "/v1"
        return parts._replace(path=path).geturl()


def _ollama_url(host: str) -> str:
    """OLLAMA_HOST is also the server's bind address, so it may lack the scheme, the host or the port."""
    if "://" in host:
        return host
    address, slash, path = host.partition("/")
    if ":" not in address.rpartition("]")[2]:
        address += ":11434"
    if address.startswith((":", "0.0.0.0:")):
        address = "127.0.0.1:" + address.partition(":")[2]
    return f"http://{address}{slash}{path}"


_OPENAI_URL = "https://api.openai.com/v1"
_GEMINI_URL = "https://generativelanguage.googleapis.com/v1beta/openai"

PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider("openai", ChatCompletions, _OPENAI_URL, ("OPENAI_API_KEY",)),
        Provider("openai-responses", Responses, _OPENAI_URL, ("OPENAI_API_KEY",)),
        Provider("anthropic", Messages, "https://api.anthropic.com/v1", ("ANTHROPIC_API_KEY",)),
        Provider("gemini", ChatCompletions, _GEMINI_URL, ("GEMINI_API_KEY", "GOOGLE_API_KEY")),
        Provider("openrouter", ChatCompletions, "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",)),
        Provider("ollama", ChatCompletions, "http://127.0.0.1:11434/v1", ("OLLAMA_API_KEY",)),
        Provider("vllm", ChatCompletions, "http://127.0.0.1:8000/v1", ("VLLM_API_KEY",)),
        Provider("llamacpp", ChatCompletions, "http://127.0.0.1:8080/v1", ("LLAMA_API_KEY",)),
    )
}
