"""`Each`, within one process. `test_children_durably` has what must outlast one."""

import anyio
import pytest

from stateward.engine import (
    Agent,
    Each,
    EventRefused,
    Failed,
    Failure,
    Group,
    Joined,
    Limits,
    Machine,
    Retry,
    State,
    recover,
    state,
)
from stateward.engine.testing import ScriptedModel
from tests.support.families import items, joining, mixed
from tests.support.kit import Answer, Go, Note, Ok, asking, done, gave_up, single
from tests.support.time import virtual


async def sleeper(run, go: Go) -> Ok:
    """Takes as many seconds as it is told, and fails if they are negative."""
    await anyio.sleep(abs(go.n))
    if go.n < 0:
        raise Failure("permanent", f"no {go.n}")
    return Ok(n=go.n)


def statuses(outcome):
    return [child.status for child in outcome.event.children]


@virtual
async def test_results_are_typed_and_in_the_order_of_the_items():
    outcome = await Agent(joining(single(sleeper), over=items(3, -1, 2))).arun()
    joined = outcome.event
    assert (joined.results(Ok), joined.result(1, Ok)) == ([Ok(n=3), Ok(n=2)], None)
    assert joined.result(1, Failed).message == "no -1"
    assert (joined.ok, outcome.degraded, anyio.current_time()) == (False, True, 3)
    assert [child.id for child in outcome.children] == [child.id for child in joined.children]


@virtual
async def test_no_more_than_the_limit_work_at_once():
    outcome = await Agent(joining(single(sleeper), over=items(*[10] * 7), limit=3)).arun()
    assert (outcome.event.ok, outcome.degraded, anyio.current_time()) == (True, False, 30)


@pytest.mark.parametrize(
    ("join", "seconds", "ok", "expected", "took"),
    [
        ("first", (5, -1, 2, 9), True, "cancelled failed done cancelled", 2),
        ("first", (-1, -2), False, "failed failed", 2),
        (2, (5, -1, 2, 9), True, "done failed done cancelled", 5),
        (3, (5, -1, -2, 9), False, "cancelled failed failed cancelled", 2),
        (3, (1, 2), False, "cancelled cancelled", 0),
        ("all", (), True, "", 0),
        ("first", (), False, "", 0),
    ],
)
@virtual
async def test_a_join_ends_as_soon_as_it_is_decided(join, seconds, ok, expected, took):
    outcome = await Agent(joining(single(sleeper), over=items(*seconds), join=join)).arun()
    assert (outcome.event.ok, statuses(outcome), anyio.current_time()) == (ok, expected.split(), took)
    assert all(child.status in ("done", "failed", "cancelled") for child in outcome.children)


@virtual
async def test_children_that_a_decided_join_no_longer_needs_never_start():
    outcome = await Agent(joining(single(sleeper), over=items(1, 1, 1), join="first", limit=1)).arun()
    assert (statuses(outcome), len(outcome.children)) == (["done", "cancelled", "cancelled"], 1)


@virtual
async def test_machines_side_by_side_each_get_the_entering_event():
    agent = Agent(joining([single(sleeper), asking()]))
    waiting = await agent.arun(Go(n=4), id="r")
    assert (waiting.status, [run.machine for run in waiting.pending]) == ("waiting", ["asking"])
    joined = (await agent.asend("r", Answer(text="yes"))).event
    assert (joined.result(0, Ok), joined.result(1, Answer)) == (Ok(n=4), Answer(text="yes"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"over": lambda log, event: 1 / 0}, "division"),
        ({"over": lambda log, event: [1, 2]}, "Event"),
        ({"over": lambda log, event: None}, "over="),
        ({"over": lambda log, event: Go()}, "over="),
    ],
    ids=["raises", "not events", "None", "one event"],
)
@virtual
async def test_a_wrong_over_is_a_failure_that_says_so(options, words):
    outcome = await Agent(joining(single(sleeper), **options)).arun()
    assert (outcome.status, outcome.children) == ("failed", [])
    assert words in outcome.event.message


@virtual
async def test_a_child_that_cannot_take_its_item_fails_alone():
    outcome = await Agent(joining(single(sleeper), over=lambda log, event: [Note(), Go()])).arun()
    assert statuses(outcome) == ["failed", "done"]
    assert "takes Go, not Note" in outcome.event.result(0, Failed).message


@virtual
async def test_a_waiting_child_gives_up_its_place_and_is_addressed_by_its_id():
    agent = Agent(joining(mixed([]), over=items(0, 0, 1), limit=1))
    first, second = (await agent.arun(id="r")).pending
    with pytest.raises(EventRefused, match="2 children"):
        await agent.asend("r", Answer())
    assert (await agent.asend(second.id, Answer(text="b"))).status == "done"
    assert [run.id for run in agent.get("r").pending] == [first.id]
    joined = (await agent.asend("r", Answer(text="a"))).event
    assert [answer.text for answer in joined.results(Answer)] == ["a", "b"]


@virtual
async def test_a_child_answered_while_its_sibling_works_is_counted_once():
    agent = Agent(joining([single(sleeper), asking()]))
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: agent.arun(Go(n=10), id="r"))
        await anyio.sleep(1)
        await agent.asend(agent.get("r").pending[0].id, Answer())
    assert (statuses(agent.get("r")), anyio.current_time()) == (["done", "done"], 10)


@virtual
async def test_many_children_answered_at_once_join_once():
    agent = Agent(joining(asking(), over=items(*range(30))))
    async with anyio.create_task_group() as group:
        for child in (await agent.arun(id="r")).pending:
            group.start_soon(agent.asend, child.id, Answer())
    outcome = agent.get("r")
    assert (outcome.path, statuses(outcome)) == (["each", "done"], ["done"] * 30)


