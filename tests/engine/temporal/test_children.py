import anyio
import pytest

from stateward.engine import (
    EventRefused,
    Failed,
    Failure,
    Limits,
    Machine,
    State,
    hook,
    state,
)
from stateward.engine.temporal import workflow
from stateward.engine.testing import ScriptedModel
from tests.support.families import items, joining
from tests.support.kit import Answer, Go, Note, Ok, done, gave_up, single, until
from tests.support.temporal import ask

pytestmark = pytest.mark.temporal


def mixed(timeout=None):
    """Item 0 is done at once, 1 waits for an answer that names its run, and 2 works until it is stopped."""
    waiting = State("waiting")

    @state
    async def work(run, go: Go) -> Ok | Note:
        await anyio.sleep(60 if go.n == 2 else 0)
        return Note() if go.n == 1 else Ok()

    rows = [work.on(Ok).to(done), work.on(Note).to(waiting)]
    rows.append(waiting.on(Answer).when(lambda log, answer: answer.text in ("", log.run)).to(done))
    return Machine(
        "child", rows, [waiting.after(seconds=timeout).to(gave_up)] if timeout else [], initial=work
    )


def statuses(outcome):
    return outcome.status, [statuses(child) for child in outcome.children]


def test_children_are_child_workflows_and_go_through_handoff_hooks(both, cluster):
    def scene(make):
        @hook("before", "handoff")
        def screen(call):
            if call.input.n == 3:
                raise Failure("denied", "not three")
            return Go(n=call.input.n * 10)

        async def work(run, go):
            return Ok(n=go.n)

        scene.agent = make(joining(single(work), over=items(0, 1, 2, 3), limit=1), hooks=[screen])
        joined = scene.agent.run(id="r", actor="ana").event
        return [ok.n for ok in joined.results(Ok)], joined.result(3, Failed).kind

    assert both(scene) == ([0, 10, 20], "denied")
    described = ask(scene.agent, lambda client: client.get_workflow_handle("r/1.0").describe())
    assert described.parent_id == "r"


def test_an_answer_is_forwarded_to_the_grandchild_that_takes_it(both):
    def scene(make):
        agent = make(joining(joining(mixed(), over=items(0, 1, 1), name="middle", limit=1), over=items(0)))
        first, second = (run.id for run in agent.run(id="r").pending)
        with pytest.raises(EventRefused) as ambiguous:
            agent.send("r", Answer())
        left = [run.id for run in agent.send("r", Answer(text=first), key="k").pending]
        assert left == [second] == [run.id for run in agent.send("r", Answer(), key="k").pending]
        return str(ambiguous.value), agent.send("r", Answer()).status

    said, status = both(scene)
    assert "2 children of run 'r'" in said and status == "done"


@pytest.mark.parametrize("how", ["cancel", "leave", "quorum"])
def test_children_that_are_no_longer_needed_are_cancelled(both, how):
    def scene(make):
        agent = make(joining(mixed(), lambda each: each.on(Note).to(gave_up), over=items(1, 2), join="first"))
        agent.send("r", Go(), start=True, wait=False)
        until(lambda: [child.state for child in agent.get("r").children] == ["waiting", "work"])
        until(lambda: agent.get("r").pending)
        return statuses(
            agent.cancel("r") if how == "cancel" else agent.send("r", Note() if how == "leave" else Answer())
        )

    ending = {"cancel": "cancelled", "leave": "failed", "quorum": "done"}[how]
    first = "done" if how == "quorum" else "cancelled"
    assert both(scene, statuses) == (ending, [(first, []), ("cancelled", [])])


def test_a_childs_timer_wakes_its_parent_and_one_place_for_work_is_enough(cluster):
    agent = cluster(
        joining(joining(mixed(timeout=1), over=items(0, 1), name="middle"), over=items(0)), concurrency=1
    )
    agent.run(id="r")
    until(lambda: agent.get("r").status == "done")
    assert statuses(agent.get("r")) == ("done", [("done", [("done", []), ("failed", [])])])


def test_a_join_that_fills_its_history_goes_on_in_a_new_one(cluster, monkeypatch):
    monkeypatch.setattr(workflow, "LONGEST_HISTORY", 45)
    ran = []
    agent = cluster(
        joining(single(lambda run, go: ran.append(go.n) or Ok(n=go.n)), over=items(*range(10)), limit=2)
    )
    assert [ok.n for ok in agent.run(id="r").event.results(Ok)] == sorted(ran) == list(range(10))
    ask(agent, lambda client: client.get_workflow_handle("r").result())
    first = cluster.history(agent, "r").events[0].workflow_execution_started_event_attributes
    events = cluster.history(agent, "r", first.first_execution_run_id).events
    assert any(event.HasField("activity_task_cancel_requested_event_attributes") for event in events)


def test_children_draw_on_their_parents_model_calls(both):
    def scene(make):
        model = ScriptedModel(default="yes")

        async def work(run, go):
            await run.ask(model, "Well?")
            return Ok()

        outcome = make(joining(single(work), over=items(0, 1, 2), limit=1), limits=Limits(calls=2)).run(
            id="r"
        )
        return len(model.requests), outcome.usage.calls, outcome.event.result(2, Failed).kind

    assert both(scene) == (2, 2, "exhausted")


def test_a_parent_does_not_adopt_an_unrelated_run_that_has_its_childs_id(both):
    def scene(make):
        agent = make(joining(mixed(), over=items(0)))
        agent.run(Go(), id="squatted/1.0")
        joined = agent.run(Go(), id="squatted").event
        assert "is taken by another run" in joined.result(0, Failed).message
        return joined.ok

    assert both(scene) is False
