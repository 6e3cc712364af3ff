"""Spawned children report to their parent, and their parent steers them."""

import anyio
import pytest

from stateward.engine import Agent, ChildEnded, Failed, Limits, Machine, Spawn, Spawned, State, state
from stateward.engine.testing import ScriptedModel, VirtualClock
from tests.support.kit import Answer, Go, Note, Ok, done, eventually, gave_up, single
from tests.support.talk import Progress, Tell, foreman, heard, untaken


@pytest.mark.anyio
async def test_a_child_reports_while_its_parent_takes_events_and_is_steered(location):
    async with Agent(foreman(), store=location) as agent:
        await agent.arun(id="f")
        await eventually(lambda: heard(agent.get("f")) == [1, 2])
        await agent.asend("f", Note(text="wrap up"))
        await eventually(lambda: agent.get("f").status == "done")
        parent, child = agent.get("f"), agent.get("f/1.0")
    assert (heard(parent), untaken(parent)) == ([1, 2, 3], [])
    assert [(r.data, r.detail["sent_by"]) for r in child.records if r.type == "Answer"] == [
        ({"text": "wrap up"}, "f")
    ]


@pytest.mark.anyio
async def test_a_fork_steers_its_own_copy_of_the_child():
    async with Agent(foreman()) as agent:
        await agent.arun(id="f")
        await eventually(lambda: agent.get("f/1.0").status == "waiting" and heard(agent.get("f")) == [1, 2])
        await agent.afork("f", new_id="g")
        await agent.asend("g", Note())
        await eventually(lambda: agent.get("g").status == "done")
        assert [heard(agent.get(id)) for id in "fg"] == [[1, 2], [1, 2, 3]]
        assert agent.get("f/1.0").status == "waiting"


def test_a_child_that_waits_for_a_place_cannot_be_sent_to_yet():
    @state
    async def steer(run, spawned: Spawned) -> Ok:
        await run.send(spawned.ids[1], Note())
        return Ok()

    async def slow(run, event) -> Ok:
        await anyio.sleep_forever()

    launch = Spawn("launch", single(slow), over=lambda log, event: [Go(), Go()], limit=1)
    rows = [launch.on(Spawned).to(steer), steer.on(Ok).to(done), steer.on(Failed).to(gave_up)]
    with Agent(Machine("m", rows, initial=launch)) as agent:
        failure = agent.run().log.last(Failed)
    assert (failure.kind, failure.code) == ("transient", "not_started")


@pytest.mark.anyio
async def test_a_childs_messages_do_not_renew_the_familys_budget():
    model = ScriptedModel(default="hm")

    async def think(run, event) -> Ok:
        for step in range(10):
            await run.ask(model, f"step {step}")
            await run.send(run.parent, Progress(done=step))
            await anyio.sleep(0.002)
        return Ok()

    @state
    async def review(run, progress: Progress) -> Ok:
        await run.ask(model, "so far?")
        return Ok()

    launch, wait = Spawn("launch", single(think)), State("wait")
    rows = [launch.on(Spawned).to(wait), wait.on(Progress).to(review), wait.on(ChildEnded).to(done)]
    rows += [review.on(Ok).to(wait), review.on(Failed).to(wait)]
    async with Agent(Machine("m", rows, initial=launch), limits=Limits(calls=4)) as agent:
        await agent.arun(id="m")
        await eventually(lambda: agent.get("m").status == "done")
        assert (agent.get("m").usage.calls, agent.get("m/1.0").event.code) == (4, "calls")


@pytest.mark.anyio
async def test_a_loop_through_spawned_children_is_one_chain():
    async def report(run, event) -> Ok:
        await run.send(run.parent, Progress(done=1))
        return Ok()

    launch, wait = Spawn("launch", single(report), over=lambda log, event: [Go()]), State("wait")
    failed = wait.on(ChildEnded).when(lambda log, ended: ended.child.status == "failed").to(gave_up)
    rows = [launch.on(Spawned).to(wait), wait.on(Progress).to(launch), failed, wait.on(ChildEnded).stay()]
    async with Agent(Machine("m", rows, initial=launch), limits=Limits(hops=4)) as agent:
        await agent.arun(id="m")
        await eventually(lambda: agent.get("m").status == "failed")
        assert len(heard(agent.get("m"))) == 4


def test_with_no_worker_a_receiver_goes_on_after_a_long_sleep_and_closing_does_not_wait_for_one():
    ask, rest = State("ask"), State("rest")

    @state
    async def tell(run, event: Tell) -> Ok:
        await run.send(event.to, Answer())
        return Ok()

    rows = [ask.on(Tell).to(tell), tell.on(Ok).to(ask), ask.on(Answer).to(rest), rest.after(60).to(done)]

    async def main():
        async with Agent(Machine("m", rows, initial=ask)) as agent:
            for id in "abc":
                await agent.arun(id=id)
            await agent.asend("a", Tell(to="b"))
            await anyio.sleep(61)
            await agent.asend("a", Tell(to="c"))
            began = anyio.current_time()
        return agent.get("b").state, agent.get("c").state, anyio.current_time() - began < 1

    with VirtualClock() as clock:
        assert clock.run(main) == ("done", "rest", True)
