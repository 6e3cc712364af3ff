"""What makes a definition unfit to run. Each fault is one sentence, and its fix another."""

import inspect
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, Literal

from pydantic import BaseModel

from stateward.engine.core.arguments import takes
from stateward.engine.core.builtin import is_builtin
from stateward.engine.core.class_paths import qualified_name
from stateward.engine.core.events import Event, Failed, is_event
from stateward.engine.core.introspect import is_async, label_of
from stateward.engine.core.joins import ChildEnded
from stateward.engine.core.namesakes import explain_namesake
from stateward.engine.core.proof.requirements import FollowedBy, StateRule
from stateward.engine.core.rows import covers
from stateward.engine.core.schedules import Schedule
from stateward.engine.core.skipped_checks import unchecked_results
from stateward.engine.core.states import Fanout, Group, State
from stateward.engine.core.table import Edge, Node, Table, exempt_from
from stateward.engine.core.timers import function_of

Tolerable = Literal["unreachable", "dead end", "shadowed"]


def find_faults(table: Table, tolerate: Collection[Tolerable]) -> list[str]:
    tolerable = {"unreachable": _unreachable, "dead end": _dead_ends, "shadowed": _shadowed}
    enforced = [check for name, check in tolerable.items() if name not in tolerate]
    checks = (_names, _groups, _routing, _functions, *enforced, _results, _inputs, unchecked_results)
    found = [fault for check in checks for fault in check(table)]
    return list(dict.fromkeys([*found, *(family_faults(table) if table.is_linked else ())]))


def family_faults(table: Table) -> Iterator[str]:
    """The faults that show only once the table's descendants are known."""
    for name, count in Counter(member.name for member in table.family).items():
        if count > 1:
            yield f"Duplicate name: {count} machines here are called {name!r}. Rename one."
    yield from _requirements(table)


def reachable(
    start: Node, neighbours: Callable[[Node], Iterable[Node]], avoiding: Node | None
) -> Iterator[Node]:
    """The nodes that `start` leads to without passing `avoiding`. It is lazy, so `in` stops at the answer."""
    seen, frontier = {start, avoiding}, [] if start is avoiding else [start]
    while frontier:
        yield (node := frontier.pop())
        new = set(neighbours(node)) - seen
        seen |= new
        frontier += new


def _names(table: Table) -> Iterator[str]:
    for name, count in Counter(node.name for node in table.node_of.values()).items():
        if count > 1:
            yield f"Duplicate name: {count} states are called {name!r}. Rename one, or reuse one object."
    for kind in table.events:
        other = table.registry.find(kind.__tag__)
        if other is not None and other is not kind:
            yield f"Duplicate name: {_same_tag(kind, other)}"
    for old, new in table.renamed.items():
        if new not in table.nodes:
            yield f"renamed= maps {old!r} to {new!r}, which is not a state. Write {{old: new}}."
        elif old in table.nodes:
            yield f"renamed= maps {old!r}, which is still a state. Give that state another name."


def _same_tag(kind: type[Event], other: type[Event]) -> str:
    tag, first, second = kind.__tag__, qualified_name(kind), qualified_name(other)
    if first == second:
        return f"two events are tagged {tag!r}.{explain_namesake(kind, [other]) or explain_namesake(other, [kind])}"
    which = "yours" if is_builtin(kind) or is_builtin(other) else "one"
    return f'the events {first} and {second} are both tagged {tag!r}. Give {which} tag="...".'


def _groups(table: Table) -> Iterator[str]:
    for member, group in table.regrouped:
        yield f"{member.name!r} is in both {member.self_and_ancestors[1].name!r} and {group.name!r}. Keep it in one."
    for node in table.node_of.values():
        starts = [(node.state, node.state._initial)] if isinstance(node.state, Group) else []
        starts += [(h.group, h.default) for row in node.written if (h := row.history) and h.default]
        for outer, start in starts:
            if table.node_of[outer] not in table.node_of[start].self_and_ancestors[1:]:
                yield f"Group {outer.name!r} cannot start in {start.name!r}. Name one of its own states."
        if node.kind == "final" and node.rows:
            yield f"{node.name!r} is final, so its rows can never be taken. Remove them, or use State."


