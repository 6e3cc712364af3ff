"""What can be told of a tool's `approval=` without a call, for the check, the diagram and `diff`."""

import inspect
from types import ModuleType
from typing import Any

from stateward.diagrams.graph import ASKED
from stateward.engine.core.approvers import Approver, steps_of
from stateward.engine.core.credentials import SENSITIVE
from stateward.engine.core.introspect import bound_values, dotted_names, globals_read, label_of, underlying


def is_enforced(approval: object) -> bool:
    """Whether every call needs it. Otherwise it is asked for when a model calls, and `run.call` may skip it."""
    return not callable(approval) and bool(steps_of(approval))


def names_approvers(approval: object) -> bool:
    """Whether it has an `Approver`, or is a function whose own code reads one or the class."""
    if not callable(approval):
        return is_enforced(approval)
    return any(value is Approver or _approvers_in(value) for value in _values_read(approval).values())


def approvers_read(function: object) -> dict[str, tuple[Approver, ...]]:
    """By variable: the approvers that a function's own code reads. It may make others, or get them from elsewhere."""
    return {name: found for name, value in _values_read(function).items() if (found := _approvers_in(value))}


def in_words(approval: object, *, stored: bool = True) -> str:
    """Words that are `stored` in a graph leave out a lambda that has text in it, which may be a credential."""
    if is_enforced(approval):
        return f"only with the approval of {', then '.join(map(_shown, steps_of(approval) or ()))}"
    if not callable(approval):
        return f"{ASKED}anybody's approval"
    label = label_of(approval)
    if stored and ("'" in label or '"' in label):
        label = "its lambda" if names_approvers(approval) else "its lambda says so"
    if not names_approvers(approval):
        return f"{ASKED}approval if {label}"
    read = dict.fromkeys(_shown(step) for steps in approvers_read(approval).values() for step in steps)
    among = f", from among {' and '.join(read)}" if read else ""
    return f"{ASKED}the approvers given by {label}{among}"


def as_data(step: Approver) -> dict[str, Any]:
    return _without_credentials(step).model_dump(mode="json") | {"words": _shown(step)}


def _shown(step: Approver) -> str:
    return f"{_without_credentials(step)}{'' if step.distinct else ' who may approve twice'}"


def _without_credentials(step: Approver) -> Approver:
    kept = {key: "hidden" if SENSITIVE.search(key) else value for key, value in (step.metadata or {}).items()}
    return step.model_copy(update={"metadata": kept})


def _values_read(function: object) -> dict[str, object]:
    if (plain := underlying(function)) is None:
        return {}
    values = globals_read(plain) | bound_values(function)
    for path in sorted(dotted_names(plain.__code__)):  # each comes after its own beginning
        owner = values.get(".".join(path[:-1]))
        if issubclass(type(owner), ModuleType | type):
            values[".".join(path)] = inspect.getattr_static(owner, path[-1], None)
    return values


def _approvers_in(value: Any, depth: int = 2) -> tuple[Approver, ...]:
    """Looks at `type(value)`, since `isinstance` on a lazy proxy may raise or do I/O."""
    if issubclass(type(value), Approver):
        return (value,)
    if depth and type(value) in (list, tuple, dict):
        parts = list(value.values() if isinstance(value, dict) else value)
        return tuple(step for part in parts for step in _approvers_in(part, depth - 1))
    return ()
