import json

import pytest

from stateward.engine import Schema
from tests.engine.models.cases import (
    CITY,
    WEATHER,
    ask,
    results,
    serving,
    sse,
    system,
    user,
    whole_and_streamed,
)
from tests.support.providers import Answer

pytestmark = pytest.mark.anyio
BINDING, OLDER = "claude-opus-5-5", "claude-sonnet-4-5-20250929"
THINK_AND_CALL = Answer(calls=[("get_weather", {"city": "Oslo"})], thinking="A tool would know.")


def start(index, **block):
    return {"type": "content_block_start", "index": index, "content_block": block}


def more(index, text):
    return {
        "type": "content_block_delta",
        "index": index,
        "delta": {"type": "input_json_delta", "partial_json": text},
    }


def thoughts(seen):
    blocks = [block for turn in seen.body["messages"] for block in turn["content"]]
    return [block["thinking"] for block in blocks if block["type"] == "thinking"]


async def test_streamed_calls_are_put_together_by_index_and_usage_is_a_running_total():
    usage = {
        "input_tokens": 3,
        "cache_read_input_tokens": 20,
        "cache_creation_input_tokens": 100,
        "output_tokens": 1,
    }
    body = sse(
        {"type": "message_start", "message": {"id": "msg_1", "usage": usage}},
        start(0, type="tool_use", id="a", name="first", input={}),
        start(1, type="tool_use", id="b", name="second"),
        start(2, type="tool_use", id="c", name="third", input={}),
        more(0, '{"city": "Os'),
        more(1, ""),
        {"type": "something_new", "text": "ignored"},
        more(2, '{"n": 1}'),
        more(0, 'lo"}'),
        {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 5}},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use"},
            "usage": {"input_tokens": None, "output_tokens": 9},
        },
        {"type": "message_stop"},
    )
    reply = await ask(serving("anthropic:m", body), stream=True)
    calls = [(call.id, call.name, call.arguments) for call in reply.message.tool_calls]
    assert calls == [("a", "first", '{"city": "Oslo"}'), ("b", "second", "{}"), ("c", "third", '{"n": 1}')]
    usage = reply.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens) == (
        123,
        9,
        20,
        100,
    )


async def test_a_paused_turn_goes_back_unchanged_and_in_order():
    content = [
        {"type": "redacted_thinking", "data": "sealed"},
        {"type": "text", "text": "Searching."},
        {"type": "thinking", "thinking": "", "signature": "sig"},
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "x"}},
        {"type": "text", "text": "Still searching."},
    ]
    sent = []
    model = serving(f"anthropic:{BINDING}", {"content": content, "stop_reason": "pause_turn"}, sent=sent)
    reply = await ask(model)
    assert reply.finish == "pause"
    await ask(model, user(), *results(reply))
    body = json.loads(sent[1].content)
    assert (body["messages"][1]["content"], "thinking" in body) == (content, False)


@pytest.fixture
async def history(fake):
    """Two questions, each thought about; the second is in the middle of its tool round."""
    fake.add(Answer("Hi.", thinking="A greeting."), THINK_AND_CALL)
    fake.default = Answer("Sunny.", thinking="Now I know.")

    async def build(name, stream=False):
        model, messages = fake.model("anthropic", name), [system("Be brief.")]
        for text in ("Hello", "Weather?"):
            messages += [user(text)]
            messages += results(await ask(model, *messages, tools=[WEATHER], stream=stream))
        return model, messages

    return build


@whole_and_streamed
async def test_thinking_is_all_kept_while_the_conversation_only_grows(fake, history, stream):
    model, messages = await history(BINDING, stream)
    await ask(model, *messages, tools=[WEATHER])
    assert thoughts(fake.requests[-1]) == ["A greeting.", "A tool would know."]
    assert "thinking" not in fake.requests[-1].body


CHANGES = {
    "system prompt": lambda messages: ([system("Be kind."), *messages[1:]], [WEATHER]),
    "tools": lambda messages: (messages, [WEATHER, Schema(name="other", json_schema=CITY)]),
    "trimmed": lambda messages: ([messages[0], *messages[3:]], [WEATHER]),
    "summarised": lambda messages: ([messages[0], user("We said hello."), *messages[2:]], [WEATHER]),
}


@pytest.mark.parametrize("change", CHANGES)
async def test_after_a_change_stale_thinking_is_dropped_by_the_server_in_a_round_and_left_out_later(
    fake, history, change
):
    model, messages = await history(BINDING)
    messages, tools = CHANGES[change](messages)
    reply = await ask(model, *messages, tools=tools, headers={"anthropic-beta": "mine"})
    seen = fake.requests[-1]
    assert thoughts(seen) == ["A tool would know."]
    assert seen.body["thinking"] == {
        "type": "adaptive",
        "block_binding": {"prefix_mismatch_behavior": "drop_block"},
    }
    assert seen.headers["anthropic-beta"].startswith("mine,thinking-binding")

    messages = [*messages, reply.message, user("Thanks")]
    reply = await ask(model, *messages, tools=tools)
    assert (thoughts(fake.requests[-1]), "thinking" in fake.requests[-1].body) == ([], False)
    await ask(model, *messages, reply.message, user("Bye"), tools=tools)
    assert thoughts(fake.requests[-1]) == ["Now I know."]


async def test_an_older_model_keeps_its_rounds_thinking_and_gets_no_setting_that_it_would_reject(
    fake, history
):
    model, messages = await history(OLDER)
    await ask(model, system("Be kind."), *messages[1:], user("Hurry."), tools=[WEATHER])
    assert (thoughts(fake.requests[-1]), "thinking" in fake.requests[-1].body) == (
        ["A tool would know."],
        False,
    )


async def test_a_later_system_message_stays_in_its_place(fake, history):
    model, messages = await history(BINDING)
    await ask(model, *messages, system("Time is short."), tools=[WEATHER])
    seen = fake.requests[-1]
    assert (seen.body["system"], seen.messages[-1], len(thoughts(seen))) == (
        "Be brief.",
        user("Time is short."),
        2,
    )


async def test_the_token_limit_leaves_room_to_think_and_a_long_reply_is_streamed(fake):
    fake.add("Hi")
    settings = {"thinking": {"type": "enabled", "budget_tokens": 20_000}, "stop": "END"}
    assert (await ask(fake.model("anthropic"), settings=settings)).text == "Hi"
    body = fake.requests[0].body
    assert (body["max_tokens"], body["stream"], body["stop_sequences"]) == (28_192, True, ["END"])


async def test_thinking_that_was_cut_short_unsigned_is_shown_but_not_kept():
    body = {
        "content": [{"type": "thinking", "thinking": "Let me", "signature": ""}],
        "stop_reason": "max_tokens",
    }
    reply = await ask(serving("anthropic:m", body))
    assert (reply.finish, reply.reasoning, reply.message.provider_data) == ("length", "Let me", None)


async def test_a_refusal_gives_its_reason():
    body = {"content": [], "stop_reason": "refusal", "stop_details": {"explanation": "Not that."}}
    reply = await ask(serving("anthropic:m", body))
    assert (reply.finish, reply.refusal) == ("refusal", "Not that.")
