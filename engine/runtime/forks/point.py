"""Where a fork leaves its original, in each run of the family."""

from collections.abc import Sequence
from typing import NamedTuple

from stateward.engine.core.builtin import holds
from stateward.engine.core.child_ids import visit_and_index
from stateward.engine.core.events import Timeout
from stateward.engine.core.joins import ChildEnded, ChildrenChecked, ChildrenStarted
from stateward.engine.core.records import Record, Sender


class _Nothing:
    """No replacement. None will not do, since a tool may return it."""

    def __repr__(self) -> str:
        return "<nothing>"


NOTHING: object = _Nothing()


class Point(NamedTuple):
    """The record that a fork was asked for, what to put in its place, and who asked."""

    run: str
    at: int
    time: float
    replacement: object
    by: Sender

    @property
    def replaces(self) -> bool:
        return self.replacement is not NOTHING

    def count_to_copy(self, records: Sequence[Record]) -> int:
        """How many of one run's records the fork has."""
        run = records[0].run
        if run == self.run:
            return self.at - self.replaces
        if not self.replaces:
            return len(records)
        if self.run.startswith(f"{run}/"):
            return self._in_ancestor(records, self.run.removeprefix(f"{run}/").partition("/")[0])
        return next((r.seq - 1 for r in records[1:] if self._is_later_news(r)), len(records))

    def _in_ancestor(self, records: Sequence[Record], step: str) -> int:
        """It is still waiting for the child whose id ends in `step`, which is "VISIT.INDEX"."""
        visit, index = visit_and_index(step)
        if any(holds(r, ChildrenStarted) and r.cause == visit and "spawn" in r.data for r in records[visit:]):
            return self._beside_spawned(records, visit, step)
        for record in records[visit:]:
            if record.target is not None or record.kind == "end":
                return record.seq - 1
            if holds(record, ChildEnded) and "spawn" not in record.data:
                if record.data["child"]["index"] == index or record.time > self.time:
                    return record.seq - 1
            elif self._is_later_news(record):
                return record.seq - 1
        return len(records)

    def _beside_spawned(self, records: Sequence[Record], visit: int, step: str) -> int:
        """It goes on beside that child, so it is cut where it first hears of anything later, or of the child's end."""
        for record in records[visit:]:
            ends = record.data["ended"] if holds(record, ChildrenChecked) else ()
            is_over = record.kind == "end" or "status" in record.detail
            if is_over or any(end["step"] == step for end in ends) or self._is_later_news(record):
                return record.seq - 1
        return len(records)

    def _is_later_news(self, record: Record) -> bool:
        """Whether it came to its run after the point. Work that was under way by then keeps its results."""
        if record.origin == "outside" or holds(record, Timeout):
            return record.time >= self.time
        if holds(record, ChildrenChecked):
            return any(end["time"] > self.time for end in record.data["ended"])
        return holds(record, ChildEnded) and record.time > self.time and "spawn" not in record.data
