import threading
from datetime import UTC, datetime

import anyio
import pytest

from stateward.engine import Agent, EventRefused, Group, Machine, State, Timeout
from stateward.engine.testing import VirtualClock
from tests.support.kit import Answer, Go, Note, Ok, asking, done, eventually, gave_up, kinds, single
from tests.support.time import virtual

START = datetime(2030, 1, 1, tzinfo=UTC)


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


def test_a_timers_function_sees_the_time_of_entry_in_the_first_state_a_later_one_and_a_group():
    seen = []

    def noted(log, event):
        seen.append(log.now - START.timestamp())
        return 1_000

    first, second = State("first"), State("second")
    group = Group("group", second)
    rows = [first.on(Go).to(group), second.on(Answer).to(done)]
    rows += [place.after(noted).to(gave_up) for place in (first, second, group)]
    with VirtualClock(start=START) as clock:
        agent = Agent(Machine("m", rows, initial=first))
        agent.run(id="r")
        clock.advance(70)
        agent.send("r", Go())
    assert seen == [0, 70, 70]


def a_form(*more):
    """Waits in "outside", then goes to and fro in the group "form". `more` makes rows from (form, page)."""
    outside, cover, page = State("outside"), State("cover"), State("page")
    form = Group("form", cover, page)
    rows = [outside.on(Go).to(form), cover.on(Go).to(page), page.on(Go).to(cover), page.on(Answer).to(done)]
    return Machine("m", rows, form.on(Note).stay(), *(make(form, page) for make in more), initial=outside)


def fill_in(clock, store):
    """Enters the group at 10 s and its page at 20 s, and takes a note at 30 s."""
    agent = Agent(a_form(), store=store)
    agent.run(id="r")
    for event in (Go(n=1), Go(n=2), Note()):
        clock.advance(10)
        agent.send("r", event)


@pytest.mark.parametrize(("owner", "entered", "number"), [(0, 10, 1), (1, 20, 2)], ids=["group", "state"])
def test_a_timer_added_since_is_set_as_it_would_have_been_on_entry(location, owner, entered, number):
    seen = set()

    def noted(log, event):
        seen.add((log.now - START.timestamp(), event.n, log.count(Go), log.count(Note)))
        return 500

    with VirtualClock(start=START) as clock:
        fill_in(clock, location)
        agent = Agent(a_form(lambda *places: places[owner].after(noted).to(gave_up)), store=location)
        assert agent.send("r", Note()).deadline == START.timestamp() + entered + 500
    assert seen == {(entered, number, number - 1, 0)}


def test_a_timer_added_to_a_group_is_not_put_off_by_moves_within_it(location):
    with VirtualClock(start=START) as clock:
        fill_in(clock, location)
        for _ in range(3):
            clock.advance(10)
            agent = Agent(a_form(lambda form, page: form.after(500).to(gave_up)), store=location)
            assert agent.send("r", Go()).deadline == START.timestamp() + 510


def test_a_reminder_added_since_fires_once_however_often_the_run_is_read_again(location):
    with VirtualClock(start=START) as clock:
        fill_in(clock, location)
        for _ in range(3):
            outcome = Agent(a_form(lambda form, page: page.after(5).stay()), store=location).send("r", Note())
        assert outcome.log.count(Timeout) == 1


def test_the_timer_of_a_group_added_since_counts_from_the_last_entry_into_its_states(location):
    def build(grouped):
        outside, cover, page = State("outside"), State("cover"), State("page")
        rows = [outside.on(Go).to(cover), cover.on(Go).to(page), page.on(Go).to(outside)]
        rows += [page.on(Answer).to(done), page.on(Note).stay()]
        rows += [Group("form", cover, page).after(500).to(gave_up)] if grouped else []
        return Agent(Machine("m", rows, initial=outside), store=location)

    with VirtualClock(start=START) as clock:
        for _ in range(5):
            clock.advance(10)
            build(grouped=False).send("r", Go(), start=True)
        assert build(grouped=True).send("r", Note()).deadline == START.timestamp() + 540
