"""Spawned children across closed agents, killed processes, snapshots, forks, exports and new versions."""

import signal

import anyio
import pytest

from stateward.engine import (
    Agent,
    ChildEnded,
    Failed,
    Group,
    Machine,
    MachineChanged,
    MemoryStore,
    Spawn,
    Spawned,
    State,
    StoreError,
    anywhere,
)
from stateward.engine.core import snapshot
from stateward.engine.testing import Scenario, VirtualClock, rehearse, replay
from tests.support.kit import Answer, Go, Note, Ok, done, eventually, gave_up, single
from tests.support.processes import ForkedProgram
from tests.support.spawners import desk, ends, gathering, is_last, items, job


@pytest.fixture
def clock():
    with VirtualClock() as clock:
        yield clock


@pytest.mark.anyio
@pytest.mark.parametrize("how", ["resume", "serve"])
async def test_an_agent_that_closes_leaves_its_children_for_the_next(location, how):
    begun = []

    async def work(run, go) -> Ok:
        begun.append(go.n)
        await anyio.sleep(3600 if len(begun) == 1 else 0)
        return Ok()

    machine = desk(single(work, repeatable=True), limit=1)
    first = Agent(machine, store=location)
    for n in (1, 2):
        await first.asend("r", Go(n=n), start=True)
    await eventually(lambda: begun)
    await first.aclose(grace=0)
    async with Agent(machine, store=location) as agent:
        if how == "resume":
            await agent.aresume("r")
            await eventually(lambda: len(ends(agent.get("r"))) == 2)
        else:
            async with agent.serving():
                await eventually(lambda: len(ends(agent.get("r"))) == 2)
        assert (begun, [status for *_, status in ends(agent.get("r"))]) == ([1, 1, 2], ["done"] * 2)


KILLED = """
import os, signal
from stateward.engine import Agent
from tests.support.kit import Ok, single
from tests.support.spawners import ends, gathering

async def work(run, go) -> Ok:
    with open("effects", "a") as effects:
        print(go.n, file=effects)
    if go.n in (3, 6):
        os.kill(os.getpid(), signal.SIGKILL)
    return Ok()

agent = Agent(gathering(single(work), *range(9), limit=2), store="runs.db")
"""


