"""An `Each` that is wider than the server's limits, which are lowered here from their thousands."""

from collections import Counter

import pytest

from stateward.engine import Machine, State
from stateward.engine.temporal import backend, workflow
from tests.support.families import addressed, items, joining
from tests.support.kit import Answer, Ok, done, single, until
from tests.support.temporal import Server, ask

pytestmark = pytest.mark.temporal

WIDE = backend.MOST_CHILD_WORKFLOWS + 2
LIMITS = (
    f"limit.numPendingChildExecutions.error={backend.MOST_CHILD_WORKFLOWS}",
    "limit.numPendingSignals.error=1",
    "limit.numPendingActivities.error=2",
    "history.maximumSignalsPerExecution=10",
)


@pytest.fixture(scope="module")
def server(program, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("temporal"), prompt=True, settings=LIMITS) as running:
        yield running


def kinds_of_event(cluster, agent, id):
    ask(agent, lambda client: client.get_workflow_handle(id).result())
    kinds = (event.WhichOneof("attributes") for event in cluster.history(agent, id).events)
    return Counter(kind.removesuffix("_event_attributes") for kind in kinds)


def test_more_children_can_wait_for_a_person_than_a_workflow_may_have_pending(cluster):
    agent = cluster(addressed(WIDE))
    ids = [child.id for child in agent.run(id="waits").pending]
    assert len(ids) == WIDE
    assert [child.id for child in agent.send("waits", Answer(text=ids[-1])).pending] == ids[:-1]
    statuses = [child.status for child in agent.cancel("waits").children]
    assert statuses == ["cancelled"] * (WIDE - 1) + ["done"]


def test_more_children_can_end_at_once_than_a_workflow_may_be_sent_signals(cluster, monkeypatch):
    monkeypatch.setattr(workflow, "LONGEST_HISTORY", 20)  # as by default, fewer than the signals make
    waiting = State("waiting")
    child = Machine("child", waiting.on(Answer).to(done), waiting.after(8).to(done), initial=waiting)
    agent = cluster(joining(child, over=items(*range(WIDE))))
    agent.run(id="times out")
    until(lambda: agent.get("times out").status == "done")
    assert agent.get("times out").event.ok


def test_a_child_adds_nothing_to_its_parents_history_and_takes_one_activity(cluster):
    agent = cluster(joining(single(lambda run, go: Ok(n=go.n)), over=items(*range(WIDE))))
    assert [ok.n for ok in agent.run(id="works").event.results(Ok)] == list(range(WIDE))
    parent, child = (kinds_of_event(cluster, agent, id) for id in ("works", "works/1.7"))
    assert not [kind for kind in (*parent, *child) if "signal" in kind or "child" in kind]
    assert (parent["activity_task_scheduled"], child["activity_task_scheduled"]) == (2, 1)
