"""Events to JSON and back. An event is stored only if it reads back equal. Reading imports no module."""

import dataclasses
import functools
import json
import math
import sys
from collections.abc import Iterable
from typing import Any, TypeVar

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from stateward.engine.core import builtin, generics
from stateward.engine.core.class_paths import (
    IN_TABLE,
    ClassPath,
    class_path,
    is_placeholder,
    placeholder,
    qualified_name,
)
from stateward.engine.core.errors import MachineChanged, NotStorable, explain
from stateward.engine.core.events import MAX_EVENT_CLASSES, Event, Failed, subclasses, time_of
from stateward.engine.core.namesakes import explain_namesake
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import CallEvent, HookActed

E = TypeVar("E", bound=Event)

ANY_SIZE = 1 << 40
"""The size limit for an event that must always be stored, such as the failure that reports a limit."""

_NO_UPGRADE = Event.__dict__["upgrade"].__func__
_NO_SCHEMA = BaseModel.__dict__["__get_pydantic_core_schema__"].__func__
_SAFE_LENGTH = 4_000
"""JSON this short cannot hold an integer that is too long for Python to read."""
_SAFE_DEPTH = 150
"""Levels of nesting that pydantic is sure to read back."""
_CALL_EVENTS = frozenset([*subclasses(CallEvent), HookActed])
_SMALLER_FILE = (
    "A document or a picture is stored at 4/3 of its size. Send a smaller one, or its https: address"
)
_FIX = (
    "Give it an exact type: a union of the subclasses rather than their base, a model rather than Any. "
    "Nesting may go about 200 levels deep."
)


def encode(event: Event, limit: int) -> str:
    """The JSON of an event. Raises `NotStorable` if it is over `limit` bytes, or would not read back equal."""
    codec = _codec_for(type(event))
    name = codec.name
    try:
        raw = codec.to_json(event, by_alias=True, round_trip=True, warnings=False)
    except ValueError as error:
        raise NotStorable(f"{name} cannot be written as JSON: {error}. {_FIX}") from None
    if len(raw) > limit:
        fix = _SMALLER_FILE if b'"url":"data:' in raw else "Keep large data in a file and pass its path"
        raise NotStorable(
            f"{name} is {len(raw):,} bytes, and the limit is {limit:,}. {fix}, or raise Limits(payload=...)."
        )
    if codec.time is not None and not _has_finite_time(event):
        raise NotStorable(f"{name}.{codec.time} is no time. Give a datetime, or seconds since 1970.")
    payload = raw.decode()
    # The engine builds call events from parts that it has already checked, so only their depth can be wrong.
    if codec.is_call and (len(raw) < 2 * _SAFE_DEPTH or raw.count(b"[") + raw.count(b"{") < _SAFE_DEPTH):
        return payload
    if len(raw) < _SAFE_LENGTH and codec.plain_types == (*map(type, event.__dict__.values()),):
        return payload
    try:
        read_back = parse(type(event), payload)
    except ValueError as error:
        raise NotStorable(f"{name} could not be read back: {explain(error)}. {_FIX}") from None
    if read_back.__dict__ != event.__dict__:
        require_equal(event, read_back, name)
    return payload


class _EventCodec:
    """What `encode` needs of an event class, looked up once, since pydantic makes class attributes slow to read."""

    def __init__(self, kind: type) -> None:
        if not issubclass(kind, Event):
            raise NotStorable(f"{kind.__name__} is not an event. Pass an instance of an Event subclass.")
        kind.model_rebuild()
        self.name, self.time, self.is_call = kind.__name__, kind.__time__, kind in _CALL_EVENTS
        self.to_json = kind.__pydantic_serializer__.to_json
        self.plain_types = _plain_types(kind)


_codec_for = functools.lru_cache(maxsize=MAX_EVENT_CLASSES)(_EventCodec)


def _plain_types(kind: type[Event]) -> tuple[object, ...] | None:
    """The types of its fields, if any values of exactly those types are sure to read back equal.

    That is so for bare int, str and bool fields in a class with no code or settings of its own. Not reading such
    events back saves a tenth of a step in memory.
    """
    fields, decorators = kind.model_fields.values(), kind.__pydantic_decorators__
    is_plain = (
        all(
            field.annotation in (int, str, bool) and not (field.metadata or field.exclude) for field in fields
        )
        and not any(
            f.validation_alias or f.serialization_alias or getattr(f, "exclude_if", None) for f in fields
        )
        and not any(getattr(decorators, part.name) for part in dataclasses.fields(decorators))
        and not (kind.__pydantic_post_init__ or kind.__pydantic_custom_init__)
        and kind.model_config == Event.model_config
        and getattr(kind.upgrade, "__func__", None) is _NO_UPGRADE
        and kind.__get_pydantic_core_schema__.__func__ is _NO_SCHEMA  # type: ignore[attr-defined]
    )
    return tuple(field.annotation for field in fields) if is_plain else None


