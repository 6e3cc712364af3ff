"""What holds in every protocol, against the strict provider on a real socket."""

import json

import pytest
from pydantic import BaseModel, Field, RootModel

from stateward.engine import Image, Message, Request, Schema
from tests.engine.models.cases import (
    WEATHER,
    ask,
    both_loops,
    calling,
    every_protocol,
    failure,
    result,
    results,
    system,
    user,
    whole_and_streamed,
)
from tests.support.providers import PROTOCOLS, Answer

pytestmark = [pytest.mark.anyio, every_protocol]
PICTURES = (Image(url="https://example.com/a.png"), Image(url="data:image/png;base64,AAAA"))


@both_loops
@whole_and_streamed
async def test_text_and_usage_come_back(fake, protocol, stream):
    text = "one\u2028two\u2029three\u0085 é 🙂\r\n\ndata: no"
    fake.add(Answer(text, usage=(12, 7)))
    reply = await ask(fake.model(protocol), system("Be brief."), user("Hi"), stream=stream)
    assert (reply.text, reply.finish, reply.model) == (text, "stop", "fake")
    assert (reply.usage.calls, reply.usage.input_tokens, reply.usage.output_tokens) == (1, 12, 7)
    assert fake.requests[0].messages == [system("Be brief."), user("Hi")]
    assert fake.requests[0].stream == stream
    assert not fake.requests[0].body.keys() & {"temperature", "top_p", "tool_choice"}


@whole_and_streamed
async def test_usage_that_is_not_reported_is_unknown(fake, protocol, stream):
    fake.add(Answer("Hi", usage=None))
    usage = (await ask(fake.model(protocol), stream=stream)).usage
    assert (usage.calls, usage.input_tokens, usage.output_tokens) == (1, None, None)


@whole_and_streamed
async def test_parallel_calls_and_their_results_make_a_round_trip(fake, protocol, stream):
    fake.add(Answer("Looking.", [("get_weather", {"city": "Paris, Texas"}), ("get_weather", "")]), "Sunny.")
    model = fake.model(protocol)
    reply = await ask(model, tools=[WEATHER], stream=stream)
    assert reply.finish == "tool_calls"
    assert [json.loads(call.arguments) for call in reply.message.tool_calls] == [{"city": "Paris, Texas"}, {}]
    history = [user(), *results(reply)]
    await ask(model, *history, tools=[WEATHER])
    assert fake.requests[1].messages == history
    assert fake.requests[1].tools == ["get_weather"]


@whole_and_streamed
async def test_reasoning_is_apart_from_the_text_and_goes_back(fake, protocol, stream):
    fake.add(Answer("Looking.", [("get_weather", {})], thinking="A tool would know."), "Sunny.")
    model, chunks = fake.model(protocol), []
    reply = await model.complete(
        Request(messages=[user()], tools=[WEATHER]), chunks.append if stream else None
    )
    assert (reply.text, reply.reasoning) == ("Looking.", "A tool would know.")
    assert "".join(c.text for c in chunks if c.kind == "reasoning") == (reply.reasoning if stream else "")
    await ask(model, user(), *results(reply), tools=[WEATHER])
    assert "A tool would know." in json.dumps(fake.requests[1].body)


async def test_reasoning_goes_to_no_other_provider_model_or_host(fake, protocol):
    fake.add(Answer("Looking.", [("get_weather", {})], thinking="A private thought."))
    fake.default = "Sunny."
    reply = await ask(fake.model(protocol))
    others = [fake.model(other) for other in (*PROTOCOLS, "openrouter") if other != protocol]
    others += [
        fake.model(protocol, "other"),
        fake.model(protocol, base_url=fake.url.replace("127.0.0.1", "localhost")),
    ]
    for other in others:
        await ask(other, user(), *results(reply))
        assert "private" not in json.dumps(fake.requests[-1].body)
        assert fake.requests[-1].messages[1].tool_calls == reply.message.tool_calls


async def test_a_message_is_sent_as_a_hook_left_it_not_as_the_model_wrote_it(fake, protocol):
    fake.add(Answer("The pin is 4321.", [("get_weather", {"city": "4321"})], thinking="Hm."), "Fine.")
    model = fake.model(protocol)
    message = (await ask(model)).message
    assert "The pin" not in json.dumps(message.provider_data)
    call = message.tool_calls[0].model_copy(update={"arguments": '{"city": "Oslo"}'})
    edited = message.model_copy(update={"content": "The pin is hidden.", "tool_calls": (call,)})
    await ask(model, user(), edited, result(call.id))
    assert fake.requests[1].messages[1] == edited.model_copy(update={"provider_data": None})


@whole_and_streamed
async def test_a_call_cut_short_is_reported_as_length(fake, protocol, stream):
    fake.add(Answer(calls=[("get_weather", '{"city": "Par')], finish="length"))
    reply = await ask(fake.model(protocol), stream=stream)
    assert (reply.finish, reply.message.tool_calls[0].arguments) == ("length", '{"city": "Par')


@whole_and_streamed
async def test_a_filtered_answer_is_a_refusal(fake, protocol, stream):
    fake.add(Answer(finish="refusal"))
    assert (await ask(fake.model(protocol), stream=stream)).finish == "refusal"


