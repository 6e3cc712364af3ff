"""Two sources of rows that let a table say a thing once: `Choice` and `anywhere`."""

from typing import NoReturn

from stateward.engine.core.events import Event
from stateward.engine.core.states import In, State


class Choice(State[In]):
    """A state that does no work and does not wait: its rows pass on the event that entered it.

    Use it to choose the first state of a run, or where several rows lead to the same decision.

        route = Choice("route")
        rows = [route.on(Query).when(is_recent).to(web), route.on(Query).to(retrieve)]

    The event is in the log once, and is already there when these guards run. If no row takes it, the state
    fails as a "bug". `Machine` raises `DefinitionError` if it has a timer, or a row that stays or defers.
    """

    def __init__(self, name: str, *, doc: str = "") -> None:
        super().__init__(name, doc=doc)


class Anywhere(State[Event]):
    """The type of `anywhere`. It is never entered, and has no rows of its own, so all machines can share it."""

    def on_enter(self, hook: object) -> NoReturn:
        raise TypeError("anywhere has no hooks. For every state, write Machine(on_enter=...).")

    def on_exit(self, hook: object) -> NoReturn:
        raise TypeError("anywhere has no hooks. For every state, write Machine(on_exit=...).")


anywhere: State[Event] = Anywhere("anywhere")
"""Begins a row for every state of a machine: `anywhere.on(Failed).to(ask_operator)`.

It is tried after a state's own rows and its groups', and does not apply in its own target.
"""