def _routing(table: Table) -> Iterator[str]:
    for node in table.node_of.values():
        if node.kind == "choice" and any(row.timer or row.action != "move" for row in node.written):
            yield (
                f"{node.name!r} is a Choice, which is left at once, so it cannot have a timer, stay or defer. "
                "End each of its rows with .to(...), or use State."
            )
        if node.kind == "spawn" and node.timers:
            yield (
                f"{node.name!r} is a Spawn, which is left at once, so it cannot have a timer. "
                "For a deadline on its children, put it in a Group, and the timer on that."
            )
        if node.recovers and node.recovers.kind in ("choice", "anywhere"):
            yield f"{node.recovers.name!r} has no work to retry or verify. Give recover() a working state or a group."
        if node.kind != "anywhere":
            continue
        if node.parent:
            yield f"anywhere is not a state, so it cannot be in {node.parent.name!r}. Write {node.parent.name}.on(...)."
        if any(row.timer for row in node.written):
            yield "anywhere is never entered, so it has no timer. Put the states in a Group, and the timer on that."
        if any(row.bound and row.per == "input" for row in node.written):
            yield 'anywhere has no input, so its rows cannot count per="input". Count per "run" or "turn".'


def _functions(table: Table) -> Iterator[str]:
    hooks = [*table.on_enter, *table.on_exit]
    for node in table.node_of.values():
        hooks += [*node.on_enter, *node.on_exit]
        if node.kind == "working" and not takes(node.state._activity, 2):
            yield f"The activity of {node.name!r} must take two arguments. Write it as (run, event)."
        pure: list[tuple[str, object]] = [("guard", row.guard) for row in node.written if row.guard]
        pure += [("timer", timer) for timer in map(function_of, node.timers.values()) if timer is not None]
        if isinstance(node.state, Fanout) and node.state._over:
            pure.append(("over=", node.state._over))
        for what, function in pure:
            where = f"{label_of(function)!r} in {node.name!r}"
            if is_async(function):
                yield f"Async {what}: {where} cannot wait. Make it a plain def, and do the I/O in a state."
            elif not takes(function, 2):
                yield f"The {what} {where} must be a function of two arguments. Write it as (log, event)."
        for row in node.written:
            if isinstance(row.delay, Schedule) and row.delay.fault:
                yield f"Bad schedule in {node.name!r}, {row.timer}: {row.delay.fault}"
            if row.per == "target" and (not row.again or row.history or node.kind != "working"):
                yield (
                    f'In {node.name!r}, {row.label!r} counts per="target", which is for a working state that '
                    'sends work back. End it with .to(work, again=True), or count per "run", "turn" or "input".'
                )
            if row.timer and row.delay != node.timers[row.timer]:
                yield f"{node.name!r} has two different timers called {row.timer!r}. Rename one function."
            if row.action == "defer" and row.event.__internal__ and row.event is not ChildEnded:
                yield f"{node.name!r} defers {row.event.__name__}. Only outside events can be held, and ChildEnded."
    for hook in hooks:
        if not takes(hook, 2):
            yield f"The hook {label_of(hook)!r} must take two arguments. Write it as (run, event)."


def next_states(node: Node) -> Iterator[Node]:
    """The states that its rows lead to."""
    return (edge.target for edge in node.edges if edge.target)


def _unreachable(table: Table) -> Iterator[str]:
    reached = set(reachable(table.first, next_states, None))
    for node in table.leaves:
        if node not in reached:
            yield (
                f"Unreachable state: nothing leads from {table.first.name!r} to {node.name!r}. "
                "Add a row into it, or remove it."
            )


def _dead_ends(table: Table) -> Iterator[str]:
    for node in table.leaves:
        if node.kind != "final" and not any(next_states(node)) and not (table.keep and node.takes):
            fix = "pass forever=True" if node.takes else "make it a Final"
            yield f"Dead end: no row leaves {node.name!r}. Add one, or {fix}."


