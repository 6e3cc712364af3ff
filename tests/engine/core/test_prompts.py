"""A request's key and its record are the same whatever was cached, and cost only what is new."""

import hashlib
import json
import random

import pytest
from pydantic import TypeAdapter, ValidationError

from stateward.engine import Agent, Image, Message, Request, ToolCall, UserQueryReceived
from stateward.engine.core import prompts
from stateward.engine.core.prompts import PromptHistory
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant

CALL = ToolCall(id="1", name="add")
MESSAGES = [
    *(Message(role=role, content=text) for role in ("user", "assistant") for text in ("", "yes", "é\n")),
    *(
        Message(role="tool", call_id=id, is_error=is_error)
        for id in (None, "", "1")
        for is_error in (False, True)
    ),
    *(Message(role="assistant", provider_data=data) for data in ({}, {"a": 1}, {"a": "1"})),
    *(Message(role="assistant", tool_calls=calls) for calls in ((CALL,), (CALL, CALL))),
    *(Message(role="user", images=(Image(url=url),)) for url in ("https://a", "https://b")),
]


def digest_of_the_first_release(messages):
    text = TypeAdapter(tuple[Message, ...]).dump_json(messages, exclude_defaults=True)
    return hashlib.blake2b(text, digest_size=16).hexdigest()


@pytest.mark.parametrize("seed", range(10))
def test_any_series_of_prompts_has_the_first_releases_keys_and_is_recorded_exactly(seed):
    chance, history, numbered, prompt = random.Random(seed), PromptHistory(), [], ()
    for _ in range(100):
        if chance.random() < 0.1:
            prompt = prompt[chance.randrange(3) : chance.randrange(len(prompt) + 1)]
        prompt += tuple(chance.choices(MESSAGES, k=chance.randrange(4)))
        request, digest = history.build_request(prompt)
        assert (request, digest) == (Request(messages=prompt), digest_of_the_first_release(prompt))

        reloaded = PromptHistory()
        reloaded.restore(history.count, **json.loads(json.dumps(history.to_data())))
        sent = history.request_sent("key", "model", request)
        assert sent == reloaded.request_sent("key", "model", request)
        known = [*numbered, *sent.new]
        assert tuple(message for start, end in sent.spans for message in known[start:end]) == prompt
        if chance.random() < 0.9:  # the others were refused by the journal
            history.add(sent)
            numbered = known


def test_what_extends_a_known_prompt_is_still_validated_and_repaired():
    history, known = PromptHistory(), (Message(role="user", content="a"),) * 10
    history.build_request(known)
    with pytest.raises(ValidationError):
        history.build_request((*known, "b"))
    request, digest = history.build_request((*known, {"role": "user", "content": "\ud83d"}))
    assert request.messages == (*known, Message(role="user", content="\ufffd"))
    assert digest == digest_of_the_first_release(request.messages)


def chat(turns, query, after_each=lambda: None):
    async def add(a: int, b: int) -> int:
        return a + b

    def step(request):
        return tool_call(add, a=1, b=2) if request.messages[-1].role == "user" else "Done."

    model = ScriptedModel(default=step)
    with Agent(assistant(model, tools=[add], system="Be brief.")) as agent:
        for turn in range(turns):
            outcome = agent.send("chat", UserQueryReceived(content=query(turn)), start=True)
            after_each()
    return outcome, model


def test_a_late_turn_hashes_no_more_messages_than_an_early_one(monkeypatch):
    to_json, key, hashed = prompts._to_json, prompts._key, [[]]
    monkeypatch.setattr(prompts, "_to_json", lambda many: hashed[-1].extend(many) or to_json(many))
    monkeypatch.setattr(prompts, "_key", lambda one: hashed[-1].append(one) or key(one))
    chat(40, str, lambda: hashed.append([]))
    assert 0 < len(hashed[39]) <= len(hashed[2])


def test_a_chat_that_repeats_itself_does_not_write_ever_longer_records():
    outcome, model = chat(60, lambda turn: "yes")
    sizes = [len(record.payload) for record in outcome.records if record.type == "LLMRequestSent"]
    assert max(sizes[-10:]) <= max(sizes[:40]) + 2  # the last number gains a digit or two
    assert list(outcome.prompts.values()) == model.requests
