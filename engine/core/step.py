"""Choosing the row that takes an event.

Each definition has one `transitions.Machine`, shared by all its runs. The library finds the rows for the event's
type and the current state, and tries them in order. A row's guard, bound, timer and history are its condition.
To the library every row is an internal transition, because a run moves only when its record is applied.
"""

from typing import Any

import transitions

from stateward.engine.core.events import Event, Failed, Timeout
from stateward.engine.core.records import Sender
from stateward.engine.core.rows import History
from stateward.engine.core.run_state import RunState
from stateward.engine.core.table import Edge, Node, Table


class Match:
    """The throwaway model that `transitions` is given for one decision. Afterwards it holds the result."""

    __slots__ = ("edge", "event", "refused", "run_state", "spent", "state")

    edge: Edge

    def __init__(self, run_state: RunState, event: Event) -> None:
        self.state = run_state.node.key
        self.run_state = run_state
        self.event = event
        self.refused: list[str] = []
        """The labels of the earlier rows whose guard or bound did not pass."""
        self.spent: list[str] | None = None
        """If any of those has both a guard and a bound: the ones that their bound refused."""


class GuardRaised(Exception):
    """A guard or a timer's function raised `__cause__`."""

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def error(self) -> BaseException:
        return self if self.__cause__ is None else self.__cause__  # an exception may be falsy


class _State(transitions.State):
    """A state whose name is a plain attribute. The base class has a property, which allows for enums."""

    name = ""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


class _Machine(transitions.Machine):
    """With `_State`, this skips lookups that the library repeats at every step. That saves 8% of a step."""

    # Properties in the base class.
    prepare_event = finalize_event = ()  # type: ignore[assignment]

    def callbacks(self, funcs: Any, event_data: Any) -> None:
        """None are registered: the runtime runs the hooks, once the record is durable."""

    def get_model_state(self, model: Any) -> transitions.State:
        return self.states[model.state]


class _Transition(transitions.Transition):
    """A row has only a condition. Skipping the base class's empty callback lists saves 7% of a step."""

    def execute(self, event_data: Any) -> bool:
        return self._eval_conditions(event_data)


class Stepper:
    """Chooses rows from one table. It keeps nothing about a run, so runs and threads can share it."""

    def __init__(self, table: Table) -> None:
        self._table = table
        states = [_State(node.key) for node in table.leaves]
        self._machine = _Machine(model=[], states=states, initial=None, auto_transitions=False)
        self._triggers: dict[type[Event], transitions.Event] = {}

    def choose(
        self, run_state: RunState, event: Event, now: float, sender: Sender | None = None
    ) -> Match | None:
        """The first row that takes the event, if any. The run is not changed."""
        trigger = self._triggers.get(type(event)) or self._build_trigger(type(event))
        match = Match(run_state, event)
        if match.state not in trigger.transitions:
            return None
        log = run_state.log
        log._pending_event, log._sender = (event, now), sender
        try:
            return match if trigger.trigger(match) else None
        finally:
            log._pending_event = log._sender = None

    def _build_trigger(self, kind: type[Event]) -> transitions.Event:
        """Rows take subclasses, so each concrete type gets a trigger made of all the rows that match it."""
        trigger = transitions.Event(kind.__tag__, self._machine)
        for node in self._table.leaves:
            for edge in node.edges:
                if issubclass(kind, edge.row.event):
                    transition = _Transition(node.key, None)  # type: ignore[arg-type]
                    transition.conditions.append(_Condition(self._table, edge))
                    trigger.add_transition(transition)
        self._triggers[kind] = trigger
        return trigger


class _Condition(transitions.core.Condition):
    """Checks a row's timer, history, bound and guard. The trigger has already matched the event's type."""

    def __init__(self, table: Table, edge: Edge) -> None:
        super().__init__(edge.label)
        self._table, self._edge = table, edge
        self._timer = (edge.owner.name, edge.row.timer)
        self._history = edge.row.history

    def check(self, event_data: Any) -> bool:
        match: Match = event_data.model
        run_state, event, edge = match.run_state, match.event, self._edge
        row = edge.row
        if row.timer and isinstance(event, Timeout) and (event.state, event.timer) != self._timer:
            return False
        if self._history and self._history_target(self._history, run_state) is not edge.target:
            return False
        is_spent = row.bound and run_state.taken(edge) >= row.bound
        try:
            passed = not is_spent and (not row.guard or row.guard(run_state.log, event))
        except Exception as error:
            if not (isinstance(event, Failed) and event.source == "guard"):
                raise GuardRaised(row.guard_name or "") from error
            passed = False  # the event is already a guard's failure, so let a later row take it
        if not passed:
            match.refused.append(edge.label)
            if row.bound and row.guard:
                match.spent = (match.spent or []) + ([edge.label] if is_spent else [])
            return False
        match.edge = edge
        return True

    def _history_target(self, history: History, run_state: RunState) -> Node:
        table, edge = self._table, self._edge
        if table.node_of[history.group] in edge.exits:
            return table.resolve_history(history, edge.source)
        last = run_state.history.get(history.group.name)
        return table.resolve_history(history, None if last is None else table.nodes.get(last))
