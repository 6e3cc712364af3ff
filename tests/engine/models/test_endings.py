"""Why a model stopped, and what a provider's error means. Only a reason that is known to be good is a success."""

import json
from typing import get_args

import pytest

from stateward.engine import Agent, Retry, UserQueryReceived
from stateward.machines import assistant
from tests.engine.models.cases import ask, every_protocol, failure, serving, sse, whole_and_streamed
from tests.support.providers import Error, Raw

pytestmark = pytest.mark.anyio


def stopped(protocol, reason, stream=False):
    """A reply with a call of `pay`, which ends for this reason and used 7 + 3 tokens."""
    usage = {"input_tokens": 7, "output_tokens": 3}
    if protocol == "anthropic":
        body = {"content": [{"type": "tool_use", "id": "a", "name": "pay", "input": {}}], "usage": usage}
        events = (
            {"type": "message_start", "message": body},
            {"type": "message_delta", "delta": {"stop_reason": reason}},
            {"type": "message_stop"},
        )
        return sse(*events) if stream else body | {"stop_reason": reason}
    if protocol == "openai":
        message = {"tool_calls": [{"id": "a", "function": {"name": "pay", "arguments": "{}"}}]}
        body = {"choices": [{"delta" if stream else "message": message, "finish_reason": reason}]}
        counts = {"usage": {"prompt_tokens": 7, "completion_tokens": 3}}
        return sse(body, counts, "[DONE]") if stream else body | counts
    call = {"type": "function_call", "call_id": "a", "name": "pay", "arguments": "{}"}
    body = {
        "status": "incomplete",
        "incomplete_details": {"reason": reason},
        "output": [call],
        "usage": usage,
    }
    return sse({"type": "response.incomplete", "response": body}) if stream else body


@whole_and_streamed
@pytest.mark.parametrize(
    ("protocol", "reason", "kind", "code"),
    [
        ("anthropic", "schema_enforcement_failed", "invalid", "bad_output"),
        ("anthropic", "model_context_window_exceeded", "permanent", "context_overflow"),
        ("anthropic", "server_timeout", "transient", "cut_off"),
        ("anthropic", "next_years_reason", "transient", "provider_error"),
        ("openai", "model_length", "permanent", "context_overflow"),
        ("openai", "function_call_filter: MALFORMED_FUNCTION_CALL", "invalid", "bad_output"),
        ("openai", "MALFORMED_FUNCTION_CALL", "invalid", "bad_output"),
        ("openai", "next_years_reason", "transient", "provider_error"),
        ("openai-responses", "reasoning_deadline_exceeded", "transient", "cut_off"),
        ("openai-responses", "next_years_reason", "transient", "provider_error"),
    ],
)
async def test_a_reply_that_is_not_to_be_used_is_a_failure_with_its_usage(
    protocol, reason, kind, code, stream
):
    error = await failure(serving(f"{protocol}:m", stopped(protocol, reason, stream)), stream=stream)
    assert (error.kind, error.code, error.usage.tokens) == (kind, code, 10)
    assert reason in error.message


@pytest.mark.parametrize(
    ("protocol", "reason", "finish"),
    [
        ("anthropic", "stop_sequence", "tool_calls"),
        ("anthropic", "compaction", "pause"),
        ("openai", "eos", "tool_calls"),
        ("openai", "STOP", "tool_calls"),
        ("openai", "max_tokens", "length"),
        ("openai", "content_filter: PROHIBITED_CONTENT", "refusal"),
        ("openai", "sensitive", "refusal"),
        ("openai-responses", None, "length"),
    ],
)
async def test_servers_own_words_for_the_usual_endings_are_understood(protocol, reason, finish):
    assert (await ask(serving(f"{protocol}:m", stopped(protocol, reason)))).finish == finish


def test_no_tool_runs_from_a_discarded_reply_and_the_model_is_told_why(fake):
    paid = []

    def pay() -> None:
        paid.append(1)

    fake.add(Raw(json.dumps(stopped("anthropic", "schema_enforcement_failed"))), "Sorry.")
    outcome = Agent(assistant(fake.model("anthropic"), tools=[pay], retry=Retry(wait=0))).run(
        UserQueryReceived(content="Pay")
    )
    assert (outcome.state, outcome.event.content, paid) == ("answered", "Sorry.", [])
    assert "schema" in fake.requests[1].messages[-1].content


def test_an_answer_that_ran_out_of_tokens_names_the_setting_and_what_thinking_took():
    usage = {"input_tokens": 1, "output_tokens": 8192, "output_tokens_details": {"thinking_tokens": 8000}}
    model = serving("anthropic:m", {"content": [], "stop_reason": "max_tokens", "usage": usage})
    reason = Agent(assistant(model, retry=Retry(wait=0))).run(UserQueryReceived(content="Think")).event.reason
    assert "8,192 tokens, 8,000 of them reasoning" in reason and "max_tokens" in reason


