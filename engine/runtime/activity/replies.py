"""Reading a model's reply: parsing it as the type that was asked for, and refusing one that is no answer."""

import functools
from typing import Any

from pydantic import BaseModel, TypeAdapter, create_model

from stateward.engine.core.errors import Failure
from stateward.engine.core.messages import (
    Reply,
    Request,
    Schema,
    Usage,
    legal_name,
)
from stateward.engine.core.text import fix_all_surrogates, fix_escaped_surrogates, strip_fence
from stateward.engine.core.text_calls import call_in_text, has_only_tokens


class OutputType:
    """An output type. Providers want an object at the root, so any other type is put in one."""

    def __init__(self, output: Any) -> None:
        schema = TypeAdapter(output).json_schema()
        self.wrapped = "properties" not in schema and "$ref" not in schema
        root: type[BaseModel] | Any = create_model("Answer", value=(output, ...)) if self.wrapped else output
        self.adapter: TypeAdapter[Any] = TypeAdapter(root)
        name = legal_name(getattr(root, "__name__", "Answer"))
        self.schema = Schema(name=name, json_schema=self.adapter.json_schema())

    def parse(self, text: str) -> Any:
        value = self.adapter.validate_json(fix_escaped_surrogates(strip_fence(text)))
        return value.value if self.wrapped else value


output_type = functools.lru_cache(maxsize=256)(OutputType)


def why_cut_off(usage: Usage) -> str:
    """Read by the model on its next try, and by the user if none succeeds."""
    used = f" after {usage.output_tokens:,} tokens" if usage.output_tokens else ""
    used += f", {usage.reasoning_tokens:,} of them reasoning" if used and usage.reasoning_tokens else ""
    return (
        f"the answer was cut off at the length limit{used}. Make it shorter. "
        "(The limit is the setting max_tokens, and includes reasoning.)"
    )


def without_surrogates(reply: Reply) -> Reply:
    """The reply with each lone surrogate replaced, since neither the journal nor a tool's parser takes one."""
    try:
        reply.__pydantic_serializer__.to_json(reply, warnings=False)
    except ValueError:
        reply = fix_all_surrogates(reply)
    calls = reply.message.tool_calls
    if any(fix_escaped_surrogates(call.arguments) != call.arguments for call in calls):
        calls = tuple(c.model_copy(update={"arguments": fix_escaped_surrogates(c.arguments)}) for c in calls)
        reply = reply.model_copy(update={"message": reply.message.model_copy(update={"tool_calls": calls})})
    return reply


def is_text(reply: Reply) -> bool:
    return reply.finish in ("stop", "tool_calls") and not reply.message.tool_calls


def refuse_slips(reply: Reply, request: Request) -> None:
    """Raise `Failure` for text that only looks like an answer."""
    if not is_text(reply):
        return
    if has_only_tokens(reply.text):
        raise Failure("invalid", "it had only control tokens, and no answer.", code="bad_output")
    if not request.tools:
        return
    fields = request.output.json_schema.get("properties") if request.output else None
    names = {tool.name for tool in request.tools}
    if name := call_in_text(reply.text, names, fields if isinstance(fields, dict) else ()):
        raise Failure(
            "invalid",
            f"it has a call of {name} written as text, and such a call is never run. To use the tool, make "
            'a real tool call. To quote a call in an answer, start each of its lines with "> ".',
            code="call_as_text",
        )
