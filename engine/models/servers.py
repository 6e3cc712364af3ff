"""Where a model is served, for its price and its spans."""

from urllib.parse import urlsplit

from stateward.engine.core.errors import StatewardError


def url_of(model: object) -> str | None:
    """A model's optional `base_url`. It is None if the model has none, and empty if it cannot be used."""
    try:
        url = getattr(model, "base_url", None)
        if url is None:
            return None
        _ = urlsplit(str(url)).port
    except (StatewardError, ValueError):  # the call itself will say what is wrong
        return ""
    return str(url)


def host_of(url: str | None) -> str:
    return urlsplit(url or "").hostname or ""
