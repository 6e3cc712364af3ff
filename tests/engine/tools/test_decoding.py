import json
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field

from stateward.engine import (
    Agent,
    Approve,
    Failure,
    Message,
    Reply,
    Schema,
    ToolCall,
    UserQueryReceived,
    tool,
)
from stateward.engine.testing import ScriptedModel
from stateward.machines import assistant


class Address(BaseModel):
    city: str
    near: list["Address"] = []


class Letter(BaseModel):
    kind: Literal["letter"]
    body: str


class Parcel(BaseModel):
    kind: Literal["parcel"]
    body: list[str]


@tool
def typed(
    to: Address | None = None,
    note: str = "",
    tags: str | list[str] = "",
    anything: Any = None,
    count: int = 0,
    sizes: dict[str, tuple[str, list[float]]] | None = None,
    item: Annotated[Letter | Parcel, Field(discriminator="kind")] | None = None,
): ...


described = tool(lambda **arguments: None, schema=Schema(name="it", json_schema=typed.schema.json_schema))
either = pytest.mark.parametrize("it", [typed, described], ids=["typed", "schema"])
text = json.dumps
OSLO = {"city": "Oslo"}


@either
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ({"to": text(OSLO)}, {"to": OSLO}),
        ({"to": text(text(OSLO))}, {"to": OSLO}),
        (text({"to": text(OSLO)}), {"to": OSLO}),
        ({"to": {"city": "[1]", "near": text([text(OSLO)])}}, {"to": {"city": "[1]", "near": [OSLO]}}),
        ({"sizes": text({"a": text(["[1]", "[1]"])})}, {"sizes": {"a": ["[1]", [1]]}}),
        ({"item": {"kind": "parcel", "body": '["a"]'}}, {"item": {"kind": "parcel", "body": ["a"]}}),
    ],
)
def test_an_object_or_array_in_a_string_is_decoded(it, written, meant):
    assert it.parse(text(written)) == it.parse(text(meant))


@either
def test_a_string_stays_one_wherever_a_string_is_allowed(it):
    strings = {
        "note": '{"a": 1}',
        "tags": '["a"]',
        "anything": "[1]",
        "item": {"kind": "letter", "body": "[]"},
    }
    assert it.parse(text({"to": text(OSLO), **strings})) == it.parse(text({"to": OSLO, **strings}))
    assert it.parse(text({"to": text(OSLO), **strings}))["tags"] == '["a"]'


@either
@pytest.mark.parametrize(
    ("written", "words"),
    [
        ({"to": "Oslo"}, "to"),
        ({"to": "null"}, "to"),
        ({"to": "[]"}, "to"),
        ({"to": "{'city': 'Oslo'}"}, "to"),
        ({"to": "{}"}, "to"),
        ({"count": "[1]"}, "count"),
        ({"sizes": {"a": ["b", "[NaN]"]}}, "sizes"),
        ({"sizes": {"a": ["b", "[1e999]"]}}, "sizes"),
        ({"to": '{"city": "\\ud800"}'}, ""),
        ({"to": "[" * 100_000}, "to"),
    ],
)
def test_anything_else_is_still_refused(it, written, words):
    with pytest.raises(Failure, match=f"bad arguments for .*{words}") as caught:
        it.parse(text(written))
    assert caught.value.kind == "invalid" and caught.value.message.encode()


def shipping(written):
    call = ToolCall(id="1", name="ship", arguments=text(written))
    return Reply(message=Message(role="assistant", tool_calls=(call,)))


@pytest.mark.parametrize("written", [{"to": text(OSLO)}, text({"to": OSLO})])
def test_a_person_is_shown_the_arguments_that_will_run(written):
    @tool(approval=lambda args: args.to.city == "Oslo")
    async def ship(to: Address) -> str:
        return to.city

    agent = Agent(assistant(ScriptedModel(shipping(written), lambda r: r.messages[-1].content), tools=[ship]))
    outcome = agent.run(UserQueryReceived(content="Ship"))
    [waiting] = outcome.pending
    assert waiting.event.arguments == {"to": OSLO}
    assert agent.send(outcome.id, Approve(call=waiting.id)).event.content == "Oslo"


@pytest.mark.parametrize("order", [1, -1])
def test_a_call_in_doubt_is_known_again_however_it_is_encoded(order):
    shipped = []

    async def ship(to: Address) -> str:
        shipped.append(to.city)
        raise TimeoutError

    script = [shipping({"to": OSLO}), shipping({"to": text(OSLO)})][::order]
    agent = Agent(assistant(ScriptedModel(*script), tools=[ship]))
    outcome = agent.send(agent.run(UserQueryReceived(content="Ship")).id, UserQueryReceived(content="Again"))
    assert shipped == ["Oslo"] and len(outcome.pending) == 1
