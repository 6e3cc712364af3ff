"""The cause of a recorded replay's difference, where the two values alone would mislead."""

from collections import Counter

from stateward.diagrams.differences import Difference
from stateward.engine.core.builtin import is_verdict
from stateward.engine.core.records import Record
from stateward.engine.testing.evaluation.track import Track

_VARIES = (
    "Only the feedback of a check differs. If it holds a temporary path, a time or the like, "
    "make the check get its result through run.call"
)


def cause_of(difference: Difference, track: Track, records: list[Record]) -> str:
    """A sentence, or nothing. `records` are those of the run that follows `track`."""
    then, now = _awaiting_approval(track.visit.exit), _awaiting_approval(records[-1])
    if difference.kind == "call" and difference.part == "request":
        was_made, name = difference.records[0] is not None, difference.name
        if (now - then if was_made else then)[name]:
            return _of_approval(name, is_gated=was_made)
    if difference.part != "event" or not (difference.first and difference.second):
        return ""
    if difference.first["type"] != difference.second["type"]:
        return ""
    if then != now:
        return _of_approval(min(then - now or now - then), is_gated=not then - now)
    return _VARIES if _is_of_feedback(difference, track.stored.records, records) else ""


def _is_of_feedback(difference: Difference, stored: list[Record], replayed: list[Record]) -> bool:
    """Whether the latest verdicts differ in feedback alone, and the events are those or may quote the last one."""
    verdicts = ([record.data for record in run if is_verdict(record)] for run in (stored, replayed))
    if not (pairs := list(zip(*verdicts, strict=False))):
        return False
    then, now = pairs[-1]
    if then == now or then | {"feedback": ""} != now | {"feedback": ""}:
        return False
    data = difference.second["data"]
    return data.get("feedback") == now["feedback"] or "The last feedback:" in str(data.get("message"))


def _of_approval(name: str, *, is_gated: bool) -> str:
    return f"A call of {name} {'now' if is_gated else 'no longer'} waits for approval"


def _awaiting_approval(record: Record | None) -> Counter[str]:
    """The tools of the calls that this record puts to a person. Its other calls have no `name`."""
    calls = record.data["calls"] if record is not None and record.type == "ApprovalsNeeded" else ()
    return Counter(call["name"] for call in calls if "name" in call)
