"""Several owners, one run. Two agents on one store stand to each other as two processes do."""

from dataclasses import replace

import anyio
import pytest

from stateward.engine import Agent, EventRefused, Machine, MachineChanged, State, StatewardError
from stateward.engine.core.records import Sender
from stateward.engine.journal.store import Write
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.runtime.runner import Runner
from tests.support.kit import (
    Answer,
    Gate,
    Go,
    Note,
    Ok,
    asking,
    done,
    eventually,
    gave_up,
    interrupt,
    kinds,
    raising,
    single,
)


def gated(gate):
    return single(gate, lambda s: s.on(Note).stay(), lambda s: s.on(Answer).to(gave_up))


@pytest.mark.anyio
async def test_run_with_a_live_id_waits_for_the_owner_and_never_calls_its_work_unknown(location):
    gate, outcomes = Gate(), []
    agents = [Agent(gated(gate), store=location) for _ in range(2)]

    async def run(agent):
        outcomes.append(await agent.arun(Go(), id="r"))

    async with anyio.create_task_group() as group:
        for agent in agents * 3:
            group.start_soon(run, agent)
        await gate.entered.wait()
        await anyio.wait_all_tasks_blocked()
        gate.opened.set()
    assert ([o.status for o in outcomes], gate.count) == (["done"] * 6, 1)


def test_the_same_id_with_another_first_event_is_an_error(location):
    agent = Agent(asking(), store=location)
    agent.run(Go(n=1), id="r")
    with pytest.raises(EventRefused, match="already exists, and began with a different Go"):
        agent.run(Go(n=2), id="r")
    with pytest.raises(MachineChanged, match="belongs to machine 'asking'"):
        Agent(single(lambda run, event: Ok()), store=location).run(Go(n=1), id="r")


@pytest.mark.anyio
async def test_another_agents_events_reach_the_owner_and_refusals_come_back(location):
    gate = Gate()
    owner, other = (Agent(gated(gate), store=location) for _ in range(2))
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: owner.arun(id="r"))
        await gate.entered.wait()
        for key in ("a", "b", "a"):
            assert (await other.asend("r", Note(), key=key, actor="ana", wait=False)).status == "running"
        with pytest.raises(EventRefused, match="is in 'work', which does not take Go"):
            await other.asend("r", Go())
        gate.opened.set()
    outcome = await other.aresume("r")
    assert outcome.event == Ok(n=2)
    assert [(r.key, r.actor) for r in outcome.records if r.type == "Note"] == [("a", "ana"), ("b", "ana")]


@pytest.mark.anyio
@pytest.mark.parametrize("same_agent", [True, False])
async def test_cancel_stops_the_work_and_ends_the_run(location, same_agent):
    gate = Gate()
    owner = Agent(gated(gate), store=location)
    other = owner if same_agent else Agent(gated(gate), store=location)
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: owner.arun(id="r"))
        await gate.entered.wait()
        outcome = await other.acancel("r", reason="no longer needed", actor="ana")
    assert (outcome.status, outcome.event.reason, outcome.records[-1].actor) == (
        "cancelled",
        "no longer needed",
        "ana",
    )
    assert len((await other.acancel("r")).records) == 2
    with pytest.raises(EventRefused, match="has ended, cancelled"):
        await other.asend("r", Note())


@pytest.mark.anyio
async def test_cancelling_a_crashed_run_does_none_of_its_work(location):
    gate = Gate()
    machine = single(gate, repeatable=True)
    await interrupt(lambda: Agent(machine, store=location).arun(id="r"), gate.entered)
    assert ((await Agent(machine, store=location).acancel("r")).status, gate.count) == ("cancelled", 1)


@pytest.mark.anyio
async def test_a_sender_takes_over_when_the_owner_dies_before_reading_its_mail(location):
    ask, stuck = State("ask"), Gate()

    @ask.on_enter
    async def page(run, event):
        if not stuck.count:
            await stuck(run, event)

    machine = Machine("m", ask.on(Answer).to(done), initial=ask)
    owner, other = Agent(machine, store=location), Agent(machine, store=location)
    async with anyio.create_task_group() as senders, anyio.create_task_group() as owners:
        owners.start_soon(lambda: owner.arun(id="r"))
        await stuck.entered.wait()
        senders.start_soon(other.asend, "r", Answer())
        await eventually(lambda: other._store.mail(run="r"))
        owners.cancel_scope.cancel()
    assert kinds(other.get("r")) == [("start", "Started"), ("move", "Answer")]


