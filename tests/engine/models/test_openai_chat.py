"""The ways in which servers that speak Chat Completions differ."""

import json

import pytest

from stateward.engine import Schema
from tests.engine.models.cases import (
    CITY,
    WEATHER,
    ask,
    calling,
    failure,
    result,
    results,
    serving,
    sse,
    user,
)

pytestmark = pytest.mark.anyio
DONE = {"choices": [{"message": {"content": "Done."}}]}


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def piece(name=None, arguments=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


async def streamed(*events, name="openai:m"):
    return await ask(serving(name, sse(*events, delta("stop"), "[DONE]")), stream=True)


async def body_for(name, *messages, options=None, **fields):
    sent = []
    await ask(serving(name, DONE, sent=sent, **options or {}), *messages, **fields)
    return json.loads(sent[0].content)


A, B = '{"n": 1}', '{"n": 2}'
ACCENTS = {
    "interleaved": [
        piece("f", "", index=0, id="a"),
        piece("f", B[:3], index=1, id="b"),
        piece(None, A, index=0),
        piece(None, B[3:], index=1),
    ],
    "no index": [piece("f", A[:3], id="a"), piece(None, A[3:]), piece("f", B, id="b")],
    "index always 0": [piece("f", A, index=0, id="a"), piece("f", B, index=0, id="b")],
    "empty ids and no index": [piece("f", A, id=""), piece("f", B, id="")],
    "one id for all": [piece("f", A, index=0, id="a"), piece("f", B, index=1, id="a")],
    "id and name on every piece": [
        piece("f", A[:3], index=0, id="a"),
        piece("f", A[3:], index=0, id="a"),
        piece("f", "", index=0, id="a"),
        piece("f", B, index=1, id="b"),
    ],
    "objects": [piece("f", {"n": 1}, index=0, id="a"), piece("f", {"n": 2}, index=1, id="b")],
    "blank pieces": [
        piece("", "", id=""),
        piece("f", A, index=1),
        piece("", "", id=""),
        piece("f", B, index=2),
    ],
    "name after arguments": [
        piece(None, A, index=0),
        piece("f", index=0),
        piece(None, B, index=1),
        piece("f", index=1),
    ],
}


@pytest.mark.parametrize("accent", ACCENTS)
async def test_two_calls_are_told_apart_however_they_are_streamed(accent):
    reply = await streamed(*ACCENTS[accent])
    calls = reply.message.tool_calls
    assert [(call.name, call.arguments) for call in calls] == [("f", A), ("f", B)]
    assert len({call.id for call in calls} - {""}) == 2
    assert reply.finish == "tool_calls"


async def test_geminis_signature_goes_back_on_its_call_and_a_foreign_call_gets_the_stand_in():
    signed = {"google": {"thought_signature": "abc"}}
    events = piece("f", A, id=""), delta(tool_calls=[{"extra_content": signed}]), piece("f", B, id="")
    reply = await streamed(*events, name="gemini:m")
    _, own, _, _, foreign, _ = (
        await body_for("gemini:m", user(), *results(reply), calling("x"), result("x"))
    )["messages"]
    assert [call.get("extra_content") for call in own["tool_calls"]] == [signed, None]
    assert foreign["tool_calls"][0]["extra_content"]["google"]["thought_signature"].startswith("skip_")


async def test_streamed_reasoning_details_go_back_joined_with_their_signature():
    text = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": "xyz", "index": 0}
    reply = await streamed(
        delta(reasoning="Let ", reasoning_details=[{**text, "text": "Let ", "signature": ""}]),
        delta(reasoning_details=[{**text, "text": "me see."}]),
        delta(reasoning_details=[{**text, "signature": "sig"}, sealed]),
    )
    assert reply.reasoning == "Let me see."
    turn = (await body_for("openai:m", user(), reply.message, user()))["messages"][1]
    details = [{**text, "text": "Let me see.", "signature": "sig"}, sealed]
    assert turn == {"role": "assistant", "content": "(empty)", "reasoning_details": details}


async def test_reasoning_under_both_names_counts_once():
    assert (await streamed(delta(reasoning="Hm.", reasoning_content="Hm."))).reasoning == "Hm."


async def test_content_may_be_a_list_of_parts():
    parts = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
        {"type": "text", "text": "Hi"},
    ]
    reply = await streamed(delta(content=[*parts, {"type": "reference", "reference_ids": [1]}]))
    assert (reply.text, reply.reasoning) == ("Hi", "Hm.")
    assert (await body_for("openai:m", user(), reply.message, user()))["messages"][1]["content"] == parts


