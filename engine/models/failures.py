"""Turns a provider's error response, whatever its shape, into a `Failure` of the right kind."""

import json
import re
from collections.abc import Mapping
from typing import Any

from stateward.engine.core.errors import Failure
from stateward.engine.models import catalog
from stateward.engine.models.statuses import kind_of_status, retry_after

_OVERFLOW = re.compile(catalog.OVERFLOW, re.IGNORECASE)
_NO_QUOTA = re.compile(catalog.NO_QUOTA, re.IGNORECASE)
_BAD_OUTPUT = re.compile(catalog.BAD_OUTPUT)
_BAD_REQUEST = re.compile(catalog.BAD_REQUEST)
_POLICY = re.compile(catalog.POLICY_CODES)
# Google's RetryInfo, which a gateway may quote inside a string, and then a wait given in words.
_WAITS = [
    re.compile(rf"{lead}(?:(\d{{1,6}})m(?!s))?(\d{{1,9}}(?:\.\d+)?) ?(ms|s)")
    for lead in (r'retryDelay\\*": ?\\*"', r"(?:again|retry) in ")
]
_ADVICE = {401: "Check the API key.", 404: "Check the model's name and the base URL."}


def failure_of(body: Any, status: int, headers: Mapping[str, str]) -> Failure:
    """`body` is the parsed JSON that holds the error, or the text of a body that is not JSON."""
    error = _innermost(body)
    detail = " ".join(str(error.get("message") or error.get("detail") or body or "(no body)").split())[:1000]
    # Skip `failed_generation`: it is the model's own text, which could match any of the patterns above.
    searched = json.dumps({key: value for key, value in error.items() if key != "failed_generation"})
    if isinstance(meta := error.get("metadata"), dict) and meta.get("raw"):
        detail += f" ({str(meta['raw'])[:1000]})"
    inside = 200 <= status < 300
    effective = _implied_status(error) if inside else status
    message = f"error inside an HTTP {status} reply: {detail}" if inside else f"HTTP {status}: {detail}"

    if effective == 402 or _NO_QUOTA.search(searched):
        return Failure("permanent", message, code="no_quota")
    if _BAD_OUTPUT.search(searched):
        return Failure("invalid", message, code="bad_output")
    if _POLICY.fullmatch(str(error.get("code"))):
        return Failure("permanent", message, code="refusal")
    if effective == 413 or (effective != 429 and _OVERFLOW.search(searched)):
        return Failure("permanent", message, code="context_overflow")
    if 300 <= status < 400:
        message += f" It redirects to {headers.get('location', '?').partition('?')[0]}: correct the base URL."
    elif "/v1/responses" in detail:
        message += ' Name the model as "openai-responses:...".'
    elif effective in _ADVICE:
        message += f" {_ADVICE[effective]}"
    kind = kind_of_status(400 if not inside and _BAD_REQUEST.search(detail) else effective or 500, headers)
    code = f"http_{effective}" if effective else "provider_error"
    return Failure(kind, message, retry_after=retry_after(headers) or _wait_in(searched), code=code)


def _wait_in(error: str) -> float | None:
    for pattern in _WAITS:
        if found := pattern.search(error):
            minutes, number, unit = found.groups()
            return 60 * int(minutes or 0) + float(number) / (1000 if unit == "ms" else 1) or None
    return None


def _innermost(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and body:
        return _innermost(body[0])
    if isinstance(body, dict):
        return _innermost(body["error"]) if body.get("error") else body
    return {"message": body}


def _implied_status(error: Mapping[str, Any]) -> int | None:
    for key in ("status_code", "code", "type"):
        value = str(error.get(key))
        if re.fullmatch(r"[45]\d\d", value):
            return int(value)
        for pattern, status in catalog.STATUS_OF_CODE.items():
            if re.fullmatch(pattern, value):
                return status
    return None
