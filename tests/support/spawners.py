"""Small machines that spawn."""

import anyio

from stateward.engine import (
    ChildEnded,
    Failure,
    Final,
    Group,
    Machine,
    Spawn,
    Spawned,
    State,
    state,
)
from tests.support.kit import Answer, Go, Note, Ok, done


def items(*numbers):
    return lambda log, event: [Go(n=n) for n in numbers]


def is_last(log, ended):
    return ended.remaining == 0


def job(worked=None, unit=1.0, name="job", repeatable=True):
    """Works for `n` units of time. With 0 it waits for an `Answer`, and below that it fails."""
    ask = State("ask")

    @state(repeatable=repeatable)
    async def work(run, go: Go) -> Ok:
        await anyio.sleep(abs(go.n) * unit)
        if go.n < 0:
            raise Failure("permanent", "no good")
        if worked is not None:
            worked.append(go.n)
        return Ok(n=go.n)

    asks = work.on(Ok).when(lambda log, ok: ok.n == 0).to(ask)
    return Machine(name, asks, work.on(Ok).to(done), ask.on(Answer).to(done), initial=work)


def gathering(child, *numbers, more=lambda wait: [], **options):
    """Waits only for its children, until the last has ended."""
    launch, wait = Spawn("launch", child, **{"over": items(*numbers), **options}), State("wait")
    rows = [wait.on(ChildEnded).when(is_last).to(done), wait.on(ChildEnded).stay()]
    return Machine("gathering", launch.on(Spawned).to(wait), more(wait), rows, initial=launch)


def desk(child, *, hears=True, limit=100, **options):
    """Spawns a child for each `Go`, and goes on taking events. A `Note` leaves the children's group, and ends it."""
    idle, away = State("idle"), State("away")
    launch = Spawn("launch", child, limit=limit)
    serving = Group("serving", idle, launch)
    return Machine(
        "desk",
        idle.on(Go).to(launch),
        launch.on(Spawned).to(idle),
        [idle.on(ChildEnded).stay()] * hears,
        serving.on(Note).to(away),
        away.on(Note).to(Final("closed")),
        initial=serving,
        **options,
    )


def ends(outcome):
    """Of each `ChildEnded` in its journal: the kind of record, the child's id within the run's, and its status."""
    found = ((record.kind, record.data["child"]) for record in outcome.records if record.type == "ChildEnded")
    return [(kind, child["id"].rpartition("/")[2], child["status"]) for kind, child in found]
