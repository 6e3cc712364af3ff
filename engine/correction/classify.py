"""From an exception to a `Failed`: which kind of failure it is, and its traceback with no secret in it."""

import sys
import traceback
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from stateward.engine.core.codec import explain
from stateward.engine.core.errors import Failure, FailureKind, NotStorable
from stateward.engine.core.events import Failed, FailureSource

# When parallel work fails in several ways, the one that calls for the most caution speaks for all.
_GRAVEST_FIRST = (
    "unknown",
    "bug",
    "denied",
    "exhausted",
    "soft",
    "permanent",
    "unavailable",
    "invalid",
    "transient",
)
_ASYNCIO_ONLY = ("no running event loop", "no current event loop", "unrecognized yield message")
_VERDICT = "__stateward_failed__"
_LONGEST = 20_000


def blame(
    error: BaseException,
    source: FailureSource,
    name: str,
    scrub: Callable[[str], str],
    *,
    repeatable: bool = False,
    key: str | None = None,
    dependency: str | None = None,
) -> Failed:
    """The event for an exception. The first verdict sticks to it, so a tool's failure stays the tool's."""
    known: Failed | None = getattr(error, _VERDICT, None)
    if known is not None:
        return known
    if isinstance(error, BaseExceptionGroup):
        options: dict[str, Any] = {"repeatable": repeatable, "key": key, "dependency": dependency}
        each = [blame(member, source, name, scrub, **options) for member in error.exceptions]
        return min(each, key=lambda failure: _GRAVEST_FIRST.index(failure.kind))
    kind, retry_after, code = ("bug", None, None) if source == "guard" else _kind(error)
    return Failed(
        kind="transient" if kind == "unknown" and repeatable else kind,
        message=_fit(scrub(_message(error))),
        source=source,
        name=name,
        error=type(error).__name__,
        code=code,
        retry_after=retry_after,
        key=key,
        dependency=dependency,
        traceback=_fit(scrub("".join(traceback.format_exception(error)))),
    )


def convict(error: BaseException, failure: Failed | None) -> None:
    """Have `blame` give this verdict for the exception from now on; or with None, judge it afresh."""
    error.__dict__[_VERDICT] = failure


def _kind(error: BaseException) -> tuple[FailureKind, float | None, str | None]:
    if isinstance(error, Failure):
        return error.kind, error.retry_after, error.code
    if "httpx" in sys.modules and (http := _http_kind(error)):
        return http
    if isinstance(error, NotStorable):
        return "bug", None, "not_storable"
    if isinstance(error, TimeoutError):
        return ("unknown" if _cut_short(error) else "transient"), None, "timeout"
    kinds: tuple[tuple[Any, FailureKind], ...] = (
        (ConnectionResetError | ConnectionAbortedError | BrokenPipeError, "unknown"),
        (ConnectionError, "transient"),
        (PermissionError, "denied"),
        (ValidationError, "invalid"),
    )
    return next((kind for types, kind in kinds if isinstance(error, types)), "bug"), None, None


def _cut_short(error: TimeoutError) -> bool:
    """Whether a deadline stopped work in mid-flight, which may have taken effect all the same."""
    if type(error.__cause__ or error.__context__).__name__ in ("Cancelled", "CancelledError"):
        return True
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    last = frames[-1] if frames else None
    return bool(
        last and last.f_globals.get("__name__") in ("socket", "ssl") and "connect" not in last.f_code.co_name
    )


def _http_kind(error: BaseException) -> tuple[FailureKind, float | None, str | None] | None:
    import httpx

    from stateward.engine.models.failures import kind_of_status, retry_after

    if isinstance(error, httpx.HTTPStatusError):
        status, headers = error.response.status_code, error.response.headers
        # Model providers ask for a retry on 409. Elsewhere it means that the request conflicts with the facts.
        kind = "permanent" if status == 409 else kind_of_status(status, headers)
        return kind, retry_after(headers), f"http_{status}"
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout | httpx.ProxyError):
        return "transient", None, "no_connection"
    if isinstance(error, httpx.TimeoutException | httpx.NetworkError | httpx.RemoteProtocolError):
        request = getattr(error, "_request", None)
        only_reads = request is not None and request.method in ("GET", "HEAD", "OPTIONS")
        code = "timeout" if isinstance(error, httpx.TimeoutException) else "cut_off"
        return ("transient" if only_reads else "unknown"), None, code
    return None


def _message(error: BaseException) -> str:
    try:
        message = explain(error) if isinstance(error, Exception) else str(error)
    except Exception:
        message = ""
    message = message.partition("\nFor more information check: ")[0] or type(error).__name__
    if isinstance(error, RuntimeError | TypeError) and any(sign in message for sign in _ASYNCIO_ONLY):
        return 'this code needs asyncio, and blocking calls run on trio. Pass Agent(..., loop="asyncio").'
    return message


def _fit(text: str) -> str:
    if len(text) > _LONGEST:
        text = f"{text[: _LONGEST // 2]}\n[{len(text) - _LONGEST:,} characters cut]\n{text[-_LONGEST // 2 :]}"
    return text.encode(errors="backslashreplace").decode()
