"""A guard's log gives the same answers from a snapshot's pages as from plain logs, and decodes only what it reads."""

import copy
import json
import random
from datetime import timedelta

import pytest

from stateward.engine import Event, Final, Log, Machine, State
from stateward.engine.core import codec, pages
from stateward.engine.core.packed_log import PackedLog
from stateward.engine.core.rules import event_list
from stateward.engine.core.rules.guard_log import GuardLog
from stateward.engine.core.shared_log import StackedLog


class Paid(Event):
    n: int


class PaidLate(Paid, time="at"):
    at: float


class Shipped(Event):
    n: int


_waiting = State("waiting")
_rows = [_waiting.on(kind).to(Final(kind.__name__)) for kind in (PaidLate, Paid, Shipped)]
REGISTRY = Machine("orders", _rows, initial=_waiting)._table.registry


def log_of(events, snapshots=()):
    """It is saved and loaded again after each of those numbers of events."""
    log = Log("r")
    for seq, event in enumerate(events, 1):
        log._add(seq, float(seq), event)
        if seq in snapshots:
            data, now = json.loads(json.dumps(PackedLog.of(log, REGISTRY).to_data())), log.now
            log = Log("r")
            log._restore(seq, now, (), {})
            log._set_prefix(PackedLog.from_data(data, REGISTRY, "r"))
    return log


def any_question(chance):
    kind, i, j = chance.choice([Event, Paid, PaidLate, Shipped]), *chance.choices(range(-12, 12), k=2)
    step, window = chance.choice([1, 1, -1, 2, -3]), timedelta(seconds=chance.uniform(1, 45))
    return chance.choice(
        [
            lambda log: log.last(kind),
            lambda log: log.count(kind),
            lambda log: log.count(kind, within=window),
            lambda log: log.all(kind, last=abs(i)),
            lambda log: len(log.all(kind)),
            lambda log: log.all(kind)[i],
            lambda log: log.all(kind)[i:j:step],
            lambda log: log.all(kind)[i::step],
            lambda log: [*zip(range(abs(i)), log.all(kind), strict=False)],
            lambda log: [*reversed(log.all(kind))],
            lambda log: log.all(kind) + log.all(Shipped) + [1],
            lambda log: copy.deepcopy(log.all(kind)),
            lambda log: copy.copy(log.all(kind)),
            lambda log: ((found := log.all(kind)).pop(), len(found), [*found], found[-1]),
        ]
    )


def answer(question, log):
    try:
        return question(log)
    except LookupError as error:
        return type(error)


@pytest.mark.parametrize("seed", range(60))
def test_any_question_has_the_answer_that_plain_logs_give(seed, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_EVENTS", 3)
    monkeypatch.setattr(event_list, "NEAR", 5)
    chance = random.Random(seed)
    events = [
        chance.choice([Paid(n=n), Shipped(n=n), PaidLate(n=n, at=chance.uniform(0, 50))])
        for n in range(chance.randrange(1, 50))
    ]
    upper = log_of([Paid(n=-1), Shipped(n=-2)][: seed % 3])
    upper._latest_time = upper.now or 40.0
    plain = StackedLog(log_of(events), upper, has_siblings=False)
    snapshots = chance.choices(range(1, len(events) + 1), k=2)
    loaded = log_of(events, snapshots)
    for _ in range(30):
        question = any_question(chance)
        if chance.random() < 0.3:
            loaded = log_of(events, snapshots)
        guards = GuardLog((loaded, upper), upper.now)
        assert answer(question, guards) == answer(question, plain)
        assert guards.was_read


def test_a_list_that_a_guard_keeps_does_not_gain_later_events():
    log = log_of([Paid(n=1), Paid(n=2)], snapshots=[1])
    kept = GuardLog((log,), 0).all(Paid)
    log._add(3, 3.0, Paid(n=3))
    assert (log.count(Paid), len(log.all(Paid))) == (3, 3)
    assert [event.n for event in reversed(kept)] == [2, 1]
    assert kept == [Paid(n=1), Paid(n=2)]


@pytest.mark.parametrize(
    ("question", "events"),
    [
        (lambda log: log.count(Paid) == 500, 0),
        (lambda log: log.count(Paid, within=9) == 10, 0),
        (lambda log: len(log.all(Paid)) == 500, 0),
        (lambda log: log.last(Paid).n == 499, 1),
        (lambda log: log.all(Paid)[-1].n == 499, 1),
        (lambda log: len(log.all(Paid, last=3)) == 3, 3),
        (lambda log: any(event.n == 1 for event in log.all(Paid)), 2),
        (lambda log: any(event.n == 498 for event in reversed(log.all(Paid))), 2),
        (lambda log: [*log.all(Paid)] == [*log.all(Paid)], 500),
    ],
)
def test_a_question_decodes_only_the_events_that_it_reads(question, events, monkeypatch):
    log = GuardLog((log_of([Paid(n=n) for n in range(500)], snapshots=[500]),), 500)
    parse, decoded = codec.parse, []
    monkeypatch.setattr(codec, "parse", lambda kind, text: decoded.append(kind) or parse(kind, text))
    assert question(log)
    assert len(decoded) == events
