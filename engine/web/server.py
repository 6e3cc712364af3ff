"""uvicorn on a thread of its own, for the command line. So the agent's loop may be trio or asyncio."""

import asyncio
import contextlib
import socket
import threading

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

CLOSING_SECONDS = 1.0
"""Seconds that open responses are given to end, once the agent has stopped."""


class Server:
    """Serves an app on a socket that already listens, from `start` until `stop`."""

    def __init__(self, app: ASGIApp, listener: socket.socket) -> None:
        async def quiet_at_the_end(scope: Scope, receive: Receive, send: Send) -> None:
            # Only the loop's end cancels a request, and uvicorn would log that as the app's failure.
            with contextlib.suppress(asyncio.CancelledError):
                await app(scope, receive, send)

        # An access log would hold the token of the first address, and proxy headers would hide who connects.
        config = uvicorn.Config(
            quiet_at_the_end,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
        )
        self._uvicorn, self._listener = uvicorn.Server(config), listener
        self._closing = threading.Event()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._serve()), name="stateward http", daemon=True
        )

    def start(self) -> None:
        self._thread.start()

    def stop_listening(self) -> None:
        """Take no more requests. Responses under way go on."""
        self._uvicorn.should_exit = True

    def stop(self) -> None:
        """Break the connections that are still open, so that no client takes half an answer for a whole one."""
        self.stop_listening()
        if self._thread.is_alive():
            self._thread.join(CLOSING_SECONDS)
            self._closing.set()
            self._thread.join()

    async def _serve(self) -> None:
        serving = asyncio.create_task(self._uvicorn.serve([self._listener]))
        while not (serving.done() or self._closing.is_set()):
            await asyncio.wait([serving], timeout=0.1)
        for connection in list(self._uvicorn.server_state.connections):
            connection.transport.abort()
        await asyncio.wait([serving], timeout=CLOSING_SECONDS)
