"""Which rows the trials took, in the machine and in its children."""

from functools import partial
from typing import Unpack

from stateward.diagrams import Options, locate
from stateward.diagrams.formats import FORMATS, draw
from stateward.diagrams.picture import Picture
from stateward.diagrams.table import Mark, Row, State, Table, tabulate
from stateward.engine.core.machine import Machine
from stateward.engine.core.validation import next_states, reachable
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.testing.rehearsal.trial import family


class Coverage:
    """Collects the rows and states that the trials reached, to list or draw those that they missed."""

    def __init__(self, machine: Machine) -> None:
        self._graph = graph = machine.to_graph()
        self._seen: set[str | None] = set()
        states = tabulate(graph).states.values()
        recursive = {name for state in states for name in state.node.get("recurses", ())}
        scopes = {state.within[-1] if state.within else graph["name"]: state.within for state in states}
        self._scopes = {name: scopes[name] for name in recursive}
        """Where each machine that contains itself is drawn."""
        self._unusable = _unusable_states(machine)

    def add(self, outcome: Outcome) -> None:
        for run, within in family(outcome):
            drawn = self._as_drawn(within)
            taken = {(r.source, r.row, r.target): r for r in run.records if r.kind not in ("note", "late")}
            for record in taken.values():
                self._seen.update(locate(record.to_dict(), within=drawn))

    def _as_drawn(self, within: tuple[str, ...]) -> tuple[str, ...]:
        """The runs of a machine that contains itself share one drawing, whatever their depth."""
        scope: tuple[str, ...] = ()
        for each, machine in zip(within[::2], within[1::2], strict=True):
            scope = self._scopes.get(machine, (*scope, each, machine))
        return scope

    def _is_usable(self, state: State) -> bool:
        path = (self._graph["name"], *state.within, state.name)
        return self._unusable.isdisjoint(zip(path[::2], path[1::2], strict=True))

    def _possible_rows(self, table: Table) -> list[Row]:
        usable = {None, *(id for id, state in table.states.items() if self._is_usable(state))}
        return [row for row in table.rows if {row.source, row.target} <= usable]

    def rows(self) -> list[tuple[str, bool]]:
        """Each row in words, and whether it was taken."""
        table, found = tabulate(self._graph), []
        for row in self._possible_rows(table):
            edge, child = row.edge, table.states[row.source].within[-1:]
            label, target = edge["label"], edge["target"]
            arrow = f"({label})" if target is None else f"--{label}--> {target}"
            found.append((f"{'/'.join((*child, edge['source']))} {arrow}", row.id in self._seen))
        return found

    def picture(self, **options: Unpack[Options]) -> Picture:
        table = tabulate(self._graph)
        possible = self._possible_rows(table)
        missed = [row for row in possible if row.id not in self._seen]
        for row in missed:
            row.mark = Mark("removed", ("never taken",), 0.5)
        for id, state in table.states.items():
            if (
                id not in self._seen
                and state.node["kind"] not in ("group", "anywhere")
                and self._is_usable(state)
            ):
                state.mark = Mark("removed", ("never entered",))
        summary = f"{len(missed)} of {len(possible)} rows never taken"
        table.caption.append(f"{summary} in rehearsal")
        table.legend["removed"] = "never taken"
        formats = [format for format in FORMATS if format != "markdown"]
        return Picture(summary, partial(draw, table), formats, options)


def _unusable_states(machine: Machine) -> set[tuple[str, str]]:
    """The states of turns' approvals that no call can need, each as the names of its machine and itself."""
    if (rules := machine._table.rulebook) and rules.awaiting_approval:
        return set()
    found = set()
    for table in machine._table.family:
        reached = set(reachable(table.first, next_states, None))
        for unused in (leaf for leaf in table.leaves if leaf.state._is_only_for_rules):
            behind = reached.difference(reachable(table.first, next_states, unused))
            found |= {(table.name, node.name) for node in behind}
    return found
