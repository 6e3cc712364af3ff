import anyio
import pytest

from stateward.engine import Agent, Archive, Failed, Failure, Final, hook, tool
from stateward.engine.correction import (
    Breaker,
    Monitor,
    Notified,
    ServiceDegraded,
    ServiceRestored,
    breaker_guard,
    sample_buffer,
)
from stateward.engine.testing import ScriptedModel
from tests.support.kit import Go, Ok, single, until
from tests.support.processes import ForkedProgram
from tests.support.regions import BAD, GOOD, Job, leaning, noted
from tests.support.time import virtual


async def endings(agent, *jobs):
    return [getattr((await agent.arun(job)).event, "kind", "ok") for job in jobs]


@virtual
async def test_five_failures_in_a_minute_open_it_by_default(location):
    agent = Agent(leaning(), store=location)
    failures = [(await agent.arun(BAD)).event for _ in range(5)]
    assert [f.tier for f in failures] == ["passing", "passing", "persistent", "persistent", "systemic"]
    assert failures[0].evidence == "1 failure in 10 minutes from eu, in 1 call"
    await anyio.sleep(10)
    refused = (await Agent(leaning(), store=location).arun(GOOD)).event
    assert (refused.kind, refused.tier, refused.dependency) == ("unavailable", "systemic", "eu")
    assert (refused.retry_after, refused.evidence) == (20, "5 failures in 10 minutes from eu, in 5 calls")
    assert await endings(Agent(leaning(dependency="us"), store=location), GOOD) == ["ok"]


@virtual
async def test_failures_spread_out_are_persistent_but_leave_it_closed():
    agent = Agent(leaning())
    for _ in range(7):
        await anyio.sleep(16)
        failure = (await agent.arun(BAD)).event
    assert (failure.tier, failure.evidence) == ("persistent", "7 failures in 10 minutes from eu, in 7 calls")
    assert await endings(agent, GOOD) == ["ok"]


@virtual
async def test_a_few_failures_among_many_calls_are_passing():
    agent = Agent(leaning())
    await endings(agent, *[GOOD] * 40, BAD, BAD)
    assert (await agent.arun(BAD)).event.tier == "passing"


@pytest.mark.parametrize("kind", ["permanent", "invalid", "denied", "exhausted", "bug"])
@virtual
async def test_a_wrong_request_does_not_count(kind):
    agent = Agent(leaning(), hooks=[Breaker(failures=1)])
    assert await endings(agent, Job(fail=kind), Job(fail=kind), GOOD) == [kind, kind, "ok"]
    assert Monitor(agent).health()["eu"].failures == 0


@virtual
async def test_with_a_rate_it_opens_only_when_that_share_fails():
    agent = Agent(leaning(), hooks=[Breaker("eu", failures=2, rate=0.5)])
    seen = await endings(agent, *[GOOD] * 6, *[BAD] * 7)
    assert seen == ["ok"] * 6 + ["transient"] * 6 + ["unavailable"]


@virtual
async def test_named_terms_beat_general_ones_and_a_states_beat_the_agents():
    general, named = Breaker(failures=1), Breaker("eu", failures=3)
    for agent, allowed in (
        (Agent(leaning(), hooks=[named, general]), 3),
        (Agent(leaning(dependency="us"), hooks=[named, general]), 1),
        (Agent(leaning(hooks=[Breaker("eu", failures=2)]), hooks=[named]), 2),
    ):
        assert (await endings(agent, *[BAD] * 4)).index("unavailable") == allowed


@virtual
async def test_one_of_many_calls_is_the_probe_and_people_hear_once_each_way(location):
    told = []

    async def tell(notice):
        told.append(notice.subject)

    agents = [Agent(leaning(), store=location, hooks=[Breaker(notify=tell)]) for _ in range(2)]

    async def crowd(job):
        outcomes = []

        async def one(agent):
            outcomes.append(await agent.arun(job))

        async with anyio.create_task_group() as group:
            for agent in agents * 5:
                group.start_soon(one, agent)
        return outcomes

    outage = await crowd(Job(fail="transient", seconds=1))
    await anyio.sleep(30)
    still = await crowd(Job(fail="transient", seconds=1))
    assert sorted(o.event.kind for o in still) == ["transient"] + ["unavailable"] * 9
    assert await endings(agents[0], GOOD) == ["unavailable"]
    await anyio.sleep(30)
    back = await crowd(Job(seconds=1))
    assert [o.status for o in back].count("done") == 1
    assert told == ["eu is degraded", "eu is back"]
    assert sum(len(noted(o, ServiceDegraded)) for o in outage + still) == 1
    assert [event["seconds"] for o in back for event in noted(o, ServiceRestored)] == [62]
    assert {o.status for o in await crowd(GOOD)} == {"done"}


