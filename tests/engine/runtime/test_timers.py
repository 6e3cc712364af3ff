import threading

import anyio
import pytest
import trio

from stateward.engine import Agent, EventRefused, Failed, Group, Limits, Machine, State, recover, state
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
            await trio.testing.wait_all_tasks_blocked()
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


@virtual
async def test_running_out_of_steps_is_routed_and_the_count_restarts_at_an_outside_event():
    tries, person = [], State("person")

    @state
    async def loop(run, event):
        tries.append(1)
        return Ok()

    machine = Machine(
        "m", loop.on(Ok).to(loop), recover(loop, escalate=person), person.on(Go).to(loop), initial=loop
    )
    agent = Agent(machine, limits=Limits(steps=5))
    outcome = await agent.arun(id="r")
    assert (outcome.state, outcome.event.kind, len(tries)) == ("person", "exhausted", 5)
    await agent.asend("r", Go())
    assert len(tries) == 10


@virtual
async def test_a_loop_that_swallows_its_own_exhaustion_still_ends():
    machine = single(lambda run, e: 1 / 0, lambda s: s.on(Failed).to(s, again=True))
    outcome = await Agent(machine, limits=Limits(steps=3)).arun()
    assert (outcome.status, outcome.event.kind) == ("failed", "exhausted")


@virtual
async def test_a_loop_of_timers_is_bounded_unless_the_machine_lives_for_ever():
    nap = State("nap")
    rows = [nap.after(60).when(lambda log, e: log.count(type(e)) < 50).to(nap), nap.after(60).to(done)]
    bounded = await Agent(Machine("m", rows, initial=nap), limits=Limits(steps=10)).arun()
    endless = await Agent(Machine("m", rows, initial=nap, forever=True), limits=Limits(steps=10)).arun()
    assert (bounded.event.kind, endless.status) == ("exhausted", "done")


@virtual
async def test_running_out_of_time_is_routed_and_a_degraded_state_may_still_work():
    async def hang(run, event):
        await anyio.sleep_forever()

    @state(role="degraded")
    async def summarise(run, failure):
        await anyio.sleep(1)
        return Ok()

    machine = single(hang, lambda s: s.on(Failed).to(summarise), lambda s: summarise.on(Ok).to(done))
    outcome = await Agent(machine, limits=Limits(seconds=30)).arun()
    assert (outcome.status, outcome.degraded, anyio.current_time()) == ("done", True, 31)
    assert outcome.records[1].data["code"] == "seconds"


@virtual
async def test_a_long_wait_does_not_count_as_work():
    nap = State("nap")

    @state
    async def work(run, event):
        await anyio.sleep(20)
        return Ok()

    machine = Machine("m", nap.after(1000).to(work), work.on(Ok).to(done), initial=nap)
    assert (await Agent(machine, limits=Limits(seconds=30)).arun()).status == "done"


@virtual
async def test_a_hook_that_hangs_runs_out_of_time():
    ask = State("ask")

    @ask.on_enter
    async def hang(run, event):
        await anyio.sleep_forever()

    outcome = await Agent(Machine("m", ask.on(Go).to(done), initial=ask), limits=Limits(seconds=9)).arun()
    assert (outcome.status, outcome.event.kind) == ("failed", "exhausted")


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
