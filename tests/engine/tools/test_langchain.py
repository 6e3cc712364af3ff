import asyncio
import subprocess
import sys
from datetime import date
from typing import Annotated

import anyio
import httpx
import pytest
from pydantic import BaseModel, Field, field_validator

from stateward.engine import (
    Agent,
    Approve,
    Failure,
    Final,
    Machine,
    ToolCallRequested,
    ToolCallSucceeded,
    UserQueryReceived,
    at_most_once,
    state,
    tool,
)
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.support.calls import agent_for, failure_of, result_of
from tests.support.kit import Go, Ok

lc = pytest.importorskip("langchain_core.tools")


@lc.tool(parse_docstring=True)
def add(a: int, b: int = 1) -> int:
    """Add two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return a + b


@lc.tool
async def add_later(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return await asyncio.sleep(0, a + b)


class Adder(lc.BaseTool):
    name: str = "Add them"
    description: str = "Add two numbers."
    calls: int = 0

    def _run(self, a: int, b: int = 1, run_manager=None):
        self.calls += 1
        return a + b


class AsyncAdder(Adder):
    def _run(self, a: int, b: int = 1):
        raise NotImplementedError

    async def _arun(self, a: int, b: int = 1):
        return await asyncio.sleep(0, a + b)


class StubbedAdder(Adder):
    async def _arun(self, *args, **kwargs):
        raise NotImplementedError("no async")


def plus(a: int, b: int = 1):
    return a + b


def structured(function, **options):
    return lc.StructuredTool.from_function(function, description="Add two numbers.", **options)


def old_model():
    from pydantic import v1

    return v1.create_model("Old", a=(int, ...), b=(int, 1))


NUMBERS = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"default": 1}}, "required": ["a"]}
ADDERS = {
    "function": add,
    "async function": add_later,
    "structured": structured(plus),
    "dict schema": structured(plus, args_schema=NUMBERS),
    "pydantic 1": structured(plus, args_schema=old_model()),
    "subclass": Adder(),
    "async subclass": AsyncAdder(),
    "stubbed subclass": StubbedAdder(),
    "handled": AsyncAdder(handle_tool_error=True),
}


@pytest.mark.parametrize("kind", ADDERS)
def test_an_assistant_takes_it_as_it_is(kind):
    name = tool(ADDERS[kind]).name

    def answer(request):
        [schema] = request.tools
        assert (schema.description, list(schema.json_schema["properties"])) == (
            "Add two numbers.",
            ["a", "b"],
        )
        return " ".join(message.content for message in request.messages if message.role == "tool")

    model = ScriptedModel(tool_call(name, a="two"), tool_call(name, a=2), answer)
    said = Agent(assistant(model, tools=[ADDERS[kind]])).run(UserQueryReceived(content="Add")).event.content
    assert said.startswith(f"Error: bad arguments for {name}") and said.endswith(" 3")


@pytest.mark.anyio
@pytest.mark.parametrize("kind", ADDERS)
async def test_run_call_takes_it_as_it_is(kind):
    agent = agent_for(lambda run: run.call(ADDERS[kind], 2, b=3))
    outcome = await agent.arun(Go())
    assert agent.got == [5] and outcome.log.last(ToolCallRequested).arguments == {"a": 2, "b": 3}


def test_a_tool_of_one_string():
    search = lc.Tool(name="Web Search", func=str.upper, description="Search.")
    assert tool(search).name == "Web_Search" and tool(search).schema.json_schema["required"] == ["tool_input"]
    assert result_of(lambda run: run.call(search, "tea"))[0] == "TEA"
    assert result_of(lambda run: run.call(search, tool(search).parse('{"tool_input": "a"}')))[0] == "A"


def test_a_field_goes_by_its_alias():
    class Trip(BaseModel):
        start: str = Field(alias="from")

    trip = tool(structured(lambda start: start, name="trip", args_schema=Trip))
    assert trip.schema.json_schema["required"] == ["from"]
    assert result_of(lambda run: run.call(trip, trip.parse('{"from": "Oslo"}')))[0] == "Oslo"


class Payment(BaseModel):
    amount: float = Field(default_factory=lambda: 500)
    day: date | None = None

    @field_validator("day")
    @classmethod
    def not_a_sunday(cls, day):
        assert day.weekday() != 6, "banks are shut"
        return day


@lc.tool(args_schema=Payment)
def pay(amount, day):
    """Pay."""
    return {"paid": amount, "on": day}


def test_its_approval_test_sees_what_the_function_will_get():
    guarded = tool(pay, approval=lambda args: args.amount > 100)
    asked = [
        guarded.needs_approval(guarded.parse(text)) for text in ("{}", '{"amount": "101"}', '{"amount": 5}')
    ]
    assert asked == [True, True, False]
    model = ScriptedModel(tool_call("pay", amount=200, day="2030-01-02"), lambda r: r.messages[-1].content)
    agent = Agent(assistant(model, tools=[guarded]))
    outcome = agent.run(UserQueryReceived(content="Pay"))
    outcome = agent.send(outcome.id, Approve(call=outcome.pending[0].id))
    assert outcome.event.content == '{"paid":200.0,"on":"2030-01-02"}'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"amount": "NaN"}', "finite"),
        ('{"day": "2030-01-06"}', "banks are shut"),
        ('{"to": 1}', "no parameter"),
    ],
)
def test_its_own_model_refuses_arguments_before_the_call(text, words):
    with pytest.raises(Failure, match=words) as caught:
        tool(pay).parse(text)
    assert caught.value.kind == "invalid"


@pytest.mark.parametrize(
    ("handler", "words"),
    [
        (False, "no stock"),
        (True, "no stock"),
        ("Try later", "Try later"),
        (lambda e: f"Sorry: {e}", "Sorry: no"),
    ],
)
@pytest.mark.parametrize(("cause", "kind"), [(None, "permanent"), (httpx.ReadTimeout("late"), "unknown")])
def test_a_tool_exception_is_a_failure_even_if_handled(handler, words, cause, kind):
    def order():
        raise lc.ToolException("no stock") from cause

    failure, _ = failure_of(lambda run: run.call(structured(order, handle_tool_error=handler)))
    assert failure.kind == kind and words in failure.message


def test_a_validation_error_in_its_body_is_not_blamed_on_the_model():
    def order():
        Payment(amount="much")

    failure, _ = failure_of(lambda run: run.call(structured(order, handle_validation_error=True)))
    assert failure.kind not in ("invalid", "transient")


def test_a_tool_with_a_handler_keeps_its_state():
    adder = Adder(handle_tool_error=True)
    assert result_of(lambda run: run.call(adder, a=1))[0] == 2 and adder.calls == 1


def test_results_become_plain_data():
    from langchain_core.documents import Document
    from langchain_core.messages import ToolMessage

    def result(value, **options):
        return result_of(lambda run: run.call(structured(lambda: value, name="it", **options)))[0]

    assert result(("two found", object()), response_format="content_and_artifact") == "two found"
    assert result([Document("tea")])[0]["page_content"] == "tea"
    assert result({"a\udce9": date(2030, 1, 2)}) == {"a\\udce9": "2030-01-02"}
    assert result(httpx.URL("/tea")) == "/tea"
    blocks = [
        {"type": "text", "text": "a dot"},
        {"type": "image", "base64": "eA==", "mime_type": "image/png"},
    ]
    assert result(blocks) == "a dot\n[image/png, not shown]"
    assert result([{"type": "file", "name": "a"}]) == [{"type": "file", "name": "a"}]
    failing = structured(lambda: ToolMessage("no", tool_call_id="1", status="error"), name="it")
    assert failure_of(lambda run: run.call(failing))[0].code == "tool_error"


def test_injected_arguments_are_hidden_from_the_model():
    from langchain_core.runnables import RunnableConfig

    @lc.tool
    def note(
        text: str,
        config: RunnableConfig,
        call: Annotated[str, lc.InjectedToolCallId],
        user: Annotated[str, lc.InjectedToolArg] = "nobody",
    ):
        """Note."""
        return f"{text} {call} {user}"

    assert list(tool(note).schema.json_schema["properties"]) == ["text"]
    result, outcome = result_of(lambda run: run.call(note, text="hi"))
    assert result == f"hi {outcome.log.last(ToolCallRequested).call} nobody"
    with pytest.raises(Failure, match="no parameter 'user'"):
        tool(note).parse('{"text": "hi", "user": "root"}')


def test_an_injected_argument_that_nothing_can_fill_is_refused():
    def whose(text: str, user: Annotated[str, lc.InjectedToolArg]): ...

    class Whose(Adder):
        def _run(self, text: str, user: Annotated[str, lc.InjectedToolArg]): ...

    for given in (structured(whose), structured(whose, args_schema=NUMBERS), Whose()):
        with pytest.raises(TypeError, match="needs 'user' injected"):
            tool(given)


def test_return_direct_is_not_ignored_in_silence():
    with pytest.warns(UserWarning, match="return_direct"):
        tool(structured(plus, return_direct=True))


@pytest.mark.anyio
async def test_cancelling_the_run_cancels_an_async_tool():
    steps = []

    @lc.tool
    async def wait():
        """Wait."""
        try:
            steps.append("began")
            await asyncio.sleep(60)
        finally:
            steps.append(await asyncio.sleep(0.01, "cleaned"))

    async with anyio.create_task_group() as group:
        group.start_soon(agent_for(lambda run: run.call(wait)).arun, Go())
        while not steps:
            await anyio.sleep(0.005)
        group.cancel_scope.cancel()
    assert steps == ["began", "cleaned"]
    outcome = await agent_for(lambda run: run.call(tool(wait, timeout=0.02))).arun(Go())
    assert (outcome.event.kind, outcome.event.code) == ("unknown", "timeout")


def test_langchain_is_not_imported_for_other_tools():
    code = "import sys, stateward.engine as e; e.tool(lambda: 1, name='a'); assert 'langchain_core' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_model_is_told_of_it_by_run_ask():
    model = ScriptedModel("Hello.")
    result_of(lambda run: run.ask(model, "Hi", tools=[add]))
    assert model.requests[0].tools == (tool(add).schema,)


def test_a_state_lists_it_and_a_rule_holds_it():
    async def work(run, event):
        await run.call(add, a=1)
        await run.call(add, a=1, b=2)
        return Ok()

    working = state(tools=[add])(work)
    machine = Machine(
        "sums", working.on(Ok).to(Final("done")), initial=working, require=[at_most_once(add, per="a")]
    )
    assert list(machine.check().tools) == ["add"]
    outcome = Agent(machine).run(Go())
    assert outcome.event.kind == "denied" and outcome.log.count(ToolCallSucceeded) == 1
