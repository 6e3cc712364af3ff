"""Machines whose runs send each other messages."""

from stateward.engine import Each, Event, Failed, Joined, Machine, State, state
from tests.support.kit import Answer, Go, Ok, done, gave_up


class Progress(Event):
    done: int


class Ping(Event):
    """Whoever takes it sends `copies` of it, with the two runs swapped, unless none are `left`."""

    to: str
    left: int = 1_000_000
    copies: int = 1


class Tell(Event):
    to: str
    numbers: tuple[int, ...] = (1, 2, 3)


def heard(outcome):
    """The numbers of the `Progress` messages that a run took, in order."""
    return [progress.done for progress in outcome.log.all(Progress)]


def untaken(outcome):
    return [(r.type, r.detail["sent_by"]) for r in outcome.records if r.kind == "late" and "why" in r.detail]


async def tell(run, event: Tell) -> Ok:
    for number in event.numbers:
        await run.send(event.to, Progress(done=number))
    return Ok()


def peers(activity=tell, *more, name="peer", repeatable=True, **options):
    """A run waits in "idle", where it takes `Progress`, and works on a `Tell` or a `Ping`."""
    idle, work = State("idle"), state(name="work", repeatable=repeatable)(activity)

    @state(repeatable=True)
    async def reply(run, ping: Ping) -> Ok:
        for _ in range(ping.copies if ping.left else 0):
            await run.send(ping.to, Ping(to=run.id, left=ping.left - 1, copies=ping.copies))
        return Ok()

    rows = [
        idle.on(Progress).stay(),
        idle.on(Tell).to(work),
        idle.on(Ping).to(reply),
        idle.on(Answer).to(done),
    ]
    rows += [work.on(Ok).to(idle), reply.on(Ok).to(idle), *(make(idle, work) for make in more)]
    return Machine(
        name, rows, work.on(Failed).to(gave_up), reply.on(Failed).to(gave_up), initial=idle, **options
    )


def job(children=2, asks=False, limit=100):
    """A parent whose children each report three steps while its join goes on. With `asks`, they wait first."""
    ask = State("ask")

    @state(repeatable=True)
    async def work(run, event) -> Ok:
        for step in range(3):
            await run.send(run.parent, Progress(done=run.log.last(Go).n * 10 + step))
        return Ok()

    rows = [ask.on(Answer).to(work)] if asks else []
    child = Machine(
        "part", rows, work.on(Ok).to(done), work.on(Failed).to(gave_up), initial=ask if asks else work
    )
    parts = Each("parts", child, over=lambda log, event: [Go(n=n) for n in range(children)], limit=limit)
    return Machine("job", parts.on(Progress).stay(), parts.on(Joined).to(done), initial=parts)
