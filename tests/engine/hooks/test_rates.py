import threading
import time

import anyio
import pytest

from stateward.engine import Failure, Message, Reply, Retry, Run, Usage, hook, tool
from stateward.engine.hooks import RateLimit, RetryCalls
from tests.support.calls import agent_for
from tests.support.kit import Go
from tests.support.time import virtual


def service(seconds=0, **terms):
    times = []

    async def work() -> None:
        times.append(round(anyio.current_time(), 3))
        await anyio.sleep(seconds)

    return tool(work, **terms), times


async def many(agent, count):
    outcomes = []

    async def one():
        outcomes.append(await agent.arun(Go()))

    async with anyio.create_task_group() as group:
        for _ in range(count):
            group.start_soon(one)
    return outcomes


@virtual
async def test_runs_share_the_requests_of_a_window():
    work, times = service()
    await many(agent_for(lambda run: run.call(work), RateLimit(requests=3, per=10)), 8)
    assert times == [0, 0, 0, 10, 10, 10, 20, 20]


@virtual
async def test_runs_share_the_places_of_a_concurrency_limit():
    work, times = service(seconds=5)
    await many(agent_for(lambda run: run.call(work), RateLimit(concurrency=2)), 5)
    assert times == [0, 0, 5, 5, 10]


@pytest.mark.parametrize(
    ("only", "expected"), [(None, [0, 60, 60]), ("crm", [0, 60, 60]), (["crm", "mail"], [0, 60, 120])]
)
@virtual
async def test_each_dependency_has_its_own_allowance_unless_named_together(only, expected):
    tools = [service(name=name, dependency=of) for name, of in (("a", "crm"), ("b", "crm"), ("c", "mail"))]

    async def body(run):
        for work, _ in tools:
            await run.call(work)

    await agent_for(body, RateLimit(only, requests=1)).arun(Go())
    assert [times[0] for _, times in tools] == expected


class Metered:
    name = "acme:big"

    def __init__(self, used):
        self.used, self.times = used, []

    async def complete(self, request, on_chunk=None):
        self.times.append(round(anyio.current_time(), 3))
        await anyio.sleep(1)
        return Reply(message=Message(role="assistant", content="ok"), usage=Usage(input_tokens=self.used))


@pytest.mark.parametrize(
    ("most", "used", "expected"),
    [(400, 400, [0, 0, 60, 60]), (400, 10, [0, 0, 1, 1]), (5_000, 5_000, [0, 60, 120, 180])],
)
@virtual
async def test_tokens_are_set_aside_and_then_corrected_by_the_reply(most, used, expected):
    model = Metered(used)
    await many(
        agent_for(lambda run: run.ask(model, "?", max_tokens=most), RateLimit("acme", tokens=1_000)), 4
    )
    assert model.times == expected


@virtual
async def test_it_acts_just_before_the_call_so_retries_count_and_denials_do_not():
    times = []

    @hook("before", "tool")
    def gate(call):
        if call.run.id == "denied":
            raise Failure("denied", "no")

    async def work():
        times.append(round(anyio.current_time()))
        raise ConnectionError

    agent = agent_for(lambda run: run.call(work), RateLimit(requests=1), RetryCalls(Retry(wait=0)), gate)
    await agent.arun(Go(), id="denied")
    await agent.arun(Go())
    assert times == [0, 60, 120]


@virtual
async def test_waiting_too_long_is_a_transient_failure_and_frees_the_queue():
    work, times = service(seconds=10)
    agent = agent_for(lambda run: run.call(work), RateLimit(concurrency=1, patience=15))
    failures = [outcome.event for outcome in await many(agent, 4) if outcome.status == "failed"]
    assert [(failure.kind, failure.code) for failure in failures] == [("transient", "rate_limit")] * 2
    await agent.arun(Go())
    assert times == [0, 10, 20]


@virtual
async def test_cancelled_calls_give_their_places_back():
    work, times = service(seconds=100)
    agent = agent_for(lambda run: run.call(work), RateLimit(concurrency=1))
    with anyio.move_on_after(1):
        await many(agent, 3)
    assert (await agent.arun(Go())).status == "done" and times == [0, 1]


@virtual
async def test_a_call_inside_a_call_does_not_wait_for_itself():
    inner, times = service(dependency="crm")

    @tool(dependency="crm")
    async def outer(run: Run) -> None:
        await anyio.sleep(1)
        await run.call(inner)

    await many(agent_for(lambda run: run.call(outer), RateLimit(concurrency=1)), 3)
    assert times == [1, 2, 3]


def test_agents_on_different_loops_share_one_limit():
    limit, inside, most, pair = RateLimit(concurrency=2), [], [], threading.Barrier(2, timeout=30)

    def work():
        inside.append(1)
        most.append(len(inside))
        pair.wait()
        time.sleep(0.003)  # room for a third to slip in
        inside.pop()

    def drive(backend):
        anyio.run(many, agent_for(lambda run: run.call(work), limit), 15, backend=backend)

    threads = [threading.Thread(target=drive, args=(backend,)) for backend in ("trio", "asyncio")]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(most) == 30 and max(most) == 2


@pytest.mark.parametrize("options", [{}, {"requests": 0}, {"tokens": 1.5}])
def test_a_limit_that_limits_nothing_or_everything_is_refused(options):
    with pytest.raises(ValueError, match="whole number from 1"):
        RateLimit(**options)
