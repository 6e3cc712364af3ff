"""The check against brute force, for machines that spawn. STATEWARD_MACHINES=5000 makes a long run.

The parent runs on the real interpreter and `Spawner`. Its children take their steps in between, in every order.
"""

import copy
import os
import random
from collections import Counter
from dataclasses import dataclass, replace

import pytest

from stateward.engine import (
    Child,
    ChildEnded,
    Choice,
    DefinitionError,
    Failed,
    Group,
    Machine,
    Spawn,
    Spawned,
    Started,
    State,
    Usage,
    at_most_once,
    followed_by,
    only_after,
)
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.joins import ChildrenChecked, SpawnedEnd
from stateward.engine.core.records import Sender
from stateward.engine.core.run_state import RunState
from stateward.engine.core.spawning import Spawner
from tests.support import every_run
from tests.support.every_run import LIMITS, Moment, Oracle, explore, hop_to, loops, watch
from tests.support.tables import Again, Done, Go, done, working

MOST_CHILDREN, MOST_MOMENTS = 3, 200


def twice(log, event):
    return [Go(), Go()]


def random_family(rng, guard):
    pay, ship, sign = working("pay"), working("ship"), State("sign")
    asks = rng.random() < 0.5
    child = Machine(
        "child",
        [sign.on(Go).to(pay), [sign.after(1).to(done)] * (rng.random() < 0.7)] * asks,
        pay.on(Done).to(done),
        pay.on(Failed).to(done),
        initial=sign if asks else pay,
    )
    launch = Spawn("launch", child, over=rng.choice([None, None, twice]))
    leaves = [State("wait"), rng.choice([State("rest"), Choice("rest")]), ship]
    rng.shuffle(leaves)
    leaves.insert(rng.randint(0, 1), launch)
    start = leaves.index(launch)
    groups = [Group("scope", *leaves[start : start + rng.randint(1, 3)])] * (rng.random() < 0.6)

    def row(source, event, target):
        begun = source.on(event) if event else source.after(1)
        begun = begun.when(guard) if rng.random() < 0.2 else begun
        begun = begun.at_most(1) if rng.random() < 0.2 else begun
        return begun.stay() if event is ChildEnded and rng.random() < 0.15 else begun.to(target)

    rows = [
        row(
            rng.choice(leaves + groups), rng.choice([Go, ChildEnded, ChildEnded]), rng.choice([*leaves, done])
        )
        for _ in range(rng.randint(1, 2))
    ]
    waits = [leaf for leaf in leaves if type(leaf) is State and leaf is not ship]
    rows += [row(rng.choice(waits), ChildEnded, rng.choice(leaves))] * (rng.random() < 0.5)
    rows += [leaf.defer(ChildEnded) for leaf in leaves if leaf.name == "wait" and rng.random() < 0.15]
    rows += [group.after(2).to(done) for group in groups if rng.random() < 0.4]
    for index, leaf in enumerate(leaves):
        later = [*leaves[index + 1 :], done]
        if isinstance(leaf, Choice):
            rows += [leaf.on(event).to(later[0]) for event in (Spawned, Done, ChildEnded, Go, Failed)]
            continue
        first = (
            Spawned if leaf is launch else Done if leaf is ship else rng.choice([Go, ChildEnded, ChildEnded])
        )
        rows += [row(leaf, first, later[0]), [leaf.on(Failed).to(rng.choice(later))] * (rng.random() < 0.8)]
        rows += [row(leaf, rng.choice([None, Again]), rng.choice(later))] * (
            first in (Go, ChildEnded) and rng.random() < 0.6
        )
    require = [only_after(pay, Go), at_most_once(pay), followed_by(pay, ship, done)]
    options = {"require": require, "tolerate": ["unreachable", "dead end", "shadowed"]}
    return Machine("parent", rows, groups, initial=leaves[0], **options), child


@dataclass(eq=False)
class Family(Moment):
    """A moment of the parent, with that of each child by its step."""

    children: tuple = ()

    @property
    def pool(self):
        return self.interpreter.run_state.spawned.pools.get("launch")

    @property
    def spawner(self):
        return Spawner(self.interpreter, ())

    @property
    def waits_for_ever(self):
        is_idle = super().waits_for_ever and not self.spawner.next_end()
        return is_idle and all(child.waits_for_ever for _, child in self.children)

    def key(self):
        ends = (len(self.pool.held), len(self.pool.deferred)) if self.pool else None
        return super().key(), ends, tuple(sorted(id(child) for _, child in self.children))

    def clone(self):
        plain = super().clone()
        plain.interpreter.run_state.spawned = copy.deepcopy(plain.interpreter.run_state.spawned)
        return Family(plain.interpreter, self.now, self.hooks_ran, self.stuck, children=self.children)

    def actions(self):
        if self.hooks_ran and self.node.kind == "spawn" and self.interpreter.has_work and not self.ended:
            return [lambda m: m.spawner.spawn(m.now)]
        offers = [lambda m: m.spawner.offer_end(m.now)] * bool(self.hooks_ran and self.spawner.next_end())
        others = list(super().actions())
        if others == [Moment.get_stuck] and (offers or self.interpreter.awaits_spawned):
            return offers
        return offers + others

    def note(self, started=(), ended=()):
        child = Child(id="", index=0, status="done")
        ends = tuple(SpawnedEnd(step=step, child=child, time=0) for step in ended)
        checked = ChildrenChecked(spawn="launch", started=started, resting=(), ended=ends, usage=Usage())
        self.interpreter.note_any_size(checked, self.now)
        self.children = tuple((step, child) for step, child in self.children if step not in ended)

    def tend(self, birth):
        """Start or cancel children, and return the hops of those that start."""
        pool, born = self.pool, []
        if pool and pool.is_left:
            self.note(ended=pool.steps())
        elif pool and pool.queued:
            born = [(step, birth.to) for step in pool.queued]
            self.note(started=tuple(pool.queued))
            self.children += tuple(born)
        self.spawner.drop_unwanted(self.now)
        return [birth] * len(born)

    def successors(self, oracle, birth):
        for action in self.actions():
            for hop in filter(None, oracle.each(lambda: self.after(action))):  # noqa: B023
                rows = {(r.detail.get("owner", r.source), r.row) for r, _ in hop.to.interpreter.unsaved}
                births = hop.to.tend(birth)
                hop.entered += [f"child/{name}" for one in births for name in one.entered]
                hop.events += [event for one in births for event in one.events if event is not Started]
                hop.rows = rows
                if not hop.to.pool or hop.to.pool.size <= MOST_CHILDREN:
                    yield hop
        for step, child in self.children:
            for theirs in child.hops:
                moment = self.clone()
                moment.children = tuple((s, theirs.to if s == step else c) for s, c in self.children)
                if theirs.to.ended:
                    moment.note(ended=[step])
                    moment.spawner.drop_unwanted(moment.now)
                hop = replace(theirs, to=moment, entered=[f"child/{name}" for name in theirs.entered])
                hop.rows = set()
                yield hop


