"""What ready-made hooks add to a run's log."""

from pydantic import JsonValue

from stateward.engine.core.events import Event


class PolicyDecided(Event, internal=True):
    """A `Policy` allowed or denied a call, on behalf of `actor`."""

    policy: str
    point: str
    name: str
    call: str
    actor: str | None
    allowed: bool
    reason: str = ""


class MemoryConflict(Event, internal=True):
    """A write disagreed with what was stored."""

    namespace: str
    key: str
    stored: JsonValue
    offered: JsonValue


class HistorySummarised(Event, internal=True):
    """A summary stands for the first `covers` messages of a conversation, not counting system messages."""

    covers: int
    digest: str
    summary: str