def _has_finite_time(event: Event) -> bool:
    try:
        return math.isfinite(time_of(event, 0))
    except OverflowError:
        return False


def parse(kind: type[E], payload: str) -> E:
    """Read an event from its stored JSON, through the class's `upgrade` if it has one."""
    if getattr(kind.upgrade, "__func__", None) is not _NO_UPGRADE:
        payload = json.dumps(kind.upgrade(json.loads(payload)))
    event: E = kind.__pydantic_validator__.validate_json(payload, by_alias=True, by_name=True)
    return event


def are_equal(one: object, other: object) -> bool:
    """`==`, except that it is False if that raises, as it does for values that hold arrays."""
    try:
        return one is other or one == other
    except Exception:
        return False


def require_equal(before: Any, after: Any, where: str) -> None:
    """Raise `NotStorable` naming the first place where a value changed on its way through JSON."""
    if before == after or (before != before and after != after):  # NaN is not equal to itself
        return
    if isinstance(before, SecretStr | SecretBytes | Secret):
        raise NotStorable(
            f"{where} is a secret, and secrets are never journalled. Pass it in deps or deps_for instead."
        )
    old, new = _members(before), _members(after)
    if type(before) is not type(after) or old is None or new is None or old.keys() != new.keys():
        changed = "changed" if type(before) is type(after) else f"as {type(after).__name__}"
        fix = explain_namesake(type(before), [type(after)]) if type(before) is not type(after) else ""
        raise NotStorable(f"{where} ({type(before).__name__}) would come back {changed}.{fix or ' ' + _FIX}")
    for name in old:
        require_equal(old[name], new[name], f"{where}.{name}")


def _members(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, BaseModel):
        return {name: getattr(value, name) for name in type(value).model_fields} | (value.model_extra or {})
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else None


