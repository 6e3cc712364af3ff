"""Where an event's class is defined. It is stored beside the tag, so that another process can find the class.

The text is stored format. It is `module:qualified name`, then a line for each of these that applies:

    is module:name as TAG    a class that it derives from, nearest first
    of MODULE                a module that one of its type arguments is from
    at FIELD                 its `time=` field
    temporary                importing its module would not define it
"""

import functools
import sys
import types
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from stateward.engine.core import generics
from stateward.engine.core.events import MAX_EVENT_CLASSES, Event

IN_TABLE = "table"
"""Stored in place of a path, to mean the class in the machine's table and not the built-in one with its tag."""

_SCRIPTS = ("__main__", "__mp_main__")


def qualified_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


@functools.lru_cache(maxsize=MAX_EVENT_CLASSES)
def class_path(kind: type[Event]) -> str:
    if is_placeholder(kind):
        return str(kind.__dict__["__placeholder_for__"])
    bases = [base for base in kind.__mro__[1:] if issubclass(base, Event) and base is not Event]
    lines = [qualified_name(kind), *(f"is {qualified_name(base)} as {base.__tag__}" for base in bases)]
    lines += [f"of {module}" for module in dict.fromkeys(generics.argument_modules(kind))]
    if kind.__time__ is not None:
        lines.append(f"at {kind.__time__}")
    if not _is_importable(generics.origin_of(kind) or kind):
        lines.append("temporary")
    return "\n".join(lines)


def _is_importable(kind: type) -> bool:
    found: Any = sys.modules.get(kind.__module__)
    for name in kind.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is kind and kind.__module__ not in _SCRIPTS


@dataclass
class ClassPath:
    """A parsed `class_path`. Every field is empty if no path was stored, as for a class in the table."""

    name: str
    bases: list[tuple[str, str]]
    """The tag and the qualified name of each base class."""
    modules: list[str]
    time: str | None
    is_script: bool
    temporary: bool

    @classmethod
    def parse(cls, text: str | None) -> "ClassPath":
        name, *lines = ("" if text in (None, IN_TABLE) else str(text)).split("\n")

        def after(word: str) -> list[str]:
            return [line.removeprefix(word) for line in lines if line.startswith(word)]

        bases = [(tag, base) for base, _, tag in (line.partition(" as ") for line in after("is "))]
        is_script = name.partition(":")[0] in _SCRIPTS
        # The first release wrote only the name, so infer "temporary" from that too.
        temporary = "temporary" in lines or "<locals>" in name or is_script
        return cls(name, bases, after("of "), next(iter(after("at ")), None), is_script, temporary)


@functools.lru_cache(maxsize=MAX_EVENT_CLASSES)
def placeholder(base: type[Event], tag: str, text: str | None) -> type[Event]:
    """A subclass of `base` to use in place of a class that is not defined here.

    It keeps the missing class's own fields as plain JSON data, and is stored with that class's tag and path.
    """
    time = ClassPath.parse(text).time
    namespace: dict[str, Any] = {
        "__module__": "stateward.stand_in",
        "__placeholder_for__": text or "",
        "model_config": {"extra": "allow"},
    }
    if time is not None and time not in base.model_fields:
        namespace["__annotations__"] = {time: float | datetime | None}
    return types.new_class(tag, (base,), {"tag": tag, "time": time}, lambda body: body.update(namespace))


def is_placeholder(kind: type) -> bool:
    return "__placeholder_for__" in kind.__dict__


def counts_as(kind: type[Event], wanted: type[Event] | tuple[type[Event], ...]) -> bool:
    """`issubclass`, except that a placeholder also matches the class that it replaced, once that is defined."""
    if issubclass(kind, wanted):
        return True
    others = wanted if isinstance(wanted, tuple) else (wanted,)
    return is_placeholder(kind) and any(kind.__tag__ == getattr(other, "__tag__", None) for other in others)
