"""Rows written with `at`, in running machines."""

import time
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import anyio
import pytest

from stateward.diagrams import diff
from stateward.engine import Agent, Failed, Group, Limits, Machine, MemoryStore, State, Timeout, state
from stateward.engine.core import snapshot
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.records import Sender
from stateward.engine.core.run_state import RunState
from stateward.engine.core.schedules import Schedule
from stateward.engine.testing import Scenario, VirtualClock, rehearse
from stateward.engine.views.compatibility import review
from tests.support.kit import Answer, Go, Note, Ok, asking, done, gave_up
from tests.support.processes import Program

MONDAY = datetime(2030, 1, 7, tzinfo=UTC)
HOUR, DAY = 3_600, 86_400


def nightly(when="09:00", tz=None, *, takes=0, more=lambda idle, job: []):
    idle = State("idle")

    @state(repeatable=True)
    async def job(run, event: Timeout) -> Ok:
        await anyio.sleep(takes)
        return Ok()

    rows = [
        idle.at(when, tz=tz).to(job),
        idle.on(Note).to(idle),
        job.on(Ok).to(idle),
        job.on(Failed).to(idle),
    ]
    return Machine("nightly", rows, more(idle, job), initial=idle, forever=True)


def fired(agent, id="r", format="%a %H:%M"):
    """For each timer that has fired: the time that it was scheduled for, and the kind of its record."""
    records = (record for record in agent.get(id).records if record.type == "Timeout")
    return [
        f"{datetime.fromisoformat(r.data['scheduled']):{format}} {r.kind}"
        for r in records
        if "scheduled" in r.data
    ]


def served(machine, seconds, first=None, start=MONDAY, **options):
    with VirtualClock(start=start) as clock, Agent(machine) as agent:
        agent.run(first, id="r")
        clock.advance(seconds, agent)
        return fired(agent, **options)


@pytest.mark.parametrize(
    ("day", "times"),
    [
        (date(2030, 3, 30), ["30 01:30+0000", "31 02:00+0100", "01 01:30+0100"]),
        (date(2030, 10, 26), ["26 01:30+0100", "27 01:30+0100", "28 01:30+0000"]),
    ],
)
def test_a_time_that_is_skipped_or_comes_twice_fires_once_that_day(day, times):
    start = datetime.combine(day, datetime.min.time(), UTC)
    machine = nightly(
        "01:30", "Europe/Lisbon", takes=2_400
    )  # in autumn it ends between the two half past ones
    assert served(machine, 3 * DAY - HOUR, start=start, format="%d %H:%M%z") == [f"{at} move" for at in times]


