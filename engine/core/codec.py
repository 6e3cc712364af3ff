"""Events to JSON and back. What is written comes back equal, and reading imports nothing."""

import dataclasses
import json
import math
from collections.abc import Iterable
from typing import Any, TypeVar

from pydantic import BaseModel, Secret, SecretBytes, SecretStr, ValidationError

from stateward.engine.core.errors import MachineChanged, NotStorable
from stateward.engine.core.events import MOST_KINDS, Event, family, time_of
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
    faults = error.errors(include_url=False, include_input=False)[:10]
    return "; ".join(f"{'.'.join(map(str, f['loc']))}: {f['msg']}".removeprefix(": ") for f in faults)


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
        raise NotStorable(f"{where} ({type(before).__name__}) would come back {changed}. {_FIX}")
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


def home(kind: type[Event]) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


class Catalog:
    """Finds the class for a stored tag among classes that are already defined."""

    def __init__(self, declared: Iterable[type[Event]] = ()) -> None:
        self._declared = {kind.__tag__: kind for kind in declared}
        self._plainly_named: dict[type[Event], tuple[str, None]] = {}
        self._found: dict[tuple[str, str | None], type[Event]] = {}

    def name(self, kind: type[Event]) -> tuple[str, str | None]:
        """Its tag, and what a record must say beyond that: where the class lives, if the table does not name it."""
        if known := self._plainly_named.get(kind):
            return known
        tag = kind.__tag__
        if self._declared.get(tag) is kind or kind.__module__.startswith("stateward.engine."):
            return self._plainly_named.setdefault(kind, (tag, None))
        hint = home(kind)
        self._found[tag, hint] = kind
        return tag, hint

    def find(self, tag: str, hint: str | None = None) -> type[Event] | None:
        if hint is None and tag in self._declared:
            return self._declared[tag]
        if (tag, hint) not in self._found:
            named = [kind for kind in reversed(family(Event)) if kind.__tag__ == tag]
            exact = [kind for kind in named if home(kind) == hint]
            if hint is None:
                exact = [kind for kind in named if kind.__module__.startswith("stateward.engine.")]
            if not named:
                return None
            self._found[tag, hint] = exact[0] if exact else self._declared.get(tag, named[0])
        return self._found[tag, hint]

    def event_of(self, record: Record) -> Event:
        return self.decode(record.run, record.type, record.payload, record.detail.get("class"))

    def decode(self, run: str, tag: str, payload: str, hint: str | None = None) -> Event:
        kind = self.find(tag, hint)
        if kind is None:
            raise MachineChanged(
                f"run {run!r} holds an event of unknown type {tag!r}. Import the module that defines it, "
                f"or if the class was renamed, give it tag={tag!r}."
            )
        try:
            return parse(kind, payload)
        except (ValueError, LookupError, TypeError) as error:
            raise MachineChanged(
                f"run {run!r} holds a {tag} that the class no longer accepts ({explain(error)}). "
                f"Give the field a default, or define {kind.__name__}.upgrade."
            ) from None
