import signal

import pytest

from stateward.engine import Archive
from tests.support.cli import started, stateward
from tests.support.providers import Answer, Error, FakeProvider

SHOP = '''
from stateward.engine import tool

@tool(approval=True)
def refund(amount: int) -> str:
    """Pay back."""
    return f"paid {amount}"

def lookup() -> str:
    return "found"

def broken() -> str:
    return {}["key"]

tools = [refund, lookup, broken]
'''


@pytest.fixture
def fake(folder):
    (folder / "chat_shop.py").write_text(SHOP)
    with FakeProvider() as fake:
        fake.words = ("--model", "openai:fake", "--base-url", fake.url, "--set", "tools=chat_shop:tools")
        yield fake


def refunds(*amounts):
    return Answer(calls=[("refund", {"amount": amount}) for amount in amounts])


def test_each_answer_is_shown_once_and_an_id_carries_the_chat_on(fake):
    fake.add(Answer("Looking.", calls=[("lookup", {})]), "Found [bold]it\x1b[2J.", "Again.")
    first = stateward("chat", *fake.words, "--id", "c", stdin="\nFind it\n")
    assert (first.code, first.out) == (0, "Looking.\n  lookup {}\nFound [bold]it\\x1b[2J.\n")
    assert "stateward chat --id c" in first.err
    second = stateward("chat", "--id", "c", stdin="More\n")
    assert second.out == "> Find it\nFound [bold]it\\x1b[2J.\nAgain.\n"
    assert [message.role for message in fake.requests[-1].messages].count("user") == 2


def test_calls_are_approved_edited_and_rejected_across_processes(fake):
    fake.add(refunds(1, 2, 3), "Done.")
    left = stateward("chat", *fake.words, "--id", "c", "--actor", "ana", stdin="Refund\nyes but\ny\n")
    assert left.code == 3 and left.out.count("Answer y, or n") == 1
    back = stateward("chat", "--id", "c", stdin='e {"amount": "x"}\ne [1\ne\n{"amount": 20}\nn too much\n')
    assert back.code == 0 and 'Needs approval: refund {"amount": 2}' in back.out and "amount" in back.err
    one, two, three = (message.content for message in fake.requests[-1].messages[-3:])
    assert one == "paid 1" and two.endswith("paid 20") and three.endswith("too much")


def test_a_turn_with_no_answer_says_why_and_a_bug_ends_the_chat(fake):
    fake.add(Error(403, "Not for you."), Answer(calls=[("broken", {})]))
    result = stateward("chat", *fake.words, stdin="One\nTwo\nNever read\n")
    assert result.code == 1
    assert "Stopped with no answer (permanent)" in result.out and "broken failed with KeyError" in result.out


def test_mistakes_name_their_fix(fake):
    assert "--model" in stateward("chat").err
    assert "no run 'typo'" in stateward("chat", "--id", "typo").err
    assert "--model" in stateward("run", "assistant", "Hello").err
    assert "not a tool" in stateward("chat", "--model", "ollama:any", "--set", "tools=os:sep").err
    assert "does not start with a query" in stateward("chat", "inbox").err


@pytest.mark.slow
def test_ctrl_c_stops_the_answer_and_keeps_the_chat(fake):
    fake.add(Answer("Once upon a time", cut="hang"), "Short.")
    with started("chat", *fake.words, "--id", "c") as process:
        process.stdin.write("A story\n")
        assert process.stdout.read(16) == "Once upon a time"
        process.send_signal(signal.SIGINT)
        out, _ = process.communicate("Shorter\n", timeout=60)
    assert (process.returncode, out) == (0, "\nStopped.\nShort.\n")
    assert fake.requests[-1].messages[1].content == "Once upon a time [interrupted]"
    assert Archive("stateward.db").get("c").path[-3:] == ["interrupted", "think", "answered"]
