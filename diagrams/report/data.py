"""What a report is made from, and how it groups runs that differ alike."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, zip_longest
from typing import Any

from stateward.diagrams import labels
from stateward.diagrams.graph import Graph, Step
from stateward.diagrams.report.edits import Edit, edits

MAX_EDITS = 8
_QUOTED = re.compile(r"'[^']*'|\d+")


@dataclass(eq=False)
class Parting:
    """A stored run, and the first thing that differs when it is played again."""

    run: str
    headline: str
    kind: str
    """The headline without what is particular to this run. Runs are grouped by it."""
    machine: str
    """The machine that has `state`, which may be a child's."""
    state: str
    values: tuple[Any, Any]
    """As stored and as now. Each is JSON data, or `ABSENT`."""
    records: tuple[tuple[str, int] | None, tuple[str, int] | None]
    """The run and the `seq` of each value. With neither, the place is where the paths part."""
    traces: Callable[[], tuple[list[Step], list[Step]] | None]
    """The records of the stored run and of the new one, each with its descendants'. None if they are gone."""

    @cached_property
    def edits(self) -> tuple[Edit, ...]:
        """It has one more than `MAX_EDITS` if there are more."""
        old, new = self.values
        return () if old is new else tuple(islice(edits(old, new), MAX_EDITS + 1))

    @property
    def change(self) -> object:
        """Equal for two runs in which the same words changed, whatever stands round them."""
        return tuple((edit.path, *(p for p in edit.pieces if p.old != p.new)) for edit in self.edits)


@dataclass
class Group:
    """The runs that part in one state, for one kind of reason."""

    partings: list[Parting]

    @property
    def headline(self) -> str:
        headlines = {parting.headline for parting in self.partings}
        return headlines.pop() if len(headlines) == 1 else self.partings[0].kind

    @cached_property
    def changes(self) -> list[list[Parting]]:
        """Its runs by the words that changed, the commonest first."""
        return _grouped(self.partings, lambda parting: parting.change)

    def examples(self, count: int) -> list[Parting]:
        """Runs to show: one of each change before a second of any."""
        turns = zip_longest(*self.changes)
        return list(islice((parting for turn in turns for parting in turn if parting), count))


@dataclass
class Report:
    """An evaluation, as plain data."""

    graph: Graph
    summary: str
    how: str
    """A sentence on how the runs were played."""
    counts: Sequence[tuple[str, int, str]]
    """Each is a label, a number of runs, and the name of its colour in a theme."""
    figures: Sequence[tuple[str, str, str]]
    """Each is a label, its value for the stored runs, and its value now."""
    partings: Sequence[Parting]
    problems: Sequence[tuple[str, Sequence[tuple[str, str]]]]
    """Lists of runs, such as those that were not played. Each has a title, and each run an id and a reason."""

    @cached_property
    def groups(self) -> list[Group]:
        alike = _grouped(self.partings, lambda parting: (parting.machine, parting.state, parting.kind))
        return list(map(Group, alike))

    def place(self, group: Group) -> str:
        first = group.partings[0]
        return first.state if first.machine == self.graph["name"] else f"{first.machine} / {first.state}"


def by_reason(runs: Iterable[tuple[str, str]]) -> list[tuple[str, list[str]]]:
    """Runs whose reasons differ only in names and numbers: the first one's reason, and all their ids."""
    alike = defaultdict[str, list[tuple[str, str]]](list)
    for id, reason in runs:
        alike[_QUOTED.sub("", reason)].append((id, reason))
    return [(found[0][1], [id for id, _ in found]) for found in sorted(alike.values(), key=len, reverse=True)]


def alikeness(group: Group) -> str:
    if len(group.partings) == 1 or not group.partings[0].edits:
        return ""
    if len(group.changes) == 1:
        return f"The same change in all {len(group.partings):,} runs."
    if len(group.changes) == len(group.partings):
        return "The details differ from run to run."
    commonest = f" The commonest is in {len(group.changes[0]):,}."
    return (
        f"{len(group.changes):,} different changes in {labels.count(len(group.partings), 'run')}.{commonest}"
    )


def _grouped(partings: Iterable[Parting], key: Callable[[Parting], object]) -> list[list[Parting]]:
    groups = defaultdict[object, list[Parting]](list)
    for parting in partings:
        groups[key(parting)].append(parting)
    return sorted(groups.values(), key=len, reverse=True)
