"""Two sources of rows that let a table say a thing once: `Choice` and `anywhere`."""

from typing import NoReturn

from stateward.engine.core.events import Event
from stateward.engine.core.states import In, State


class Choice(State[In]):
    """A state that does no work and does not wait: its rows pass on the event that entered it.

    Use it to choose the first state of a run, or where several rows lead to the same decision. The event is in the
    log only once, and is already there when the choice's guards run. If no row takes the event, the state fails as
    a "bug". `Machine` raises `DefinitionError` if a choice has a timer, or a row that stays or defers.

    Args:
        name: Its name, as for `State`.
        doc: A description, which diagrams show.

    Example:
        ::

            from stateward.engine import Agent, Choice, Event, Final, Log, Machine

            class Refund(Event):
                amount: int

            def is_small(log: Log, refund: Refund) -> bool:
                return refund.amount < 50

            route = Choice("route")
            machine = Machine(
                "refunds",
                route.on(Refund).when(is_small).to(Final("paid")),
                route.on(Refund).to(Final("declined")),
                initial=route,
            )
            assert Agent(machine).run(Refund(amount=20)).path == ["route", "paid"]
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
"""Stands for every state of a machine at the start of a row, as in `anywhere.on(Failed).to(ask_operator)`.

Such a row is tried after a state's own rows and those of its groups. It does not apply in its own target.
"""