def _shadowed(table: Table) -> Iterator[str]:
    for node in table.node_of.values():
        rows = list(node.rows.values())
        for index, row in enumerate(rows):
            rivals = (earlier for earlier in rows[:index] if exempt_from(earlier) <= exempt_from(row))
            first = next((earlier for earlier in rivals if covers(earlier, row)), None)
            if first is not None:
                yield (
                    f"Shadowed row: in {node.name!r}, {row.label!r} is never tried, because {first.label!r} "
                    "comes before it with no guard. Move it up, or guard the first."
                )


def not_an_event(state: str, result: object) -> str:
    """The error message for an activity that returned `result`, which is not an event."""
    what, fix = type(result).__name__, ""
    if result is None:
        what, fix = "None", " Is a `return` missing?"
    elif inspect.isawaitable(result):
        fix = " Is an `await` missing?"
    elif isinstance(result, type):
        what, fix = f"the class {result.__name__}", f" Write {result.__name__}(...)."
    elif isinstance(result, dict | BaseModel):
        fix = " Put the data in a subclass of Event."
    return f"{state!r} returned {what}. An activity must return an Event.{fix}"


def _results(table: Table) -> Iterator[str]:
    for node in table.leaves:
        routed = [edge.row.event for edge in node.edges if edge.row.action != "defer"]
        for result in node.returns:
            if not is_event(result):
                shown = "None" if result is type(None) else getattr(result, "__name__", result)
                yield f"{node.name!r} is declared to return {shown}. An activity must return an Event."
            elif not any(issubclass(result, t) or issubclass(t, result) for t in routed):
                fix = explain_namesake(result, routed) or f" Add {node.name}.on({result.__name__}).to(...)."
                yield f"{node.name!r} returns {result.__name__}, which no row takes.{fix}"


def _inputs(table: Table) -> Iterator[str]:
    for node in table.leaves:
        for edge in node.edges:
            event, target = edge.row.event, edge.target
            if target is None or edge.row.again or always_accepts(edge):
                continue
            # again=True reuses the target's last input, so it helps only if there is sure to be one.
            before = reachable(table.first, next_states, target)
            resumes = edge.row.history or node not in before
            fix = "add again=True" if resumes else f"go through a state that returns {accepted(target)}"
            yield (
                f"The row {edge.label!r} from {edge.owner.name!r} gives {target.name!r} a {event.__name__}, "
                f"but it takes {accepted(target)}."
                + (explain_namesake(event, target.accepts) or f" Change its annotation, or {fix}.")
            )


def _requirements(table: Table) -> Iterator[str]:
    requirement: object
    for requirement in table.requirements:
        if not isinstance(requirement, StateRule):
            yield f"{requirement!r} is not a requirement. Use only_after, only_if, at_most_once or followed_by."
            continue
        others = requirement.others if isinstance(requirement, FollowedBy) else ()
        for state in (requirement.state, *others):
            if not has_state(table, state):
                yield f"require= names {state.name!r}, which is not in this machine or a child. Use one that is."
    yield from table.rulebook.faults() if table.rulebook else ()


def has_state(table: Table, state: State[Any]) -> bool:
    """Whether a state is in this table or in that of a descendant."""
    return any(state in member.node_of for member in table.family)


def always_accepts(edge: Edge) -> bool:
    """Whether the edge's target accepts every event that can come along it."""
    event, target = edge.row.event, edge.target
    if target is None or target.kind == "choice" or accepts(target, event):  # `check` looks at choices
        return True
    # A row for a base type is sound if all that the activity can return through it is accepted.
    through = [t for t in edge.source.returns if is_event(t) and issubclass(t, event)]
    return bool(through) and not issubclass(Failed, event) and all(accepts(target, t) for t in through)


def accepts(node: Node, event: type) -> bool:
    return not node.accepts or any(not is_event(t) or issubclass(event, t) for t in node.accepts)


def accepted(node: Node) -> str:
    """The input types of a state, for a message."""
    return " or ".join(t.__name__ for t in node.accepts)
