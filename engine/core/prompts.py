"""Prompts in the journal: each message is written once, and a request lists the ranges that it sent."""

import json
from collections.abc import Iterable, Iterator

from stateward.engine.core.messages import Message, Request
from stateward.engine.core.position import Position
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import LLMRequestSent


def request_sent(position: Position, call: str, model: str, request: Request) -> LLMRequestSent:
    new: dict[Message, int] = {}
    spans: list[tuple[int, int]] = []
    for message in request.messages:
        index = position.said.get(message)
        if index is None:
            index = new.setdefault(message, position.said_count + len(new))
        if spans and spans[-1][1] == index:
            spans[-1] = (spans[-1][0], index + 1)
        else:
            spans.append((index, index + 1))
    setup = request.model_dump_json(exclude={"messages"}, exclude_defaults=True)
    return LLMRequestSent(call=call, model=model, new=tuple(new), spans=tuple(spans), setup=setup)


def requests(records: Iterable[Record]) -> Iterator[tuple[int, Request]]:
    """Each request exactly as it was sent, with the `seq` of its record."""
    said: list[Message] = []
    for record in records:
        if record.type == LLMRequestSent.__tag__ and record.kind == "note":
            sent = LLMRequestSent.model_validate_json(record.payload)
            said += sent.new
            messages = tuple(message for start, end in sent.spans for message in said[start:end])
            yield record.seq, Request(messages=messages, **json.loads(sent.setup))
