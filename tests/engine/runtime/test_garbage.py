"""A run that has ended is freed at once, and not whenever the garbage collector next looks."""

import gc
import weakref

import pytest

from stateward.engine import Agent, hook
from stateward.engine.testing import ScriptedModel
from tests.support.kit import Go, Ok, single


async def own_deps(run, actor):
    return object()


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.anyio
@pytest.mark.parametrize("file", [None, "runs.db"])
@pytest.mark.parametrize("deps_for", [None, own_deps])
async def test_a_finished_run_holds_on_to_none_of_its_events(tmp_path, no_collector, file, deps_for):
    async def add(numbers: dict[str, int]) -> int:
        return sum(numbers.values())

    async def work(run, event):
        await run.ask(ScriptedModel("Hi."), "Hello")
        return Ok(n=await run.call(add, {"a": run.log.count(Go)}))

    hooks = [hook("before", "model", "tool")(lambda call: None)]
    async with Agent(single(work), store=file and tmp_path / file, hooks=hooks, deps_for=deps_for) as agent:
        result = weakref.ref((await agent.arun(Go())).event)
        assert result() is None
