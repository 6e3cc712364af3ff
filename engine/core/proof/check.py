"""Every check, on a machine and on its children."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Literal

from stateward.engine.core.events import Cancelled, Event, Timeout
from stateward.engine.core.introspect import label_of
from stateward.engine.core.proof.bounds import Bounds, lasso
from stateward.engine.core.proof.breaches import Breaches
from stateward.engine.core.proof.finish import traps
from stateward.engine.core.proof.inputs import missing_inputs, refused_by_children
from stateward.engine.core.proof.moves import Moves
from stateward.engine.core.proof.report import Finding, Report, Rule
from stateward.engine.core.proof.walks import Exits, Move, Path, components
from stateward.engine.core.table import Node, Table
from stateward.engine.core.validation import accepted
from stateward.engine.core.vocabulary import Approve, Reject

Severity = Literal["fault", "warning", "note"]


def check(table: Table, strict: bool) -> Report:
    proof = _Proof()
    proof.examine(table, [], has_deadline=False)
    faults, warnings, notes = proof.found("fault"), proof.found("warning"), proof.found("note")
    if strict:
        faults, warnings = faults + warnings, ()
    proved = tuple(proof.proved)
    return Report(table.name, faults, warnings, proved, proof.visits, proof.visits_per_turn, notes)


class _Proof:
    """Collects the findings and the bounds for a machine and all its descendants."""

    def __init__(self) -> None:
        self.moves_of = cache(Moves)
        self.findings: dict[object, tuple[Severity, Finding]] = {}
        self.proved: dict[str, None] = {}
        self.visits: dict[str, int | None] = {}
        self.visits_per_turn: dict[str, int | None] = {}
        self.names: dict[Node, str] = {}
        self.examined: set[tuple[Table, bool]] = set()

    def examine(self, table: Table, prefix: Path, *, has_deadline: bool) -> None:
        """`prefix` is the path to a child's `Each`. With `has_deadline`, an ancestor's timer will cancel its runs."""
        if (table, has_deadline) in self.examined:
            return
        self.examined.add((table, has_deadline))
        moves = self.moves_of(table)
        self.names |= {node: f"{table.name}/{node.name}" if prefix else node.name for node in table.leaves}
        own = [move for move in moves.all if move.cause == "own"]
        in_turn = Bounds([move for move in moves.all if move.cause != "own"], own)
        for bounds, counts in ((moves.bounds, self.visits), (in_turn, self.visits_per_turn)):
            for node in (*moves.nodes, *table.leaves):
                most = bounds.visits.get(node, 0)
                counts[self.names[node]] = None if most == math.inf else int(most)
        for node in moves.nodes:
            for child in node.children:
                way = prefix + moves.search.to(node)
                self.examine(child, way, has_deadline=has_deadline or moves.has_deadline(node))
        for loop in in_turn.endless:
            path = lasso(loop, moves.search)
            self.add("endless loop", _endless(path, self.names, bool(table.keep)), prefix + path)
        for rule, message, node in self._traps(moves):
            self.add(rule, message, prefix + moves.search.to(node))
        for rule, message, node in (*self._missing_rows(moves, has_deadline), *self._dead_rows(moves)):
            self.add(rule, message, prefix + moves.search.to(node), "warning")
        for severity, message, path in self._missing_inputs(moves):
            self.add("no input", message, prefix + path, severity)
        for message, path in self._unrouted_hooks(moves):
            self.add("unrouted hook failure", message, prefix + path, "note")
        for requirement in table.requirements:
            where = f"in {table.name!r}, " if prefix else ""
            if breach := Breaches(self.moves_of).shortest(table, requirement):
                self.add("requirement", f"{where}{requirement}, but {breach.how}.", prefix + breach.path)
            else:
                self.proved[f"{where}{requirement}"] = None

    def add(self, rule: Rule, message: str, path: Path, severity: Severity = "fault") -> None:
        names = tuple(self.names[move.target] for move in path)
        rows = tuple(move.edge.label if move.edge else "child" for move in path[1:])
        self.findings.setdefault((rule, message), (severity, Finding(rule, message, names, rows)))

    def found(self, wanted: Severity) -> tuple[Finding, ...]:
        return tuple(finding for severity, finding in self.findings.values() if severity == wanted)

    def _traps(self, moves: Moves) -> Iterator[tuple[Rule, str, Node]]:
        """States that may be unable to finish: the nearest one in each component that leads to no other."""
        trapped = dict.fromkeys(() if moves.table.keep else traps(moves))
        inner: Exits = {node: [m for m in moves.exits[node] if m.target in trapped] for node in trapped}
        number = components(inner)
        skipped = {number[n] for n in trapped if any(number[m.target] != number[n] for m in inner[n])}
        for node in trapped:
            if number[node] not in skipped:
                skipped.add(number[node])
                message = (
                    f"a run in {self.names[node]!r} may be left with no way to a final state. Add a row towards "
                    "one that no count or timer can use up, or pass forever=True if runs should never end."
                )
                yield "no way to finish", message, node

    def _missing_rows(self, moves: Moves, has_deadline: bool) -> Iterator[tuple[Rule, str, Node]]:
        for node in moves.nodes:
            name = self.names[node]
            if node.kind in ("working", "each") and not moves.routes_failure(node):
                work = (node.recovers or node).name
                fix = f"Add recover({work}, escalate=...), or an on(Failed) row with no guard or bound."
                message = f"a failure in {name!r} can end the run with no row taken. {fix}"
                yield "unrouted failure", message, node
            if not node.takes or not moves.waits(node) or has_deadline or moves.has_deadline(node):
                continue
            # A machine with `forever=True` is meant to wait, so there only a wait for a person needs a deadline.
            is_asking = node.role == "escalate" or any(issubclass(t, Approve | Reject) for t in node.takes)
            if is_asking or not moves.table.keep:
                events = " or ".join(kind.__name__ for kind in node.takes)
                fix = f"Add {node.name}.after(...).to(...), with no guard or bound."
                yield "no deadline", f"{name!r} can wait for {events} for ever. {fix}", node

    def _dead_rows(self, moves: Moves) -> Iterator[tuple[Rule, str, Node]]:
        """Rows for an internal event that neither their state nor any state in their group can produce."""
        nearest: dict[Node, Node] = {}
        for leaf in moves.nodes:
            for owner in leaf.self_and_ancestors:
                nearest.setdefault(owner, leaf)
        for owner, leaf in nearest.items():
            members = [member for member in moves.within[owner] if member.kind != "final"]
            # A group's verify state is outside the group, but leaves by copies of its rows.
            members += [node for node in moves.nodes if moves.table.verified.get(node.name) == owner.name]
            for label, row in owner.rows.items():
                # `recover` copies a state's rows to its verify state. Only the original is worth reporting.
                if row.recovery or row.timer or any(moves.can_occur(member, row.event) for member in members):
                    continue
                name = self.names[leaf].removesuffix(leaf.name) + owner.name
                why = _never_produced(owner, row.event)
                yield "dead row", f"the row {label!r} of {name!r} can never be taken: {why}", leaf

    def _missing_inputs(self, moves: Moves) -> Iterator[tuple[Severity, str, Path]]:
        for missing in missing_inputs(moves):
            edge, target = missing.edge, missing.path[-1].target
            severity: Severity = "fault" if missing.always else "note" if edge.row.guard else "warning"
            fix = f"Let it take {edge.row.event.__name__} too, or go through a state that returns {accepted(target)}."
            if severity == "note":
                fix = f"Make sure that the guard is false until {target.name!r} has been entered."
            message = (
                f"the row {edge.label!r} of {self.names[edge.source]!r} has again=True, but {self.names[target]!r} "
                f"{'cannot' if missing.always else 'may not'} have been entered before, and then it has no "
                f"{accepted(target)} to take and the row fails. {fix}"
            )
            yield severity, message, missing.path
        for move, event, child in refused_by_children(moves):
            message = (
                f"{self.names[move.target]!r} hands {event.__name__} to {child.name!r}, which cannot start: "
                f"{child.first.name!r} takes {accepted(child.first)}. Give the Each over= to make that event."
            )
            yield "warning", message, moves.search.through(move)

    def _unrouted_hooks(self, moves: Moves) -> Iterator[tuple[str, Path]]:
        """A hook's failure is routed in the state being entered, even if it is an exit hook of the last one."""
        hooked: dict[Node, tuple[Move, dict[str, None]]] = {}
        for move in moves.all:
            node = move.target
            if node.kind in ("waiting", "final") and (names := _hooks_run_by(move, moves.table)):
                hooked.setdefault(node, (move, {}))[1].update(dict.fromkeys(names))
        for node, (nearest, hooks) in hooked.items():
            if moves.routes_failure(node):
                continue
            fix = f"Add {node.name}.on(Failed).stay() or .to(...), with no guard or bound."
            if node.kind == "final":
                fix = "A final state has no rows, so catch errors in the hook, or do its work in a state."
            message = (
                f"if the hook {' or '.join(map(repr, hooks))} fails on the way into {self.names[node]!r}, "
                f"the run can end as failed with no row taken. {fix}"
            )
            yield message, moves.search.through(nearest)


