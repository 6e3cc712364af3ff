"""The errors of real HTTP clients and SDKs, provoked against loopback servers."""

import asyncio
import functools
import json
import urllib.request
import xmlrpc.client

import pytest

from stateward.engine import Agent, Retry, UserQueryReceived, recover
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.support import http_clients as clients
from tests.support.faulty import (
    failure_from,
    http,
    never_accepting,
    refusing,
    reset,
    serving,
    silence,
    status,
)
from tests.support.http_clients import Request
from tests.support.kit import Ok, single
from tests.support.loopback import private_tls

GENERAL = ["requests", "urllib3", "urllib", "aiohttp", "httpx", "httpx2"]
SDKS = ["openai", "anthropic", "boto3"]
ALL = [*GENERAL, *SDKS, "http_client"]
HALF = b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n{"
SHORT = 0.05


def outcome(client, server, url="http://127.0.0.1:{}", **options):
    """The kind and the code of a request's failure. `client` is a name or a function."""
    send = getattr(clients, f"with_{client}") if isinstance(client, str) else client
    with server as port:
        failure = failure_from(functools.partial(send, Request(url.format(port), **options)))
    outcome.failure = failure
    return failure.kind, failure.code


@pytest.mark.slow
@pytest.mark.parametrize("client", ALL)
def test_a_request_that_was_never_sent_is_transient(client):
    not_sent = ("transient", "no_connection")
    assert outcome(client, refusing()) == not_sent
    assert outcome(client, never_accepting(), connect=SHORT) == not_sent
    assert outcome(client, refusing(), "http://nowhere.invalid:{}") == not_sent


@pytest.mark.parametrize("client", ALL)
def test_a_failed_handshake_sent_nothing_and_a_bad_certificate_will_stay_bad(client):
    secure = "https://127.0.0.1:{}"
    assert outcome(client, serving(reset), secure) == ("transient", "no_connection")
    assert outcome(client, serving(silence, tls=private_tls()[1]), secure) == ("permanent", "certificate")


@pytest.mark.parametrize("client", ALL)
def test_a_write_whose_reply_is_lost_late_or_broken_is_unknown(client):
    for step in (http(), http(then=reset), http(HALF), http(b"nonsense\r\n\r\n")):
        assert outcome(client, serving(step)) == ("unknown", "cut_off")
    for step in (http(then=silence), http(HALF, then=silence)):
        assert outcome(client, serving(step), read=SHORT) == ("unknown", "timeout")


@pytest.mark.parametrize("client", [*GENERAL, "http_client"])
def test_a_read_whose_reply_is_lost_is_transient(client):
    assert outcome(client, serving(http()), method="GET") == ("transient", "cut_off")
    assert outcome(client, serving(http(then=silence)), method="GET", read=SHORT) == ("transient", "timeout")


@pytest.mark.parametrize("client", GENERAL + SDKS)
def test_a_status_decides_the_kind_and_retry_after_is_kept(client):
    for code, kind in {404: "permanent", 409: "permanent", 503: "transient", 429: "transient"}.items():
        assert outcome(client, serving(status(code, retry_after=7))) == (kind, f"http_{code}")
    assert outcome.failure.retry_after == (None if client == "urllib3" else 7)  # its error holds no headers


@pytest.mark.parametrize("client", [*GENERAL, "openai"])
def test_a_write_that_was_answered_with_a_redirect_may_have_taken_effect(client):
    done = status(303, location="/receipt")
    assert outcome(client, serving(done, then_refuse=True))[0] == "unknown"
    for step in (status(503), status(404), http(), http(HALF)):
        assert outcome(client, serving(done, step))[0] == "unknown"


@pytest.mark.parametrize("client", ["requests", "aiohttp", "httpx"])
def test_a_redirect_that_did_nothing_changes_nothing(client):
    assert outcome(client, serving(status(307, location="/b"), status(503)))[0] == "transient"
    assert outcome(client, serving(status(302, location="/b"), http(HALF)), method="GET")[0] == "transient"


def create_a_batch(request):
    with clients.sdk("OpenAI", request) as client:
        client._calculate_retry_timeout = lambda *args, **kwargs: 0
        client.batches.create(completion_window="24h", endpoint="/v1/embeddings", input_file_id="f")


@pytest.mark.parametrize("client", ["requests", "urllib3", "boto3", create_a_batch])
def test_a_librarys_own_retry_does_not_hide_a_lost_reply(client):
    assert outcome(client, serving(http(), then_refuse=True), retries=1)[0] == "unknown"
    for code in (502, 409):
        assert outcome(client, serving(http(), status(code)), retries=1)[0] == "unknown"


@pytest.mark.parametrize("client", ["requests", "urllib3"])
def test_retries_that_are_known_to_have_done_nothing_leave_it_transient(client):
    assert outcome(client, refusing(), retries=1) == ("transient", "no_connection")
    assert outcome(client, serving(status(503)), retries=1) == ("transient", "http_503")


@pytest.mark.parametrize("client", ["requests", "urllib3"])
def test_a_librarys_own_retry_does_not_hide_a_reply_that_a_gateway_lost(client):
    assert outcome(client, serving(status(502), status(503)), retries=1)[0] == "unknown"


def get_an_item(request):
    clients.aws("dynamodb", request).get_item(TableName="orders", Key={})


@pytest.mark.parametrize("client", ["openai", "anthropic", get_an_item])
def test_an_sdks_own_retries_leave_a_harmless_request_transient(client):
    assert outcome(client, serving(status(503, retry_after_ms=1)), retries=1) == ("transient", "http_503")


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("ThrottlingException", "transient"),
        ("ProvisionedThroughputExceededException", "transient"),
        ("TransactionConflictException", "transient"),
        ("TransactionInProgressException", "unknown"),
        ("ConditionalCheckFailedException", "permanent"),
    ],
)
def test_aws_says_what_a_400_means_in_its_code(code, kind):
    assert outcome("boto3", serving(status(400, json.dumps({"__type": code}))))[0] == kind


