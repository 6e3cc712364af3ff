"""An app served by uvicorn on loopback: in a thread of the test, or in a process that can be killed."""

import contextlib
import socket
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import httpx
import uvicorn

from stateward.engine.web import Identity, web_app

PEOPLE = {
    "ana": Identity("ana"),
    "ben": Identity("ben"),
    "olga": Identity("olga", operator=True),
    "sam": Identity("sam", operator=True, metadata={"role": "supervisor"}),
}


async def identify(request):
    """A person's name is their bearer token, or their cookie `user`."""
    return PEOPLE.get(request.headers.get("authorization", "").removeprefix("Bearer ")) or PEOPLE.get(
        request.cookies.get("user")
    )


def headers(name):
    return {"authorization": f"Bearer {name}"}


def client(url, name=None, **options):
    signed_in = headers(name) if name else {}
    return httpx.Client(base_url=url, headers=signed_in, trust_env=False, verify=False, timeout=30, **options)


def _server(app):
    return uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_config=None, access_log=False))


@contextlib.contextmanager
def served(app):
    """Yields the app's address. It gets no lifespan events, like one that is mounted."""
    server, listener = _server(app), socket.create_server(("127.0.0.1", 0), backlog=2048)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.should_exit = server.force_exit = True
        thread.join()
        listener.close()


@contextlib.contextmanager
def served_agent(agent, **options):
    """Serves an agent to `PEOPLE`, and closes it. The test may use its blocking methods meanwhile."""
    agent.redeliver()  # a blocking call binds it to its own loop, and not to the server's
    with agent, served(web_app(agent, **{"identify": identify} | options)) as url:
        yield url


class ServerProcess:
    """Runs source that defines `app`, in `folder`. It keeps its `url` through `kill()` and `start()`.

    The port stays open meanwhile, so a request that is made before the server is up just waits for it.
    """

    def __init__(self, folder, source):
        self._folder, self._source = folder, textwrap.dedent(source)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    def start(self):
        fd, root = self._listener.fileno(), str(Path(__file__).parents[2])
        program = (
            f"import sys; sys.path.append({root!r})\n{self._source}\n"
            "import socket, tests.support.web\n"
            f"tests.support.web._server(app).run([socket.socket(fileno={fd})])"
        )
        self.process = subprocess.Popen([sys.executable, "-c", program], cwd=self._folder, pass_fds=[fd])

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()
        self._listener.close()
