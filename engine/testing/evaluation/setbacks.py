"""Whether some turn of a live replay went worse than that turn of the stored run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from stateward.engine.core.builtin import holds
from stateward.engine.core.child_ids import visit_of
from stateward.engine.core.events import Failed
from stateward.engine.core.joins import ChildEnded
from stateward.engine.core.records import Record
from stateward.engine.core.table import Table
from stateward.engine.core.vocabulary import LLMResponseReceived
from stateward.engine.testing.evaluation.recording import is_timer

Family = Mapping[str, list[Record]]
"""The records of a run and of its descendants, by id."""
Turn = tuple[int, int]
"""How many events the run had taken from outside, and how many timers had woken it since the last."""

_CRASHED, _UNANSWERED, _FAILED, _DEGRADED = "crashed", "got no answer from its model", "failed", "is degraded"


def worse_turn(table: Table, top: str, stored: Family, replayed: Family) -> str:
    """The first turn with a setback that the stored turn did not have, in words, or nothing."""
    then = _setbacks(table, top, stored)
    for number, (turn, now) in enumerate(_setbacks(table, top, replayed).items(), 1):
        known = set(then.get(turn, ()))
        if _FAILED in known:
            known.add(_DEGRADED)
        for setback in (_CRASHED, _UNANSWERED, _FAILED, _DEGRADED):
            if setback in now and setback not in known:
                where = f" It went to {now[_FAILED]!r}." if _FAILED in now else ""
                why = now.get(_CRASHED) or now.get(_UNANSWERED)
                why = f" Its failure: {why[:300]}" if why else ""
                return f"Turn {number} {setback}, unlike the stored run's.{where}{why}".removesuffix(".")
    return ""


def _setbacks(table: Table, top: str, family: Family) -> dict[Turn, dict[str, str]]:
    """For every turn in order, each of its setbacks with a failure's message, or the state that it failed in."""
    started = defaultdict[int, list[list[Record]]](list)  # by the `seq` of the visit that each descends from
    for id, records in family.items():
        if id != top:
            started[visit_of(id.removeprefix(f"{top}/").partition("/")[0])].append(records)
    found: dict[Turn, dict[str, str]] = {}
    for turn, records in _turns(family[top]).items():
        setbacks = found[turn] = dict(_faults(records))
        for record in records:
            for descendant in started.get(record.seq, ()):
                setbacks.update(_faults(descendant))
            node = table.nodes.get(table.name_now(record.target or ""))
            if record.detail.get("status") == "failed" or (node and node.role == "escalate"):
                setbacks[_FAILED] = record.target or record.source or ""
            if "degraded" in record.detail or (
                holds(record, ChildEnded) and record.data["child"]["degraded"]
            ):
                setbacks[_DEGRADED] = ""
    return found


def _turns(records: list[Record]) -> dict[Turn, list[Record]]:
    turns, events, timers = defaultdict[Turn, list[Record]](list), 0, 0
    for record in records:
        if record.origin == "outside" and record.kind in ("move", "stay"):
            events, timers = events + 1, 0
        elif is_timer(record) and "rested" in record.detail:
            timers += 1
        turns[events, timers].append(record)
    return turns


def _faults(records: list[Record]) -> Iterator[tuple[str, str]]:
    """Each bug in one run's records, and a model's failure that no answer followed."""
    unanswered = None
    for record in records:
        if holds(record, LLMResponseReceived):
            unanswered = None
        elif holds(record, Failed) and record.kind != "late":
            failure = record.data
            if failure["kind"] == "bug":
                yield _CRASHED, failure["message"]
            elif failure["source"] == "model":
                unanswered = failure["message"]
    if unanswered is not None:
        yield _UNANSWERED, unanswered