@virtual
async def test_an_answer_reaches_a_grandchild_and_wakes_every_ancestor():
    agent = Agent(joining(joining(asking(), name="middle")))
    (grandchild,) = (await agent.arun(id="r")).pending
    assert grandchild.id.count("/") == 2
    await agent.asend(grandchild.id, Answer(text="deep"))
    assert agent.get("r").event.result(0, Joined).result(0, Answer).text == "deep"


@virtual
async def test_cancelling_a_parent_stops_its_working_and_waiting_descendants():
    agent = Agent(joining(joining([single(sleeper), asking()], name="middle")))
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: agent.arun(Go(n=100), id="r"))
        await anyio.sleep(1)
        (middle,) = (await agent.acancel("r")).children
    assert [run.status for run in (middle, *middle.children)] == ["cancelled"] * 3
    assert anyio.current_time() == 1


@virtual
async def test_cancelling_one_child_lets_the_join_go_on():
    agent = Agent(joining(mixed([]), over=items(0, 1)))
    await agent.acancel((await agent.arun(id="r")).pending[0].id)
    assert statuses(agent.get("r")) == ["cancelled", "done"]


@pytest.mark.parametrize("how", ["timer", "event"])
@virtual
async def test_leaving_an_each_cancels_its_children(how):
    each, after = Each("each", [single(sleeper), asking()]), State("after")
    rows = [each.on(Joined).to(done), each.after(5).to(after), Group("group", each).on(Note).to(after)]
    agent = Agent(Machine("parent", rows, after.on(Go).to(done), initial=each))
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: agent.arun(Go(n=100), id="r"))
        if how == "event":
            await anyio.sleep(1)
            await agent.asend("r", Note())
    outcome = agent.get("r")
    assert (outcome.state, [child.status for child in outcome.children]) == ("after", ["cancelled"] * 2)
    with pytest.raises(EventRefused):
        await agent.asend(outcome.children[1].id, Answer())


@virtual
async def test_each_visit_has_children_of_its_own():
    each = Each("each", asking())
    agent = Agent(
        Machine("parent", each.on(Joined).at_most(1).to(each), each.on(Joined).to(done), initial=each)
    )
    await agent.arun(id="r")
    await agent.asend("r", Answer(text="one"))
    outcome = await agent.asend("r", Answer(text="two"))
    assert (outcome.event.results(Answer), len(outcome.children)) == ([Answer(text="two")], 2)


@virtual
async def test_an_event_with_a_key_is_not_given_to_a_second_child():
    ask = State("ask")
    child = Machine(
        "child", ask.on(Answer).when(lambda log, answer: answer.text == log.run).to(done), initial=ask
    )
    agent = Agent(joining(child, over=items(1, 2)))
    first, second = (await agent.arun(id="r")).pending
    await agent.asend("r", Answer(text=first.id), key="k")
    again = await agent.asend("r", Answer(text=second.id), key="k")
    assert [run.id for run in again.pending] == [second.id]
    assert (await agent.asend("r", Answer(text=second.id), key="another")).status == "done"


@virtual
async def test_a_waiting_childs_timer_wakes_its_parent():
    agent = Agent(joining(asking(lambda ask: ask.after(60).to(gave_up))))
    await agent.arun(id="served")
    async with agent.serving():
        await anyio.sleep(90)
    assert statuses(agent.get("served")) == ["failed"]
    await agent.arun(id="unserved")
    await anyio.sleep(90)
    assert statuses(await agent.aresume("unserved")) == ["failed"]


@virtual
async def test_a_degraded_grandchild_marks_the_top_run():
    @state
    async def lesser(run, failure: Failed) -> Ok:
        return Ok()

    child = single(sleeper, lambda work: recover(work, degraded=lesser), lambda work: lesser.on(Ok).to(done))
    outcome = await Agent(joining(joining(child, name="middle"))).arun(Go(n=-1))
    assert (outcome.event.ok, outcome.degraded) == (True, True)


@pytest.mark.parametrize("depth", [1, 2])
@virtual
async def test_children_draw_on_their_parents_model_calls(depth):
    model = ScriptedModel(default="yes")

    async def asks(run, go) -> Ok:
        await run.ask(model, "well?")
        return Ok()

    child = single(asks) if depth == 1 else joining(single(asks), name="middle")
    outcome = await Agent(joining(child, over=items(*range(10))), limits=Limits(calls=4)).arun()
    assert (len(model.requests), outcome.usage.calls, outcome.degraded) == (4, 4, True)


@virtual
async def test_a_child_that_retries_keeps_its_parent_running_and_not_waiting():
    async def flaky(run, go) -> Ok:
        if run.attempt < 3:
            raise Failure("transient", "busy")
        return Ok()

    child = single(flaky, lambda work: recover(work, retry=Retry(wait=20, jitter=0)))
    assert (await Agent(joining(child, over=items(1, 2))).arun()).event.ok


@virtual
async def test_a_hand_off_carries_the_actor_metadata_and_deps_and_has_keys_of_its_own():
    seen = []

    async def specialist(run, go) -> Ok:
        seen.append((run.actor, run.metadata, run.deps, run.key))
        return Ok()

    agent = Agent(joining(single(specialist), over=items(1, 1)), deps="tools")
    await agent.arun(actor="ana", metadata={"tenant": 7})
    assert [entry[:3] for entry in seen] == [("ana", {"tenant": 7}, "tools")] * 2
    assert seen[0][3] != seen[1][3]
