import socket
import threading

import anyio

from stateward.engine.web import server


def test_a_request_that_is_still_at_work_when_the_server_stops_is_dropped_quietly(monkeypatch, caplog):
    has_begun = threading.Event()

    async def stuck(scope, receive, send):
        has_begun.set()
        await anyio.sleep_forever()

    monkeypatch.setattr(server, "CLOSING_SECONDS", 0.05)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as client,
    ):
        running = server.Server(stuck, listener)
        running.start()
        client.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert has_begun.wait(30)
        running.stop()
        assert client.recv(100) == b""
    assert caplog.records == []
