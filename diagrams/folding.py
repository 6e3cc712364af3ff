"""Which states a picture leaves out, and which box stands for each of them.

To fold a state is to show it as a line in the box of the state that it recovers, its host. To collapse a cluster
is to draw it as one box. Unless told otherwise, a large machine does both to what is not its own logic.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from stateward.diagrams.table import EDITS, State, Table, state_id

_SMALL = 10  # a machine of up to this many states, with its children's, is drawn in full
_CROWDED = 30  # with more boxes than this, child machines are collapsed, the deepest first


@dataclass
class Folds:
    """What one picture hides."""

    table: Table
    level: Literal["nothing", "retries", "recovery"]
    hosts: dict[str, str]  # of each folded state
    collapsed: set[str]  # the ids of states and of frames
    phases: dict[str, str] = field(default_factory=dict)  # each collapsed turn, by the group that it waits in

    def shown(self, id: str) -> str:
        """The box that a state or a frame is drawn as, or is hidden in."""
        id = self.hosts.get(id, id)
        id = next((outer for outer in reversed(self.table.enclosing(id)) if outer in self.collapsed), id)
        return self.phases.get(id, id)


def choose_folds(table: Table, fold_recovery: bool | None, collapse: Iterable[str] | None) -> Folds:
    """The arguments after `table` are those of `Options`."""
    folds = Folds(table, "nothing", {}, _named_clusters(table, collapse or ()))
    if fold_recovery:
        folds.level, folds.hosts = "recovery", recovery_hosts(table)
    elif fold_recovery is None and is_large(table):
        folds.level, folds.hosts = "retries", _unmarked_retries(table)
        if collapse is None:
            _collapse_machinery(folds)
    return folds


def is_large(table: Table) -> bool:
    return len(table.states) > _SMALL


def recovery_hosts(table: Table) -> dict[str, str]:
    """Map each retry and verify state, and each degraded state that only one state uses, to that state."""
    hosts = _generated(table)
    entries = defaultdict(list)
    for row in table.rows:
        entries[row.target].append(row)
    for id, state in _movable(table).items():
        sources = {hosts.get(row.source, row.source) for row in entries[id]} - {id}
        is_private = len(sources) == 1 and all(row.edge["recovery"] for row in entries[id])
        if state.node["role"] == "degraded" and is_private:
            hosts[id] = sources.pop()
    return _outermost(hosts)


def _unmarked_retries(table: Table) -> dict[str, str]:
    """Map each plain retry to its host, unless a run took one of that host's retries or a diff changes one.

    A plain retry is a state that `recover` or `confirm` generated, or one with the role "retry" that only
    leads back to the one state that it is entered from.
    """
    hosts = _generated(table)
    entered_from, leads_to = defaultdict(set), defaultdict(set)
    for row in table.rows:
        entered_from[row.target].add(row.source)
        leads_to[row.source].add(row.target)
    for id, state in _movable(table).items():
        neighbours = entered_from[id]
        if state.look == "retry" and len(neighbours) == 1 and neighbours == leads_to[id] != {id}:
            hosts.setdefault(id, *neighbours)
    hosts = _outermost(hosts)
    marked: set[str | None] = {id for id, state in table.states.items() if state.mark}
    marked |= {end for row in table.rows if row.mark for end in (row.source, row.target)}
    kept = {host for id, host in hosts.items() if id in marked}
    return {id: host for id, host in hosts.items() if host not in kept}


def _generated(table: Table) -> dict[str, str]:
    return {id: host for id, state in _movable(table).items() if (host := state.recovers) in table.states}


def _movable(table: Table) -> dict[str, State]:
    """The states that may be folded: nothing starts in them, and they hold no others."""
    starts = {table.initial, *(id for state in table.states.values() for id in state.starts)}
    return {id: state for id, state in table.states.items() if id not in starts and not state.starts}


def _outermost(hosts: dict[str, str]) -> dict[str, str]:
    """A folded state may have recovery of its own, which goes to the same host."""
    for id in hosts:
        for _ in hosts:
            if hosts[id] not in hosts:
                break
            hosts[id] = hosts[hosts[id]]
    return {id: host for id, host in hosts.items() if host not in hosts}


def _named_clusters(table: Table, names: Iterable[str]) -> set[str]:
    clusters = [state for state in table.states.values() if state.starts]
    known = sorted({state.name for state in clusters})
    wanted = [names] if isinstance(names, str) else list(names)
    for name in wanted:
        if name not in known:
            choice = f"Choose from: {', '.join(map(repr, known))}." if known else "It has none."
            raise ValueError(
                f"Cannot collapse {name!r}: it is not a group or an Each of {table.graph['name']!r}. {choice}"
            )
    return {state.id for state in clusters if state.name in wanted}


def _collapse_machinery(folds: Folds) -> None:
    """Collapse what the library wrote, and then child machines until the picture is not crowded.

    The first is a turn's `approvals` if no tool or rule asks for them, and each phase of a chat that has several.
    A machine's other groups hold its own logic, so they stay open however large it is.
    """
    table = folds.table
    kept_open = {outer for id in _must_be_seen(table) for outer in table.enclosing(id)}
    turns = _turns(table)
    per_machine = Counter(table.states[turn].within for turn in turns)
    for turn, prefix in turns.items():
        within = table.states[turn].within
        approvals, waits = (state_id(prefix + name, within) for name in ("approvals", "between_turns"))
        if not any(state.tools for state in table.descendants(approvals)):
            folds.collapsed |= {approvals} - kept_open
        if per_machine[within] > 1:
            folds.collapsed |= {turn, waits} - kept_open
            if waits in table.states and kept_open.isdisjoint([turn, waits]):
                folds.phases[waits] = turn
    by_depth = defaultdict(set)
    for state in table.states.values():
        if state.within and state.parent and state.node["parent"] is None:
            by_depth[len(state.within)].add(table.frames.get(state.id, state.parent))
    for depth in sorted(by_depth, reverse=True):
        if len(set(map(folds.shown, table.states))) > _CROWDED:
            folds.collapsed |= by_depth[depth] - kept_open


def _must_be_seen(table: Table) -> set[str]:
    """The states that a diff changes, and those of recovery that a run entered."""
    edited = {row.source for row in table.rows if row.mark and row.mark.tone in EDITS}
    return edited | {
        id
        for id, state in table.states.items()
        if state.mark and (state.mark.tone in EDITS or state.node["role"])
    }


def _turns(table: Table) -> dict[str, str]:
    """The id of each `Turn`, with the prefix of its states' names.

    A graph does not say which class made a group, so a `Turn` is known by those names.
    """
    found = {}
    for group in (state for state in table.states.values() if state.node["kind"] == "group"):
        prefix = "" if group.name == "turn" else f"{group.name}."
        members = {state.name for state in table.descendants(group.id) if state.within == group.within}
        if members >= {prefix + name for name in ("think", "use_tools", "approvals", "collect")}:
            found[group.id] = prefix
    return found
