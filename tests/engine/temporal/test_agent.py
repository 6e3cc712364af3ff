"""Who drives a run, and what a user is told when Temporal is not set up as it should be."""

import sys
import threading
from dataclasses import replace

import anyio
import pytest

from stateward.engine import (
    Agent,
    Archive,
    EventRefused,
    Machine,
    State,
    StatewardError,
    StoreError,
    fold,
    state,
)
from stateward.engine.core import snapshot
from stateward.engine.temporal import TemporalAgent, workflow, writes
from tests.support.kit import Answer, Go, Note, Ok, asking, done, single, until
from tests.support.loopback import free_port
from tests.support.temporal import ask

temporal = pytest.mark.temporal


@pytest.mark.parametrize(
    ("address", "options", "error", "words"),
    [
        ("localhost:1", {"store": None}, StoreError, "in memory"),
        ("localhost:1", {"lease": 0.1}, ValueError, "a second or more"),
        ("", {}, ValueError, "localhost:7233"),
        (7233, {}, ValueError, "localhost:7233"),
    ],
)
def test_bad_options_are_refused_with_the_fix(tmp_path, address, options, error, words):
    with pytest.raises(error, match=words):
        TemporalAgent(asking(), address, **{"store": tmp_path / "runs.db", **options})


def test_without_the_extra_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "temporalio", None)
    with pytest.raises(StatewardError, match=r"stateward\[temporal\]"):
        TemporalAgent(asking(), "localhost:1", store=tmp_path / "runs.db")


def test_with_no_server_nothing_is_written(tmp_path):
    with TemporalAgent(asking(), f"127.0.0.1:{free_port()}", store=tmp_path / "runs.db") as agent:
        with pytest.raises(StoreError, match="cannot connect to Temporal"):
            agent.run(id="r")
        assert agent.runs() == []


@temporal
def test_a_wrong_namespace_is_named(cluster):
    with pytest.raises(StoreError, match="no namespace 'nowhere'"):
        cluster.client(asking(), namespace="nowhere").run(id="r")


@temporal
def test_a_client_with_another_store_is_told_of_a_taken_id_and_of_the_workers_store(cluster, tmp_path):
    cluster(asking()).run(id="r")
    stranger = cluster.client(asking(), store=tmp_path / "other.db")
    with pytest.raises(EventRefused, match="another workflow with the id 'r'"):
        stranger.run(id="r")
    assert stranger.runs() == []
    with pytest.raises(StoreError, match="the same store"):
        stranger.send("other", Answer(), start=True)


@temporal
def test_a_local_agent_reads_a_temporal_run_and_never_takes_it_over(cluster):
    ran = []
    machine = single(lambda run, go: ran.append(run.id) or Ok())
    cluster.client(machine).send("r", Go(), start=True, wait=False)

    async def serve(agent):
        async with agent, agent.serving():
            await anyio.sleep(0.3)

    with Agent(machine, store=cluster.store) as local:
        anyio.run(serve, local)
        for call in (local.resume, local.cancel, lambda id: local.send(id, Answer())):
            with pytest.raises(EventRefused, match="driven by Temporal"):
                call("r")
        with pytest.raises(StoreError, match="Cancel it"):
            local.delete("r")
        assert (local.get("r").status, ran) == ("running", [])
    assert (cluster(machine).resume("r").status, ran) == ("done", ["r"])


@temporal
def test_it_takes_up_a_local_run_a_fork_and_a_run_whose_workflow_was_terminated(cluster):
    with Agent(asking(), store=cluster.store) as local:
        local.run(id="local")
    agent = cluster(asking())
    assert agent.fork("local", new_id="fork").status == "waiting"
    ask(agent, lambda client: client.get_workflow_handle("fork").terminate())
    assert [agent.send(id, Answer()).status for id in ("local", "fork")] == ["done", "done"]
    assert cluster.history(agent, "local").events


@temporal
def test_work_that_would_wait_for_its_own_run_fails_and_says_so(cluster):
    async def work(run, go):
        await agent.aresume(run.id)

    agent = cluster(single(work))
    assert "its own work" in agent.run(id="r").event.message


