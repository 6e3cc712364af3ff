import time
import traceback
from email.utils import formatdate

import anyio
import httpx
import pytest

from stateward.engine import Failure, Request
from stateward.engine.models.statuses import kind_of_status, retry_after
from tests.engine.models.cases import (
    ask,
    both_loops,
    every_protocol,
    failure,
    serving,
    sse,
    user,
    whole_and_streamed,
)
from tests.support.providers import Answer, Drop, Error, FakeProvider, Raw

pytestmark = pytest.mark.anyio
KEY = "sk-test-" + "0123456789" * 3


@every_protocol
@whole_and_streamed
async def test_a_status_gives_its_kind_and_is_never_retried(fake, protocol, stream):
    kinds = dict.fromkeys((408, 409, 429, 500, 502, 503, 529), "transient")
    kinds |= dict.fromkeys((400, 401, 403, 404, 422), "permanent")
    for status, kind in kinds.items():
        fake.add(Error(status, "Not now.", headers={"Retry-After": "2.5"}))
        error = await failure(fake.model(protocol), stream=stream)
        assert (error.kind, error.code, error.retry_after) == (kind, f"http_{status}", 2.5)
        assert error.message.startswith(f"{protocol}:fake: HTTP {status}: Not now.")
    assert len(fake.requests) == len(kinds)


async def test_the_servers_advice_on_retrying_overrides_the_status(fake):
    fake.add(Error(400, headers={"X-Should-Retry": "true"}), Error(503, headers={"X-Should-Retry": "false"}))
    assert [(await failure(fake.model())).kind for _ in range(2)] == ["transient", "permanent"]
    assert (kind_of_status(503), kind_of_status(404, {"X-Should-Retry": "maybe"})) == (
        "transient",
        "permanent",
    )


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({}, None),
        ({"retry-after-ms": "250", "Retry-After": "9"}, 0.25),
        ({"retry-after-ms": "soon", "Retry-After": "9"}, 9),
        *(
            ({"Retry-After": text}, None)
            for text in ("0", "-1", "nan", "inf", "later", formatdate(0, usegmt=True))
        ),
    ],
)
def test_a_wait_hint_is_taken_in_order_and_only_if_usable(headers, seconds):
    assert retry_after(headers) == seconds


@pytest.mark.parametrize("usegmt", [True, False])
def test_a_wait_hint_may_be_a_date(usegmt):
    assert 50 < retry_after({"Retry-After": formatdate(time.time() + 60, usegmt=usegmt)}) <= 60


@pytest.mark.parametrize(
    ("status", "error", "kind", "code"),
    [
        (429, {"type": "insufficient_quota", "message": "Pay."}, "permanent", "no_quota"),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, "permanent", "no_quota"),
        (402, {"code": 402, "message": "No credit"}, "permanent", "no_quota"),
        (429, {"message": "Your input token count per minute is too high"}, "transient", "http_429"),
        (400, {"code": 400, "type": "exceed_context_size_error"}, "permanent", "context_overflow"),
        (400, {"message": "prompt is too long: 9 tokens > 8 maximum"}, "permanent", "context_overflow"),
        (400, {"code": "context_length_exceeded"}, "permanent", "context_overflow"),
        (413, {"message": "Too big"}, "permanent", "context_overflow"),
        (400, {"message": "This model's maximum context length is 8"}, "permanent", "context_overflow"),
        (400, {"message": "The input token count (9) exceeds the maximum"}, "permanent", "context_overflow"),
        (400, {"message": "Bad call", "failed_generation": "prompt is too long"}, "permanent", "http_400"),
        (
            500,
            {"code": 500, "message": "Failed to parse tool call arguments as JSON"},
            "permanent",
            "http_500",
        ),
        (503, {"code": 503, "message": "Loading model"}, "transient", "http_503"),
        (200, {"message": "Your input exceeds the context window"}, "permanent", "context_overflow"),
        (200, {"code": 502, "message": "The model is down"}, "transient", "http_502"),
        (200, {"type": "overloaded_error"}, "transient", "provider_error"),
        (200, {"type": "invalid_request_error"}, "permanent", "http_400"),
        (200, "it broke", "transient", "provider_error"),
    ],
)
@every_protocol
async def test_an_errors_body_refines_its_kind(protocol, status, error, kind, code):
    bodies = [{"error": error}, [{"error": error}], *([sse({"error": error})] if status == 200 else [])]
    for body in bodies:
        found = await failure(serving(f"{protocol}:m", body, status=status))
        assert (found.kind, found.code) == (kind, code)


async def test_a_page_from_a_gateway_is_quoted_briefly_and_a_redirect_is_not_followed(fake):
    fake.add(Raw("<h1>Bad\n gateway</h1>" + "x" * 9000, 502, "text/html"))
    fake.add(Raw("", 308, headers={"location": fake.url + "/chat/completions"}))
    error = await failure(fake.model())
    assert (error.kind, "<h1>Bad gateway" in error.message, len(error.message) < 1100) == (
        "transient",
        True,
        True,
    )
    error = await failure(fake.model())
    assert (error.kind, "correct the base URL" in error.message) == ("permanent", True)


