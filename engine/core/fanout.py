"""The decisions of an `Each`: which children it has, and when they have joined. A `Spawn` shares the first."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from stateward.engine.core.class_paths import class_path
from stateward.engine.core.codec import encode
from stateward.engine.core.errors import Failure
from stateward.engine.core.events import Event
from stateward.engine.core.joins import Child, ChildrenStarted, Joined
from stateward.engine.core.machine import Machine
from stateward.engine.core.run_state import RunState
from stateward.engine.core.states import Each, Fanout
from stateward.engine.core.table import Node
from stateward.engine.core.withdrawal import was_forbidden, was_withdrawn

MAX_LEVELS = 100
"""Of runs of machines that recurse, one inside another. A long cycle multiplies `depth`, and results nest as deep."""


class TooMany(Exception):
    """`over=` gave more events than there is room for."""


def plan(
    each: Fanout[Any], run_state: RunState, event: Event, limit: int, room: int | None = None
) -> ChildrenStarted:
    """Ask `over=` for each child's first event. It may give `room` of them, each of `limit` bytes."""
    given: object = each._over(run_state.log, event) if each._over else [event] * len(each._machines)
    if isinstance(given, Event | str) or not isinstance(given, Iterable):  # a pydantic model is iterable too
        raise TypeError(f"over= of {each.name!r} gave {type(given).__name__}. Return a list of events.")
    inputs: list[Event] = list(given if room is None else itertools.islice(given, room + 1))
    if room is not None and len(inputs) > room:
        raise TooMany
    if each._side_by_side and len(inputs) != len(each._machines):
        raise ValueError(
            f"{each.name!r} runs {len(each._machines)} machines side by side, and over= gave {len(inputs)} "
            "events. Give one for each."
        )
    if inputs and run_state.table.recurses:
        _require_room(each, run_state)
    payloads = [encode(item, limit) for item in inputs]
    return ChildrenStarted(
        inputs=tuple((i.__tag__, p, class_path(type(i))) for i, p in zip(inputs, payloads, strict=True))
    )


def _require_room(each: Fanout[Any], run_state: RunState) -> None:
    name, above = run_state.table.name, run_state.ancestors
    if each._depth and above.get(name, 0) >= each._depth:
        why = f"{name!r} is already nested to depth={each._depth}"
    elif sum(above.values()) >= MAX_LEVELS:
        why = f"no recursion may go below {MAX_LEVELS} levels of runs"
    else:
        return
    raise Failure("exhausted", f"{each.name!r} starts no child, since {why}.", code="depth")


def machine_for(node: Node, index: int) -> Machine:
    return node.machines[index if len(node.machines) > 1 else 0]


def ancestors_of_children(run_state: RunState) -> Mapping[str, int]:
    """What `RunState.ancestors` is in this run's children."""
    above, table = run_state.ancestors, run_state.table
    return {**above, table.name: above.get(table.name, 0) + 1} if table.recurses else above


def prefix(run_state: RunState) -> str:
    """The ids of this visit's children are this, then an index."""
    return f"{run_state.run}/{run_state.entry_record.seq}."


def is_decided(each: Each[Any], total: int, ended: int, done: int) -> bool:
    """Whether all the children have ended, or the number that must end "done" is reached or out of reach."""
    quorum = each._quorum
    return ended == total or (quorum is not None and (done >= quorum or done + total - ended < quorum))


def joined(each: Each[Any], run_state: RunState) -> Joined:
    """The result of a decided join. Children that it never started count as cancelled."""
    children = tuple(
        run_state.children.get(index)
        or Child(id=f"{prefix(run_state)}{index}", index=index, status="cancelled")
        for index in range(run_state.child_count or 0)
    )
    done = sum(child.status == "done" for child in children)
    wanted = sum(not was_withdrawn(child) for child in children) if each._withdrawn_by else len(children)
    wanted -= sum(map(was_forbidden, children)) if each._refusal_of else 0
    return Joined(ok=done >= (each._quorum or wanted), children=children)
