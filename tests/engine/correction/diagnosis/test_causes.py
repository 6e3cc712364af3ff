"""Errors that a program wraps, groups, handles or registers."""

import concurrent.futures
import socket
import subprocess

import anyio
import pytest

from stateward.engine import Agent, Failure
from stateward.engine.correction import register_error
from tests.support.faulty import failure_from, http, refusing, serving, silence, status
from tests.support.http_clients import Request, with_requests
from tests.support.kit import single


class BankError(Exception): ...


class Declined(BankError): ...


def post(server):
    with server as port:
        with_requests(Request(f"http://127.0.0.1:{port}"))


def raised(error):
    def throw():
        raise error

    return failure_from(throw)


@pytest.mark.parametrize("wrapper", [BankError, RuntimeError, ConnectionError, TimeoutError])
@pytest.mark.parametrize(
    ("step", "kind"),
    [(status(429, retry_after=7), "transient"), (status(404), "permanent"), (http(), "unknown")],
)
def test_a_wrapper_has_the_kind_of_its_cause_and_its_own_message(wrapper, step, kind):
    def pay():
        try:
            post(serving(step))
        except OSError as error:
            raise wrapper("could not pay") from error

    failure = failure_from(pay)
    assert (failure.kind, failure.message, failure.error) == (kind, "could not pay", wrapper.__name__)
    assert failure.retry_after == (7 if kind == "transient" else None)


def test_a_wrapped_call_keeps_its_key_and_is_not_made_transient_by_a_repeatable_activity():
    async def work(run, event):
        try:
            await run.call(lambda: post(serving(http())))
        except OSError as error:
            raise BankError("could not pay") from error

    outcome = Agent(single(work, repeatable=True)).run()
    assert (outcome.event.kind, outcome.event.key) == ("unknown", outcome.records[1].data["call"])


def test_a_bug_in_the_handling_of_a_connection_error_is_a_bug():
    def pay():
        try:
            post(refusing())
        except OSError as error:
            return error.reply

    assert failure_from(pay).kind == "bug"


@pytest.mark.parametrize(("first", "kind"), [(http(), "unknown"), (status(503), "transient")])
def test_a_second_try_that_is_refused_says_nothing_of_the_first(first, kind):
    def pay():
        try:
            post(serving(first))
        except OSError:
            post(refusing())

    assert failure_from(pay).kind == kind


@pytest.mark.anyio
async def test_an_error_that_the_caller_of_the_run_is_handling_plays_no_part():
    async def work(run, event):
        raise ConnectionRefusedError

    try:
        raise ConnectionResetError
    except OSError:
        assert (await Agent(single(work)).arun()).event.kind == "transient"


@pytest.mark.parametrize(
    ("steps", "kind", "wait"),
    [
        ([status(503, retry_after=1), status(429, retry_after=9)], "transient", 9),
        ([status(503), status(404)], "permanent", None),
        ([status(503), http()], "unknown", None),
    ],
)
def test_a_group_has_the_kind_of_its_gravest_member(steps, kind, wait):
    def caught(step):
        with pytest.raises(OSError) as raised:
            post(serving(step))
        return raised.value

    def pay():
        raise BankError from ExceptionGroup("all", [ExceptionGroup("one", [caught(step)]) for step in steps])

    failure = failure_from(pay)
    assert (failure.kind, failure.retry_after) == (kind, wait)


def test_a_timeout_of_any_other_origin_is_unknown():
    def bare_socket():
        with serving(silence) as port, socket.create_connection(("127.0.0.1", port), 0.01) as connection:
            connection.recv(1)

    failures = [
        failure_from(bare_socket),
        failure_from(lambda: concurrent.futures.Future().result(0)),
        raised(subprocess.TimeoutExpired("deploy", 1)),
        raised(type("BankTimeout", (Exception,), {})()),
    ]
    assert {(failure.kind, failure.code) for failure in failures} == {("unknown", "timeout")}


@pytest.mark.anyio
async def test_a_plain_connection_that_is_refused_is_transient_on_each_loop():
    async def work(run, event):
        with refusing() as port:
            await anyio.connect_tcp("127.0.0.1", port)

    assert (await Agent(single(work)).arun()).event.kind == "transient"


@pytest.mark.parametrize(
    ("carried", "kind"),
    [
        ({"status_code": 503}, "transient"),
        ({"http_status": 402}, "permanent"),
        ({"sqlstate": "40001"}, "transient"),
        ({"status": 1}, "bug"),
        ({"code": 503}, "bug"),
    ],
)
def test_an_unknown_librarys_error_is_judged_by_what_it_carries(carried, kind):
    assert raised(type("Error", (Exception,), carried)()).kind == kind


@pytest.fixture
def register():
    types = []
    yield lambda error_type, kind: (register_error(error_type, kind), types.append(error_type))
    for error_type in types:
        register_error(error_type, None)


def test_the_nearest_registered_class_with_an_opinion_decides(register):
    register(BankError, "transient")
    register(Declined, lambda error: "permanent" if error.args else None)
    assert [raised(error).kind for error in (BankError(), Declined(), Declined("stolen"))] == [
        "transient",
        "transient",
        "permanent",
    ]
    register(BankError, None)
    assert raised(BankError()).kind == "bug"


def test_a_registration_overrules_a_library_and_is_found_through_a_wrapper(register):
    import requests

    register(
        requests.HTTPError, lambda error: Failure("unknown", "it may have paid", code=500, retry_after=3)
    )

    def pay():
        try:
            post(serving(status(500)))
        except OSError as error:
            raise BankError from error

    failure = failure_from(pay)
    assert (failure.kind, failure.message, failure.code, failure.retry_after) == (
        "unknown",
        "it may have paid",
        "500",
        3,
    )


def test_a_registration_for_everything_leaves_a_failure_as_it_was_raised(register):
    register(Exception, "transient")
    assert (raised(KeyError()).kind, raised(Failure("soft", "no")).kind) == ("transient", "soft")


@pytest.mark.parametrize(
    "mapping", [lambda e: 1 / 0, lambda e: "retry", lambda e: [], lambda e: e, lambda e: exit()]
)
def test_a_mapping_that_fails_is_logged_and_ignored(register, mapping, caplog):
    register(ConnectionResetError, mapping)
    assert raised(ConnectionResetError()).kind == "unknown"
    assert "registered for ConnectionResetError was ignored" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((BankError(), "transient"), "exception class"),
        ((KeyboardInterrupt, "transient"), "exception class"),
        ((Failure, "transient"), "what it holds"),
        ((BankError, "retry"), "one of: transient"),
        ((BankError, lambda: None), "one exception"),
        ((BankError, anyio.sleep), "plain def"),
    ],
)
def test_a_bad_registration_is_refused_with_the_fix(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        register_error(*arguments)
