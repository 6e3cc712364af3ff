"""Many runs at once: as a heat map, and as data frames."""

import importlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, Literal, Unpack

from stateward import diagrams
from stateward.diagrams.path import failure
from stateward.engine.core.builtin import holds
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import (
    LLMRequestFailed,
    LLMRequestSent,
    LLMResponseReceived,
    ToolCallFailed,
    ToolCallRequested,
    ToolCallSucceeded,
)
from stateward.engine.journal.incidents import family_of
from stateward.engine.journal.store import Head, Store
from stateward.engine.journal.tallies import failures_of
from stateward.engine.runtime.archive import Archive
from stateward.engine.runtime.outcome import Outcome

Runs = Archive | Outcome | Iterable[Outcome]
Library = Literal["pandas", "polars"]

_TOKENS: dict[str, type] = {"input_tokens": int, "output_tokens": int, "cost": float}
_HEAD: dict[str, type] = {
    "id": str, "machine": str, "parent": str, "status": str, "state": str, "degraded": bool, "created": datetime,
    "updated": datetime,
}  # fmt: skip
_STARTER: dict[str, type] = {"actor": str, "metadata": str}
_RUNS = _HEAD | {"seconds": float, "steps": int, "failures": int, "model_calls": int} | _TOKENS | _STARTER
_WRITTEN: dict[str, type] = {
    "run": str, "seq": int, "time": datetime, "kind": str, "type": str, "source": str, "target": str, "row": str,
    "origin": str, "cause": int, "actor": str,
}  # fmt: skip
_RECORDS = (
    _WRITTEN | {"name": str, "seconds": float, "failure": str, "message": str} | _TOKENS | {"data": str}
)

_FAILED_CALLS = (LLMRequestFailed, ToolCallFailed)
_CALLS = (LLMRequestSent, LLMResponseReceived, ToolCallRequested, ToolCallSucceeded, *_FAILED_CALLS)


def heat_map(
    runs: Runs,
    *,
    by: Literal["traffic", "failures", "time"] = "traffic",
    **options: "Unpack[diagrams.Options]",
) -> "diagrams.Picture":
    """Draw where many runs went, failed or spent their time, on their machine's diagram.

    The diagram is that of the machine as the most recently updated run had it.

    Args:
        runs: An `Agent` or an `Archive`, for all its top-level runs, or any outcomes of one machine.
        by: What the colours show: "traffic", "failures" or "time".
        **options: The options of any diagram. See `Options`.

    Raises:
        ValueError: If there are no runs, or they are of several machines.
        TypeError: If `runs` is not an agent, an archive or outcomes.

    Example:
        ::

            from stateward.engine import Agent, UserQueryReceived, heat_map
            from stateward.engine.testing import ScriptedModel
            from stateward.machines import assistant

            with Agent(assistant(ScriptedModel(default="Hello."), chat=False)) as agent:
                agent.run(UserQueryReceived(content="Hi"))
                picture = heat_map(agent, by="time")
    """
    outcomes = _outcomes(runs)
    if not outcomes:
        raise ValueError("There are no runs to draw. Check the store, and any filter given to runs().")
    if len(names := sorted({outcome.machine for outcome in outcomes})) > 1:
        raise ValueError(
            f"A heat map is of one machine, and these runs are of {', '.join(map(repr, names))}. "
            f"Pass [run for run in runs if run.machine == {names[0]!r}]."
        )
    graph = max(outcomes, key=lambda outcome: outcome.updated).to_graph()
    from stateward.diagrams import heat

    return heat.heat_map(graph, (_uncached(outcome)._trace() for outcome in outcomes), by=by, **options)


def runs_frame(runs: Runs, *, library: Library = "pandas") -> Any:
    """Make a data frame with a row for each run.

    The columns are:

    - `id`, `machine`, `parent`, `status`, `state`, `degraded`, `created`, `updated` and `actor`, as in `Outcome`.
    - `metadata`, as JSON text.
    - `seconds`, from `created` to `updated`, and `steps`, the number of rows that the run took.
    - `failures`, which counts failed tool calls too, including those of the run's descendants.
    - `model_calls`, `input_tokens`, `output_tokens` and `cost`, which include the children that have ended.

    Args:
        runs: An `Agent` or an `Archive`, for all its top-level runs, or any outcomes.
        library: Which kind of frame to make: "pandas" or "polars".

    Raises:
        ImportError: If that library is not installed.
        TypeError: If `runs` is not an agent, an archive or outcomes.
        ValueError: If `library` is neither of the two.
    """
    outcomes, failures = _outcomes(runs), {}
    for store, heads in _by_store(outcomes).items():
        failures[store] = iter(failures_of(store, heads))
    rows = (_run_row(_uncached(outcome), next(failures[outcome._store])) for outcome in outcomes)
    return _frame(rows, _RUNS, library)


