"""Checks on the arguments that users pass to the public API."""

import inspect
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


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
