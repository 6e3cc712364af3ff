"""Running out of steps and of time."""

import anyio

from stateward.engine import Agent, Failed, Limits, Machine, State, Usage, recover, state
from stateward.engine.loop import deadlines
from stateward.engine.testing import ScriptedModel
from tests.support.calls import agent_for
from tests.support.kit import Go, Ok, done, single
from tests.support.time import virtual


@virtual
async def test_running_out_of_steps_is_routed_and_the_count_restarts_at_an_outside_event():
    tries, person = [], State("person")

    @state
    async def loop(run, event):
        tries.append(1)
        return Ok()

    machine = Machine(
        "m", loop.on(Ok).to(loop), recover(loop, escalate=person), person.on(Go).to(loop), initial=loop
    )
    agent = Agent(machine, limits=Limits(steps=5))
    outcome = await agent.arun(id="r")
    assert (outcome.state, outcome.event.kind, len(tries)) == ("person", "exhausted", 5)
    await agent.asend("r", Go())
    assert len(tries) == 10


@virtual
async def test_a_loop_that_swallows_its_own_exhaustion_still_ends():
    machine = single(lambda run, e: 1 / 0, lambda s: s.on(Failed).to(s, again=True))
    outcome = await Agent(machine, limits=Limits(steps=3)).arun()
    assert (outcome.status, outcome.event.kind) == ("failed", "exhausted")


@virtual
async def test_a_loop_of_timers_is_bounded_unless_the_machine_lives_for_ever():
    nap = State("nap")
    rows = [nap.after(60).when(lambda log, e: log.count(type(e)) < 50).to(nap), nap.after(60).to(done)]
    bounded = await Agent(Machine("m", rows, initial=nap), limits=Limits(steps=10)).arun()
    endless = await Agent(Machine("m", rows, initial=nap, forever=True), limits=Limits(steps=10)).arun()
    assert (bounded.event.kind, endless.status) == ("exhausted", "done")


@virtual
async def test_running_out_of_time_is_routed_and_a_degraded_state_may_still_work():
    async def hang(run, event):
        await anyio.sleep_forever()

    @state(role="degraded")
    async def summarise(run, failure):
        await anyio.sleep(1)
        return Ok()

    machine = single(hang, lambda s: s.on(Failed).to(summarise), lambda s: summarise.on(Ok).to(done))
    outcome = await Agent(machine, limits=Limits(seconds=30)).arun()
    assert (outcome.status, outcome.degraded, anyio.current_time()) == ("done", True, 31)
    assert outcome.records[1].data["code"] == "seconds"


@virtual
async def test_a_long_wait_does_not_count_as_work():
    nap = State("nap")

    @state
    async def work(run, event):
        await anyio.sleep(20)
        return Ok()

    machine = Machine("m", nap.after(1000).to(work), work.on(Ok).to(done), initial=nap)
    assert (await Agent(machine, limits=Limits(seconds=30)).arun()).status == "done"


@virtual
async def test_a_hook_that_hangs_runs_out_of_time():
    ask = State("ask")

    @ask.on_enter
    async def hang(run, event):
        await anyio.sleep_forever()

    outcome = await Agent(Machine("m", ask.on(Go).to(done), initial=ask), limits=Limits(seconds=9)).arun()
    assert (outcome.status, outcome.event.kind) == ("failed", "exhausted")


def test_on_asyncio_a_time_limit_that_was_far_off_still_comes(monkeypatch):
    monkeypatch.setattr(deadlines, "SWEEP", 0.01)

    async def hang(run, event):
        await anyio.sleep(30)

    outcome = anyio.run(Agent(single(hang), limits=Limits(seconds=0.1)).arun, backend="asyncio")
    assert (outcome.event.kind, outcome.event.code) == ("exhausted", "seconds")
    assert outcome.updated - outcome.created >= 0.09


def test_a_cost_that_comes_with_no_tokens_is_counted():
    model = ScriptedModel("Hi.", usage=Usage(cost=0.5))
    agent = agent_for(lambda run: run.ask(model, "Hello"))
    outcome = agent.run()
    assert outcome.usage.cost == agent.get(outcome.id).usage.cost == 0.5