def records_frame(runs: Runs, *, library: Library = "pandas") -> Any:
    """Make a data frame with a row for each record in the runs' journals.

    After a run's own records come the failed tool calls of its descendants, such as calls that needed approval. For
    all the descendants' records, pass `agent.runs(children=True)`. The columns are:

    - `run`, `seq`, `time`, `kind`, `type`, `source`, `target`, `row`, `origin`, `cause` and `actor`, as in
      `Record`.
    - `name`, `seconds`, `input_tokens`, `output_tokens` and `cost`, for a call to a model or a tool.
    - `failure` and `message`, which are a failure's kind and its text.
    - `data`, which is the event as JSON text.

    Args:
        runs: An `Agent` or an `Archive`, for all its top-level runs, or any outcomes.
        library: Which kind of frame to make: "pandas" or "polars".

    Raises:
        ImportError: If that library is not installed.
        TypeError: If `runs` is not an agent, an archive or outcomes.
        ValueError: If `library` is neither of the two.
    """
    return _frame(map(_record_row, _records(_outcomes(runs))), _RECORDS, library)


def _records(outcomes: list[Outcome]) -> Iterator[Record]:
    below = defaultdict(list)
    for store, heads in _by_store(outcomes).items():
        given = {head.id for head in heads}
        for incident in sorted(store.incidents_of(sorted(set(map(family_of, given))))):
            if incident.result == "tool":
                nearest = incident.run
                while nearest not in given and len(nearest) > len(incident.family):
                    nearest = nearest.rpartition("/")[0]
                if nearest != incident.run:
                    below[store, nearest].append(incident)
    for outcome in outcomes:
        yield from _uncached(outcome).records
        for incident in below.get((outcome._store, outcome.id), ()):
            yield from outcome._store.records(incident.run, incident.seq - 1, incident.seq)


def _by_store(outcomes: list[Outcome]) -> dict[Store, list[Head]]:
    heads = defaultdict(list)
    for outcome in outcomes:
        heads[outcome._store].append(outcome._head)
    return heads


def _outcomes(runs: Runs) -> list[Outcome]:
    if isinstance(runs, Archive):
        return runs.runs()
    outcomes = list(runs) if isinstance(runs, Iterable) else [runs]
    if not all(isinstance(outcome, Outcome) for outcome in outcomes):
        raise TypeError(f"{repr(runs)[:60]} is not runs. Pass an Agent, Archive(path), or outcomes.")
    return outcomes


def _uncached(outcome: Outcome) -> Outcome:
    """A copy to read from and drop: an outcome caches its records, and a whole store's may not fit in memory."""
    return Outcome(outcome._store, outcome._head, outcome._machines)


def _run_row(outcome: Outcome, failures: int) -> dict[str, Any]:
    steps = [record for record in outcome.records if record.kind in ("move", "stay", "end")]
    return {name: getattr(outcome, name) for name in _HEAD} | {
        "seconds": outcome.updated - outcome.created,
        "steps": sum(record.row is not None for record in steps),
        "failures": failures,
        "model_calls": outcome.usage.calls,
        **{name: getattr(outcome.usage, name) for name in _TOKENS},
        "actor": outcome.actor,
        "metadata": json.dumps(outcome.metadata, ensure_ascii=False),
    }


def _record_row(record: Record) -> dict[str, Any]:
    step = record.to_dict()
    data, is_call = step["data"], any(holds(record, kind) for kind in _CALLS)
    row = {name: getattr(record, name) for name in _WRITTEN} | {"data": record.payload}
    if is_call:
        row |= {
            **data.get("usage", {}),
            "name": data.get("model") or data["name"],
            "seconds": data.get("seconds"),
        }
    if any(holds(record, kind) for kind in _FAILED_CALLS) or failure(step) is not None:
        row |= {"failure": data["kind"], "message": data["message"]}
    return row


def _frame(rows: Iterable[dict[str, Any]], types: dict[str, type], library: Library) -> Any:
    """Every column has its type even when it is empty, so that frames can be joined and stacked."""
    if library not in ("pandas", "polars"):
        raise ValueError(f'library={library!r} must be "pandas" or "polars".')
    try:
        frames = importlib.import_module(library)
    except ImportError as error:
        other = "polars" if library == "pandas" else "pandas"
        raise ImportError(f"This needs {library}. Install it, or pass library={other!r}.") from error
    columns: dict[str, list[Any]] = {name: [] for name in types}
    for row in rows:
        for name, kind in types.items():
            columns[name].append(
                datetime.fromtimestamp(row[name], UTC) if kind is datetime else row.get(name)
            )
    if library == "polars":
        moment = frames.Datetime("us", "UTC")
        return frames.DataFrame(columns, {name: moment if k is datetime else k for name, k in types.items()})
    dtypes = {str: "string", int: "Int64", float: "Float64", bool: "bool", datetime: "datetime64[us, UTC]"}
    return frames.DataFrame(
        {name: frames.Series(columns[name], dtype=dtypes[k]) for name, k in types.items()}
    )
