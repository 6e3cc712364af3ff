"""pydantic-ai's models, through the real SDKs of three clouds. One file, since those take seconds to import."""

import base64
import contextlib
import functools
import json
import os
import re
import threading
from importlib.metadata import metadata

import anyio
import boto3
import pydantic_ai
import pytest
import trustme
from botocore.config import Config
from botocore.exceptions import ClientError
from pydantic import BaseModel
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.groq import GroqModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.snowflake import SnowflakeModel
from pydantic_ai.models.test import TestModel as CannedModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.providers.azure import AzureProvider
from pydantic_ai.providers.bedrock import BedrockProvider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.groq import GroqProvider
from pydantic_ai.providers.snowflake import SnowflakeProvider

from stateward import engine
from stateward.engine import (
    Agent,
    Document,
    Event,
    Final,
    Image,
    Machine,
    Request,
    Schema,
    StatewardError,
    state,
)
from stateward.engine.core.export_settings import with_settings
from stateward.engine.models.catalog import TABLE, profile_of
from stateward.machines import assistant
from tests.engine.models.cases import (
    BLANKS,
    WEATHER,
    ask,
    blanks_in,
    both_loops,
    calling,
    result,
    results,
    sse,
    system,
    user,
    whole_and_streamed,
)  # fmt: skip
from tests.engine.models.test_prices import plain_cost
from tests.support.clouds import KEY, SIGNATURE, FakeCloud, error, frame
from tests.support.loopback import free_port
from tests.support.providers import Answer, Drop, Raw

pytestmark = pytest.mark.anyio

NAMES = {"bedrock": "us.anthropic.claude-sonnet-4-6", "gemini": "gemini-3.5-flash", "azure": "gpt-5.4"}
every_cloud = pytest.mark.parametrize("cloud", NAMES)
PDF = Document.from_bytes(b"%PDF-1.4 a report", name="report.pdf")
PNG = b"\x89PNG a picture"


class City(BaseModel):
    name: str


@pytest.fixture(scope="module")
def one_authority():
    with trustme.CA().cert_pem.tempfile() as path:
        yield path


