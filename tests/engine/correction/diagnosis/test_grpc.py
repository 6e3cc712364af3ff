"""The errors of real gRPC channels."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.faulty import failure_from, never_accepting, refusing
from tests.support.relay import Relay

DIRECT = [("grpc.enable_http_proxy", 0)]


@pytest.fixture(scope="module")
def port():
    import grpc

    def answer(request, context):
        if request == b"late":
            ended = threading.Event()
            context.add_callback(ended.set)
            ended.wait(5)
        elif request.isupper():
            context.set_trailing_metadata([("grpc-retry-pushback-ms", "1500")])
            context.abort(grpc.StatusCode[request.decode()], "not today")
        return b"x" * 100

    def stream(request, context):
        yield b"first"
        raise RuntimeError("it broke")

    methods = {
        "Pay": grpc.unary_unary_rpc_method_handler(answer),
        "List": grpc.unary_stream_rpc_method_handler(stream),
    }
    with ThreadPoolExecutor(2) as threads:
        server = grpc.server(threads, [grpc.method_handlers_generic_handler("Bank", methods)])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        yield port
        server.stop(0).wait()


@pytest.fixture(params=["blocking", "aio"])
def outcome(request):
    import grpc

    def attempt(port, message=b"pay", timeout=20, options=(), target="ipv4:127.0.0.1:{}"):
        where = target.format(port), [*DIRECT, *options]

        def blocking():
            with grpc.insecure_channel(*where) as channel:
                channel.unary_unary("/Bank/Pay")(message, timeout=timeout)

        async def aio():
            async with grpc.aio.insecure_channel(*where) as channel:
                await channel.unary_unary("/Bank/Pay")(message, timeout=timeout)

        attempt.failure = failure_from(aio if request.param == "aio" else blocking)
        return attempt.failure.kind, attempt.failure.code

    return attempt


def test_a_call_that_found_no_server_is_transient(outcome):
    not_sent = ("transient", "no_connection")
    with refusing() as port:
        assert outcome(port) == not_sent
        # The name server is our own closed port, and a label this long cannot be put in a query at all.
        assert outcome(port, target="dns://127.0.0.1:{}/" + "x" * 70 + ".invalid") == not_sent
    with never_accepting() as port:
        hurry = [("grpc.min_reconnect_backoff_ms", 100), ("grpc.initial_reconnect_backoff_ms", 100)]
        assert outcome(port, options=hurry) == not_sent


def test_a_call_whose_reply_is_lost_late_or_too_large_is_unknown(outcome, port):
    with Relay(port) as relay:
        relay.cut(b"pay up", "request lost")
        assert outcome(relay.port, b"pay up") == ("unknown", "cut_off")
    assert outcome(port, b"late", timeout=0.1) == ("unknown", "timeout")
    assert outcome(port, options=[("grpc.max_receive_message_length", 10)]) == ("unknown", "cut_off")


def test_a_status_decides_the_kind_and_pushback_is_kept(outcome, port):
    kinds = {
        "transient": ["UNAVAILABLE", "RESOURCE_EXHAUSTED", "ABORTED"],
        "permanent": ["NOT_FOUND", "INVALID_ARGUMENT", "ALREADY_EXISTS", "UNAUTHENTICATED"],
        "unknown": ["INTERNAL", "UNKNOWN", "DATA_LOSS"],
    }
    for kind, names in kinds.items():
        for name in names:
            assert outcome(port, name.encode()) == (kind, f"grpc_{name.lower()}")
            assert outcome.failure.retry_after == 1.5


def test_a_stream_that_breaks_is_unknown(port):
    import grpc

    with grpc.insecure_channel(f"ipv4:127.0.0.1:{port}", DIRECT) as channel:
        assert failure_from(lambda: list(channel.unary_stream("/Bank/List")(b""))).kind == "unknown"
