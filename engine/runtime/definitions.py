"""An agent's machine, with those of its children: all that is needed to interpret a run, and nothing that does I/O."""

import math

from stateward.engine.core.durations import in_seconds
from stateward.engine.core.errors import MachineChanged
from stateward.engine.core.events import Event
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.limits import Limits
from stateward.engine.core.machine import Machine
from stateward.engine.core.recorder import ToFailed
from stateward.engine.core.records import Record
from stateward.engine.core.run_state import RunState
from stateward.engine.journal.store import Head


class Definitions:
    """Finds the machine of a run, and makes interpreters for it."""

    def __init__(self, root: Machine, limits: Limits, to_failed: ToFailed) -> None:
        self.root, self.limits, self.to_failed = root, limits, to_failed
        self.turn_seconds = math.inf if limits.seconds is None else in_seconds(limits.seconds)
        below = (child for table in root._table.family for node in table.leaves for child in node.machines)
        self.machines = {machine.name: machine for machine in (root, *below)}

    def machine_of(self, head: Head) -> Machine:
        if head.root != self.root.name or head.machine not in self.machines:
            raise MachineChanged(
                f"run {head.id!r} belongs to machine {head.machine!r}, and this agent has {self.root.name!r}. "
                "Use an agent of that machine, or another id."
            )
        return self.machines[head.machine]

    def new_interpreter(self, machine: Machine, run: str) -> Interpreter:
        """For a run with no records yet."""
        return Interpreter(machine, RunState(machine._table, run), self.limits, self.to_failed)

    def decode(self, record: Record, machine: Machine | None = None) -> Event:
        return (machine or self.root)._table.registry.event_of(record)
