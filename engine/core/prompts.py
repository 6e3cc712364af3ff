"""Prompts in the journal. A run has a numbered list of messages, and a request records the ranges that it sent.

A chat sends its whole conversation at every turn. So that a turn's cost does not grow with the conversation, a
prompt that extends the previous one is validated, hashed and looked up only from where that one ended.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any

from pydantic import ConfigDict, TypeAdapter

from stateward.engine.core.builtin import holds
from stateward.engine.core.messages import Message, Request
from stateward.engine.core.records import Record
from stateward.engine.core.text import fix_all_surrogates
from stateward.engine.core.vocabulary import LLMRequestSent

MAX_SPANS = 16
"""A chat refers back to a repeated message, such as "yes", until its prompt has this many ranges. After that the
message is written again, since every later request would have to list the extra ranges."""
_WORTH_CACHING = 4
"""A prompt with fewer messages is hashed again sooner than its request is copied."""

Spans = tuple[tuple[int, int], ...]
_messages = TypeAdapter(tuple[Message, ...], config=ConfigDict(defer_build=True))
_fields_of = itemgetter(
    "role", "content", "call_id", "is_error", "images", "documents", "tool_calls", "provider_data"
)
_EMPTY_HASH = hashlib.blake2b(digest_size=16)


class PromptHistory:
    """The messages that a run has sent to models."""

    __slots__ = ("_hashed", "_keys", "_numbers", "_recorded", "_spans", "count", "has_images")

    def __init__(self) -> None:
        self.count = 0
        self.has_images = False
        """Whether any request that it has built had an image. It saves searching a long prompt for them."""
        self.forget()

    def forget(self) -> None:
        """Drop all but the count, so that later requests write their messages again."""
        self._keys: dict[int, str] = {}
        """The `_key` of each message, by its number."""
        self._numbers: dict[str, int] = {}
        self._spans: Spans = ()
        """Of the last request in the journal."""
        self._recorded: tuple[Spans, tuple[Message, ...], list[str]] = ((), (), [])
        """A cache of the last `request_sent`: its spans, all its messages, and the keys of the new ones."""
        self._hashed: tuple[tuple[Message, ...], hashlib.blake2b] = ((), _EMPTY_HASH)
        """A cache: the messages of an earlier request, and the hash of their JSON up to its last bracket."""

    def add(self, sent: LLMRequestSent) -> None:
        spans, _, keys = self._recorded
        self._extend(keys if spans is sent.spans else map(_key, sent.new))
        self._spans = sent.spans

    def build_request(self, messages: tuple[Message, ...], **fields: Any) -> tuple[Request, str]:
        """Validate a request, and return it with the digest of its messages, from which its call key derives."""
        known, hasher = self._hashed
        if messages[: len(known)] != known:
            known, hasher = (), _EMPTY_HASH
        request = Request(messages=messages[len(known) :], **fields)
        try:
            text = _to_json(request.messages)
        except ValueError:  # a lone surrogate has no UTF-8
            request = fix_all_surrogates(request)
            text = _to_json(request.messages)
        self.has_images |= any(message.images for message in request.messages)
        hasher = hasher.copy()
        if known:
            hasher.update(b"," + text[1:-1] if request.messages else b"")
            request = request.model_copy(update={"messages": known + request.messages})
        else:
            hasher.update(text[:-1])
        if len(request.messages) >= _WORTH_CACHING:
            self._hashed = (request.messages, hasher.copy())
        hasher.update(b"]")
        return request, hasher.hexdigest()

    def request_sent(self, call: str, model: str, request: Request) -> LLMRequestSent:
        """The event that records a request. Nothing changes until it is given to `add`."""
        messages = tuple(request.messages)  # a hook may have put a list there
        known = self._length_of_last_prompt_in(messages)
        spans = list(self._spans) if known else []
        new: list[Message] = []
        keys: list[str] = []
        new_numbers: dict[str, int] = {}
        for message in messages[known:]:
            key = _key(message)
            number = self._numbers.get(key, new_numbers.get(key))
            if number is None or (known and len(spans) >= MAX_SPANS):
                number = new_numbers[key] = self.count + len(new)
                new.append(message)
                keys.append(key)
            if spans and spans[-1][1] == number:
                spans[-1] = (spans[-1][0], number + 1)
            else:
                spans.append((number, number + 1))
        sent = LLMRequestSent(
            call=call, model=model, new=tuple(new), spans=tuple(spans), setup=setup(request)
        )
        self._recorded = (sent.spans, messages, keys)
        return sent

    def to_data(self) -> dict[str, Any]:
        return {"keys": list(self._keys.values()), "spans": self._spans}

    def restore(self, count: int, keys: Sequence[str] = (), spans: Sequence[Sequence[int]] = ()) -> None:
        """Take up from a snapshot, in which `keys` are those of the last messages."""
        self.count, self._spans = count - len(keys), tuple((start, end) for start, end in spans)
        self._extend(keys)

    def _extend(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._keys[self.count], self._numbers[key] = key, self.count
            self.count += 1

    def _length_of_last_prompt_in(self, messages: Sequence[Message]) -> int:
        """How many messages the last request had, if `messages` starts with them all, and otherwise 0."""
        spans, last, _ = self._recorded
        if spans is self._spans:
            return len(last) if messages[: len(last)] == last else 0
        keys = [self._keys.get(number) for span in self._spans for number in range(*span)]
        return len(keys) if list(map(_key, messages[: len(keys)])) == keys else 0


def setup(request: Request) -> str:
    """All of a request but its messages, as JSON."""
    return request.__pydantic_serializer__.to_json(
        request, exclude={"messages"}, exclude_defaults=True
    ).decode()


def requests(records: Iterable[Record], only: int | None = None) -> Iterator[tuple[int, Request]]:
    """Each request exactly as it was sent, with the `seq` of its record, or `only` the one with that `seq`."""
    numbered: list[Message] = []
    for record in records:
        if record.kind == "note" and holds(record, LLMRequestSent):
            sent = LLMRequestSent.model_validate_json(record.payload)
            numbered += sent.new
            if only not in (None, record.seq):
                continue
            messages = tuple(message for start, end in sent.spans for message in numbered[start:end])
            yield record.seq, Request(messages=messages, **json.loads(sent.setup))


def _to_json(messages: tuple[Message, ...]) -> bytes:
    """Defaults are left out, so that a new field of `Message` will not change the keys of calls in flight."""
    return _messages.serializer.to_json(messages, exclude_defaults=True)


def _key(message: Message) -> str:
    """A digest of one message. It stands for the message in the index, so that a snapshot need not copy the text."""
    role, content, call_id, is_error, images, documents, calls, data = _fields_of(message.__dict__)
    rest = ""
    if call_id is not None or is_error or images or documents or calls or data is not None:
        parts = [part.__dict__ for part in (*images, *documents, *calls)]
        rest = repr((call_id, is_error, parts, data and json.dumps(data, sort_keys=True)))
    return hashlib.blake2b(
        f"{role}{rest}\n{content}".encode(errors="surrogatepass"), digest_size=16
    ).hexdigest()
