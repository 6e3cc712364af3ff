"""Small events and machines that many tests need."""

import inspect
import time

import anyio

from stateward.engine import Event, Final, Machine, State, state


class Go(Event):
    n: int = 0


class Ok(Event):
    n: int = 0


class Answer(Event):
    text: str = ""


class Note(Event):
    text: str = ""


done = Final("done")
gave_up = Final("gave_up", status="failed")


def single(activity, *more, **options):
    """A machine of one working state, called "work", which ends on `Ok`. `more` makes rows from the state."""
    work = state(name="work", **options)(activity)
    return Machine("single", work.on(Ok).to(done), *(make(work) for make in more), initial=work)


def asking(*more, **options):
    """A machine that waits in "ask" for an `Answer`."""
    ask = State("ask")
    return Machine("asking", ask.on(Answer).to(done), *(make(ask) for make in more), initial=ask, **options)


def raising(*errors):
    """An activity that raises each error in turn, then succeeds. `tries` lists the attempts."""
    left, tries = list(errors), []

    async def activity(run, event):
        tries.append(run.attempt)
        if left:
            raise left.pop(0)
        return Ok()

    activity.tries = tries
    return activity


class Gate:
    """An activity that waits to be let through."""

    def __init__(self):
        self.entered, self.opened, self.count = anyio.Event(), anyio.Event(), 0

    async def __call__(self, run, event) -> Ok:
        self.count += 1
        self.entered.set()
        await self.opened.wait()
        return Ok(n=run.log.count(Note))


async def interrupt(work, when):
    """Run `work()`, and cancel it as soon as `when`, an `anyio.Event`, is set: a crash in all but name."""
    async with anyio.create_task_group() as group:
        group.start_soon(work)
        await when.wait()
        group.cancel_scope.cancel()


async def eventually(test, seconds=20):
    """For what another thread or process brings about."""
    with anyio.fail_after(seconds):
        while not (await found if inspect.isawaitable(found := test()) else found):
            await anyio.sleep(0.005)


def until(test, seconds=90):
    """`eventually` for a plain test. It returns what it found."""
    deadline = time.monotonic() + seconds
    while not (found := test()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return found


def kinds(outcome):
    return [(record.kind, record.type) for record in outcome.records]
