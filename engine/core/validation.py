"""What makes a definition unfit to run. Each fault is one sentence, and its fix another."""

import inspect
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import Literal

from pydantic import BaseModel

from stateward.engine.core.arguments import takes
from stateward.engine.core.builtin import is_builtin
from stateward.engine.core.class_paths import qualified_name
from stateward.engine.core.events import Event, Failed
from stateward.engine.core.introspect import is_async, name_of
from stateward.engine.core.namesakes import explain_namesake
from stateward.engine.core.rows import History
from stateward.engine.core.states import Each, Group
from stateward.engine.core.table import Edge, Node, Table, covers, is_event

Tolerable = Literal["unreachable", "dead end", "shadowed"]


def find_faults(table: Table, tolerate: Collection[Tolerable]) -> list[str]:
    checks: dict[str, Callable[[Table], Iterator[str]]] = {
        "names": _names,
        "groups": _groups,
        "functions": _functions,
        "unreachable": _unreachable,
        "dead end": _dead_ends,
        "shadowed": _shadowed,
        "results": _results,
        "inputs": _inputs,
    }
    found = (fault for name, check in checks.items() if name not in tolerate for fault in check(table))
    return list(dict.fromkeys(found))


def descendants(table: Table) -> Iterator[Table]:
    """The tables of its children, of theirs, and so on."""
    for node in table.leaves:
        if isinstance(node.state, Each):
            for child in node.state._machines:
                yield child._table
                yield from descendants(child._table)


def _names(table: Table) -> Iterator[str]:
    for name, count in Counter(node.name for node in table.node_of.values()).items():
        if count > 1:
            yield f"Duplicate name: {count} states are called {name!r}. Rename one, or reuse one object."
    for kind in table.events:
        other = table.registry.find(kind.__tag__)
        if other is not None and other is not kind:
            yield f"Duplicate name: {_same_tag(kind, other)}"
    for name, count in Counter(member.name for member in {table, *descendants(table)}).items():
        if count > 1:
            yield f"Duplicate name: {count} machines here are called {name!r}. Rename one."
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
        histories = (row.target for row in node.rows.values() if isinstance(row.target, History))
        for outer, start in (*starts, *((h.group, h.default) for h in histories if h.default)):
            if table.node_of[outer] not in table.node_of[start].self_and_ancestors[1:]:
                yield f"Group {outer.name!r} cannot start in {start.name!r}. Name one of its own states."
        if node.kind == "final" and node.rows:
            yield f"{node.name!r} is final, so its rows can never be taken. Remove them, or use State."


def _functions(table: Table) -> Iterator[str]:
    hooks = [*table.on_enter, *table.on_exit]
    for node in table.node_of.values():
        hooks += [*node.on_enter, *node.on_exit]
        if node.kind == "working" and not takes(node.state._activity, 2):
            yield f"The activity of {node.name!r} must take two arguments. Write it as (run, event)."
        pure: list[tuple[str, object]] = [("guard", row.guard) for row in node.rows.values() if row.guard]
        pure += [("timer", delay) for delay in node.timers.values() if callable(delay)]
        if isinstance(node.state, Each) and node.state._over:
            pure.append(("over=", node.state._over))
        for what, function in pure:
            where = f"{name_of(function)!r} in {node.name!r}"
            if is_async(function):
                yield f"Async {what}: {where} cannot wait. Make it a plain def, and do the I/O in a state."
            elif not takes(function, 2):
                yield f"The {what} {where} must be a function of two arguments. Write it as (log, event)."
        for row in node.rows.values():
            if row.timer and row.delay != node.timers[row.timer]:
                yield f"{node.name!r} has two different timers called {row.timer!r}. Rename one function."
            if row.action == "defer" and row.event.__internal__:
                yield f"{node.name!r} defers {row.event.__name__}. Only outside events can be held."
    for hook in hooks:
        if not takes(hook, 2):
            yield f"The hook {name_of(hook)!r} must take two arguments. Write it as (run, event)."


def _reachable(table: Table, avoiding: Node | None = None) -> set[Node]:
    frontier = [] if table.first is avoiding else [table.first]
    reached = set(frontier)
    while frontier:
        for edge in frontier.pop().edges:
            if edge.target is not None and edge.target is not avoiding and edge.target not in reached:
                reached.add(edge.target)
                frontier.append(edge.target)
    return reached


def _unreachable(table: Table) -> Iterator[str]:
    reached = _reachable(table)
    for node in table.leaves:
        if node not in reached:
            yield (
                f"Unreachable state: nothing leads from {table.first.name!r} to {node.name!r}. "
                "Add a row into it, or remove it."
            )


def _dead_ends(table: Table) -> Iterator[str]:
    for node in table.leaves:
        leaves = any(edge.target for edge in node.edges)
        if node.kind != "final" and not leaves and not (table.keep and node.takes):
            fix = "pass forever=True" if node.takes else "make it a Final"
            yield f"Dead end: no row leaves {node.name!r}. Add one, or {fix}."


def _shadowed(table: Table) -> Iterator[str]:
    for node in table.node_of.values():
        rows = list(node.rows.values())
        for index, row in enumerate(rows):
            first = next((earlier for earlier in rows[:index] if covers(earlier, row)), None)
            if first is not None:
                yield (
                    f"Shadowed row: in {node.name!r}, {row.label!r} is never tried, because {first.label!r} "
                    "comes before it with no guard. Move it up, or guard the first."
                )


def not_an_event(state: str, result: object) -> str:
    """What to say of an activity that returned this."""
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
            resumes = isinstance(edge.row.target, History) or node not in _reachable(table, avoiding=target)
            fix = "add again=True" if resumes else f"go through a state that returns {accepted(target)}"
            yield (
                f"The row {edge.label!r} from {edge.owner.name!r} gives {target.name!r} a {event.__name__}, "
                f"but it takes {accepted(target)}."
                + (explain_namesake(event, target.accepts) or f" Change its annotation, or {fix}.")
            )


def always_accepts(edge: Edge) -> bool:
    """Whether the edge's target accepts every event that can come along it."""
    event, target = edge.row.event, edge.target
    if target is None or accepts(target, event):
        return True
    # A row for a base type is sound if all that the activity can return through it is accepted.
    through = [t for t in edge.source.returns if is_event(t) and issubclass(t, event)]
    return bool(through) and not issubclass(Failed, event) and all(accepts(target, t) for t in through)


def accepts(node: Node, event: type) -> bool:
    return not node.accepts or any(not is_event(t) or issubclass(event, t) for t in node.accepts)


def accepted(node: Node) -> str:
    return " or ".join(t.__name__ for t in node.accepts)