@pytest.mark.slow
def test_after_real_kills_each_child_starts_and_ends_once(tmp_path, monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    program = ForkedProgram(tmp_path, KILLED)
    for _ in range(2):
        program("agent.run(id='r')", exits=-signal.SIGKILL)
    status, heard = eval(program("outcome = agent.run(id='r'); print((outcome.status, ends(outcome)))"))
    effects = (tmp_path / "effects").read_text().split()
    assert (status, sorted(step for _, step, _ in heard)) == ("done", [f"1.{n}" for n in range(9)])
    assert len(effects) == len(set(effects))
    assert {"1.3", "1.6"} <= {step for _, step, status in heard if status == "failed"}
    assert all(step[2:] in effects for _, step, status in heard if status == "done")


@pytest.mark.slow
def test_a_rehearsal_crashes_at_every_record_and_no_end_is_lost_or_doubled():
    launch, wait = Spawn("launch", job(), over=items(1, 0, 2), limit=2), State("wait")
    scope = Group("scope", launch, wait)
    machine = Machine(
        "m",
        launch.on(Spawned).to(wait),
        wait.on(ChildEnded).when(is_last).to(done),
        wait.on(ChildEnded).stay(),
        wait.on(Note).to(gave_up),
        scope.after(3600).to(gave_up),
        anywhere.on(Failed).to(gave_up),
        initial=scope,
    )

    def each_ends_once(outcome, deps):
        assert sorted(step for _, step, _ in ends(outcome)) == ["1.0", "1.1", "1.2"]
        assert all(child.status in ("done", "failed", "cancelled") for child in outcome.children)

    scenario = Scenario(
        machine, Go(), answers=[Answer()], invariants=[each_ends_once], tolerate=["unrouted failure"]
    )
    report = rehearse(scenario, combinations=20)
    assert report, report
    assert report.trials > 20
    assert replay(scenario).outcome.state == "done"


def test_a_child_that_ended_in_time_is_not_late_because_the_parent_was_away(clock):
    store = MemoryStore()
    machine = gathering(job(), 0, more=lambda wait: wait.after(60).to(gave_up))
    Agent(machine, store=store).run(id="r")
    other = Agent(machine, store=store)
    clock.run(
        lambda: other._portal.enter(
            lambda: other._local.run_until_idle("r/1.0", envelope=answer(), wake_parent=False)
        )
    )
    clock.advance(600)
    assert Agent(machine, store=store).resume("r").state == "done"


def answer():
    from stateward.engine.runtime.envelope import Envelope

    return Envelope.of(Answer(), 1_000)


def test_a_snapshot_holds_the_children_that_are_alive(clock):
    agent = Agent(desk(job(), limit=1, forever=True, keep=3))
    for n in (1, 0, 60, 60):
        agent.send("r", Go(n=n), start=True, actor="ann"), clock.advance(2)
    run_state = agent._services.cache.pop("r").run_state
    loaded = snapshot.load(run_state.table, "r", snapshot.dump(run_state)).spawned
    assert (loaded.pools, loaded.launches) == (run_state.spawned.pools, run_state.spawned.launches)
    pool = loaded.pools["launch"]
    assert (len(pool.resting), len(pool.working), len(pool.queued), len(loaded.launches)) == (1, 1, 1, 3)


def test_a_fork_has_children_of_its_own(location):
    worked = []
    with Agent(gathering(job(worked, unit=0), 1, 0), store=location) as agent:
        agent.run(id="r")
        fork = agent.fork("r", new_id="copy")
        if fork.status != "waiting" or not fork.pending:
            fork = agent.resume("copy")
        assert [run.id for run in fork.pending] == ["copy/1.1"]
        assert agent.send("copy", Answer()).status == "done"
        assert (agent.get("r").status, sorted(worked)) == ("waiting", [0, 1])


def test_a_fork_at_any_record_hears_of_each_child_once(clock):
    agent = Agent(gathering(job(), 1, 2, 3, limit=2))
    for at in range(1, len(agent.run(id="r").records) + 1):
        agent.fork("r", at=at, new_id=f"f{at}")
        outcome = agent.resume(f"f{at}")
        assert (outcome.status, sorted(step for _, step, _ in ends(outcome))) == (
            "done",
            ["1.0", "1.1", "1.2"],
        ), at


def test_a_fork_that_would_repeat_a_childs_effect_is_held(clock):
    worked = []
    agent = Agent(desk(job(worked, repeatable=False)))
    at = len(agent.send("r", Go(n=1), start=True).records)
    clock.advance(2)
    fork = agent.fork("r", at=at, new_id="f")
    clock.advance(60, agent)
    assert (fork.repeats, worked) == (["the activity of 'work'"], [1])
    agent.resume("f"), clock.advance(2)
    assert (worked, ends(agent.get("f"))) == ([1, 1], [("stay", "2.0", "done")])


def test_a_fork_may_replace_the_answer_that_a_spawned_child_got(clock):
    agent = Agent(gathering(job(), 1, 0))
    agent.run(id="r"), clock.advance(5)
    child = agent.send("r/1.1", Answer(text="no"))
    agent.fork("r/1.1", at=len(child.records), replace=Answer(text="yes"), new_id="f")
    fork = agent.resume("f")
    assert (fork.status, fork.event.result(Answer).text, len(ends(fork))) == ("done", "yes", 2)
    assert fork.compare(agent.get("r")).difference


@pytest.mark.parametrize("machine", [desk(job(unit=0)), gathering(job(unit=0), 0, -1)], ids=lambda m: m.name)
def test_an_export_carries_on_elsewhere_and_a_delete_takes_the_children(clock, tmp_path, machine):
    here, there = Agent(machine), Agent(machine)
    here.run(id="r")
    if machine.name == "desk":
        here.send("r", Go(n=-1)), here.send("r", Go(n=0)), clock.advance(1)
    here.export(tmp_path / "runs.jsonl", ["r"])
    there.import_(tmp_path / "runs.jsonl")
    assert [run.id for run in there.get("r").pending] == [run.id for run in here.get("r").pending]
    assert len(ends(there.send("r", Answer()))) == 2
    here.delete("r")
    assert here.runs(children=True) == []


def test_a_run_is_not_deleted_while_a_child_is_at_work(clock):
    agent = Agent(desk(job()))
    agent.send("r", Go(n=60), start=True), clock.advance(1)
    with pytest.raises(StoreError, match="is working now"):
        agent.delete("r")


def test_a_version_without_the_spawn_leaves_its_children_and_a_renamed_one_takes_them(clock):
    def version(name, **options):
        launch, wait = Spawn(name, job()), State("wait")
        return Machine(
            "m", launch.on(Spawned).to(wait), wait.on(ChildEnded).to(done), initial=launch, **options
        )

    store = MemoryStore()
    Agent(version("launch"), store=store).run(Go(n=0), id="r")
    with pytest.raises(MachineChanged, match="1 children from the Spawn 'launch'"):
        Agent(version("start"), store=store).resume("r")
    assert (
        Agent(version("start", renamed={"launch": "start"}), store=store).send("r", Answer()).status == "done"
    )
