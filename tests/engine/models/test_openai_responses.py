import json

import pytest

from tests.engine.models.cases import WEATHER, ask, failure, results, serving, sse, user

pytestmark = pytest.mark.anyio
NAME = "openai-responses:m"
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
CALL = {
    "type": "function_call",
    "id": "fc_1",
    "call_id": "c",
    "name": "f",
    "arguments": "{}",
    "namespace": "n",
}


def said(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "role": "assistant", "status": "completed", "content": content, **fields}


async def sent_back(*output, name=NAME, **changes):
    sent = []
    model = serving(name, {"status": "completed", "output": output}, sent=sent)
    message, *answers = results(await ask(model))
    await ask(model, user(), message.model_copy(update=changes), *answers, tools=[WEATHER])
    return json.loads(sent[1].content)


async def test_items_go_back_in_order_with_their_ids_and_phases():
    output = [
        THOUGHT,
        said("First.", id="m1", phase="commentary"),
        {**THOUGHT, "id": "rs_2"},
        CALL,
        said("Then.", id="m2"),
    ]
    body = await sent_back(*output)
    assert body["input"][1:-1] == output
    assert (body["store"], body["tools"][0]["strict"]) == (False, False)


async def test_reasoning_is_left_out_when_what_followed_it_is_gone():
    assert (await sent_back(THOUGHT))["input"][1:] == []
    items = (await sent_back(THOUGHT, said("Secret.", id="m1"), CALL, content=""))["input"][1:]
    assert [(item["type"], item.get("id")) for item in items] == [
        ("function_call", None),
        ("function_call_output", None),
    ]


async def test_nothing_is_referred_to_by_an_id_that_the_provider_did_not_store():
    body = await sent_back({**THOUGHT, "encrypted_content": None}, CALL, name="openai-responses:gpt-4.1")
    assert [item.get("id") for item in body["input"]] == [None] * 3
    assert "include" not in body


async def test_the_output_is_taken_from_earlier_events_when_the_last_has_none():
    end = {"type": "response.completed", "response": {"output": []}}
    events = (
        {"type": "response.output_text.delta", "delta": "Hi"},
        {"type": "response.output_item.done", "item": CALL},
    )
    reply = await ask(serving(NAME, sse(*events, end)), stream=True)
    assert (reply.text, reply.message.tool_calls[0].id) == ("Hi", "c")


async def test_a_refusal_part_is_not_an_answer():
    item = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    reply = await ask(serving(NAME, {"output": [item]}))
    assert (reply.finish, reply.text, reply.refusal) == ("refusal", "", "No.")


@pytest.mark.parametrize(
    ("event", "kind"),
    [
        (
            {"type": "response.failed", "response": {"error": {"code": "server_error", "message": "Oh"}}},
            "transient",
        ),
        ({"type": "response.failed", "response": {"output": []}}, "transient"),
        ({"type": "error", "code": "context_length_exceeded", "message": "Oh"}, "permanent"),
        ("[DONE]", "transient"),
    ],
)
async def test_a_stream_that_does_not_complete_is_a_failure(event, kind):
    assert (await failure(serving(NAME, sse(event)))).kind == kind


async def test_a_local_reply_that_used_up_its_tokens_is_not_taken_for_whole():
    body = {"status": "completed", "output": [said("One, two")], "usage": {"output_tokens": 3}}
    model = serving(NAME, body, base_url="http://example.com/v1")
    assert [(await ask(model, settings={"max_tokens": n})).finish for n in (3, 4)] == ["length", "stop"]
