"""Machines whose runs send each other messages."""

from stateward.engine import ChildEnded, Each, Event, Failed, Joined, Machine, Spawn, Spawned, State, state
from tests.support.kit import Answer, Go, Note, Ok, done, gave_up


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


def foreman():
    """A spawned child reports twice and waits. A `Note` has its parent answer it, and it reports once more."""
    ask, wait = State("ask"), State("wait")

    @state(repeatable=True)
    async def work(run, event) -> Ok:
        for number in (3,) if isinstance(event, Answer) else (1, 2):
            await run.send(run.parent, Progress(done=number))
        return Ok()

    @state(repeatable=True)
    async def steer(run, note: Note) -> Ok:
        await run.send(run.log.last(Spawned).ids[0], Answer(text=note.text))
        return Ok()

    answered = work.on(Ok).when(lambda log, ok: log.count(Answer) > 0).to(done)
    launch = Spawn(
        "launch", Machine("hand", answered, work.on(Ok).to(ask), ask.on(Answer).to(work), initial=work)
    )
    rows = [
        wait.on(Progress).stay(),
        wait.on(Note).to(steer),
        steer.on(Ok).to(wait),
        wait.on(ChildEnded).to(done),
    ]
    return Machine("foreman", launch.on(Spawned).to(wait), rows, initial=launch)
