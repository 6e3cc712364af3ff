"""Every check, on a machine and on its children."""

import math
from collections.abc import Iterable, Iterator

from stateward.diagrams.dead_timers import dead_timers
from stateward.engine.core.events import Cancelled, Event, Failed, Timeout
from stateward.engine.core.export import to_graph
from stateward.engine.core.introspect import label_of
from stateward.engine.core.joins import ChildEnded
from stateward.engine.core.proof.bounds import Bounds, lasso
from stateward.engine.core.proof.breaches import shortest_breach
from stateward.engine.core.proof.choice_rows import dead_choice_rows, unrouted_inputs
from stateward.engine.core.proof.finish import traps
from stateward.engine.core.proof.inputs import missing_inputs, refused_by_children
from stateward.engine.core.proof.moves import Moves
from stateward.engine.core.proof.report import Finding, Report
from stateward.engine.core.proof.spawns import spawn_problems
from stateward.engine.core.proof.spent import spent_bounds
from stateward.engine.core.proof.tool_notes import sendable_tool_events, unknown_tools
from stateward.engine.core.proof.tool_rules import ToolSurvey
from stateward.engine.core.proof.walks import Move, Path, Problem, grouped
from stateward.engine.core.routing import anywhere
from stateward.engine.core.rules.rulebook import is_approval
from stateward.engine.core.states import StateHook
from stateward.engine.core.table import Node, Table
from stateward.engine.core.vocabulary import Approve, Reject


def check(table: Table, strict: bool) -> Report:
    moves = Moves(table)
    tools = ToolSurvey(moves)
    proof = _Proof(tools.asks_anyone)
    proof.examine(moves, [], has_deadline=False)
    proof.add(tools.unreachable(), [])
    faults, warnings, notes = map(proof.found, ("fault", "warning", "note"))
    if strict:
        faults, warnings = faults + warnings, ()
    proved = tuple(proof.proved)
    return Report(
        table.name, faults, warnings, proved, proof.visits, proof.visits_per_turn, notes,
        tuple(tools.enforced), tools.conditions, tools.unguarded,
    )  # fmt: skip


class _Proof:
    """Collects the findings and the bounds for a machine and all its descendants."""

    def __init__(self, asks_anyone: bool) -> None:
        self.asks_anyone = asks_anyone
        self.findings: dict[object, tuple[str, Finding]] = {}
        self.proved: dict[str, None] = {}
        self.visits: dict[str, int | None] = {}
        self.visits_per_turn: dict[str, int | None] = {}
        self.names: dict[Node, str] = {}
        self.examined: set[tuple[Table, bool]] = set()

    def examine(self, moves: Moves, prefix: Path, *, has_deadline: bool) -> None:
        """`prefix` is the path to a child's `Each`. With `has_deadline`, an ancestor's timer will cancel its runs."""
        table = moves.table
        if (table, has_deadline) in self.examined or (table, False) in self.examined:
            return
        self.examined.add((table, has_deadline))
        self.names |= moves.names
        own = [move for move in moves.all if move.cause == "own"]
        in_turn = Bounds([move for move in moves.all if move.cause != "own"], own)
        for bounds, counts in ((moves.bounds, self.visits), (in_turn, self.visits_per_turn)):
            nodes = dict.fromkeys((*moves.nodes, *table.leaves))
            for name, copies in grouped((self.names[node], node) for node in nodes).items():
                most = sum(bounds.visits.get(node, 0) for node in copies)
                counts[name] = None if most == math.inf else int(most)
        for node in moves.nodes:
            for child in map(moves.of_child, node.children):
                way = prefix + moves.search.to(node)
                self.examine(child, way, has_deadline=has_deadline or moves.has_deadline(node))
        problems = [
            *(_endless(moves, loop) for loop in in_turn.endless),
            *traps(moves),
            *unrouted_inputs(moves),
            *_missing_rows(moves, has_deadline),
            *spent_bounds(moves),
            *spawn_problems(moves, has_deadline),
            *_dead_rows(moves),
            *_dead_timers(moves),
            *dead_choice_rows(moves),
            *missing_inputs(moves),
            *refused_by_children(moves),
            *_unrouted_hooks(moves),
            *sendable_tool_events(moves),
            *unknown_tools(moves),
        ]
        for requirement in table.requirements:
            claim = f"in {table.name!r}, {requirement}" if prefix else str(requirement)
            if breach := shortest_breach(moves, requirement):
                problems.append(Problem("requirement", f"{claim}, but {breach.how}.", breach.path))
            elif self.asks_anyone or not is_approval(table):  # or it would read as if calls were approved
                self.proved[claim] = None
        self.add(problems, prefix)

    def add(self, problems: Iterable[Problem], prefix: Path) -> None:
        for problem in problems:
            path = prefix + problem.path
            names = tuple(self.names[move.target] for move in path)
            rows = tuple(move.edge.label if move.edge else "child" for move in path[1:])
            finding = Finding(problem.rule, problem.message, names, rows)
            self.findings.setdefault((problem.rule, problem.message), (problem.severity, finding))

    def found(self, wanted: str) -> tuple[Finding, ...]:
        return tuple(finding for severity, finding in self.findings.values() if severity == wanted)


