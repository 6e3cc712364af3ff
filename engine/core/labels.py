"""Words for guards, hooks and durations, as they stand in records, errors and diagrams."""

import ast
import functools
import inspect
import linecache
import math
from collections.abc import Iterable
from datetime import timedelta
from types import CodeType
from typing import TypeVar

T = TypeVar("T")
Duration = float | timedelta

_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def in_seconds(duration: Duration, what: str = "a duration") -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"{what} must be a number of seconds or a timedelta, 0 or more; got {duration!r}.")
    return float(value)


def exactly(seconds: float) -> str:
    for unit, size in _UNITS:
        if seconds >= size and seconds % size == 0:
            return f"{seconds / size:.12g} {unit}"
    return f"{seconds:.12g} s"


def roughly(seconds: float) -> str:
    for unit, size in _UNITS:
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def name_of(function: object) -> str:
    """A function's name, or for a lambda what it computes.

    Stored keys are made of this, so it must never change, even though a lambda inside another on the same
    line gets the outer one's text. `introspect.label_of` gives the right text to show.
    """
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", type(function).__name__)
    if name == "<lambda>" and inspect.isfunction(function):
        code = function.__code__
        found = lambda_candidates(code)
        return ast.unparse(found[0].body) if found else without_source(code)
    return str(name)


def is_async(function: object) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def listed(items: Iterable[T], option: str) -> tuple[T, ...]:
    """For an option that takes several things, and is easily given just one."""
    if not isinstance(items, Iterable):
        raise TypeError(f"{option}= takes a list, even of one. Write {option}=[...].")
    return tuple(items)


def takes(function: object, count: int) -> bool:
    """Whether a function can be called with this many positional arguments."""
    if not callable(function):
        return False
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # a built-in that does not tell
        pass
    return True


def without_source(code: CodeType) -> str:
    """Words for a lambda whose text cannot be found."""
    return " ".join(("test of", *(code.co_names or ("the event",))))


def lambda_candidates(code: CodeType) -> list[ast.Lambda]:
    """The lambdas in the source whose bodies hold this code, outermost first.

    If Python keeps no columns (`-X no_debug_ranges`), these are all the lambdas that start on its line.
    """
    spots = [
        (line, column)
        for line, _, column, end in code.co_positions()
        if line is not None and column is not None and end
    ]
    return [
        node
        for node in _lambdas("".join(linecache.getlines(code.co_filename))).get(code.co_firstlineno, ())
        if not spots or any(_holds(node.body, spot) for spot in spots)
    ]


def _holds(node: ast.expr, spot: tuple[int, int]) -> bool:
    return (node.lineno, node.col_offset) <= spot < (node.end_lineno or 0, node.end_col_offset or 0)


@functools.lru_cache(maxsize=8)
def _lambdas(source: str) -> dict[int, list[ast.Lambda]]:
    by_line: dict[int, list[ast.Lambda]] = {}
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return by_line
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            by_line.setdefault(node.lineno, []).append(node)
    return by_line