def test_a_slip_that_the_server_caught_is_told_to_the_model(fake):
    fake.add(Error(400, "Tool call validation failed: no tool 'serch'", "tool_use_failed"), "Found it.")
    outcome = Agent(assistant(fake.model(), retry=Retry(wait=0))).run(UserQueryReceived(content="Find it"))
    assert (outcome.state, outcome.event.content) == ("answered", "Found it.")
    assert "no tool 'serch'" in fake.requests[1].messages[-1].content


@every_protocol
@pytest.mark.parametrize(
    ("status", "error", "kind", "code"),
    [
        (400, {"code": "tool_use_failed", "failed_generation": "maybe"}, "invalid", "bad_output"),
        (200, {"code": "tool_use_failed", "status_code": 400}, "invalid", "bad_output"),
        (400, {"code": "json_validate_failed"}, "invalid", "bad_output"),
        (400, {"code": "output_parse_failed"}, "invalid", "bad_output"),
        (500, {"message": "error parsing tool call: raw='{'"}, "invalid", "bad_output"),
        (200, {"code": "bio_policy"}, "permanent", "refusal"),
        (200, {"code": "next_years_policy"}, "permanent", "refusal"),
        (400, {"code": "content_filter"}, "permanent", "refusal"),
        (503, {"message": "The policy service is down"}, "transient", "http_503"),
        (400, {"message": "Your credit balance is too low to access the API."}, "permanent", "no_quota"),
        (400, {"message": "You have reached your specified API usage limits."}, "permanent", "no_quota"),
        (400, {"code": "billing_hard_limit_reached"}, "permanent", "no_quota"),
        (429, {"code": "billing_not_active"}, "permanent", "no_quota"),
        (
            400,
            {"message": "The input (980 tokens) is longer than the model's context length"},
            "permanent",
            "context_overflow",
        ),
    ],
)
async def test_an_error_says_whose_fault_it_is(protocol, status, error, kind, code):
    found = await failure(serving(f"{protocol}:m", {"error": error}, status=status))
    assert (found.kind, found.code) == (kind, code)


async def test_of_the_errors_that_the_sdk_lists_for_a_response_only_the_servers_own_are_tried_again():
    from openai.types.responses import ResponseError

    again = set()
    for code in get_args(ResponseError.model_fields["code"].annotation):
        event = {"type": "response.failed", "response": {"error": {"code": code, "message": "No."}}}
        if (await failure(serving("openai-responses:m", sse(event)), stream=True)).kind != "permanent":
            again.add(code)
    assert again == {"server_error", "rate_limit_exceeded", "vector_store_timeout"}


RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "34.5s"}


@pytest.mark.parametrize(
    ("error", "seconds"),
    [
        ({"message": "Please retry in 3s.", "details": [{"violations": []}, RETRY_INFO]}, 34.5),
        ({"metadata": {"raw": json.dumps({"error": {"details": [RETRY_INFO]}})}}, 34.5),
        ({"message": "Rate limit reached. Please try again in 250ms."}, 0.25),
        ({"message": "Please try again in 1m12.5s."}, 72.5),
        ({"details": [RETRY_INFO | {"retryDelay": "0s"}]}, None),
        ({"details": [RETRY_INFO | {"retryDelay": "soon"}]}, None),
    ],
)
async def test_a_wait_in_the_body_is_taken(error, seconds):
    found = await failure(serving("gemini:m", [{"error": {"code": 429, **error}}], status=429))
    assert (found.kind, found.retry_after) == ("transient", seconds)


async def test_a_wait_in_a_header_wins_over_the_bodys(fake):
    fake.add(Error(429, "Try again in 9s.", headers={"retry-after": "2"}))
    assert (await failure(fake.model())).retry_after == 2


@pytest.mark.parametrize(
    ("usage", "output", "reasoning"),
    [
        ({"completion_tokens": 12, "total_tokens": 109}, 74, 62),
        ({"total_tokens": 109}, 74, 74),
        ({"completion_tokens": 12, "total_tokens": 109, "completion_tokens_details": {"reasoning_tokens": 62}}, 74, 62),
        ({"completion_tokens": 74, "total_tokens": 109, "completion_tokens_details": {"reasoning_tokens": 62}}, 74, 62),
        ({"completion_tokens": 12, "total_tokens": 47}, 12, None),
        ({"completion_tokens": 12, "total_tokens": 0}, 12, None),
    ],
)  # fmt: skip
async def test_thinking_that_shows_only_in_the_total_is_counted_as_output(usage, output, reasoning):
    body = {"choices": [{"message": {"content": "Hi"}}], "usage": {"prompt_tokens": 35, **usage}}
    counted = (await ask(serving("gemini:m", body))).usage
    assert (counted.input_tokens, counted.output_tokens, counted.reasoning_tokens) == (35, output, reasoning)
