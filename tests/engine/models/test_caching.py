"""Prompt caching: the markers that ask for it, and the unchanging prefix that it needs."""

import itertools
import json
import os

import pytest

from stateward import engine
from stateward.engine import StatewardError
from tests.engine.models.cases import WEATHER, ask, failure, results, serving, system, user
from tests.support.processes import Program
from tests.support.providers import PROTOCOLS, Answer

MARKER = {"type": "ephemeral"}


async def body_of(name, *messages, cache=True, **fields):
    sent = []
    await failure(serving(name, {}, status=500, sent=sent, cache=cache), *messages, **fields)
    return json.loads(sent[0].content)


@pytest.mark.anyio
@pytest.mark.parametrize(("cache", "marker"), [(True, MARKER), ("1h", MARKER | {"ttl": "1h"})])
async def test_claude_is_asked_to_cache_the_conversation_and_the_start_that_others_share(cache, marker):
    marked = [{"type": "text", "text": "Be brief.", "cache_control": marker}]
    body = await body_of("anthropic:m", system("Be brief."), user(), cache=cache, tools=[WEATHER])
    assert (body["cache_control"], body["system"]) == (marker, marked)
    body = await body_of("anthropic:m", cache=cache, tools=[WEATHER])
    assert body["tools"][-1]["cache_control"] == marker
    body = await body_of("openrouter:anthropic/claude-opus-5.5", system("Be brief."), user(), cache=cache)
    assert (body["cache_control"], body["messages"][0]["content"]) == (marker, marked)


@pytest.mark.anyio
@pytest.mark.parametrize(
    "name",
    ["openai:gpt-6-sol", "openai-responses:gpt-6-sol", "gemini:m", "ollama:m", "openrouter:openai/gpt-6-sol"],
)
async def test_where_caching_is_automatic_the_option_changes_nothing(name):
    bodies = [
        await body_of(name, system("Hi"), user(), cache=c, tools=[WEATHER]) for c in (False, True, "1h")
    ]
    assert bodies[0] == bodies[1] == bodies[2]


@pytest.mark.anyio
async def test_it_is_off_by_default_and_one_call_can_turn_it_off():
    assert "cache_control" not in str(await body_of("anthropic:m", system("Hi"), user(), cache=False))
    off = {"cache_control": None}
    assert "cache_control" not in str(await body_of("anthropic:m", system("Hi"), user(), settings=off))


@pytest.mark.anyio
async def test_turning_it_on_in_the_middle_of_a_chat_loses_no_thinking(fake):
    fake.add(Answer("Hi.", thinking="A greeting."), "Bye.")
    start = system("Be brief."), user()
    reply = await ask(fake.model("anthropic", "claude-opus-5-5"), *start)
    await ask(fake.model("anthropic", "claude-opus-5-5", cache=True), *start, *results(reply), user("Bye"))
    assert b"A greeting." in fake.requests[1].raw


def test_a_lifetime_that_no_provider_has_is_refused():
    with pytest.raises(StatewardError, match='True, False or "1h"'):
        engine.model("anthropic:m", cache="2h")


SHOP = '''
    from typing import Literal
    from stateward.engine import Agent, Approve, Reject, UserQueryReceived, model, tool
    from stateward.machines import assistant

    @tool(approval=True)
    def refund(order: str, amount: float, way: Literal["card", "cash", "credit"] = "card") -> dict[str, float]:
        """Pay an order back."""
        return {"paid": amount, "fee": 1e-7, "balance": 10.0}

    def stock(item: str) -> list[str]:
        """Look an item up."""
        return [item, "thé ☕"]

    def agents():
        for protocol in PROTOCOLS:
            claude = model(f"{protocol}:claude-opus-5-5", base_url=URL, api_key="", cache=True)
            shop = assistant(claude, tools=[stock, refund], system="You work in a shop.")
            with Agent(shop, store=f"{protocol}.db") as agent:
                yield agent
'''
REFUND = ("refund", '{"order": "7",  "amount": 2.50}')
REPLIES = [
    Answer("Let me see.", [("stock", {"item": "tea"}), ("stock", {"nothing": 1})], thinking="Look it up."),
    Answer("We have thé.", thinking="Found."),
    Answer(calls=[REFUND, ("stock", {"item": "cup"})], thinking="Pay."),
    Answer("Refunded.", thinking="Paid."),
    Answer(calls=[("refund", {"order": "8", "amount": 900})]),
    Answer("I may not."),
    Answer("Bye."),
]


def halves(seen):
    """The bytes of a request up to the end of its last message, and those after the list of messages."""
    text = seen.raw.decode()
    field = '"input":' if seen.protocol == "openai-responses" else '"messages":'
    _, end = json.JSONDecoder().raw_decode(text, text.index(field) + len(field))
    return text[: end - 1].encode(), text[end:].encode()


@pytest.mark.slow
def test_each_request_of_a_chat_starts_with_the_bytes_of_the_last_across_approvals_and_restarts(
    fake, tmp_path
):
    replies = {protocol: iter(REPLIES) for protocol in PROTOCOLS}
    fake.default = lambda seen: next(replies[seen.protocol])
    program = Program(tmp_path, f"\n    URL, PROTOCOLS = {fake.url!r}, {PROTOCOLS!r}{SHOP}")
    first = """
        for agent in agents():
            agent.run(UserQueryReceived(content="Any tea?"), id="chat")
            assert agent.send("chat", UserQueryReceived(content="Refund 7")).pending
    """
    second = """
        for agent in agents():
            agent.send("chat", Approve(call=agent.get("chat").pending[0].id))
            waiting = agent.send("chat", UserQueryReceived(content="And 8"))
            agent.send("chat", Reject(call=waiting.pending[0].id))
            assert agent.send("chat", UserQueryReceived(content="Bye")).event.content == "Bye."
    """
    for seed, steps in enumerate((first, second)):
        program(steps, env=os.environ | {"PYTHONHASHSEED": str(seed)})

    for protocol in PROTOCOLS:
        requests = [halves(seen) for seen in fake.requests if seen.protocol == protocol]
        assert len(requests) == len(REPLIES)
        for (start, rest), (next_start, next_rest) in itertools.pairwise(requests):
            assert (next_start[: len(start)], next_rest) == (start, rest)
        whole = b"".join(requests[-1])
        assert all(
            part in whole for part in (b"Pay an order back", b"work in a shop", b"Look it up.", b"balance")
        )
