"""An agent belongs to one event loop."""

import threading

import anyio
import pytest

from stateward.engine import Agent, StatewardError
from tests.support.kit import (
    Ok,
    asking,
    single,
)


def test_an_agent_says_when_it_is_used_from_another_loop():
    agent = Agent(asking())
    anyio.run(agent.arun, backend="trio")
    for misuse in (lambda: anyio.run(agent.arun), agent.run):
        with pytest.raises(StatewardError, match="belongs to another event loop"):
            misuse()
    agent.close()
    assert agent.run().status == "waiting"


@pytest.mark.anyio
async def test_blocking_and_awaiting_mix_and_keep_to_one_loop():
    threads = set()

    async def work(run, event):
        threads.add(threading.get_ident())
        return Ok()

    blocking_first, awaiting_first = Agent(single(work), deps=object()), Agent(single(work), deps=object())
    assert blocking_first.run().status == (await blocking_first.arun()).status == "done"
    assert len(threads) == 1
    assert threading.get_ident() not in threads

    threads.clear()
    await awaiting_first.arun()
    assert (await anyio.to_thread.run_sync(awaiting_first.run)).status == "done"
    assert threads == {threading.get_ident()}
    with pytest.raises(StatewardError, match=r"Write `await agent.arun"):
        awaiting_first.run()
