import json
from contextlib import suppress
from urllib.parse import urlsplit

import anyio
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from stateward.engine import Agent, Each, Failure, Joined, Machine, Retry, UserQueryReceived, hook
from stateward.engine.hooks import RetryCalls, Tracing
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.engine.models.cases import serving
from tests.support.calls import agent_for, doings, failure_of, result_of
from tests.support.kit import Go, done
from tests.support.providers import Answer, FakeProvider


@pytest.fixture
def provider():
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.spans = exporter.get_finished_spans
    provider.named = lambda name: next(span for span in provider.spans() if span.name == name)
    return provider


def ancestry(provider, span):
    parents = {each.context.span_id: each for each in provider.spans()}
    return [span.name] + (ancestry(provider, parents[span.parent.span_id]) if span.parent else [])


async def look(what: str) -> str:
    return f"found {what}"


def test_runs_states_calls_and_hooks_nest_under_the_callers_span(provider):
    def plain(what):
        provider.get_tracer("app").start_span("inside the tool").end()

    async def body(run):
        await run.ask(ScriptedModel("hi", name="openai:gpt-5"), "private", temperature=0.5)
        await run.call(plain, "private")

    rewrite = hook("before", "tool", id="rewrite")(lambda call: {"what": "private too"})
    with provider.get_tracer("app").start_as_current_span("request"):
        _, outcome = result_of(body, Tracing(provider), RetryCalls(), rewrite)
    above = ["state work", "invoke_agent single", "request"]
    for name in ("hook rewrite", "inside the tool"):
        assert ancestry(provider, provider.named(name)) == [name, "execute_tool plain", *above]
    chat, called, whole = map(provider.named, ("chat gpt-5", "execute_tool plain", "invoke_agent single"))
    assert (chat.kind, called.kind, whole.kind) == (SpanKind.CLIENT, SpanKind.INTERNAL, SpanKind.INTERNAL)
    assert {name: value for name, value in chat.attributes.items() if name.startswith("gen_ai")} == {
        "gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": "gpt-5",
        "gen_ai.request.temperature": 0.5, "gen_ai.output.type": "text", "gen_ai.conversation.id": outcome.id,
        "gen_ai.response.finish_reasons": ("stop",), "gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 5,
    }  # fmt: skip
    assert called.attributes["gen_ai.tool.name"] == "plain"
    assert [event.name for event in called.events] == ["hook changed"]
    assert (whole.attributes["gen_ai.agent.name"], whole.attributes["stateward.status"]) == ("single", "done")
    assert not any("private" in span.to_json() for span in provider.spans())


def test_a_models_span_has_its_server_and_the_conventions_words(provider):
    hosted = serving("gemini:m", {"choices": [{"message": {}, "finish_reason": "content_filter"}]})

    async def body(run):
        await run.ask(fake.model(), "?")
        with suppress(Failure):
            await run.ask(hosted, "?")
        await run.ask(ScriptedModel("hi", name="bedrock:nova"), "?")

    with FakeProvider(Answer(calls=[("look", {})])) as fake:
        result_of(body, RetryCalls(), Tracing(provider, content=True))
    names = "server.address", "server.port", "gen_ai.provider.name", "gen_ai.response.finish_reasons"
    spans = [provider.named(f"chat {name}").attributes for name in ("fake", "m", "nova")]
    assert [[span.get(name) for name in names] for span in spans] == [
        ["127.0.0.1", urlsplit(fake.url).port, "openai", ("tool_call",)],
        ["generativelanguage.googleapis.com", 443, "gcp.gemini", ("content_filter",)],
        [None, None, "aws.bedrock", ("stop",)],
    ]
    assert '"finish_reason": "tool_call"' in spans[0]["gen_ai.output.messages"]


def test_a_childs_spans_are_under_its_hand_off(provider):
    model = ScriptedModel(tool_call("look", what="a"), "Done.")
    each = Each("delegate", assistant(model, tools=[look], chat=False))
    machine = Machine("top", each.on(Joined).to(done), initial=each)
    Agent(machine, hooks=[Tracing(provider)]).run(UserQueryReceived(content="?"))
    operations = [name.split()[0] for name in ancestry(provider, provider.named("execute_tool look"))]
    assert operations == ["execute_tool", "state", "invoke_agent", "handoff", "state", "invoke_agent"]


@pytest.mark.anyio
async def test_runs_side_by_side_have_traces_of_their_own(provider):
    agent = agent_for(lambda run: run.call(look, "a"), Tracing(provider))
    async with anyio.create_task_group() as group:
        for _ in range(10):
            group.start_soon(agent.arun, Go())
    pairs = {(span.context.trace_id, span.attributes["gen_ai.conversation.id"]) for span in provider.spans()}
    assert len(pairs) == len(dict(pairs)) == 10


def test_a_failure_marks_every_span_above_it_and_leaks_nothing(provider):
    model = ScriptedModel(default=Failure("transient", "private", code="http_503"), name="acme:big")
    failure_of(lambda run: run.ask(model, "?"), Tracing(provider), RetryCalls(Retry(attempts=2, wait=0)))
    for span in map(provider.named, ("chat big", "state work", "invoke_agent single")):
        assert (span.status.status_code, span.attributes["error.type"]) == (StatusCode.ERROR, "http_503")
    assert [event.name for event in provider.named("chat big").events] == ["hook handled"]
    assert not any("private" in span.to_json() for span in provider.spans())


def test_content_is_there_on_request_without_credentials(provider):
    async def body(run):
        await run.ask(ScriptedModel("hi"), "hello")
        await run.call(look, "from-deps")

    result_of(body, Tracing(provider, content=True), deps={"api_key": "from-deps"})
    chat, called = provider.named("chat model").attributes, provider.named("execute_tool look").attributes
    assert json.loads(chat["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "hello"}]}
    ]
    assert json.loads(chat["gen_ai.output.messages"])[0]["finish_reason"] == "stop"
    assert json.loads(called["gen_ai.tool.call.arguments"]) == {"what": "*" * 10}
    assert json.loads(called["gen_ai.tool.call.result"]) == "found " + "*" * 10


def test_with_no_sdk_set_up_it_does_nothing():
    result, outcome = result_of(lambda run: run.call(look, "a"), Tracing())
    assert result == "found a" and doings(outcome) == []