@every_protocol
@both_loops
@whole_and_streamed
async def test_a_reply_that_is_cut_off_is_transient_however_it_ends(fake, protocol, stream):
    model = fake.model(protocol)
    for cut in ("close", "reset", "end", "error"):
        fake.add(Answer("Half of it", [("get_weather", {})], cut=cut), "All of it")
        error = await failure(model, stream=stream)
        assert error.kind == "transient"
        assert error.code == "cut_off" or cut == "error" or (cut, stream) == ("end", False)
        assert (await ask(model, stream=stream)).text == "All of it"
    fake.add(Drop())
    assert (await failure(model, stream=stream)).code == "cut_off"
    assert len(fake.requests) == 9


@every_protocol
@pytest.mark.slow
async def test_a_stream_cut_at_any_byte_is_whole_or_a_failure(fake, protocol):
    recorded = []

    async def keep(response):
        recorded.append(await response.aread())

    fake.add(Answer("Né", [("f", {"a": 1})]))
    async with httpx.AsyncClient(trust_env=False, event_hooks={"response": [keep]}) as client:
        whole = await ask(fake.model(protocol, client=client), stream=True)
    outcomes = []
    model = serving(f"{protocol}:fake", "", split=lambda _: [recorded[0][: len(outcomes)]])
    for _ in range(len(recorded[0]) + 1):
        try:
            outcomes.append((await ask(model, stream=True)).message == whole.message)
        except Failure as error:
            outcomes.append((error.kind, error.code))
    assert set(outcomes) == {True, ("transient", "cut_off")}


@every_protocol
@pytest.mark.parametrize(
    "body",
    [
        "",
        "<html>Welcome</html>",
        "{}",
        "[]",
        "null",
        '{"choices": 3, "content": [3], "output": [3]}',
        "[" * 5000,
    ],
    ids=lambda body: body[:12],
)
async def test_a_200_that_is_no_reply_is_a_failure_that_shows_it(protocol, body):
    error = await failure(serving(f"{protocol}:m", body, content_type="application/json"))
    assert (error.kind, error.code) == ("transient", "bad_reply")
    assert body[:20] in error.message


@both_loops
async def test_no_connection_is_transient_and_names_the_url():
    with FakeProvider() as gone:
        model = gone.model()
    error = await failure(model)
    assert (error.kind, error.code) == ("transient", "no_connection")
    assert f"{gone.url}/chat/completions" in error.message


@both_loops
async def test_a_silent_server_times_out(fake):
    fake.add(Answer("Half", cut="hang"))
    error = await failure(fake.model(timeout=0.1), stream=True)
    assert (error.kind, error.code) == ("transient", "timeout")


@both_loops
async def test_chunks_arrive_as_they_are_sent_and_a_cancelled_call_leaves_the_model_usable(fake):
    fake.add(Answer("Half", cut="hang"), "Whole")
    with anyio.CancelScope() as scope:
        await fake.model().complete(Request(messages=[user()]), lambda chunk: scope.cancel())
    assert scope.cancelled_caught
    assert (await ask(fake.model())).text == "Whole"


@both_loops
async def test_an_exception_in_the_callers_callback_is_the_callers_own(fake):
    fake.add(Answer("Half", cut="hang"))
    with pytest.raises(KeyError):
        await fake.model().complete(Request(messages=[user()]), lambda chunk: {}[chunk.text])


@every_protocol
async def test_a_key_is_in_no_message_repr_or_traceback(protocol):
    with FakeProvider(api_key="another") as fake:
        quoted = [await failure(fake.model(protocol, api_key=KEY))]
        quoted.append(
            await failure(fake.model(protocol, api_key=""), headers={"Authorization": f"Bearer {KEY}"})
        )
        assert all("provided: [hidden]" in error.message for error in quoted)
        broken = await failure(fake.model(protocol, api_key=f"{KEY}\n{KEY}"))
    unreachable = await failure(model := fake.model(protocol, api_key=KEY, base_url=f"{fake.url}?key={KEY}"))
    long = await failure(serving(f"{protocol}:m", "x" * 985 + KEY, status=401, api_key=KEY))
    assert KEY not in repr(model)
    for error in (*quoted, broken, unreachable, long):
        frames = traceback.TracebackException.from_exception(error, capture_locals=True).stack
        ours = [frame.locals for frame in frames if "tests" not in frame.filename]
        assert ours
        assert KEY[:12] not in repr(ours) + repr(error)
        assert error.__context__ is None


@both_loops
@pytest.mark.parametrize(("end", "cut"), [([], "close"), (["[DONE]"], "close"), (["[DONE]"], "hang")])
async def test_a_finished_reply_stands_whatever_then_happens_to_the_connection(fake, end, cut):
    last = {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}
    fake.add(Raw(sse(last, *end), content_type="text/event-stream", cut=cut), "Again")
    model = fake.model(headers={"connection": "keep-alive"})
    reply = await ask(model, stream=True)
    assert (reply.text, reply.usage.output_tokens, (await ask(model)).text) == ("Hi", None, "Again")
