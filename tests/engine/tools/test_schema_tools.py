import functools
import json
import socket

import pytest

from stateward.engine import (
    Agent,
    Approve,
    Failure,
    Run,
    Schema,
    ToolCallRequested,
    UserQueryReceived,
    hook,
    tool,
)
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.support.calls import failure_of, result_of

REFUND = Schema(
    name="refund",
    description="Pay an order back.",
    json_schema={
        "type": "object",
        "properties": {"order": {"type": "string"}, "amount": {"type": "number", "minimum": 0, "default": 5}},
        "required": ["order"],
    },
)


def echo(**arguments):
    return arguments


def schema_of(json_schema):
    return Schema(name="it", json_schema=json_schema)


async def with_run(run: Run, order, amount=1):
    return [run.key, order, amount]


def test_the_function_gets_the_arguments_as_keywords():
    plain, keyed = tool(echo, schema=REFUND), tool(schema=REFUND, name="other")(with_run)
    assert plain.schema == REFUND and (keyed.name, keyed.schema.name) == ("other", "other")
    assert result_of(lambda run: run.call(plain, plain.parse('{"order": "7"}')))[0] == {"order": "7"}
    result, outcome = result_of(lambda run: run.call(keyed, "7", amount=2))
    assert result == [outcome.log.last(ToolCallRequested).call, "7", 2]


def test_a_method_keeps_its_schema():
    class Shop:
        @tool(schema=REFUND)
        def refund(self, run: Run, **arguments):
            return [type(self).__name__, arguments]

    assert Shop().refund.schema == REFUND
    assert result_of(lambda run: run.call(Shop().refund, order="7"))[0] == ["Shop", {"order": "7"}]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{}", "'order' is a required property"),
        ('{"order": 7}', "order: 7 is not of type 'string'"),
        ('{"order": "7", "amount": NaN}', "Out of range"),
        ('{"order": "7", "why": 1}', "no parameter 'why'"),
        ('{"order": "7", "run": 1}', "no parameter 'run'"),
        ("[]", "must be a JSON object"),
        ('{"order": ', "Invalid JSON"),
        pytest.param("[" * 100_000, "Invalid JSON", id="deep"),
    ],
)
def test_bad_arguments_are_invalid(text, words):
    with pytest.raises(Failure, match=words) as caught:
        tool(with_run, schema=REFUND).parse(text)
    assert caught.value.kind == "invalid"


def test_no_argument_replaces_what_a_partial_fixes():
    refund = tool(functools.partial(lambda tenant, **rest: tenant, tenant="a"), schema=REFUND)
    with pytest.raises(Failure, match="no parameter 'tenant'"):
        refund.parse('{"order": "7", "tenant": "b"}')
    refund = tool(functools.partial(echo, tenant="a"), schema=REFUND)
    with pytest.raises(Failure, match="no parameter 'tenant'"):
        refund.parse('{"order": "7", "tenant": "b"}')


@pytest.mark.parametrize(
    ("function", "amount"), [(echo, 5), (lambda order, amount: 0, 5), (lambda order, amount=500: 0, 500)]
)
def test_an_approval_test_sees_the_default_that_applies(function, amount):
    refund = tool(function, schema=REFUND, approval=lambda args: args.amount == amount)
    assert refund.needs_approval(refund.parse('{"order": "7"}'))


def test_an_assistant_waits_for_its_approval():
    refund = tool(echo, schema=REFUND, approval=lambda args: args.amount > 100)
    model = ScriptedModel(tool_call("refund", order="7", amount=200), lambda r: r.messages[-1].content)
    agent = Agent(assistant(model, tools=[refund]))
    outcome = agent.run(UserQueryReceived(content="Refund"))
    assert outcome.status == "waiting"
    assert json.loads(agent.send(outcome.id, Approve(call=outcome.pending[0].id)).event.content) == {
        "order": "7",
        "amount": 200,
    }


def test_its_check_and_hooks_apply():
    checked = tool(echo, schema=REFUND, verify=lambda args, result: args.amount != 5)
    assert failure_of(lambda run: run.call(checked, order="7"))[0].kind == "soft"

    @hook("wrap", "tool")
    async def spoil(call, proceed):
        return await proceed({"order": 7})

    spoiled = tool(echo, schema=REFUND, hooks=[spoil])
    assert "not of type 'string'" in failure_of(lambda run: run.call(spoiled, order="7"))[0].message


@pytest.mark.parametrize(
    ("json_schema", "words"),
    [
        ({"type": "dict"}, "not a JSON Schema"),
        ({"properties": {"a": {"pattern": "("}}}, "not a JSON Schema"),
        ({"$schema": 5}, "not a JSON Schema"),
        ({"properties": {"a": {"$dynamicRef": "#missing"}}}, "is not in it"),
        ({"type": "string"}, 'must be "object"'),
        ({"properties": {"a": {"$ref": "#/$defs/missing"}}}, "is not in it"),
    ],
)
def test_a_bad_schema_is_refused_when_the_tool_is_made(json_schema, words):
    with pytest.raises(ValueError, match=f"the schema of it cannot be used.*{words}"):
        tool(echo, schema=schema_of(json_schema))


def test_an_older_draft_is_read_as_that_draft():
    draft = {"$schema": "http://json-schema.org/draft-07/schema#"}
    it = tool(echo, schema=schema_of({**draft, "dependencies": {"a": {"required": ["c"]}, "b": ["c"]}}))
    with pytest.raises(Failure, match="'c' is a dependency of 'b'"):
        it.parse('{"b": 1}')


def test_a_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.json"
        with pytest.raises(ValueError, match="nothing is fetched"):
            tool(echo, schema=schema_of({"properties": {"a": {"items": {"$ref": url}}}}))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    ("function", "words"),
    [(lambda order: 0, "property 'amount'"), (lambda order, amount, why: 0, "no property 'why'")],
)
def test_a_function_that_does_not_fit_is_refused(function, words):
    with pytest.raises(TypeError, match=words):
        tool(function, schema=REFUND)
    with pytest.raises(TypeError, match=r"schema=Schema\("):
        tool(function, schema=REFUND.json_schema)


@pytest.mark.parametrize("dialect", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
def test_a_multiple_is_judged_in_decimal(dialect):
    properties = {"amount": {"anyOf": [{"multipleOf": 0.01}]}, "part": {"$ref": "#"}}
    schema = Schema(name="pay", json_schema={**dialect, "type": "object", "properties": properties})
    pay = tool(lambda **arguments: "paid", schema=schema)
    for amount in (19.99, 0.07, 4.35, 20, -1234567.89, 1e308, "none"):
        arguments = {"amount": amount, "part": {"amount": amount}}
        assert pay.parse(json.dumps(arguments)) == arguments
    with pytest.raises(Failure, match=r"amount: 19\.995"):
        pay.parse('{"amount": 19.995}')
