"""Events to JSON and back. What is written comes back equal, and reading imports nothing."""

import dataclasses
import json
import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, Secret, SecretBytes, SecretStr, ValidationError

from stateward.engine.core import builtin, generics
from stateward.engine.core.class_paths import (
    IN_TABLE,
    Home,
    class_path,
    is_stand_in,
    qualified_name,
    stand_in,
)
from stateward.engine.core.errors import MachineChanged, NotStorable
from stateward.engine.core.events import MOST_KINDS, Event, Failed, subclasses, time_of
from stateward.engine.core.namesakes import explain_namesake
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import CallEvent

E = TypeVar("E", bound=Event)

ANY_SIZE = 1 << 40
"""The limit for what must always fit, such as the failure of work that ran into a limit."""

_NO_UPGRADE = Event.__dict__["upgrade"].__func__
_SHALLOW = 150
"""Levels of nesting that pydantic is sure to read back."""
_SHORT = 4_000
"""Bytes that cannot hold a number too long for Python to read."""
_forms: dict[type, "_Form"] = {}
_BLANK = (type(None), tuple)
_FIX = (
    "Give it an exact type: a union of the subclasses rather than their base, a model rather than Any. "
    "Nesting may go about 200 levels deep."
)


def encode(event: Event, limit: int) -> str:
    """The JSON of an event, or `NotStorable`."""
    form = _forms.get(type(event)) or _learn(type(event))
    try:
        raw = form.to_json(event, by_alias=True, round_trip=True, warnings=False)
    except ValueError as error:
        raise NotStorable(f"{form.name} cannot be written as JSON: {error}. {_FIX}") from None
    if len(raw) > limit:
        raise NotStorable(
            f"{form.name} is {len(raw):,} bytes, and the limit is {limit:,}. "
            "Keep large data in a file and pass its path, or raise Limits(payload=...)."
        )
    if form.time is not None and not _has_a_real_time(event):
        raise NotStorable(f"{form.name}.{form.time} is no time. Give a datetime, or seconds since 1970.")
    payload = raw.decode()
    if form.is_call and (len(raw) < 2 * _SHALLOW or raw.count(b"[") + raw.count(b"{") < _SHALLOW):
        return payload
    values = event.__dict__
    is_plain = (
        len(raw) < _SHORT
        and form.plain == (*map(type, values.values()),)
        and not (form.blanks and any(map(values.__getitem__, form.blanks)))
    )
    if is_plain and form.proved:
        return payload
    try:
        back = parse(type(event), payload)
    except ValueError as error:
        raise NotStorable(f"{form.name} could not be read back: {explain(error)}. {_FIX}") from None
    if back.__dict__ != values:
        require_equal(event, back, form.name)
    form.proved = form.proved or is_plain
    return payload


class _Form:
    """What is known of a class of events, and so which of them need not be read back to be trusted."""

    __slots__ = ("blanks", "is_call", "name", "plain", "proved", "time", "to_json")

    def __init__(self, kind: type) -> None:
        if not issubclass(kind, Event):
            raise NotStorable(f"{kind.__name__} is not an event. Pass an instance of an Event subclass.")
        kind.model_rebuild()
        self.name, self.time = kind.__name__, kind.__time__
        self.to_json = kind.__pydantic_serializer__.to_json
        self.is_call = kind.__module__ == CallEvent.__module__ and kind.__internal__
        """The engine builds its call records of checked parts, so all that could be wrong with one is its depth."""
        fields = kind.model_fields
        self.blanks = [name for name, field in fields.items() if field.annotation not in (int, str, bool)]
        is_plain = _is_unadorned(kind) and all(type(fields[name].default) in _BLANK for name in self.blanks)
        types = (type(f.default) if name in self.blanks else f.annotation for name, f in fields.items())
        self.plain = tuple(types) if is_plain else None
        """The types of the values of an event that has only whole numbers, text, truths, and None or ()."""
        self.proved = False
        """Whether one such has come back equal, so that all will."""


def _has_a_real_time(event: Event) -> bool:
    try:
        return math.isfinite(time_of(event, 0))
    except OverflowError:
        return False


def _learn(kind: type) -> _Form:
    if len(_forms) >= MOST_KINDS:
        _forms.clear()
    return _forms.setdefault(kind, _Form(kind))


def _is_unadorned(kind: type[Event]) -> bool:
    """Whether it has no constraint, alias, setting or code that could treat one value unlike another."""
    fields, hooks = kind.model_fields.values(), kind.__pydantic_decorators__
    return (
        not any(f.metadata or f.exclude or getattr(f, "exclude_if", None) for f in fields)
        and not any(f.validation_alias or f.serialization_alias for f in fields)
        and not any(getattr(hooks, part.name) for part in dataclasses.fields(hooks))
        and kind.model_config == Event.model_config
        and kind.__pydantic_post_init__ is None
        and not kind.__pydantic_custom_init__
        and getattr(kind.upgrade, "__func__", None) is _NO_UPGRADE
    )