class EventRegistry:
    """Maps event classes to their stored names and back, using only classes that are already defined.

    A stored name is a tag and a `path`: the class's `class_path`, or None if the tag alone identifies it.
    `declared` are the classes that the machine's table names.
    """

    def __init__(self, declared: Iterable[type[Event]] = ()) -> None:
        self._declared = {kind.__tag__: kind for kind in declared}
        self._pathless_names: dict[type[Event], tuple[str, None]] = {}
        self._found: dict[tuple[str, str | None], type[Event]] = {}
        self._unambiguous: dict[str, type[Event]] = {}
        """For records with no path: the class of each tag that can mean only one."""
        self._missing_generics: dict[str, int] = {}
        """`len(sys.modules)` when a generic tag was not found. The search is slow, so it waits for an import."""

    def name(self, kind: type[Event]) -> tuple[str, str | None]:
        """The tag and the path to store for a class."""
        if known := self._pathless_names.get(kind):
            return known
        tag = kind.__tag__
        if builtin.is_builtin(kind):
            if self._declared.get(tag, kind) is not kind:
                return tag, qualified_name(kind)
        elif self._declared.get(tag) is not kind:
            path = class_path(kind)
            if not is_placeholder(kind):
                self._found[tag, path] = kind
            return tag, path or None
        elif builtin.builtin_tagged(tag):
            return tag, IN_TABLE
        return self._pathless_names.setdefault(kind, (tag, None))

    def find(self, tag: str, path: str | None = None) -> type[Event] | None:
        """The class, if it is defined here. A generic one is rebuilt if its origin and arguments are."""
        if path is None and (kind := self._declared.get(tag) or builtin.builtin_tagged(tag)):
            return kind
        if path is not None and path.startswith(builtin.PACKAGE):
            return builtin.builtin_tagged(tag)
        if (tag, path) not in self._found:
            parsed = ClassPath.parse(path)
            if (kind := self._find_user_class(tag, parsed) or self._rebuild_generic(tag, parsed)) is None:
                return None
            self._found[tag, path] = kind
        return self._found[tag, path]

    def find_or_replace(
        self, run: str, tag: str, path: str | None, record: Record | None = None
    ) -> type[Event]:
        """Like `find`, but a missing class gets a placeholder if the machine can still route its events."""
        if kind := self.find(tag, path):
            return kind
        parsed = ClassPath.parse(path)
        if origin := self._generic_origin(tag, parsed):
            return placeholder(generics.with_any(origin), tag, path)
        bases = [base for named in parsed.bases if (base := self.find(*named))]
        if parsed.name and not parsed.bases and record is not None:
            bases = self._infer_bases(record)
        is_routed = any(base in self._declared.values() or builtin.is_builtin(base) for base in bases)
        if is_routed or parsed.temporary:
            return placeholder(bases[0] if bases else Event, tag, path)
        raise MachineChanged(
            f"run {run!r} holds an event of unknown type {tag!r}. Import the module that defines it, "
            f"or if the class was renamed, give it tag={tag!r}."
        )

    def decode(self, run: str, tag: str, payload: str, path: str | None = None) -> Event:
        return _parse_stored(run, self.find_or_replace(run, tag, path), payload)

    def event_of(self, record: Record) -> Event:
        return _parse_stored(record.run, self.class_of(record), record.payload)

    def class_of(self, record: Record) -> type[Event]:
        tag, path = record.type, record.detail.get("class")
        if path is None:
            if kind := self._unambiguous.get(tag):
                return kind
            engine_class, user_class = builtin.builtin_tagged(tag), self.find(tag, IN_TABLE)
            if engine_class and user_class and self._declared.get(tag) is not engine_class:
                # The first release stored no path even when a user's class had a built-in one's tag.
                is_overridden = tag in self._declared and not engine_class.__internal__
                if is_overridden and builtin.has_fields_of(record.payload, user_class):
                    return user_class  # a program with its own `Approve` has no use for the engine's
                return engine_class if builtin.holds(record, engine_class) else user_class
            if kind := engine_class or user_class:
                return self._unambiguous.setdefault(tag, kind)
        return self.find_or_replace(record.run, tag, path, record)

    def class_path_of(self, record: Record) -> str | None:
        """The full path of a record's class, for a reader that has another table, such as a parent run."""
        try:
            return class_path(self.class_of(record)) or None
        except MachineChanged:
            return record.detail.get("class")

    def _find_user_class(self, tag: str, path: ClassPath) -> type[Event] | None:
        """The best of the classes with this tag. Other modules, or a notebook cell run twice, can make several."""
        declared = self._declared.get(tag)
        if declared is not None and builtin.is_builtin(declared):
            declared = None
        if declared is not None and path.name in ("", qualified_name(declared)):
            return declared
        bases = [self._declared[base] for base, _ in path.bases if base in self._declared and base != tag]
        tagged = [
            kind
            for kind in reversed(subclasses(Event))
            if kind.__tag__ == tag and not builtin.is_builtin(kind) and not is_placeholder(kind)
        ]
        fitting = [kind for kind in tagged if all(_derives(kind, base) for base in bases)]
        related = tuple(kind for kind in self._declared.values() if kind is not Event)
        fitting.sort(key=lambda kind: not issubclass(kind, related))
        exact = [kind for kind in fitting if qualified_name(kind) == path.name]
        # A file that is `__main__` in one process may be imported under its own name in the next.
        moved = [k for k in (declared, *fitting) if k and k.__qualname__ == path.name.partition(":")[2]]
        best = moved if path.is_script and declared in moved else [*exact, *moved]
        return next(filter(None, (*best, declared, *fitting)), None)

    def _rebuild_generic(self, tag: str, path: ClassPath) -> type[Event] | None:
        origin = self._generic_origin(tag, path)
        if origin is None or self._missing_generics.get(tag) == len(sys.modules):
            return None
        kind = generics.subscript(origin, tag, path.modules)
        if kind is None:
            self._missing_generics[tag] = len(sys.modules)
        return kind

    def _generic_origin(self, tag: str, path: ClassPath) -> type[Event] | None:
        """`Found`, for the tag "Found[Invoice]". Such a tag holds the origin's class name, not its tag."""
        name, bracket, _ = tag.partition("[")
        if not bracket:
            return None
        if path.bases:
            origin = self.find(*path.bases[0])
        else:
            named = (kind for kind in (*self._declared.values(), *subclasses(Event)) if kind.__name__ == name)
            origin = self.find(name, path.name.partition("[")[0] or IN_TABLE) or next(named, None)
        return origin if origin and origin.__pydantic_generic_metadata__["parameters"] else None

    def _infer_bases(self, record: Record) -> list[type[Event]]:
        """The first release stored no base classes, but the label of the row that took an event names one."""
        label, written = (record.row or "").removeprefix("defer "), record.data.keys()
        found = [
            kind
            for tag, kind in self._declared.items()
            if kind is not Event and (label == tag or label.startswith((f"{tag} [", f"{tag} (")))
        ]
        if found:
            return found
        if written >= {"kind", "message", "attempt", "traceback"}:
            return [Failed]
        # A first event or a note has no row, so match its fields, unless they fit two unrelated classes.
        found = [
            kind
            for kind in self._declared.values()
            if not builtin.is_builtin(kind) and kind.model_fields and kind.model_fields.keys() <= written
        ]
        deepest = max(found, key=lambda kind: len(kind.__mro__), default=None)
        return [deepest] if deepest and all(issubclass(deepest, kind) for kind in found) else []


def _parse_stored(run: str, kind: type[Event], payload: str) -> Event:
    try:
        return parse(kind, payload)
    except (ValueError, LookupError, TypeError) as error:
        raise MachineChanged(
            f"run {run!r} holds a {kind.__tag__} that the class no longer accepts ({explain(error)}). "
            f"Give the field a default, or define {kind.__name__}.upgrade."
        ) from None


def _derives(kind: type[Event], base: type[Event]) -> bool:
    """Whether `kind` is a subclass of `base`, or of the built-in class that has the same tag as `base`."""
    return any(parent is base or parent is builtin.builtin_tagged(base.__tag__) for parent in kind.__mro__)