@pytest.fixture(autouse=True)
def few_certificates(monkeypatch, one_authority):
    """Each of the SDKs' clients loads all that it trusts, several times."""
    monkeypatch.setenv("SSL_CERT_FILE", one_authority)


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    for name in list(os.environ):
        if (
            name.upper().startswith(("AWS_", "AZURE_", "GOOGLE_", "GEMINI_", "OPENAI_"))
            or "PROXY" in name.upper()
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("NO_GCE_CHECK", "true")


@pytest.fixture
def fake():
    with FakeCloud() as server:
        yield server


@functools.cache
def aws():
    return boto3.Session(aws_access_key_id="dummy", aws_secret_access_key="dummy", region_name="us-east-1")


def theirs(cloud, url, name=None, **options):
    """A model as its user would make it, with the SDK's retries left on."""
    name = name or NAMES[cloud]
    if cloud == "bedrock":
        client = aws().client("bedrock-runtime", endpoint_url=url)
        return BedrockConverseModel(name, provider=BedrockProvider(bedrock_client=client), **options)
    if cloud == "gemini":
        return GoogleModel(name, provider=GoogleProvider(api_key=KEY, base_url=url), **options)
    provider = AzureProvider(azure_endpoint=url, api_version="2024-10-21", api_key=KEY)
    return OpenAIChatModel(name, provider=provider, **options)


@pytest.fixture
def model(cloud, fake):
    return engine.model(theirs(cloud, fake.root))


async def failure(model, *messages, **options):
    with pytest.raises(engine.Failure) as caught:
        await ask(model, *messages, **options)
    return caught.value


def last_sent(fake):
    return json.dumps(fake.requests[-1].body, ensure_ascii=False)


@pytest.mark.parametrize(("cloud", "price_list"), [("bedrock", "aws"), ("azure", "azure")])
def test_a_clouds_model_has_that_clouds_price(fake, model, cloud, price_list):
    fake.add(Answer("Hi", usage=(1000, 100)))
    agent = Agent(assistant(model), limits=engine.Limits(cost=1))
    assert agent.run(engine.UserQueryReceived(content="Hi")).usage.cost == plain_cost(
        price_list, NAMES[cloud]
    )


@pytest.mark.parametrize(("cache", "marked"), [(True, True), (False, False)])
async def test_bedrock_is_asked_to_cache(fake, cache, marked):
    fake.add("Hi")
    await ask(engine.model(theirs("bedrock", fake.root), cache=cache), system("Be brief."), user())
    assert ("cachePoint" in last_sent(fake)) is marked


@every_cloud
@both_loops
@whole_and_streamed
async def test_text_calls_and_usage_make_a_round_trip(fake, model, stream):
    calls = [("get_weather", {"city": "Köln"}), ("get_weather", {"city": "Oslo"})]
    fake.add(Answer("Looking.", calls, usage=(12, 7)), Answer("Sunny 🙂", usage=None))
    reply = await ask(model, system("Be brief."), user(), tools=[WEATHER], stream=stream)
    assert (reply.text, reply.finish) == ("Looking.", "tool_calls")
    assert [(call.name, json.loads(call.arguments)) for call in reply.message.tool_calls] == calls
    assert reply.usage == engine.Usage(calls=1, input_tokens=12, output_tokens=7)
    assert "Be brief." in last_sent(fake) and WEATHER.description in last_sent(fake)

    reply = await ask(model, user(), *results(reply), tools=[WEATHER], stream=stream)
    assert (reply.text, reply.finish, reply.usage) == ("Sunny 🙂", "stop", engine.Usage(calls=1))
    assert last_sent(fake).count("sunny") == 2 and "Oslo" in last_sent(fake)


@every_cloud
@both_loops
@pytest.mark.parametrize("cut", ["end", "reset"])
async def test_a_stream_that_is_cut_off_is_a_failure(fake, model, cut):
    fake.add(Answer("Half of it", cut=cut))
    failed = await failure(model, stream=True)
    assert (failed.kind, failed.code, len(fake.requests)) == ("transient", "cut_off", 1)


async def test_where_streams_have_no_finish_reason_the_usage_marks_a_whole_one(fake):
    model = engine.model(
        SnowflakeModel("claude-sonnet-4-6", provider=SnowflakeProvider(token=KEY, base_url=fake.url))
    )
    head = {"id": "", "created": 0, "model": "m", "object": "chat.completion.chunk"}
    text = {**head, "choices": [{"index": 0, "delta": {"content": "Hi"}}]}
    usage = {**head, "choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}}
    for events in ([text, usage], [text]):
        fake.add(
            Raw("".join(f"data: {json.dumps(each)}\n\n" for each in events), content_type="text/event-stream")
        )
    assert (await ask(model, stream=True)).text == "Hi"
    assert (await failure(model, stream=True)).code == "cut_off"


@every_cloud
@pytest.mark.parametrize("cut", ["end", "close"])
async def test_a_whole_reply_that_is_cut_off_is_a_failure(fake, model, cut):
    fake.add(Answer("Half of it", cut=cut))
    assert (await failure(model)).kind == "transient" and len(fake.requests) == 1


@every_cloud
@both_loops
async def test_chunks_arrive_on_the_callers_thread_and_cancelling_hangs_up(fake, model):
    fake.add(Answer("Half of it", cut="hang"), "Next.")
    threads = []
    with anyio.CancelScope() as scope:

        def on_chunk(chunk):
            threads.append(threading.get_ident())
            scope.cancel()

        await model.complete(Request(messages=[user()]), on_chunk)
    assert scope.cancelled_caught and set(threads) == {threading.get_ident()}
    with anyio.fail_after(10):
        while not hasattr(fake, "hung_up"):
            await anyio.sleep(0.005)
    assert (await ask(model)).text == "Next."


@both_loops
async def test_an_error_in_on_chunk_ends_the_call(fake):
    fake.add(Answer("Half of it", cut="hang"))
    with pytest.raises(ZeroDivisionError):
        await engine.model(theirs("gemini", fake.root)).complete(
            Request(messages=[user()]), lambda chunk: 1 / 0
        )


@every_cloud
async def test_silence_is_a_timeout(fake, cloud):
    fake.add(Answer("Half of it", cut="hang"))
    failed = await failure(engine.model(theirs(cloud, fake.root), timeout=0.1), stream=True)
    assert (failed.kind, failed.code) == ("transient", "timeout")


WAIT = {"retry-after": "7"}
RETRY_INFO = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "7s"}]
ERRORS = [
    ("bedrock", 429, "ThrottlingException", "Too many tokens, please wait.", {"headers": WAIT}, "http_429"),
    ("bedrock", 503, "ServiceUnavailableException", "Bedrock is unable to process it.", {}, "http_503"),
    ("bedrock", 400, "ValidationException", "Input is too long for requested model.", {}, "context_overflow"),
    ("bedrock", 400, "ServiceQuotaExceededException", "You exceeded the quota.", {}, "no_quota"),
    ("bedrock", 403, "AccessDeniedException", "You don't have access to the model.", {}, "http_403"),
    (
        "gemini",
        429,
        "RESOURCE_EXHAUSTED",
        "Resource has been exhausted.",
        {"details": RETRY_INFO},
        "http_429",
    ),
    ("gemini", 503, "UNAVAILABLE", "The model is overloaded.", {}, "http_503"),
    (
        "gemini",
        400,
        "INVALID_ARGUMENT",
        "The input token count (9) exceeds the maximum.",
        {},
        "context_overflow",
    ),
    ("gemini", 400, "INVALID_ARGUMENT", f"API key {KEY} not valid.", {}, "http_400"),
    ("azure", 429, "429", "Requests have exceeded the rate limit.", {"headers": WAIT}, "http_429"),
    ("azure", 500, "server_error", "The server had an error.", {}, "http_500"),
    ("azure", 400, "context_length_exceeded", "Reduce the length of the messages.", {}, "context_overflow"),
    ("azure", 429, "insufficient_quota", "You exceeded your current quota.", {}, "no_quota"),
    ("azure", 401, "401", f"Access denied for the key {KEY}.", {}, "http_401"),
]


