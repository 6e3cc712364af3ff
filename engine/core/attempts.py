"""What is remembered of an activity's work on one input, so that a retry repeats only the calls that it should.

A call is *in doubt* if it was requested and its outcome is unknown, so that it may have taken effect.
"""

from dataclasses import dataclass, field
from typing import Any

from stateward.engine.core.batches import ChildBatch
from stateward.engine.core.codec import ANY_SIZE, EventRegistry, encode
from stateward.engine.core.events import Event, Failed
from stateward.engine.core.vocabulary import (
    CallEvent,
    CallFailed,
    EventSent,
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

_PLAIN_FIELDS = (
    "seq", "attempt", "tries", "turn", "state", "id", "finished", "run", "cleared", "not_done", "ends_round",
)  # fmt: skip
_EVENT_FIELDS = ("input", "failure", "result", "earlier_result")


@dataclass(slots=True)
class AttemptState:
    """One state's work on one input, across all its tries. The names of the fields are stored format."""

    input: Event
    seq: int
    """The `seq` of the record that began the work. Idempotency keys derive from it, so tries share them."""
    attempt: int = 1
    """The number of visits with this input, in this turn."""
    tries: int = 1
    """The number of those visits since the work last finished. `Failed.attempt` is this."""
    turn: int = 0
    state: str = ""
    id: int = 0
    """Identifies the work within its run. When a group's retry redoes the work, the id stays the same."""
    finished: bool = False
    failure: Failed | None = None
    """The event that last moved the run out of the state, if it was a failure."""
    calls: dict[str, CallEvent] = field(default_factory=dict)
    """The latest event of each call, by the call's key, oldest first."""
    repeatable: frozenset[str] = frozenset()
    """The names of the repeatable tools that it has called."""
    run: str | None = None
    """In a fork or a retried child: the run that began the work, whose id its keys still derive from."""
    before_crash: frozenset[str] = frozenset()
    """The keys of the calls that were already recorded when this try last resumed after a crash."""
    refusals: dict[str, tuple[str, str]] | None = None
    """For each model call whose answer was refused: the answer, and why."""
    cleared: str | None = None
    """The key of the call or activity that `verify` found to have had no effect."""
    not_done: bool = False
    """Whether `verify` has returned None since the work failed."""
    batches: tuple[ChildBatch, ...] = ()
    """For an `Each`: the children of every try, oldest first."""
    result: Event | None = None
    """The event that the work finished with."""
    earlier_result: Event | None = None
    """If it is being redone: what the state last returned for this input."""
    ends_round: bool = False
    """Whether the state was left by an outside event, or by a timer in a machine with `forever=True`."""
    replaced: dict[str, Any] | None = None
    """If a fork replaced the result of a call of this try: its "key", and a failure's "code" and "retry_after"."""

    def record_call(self, event: CallEvent) -> None:
        self.calls.pop(event.call, None)
        self.calls[event.call] = event
        if type(event) is ToolCallRequested and event.repeatable:
            self.repeatable |= {event.name}
        elif type(event) is LLMRequestFailed and event.kind == "invalid":
            self._refuse(event.call, event.partial, event.message)

    def again(self, seq: int, turn: int) -> None:
        """The state is entered again with the same input: another try if the work did not finish, else new work."""
        same_turn, self.turn = turn == self.turn, turn
        self.attempt = self.attempt + 1 if same_turn else 1
        self.tries = self.tries + 1 if same_turn and not self.finished else 1
        self.before_crash, self.replaced = frozenset(), None
        if self.finished:
            self.seq, self.id, self.calls, self.refusals, self.finished = seq, seq, {}, None, False
            self.run = self.result = self.earlier_result = None
            self.batches = ()
        else:
            self._refuse_last_reply()
            self._drop_calls_to_repeat(self.failure, self.cleared)
        self.cleared, self.not_done = None, False

    def found_not_done(self, verdict: Failed) -> None:
        self.cleared = verdict.key or (self.failure.key if self.failure else None)
        self.not_done = True

    def prepare_retry(self, failure: Failed | None, is_routed: bool) -> None:
        """Prepare for the next try of the group, or child run, that `failure` interrupted.

        Calls in doubt are made again only if `verify` found that they had no effect, or with `is_routed`, which
        says that the retry is a row's answer to this work's own failure.
        """
        if self.failure is not None:
            self._refuse_last_reply()
        elif failure is not None and _refuses_an_answer(failure):  # a later state refused the result
            self.calls = {key: e for key, e in self.calls.items() if not isinstance(e, LLMResponseReceived)}
            for batch in self.batches:
                batch.refused = True
        in_doubt = {key: event for key, event in self.calls.items() if _may_have_had_effect(event)}
        self._drop_calls_to_repeat(self.failure or failure, self.cleared)
        if not (is_routed or self.not_done):
            self.calls |= in_doubt
        self.failure, self.cleared, self.not_done = None, None, False

    def take_over(self, earlier: "AttemptState", earlier_result: Event | None) -> None:
        """Become the next try of `earlier`, with its id, keys and recorded calls."""
        self.id, self.calls, self.batches = earlier.id, dict(earlier.calls), earlier.batches
        self.repeatable, self.refusals = earlier.repeatable, earlier.refusals
        self.run, self.seq, self.earlier_result = earlier.run, earlier.seq, earlier_result

    def keep_keys_of(self, run: str) -> None:
        """Go on deriving keys from the id of `run`, although the work is being copied to another run."""
        self.run = self.run or run

    def await_replacement(self, call: dict[str, Any]) -> None:
        """A fork is about to record another result for this call, and to run the activity again."""
        self.replaced, self.before_crash = call, frozenset((*self.calls, call["key"]))

    def to_data(self, registry: EventRegistry) -> dict[str, Any]:
        """As JSON data, for a snapshot or for the first record of a retried child."""
        events = {name: getattr(self, name) for name in _EVENT_FIELDS}
        return {
            **{name: getattr(self, name) for name in _PLAIN_FIELDS},
            **{name: event and pack(event, registry) for name, event in events.items()},
            "calls": [pack(call, registry) for call in self.calls.values()],
            "refusals": self.refusals and {call: list(why) for call, why in self.refusals.items()},
            "repeatable": sorted(self.repeatable),
            "batches": [batch.to_data() for batch in self.batches],
            **({"replaced": self.replaced} if self.replaced else {}),
        }

    @classmethod
    def from_data(cls, data: dict[str, Any], registry: EventRegistry, run: str) -> "AttemptState":
        """The reverse of `to_data`. Older snapshots lack some of the fields."""

        def unpack(packed: list[Any]) -> Any:
            return registry.decode(run, *packed)

        return cls(
            **{name: data[name] for name in _PLAIN_FIELDS if name in data},
            **{name: unpack(data[name]) for name in _EVENT_FIELDS if data.get(name)},
            calls={call.call: call for call in map(unpack, data["calls"])},
            refusals=data["refusals"] and {call: tuple(why) for call, why in data["refusals"].items()},
            repeatable=frozenset(data["repeatable"]),
            batches=tuple(map(ChildBatch.from_data, data.get("batches", ()))),
            replaced=data.get("replaced"),
            before_crash=frozenset(
                call.call for call in map(unpack, data["calls"] if "replaced" in data else ())
            ),
        )

    def _refuse_last_reply(self) -> None:
        replies = [event for event in self.calls.values() if isinstance(event, LLMResponseReceived)]
        if self.failure and _refuses_an_answer(self.failure) and replies:
            self._refuse(replies[-1].call, replies[-1].reply.text, self.failure.message)
            del self.calls[replies[-1].call]

    def _drop_calls_to_repeat(self, failure: Failed | None, cleared: str | None) -> None:
        """Forget the calls that the next try must make again. `verify` clears one call; others stay in doubt."""
        self.calls = {
            key: event
            for key, event in self.calls.items()
            if self._is_reusable(event, failure) or (cleared not in (None, key) and _is_in_doubt(event))
        }

    def _is_reusable(self, event: CallEvent, failure: Failed | None) -> bool:
        """Whether the next try reuses this record of a call. If not, the call is made again."""
        kind = failure.kind if failure else None
        # If the activity itself raised after reading its calls' answers, the same answers would fail it again.
        activity_raised = failure and failure.source not in ("model", "tool") and failure.code != INTERRUPTED
        if isinstance(event, ToolCallSucceeded):
            return not (activity_raised and event.name in self.repeatable)
        if isinstance(event, EventSent):
            return True
        if isinstance(event, MemoryRead | MemoryWritten):
            return not activity_raised
        if isinstance(event, LLMResponseReceived):
            return not activity_raised or kind in ("transient", "unknown", "invalid")
        # A call that may have taken effect is repeated only if a row took that kind of failure and retried.
        if isinstance(event, CallFailed):
            return event.kind in ("unknown", "soft") and event.kind != kind
        return kind != "unknown"

    def _refuse(self, call: str, answer: str, why: str) -> None:
        self.refusals = {**(self.refusals or {}), call: (answer, why)}


def pack(event: Event, registry: EventRegistry) -> list[Any]:
    """An event as the arguments that `EventRegistry.decode` takes."""
    tag, path = registry.name(type(event))
    return [tag, encode(event, ANY_SIZE), path]


def _refuses_an_answer(failure: Failed) -> bool:
    return failure.kind == "invalid" and failure.source not in ("model", "tool")


def _may_have_had_effect(event: CallEvent) -> bool:
    return _is_in_doubt(event) or (isinstance(event, ToolCallFailed) and event.kind == "soft")


def _is_in_doubt(event: CallEvent) -> bool:
    return isinstance(event, ToolCallRequested) or (
        isinstance(event, ToolCallFailed) and event.kind == "unknown"
    )
