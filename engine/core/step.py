"""The decision: which row takes this event here. `transitions` makes it.

A definition has one `transitions.Machine`, shared by all its runs. A run is never added to it as a model;
each decision drives a throwaway `Match` instead. Guards, bounds, timers and history are conditions, and
the exit and entry of its states name those whose hooks the runtime must then run.
"""

from typing import Any

import transitions

from stateward.engine.core.events import Event, Failed, Timeout
from stateward.engine.core.rows import History
from stateward.engine.core.run_state import RunState
from stateward.engine.core.table import Edge, Node, Table


class Match:
    """The model that `transitions` drives, and afterwards its answer."""

    __slots__ = ("edge", "enters", "event", "exits", "refused", "run_state", "state")

    edge: Edge

    def __init__(self, run_state: RunState, event: Event) -> None:
        self.state = run_state.node.key
        self.run_state = run_state
        self.event = event
        self.refused: list[str] = []
        self.exits: tuple[Node, ...] = ()
        self.enters: tuple[Node, ...] = ()


class GuardRaised(Exception):
    """A guard or a timer's function raised `__cause__`."""

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def error(self) -> BaseException:
        return self if self.__cause__ is None else self.__cause__  # an exception may be falsy


class _State(transitions.State):
    """Leaving or entering it names the states whose hooks are due, without an INFO line in the user's log."""

    name = value = ""  # in place of properties that allow for enums, and are read six times a step

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = self.value = name

    def enter(self, event_data: Any) -> None:
        event_data.model.enters = event_data.model.edge.enters

    def exit(self, event_data: Any) -> None:
        event_data.model.exits = event_data.model.edge.exits


class _Machine(transitions.Machine):
    """Here states are always names, so the other forms need not be tried."""

    # In place of properties that make lists of what they are given, and are read at every step.
    prepare_event = before_state_change = after_state_change = finalize_event = ()  # type: ignore[assignment]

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
            model=[], states=states, initial=None, auto_transitions=False, send_event=True, prepare_event=[],
            before_state_change=[], after_state_change=[], finalize_event=[],
        )  # fmt: skip
        self._triggers: dict[type[Event], transitions.Event] = {}

    def choose(self, run_state: RunState, event: Event, now: float) -> Match | None:
        """The first row that takes the event, if any. Nothing is changed."""
        trigger = self._triggers.get(type(event)) or self._trigger(type(event))
        choice = Match(run_state, event)
        if choice.state not in trigger.transitions:
            return None
        run_state.log._pending_event = (event, now)
        try:
            return choice if trigger.trigger(choice) else None
        finally:
            run_state.log._pending_event = None

    def _trigger(self, kind: type[Event]) -> transitions.Event:
        """Rows take subclasses, so each concrete type gets a trigger made of all the rows that match it."""
        trigger = transitions.Event(kind.__tag__, self._machine)
        for node in self._table.leaves:
            for edge in node.edges:
                if issubclass(kind, edge.row.event):
                    target = edge.target and edge.target.key
                    transition = transitions.Transition(node.key, target)  # type: ignore[arg-type]
                    transition.conditions.append(_Condition(self._table, edge))
                    trigger.add_transition(transition)
        self._triggers[kind] = trigger
        return trigger


class _Condition(transitions.core.Condition):
    """All that one row asks of an event, beyond its type."""

    def __init__(self, table: Table, edge: Edge) -> None:
        super().__init__(edge.label)
        self._table, self._edge = table, edge
        self._history = edge.row.target if isinstance(edge.row.target, History) else None

    def check(self, event_data: Any) -> bool:
        choice: Match = event_data.model
        run_state, event, edge = choice.run_state, choice.event, self._edge
        row = edge.row
        if (
            row.timer
            and isinstance(event, Timeout)
            and (event.state, event.timer) != (edge.owner.name, row.timer)
        ):
            return False
        if self._history and self._recalled(self._history, run_state) is not edge.target:
            return False
        try:
            passed = (not row.bound or run_state.taken(edge) < row.bound) and (
                not row.guard or row.guard(run_state.log, event)
            )
        except Exception as error:
            if not (isinstance(event, Failed) and event.source == "guard"):
                raise GuardRaised(row.guard_name or "") from error
            passed = False  # a broken guard must not keep its own failure from a later row
        if not passed:
            choice.refused.append(edge.label)
            return False
        choice.edge = edge
        return True

    def _recalled(self, history: History, run_state: RunState) -> Node:
        table, edge = self._table, self._edge
        if table.node_of[history.group] in edge.exits:
            return table.resolve_history(history, edge.source)
        last = run_state.history.get(history.group.name)
        return table.resolve_history(history, None if last is None else table.nodes.get(last))
