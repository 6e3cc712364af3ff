"""Nothing leads a model, or an approver, to repeat an effect without knowing it."""

import random
import re
import uuid
from decimal import Decimal
from typing import Annotated

import httpx
import pytest
from pydantic import Field

from stateward.engine import (
    Approve,
    Failure,
    Limits,
    Message,
    Price,
    Reply,
    ToolCall,
    Usage,
    UserQueryReceived,
    tool,
)
from stateward.engine.hooks import SummariseHistory, TrimHistory, estimate_tokens, trim
from stateward.engine.models.codec import ReplyBuilder
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines.assistants import RetryTurn, Trimmed
from stateward.machines.assistants.conversation import Conversation
from stateward.machines.assistants.events import ToolsAnswered, ToolsRequested, answered
from tests.machines.assistants.messages import results

OVERFLOW = Failure("permanent", "too long", code="context_overflow")
REJECTED = Failure("permanent", "HTTP 400: no", code="http_400")
PAY = tool_call("pay", invoice="A")


def text_of(request):
    return "\n".join(message.content for message in request.messages)


def say(agent, content):
    return agent.send("chat", UserQueryReceived(content=content))


def bank(**options):
    paid = []

    @tool(**options)
    async def pay(invoice: str, amount: Decimal = Decimal(50)) -> str:
        paid.append(invoice)
        return f"receipt-{len(paid)}"

    return pay, paid


async def ledger(page: int, rows: int) -> str:
    return f"page {page}: " + "row " * rows


@pytest.mark.parametrize(("pages", "rows"), [(1, 20_000), (30, 100)])
@pytest.mark.parametrize("by", [OVERFLOW, REJECTED, "trim", "keep", "summary"])
def test_no_shortening_hides_what_this_turn_has_done(start, by, pages, rows):
    (pay, paid), reads = bank(), [tool_call(ledger, page=n, rows=rows) for n in range(pages)]

    def step(request):
        if isinstance(by, Failure) and estimate_tokens(request.messages) > 2_000:
            return by
        return PAY if "receipt-1" not in text_of(request) else reads.pop(0) if reads else "Paid."

    hooks = {
        "trim": [TrimHistory(tokens=2_000)],
        "keep": [TrimHistory(keep=3)],
        "summary": [SummariseHistory(ScriptedModel(default="Little happened."), tokens=2_000)],
    }
    _, outcome = start(ScriptedModel(default=step), tools=[pay, ledger], hooks=hooks.get(by, ()))
    assert (outcome.state, paid) == ("answered", ["A"])


def test_a_large_result_is_cut_before_anything_is_left_out(start):
    steps = ["Noted.", PAY, tool_call(ledger, page=1, rows=20_000), "Paid."]
    model = ScriptedModel(default=lambda r: OVERFLOW if estimate_tokens(r.messages) > 2_000 else steps.pop(0))
    agent, _ = start(model, "Never pay ACME", tools=[bank()[0], ledger])
    assert say(agent, "Pay A").state == "answered"
    assert model.requests[-1].messages[0].content == "Never pay ACME"
    assert results(model.requests[-1])[0] == "receipt-1"


@pytest.mark.parametrize("failure", [OVERFLOW, REJECTED])
def test_the_model_and_the_program_are_told_of_turns_that_are_left_out(start, failure):
    steps = [PAY, "Paid."]
    for page in range(40):
        steps += [tool_call(ledger, page=page, rows=100), "Read."]
    model = ScriptedModel(default=lambda r: failure if estimate_tokens(r.messages) > 1_200 else steps.pop(0))
    agent, _ = start(model, tools=[bank()[0], ledger])
    assert {say(agent, "Read on").state for _ in range(40)} == {"answered"}
    told = text_of(model.requests[-1])
    assert told.count("messages are left out") == 1 and 'pay {"invoice":"A"} gave "receipt-1"' in told
    trims = agent.get("chat").log.all(Trimmed)
    assert len(trims) > 2 and all(each.left_out and each.reason == failure.message for each in trims)


@pytest.mark.parametrize("seed", range(40))
def test_every_call_is_kept_listed_or_counted_however_often_a_chat_is_trimmed(seed):
    chance, window, made = random.Random(seed), [Message(role="system", content="Be brief.")], 0
    for turn in range(4):
        window.append(Message(role="user", content=f"Query {turn}"))
        first = made
        for _ in range(chance.randrange(8)):
            call, made = ToolCall(id=str(made), name="pay", arguments=f"<{made}>"), made + 1
            result = Message(role="tool", call_id=call.id, content="x" * chance.choice([1, 300, 9_000]))
            window += [Message(role="assistant", tool_calls=(call,)), result]
            window = trim(window, tokens=chance.randrange(1_500), keep=chance.choice([None, 4]), note=True)
            sent = [call.id for message in window for call in message.tool_calls]
            assert sent == [message.call_id for message in window if message.role == "tool"]
            listed = re.findall(r"<(\d+)>", window[1].content)
            counted = sum(map(int, re.findall(r"called (\d+) times", window[1].content)))
            assert len(sent) + len(listed) + counted == made
            assert set(map(str, range(first, made))) <= {*sent, *listed}
        window.append(Message(role="assistant", content="Done."))


