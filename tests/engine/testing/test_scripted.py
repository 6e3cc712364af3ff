from functools import partial

import pytest
from pydantic import BaseModel

from stateward.engine import Failure, Message, Request, tool
from stateward.engine.testing import ScriptedModel, Streamed, VirtualClock, tool_call
from stateward.machines import assistant

pytestmark = pytest.mark.anyio

HELLO = Request(messages=(Message(role="user", content="hello"),))


class City(BaseModel):
    name: str


@tool(name="find")
def look_up(order: str) -> str:
    return order


async def test_steps_are_played_in_order_and_requests_are_kept():
    model = ScriptedModel("Hi.", City(name="Oslo"), {"n": 1}, lambda request: request.messages[0].content)
    texts = [(await model.complete(HELLO)).text for _ in range(4)]
    assert texts == ["Hi.", '{"name":"Oslo"}', '{"n":1}', "hello"]
    assert (model.requests, model.remaining) == ([HELLO] * 4, 0)


async def test_calls_get_distinct_ids_and_may_come_with_text():
    model = ScriptedModel(["Looking.", tool_call(look_up, order="7"), tool_call("pay", '{"amount": ')])
    reply = await model.complete(HELLO)
    assert (reply.text, reply.finish) == ("Looking.", "tool_calls")
    assert [(c.id, c.name, c.arguments) for c in reply.message.tool_calls] == [
        ("call_1", "find", '{"order":"7"}'),
        ("call_2", "pay", '{"amount": '),
    ]


async def test_exceptions_are_raised_and_the_default_serves_for_ever():
    async def shout(request):
        return "HI"

    model = ScriptedModel(Failure("transient", "busy"), TimeoutError, default=shout)
    for expected in (Failure, TimeoutError):
        with pytest.raises(expected):
            await model.complete(HELLO)
    assert [(await model.complete(HELLO)).text for _ in range(2)] == ["HI", "HI"]


async def test_a_spent_script_and_a_bad_step_say_what_to_do():
    model = ScriptedModel()
    with pytest.raises(AssertionError, match=r"no step for request 1, which ends 'hello'\. Add one"):
        await model.complete(HELLO)
    model.add(7)
    with pytest.raises(TypeError, match="7 is not a step"):
        await model.complete(HELLO)


async def test_plain_text_streams_word_by_word():
    chunks = []
    await ScriptedModel(" One two\n").complete(HELLO, chunks.append)
    assert [chunk.text for chunk in chunks] == [" One", " two", "\n"]


def test_a_stream_takes_its_time_and_can_be_cut_off():
    model, seen = ScriptedModel(Streamed("a", "b", Failure("transient", "cut"), "c", pause=2)), []
    with VirtualClock() as clock, pytest.raises(Failure, match="cut"):
        clock.run(model.complete, HELLO, lambda chunk: seen.append((chunk.text, clock.elapsed)))
    assert seen == [("a", 2), ("b", 4)]


def test_a_call_names_its_tool_as_a_model_is_told_of_it():
    from langchain_core.tools import tool as langchain_tool

    def convert(amount: float, rate: float) -> float:
        """Convert an amount."""
        return amount * rate

    for given in (
        partial(convert, rate=0.5),
        langchain_tool(convert),
        assistant(ScriptedModel(), name="clerk"),
    ):
        assert tool_call(given).name == tool(given).schema.name
    with pytest.raises(TypeError, match="this int is not a function"):
        tool_call(7)