def explore_family(machine, child, oracle):
    birth = explore(child, oracle, most=100)[0]
    interpreter = Interpreter(machine, RunState(machine._table, "run"), LIMITS, every_run._blame)
    interpreter.start(Go() if machine._table.first.kind == "choice" else Started(), 0, Sender())
    first = hop_to(Family(interpreter))
    moments, known = [first.to], {first.to.key(): first.to}
    for moment in (moment for count, moment in enumerate(moments) if count < MOST_MOMENTS):
        for hop in moment.successors(oracle, birth):
            if known.setdefault(key := hop.to.key(), hop.to) is hop.to:
                moments.append(hop.to)
            hop.to = known[key]
            moment.hops.append(hop)
    return first, moments


def verdicts(machine, child, oracle):
    """For each claim: its name, whether the check made it, and whether a walk breaks it."""
    report = machine.check(strict=True)
    rules = {fault.rule for fault in report.faults}
    first, moments = explore_family(machine, child, oracle)
    hops = [hop for moment in moments for hop in moment.hops]
    yield "loops", "endless loop" not in rules, loops(moments, lambda hop: not hop.outside)
    for_ever = (m.waits_for_ever and (m.node.takes or m.interpreter.awaits_spawned) for m in moments)
    yield "deadlines", "no deadline" not in rules, any(for_ever)
    stuck = (hop.to for hop in hops if hop.to.interpreter.run_state.aborted and hop.to.node.takes_ends)
    deadlocks = any(m.interpreter.run_state.event.source == "engine" for m in stuck)
    yield "deadlocks", "unrouted failure" not in rules, deadlocks

    taken = {row for hop in hops for row in hop.rows}
    dead = "\n".join(fault.message for fault in report.faults if fault.rule == "dead row")
    for node in machine._table.nodes.values():
        for label in (label for label, row in node.rows.items() if row.event is ChildEnded):
            yield "dead rows", f"the row {label!r} of {node.name!r}" in dead, (node.name, label) in taken

    def has_come(come, hop):
        come = come or Go in hop.events
        return "too early" if not come and "child/pay" in hop.entered else come

    def is_owed(owed, hop):
        for name in hop.entered:
            owed = name == "child/pay" or (owed and name not in ("ship", "done"))
        return owed

    owing = [moment for moment, owed in watch(first, False, is_owed) if owed]
    entries = watch(first, 0, lambda count, hop: min(count + hop.entered.count("child/pay"), 2))
    broken = [
        any(value == "too early" for _, value in watch(first, False, has_come)),
        any(count == 2 for _, count in entries),
        any(moment.ended or moment.waits_for_ever for moment in owing)
        or loops(owing, lambda hop: not {"ship", "done"} & set(hop.entered)),
    ]
    for requirement, is_broken in zip(machine._table.requirements, broken, strict=True):
        yield type(requirement).__name__, str(requirement) in report.proved, is_broken
    for name, bound in report.visits.items():
        if bound is not None and "/" not in name:
            visits = watch(first, 0, lambda n, hop: min(n + (name in hop.entered), bound + 1))  # noqa: B023
            yield "visits", True, max(count for _, count in visits) > bound


@pytest.mark.slow
def test_the_check_never_passes_what_a_parent_and_its_spawned_children_can_break():
    tally = Counter()
    for seed in range(int(os.environ.get("STATEWARD_MACHINES", 100))):
        oracle = Oracle()
        try:
            machine, child = random_family(random.Random(seed), oracle.guard)
        except DefinitionError:
            continue
        for claim, is_made, is_broken in verdicts(machine, child, oracle):
            assert not (is_made and is_broken), f"seed {seed}: {claim}\n{machine.to_mermaid()}"
            tally[claim, "proved" if is_made else "caught" if is_broken else "false alarm"] += 1
    print(*sorted(tally.items()), sep="\n")
    for claim in {claim for claim, _ in tally} - {"visits"}:
        assert min(tally[claim, "proved"], tally[claim, "caught"]) >= 2, (claim, tally)
