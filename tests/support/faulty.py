"""Loopback servers that fail in chosen ways, and the failure that a run makes of a call to one."""

import contextlib
import re
import socket
import struct
import threading

from stateward.engine import Agent, Failed
from tests.support.kit import Ok, single


def failure_from(call, **terms):
    """The `Failed` of an activity that makes `call()` through `run.call`."""

    async def work(run, event):
        await run.call(call)
        return Ok()

    with Agent(single(work, **terms), loop="asyncio") as agent:
        failure = agent.run().event
    assert isinstance(failure, Failed), "the call succeeded"
    return failure


@contextlib.contextmanager
def serving(*steps, then_refuse=False, tls=None):
    """Yields a port. Each connection is handed to the next step, and the last step repeats.

    With `then_refuse`, the port closes as the last step begins, like that of a server that crashes.
    """
    listener = socket.create_server(("127.0.0.1", 0))

    def handle(step, connection):
        with (
            contextlib.suppress(OSError),
            tls.wrap_socket(connection, server_side=True) if tls else connection as stream,
        ):
            step(stream)

    def accept():
        left = list(steps)
        with contextlib.suppress(OSError):
            while True:
                connection = listener.accept()[0]
                if then_refuse and len(left) == 1:
                    listener.shutdown(socket.SHUT_RDWR)
                step = left.pop(0) if len(left) > 1 else left[0]
                threading.Thread(target=handle, args=(step, connection), daemon=True).start()

    with listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            with contextlib.suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def refusing():
    """A port that is ours, and that nothing listens on."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


@contextlib.contextmanager
def never_accepting():
    """A port whose queue of connections is full, so that the next attempt to connect times out."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener, contextlib.ExitStack() as queue:
        for _ in range(3):
            waiting = queue.enter_context(socket.socket())
            waiting.setblocking(False)
            waiting.connect_ex(listener.getsockname())
        yield listener.getsockname()[1]


def silence(connection):
    """Say nothing until the client gives up."""
    while connection.recv(65_536):
        pass


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def http(sent=b"", then=None):
    """A step that reads a whole HTTP request, sends these bytes, and hangs up."""

    def step(connection):
        with connection.makefile("rb") as lines:
            head = b"".join(iter(lambda: lines.readline().rstrip(b"\r\n") + b" ", b" "))
            length = re.search(rb"(?i)content-length: (\d+)", head)
            lines.read(int(length[1]) if length else 0)
        connection.sendall(sent)
        if then:
            then(connection)

    return step


def status(code, body="{}", **headers):
    headers = {
        "content_type": "application/json",
        "content_length": len(body),
        "connection": "close",
        **headers,
    }
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return http(f"HTTP/1.1 {code} Status\r\n{lines}\r\n{body}".encode())
