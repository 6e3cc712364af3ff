"""Reads guards for the names and values that they may test, so that a rehearsal knows what is worth varying."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from enum import Enum
from types import CodeType, FunctionType, MethodType, ModuleType

from stateward.engine.core.introspect import bound_values, dotted_names, globals_read, underlying

_DEPTH = 4
"""How many calls deep a guard's helpers are read."""
_WORD = re.compile(r"[\w.-]{1,64}")


@dataclass
class Mentions:
    """What some functions mention, in the order found. Dictionaries serve as ordered sets."""

    names: dict[str, None] = field(default_factory=dict)
    """Attributes and globals."""
    words: dict[str, None] = field(default_factory=dict)
    """Texts that are one word."""
    numbers: dict[float, None] = field(default_factory=dict)


def mentions_of(functions: Iterable[object]) -> Mentions:
    """What these functions and their helpers mention: in their code, their closures and their globals."""
    found, seen = Mentions(), dict[int, object]()
    level = list(functions)
    for _ in range(_DEPTH):
        fresh = [seen.setdefault(id(each), each) for each in level if id(each) not in seen]
        level = [helper for each in fresh for value in _values_in(each) for helper in _add(value, found)]
    return found


def _values_in(function: object) -> Iterator[object]:
    if (plain := underlying(function)) is None:
        return
    yield plain.__code__
    named = globals_read(plain) | bound_values(function)
    yield from named.values()
    owner = getattr(function, "__self__", function)
    for name in plain.__code__.co_names:  # such as `self.CODES` or `self.helper`
        member = getattr(type(owner), name, None)
        yield MethodType(member, owner) if isinstance(member, FunctionType) else member
    for first, *rest in sorted(dotted_names(plain.__code__)):  # such as `Code.DECLINED`
        value = named.get(first)
        for name in rest:
            value = getattr(value, name, None) if isinstance(value, type | ModuleType) else None
        yield value


def _add(value: object, found: Mentions, depth: int = _DEPTH) -> Iterator[object]:
    """Note a value, and yield the functions in it."""
    inner: Iterable[object] = ()
    match value:
        case Enum():
            inner = [value.value]
        case str() if _WORD.fullmatch(value):
            found.words[value] = None
        case bool() | type() | ModuleType():
            pass
        case int() | float():
            found.numbers[value] = None
        case timedelta():
            found.numbers[value.total_seconds()] = None
        case CodeType():
            found.names |= dict.fromkeys(value.co_names)
            inner = value.co_consts
        case set() | frozenset():
            inner = sorted((each for each in value if isinstance(each, str | int | Enum)), key=str)
        case tuple() | list() | Mapping():
            inner = value
        case _ if callable(value):
            yield value
    for each in list(inner)[:200] if depth else ():
        yield from _add(each, found, depth - 1)