@pytest.mark.parametrize(("cloud", "status", "name", "text", "more", "code"), ERRORS)
async def test_an_error_has_its_kind_and_code_and_is_not_retried(
    fake, cloud, model, status, name, text, more, code
):
    fake.default = error(cloud, status, name, text, **more)
    for count, stream in enumerate((False, True), 1):
        failed = await failure(model, stream=stream)
        kind = "transient" if code in ("http_429", "http_500", "http_503") else "permanent"
        assert (failed.kind, failed.code, failed.retry_after) == (kind, code, 7 if more else None)
        assert failed.message.startswith(f"{model.name}: HTTP {status}: {text.replace(KEY, '[hidden]')}")
        assert len(fake.requests) == count and failed.__context__ is None


@every_cloud
@both_loops
async def test_a_dropped_or_refused_connection_is_transient_and_is_not_retried(fake, cloud, model):
    fake.default = Drop()
    assert (await failure(model)).kind == "transient" and len(fake.requests) == 1
    failed = await failure(engine.model(theirs(cloud, f"http://127.0.0.1:{free_port()}")))
    assert (failed.kind, failed.code) == ("transient", "no_connection")


@pytest.mark.parametrize(
    ("name", "code"), [("throttlingException", "http_429"), ("modelStreamErrorException", "http_424")]
)
async def test_an_exception_inside_bedrocks_stream_is_transient(fake, name, code):
    events = frame("messageStart", {"role": "assistant"}) + frame(
        name, {"message": "Try later."}, "exception"
    )
    fake.add(Raw(events, content_type="application/vnd.amazon.eventstream"))
    failed = await failure(engine.model(theirs("bedrock", fake.root)), stream=True)
    assert (failed.kind, failed.code) == ("transient", code) and "Try later." in failed.message