@pytest.mark.anyio
async def test_racing_senders_lose_nothing_and_a_key_counts_once(location):
    agents = [Agent(asking(lambda s: s.on(Note).stay()), store=location) for _ in range(3)]
    async with anyio.create_task_group() as group:
        for agent in agents:
            for n in range(20):
                group.start_soon(lambda a=agent, n=n: a.asend("r", Note(text=str(n)), key=str(n), start=True))
    records = agents[0].get("r").records[1:]
    assert sorted(int(record.key) for record in records) == list(range(20))


@pytest.mark.anyio
async def test_of_two_racing_answers_exactly_one_is_taken(location):
    agents, refused = [Agent(asking(), store=location) for _ in range(2)], []
    await agents[0].arun(id="r")

    async def answer(agent):
        try:
            await agent.asend("r", Answer())
        except EventRefused:
            refused.append(agent)

    async with anyio.create_task_group() as group:
        for agent in agents:
            group.start_soon(answer, agent)
    assert (len(refused), len(agents[0].get("r").records)) == (1, 2)


def test_a_repeated_key_is_ignored_even_after_the_run_has_ended(location):
    for _ in range(2):
        outcome = Agent(single(lambda run, event: Ok()), store=location).send("r", Go(), key="k", start=True)
    assert kinds(outcome) == [("start", "Go"), ("move", "Ok")]


@pytest.mark.anyio
async def test_an_owner_whose_run_was_taken_cannot_write(location):
    gate = Gate()
    stale, other = (Agent(gated(gate), store=location) for _ in range(2))
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: stale.arun(id="r"))
        await gate.entered.wait()
        stale._store.release_lease(stale._store.head("r").owner)
        assert (await other.aresume("r")).event.kind == "unknown"
        gate.opened.set()
    assert kinds(stale.get("r")) == [("start", "Started"), ("end", "Failed")]


@pytest.mark.anyio
async def test_racing_starts_with_one_key_start_the_run_once(location):
    agent = Agent(single(lambda run, event: Ok(), lambda s: s.on(Go).stay()), store=location)
    async with anyio.create_task_group() as group:
        for _ in range(3):
            group.start_soon(lambda: agent.asend("r", Go(), key="k", start=True))
    assert kinds(agent.get("r")) == [("start", "Go"), ("move", "Ok")]


@pytest.mark.anyio
async def test_a_refusal_is_kept_when_a_local_runner_has_also_read_the_mail(store):
    """That runner's write may lose to the one that refused, and mail that is simply gone counts as taken."""
    agent = Agent(asking(), store=store)
    await agent.arun(id="r")
    local, envelope, head = agent._local, Envelope(Go(), "{}", Sender()), store.head("r")
    envelope.mark_stored(store.post("r", envelope.body()))
    local.runners["r"] = loser = Runner(local, local._router, "r", local._remove)
    loser.mailbox.put_first(envelope)
    store.commit([Write(replace(head), [], head, answers={envelope.stored_id: "not here"})])
    await local._wait_for_other_process("r", envelope)
    del local.runners["r"]
    with pytest.raises(EventRefused, match="not here"):
        await local.run_until_idle("r", envelope=envelope)


@pytest.mark.anyio
async def test_a_stopping_agent_does_not_call_an_event_refused_that_is_still_in_the_mail(store):
    machine = single(raising(), lambda work: work.on(Note).stay())
    agent = Agent(machine, store=store)
    local, envelope = agent._local, Envelope.of(Note(), 1_000)
    local.begin_stopping()
    await agent.arun(id="r")
    local._router.remember_posted(envelope, store.post("r", envelope.body()))
    with pytest.raises(StatewardError, match="stopped before it knew") as raised:
        await local.run_until_idle("r", envelope=envelope)
    assert not isinstance(raised.value, EventRefused)
    assert ("stay", "Note") in kinds(await Agent(machine, store=store).aresume("r"))
