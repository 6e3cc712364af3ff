"""A small JSON service on loopback that fails when told to, for demos and for trying a machine's recovery."""

import json
import re
import socketserver
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

import httpx

__all__ = ["Received", "Service"]


@dataclass
class Received:
    """A request that a `Service` has received.

    Attributes:
        method: Its method, such as "POST".
        path: Its path, without the query string.
        headers: Its headers, with names in lower case.
        body: Its JSON body, parsed, or None if it has none.
        params: The values of the route's placeholders, such as `{id}`, and of the query string.
        status: The status with which it was answered, or None if the reply was dropped.
    """

    method: str
    path: str
    headers: dict[str, str]
    body: Any = None
    params: dict[str, str] = field(default_factory=dict)
    status: int | None = None


Handler = Callable[[Received], Any]
"""Returns JSON data, or a tuple of a status and JSON data."""


@dataclass
class _Fault:
    """A failure that `fail` or `drop` has scheduled. With no `status`, the reply is dropped."""

    route: str
    status: int | None
    times: int | None
    handled: bool
    headers: Mapping[str, str]


class Service:
    """A small JSON service on loopback that fails when you tell it to. Use it to try a machine's recovery.

    It serves while inside a `with` block. Handlers run one at a time, so they need no locks.

    Args:
        routes: A handler for each route, such as "POST /servers" or "GET /servers/{id}". A handler is given a
            `Received`, and returns JSON data, or a tuple of a status and JSON data. If it raises, the answer is
            500.

    Attributes:
        requests: Every request so far, oldest first.
        url: The address at which it listens. It is set on entering the `with` block.

    Example:
        ::

            import httpx

            from stateward.machines.practice import Service

            with Service({"GET /ping": lambda request: "pong"}) as service:
                service.fail("GET /ping", 503, times=1)
                with httpx.Client(base_url=service.url, trust_env=False) as client:
                    assert [client.get("/ping").status_code for _ in range(2)] == [503, 200]
    """

    def __init__(self, routes: Mapping[str, Handler]) -> None:
        self.requests: list[Received] = []
        self._routes = dict(routes)
        self._faults: list[_Fault] = []
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        self._server = _Server(self._answer)
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def client(self) -> httpx.AsyncClient:
        """A new async HTTP client whose base URL is this service. It ignores any proxy that the environment names."""
        return httpx.AsyncClient(base_url=self.url, trust_env=False)

    def fail(
        self, route: str, status: int = 503, *, times: int | None = None, retry_after: float | None = None
    ) -> None:
        """Answer a route with an error status, without calling its handler.

        Args:
            route: One of the service's routes, as it was written.
            status: The status to answer with.
            times: How many requests fail. If None, all do until `mend` is called.
            retry_after: Seconds to send in a Retry-After header.

        Raises:
            ValueError: If the service has no such route.
        """
        headers = {} if retry_after is None else {"Retry-After": f"{retry_after:g}"}
        self._add(_Fault(route, status, times, False, headers))

    def drop(self, route: str, *, times: int | None = 1, handled: bool = True) -> None:
        """Hang up on a route's requests without replying, as when a reply is lost.

        Args:
            route: One of the service's routes, as it was written.
            times: How many replies are lost. If None, all are until `mend` is called.
            handled: Whether the handler runs first, so that the request does take effect.

        Raises:
            ValueError: If the service has no such route.
        """
        self._add(_Fault(route, None, times, handled, {}))

    def mend(self) -> None:
        """Remove every fault that `fail` and `drop` have set."""
        with self._lock:
            self._faults.clear()

    def _add(self, fault: _Fault) -> None:
        if fault.route not in self._routes:
            raise ValueError(f"there is no route {fault.route!r}. Name one of: {', '.join(self._routes)}.")
        with self._lock:
            self._faults.append(fault)

    def _answer(self, request: Received) -> tuple[bytes, Mapping[str, str]]:
        with self._lock:
            self.requests.append(request)
            route = self._match(request)
            fault = next((f for f in self._faults if f.route == route and f.times != 0), None)
            body = b'{"error": "this fault was ordered"}'
            if fault is None or fault.handled:
                request.status, body = self._handle(route, request)
            if fault is None:
                return body, {}
            request.status, fault.times = fault.status, fault.times and fault.times - 1
            return body, fault.headers

    def _match(self, request: Received) -> str | None:
        for route in self._routes:
            pattern = re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>[^/]+)", re.escape(route))
            if found := re.fullmatch(pattern, f"{request.method} {request.path}"):
                request.params |= {name: unquote(value) for name, value in found.groupdict().items()}
                return route
        return None

    def _handle(self, route: str | None, request: Received) -> tuple[int, bytes]:
        try:
            result = (404, {"error": "no such route"}) if route is None else self._routes[route](request)
            status, data = result if isinstance(result, tuple) else (200, result)
            return status, json.dumps(data).encode()
        except Exception as error:
            return 500, json.dumps({"error": repr(error)}).encode()


class _Server(socketserver.ThreadingTCPServer):
    """Not `HTTPServer`, which looks its own name up and so can stall on a machine with no network."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, answer: Callable[[Received], tuple[bytes, Mapping[str, str]]]) -> None:
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.answer = answer

    def handle_error(self, request: object, client_address: object) -> None:
        """Print nothing when a client hangs up."""


class _RequestHandler(BaseHTTPRequestHandler):
    """Parses one HTTP request, and writes the service's answer."""

    server: _Server

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            data = json.loads(self.rfile.read(int(headers.get("content-length", 0))) or "null")
        except ValueError:
            self.send_error(400, "The body is not JSON")
            return
        request = Received(self.command, url.path, headers, data, dict(parse_qsl(url.query)))
        body, extra = self.server.answer(request)
        if request.status is None:
            return
        body = b"" if request.status in (204, 304) else body
        self.send_response(request.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **extra}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def log_message(self, format: str, *args: object) -> None:
        """`Service.requests` is the log."""