async def test_the_users_own_clients_still_retry(fake):
    config = Config(retries={"total_max_attempts": 2})
    client = aws().client("bedrock-runtime", endpoint_url=fake.root, config=config)
    bedrock = BedrockConverseModel(NAMES["bedrock"], provider=BedrockProvider(bedrock_client=client))
    fake.default = error("bedrock", 503, "ServiceUnavailableException", "Busy.")
    await failure(engine.model(WrapperModel(bedrock)))
    assert len(fake.requests) == 1
    with pytest.raises(ClientError):
        client.converse(modelId="m", messages=[])
    assert len(fake.requests) == 3

    azure = theirs("azure", fake.root, settings={"max_retries": 5})
    await failure(engine.model(azure))
    assert (len(fake.requests), azure.client.max_retries, azure.settings) == (4, 2, {"max_retries": 5})


@every_cloud
@whole_and_streamed
async def test_a_reply_that_stopped_early_says_why(fake, model, stream):
    for finish in ("length", "refusal"):
        fake.add(Answer("So far", finish=finish))
        reply = await model.complete(Request(messages=[user()]), [].append if stream else None)
        assert reply.finish == finish


@pytest.mark.parametrize(
    ("cloud", "reason", "code"),
    [
        ("bedrock", "malformed_tool_use", "bad_output"),
        ("bedrock", "model_context_window_exceeded", "context_overflow"),
        ("gemini", "MALFORMED_FUNCTION_CALL", "bad_output"),
        ("gemini", "OTHER", "provider_error"),
    ],
)
async def test_a_reply_that_ended_badly_is_a_failure(fake, model, reason, code):
    fake.add(Answer("So far", finish=reason))
    assert (await failure(model)).code == code


@pytest.mark.parametrize("cloud", ["bedrock", "gemini"])
@whole_and_streamed
async def test_signed_reasoning_goes_back_only_to_the_model_that_wrote_it(fake, cloud, model, stream):
    fake.default = Answer(calls=[("get_weather", {"city": "Oslo"})], thinking="Let me ponder.")
    reply = await ask(model, tools=[WEATHER], stream=stream)
    assert reply.reasoning == "Let me ponder." and "Oslo" not in json.dumps(reply.message.provider_data)
    await ask(model, user(), *results(reply), tools=[WEATHER])
    assert SIGNATURE in last_sent(fake)

    fake.default = "Sunny."
    sibling = theirs(cloud, fake.root, NAMES[cloud].replace("sonnet", "opus").replace("flash", "pro"))
    for other in (sibling, theirs("azure", fake.root)):
        await ask(engine.model(other), user(), *results(reply), tools=[WEATHER])
        assert SIGNATURE not in last_sent(fake) and "ponder" not in last_sent(fake)


@every_cloud
async def test_an_output_schema_is_enforced_where_it_can_be_and_else_is_in_the_prompt(fake, cloud, model):
    fake.default = '```json\n{"name": "Oslo"}\n```'
    field = {"bedrock": "outputConfig", "gemini": "responseJsonSchema", "azure": "response_format"}[cloud]
    reply = await ask(model, output=Schema(name="City", json_schema=City.model_json_schema()))
    assert reply.text == '{"name": "Oslo"}' and field in last_sent(fake)
    await ask(model, output=Schema(name="Any", json_schema={"type": "object", "title": "An open object"}))
    assert field not in last_sent(fake) and "An open object" in last_sent(fake)


@pytest.mark.parametrize(
    ("cloud", "place", "expected"),
    [
        ("bedrock", "inferenceConfig", {"maxTokens": 50, "stopSequences": ["END"]}),
        ("gemini", "generationConfig", {"maxOutputTokens": 50, "stopSequences": ["END"]}),
        ("azure", None, {"max_completion_tokens": 50, "stop": ["END"], "reasoning_effort": "low"}),
    ],
)
async def test_settings_and_headers_are_sent(fake, cloud, place, expected):
    fake.add("Hi")
    defaults = {"max_tokens": 9, "stop": "END", "tool_choice": "required"}
    own = theirs(cloud, fake.root, settings={"extra_headers": {"x-app": "c"}})
    model = engine.model(own, settings=defaults, headers={"x-team": "a"})
    await ask(model, settings={"max_tokens": 50, "reasoning_effort": "low"}, headers={"x-user": "b"})
    (seen,) = fake.requests
    assert expected.items() <= seen.body.get(place, seen.body).items() and "low" in last_sent(fake).lower()
    assert [seen.headers[name] for name in ("x-team", "x-user", "x-app")] == ["a", "b", "c"]


