"""Runs that unchanged code made, whatever went wrong in them, evaluate as unchanged."""

import contextlib
import random

import anyio
import pytest

from stateward.engine import (
    Approve,
    ChildEnded,
    Each,
    Failed,
    Failure,
    Joined,
    Limits,
    Machine,
    Reject,
    Respond,
    Retry,
    Run,
    Spawn,
    Spawned,
    State,
    UserQueryReceived,
    recover,
    state,
    tool,
)
from stateward.engine.correction import Breaker
from stateward.engine.hooks import Redact, RetryCalls
from stateward.engine.testing import Scenario, evaluate
from stateward.engine.testing.rehearsal.trial import play
from tests.support.evaluated import STEPS, NoModel, clerk, shop
from tests.support.kit import Answer, Go, Note, Ok, done, gave_up
from tests.support.slow import slow
from tests.support.spawners import is_last


def answering(tag, make):
    return lambda run: make(run.id) if tag in run.takes and run.parent else None


def chat(rng):
    queries = [UserQueryReceived(content=text) for text in ("look", *rng.choices(list(STEPS), k=3))]
    hooks = rng.choice([[], [RetryCalls()], [Redact(patterns={"n": "noted"})]])
    options = rng.choice([{}, {"dependency": "model"}, {"withdraw_on_query": True}, {"approval_timeout": 5}])
    people = [
        answering("Approve", lambda id: Approve(call=id)),
        answering("Respond", lambda id: Respond(call=id, answer=3)),
        answering("Reject", lambda id: Reject(call=id, reason="no")),
        answering("Approve", lambda id: Approve(call=id, arguments={"order": "9"})),
    ]
    answers = [*rng.sample(people, 3), *queries[1:]]
    if rng.random() < 0.3:
        answers.insert(rng.randrange(len(answers)), 10)
    scenario = Scenario(shop(clerk(), [], **options), queries[0], answers=answers, hooks=hooks, lasts=10**6)
    return scenario, shop(NoModel(), [], **options), {"hooks": hooks}


def order(rng):
    """A table of one's own: a group that is retried, children, parallel calls, hooks that call, and a time limit."""

    @tool
    async def charge(key: str, n: int) -> int:
        await anyio.sleep(n % 3)
        return n

    @tool(repeatable=True, dependency="stock")
    async def count(n: int) -> int:
        await anyio.sleep(n % 2)
        return n

    @state(repeatable=rng.random() < 0.7)
    async def pay(run: Run, go: Go) -> Ok:
        async with anyio.create_task_group() as group:
            for n in range(3):
                group.start_soon(run.call, count, n + go.n)
        run.emit(Note(text="counted"))
        await run.memory.write("orders", run.id, await run.memory.read("orders", run.id) or run.attempt)
        with contextlib.suppress(Failure if run.log.count(Note) % 2 else ()):
            await run.call(charge, run.key, go.n)
        return Ok(n=go.n)

    async def was_paid(run: Run, failure: Failed) -> Ok | None:
        return Ok(n=1) if await run.call(count, run.attempt) % 2 else None

    async def announce(run: Run, event):
        await run.call(count, 4)

    sign, ask = State("sign"), State("ask")
    sign.on_enter(announce)
    part = Machine(
        "part",
        pay.on(Ok).when(lambda log, ok: ok.n == 1).to(sign),
        pay.on(Ok).to(done),
        pay.after(rng.choice([2, 100])).to(gave_up),
        recover(pay, retry=Retry(wait=1), verify=was_paid),
        sign.on(Answer).to(done),
        sign.after(50).to(gave_up),
        initial=pay,
    )
    three = {"over": lambda log, event: [Go(n=n) for n in range(3)], "limit": rng.choice([1, 2, 9])}
    if rng.random() < 0.5:
        fan = Each("fan", part, join=rng.choice(["all", "first", 2]), **three)
        rows = [
            fan.on(Joined).when(lambda log, joined: joined.ok).to(ask),
            fan.on(Joined).at_most(1).to(fan, again=True),
        ]
        rows += [fan.on(Joined).to(ask), fan.on(Note).stay(), fan.after(rng.choice([3, 500])).to(ask)]
    else:
        fan = Spawn("fan", part, **three)
        rows = [fan.on(Spawned).to(ask), ask.on(ChildEnded).when(is_last).to(done), ask.on(ChildEnded).stay()]
    machine = Machine(
        "order", rows, ask.on(Ok).to(done), ask.after(rng.choice([4, 900])).to(gave_up), initial=fan
    )
    options = {"hooks": [Breaker(failures=2, cooldown=2)], "limits": Limits(seconds=rng.choice([4, 600]))}
    answers = rng.sample([Note(text="hi"), answering("Answer", lambda id: Answer()), 1, 60, Ok()], 4)
    return Scenario(machine, Go(), answers=answers, lasts=10**6, **options), machine, options


def scripts(rng, scenario, count):
    """A fault of a state stands for an effect outside `run.call`, which the recording does not have."""
    clean = play(scenario, ())
    yield clean
    faults = [fault for fault in clean.candidates if fault.site.point != "state"]
    crashes = [fault for fault in faults if fault.site.point == "record"]
    for _ in range(count):
        script = [rng.choice(rng.choice([faults, crashes])) for _ in range(rng.randint(1, 4))]
        outage = type(script[0])(
            script[0].site, script[0].what, script[0].site.name != "" and rng.random() < 0.3
        )
        yield play(scenario, (outage, *script[1:]))


def check(make, seed, count=6):
    rng = random.Random(seed)
    scenario, machine, options = make(rng)
    for played in scripts(rng, scenario, count):
        evaluation = evaluate(machine, played.trial.outcome._store, **options)
        assert evaluation, f"{played.trial.script}\n{evaluation}"


@pytest.mark.parametrize("seed", [0, *slow(*range(1, 8))])
@pytest.mark.parametrize("make", [chat, order])
@pytest.mark.slow
def test_they_are_unchanged(make, seed):
    check(make, seed)
