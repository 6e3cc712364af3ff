import anyio
import pytest

from stateward.engine import Agent, DefinitionError, Event, Failure, Final, Machine, state
from stateward.engine.correction import Breaker, Monitor, confirm
from tests.support.kit import Go, Ok, done, interrupt
from tests.support.time import virtual


class Seen(Event):
    n: int


def confirmed(answer, **times):
    """A machine whose look calls `answer(seconds since the start)`, and the times of the looks."""
    looks, start = [], anyio.current_time()

    @state(dependency="feed", hooks=[Breaker(failures=2)])
    async def post(run, go: Go) -> Ok:
        return Ok(n=go.n)

    @confirm(**times)
    async def visible(run, claim: Ok) -> Seen | None:
        looks.append(round(anyio.current_time() - start, 2))
        return Seen(n=claim.n) if answer(looks[-1]) else None

    return Machine("m", post.on(Ok).to(visible), visible.rows, visible.on(Seen).to(done), initial=post), looks


@virtual
async def test_it_waits_then_polls_until_the_effect_shows():
    machine, looks = confirmed(lambda seconds: seconds > 8, after=5, every=2, deadline=60)
    outcome = await Agent(machine).arun(Go(n=7))
    assert (outcome.status, outcome.event, looks) == ("done", Seen(n=7), [5, 7, 9])
    assert machine.check().visits["visible"] == 30


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ({"after": 5, "every": 2, "deadline": 10}, [5, 7, 9, 10]),
        ({"every": 1, "deadline": 2}, [0, 1, 2]),
        ({"after": 3, "deadline": 3}, [3]),
        ({"deadline": 0}, [0]),
    ],
)
@virtual
async def test_an_effect_that_never_appears_is_soft_at_the_deadline(times, expected):
    machine, looks = confirmed(lambda seconds: False, **times)
    agent = Agent(machine)
    failure = (await agent.arun(Go())).event
    assert (failure.kind, failure.dependency, failure.tier, looks) == ("soft", "feed", "passing", expected)
    health = Monitor(agent).health()["feed"]
    assert (health.calls, health.failures) == (1, 1)


@virtual
async def test_silent_failures_open_the_claimants_breaker():
    agent = Agent(confirmed(lambda seconds: False, deadline=1)[0])
    assert [(await agent.arun(Go())).event.kind for _ in range(3)] == ["soft", "soft", "unavailable"]


@pytest.mark.parametrize(
    ("error", "until", "ends"),
    [
        (ConnectionError(), 2, "done"),
        (ConnectionError(), 99, "unknown"),
        (Failure("permanent", "HTTP 401"), 99, "unknown"),
        (KeyError("id"), 2, "bug"),
    ],
)
@virtual
async def test_being_unable_to_look_is_never_taken_for_absence(error, until, ends):
    def answer(seconds):
        if seconds < until:
            raise error
        return True

    outcome = await Agent(confirmed(answer, deadline=5)[0]).arun(Go())
    assert getattr(outcome.event, "kind", outcome.status) == ends


@virtual
async def test_the_deadline_outlasts_a_crash_and_one_last_look_is_made(location):
    looked = anyio.Event()
    machine, looks = confirmed(lambda seconds: looked.set(), after=1, every=1, deadline=30)
    await interrupt(lambda: Agent(machine, store=location).arun(Go(), id="r"), looked)
    await anyio.sleep(100)
    outcome = await Agent(machine, store=location).aresume("r")
    assert (outcome.event.kind, looks, outcome.path.count("post")) == ("soft", [1, 101], 1)


def test_a_plain_function_may_look():
    @confirm()
    def visible(run, claim):
        return Seen(n=1)

    machine = Machine("m", visible.rows, visible.on(Seen).to(done), initial=visible)
    assert Agent(machine).run().event == Seen(n=1)


def test_missing_rows_and_impossible_times_are_refused():
    @confirm()
    async def visible(run, claim: Ok) -> Seen | None: ...

    with pytest.raises(DefinitionError, match="returns NotYet, which no row takes"):
        Machine("m", visible.on(Seen).to(done), initial=visible)
    with pytest.raises(DefinitionError, match="returns Seen, which no row takes"):
        Machine("m", visible.rows, visible.after(9).to(Final("late")), initial=visible)
    with pytest.raises(ValueError, match="no later than"):
        confirm(after=60, deadline=5)
