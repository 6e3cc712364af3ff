"""Every run of a small machine, found by trying every choice on the real `Interpreter`.

It shares no code with the proof.
"""

import copy
import math
from dataclasses import dataclass, field

from stateward.engine import EventRefused, Failed, Joined, Limits, Started, Timeout
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.passes import Passes
from stateward.engine.core.records import Sender
from stateward.engine.core.run_state import RunState
from tests.support.tables import Again, Done, Go

EVENTS = (Go(), Again(), Done())
FAILURES = tuple(Failed(kind=kind) for kind in ("transient", "unknown"))
LIMITS = Limits(steps=10**9, queue=1)
SCHEDULES, PERIOD = ("* * * * * *", "*/2 * * * * *", "1/2 * * * * *"), 2
"""Cron expressions for the machines, and the seconds after which all of them repeat."""


class Oracle:
    """Answers for guards. Each time that it is asked something new, the other answers are left to try."""

    def __init__(self):
        self.script, self.given, self.untried = [], [], []

    def guard(self, log, event):
        if len(self.given) == len(self.script):
            self.untried += [[*self.script, False], [*self.script, None]]
            self.script = [*self.script, True]
        self.given.append(answer := self.script[len(self.given)])
        if answer is None:
            raise RuntimeError
        return answer

    def each(self, attempt):
        self.untried = [[]]
        while self.untried:
            self.script, self.given = self.untried.pop(), []
            yield attempt()


@dataclass
class Hop:
    to: "Moment"
    outside: bool
    events: list
    entered: list
    """The names of the groups and the state that it entered."""
    rested: bool
    unrouted: bool
    """Whether no row took the input of a choice."""


@dataclass(eq=False)
class Moment:
    interpreter: Interpreter
    now: float = 0
    hooks_ran: bool = False
    stuck: bool = False
    hops: list = field(default_factory=list)
    ticks_for_ever: bool = False
    """Whether schedules can go on firing here without the run ever moving."""

    @property
    def node(self):
        return self.interpreter.run_state.node

    @property
    def ended(self):
        return self.interpreter.run_state.ended

    @property
    def waits_for_ever(self):
        return self.ticks_for_ever or (
            self.hooks_ran
            and not (self.ended or self.interpreter.has_work)
            and self.interpreter.deadline is None
        )

    def key(self):
        p = self.interpreter.run_state
        has_schedules = any(
            label.startswith("at ") for node in p.table.nodes.values() for label in node.timers
        )
        return (
            p.state, p.ended, p.activity_done, self.hooks_ran, self.stuck,
            not self.hooks_ran and self.has_hooks(),
            frozenset((scope, *item) for scope, counts in p.counts.items() for item in counts.items()),
            frozenset((timer, round(at - self.now, 3)) for timer, at in p.timers.items()),
            self.now % PERIOD if has_schedules else None,
            frozenset(p.history.items()),
            frozenset((name, min(w.attempt, 3)) for name, w in p.work.items() if w.attempt > 1 and w.turn == p.turn),
            frozenset((name, min(w.tries, 3)) for name, w in p.work.items() if w.tries > 1 and w.turn == p.turn),
            frozenset(name for name, w in p.work.items() if name == "s0" and w.turn == p.turn),
            frozenset((name, *kind_of(w.input)) for name, w in p.work.items() if p.table.nodes[name].kind == "choice"),
            tuple(type(event) for event, _ in p.deferred.values()),
        )  # fmt: skip

    def has_hooks(self):
        exits, enters = self.interpreter.hooks_due
        return any(node.on_exit for node in exits) or any(node.on_enter for node in enters)

    def clone(self):
        interpreter = copy.copy(self.interpreter)
        p = interpreter.run_state = copy.copy(interpreter.run_state)
        p.work = {name: copy.copy(work) for name, work in p.work.items()}
        p.passes = Passes(None)  # they decide keys, and never which row is taken
        p.counts = {scope: dict(counts) for scope, counts in p.counts.items()}
        p.timers, p.history, p.deferred, p.path, interpreter.unsaved = (
            dict(p.timers),
            dict(p.history),
            dict(p.deferred),
            None,
            [],
        )
        return Moment(interpreter, self.now, self.hooks_ran, self.stuck)

    def actions(self):
        """What the runtime's driver may do next."""
        if self.ended:
            return
        if not self.hooks_ran:
            yield lambda m: m.enter(None)
            if self.has_hooks():
                yield lambda m: m.enter(Failed(kind="transient", source="hook"))
            return
        if self.node.kind == "choice":
            yield lambda m: m.interpreter.choose(m.now)
            return
        if self.interpreter.has_work:
            results = (Joined(ok=True, children=()),) if self.node.kind == "each" else EVENTS
            for result in (*results, *FAILURES):
                yield lambda m, result=result: m.interpreter.complete_activity(result, m.now)
        elif self.waits_for_ever and not self.node.takes:
            yield Moment.get_stuck
            return
        for event in EVENTS:
            yield lambda m, event=event: m.interpreter.dispatch_external(event, "{}", m.now, Sender())
        if self.interpreter.deadline is not None:
            yield Moment.fire

    def enter(self, failure):
        visit, self.hooks_ran = self.interpreter.run_state.entry_record, True
        if failure:
            self.interpreter.fail(failure, self.now)
        if self.interpreter.run_state.entry_record is visit:
            self.interpreter.dispatch_deferred(self.now)

    def fire(self):
        self.now = self.interpreter.deadline
        self.interpreter.fire_timer(self.now)

    def get_stuck(self):
        (self.interpreter.abort if self.stuck else self.interpreter.fail)(
            Failed(kind="bug", source="engine"), self.now
        )
        self.stuck = True

    def after(self, action):
        moment = self.clone()
        try:
            action(moment)
        except EventRefused:
            return None
        return hop_to(moment)


