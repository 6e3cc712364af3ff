"""Answering a live replay's tool calls from the recording, by their names and arguments and in any order."""

from collections import defaultdict
from typing import Any, NoReturn

from stateward.diagrams.exchanges import canonical
from stateward.engine.core.attempts import INTERRUPTED
from stateward.engine.core.builtin import holds
from stateward.engine.core.errors import Failure
from stateward.engine.core.events import Failed
from stateward.engine.core.keys import derive_key, key_seed
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import ToolCallSucceeded
from stateward.engine.hooks.attached import attach_failed
from stateward.engine.runtime.activity.tools import Recorded
from stateward.engine.testing.evaluation import answers
from stateward.engine.testing.evaluation.played import OpenCall, Work, hang
from stateward.engine.testing.evaluation.recording import (
    Recording,
    StoredCall,
    StoredRun,
    Visit,
    accident,
    is_sent,
)

Try = tuple[Visit, StoredCall]


class Identities:
    """Makes one text of a call's name and arguments, so that calls of the two runs can be matched."""

    def __init__(self, recording: Recording) -> None:
        self._root, self._keys = recording.root, set[str]()
        for run in recording.runs.values():
            for visit in run.visits.values():
                self.add_key(visit.entry)

    def add_key(self, entry: Record) -> None:
        """Learn the idempotency key of the visit that this record begins."""
        self._keys.add(derive_key(key_seed(self._root, entry.run, entry.seq)))

    def of(self, name: str, arguments: dict[str, Any], key: str | None = None) -> str:
        """An idempotency key among the arguments is left out, since it changes with the length of the run."""
        shown = {
            k: "<key>" if isinstance(value, str) and (value in self._keys or value == key) else value
            for k, value in arguments.items()
        }
        return f"{name} {canonical(shown)}"


class StoredTools:
    """The results of the recording's tool calls. Each is given once, unless its tool is repeatable."""

    def __init__(self, recording: Recording, identities: Identities) -> None:
        self._tries = defaultdict[str, dict[str, list[Try]]](dict)
        """By the call's identity and its run. The later parts of a call that paused are under its stored key."""
        self._given: set[StoredCall] = set()
        self._paused: dict[str, str] = {}
        self._used: dict[OpenCall, Visit] = {}
        for visit in (visit for run in recording.runs.values() for visit in run.visits.values()):
            for call in visit.calls:
                if call.point == "tool" and call.request is not None and not _was_made_again(visit, call):
                    asked, is_first_part = call.asked, "arguments" in call.asked
                    identity = identities.of(asked["name"], asked["arguments"]) if is_first_part else call.key
                    self._tries[identity].setdefault(call.request.run, []).append((visit, call))

    def identity_of_paused(self, call: OpenCall) -> str:
        """What the rest of a call that has paused is found under."""
        return self._paused.get(call.key, "")

    def offers(self, identity: str, counterpart: StoredRun | None, *, repeatable: bool) -> list[Try]:
        """The tries that could answer a call, in order. If the run's own counterpart made the call, only its own."""
        by_run = self._tries[identity]
        own = by_run.get(counterpart.id) if counterpart else None
        tries = own or [each for tries in by_run.values() for each in tries]
        return [each for each in tries if each[1] not in self._given] or (tries[-1:] if repeatable else [])

    def has(self, identity: str) -> bool:
        return bool(self._tries[identity])

    async def give(self, call: OpenCall, visit: Visit, stored: StoredCall) -> Any:
        """Return or raise what the tool did in this stored try."""
        assert call.tool is not None
        self._given.add(stored)
        if stored.result is None:
            await _cut_short(call, visit, stored)
        if stored.has_failed:
            raise answers.error_of(stored.result, visit.failure_of(stored.key, stored.result.seq), call)
        value = answers.value_of(stored.result, call.tool)
        if stored.result.type == "ToolCallPaused":
            self._paused[call.key] = stored.key
        else:
            call.stored, call.given, self._used[call] = stored, [value], visit
        return value

    async def through_hooks(self, call: OpenCall, proceed: Work) -> Any:
        """Make a call. Its stored result stands, unless a hook changes it now and none did then."""
        try:
            result = await proceed()
        finally:
            visit = self._used.pop(call, None)
        if visit is None or call.stored is None or call.stored.result is None or not call.given:
            return result
        if result is not call.given[0] and not visit.hooks_that("changed", call.stored.key, "the result"):
            return result
        event = ToolCallSucceeded.model_validate_json(call.stored.result.payload)
        return Recorded(event.model_copy(update={"call": call.key}))


def is_unfinished(visit: Visit, stored: StoredCall) -> bool:
    """Whether a call has no result, for a reason that a live replay cannot bring about.

    It sends events only to runs that are at rest, and the stored run may have been read while it was at work.
    """
    end = visit.end_of_try(stored.first.seq)
    return stored.result is None and (end is None or is_sent(end))


def _was_made_again(visit: Visit, call: StoredCall) -> bool:
    """Whether a crash cut it short, and it was simply made again."""
    later = (each for each in visit.tries_of(call.key) if each.first.seq > call.first.seq)
    return call.result is None and any(each.request for each in later)


async def _cut_short(call: OpenCall, visit: Visit, stored: StoredCall) -> NoReturn:
    """Fail as the crash made the stored work fail. After anything else, such as a timer, wait for that to come."""
    end = visit.end_of_try(stored.first.seq)
    if end is None or accident(end) != "crash":
        await hang()
    error = Failure("unknown", f"{call.name} was interrupted by a crash.", code=INTERRUPTED)
    if holds(end, Failed):
        attach_failed(error, Failed.model_validate_json(end.payload).model_copy(update={"key": call.run.key}))
    raise error