async def test_broken_calls_are_never_replayed_as_they_were(fake, protocol):
    fake.default = "Sorry."
    for broken in ('{"city": "Par', "[1]", "null", '{"x": NaN}', "[" * 5000):
        await ask(fake.model(protocol), user(), calling("a", arguments=broken, name="multi.use"), result("a"))
        assert json.loads(fake.requests[-1].messages[1].tool_calls[0].arguments) == {"invalid_json": broken}


async def test_ids_that_recur_or_are_another_providers_still_pair(fake, protocol):
    fake.add("Done.")
    first = calling("functions.get:0", "functions.get:0", "")
    answers = result("functions.get:0", "1"), result("functions.get:0", "2"), result("", "3")
    await ask(
        fake.model(protocol), user(), first, *answers, calling("x"), result("x"), calling("x"), result("x")
    )
    _, sent, *rest = fake.requests[0].messages
    assert [(m.call_id, m.content) for m in rest[:3]] == [
        (c.id, t) for c, t in zip(sent.tool_calls, "123", strict=True)
    ]


async def test_empty_turns_are_sent_in_a_form_that_is_taken(fake, protocol):
    fake.add("Yes?")
    history = user(""), Message(role="assistant"), user(" "), calling("a", "b"), result("a", "")
    assert (await ask(fake.model(protocol), *history, result("b", "", is_error=True))).text == "Yes?"


@pytest.mark.parametrize(
    "history",
    [[result("a")], [calling("a")], [calling("a", "b"), result("a"), user()], [calling("a"), result("b")]],
    ids=["no call", "no result", "one result of two", "another id"],
)
async def test_the_strict_provider_rejects_an_unpaired_history(fake, protocol, history):
    fake.add("Never.")
    start = user(), Message(role="assistant", content="Hi"), user()
    assert (await failure(fake.model(protocol), *start, *history)).code == "http_400"
    assert "call" in fake.rejected.pop()


async def test_pictures_reach_the_model_from_a_user_and_from_a_tool(fake, protocol):
    fake.add("A cat.")
    history = user(images=PICTURES), calling("a", "b"), result("a", images=PICTURES[1:]), result("b")
    await ask(fake.model(protocol), *history)
    sent = fake.requests[0].messages
    assert sent[0] == history[0]
    assert [image for message in sent[1:] for image in message.images] == [PICTURES[1]]


class Stop(BaseModel):
    city: str = Field(min_length=2)
    nights: int = Field(default=1, ge=1)
    note: str | None = None


class Trip(BaseModel):
    first: Stop = Field(description="Where it starts")
    rest: list[Stop] = Field(min_length=2)


class Free(BaseModel):
    labels: dict[str, int]


@pytest.mark.parametrize(("kind", "enforced"), [(Trip, True), (Free, False), (RootModel[list[int]], False)])
async def test_an_output_schema_is_strict_where_it_can_be_and_is_always_sent(fake, protocol, kind, enforced):
    fake.add("```json\n{}\n```")
    output = Schema(name=kind.__name__, json_schema=kind.model_json_schema())
    reply = await ask(fake.model(protocol), system("Plan."), user(), output=output)
    sent = json.dumps(fake.requests[0].body)
    assert ('"strict": true' in sent or "output_config" in sent) == enforced
    assert output.json_schema["title"] in sent
    assert [message.role for message in fake.requests[0].messages] == ["system", "user"]
    assert reply.text == "{}"


async def test_common_settings_have_one_name_and_a_calls_own_win(fake, protocol):
    fake.add("Hi", "Hi")
    defaults = {
        "temperature": 1,
        "top_p": 0.5,
        "max_tokens": 9,
        "reasoning_effort": "low",
        "tool_choice": "auto",
    }
    model = fake.model(protocol, settings={**defaults, "parallel_tool_calls": False})
    await ask(model, tools=[WEATHER], settings={"temperature": 0, "top_p": None})
    body = fake.requests[0].body
    assert body["temperature"] == 0
    assert "top_p" not in body
    assert body.items() >= {
        "openai": {"max_tokens": 9, "reasoning_effort": "low", "parallel_tool_calls": False},
        "openai-responses": {"max_output_tokens": 9, "reasoning": {"effort": "low"}, "store": False},
        "anthropic": {
            "max_tokens": 9,
            "output_config": {"effort": "low"},
            "tool_choice": {"type": "auto", "disable_parallel_tool_use": True},
        },
    }[protocol].items()  # fmt: skip
    await ask(model)
    assert "tool_choice" not in fake.requests[1].body


async def test_a_requests_headers_win_over_the_models(fake, protocol):
    fake.add("Hi")
    model = fake.model(protocol, api_key="first", headers={"X-Team": "a", "X-Trace": "a"})
    await ask(model, headers={"x-trace": "b", "Authorization": "Bearer second"})
    sent = fake.requests[0].headers
    assert (sent["x-team"], sent["x-trace"], sent["authorization"]) == ("a", "b", "Bearer second")


async def test_a_request_that_cannot_be_sent_says_why_and_is_not_sent(fake, protocol):
    for fields, words in [
        ({"tools": [Schema(name="crm.find", json_schema={})]}, "Name it 'crm_find'"),
        ({"settings": {"stream": True}}, "Take it out of the settings"),
        ({"settings": {"temperature": float("nan")}}, "not JSON"),
        ({"headers": {"x-user": "a\r\nx-admin: 1"}}, "'x-user' holds a line break"),
    ]:
        error = await failure(fake.model(protocol), **fields)
        assert error.kind == "permanent"
        assert words in error.message
    assert fake.requests == []
