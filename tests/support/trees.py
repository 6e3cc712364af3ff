"""Machines that contain themselves."""

from stateward.engine import Approve, Each, Failed, Joined, Machine, State, state
from tests.support.kit import Go, Ok, done, gave_up


def branches(width):
    """Gives each child the number of its level."""
    return lambda log, event: [Go(n=log.last(Go).n + 1)] * width


def too_deep(log, failure):
    return (failure.kind, failure.code) == ("exhausted", "depth")


async def nothing(run, go):
    return Ok(n=go.n)


def tree(depth, width=1, *, work=nothing, asks_at=None, require=(), name="tree", **options):
    """Each run works, and goes deeper until it may not. At the level `asks_at` it first waits for an `Approve`."""
    visit, ask = state(name="visit", repeatable=True)(work), State("ask")
    deeper = Each("deeper", lambda: machine, depth=depth, **{"over": branches(width), **options})
    machine = Machine(
        name,
        visit.on(Ok).when(lambda log, ok: ok.n == asks_at).to(ask),
        visit.on(Ok).to(deeper),
        visit.on(Failed).to(gave_up),
        ask.on(Approve).when(lambda log, approve: approve.call in (None, log.run)).to(deeper),
        ask.after(86_400).to(gave_up),
        deeper.on(Joined).to(done),
        deeper.on(Failed).when(too_deep).to(done),
        deeper.on(Failed).to(gave_up),
        initial=visit,
        require=require,
    )
    return machine


def ping_pong(ping_depth, pong_depth):
    """Two machines that each run the other."""
    serve = Each("serve", lambda: pong, depth=ping_depth)
    ping = Machine("ping", serve.on(Joined).to(done), serve.on(Failed).to(done), initial=serve)
    back = Each("back", ping, depth=pong_depth)
    pong = Machine("pong", back.on(Joined).to(done), back.on(Failed).to(done), initial=back)
    return ping, pong


def levels(outcome):
    """A run and its descendants, level by level."""
    found = [[outcome]]
    while below := [child for run in found[-1] for child in run.children]:
        found.append(below)
    return found


def widths(outcome):
    return [len(level) for level in levels(outcome)]
