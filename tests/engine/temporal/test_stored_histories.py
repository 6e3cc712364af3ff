"""A release's Temporal histories must always replay, and the runs in their store carry on."""

import gzip
import json

import pytest
from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.worker import UnsandboxedWorkflowRunner

from stateward.engine import Agent
from tests.support.in_flight import FIXTURES, Outside, carry_on, chats, orders, require_whole
from tests.support.temporal import Impostor, replay

pytestmark = pytest.mark.parametrize("folder", FIXTURES, ids=lambda folder: folder.name)


def restore(folder, store):
    store.write_bytes(gzip.decompress((folder / "temporal.db.gz").read_bytes()))
    kept = json.loads((folder / "temporal.json").read_text())
    require_whole(store, kept)
    return kept


def test_a_releases_histories_replay(folder, tmp_path):
    store = tmp_path / "runs.db"
    kept = restore(folder, store)
    stored = json.loads(gzip.decompress((folder / "histories.json.gz").read_bytes()))
    histories = {id: WorkflowHistory.from_json(id, history) for id, history in stored.items()}
    replayed = []
    for machine in (orders, chats()):
        with Agent(machine, store=store) as agent:
            ids = [run.id for run in agent.runs(children=True)]
            replay(agent, *(histories[id] for id in ids))
            replayed += ids
    assert sorted(replayed) == sorted(histories)
    require_whole(store, kept)

    with Agent(orders, store=store) as agent, pytest.raises(workflow.NondeterminismError):
        replay(agent, histories["waiting"], workflows=[Impostor], workflow_runner=UnsandboxedWorkflowRunner())


@pytest.mark.temporal
def test_the_runs_of_a_releases_killed_worker_carry_on_in_new_workflows(folder, cluster):
    kept = restore(folder, cluster.store)
    outside = Outside(kept["effects"])
    shop, chat = cluster(orders, deps=outside), cluster(chats(), deps=outside, queue=f"{cluster.queue}-chats")
    carry_on(shop, chat, outside, kept)
