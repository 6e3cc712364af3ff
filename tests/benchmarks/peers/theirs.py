"""The same workloads in LangGraph, LangChain, Burr and pydantic-ai, each written as its own manual would."""

import asyncio
import uuid
from typing import TypedDict


class Counted(TypedDict):
    n: int


async def langgraph_counter(steps, store=None, pause=0, durability="sync", closing=None):
    import aiosqlite
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import END, START, StateGraph

    async def add(state: Counted):
        if pause:
            await asyncio.sleep(pause)
        return {"n": state["n"] + 1}

    graph = StateGraph(Counted).add_node("ping", add).add_node("pong", add).add_edge(START, "ping")
    for here, there in (("ping", "pong"), ("pong", "ping")):

        async def route(state: Counted, there=there):
            return there if state["n"] < steps else END

        graph.add_conditional_edges(here, route, [there, END])
    saver, options = None, {}
    if store:
        saver = AsyncSqliteSaver(await closing.enter_async_context(aiosqlite.connect(store)))
        await saver.setup()
        await saver.conn.execute("PRAGMA synchronous = FULL")
        options = {"durability": durability}
    compiled = graph.compile(checkpointer=saver)

    async def once():
        config = {"recursion_limit": steps + 5, "configurable": {"thread_id": uuid.uuid4().hex}}
        return (await compiled.ainvoke({"n": 0}, config, **options))["n"]

    return once


def burr_counter(steps, pause=0):
    from burr.core import ApplicationBuilder, Condition, GraphBuilder, State, action, default

    @action(reads=["n"], writes=["n"])
    async def add(state: State) -> State:
        if pause:
            await asyncio.sleep(pause)
        return state.update(n=state["n"] + 1)

    @action(reads=[], writes=[])
    async def done(state: State) -> State:
        return state

    unfinished = Condition.lmda(lambda state: state["n"] < steps, ["n"])
    graph = (
        GraphBuilder()
        .with_actions(ping=add, pong=add, done=done)
        .with_transitions(("ping", "pong", unfinished), ("pong", "ping", unfinished))
        .with_transitions(("ping", "done", default), ("pong", "done", default))
        .build()
    )

    async def once():
        app = ApplicationBuilder().with_graph(graph).with_state(n=0).with_entrypoint("ping").build()
        return (await app.arun(halt_after=["done"]))[2]["n"]

    return once


def langchain_query(hooked):
    from langchain.agents import create_agent
    from langchain.agents.middleware import after_model, before_model, wrap_tool_call
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langchain_core.tools import tool

    @tool
    async def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    class Fake(BaseChatModel):
        _llm_type = property(lambda self: "fake")

        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, *args, **options):
            call = {"name": "add", "args": {"a": 1, "b": 2}, "id": "1"}
            last = messages[-1]
            message = AIMessage(last.content) if last.type == "tool" else AIMessage("", tool_calls=[call])
            return ChatResult(generations=[ChatGeneration(message=message)])

        async def _agenerate(self, messages, *args, **options):
            return self._generate(messages)

    @before_model
    async def before(state, runtime):
        hooked()

    @after_model
    async def after(state, runtime):
        hooked()

    @wrap_tool_call
    async def around(request, handler):
        hooked()
        return await handler(request)

    agent = create_agent(Fake(), tools=[add], middleware=[before, after, around])

    async def once():
        return (await agent.ainvoke({"messages": [("user", "What is 1 + 2?")]}))["messages"][-1].content

    return once


def pydantic_ai_query(hooked):
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import Hooks
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
    from pydantic_ai.models.function import FunctionModel

    async def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    async def answer(messages, info):
        last = messages[-1].parts[-1]
        is_result = isinstance(last, ToolReturnPart)
        return ModelResponse(
            [TextPart(str(last.content)) if is_result else ToolCallPart("add", {"a": 1, "b": 2})]
        )

    async def before(context, request):
        hooked()
        return request

    async def after(context, *, response, **more):
        hooked()
        return response

    async def around(context, *, args, handler, **more):
        hooked()
        return await handler(args)

    hooks = Hooks(before_model_request=before, after_model_request=after, tool_execute=around)
    agent = Agent(FunctionModel(answer), tools=[add], capabilities=[hooks])

    async def once():
        return (await agent.run("What is 1 + 2?")).output

    return once