@virtual
async def test_failures_from_before_it_closed_are_forgiven():
    agent = Agent(leaning(), hooks=[Breaker(failures=2, cooldown=0.1)])
    await endings(agent, BAD, BAD)
    await anyio.sleep(0.2)
    assert await endings(agent, GOOD) == ["ok"]
    await anyio.sleep(0.1)
    assert await endings(agent, BAD, GOOD, BAD, GOOD) == ["transient", "ok", "transient", "unavailable"]


@virtual
async def test_a_probe_that_proves_nothing_passes_to_the_next_call():
    agent = Agent(leaning(), hooks=[Breaker(failures=1)])
    await agent.arun(BAD)
    await anyio.sleep(30)
    with anyio.move_on_after(1):
        await agent.arun(Job(seconds=5))
    assert await endings(agent, Job(fail="permanent")) == ["permanent"]
    assert Monitor(agent).health()["eu"].breaker == "open"
    assert await endings(agent, GOOD, GOOD) == ["ok", "ok"]


@virtual
async def test_a_probe_that_hangs_loses_its_claim_and_its_say():
    agent = Agent(leaning(), hooks=[Breaker(failures=2)])
    await endings(agent, BAD, BAD)
    await anyio.sleep(30)
    async with anyio.create_task_group() as group:
        group.start_soon(agent.arun, Job(fail="transient", seconds=400))
        await anyio.sleep(breaker_guard.PROBE_LEASE - 1)
        assert Monitor(agent).health()["eu"].breaker == "probing"
        assert await endings(agent, GOOD) == ["unavailable"]
        await anyio.sleep(2)
        assert await endings(agent, GOOD) == ["ok"]
    assert await endings(agent, GOOD) == ["ok"]


@virtual
async def test_work_that_a_timer_cuts_off_counts_as_a_failure():
    machine = leaning(lambda work: work.after(5).to(Final("late")))
    agent = Agent(machine, hooks=[Breaker(failures=2)])
    assert [(await agent.arun(Job(seconds=99))).state for _ in range(2)] == ["late", "late"]
    assert await endings(agent, GOOD) == ["unavailable"]


@virtual
async def test_a_failure_that_is_returned_counts_too():
    async def work(run, go):
        return Failed(kind="soft")

    agent = Agent(single(work, dependency="eu"), hooks=[Breaker(failures=1)])
    assert await endings(agent, Go(), Go()) == ["soft", "unavailable"]


@virtual
async def test_a_notice_that_could_not_be_sent_is_sent_by_a_later_call():
    told = []

    async def flaky(notice):
        told.append(notice.key)
        if len(told) == 1:
            raise ConnectionError("no route")

    agent = Agent(leaning(), hooks=[Breaker(failures=1, cooldown=999, notify=flaky)])
    first = await agent.arun(BAD)
    assert (first.event.kind, [n["error"] for n in noted(first, Notified)]) == ("transient", ["no route"])
    await agent.arun(GOOD)
    assert len(told) == 1
    await anyio.sleep(breaker_guard.NOTIFIER_LEASE)
    await endings(agent, GOOD, GOOD)
    assert told == [told[0]] * 2


@virtual
async def test_a_tool_has_its_own_breaker_and_is_not_held_against_its_state():
    calls = []

    @tool(dependency="db")
    async def query() -> int:
        calls.append(1)
        raise ConnectionError

    async def work(run, go):
        return Ok(n=await run.call(query))

    agent = Agent(single(work, dependency="eu"), hooks=[Breaker(failures=2)])
    assert await endings(agent, Go(), Go(), Go()) == ["transient", "transient", "unavailable"]
    assert (len(calls), list(Monitor(agent).health())) == (2, ["db"])


