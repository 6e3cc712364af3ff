"""Prompts in the journal: each message is written once, and a request lists the ranges that it sent."""

import copy
import hashlib
import json
from collections.abc import Iterable, Iterator

from pydantic import ConfigDict, TypeAdapter

from stateward.engine.core.builtin import holds
from stateward.engine.core.messages import Message, Request
from stateward.engine.core.records import Record
from stateward.engine.core.run_state import RunState
from stateward.engine.core.vocabulary import LLMRequestSent

_MOST_SETUPS = 256
_setups: dict[tuple[object, ...], tuple[str, object]] = {}
"""Each with what its schemas held, since one may be changed in place, or its id go to another."""
_messages = TypeAdapter(tuple[Message, ...], config=ConfigDict(defer_build=True))


def request_sent(run_state: RunState, call: str, model: str, request: Request) -> LLMRequestSent:
    new: dict[Message, int] = {}
    spans: list[tuple[int, int]] = []
    for message in request.messages:
        index = run_state.message_index.get(message)
        if index is None:
            index = new.setdefault(message, run_state.message_count + len(new))
        if spans and spans[-1][1] == index:
            spans[-1] = (spans[-1][0], index + 1)
        else:
            spans.append((index, index + 1))
    return LLMRequestSent(call=call, model=model, new=tuple(new), spans=tuple(spans), setup=setup(request))


def setup(request: Request) -> str:
    """All but the messages, as JSON. It is kept, since the same tools go with request after request."""
    fields = request.__dict__
    schemas, settings = (*fields["tools"], fields["output"]), fields["settings"]
    key = (repr(settings) if settings else "", *map(id, schemas))
    contents = [schema and schema.__dict__ for schema in schemas]
    known = _setups.get(key)
    if known is None or known[1] != contents:
        if len(_setups) >= _MOST_SETUPS:
            _setups.clear()
        text = request.model_dump_json(exclude={"messages"}, exclude_defaults=True)
        known = _setups[key] = (text, copy.deepcopy(contents))
    return known[0]


def digest(messages: tuple[Message, ...]) -> str:
    """Defaults are left out, so that a new field of messages will not change the keys of calls in flight."""
    text = _messages.serializer.to_json(messages, exclude_defaults=True)
    return hashlib.blake2b(text, digest_size=16).hexdigest()


def requests(records: Iterable[Record]) -> Iterator[tuple[int, Request]]:
    """Each request exactly as it was sent, with the `seq` of its record."""
    said: list[Message] = []
    for record in records:
        if record.kind == "note" and holds(record, LLMRequestSent):
            sent = LLMRequestSent.model_validate_json(record.payload)
            said += sent.new
            messages = tuple(message for start, end in sent.spans for message in said[start:end])
            yield record.seq, Request(messages=messages, **json.loads(sent.setup))
