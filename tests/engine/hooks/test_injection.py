import pytest
from pydantic import SecretStr

from stateward.engine import Run
from stateward.engine.hooks import InjectContext, InjectHeaders
from stateward.engine.testing import ScriptedModel
from stateward.engine.tools import call_headers
from tests.support.calls import failure_of, journal, result_of
from tests.support.providers import PROTOCOLS, FakeProvider


def test_context_joins_the_one_system_prompt_and_the_journal_shows_it():
    model = ScriptedModel("a", "b")

    async def body(run):
        await run.ask(model, "?", system="Be brief.")
        await run.ask(model, "?")

    _, outcome = result_of(
        body, InjectContext(lambda call: f"The user is {call.run.actor}."), InjectContext(lambda call: None)
    )
    systems = [[m.content for m in request.messages if m.role == "system"] for request in model.requests]
    assert systems == [["Be brief.\n\nThe user is ana."], ["The user is ana."]]
    assert list(outcome.prompts.values()) == model.requests


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_header_reaches_the_provider_and_not_the_journal(protocol):
    async def token(call):
        return {"X-Pass": SecretStr(f"hidden-for-{call.run.actor}")}

    with FakeProvider("hi") as fake:
        model = fake.model(protocol)
        hooks = InjectHeaders(token, only=model.name), InjectHeaders({"X-Other": "1"}, only="crm")
        _, outcome = result_of(lambda run: run.ask(model, "?"), *hooks)
    sent = {name.lower(): value for name, value in fake.requests[0].headers.items()}
    assert sent["x-pass"] == "hidden-for-ana" and "x-other" not in sent and "hidden" not in journal(outcome)


def test_a_tool_gets_its_own_headers_and_the_calls_that_it_makes_get_none():
    seen = []

    def inner(run: Run):
        seen.append(call_headers(run))

    async def outer(run: Run):
        await run.call(inner)
        seen.append(call_headers(run))

    async def body(run):
        await run.call(outer)
        await run.call(inner)

    result_of(body, InjectHeaders({"A": "1"}, only="outer"), InjectHeaders({"B": "2"}, only=["outer"]))
    assert seen == [{}, {"A": "1", "B": "2"}, {}]


def test_a_header_that_comes_back_in_an_error_is_masked():
    def crm(run: Run):
        raise ValueError(f"refused {call_headers(run)}")

    failure, outcome = failure_of(
        lambda run: run.call(crm), InjectHeaders(lambda call: {"X-Pass": "hid" + "den-value"}, only="crm")
    )
    assert failure.message == "refused {'X-Pass': '**********'}" and "hidden" not in journal(outcome)


@pytest.mark.parametrize("headers", [{"X": "hidden\r\nEvil: 1"}, {"X Y": "hidden"}, {"X": None}])
def test_what_cannot_be_a_header_is_refused_without_being_shown(headers):
    with pytest.raises(ValueError, match="one line of ASCII") as caught:
        InjectHeaders(headers, only="crm")
    assert "hidden" not in str(caught.value)
