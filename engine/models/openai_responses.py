"""OpenAI's Responses, used statelessly: the journal holds the conversation, not the provider."""

import re
from collections.abc import Iterator

from stateward.engine.core.documents import Document
from stateward.engine.core.messages import Message, Request, ToolCall
from stateward.engine.core.tool_schemas import with_object_root
from stateward.engine.models import schemas
from stateward.engine.models.attachments import pdf_name
from stateward.engine.models.codec import ErrorInReply, ModelEndpoint, ProtocolCodec, ReplyBuilder
from stateward.engine.models.history import fix_tool_calls, interleave, with_schema_prompt, without_blanks
from stateward.engine.models.openai_chat import read_usage
from stateward.engine.models.settings import chosen_tool
from stateward.engine.models.wire import Json, int_at, merged

_ID = re.compile(r".{1,64}")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_REASONING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")


class Responses(ProtocolCodec):
    """The codec for Responses."""

    path = "/responses"
    reserved = ("model", "input", "stream", "background")

    def __init__(self, endpoint: ModelEndpoint) -> None:
        super().__init__(endpoint)
        self._response: Json = {}
        self._items: list[Json] = []
        self._text: list[str] = []
        self._limit: int | None = None

    def write(self, request: Request, settings: Json, *, stream: bool) -> Json:
        body: Json = {"model": self.endpoint.model, "store": False}
        if self.endpoint.profile.encrypts_reasoning:
            body["include"] = ["reasoning.encrypted_content"]
        messages = request.messages
        if request.output:
            if form := schemas.openai_format(request.output):
                body["text"] = {"format": {"type": "json_schema", **form}}
            if not (form and self.endpoint.profile.enforces_format):
                messages = with_schema_prompt(request)
        body["input"] = [
            item
            for message in fix_tool_calls(without_blanks(messages), _ID, unique_ids=True)
            for item in (self._assistant(message) if message.role == "assistant" else [_input_item(message)])
        ]
        if request.tools:
            # Here, unlike in Chat Completions, a tool is strict unless it says otherwise.
            body["tools"] = [
                {
                    "type": "function",
                    **schemas.label(tool),
                    "parameters": with_object_root(tool.json_schema),
                    "strict": False,
                }
                for tool in request.tools
            ]
        if stream:
            body["stream"] = True
        for name in ("max_tokens", "max_completion_tokens"):
            if (limit := settings.pop(name, None)) is not None:
                body["max_output_tokens"] = limit
        if chosen := chosen_tool(settings.get("tool_choice")):
            settings["tool_choice"] = {"type": "function", "name": chosen}
        if verbosity := settings.pop("verbosity", None):
            body.setdefault("text", {})["verbosity"] = verbosity
        if effort := settings.pop("reasoning_effort", None):
            body["reasoning"] = {"effort": effort}
        body = merged(body, settings)
        self._limit = int_at(body, "max_output_tokens")
        return body

    def _assistant(self, message: Message) -> Iterator[Json]:
        # The server rejects a reasoning item without the item that followed it, and that item's id without
        # the reasoning. So both are sent only if the message still fills every slot of its layout.
        layout = self.endpoint.provider_data(message).get("layout", [])
        parts = list(interleave(message, layout))
        intact = [slot for slot, _ in parts if slot] == layout
        while parts and _is_reasoning(parts[-1][0]):
            parts.pop()
        for slot, part in parts:
            if isinstance(part, str) and not part.strip() and not (intact and slot):
                continue
            if part is not None:
                fields = slot.get("fields", {})
                yield _item(part, {key: value for key, value in fields.items() if intact or key != "id"})
            elif intact:
                yield slot["opaque"]

    def read_body(self, body: Json) -> None:
        self._end(body)
        if not isinstance(body.get("output"), list):
            raise ValueError("it has no output")
        reply = self.assemble()
        self.emit(reply.reasoning, "reasoning")
        self.emit(reply.text)

    def read_event(self, name: str, event: Json) -> None:
        kind = event.get("type", name)
        if kind == "response.output_text.delta":
            self._text.append(event["delta"])
            self.emit(event["delta"])
        elif kind in _REASONING_DELTAS:
            self.emit(event["delta"], "reasoning")
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind in _ENDINGS:
            self._end({"status": kind.removeprefix("response."), **event["response"]})
            self.ended = True
            if not self._text:
                self.emit(self.assemble().text)

    def _end(self, response: Json) -> None:
        status = response.get("status")
        if response.get("error") or status in ("failed", "cancelled", "queued", "in_progress"):
            raise ErrorInReply(response.get("error") or f"the response's status is {status!r}")
        self._response, self.complete = response, True

    def assemble(self) -> ReplyBuilder:
        response = self._response
        usage = read_usage(response.get("usage"), "input_tokens", "output_tokens")
        reply = ReplyBuilder(usage=usage, model=response.get("model"), id=response.get("id"))
        if response.get("status") == "incomplete":
            reply.stop_reason = (response.get("incomplete_details") or {}).get("reason") or "length"
            if reply.ending == "stop":
                reply.stop_reason = "incomplete"
        elif self._limit and (reply.usage.output_tokens or 0) >= self._limit:
            if not self.endpoint.profile.reports_length:
                reply.stop_reason = "length"  # llama.cpp calls a reply that ran out of tokens "completed".
        # Some servers leave the output out of the last event, having sent it in the earlier ones.
        items = response.get("output") or self._items
        layout = [slot for item in items if (slot := _slot(item, reply))]
        reply.text = reply.text or "".join(self._text)
        if not any(_is_reasoning(slot) for slot in layout):
            # An id is needed only to tie an item to its reasoning, and is rejected without it.
            for slot in layout:
                slot.get("fields", {}).pop("id", None)
        if any(slot.get("opaque") or slot.get("fields") for slot in layout):
            reply.provider_data["layout"] = layout
        return reply


