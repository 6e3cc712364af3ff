"""Traffic, failures and time from many runs, over the diagram."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Literal, Unpack

from stateward.diagrams import labels
from stateward.diagrams.formats import FORMATS, Options, draw
from stateward.diagrams.graph import Graph, Step
from stateward.diagrams.path import MOVES, failure, path_steps, unknown_rows
from stateward.diagrams.picture import Picture
from stateward.diagrams.table import Mark, Tone, locate, tabulate

_SHADES = {"traffic": "visits", "failures": "failures", "time": "time in all"}


def heat_map(
    graph: Graph,
    traces: Iterable[Iterable[Step]],
    *,
    by: Literal["traffic", "failures", "time"] = "traffic",
    **options: Unpack[Options],
) -> Picture:
    """See where runs go, fail and spend their time. All three are written in; `by` chooses the shading.

    Traces are read one at a time, so they may come from a generator. A visit that is not over has no time.
    """
    if by not in _SHADES:
        raise ValueError(f"A heat map cannot be shaded by {by!r}. Use one of: {', '.join(_SHADES)}.")
    table = tabulate(graph)
    visits, failures = Counter[str | None](), Counter[str | None]()
    taken, failed = Counter[str](), Counter[str]()
    durations: dict[str | None, list[float]] = defaultdict(list)
    runs = 0
    for steps in filter(None, map(path_steps, traces)):
        runs += 1
        here, since = None, 0.0
        for step in steps:
            row, state = locate(step)
            is_failure = step["kind"] not in ("start", "defer") and failure(step) is not None
            failures[here] += is_failure and "chosen" not in step["detail"]
            if row is not None:
                taken[row] += 1
                failed[row] += is_failure
            if step["kind"] in (*MOVES, "end") and here is not None:
                durations[here].append(max(0, step["time"] - since))
            if step["kind"] in MOVES:
                here, since = state, step["time"]
                visits[here] += 1

    seconds = {id: sum(durations[id]) for id in table.states}
    measure = seconds if by == "time" else visits if by == "traffic" else failures
    most = max((measure[id] for id in table.states), default=0)
    for id in filter(visits.get, table.states):
        notes = [labels.count(visits[id], "visit")]
        if failures[id]:
            share = labels.share(failures[id], visits[id])
            notes.append(f"{labels.count(failures[id], 'failure')} ({share})")
        if durations[id]:
            notes.append(f"median {labels.duration(statistics.median(durations[id]))}")
        table.states[id].mark = Mark("plain", tuple(notes), measure[id] / (most or 1))
    busiest = max(taken.values(), default=1)
    for entry in table.rows:
        if number := taken[entry.id]:
            tone: Tone = "failing" if failed[entry.id] == number else "taken"
            entry.mark = Mark(tone, (labels.count(number, "time"),), math.sqrt(number / busiest))

    summary = labels.count(runs, "run")
    peak = labels.duration(most) if by == "time" else f"{most:,}"
    table.caption += [f"{summary}; a thicker arrow is taken more often, and a red one on failure"]
    table.caption += [f"states are shaded by {_SHADES[by]}, from none to {peak}", *unknown_rows(table, taken)]
    table.fade = table.heat = True
    formats = [format for format in FORMATS if format != "markdown"]
    return Picture(f"{by} of {summary} of {graph['name']}", partial(draw, table), formats, options)
