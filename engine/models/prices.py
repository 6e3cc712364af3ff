"""Hosted models' list prices, from the data that is installed with genai-prices. Nothing is fetched."""

from __future__ import annotations

from functools import cache, lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from stateward.engine.core.messages import Model, Request, Usage
from stateward.engine.loop import threads
from stateward.engine.models.servers import host_of, url_of

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import Provider

_TIER_SETTINGS = ("service_tier", "speed")
_loaded = False


class ListPrice(NamedTuple):
    """A model's entry in its provider's price list, and the terms of one call that bear on its cost."""

    provider: Provider
    model: str
    tier: dict[str, Any]
    caches_for_an_hour: bool

    def cost(self, usage: Usage, served_by: str | None) -> float | None:
        """In US dollars, or None if the counts contradict one another. `served_by` is the model in the reply."""
        import genai_prices

        # A deployment or a router may answer with another model. A suffix such as ":free" is only in the request.
        other = served_by if served_by and not self.model.startswith(served_by) else self.model
        lists = _snapshot().providers
        entry = self.provider.find_model(other, all_providers=lists)
        entry = entry or self.provider.find_model(self.model, all_providers=lists)
        if entry is None:
            return None
        try:
            counts = genai_prices.Usage(
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cache_read_tokens=usage.cache_read_tokens,
                cache_write_tokens=usage.cache_write_tokens,
                cache_write_1h_tokens=usage.cache_write_tokens if self.caches_for_an_hour else None,
            )
            return float(entry.calc_price(counts, self.provider, price_context=self.tier or None).total_price)
        except ValueError:
            return None


async def list_price(model: Model, request: Request) -> ListPrice | None:
    """The price of this call, if the `prices` extra is installed and knows both who bills for it and the model."""
    global _loaded
    source = _source(model.name, url_of(model))
    if source is None or not is_installed():
        return None
    if not _loaded:
        await threads.in_thread(_snapshot)  # which takes most of a second, the first time
        _loaded = True
    name = model.name.partition(":")[2].removeprefix("models/")
    try:
        provider, _ = _snapshot().find_provider_model(name, None, *source)
    except LookupError:
        return None
    defaults = getattr(model, "settings", None)
    settings = {**(defaults if isinstance(defaults, dict) else {}), **request.settings}
    marker = settings.get("cache_control")
    lifetime = marker.get("ttl") if isinstance(marker, dict) else getattr(model, "cache", None)
    tier = {key: settings[key] for key in _TIER_SETTINGS if isinstance(settings.get(key), str)}
    return ListPrice(provider, name, tier, caches_for_an_hour=lifetime == "1h")


def why_unlisted(model: Model) -> str:
    """For an error about a model with no price."""
    if not is_installed():
        return "Hosted models have prices with the `prices` extra: pip install 'stateward[prices]'."
    host = host_of(url_of(model))
    return f"The price list of the `prices` extra does not have this model{f' at {host}' if host else ''}."


@cache
def is_installed() -> bool:
    return find_spec("genai_prices") is not None


@lru_cache(maxsize=256)
def _source(name: str, url: str | None) -> tuple[str | None, str | None] | None:
    """Who bills for a model: a provider's id in the price list, or else the URL to find it by.

    A name such as "openai:..." only says which protocol a server speaks, so the URL decides if there is one.
    """
    from stateward.engine.models.catalog import profile_of  # not sooner, to keep the engine's import quick

    profile = profile_of(name.partition(":")[0], host_of(url))
    if not profile.price_list:
        return None
    if url is None or profile.private_endpoints:
        return profile.price_list, None
    return (None, url.partition("?")[0] + "/") if url.startswith("https:") else None


def _snapshot() -> DataSnapshot:
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot()
