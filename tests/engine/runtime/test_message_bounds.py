"""Runs cannot talk for ever, and honest ones are not stopped."""

import anyio
import pytest

from stateward.engine import Agent, Each, EventSent, Failed, Joined, Limits, Machine, State, state
from stateward.engine.core.chains import MAX_KNOWN, Chains
from stateward.engine.testing import ScriptedModel, VirtualClock
from tests.support.kit import Answer, Go, Ok, done, gave_up, single
from tests.support.talk import Ping, Progress, Tell, heard, job, peers


def talk(machine, first, **options):
    """The runs "a" and "b", once they have come to rest."""
    with Agent(machine, **options) as agent:
        for id in "ab":
            agent.run(id=id)
        agent.send("a", first)
    with agent:
        return [agent.get(id) for id in "ab"]


def failures(runs):
    return [(failed.kind, failed.code) for run in runs for failed in run.log.all(Failed)]


def count_sent(runs):
    return sum(record.type == "EventSent" for run in runs for record in run.records)


def test_a_conversation_may_be_as_long_as_the_limit():
    runs = talk(peers(), Ping(to="b", left=100))
    assert (count_sent(runs), failures(runs)) == (100, [])


@pytest.mark.parametrize("other", ["a", "b"])
def test_an_endless_one_fails_and_names_the_runs(location, other):
    runs = talk(peers(), Ping(to=other), store=location, limits=Limits(hops=6))
    assert (count_sent(runs), failures(runs)) == (6, [("exhausted", "hops")])
    assert all(f"'{id}'" in runs[0].event.message for id in ("a", other))


def test_a_loop_that_fans_out_is_stopped_long_before_its_last_hop():
    runs = talk(peers(), Ping(to="b", copies=2), limits=Limits(messages=20))
    assert ("exhausted", "messages") in failures(runs)
    assert count_sent(runs) <= 40


def test_messages_of_one_chain_do_not_renew_steps():
    runs = talk(peers(), Ping(to="b"), limits=Limits(steps=5))
    assert (count_sent(runs), failures(runs)) == (10, [("exhausted", "steps")])


def test_messages_of_one_chain_do_not_renew_model_calls():
    model = ScriptedModel(default="hm")

    async def think(run, event: Tell) -> Ok:
        await run.ask(model, "well?")
        await run.send(event.to, Tell(to=run.id))
        return Ok()

    runs = talk(peers(think), Tell(to="b"), limits=Limits(calls=3))
    assert ([run.usage.calls for run in runs], failures(runs)) == ([3, 3], [("exhausted", "calls")])


def test_a_loop_through_new_children_is_one_chain():
    async def report(run, event) -> Ok:
        await run.send(run.parent, Progress(done=1))
        return Ok()

    parts = Each("parts", single(report))
    rows = [parts.on(Progress).to(parts), parts.on(Joined).to(gave_up)]
    with Agent(Machine("job", rows, initial=parts), limits=Limits(hops=5)) as agent:
        outcome = agent.run()
    assert (len(heard(outcome)), outcome.event.result(0, Failed).code) == (5, "hops")


def test_a_childs_progress_does_not_renew_its_parents_limits():
    async def report(run, event) -> Ok:
        await run.send(run.parent, Progress(done=1))
        return Ok()

    parts = Each("parts", single(report))
    rows = [parts.on(Progress).stay(), parts.on(Joined).to(second := Each("second", parts._machines[0]))]
    rows += [second.on(Progress).stay(), second.on(Joined).to(parts)]

    @state
    async def first(run, event) -> Go:
        return Go()

    with Agent(Machine("job", first.on(Go).to(parts), rows, initial=first), limits=Limits(steps=4)) as agent:
        outcome = agent.run()
    assert (len(heard(outcome)), outcome.event.code) == (3, "steps")


def test_progress_that_only_stays_does_not_lengthen_the_chain_of_later_children():
    with Agent(job(children=5, limit=1), limits=Limits(hops=1)) as agent:
        assert len(heard(agent.run())) == 15


def test_a_childs_message_that_moves_its_parent_is_part_of_the_parents_turn():
    async def report(run, event) -> Ok:
        await run.send(run.parent, Progress(done=1))
        return Ok()

    @state
    async def before(run, event) -> Go:
        return Go()

    parts, after = Each("parts", single(report)), [state(name=name)(before._activity) for name in "xy"]
    rows = [before.on(Go).to(parts), parts.on(Progress).to(after[0]), parts.on(Joined).to(gave_up)]
    rows += [after[0].on(Go).to(after[1]), after[1].on(Go).to(done)]
    with Agent(Machine("job", rows, initial=before), limits=Limits(steps=2)) as agent:
        assert failures([agent.run()]) == [("exhausted", "steps")]


@pytest.mark.slow
def test_each_outside_event_begins_a_chain_and_renews_the_limits_of_the_runs_that_it_reaches():
    with Agent(peers(), limits=Limits(hops=2, steps=2, messages=1)) as agent:
        agent.run(id="b")
        for number in range(MAX_KNOWN + 10):
            agent.send("a", Ping(to="b", left=2), start=True)
            agent.resume("b")
            assert agent.resume("a").log.count(Ping) == 2 * (number + 1)
        assert failures(agent.runs()) == []


def test_a_monitor_whose_timer_sends_goes_on():
    rest = State("rest")

    @state
    async def report(run, event) -> Ok:
        await run.send(run.id, Progress(done=1))
        return Ok()

    rows = [
        rest.after(60).to(report),
        report.on(Ok).to(rest),
        rest.on(Progress).stay(),
        rest.on(Answer).to(done),
    ]

    async def main():
        machine = Machine("monitor", rows, initial=rest, forever=True)
        async with Agent(machine, limits=Limits(hops=1, messages=1, steps=3)) as agent, agent.serving():
            await agent.arun(id="m")
            await anyio.sleep(60 * 20 + 30)
            return agent.get("m")

    with VirtualClock() as clock:
        outcome = clock.run(main)
    assert (outcome.status, outcome.log.count(EventSent), outcome.log.count(Progress)) == ("waiting", 20, 20)


def test_a_snapshot_keeps_what_a_run_knows_of_chains(tmp_path):
    options = {"store": tmp_path / "runs.db", "limits": Limits(hops=150)}
    talk(peers(), Ping(to="b", left=140), **options)
    with Agent(peers(), **options) as agent:
        head = agent._store.head("a")
        loaded = anyio.run(agent._services.cache.take, head)
    assert loaded._snapshot_was_loaded
    assert (loaded.run_state.chains.current["hops"], loaded.run_state.chains.sent) == (140, 70)


def test_a_chain_that_has_been_forgotten_is_not_new_again():
    chains = Chains()
    each = [{"id": str(n), "began": float(n), "hops": 1} for n in range(MAX_KNOWN + 5)]
    assert all(chains.join("a", chain, 2) for chain in each)
    assert not any(chains.join("a", chain, 2) for chain in each)
    assert len(chains.known) == MAX_KNOWN


@pytest.mark.parametrize("name", ["hops", "messages"])
def test_a_limit_must_be_above_zero(name):
    with pytest.raises(ValueError, match=name):
        Limits(**{name: 0})
