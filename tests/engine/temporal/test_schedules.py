"""Rows written with `at`, inside the workflow's sandbox and on the real clock."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from stateward.engine import Machine, State, Timeout, state
from tests.support.kit import Go, Ok, done, until

pytestmark = pytest.mark.temporal


def test_a_schedule_takes_the_same_path_as_locally(both):
    def second_time(log, due):
        return log.count(Timeout) > 0

    def long_ago(log, event):
        return datetime(2020, 6, 1, 9, tzinfo=ZoneInfo.no_cache("America/Bogota"))  # which reads a file

    @state
    async def job(run, event: Timeout) -> Ok:
        return Ok(n=event.scheduled.utcoffset().seconds)

    idle, last = State("idle"), State("last")
    each_second = idle.at("* * * * * *", tz="Asia/Kathmandu")
    rows = [each_second.when(second_time).to(job), each_second.stay(), job.on(Ok).to(last)]
    machine = Machine("m", rows, last.at(long_ago).to(done), initial=idle)

    def scene(make):
        outcome = make(machine).run(id="r")
        first, second, third = (due.scheduled for due in outcome.log.all(Timeout))
        assert outcome.records[0].time < first.timestamp() < second.timestamp() <= outcome.records[2].time
        return outcome.path, outcome.log.last(Ok).n, third

    assert both(scene) == (["idle", "job", "last", "done"], 20_700, datetime(2020, 6, 1, 14, tzinfo=UTC))


def test_times_missed_while_no_worker_served_fire_once(cluster):
    ask, idle = State("ask"), State("idle")
    rows = [ask.on(Go).to(idle), idle.at("* * * * * *").stay(), idle.on(Go).to(done)]
    machine = Machine("m", rows, initial=ask)
    with cluster.serving(machine) as agent:
        agent.send("r", Go(), start=True)
    reader = cluster.client(machine)
    before = reader.get("r")
    until(lambda: datetime.now(UTC).timestamp() > before.deadline + 2)
    with cluster.serving(machine) as agent:
        until(lambda: len(agent.get("r").records) >= len(before.records) + 2)
        missed, following = agent.send("r", Go()).records[len(before.records) :][:2]
    times = [datetime.fromisoformat(record.data["scheduled"]).timestamp() for record in (missed, following)]
    assert times[0] == before.deadline
    assert times[1] > missed.time > before.deadline + 2
