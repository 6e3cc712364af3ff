"""A child begins nothing once the record that left its scope is stored, however long its cancellation takes."""

import threading
import time

import anyio
import pytest

from stateward.engine import ChildEnded, Each, Final, Group, Joined, Machine, Spawn, Spawned, State, state
from stateward.engine.runtime.activity import children
from stateward.engine.testing import ScriptedModel
from tests.support.kit import Answer, Go, Note, Ok, done, single, until
from tests.support.talk import Progress

pytestmark = pytest.mark.temporal


def owner(kind, *machines, name="owner"):
    """A `Note` leaves the children's scope. An `Answer` moves the parent of spawned children within it."""
    left = Final("left")
    if kind is Each:
        parts = Each("parts", machines[0])
        return Machine(name, parts.on(Joined).to(done), parts.on(Note).to(left), initial=parts)
    spawns, wait = [Spawn(f"launch{n}", machine) for n, machine in enumerate(machines)], State("wait")
    group = Group("group", *spawns, wait)
    rows = [one.on(Spawned).to(after) for one, after in zip(spawns, [*spawns[1:], wait], strict=True)]
    rows += [wait.on(ChildEnded).to(done), wait.on(Answer).to(wait), group.on(Note).to(left)]
    return Machine(name, rows, initial=group)


@pytest.mark.parametrize(
    ("kinds", "act", "how"),
    [
        ([Spawn], "call", "leave"),
        ([Each], "call", "leave"),
        ([Spawn], "send", "cancel"),
        ([Each], "ask", "cancel"),
        ([Each, Spawn], "call", "leave"),
        ([Spawn], "next state", "leave"),
    ],
)
def test_nothing_begins_while_the_cancellation_is_on_its_way(cluster, monkeypatch, kinds, act, how):
    began, is_left, tried, paid = threading.Event(), threading.Event(), threading.Event(), []
    cancel_child, model = children.cancel_child, ScriptedModel(default="Yes.")

    async def cancel_late(host, id):
        is_left.set()
        while not tried.is_set():
            await anyio.sleep(0.01)
        await anyio.sleep(1)
        return await cancel_child(host, id)

    async def pay() -> None:
        paid.append("call")

    @state
    async def work(run, event) -> Go:
        began.set()
        while not is_left.is_set():
            await anyio.sleep(0.01)
        tried.set()
        if act == "call":
            await run.call(pay)
        elif act == "send":
            await run.send(run.id, Progress(done=1))
        elif act == "ask":
            await run.ask(model, "Well?")
        return Go()

    @state
    async def later(run, event) -> Ok:
        paid.append("next state")
        return Ok()

    monkeypatch.setattr(children, "cancel_child", cancel_late)
    machine = Machine("payer", work.on(Go).to(later), later.on(Ok).to(done), initial=work)
    for depth, kind in enumerate(kinds):
        machine = owner(kind, machine, name=f"owner{depth}")
    agent = cluster(machine)
    agent.send("r", Go(), start=True, wait=False)
    until(began.is_set)
    outcome = agent.send("r", Note()) if how == "leave" else agent.cancel("r")
    for _ in kinds:
        [outcome] = outcome.children
    assert (paid, outcome.status) == ([], "cancelled")
    assert not {r.type for r in outcome.records} & {"ToolCallRequested", "EventSent", "LLMRequestSent"}


def test_a_move_within_the_scope_stops_nothing_and_two_spawns_are_cancelled_together(cluster, monkeypatch):
    paid, cancelling, together = [], [], []
    cancel_child = children.cancel_child

    async def cancel(host, id):
        cancelling.append(id)
        outcome = await cancel_child(host, id)
        together.append(len(cancelling))
        return outcome

    async def pay() -> None:
        paid.append(time.time())

    async def work(run, event) -> Ok:
        while True:
            await run.call(pay)
            await anyio.sleep(0.05)

    monkeypatch.setattr(children, "cancel_child", cancel)
    child = single(work)
    agent = cluster(owner(Spawn, child, child))
    agent.run(id="r")
    agent.send("r", Answer())
    so_far = len(paid)
    until(lambda: len(paid) > so_far + 4)
    assert [child.status for child in agent.send("r", Note()).children] == ["cancelled"] * 2
    assert together == [2, 2]
