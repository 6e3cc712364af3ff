"""What particular models are sent. A hosted URL here is answered by a mock transport, with no socket."""

import json
import re

import pytest
from pydantic import create_model

from stateward.engine import Agent, Schema, UserQueryReceived
from stateward.machines import assistant
from tests.engine.models.cases import (
    BLANKS,
    CITY,
    WEATHER,
    ask,
    blanks_in,
    calling,
    every_protocol,
    failure,
    result,
    results,
    serving,
    system,
    user,
)
from tests.support.providers import Answer

pytestmark = pytest.mark.anyio
GATEWAY = "https://gateway.example.com/v1"
OUTPUT = Schema(name="City", json_schema=CITY)


async def sent(name, base_url=None, *, tools=(), output=None, **settings):
    """The last part of the request's path, and its body."""
    requests = []
    model = serving(name, {}, status=500, sent=requests, base_url=base_url)
    await failure(model, tools=tools, output=output, settings=settings)
    return requests[0].url.path.rpartition("/")[2], json.loads(requests[0].content)


@pytest.mark.parametrize("base_url", [None, GATEWAY])
@pytest.mark.parametrize("name", ["gpt-6-astra", "gpt-6.1-sol", "gpt-6.3-astra", "gpt-7"])
async def test_a_model_that_always_reasons_gets_its_tools_by_responses(name, base_url):
    path, body = await sent(f"openai:{name}", base_url, tools=[WEATHER], max_completion_tokens=9)
    assert (path, body["max_output_tokens"]) == ("responses", 9)
    assert not body.keys() & {"reasoning", "reasoning_effort", "max_completion_tokens"}
    assert (await sent(f"openai:{name}", base_url))[0] == "completions"


@pytest.mark.parametrize(
    "name", ["gpt-5.4-mini", "gpt-5.6-terra", "gpt-6-sol", "gpt-6-luna", "gpt-6.1-terra"]
)
async def test_a_model_that_can_stop_reasoning_does_so_for_tools_unless_it_is_asked_to_reason(name):
    path, body = await sent(f"openai:{name}", tools=[WEATHER])
    assert (path, body["reasoning_effort"]) == ("completions", "none")
    path, body = await sent(f"openai:{name}", tools=[WEATHER], reasoning_effort="high")
    assert (path, body["reasoning"]) == ("responses", {"effort": "high"})


async def test_a_url_that_names_chat_completions_is_kept_to():
    path, body = await sent("openai:gpt-6-astra", f"{GATEWAY}/chat/completions", tools=[WEATHER])
    assert (path, "reasoning_effort" in body) == ("completions", False)


async def test_models_that_chat_completions_does_not_serve_go_by_responses():
    assert (await sent("openai:gpt-5.5-pro"))[0] == "responses"


async def test_other_providers_models_are_not_taken_for_openais():
    for name in ("openrouter:openai/gpt-6-astra", "openai:gpt-oss-120b", "openai:gpt-35-turbo"):
        path, body = await sent(name, GATEWAY, tools=[WEATHER])
        assert (path, "reasoning_effort" in body) == ("completions", False)


def test_a_chat_with_the_newest_model_calls_its_tools_and_sends_its_reasoning_back(fake):
    def stock() -> int:
        return 3

    fake.add(Answer(calls=[("stock", {})], thinking="Look."), "Three.")
    agent = Agent(assistant(fake.model("openai", "gpt-6.3-astra"), tools=[stock]))
    assert agent.run(UserQueryReceived(content="How many?")).event.content == "Three."
    assert [seen.protocol for seen in fake.requests] == ["openai-responses"] * 2
    assert "sealed-1" in json.dumps(fake.requests[1].body)


@pytest.mark.parametrize(
    ("name", "asked", "fields"),
    [
        ("openai:gpt-6-astra", "none", {"reasoning_effort": "low"}),
        ("openai:gpt-6-sol", "none", {"reasoning_effort": "none"}),
        ("openai:gpt-6-sol", "minimal", {"reasoning_effort": "low"}),
        ("openai-responses:gpt-6.2-sol", "none", {"reasoning": {"effort": "low"}}),
        ("openai:gpt-6-astra", "ultra", {"reasoning_effort": "ultra"}),
        ("ollama:m", "minimal", {"reasoning_effort": "minimal"}),
        ("anthropic:claude-opus-5-5", "none", {"output_config": {"effort": "low"}}),
        ("anthropic:claude-fable-5", "none", {"output_config": {"effort": "low"}}),
        ("anthropic:claude-sonnet-5-6", "none", {"output_config": {"effort": "low"}}),
        ("anthropic:claude-sonnet-5-5", "none", {"thinking": {"type": "between_tools"}}),
        ("anthropic:claude-haiku-5-5", "none", {"thinking": {"type": "disabled"}}),
        ("anthropic:claude-opus-5", "none", {"thinking": {"type": "disabled"}}),
        ("anthropic:m", "none", {"thinking": {"type": "disabled"}}),
        ("anthropic:m", "minimal", {"output_config": {"effort": "low"}}),
        ("anthropic:claude-opus-4-5-20251101", "max", {"output_config": {"effort": "high"}}),
        ("anthropic:claude-haiku-4-5", "high", {}),
    ],
)
async def test_an_effort_becomes_the_nearest_that_the_model_has(name, asked, fields):
    _, body = await sent(name, reasoning_effort=asked)
    names = {"reasoning_effort", "reasoning", "output_config", "thinking"}
    assert {name: body[name] for name in body.keys() & names} == fields


