"""Telling the engine's own events from a user's that have the same tag, such as `Resumed` or `Cancelled`.

A record of either says which it is, in `detail["class"]`. The first release did not write that, so a record
without it is judged by its fields and by where it came from.
"""

import functools
import json

from stateward.engine.core.events import Cancelled, Event, Failed, Forked, Resumed, Timeout, subclasses
from stateward.engine.core.records import Record
from stateward.engine.core.verdicts import Verdict

PACKAGE = "stateward.engine."


def is_builtin(kind: type[Event]) -> bool:
    return kind.__module__.startswith(PACKAGE)


@functools.lru_cache(maxsize=1_000)
def builtin_tagged(tag: str) -> type[Event] | None:
    """The built-in event with this tag. Importing `stateward.engine` defines them all, so it can be cached."""
    return next((kind for kind in subclasses(Event) if kind.__tag__ == tag and is_builtin(kind)), None)


def holds(record: Record, kind: type[Event]) -> bool:
    """Whether a record's event is exactly this built-in one. Use it in place of comparing tags."""
    if record.type != kind.__tag__:
        return False
    if (path := record.detail.get("class")) is not None:
        return bool(path.startswith(PACKAGE))
    return _engine_could_write(record, kind) and has_fields_of(record.payload, kind)


def is_verdict(record: Record) -> bool:
    """Whether a record's event is a `Verdict`. A subclass has another tag, but all the same fields."""
    if '"stopped"' not in record.payload:  # most records need not be parsed
        return False
    return isinstance(data := record.data, dict) and data.keys() >= Verdict.model_fields.keys()


def has_fields_of(payload: str, kind: type[Event]) -> bool:
    """Whether the class could have written the payload. Fields with defaults may have been added since."""
    fields, written = kind.model_fields, json.loads(payload).keys()
    required = {name for name, field in fields.items() if field.is_required()}
    if issubclass(kind, Failed):
        required.add("traceback")
    if kind is Verdict:  # a user's class of that name may well have just `ok` and `feedback`
        required |= {"stopped", "best"}
    return bool(required <= written <= fields.keys())


def _engine_could_write(record: Record, kind: type[Event]) -> bool:
    if kind is Cancelled:
        return record.kind == "end"
    if kind is Resumed or kind is Forked:
        return record.kind == "note"
    if record.kind == "start":  # an `Each` gives its children the event that entered it
        return True
    if kind is Timeout:
        return record.origin == "engine"
    return record.origin != "outside" or not kind.__internal__
