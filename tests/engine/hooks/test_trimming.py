import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stateward.engine import Message, ToolCall
from stateward.engine.hooks import estimate_tokens, trim

SYSTEM = Message(role="system", content="Be brief.")


def user(text):
    return Message(role="user", content=text)


def said(text):
    return Message(role="assistant", content=text)


def exchange(name, *results):
    calls = tuple(ToolCall(id=f"{name}{n}", name="look") for n in range(len(results)))
    answers = [Message(role="tool", call_id=c.id, content=r) for c, r in zip(calls, results, strict=True)]
    return [Message(role="assistant", tool_calls=calls), *answers]


def test_what_fits_is_left_alone():
    messages = [SYSTEM, said("Hello"), user("a"), *exchange("x", "1"), said("b")]
    assert trim(messages, tokens=10_000, keep=5) == messages
    assert trim([], tokens=0) == []


def test_whole_turns_go_oldest_first():
    messages = [SYSTEM, user("a"), *exchange("x", "1", "2"), said("b"), user("c"), said("d"), user("e")]
    assert trim(messages, keep=7) == [SYSTEM, user("c"), said("d"), user("e")]


def test_one_long_turn_keeps_its_question_and_its_newest_calls():
    messages = [user("q"), *exchange("x", "1"), *exchange("y", "2", "3"), *exchange("z", "4")]
    assert trim(messages, keep=5) == [user("q"), *exchange("z", "4")]
    assert trim(messages, keep=6) == [user("q"), *exchange("y", "2", "3"), *exchange("z", "4")]


def test_a_result_too_big_alone_loses_its_middle():
    kept = trim([user("q"), *exchange("x", "start" + "." * 100_000 + "end", "small")], tokens=500)
    assert 300 < estimate_tokens(kept) <= 500
    assert kept[2].content.startswith("start") and kept[2].content.endswith("end")
    assert "characters left out" in kept[2].content and kept[3].content == "small"


def test_a_tokenizer_can_stand_in_for_the_estimate():
    messages = [user("a"), said("b"), user("c")]
    assert trim(messages, tokens=25, count=lambda some: 10 * len(some)) == [user("c")]


TEXT = st.integers(0, 600).map(lambda n: "x" * n)
TURNS = st.lists(st.tuples(TEXT, st.lists(st.lists(TEXT, min_size=1, max_size=3), max_size=3)), min_size=1)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=150)
@given(TURNS, st.none() | st.integers(0, 1500), st.none() | st.integers(0, 20))
def test_no_limit_splits_a_call_from_its_result(turns, tokens, keep):
    messages = [SYSTEM]
    for n, (question, rounds) in enumerate(turns):
        messages += [said("ok")] * bool(n) + [user(question)]
        for m, results in enumerate(rounds):
            messages += exchange(f"{n}-{m}-", *results)
    kept = trim(messages, tokens=tokens, keep=keep)
    assert [c.id for m in kept for c in m.tool_calls] == [m.call_id for m in kept if m.role == "tool"]
    assert kept[0] == SYSTEM and kept[1].role == "user" and kept[-1].call_id == messages[-1].call_id
    least = trim(messages, keep=0)
    assert keep is None or len(kept) <= max(keep + 1, len(least))
    assert tokens is None or estimate_tokens(kept) <= tokens or len(kept) == len(least)
