"""What went wrong in a window of time, grouped by cause."""

from collections import defaultdict
from dataclasses import dataclass

from stateward.engine.journal.incidents import Incident, Result
from stateward.engine.journal.store import Store


@dataclass(frozen=True, slots=True)
class Cause:
    """Failed runs, hand-overs, escalations or failed tool calls that have the same kind, code, name and state."""

    what: Result
    kind: str
    code: str | None
    name: str | None
    """The dependency, or else the tool or model."""
    machine: str
    state: str
    message: str
    """That of the latest."""
    count: int
    last: float
    runs: list[str]
    """The runs that it hit, latest first. They may have moved on since."""


def causes(store: Store, root: str | None, since: float | None, before: float | None = None) -> list[Cause]:
    """The causes of what happened from `since` until `before`, with those that hit the most runs first."""
    found = [each for each in store.incidents(root, since, before) if each.result != "handled"]
    families = {each.family for each in found if each.result != "tool"}
    related = {(each.run, each.seq): each for each in store.incidents_of(sorted(families))}
    # A turn escalates on its way to being handed over, and that is one thing gone wrong.
    preludes = {(each.run, each.cause) for each in related.values() if each.result == "handed_over"}
    groups = defaultdict(list)
    for each in sorted(found, key=lambda each: (each.time, each.run, each.seq), reverse=True):
        if each.result != "escalated" or (each.run, each.seq) not in preludes:
            each = _traced(each, related)
            groups[each.result, each.kind, each.code, each.name, each.machine, each.state].append(each)
    grouped = [
        Cause(*key, hits[0].message, len(hits), hits[0].time, list(dict.fromkeys(hit.run for hit in hits)))
        for key, hits in groups.items()
    ]
    return sorted(grouped, key=lambda cause: len(cause.runs), reverse=True)


def _traced(incident: Incident, related: dict[tuple[str, int], Incident]) -> Incident:
    """If its own event is no failure, give it the cause of the incident that began its visit, if there is one."""
    earlier = related.get((incident.run, incident.cause or 0))
    if earlier is None or incident.is_failure or incident.result == "tool":
        return incident
    earlier = _traced(earlier, related)
    if incident.result == "handed_over":
        return incident._replace(name=earlier.name, state=earlier.state)
    return earlier._replace(result=incident.result, time=incident.time)