def kind_of(event):
    return type(event), getattr(event, "kind", None), min(getattr(event, "attempt", 0), 3)


def is_news(record):
    return record.kind in ("start", "move", "stay") and "chosen" not in record.detail


def hop_to(moment):
    written = moment.interpreter.unsaved
    moves = [record for record, _ in written if record.target]
    if moves:
        moment.hooks_ran = moment.stuck = False
    return Hop(
        moment,
        outside=any(record.origin == "outside" for record, _ in written),
        events=[type(event) for record, event in written if is_news(record)],
        entered=[name for record in moves for name in record.detail.get("enters", [record.target])],
        unrouted=any(
            getattr(event, "code", None) == "no_row" and "chosen" not in r.detail for r, event in written
        ),
        rested=any("rested" in record.detail for record in moves),
    )


def explore(machine, oracle, most):
    """The first hop, every moment that a run can reach, and whether that is all of them."""
    interpreter = Interpreter(machine, RunState(machine._table, "run"), LIMITS, _blame)
    accepted = machine._table.first.accepts if machine._table.first.kind == "choice" else ()
    opening = [
        event for event in (*EVENTS, FAILURES[0], Timeout(state="", timer="")) if isinstance(event, accepted)
    ]
    interpreter.start(opening[0] if opening else Started(), 0, Sender())
    first = hop_to(Moment(interpreter))
    moments, known = [first.to], {first.to.key(): first.to}
    for count, moment in enumerate(moments):
        if count == most:
            break
        for action in moment.actions():
            for hop in filter(None, oracle.each(lambda: moment.after(action))):  # noqa: B023
                if known.setdefault(key := hop.to.key(), hop.to) is hop.to:
                    moments.append(hop.to)
                hop.to = known[key]
                moment.hops.append(hop)
    _mark_endless_ticking(moments)
    return first, moments, len(moments) <= most


def _mark_endless_ticking(moments):
    def ticks(moment):
        return {hop.to for hop in moment.hops if not (hop.outside or hop.entered)}

    idle = {
        m
        for m in moments
        if m.hooks_ran and not m.interpreter.has_work and m.interpreter.deadline is not None
    }
    while leaving := {moment for moment in idle if not ticks(moment) & idle}:
        idle -= leaving
    for moment in idle:
        moment.ticks_for_ever = True


def watch(first, start, step):
    """Every (moment, value) that a watcher reaches, whose value after a hop is `step(value, hop)`."""
    seen = [(first.to, step(start, first))]
    known = set(seen)
    for moment, value in seen:
        for hop in moment.hops:
            if (pair := (hop.to, step(value, hop))) not in known:
                known.add(pair)
                seen.append(pair)
    return seen


def loops(moments, allowed):
    """Whether some walk from these moments, by allowed hops, enters states for ever."""
    longest = dict.fromkeys(moments, 0)
    pending = set(moments)
    while pending:
        moment = pending.pop()
        for hop in filter(allowed, moment.hops):
            if (length := longest[moment] + bool(hop.entered)) > longest.get(hop.to, -math.inf):
                longest[hop.to] = length
                pending.add(hop.to)
                if length > len(longest):
                    return True
    return False


def _blame(error, source, name):
    return Failed(kind="bug", source=source, name=name)
