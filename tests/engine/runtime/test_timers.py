import threading

import anyio
import pytest

from stateward.engine import Agent, EventRefused, Group, Machine, State
from tests.support.kit import Answer, Go, Note, Ok, asking, done, eventually, gave_up, kinds, single
from tests.support.time import virtual


@virtual
async def test_run_blocks_through_a_state_that_only_waits_for_a_timer():
    nap = State("nap")
    machine = Machine("m", nap.after(lambda log, event: event.n).to(done), initial=nap)
    assert (await Agent(machine).arun(Go(n=86_400))).status == "done"
    assert anyio.current_time() == 86_400


@virtual
async def test_a_timer_cancels_the_activity_but_a_reminder_does_not():
    marks = []

    async def slow(run, event):
        try:
            await anyio.sleep(100)
        finally:
            marks.append(anyio.current_time())

    machine = single(
        slow,
        lambda s: s.after(1).stay(),
        lambda s: s.after(2).when(lambda log, e: False).to(done),
        lambda s: s.after(3).to(gave_up),
    )
    outcome = await Agent(machine).arun()
    assert (outcome.state, marks) == ("gave_up", [3])
    assert [kind for kind, _ in kinds(outcome)] == ["start", "stay", "late", "move"]


@virtual
async def test_an_overdue_timer_fires_at_the_next_run_in_another_agent(tmp_path):
    machine = asking(lambda s: s.after(3600).to(gave_up))
    await Agent(machine, store=tmp_path / "s.db").arun(id="r")
    await anyio.sleep(3601)
    later = Agent(machine, store=tmp_path / "s.db")
    assert later.get("r").status == later.runs()[0].status == "waiting"
    assert (await later.arun(id="r")).state == "gave_up"


@pytest.mark.parametrize("first", ["reply", "timer"])
@virtual
async def test_of_a_reply_and_a_timeout_at_one_instant_one_wins_and_the_other_is_late(first):
    """Field case: a timeout races the real event."""
    ask, exits = State("ask"), []

    @ask.on_exit
    async def leaving(run, event):
        exits.append(type(event).__name__)
        await anyio.sleep(1)

    agent = Agent(Machine("m", ask.on(Answer).to(done), ask.after(5).to(gave_up), initial=ask))
    await agent.arun(id="r")
    await anyio.sleep(5)

    async def reply():
        if first == "reply":
            await agent.asend("r", Answer())
        else:
            with pytest.raises(EventRefused, match="too late: 'ask' timed out"):
                await agent.asend("r", Answer())

    async with anyio.create_task_group() as group:
        for act in (reply, lambda: agent.aresume("r"))[:: 1 if first == "reply" else -1]:
            group.start_soon(act)
            await anyio.wait_all_tasks_blocked()
    winner, loser = ("Answer", "Timeout")[:: 1 if first == "reply" else -1]
    assert exits == [winner]
    assert kinds(agent.get("r")) == [("start", "Started"), ("move", winner), ("late", loser)]


@pytest.mark.anyio
async def test_a_thread_that_outlives_its_state_has_its_result_recorded_and_never_routed():
    started, release = threading.Event(), threading.Event()

    def slow(run, event) -> Ok:
        started.set()
        release.wait(30)
        return Ok()

    agent = Agent(single(slow, lambda s: s.on(Note).to(gave_up)))
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: agent.arun(id="r"))
        await eventually(started.is_set)
        assert (await agent.asend("r", Note())).state == "gave_up"
    release.set()
    await eventually(lambda: kinds(agent.get("r"))[-1] == ("late", "Ok"))
    assert (agent.get("r").status, agent.get("r").event) == ("failed", Note())


@virtual
async def test_an_activity_that_shields_itself_has_its_result_recorded_as_late():
    async def stubborn(run, event):
        with anyio.CancelScope(shield=True):
            await anyio.sleep(5)
        return Ok()

    outcome = await Agent(single(stubborn, lambda s: s.after(1).to(gave_up))).arun()
    assert kinds(outcome)[1:] == [("move", "Timeout"), ("late", "Ok")]


def test_a_run_that_ends_inside_a_group_has_no_timer_left():
    ask = State("ask")
    machine = Machine("m", ask.on(Go).to(done), Group("all", ask, done).after(5).to(gave_up), initial=ask)
    assert Agent(machine).send("r", Go(), start=True).deadline is None


@virtual
async def test_an_event_that_re_enters_a_state_as_its_timer_falls_due_starts_a_new_timer():
    agent = Agent(asking(lambda s: s.on(Note).to(s), lambda s: s.after(10).to(gave_up)))
    first = await agent.arun(id="r")
    await anyio.sleep(10)
    assert (await agent.asend("r", Note())).deadline == first.deadline + 10
