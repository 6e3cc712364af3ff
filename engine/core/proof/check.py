"""Every check, on a machine and on its children."""

import math
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from stateward.engine.core.proof.bounds import Bounds, lasso
from stateward.engine.core.proof.breaches import Breaches
from stateward.engine.core.proof.finish import traps
from stateward.engine.core.proof.moves import Moves, children_of
from stateward.engine.core.proof.report import Finding, Report, Rule
from stateward.engine.core.proof.walks import Exits, Path, components
from stateward.engine.core.table import Node
from stateward.engine.core.vocabulary import Approve, Reject

if TYPE_CHECKING:
    from stateward.engine.core.machine import Machine

WARNINGS = ("unrouted failure", "no deadline")


def check(machine: "Machine", strict: bool) -> Report:
    proof = _Proof()
    proof.examine(machine, [], has_deadline=False)
    findings = sorted(proof.findings.values(), key=lambda finding: finding.rule in WARNINGS)
    warnings = tuple(finding for finding in findings if finding.rule in WARNINGS and not strict)
    faults = tuple(findings[: len(findings) - len(warnings)])
    return Report(machine.name, faults, warnings, tuple(proof.proved), proof.visits, proof.visits_per_turn)


class _Proof:
    def __init__(self) -> None:
        self.moves_of = cache(Moves)
        self.findings: dict[object, Finding] = {}
        self.proved: dict[str, None] = {}
        self.visits: dict[str, int | None] = {}
        self.visits_per_turn: dict[str, int | None] = {}
        self.names: dict[Node, str] = {}
        self.examined: set[tuple[Machine, bool]] = set()

    def examine(self, machine: "Machine", stem: Path, *, has_deadline: bool) -> None:
        """`has_deadline` says that a timer of an ancestor will cancel this machine's runs."""
        if (machine, has_deadline) in self.examined:
            return
        self.examined.add((machine, has_deadline))
        table = machine._table
        moves = self.moves_of(table)
        self.names |= {node: f"{table.name}/{node.name}" if stem else node.name for node in table.leaves}
        in_run = Bounds([moves.start], moves.all[1:])
        in_turn = Bounds(
            [m for m in moves.all if m.cause != "own"], [m for m in moves.all if m.cause == "own"]
        )
        for bounds, counts in ((in_run, self.visits), (in_turn, self.visits_per_turn)):
            for node in (*moves.nodes, *table.leaves):
                most = bounds.visits.get(node, 0)
                counts[self.names[node]] = None if most == math.inf else int(most)
        for node in moves.nodes:
            for child in children_of(node):
                way = stem + moves.search.to(node)
                self.examine(child, way, has_deadline=has_deadline or moves.has_deadline(node))
        for knot in in_turn.endless:
            path = lasso(knot, moves.search)
            self.add("endless loop", _endless(path, self.names, bool(table.keep)), stem + path)
        for rule, message, node in (*self._traps(moves), *self._gaps(moves, has_deadline)):
            self.add(rule, message, stem + moves.search.to(node))
        for requirement in machine._require:
            where = f"in {table.name!r}, " if stem else ""
            if breach := Breaches(self.moves_of).shortest(table, requirement):
                self.add("requirement", f"{where}{requirement}, but {breach.how}.", stem + breach.path)
            else:
                self.proved[f"{where}{requirement}"] = None

    def add(self, rule: Rule, message: str, path: Path) -> None:
        names = tuple(self.names[move.target] for move in path)
        rows = tuple(move.edge.label if move.edge else "child" for move in path[1:])
        self.findings.setdefault((rule, message), Finding(rule, message, names, rows))

    def _traps(self, moves: Moves) -> Iterator[tuple[Rule, str, Node]]:
        """Of each set of trapped states that lead to one another and no further, the nearest."""
        trapped = dict.fromkeys(() if moves.table.keep else traps(moves))
        inner: Exits = {node: [m for m in moves.exits[node] if m.target in trapped] for node in trapped}
        number = components(inner)
        passing = {number[n] for n in trapped if any(number[m.target] != number[n] for m in inner[n])}
        for node in trapped:
            if number[node] not in passing:
                passing.add(number[node])
                message = (
                    f"a run in {self.names[node]!r} may be left with no way to a final state. Add a row towards "
                    "one that no count or timer can use up, or pass forever=True if runs should never end."
                )
                yield "no way to finish", message, node

    def _gaps(self, moves: Moves, has_deadline: bool) -> Iterator[tuple[Rule, str, Node]]:
        for node in moves.nodes:
            name = self.names[node]
            if node.kind in ("working", "each") and not moves.routes_failure(node):
                work = (node.serves or node).name
                fix = f"Add recover({work}, escalate=...), or an on(Failed) row with no guard or bound."
                yield (
                    "unrouted failure",
                    f"a failure in {name!r} can end the run with no row taken. {fix}",
                    node,
                )
            if not node.takes or not moves.waits(node) or has_deadline or moves.has_deadline(node):
                continue
            # Waiting is a monitor's job, so there only a wait that plainly is for a person needs an end.
            is_asking = node.role == "escalate" or any(issubclass(t, Approve | Reject) for t in node.takes)
            if is_asking or not moves.table.keep:
                events = " or ".join(kind.__name__ for kind in node.takes)
                fix = f"Add {node.name}.after(...).to(...), with no guard or bound."
                yield "no deadline", f"{name!r} can wait for {events} for ever. {fix}", node


def _endless(path: Path, names: dict[Node, str], forever: bool) -> str:
    entry = next(index for index, move in enumerate(path) if move.target is path[-1].target)
    lap = path[entry + 1 :]
    fix = "Put .at_most(n) on one of its rows"
    if any(move.budgets for move in lap):
        fix = 'Each lap restarts its per="input" counts. Put .at_most(n) on the row that goes back'
    rest = ", or let it rest in a state with a timer" if forever else ""
    return f"a run can come back to {names[path[-1].target]!r} for ever with no outside event. {fix}{rest}."