def test_without_a_zone_it_is_utc_whatever_the_computer_says(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        times = served(nightly("0 9 * * MON-FRI"), 7 * DAY, format="%a %H%z")
    time.tzset()
    assert times == [f"{day} 09+0000 move" for day in ("Mon", "Tue", "Wed", "Thu", "Fri")]


def test_a_time_that_passes_while_the_job_runs_is_skipped():
    assert served(nightly("0 * * * *", takes=1.5 * HOUR), 4 * HOUR) == ["Mon 01:00 move", "Mon 03:00 move"]


def test_missed_times_fire_once_and_say_which_was_first(tmp_path):
    with VirtualClock(start=MONDAY) as clock:
        with Agent(nightly(), store=tmp_path / "s.db") as agent:
            agent.run(id="r")
        clock.advance(3.5 * DAY)
        with (
            Agent(nightly(), store=tmp_path / "s.db") as one,
            Agent(nightly(), store=tmp_path / "s.db") as two,
        ):
            clock.advance(DAY, one, two)
            assert fired(one) == ["Mon 09:00 move", "Fri 09:00 move"]
            assert one.get("r").log.all(Timeout)[0].scheduled == MONDAY + timedelta(hours=9)


def test_it_goes_on_after_a_stay_a_guard_that_says_no_and_a_move_within_its_group():
    reminding = asking(lambda s: s.at("09:00").stay(), lambda s: s.at("0 12 * * TUE").to(gave_up))
    assert served(reminding, 5 * DAY) == ["Mon 09:00 stay", "Tue 09:00 stay", "Tue 12:00 move"]

    midweek = asking(lambda s: s.at("09:00").when(lambda log, due: due.scheduled.weekday() == 2).to(done))
    assert served(midweek, 5 * DAY) == ["Mon 09:00 late", "Tue 09:00 late", "Wed 09:00 move"]

    one, two = State("one"), State("two")
    both = Group("both", one, two)
    rows = [one.on(Timeout).to(two), both.at("09:00").to(done), both.on(Answer).to(done)]
    assert served(Machine("m", rows, initial=both), 5 * DAY) == ["Mon 09:00 move", "Tue 09:00 move"]


def test_a_guard_that_raises_does_not_stop_the_schedule():
    machine = asking(
        lambda s: s.at("09:00").when(lambda log, due: 1 / 0).to(done), lambda s: s.on(Failed).stay()
    )
    assert served(machine, 2 * DAY) == ["Mon 09:00 late", "Tue 09:00 late"]


def test_work_that_returns_its_timeout_does_not_stop_its_groups_schedule():
    idle, rest = State("idle"), State("rest")
    echo = state(name="echo")(lambda run, event: event)
    group = Group("group", idle, echo, rest)
    rows = [
        idle.on(Timeout).to(echo),
        echo.on(Timeout).to(rest),
        group.at("09:00").to(done),
        idle.on(Go).stay(),
    ]
    with VirtualClock(start=MONDAY) as clock, Agent(Machine("m", rows, initial=group)) as agent:
        agent.run(id="r")
        clock.advance(2 * DAY, agent)
        assert agent.get("r").path == ["idle", "echo", "rest", "done"]


def test_a_groups_schedule_cuts_its_work_short():
    ask = State("ask")

    @state
    async def slow(run, event) -> Ok:
        await anyio.sleep(DAY)

    day = Group("day", slow)
    rows = [ask.on(Go).to(day), slow.on(Ok).to(done), day.at("00:05").to(gave_up)]
    with VirtualClock(start=MONDAY) as clock, Agent(Machine("m", rows, initial=ask)) as agent:
        assert (agent.send("r", Go(), start=True).state, clock.elapsed) == ("gave_up", 300)


def test_a_row_that_comes_straight_back_does_not_lose_a_time_that_is_due():
    machine = nightly(more=lambda idle, job: idle.after(HOUR).to(idle))
    with VirtualClock(start=MONDAY) as clock, Agent(machine) as agent:
        agent.run(id="r")
        clock.advance(DAY)  # both timers are overdue, and the hourly one goes first
        clock.advance(HOUR, agent)
        assert fired(agent) == ["Mon 09:00 move"]
        clock.advance(8 * HOUR)
        agent.send("r", Note())
        assert fired(agent) == ["Mon 09:00 move", "Tue 09:00 move"]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_worker_with_a_slow_clock_does_not_set_the_same_time_again(restarts):
    machine, nine = nightly(), MONDAY.timestamp() + 9 * HOUR
    interpreter = Interpreter(machine, RunState(machine._table, "r"), Limits(), None)
    interpreter.start(Go(), MONDAY.timestamp(), Sender())
    interpreter.fire_timer(nine)
    if restarts:
        interpreter.run_state = snapshot.load(machine._table, "r", snapshot.dump(interpreter.run_state))
        interpreter.resume()
    interpreter.complete_activity(Ok(), nine - 2)
    assert interpreter.deadline == nine + DAY


def test_a_replay_takes_its_deadlines_from_the_journal(monkeypatch):
    machine, store = asking(lambda s: s.at("09:00", tz="Asia/Tokyo").stay()), MemoryStore()
    with VirtualClock(start=MONDAY) as clock:
        with Agent(machine, store=store) as agent:
            agent.run(id="r")
            clock.advance(2.5 * DAY, agent)
        monkeypatch.delattr(Schedule, "next_after")
        with Agent(machine, store=store) as agent:
            assert agent.resume("r").deadline == MONDAY.timestamp() + 3 * DAY


def test_a_fork_keeps_the_time_of_day():
    with VirtualClock(start=MONDAY) as clock, Agent(nightly()) as agent:
        agent.run(id="r")
        clock.advance(HOUR)
        assert agent.fork("r", new_id="f").deadline == agent.get("r").deadline
        clock.advance(DAY, agent)
        assert fired(agent, "f") == ["Mon 09:00 move"]


@pytest.mark.parametrize(
    ("given", "tz", "time"),
    [
        (datetime(2030, 1, 8, 9, tzinfo=ZoneInfo("Asia/Tokyo")), None, "08 00:00+0000"),
        (datetime(2030, 1, 8, 9), "Asia/Tokyo", "08 09:00+0900"),
        (datetime(2030, 3, 10, 2, 30), "America/New_York", "10 03:00-0400"),
        (datetime(2020, 1, 1, tzinfo=UTC), None, "01 00:00+0000"),
    ],
)
def test_a_function_gives_one_time_for_the_visit(given, tz, time):
    machine = asking(lambda s: s.at(lambda log, event: given, tz=tz).stay())
    with VirtualClock(start=MONDAY) as clock, Agent(machine) as agent:
        agent.run(id="r")
        clock.advance(70 * DAY)
        assert agent.resume("r").deadline is None
        assert fired(agent, format="%d %H:%M%z") == [f"{time} stay"]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (datetime(2030, 1, 8), "at(function, tz="),
        (60, "use after(...)"),
        (date(2030, 1, 8), "needs a datetime"),
    ],
)
def test_a_function_that_gives_no_clear_time_is_a_failure_that_names_the_fix(given, words):
    def closing_time(log, event):
        return given

    ask, wait = State("ask"), State("wait")
    machine = Machine("m", ask.on(Go).to(wait), wait.at(closing_time).to(done), initial=ask)
    with Agent(machine) as agent:
        failure = agent.send("r", Go(), start=True).event
    assert (failure.kind, failure.name, words in failure.message) == ("bug", "closing_time", True)