def _hooks_run_by(move: Move, table: Table) -> list[str]:
    hooks = [*table.on_enter, *(hook for node in move.enters for hook in node.on_enter)]
    if move.edge:
        hooks[:0] = [*(hook for node in move.edge.exits for hook in node.on_exit), *table.on_exit]
    return list(map(label_of, hooks))


def _never_produced(owner: Node, event: type[Event]) -> str:
    """The cause of a dead row, and the fix."""
    name = event.__name__
    if issubclass(event, Timeout):
        return f"no timer runs there. Write {owner.name}.after(...).to(...)."
    if event is Cancelled:
        return "a cancellation ends the run without a row. To handle one, send an event of your own."
    if owner.kind == "waiting":
        return (
            f"{name} is internal, and the state has no work to return it. Move the row to a state that does."
        )
    if owner.kind == "each":
        return f"{name} is internal, and an Each only returns Joined. Look for it in Joined.results({name})."
    work = "no state in the group is" if owner.kind == "group" else "the state's activity is not"
    return (
        f"{name} is internal, and {work} declared to return it. Return it, since run.emit takes no row, "
        "and add it to the annotation; or remove the row."
    )


def _endless(path: Path, names: dict[Node, str], forever: bool) -> str:
    entry = next(index for index, move in enumerate(path) if move.target is path[-1].target)
    lap = path[entry + 1 :]
    fix = "Put .at_most(n) on one of its rows"
    if any(move.budget for move in lap):
        fix = 'Each lap restarts its per="input" counts. Put .at_most(n) on the row that goes back'
    rest = ", or let it rest in a state with a timer" if forever else ""
    return f"a run can come back to {names[path[-1].target]!r} for ever with no outside event. {fix}{rest}."
