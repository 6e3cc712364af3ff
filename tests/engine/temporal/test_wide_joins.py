"""An `Each` that is wider than the server's limits, which are lowered here from their thousands."""

from collections import Counter

import pytest

from stateward.engine.temporal import backend, wire, workflow
from tests.support.families import addressed, items, joining
from tests.support.kit import Answer, Note, Ok, asking, single, until
from tests.support.temporal import Server, ask

pytestmark = pytest.mark.temporal

WIDE = backend.MAX_CHILD_WORKFLOWS + 2
MAX_SIGNALS = 5
LIMITS = (
    f"limit.numPendingChildExecutions.error={backend.MAX_CHILD_WORKFLOWS}",
    "limit.numPendingSignals.error=1",
    "limit.numPendingActivities.error=2",
    f"history.maximumSignalsPerExecution={MAX_SIGNALS}",
)


@pytest.fixture(scope="module")
def server(program, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("temporal"), prompt=True, settings=LIMITS) as running:
        yield running


def kinds_of_event(cluster, agent, id):
    kinds = (event.WhichOneof("attributes") for event in cluster.history(agent, id).events)
    return Counter(kind.removesuffix("_event_attributes") for kind in kinds)


def test_more_children_can_wait_for_a_person_than_a_workflow_may_have_pending(cluster):
    agent = cluster(addressed(WIDE))
    ids = [child.id for child in agent.run(id="waits").pending]
    assert len(ids) == WIDE
    assert [child.id for child in agent.send("waits", Answer(text=ids[-1])).pending] == ids[:-1]
    statuses = [child.status for child in agent.cancel("waits").children]
    assert statuses == ["cancelled"] * (WIDE - 1) + ["done"]


def test_a_child_whose_parent_has_had_too_many_signals_signals_again(cluster, monkeypatch):
    agent = cluster(joining(asking(), lambda each: each.on(Note).stay(), over=items(0)))
    child = agent.run(id="full").pending[0].id
    for n in range(MAX_SIGNALS - 1):  # the child's start took one
        ask(agent, lambda client, n=n: client.get_workflow_handle("full").signal(wire.WAKE, f"stray {n}"))
    agent.send(child, Answer(), wait=False)
    until(lambda: kinds_of_event(cluster, agent, child)["signal_external_workflow_execution_failed"])
    assert agent.get("full").state == "each"
    monkeypatch.setattr(workflow, "LONGEST_HISTORY", len(cluster.history(agent, "full").events))
    agent.send("full", Note(), wait=False)  # which makes it continue as new
    until(lambda: agent.get("full").status == "done")


def test_a_child_adds_nothing_to_its_parents_history_and_takes_one_activity(cluster):
    agent = cluster(joining(single(lambda run, go: Ok(n=go.n)), over=items(*range(WIDE))))
    assert [ok.n for ok in agent.run(id="works").event.results(Ok)] == list(range(WIDE))
    for id in ("works", "works/1.7"):
        ask(agent, lambda client, id=id: client.get_workflow_handle(id).result())
    parent, child = (kinds_of_event(cluster, agent, id) for id in ("works", "works/1.7"))
    assert not [kind for kind in (*parent, *child) if "signal" in kind or "child" in kind]
    assert (parent["activity_task_scheduled"], child["activity_task_scheduled"]) == (2, 1)