def _missing_rows(moves: Moves, has_deadline: bool) -> Iterator[Problem]:
    unrouted = {
        n for n in moves.nodes if n.kind in ("working", "each", "spawn") and not moves.routes_failure(n)
    }
    for node in moves.nodes:
        name = moves.names[node]
        if node in unrouted:
            work = (node.recovers or node).name
            fix = f"Add recover({work}, escalate=...), or an on(Failed) row with no guard or bound."
            fix += _advice_on_anywhere(moves.table, len(unrouted))
            message = f"a failure in {name!r} can end the run with no row taken. {fix}"
            yield Problem("unrouted failure", message, moves.search.to(node), "warning")
        if not node.takes or not moves.waits(node) or has_deadline or moves.has_deadline(node):
            continue
        # A machine with `forever=True` is meant to wait, so there only a wait for a person needs a deadline.
        is_asking = node.role == "escalate" or any(issubclass(t, Approve | Reject) for t in node.takes)
        if is_asking or not moves.table.keep:
            events = " or ".join(kind.__name__ for kind in node.takes)
            fix = f"Add {node.name}.after(...).to(...), or .at(...) for a set time, with no guard or bound."
            message = f"{name!r} can wait for {events} for ever. {_advice_on_annotating(moves, node)}{fix}"
            yield Problem("no deadline", message, moves.search.to(node), "warning")


def _advice_on_annotating(moves: Moves, node: Node) -> str:
    """For a working state that counts as a wait only because nothing says what its activity returns."""
    stays = [e.row.event for e in moves.edges[node] if e.row.action == "stay" and not e.row.timer]
    if node.kind != "working" or node.returns or any(moves.overlap(kind, Failed) for kind in stays):
        return ""
    return (
        f"{node.name!r} has no return annotation, so it may return {stays[0].__name__}, whose row stays. "
        "Annotate what it returns. If it does return that, it needs a deadline. "
    )


def _advice_on_anywhere(table: Table, unrouted: int) -> str:
    rows = table.node_of[anywhere].written if anywhere in table.node_of else ()
    if any(row.is_certain and issubclass(Failed, row.event) for row in rows):
        return " A row of anywhere does not apply in its own target."
    return f" One row covers all {unrouted} such states: anywhere.on(Failed).to(...)." * (unrouted > 1)


def _dead_rows(moves: Moves) -> Iterator[Problem]:
    """Rows for an internal event that neither their state nor any state in their group can produce."""
    owned = ((owner, leaf) for leaf in moves.nodes for owner in moves.table.owners_of(leaf))
    reached = grouped((owner, leaf) for owner, leaf in owned if owner.kind != "choice")
    verifiers = grouped((moves.table.verified.get(node.name), node) for node in moves.nodes)
    for owner, (nearest, *_) in reached.items():
        members = [member for member in moves.within[owner] if member.kind != "final"]
        # A group's verify state is outside the group, but leaves by copies of its rows.
        members += verifiers.get(owner.name, ())
        for label, row in owner.rows.items():
            # `recover` copies a state's rows to its verify state. Only the original is worth reporting.
            if row.recovery or row.timer or any(moves.can_occur(member, row.event) for member in members):
                continue
            why = _never_produced(owner, row.event)
            message = f"the row {label!r} of {moves.names[owner]!r} can never be taken: {why}"
            yield Problem("dead row", message, moves.search.to(nearest), "warning")


