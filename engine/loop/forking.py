"""Keeping objects usable in the child of an `os.fork`, which has their memory and none of their threads.

A registered object's `after_fork` is called in the child. It may also have `before_fork` and
`after_fork_in_parent`. They are called in the order of registration, so a store is ready before its agent.
"""

import itertools
import os
import weakref
from collections.abc import Callable
from threading import get_ident
from typing import Protocol


class Forkable(Protocol):
    """An object with threads, locks or connections that a child process must replace."""

    def after_fork(self) -> None: ...


_registered: weakref.WeakValueDictionary[int, Forkable] = weakref.WeakValueDictionary()
_numbers = itertools.count()
_forking: dict[int, list[Forkable]] = {}
"""For each thread that is in the middle of a fork: the objects that were registered when it began."""


def register(forkable: Forkable) -> None:
    _registered[next(_numbers)] = forkable


def in_child(reset: Callable[[], object]) -> None:
    """Call `reset` in the child of every fork, for a module's global state."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def _before() -> None:
    forkables = _forking[get_ident()] = [f for ref in _registered.valuerefs() if (f := ref()) is not None]
    _call_each(forkables, "before_fork")


def _call_each(forkables: list[Forkable], method: str) -> None:
    for forkable in forkables:
        if hasattr(forkable, method):
            getattr(forkable, method)()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before,
        after_in_parent=lambda: _call_each(_forking.pop(get_ident()), "after_fork_in_parent"),
        after_in_child=lambda: _call_each(_forking.pop(get_ident()), "after_fork"),
    )
