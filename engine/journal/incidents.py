"""The records at which something went wrong. Stores index them, so that failures are found without reading journals."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

from stateward.diagrams.graph import Graph
from stateward.engine.core.builtin import holds
from stateward.engine.core.child_ids import CHILD_STEP
from stateward.engine.core.doubts import CallChecked, CallLeftInDoubt
from stateward.engine.core.records import TAKEN, Record
from stateward.engine.core.vocabulary import ToolCallFailed
from stateward.engine.journal.roles import roles_of

Result = Literal["failed", "handed_over", "escalated", "tool", "handled"]
"""The run ended as failed; a turn was handed over; the run escalated; a tool call failed; or a row took the failure."""

FAILED_CALL = ToolCallFailed.__tag__
DOUBT_TAGS = (CallLeftInDoubt.__tag__, CallChecked.__tag__)
"""These notes are indexed as "handled", which no list of failures shows, so that the inbox can find them."""
_HANDED_OVER = "HandedOver"
_FAILURE_FIELDS = frozenset({"kind", "message", "attempt", "traceback"})
"""The subclasses of `Failed` have other tags, but the same fields."""
_MAX_TEXT = 300
_CHILD_STEPS = re.compile(rf"(?:{CHILD_STEP.pattern})+\Z")


class Incident(NamedTuple):
    """One such record, as a row of the table `incidents`."""

    run: str
    seq: int
    family: str
    """See `family_of`."""
    root: str
    machine: str
    time: float
    result: Result
    is_failure: int
    """1 if its event is a `Failed` that no earlier record has."""
    kind: str
    """The kind of failure, or for any other event its tag."""
    code: str | None
    name: str | None
    """The dependency, or else the tool or model."""
    state: str
    """Where it happened."""
    message: str
    key: str | None
    """The key of the call or activity that failed."""
    cause: int | None


def family_of(run: str) -> str:
    """The id without the steps that a child's has, which a run shares with all its descendants."""
    return _CHILD_STEPS.sub("", run)


def find_incidents(
    root: str, machine: str, records: Iterable[Record], graph_of: Callable[[str], Graph | None]
) -> Iterator[Incident]:
    """Every write is put through this, so it parses a payload only where there is a sign of trouble."""
    for record in records:
        result: Result | None = None
        if record.kind == "note":
            if record.type == FAILED_CALL and holds(record, ToolCallFailed):
                result = "tool"
            elif record.type in DOUBT_TAGS:
                result = "handled"
        elif record.kind in TAKEN:
            result = _result_of_step(record, graph_of)
        if result is not None:
            yield _incident(root, machine, record, result)


def between(incidents: Iterable[Incident], since: float | None, before: float | None) -> list[Incident]:
    """Those in a half-open range of time, which may lack either end."""
    return [
        i for i in incidents if (since is None or i.time >= since) and (before is None or i.time < before)
    ]


def count_failures(incidents: Iterable[Incident]) -> int:
    """Each `Failed`, and each failed tool call. A call whose failure went on to fail its activity counts once."""
    count, unrelayed = 0, Counter[tuple[str, str | None]]()
    for incident in sorted(incidents, key=lambda incident: incident.seq):
        call = (incident.run, incident.key)
        if incident.result == "tool":
            count += 1
            unrelayed[call] += 1
        elif incident.is_failure and not unrelayed.pop(call, 0):
            count += 1
    return count


def is_failure(record: Record) -> bool:
    """Whether the run acted on a `Failed` here. A child's first event and a choice's input are another record's."""
    return (
        record.kind in ("move", "stay", "end")
        and '"traceback"' in record.payload
        and "chosen" not in record.detail
        and record.data.keys() >= _FAILURE_FIELDS
    )


def _result_of_step(record: Record, graph_of: Callable[[str], Graph | None]) -> Result | None:
    if record.target is not None:
        roles = roles_of(record.fingerprint, graph_of)
        if record.type == _HANDED_OVER and record.target in roles.escalating:
            return "handed_over"
        if record.target in roles.failed:
            return "failed"
        if record.target in roles.escalating and record.source not in roles.escalating:
            return "escalated"
    if is_failure(record):
        return "failed" if record.kind == "end" else "handled"
    return None


def _incident(root: str, machine: str, record: Record, result: Result) -> Incident:
    data = record.data if isinstance(record.data, dict) else {}
    if result not in ("tool", "handed_over") and not data.keys() >= _FAILURE_FIELDS:
        data = {}  # the fields of a user's own event may mean anything
    is_of_call = result == "tool" or data.get("source") in ("tool", "model")
    return Incident(
        run=record.run,
        seq=record.seq,
        family=family_of(record.run),
        root=root,
        machine=machine,
        time=record.time,
        result=result,
        is_failure=int(is_failure(record)),
        kind=_text(data.get("kind")) or record.type,
        code=_text(data.get("code")),
        name=_text(data.get("dependency") or (data.get("name") if is_of_call else None)),
        state=record.source or record.target or "",
        message=_text(data.get("message") or data.get("reason")) or "",
        key=_text(data.get("call") or data.get("key")),
        cause=record.cause,
    )


def _text(value: Any) -> str | None:
    return str(value)[:_MAX_TEXT].encode(errors="replace").decode() if value else None