def reminding(when="09:00", tz=None):
    return asking(lambda s: s.at(when, tz=tz).stay())


@pytest.mark.parametrize("make", [nightly, reminding])
@pytest.mark.parametrize(
    ("when", "tz", "times"),
    [
        ("08:00", None, ["Thu 08:00"]),
        ("0 9 * * *", None, ["Thu 09:00"]),
        ("15:00", None, ["Wed 15:00", "Thu 15:00"]),
        ("10:00", None, ["Wed 10:00", "Thu 10:00"]),
        ("09:00", "Asia/Tokyo", ["Thu 09:00", "Fri 09:00"]),
    ],
)
def test_a_changed_schedule_counts_from_the_last_time_that_the_old_one_fired(make, when, tz, times):
    store = MemoryStore()
    with VirtualClock(start=MONDAY) as clock:
        with Agent(make(), store=store) as agent:
            agent.run(id="r")
            clock.advance(2.5 * DAY, agent)  # until Wednesday at noon
        for _ in range(2):
            with Agent(make(when, tz), store=store) as agent:
                agent.resume("r")
                clock.advance(0.75 * DAY, agent)
                assert agent.resume("r").deadline > clock.now.timestamp()
                found = fired(agent)
    assert [time[:9] for time in found[3:]] == times


def test_diff_names_a_changed_schedule_and_the_runs_that_it_would_have_moved():
    def midweek(when):
        return asking(lambda s: s.at(when).when(lambda log, due: due.scheduled.weekday() == 2).to(done))

    assert "timer: at 09:00 UTC → at 09:00 Asia/Tokyo" in str(
        diff(nightly().to_graph(), nightly(tz="Asia/Tokyo").to_graph())
    )
    store = MemoryStore()
    with VirtualClock(start=MONDAY) as clock, Agent(midweek("09:00"), store=store) as agent:
        agent.run(id="r")
        clock.advance(2 * DAY + 8.5 * HOUR, agent)

        def parting(machine):
            (finding,) = review(Agent(machine, store=store)._services, "asking", clock.now.timestamp())
            return finding.parting and finding.parting.would

        assert parting(midweek("09:00")) is None
        assert parting(midweek("10:00")) is None
        assert parting(midweek("08:00")) == "have timed out (at 08:00 UTC) and gone to done"


def test_the_check_counts_it_as_a_deadline_and_a_rest():
    def rules(machine):
        return {fault.rule for fault in machine.check(strict=True).faults}

    assert rules(asking(lambda s: s.at("17:00").to(gave_up), lambda s: s.after(DAY).to(done))) == set()
    assert rules(reminding()) == {"no deadline"}
    assert rules(nightly()) == set()
    idle = State("idle")
    assert "endless loop" in rules(
        Machine("m", idle.at("09:00").to(idle), idle.on(Go).to(done), initial=idle)
    )


@pytest.mark.slow
def test_a_crash_at_any_record_neither_loses_a_night_nor_doubles_one():
    def once_a_night(outcome, deps):
        return [due.scheduled.day for due in outcome.log.all(Timeout)] == [7, 8]

    report = rehearse(
        Scenario(nightly(), start=MONDAY, lasts=2 * DAY, invariants=[once_a_night]), combinations=0
    )
    assert report.ok, report


WORKER = """
import os, anyio
from stateward.engine import Agent, Event, Failed, Final, Machine, State, Timeout, state

class Ok(Event): ...

@state
async def job(run, event: Timeout) -> Ok:
    with open("times", "a") as file:
        print(event.scheduled, file=file)
    if run.log.count(Timeout) == 1:
        os.kill(os.getpid(), 9)
    return Ok()

idle = State("idle")
tick = idle.at("* * * * * *")
rows = [tick.at_most(3).to(job), tick.to(Final("done")), job.on(Ok).to(idle), job.on(Failed).to(idle)]

async def serve():
    async with Agent(Machine("m", rows, initial=idle), store="runs.db").serving() as agent:
        await agent.arun(id="r")

anyio.run(serve)
"""


@pytest.mark.slow
def test_of_two_processes_one_fires_each_time_and_the_other_carries_on_when_it_is_killed(tmp_path):
    with Program(tmp_path, WORKER).start("") as one, Program(tmp_path, WORKER).start("") as two:
        errors = [process.communicate(timeout=100)[1] for process in (one, two)]
    assert sorted([one.returncode, two.returncode]) == [-9, 0], errors
    times = (tmp_path / "times").read_text().splitlines()
    assert len(times) == len(set(times)) == 3
