"""Model calls per CPU-second, with 10 and with 1,000 under way at once.

    python tests/benchmarks/model_calls.py

The server is another process, on loopback. It holds every answer until the whole wave of calls has arrived, so
the calls really are under way together. Only this process's CPU time counts. The target is a ratio of 0.7.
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

FEW, MANY, CALLS, ROUNDS, TARGET = 10, 1000, 5000, 3, 0.7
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

    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=2 * MANY)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


async def rate(url, at_once, calls):
    from stateward.engine.core.messages import Message, Request
    from stateward.engine.models import resolve

    model = resolve(f"openai:{at_once}", base_url=url, api_key="", timeout=60)
    request = Request(messages=[Message(role="user", content="Hi")])

    async def caller():
        for _ in range(calls // at_once):
            assert (await model.complete(request)).text == "Hello."

    start = time.process_time()
    async with anyio.create_task_group() as group:
        for _ in range(at_once):
            group.start_soon(caller)
    return calls / (time.process_time() - start)


def compare(url, loop):
    anyio.run(rate, url, FEW, FEW, backend=loop)
    # Each figure comes from a new loop, and so includes opening its connections.
    cases = (FEW, CALLS), (MANY, CALLS), (MANY, MANY)
    rounds = [[anyio.run(rate, url, *case, backend=loop) for case in cases] for _ in range(ROUNDS)]
    few, many, burst = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{loop}: {few:.0f} calls a CPU-second with {FEW} at once, {many:.0f} with {MANY} ({many / few:.2f}); "
        f"{burst:.0f} in a single burst on new connections ({burst / few:.2f})"
    )
    return many / few


def main():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * MANY), hard))
    with subprocess.Popen([sys.executable, __file__, "serve"], stdout=subprocess.PIPE) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
            ratios = [compare(url, loop) for loop in ("trio", "asyncio")]
        finally:
            server.terminate()
    sys.exit(f"below the target of {TARGET}" if min(ratios) < TARGET else 0)


if __name__ == "__main__":
    asyncio.run(serve()) if sys.argv[1:] == ["serve"] else main()
