"""Work that is cut short, or outlives its state, is never repeated in secret and never disturbs its run."""

import asyncio

import anyio
import pytest

from stateward.engine import Agent, Retry, recover
from tests.support.kit import Answer, Ok, gave_up, interrupt, kinds, single


@pytest.mark.parametrize("fails", [False, True])
def test_a_call_that_outlives_its_run_leaves_the_run_as_it_ended(tmp_path, fails):
    async def main():
        release, calls = asyncio.Event(), []

        async def slow() -> None:
            await release.wait()
            if fails:
                raise ValueError("too")

        async def broken() -> None:
            raise ValueError("no")

        async def work(run, event):
            calls.extend(asyncio.ensure_future(run.call(function)) for function in (slow, broken))
            await asyncio.gather(*calls)  # it does not cancel the others when one fails

        async with Agent(single(work), store=tmp_path / "runs.db") as agent:
            ended = await agent.arun(id="r")
            release.set()
            await asyncio.wait(calls)
            await agent.arun(id="another")
            assert (agent.get("r").status, agent.get("r").records) == ("failed", ended.records)

    asyncio.run(main())


def untidy(started, in_a_group):
    """An activity whose clean-up raises an error that would ordinarily be retried."""

    async def use_a_connection():
        try:
            started.set()
            await anyio.sleep_forever()
        finally:
            raise ConnectionError("while closing")

    async def activity(run, event):
        activity.starts += 1
        if activity.starts > 1:
            return Ok()
        if not in_a_group:
            await use_a_connection()
        async with anyio.create_task_group() as group:
            group.start_soon(use_a_connection)
            group.start_soon(anyio.sleep_forever)

    activity.starts = 0
    return activity


@pytest.mark.anyio
@pytest.mark.parametrize("in_a_group", [False, True])
async def test_an_error_in_the_clean_up_of_a_state_that_was_left_is_recorded_as_late(in_a_group):
    agent = Agent(
        single(untidy(started := anyio.Event(), in_a_group), lambda work: work.on(Answer).to(gave_up))
    )
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: agent.arun(id="r"))
        await started.wait()
        await agent.asend("r", Answer())
    assert kinds(agent.get("r"))[1:] == [("move", "Answer"), ("late", "Failed")]


@pytest.mark.anyio
@pytest.mark.parametrize("in_a_group", [False, True])
async def test_an_error_in_the_clean_up_of_an_interrupted_activity_does_not_get_it_retried(in_a_group):
    activity = untidy(started := anyio.Event(), in_a_group)
    agent = Agent(single(activity, lambda work: recover(work, retry=Retry(wait=0))))
    await interrupt(lambda: agent.arun(id="r"), started)
    assert ((await agent.aresume("r")).event.kind, activity.starts) == ("unknown", 1)


def test_an_error_in_clean_up_does_not_swallow_native_asyncio_cancellation():
    async def main():
        activity = untidy(started := asyncio.Event(), False)
        agent = Agent(single(activity, lambda work: recover(work, retry=Retry(wait=0))))
        task = asyncio.create_task(agent.arun(id="r"))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()
        assert ((await agent.aresume("r")).event.kind, activity.starts) == ("unknown", 1)

    asyncio.run(main())


@pytest.mark.anyio
async def test_an_error_in_the_clean_up_of_an_interrupted_call_does_not_get_it_retried():
    inner = untidy(started := anyio.Event(), False)

    async def charge() -> None:
        await inner(None, None)

    async def pay(run, event):
        await run.call(charge)
        return Ok()

    agent = Agent(single(pay, lambda work: recover(work, retry=Retry(wait=0)), repeatable=True))
    await interrupt(lambda: agent.arun(id="r"), started)
    assert ((await agent.aresume("r")).status, inner.starts) == ("failed", 1)
