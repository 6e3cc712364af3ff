"""The check against brute force, for machines that contain themselves. STATEWARD_MACHINES=2000 makes a long run.

Every run of each machine is found on the real interpreter. A tree of runs is then judged from its leaves up: a visit
to an `Each` does the worst that its children can do, at the depth that they have left.
"""

import functools
import os
import random
from collections import Counter

import pytest

from stateward.engine import (
    DefinitionError,
    Each,
    Failed,
    Joined,
    Machine,
    State,
    at_most_once,
    followed_by,
    only_after,
)
from tests.support.every_run import Oracle, explore, loops, watch
from tests.support.tables import Again, Done, Go, done, working


def twice(log, event):
    return [Go(), Go()]


def random_family(rng, guard):
    """One or two machines that share some states, and run themselves or each other."""
    shared, machines = [working("pay"), working("ship") if rng.random() < 0.5 else State("ship")], []
    size = rng.randint(1, 2)

    def row(source, event, target):
        begun = source.on(event) if event else source.after(1)
        begun = begun.when(guard) if rng.random() < 0.15 else begun
        return (begun.at_most(1) if rng.random() < 0.15 else begun).to(target)

    for number in range(size):
        runs, depth = rng.choice([number + 1, number + 1, number]) % size, rng.choice([1, 2, 2, None])
        each = Each(
            "each", lambda runs=runs: machines[runs], over=rng.choice([None, None, twice]), depth=depth
        )
        leaves = [State("wait"), each, *rng.sample(shared, 2 if number == size - 1 else rng.randint(0, 2))]
        rng.shuffle(leaves)
        rows = [row(rng.choice(leaves), rng.choice([Go, Again, Failed]), rng.choice([*leaves, done]))]
        for index, leaf in enumerate(leaves):
            later = [*leaves[index + 1 :], done]
            events = (Joined, Failed) if leaf is each else (Done, Failed) if leaf._activity else (Go, None)
            rows.append(row(leaf, events[0], rng.choice(later[:2])))
            rows += [row(leaf, events[1], rng.choice(later))] * (rng.random() < 0.8)
        require = [
            only_after(shared[0], Go),
            only_after(shared[0], Go, each=True),
            at_most_once(shared[0]),
            followed_by(*shared, done),
        ]
        options = {"require": require * (number == 0), "tolerate": ["unreachable", "dead end", "shadowed"]}
        machines.append(Machine(f"m{number}", rows, initial=leaves[0], **options))
    return machines


class Trees:
    """The worst that a run can do with its descendants. `above` has the machines of the runs above it."""

    def __init__(self, oracle):
        self.first = functools.cache(lambda machine: explore(machine, oracle, most=150)[0])

    def below(self, judge, machine, above):
        """How many children its `Each` starts, and what `judge` says of one."""
        node = machine._table.nodes["each"]
        assert len(above) < 10, "the recursion does not end"
        if above.count(machine) >= (node.state._depth or 10):
            return 0, 0
        return 2 if node.state._over else 1, judge(node.machines[0], (*above, machine))

    def entries(self, machine, above=()):
        width, theirs = self.below(self.entries, machine, above)

        def count(entries, hop):
            return min(2, entries + hop.entered.count("pay") + hop.entered.count("each") * width * theirs)

        return max(entries for _, entries in watch(self.first(machine), 0, count))

    def is_too_early(self, machine, above=()):
        _, theirs = self.below(self.is_too_early, machine, above)

        def has_come(come, hop):
            come = come or Go in hop.events
            return come or (
                "too early" if "pay" in hop.entered or (theirs and "each" in hop.entered) else False
            )

        return any(value == "too early" for _, value in watch(self.first(machine), False, has_come))

    def unpaid(self, machine, above=()):
        """The entries that have no fresh event."""
        width, theirs = self.below(self.unpaid, machine, above)

        def spend(value, hop):
            fresh, debt = value[0] or Go in hop.events, value[1]
            cost = hop.entered.count("pay") + hop.entered.count("each") * width * theirs
            return (False, min(2, debt + cost - fresh)) if cost else (fresh, debt)

        return max(debt for _, (_, debt) in watch(self.first(machine), (False, 0), spend))

    def is_left_owing(self, machine, above=()):
        _, theirs = self.below(self.is_left_owing, machine, above)

        def is_owed(owed, hop):
            for name in hop.entered:
                owed = (
                    name == "pay"
                    or bool(theirs and name == "each")
                    or (owed and name not in ("ship", "done"))
                )
            return owed

        owing = [moment for moment, owed in watch(self.first(machine), False, is_owed) if owed]
        return any(moment.ended or moment.waits_for_ever for moment in owing) or loops(
            owing, lambda hop: not {"ship", "done"} & set(hop.entered)
        )


@pytest.mark.slow
def test_the_check_never_passes_what_a_tree_of_runs_can_break():
    tally = Counter()
    for seed in range(int(os.environ.get("STATEWARD_MACHINES", 150))):
        oracle = Oracle()
        try:
            machine = random_family(random.Random(seed), oracle.guard)[0]
            report = machine.check()
        except DefinitionError:
            continue
        trees = Trees(oracle)
        judges = {
            "only after": trees.is_too_early,
            "only after each": trees.unpaid,
            "at most once": lambda machine, trees=trees: trees.entries(machine) > 1,
            "followed by": trees.is_left_owing,
        }
        for requirement, (claim, judge) in zip(machine._table.requirements, judges.items(), strict=True):
            is_made, is_broken = str(requirement) in report.proved, judge(machine)
            assert not (is_made and is_broken), f"seed {seed}: {claim}\n{machine.to_mermaid()}"
            tally[claim, "proved" if is_made else "caught" if is_broken else "false alarm"] += 1
    print(*sorted(tally.items()), sep="\n")
    for claim in judges:
        assert min(tally[claim, "proved"], tally[claim, "caught"]) >= 5, (claim, tally)
        assert tally[claim, "false alarm"] < tally[claim, "proved"], (claim, tally)
