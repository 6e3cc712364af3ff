"""The workloads in Stateward. Each function builds one and returns an async function that does it once."""

import importlib

import sniffio

from stateward.engine import Agent, Event, Final, Limits, Machine, UserQueryReceived, hook, state, tool
from stateward.engine.testing import ScriptedModel, tool_call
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

    def answer(request):
        last = request.messages[-1]
        return last.content if last.role == "tool" else tool_call("add", a=1, b=2)

    hooks = [
        hook("before", "model", id="before")(lambda call: hooked()),
        hook("after", "model", id="after")(lambda call, reply: hooked()),
    ]

    @hook("wrap", "tool")
    async def around(call, proceed):
        hooked()
        return await proceed()

    agent = Agent(assistant(ScriptedModel(default=answer), tools=[add], chat=False), hooks=[*hooks, around])

    async def once():
        return (await agent.arun(UserQueryReceived(content="What is 1 + 2?"))).event.content

    return once
