"""One scripted answer, as the body and as the events of each protocol."""

import json
import re

from tests.support.provider_rules import signature

_ERROR_TYPES = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error"}


def write(answer, seen, number):
    calls = [
        (name, arguments if isinstance(arguments, str) else json.dumps(arguments), *id, f"call_{number}_{n}")[
            :3
        ]
        for n, (name, arguments, *id) in enumerate(answer.calls)
    ]
    writer = {"openai": _chat, "openai-responses": _responses, "anthropic": _anthropic}[seen.protocol]
    return writer(answer, calls, seen.body, number)


def error(protocol, status, message, code):
    server = "overloaded_error" if protocol == "anthropic" else "server_error"
    kind = _ERROR_TYPES.get(status, server if status >= 500 else "invalid_request_error")
    body = {"error": {"type": kind, "message": message, "code": code}}
    return body if protocol == "openai" else {"type": "error", **body}


def framed(protocol, event):
    name = "" if protocol == "openai" else f"event: {event['type']}\n"
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)}\n\n"


def ending(protocol, events):
    """The position of the event that says that the reply is whole."""
    if protocol != "openai":
        return len(events) - 1
    return next(n for n, event in enumerate(events) if event["choices"][0].get("finish_reason"))


def _pieces(text):
    return re.findall(r"\s*\S{1,8}|\s+", text)


def _chat(answer, calls, request, number):
    head = {"id": f"chatcmpl-{number}", "model": request["model"]}
    reason = {"stop": "tool_calls" if calls else "stop", "length": "length", "refusal": "content_filter"}
    finish = {"index": 0, "finish_reason": reason[answer.finish]}
    usage = answer.usage and dict(zip(("prompt_tokens", "completion_tokens"), answer.usage, strict=True))
    usage = usage and {**usage, "total_tokens": sum(answer.usage)}
    message = {"role": "assistant", "content": answer.text or None}
    deltas = [{"role": "assistant", "content": None}]
    if answer.thinking:
        message["reasoning_content"] = answer.thinking
    deltas += [{"reasoning_content": piece} for piece in _pieces(answer.thinking)]
    deltas += [{"content": piece} for piece in _pieces(answer.text)]
    for index, (name, arguments, id) in enumerate(calls):
        call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        message.setdefault("tool_calls", []).append(call)
        deltas.append({"tool_calls": [{**call, "index": index, "function": {"name": name, "arguments": ""}}]})
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": p}}]} for p in _pieces(arguments)
        ]
    events = [{**head, "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append({**head, "choices": [{**finish, "delta": {}}]})
    if usage and request.get("stream_options", {}).get("include_usage"):
        events.append({**head, "choices": [], "usage": usage})
    whole = {**head, "object": "chat.completion", "choices": [{**finish, "message": message}], "usage": usage}
    return whole, [*events, "[DONE]"]


def _responses(answer, calls, request, number):
    parts = []
    if answer.thinking:
        item = {"type": "reasoning", "summary": [{"type": "summary_text", "text": answer.thinking}]}
        if "reasoning.encrypted_content" in request.get("include", ()):
            item["encrypted_content"] = f"sealed-{number}"
        parts.append((item, "reasoning_summary_text", answer.thinking))
    if answer.text:
        content = [{"type": "output_text", "text": answer.text, "annotations": []}]
        parts.append(
            ({"type": "message", "role": "assistant", "content": content}, "output_text", answer.text)
        )
    for name, arguments, id in calls:
        item = {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}
        parts.append((item, "function_call_arguments", arguments))
    status = "completed" if answer.finish == "stop" else "incomplete"
    reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(answer.finish)
    head = {"id": f"resp_{number}", "model": request["model"], "error": None}
    events = [{"type": "response.created", "response": {**head, "status": "in_progress", "output": []}}]
    for index, (item, kind, text) in enumerate(parts):
        item["id"] = f"item_{number}_{index}"
        at = {"output_index": index}
        events.append({"type": "response.output_item.added", **at, "item": {"type": item["type"]}})
        events += [{"type": f"response.{kind}.delta", **at, "delta": piece} for piece in _pieces(text)]
        events.append({"type": "response.output_item.done", **at, "item": item})
    body = {
        **head,
        "status": status,
        "incomplete_details": reason and {"reason": reason},
        "output": [item for item, *_ in parts],
        "usage": answer.usage and dict(zip(("input_tokens", "output_tokens"), answer.usage, strict=True)),
    }
    return body, [*events, {"type": f"response.{status}", "response": body}]


def _anthropic(answer, calls, request, number):
    parts = []
    if answer.thinking:
        signed = signature(request, request["messages"], answer.thinking)
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(answer.thinking)]
        deltas.append({"type": "signature_delta", "signature": signed})
        start = {"type": "thinking", "thinking": "", "signature": ""}
        parts.append((start, {"thinking": answer.thinking, "signature": signed}, deltas))
    if answer.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(answer.text)]
        parts.append(({"type": "text", "text": ""}, {"text": answer.text}, deltas))
    for name, arguments, id in calls:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in ["", *_pieces(arguments)]]
        start = {"type": "tool_use", "id": id, "name": name, "input": {}}
        parts.append((start, {"input": _loaded(arguments)}, deltas))
    reason = {"stop": "tool_use" if calls else "end_turn", "length": "max_tokens", "refusal": "refusal"}
    stop = {"stop_reason": reason[answer.finish]}
    used, made = answer.usage or (None, None)
    head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": request["model"]}
    first = {"input_tokens": used, "output_tokens": made and 1}
    events = [{"type": "message_start", "message": {**head, "content": [], "usage": first}}, {"type": "ping"}]
    for index, (start, _, deltas) in enumerate(parts):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append(
        {"type": "message_delta", "delta": stop, "usage": {"input_tokens": None, "output_tokens": made}}
    )
    content = [{**start, **rest} for start, rest, _ in parts]
    body = {**head, **stop, "content": content, "usage": {"input_tokens": used, "output_tokens": made}}
    return body, [*events, {"type": "message_stop"}]


def _loaded(arguments):
    try:
        return json.loads(arguments or "{}")
    except ValueError:
        return arguments
