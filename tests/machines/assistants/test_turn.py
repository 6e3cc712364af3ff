"""What a turn does when things go wrong."""

import anyio
import httpx
import pytest

from stateward.engine import (
    Agent,
    Approve,
    Failure,
    Image,
    Limits,
    LLMRequestFailed,
    Message,
    Price,
    Reply,
    Retry,
    ToolCall,
    ToolCallSucceeded,
    Usage,
    UserQueryReceived,
    hook,
    tool,
)
from stateward.engine.testing import ScriptedModel, Streamed, VirtualClock, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import Interrupt, transcript

LOOKUP = tool_call("lookup", order="7")
BUSY = Failure("transient", "busy")
OVERFLOW = Failure("permanent", "prompt is too long", code="context_overflow")


def test_calls_run_side_by_side_and_their_results_keep_their_order(start):
    async def nap(seconds: int) -> dict[str, int]:
        await anyio.sleep(seconds)
        return {"slept": seconds}

    model = ScriptedModel([tool_call(nap, seconds=n) for n in (3, 1, 3)], "Done.")
    with VirtualClock() as clock:
        _, outcome = start(model, tools=[nap])
        assert (clock.elapsed, outcome.log.count(ToolCallSucceeded)) == (3, 3)
    assert [(m.call_id, m.content) for m in model.requests[1].messages[2:]] == [
        ("call_1", '{"slept":3}'),
        ("call_2", '{"slept":1}'),
        ("call_3", '{"slept":3}'),
    ]


def test_a_tool_may_give_an_image(start):
    async def photo() -> Image:
        return Image(url="https://example.com/a.png")

    model = ScriptedModel(tool_call(photo), "Done.")
    start(model, tools=[photo])
    assert model.requests[1].messages[-1].images == (Image(url="https://example.com/a.png"),)


@pytest.mark.parametrize(
    ("bad", "why"),
    [
        (tool_call("lookup", '{"order": "7'), "JSON"),
        (tool_call("lookup", number="7"), "order"),
        (tool_call("look", order="7"), "The tools are: lookup, refund"),
    ],
)
def test_bad_calls_are_repaired_or_else_handed_over(start, shop, bad, why):
    """Field case: bad model output ends the run as if it succeeded."""
    model = ScriptedModel(bad, LOOKUP, "Done.")
    assert start(model)[1].event.content == "Done."
    told = model.requests[1].messages[-1]
    assert told.is_error and why in told.content
    assert shop.done == [("lookup", "7")]

    model = ScriptedModel(default=bad)
    _, outcome = start(model, chat=False)
    assert (outcome.status, outcome.state, outcome.event.code) == ("failed", "handed_over", "bad_arguments")
    assert (len(model.requests), len(shop.done)) == (3, 1) and why in outcome.event.reason


def test_a_call_in_a_reply_that_hit_the_length_limit_is_never_run(start, shop):
    cut = Message(role="assistant", tool_calls=(ToolCall(id="a", name="lookup", arguments='{"order": "1"}'),))
    model = ScriptedModel(Reply(message=cut, finish="length"), LOOKUP, "Done.")
    start(model)
    assert shop.done == [("lookup", "7")] and "cut off" in model.requests[1].messages[-1].content


@pytest.mark.parametrize("error", [Failure("permanent", "no such order"), PermissionError("no such order")])
def test_a_tools_refusal_is_told_to_the_model(start, error):
    async def find() -> str:
        raise error

    model = ScriptedModel(tool_call(find), "There is none.")
    assert start(model, tools=[find])[1].state == "answered"
    assert model.requests[1].messages[-1].content == "Error: no such order"


@pytest.mark.parametrize("where", ["model", "hook", "tool", "approval"])
def test_a_bug_fails_the_run_at_once_and_is_never_an_answer(start, where):
    """Field case: a fatal error turns into a normal answer."""

    def broken(given: object = None):
        raise TypeError("a real bug")

    model = ScriptedModel(broken if where == "model" else tool_call("broken"), default="Fine.")
    other = ScriptedModel(default="Fine.")
    _, outcome = start(
        model,
        tools=[tool(approval=broken if where == "approval" else False)(broken)],
        fallback=other,
        agent_hooks=[hook("before", "model")(broken)] if where == "hook" else [],
    )
    assert (outcome.status, outcome.event.kind) == ("failed", "bug")
    assert 'raise TypeError("a real bug")' in outcome.event.traceback
    assert (len(model.requests), other.requests) == (where != "hook", [])
    assert not any("a real bug" in message.content for message in transcript(outcome))


