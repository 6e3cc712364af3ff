"""The check against brute force. STATEWARD_MACHINES=20000 makes a long run of it."""

import os
import random
from collections import Counter

import pytest

from stateward.engine import (
    Choice,
    DefinitionError,
    Event,
    Failed,
    Group,
    Machine,
    Retry,
    State,
    Timeout,
    anywhere,
    at_most_once,
    followed_by,
    only_after,
    recover,
)
from tests.support.every_run import SCHEDULES, Oracle, explore, loops, watch
from tests.support.tables import Again, Done, Go, done, working

ONCE_UNSOUND = (1184, 6141, 7088, 7310)
"""Seeds in which `Retry.allows` starts its count afresh, because the state has finished and is entered again."""
CIRCLE_OF_CHOICES = 1085
"""A seed in which, with `routing`, a run can never leave a choice that leads to itself."""


def random_machine(rng, guard, schedules=False, routing=False):
    """With `routing`, it also has choices, rows of `anywhere` and `otherwise=`."""
    results = [Done, Done, Done | Again, Event]
    leaves = [
        working(f"s{n}", rng.choice(results)) if rng.random() < 0.5 else State(f"s{n}")
        for n in range(rng.randint(2, 4))
    ]
    if routing:
        leaves = [Choice(s.name) if rng.random() < (0.5 if n else 0.1) else s for n, s in enumerate(leaves)]
    groups = []
    if rng.random() < 0.5:
        groups.append(Group("inner", *leaves[-rng.randint(1, 2) :]))
        if len(leaves) > 2 and rng.random() < 0.4:
            groups.append(Group("outer", leaves[-3], groups[0]))
    states = leaves + groups
    targets = [*states, done, *(group.history(deep=rng.random() < 0.5) for group in groups)]

    def timer(source, seconds):
        return source.at(rng.choice(SCHEDULES)) if schedules and rng.random() < 0.7 else source.after(seconds)

    def row(source, event, target):
        is_choice = isinstance(source, Choice)
        if is_choice or source is anywhere:
            event = event or Timeout
        begun = source.on(event) if event else timer(source, rng.choice([0, 1, 1, 2, 3]))
        if rng.random() < 0.2:
            begun = begun.when(guard)
        if rng.random() < 0.45:
            times, per = (
                rng.randint(1, 2),
                rng.choice(["run", "turn", "input"][: 2 if source is anywhere else 3]),
            )
            otherwise = rng.choice(targets) if routing and rng.random() < 0.3 else None
            begun = begun.at_most(times, per=per, otherwise=otherwise)
        return (
            begun.stay()
            if rng.random() < 0.08 and not is_choice
            else begun.to(target, again=rng.random() < 0.3)
        )

    rows = [
        row(
            anywhere if routing and rng.random() < 0.25 else rng.choice(states),
            rng.choice([Go, Again, Done, Failed, None, None, Timeout, Event]),
            rng.choice(targets),
        )
        for _ in range(rng.randint(1, 5))
    ]
    for leaf, after in zip(leaves, [*leaves[1:], done], strict=True):
        if isinstance(leaf, Choice):
            events = [event for event in (Go, Done, Again, Failed, Timeout) if rng.random() < 0.8]
            rows += [
                leaf.on(e).to(after) if rng.random() < 0.7 else row(leaf, e, rng.choice(targets))
                for e in events
            ]
            continue
        for event in (Done, Again, Failed) if leaf._activity else (Go, None):
            if event is Done or rng.random() < 0.7:
                plain = (leaf.on(event) if event else timer(leaf, rng.randint(1, 3))).to(after)
                rows.append(plain if rng.random() < 0.8 else row(leaf, event, after))
    if leaves[0]._activity and rng.random() < 0.4:
        retry = Retry(attempts=2, wait=1, factor=1, jitter=0)
        by_hand = leaves[0].on(Failed).when(retry.allows).to(leaves[0], again=True)
        verify = rng.choice([None, lambda run, failure: None])
        rows.insert(
            0, rng.choice([by_hand, recover(leaves[0], retry=retry, verify=verify, escalate=leaves[1])])
        )
    if rng.random() < 0.15:
        rows.append(rng.choice([*states, *[anywhere] * routing]).defer(Go))
    for state in states:
        if rng.random() < 0.15:
            rng.choice([state.on_enter, state.on_exit])(lambda run, event: None)
    require = [
        only_after(rng.choice(states), rng.choice([Go, Done])),
        at_most_once(rng.choice(states)),
        followed_by(*rng.sample([*states, done], 2)),
        only_after(rng.choice(states), rng.choice([Go, Done]), each=True),
    ]
    options = {"forever": rng.random() < 0.15, "tolerate": ["unreachable", "dead end", "shadowed"]}
    return Machine("random", rows, groups, initial=leaves[0], require=require, **options)


