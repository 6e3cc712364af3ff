"""Through the real clients: to a strict fake provider, and to a real model."""

import os

import anyio
import pytest

from stateward.engine import (
    Agent,
    Approve,
    ToolCallSucceeded,
    UserQueryReceived,
    model,
)
from stateward.machines import assistant
from stateward.machines.assistants import Interrupt, transcript
from tests.machines.assistants.messages import results
from tests.support.kit import eventually
from tests.support.providers import PROTOCOLS, Answer, Error, FakeProvider, overflow

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
LIVE = os.environ.get("STATEWARD_LIVE_URL")


@every_protocol
@pytest.mark.parametrize("stream", [True, False])
def test_a_rough_conversation_breaks_no_rule_of_the_provider(start, shop, protocol, stream):
    calls = [("lookup", {"order": "7"}, "same"), ("refund", {"order": "7", "amount": 250}), ("nope", {})]
    script = (
        Answer("Looking.", calls=calls, thinking="Hmm."),
        Error(429),
        Answer(calls=[("lookup", '{"order": ', "same")]),
        Answer("Half", cut="close"),
        Answer("Refunded.", thinking="So."),
        Error(403),
        "Welcome.",
    )
    with FakeProvider(*script) as fake:
        agent, outcome = start(fake.model(protocol), system="Be brief.", stream=stream)
        assert agent.send("chat", Approve(call=outcome.pending[0].id)).event.content == "Refunded."
        assert agent.send("chat", UserQueryReceived(content="Thanks")).state == "handed_over"
        assert agent.send("chat", UserQueryReceived(content="Thanks!")).event.content == "Welcome."
    assert shop.done == [("lookup", "7"), ("refund", "7", 250)]
    assert len(results(fake.requests[-1])) == 4
    assert (fake.requests[-1].stream, fake.requests[-1].tools) == (stream, ["lookup", "refund"])


@every_protocol
@pytest.mark.parametrize("other", PROTOCOLS)
def test_a_fallback_takes_over_in_the_middle_of_a_tool_round(start, protocol, other):
    with FakeProvider(
        Answer(calls=[("lookup", {"order": "7"})], thinking="Hmm."), Error(404), "Done."
    ) as fake:
        _, outcome = start(fake.model(protocol), fallback=fake.model(other, "other"))
    assert (outcome.event.content, outcome.degraded) == ("Done.", True)
    assert (fake.requests[-1].protocol, results(fake.requests[-1])) == (other, ["order 7 cost 250"])


@every_protocol
def test_an_overflow_is_trimmed_without_parting_a_call_from_its_result(start, protocol):
    async def page(number: int) -> str:
        return f"{number:04}" * (10_000 if number == 8 else 200)

    def pair(first):
        return Answer(calls=[("page", {"number": first}), ("page", {"number": first + 1})])

    steps = [step for n in (0, 4, 8) for step in (pair(n), pair(n + 2), "Read.")]

    def within_context(seen):
        return overflow() if sum(len(message.content) for message in seen.messages) > 5_000 else steps.pop(0)

    with FakeProvider(default=within_context) as fake:
        agent, _ = start(fake.model(protocol), tools=[page], system="Be brief.")
        for query in ("Second", "Third"):
            outcome = agent.send("chat", UserQueryReceived(content=query))
            assert outcome.event.content == "Read."
    system, note, _, query, *_ = (message.content for message in fake.requests[-1].messages)
    assert (system, query) == ("Be brief.", "Third") and "left out" in note
    assert "trim" in outcome.path and not outcome.degraded
    assert sum(len(m.content) for m in transcript(outcome) if m.role == "tool") == 11 * 800 + 40_000


@every_protocol
@pytest.mark.parametrize("stop", ["cancel", "interrupt"])
@pytest.mark.parametrize("finished", [0, 1])
def test_each_call_has_one_result_after_a_stop(protocol, stop, finished):
    """Field case: cancelling leaves a tool call with no result."""
    begun = []

    async def work(number: int) -> str:
        begun.append(number)
        if number >= finished:
            await anyio.sleep_forever()
        return "finished"

    async def converse(agent):
        await agent.asend("chat", UserQueryReceived(content="Work"), start=True, wait=False)
        await eventually(
            lambda: len(begun) == 2 and agent.get("chat").log.count(ToolCallSucceeded) == finished
        )
        if stop == "interrupt":
            await agent.asend("chat", Interrupt())
            return await agent.asend("chat", UserQueryReceived(content="Never mind"))
        history = transcript(await agent.acancel("chat"))
        return await agent.arun(UserQueryReceived(content="Never mind", history=history))

    with FakeProvider(Answer(calls=[("work", {"number": 0}), ("work", {"number": 1})]), "All right.") as fake:
        outcome = anyio.run(converse, Agent(assistant(fake.model(protocol), tools=[work])), backend="trio")
    assert outcome.event.content == "All right."
    told = ["cancelled" if "cancelled" in text else text for text in results(fake.requests[-1])]
    assert told == ["finished"] * finished + ["cancelled"] * (2 - finished)


@pytest.mark.live
@pytest.mark.skipif(not LIVE, reason="STATEWARD_LIVE_URL names no model server")
@every_protocol
def test_a_real_model_uses_a_tool(protocol):
    asked = []

    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        asked.append(city)
        return "Sunny, 21 degrees."

    name = os.environ.get("STATEWARD_LIVE_MODEL", "smol")
    small = model(
        f"{protocol}:{name}", base_url=LIVE, api_key="", settings={"temperature": 0, "max_tokens": 40}
    )
    with Agent(assistant(small, tools=[get_weather], repeats=1)) as agent:
        outcome = agent.run(UserQueryReceived(content="What is the weather in Paris?"))
    assert [city.title() for city in asked] == ["Paris"] and outcome.usage.output_tokens > 0
    assert outcome.state == "answered" or outcome.event.code == "loop"  # a very small model repeats itself
    assert list(outcome.prompts.values())[-1].messages[-1].content == "Sunny, 21 degrees."
