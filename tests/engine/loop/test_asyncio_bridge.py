import asyncio

import anyio
import pytest

from stateward.engine.loop.asyncio_bridge import on_asyncio

pytestmark = pytest.mark.anyio


async def test_every_call_is_on_one_asyncio_loop():
    async def loop():
        await asyncio.sleep(0)
        return asyncio.get_running_loop()

    assert await on_asyncio(loop) is await on_asyncio(loop)


@pytest.mark.parametrize("error", [KeyError, SystemExit])
async def test_an_exception_reaches_the_caller_and_the_loop_lives_on(error):
    async def fail():
        raise error

    with pytest.raises(error):
        await on_asyncio(fail)
    assert await on_asyncio(lambda: asyncio.sleep(0, "alive")) == "alive"


async def test_cancelled_work_finishes_its_clean_up_first():
    steps = []

    async def work():
        try:
            steps.append("began")
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(0.01)
            steps.append("cleaned")

    async with anyio.create_task_group() as group:
        group.start_soon(on_asyncio, work)
        while not steps:
            await anyio.sleep(0.001)
        group.cancel_scope.cancel()
    assert steps == ["began", "cleaned"]
