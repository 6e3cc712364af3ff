"""What ready-made hooks add to a run's log."""

from pydantic import JsonValue

from stateward.engine.core.events import Event


class PolicyDecided(Event, internal=True):
    """A `Policy` allowed or denied a call, on behalf of `actor`."""

    policy: str
    """The `id` of the `Policy`."""
    point: str
    """The kind of call, such as `"tool"`."""
    name: str
    """What was being called, such as the tool's name."""
    call: str
    """The call's key."""
    actor: str | None
    """The run's actor, on whose behalf the call was asked for."""
    allowed: bool
    """Whether the call was allowed."""
    reason: str = ""
    """Why it was denied. It is empty if the call was allowed."""


class MemoryConflict(Event, internal=True):
    """A write disagreed with what was stored."""

    namespace: str
    """The namespace of the memory that was written to."""
    key: str
    """The entry's key."""
    stored: JsonValue
    """The value that was there."""
    offered: JsonValue
    """The value that the run asked to write."""


class HistorySummarised(Event, internal=True):
    """A summary stands for the first `covers` messages of a conversation, not counting system messages."""

    covers: int
    """How many messages the summary replaces."""
    digest: str
    """A hash of those messages. The summary is used only for a prompt that starts with the same ones."""
    summary: str
    """The text that the model wrote."""
