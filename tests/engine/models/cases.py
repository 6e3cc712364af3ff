"""Short ways to make a request and to serve a given response."""

import json

import httpx
import pytest

from stateward import engine
from stateward.engine import Failure, Message, Request, Schema, ToolCall
from tests.support.providers import PROTOCOLS

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
whole_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
both_loops = pytest.mark.parametrize("anyio_backend", ["trio", "asyncio"])

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = Schema(name="get_weather", description="Get the weather in a city", json_schema=CITY)


def user(text="Hello", **fields):
    return Message(role="user", content=text, **fields)


def system(text):
    return Message(role="system", content=text)


def calling(*ids, arguments="{}", name="get_weather"):
    return Message(
        role="assistant", tool_calls=[ToolCall(id=id, name=name, arguments=arguments) for id in ids]
    )


def result(id, text="sunny", **fields):
    return Message(role="tool", call_id=id, content=text, **fields)


def results(reply):
    """The reply as it comes back from a journal, and a result for each of its calls."""
    message = Message.model_validate_json(reply.message.model_dump_json())
    return [message, *(result(call.id) for call in message.tool_calls)]


async def ask(model, *messages, stream=False, **fields):
    chunks = []
    reply = await model.complete(
        Request(messages=messages or [user()], **fields), chunks.append if stream else None
    )
    if stream:
        assert "".join(chunk.text for chunk in chunks if chunk.kind == "text") == reply.text
    return reply


async def failure(model, *messages, **fields):
    with pytest.raises(Failure) as caught:
        await ask(model, *messages, **fields)
    return caught.value


def sse(*events):
    return "".join(f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n" for e in events)


class _Pieces(httpx.AsyncByteStream):
    def __init__(self, pieces):
        self.pieces = pieces

    async def __aiter__(self):
        for piece in self.pieces:
            yield piece


def serving(name, body, *, status=200, content_type=None, split=lambda data: [data], sent=None, **options):
    """A model whose every call gets this response, with no socket. Its requests are added to `sent`."""
    text = body if isinstance(body, str) else json.dumps(body)
    form = content_type or ("text/event-stream" if isinstance(body, str) else "application/json")

    def respond(request):
        if sent is not None:
            sent.append(request)
        return httpx.Response(status, headers={"content-type": form}, stream=_Pieces(split(text.encode())))

    return engine.model(
        name, client=httpx.AsyncClient(transport=httpx.MockTransport(respond), trust_env=False), **options
    )


BLANKS = (
    system(" "),
    user(""),
    calling("a", "b").model_copy(update={"content": "\n\n"}),
    result("a", ""),
    result("b", "\n", is_error=True),
    Message(role="assistant", content=" "),
    user("\n"),
)
"""A conversation with blank text in every place that can have it."""


def blanks_in(body):
    """The blank strings anywhere in a request."""
    if isinstance(body, dict | list):
        values = body.values() if isinstance(body, dict) else body
        return [blank for value in values for blank in blanks_in(value)]
    return [body] if isinstance(body, str) and not body.strip() else []
