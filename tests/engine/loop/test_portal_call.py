import threading
import time

import anyio
import pytest

from stateward.engine.loop.loops import PortalCall, background_loop


@pytest.mark.anyio
@pytest.mark.parametrize("library", ["trio", "asyncio"])
@pytest.mark.parametrize("has_started", [True, False])
async def test_cancelling_the_wait_cancels_the_work_on_the_other_loop(library, has_started):
    started, ended = threading.Event(), threading.Event()

    async def work():
        started.set()
        try:
            await anyio.sleep(60)
        finally:
            ended.set()

    loop = background_loop(library)
    if not has_started:
        loop.call_soon(lambda: time.sleep(0.1))
    call = PortalCall(loop, work)
    if has_started:
        assert started.wait(10)
    with anyio.move_on_after(0) as scope:
        await call.join()
    assert scope.cancelled_caught
    assert ended.is_set()
