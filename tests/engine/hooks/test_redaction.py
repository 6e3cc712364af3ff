import json
import time
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from stateward.engine import Agent, Message, ToolCall, UserQueryReceived
from stateward.engine.hooks import Redact
from stateward.engine.testing import ScriptedModel
from stateward.machines import assistant
from tests.support.calls import doings, journal, result_of, through

MASK = "*" * 10


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("write to ana.b+x@mail.example.com.", "write to [email]."),
        ("card 4111 1111 1111 1111, or 378282246310005", "card [card], or [card]"),
        ("call +44 20 7946 0958 or (202) 555-0143 or 202-555-0143", "call [phone] or [phone] or [phone]"),
        ("ssn 078-05-1120", "ssn [ssn]"),
        ("pay GB82 WEST 1234 5698 7654 32 now", "pay [iban] now"),
        ("pay BE68 5390 0754 7034 EUR 5", "pay [iban] EUR 5"),
        ("key sk-" + "a1" * 12, f"key {MASK}"),
        ("AKIA" + "A" * 16 + " ghp_" + "b" * 36, f"{MASK} {MASK}"),
        ("jwt eyJhbGciOiJub25lIn0.eyJzdWIiOiIxIn0.c2ln", f"jwt {MASK}"),
        ("a\n-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----\nb", f"a\n{MASK}\nb"),
        (
            '{"password": "two words", "n": 1} DB_PASSWORD=abc x',
            f'{{"password": "{MASK}", "n": 1}} DB_PASSWORD={MASK} x',
        ),
        ("postgres://app:letmein@db/x with from-deps", f"postgres://app:{MASK}@db/x with {MASK}"),
        ("badge EMP-1234", "badge [badge]"),
    ],
)
def test_secrets_and_personal_data_are_masked_before_the_journal(text, expected):
    result, outcome = through(text, Redact(patterns={"badge": r"EMP-\d+"}), deps={"secret": "from-deps"})
    assert result == expected and json.dumps(expected) in journal(outcome)
    assert doings(outcome) == [("Redact", "changed")]


def test_what_only_looks_like_it_is_left_alone():
    text = (
        "order 4111111111111112 on 2026-12-25 12:30:45, v1.2.3 at 10.100.200.1, pi 3.4111111111111111, @ana, "
        "id 550e8400-e29b-41d4-a716-446655440000, task-force-for-the-long-weekend, +5 degrees, 1700000000000"
    )
    value = {"text": text, "next_page_token": "abc"}
    result, outcome = through(value, Redact())
    assert result == value and doings(outcome) == []


@dataclass(frozen=True)
class Contact:
    email: str
    api_key: str


class Customer(BaseModel, frozen=True):
    contacts: tuple[Contact, ...]
    by_address: dict[str, int]


def test_a_result_keeps_its_types():
    customer = Customer(
        contacts=(Contact("ana@example.com", "abc"),), by_address={"a@example.com": 1, "b@example.com": 2}
    )
    expected = Customer(contacts=(Contact("[email]", MASK),), by_address={"[email]": 1, "[email] (2)": 2})
    assert through(customer, Redact())[0] == expected
    assert through(customer, Redact(personal=False))[0].contacts == (Contact("ana@example.com", MASK),)


def test_a_prompt_is_masked_but_for_ids_and_signed_data():
    signed = {"signature": "ana@example.com"}
    call = ToolCall(id="078-05-1120", name="mail", arguments='{"to": "x\\nana@example.com", "n": 1}')
    prompt = [
        Message(role="user", content="I am ana@example.com"),
        Message(role="assistant", tool_calls=(call,), provider_data=signed),
    ]
    model = ScriptedModel(default="hi")

    async def body(run):
        await run.ask(model, prompt[:1])
        await run.ask(model, prompt)

    result_of(body, Redact())
    user, said = model.requests[1].messages
    assert (
        user.content == "I am [email]" and said.provider_data == signed and said.tool_calls[0].id == call.id
    )
    assert json.loads(said.tool_calls[0].arguments) == {"to": "x\n[email]", "n": 1}


def test_memory_and_the_final_answer_are_masked():
    async def body(run):
        await run.memory.write("people", "ana", {"mail": "ana@example.com"})
        return await run.memory.read("people", "ana")

    assert result_of(body, Redact())[0] == {"mail": "[email]"}
    agent = Agent(assistant(ScriptedModel("Ask ana@example.com")), hooks=[Redact()])
    assert agent.run(UserQueryReceived(content="Who?")).event.content == "Ask [email]"


@pytest.mark.parametrize(
    "piece", ["a", "1", "1 ", "a.", "a@", "eyJ", "+1", "password=", "GB82 ", "-----BEGIN "]
)
def test_no_text_makes_it_crawl(piece):
    started = time.process_time()
    through(piece * (100_000 // len(piece)), Redact())
    assert time.process_time() - started < 2
