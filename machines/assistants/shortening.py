"""Asking again with less, when a model cannot take the conversation.

A prompt that is known to be too long is halved. Other rejections do not say what is wrong in any way that can be
relied on, so the likely causes are left out in turn, those that lose least first. Nothing is lost for good until the
model accepts a prompt, so a rejection that has another cause, such as a bad setting, costs the chat nothing.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from stateward.engine import Failed, Log, Message, Run
from stateward.engine.hooks import estimate_tokens, trim
from stateward.machines.assistants.conversation import OVERFLOW, Conversation, conversation_in
from stateward.machines.assistants.events import Omission, Trimmed
from stateward.machines.assistants.omissions import omitted
from stateward.machines.assistants.results import cut

TOO_LARGE = "prompt_too_large"
"""The code for a prompt whose new messages are over `Limits(payload=)`."""
_REJECTIONS = ("http_400", "http_413", "http_422", "bad_request", TOO_LARGE)
_NOT_THE_PROMPT = ("http_401", "no_quota", "missing_key", "certificate", "no_usage")


class _Step(NamedTuple):
    """One thing to try."""

    without: tuple[Omission, ...]
    share: float | None = None
    """Of the conversation's tokens."""


_UNANSWERED: tuple[Omission, ...] = ("system_order", "unanswered_files", "unanswered_text")
_OLD: tuple[Omission, ...] = (*_UNANSWERED, "old_files", "old_reasoning")
_STEPS = {
    1: _Step(("system_order", "unanswered_files")),
    2: _Step(_UNANSWERED),
    3: _Step(_OLD),
    4: _Step(_OLD, 1 / 2),
    5: _Step(("system_order", "unanswered_files", "new_files")),
    6: _Step(_OLD, 1 / 4),
    7: _Step(_OLD, 1 / 16),
    8: _Step(_OLD, 0),
    9: _Step((*_OLD, "new_files"), 0),
}


def too_long(log: Log, failure: Failed) -> bool:
    return failure.code == OVERFLOW and _can_halve(conversation_in(log).window)


def _can_halve(window: list[Message]) -> bool:
    return trim(window, tokens=estimate_tokens(window) // 2, note=True) != window


def _place(message: Message) -> tuple[str, str | None]:
    """What tells a message from others, and is the same after its result has been cut."""
    return message.role, message.call_id if message.role == "tool" else message.content


@dataclass(frozen=True)
class Shortening:
    """Chooses what a turn's model is sent next."""

    think_state: str
    """The name of the state that asks the first model."""
    has_fallback: bool
    attempts: int

    def was_rejected(self, log: Log, failure: Failed) -> bool:
        """Whether the prompt may be at fault, and there is a way left to send less of it."""
        return self._next_step(conversation_in(log), failure) is not None

    async def shorten(self, run: Run[Any], failure: Failed) -> Trimmed:
        """Leaves out part of what the model is sent, keeping each call with its result."""
        so_far = conversation_in(run.log)
        step = self._next_trim(so_far, failure)
        before = omitted(so_far.whole, so_far.accepted, step.without)
        left_out = Counter(map(_place, before)) - Counter(map(_place, so_far.after(step)))
        return step.model_copy(update={"reason": cut(failure.message, 1_000), "left_out": left_out.total()})

    def _next_trim(self, so_far: Conversation, failure: Failed) -> Trimmed:
        by_fallback = failure.state != self.think_state
        is_halved = failure.code == OVERFLOW and _can_halve(so_far.overflowed)
        if not is_halved and (step := self._next_step(so_far, failure)):
            return step
        last = so_far.last_trim if so_far.last_trim and so_far.last_trim.by_fallback == by_fallback else None
        halved = {
            "tokens": estimate_tokens(so_far.overflowed) // 2,
            "by_fallback": by_fallback,
            "noted": True,
        }
        return (last or Trimmed(tokens=0)).model_copy(update=halved)

    def _next_step(self, so_far: Conversation, failure: Failed) -> Trimmed | None:
        by_fallback = failure.state != self.think_state
        is_last_model = by_fallback or not self.has_fallback
        numbers = self._steps_for(failure, so_far, is_last_model)
        if not numbers:
            return None
        last = so_far.last_trim
        done = last.step if last and last.by_fallback == by_fallback else 0
        tried = [so_far.whole]
        size = estimate_tokens(so_far.whole)
        for number in numbers:
            without, share = _STEPS[number]
            if "new_files" in without and not is_last_model:  # the fallback may be able to read them
                continue
            tokens = None if share is None else int(size * share)
            step = Trimmed(tokens=tokens, by_fallback=by_fallback, without=without, step=number, noted=True)
            window = so_far.after(step)
            if number > done and window not in tried:
                return step
            tried.append(window)
        return None

    def _steps_for(self, failure: Failed, so_far: Conversation, is_last_model: bool) -> tuple[int, ...]:
        code = failure.code or ""
        if failure.kind == "permanent" and code.startswith(_REJECTIONS):
            return tuple(_STEPS)
        if code == OVERFLOW:
            return (5,)
        if code == "unsupported_document":
            return (1, 5)
        if code == "http_500":  # which is how llama.cpp and Ollama answer an image that they cannot read
            return (1, 5) if is_last_model and failure.attempt >= self.attempts else ()
        # Any other failure is put down to the prompt only when it has stopped two turns running.
        if failure.kind != so_far.stopped_by or code in _NOT_THE_PROMPT:
            return ()
        if failure.kind == "denied" or code == "refusal":  # only what was refused before is set aside
            return (1, 2)
        return tuple(_STEPS) if failure.kind == "permanent" else ()
