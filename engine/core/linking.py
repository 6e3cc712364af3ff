"""Linking a machine to the machines that its `Each` and `Spawn` states run, which may include itself.

A machine whose children all exist is linked as it is built. One that names a child by a function, or has such a
descendant, is linked when it is first used, together with all the unlinked machines that it leads to.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, cast

from stateward.engine.core import export
from stateward.engine.core.errors import DefinitionError, describe
from stateward.engine.core.rules.rulebook import Rulebook, is_approval
from stateward.engine.core.states import Fanout
from stateward.engine.core.table import Node, Table
from stateward.engine.core.validation import family_faults

if TYPE_CHECKING:
    from stateward.engine.core.machine import Machine

MAX_MACHINES = 1_000
"""Linked at once. It stops a function that builds a new machine, with a new name, every time that it is called."""

_lock = threading.RLock()


def link_if_possible(table: Table) -> None:
    """Link a new table, unless that takes a call of one of the user's functions."""
    given = {node: each._machines for node, each in _eaches(table)}
    if all(not callable(child) and child._own_table.is_linked for some in given.values() for child in some):
        for node, machines in given.items():
            _set_children(node, cast("tuple[Machine, ...]", machines))
        _add_families([table])
        table.is_linked = True


def link(root: Table) -> None:
    """Raises `DefinitionError` and leaves every table unlinked if there is a fault, so a later call tries afresh."""
    with _lock:
        if root.is_linked:
            return
        tables = _resolve(root)
        _add_families(tables)
        for table in tables:
            if faults := [*_unbounded_cycles(table), *family_faults(table)]:
                raise DefinitionError(table.name, faults)
        # A graph holds the fingerprints of its descendants that do not recurse, and those have smaller families.
        for table in sorted(tables, key=lambda table: len(table.family)):
            table.fingerprint = export.fingerprint(table)
        for table in tables:
            table.is_linked = True


def _eaches(table: Table) -> Iterator[tuple[Node, Fanout]]:
    return ((node, node.state) for node in table.leaves if isinstance(node.state, Fanout))


def _kind(node: Node) -> str:
    return node.kind.capitalize()


def _set_children(node: Node, machines: tuple["Machine", ...]) -> None:
    node.machines, node.children = machines, tuple(machine._own_table for machine in machines)


def _resolve(root: Table) -> list[Table]:
    """Give their children to this table and to every unlinked one that it leads to. Returns those tables."""
    tables, named = [root], {root.name: root}
    for table in tables:
        for node, each in _eaches(table):
            _set_children(node, tuple(_machine_of(given, table, node) for given in each._machines))
            for child in node.children:
                if child.name not in named:
                    named[child.name] = child
                    tables += [] if child.is_linked else [child]
                elif named[child.name] is not child:
                    fault = (
                        f"Duplicate name: {node.name!r} is given a second machine called {child.name!r}. "
                        "Rename one, or have its function return the machine that exists, and not build another."
                    )
                    raise DefinitionError(table.name, [fault])
        if len(tables) > MAX_MACHINES:
            fault = (
                f"The functions of its Each states lead to over {MAX_MACHINES:,} machines. "
                "Have each return a machine that exists, and not build another."
            )
            raise DefinitionError(root.name, [fault])
    return tables


def _machine_of(given: "Machine | Callable[[], Machine]", table: Table, node: Node) -> "Machine":
    if not callable(given):
        return given
    subject = f"The function that gives {node.name!r} its machine"
    try:
        found = given()
    except Exception as error:
        fault = (
            f"{subject} raised {type(error).__name__}: {describe(error).removesuffix('.')}. It is called when "
            f"{table.name!r} is first used, so by then the machine that it returns must exist."
        )
        raise DefinitionError(table.name, [fault]) from error
    if isinstance(found, type) or not hasattr(found, "_own_table"):
        what = "None" if found is None else type(found).__name__
        fault = (
            f"{subject} returned {what}. Return one Machine: "
            f"{_kind(node)}({node.name!r}, lambda: machine, depth=4)."
        )
        raise DefinitionError(table.name, [fault])
    return found


def _add_families(tables: Sequence[Table]) -> None:
    """Work out all that these tables need to know of their descendants."""
    for table in tables:
        table.descendants = table.below(lambda parent, node: True)
        table.family = family = list(dict.fromkeys((table, *table.descendants)))
        table.recurses = table in table.descendants
        eaches = [found for member in family for found in _eaches(member)]
        table.sharers = {child.name for node, each in eaches if each._share_log for child in node.children}
        table.withdraws = any(node.state._withdrawn_by for member in family for node in member.leaves)
        table.spawns = any(node.kind == "spawn" for node, _ in eaches)
        has_rules = any(member.tool_rules for member in family)
        table.rulebook = Rulebook(table) if has_rules else None
    for table in tables:
        table.has_subagents = any(is_approval(member) and member.descendants for member in table.family)
        if table.rulebook:
            table.rulebook.add_descendants(table)


def _unbounded_cycles(table: Table) -> Iterator[str]:
    def is_unbounded(parent: Table, node: Node) -> bool:
        return isinstance(node.state, Fanout) and node.state._depth is None

    for node in table.leaves if table.recurses else ():
        if is_unbounded(table, node) and any(
            child is table or table in child.below(is_unbounded) for child in node.children
        ):
            yield (
                f"Endless recursion: {node.name!r} leads back to {table.name!r}, and no {_kind(node)} on the way has a "
                f"depth. Write {_kind(node)}({node.name!r}, ..., depth=4)."
            )
