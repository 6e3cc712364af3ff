"""The timers that can never fire, because a shorter one always leaves their state first."""

import re
from collections import defaultdict
from collections.abc import Iterator

from stateward.diagrams.graph import Edge, Graph

_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400}
_FIXED_TIMER = re.compile(r"([\d.]+(?:e[+-]\d+)?) (s|min|h|d)")


def seconds_of(timer: str) -> float | None:
    """None for a timer that a function or a schedule sets."""
    found = _FIXED_TIMER.fullmatch(timer)
    return float(found[1]) * _SECONDS[found[2]] if found else None


def dead_timers(graph: Graph) -> Iterator[tuple[Edge, Edge]]:
    """Each row of such a timer, with a row of the shorter one. Child machines are not searched.

    The shorter timer is the same state's, or that of a group around it, which never starts later.
    """
    parents = {node["name"]: node["parent"] for node in graph["states"]}

    def outwards(name: str | None) -> list[str]:
        return [] if name is None else [name, *outwards(parents[name])]

    def always_leaves(owner: str, rows: list[Edge]) -> bool:
        """A row for every `Timeout` might take this one instead, and a move within a group keeps its timers."""
        return (
            any(row["guard"] is None and row["at_most"] is None for row in rows)
            and all(row["target"] and owner not in outwards(row["target"])[1:] for row in rows)
            and not any(
                row["event"] in ("Timeout", "Event") and not row["timer"] and owner in outwards(row["source"])
                for row in graph["rows"]
            )
        )

    timers: dict[str, dict[float, list[Edge]]] = defaultdict(lambda: defaultdict(list))
    for row in graph["rows"]:
        if (seconds := seconds_of(row["timer"] or "")) is not None:
            timers[row["source"]][seconds].append(row)
    for name, own in timers.items():
        for seconds, rows in own.items():
            shorter = (
                others[0]
                for owner in outwards(name)
                for due, others in timers.get(owner, {}).items()
                if due < seconds and always_leaves(owner, others)
            )
            if first := next(shorter, None):
                yield from ((row, first) for row in rows)