def parse(kind: type[E], payload: str) -> E:
    if getattr(kind.upgrade, "__func__", None) is not _NO_UPGRADE:
        payload = json.dumps(kind.upgrade(json.loads(payload)))
    event: E = kind.__pydantic_validator__.validate_json(payload, by_alias=True, by_name=True)
    return event


def explain(error: Exception) -> str:
    """A validation error on one line, without the values, which may be large or secret."""
    if not isinstance(error, ValidationError):
        return str(error)
    faults = error.errors(
        include_url=False,
    )[:10]
    lines = (f"{'.'.join(map(str, f['loc']))}: {f['msg']}{_if_namesake(f)}" for f in faults)
    return "; ".join(line.removeprefix(": ") for line in lines)


def _if_namesake(fault: Mapping[str, Any]) -> str:
    """Pydantic says "should be an instance of Item" even of an Item, if that is another class of the name."""
    context, name = fault.get("ctx", {}), type(fault["input"]).__name__
    wanted = str(context.get("class_name") or context.get("class")).rpartition(".")[2]
    return f" (this {name} is another class of that name: was it redefined?)" if name == wanted else ""


def require_equal(before: Any, after: Any, where: str) -> None:
    """Raise `NotStorable` naming the first place where a value changed on its way through JSON."""
    if before == after or (before != before and after != after):  # NaN is not equal to itself
        return
    if isinstance(before, SecretStr | SecretBytes | Secret):
        raise NotStorable(
            f"{where} is a secret, and secrets are never journalled. Pass it in deps or deps_for instead."
        )
    old, new = _parts(before), _parts(after)
    if type(before) is not type(after) or old is None or new is None or old.keys() != new.keys():
        changed = "changed" if type(before) is type(after) else f"as {type(after).__name__}"
        fix = explain_namesake(type(before), [type(after)]) if type(before) is not type(after) else ""
        raise NotStorable(f"{where} ({type(before).__name__}) would come back {changed}.{fix or ' ' + _FIX}")
    for name in old:
        require_equal(old[name], new[name], f"{where}.{name}")


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, BaseModel):
        return {name: getattr(value, name) for name in type(value).model_fields} | (value.model_extra or {})
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else None


