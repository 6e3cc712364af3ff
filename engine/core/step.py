"""The decision: which row takes this event here. `transitions` makes it.

A definition has one `transitions.Machine`, shared by all its runs. A run is never added to it as a model;
each decision drives a throwaway `Choice` instead. Guards, bounds, timers and history are conditions, and
the `on_exit` and `on_enter` callbacks name the states whose hooks the runtime must then run.
"""

from collections.abc import Callable
from typing import Any

import transitions

from stateward.engine.core.events import Event, Failed, Timeout, time_of
from stateward.engine.core.position import Position
from stateward.engine.core.rows import History
from stateward.engine.core.table import Edge, Node, Table

Condition = Callable[[transitions.EventData], bool]


class Choice:
    """The model that `transitions` drives, and afterwards its answer."""

    __slots__ = ("edge", "enters", "event", "exits", "position", "refused", "state")

    edge: Edge

    def __init__(self, position: Position, event: Event) -> None:
        self.state = position.node.key
        self.position = position
        self.event = event
        self.refused: list[str] = []
        self.exits: tuple[Node, ...] = ()
        self.enters: tuple[Node, ...] = ()


class GuardRaised(Exception):
    """A guard or a timer's function raised `__cause__`."""

    def __init__(self, name: str) -> None:
        self.name = name


class _State(transitions.State):
    """Without the INFO line for each callback, which would flood a user's log."""

    name = value = ""  # in place of properties that allow for enums, and are read six times a step

    def __init__(self, name: str) -> None:
        super().__init__(name, on_enter=_enter, on_exit=_exit)
        self.name = self.value = name

    def enter(self, event_data: transitions.EventData) -> None:
        event_data.machine.callbacks(self.on_enter, event_data)

    def exit(self, event_data: transitions.EventData) -> None:
        event_data.machine.callbacks(self.on_exit, event_data)


class _Machine(transitions.Machine):
    """Here callbacks are always functions and states always names, so the other forms need not be tried."""

    def callbacks(self, funcs: Any, event_data: transitions.EventData) -> None:
        for callback in funcs:
            callback(event_data)

    def get_state(self, state: Any) -> transitions.State:
        return self.states[state]

    def get_model_state(self, model: Any) -> transitions.State:
        return self.states[model.state]

    def set_state(self, state: Any, model: Any = None) -> None:
        model.state = state


class Stepper:
    def __init__(self, table: Table) -> None:
        self._table = table
        states = [_State(n.key) for n in table.leaves]
        self._machine = _Machine(
            model=[], states=states, initial=None, auto_transitions=False, send_event=True
        )
        self._triggers: dict[type[Event], transitions.Event] = {}

    def choose(self, position: Position, event: Event, now: float) -> Choice | None:
        """The first row that takes the event, if any. Nothing is changed."""
        trigger = self._triggers.get(type(event)) or self._trigger(type(event))
        choice = Choice(position, event)
        if choice.state not in trigger.transitions:
            return None
        before, position.log.now = position.log.now, time_of(event, now) if event.__time__ else now
        try:
            return choice if trigger.trigger(choice) else None
        finally:
            position.log.now = before

    def _trigger(self, kind: type[Event]) -> transitions.Event:
        """Rows take subclasses, so each concrete type gets a trigger made of all the rows that match it."""
        trigger = transitions.Event(kind.__tag__, self._machine)
        for node in self._table.leaves:
            for edge in node.edges:
                if issubclass(kind, edge.row.event):
                    target = edge.target and edge.target.key
                    conditions: list[Any] = [_condition(self._table, edge)]
                    trigger.add_transition(transitions.Transition(node.key, target, conditions))  # type: ignore[arg-type]
        self._triggers[kind] = trigger
        return trigger


def _condition(table: Table, edge: Edge) -> Condition:
    row = edge.row
    guard, bound, timer = row.guard, row.bound, row.timer
    history = row.target if isinstance(row.target, History) else None

    def holds(data: transitions.EventData) -> bool:
        choice: Choice = data.model  # type: ignore[assignment]
        position, event = choice.position, choice.event
        if timer and isinstance(event, Timeout) and (event.state, event.timer) != (edge.owner.name, timer):
            return False
        if history:
            left_now = table.node_of[history.group] in edge.exits
            last = edge.source if left_now else table.nodes.get(position.history.get(history.group.name))  # type: ignore[arg-type]
            if table.recall(history, last) is not edge.target:
                return False
        try:
            passed = (not bound or position.taken(edge) < bound) and (not guard or guard(position.log, event))
        except Exception as error:
            if not (isinstance(event, Failed) and event.source == "guard"):
                raise GuardRaised(row.guard_name or "") from error
            passed = False  # a broken guard must not keep its own failure from a later row
        if not passed:
            choice.refused.append(edge.label)
            return False
        choice.edge = edge
        return True

    return holds


def _exit(data: Any) -> None:
    data.model.exits = data.model.edge.exits


def _enter(data: Any) -> None:
    data.model.enters = data.model.edge.enters
