"""Work that is cut short, or outlives its state, is never repeated in secret and never disturbs its run."""

import asyncio

import anyio
import pytest

from stateward.engine import Agent, Failed, Failure, Machine, Retry, Run, State, recover, state
from tests.support.kit import Answer, Go, Ok, done, gave_up, interrupt, kinds, single
from tests.support.time import virtual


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
    machine = single(untidy(anyio.Event(), in_a_group), lambda work: work.after(0.05).to(gave_up))
    assert kinds(await Agent(machine).arun())[1:] == [("move", "Timeout"), ("late", "Failed")]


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


@pytest.mark.anyio
async def test_parallel_calls_that_differ_only_in_what_the_journal_cannot_show_are_refused():
    class Customer: ...

    async def charge(customer) -> None:
        await anyio.sleep(0.01)

    def charging(*customers):
        async def work(run, event):
            async with anyio.create_task_group() as group:
                for customer in customers:
                    group.start_soon(run.call, charge, customer)
            return Ok()

        return Agent(single(work)).arun()

    assert "could not tell them apart" in (await charging(Customer(), Customer())).event.message
    assert (await charging(*[Customer()] * 2)).status == "done"


@virtual
async def test_verifying_one_call_does_not_get_its_sibling_repeated():
    bank, lost = [], {"a", "b"}

    async def charge(run: Run, who: str) -> None:
        if who == "b" or who not in lost:
            bank.append((who, run.key))
        if who in lost:
            lost.remove(who)
            await anyio.sleep(1 if who == "a" else 2)
            raise ConnectionResetError

    async def pay(run, event):
        async with anyio.create_task_group() as group:
            for who in "ab":
                group.start_soon(run.call, charge, who)
        return Ok()

    async def look(run, failure):
        if failure.key in {key for _, key in bank}:
            raise Failure("unknown", "only part of it was paid")

    machine = single(pay, lambda work: recover(work, retry=Retry(), verify=look, escalate=gave_up))
    outcome = await Agent(machine).arun()
    assert (outcome.state, [who for who, _ in bank].count("b")) == ("gave_up", 1)


@virtual
async def test_work_that_verify_found_done_is_new_work_the_next_time_round():
    bank = []

    async def charge(run: Run) -> None:
        bank.append(run.key)
        if len(bank) == 1:
            raise ConnectionResetError

    @state
    async def pay(run, event) -> Ok:
        await run.call(charge)
        return Ok()

    async def look(run, failure):
        return Ok() if failure.key in bank else None

    paid = State("paid")
    rows = pay.on(Ok).to(paid), paid.on(Answer).to(pay, again=True), recover(pay, verify=look)
    agent = Agent(Machine("monthly", *rows, initial=pay))
    await agent.arun(id="r")
    await agent.asend("r", Answer())
    assert len(set(bank)) == 2


@virtual
async def test_each_round_of_a_monitor_has_its_own_retries():
    keys = []

    @state
    async def poll(run, event: Go) -> Ok:
        keys.append(run.key)
        if len(keys) % 2:
            raise ConnectionRefusedError
        return Ok(n=len(keys))

    idle = State("idle")
    machine = Machine(
        "monitor",
        poll.on(Ok).when(lambda log, ok: ok.n == 10).to(done),
        poll.on(Ok).to(idle),
        idle.after(60).to(poll, again=True),
        recover(poll, retry=Retry(attempts=2)),
        initial=poll,
        forever=True,
    )
    outcome = await Agent(machine).arun(Go())
    assert (outcome.status, [failure.attempt for failure in outcome.log.all(Failed)]) == ("done", [1] * 5)
    assert len(set(keys)) == 5