class EventRegistry:
    """Finds the class for a stored tag among classes that are already defined.

    A `hint` is what is stored beside a tag: the class's `class_path`, or None for a class that its tag alone finds.
    """

    def __init__(self, declared: Iterable[type[Event]] = ()) -> None:
        self._declared = {kind.__tag__: kind for kind in declared}
        self._plainly_named: dict[type[Event], tuple[str, None]] = {}
        self._found: dict[tuple[str, str | None], type[Event]] = {}
        self._unambiguous: dict[str, type[Event]] = {}
        """By tag: the classes of records that have no hint, and can only mean one class."""
        self._incomplete: dict[str, int] = {}
        """Generic tags with a missing argument. The search for one is slow, so it waits for a new import."""

    def name(self, kind: type[Event]) -> tuple[str, str | None]:
        """The tag and the hint to store for a class."""
        if known := self._plainly_named.get(kind):
            return known
        tag = kind.__tag__
        if builtin.is_builtin(kind):
            if self._declared.get(tag, kind) is not kind:
                return tag, qualified_name(kind)
        elif self._declared.get(tag) is not kind:
            hint = class_path(kind)
            if not is_stand_in(kind):
                self._found[tag, hint] = kind
            return tag, hint or None
        elif builtin.builtin_tagged(tag):
            return tag, IN_TABLE
        return self._plainly_named.setdefault(kind, (tag, None))

    def find(self, tag: str, hint: str | None = None) -> type[Event] | None:
        """The class, if this process has it or, for a generic event, has all its parts."""
        if hint is None and (kind := self._declared.get(tag) or builtin.builtin_tagged(tag)):
            return kind
        if hint is not None and hint.startswith(builtin.PACKAGE):
            return builtin.builtin_tagged(tag)
        if (tag, hint) not in self._found:
            where = Home.parse(hint)
            if (kind := self._users_class(tag, where) or self._subscripted(tag, where)) is None:
                return None
            self._found[tag, hint] = kind
        return self._found[tag, hint]

    def event_of(self, record: Record) -> Event:
        return self._parse(record.run, self.class_of(record), record.payload)

    def class_of(self, record: Record) -> type[Event]:
        tag, hint = record.type, record.detail.get("class")
        if hint is None:
            if kind := self._unambiguous.get(tag):
                return kind
            ours, theirs = builtin.builtin_tagged(tag), self.find(tag, IN_TABLE)
            if ours and theirs and self._declared.get(tag) is not ours:
                return self._either(record, ours, theirs)
            if kind := ours or theirs:
                return self._unambiguous.setdefault(tag, kind)
        return self.find_or_replace(record.run, tag, hint, record)

    def class_path_of(self, record: Record) -> str | None:
        """A hint for a record's event that also serves a reader with another table, such as a parent run."""
        try:
            return class_path(self.class_of(record)) or None
        except MachineChanged:
            return record.detail.get("class")

    def decode(self, run: str, tag: str, payload: str, hint: str | None = None) -> Event:
        return self._parse(run, self.find_or_replace(run, tag, hint), payload)

    def _either(self, record: Record, ours: type[Event], theirs: type[Event]) -> type[Event]:
        """For a record with no hint, whose tag is both a built-in event's and a user's."""
        is_declared = record.type in self._declared
        if is_declared and not ours.__internal__ and builtin.has_fields_of(record.payload, theirs):
            return theirs  # a program with its own `Approve` has no use for ours
        return ours if builtin.holds(record, ours) else theirs

    def _users_class(self, tag: str, where: Home) -> type[Event] | None:
        """Several may have the tag: in other modules, or because a function or a notebook cell made it again."""
        declared = self._declared.get(tag)
        if declared is not None and builtin.is_builtin(declared):
            declared = None
        if declared is not None and where.name in ("", qualified_name(declared)):
            return declared
        bases = [self._declared[base] for base, _ in where.bases if base in self._declared and base != tag]
        tagged = [
            kind
            for kind in reversed(subclasses(Event))
            if kind.__tag__ == tag and not builtin.is_builtin(kind) and not is_stand_in(kind)
        ]
        fitting = [kind for kind in tagged if all(_derives(kind, base) for base in bases)]
        related = tuple(kind for kind in self._declared.values() if kind is not Event)
        fitting.sort(key=lambda kind: not issubclass(kind, related))
        exact = [kind for kind in fitting if qualified_name(kind) == where.name]
        # A file that is run as a script in one process is a module of another name in the next.
        moved = [k for k in (declared, *fitting) if k and k.__qualname__ == where.name.partition(":")[2]]
        best = moved if where.is_script and declared in moved else [*exact, *moved]
        return next(filter(None, (*best, declared, *fitting)), None)

    def _subscripted(self, tag: str, where: Home) -> type[Event] | None:
        origin = self._generic_origin(tag, where)
        if origin is None or self._incomplete.get(tag) == len(sys.modules):
            return None
        made = generics.subscript(origin, tag, where.modules)
        if made is None:
            self._incomplete[tag] = len(sys.modules)
        return made

    def _generic_origin(self, tag: str, where: Home) -> type[Event] | None:
        """`Found`, for the tag "Found[Invoice]". That tag spells the name of the class, which may not be its tag."""
        name, bracket, _ = tag.partition("[")
        if not bracket:
            return None
        if where.bases:
            origin = self.find(*where.bases[0])
        else:
            named = (kind for kind in (*self._declared.values(), *subclasses(Event)) if kind.__name__ == name)
            origin = self.find(name, where.name.partition("[")[0] or IN_TABLE) or next(named, None)
        return origin if origin and origin.__pydantic_generic_metadata__["parameters"] else None

    def find_or_replace(
        self, run: str, tag: str, hint: str | None, record: Record | None = None
    ) -> type[Event]:
        """A class that is missing here has a stand-in, if what the machine does with its events is still known."""
        if kind := self.find(tag, hint):
            return kind
        where = Home.parse(hint)
        if origin := self._generic_origin(tag, where):
            return stand_in(generics.with_any(origin), tag, hint)
        bases = [base for named in where.bases if (base := self.find(*named))]
        if where.name and not where.bases and record is not None:
            bases = self._taken_as(record)
        is_routed = any(base in self._declared.values() or builtin.is_builtin(base) for base in bases)
        if is_routed or where.temporary:
            return stand_in(bases[0] if bases else Event, tag, hint)
        raise MachineChanged(
            f"run {run!r} holds an event of unknown type {tag!r}. Import the module that defines it, "
            f"or if the class was renamed, give it tag={tag!r}."
        )

    def _taken_as(self, record: Record) -> list[type[Event]]:
        """The first release stored no base classes, but the label of the row that took an event names one."""
        label = (record.row or "").removeprefix("defer ")
        found = [
            kind
            for tag, kind in self._declared.items()
            if kind is not Event and (label == tag or label.startswith((f"{tag} [", f"{tag} (")))
        ]
        if found:
            return found
        if record.data.keys() >= {"kind", "message", "attempt", "traceback"}:
            return [Failed]
        # No row takes a first event or a note, so go by their fields, if that leaves no doubt.
        written = record.data.keys()
        found = [
            kind
            for kind in self._declared.values()
            if not builtin.is_builtin(kind) and kind.model_fields and kind.model_fields.keys() <= written
        ]
        most = max(found, key=lambda kind: len(kind.__mro__), default=None)
        return [most] if most and all(issubclass(most, kind) for kind in found) else []

    def _parse(self, run: str, kind: type[Event], payload: str) -> Event:
        try:
            return parse(kind, payload)
        except (ValueError, LookupError, TypeError) as error:
            raise MachineChanged(
                f"run {run!r} holds a {kind.__tag__} that the class no longer accepts ({explain(error)}). "
                f"Give the field a default, or define {kind.__name__}.upgrade."
            ) from None


def _derives(kind: type[Event], base: type[Event]) -> bool:
    """Whether it is a subclass of a declared class, or of a built-in one that only shares its tag."""
    return any(parent is base or parent is builtin.builtin_tagged(base.__tag__) for parent in kind.__mro__)
