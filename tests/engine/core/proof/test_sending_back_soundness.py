"""The check against brute force, on machines with rows that count `per="target"`."""

import os
import random
from collections import Counter

import pytest

from stateward.engine import (
    DefinitionError,
    Failed,
    Group,
    Machine,
    Retry,
    State,
    at_most_once,
    followed_by,
    only_after,
    recover,
)
from tests.engine.core.proof.test_soundness import verdicts
from tests.support.every_run import Oracle
from tests.support.tables import Again, Done, Go, done, working


def random_machine(rng):
    works = [working(f"s{n}", Done | Again) for n in range(rng.randint(2, 3))]
    wait = State("wait")
    groups = [Group("group", *works[rng.randint(0, 1) : rng.randint(2, 3)])] * (rng.random() < 0.5)
    targets = [*works, *groups]

    def back(begun, may_count_per_target):
        per = rng.choice(["target"] * 4 * may_count_per_target + ["input", "input", "turn", None])
        begun = begun.at_most(rng.randint(1, 2), per=per) if per else begun
        return begun.to(rng.choice(targets), again=per == "target" or rng.random() < 0.7)

    rows = []
    for work, after in zip(works, [*works[1:], rng.choice([done, wait])], strict=True):
        events = [event for event in (Again, Done, Failed) if rng.random() < (0.7 if event is Again else 0.2)]
        rows += [back(work.on(event), True) for event in events]
        rows += [work.on(Done).to(after), work.on(Again).to(after)]
    if rng.random() < 0.4:
        rows.append(recover(works[0], retry=Retry(attempts=2, wait=1, factor=1, jitter=0), escalate=wait))
    rows += [back(rng.choice([wait.on(Go), wait.after(1)]), False), wait.after(2).to(done)]
    require = [
        only_after(wait, Done),
        at_most_once(wait),
        followed_by(wait, done),
        only_after(wait, Done, each=True),
    ]
    options = {"forever": rng.random() < 0.3, "tolerate": ["unreachable", "dead end", "shadowed"]}
    return Machine("random", rows, groups, initial=works[0], require=require, **options)


@pytest.mark.slow
def test_the_check_never_passes_what_a_walk_can_break():
    tally = Counter()
    for seed in range(int(os.environ.get("STATEWARD_MACHINES", 80))):
        try:
            machine = random_machine(random.Random(seed))
        except DefinitionError:
            continue
        for claim, is_made, is_broken in verdicts(machine, Oracle()):
            assert not (is_made and is_broken), f"seed {seed}: {claim}\n{machine.to_mermaid()}"
            tally[claim, is_made, is_broken] += 1
    print(tally)
    assert min(tally["loops", True, False], tally["loops", False, True]) >= 5
