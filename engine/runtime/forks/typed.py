"""Reading a replacement that a person typed, at the command line or in the explorer."""

import json
import re

from stateward.engine.core.errors import EventRefused, Failure, explain
from stateward.engine.core.machine import Machine
from stateward.engine.core.messages import Reply
from stateward.engine.core.questions import typed_in
from stateward.engine.core.records import Record
from stateward.engine.runtime.forks import calls

_NAMED = re.compile(r"\s*([^\s{]*)\s*(\{.*)?", re.DOTALL)
"""A class's name and its fields as JSON, either of which may be left out."""
_WITHOUT_JSON = re.compile(r"\s*(Failure|Reply)\s*(\(.*\))?\s*", re.DOTALL)
_EXAMPLES = {
    "Failure": '{"kind": "transient", "message": "down"}',
    "Reply": '{"message": {"role": "assistant", "content": "Hello"}}',
}


def meant(text: str, record: Record, machine: Machine) -> object:
    """Text for a reply, JSON or text for a tool's result, and else a class with its fields: `Reject {"reason": ""}`."""
    if calls.is_result(record) and (bare := _WITHOUT_JSON.fullmatch(text)):
        name = bare[1]
        if name == "Failure" or calls.is_reply(record):
            as_reply = f"Reply {_EXAMPLES['Reply'].replace('Hello', name)}"
            as_text = as_reply if calls.is_reply(record) else f'"{name}", in quotes'
            raise EventRefused(
                f"{name} needs its fields as JSON: {name} {_EXAMPLES[name]}. For the word itself, write {as_text}."
            )
    match = _NAMED.fullmatch(text)
    name, fields = match.groups() if match else (None, None)
    try:
        if name == "Failure" and fields:
            return Failure(**json.loads(fields))
        if calls.is_reply(record):
            return Reply.model_validate_json(fields) if name == "Reply" and fields else text
        if calls.is_result(record):
            return typed_in(text, {})
        if not (name or fields):
            return text
        name, table = name or record.type, machine._table
        declared = (kind for kind in table.events if name in (kind.__tag__, kind.__name__))
        kind = next(declared, None) or table.registry.find(name)
        return text if kind is None else kind.model_validate_json(fields or "{}")
    except (ValueError, TypeError, RecursionError) as error:
        raise EventRefused(f"the replacement is not a valid {name} ({explain(error)[:300]}).") from None
