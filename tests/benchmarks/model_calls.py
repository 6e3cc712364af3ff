"""Model calls per CPU-second, with 10, 1,000 and 10,000 under way at once.

    python -m tests.benchmarks.model_calls

The server is another process, on loopback. It holds every answer until the whole wave of calls has
arrived, so the calls really are under way together. Only this process's CPU time counts. The target is a
ratio of 0.7 at 1,000, both on connections that are already open and when every call opens its own.
"""

import asyncio
import json
import re
import resource
import statistics
import subprocess
import sys
import time

import anyio

from stateward.engine.core.messages import Message, Request
from stateward.engine.models import names
from tests.benchmarks import QUICK, progress, scaled

FEW, MANY, MOST, TARGET = 10, 1000, 10_000, 0.7
CALLS, ROUNDS, LOOPS = scaled((2000, 5, ("trio", "asyncio")), (1000, 1, ("asyncio",)))
BODY = json.dumps({"choices": [{"message": {"content": "Hello."}, "finish_reason": "stop"}]}).encode()
RESPONSE = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (
    len(BODY),
    BODY,
)


async def serve():
    held = []

    async def answer(reader, writer):
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                held.append(writer)
                if len(held) == int(json.loads(body)["model"]):
                    while held:
                        held.pop().write(RESPONSE)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=MOST)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


async def rate(url, at_once, connection):
    progress(f"{at_once:,} calls at once, connection: {connection}")
    model = names.model(f"openai:{at_once}", base_url=url, api_key="", timeout=60)
    request = Request(messages=[Message(role="user", content="Hi")], headers={"connection": connection})

    async def caller(waves):
        for _ in range(waves):
            assert (await model.complete(request)).text == "Hello."

    async def seconds_for(waves):
        start = time.process_time()
        async with anyio.create_task_group() as group:
            for _ in range(at_once):
                group.start_soon(caller, waves)
        return time.process_time() - start

    await seconds_for(1)
    waves = max(CALLS // at_once, 1)
    return waves * at_once / await seconds_for(waves)


def compare(url, loop, connection):
    rounds = [[anyio.run(rate, url, n, connection, backend=loop) for n in (FEW, MANY)] for _ in range(ROUNDS)]
    few, many = map(statistics.median, zip(*rounds, strict=True))
    # Neighbouring measurements share the machine's load, so their ratio is steadier than either.
    ratio = statistics.median(at_many / at_few for at_few, at_many in rounds)
    label = "new" if connection == "close" else "open"
    most = "" if QUICK else f"; {anyio.run(rate, url, MOST, connection, backend=loop):.0f} at {MOST}"
    print(f"{loop}, {label} connections: {few:.0f} at {FEW}, {many:.0f} at {MANY}, ratio {ratio:.2f}{most}")
    return ratio


def main():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, MOST + MANY), hard))
    with subprocess.Popen([sys.executable, "-m", __spec__.name, "serve"], stdout=subprocess.PIPE) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
            ratios = [compare(url, loop, how) for loop in LOOPS for how in ("keep-alive", "close")]
        finally:
            server.terminate()
    sys.exit(f"below the target of {TARGET}" if min(ratios) < TARGET else 0)


if __name__ == "__main__":
    asyncio.run(serve()) if sys.argv[1:] == ["serve"] else main()
