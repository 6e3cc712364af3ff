"""What real providers reject, for the fake one. Written apart from the clients, so that it can disagree."""

import hashlib
import json
import re

from stateward.engine import Image, Message, ToolCall

_SHARED = {"model", "stream", "tools", "tool_choice", "temperature", "top_p", "metadata", "service_tier"}
_FIELDS = {
    "openai": "messages max_tokens max_completion_tokens stream_options response_format stop seed user "
    "parallel_tool_calls reasoning_effort frequency_penalty presence_penalty",
    "openai-responses": "input instructions max_output_tokens store include text reasoning "
    "parallel_tool_calls",
    "anthropic": "messages system max_tokens stop_sequences thinking output_config top_k cache_control",
}
_NOT_FOR_ANTHROPIC = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems"}


class Rejected(Exception):
    pass


def require(condition, fault):
    if not condition:
        raise Rejected(fault)


def read(seen):
    """The request's conversation, if the request keeps every rule."""
    body = seen.body
    unknown = body.keys() - _SHARED - set(_FIELDS[seen.protocol].split())
    require(not unknown, f"unknown parameters {unknown}")
    require(body["model"] and body.get("tools") != [], "no model, or an empty list of tools")
    require(
        "tools" in body or not body.keys() & {"tool_choice", "parallel_tool_calls"}, "a choice of no tools"
    )
    require(all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in seen.tools), "a bad tool name")
    require(len(set(seen.tools)) == len(seen.tools), "two tools with one name")
    messages = {"openai": _chat, "openai-responses": _responses, "anthropic": _anthropic}[seen.protocol](seen)
    turns = [message for message in messages if message.role != "system"]
    require(turns and turns[0].role == "user", "the conversation does not start with a user turn")
    _paired(messages, unique=seen.protocol != "openai")
    return messages


def _paired(messages, *, unique):
    waiting, used = set(), set()
    for message in messages:
        if message.role == "tool":
            require(message.call_id in waiting, f"a result for {message.call_id!r} follows no such call")
            waiting.remove(message.call_id)
            continue
        require(not waiting, f"the calls {waiting} have no result")
        for call in message.tool_calls:
            require(call.id and call.id not in waiting | used, f"the call id {call.id!r} is empty or in use")
            waiting.add(call.id)
        used |= waiting if unique else set()
    require(not waiting, f"the calls {waiting} have no result")


def _call(id, name, arguments):
    require(isinstance(arguments, str), "arguments that are not a string")
    require(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), f"a call with the name {name!r}")
    try:
        require(isinstance(json.loads(arguments), dict), "arguments that are not an object")
    except ValueError:
        raise Rejected(f"arguments that are not JSON: {arguments!r}") from None
    return ToolCall(id=id, name=name, arguments=arguments)


def _content(content, text_type, image_type):
    if not isinstance(content, list):
        return {"content": content or ""}
    require(all(part["type"] in (text_type, image_type) for part in content), f"a wrong part in {content}")
    return {
        "content": "".join(part["text"] for part in content if part["type"] == text_type),
        "images": [Image(url=_url(part)) for part in content if part["type"] == image_type],
    }


def _url(part):
    if part["type"] != "image":
        return part["image_url"]["url"] if part["type"] == "image_url" else part["image_url"]
    source = part["source"]
    return (
        source["url"] if source["type"] == "url" else f"data:{source['media_type']};base64,{source['data']}"
    )


def _strict(node, *, anthropic, root=True):
    require(not root or node.get("type") == "object", "a schema whose root is not an object")
    banned = {"oneOf", "allOf", "not", "minLength", "maxLength"} | (
        _NOT_FOR_ANTHROPIC if anthropic else set()
    )
    require(not banned & node.keys(), f"a strict schema with {banned & node.keys()}")
    require("$ref" not in node or len(node) == 1, "a $ref with siblings")
    require(node.get("default", 0) is not None, "a null default")
    properties = node.get("properties", {})
    if node.get("type") == "object":
        require(node.get("additionalProperties") is False, "a strict object that is open")
        require(anthropic or set(node["required"]) == set(properties), "a strict object with optional keys")
    items = [node["items"]] if "items" in node else []
    for part in (*properties.values(), *node.get("$defs", {}).values(), *node.get("anyOf", ()), *items):
        _strict(part, anthropic=anthropic, root=False)


def _openai_format(form):
    if form:
        require(re.fullmatch(r"[\w-]{1,64}", form["name"], re.ASCII), "a bad name for the format")
        require(form["schema"].get("type") == "object", "a schema whose root is not an object")
        if form["strict"]:
            _strict(form["schema"], anthropic=False)


