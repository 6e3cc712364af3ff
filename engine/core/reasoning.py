"""Reasoning that a model writes into its answer, between tags, when the server does not take it out."""

import json
import re
from collections.abc import Callable
from typing import Literal

from stateward.engine.core.text import strip_fence

Kind = Literal["text", "reasoning"]

_CLOSING_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|>",
}
_OPENING = re.compile(rf"\s*+({'|'.join(map(re.escape, _CLOSING_TAGS))})")
_FINAL_CHANNEL = "<|start|>assistant<|channel|>final<|message|>"
_PARTS_OF_TAGS = {tag[:size] for tag in (*_CLOSING_TAGS, _FINAL_CHANNEL) for size in range(len(tag))}
_FENCE = re.compile(r"`{3,}|(?m:^)~{3,}")
_LONE_TAG = "</think>"
"""Some chat templates put the opening tag in the prompt, so that the model writes only this one."""


def split_reasoning(text: str) -> tuple[str, str] | None:
    """The reasoning that a reply begins with, and the answer after it. None if it begins with none.

    A tag that is never closed makes all the rest reasoning. Tags in the middle of an answer are left there.
    """
    parts, at = [], 0
    if not _OPENING.match(text):
        if (end := _lone_tag_in(text)) is None:
            return None
        parts, at = [text[:end]], end + len(_LONE_TAG)
    while opening := _OPENING.match(text, at):
        closing = _CLOSING_TAGS[opening[1]]
        end = len(text) if (found := text.find(closing, opening.end())) < 0 else found
        parts.append(text[opening.end() : end])
        at = min(end + len(closing), len(text))
    reasoning = "\n\n".join(filter(None, map(str.strip, parts)))
    return reasoning, text[at:].lstrip().removeprefix(_FINAL_CHANNEL)


def _lone_tag_in(text: str) -> int | None:
    """Where a closing tag ends reasoning that had no opening tag, unless the text only speaks of the tag."""
    at = text.find(_LONE_TAG)
    if at < 0:
        return None
    before, after = text[:at], text[at + len(_LONE_TAG) :]
    line = before.rpartition("\n")[2]
    is_code = _ends_in_a_fence(before) or line.replace("```", "").count("`") % 2
    is_set_off = (line.startswith(("    ", "\t")) and line.isspace()) or line.strip() in (">", "-", "*")
    # Reasoning may end in a colon too, but then the tag is laid out as chat templates have it.
    is_as_in_templates = after.startswith(("\n\n", "{", "\n{")) and not before.endswith("\n\n")
    is_introduced = not line and before.rstrip().endswith(":") and not is_as_in_templates
    is_quoted = before.endswith(('"', "'", "“", "(")) and after.startswith(('"', "'", "”", ")"))
    follows_a_word = before.endswith(" ") and (before[-2:-1].isalnum() or before[-2:-1] in (":", ","))
    is_in_a_sentence = follows_a_word and not after.startswith(("\n", "{"))
    is_spoken_of = is_code or is_set_off or is_introduced or is_quoted or is_in_a_sentence
    return None if "<think>" in before or is_spoken_of or _is_json(text) else at


def _ends_in_a_fence(text: str) -> bool:
    opening = ""
    for fence in _FENCE.findall(text):
        if not opening:
            opening = fence
        elif fence.startswith(opening):
            opening = ""
    return bool(opening)


def _is_json(text: str) -> bool:
    try:
        json.loads(strip_fence(text), parse_int=str)
    except (ValueError, RecursionError):
        return False
    return True


class ReasoningStream:
    """`split_reasoning` for text that comes in pieces. It holds back only what may be part of a tag.

    Until a lone closing tag comes, the reasoning before it looks like the answer. Then `start_over` is called, and
    all of it is sent again as what it is.
    """

    def __init__(self, send: Callable[[Kind, str], None], start_over: Callable[[], None]) -> None:
        self._send, self._start_over = send, start_over
        self._read: Callable[[ReasoningStream, str, int], int | None] = ReasoningStream._read_start
        """Reads on from a position, and returns the next one, or None once it has dealt with all of the text.

        It is not a bound method, which would make a reference cycle.
        """
        self._held = self._closing = self._tail = ""
        self._has_reasoned = False
        self._unsure: list[str] = []
        """The text so far, while a lone closing tag could still show that it is reasoning."""
        self._blank: list[str] = []

    def feed(self, piece: str) -> None:
        if self._unsure and "<" not in piece and "<" not in self._tail:  # as in most chunks of most answers
            self._unsure.append(piece)
            return self._send("text", piece)
        text, self._held = self._held + piece, ""
        at: int | None = 0
        while at is not None and at < len(text):
            at = self._read(self, text, at)

    def finish(self) -> None:
        """Send what was held back, now that no more is coming."""
        if self._read == ReasoningStream._read_reasoning:
            self._emit("reasoning", self._held)
        elif self._read == ReasoningStream._read_start:
            self._emit("text", ("" if self._has_reasoned else "".join(self._blank)) + self._held)

    def _read_start(self, text: str, at: int) -> int | None:
        if opening := _OPENING.match(text, at):
            self._read, self._closing, self._has_reasoned = (
                ReasoningStream._read_reasoning,
                _CLOSING_TAGS[opening[1]],
                True,
            )
            return opening.end()
        rest = text[at:].lstrip()
        self._blank.append(text[at : len(text) - len(rest)])
        if self._has_reasoned and rest.startswith(_FINAL_CHANNEL):
            self._read = ReasoningStream._read_answer
            return len(text) - len(rest) + len(_FINAL_CHANNEL)
        if rest in _PARTS_OF_TAGS:
            self._held = rest
        elif self._has_reasoned:
            self._read = ReasoningStream._read_answer
            self._emit("text", rest)
        else:
            self._read = ReasoningStream._read_unsure
            self._read_unsure("".join(self._blank) + rest, 0)
        return None

    def _read_reasoning(self, text: str, at: int) -> int | None:
        closing = self._closing
        if (end := text.find(closing, at)) >= 0:
            self._emit("reasoning", text[at:end])
            self._read = ReasoningStream._read_start
            return end + len(closing)
        held = next(size for size in reversed(range(len(closing))) if text.endswith(closing[:size], at))
        self._emit("reasoning", text[at : len(text) - held])
        self._held = closing[:held]
        return None

    def _read_unsure(self, text: str, at: int) -> int | None:
        self._unsure.append(text)
        recent = self._tail + text
        self._tail = recent[-len(_LONE_TAG) - 1 :]
        if _LONE_TAG not in recent[:-2]:  # the two characters after the tag help to tell what it is
            self._emit("text", text)
            return None
        so_far, was_sent, self._unsure = "".join(self._unsure), len(self._unsure) > 1, []
        end = None if so_far.lstrip().startswith(("{", "[")) else _lone_tag_in(so_far)
        if end is None:
            self._read = ReasoningStream._read_answer
            self._emit("text", text)
            return None
        if was_sent:
            self._start_over()
        self._emit("reasoning", so_far[:end])
        self._read, self._has_reasoned = ReasoningStream._read_start, True
        self.feed(so_far[end + len(_LONE_TAG) :])
        return None

    def _read_answer(self, text: str, at: int) -> None:
        self._emit("text", text[at:])

    def _emit(self, kind: Kind, text: str) -> None:
        if text:
            self._send(kind, text)
