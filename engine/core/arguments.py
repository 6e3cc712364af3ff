"""Checks on the arguments that users pass to the public API."""

import inspect
from collections.abc import Iterable
from typing import TypeVar

from stateward.engine.core.events import Event, is_event
from stateward.engine.core.text import fix_surrogates

T = TypeVar("T")


def listed(items: Iterable[T], option: str) -> tuple[T, ...]:
    """The items of an option that takes a list. Raises `TypeError` if it was given one bare item."""
    if not isinstance(items, Iterable):
        raise TypeError(f"{option}= takes a list, even of one. Write {option}=[...].")
    return tuple(items)


def check_id(id: str, what: str = "a run's id") -> str:
    """Return an id or a key, or raise `ValueError` unless every store can hold it."""
    if not isinstance(id, str) or not 0 < len(id) <= 1_000 or "\0" in id or fix_surrogates(id) != id:
        raise ValueError(f"{what} must be text of 1 to 1,000 characters, with no NUL; got {repr(id)[:60]}.")
    return id


def check_event(event: Event, advice: str) -> Event:
    """Return an event, or raise `TypeError`. `advice` is the fix, unless the mistake is to pass the class."""
    if not isinstance(event, Event):
        fix = f"Write {event.__name__}(...)." if is_event(event) else advice
        raise TypeError(f"{repr(event)[:60]} is not an event. {fix}")
    return event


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
