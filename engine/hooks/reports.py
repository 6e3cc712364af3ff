"""A call's input or result as plain data, fit to leave the process."""

from typing import Any

from pydantic import JsonValue

from stateward.engine.core.joins import Child
from stateward.engine.core.messages import Reply, Request
from stateward.engine.hooks.hook import Call
from stateward.engine.hooks.redaction import Redact

SECRETS_ONLY = Redact(personal=False)


def reported(call: Call, value: Any, redact: Redact) -> JsonValue:
    if isinstance(value, Request):  # the whole history on every call would grow with its square
        last = value.messages[-1].content if value.messages else ""
        value = {"messages": len(value.messages), "last": last, "tools": [tool.name for tool in value.tools]}
    elif isinstance(value, Reply):
        calls = [{"name": asked.name, "arguments": asked.arguments} for asked in value.message.tool_calls]
        value = {"text": value.text, "tool_calls": calls, "finish": value.finish}
    elif isinstance(value, Child):
        value = value.model_dump(exclude={"payload"})
    shown: JsonValue = redact._redacted(call, call._witness.show(redact._redacted(call, value)))
    return shown
