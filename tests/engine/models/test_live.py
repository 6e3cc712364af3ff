"""Against a real server that speaks all three protocols, such as llama.cpp. The calls are short."""

import json
import os

import pytest

from stateward import engine
from stateward.engine import Schema
from tests.engine.models.cases import (
    CITY,
    WEATHER,
    ask,
    calling,
    every_protocol,
    failure,
    result,
    results,
    user,
    whole_and_streamed,
)

URL = os.environ.get("STATEWARD_LIVE_URL")
OUTPUT = Schema(name="City", json_schema=CITY)
pytestmark = [
    pytest.mark.live,
    pytest.mark.anyio,
    pytest.mark.skipif(not URL, reason="STATEWARD_LIVE_URL names no model server"),
]


def live(protocol):
    name = os.environ.get("STATEWARD_LIVE_MODEL", "smol")
    return engine.model(f"{protocol}:{name}", base_url=URL, api_key="", settings={"temperature": 0})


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
    # A very small model calls a tool reliably only after an example.
    example = user("Weather in Oslo?"), calling("a", arguments='{"city": "Oslo"}'), result("a")
    model, history = live(protocol), [*example, user("Weather in Paris?")]
    reply = await ask(model, *history, tools=[WEATHER], stream=stream, settings={"max_tokens": 40})
    [call] = reply.message.tool_calls
    assert (reply.finish, call.name, json.loads(call.arguments)) == (
        "tool_calls",
        "get_weather",
        {"city": "Paris"},
    )
    after = await ask(model, *history, *results(reply), tools=[WEATHER], settings={"max_tokens": 1})
    assert after.usage.input_tokens > reply.usage.input_tokens


async def test_an_output_schema_is_enforced():
    question = user("Name the capital of France.")
    reply = await ask(live("openai"), question, output=OUTPUT, settings={"max_tokens": 30})
    assert json.loads(reply.text).keys() == {"city"}


@pytest.mark.parametrize("protocol", ["openai-responses", "anthropic"])
async def test_a_schema_that_the_server_may_ignore_reaches_the_model_in_its_prompt(protocol):
    plain, told = [await ask(live(protocol), output=o, settings={"max_tokens": 1}) for o in (None, OUTPUT)]
    assert told.usage.input_tokens > plain.usage.input_tokens + 20


@every_protocol
async def test_a_prompt_that_is_too_long_is_an_overflow(protocol):
    error = await failure(live(protocol), user("a b " * 150_000), stream=True)
    assert (error.kind, error.code) == ("permanent", "context_overflow")


async def test_streams_back_to_back_all_succeed():
    for _ in range(15):
        assert (await ask(live("openai"), stream=True, settings={"max_tokens": 1})).usage.output_tokens == 1
