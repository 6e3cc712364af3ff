"""Runs that unchanged code made, whatever went wrong in them, evaluate as unchanged."""

import random

import pytest

from stateward.engine import Approve, Reject, Respond, UserQueryReceived
from stateward.engine.hooks import Redact, RetryCalls
from stateward.engine.testing import Scenario, evaluate
from stateward.engine.testing.rehearsal.trial import play
from tests.support.evaluated import STEPS, NoModel, clerk, shop
from tests.support.slow import slow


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


@pytest.mark.parametrize("seed", [0, 1, *slow(*range(2, 12))])
def test_chats(seed):
    check(chat, seed)