@every_cloud
async def test_pictures_and_documents_are_sent_in_queries_and_results(fake, cloud, model):
    fake.default = "Seen."
    files = {
        "images": [Image(url=f"data:image/png;base64,{base64.b64encode(PNG).decode()}")],
        "documents": [Document.from_bytes("Grüße".encode("utf-16")), *([] if cloud == "azure" else [PDF])],
    }
    for messages in ([user(**files)], [user(), calling("a"), result("a", **files)]):
        await ask(model, *messages, tools=[WEATHER])
        sent = last_sent(fake).replace("-", "+").replace("_", "/")  # Google's base64 is the one for URLs
        assert base64.b64encode(PNG).decode() in sent and "Grüße" in sent
        assert (base64.b64encode(PDF.data).decode() in sent) == (cloud != "azure")


async def test_a_pdf_for_a_model_that_takes_none_is_refused_before_sending(fake):
    failed = await failure(engine.model(theirs("azure", fake.root)), user(documents=[PDF]))
    assert (failed.kind, failed.code, fake.requests) == ("permanent", "unsupported_document", [])


@every_cloud
def test_one_model_serves_one_loop_after_another(fake, model):
    fake.default = "Hi"
    for backend in ("asyncio", "asyncio", "trio", "asyncio", "trio"):
        assert anyio.run(ask, model, backend=backend).text == "Hi"
    assert len(fake.requests) == 5


def test_an_assistant_calls_a_tool_and_falls_back_from_one_cloud_to_another(fake):
    def get_weather(city: str) -> str:
        return f"sunny in {city}"

    denied = error("bedrock", 403, "AccessDeniedException", "No access.")
    fake.add(Answer(calls=[("get_weather", {"city": "Oslo"})], thinking="Hm."), denied, '{"name": "Oslo"}')
    first, second = theirs("bedrock", fake.root), theirs("gemini", fake.root)
    with Agent(assistant(first, fallback=second, tools=[get_weather], output=City)) as agent:
        outcome = agent.run(engine.UserQueryReceived(content="Where is it sunny?"))
    assert outcome.log.last(engine.FinalResponseReady).output == City(name="Oslo")
    assert [sent.model for sent in outcome.log.all(engine.LLMResponseReceived)] == [
        f"bedrock:{NAMES['bedrock']}",
        f"google:{NAMES['gemini']}",
    ]
    assert "sunny in Oslo" in last_sent(fake)


class Asked(Event):
    text: str = ""


def asking(model):
    async def work(run, event: Asked) -> Asked:
        return Asked(text=(await run.ask(model, "Hello", stream=True)).text)

    first = state(work)
    return Machine("asking", first.on(Asked).to(Final("done")), initial=first)


def test_run_ask_takes_models_that_give_no_finish_reason_or_do_not_stream():
    plain = FunctionModel(lambda messages, info: ModelResponse([TextPart("Hi")]))
    for model in (plain, CannedModel(custom_output_text="Hi")):
        with Agent(asking(model)) as agent:
            assert agent.run(Asked()).log.last(Asked).text == "Hi"


@pytest.mark.parametrize("build", [asking, assistant, lambda model: asking(engine.model(model))])
def test_diff_sees_a_change_of_model_or_of_its_settings(build):
    def described(*args, **options):
        return with_settings(build(theirs("gemini", "http://127.0.0.1:9", *args, **options))._table)

    assert described() == described()
    assert described() != described("gemini-3.5-pro")
    assert described() != described(settings={"temperature": 0.5})
    assert KEY not in json.dumps(described())


def test_what_cannot_be_adapted_is_refused_with_the_fix():
    with pytest.raises(StatewardError, match="fallback="):
        engine.model(FallbackModel(CannedModel(), CannedModel()))
    with pytest.raises(StatewardError, match=r"api_key=.*its provider"):
        engine.model(CannedModel(), api_key="x")


