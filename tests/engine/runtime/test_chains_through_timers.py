"""A pause before each reply does not hide an endless conversation, and a monitor is not taken for one."""

from itertools import pairwise

import pytest

from stateward.engine import (
    Agent,
    Each,
    EventSent,
    Failed,
    Group,
    Joined,
    Limits,
    Machine,
    Spawn,
    Spawned,
    State,
    state,
)
from stateward.engine.testing import VirtualClock
from tests.support.kit import Answer, Go, Ok, done, gave_up, single
from tests.support.talk import Ping, Progress

FEW = Limits(hops=5, messages=2, steps=6)


def play(machine, first=None, **options):
    """The runs "a" and "b", twenty minutes on."""
    with VirtualClock() as clock, Agent(machine, limits=FEW, **options) as agent:
        for id in "ab":
            agent.run(id=id)
        if first is not None:
            agent.send("a", first)
        clock.advance(20 * 60 + 30, agent)
        return [agent.get(id) for id in "ab"]


def codes(runs):
    return [failed.code for run in runs for failed in run.log.all(Failed)]


@pytest.mark.parametrize("pauses", [1, 2])
def test_two_runs_that_pause_before_each_reply_are_stopped(pauses):
    @state
    async def reply(run, event) -> Ok:
        await run.send(run.log.last(Ping).to, Ping(to=run.id))
        return Ok()

    idle, naps = State("idle"), [State(f"nap{n}") for n in range(pauses)]
    rows = [one.after(30).to(after) for one, after in pairwise([*naps, reply])]
    rows += [Group("naps", *naps).on(Answer).to(done), idle.on(Ping).to(naps[0]), reply.on(Ok).to(idle)]
    runs = play(Machine("peer", rows, reply.on(Failed).to(gave_up), initial=idle), Ping(to="b"))
    assert (sum(run.log.count(EventSent) for run in runs), codes(runs)) == (5, ["hops"])


def test_so_are_two_whose_children_reply():
    async def reply(run, ping: Ping) -> Ok:
        await run.send(ping.to, Ping(to=run.parent))
        return Ok()

    idle, nap = State("idle"), State("nap")
    each = Each("each", single(reply), over=lambda log, event: [log.last(Ping)])
    rows = [idle.on(Ping).to(nap), nap.after(30).to(each), nap.on(Answer).to(done), each.on(Joined).to(idle)]
    runs = play(Machine("peer", rows, initial=idle, forever=True), Ping(to="b"))
    assert codes(child for run in runs for child in run.children) == ["hops"]


@pytest.mark.parametrize("pace", ["replies stay", "a group's timer", "a schedule"])
def test_a_monitor_that_a_message_started_and_that_is_answered_goes_on(pace):
    @state
    async def start(run, go) -> Ok:
        await run.send("b", Answer())
        return Ok()

    @state
    async def report(run, event) -> Ok:
        await run.send("a", Ping(to=run.id))
        return Ok()

    @state
    async def acknowledge(run, ping) -> Ok:
        await run.send(ping.to, Progress(done=1))
        return Ok()

    idle, rest = State("idle"), State("rest")
    period = Group("period", rest)
    rows = {
        "replies stay": [rest.after(60).to(report), rest.on(Progress).stay()],
        "a group's timer": [period.after(60).to(report), rest.on(Progress).to(rest)],
        "a schedule": [rest.at("* * * * *", tz="UTC").to(report), rest.on(Progress).to(rest)],
    }[pace]
    rows += [
        idle.on(Go).to(start),
        start.on(Ok).to(idle),
        idle.on(Answer).to(period),
        report.on(Ok).to(period),
    ]
    rows += [idle.on(Ping).to(acknowledge), acknowledge.on(Ok).to(idle)]
    runs = play(Machine("monitor", rows, initial=idle, forever=True), Go())
    assert codes(runs) == [] and runs[1].log.count(Progress) >= 20


def test_a_monitor_that_its_own_new_children_report_to_goes_on():
    async def report(run, event) -> Ok:
        await run.send(run.parent, Progress(done=1))
        return Ok()

    rest, launch = State("rest"), Spawn("launch", single(report))
    rows = [rest.after(60).to(launch), launch.on(Spawned).to(rest), rest.on(Progress).to(rest)]
    runs = play(Machine("monitor", rows, initial=rest, forever=True))
    assert [run.log.count(Progress) for run in runs] == [20, 20]
