"""A digest of everything that a fold's value depends on besides its events.

A snapshot holds the values of folds, so it is only good while they would come out the same. The digest follows
each function to its constants, defaults, closure and globals, and on through the functions, classes and objects
that it finds there. It leaves out what differs between two runs of one program: addresses, line numbers, the
names of the user's modules and the order of sets. A library counts by its name and version.
"""

import builtins
import contextlib
import copyreg
import dataclasses
import dis
import enum
import functools
import hashlib
import logging
import sys
import types
import typing
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from stateward.engine.core.class_paths import is_placeholder
from stateward.engine.core.events import Event, subclasses
from stateward.engine.core.generics import origin_of
from stateward.engine.core.log import Fold

_PLAIN = frozenset((type(None), bool, int, float, complex, str, bytes, type(...)))
_IMPURE_BUILTINS = frozenset(map(id, (open, eval, exec, globals, __import__)))
_IMPURE_MODULES = ("os", "posix", "nt", "importlib")
_FILE_READERS = frozenset(("read_text", "read_bytes"))
_MISSING = "not defined"


@dataclasses.dataclass(frozen=True)
class FoldDigest:
    """The result of `digest`: either a `value`, or the reason why there is none."""

    value: str = ""
    unknown: str = ""


class _NotComparable(Exception):
    """Something that a fold uses cannot be compared between processes. The message names it."""


def digest(folds: Sequence[Fold[Any]], declared: Sequence[type[Event]]) -> FoldDigest:
    parts: list[object] = [sys.version_info[:2]]
    for derived in folds:
        describer = _Describer(_package(getattr(derived._step, "__module__", None) or ""), {})
        try:
            parts += map(describer.describe, (derived._step, derived._start, derived._events))
            parts.append(describer.describe(_subclasses(derived, declared)))
        except Exception as error:  # an object's own `__reduce__` may raise anything
            what = (
                str(error)
                if isinstance(error, _NotComparable)
                else f"something that cannot be read ({error})"
            )
            return FoldDigest(unknown=f"the fold {derived._name!r} uses {what}")
    return FoldDigest(_hash(parts))


def class_digest(kind: type[Event]) -> str:
    """A digest of all that decides how the events of a class are decoded. It raises if there can be none."""
    return _hash([kind.__time__, _Describer("", {}).describe(kind)])


def _subclasses(derived: Fold[Any], declared: Sequence[type[Event]]) -> list[type[Event]]:
    """The subclasses of a fold's event types, except those that a program defines as it runs."""
    found = {kind for kind in declared if issubclass(kind, derived._events)}
    for base in derived._events:
        for kind in subclasses(base) if base is not Event else ():
            if not ("<locals>" in kind.__qualname__ or origin_of(kind) or is_placeholder(kind)):
                found.add(kind)
    return sorted(found.difference(derived._events), key=lambda kind: (kind.__qualname__, kind.__module__))


def _package(module: str) -> str:
    return "stateward.engine" if module.startswith("stateward.engine") else module.partition(".")[0]


