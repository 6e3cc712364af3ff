"""`run.send` takes the same paths locally and on Temporal."""

import threading

import anyio
import pytest

from stateward.engine import Agent, EventSent, Failed, Limits
from stateward.engine.core import snapshot
from stateward.engine.temporal import mail, workflow
from tests.support.kit import Answer, Go, Note, Ok, until
from tests.support.talk import Ping, Progress, Tell, foreman, heard, job, peers, tell, untaken

pytestmark = pytest.mark.temporal


def taken(outcome):
    """A run's story, without the order between its own notes and what came to it meanwhile."""
    records = [(r.kind, r.type, r.target, r.key, r.detail.get("sent_by")) for r in outcome.records]
    parts = [[record for record in records if (record[0] == "note") == is_note] for is_note in (False, True)]
    return outcome.status, parts, [taken(child) for child in outcome.children]


@pytest.mark.parametrize("asks", [False, True])
def test_a_parent_takes_its_childs_progress_before_the_join(both, asks):
    def scene(make):
        agent = make(job(children=1, asks=asks))
        outcome = agent.run(id="j")
        return heard(agent.send("j", Answer()) if asks else outcome)

    assert both(scene, taken) == [0, 1, 2]


def test_messages_to_itself_to_a_busy_run_and_to_one_with_no_row(both):
    def scene(make):
        entered, opened = threading.Event(), threading.Event()

        async def work(run, event: Tell) -> Ok:
            if run.id == "b":
                entered.set()
                while not opened.is_set():
                    await anyio.sleep(0.01)
            await tell(run, event)
            await run.send("b", Note(text="é" * 2_000))
            return Ok()

        agent = make(peers(work))
        agent.send("b", Tell(to="b", numbers=[4]), start=True, wait=False)
        assert entered.wait(60)
        agent.send("a", Tell(to="b"), start=True)
        opened.set()
        until(lambda: len(untaken(agent.get("b"))) == 2)
        return heard(agent.get("b")), untaken(agent.get("b"))

    assert both(scene, taken) == ([1, 2, 3, 4], [("Note", "a"), ("Note", "b")])


def test_a_spawned_child_reports_and_is_steered(both):
    def scene(make):
        agent = make(foreman())
        agent.run(id="f")
        until(lambda: heard(agent.get("f")) == [1, 2] and agent.get("f/1.0").status == "waiting")
        agent.send("f", Note())
        until(lambda: agent.get("f").status == "done")
        return heard(agent.get("f"))

    def routed(outcome):
        return [taken(run)[1][0] for run in (outcome, *outcome.children)]

    assert both(scene, routed) == [1, 2, 3]


def test_an_endless_conversation_fails_at_the_same_hop(both):
    def scene(make):
        agent = make(peers(), limits=Limits(hops=4))
        agent.run(id="b")
        agent.send("a", Ping(to="b"), start=True)
        until(lambda: agent.get("a").status == "failed" and agent.get("b").status == "waiting")
        return agent.get("a").log.last(Failed).code

    assert both(scene, taken) == "hops"


def test_workers_find_messages_that_nobody_signalled_even_for_a_run_that_has_ended(cluster):
    with cluster.serving(peers(), lease=2) as agent:
        agent.run(id="b")
    with (
        Agent(peers(name="other"), store=cluster.store) as other,
        Agent(peers(), store=cluster.store) as local,
    ):
        local.run(id="c")
        other.send("a", Tell(to="b"), start=True)
        head, store = local._store.head("c"), local._store
        local.cancel("c")
        store.post(head.id, store.mail(run="b")[0].body)  # as if it had been sent just as the run ended
    agent = cluster(peers())
    until(lambda: heard(agent.get("b")) == [1, 2, 3] and untaken(agent.get("c")) == [("Progress", "a")])
    assert agent._store.newest_messages("peer") == {}


def test_waiting_messages_outlast_a_new_history(cluster, monkeypatch):
    async def work(run, event) -> Ok | Go:
        if isinstance(event, Tell):
            await tell(run, event)
        return Go() if run.log.count(Go) < 4 else Ok()

    monkeypatch.setattr(workflow, "LONGEST_HISTORY", 30)
    monkeypatch.setattr(mail, "POLL_SECONDS", 1_000)
    agent = cluster(peers(work, lambda idle, work: work.on(Go).to(work)))
    assert heard(agent.send("a", Tell(to="a"), start=True)) == [1, 2, 3]
    began = cluster.history(agent, "a").events[0].workflow_execution_started_event_attributes
    assert began.continued_execution_run_id


def test_a_worker_that_stops_in_the_middle_repeats_no_message(cluster):
    has_sent = threading.Event()

    async def work(run, event: Tell) -> Ok:
        await run.send("b", Progress(done=0))
        if not has_sent.is_set():
            has_sent.set()
            await anyio.sleep_forever()
        return await tell(run, event)

    with cluster.serving(peers(work), grace=0, lease=2) as agent:
        agent.run(id="b")
        agent.send("a", Tell(to="b"), start=True, wait=False)
        assert has_sent.wait(60)
    agent = cluster(peers(work), lease=2)
    until(lambda: 3 in heard(agent.get("b")))
    assert (heard(agent.get("b")), agent.get("a").log.count(EventSent)) == ([0, 1, 2, 3], 4)


def test_a_workflow_that_began_from_a_snapshot_knows_the_keys_before_it(cluster, monkeypatch):
    monkeypatch.setattr(snapshot, "EVERY", 2)
    machine = peers(forever=True)
    with (
        Agent(peers(name="other"), store=cluster.store) as other,
        Agent(machine, store=cluster.store) as local,
    ):
        local.run(id="b")
        other.send("a", Tell(to="b"), start=True)
        first = local._store.mail(run="b")[0].body
        local.resume("b")
        local._store.post("b", first)
    agent = cluster(machine)
    until(lambda: not agent._store.mail(run="b"))
    assert heard(agent.get("b")) == [1, 2, 3]