def _is_reasoning(slot: Json) -> bool:
    return bool(slot.get("opaque", {}).get("type") == "reasoning")


def _slot(item: Json, reply: ReplyBuilder) -> Json | None:
    """Add an item to the reply, and return its slot in the layout (see `interleave`)."""
    fields = {key: item[key] for key in ("id", "phase", "namespace") if item.get(key)}
    match item.get("type"):
        case "message":
            parts = item.get("content") or ()
            text = "".join(p.get("text") or "" for p in parts if p.get("type") in ("output_text", "text"))
            reply.text += text
            reply.refusal += "".join(part.get("refusal") or "" for part in parts)
            return {"text": len(text), "fields": fields}
        case "function_call":
            reply.add_call(item.get("call_id"), item.get("name"), item.get("arguments"))
            return {"call": True, "fields": fields}
        case "reasoning":
            parts = item.get("content") or item.get("summary") or ()
            reply.reasoning = "\n\n".join(filter(None, [reply.reasoning, *(p.get("text") for p in parts)]))
            if not (item.get("encrypted_content") or item.get("content")):
                return None  # Only an id, of something that the provider was told not to store.
            kept = {key: value for key, value in item.items() if value is not None and key != "status"}
            return {"opaque": {"summary": [], **kept}}
    return {"opaque": item}


def _item(part: str | ToolCall, fields: Json) -> Json:
    if isinstance(part, ToolCall):
        call = {"call_id": part.id, "name": part.name, "arguments": part.arguments}
        return {"type": "function_call", **call, **fields}
    if "id" not in fields:
        return {"type": "message", "role": "assistant", "content": part, **fields}
    content = [{"type": "output_text", "text": part, "annotations": []}]
    return {"type": "message", "role": "assistant", "status": "completed", "content": content, **fields}


def _input_item(message: Message) -> Json:
    content: str | list[Json] = message.content
    if message.images or message.documents:
        content = [{"type": "input_text", "text": message.content}] if message.content else []
        content += [{"type": "input_image", "image_url": i.url, "detail": "auto"} for i in message.images]
        content += map(_file, message.documents)
    if message.role == "tool":
        return {"type": "function_call_output", "call_id": message.call_id, "output": content}
    return {"role": message.role, "content": content}


def _file(pdf: Document) -> Json:
    if pdf.url.startswith("data:"):
        return {"type": "input_file", "filename": pdf_name(pdf), "file_data": pdf.url}
    return {"type": "input_file", "file_url": pdf.url}
