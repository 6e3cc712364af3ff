"""A strict model provider on a loopback socket, which speaks all three protocols from one script.

    with FakeProvider(Answer(calls=[("refund", {"order": "7"})]), Error(429), "Done.") as fake:
        agent = Agent(assistant(fake.model("anthropic"), tools=[refund]))
        ...
    fake.requests[-1].messages        # what it was sent, the same in every protocol

A request that a real provider would reject gets a 400, uses up no step, and fails the test when the block
ends. So does a request after the script has run out, unless `default=` is given.
"""

import json
import socket
import struct
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from stateward import engine
from tests.support import provider_replies, provider_rules

PROTOCOLS = ("openai", "openai-responses", "anthropic")
_PATHS = dict(zip(("/v1/chat/completions", "/v1/responses", "/v1/messages"), PROTOCOLS, strict=True))


@dataclass
class Answer:
    """A reply, streamed if the request asks for that. A plain string in a script stands for Answer(text)."""

    text: str = ""
    calls: list = field(default_factory=list)
    """Each is (name, arguments) or (name, arguments, id). Arguments are a dict, or any text."""
    thinking: str = ""
    finish: str = "stop"
    """Or "length" or "refusal"."""
    usage: tuple | None = (10, 5)
    cut: str | None = None
    """Stop part-way: "close" or "reset" the socket, "end" the body cleanly, send an "error", or "hang"."""


@dataclass
class Error:
    status: int
    message: str = "It went wrong."
    code: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """Exactly this response, which may be `cut` after its body as an Answer is."""

    body: str | bytes
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)
    cut: str | None = None


@dataclass
class Drop:
    """Close the connection without a response."""


@dataclass
class Seen:
    """A request. `messages` are Stateward's own `Message`s, with the system prompt first."""

    protocol: str
    path: str
    headers: dict
    body: dict
    port: int
    raw: bytes = b""
    messages: list = field(default_factory=list)

    @property
    def stream(self):
        return bool(self.body.get("stream"))

    @property
    def tools(self):
        return [tool.get("function", tool).get("name") for tool in self.body.get("tools", ())]


def overflow():
    return Error(400, "prompt is too long", code="context_length_exceeded")


class FakeProvider:
    """A step is a string, Answer, Error, Raw or Drop, or a function from a `Seen` to one of those.

    Functions run on the connection's own thread, so one may block to hold a call in flight.
    """

    def __init__(self, *script, default=None, api_key=None, tls=None):
        self.script = deque(script)
        self.default = default
        self.api_key = api_key
        self.requests = []
        self.rejected = []
        self.closing = threading.Event()
        self.connections = set()
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.fake = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}/v1"
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, kind, *_):
        self.closing.set()
        self._server.shutdown()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._server.server_close()
        assert kind or not self.rejected, f"the provider rejected: {self.rejected}"

    def add(self, *steps):
        self.script.extend(steps)

    def model(self, provider="openai", name="fake", **options):
        return engine.model(
            f"{provider}:{name}", **{"base_url": self.url, "api_key": self.api_key or "", **options}
        )

    def step_for(self, seen):
        key = seen.headers.get("x-api-key") or seen.headers.get("authorization", "").removeprefix("Bearer ")
        with self._lock:
            self.requests.append(seen)
            number = len(self.requests)
            if self.api_key and key != self.api_key:
                return Error(401, f"Incorrect API key provided: {key}"), number
            try:
                seen.messages = provider_rules.read(seen)
                provider_rules.require(self.script or self.default is not None, "the script has run out")
            except (provider_rules.Rejected, LookupError, TypeError) as fault:
                self.rejected.append(repr(fault))
                return Error(400, repr(fault)), number
            step = self.script.popleft() if self.script else self.default
        try:
            step = step(seen) if callable(step) else step
        except Exception as error:
            self.rejected.append(f"a step raised {error!r}")
            step = Error(400, repr(error))
        return Answer(step) if isinstance(step, str) else step, number


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.fake.connections.add(self.connection)
        with suppress(OSError):
            super().handle()
        self.server.fake.connections.discard(self.connection)

    def do_POST(self):
        sent = self.rfile.read(length := int(self.headers["content-length"]))
        protocol = _PATHS.get(self.path.partition("?")[0])
        if len(sent) < length:
            step = Drop()
        elif protocol is None:
            step = Raw("Not Found", 404, "text/plain")
        else:
            headers = {name.lower(): value for name, value in self.headers.items()}
            seen = Seen(protocol, self.path, headers, json.loads(sent), self.client_address[1], sent)
            step, number = self.server.fake.step_for(seen)
        if isinstance(step, Error):
            body = provider_replies.error(protocol, step.status, step.message, step.code)
            step = Raw(json.dumps(body), step.status, headers=step.headers)
        if isinstance(step, Drop):
            self.close_connection = True
        elif isinstance(step, Raw):
            self._send(
                [step.body], step.status, {"content-type": step.content_type, **step.headers}, step.cut
            )
        else:
            self._answer(step, seen, number)

    def _answer(self, answer, seen, number):
        body, events = provider_replies.write(answer, seen, number)
        if seen.stream:
            pieces = [provider_replies.framed(seen.protocol, event) for event in events]
        else:
            text = json.dumps(body, ensure_ascii=False)
            pieces = [text[: len(text) // 2], text[len(text) // 2 :]]
        if answer.cut:
            # A stream stops after its content, and before whatever says that the content is whole.
            pieces = pieces[: provider_replies.ending(seen.protocol, events) if seen.stream else 1]
        if answer.cut == "error":
            error = provider_replies.error(seen.protocol, 529, "Overloaded", None)
            pieces = (
                [*pieces, provider_replies.framed(seen.protocol, error)]
                if seen.stream
                else [json.dumps(error)]
            )
        form = "text/event-stream" if seen.stream else "application/json"
        self._send(pieces, 200, {"content-type": form}, answer.cut)

    def _send(self, pieces, status, headers, cut=None):
        self.send_response(status)
        for name, value in {**headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in filter(None, pieces):
            data = piece.encode() if isinstance(piece, str) else piece
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        if cut == "hang":
            self.server.fake.closing.wait()
        if cut == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        if cut in ("close", "reset", "hang"):
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")
