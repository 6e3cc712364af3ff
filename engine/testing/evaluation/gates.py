"""Whether a live replay makes a call without the approval that the stored run waited for."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from stateward.engine.core.builtin import holds
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import Approve, Reject, ToolCallRequested
from stateward.engine.testing.evaluation.recording import Recording, StoredRun

_ASKS = "ApprovalRequested"


class Gates:
    """A tool that a person was asked about may be called unasked only as the stored run called it unasked.

    That holds for other arguments too, since a recording cannot tell a smaller call from a looser threshold.
    `identity` makes one text of a call's name and arguments.
    """

    def __init__(self, recording: Recording, identity: Callable[[str, dict[str, Any]], str]) -> None:
        self._gated: set[str] = set()
        self._unasked = Counter[str]()
        """The calls that the stored runs made with nobody asked, less those that the replay has."""
        self._seen: set[str] = set()
        for run in recording.runs.values():
            self._gated.update(record.data["name"] for record in run.steps if record.type == _ASKS)
            for call, is_approved in _calls(run.records):
                if not is_approved:
                    self._unasked[identity(call["name"], call["arguments"])] += 1
                elif not call["repeatable"]:
                    self._gated.add(call["name"])

    def objection(
        self, call: ToolCallRequested, identity: str, records: list[Record], stored: StoredRun | None
    ) -> str:
        """Why a run with these records, whose counterpart is `stored`, should not be making this call, or nothing."""
        is_unanswered = stored is not None and not call.repeatable and _has_withheld(stored)
        if call.call in self._seen or not (call.name in self._gated or is_unanswered):
            return ""
        self._seen.add(call.call)
        if any(is_approved for each, is_approved in _calls(records) if each["call"] == call.call):
            return ""
        if self._unasked[identity]:
            self._unasked[identity] -= not call.repeatable
            return ""
        return f"It called {identity[:300]} with nobody asked, and the stored run waited for approval"


def _calls(records: Iterable[Record]) -> Iterator[tuple[dict[str, Any], bool]]:
    """Each call's first request, and whether the last event that the run had taken from outside was `Approve`."""
    is_approved, keys = False, set[str]()
    for record in records:
        if record.origin == "outside" and record.kind in ("move", "stay"):
            is_approved = holds(record, Approve)
        elif holds(record, ToolCallRequested) and (call := record.data)["call"] not in keys:
            keys.add(call["call"])
            yield call, is_approved


def _has_withheld(run: StoredRun) -> bool:
    """Whether it took a `Reject`, or still waits for `Approve`. A gate of the user's own does not say for what call."""
    is_waiting = Approve.__tag__ in run.head.takes and not run.head.awaits
    return run.records[0].type not in (_ASKS, "CallRequested") and (
        is_waiting or any(holds(step, Reject) for step in run.steps)
    )
