"""Any data as JSON data, for a model to read. Unlike what the journal reads back, this need not keep its types.

Other libraries' rows, frames and arrays are known by their methods, so none of those libraries is imported.
"""

import base64
import contextlib
import dataclasses
import json
import math
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from stateward.engine.core.documents import Document
from stateward.engine.core.messages import Image
from stateward.engine.core.text import escape_surrogates

MAX_DEPTH = 180
"""Levels of nesting, a little under what pydantic reads back."""
_MAX_BITS = 14_000
"""An integer with more has too many digits for Python to write or read, which would take quadratic time."""
_NOT_FINITE = {math.inf: "Infinity", -math.inf: "-Infinity"}


class Converter:
    """Turns one value into JSON data, and stops after `size` items or pairs of characters.

    `attach` gives what takes the place of each image or document. Raises `TypeError` for what is not data.
    """

    def __init__(self, size: int, attach: Callable[[Image | Document], Any]) -> None:
        self._attach, self._left = attach, size
        self._ancestors: set[int] = set()
        self._in_models: dict[str, Image | Document] = {}
        """By URL: the attachments in pydantic models, which come out of them as dicts."""
        self.is_extreme = False
        """Whether the value is circular, or too deep or large to give to pydantic."""
        self.has_foreign = False
        """Whether it has another library's containers, or iterators, which are now used up."""

    def convert(self, value: Any) -> Any:
        self._left -= 1
        kind = type(value)
        if kind is str:
            self._left -= len(value) // 2
            return value if value.isascii() else escape_surrogates(value)
        if value is None or kind is bool:
            return value
        if kind is int:
            return value if value.bit_length() <= _MAX_BITS else self._extreme(hex(value))
        if kind is float:
            return value if math.isfinite(value) else _NOT_FINITE.get(value, "NaN")
        if id(value) in self._ancestors:
            return self._extreme("[circular reference]")
        if len(self._ancestors) >= MAX_DEPTH:
            return self._extreme("[nested too deeply]")
        self._ancestors.add(id(value))
        try:
            if kind is list:
                return self._items(value)
            return self._mapping(value) if kind is dict else self._other(value)
        finally:
            self._ancestors.discard(id(value))

    def _other(self, value: Any) -> Any:
        if isinstance(value, Image | Document):
            return self._attach(value)
        if isinstance(value, Enum):
            return self.convert(value.value)
        is_mapped = hasattr(type(value), "__mapper__")  # by SQLAlchemy's ORM
        if isinstance(value, BaseModel) or hasattr(type(value), "__pydantic_serializer__"):
            return self.convert(
                self._dumped(value) | _not_loaded(value) if is_mapped else self._dumped(value)
            )
        if isinstance(value, dict):
            return self._mapping(value)
        if isinstance(value, bytes | bytearray | memoryview):
            return self.convert(base64.urlsafe_b64encode(bytes(value)).decode())
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = (each.name for each in dataclasses.fields(value))
            notes = _not_loaded(value) if is_mapped else {}
            return self._pairs(
                (name, notes[name] if name in notes else getattr(value, name)) for name in names
            )
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return self._pairs(zip(value._fields, value, strict=True))
        if isinstance(value, list | tuple):
            return self._items(value)
        if isinstance(value, set | frozenset):
            return _in_order(self._items(value))
        if (pairs := _named_values(value)) is not None:
            self.has_foreign = True
            return self._pairs(pairs)
        if (unpacked := _unpacked(value)) is not value:
            self.has_foreign |= not isinstance(unpacked, int | float)
            return self.convert(unpacked)
        if isinstance(value, str):
            return self.convert(str.__str__(value))
        if isinstance(value, int | float):
            return self.convert(int(value) if isinstance(value, int) else float(value))
        if isinstance(value, Iterator) or (isinstance(value, Iterable) and not _has_own_text(value)):
            self.has_foreign |= not hasattr(value, "maxlen")  # pydantic knows a deque
            return self._items(value)
        return self.convert(_scalar(value))

    def _items(self, values: Iterable[Any]) -> list[Any]:
        items = []
        for value in values:
            if self._left < 0:
                items.append(self._extreme("[the rest is left out]"))
                break
            items.append(self.convert(value))
        return items

    def _mapping(self, value: dict[Any, Any]) -> Any:
        if self._in_models and isinstance(url := value.get("url"), str) and url in self._in_models:
            attachment = self._in_models[url]
            if value.keys() == type(attachment).model_fields.keys():
                return self._attach(attachment)
        return self._pairs(value.items())

    def _pairs(self, pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        """Names may repeat, as the columns of a join do, or become equal as text, as 1 and "1" do."""
        result: dict[str, Any] = {}
        uses: dict[str, int] = {}
        for key, value in pairs:
            if self._left < 0:
                result["..."] = self._extreme("[the rest is left out]")
                break
            key = self.convert(key)
            name = key = (
                key
                if isinstance(key, str)
                else json.dumps(key, ensure_ascii=False, separators=(",", ":"), default=str)
            )
            while name in result:
                uses[key] = uses.get(key, 1) + 1
                name = f"{key} ({uses[key]})"
            result[name] = self.convert(value)
        return result

    def _dumped(self, model: Any) -> Any:
        """A model as it writes itself, so that what it excludes or masks stays hidden."""
        self._in_models |= {each.url: each for each in _attachments_in(model)}
        dump = model.__pydantic_serializer__.to_python
        for mode in ("json", "python"):  # the first fails if a field holds what pydantic does not know
            with contextlib.suppress(ValueError, TypeError):
                return dump(model, mode=mode, by_alias=True, warnings=False)
        # It could not be asked what to mask, so only the fields that it would write as they are can be shown.
        fields, decorators = type(model).__pydantic_fields__, type(model).__pydantic_decorators__
        if decorators.field_serializers or decorators.model_serializers:
            raise TypeError(f"{type(model).__name__} cannot write itself")
        return {
            field.serialization_alias or name: getattr(model, name)
            for name, field in fields.items()
            if not (field.exclude or field.exclude_if or field.metadata)
        }

    def _extreme(self, note: str) -> str:
        self.is_extreme = True
        return note


def _named_values(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The columns of a row or the fields of a record, if the value is one."""
    kind = type(value)
    if isinstance(value, Mapping):
        return value.items()
    if hasattr(kind, "_mapping") and hasattr(kind, "_fields"):  # SQLAlchemy's `Row`
        return zip(value._fields, value, strict=True)
    if isinstance(value, sqlite3.Row):
        return zip(value.keys(), value, strict=True)
    if isinstance(value, SimpleNamespace):
        return vars(value).items()
    if hasattr(kind, "__attrs_attrs__"):
        return [(each.name, getattr(value, each.name)) for each in kind.__attrs_attrs__]
    if hasattr(kind, "__mapper__"):
        known = vars(value) | _not_loaded(value)
        return [(name, known.get(name)) for name in kind.__mapper__.columns.keys()]  # noqa: SIM118
    if hasattr(kind, "dtype") and getattr(value.dtype, "names", None) and value.ndim == 0:
        return [(name, value[name]) for name in value.dtype.names]
    return None


def _not_loaded(mapped: Any) -> dict[str, Any]:
    """What stands for each column that an object of SQLAlchemy's ORM lacks: its key, or a note.

    Reading such a column would run a query, on a session that may be closed or belong to another thread.
    """
    state, notes = mapped._sa_instance_state, {}
    if state.identity is None:
        return {}  # it was never stored, so it has all that it was given
    keys = (state.mapper.get_property_by_column(column).key for column in state.mapper.primary_key)
    for column in state.mapper.column_attrs:
        if column.key in state.expired_attributes:
            notes[column.key] = "[not loaded: the object has expired, as it does at a commit]"
        else:
            notes[column.key] = "[not loaded]"
    notes.update(zip(keys, state.identity, strict=True))
    return {name: note for name, note in notes.items() if name not in vars(mapped)}


def _unpacked(value: Any) -> Any:
    """A frame, a series, an array or an array's number as Python's own data. Any other value is returned as it is."""
    kind = type(value)
    if kind.__name__ in ("NAType", "NaTType"):
        return None
    if hasattr(kind, "iloc"):
        return _from_pandas(value)
    if hasattr(kind, "dtype") and hasattr(kind, "astype"):
        if getattr(value.dtype, "names", None):
            return list(value)
        # For times and long doubles, `tolist` gives bare nanoseconds, or no Python type.
        if getattr(value.dtype, "char", "") in ("m", "M", "g", "G"):
            return str(value) if value.ndim == 0 else list(value)
    for method in ("to_dicts", "to_pylist", "to_list", "tolist"):
        if hasattr(kind, method):
            return getattr(value, method)()
    return value


def _from_pandas(value: Any) -> Any:
    """A frame as rows, and a series as a list or by its labels. An index is kept unless it is an unnamed 0, 1, 2..."""
    index = value.index
    is_count = index.dtype.kind in "iu" and not index.hasnans and index.tolist() == list(range(len(index)))
    has_labels = any(name is not None for name in index.names) or not is_count
    if value.ndim == 1:
        return _Row(zip(index, value, strict=True)) if has_labels else value.tolist()
    labels = ["index" if name is None else name for name in index.names] if has_labels else []
    rows = value.itertuples(index=True, name=None)
    names = [*labels, *value.columns]
    return [
        _Row(zip(names, (*(label if index.nlevels > 1 else (label,))[: len(labels)], *cells), strict=True))
        for label, *cells in rows
    ]


class _Row(dict[Any, Any]):
    """Pairs that pass for a dict, though their names may repeat."""

    def __init__(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        self._pairs = list(pairs)

    def items(self) -> Any:
        return self._pairs


def _scalar(value: Any) -> Any:
    """A date, a decimal, a UUID or the like, as pydantic writes it, or else as its class does."""
    try:
        return str(value) if isinstance(value, Iterable) else to_jsonable_python(value)
    except (ValueError, TypeError):
        if _has_own_text(value):
            return str(value)
    raise TypeError(f"{type(value).__name__} is not data")


def _has_own_text(value: Any) -> bool:
    """Whether its class says how to show it to a person. A `repr` does not count, since it may show credentials."""
    return any("__str__" in vars(base) for base in type(value).__mro__[:-1])


def _in_order(items: list[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=repr)


def _attachments_in(model: Any) -> Iterator[Image | Document]:
    seen, stack = set(), [model]
    while stack:
        value = stack.pop()
        if isinstance(value, str | int | float) or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Image | Document):
            yield value
        elif isinstance(value, list | tuple | dict):
            stack += value.values() if isinstance(value, dict) else value
        elif isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
            stack += getattr(value, "__dict__", {}).values()