def broken_requirements(machine, first):
    before, once, followed, each = machine._table.requirements

    def has_come(come, hop):
        come = come or before.event in hop.events
        return "too early" if not come and before.state.name in hop.entered else come

    def is_fresh(fresh, hop):
        if fresh == "stale" or each.state.name not in hop.entered:
            return fresh or each.event in hop.events
        return False if fresh or each.event in hop.events else "stale"

    def is_owed(owed, hop):
        for name in hop.entered:
            owed = name == followed.state.name or (owed and name != followed.others[0].name)
        return owed

    owing = [moment for moment, owed in watch(first, False, is_owed) if owed]
    entries = watch(first, 0, lambda count, hop: min(count + (once.state.name in hop.entered), 2))
    return {
        before: any(value == "too early" for _, value in watch(first, False, has_come)),
        each: any(value == "stale" for _, value in watch(first, False, is_fresh)),
        once: any(count == 2 for _, count in entries),
        followed: any(moment.ended or moment.waits_for_ever for moment in owing)
        or loops(owing, lambda hop: followed.others[0].name not in hop.entered),
    }


def can_all_finish(moments):
    able = {moment for moment in moments if moment.node.kind == "final"}
    while more := {m for m in moments if m not in able and any(hop.to in able for hop in m.hops)}:
        able |= more
    return all(moment in able or moment.ended or moment.node.kind == "choice" for moment in moments)


def most_visits(first, name, limit, per_turn):
    def count(visits, hop):
        visits = 0 if per_turn and (hop.outside or hop.rested) else visits
        return min(visits + (name in hop.entered), limit + 1)

    return max(visits for _, visits in watch(first, 0, count))


def takes_strays(machine):
    """Whether a row for a working state's results also takes other events. The check leaves those out of choices."""
    return any(
        edge.row.event is Event for node in machine._table.leaves if node.returns for edge in node.edges
    )


def verdicts(machine, oracle):
    """For each claim: its name, whether the check made it, and whether a walk breaks it."""
    report = machine.check(strict=True)
    rules = {fault.rule for fault in report.faults}
    first, moments, is_whole = explore(machine, oracle, most=150)
    yield "loops", "endless loop" not in rules, loops(moments, lambda hop: not (hop.outside or hop.rested))
    ends = (hop.to for moment in moments if moment.node.kind == "working" for hop in moment.hops)
    yield "failures", "unrouted failure" not in rules, any(m.ended and m.node.kind == "working" for m in ends)
    if any(node.kind == "choice" for node in machine._table.leaves) and not takes_strays(machine):
        yield "choices", "unrouted input" not in rules, any(hop.unrouted for m in moments for hop in m.hops)
    if not machine._table.keep:
        yield "deadlines", "no deadline" not in rules, any(m.waits_for_ever and m.node.takes for m in moments)
        if is_whole:
            yield "finishing", "no way to finish" not in rules, not can_all_finish(moments)
    for requirement, is_broken in broken_requirements(machine, first).items():
        claim = type(requirement).__name__ + " each" * getattr(requirement, "each", False)
        yield claim, str(requirement) in report.proved, is_broken
    for per_turn, bounds in ((False, report.visits), (True, report.visits_per_turn)):
        for name, bound in bounds.items():
            if bound is not None:
                yield "visits", True, most_visits(first, name, bound, per_turn) > bound


@pytest.mark.parametrize("variety", ["after", "at", "routing"])
@pytest.mark.slow
def test_the_check_never_passes_what_a_walk_can_break(variety):
    routing = variety == "routing"
    tally, machines = Counter(), int(os.environ.get("STATEWARD_MACHINES", 150 if routing else 250))
    for seed in dict.fromkeys((*range(machines), *ONCE_UNSOUND, CIRCLE_OF_CHOICES)):
        oracle = Oracle()
        try:
            machine = random_machine(random.Random(seed), oracle.guard, variety == "at", routing)
        except DefinitionError:
            continue
        for claim, is_made, is_broken in verdicts(machine, oracle):
            assert not (is_made and is_broken), f"seed {seed}: {claim}\n{machine.to_mermaid()}"
            tally[claim, "proved" if is_made else "caught" if is_broken else "false alarm"] += 1
    print(*sorted(tally.items()), sep="\n")
    for claim in {claim for claim, _ in tally} - {"visits"}:
        assert min(tally[claim, "proved"], tally[claim, "caught"]) >= 5, (claim, tally)
        # Few of the machines with `routing` meet their requirements.
        right = tally[claim, "proved"] + tally[claim, "caught"] * routing
        assert tally[claim, "false alarm"] < right, (claim, tally)