@every_cloud
async def test_no_blank_text_is_sent(fake, model):
    fake.add("Hi")
    await ask(model, *BLANKS, tools=[WEATHER])
    assert blanks_in(fake.requests[-1].body) == []


async def test_blank_text_between_reasoning_and_a_call_is_left_out(fake):
    fake.add(Answer("\n\n", [("get_weather", {"city": "Oslo"})], thinking="Hm."), "Sunny")
    model = engine.model(theirs("bedrock", fake.root))
    await ask(model, user(), *results(await ask(model, tools=[WEATHER])), tools=[WEATHER])
    assert blanks_in(fake.requests[-1].body) == [] and SIGNATURE in last_sent(fake)


@pytest.mark.parametrize(
    ("cloud", "name", "legal"),
    [("azure", "mistral-large", "[A-Za-z0-9]{9}"), ("bedrock", None, r"[\w-]{1,64}")],
)
async def test_another_providers_call_ids_are_replaced(fake, cloud, name, legal):
    fake.add("Hi")
    ids = ("toolu_01A09q90qw90lq917835lq9", "functions.get_weather:0", "x" * 100)
    model = engine.model(theirs(cloud, fake.root, name))
    await ask(model, user(), calling(*ids), *map(result, ids), tools=[WEATHER])
    written = re.findall(r'"(?:id|tool_call_id|toolUseId)": "(.*?)"', last_sent(fake))
    assert all(re.fullmatch(legal, id) for id in written)
    assert written[:3] == written[3:] and len(set(written)) == 3


def groq(fake):
    return GroqModel("llama-3.3-70b-versatile", provider=GroqProvider(api_key=KEY, base_url=fake.root))


GROQ_CHUNK = {"id": "1", "created": 1, "model": "m", "choices": [{"index": 0, "delta": {"content": "Hm"}}]}


@pytest.mark.parametrize("written", ["", "<function=look{}>", '{"name": "look", "arguments": {}}'])
@pytest.mark.parametrize("how", ["whole", "before the stream", "in the stream"])
def test_a_call_that_groq_could_not_parse_is_told_to_the_model(fake, how, written):
    fault = {"message": "No.", "type": "invalid_request_error", "code": "tool_use_failed"}
    body = {"error": {**fault, "failed_generation": written}}
    streamed = Raw(sse(GROQ_CHUNK, body), content_type="text/event-stream")
    fake.default = streamed if how == "in the stream" else Raw(json.dumps(body), 400)
    machine = assistant(groq(fake), stream=how != "whole", retry=engine.Retry(wait=0), chat=False)
    event = Agent(machine).run(engine.UserQueryReceived(content="Hi")).event
    assert (event.kind, event.code) == ("invalid", "bad_output")
    assert fake.requests[1].body["messages"] != fake.requests[0].body["messages"]


async def test_a_stream_of_groqs_that_only_stops_is_cut_off(fake):
    fake.add(Raw(sse(GROQ_CHUNK), content_type="text/event-stream"))
    assert (await failure(engine.model(groq(fake)), stream=True)).code == "cut_off"


def test_the_providers_and_extras_that_errors_suggest_exist():
    names = {name for row in TABLE if "pydantic_ai_extra" in row.facts for name in row.provider.split("|")}
    assert {"bedrock", "groq"} <= names
    for name in names:
        profile = profile_of(name)
        assert profile.pydantic_ai_extra in metadata("pydantic-ai-slim").get_all("Provides-Extra")
        with contextlib.suppress(ImportError):  # it knows the name, and its SDK is not installed
            infer_provider_class(profile.pydantic_ai_name or name)


def test_pydantic_ais_tools_are_refused_with_the_fix():
    def look(item: str) -> int:
        return 1

    toolset = pydantic_ai.FunctionToolset([look])
    for given in ([pydantic_ai.Tool(look)], [toolset], toolset):
        with pytest.raises(TypeError, match=r"is pydantic-ai's.*\.function"):
            assistant(CannedModel(), tools=given)
    with pytest.raises(TypeError, match="dict is not a function"):
        assistant(CannedModel(), tools=[{"name": "look"}])
    assistant(CannedModel(), tools=[each.function for each in toolset.tools.values()])
