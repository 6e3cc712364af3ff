"""A new version of a machine, deployed over runs in flight."""

import pytest
from temporalio import workflow
from temporalio.worker import UnsandboxedWorkflowRunner

from stateward.engine import Final, Machine, MachineChanged, State, state
from tests.support.kit import Answer, Go, Note, Ok, done
from tests.support.temporal import Impostor, replay

pytestmark = pytest.mark.temporal


def version(limit, waits_in="review", hooked=False, **options):
    """Amounts over the limit wait for a review."""
    review, refused = State(waits_in), Final("refused")

    @state
    async def weigh(run, go: Go) -> Ok:
        return Ok(n=go.n)

    def is_large(log, ok):
        return ok.n > limit

    if hooked:
        review.on_enter(lambda run, event: None)
    return Machine(
        "refunds",
        weigh.on(Ok).when(is_large).to(review),
        weigh.on(Ok).to(done),
        review.on(Note).stay(),
        review.on(Answer).when(lambda log, answer: limit < 1_000).to(done),
        review.on(Answer).to(refused),
        [review.after(seconds=3_600).to(refused)] if hooked else [],
        initial=weigh,
        **options,
    )


def test_an_old_history_replays_under_any_new_version_and_the_run_goes_on_from_its_journal(cluster):
    with cluster.serving(version(100)) as old:
        old.run(Go(n=250), id="r")
        assert old.send("r", Note()).state == "review"
        history = cluster.history(old, "r")

    new = version(1_000, "approval", hooked=True, renamed={"review": "approval"})
    for machine in (version(100), version(1_000), version(100, "gone"), new):
        replay(cluster.client(machine), history)
    with pytest.raises(workflow.NondeterminismError):
        replay(old, history, workflows=[Impostor], workflow_runner=UnsandboxedWorkflowRunner())

    with pytest.raises(MachineChanged, match="renamed"):
        cluster.client(version(100, "gone")).send("r", Answer())

    agent = cluster(new)
    assert agent.send("r", Note()).deadline == pytest.approx(agent.get("r").records[1].time + 3_600)
    # The new guard would have let 250 through. The run stays where it was sent, and obeys today's rows from there.
    assert agent.send("r", Answer()).path == ["weigh", "review", "refused"]
    assert agent.run(Go(n=250), id="fresh").path == ["weigh", "done"]
    for machine in (version(100), new):
        replay(cluster.client(machine), cluster.history(agent, "r"))
