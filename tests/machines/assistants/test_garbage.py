"""A run that ends well leaves no reference cycle, which would keep all of it in memory until the next collection."""

import gc

import anyio
import pytest

from stateward.engine import Agent, UserQueryReceived
from stateward.engine.runtime.activity.run import RunContext
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.slow
def test_a_query_with_a_tool_call_leaves_no_cycle(shop, stream):
    model = ScriptedModel(tool_call("lookup", order="7"), "<think>Easy.</think>It cost 250.")

    async def garbage_of_one_query():
        async with Agent(assistant(model, tools=shop.tools, chat=False, stream=stream)) as agent:
            gc.collect()
            gc.set_debug(gc.DEBUG_SAVEALL)
            try:
                assert (await agent.arun(UserQueryReceived(content="Order 7?"), id="cycles")).status == "done"
                gc.collect()
                # Earlier tests' garbage may turn up too, so look only for this run's.
                return [each for each in gc.garbage if type(each) is RunContext and each.id == "cycles"]
            finally:
                gc.set_debug(0)
                gc.garbage.clear()

    assert anyio.run(garbage_of_one_query) == []
