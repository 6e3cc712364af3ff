"""Keeping an outcome's `pending` as it was when `run` or `send` returned, whoever answers those runs afterwards.

A small family is listed at once. To list a large one would make each answer cost as much as all the waiting children,
so that is put off until `pending` is used, and any child that has moved on by then is rewound from its journal.
"""

import functools
import itertools

from stateward.engine.journal.store import Head, Query
from stateward.engine.runtime.heads import make_head
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.runtime.services import Services

MAX_READ_AHEAD = 20
"""The most descendants that are listed at once."""


def pin(services: Services, outcome: Outcome) -> None:
    """Fix what `outcome.pending` will say. It reads the store."""
    family, awaited = [outcome], 0
    for run in family:
        if awaited + abs(run._head.awaits) > MAX_READ_AHEAD:
            run._list_later(functools.partial(_children_at, services, max(services.now(), run.updated)))
        else:
            awaited += abs(run._head.awaits)
            family += run._unfinished


def _children_at(services: Services, time: float, parent: Outcome) -> list[Head]:
    """The heads that the children which this parent waited for had at that time."""
    from stateward.engine.journal.children import awaited_children, spawned_children

    awaited = {*awaited_children(parent.records), *spawned_children(parent.records)}
    heads = (head for head in services.store.heads(Query(parent=parent.id)) if head.id in awaited)
    return [head if head.updated <= time else _rewound(services, head, time) for head in heads]


def _rewound(services: Services, head: Head, time: float) -> Head:
    first, *later = services.store.read(head.id, 0, head.seq)
    records = [first, *itertools.takewhile(lambda record: record.time <= time, later)]
    interpreter = services.definitions.new_interpreter(services.definitions.machine_of(head), head.id)
    for record in records:
        interpreter.replay(record)
    interpreter.resume()
    run_state = interpreter.run_state
    waits = interpreter.awaits_external and not (interpreter.has_work and run_state.node.kind == "working")
    status = run_state.ended or ("waiting" if waits else "running")
    return make_head(interpreter, head.root, head.parent, status, "settled", None, records[-1].time)
