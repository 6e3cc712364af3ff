"""Against a real server that speaks all three protocols, such as llama.cpp. The calls are short."""

import json
import os

import pytest

from stateward.engine.core.messages import Schema
from stateward.engine.models import resolve
from tests.engine.models.cases import (
    CITY,
    WEATHER,
    ask,
    every_protocol,
    failure,
    results,
    user,
    whole_and_streamed,
)

URL = os.environ.get("STATEWARD_LIVE_URL")
pytestmark = [
    pytest.mark.live,
    pytest.mark.anyio,
    pytest.mark.skipif(not URL, reason="STATEWARD_LIVE_URL names no model server"),
]


def live(protocol):
    name = os.environ.get("STATEWARD_LIVE_MODEL", "smol")
    return resolve(f"{protocol}:{name}", base_url=URL, api_key="", settings={"temperature": 0})


@every_protocol
@whole_and_streamed
async def test_a_reply_stops_at_its_token_limit_and_says_so(protocol, stream):
    reply = await ask(live(protocol), user("Tell a long story."), stream=stream, settings={"max_tokens": 3})
    assert reply.text
    assert (reply.finish, reply.usage.output_tokens) == ("length", 3)
    assert reply.usage.input_tokens > 3


@every_protocol
@whole_and_streamed
async def test_a_tool_is_called_and_its_result_is_taken(protocol, stream):
    model, question = live(protocol), user("What is the weather in Paris?")
    reply = await ask(model, question, tools=[WEATHER], stream=stream, settings={"max_tokens": 40})
    [call] = reply.message.tool_calls
    assert (reply.finish, call.name, json.loads(call.arguments)) == (
        "tool_calls",
        "get_weather",
        {"city": "Paris"},
    )
    after = await ask(model, question, *results(reply), tools=[WEATHER], settings={"max_tokens": 1})
    assert after.usage.input_tokens > reply.usage.input_tokens


@every_protocol
async def test_an_output_schema_is_followed(protocol):
    output = Schema(name="City", json_schema=CITY)
    reply = await ask(
        live(protocol), user("Name the capital of France."), output=output, settings={"max_tokens": 30}
    )
    assert json.loads(reply.text) == {"city": "Paris"}


@every_protocol
async def test_a_prompt_that_is_too_long_is_an_overflow(protocol):
    error = await failure(live(protocol), user("a b " * 150_000), stream=True)
    assert (error.kind, error.code) == ("permanent", "context_overflow")


async def test_streams_back_to_back_all_succeed():
    for _ in range(15):
        assert (await ask(live("openai"), stream=True, settings={"max_tokens": 1})).usage.output_tokens == 1
