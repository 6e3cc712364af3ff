"""The workloads in Stateward. Each function builds one and returns an async function that does it once."""

import importlib

import sniffio

from stateward.engine import (
    Agent,
    Event,
    Final,
    Limits,
    Machine,
    Message,
    Reply,
    ToolCall,
    UserQueryReceived,
    hook,
    state,
    tool,
)
from stateward.machines import assistant


class Count(Event):
    n: int


def counter(steps, store=None, pause=0):
    sleep = importlib.import_module(sniffio.current_async_library()).sleep

    async def add(run, count: Count) -> Count:
        if pause:
            await sleep(pause)
        return Count(n=count.n + 1)

    def unfinished(log, count):
        return count.n < steps

    ping, pong, done = state(name="ping")(add), state(name="pong")(add), Final("done")
    machine = Machine(
        "counter",
        ping.on(Count).when(unfinished).to(pong),
        pong.on(Count).when(unfinished).to(ping),
        ping.on(Count).to(done),
        pong.on(Count).to(done),
        initial=ping,
    )
    agent = Agent(machine, store=store, limits=Limits(steps=steps + 1))

    async def once():
        return (await agent.arun(Count(n=0))).event.n

    return once


def query(hooked):
    @tool
    async def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    class Fake:
        name = "fake:model"

        async def complete(self, request, on_chunk=None):
            last = request.messages[-1]
            if last.role == "tool":
                return Reply(message=Message(role="assistant", content=last.content))
            call = ToolCall(id="1", name="add", arguments='{"a": 1, "b": 2}')
            return Reply(message=Message(role="assistant", tool_calls=(call,)), finish="tool_calls")

    hooks = [
        hook("before", "model", id="before")(lambda call: hooked()),
        hook("after", "model", id="after")(lambda call, reply: hooked()),
    ]

    @hook("wrap", "tool")
    async def around(call, proceed):
        hooked()
        return await proceed()

    agent = Agent(assistant(Fake(), tools=[add], chat=False), hooks=[*hooks, around])

    async def once():
        return (await agent.arun(UserQueryReceived(content="What is 1 + 2?"))).event.content

    return once
