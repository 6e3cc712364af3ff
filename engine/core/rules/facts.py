"""What a descendant's records tell the run that keeps the ledger.

Facts do not depend on today's rules, so those that are in a journal also serve a rule that is added later.
"""

import contextlib
import json
from collections.abc import Iterable

from stateward.engine.core.class_paths import class_path
from stateward.engine.core.codec import EventRegistry
from stateward.engine.core.errors import MachineChanged
from stateward.engine.core.events import Event, Failed, NotDone
from stateward.engine.core.records import Record, adds_event
from stateward.engine.core.rules.events import CallAllowed, CallInDoubt, ChildFact, How
from stateward.engine.core.rules.ledger import Ledger
from stateward.engine.core.vocabulary import (
    AgentThought,
    Approve,
    ToolCallFailed,
    ToolCallRequested,
    ToolCallSucceeded,
)

_CALLS = (ToolCallRequested, ToolCallSucceeded, ToolCallFailed)

Decoded = tuple[ChildFact, type[Event], Event | None]


def fact_of(record: Record, place: str, registry: EventRegistry, *, of_approval: bool) -> ChildFact | None:
    """`registry` is the descendant's. With `of_approval`, its `Approve` is for one call, and is no fact of the chat."""
    if not adds_event(record):
        return None
    how: How = "noted" if record.kind == "note" else "first" if record.kind == "start" else "taken"
    try:
        kind = registry.class_of(record)
    except MachineChanged:  # no rule or guard can name a class that is not defined
        return None
    if of_approval and issubclass(kind, Approve):
        return None
    tag, path = record.type, class_path(kind)
    if issubclass(kind, Failed):
        kind = NotDone if issubclass(kind, NotDone) else Failed
        brief = json.dumps({name: record.data.get(name) for name in ("kind", "key")})
        return place, how, record.time, kind.__tag__, brief, class_path(kind), False
    is_logged = how == "noted" and (kind in _CALLS or _is_the_users(kind))
    is_needed = is_logged or kind in (CallAllowed, CallInDoubt)
    return place, how, record.time, tag, record.payload if is_needed else None, path, is_logged


def already_logged(fact: ChildFact) -> ChildFact:
    """For an event that a shared log has brought along. Only what a ledger reads is kept."""
    place, how, time, tag, payload, path, is_logged = fact
    if not is_logged:
        return fact
    if path == class_path(ToolCallSucceeded):
        payload = json.dumps({**json.loads(payload or ""), "result": None})
    elif all(path != class_path(kind) for kind in _CALLS):
        payload = None
    return place, how, time, tag, payload, path, False


def decoded(facts: Iterable[ChildFact], registry: EventRegistry, run: str) -> list[Decoded]:
    """Each fact with its class and its event. One that today's classes cannot read keeps what is known of it."""
    found: list[Decoded] = []
    for fact in facts:
        _, _, _, tag, payload, path, _ = fact
        with contextlib.suppress(MachineChanged):
            found.append((fact, kind := registry.find_or_replace(run, tag, path), None))
            if payload is not None:
                found[-1] = (fact, kind, registry.decode(run, tag, payload, path))
    return found


def enter(ledger: Ledger, facts: Iterable[Decoded]) -> None:
    for (place, how, *_), kind, event in facts:
        ledger.take(place, how, kind, event)


def for_the_log(facts: Iterable[Decoded]) -> list[tuple[float, Event]]:
    return [(fact[2], event) for fact, _, event in facts if fact[6] and event is not None]


def _is_the_users(kind: type[Event]) -> bool:
    """A child's queries, answers and the like are left out, since they would join its parent's conversation."""
    bases = (base for base in kind.__mro__ if issubclass(base, Event) and base not in (Event, AgentThought))
    return not any(base.__module__.startswith("stateward.") for base in bases)
