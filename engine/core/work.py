"""A state's work on one input, across its tries: what may be done again, and what must not."""

from dataclasses import dataclass, field

from stateward.engine.core.events import Event, Failed
from stateward.engine.core.vocabulary import (
    CallEvent,
    CallFailed,
    LLMRequestFailed,
    LLMResponseReceived,
    MemoryRead,
    MemoryWritten,
    ToolCallFailed,
    ToolCallRequested,
    ToolCallSucceeded,
)

INTERRUPTED = "interrupted"
"""The `Failed.code` of an activity that a crash cut short."""


@dataclass(slots=True)
class Work:
    input: Event
    seq: int
    """Of the record that began the work. Idempotency keys derive from it, so tries share them."""
    attempt: int = 1
    """Visits with this input, in this turn."""
    tries: int = 1
    """Those since the work last finished, which is what a retry goes by."""
    turn: int = 0
    finished: bool = False
    failure: Failed | None = None
    """What the state was last left by, if that was a failure."""
    calls: dict[str, CallEvent] = field(default_factory=dict)
    """The latest word on each call, by key, oldest first."""
    repeatable: frozenset[str] = frozenset()
    run: str | None = None
    """The run that began it, if this is a fork: work keeps its keys, and so its finished calls."""
    before_crash: frozenset[str] = frozenset()
    """The calls on record when this try was last resumed."""
    refusals: dict[str, tuple[str, str]] | None = None
    """For each model call whose answer was refused: the answer, and why."""
    cleared: str | None = None
    """The call that `verify` was asked about, and found to have had no effect."""

    def hear(self, event: CallEvent) -> None:
        call = event.call
        self.calls.pop(call, None)
        self.calls[call] = event
        if type(event) is ToolCallRequested and event.repeatable:
            self.repeatable |= {event.name}
        elif type(event) is LLMRequestFailed and event.kind == "invalid":
            self._refuse(event.call, event.partial, event.message)

    def again(self, seq: int, turn: int) -> None:
        """Re-entry with the same input: another try if the work was cut short, else new work."""
        same_turn, self.turn = turn == self.turn, turn
        self.attempt = self.attempt + 1 if same_turn else 1
        self.tries = self.tries + 1 if same_turn and not self.finished else 1
        only, self.cleared = self.cleared if same_turn else None, None
        self.before_crash = frozenset()
        if self.finished:
            self.seq, self.calls, self.refusals, self.finished = seq, {}, None, False
            self.run = None
            return
        failure = self.failure
        replies = [event for event in self.calls.values() if isinstance(event, LLMResponseReceived)]
        if failure and failure.kind == "invalid" and failure.source not in ("model", "tool") and replies:
            self._refuse(replies[-1].call, replies[-1].reply.text, failure.message)
            del self.calls[replies[-1].call]
        self.calls = {
            key: event
            for key, event in self.calls.items()
            if self._stands(event, failure) or (only not in (None, key) and _is_in_doubt(event))
        }

    def _stands(self, event: CallEvent, failure: Failed | None) -> bool:
        """Whether what is known of a call holds for the next try. If not, the call is made again."""
        kind = failure.kind if failure else None
        # An activity that judged its calls' answers and failed would only fail again on the same answers.
        judged = (
            failure is not None and failure.source not in ("model", "tool") and failure.code != INTERRUPTED
        )
        if isinstance(event, ToolCallSucceeded):
            return not (judged and event.name in self.repeatable)
        if isinstance(event, MemoryRead | MemoryWritten):
            return not judged
        if isinstance(event, LLMResponseReceived):
            return not judged or kind in ("transient", "unknown", "invalid")
        # A call that may have taken effect is made again only once the table has seen that and chosen to.
        if isinstance(event, CallFailed):
            return event.kind in ("unknown", "soft") and event.kind != kind
        return kind != "unknown"

    def _refuse(self, call: str, answer: str, why: str) -> None:
        self.refusals = {**(self.refusals or {}), call: (answer, why)}


def _is_in_doubt(event: CallEvent) -> bool:
    return isinstance(event, ToolCallRequested) or (
        isinstance(event, ToolCallFailed) and event.kind == "unknown"
    )