def _dead_timers(moves: Moves) -> Iterator[Problem]:
    """Only a note, since machines that have such a timer passed a strict check in the first release."""
    if sum(len(node.timers) for node in moves.table.nodes.values()) < 2:
        return
    nearest = {
        owner.name: leaf for leaf in reversed(list(moves.nodes)) for owner in moves.table.owners_of(leaf)
    }
    for row, shorter in dead_timers(to_graph(moves.table)):
        if leaf := nearest.get(row["source"]):
            message = (
                f"the row {row['label']!r} of {moves.names[moves.table.nodes[row['source']]]!r} can never be taken: "
                f"the timer of {shorter['timer']} on {shorter['source']!r} always leaves first. "
                "Remove one, or give the shorter one a guard or at_most."
            )
            yield Problem("dead row", message, moves.search.to(leaf), "note")


def _unrouted_hooks(moves: Moves) -> Iterator[Problem]:
    """A hook's failure is routed in the state being entered, even if it is an exit hook of the last one."""
    hooked = grouped((move.target, move) for move in moves.all if _hooks_run_by(move, moves.table))
    for node, ways in hooked.items():
        if node.kind not in ("waiting", "choice", "final") or moves.routes_failure(node):
            continue
        hooks = dict.fromkeys(label_of(hook) for move in ways for hook in _hooks_run_by(move, moves.table))
        fix = f"Add {node.name}.on(Failed).stay() or .to(...), with no guard or bound."
        if node.kind == "choice":
            fix = f"Add {node.name}.on(Failed).to(...), with no guard or bound."
        if node.kind == "final":
            fix = "A final state has no rows, so catch errors in the hook, or do its work in a state."
        message = (
            f"if the hook {' or '.join(map(repr, hooks))} fails on the way into {moves.names[node]!r}, "
            f"the run can end as failed with no row taken. {fix}"
        )
        yield Problem("unrouted hook failure", message, moves.search.through(ways[0]), "note")


def _hooks_run_by(move: Move, table: Table) -> list[StateHook]:
    hooks = [*table.on_enter, *(hook for node in move.enters for hook in node.on_enter)]
    if move.edge:
        hooks[:0] = [*(hook for node in move.edge.exits for hook in node.on_exit), *table.on_exit]
    return hooks


def _never_produced(owner: Node, event: type[Event]) -> str:
    """The cause of a dead row, and the fix."""
    name = event.__name__
    if issubclass(event, Timeout):
        return f"no timer runs there. Write {owner.name}.after(...).to(...), or .at(...) for a set time."
    if event is Cancelled:
        return "a cancellation ends the run without a row. To handle one, send an event of your own."
    if event is ChildEnded and owner.kind != "each":
        return (
            "the end of a child is offered only to a state that waits, outside a retry, while the run has children "
            "from a Spawn. Move the row to such a state, within the group round the Spawn."
        )
    if owner.kind == "spawn":
        return (
            f"{name} is internal, and a Spawn only returns Spawned. Look for it in ChildEnded.result({name})."
        )
    if owner.kind == "waiting":
        return (
            f"{name} is internal, and the state has no work to return it. Move the row to a state that does."
        )
    if owner.kind == "each":
        return f"{name} is internal, and an Each only returns Joined. Look for it in Joined.results({name})."
    subjects = {"group": "no state in the group is", "anywhere": "no state is"}
    work = subjects.get(owner.kind, "the state's activity is not")
    return (
        f"{name} is internal, and {work} declared to return it. Return it, since run.emit takes no row, "
        "and add it to the annotation; or remove the row."
    )


def _endless(moves: Moves, loop: list[Move]) -> Problem:
    path = lasso(loop, moves.search)
    entry = next(index for index, move in enumerate(path) if move.target is path[-1].target)
    fix = "Put .at_most(n) on one of its rows"
    if any(move.budget for move in path[entry + 1 :]):
        fix = 'Each lap restarts its per="input" counts. Put .at_most(n) on the row that goes back'
    rest = ", or let it rest in a state with a timer" if moves.table.keep else ""
    message = f"a run can come back to {moves.names[path[-1].target]!r} for ever with no outside event. {fix}{rest}."
    return Problem("endless loop", message, path)