@virtual
async def test_a_tool_in_a_state_of_the_same_dependency_is_one_call_and_can_probe():
    @tool(dependency="eu")
    async def query(n: int) -> int:
        if n:
            raise ConnectionError
        return n

    async def work(run, go):
        return Ok(n=await run.call(query, go.n))

    agent = Agent(single(work, dependency="eu"), hooks=[Breaker(failures=2)])
    assert await endings(agent, Go(n=1), Go(n=1), Go()) == ["transient", "transient", "unavailable"]
    await anyio.sleep(30)
    assert await endings(agent, Go()) == ["ok"]


@virtual
async def test_a_model_call_that_names_a_dependency_has_its_breaker():
    model = ScriptedModel(Failure("transient", "overloaded"), "never asked")

    async def work(run, go):
        await run.ask(model, "hello", dependency="llm")

    agent = Agent(single(work), hooks=[Breaker("llm", failures=1)])
    first, second = await agent.arun(Go()), await agent.arun(Go())
    assert (first.event.source, first.event.dependency, first.event.tier) == ("model", "llm", "systemic")
    assert (second.event.kind, second.usage.calls, len(model.requests)) == ("unavailable", 0, 1)
    assert model.requests[0].settings == {}


@virtual
async def test_each_try_of_a_retrying_hook_meets_the_breaker():
    @hook("wrap", "model")
    async def insist(call, proceed):
        for _ in range(9):
            try:
                return await proceed()
            except Failure:
                continue
        return await proceed()

    model = ScriptedModel(*(Failure("transient", "overloaded") for _ in range(10)))

    async def work(run, go):
        await run.ask(model, "hello", dependency="llm")

    assert await endings(Agent(single(work), hooks=[insist]), Go()) == ["unavailable"]
    assert len(model.requests) == 5


def test_healthy_calls_write_nothing_until_a_flush(tmp_path, monkeypatch):
    monkeypatch.setattr(sample_buffer, "DELAY", 999)
    with Agent(leaning(), store=tmp_path / "runs.db") as agent:
        for _ in range(20):
            agent.run(GOOD)
        assert Monitor(Archive(tmp_path / "runs.db")).health() == {}
    assert Monitor(Archive(tmp_path / "runs.db")).health()["eu"].calls == 20


def test_an_idle_agents_calls_reach_the_store(tmp_path, monkeypatch):
    monkeypatch.setattr(sample_buffer, "DELAY", 0.01)
    with Agent(leaning(), store=tmp_path / "runs.db") as agent:
        agent.run(GOOD)
        assert until(Monitor(Archive(tmp_path / "runs.db")).health)["eu"].calls == 1


PROGRAM = """
import os, signal
from stateward.engine import *
from stateward.engine.correction import Breaker

class Job(Event):
    do: str

@state(dependency="eu")
async def work(run, job: Job) -> Job:
    if job.do == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if job.do == "fail":
        raise ConnectionError
    return job

def go(*jobs, cooldown):
    machine = Machine("m", work.on(Job).to(Final("done")), initial=work)
    terms = Breaker(failures=3, cooldown=cooldown, notify=lambda notice: print(notice.subject))
    agent = Agent(machine, store="runs.db", hooks=[terms])
    for do in jobs:
        print(getattr(agent.run(Job(do=do)).event, "kind", "ok"), flush=True)
"""


@pytest.mark.slow
def test_processes_share_a_breaker_and_a_killed_probe_is_replaced(tmp_path):
    program = ForkedProgram(tmp_path, PROGRAM)
    assert program("go('fail', 'fail', 'ok', cooldown=0)").split() == ["transient", "transient", "ok"]
    assert program("go('fail', 'die', cooldown=0)", exits=-9).splitlines() == ["eu is degraded", "transient"]
    assert Monitor(Archive(tmp_path / "runs.db")).health()["eu"].calls == 4
    assert program("go('fail', cooldown=0)") == "transient"
    assert program("go('ok', cooldown=0)").splitlines() == ["eu is back", "ok"]


@pytest.mark.parametrize(
    ("make", "fix"),
    [
        (lambda: Breaker(3), "names of dependencies"),
        (lambda: Breaker(failures=0), "from 1"),
        (lambda: Breaker(rate=50), "write 0.5"),
        (lambda: Breaker(within=0), "above 0"),
        (lambda: Breaker(notify="https://example.com"), r"notifier\(address\)"),
        (lambda: Monitor("runs.db"), "Archive"),
    ],
)
def test_bad_terms_name_the_fix(make, fix):
    with pytest.raises((TypeError, ValueError), match=fix):
        make()
