"""An `Evaluation` as the plain data that its report is drawn from."""

import functools
import json
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from stateward.diagrams.differences import Difference, first_difference, headline
from stateward.diagrams.graph import Step
from stateward.diagrams.labels import count
from stateward.diagrams.path import path_steps, steps_together
from stateward.diagrams.report.data import Parting, Report
from stateward.diagrams.report.edits import ABSENT
from stateward.engine.core.errors import StatewardError
from stateward.engine.testing.evaluation.results import Divergence, RunResult, never_came_to

if TYPE_CHECKING:
    from stateward.engine.testing.evaluation.report import Evaluation

Traces = tuple[list[Step], list[Step]]

_PARTICULARS = re.compile(r"""(?s)(?:[{"]|(?<=: )\S).*""")
"""A sentence's arguments and quotations, which run to its end."""
_ANOTHER_PATH = "It passed, by another path"


def report_of(evaluation: "Evaluation", figures: Sequence[tuple[str, str, str]]) -> Report:
    total, failed, unplayed = len(evaluation.runs), evaluation.failed, evaluation.unreplayable
    if evaluation.live:
        times = f" all {evaluation.repeat} times" * (evaluation.repeat > 1)
        words = f"passed{times}", "did not"
        summary = f"{len(evaluation.passed):,} of {count(total, 'run')} passed{times}"
        how = "Live: the model was asked again, and tools were answered from the recordings."
        found = [_live_parting(evaluation, run) for run in evaluation.runs]
    else:
        words = "unchanged", "changed"
        summary = f"{len(failed):,} of {count(total, 'run')} changed"
        if not failed:
            summary = f"{len(evaluation.passed):,} of {count(total, 'run')} unchanged"
        how = (
            "Recorded: every call was answered from the stored runs. A replay stops at its first difference."
        )
        found = [
            _recorded_parting(run.id, run.divergence, functools.partial(_traces, evaluation, run.id, 0))
            for run in failed
            if run.divergence
        ]
    if evaluation.assumed:
        how += f" Not run, and taken as stored: {', '.join(evaluation.assumed)}."
    how = " ".join([how, *evaluation._notes])
    return Report(
        evaluation.machine.to_graph(),
        summary if total else "There are no stored runs",
        how,
        [
            (words[0], len(evaluation.passed), "done"),
            (words[1], len(failed), "second"),
            ("could not be replayed", len(unplayed), "plain"),
        ],
        [(f"{label.capitalize()} per run", stored, now) for label, stored, now in figures],
        list(filter(None, found)),
        [("Could not be replayed", [(run.id, run.error) for run in unplayed])],
    )


def _recorded_parting(id: str, found: Divergence, traces: Callable[[], Traces | None]) -> Parting:
    if (difference := found.difference) is not None:
        said = found._cause or _headline(difference)
        kind = re.sub(r"\bmessage \d+$", "a message", said)
        records = (found.run, found.seq), difference.records[1]
        return Parting(id, said, kind, found.machine, found.state, _values(difference), records, traces)
    values: tuple[Any, Any] = ABSENT, ABSENT
    if found.row is not None:
        values = {"row": found.stored_row, "to": found.stored_target}, {"row": found.row, "to": found.target}
    place = (found.run, found.seq)
    return Parting(
        id, found.summary, _kind(found.summary), found.machine, found.state, values, (place, None), traces
    )


def _live_parting(evaluation: "Evaluation", run: RunResult) -> Parting | None:
    """Its first replay that did not pass, or else the first that took another path."""
    replays = list(enumerate(run.replays))
    failed = [number for number, replay in replays if not replay.passed]
    strayed = [
        n for n, each in replays if run.stored and each.measures and each.measures.path != run.stored.path
    ]
    strayed = [number for number, replay in replays if replay.unreached] or strayed
    if not failed and not strayed:
        return None
    number = (failed or strayed)[0]
    replay, load = run.replays[number], functools.partial(_traces, evaluation, run.id, number)
    passed = f"It passed, but {never_came_to(replay.unreached)}" if replay.unreached else _ANOTHER_PATH
    reason = replay.reason or passed
    said = reason + f" ({len(failed)} of {len(replays)} replays)" * (len(replays) > 1 and bool(failed))
    name, state = evaluation.machine.name, replay.divergence.state if replay.divergence else ""
    values: tuple[dict[str, Any], dict[str, Any]] = {}, {}
    records: tuple[tuple[str, int] | None, tuple[str, int] | None] = None, None
    if traces := load():
        tops = [path_steps(step for step in trace if step["run"] == run.id) for trace in traces]
        last = tops[0][max(steps_together(*tops) - 1, 0)]
        state = state or last["target"] or last["source"] or ""
        if difference := first_difference(*traces):
            for side, value in zip(values, _values(difference), strict=True):
                if value is not ABSENT:
                    side[f"first difference: {difference.part} of {difference.name}"] = value
        for side, top in zip(values, tops, strict=True):
            data = top[-1]["data"]
            side["at the end"] = data["content"] if isinstance(data.get("content"), str) else top[-1]["type"]
        if replay.divergence is not None:
            parted = tops[1][min(steps_together(*tops), len(tops[1]) - 1)]
            records = (run.id, replay.divergence.seq), (run.id, parted["seq"])
        elif difference and not strayed:
            records = difference.records
    return Parting(run.id, said, _kind(reason), name, state, values, records, load)


def _traces(evaluation: "Evaluation", id: str, replay: int) -> Traces | None:
    try:
        stored, replayed = evaluation.pair(id, replay)
        return stored._family_trace(), replayed._family_trace()
    except StatewardError:  # the run has been deleted since, or its store has gone
        return None


def _values(difference: Difference) -> tuple[Any, Any]:
    old, new = (
        ABSENT if record is None or (value is None and difference.kind == "prompt") else value
        for value, record in zip((difference.first, difference.second), difference.records, strict=True)
    )
    return (_reply(old), _reply(new)) if difference.part == "reply" else (old, new)


def _reply(reply: Any) -> Any:
    """A reply that calls tools, as text, so that it can be set beside one that does not."""
    if not isinstance(reply, dict) or reply.get("role") != "assistant" or "tool_calls" not in reply:
        return reply
    calls = (
        f"calls {c['name']} {json.dumps(c['arguments'], ensure_ascii=False)}" for c in reply["tool_calls"]
    )
    return "\n".join(filter(None, [reply.get("content"), *calls]))


def _headline(difference: Difference) -> str:
    """`compare` speaks of "one run", and here it is known which."""
    was, now = difference.records
    if difference.part == "request":
        verb = "asked" if difference.kind == "prompt" else "called"
        return f"{difference.name} is {'no longer' if was else 'now'} {verb}"
    if difference.part == "event" and was and now and difference.first["type"] != difference.second["type"]:
        return f"{difference.second['type']} comes in place of {difference.first['type']}"
    return headline(difference)


def _kind(sentence: str) -> str:
    return _PARTICULARS.sub("…", sentence)
