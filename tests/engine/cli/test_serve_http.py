import json
import shlex
import signal
import socket
from pathlib import Path

import httpx
import pytest

from stateward.engine import Archive
from tests.support.cli import started, stateward
from tests.support.processes import Program
from tests.support.web import client

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def target(pytestconfig):
    Path("mine.py").write_text(
        f"import sys; sys.path.append({str(pytestconfig.rootpath)!r})\nfrom tests.support.desk import desk\n"
        "on_trio = lambda: desk('.')\non_asyncio = lambda: desk('.', loop='asyncio')"
    )


def address(server):
    line = server.stdout.readline()
    assert line.startswith("The console is at http://127.0.0.1:"), server.stderr.read()
    return line.split()[-1]


def calling(http, message):
    """An MCP call, once it has reported progress."""
    params = {"name": "assistant", "arguments": {"message": message}, "_meta": {"progressToken": 1}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    request = http.build_request(
        "POST", "/mcp", json=body, headers={"accept": "application/json, text/event-stream"}
    )
    lines = http.send(request, stream=True).iter_lines()
    next(line for line in lines if "progress" in line)
    return lines


def result_in(lines):
    *_, last = (line for line in lines if line.startswith("data: "))
    return json.loads(last.removeprefix("data: "))["result"]["content"][0]["text"]


@pytest.mark.slow
@pytest.mark.parametrize("loop", ["trio", "asyncio"])
def test_on_sigterm_an_open_stream_gets_the_rest_of_its_answer(target, loop, monkeypatch):
    monkeypatch.setenv("STATEWARD_TOKEN", "s3cret")
    with started(
        "serve", f"mine:on_{loop}", "--http", "0", "-q", "--actor", "sam", "--metadata", '{"a": 1}'
    ) as server:
        url = address(server)
        with client(url, "s3cret") as http:
            assert "s3cret" not in url and client(url).post("/mcp", json={}).status_code == 401
            lines = calling(http, "slow down")
            server.send_signal(signal.SIGTERM)
            next(line for line in server.stderr if "Stopping" in line)
            Path("go").touch()
            assert result_in(lines) == "You said slow down"
        assert (server.wait(30), server.stderr.read()) == (0, "Stopped.\n")
    with Archive("runs.db") as archive:
        assert [(run.records[0].actor, run.records[0].metadata) for run in archive.runs()] == [
            ("sam", {"a": 1})
        ]


@pytest.mark.slow
def test_a_stream_that_outlasts_the_grace_period_is_broken_and_not_ended(target):
    with started("serve", "mine:on_trio", "--http", "0", "-q", "--grace", "0.1") as server:
        url = address(server)
        with client(url.partition("?")[0]) as http:
            assert http.get(url).status_code == 303
            lines = calling(http, "slow down")
            server.send_signal(signal.SIGTERM)
            with pytest.raises(httpx.TransportError):
                list(lines)
        assert server.wait(30) == 0
        assert [line.split()[0] for line in server.stderr] == ["Serving", "Stopping.", "Stopped."]


@pytest.mark.slow
def test_the_demos_last_command_opens_the_console_on_its_runs():
    program, *words = shlex.split(stateward("demo", "outage").out.splitlines()[-1])
    with started(*words) as server:
        url = address(server)
        with client(url, follow_redirects=True) as browser:
            page = browser.get(url)
        assert program == "stateward" and page.status_code == 200 and "<html" in page.text
        server.send_signal(signal.SIGINT)
        assert server.wait(30) == 0


def test_a_taken_port_is_reported_before_a_store_is_made(target):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = stateward("serve", "mine:on_trio", "--http", taken.getsockname()[1])
    assert result.code == 2 and "another program has it" in result.err and not Path("runs.db").exists()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "name the TARGET"),
        (["--http", "0"], "there is no store"),
        (["x", "--actor", "sam"], "need --http"),
    ],
)
def test_what_is_missing_is_named(words, said):
    result = stateward("serve", *words)
    assert result.code == 2 and said in result.err


@pytest.mark.slow
@pytest.mark.parametrize("package", ["starlette", "uvicorn"])
def test_a_missing_extra_is_named(folder, package):
    program = Program(folder, f"import sys; sys.modules[{package!r}] = None; sys.stderr = sys.stdout")
    said = program("from stateward.engine.cli import main; sys.exit(main(['serve', '--http', '0']))", exits=2)
    assert 'pip install "stateward[web]"' in said