def _chat(seen):
    body, messages = seen.body, []
    require(seen.stream or "stream_options" not in body, "stream_options without stream")
    _openai_format(body.get("response_format", {}).get("json_schema"))
    for turn in body["messages"]:
        calls = [_call(call["id"], **call["function"]) for call in turn.get("tool_calls", ())]
        require(calls or turn["content"] is not None, "a message with neither content nor calls")
        require(turn.get("tool_calls") != [], "an empty list of calls")
        content = _content(turn.get("content"), "text", "image_url" if turn["role"] == "user" else None)
        messages.append(
            Message(role=turn["role"], tool_calls=calls, call_id=turn.get("tool_call_id"), **content)
        )
    return messages


def _responses(seen):
    items, messages = seen.body["input"], []
    _openai_format(seen.body.get("text", {}).get("format"))
    for item, after in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        if kind == "reasoning":
            require(
                seen.body.get("store", True) or item.get("encrypted_content"), "reasoning that was not stored"
            )
            require("summary" in item and after.get("id"), "reasoning without its required following item")
        elif kind == "function_call_output":
            content = _content(item["output"], "input_text", "input_image")
            messages.append(Message(role="tool", call_id=item["call_id"], **content))
        elif kind == "function_call":
            _say(messages, calls=[_call(item["call_id"], item["name"], item["arguments"])])
        elif item["role"] == "assistant":
            _say(messages, _content(item["content"], "output_text", None)["content"])
        else:
            messages.append(
                Message(role=item["role"], **_content(item["content"], "input_text", "input_image"))
            )
    return messages


def _say(messages, text="", calls=()):
    last = messages.pop() if messages and messages[-1].role == "assistant" else Message(role="assistant")
    messages.append(
        Message(role="assistant", content=last.content + text, tool_calls=(*last.tool_calls, *calls))
    )


def signature(body, before, thinking):
    """Models named "...-5-5" sign the prefix too, as Claude's do from that version."""
    tools = [{**tool, "cache_control": None} for tool in body.get("tools", ())]
    prefix = [_system(body), tools, before] if body["model"].endswith("-5-5") else None
    return hashlib.sha256(json.dumps([prefix, thinking], sort_keys=True).encode()).hexdigest()


def _system(body):
    system = body.get("system", "")
    return system if isinstance(system, str) else "".join(block["text"] for block in system)


def _anthropic(seen):
    body, thinking = seen.body, seen.body.get("thinking", {})
    require(seen.headers.get("anthropic-version") == "2023-06-01", "no anthropic-version")
    require(body["max_tokens"] > thinking.get("budget_tokens", 0), "max_tokens is not above the budget")
    require(isinstance(body.get("tool_choice", {}), dict), "a tool_choice that is not an object")
    require(
        body.get("tool_choice", {}).get("type") in (None, "auto", "any", "tool", "none"), "that tool_choice"
    )
    require(
        body.get("output_config", {}).get("effort") not in ("none", "minimal"), "an effort that Claude lacks"
    )
    if lenient := "block_binding" in thinking:
        require(body["model"].endswith("-5-5"), "block_binding for a model that has none")
        require("thinking-binding-controls" in seen.headers.get("anthropic-beta", ""), "no beta header")
    if form := body.get("output_config", {}).get("format"):
        _strict(form["schema"], anthropic=True)
    messages = [Message(role="system", content=_system(body))] if "system" in body else []
    for position, turn in enumerate(body["messages"]):
        blocks = turn["content"]
        require(turn["role"] in ("user", "assistant") and blocks, "an empty turn, or a wrong role")
        require(
            all(block["text"].strip() for block in blocks if block["type"] == "text"), "an empty text block"
        )
        if turn["role"] == "user":
            messages += _anthropic_user(blocks)
            continue
        for block in blocks:
            if block["type"] == "thinking":
                signed = signature(body, body["messages"][:position], block["thinking"])
                require(lenient or block["signature"] == signed, "thinking bound to a different conversation")
            elif block["type"] == "tool_use":
                require(re.fullmatch(r"[\w-]+", block["id"], re.ASCII), f"the call id {block['id']!r}")
                _say(messages, calls=[_call(block["id"], block["name"], json.dumps(block["input"]))])
            elif block["type"] == "text":
                _say(messages, block["text"])
    return messages


def _anthropic_user(blocks):
    results = [block for block in blocks if block["type"] == "tool_result"]
    require(blocks[: len(results)] == results, "a tool result after other content")
    for block in results:
        require(block.get("content") or not block.get("is_error"), "an error result with no content")
        content = _content(block.get("content"), "text", "image")
        yield Message(
            role="tool", call_id=block["tool_use_id"], is_error=block.get("is_error", False), **content
        )
    # Neighbouring user turns arrive as one, and are told apart again by their text blocks.
    rest, start = blocks[len(results) :], 0
    for end, block in enumerate(rest, 1):
        if block["type"] == "text" or end == len(rest):
            yield Message(role="user", **_content(rest[start:end], "text", "image"))
            start = end