def test_a_call_whose_outcome_is_unknown_is_made_again_only_by_a_persons_say(start, shop):
    posts = []

    async def pay(amount: float) -> str:
        posts.append(amount)
        if len(posts) == 1:
            raise httpx.ReadTimeout("no reply")
        return "paid"

    again = tool_call(pay, '{ "amount": 5.0 }')
    model = ScriptedModel([tool_call(pay, amount=5), LOOKUP], again, "Paid.")
    agent, outcome = start(model, tools=[pay, shop.lookup])
    assert (outcome.state, outcome.event.kind, len(model.requests)) == ("handed_over", "unknown", 1)
    assert [result.name for result in outcome.event.results] == ["lookup"]
    [call] = agent.send("chat", UserQueryReceived(content="Well?")).pending
    assert posts == [5] and "may have taken effect" in call.event.reason
    assert agent.send("chat", Approve(call=call.id)).event.content == "Paid."


def test_the_fallback_has_the_rest_of_the_turn_and_the_next_turn_tries_the_model_again(start):
    model, other = ScriptedModel(BUSY, BUSY, BUSY, "Back."), ScriptedModel(BUSY, LOOKUP, "From the other.")
    agent, outcome = start(model, fallback=other)
    assert (outcome.event.content, outcome.degraded, len(model.requests)) == ("From the other.", True, 3)
    assert outcome.path[-6:] == [
        "fall_back",
        "fall_back.retry",
        "fall_back",
        "use_tools",
        "fall_back",
        "answered",
    ]
    assert agent.send("chat", UserQueryReceived(content="And?")).event.content == "Back."


def test_an_outage_stops_the_turn_and_not_the_conversation(start):
    model = ScriptedModel(BUSY, BUSY, BUSY, "Back.")
    agent, outcome = start(model)
    assert (outcome.state, outcome.event.kind, outcome.event.reason) == ("handed_over", "transient", "busy")
    assert agent.send("chat", UserQueryReceived(content="Again")).event.content == "Back."
    assert [message.role for message in model.requests[-1].messages] == ["user", "assistant", "user"]


def test_a_prompt_that_cannot_be_trimmed_goes_to_the_fallback_whole(start):
    model, other = ScriptedModel(OVERFLOW), ScriptedModel("Read it.")
    _, outcome = start(model, "word " * 1_000, fallback=other)
    assert outcome.path == ["think", "fall_back", "answered"]
    assert other.requests[0].messages == model.requests[0].messages


@pytest.mark.parametrize("falls_back", [False, True])
def test_one_query_that_can_never_fit_costs_the_chat_none_of_its_history(start, falls_back):
    def small(request):
        return OVERFLOW if any(len(message.content) > 1_000 for message in request.messages) else "Noted."

    model, other = ScriptedModel(default=small), ScriptedModel("Read it.")
    agent, _ = start(model, "I am Ana", fallback=other if falls_back else None)
    outcome = agent.send("chat", UserQueryReceived(content="word " * 1_000))
    if not falls_back:
        assert (outcome.state, outcome.event.code) == ("handed_over", "context_overflow")
        assert agent.send("chat", UserQueryReceived(content="Who am I?")).state == "answered"
    assert (other if falls_back else model).requests[-1].messages[0].content == "I am Ana"


def test_an_open_breaker_sends_runs_straight_to_the_fallback(start):
    model = ScriptedModel(default=BUSY)
    agent, _ = start(
        model, fallback=ScriptedModel(default="Other."), dependency="llm", retry=Retry(attempts=5, wait=0)
    )
    outcome = agent.run(UserQueryReceived(content="Hello"))
    assert (outcome.path, len(model.requests)) == (["think", "fall_back", "answered"], 5)


def test_a_backoff_can_be_interrupted():
    async def impatient():
        await agent.asend("chat", UserQueryReceived(content="Hello"), start=True, wait=False)
        await anyio.sleep(1)
        return await agent.asend("chat", Interrupt())

    with VirtualClock() as clock:
        agent = Agent(assistant(ScriptedModel(BUSY), retry=Retry(wait=20)))
        assert (clock.run(impatient).path, clock.elapsed) == (["think", "think.retry", "interrupted"], 1)


