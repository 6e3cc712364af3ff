"""A response of server-sent events that stays open through long silences."""

import contextlib
import json
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from typing import Any

import anyio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from stateward.engine.loop.loops import logger
from stateward.engine.web.errors import Refused
from stateward.engine.web.gate import as_refusal

Json = dict[str, Any]

KEEP_ALIVE_SECONDS = 15.0
"""Between comments. Proxies commonly close a connection that has been silent for 30 or 60."""


class EventStream(Response):
    """Sends each event as JSON. If `events` raises, `on_error` gives the protocol's words for it."""

    def __init__(
        self,
        events: AsyncGenerator[Json, None],
        on_error: Callable[[Refused], Iterable[Json]],
        headers: Mapping[str, str] | None = None,
        last_line: bytes = b"",
    ) -> None:
        self._events, self._on_error, self._last_line = events, on_error, last_line
        self.status_code, self.media_type = 200, "text/event-stream"
        self.init_headers({"x-accel-buffering": "no", **(headers or {})})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        turns = anyio.Lock(fast_acquire=True)

        async def write(body: bytes) -> None:
            async with turns:
                await send({"type": "http.response.body", "body": body, "more_body": True})

        async def keep_alive() -> None:
            while True:
                await anyio.sleep(KEEP_ALIVE_SECONDS)
                await write(b":\n\n")

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        async with anyio.create_task_group() as group, contextlib.aclosing(self._events):
            group.start_soon(keep_alive)
            try:
                async for event in self._events:
                    await write(_encoded(event))
            except Exception as error:
                logger.error("a chat's stream failed", exc_info=error)
                await write(b"".join(map(_encoded, self._on_error(as_refusal(error)))))
            group.cancel_scope.cancel()
        await send({"type": "http.response.body", "body": self._last_line})


def without_nulls(**fields: Any) -> Json:
    """The clients' schemas take a missing field, and refuse a null one."""
    return {name: value for name, value in fields.items() if value is not None}


def _encoded(event: Json) -> bytes:
    return f"data: {json.dumps(event, separators=(',', ':'), allow_nan=False)}\n\n".encode()
