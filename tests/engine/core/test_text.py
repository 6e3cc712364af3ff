"""Awkward text from models, tools and people neither ends a chat nor holds up the loop."""

import json

import httpx
import pytest
from pydantic import BaseModel

from stateward.engine import (
    Agent,
    Chunk,
    Failure,
    Hook,
    Message,
    Reply,
    Request,
    Schema,
    ToolCall,
    UserQueryReceived,
    model,
    tool,
)
from stateward.engine.core.text import fix_escaped_surrogates, strip_fence
from stateward.engine.hooks import Normalise, Redact
from stateward.engine.testing import ScriptedModel
from stateward.machines import assistant
from tests.support.kit import Answer, Ok, single

HALF, OTHER_HALF, MARK = "\ud83d", "\ude00", "\ufffd"


class Verdict(BaseModel):
    text: str


@pytest.mark.parametrize(
    ("text", "inside"),
    [
        ('```json\n{"a": 1}\n```', '{"a": 1}'),
        (' \n```JSON\r\n{"a": "```"}\r\n```\n', '{"a": "```"}'),
        ("```[1]```", "[1]"),
        ("```json[1]```", "[1]"),
        ("```\ntrue\n```", "true"),
        ("```true\n```", "true"),
    ],
)
def test_a_fence_round_json_is_stripped(text, inside):
    assert strip_fence(text) == inside


@pytest.mark.parametrize("text", ["```", "`````", "```json\n{}", "See ```{}```", "```python\n1\n```", " {} "])
def test_other_text_is_left_as_it_is(text):
    assert strip_fence(text) == text


# In the next three tests, time that grew with the square of the input would be hours.


def test_an_unclosed_fence_and_a_million_newlines_are_refused_as_any_bad_answer_is():
    async def ask(run, event):
        await run.ask(ScriptedModel("```json" + "\n" * 1_000_000 + "x"), "Well?", output=Verdict)

    assert Agent(single(ask)).run().event.kind == "invalid"


@pytest.mark.anyio
async def test_a_reply_that_begins_with_megabytes_of_blank_lines_in_small_pieces_is_read():
    async def body():
        for _ in range(20_000):
            yield b"\n" * 200
        message = {"role": "assistant", "content": "```json\n{}\n```"}
        yield json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()

    transport = httpx.MockTransport(lambda request: httpx.Response(200, content=body()))
    async with httpx.AsyncClient(transport=transport) as client:
        slow = model("openai:x", base_url="http://127.0.0.1/v1", client=client)
        request = Request(
            messages=[Message(role="user", content="Hi")], output=Schema(name="a", json_schema={})
        )
        assert (await slow.complete(request)).text == "{}"


@pytest.mark.parametrize(
    "piece", ["a", "a.", "a@", "1 ", "eyJa-", "://a:", "?a", "Basic ", "\x1b[1", "password "]
)
def test_hooks_read_a_long_run_of_near_misses(piece):
    text = piece * (200_000 // len(piece))

    async def call(run, event):
        return Ok(n=len(await run.call(tool(lambda: text, name="fetch"))))

    assert Agent(single(call), hooks=[Redact(), Normalise()]).run().event.n > 100_000


class Own:
    """A model written by a user, which streams its pieces as they are."""

    name = "own:model"

    def __init__(self, *steps):
        self.steps, self.requests = list(steps), []

    async def complete(self, request, on_chunk=None):
        self.requests.append(request)
        *pieces, last = self.steps.pop(0)
        for piece in pieces if on_chunk else ():
            on_chunk(piece)
        if isinstance(last, Exception):
            raise last
        return last


def saying(content="", *calls, **more):
    return Reply(message=Message(role="assistant", content=content, tool_calls=calls), **more)


@pytest.mark.parametrize("stream", [False, True])
def test_a_lone_surrogate_anywhere_in_a_reply_is_replaced_and_the_chat_goes_on(location, stream):
    message = Message(role="assistant", content=f"a{HALF}", provider_data={HALF: [HALF]})
    reply = Reply(message=message, reasoning=HALF, id=HALF, model=HALF)
    own = Own([Chunk(text=HALF, kind="reasoning"), Chunk(text=f"a{HALF}"), reply], [saying("Fine.")])
    agent = Agent(assistant(own, stream=stream), store=location)
    assert agent.run(UserQueryReceived(content="Hi"), id="chat").event.content == f"a{MARK}"
    assert agent.send("chat", UserQueryReceived(content="And?")).event.content == "Fine."


@pytest.mark.parametrize("written", [HALF, "\\ud83d", "\\uDE00"], ids=["as it is", "escaped", "second half"])
def test_a_tool_is_called_with_the_lone_surrogate_replaced(written):
    got = []

    @tool
    async def note(text: str) -> str:
        got.append(text)
        return "noted"

    own = Own(
        [saying("", ToolCall(id="1", name="note", arguments=f'{{"text": "a{written}"}}'))], [saying("Done.")]
    )
    outcome = Agent(assistant(own, tools=[note])).run(UserQueryReceived(content="Hi"))
    assert (got, outcome.event.content) == ([f"a{MARK}"], "Done.")


def test_escapes_that_are_no_lone_surrogate_are_kept():
    text = r'["\ud83d\ude00", "\\ud83d", "\\\ud83d\ud83d\ude00", "\ud7ff"]'
    assert json.loads(fix_escaped_surrogates(text)) == ["😀", "\\ud83d", f"\\{MARK}😀", "\ud7ff"]


def test_structured_output_a_prompt_and_a_hooks_reply_may_hold_one():
    class Rewrite(Hook):
        points = ("model",)

        def after(self, call, result):
            return saying(result.text.replace("b", HALF))

    async def ask(run, event):
        verdict = await run.ask(own, f"Is {HALF} fine?", output=Verdict)
        run.emit(Answer(text=verdict.text))
        return Ok()

    own = Own([saying('{"text": "\\ud83d b"}')])
    assert Agent(single(ask), hooks=[Rewrite()]).run().log.last(Answer).text == f"{MARK} {MARK}"
    assert own.requests[0].messages[0].content == f"Is {MARK} fine?"


def test_a_stream_that_breaks_keeps_its_text_with_a_split_pair_joined():
    own = Own([Chunk(text=f"{HALF}a{HALF}"), Chunk(text=f"{OTHER_HALF}b{HALF}"), Failure("transient", "cut")])

    async def ask(run, event):
        await run.ask(own, "Hi", stream=True)

    outcome = Agent(single(ask)).run()
    assert outcome.event.kind == "transient"
    assert [r.data["partial"] for r in outcome.records if r.type == "LLMRequestFailed"] == [f"{MARK}a😀b"]


def test_a_query_and_its_history_may_hold_one(location):
    scripted = ScriptedModel("Hello.")
    query = UserQueryReceived(content=f"Hi {HALF}", history=[Message(role="user", content=OTHER_HALF)])
    assert Agent(assistant(scripted), store=location).run(query).event.content == "Hello."
    assert [message.content for message in scripted.requests[0].messages][::2] == [MARK, f"Hi {MARK}"]
