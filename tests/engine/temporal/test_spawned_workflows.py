"""The same paths with a `Spawn`, locally and on Temporal. When a child is found to have ended may differ."""

import anyio
import pytest

from stateward.engine import (
    ChildEnded,
    Failure,
    Limits,
    Machine,
    Run,
    Spawn,
    Spawned,
    State,
    at_most_once,
    state,
    tool,
)
from stateward.engine.temporal import workflow
from stateward.engine.testing import ScriptedModel
from tests.support.kit import Answer, Go, Note, Ok, done, gave_up, single, until
from tests.support.spawners import desk, ends, gathering, items, job

pytestmark = pytest.mark.temporal


def paths(outcome):
    heard = sorted(status for *_, status in ends(outcome))
    return outcome.status, outcome.path, outcome.degraded, heard, [paths(child) for child in outcome.children]


def test_a_queue_an_answer_and_a_failure(both):
    def scene(make):
        agent = make(gathering(job(unit=0.01), 0, 1, -1, 2, limit=1))
        waiting = agent.run(id="r")
        return [run.id for run in waiting.pending], ends(agent.send("r", Answer()))

    heard = [
        ("stay", "1.1", "done"),
        ("stay", "1.2", "failed"),
        ("stay", "1.3", "done"),
        ("move", "1.0", "done"),
    ]
    assert both(scene, paths) == (["r/1.0"], heard)


@pytest.mark.parametrize("how", ["leaving the group", "cancelling"])
def test_the_parent_takes_events_meanwhile_and_its_scope_cancels(both, how):
    def scene(make):
        agent = make(desk(job(), hears=False))
        statuses = [agent.send("r", Go(n=600), start=True).status, agent.send("r", Go(n=0)).status]
        until(lambda: len(agent.get("r").pending) == 2)
        outcome = agent.send("r", Note()) if how == "leaving the group" else agent.cancel("r")
        return statuses, [child.status for child in outcome.children]

    assert both(scene, paths) == (["waiting"] * 2, ["cancelled"] * 2)


def test_a_deadline(both):
    def scene(make):
        return make(gathering(job(), 600, more=lambda wait: wait.after(1).to(gave_up))).run(id="r").state

    assert both(scene, paths) == "gave_up"


def test_the_queue_moves_while_the_parent_works_and_an_early_end_is_kept(both):
    def scene(make):
        worked = []

        @state
        async def busy(run, event) -> Ok:
            while len(worked) < 3:
                await anyio.sleep(0.01)
            return Ok()

        launch, wait = Spawn("launch", job(worked, unit=0), over=items(1, 2, 3), limit=1), State("wait")
        last = wait.on(ChildEnded).when(lambda log, ended: not ended.remaining).to(done)
        machine = Machine("m", launch.on(Spawned).to(busy), busy.on(Ok).to(wait), last, initial=launch)
        return make(machine).run(id="r").event.result(Ok)

    assert both(scene, paths) == Ok(n=3)


def test_limits_and_rules_cover_the_family(both):
    def scene(make):
        paid = []

        @tool
        async def pay(run: Run) -> None:
            paid.append(run.id)

        async def work(run, go) -> Ok:
            await run.ask(run.deps, "Dig.")
            try:
                await run.call(pay)
            except Failure as refusal:
                assert refusal.code == "rule"
            return Ok()

        launch, wait = Spawn("launch", single(work), over=items(1, 2, 3), limit=1), State("wait")
        last = wait.on(ChildEnded).when(lambda log, ended: not ended.remaining).to(done)
        machine = Machine("m", launch.on(Spawned).to(wait), last, initial=launch, require=at_most_once(pay))
        outcome = make(machine, deps=ScriptedModel(default="Found."), limits=Limits(calls=2)).run(id="r")
        return paid, outcome.usage.calls, [status for *_, status in ends(outcome)]

    assert both(scene, paths) == (["r/1.0"], 2, ["done", "done", "failed"])


def test_an_answer_to_the_child_reaches_the_parent_and_a_fork_has_its_own(both):
    def scene(make):
        agent = make(gathering(job(), 0))
        agent.run(id="r")
        agent.fork("r", new_id="f"), agent.resume("f")
        agent.send("r/1.0", Answer())
        return agent.get("r").status, agent.get("f").status, agent.send("f", Answer()).status

    assert both(scene, paths) == ("done", "waiting", "done")


def test_children_that_end_while_the_parent_continues_as_new(cluster, monkeypatch):
    monkeypatch.setattr(workflow, "LONGEST_HISTORY", 60)
    outcome = cluster(gathering(job(unit=0), *[1] * 30, limit=10)).run(id="r")
    assert (outcome.status, len({step for _, step, _ in ends(outcome)}), len(ends(outcome))) == (
        "done",
        30,
        30,
    )