@temporal
def test_cancelling_the_workflow_cancels_the_run(cluster):
    agent = cluster(asking())
    agent.run(id="r")
    ask(agent, lambda client: client.get_workflow_handle("r").cancel())
    until(lambda: agent.get("r").status == "cancelled")


@temporal
def test_a_closing_worker_finishes_quick_work_and_hands_over_the_rest(cluster):
    began, tries = threading.Barrier(3), []

    async def work(run, go):
        tries.append(run.id)
        if tries.count(run.id) == 1:
            await anyio.to_thread.run_sync(began.wait, 60)
            await anyio.sleep(go.n)
        return Ok()

    with cluster.serving(single(work, repeatable=True), grace=2) as first:
        first.send("quick", Go(n=1), start=True, wait=False)
        first.send("slow", Go(n=60), start=True, wait=False)
        began.wait(60)
    second = cluster(single(work, repeatable=True))
    assert [second.resume(id).status for id in ("quick", "slow")] == ["done", "done"]
    assert sorted(tries) == ["quick", "slow", "slow"]


@temporal
def test_a_run_that_lives_for_ever_renews_its_workflow_from_snapshots_and_loses_no_event(
    cluster, monkeypatch
):
    monkeypatch.setattr(workflow, "LONGEST_HISTORY", 40)
    monkeypatch.setattr(snapshot, "EVERY", 20)
    monkeypatch.setattr(writes, "PAGE", 7)
    watching = State("watching")

    @fold(Note, start=0)
    def notes(total: int, note: Note) -> int:
        return total + 1

    @state
    async def jot(run, go: Go) -> Ok:
        for _ in range(10):
            run.emit(Note())
        return Ok()

    machine = Machine(
        "monitor",
        watching.on(Go).to(jot),
        watching.on(Answer).when(lambda log, answer: log.fold(notes) == 60).to(done),
        jot.on(Ok).to(watching),
        jot.defer(Go),
        initial=watching,
        forever=True,
        keep=5,
        folds=[notes],
    )
    agent = cluster(machine)

    async def send_all():
        async with anyio.create_task_group() as group:
            for n in (*range(6), 0, 1):
                group.start_soon(lambda n=n: agent.asend("r", Go(n=n), key=str(n), start=True))

    agent._portal.block(send_all, "send")
    assert agent.send("r", Answer()).status == "done"
    started = cluster.history(agent, "r").events[0].workflow_execution_started_event_attributes
    assert started.continued_execution_run_id and agent._store.snapshot("r")


@temporal
def test_large_events_stay_out_of_the_history_and_are_deleted_with_the_run(cluster):
    async def shout(run, note):
        return Answer(text=note.text.upper())

    work, listening = state(shout), State("listening")
    agent = cluster(Machine("big", listening.on(Note).to(work), work.on(Answer).to(done), initial=listening))
    metadata = {str(n): n for n in range(10_000)}
    outcome = agent.send("r", Note(text="secret " * 500_000), start=True, metadata=metadata)
    assert outcome.event.text == "SECRET " * 500_000 and outcome.records[-1].metadata == metadata
    ask(agent, lambda client: client.get_workflow_handle("r").result())
    assert sum(event.ByteSize() for event in cluster.history(agent, "r").events) < 30_000
    Archive(cluster.store).delete("r")
    assert b"secret" not in cluster.store.read_bytes().lower()


@temporal
def test_an_event_is_refused_if_a_lost_workflow_task_had_already_ended_the_run(cluster, monkeypatch):
    carry_out = writes.carry_out

    async def after_a_lost_task(services, command):
        """The same command number has already stored another ending, a moment earlier."""
        if command.head is not None and command.head.status == "done":
            records = [replace(r, time=r.time - 0.001, actor="lost") for r in command.records]
            head = replace(command.head, updated=records[-1].time)
            await carry_out(services, replace(command, head=head, records=records))
        return await carry_out(services, command)

    monkeypatch.setattr(writes, "carry_out", after_a_lost_task)
    agent = cluster(asking())
    agent.run(id="r")
    with pytest.raises(EventRefused):
        agent.send("r", Answer(), actor="ana")
    ask(agent, lambda client: client.get_workflow_handle("r").result())
    assert [record.actor for record in agent.get("r").records if record.kind == "move"] == ["lost"]
