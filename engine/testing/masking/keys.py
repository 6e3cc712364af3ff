"""The idempotency keys that runs will have once they are masked.

A key is a hash of a run's id and of what a call asked. The stored ones cannot stay: a playback finds calls by their
keys, and a guess at a masked value could be checked against one. The journal does not hold all that a key derives
from, so the runs are played unmasked to see that, and each key is then derived again from the masked parts.
"""

import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, cast

from stateward.engine.core.keys import derive_key, key_seed
from stateward.engine.core.machine import Machine
from stateward.engine.core.messages import Message, Request
from stateward.engine.core.prompts import PromptHistory
from stateward.engine.core.records import Record
from stateward.engine.core.run_state import RunState
from stateward.engine.core.text import map_strings
from stateward.engine.journal.store import Head
from stateward.engine.testing.evaluation.playback import Subject
from stateward.engine.testing.evaluation.played import PlayedContext, PlayedInterpreter
from stateward.engine.testing.evaluation.recorded import RecordedPlayback
from stateward.engine.testing.evaluation.recording import Recording

Run = tuple[Head, list[Record]]

_KEY = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")
_CALL_EVENTS = ("LLM", "ToolCall", "Memory", "EventSent")


@dataclass
class Derivation:
    """What one call's key is made from."""

    seed: str
    identity: tuple[str, ...]
    count: int
    messages: tuple[Message, ...] | None
    """Of a prompt. The last part of its identity is their digest."""


def derivations(subject: Subject, recording: Recording) -> dict[str, Derivation]:
    """By key, in the order made. This plays the recording on a loop of its own, and raises what the playback does."""
    playback = _KeyPlayback(subject, recording)
    playback.play()
    return playback.derivations


class NewKeys:
    """Replaces keys in data. `mask` masks data."""

    def __init__(self, runs: Iterable[Run], made: dict[str, Derivation], mask: Callable[[Any], Any]) -> None:
        self._mask, self._keys = mask, dict[str, str]()
        unplayed = []
        for head, records in runs:
            for record in records:
                old, new = (key_seed(head.root, id, record.seq) for id in (head.id, mask(head.id)))
                self._keys[derive_key(old)] = derive_key(new)
                if record.kind == "note" and record.type.startswith(_CALL_EVENTS):
                    unplayed += _KEY.findall(str(record.data.get("call")))
        prompts, masked_message = PromptHistory(), functools.cache(self._message)
        for key, parts in made.items():
            identity = list(map(self.masked, parts.identity))
            if parts.messages is not None:
                _, identity[-1] = prompts.build_request(tuple(map(masked_message, parts.messages)))
            base = derive_key(self._seed(parts.seed), *identity)
            self._keys[key] = base if parts.count == 1 else derive_key(base, parts.count)
        for key in unplayed:  # such as a call that a tool made, which no playback makes
            self._keys.setdefault(key, derive_key("masked", len(self._keys)))

    def masked(self, data: Any) -> Any:
        """The data with new keys, and its values masked."""
        return self._mask(map_strings(self._replaced, data))

    def _replaced(self, text: str) -> str:
        return _KEY.sub(lambda key: self._keys.get(key[0], key[0]), text)

    def _seed(self, seed: str) -> str:
        """It is another key, or a `key_seed`, of which only the run's id is data."""
        match seed.split("\0"):
            case [root, run, seq]:
                return key_seed(root, self._mask(run), int(seq))
        return self._replaced(seed)

    def _message(self, message: Message) -> Message:
        return Message.model_validate(self.masked(message.model_dump(mode="json")))


class _KeyPlayback(RecordedPlayback):
    """Notes how each call's key is derived."""

    def __init__(self, subject: Subject, recording: Recording) -> None:
        super().__init__(subject, recording, lambda: False)
        self.derivations: dict[str, Derivation] = {}
        self.prompts: dict[str, tuple[Message, ...]] = {}
        self.services.context_class = _KeyContext

    def new_interpreter(self, machine: Machine, run_state: RunState) -> PlayedInterpreter:
        run_state._prompts = _SeenPrompts(self.prompts)
        return super().new_interpreter(machine, run_state)


class _SeenPrompts(PromptHistory):
    """Keeps each prompt's messages, by their digest."""

    def __init__(self, seen: dict[str, tuple[Message, ...]]) -> None:
        super().__init__()
        self._seen = seen

    def build_request(self, messages: tuple[Message, ...], **fields: Any) -> tuple[Request, str]:
        request, digest = super().build_request(messages, **fields)
        self._seen[digest] = request.messages
        return request, digest


class _KeyContext(PlayedContext):
    """The `Run` of a `_KeyPlayback`."""

    __slots__ = ()

    def call_key(self, *identity: object) -> tuple[str, str]:
        base, key = super().call_key(*identity)
        playback, parts = cast(_KeyPlayback, self.playback), tuple(map(str, identity))
        seed, messages = self._key or self._seed(), playback.prompts.get(parts[-1])
        playback.derivations[key] = Derivation(seed, parts, self.times_called(*identity), messages)
        return base, key
