"""Checks on the arguments that users pass to the public API."""

import inspect
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def listed(items: Iterable[T], option: str) -> tuple[T, ...]:
    """The items of an option that takes a list. Raises `TypeError` if it was given one bare item."""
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
    except ValueError:  # a built-in with no signature
        pass
    return True