class _Describer:
    """Describes a value as nested lists of plain data, whose `repr` is the same in every process."""

    def __init__(self, own_package: str, seen: dict[int, tuple[int, object]]) -> None:
        self._own_package = own_package
        self._seen = seen
        """By id: each object met so far, with its number. Holding the object stops its id being reused."""

    def describe(self, value: Any) -> object:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is tuple or kind is list:
            return [kind.__name__, *map(self.describe, value)]
        if kind is dict or kind is types.MappingProxyType:
            return ["dict", *((self.describe(key), self.describe(item)) for key, item in list(value.items()))]
        if isinstance(value, set | frozenset):
            return [kind.__name__, *sorted(repr(self._set_member(member)) for member in value)]
        if id(value) in _IMPURE_BUILTINS or getattr(value, "__module__", None) in _IMPURE_MODULES:
            raise _NotComparable(f"{getattr(value, '__name__', 'the environment')}, which may give anything")
        if id(value) in self._seen:
            return ["again", self._seen[id(value)][0]]
        self._seen[id(value)] = (len(self._seen), value)
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if typing.get_origin(value) is not None:
            return ["generic", self.describe(typing.get_origin(value)), self.describe(typing.get_args(value))]
        return self._class(value) if isinstance(value, type) else self._object(value)

    def _set_member(self, member: Any) -> object:
        """Describe it with a copy of `_seen`, so that the order of the set's members makes no difference."""
        return (
            member
            if type(member) in _PLAIN
            else _Describer(self._own_package, dict(self._seen)).describe(member)
        )

    def _library(self, module: str) -> list[str] | None:
        """The name and version, unless it is the user's own code or has no version to go by."""
        package = _package(module)
        if package == self._own_package:
            return None
        if package in sys.stdlib_module_names or package in ("stateward.engine", "typing_extensions"):
            return [package]
        names = getattr(sys.modules.get(package), "__dict__", {})
        is_installed = "-packages" in (names.get("__file__") or "")  # site-packages or dist-packages
        return [package, str(names["__version__"])] if is_installed and "__version__" in names else None

    def _function(self, function: types.FunctionType) -> object:
        cells = {}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not assigned yet
                cells[name] = cell.cell_contents
        if library := self._library(function.__globals__.get("__name__", "")):
            return [library, function.__code__.co_qualname, self.describe(cells)]  # it may wrap the user's
        code = _analyse(function.__code__)
        for module in code.imports:
            if not (module and self._library(module)) or _package(module) in _IMPURE_MODULES:
                raise _NotComparable(f"an import inside {function.__name__!r}")
        if code.reads_a_file:
            raise _NotComparable(f"a file that {function.__name__!r} reads")
        used = []
        for is_global, name, *attributes in code.names:
            if is_global:
                value = function.__globals__.get(name, builtins.__dict__.get(name, _MISSING))
            else:
                value = cells.get(name, _MISSING)
            for attribute in attributes:
                if isinstance(value, types.ModuleType):
                    value = getattr(value, attribute, _MISSING)
            used.append(value)
        parts = (function.__defaults__, function.__kwdefaults__, function.__dict__, used)
        return [code.digest, *map(self.describe, parts)]

    def _class(self, kind: type) -> object:
        generic = vars(kind).get("__pydantic_generic_metadata__")
        if generic and generic["origin"]:
            return self.describe((generic["origin"], generic["args"]))
        if library := self._library(kind.__module__):
            return [library, kind.__qualname__]
        return [kind.__name__, self.describe(kind.__bases__), self.describe(dict(_members(kind)))]

    def _object(self, value: Any) -> object:
        if isinstance(value, types.ModuleType):
            if library := self._library(value.__name__):
                return [library, value.__name__]
            raise _NotComparable(f"the whole module {value.__name__!r}")
        if isinstance(value, enum.Enum):
            return self.describe((type(value), value.name, value.value))
        if isinstance(value, logging.Logger | typing.TypeVar):
            return type(value).__name__
        if isinstance(value, types.MethodType):
            return self.describe((value.__func__, value.__self__))
        if isinstance(value, property):
            return self.describe(value.fget)
        if isinstance(value, functools.cached_property):
            return self.describe(value.func)
        if isinstance(value, typing.ForwardRef):
            return value.__forward_arg__
        if type(value) is object:  # a sentinel
            return "object"
        for inner in ("__wrapped__", "__value__"):  # a class method or a cached function; a `type` alias
            if self._library(type(value).__module__) and hasattr(value, inner):
                return self.describe(getattr(value, inner))
        return self._pickled(value)

    def _pickled(self, value: Any) -> object:
        """What pickle would keep of it, which is all that it takes to make it again."""
        reduce = copyreg.dispatch_table.get(type(value))
        try:
            parts = reduce(value) if reduce else value.__reduce_ex__(4)
        except TypeError:
            raise _NotComparable(f"a {type(value).__name__}, whose state cannot be read") from None
        if isinstance(parts, str):
            return [self._library(getattr(value, "__module__", None) or ""), parts]
        return self.describe([list(part) if isinstance(part, Iterator) else part for part in parts])


def _members(kind: type) -> Iterator[tuple[str, object]]:
    """What a class body defines, without what Python and pydantic derive from it."""
    if issubclass(kind, BaseModel):
        kind.model_rebuild(raise_errors=False)  # or its fields would differ before and after its first use
        for name, field in kind.model_fields.items():
            yield name, (field.annotation, field.default, field.default_factory, field.alias, field.metadata)
        yield (
            "private",
            {name: (p.default, p.default_factory) for name, p in kind.__private_attributes__.items()},
        )
    elif dataclasses.is_dataclass(kind):
        yield "fields", [(field.name, field.type) for field in dataclasses.fields(kind)]
    elif issubclass(kind, enum.Enum):
        yield "members", {name: member.value for name, member in kind.__members__.items()}
    for name, member in list(vars(kind).items()):
        if name[0] == name[-1] == "_" and (type(member) is not types.FunctionType or "annotate" in name):
            continue
        if name != "_abc_impl" and not isinstance(member, types.MemberDescriptorType | enum.property):
            yield name, member


class _Code(typing.NamedTuple):
    """What a function's bytecode shows of it."""

    digest: str
    names: tuple[tuple[Any, ...], ...]
    """For each global or closure variable that it reads: whether it is a global, its name, and attributes."""
    imports: tuple[str, ...]
    reads_a_file: bool


@functools.lru_cache(maxsize=1_024)
def _analyse(outer: types.CodeType) -> _Code:
    """A function's code, with that of the functions and comprehensions inside it."""
    parts: list[object] = []
    names: list[list[Any]] = []
    imports, reads_a_file = [], False
    for code in _nested(outer):
        constants = [c for c in code.co_consts if not isinstance(c, types.CodeType)]
        parts += [code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames, code.co_argcount]
        parts.append(_Describer("", {}).describe(constants))
        reads_a_file = reads_a_file or not _FILE_READERS.isdisjoint(code.co_names)
        reading: list[Any] = []
        for step in dis.get_instructions(code):
            is_global = step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
            if is_global or (step.opcode in dis.hasfree and step.opname.endswith("DEREF")):
                names.append(reading := [is_global, step.argval])
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                reading.append(step.argval)
            elif step.opname != "EXTENDED_ARG":
                reading = []
            if step.opname == "IMPORT_NAME":
                imports.append(step.argval)
    unique = tuple(dict.fromkeys(map(tuple, names)))
    return _Code(_hash(parts), unique, tuple(imports), reads_a_file)


def _hash(parts: list[object]) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


def _nested(code: types.CodeType) -> Iterable[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)
