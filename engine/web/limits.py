"""How much a client may send, and how many requests may be open at once."""

import contextlib
import dataclasses
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import anyio
from starlette.requests import Request

from stateward.engine.web.errors import Refused

BODY_SECONDS = 60.0
"""How long a client has to send a request's body."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class WebLimits:
    """Limits on what `web_app` accepts. A request that is over one is refused at once, and changes nothing.

    Attributes:
        body: The most bytes in a request's body. A chat front end posts the whole conversation and its files each
            time.
        message: The most characters in the text of a query, or in the JSON of an answer.
        requests: The most requests that users may have open at once in this process. Operators may have as many
            again, so that users cannot lock them out.
        requests_per_user: The most requests that one actor may have open at once in this process. It does not apply
            to operators.

    Raises:
        ValueError: If a limit is not a whole number above 0.
    """

    body: int = 20_000_000
    message: int = 200_000
    requests: int = 2_000
    requests_per_user: int = 32

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if type(value) is not int or value < 1:
                raise ValueError(f"WebLimits({name}={value!r}) must be a whole number above 0.")


class OpenRequests:
    """Counts the requests under way. Any of them may become a stream, so each is counted before it does any work."""

    def __init__(self, limits: WebLimits) -> None:
        self._limits = limits
        self._by_user = Counter[str]()
        self._totals = Counter[bool]()
        """By whether they are operators'."""

    @contextlib.contextmanager
    def counting(self, actor: str, is_operator: bool) -> Iterator[None]:
        limits = self._limits
        if not is_operator and self._by_user[actor] >= limits.requests_per_user:
            raise Refused(
                429, f"you have {limits.requests_per_user:,} requests open, which is the limit. Close one."
            )
        if self._totals[is_operator] >= limits.requests:
            raise Refused(
                503, f"the server has {limits.requests:,} requests open, which is its limit. Try again."
            )
        self._totals[is_operator] += 1
        self._by_user[actor] += not is_operator
        try:
            yield
        finally:
            self._totals[is_operator] -= 1
            self._by_user[actor] -= not is_operator
            if not self._by_user[actor]:
                del self._by_user[actor]


async def read_body(request: Request, limit: int) -> bytes:
    """The whole body. One that declares too great a length is refused unread."""
    too_large = Refused(413, f"the request's body is over the limit of {limit:,} bytes. Send less.")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and (len(declared) > 20 or int(declared) > limit):
        raise too_large
    body = bytearray()
    with anyio.move_on_after(BODY_SECONDS):
        async for part in request.stream():
            body += part
            if len(body) > limit:
                raise too_large
        return bytes(body)
    raise Refused(408, f"the request's body did not arrive in {BODY_SECONDS:g} s. Send it again.")


async def read_json(request: Request) -> dict[str, Any]:
    """For a route: the object in a body that the gate has let through."""
    try:
        data = json.loads(await request.body())
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, dict):
        raise Refused(400, "the request's body must be a JSON object.")
    return data