NAMED = {
    "openai": {"type": "function", "function": {"name": "get_weather"}},
    "openai-responses": {"type": "function", "name": "get_weather"},
    "anthropic": {"type": "tool", "name": "get_weather"},
}


@every_protocol
async def test_a_choice_of_tool_may_be_written_as_in_any_protocol(protocol):
    async def choice(given):
        return (await sent(f"{protocol}:m", tools=[WEATHER], tool_choice=given))[1]["tool_choice"]

    assert [await choice(form) for form in NAMED.values()] == [NAMED[protocol]] * 3
    assert await choice({"type": "any"}) == ({"type": "any"} if protocol == "anthropic" else "required")
    assert await choice({"type": "web_search"}) == {"type": "web_search"}


@pytest.mark.parametrize(
    ("name", "limit"),
    [("claude-opus-5-5", 64_000), ("claude-opus-4-8", 64_000), ("claude-haiku-4-5", 8192), ("m", 8192)],
)
async def test_a_model_that_thinks_as_it_likes_has_room_to(name, limit):
    assert (await sent(f"anthropic:{name}"))[1]["max_tokens"] == limit


def fields(count, kind, default=...):
    return create_model("Part", **{f"f{n}": (kind, default) for n in range(count)})


def twice(part):
    return create_model("Both", one=(part, ...), other=(list[part], ...))


@pytest.mark.parametrize(
    ("output", "fits"),
    [
        (fields(24, int, 0), True),
        (fields(25, int, 0), False),
        (fields(16, int | None), True),
        (fields(17, int | None), False),
        (twice(fields(12, int, 0)), True),
        (twice(fields(13, int, 0)), False),
        (twice(fields(9, int | str)), False),
    ],
)
async def test_a_schema_over_anthropics_limits_goes_in_the_prompt(output, fits):
    schema = Schema(name="Out", json_schema=output.model_json_schema())
    _, body = await sent("anthropic:claude-opus-5-5", output=schema)
    assert ("output_config" in body, "system" in body) == (fits, not fits)
    assert "output_config" in (await sent("anthropic:claude-opus-5-6", output=schema))[1]
    assert (await sent("openai:m", output=schema))[1]["response_format"]["json_schema"]["strict"]


@pytest.mark.parametrize(
    "part", [{"enum": [[1], [2]]}, {"type": "string", "anyOf": [{"const": "a"}, {"const": "b"}]}]
)
async def test_so_does_one_with_a_form_that_anthropic_rejects(part):
    schema = Schema(name="Out", json_schema={"type": "object", "properties": {"a": part}})
    assert "output_config" not in (await sent("anthropic:claude-opus-5-6", output=schema))[1]


@pytest.mark.parametrize(
    ("name", "base_url"),
    [
        ("openai:any", "https://api.deepseek.com"),
        ("openai:deepseek-flash", GATEWAY),
        ("openai:llama-3.3-70b-versatile", "https://api.groq.com/openai/v1"),
    ],
)
async def test_a_server_that_takes_no_schema_is_asked_for_json_and_told_the_schema(name, base_url):
    _, body = await sent(name, base_url, output=OUTPUT)
    assert body["response_format"] == {"type": "json_object"}
    assert json.dumps(CITY) in body["messages"][0]["content"]
    assert "response_format" not in (await sent(name, base_url, output=OUTPUT, tools=[WEATHER]))[1]


async def test_the_same_model_on_a_server_of_ones_own_gets_the_schema():
    _, body = await sent("vllm:deepseek-v4-pro", output=OUTPUT)
    assert body["response_format"]["type"] == "json_schema"


async def test_thinking_that_is_stale_is_left_out_when_the_server_cannot_be_told_to_drop_it(fake):
    fake.add(Answer(calls=[("get_weather", {})], thinking="I will look."), "Sunny.")
    model = fake.model("anthropic", "claude-sonnet-5-5", settings={"reasoning_effort": "none"})
    reply = await ask(model, tools=[WEATHER])
    await ask(model, system("Changed."), user(), *results(reply), tools=[WEATHER])
    assert fake.requests[1].body["thinking"] == {"type": "between_tools"}
    assert "I will look." not in json.dumps(fake.requests[1].body)


@every_protocol
async def test_no_blank_text_is_sent(fake, protocol):
    fake.add("Hi")
    await ask(fake.model(protocol), *BLANKS, tools=[WEATHER])
    assert blanks_in(fake.requests[-1].body) == []


@pytest.mark.parametrize(
    ("name", "url"), [("any", "https://api.mistral.ai/v1"), ("mistralai/Devstral-Small", GATEWAY)]
)
async def test_mistral_gets_ids_of_nine_characters_and_no_query_straight_after_a_result(name, url):
    requests, ids = [], ("toolu_01A09q90qw90lq917835lq9", "call_1", "D681PevKs")
    body = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
    model = serving(f"openai:{name}", body, sent=requests, base_url=url, api_key="k")
    await ask(model, user(), calling(*ids), *map(result, ids), user())
    messages = json.loads(requests[0].content)["messages"]
    written = [call["id"] for call in messages[1]["tool_calls"]]
    assert all(re.fullmatch("[A-Za-z0-9]{9}", id) for id in written) and written[2] == ids[2]
    assert [message["tool_call_id"] for message in messages[2:5]] == written and len(set(written)) == 3
    assert [message["role"] for message in messages[5:]] == ["assistant", "user"]
