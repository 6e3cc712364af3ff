"""What the agents' HTTP clients share."""

import httpx


def web_address(url: str, complaint: str) -> httpx.URL:
    """Raises `ValueError(complaint)` for anything else. The URL is not quoted, since it may be a secret."""
    try:
        parsed = httpx.URL(url.strip())
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ValueError(complaint)
    return parsed


def bearer(token: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"} if token else {}