async def test_a_refusal_is_not_an_answer():
    reply = await streamed(delta(refusal="I can"), delta(refusal="not."))
    assert (reply.finish, reply.text, reply.refusal) == ("refusal", "", "I cannot.")


async def test_a_character_split_between_two_pieces_is_joined():
    events = delta(content="\ud83d"), delta(content="\ude42 \ud83d"), delta("stop")
    assert (await ask(serving("openai:m", sse(*events)))).text == "🙂 \ufffd"


async def test_either_end_marker_is_enough_but_an_empty_stream_is_not():
    for end in (delta("stop"), "[DONE]"):
        reply = await ask(serving("openai:m", sse({"choices": []}, delta(content="Hi"), end)))
        assert (reply.text, reply.usage.input_tokens) == ("Hi", None)
    assert (await failure(serving("openai:m", sse("[DONE]")))).code == "cut_off"


async def test_an_error_after_the_finish_reason_or_in_its_place_is_a_failure():
    for events in (
        [delta("stop", content="Hi"), {"error": {"message": "late"}}],
        [delta("error", content="Hi")],
    ):
        assert (await failure(serving("openai:m", sse(*events, "[DONE]")))).kind == "transient"


async def test_a_server_that_does_not_stream_still_gives_chunks():
    assert (await ask(serving("openai:m", DONE), stream=True)).text == "Done."


@pytest.mark.parametrize(
    ("name", "options", "field"),
    [
        ("openai:gpt-4o", {}, "max_completion_tokens"),
        ("openai:o3", {"base_url": "https://example.com/v1"}, "max_completion_tokens"),
        ("openai:mistral-small", {"base_url": "https://example.com/v1"}, "max_tokens"),
        ("ollama:m", {}, "max_tokens"),
        ("ollama:m", {"max_tokens_field": "max_completion_tokens"}, "max_completion_tokens"),
    ],
)
async def test_the_token_limit_goes_by_the_name_that_the_server_knows(name, options, field):
    body = await body_for(name, options=options, settings={"max_tokens": 5})
    assert {key: value for key, value in body.items() if key.startswith("max_")} == {field: 5}


async def test_reasoning_is_turned_off_only_where_tools_would_be_rejected_with_it():
    async def effort(name, **fields):
        return (await body_for(name, **fields)).get("reasoning_effort")

    assert await effort("openai:gpt-5.6", tools=[WEATHER]) == "none"
    own = {"options": {"base_url": "https://example.com/v1"}, "settings": {"reasoning_effort": "low"}}
    assert await effort("openai:gpt-5.6", tools=[WEATHER], **own) == "low"
    assert await effort("openai:gpt-5.6") is await effort("openai:gpt-5", tools=[WEATHER]) is None


async def test_a_local_model_with_tools_is_asked_for_the_schema_so_that_it_can_still_call_them():
    output = Schema(name="City", json_schema=CITY)
    body = await body_for("ollama:m", tools=[WEATHER], output=output)
    assert "response_format" not in body
    assert json.dumps(CITY) in body["messages"][0]["content"]
    assert "response_format" in await body_for("ollama:m", output=output)
    assert "response_format" in await body_for("openai:m", tools=[WEATHER], output=output)


async def test_a_body_is_read_by_its_form_not_by_its_label():
    stream = serving("openai:m", sse(delta("stop", content="Hi")), content_type="application/json")
    assert (await ask(stream, stream=True)).text == "Hi"
    error = serving("openai:m", {"error": "No route"}, content_type="text/event-stream")
    assert "No route" in (await failure(error, stream=True)).message
