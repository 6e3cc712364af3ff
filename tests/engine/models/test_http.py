import gzip
import json
import os
import subprocess
import sys
import threading

import anyio
import pytest

from stateward.engine.models import http, pool
from tests.engine.models.cases import ask, both_loops, failure
from tests.support.kit import eventually
from tests.support.loopback import private_tls
from tests.support.providers import Answer, FakeProvider, Raw


@pytest.fixture(autouse=True)
def fresh_settings():
    yield
    pool.proxy_for.cache_clear()


def ports(fake):
    return len({seen.port for seen in fake.requests})


@pytest.mark.anyio
@both_loops
async def test_calls_in_turn_share_a_connection_and_calls_at_once_do_not_wait(fake):
    fake.default = "Hi"
    for _ in range(3):
        await ask(fake.model())
    assert ports(fake) == 1
    everyone = threading.Barrier(120, timeout=20)
    fake.default = lambda seen: (everyone.wait(), "Hi")[1]
    async with anyio.create_task_group() as group:
        for _ in range(everyone.parties):
            group.start_soon(ask, fake.model())
    assert ports(fake) == everyone.parties


@pytest.mark.anyio
async def test_a_plain_connection_is_not_used_again_after_a_stream(fake):
    fake.default = "Hi"
    for _ in range(3):
        await ask(fake.model(), stream=True)
    assert ports(fake) == 3


@pytest.mark.anyio
@both_loops
async def test_tls_is_verified_and_its_connection_outlives_a_stream(tmp_path, monkeypatch):
    authority, context = private_tls()
    authority.cert_pem.write_to_path(path := tmp_path / "authority.pem")
    with FakeProvider(default="Hi", tls=context) as fake:
        error = await failure(fake.model())
        assert (error.kind, error.code) == ("permanent", "certificate")
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    with FakeProvider(default="Hi", tls=context) as fake:
        for _ in range(3):
            await ask(fake.model(), stream=True)
        assert ports(fake) == 1
        fake.add(Answer("Half", cut="close"))
        assert (await failure(fake.model(), stream=True)).code == "cut_off"


@pytest.mark.anyio
async def test_idle_connections_are_closed_by_a_later_call(fake, monkeypatch):
    fake.default = "Hi"
    with FakeProvider("Hi") as earlier:
        await ask(earlier.model())
        assert earlier.connections
        monkeypatch.setattr(pool, "IDLE_SECONDS", 0)
        await ask(fake.model())
        await eventually(lambda: not earlier.connections)


@pytest.mark.anyio
async def test_a_compressed_reply_is_read_and_an_endless_one_is_refused(fake, monkeypatch):
    body = json.dumps({"choices": [{"message": {"content": "a" * 2000}}]}).encode()
    fake.default = Raw(gzip.compress(body), headers={"content-encoding": "gzip"})
    assert len((await ask(fake.model())).text) == 2000
    monkeypatch.setattr(http, "MAX_REPLY_BYTES", 1000)
    assert "over 1000 bytes" in (await failure(fake.model())).message


@pytest.mark.anyio
async def test_a_proxy_is_used_for_other_hosts_but_not_for_this_one(fake, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with FakeProvider() as proxy:
        monkeypatch.setenv("HTTP_PROXY", address := proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("NO_PROXY", "inside.example.com")
        fake.add("Direct")
        assert (await ask(fake.model())).text == "Direct"
        assert not proxy.connections
        assert [
            pool.proxy_for(f"http://{host}")
            for host in ("example.com", "inside.example.com", "localhost:1", "[::1]")
        ] == [address, None, None, None]
        assert (await failure(fake.model(base_url="http://model.invalid/v1"))).code == "http_404"


SEVERAL_LOOPS = """
import asyncio, gc, sys, threading, anyio, anyio.from_thread
from stateward.engine import Message, Request, model

shared = model("openai:fake", base_url=sys.argv[1])
async def call():
    for on_chunk in (lambda chunk: None, None):
        print((await shared.complete(Request(messages=[Message(role="user")]), on_chunk)).text, end="")

for backend in ("trio", "asyncio") * 2:
    anyio.run(call, backend=backend)
    gc.collect()
for backend in ("trio", "asyncio"):
    with anyio.from_thread.start_blocking_portal(backend) as portal:
        portal.call(call)

async def never_ending(done):
    await call()
    done.set()
    await anyio.sleep_forever()

for backend in ("trio", "asyncio"):
    done = threading.Event()
    threading.Thread(target=lambda: anyio.run(never_ending, done, backend=backend), daemon=True).start()
    done.wait(20)
"""


@pytest.mark.slow
def test_one_model_serves_many_loops_and_leaves_no_warning_at_exit(fake):
    fake.default = "."
    command = [sys.executable, "-W", "always", "-c", SEVERAL_LOOPS, fake.url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert (done.stdout, done.stderr) == ("." * 16, "")
