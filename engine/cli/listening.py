"""`serve --http`: the web app on a loopback port, behind a token."""

import errno
import os
import socket
from collections.abc import Mapping
from typing import Any

from stateward.engine.cli import terminal
from stateward.engine.cli.errors import UsageError
from stateward.engine.runtime.archive import Archive

try:
    from stateward.engine.web.access import Identity, TokenAccess
    from stateward.engine.web.app import TOKEN_VARIABLE, WebApp, find_token
    from stateward.engine.web.server import Server
except ModuleNotFoundError as error:
    raise UsageError(f'--http needs {error.name}. Install it with: pip install "stateward[web]"') from None

_HOST = "127.0.0.1"


class Listener:
    """Holds the port from the start, so that a taken one is reported before any run is touched."""

    def __init__(self, port: int, actor: str | None, metadata: Mapping[str, Any] | None) -> None:
        token, is_random = find_token()
        self._access = TokenAccess(token, Identity(actor or "operator", True, metadata or {}))
        self._query = f"?token={token}" if is_random else ""
        self._server: Server | None = None
        try:
            self._socket = socket.create_server((_HOST, port), backlog=2_048)
        except OSError as error:
            why = (
                "another program has it" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
            )
            raise UsageError(
                f"cannot listen on port {port}: {why}. Give --http another, or 0 for any that is free."
            ) from None

    def start(self, agent: Archive) -> None:
        self._server = Server(WebApp(agent, self._access), self._socket)
        address = f"http://{_HOST}:{self._socket.getsockname()[1]}/{self._query}"
        self._server.start()
        terminal.say("The console is at ", (address, "cyan"))
        if not self._query:
            terminal.warn(
                f"Send ${TOKEN_VARIABLE} as a bearer token. In a browser, add ?token= and its value."
            )

    def stop_listening(self) -> None:
        if self._server is not None:
            self._server.stop_listening()

    def close(self) -> None:
        if self._server is not None:
            self._server.stop()
        self._socket.close()
