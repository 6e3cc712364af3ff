"""A loopback relay in front of a test's own server, which cuts a connection at a chosen request."""

import contextlib
import select
import socket
import threading


class Relay:
    def __init__(self, port):
        self._target, self._marker, self._how = port, None, None
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._go, self.delivered = threading.Event(), threading.Event()
        self.port = self._listener.getsockname()[1]
        self.cuts = 0

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.release()
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def cut(self, marker, how):
        """Hang up on the next request that holds `marker`.

        `how` is "request lost", "reply lost", or "delayed": the server gets it only after `release`.
        """
        self._marker, self._how = marker, how

    def release(self):
        self._go.set()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=(self._listener.accept()[0],), daemon=True).start()

    def _carry(self, client):
        with (
            contextlib.suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self._target)) as server,
        ):
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(65_536)):
                    return
                if source is client and self._marker and self._marker in data:
                    self._marker, self.cuts = None, self.cuts + 1
                    return self._spoil(client, server, data)
                (server if source is client else client).sendall(data)

    def _spoil(self, client, server, request):
        try:
            if self._how == "delayed":
                client.close()
                self._go.wait()
            if self._how != "request lost":
                server.sendall(request)
                server.recv(65_536)
        finally:
            self.delivered.set()