def test_a_spent_quota_is_not_a_rate_limit():
    spent = status(429, json.dumps({"error": {"code": "insufficient_quota"}}))
    assert outcome("openai", serving(spent)) == ("permanent", "no_quota")


def test_an_error_in_the_middle_of_a_stream_is_unknown():
    def stream(request):
        with clients.sdk("Anthropic", request) as client:
            list(client.messages.create(model="m", max_tokens=1, messages=[], stream=True))

    body = 'event: error\ndata: {"type": "error", "error": {"type": "overloaded_error"}}\n\n'
    assert outcome(stream, serving(status(200, body, content_type="text/event-stream")))[0] == "unknown"


def test_aiohttps_total_timeout_goes_by_how_far_the_request_got():
    within = lambda seconds: functools.partial(clients.with_aiohttp, total=seconds)  # noqa: E731
    assert outcome(within(SHORT), never_accepting()) == ("transient", "no_connection")
    assert outcome(within(0.5), serving(http(then=silence))) == ("unknown", "timeout")


def test_the_programs_own_deadline_is_unknown_wherever_it_struck():
    async def hurried(request):
        await asyncio.wait_for(clients.with_aiohttp(request), SHORT)

    assert outcome(hurried, never_accepting()) == ("unknown", "timeout")


def test_a_post_whose_reply_is_late_is_verified_and_not_sent_again():
    posts = []

    def take(connection):
        posts.append(1)
        silence(connection)

    with serving(http(then=take)) as port:

        async def work(run, event):
            await clients.with_aiohttp(Request(f"http://127.0.0.1:{port}", read=0.2))

        machine = single(work, lambda s: recover(s, retry=Retry(), verify=lambda run, failure: Ok()))
        assert (Agent(machine, loop="asyncio").run().path, posts) == (["work", "work.verify", "done"], [1])


def test_a_tools_404_is_told_to_the_model_and_the_chat_goes_on():
    with serving(status(404)) as port:

        def find() -> None:
            clients.with_requests(Request(f"http://127.0.0.1:{port}"))

        model = ScriptedModel(tool_call(find), "There is none.")
        answer = Agent(assistant(model, tools=[find])).run(UserQueryReceived(content="Find it.")).event
    assert answer.content == "There is none."
    assert model.requests[1].messages[-1].content.startswith("Error: 404")


def page(code=200, body=b"<html>", media=b"application/json"):
    head = b"HTTP/1.1 %d X\r\nConnection: close\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n"
    return http(head % (code, media, len(body)) + body)


async def read_json(client, url):
    library = pytest.importorskip(client)
    if client == "aiohttp":
        async with library.ClientSession() as session, session.post(url) as reply:
            await reply.json()
    elif client == "urllib":
        with urllib.request.urlopen(url, b"{}") as reply:
            json.load(reply)
    elif client in SDKS:
        getattr(clients, f"with_{client}")(Request(url))
    else:
        library.request("POST", url).json()


def failure_of_reading(client, step):
    """The activity reads the reply itself, since a tool's JSON error is bad data wherever it comes from."""

    async def work(run, event):
        await read_json(client, f"http://127.0.0.1:{port}")

    with serving(step) as port, Agent(single(work), loop="asyncio") as agent:
        failure = agent.run().event
    return failure.kind, failure.code


@pytest.mark.parametrize(
    "client", ["requests", "urllib3", "urllib", "aiohttp", "httpx", "openai", "anthropic"]
)
def test_a_reply_that_is_not_json_is_bad_data_unless_its_status_says_more(client):
    assert failure_of_reading(client, page()) == ("unknown", "bad_data")
    assert failure_of_reading(client, page(body=b"<p>caf\xe9</p>")) == ("unknown", "bad_data")
    assert failure_of_reading(client, page(503)) == ("transient", "http_503")


def test_aiohttps_refusal_of_a_content_type_is_bad_data():
    assert failure_of_reading("aiohttp", page(media=b"text/html")) == ("unknown", "bad_data")


def test_xmlrpc_goes_by_its_status_unless_it_sent_the_request_twice():
    def pay(request):
        with xmlrpc.client.ServerProxy(request.url) as server:
            server.pay()

    assert outcome(pay, serving(status(503))) == ("transient", "http_503")
    assert outcome(pay, serving(status(404))) == ("permanent", "http_404")
    assert outcome(pay, serving(http(), status(503))) == ("unknown", "http_503")