def test_the_fallback_trims_for_itself(start):
    other = ScriptedModel(OVERFLOW, "Short.")
    agent, _ = start(ScriptedModel("long " * 500, Failure("permanent", "gone")), fallback=other)
    outcome = agent.send("chat", UserQueryReceived(content="More"))
    assert outcome.path[-4:] == ["fall_back", "trim", "fall_back", "answered"]
    assert [message.content for message in other.requests[1].messages[2:]] == ["More"]


@pytest.mark.parametrize(
    ("limits", "options", "code", "calls"),
    [
        (Limits(calls=5), {}, "calls", 5),
        (None, {}, "loop", 6),
        (None, {"rounds": 2}, "rounds", 3),
        (Limits(tokens=40), {}, "tokens", 3),
        (Limits(cost=0.02, prices={"scripted:model": Price(input=1_000, output=0)}), {}, "cost", 2),
        (Limits(steps=6), {}, "steps", 3),
        (Limits(seconds=25), {}, "seconds", 4),
    ],
)
def test_a_loop_ends_by_handing_over_what_it_has(start, shop, limits, options, code, calls):
    """Field case: loops end in an exception with no usable result."""

    async def stuck() -> str:
        await anyio.sleep(10)
        raise Failure("permanent", "no")

    model = ScriptedModel(LOOKUP, default=tool_call(stuck))
    with VirtualClock():
        agent, outcome = start(model, tools=[shop.lookup, stuck], limits=limits, **options)
        assert (outcome.state, outcome.event.kind, outcome.event.code) == ("handed_over", "exhausted", code)
        assert [result.content for result in outcome.event.results] == ["order 7 cost 250"]
        assert (len(model.requests), outcome.usage.calls, outcome.usage.tokens) == (calls, calls, 15 * calls)
        model.add("A fresh turn.")
        assert agent.send("chat", UserQueryReceived(content="Stop that")).event.content == "A fresh turn."


def test_polling_that_makes_progress_is_not_a_loop(start):
    progress = iter(range(10))

    async def poll() -> int:
        return next(progress)

    assert start(ScriptedModel(*[tool_call(poll)] * 10, "Done."), tools=[poll])[1].state == "answered"


def test_a_cycle_of_two_calls_is_a_loop(start):
    model = ScriptedModel(*[LOOKUP, tool_call("lookup", order="8")] * 3)
    assert (start(model, repeats=2)[1].event.code, len(model.requests)) == ("loop", 5)


def test_a_money_limit_with_no_price_is_an_error(start):
    model = ScriptedModel()
    _, outcome = start(model, limits=Limits(cost=1))
    assert (outcome.status, model.requests) == ("failed", []) and "no price" in outcome.event.message


def test_a_money_limit_with_no_reported_usage_stops_the_turn(start):
    limits = Limits(cost=1, prices={"scripted:model": Price(input=1, output=1)})
    _, outcome = start(ScriptedModel(default=LOOKUP, usage=Usage()), limits=limits)
    assert (outcome.status, outcome.usage.calls) == ("waiting", 1) and "no usage" in outcome.event.reason


@pytest.mark.parametrize("stop", ["cancel", "interrupt"])
def test_text_that_was_streamed_before_a_stop_is_kept(tmp_path, stop):
    """Field case: cancelling loses text the user already saw."""
    machine = assistant(ScriptedModel(Streamed(*"0123456789", pause=1)))

    async def stop_after_four():
        async with Agent(machine, store=tmp_path / "runs.db") as agent:
            await agent.asend("chat", UserQueryReceived(content="Count"), start=True, wait=False)
            await anyio.sleep(4.5)
            await (agent.acancel("chat") if stop == "cancel" else agent.asend("chat", Interrupt()))

    with VirtualClock() as clock:
        clock.run(stop_after_four)
    with Agent(machine, store=tmp_path / "runs.db") as later:
        outcome = later.get("chat")
        assert (outcome.status, outcome.state) == (
            ("cancelled", "think") if stop == "cancel" else ("waiting", "interrupted")
        )
        cut = outcome.log.last(LLMRequestFailed)
        assert cut.partial == "0123" and "incomplete" in cut.message
        assert transcript(outcome)[-1].content == "0123 [interrupted]"
