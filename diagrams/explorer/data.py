"""Runs as the JSON text that the viewer reads."""

import functools
import json
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from stateward.diagrams import labels
from stateward.diagrams.both_themes import in_both_themes
from stateward.diagrams.folding import is_large
from stateward.diagrams.graph import Graph, RunData, Step
from stateward.diagrams.scene import compose
from stateward.diagrams.table import Mark, state_id, tabulate


def pack(runs: Iterable[RunData], graphs: Iterable[Graph]) -> str:
    """Text that is safe inside a `<script>`. A trace may start part way, to add to what the viewer has."""
    setups: dict[str, int] = {}
    packed: list[dict[str, Any]] = [
        {**run, "trace": [_packed_step(step, setups) for step in run["trace"]]} for run in runs
    ]
    sources = {graph["fingerprint"]: json.dumps(graph) for graph in graphs}
    entered = defaultdict(set)
    for step in (step for run in packed for step in run["trace"]):
        entered[step["fingerprint"]].add(step.get("target"))
    with ThreadPoolExecutor(4) as pool:
        drawn = pool.map(_packed_machine, sources.values(), [entered[key] for key in sources])
        machines = dict(zip(sources, drawn, strict=True))
    update = {"machines": machines, "setups": list(setups), "runs": packed}
    try:
        text = json.dumps(update, separators=(",", ":"), allow_nan=False)
    except ValueError:  # a timer that never fires is due at infinity, which a browser's JSON lacks
        text = json.dumps(json.loads(json.dumps(update), parse_constant=str), separators=(",", ":"))
    return text.replace("<", "\\u003c")


def _packed_step(step: Step, setups: dict[str, int]) -> dict[str, Any]:
    """Drop empty fields, and replace a model request's setup (its tools and settings) with an index in `setups`."""
    brief: dict[str, Any] = {key: value for key, value in step.items() if value is not None and value != {}}
    del brief["run"]
    if step["type"] == "LLMRequestSent" and isinstance(setup := step["data"].get("setup"), str):
        brief["data"] = {**step["data"], "setup": setups.setdefault(setup, len(setups))}
    return brief


def _packed_machine(source: str, entered: set[str | None]) -> dict[str, Any]:
    """A graph's states and rows, and its drawings: in full, then with its recovery folded if it has any."""
    graph: Graph = json.loads(source)
    table = tabulate(graph)
    styles: list[tuple[bool | None, frozenset[str]]] = [(False, frozenset())]
    if any(row.edge["recovery"] for row in table.rows):
        recovery = {node["name"] for node in graph["states"] if node["role"] or node["recovers"]}
        styles.append((None, frozenset(recovery & entered)) if is_large(table) else (True, frozenset()))
    with ThreadPoolExecutor() as pool:
        drawings = list(pool.map(lambda style: _drawing(source, *style), styles))
    return {
        **{key: graph[key] for key in ("name", "on_enter", "on_exit")},
        "states": [
            {key: state.node[key] for key in ("name", "parent", "on_enter", "on_exit")}
            | {"id": id, "ancestors": list(table.ancestors(id)), "look": state.look}
            for id, state in table.states.items()
            if not state.within
        ],
        "rows": [
            {**row.edge, "id": row.id, "terms": labels.terms(row.edge)}
            for row in table.rows
            if not table.states[row.source].within
        ],
        "drawings": drawings,
    }


@functools.lru_cache(maxsize=64)
def _drawing(source: str, fold: bool | None, taken: frozenset[str]) -> str:
    """The states of recovery that are `taken` stay drawn. A child run has its own drawing."""
    table = tabulate(json.loads(source))
    for name in taken:
        table.states[state_id(name)].mark = Mark("plain")
    return in_both_themes(compose(table, fold_recovery=fold, legend=False, children=False))
