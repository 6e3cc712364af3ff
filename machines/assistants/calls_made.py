"""What a chat remembers of its finished calls, to notice those that are made again."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from stateward.engine import ToolCall
from stateward.machines.assistants.events import ToolAnswered


def _number(text: str) -> float:
    return int(value) if (value := float(text)).is_integer() else value


def signature(name: str, arguments: str) -> str:
    """Equal for two calls with the same name and arguments, however their JSON is formatted."""
    try:
        return json.dumps([name, json.loads(arguments.strip() or "{}", parse_float=_number)], sort_keys=True)
    except (ValueError, RecursionError):
        return json.dumps([name, None, arguments])


@dataclass
class CallsMade:
    """The part of a `Conversation` that is about calls, and not messages."""

    in_doubt: dict[str, tuple[str, str]] = field(default_factory=dict)
    """By signature: the name and arguments of each call in the chat whose outcome is unknown."""
    settles: dict[int, tuple[str, ...]] = field(default_factory=dict)
    """By the index of a call under way: the signatures in doubt that are other spellings of it."""
    successes: list[ToolAnswered] = field(default_factory=list)
    """In this turn."""
    calls: list[tuple[str, str, str]] = field(default_factory=list)
    """The name, arguments and result of each call in this turn."""
    counted: int = field(default=0, compare=False)
    """How many of `calls` are in `repeats`, which is a cache that `times_repeated` fills."""
    repeats: dict[str, tuple[str, int]] = field(default_factory=dict, compare=False)
    """By signature: each call's last result, and how many times in a row it has given that."""
    invalid_replies: int = 0
    """How many replies in a row have had a call that could not be made."""

    def add(self, calls: Sequence[ToolCall], results: Sequence[ToolAnswered]) -> None:
        """Take in the calls of one reply."""
        for call, result in zip(calls, results, strict=True):
            self.calls.append((call.name, call.arguments, result.content))
            if result.ending == "unknown":
                for text in (call.arguments, result.arguments):
                    self.in_doubt[signature(call.name, text)] = (call.name, text)
            elif result.ending == "ok":
                self.successes.append(result)
                if self.in_doubt:
                    self._settle(call, result)
        is_invalid = any(result.ending == "invalid" for result in results)
        self.invalid_replies, self.settles = self.invalid_replies + 1 if is_invalid else 0, {}

    def _settle(self, call: ToolCall, result: ToolAnswered) -> None:
        made = signature(call.name, result.arguments)
        is_edited = made != signature(call.name, call.arguments)
        for settled in (made, *(() if is_edited else self.settles.get(result.index, ()))):
            self.in_doubt.pop(settled, None)

    def count_afresh(self) -> None:
        self.calls, self.repeats, self.counted, self.invalid_replies = [], {}, 0, 0

    def times_repeated(self, call: ToolCall) -> int:
        """How many times in a row this call has given the same result in this turn."""
        for name, arguments, content in self.calls[self.counted :]:
            last, times = self.repeats.get(asked := signature(name, arguments), ("", 0))
            self.repeats[asked] = (content, times + 1 if last == content else 1)
        self.counted = len(self.calls)
        return self.repeats.get(signature(call.name, call.arguments), ("", 0))[1]