def test_a_trim_that_the_first_release_recorded_keeps_its_prompt():
    chat = Conversation()
    chat.apply(UserQueryReceived(content="Pay"))
    for call, content in ((PAY, "receipt"), (tool_call("ledger"), "row " * 1_000)):
        chat.apply(ToolsRequested(message=Message(role="assistant", tool_calls=(call,))))
        chat.apply(ToolsAnswered(results=(answered(0, call, "ok", content),)))
    whole = chat.window
    chat.apply(Trimmed.model_validate({"tokens": 500, "by_fallback": False}))
    assert chat.window == trim(whole, tokens=500) and len(chat.window) == 3


@pytest.mark.parametrize("respelled", [{"currency": "EUR"}, {"amount": "50"}, {"amount": "50.00"}])
def test_a_call_in_doubt_is_known_however_it_is_spelled_until_it_is_settled(start, respelled):
    paid = []

    async def pay(
        amount: Decimal,
        key: Annotated[str, Field(default_factory=lambda: uuid.uuid4().hex)],
        currency: str = "EUR",
    ) -> str:
        paid.append(amount)
        if len(paid) == 1:
            raise TimeoutError
        return "paid"

    first, again = tool_call(pay, amount=50), tool_call(pay, **{"amount": 50, **respelled})
    model = ScriptedModel(first, tool_call(pay, amount=51), again, "Paid.", first, "Paid.")
    agent, _ = start(model, tools=[pay])
    [waiting] = agent.send("chat", RetryTurn()).pending
    assert paid == [50, 51] and "may have taken effect" in waiting.event.reason
    agent.send("chat", Approve(call=waiting.id))
    assert say(agent, "Once more").state == "answered" and paid == [50, 51, 50, 50]


@pytest.mark.parametrize("approval", [False, True])
def test_a_call_that_comes_twice_with_one_id_is_made_once(start, approval):
    pay, paid = bank(approval=approval)
    reply = ReplyBuilder()  # as every protocol reads one
    for name in "AABB":
        reply.add_call("1", "pay", {"invoice": name})
    model = ScriptedModel(reply.build("test"), "Paid.")
    agent, outcome = start(model, tools=[pay])
    for waiting in outcome.pending:
        assert waiting.event.reason == ""
        agent.send("chat", Approve(call=waiting.id))
    assert sorted(paid) == ["A", "B"] and "made only once" in results(model.requests[-1])[1]


def test_identical_calls_with_their_own_ids_are_both_made(start):
    pay, paid = bank()
    assert (start(ScriptedModel([PAY, PAY], "Paid."), tools=[pay])[1].state, paid) == ("answered", ["A", "A"])


def test_an_approver_is_told_of_an_identical_call(start):
    respelled, other = tool_call("pay", amount="50", invoice="A"), tool_call("pay", invoice="B")
    model = ScriptedModel([PAY, respelled, other], respelled, "Paid.", PAY)
    agent, outcome = start(model, tools=[bank(approval=True)[0]])
    assert ["identical call" in each.event.reason for each in outcome.pending] == [True, True, False]
    for waiting in outcome.pending:
        outcome = agent.send("chat", Approve(call=waiting.id))
    assert "already succeeded" in outcome.pending[0].event.reason
    agent.send("chat", Approve(call=outcome.pending[0].id))
    assert say(agent, "Pay it again").pending[0].event.reason == ""


@pytest.mark.parametrize(
    ("method", "status", "headers", "in_doubt"),
    [
        *(("POST", status, {}, True) for status in (502, 504, 520, 524)),
        ("POST", 503, {}, False),
        ("POST", 502, {"Retry-After": "1"}, False),
        ("GET", 504, {}, False),
    ],
)
def test_a_write_whose_reply_a_gateway_lost_is_in_doubt(start, method, status, headers, in_doubt):
    async def pay(invoice: str) -> str:
        request = httpx.Request(method, "http://127.0.0.1/pay")
        return httpx.Response(status, headers=headers, request=request).raise_for_status().text

    _, outcome = start(ScriptedModel(PAY, "Sorry."), tools=[pay])
    assert outcome.state == ("handed_over" if in_doubt else "answered")
    assert not in_doubt or (outcome.event.kind == "unknown")


def test_a_reply_with_no_usage_under_a_cost_limit_stops_only_its_turn(start):
    limits = Limits(cost=1, prices={"scripted:model": Price(input=1, output=1)})
    model = ScriptedModel("Hi.", default="Free?", usage=Usage())
    agent, outcome = start(model, limits=limits)
    for _ in range(3):
        assert (outcome.state, outcome.event.code) == ("handed_over", "no_usage")
        outcome = say(agent, "Again")
    assert len(model.requests) == 4 and outcome.usage.cost > 0

    priced = Reply(
        message=Message(role="assistant", content="Hi."), usage=Usage(input_tokens=1, output_tokens=1)
    )
    assert start(model, limits=limits, fallback=ScriptedModel(priced))[1].event.content == "Hi."
