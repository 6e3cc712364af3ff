"""Many open streams, over real sockets: `python -m tests.benchmarks.serving [--quick] [STREAMS]`.

A server process on SQLite takes one query from each of many users, at `/ai-sdk`. No answer goes past its first word
until every stream has had its own, so all are open at once. One answer in five then breaks off and is tried again, and
one client in five hangs up halfway and reconnects. The targets: every client ends with exactly its own answer, and a
stream costs the server at most twice as much CPU time among ten times as many.
"""

import asyncio
import json
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import anyio
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route

from stateward.engine import Agent, Chunk, Failure, Message, Reply, Retry
from stateward.engine.correction import Breaker
from stateward.engine.web import Identity, web_app
from stateward.machines import assistant
from tests.benchmarks import progress, scaled
from tests.support.web import ServerProcess

WORDS, GROWTH = 100, 2.0


def words_for(number):
    return [f"{number}.{n} " for n in range(WORDS)]


class Talker:
    name = "fake:talker"

    def __init__(self):
        self.may_go_on, self.broken = asyncio.Event(), set()

    async def complete(self, request, on_chunk=None):
        number = int(request.messages[-1].content)
        for n, word in enumerate(words_for(number)):
            on_chunk(Chunk(text=word))
            await self.may_go_on.wait()
            await anyio.sleep(0.02)
            if n == WORDS // 3 and number % 5 == 0 and number not in self.broken:
                self.broken.add(number)
                raise Failure("transient", "the connection broke")
        return Reply(message=Message(role="assistant", content="".join(words_for(number))))


def make_app():
    model = Talker()
    machine = assistant(model, retry=Retry(wait=0.1))
    agent = Agent(machine, store="runs.db", hooks=[Breaker(failures=1_000)])

    async def go(request):
        model.may_go_on.set()
        return JSONResponse(None)

    async def spent(request):
        return JSONResponse(time.process_time())

    async def identify(request):
        return Identity(request.headers["user"])

    return Starlette(
        routes=[Route("/go", go), Route("/spent", spent), Mount("/", web_app(agent, identify=identify))]
    )


async def read(response, on_first_word, hang_up_at=None):
    """The text that a front end would show, or None if it hung up; and how many times text was taken back."""
    text, resets, is_finished = "", 0, False
    assert response.status == 200, await response.text()
    async for line in response.content:
        chunk = json.loads(line[6:]) if line.startswith(b"data: {") else {"type": None}
        assert chunk["type"] != "error", chunk
        if chunk["type"] == "text-delta":
            text += chunk["delta"]
            on_first_word()
        if chunk["type"] == "reset-step":
            text, resets = "", resets + 1
        is_finished |= chunk["type"] == "finish"
        if hang_up_at and text.count(" ") >= hang_up_at:
            response.close()
            return None, resets
    assert is_finished
    return text, resets


async def load(url, streams):
    """How many clients got exactly their answer, how many saw text taken back, and the server's CPU time for each."""
    begun, all_open = set(), asyncio.Event()

    async def chat(http, number):
        def on_first_word():
            begun.add(number)
            if len(begun) == streams:
                all_open.set()

        user = {"user": f"user-{number}", "x-ai-sdk-version": "7"}
        message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": str(number)}]}
        async with http.post(
            "/ai-sdk", json={"id": f"chat-{number}", "messages": [message]}, headers=user
        ) as response:
            text, resets = await read(response, on_first_word, WORDS // 2 if number % 5 == 1 else None)
        if text is None:
            async with http.get(f"/ai-sdk/chat-{number}/stream", headers=user) as response:
                text, resets = await read(response, on_first_word)
        return text == "".join(words_for(number)), bool(resets)

    async def get(http, path):
        async with http.get(path, timeout=aiohttp.ClientTimeout(60)) as response:
            return await response.json()

    # A connection that is used again may be closed as idle while the request is on its way.
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    async with aiohttp.ClientSession(url, connector=connector) as http:
        before = await get(http, "/spent")
        async with asyncio.TaskGroup() as group:
            chats = [group.create_task(chat(http, number)) for number in range(streams)]
            await all_open.wait()
            await get(http, "/go")
        whole, retried = map(sum, zip(*(task.result() for task in chats), strict=True))
        return whole, retried, (await get(http, "/spent") - before) / streams


def main():
    many, costs, has_lost = int(sys.argv[1]) if sys.argv[1:] else scaled(500, 100), [], False
    for streams in (many // 10, many):
        progress(f"{streams} streams")
        source = "from tests.benchmarks.serving import make_app\napp = make_app()"
        with tempfile.TemporaryDirectory() as folder, ServerProcess(Path(folder), source) as server:
            whole, retried, cost = asyncio.run(load(server.url, streams))
        print(
            f"{streams:>5} streams open at once: {whole} answers exact, {retried} seen to start over, "
            f"{cost * 1_000:.0f} ms of the server's CPU time for each"
        )
        costs.append(cost)
        has_lost |= whole != streams
    print(
        f"A stream costs {costs[1] / costs[0]:.2f} times as much among ten times as many (at most {GROWTH})."
    )
    sys.exit(has_lost or costs[1] / costs[0] > GROWTH)


if __name__ == "__main__":
    main()
