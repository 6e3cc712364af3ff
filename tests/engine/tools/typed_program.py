"""A user's program that must pass `mypy --strict` and pyright. Each ignore marks a mistake that both must find."""

from dataclasses import dataclass
from typing import Any, assert_type

from langchain_core.tools import BaseTool

from stateward.engine import Call, Hook, Proceed, Reply, Run, Tool, hook, tool
from stateward.engine.hooks import Audit, InjectHeaders, Policy, RateLimit, RetryCalls, Validate
from stateward.engine.tools import MCPServer
from stateward.machines import assistant


@tool
def add(a: int, b: int = 1) -> int:
    return a + b


@tool(approval=lambda args: args.amount > 100, timeout=5, hooks=[RetryCalls(kinds=["transient"])])
async def refund(run: Run[str], amount: float) -> str:
    return run.deps


class Shop:
    @tool(repeatable=True)
    async def stock(self, run: Run[str], item: str) -> int:
        return 1


@dataclass
class Holder:
    held: Tool[..., Any]


class Timing(Hook):
    points = ("tool", "model")

    async def wrap(self, call: Call, proceed: Proceed) -> Any:
        return await proceed()


@hook("after", "tool")
def look(call: Call, result: object) -> None: ...


async def work(run: Run[str]) -> None:
    assert_type(add(1), int)
    assert_type(await run.call(add, 1, b=2), int)
    assert_type(await run.call(refund, 5.0), str)
    assert_type(await run.call(Shop().stock, "tea"), int)
    assert_type(Holder(add).held.name, str)
    assert_type(await run.call(refund, refund.parse('{"amount": 5}')), str)
    assert_type(await run.call(add, add.parse('{"a": 1}')), int)
    assert_type(await run.ask("openai:x", "Refund it", tools=[refund, Shop().stock]), Reply)
    await run.call(add, {"a": 1})  # type: ignore[call-overload]
    await run.call(add, "one")  # type: ignore[call-overload]
    await run.call(Shop().stock, 1)  # type: ignore[call-overload]


async def borrow(run: Run[str], theirs: BaseTool) -> None:
    await run.call(theirs, query="tea")
    await run.call(tool(theirs, timeout=5), "tea")
    await run.ask("openai:x", "Find tea", tools=[theirs])
    assistant("openai:x", tools=[theirs, add])


hooks: list[Hook] = [
    Audit(points=["tool"]),
    InjectHeaders(lambda call: {"X-User": call.run.actor or ""}, only="crm"),
    Policy(lambda call: call.name != "refund" or "not today"),
    RateLimit("crm", requests=5),
    Validate(int, points=["tool"]),
    Timing(),
    look,
]
RetryCalls(kinds=["flaky"])  # type: ignore[list-item]
assistant("openai:gpt-5", tools=[add, refund, Shop().stock, *MCPServer(["shop"]).tools(approval=["refund"])])
