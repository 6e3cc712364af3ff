"""What a table says of the states in which a run waits for a person, or has gone wrong."""

from collections.abc import Callable
from dataclasses import dataclass

from stateward.diagrams.graph import Graph
from stateward.engine.core.vocabulary import Approve, FinalResponseReady, Respond, UserQueryReceived
from stateward.engine.journal.store import Head, WaitKind

_MAX_TABLES = 1_000


@dataclass(frozen=True, slots=True)
class Roles:
    """Names of a table's states."""

    escalating: frozenset[str] = frozenset()
    failed: frozenset[str] = frozenset()
    sleeping: frozenset[str] = frozenset()
    """Those whose own rows are all timers. Whatever else they take, by a group's row, is an interruption."""
    forever: bool = False

    def mark(self, head: Head, has_doubts: bool) -> None:
        """Set `asks`, on a head that is not stored yet. `has_doubts` is whether it has unchecked calls in doubt."""
        head.asks = self.waits_for(head)
        if head.asks is None and has_doubts and head.takes and head.phase != "held":
            head.asks = "in_doubt"

    def waits_for(self, head: Head) -> WaitKind | None:
        """Why a run of this table is in the inbox, or None if it is not."""
        if head.phase == "held":
            return "held" if head.parent is None else None
        if head.status != "waiting" or head.awaits > 0 or not head.takes:
            return None
        is_chat = UserQueryReceived.__tag__ in head.takes
        if head.state in self.escalating:
            return "handed_over" if is_chat else "escalation"
        if Approve.__tag__ in head.takes:
            return "approval"
        if Respond.__tag__ in head.takes:
            return "question"
        if is_chat and FinalResponseReady.__tag__ in head.takes:
            return "event"  # a person answers this chat, in the model's place
        # A machine that runs for ever is a monitor, and what it waits for is its next reading.
        return None if is_chat or self.forever or head.state in self.sleeping else "event"


_known: dict[str, Roles] = {}


def roles_of(fingerprint: str, graph_of: Callable[[str], Graph | None]) -> Roles:
    """A fingerprint is a digest of its graph, so each is read once in a process, whichever store has it."""
    if (roles := _known.get(fingerprint)) is not None:
        return roles
    if (graph := graph_of(fingerprint)) is None:
        return Roles()
    states, rows = graph["states"], graph["rows"]
    timed = {row["source"] for row in rows if row["timer"] is not None}
    untimed = {row["source"] for row in rows if row["timer"] is None and row["action"] != "defer"}
    roles = Roles(
        frozenset(state["name"] for state in states if state["role"] == "escalate"),
        frozenset(state["name"] for state in states if state["status"] == "failed"),
        frozenset(timed - untimed),
        graph["forever"],
    )
    if len(_known) >= _MAX_TABLES:
        _known.clear()
    _known[fingerprint] = roles
    return roles
