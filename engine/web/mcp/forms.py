"""A wait as one of MCP's forms, and the filled form as an answer.

A form is flat: its fields are text, numbers, booleans or a choice of texts. Any other value is typed in as JSON.
"""

import json
from typing import Any

from mcp import types

from stateward.engine.core.questions import typed_in
from stateward.engine.core.tool_schemas import target_of
from stateward.engine.core.vocabulary import Approve, Reject, Respond
from stateward.engine.updates import WaitStarted
from stateward.engine.web.chats import Answer
from stateward.engine.web.errors import Refused

_APPROVAL = {
    "approved": {"type": "boolean", "title": "Approve"},
    "reason": {"type": "string", "title": "Reason, if not"},
}
_KEPT = ("type", "title", "description", "minimum", "maximum", "minLength", "maxLength")


def form_for(wait: WaitStarted) -> types.ElicitRequest:
    if wait.kind == "approval":
        message = f"Approve {wait.name} with {_as_json(wait.arguments)}? {wait.text}".rstrip()
        fields, required = _APPROVAL, ["approved"]
    else:
        message, schema = wait.text, wait.answer_schema or {}
        fields = {name: _field(part, schema) for name, part in _parts(schema).items()}
        required = _required(schema) if _has_fields(schema) else ["answer"]
    requested = {"type": "object", "properties": fields, "required": required}
    return types.ElicitRequest(
        params=types.ElicitRequestFormParams(message=message, requested_schema=requested)
    )


def answer_in(filled: types.ElicitResult, wait: WaitStarted) -> Answer | None:
    """None if the form was dismissed, which decides nothing."""
    given: dict[str, Any] = dict(filled.content or {})
    if filled.action == "cancel":
        return None
    if filled.action == "decline" or (wait.kind == "approval" and given.get("approved") is False):
        return Reject(call=wait.run, reason=str(given.get("reason") or ""))
    if wait.kind == "approval":
        if given.get("approved") is not True:
            raise Refused(400, 'an approval\'s form needs "approved", as true or false.')
        return Approve(call=wait.run)
    schema = wait.answer_schema or {}
    values = {
        name: typed_in(given[name], part) if isinstance(given[name], str) else given[name]
        for name, part in _parts(schema).items()
        if name in given
    }
    return Respond(call=wait.run, answer=values if _has_fields(schema) else values.get("answer"))


def _has_fields(schema: dict[str, Any]) -> bool:
    return bool(schema.get("properties")) and "enum" not in schema


def _required(schema: dict[str, Any]) -> list[str]:
    return list(schema.get("required", ()))


def _parts(schema: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The schema of each field of the form. A form leaves out what is optional, so null is not offered."""
    if not _has_fields(schema):
        return {"answer": schema}
    parts = {}
    for name, part in schema["properties"].items():
        others = [each for each in part.get("anyOf", ()) if each != {"type": "null"}]
        only = others[0] if len(others) == 1 else part
        parts[name] = target_of(only, schema) or only
    return parts


def _field(part: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    if "enum" in part:
        return {"type": "string", "enum": [c if isinstance(c, str) else _as_json(c) for c in part["enum"]]}
    if part.get("type") in ("string", "number", "integer", "boolean"):
        return {name: part[name] for name in _KEPT if name in part}
    whole = part | ({"$defs": root["$defs"]} if "$defs" in root else {})
    return {"type": "string", "description": f"JSON that fits this schema: {_as_json(whole)}"}


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
