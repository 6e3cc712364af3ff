import json
from datetime import timedelta

import anyio
import pytest
from pydantic import Field, model_validator

from stateward.diagrams import diff
from stateward.engine import (
    Agent,
    Approve,
    Approver,
    Each,
    Event,
    EventRefused,
    Failed,
    Failure,
    Joined,
    Limits,
    Machine,
    Respond,
    Retry,
    Run,
    State,
    UserQueryReceived,
    at_most_once,
    hook,
    only_after,
    state,
    tool,
)
from stateward.engine.hooks import Policy
from stateward.engine.testing import Scenario, ScriptedModel, VirtualClock, replay, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import Interrupt, Turn, transcript
from tests.machines.assistants.crashes import breaches_after_a_crash
from tests.machines.assistants.messages import echo
from tests.machines.assistants.test_questions import GO, book, booking
from tests.support.calls import agent_for
from tests.support.kit import done, gave_up


@tool(approval=lambda args: args.amount > 100)
async def refund(run: Run, amount: int) -> str:
    run.deps.append(f"paid {amount}")
    if amount == 13:
        raise Failure("unknown", "the reply was lost")
    return f"paid {amount}"


def task(name, text="Do it"):
    return tool_call(name, content=text)


def calling(calls, tools, **options):
    """An assistant that makes these calls for each query, and answers with their results."""
    return assistant(ScriptedModel(default=echo(calls)), tools=tools, retry=Retry(wait=0), **options)


def billing(*amounts, **options):
    return calling(
        [tool_call(refund, amount=amount) for amount in amounts], [refund], name="billing", **options
    )


def chat(*tools, calls=None, agent=None, **options):
    calls = calls or [task(tools[0].name)]
    made = Agent(calling(calls, tools, **options), deps=[], **(agent or {}))
    return made, made.run(GO, id="chat", actor="ben")


def paid(agent):
    return agent._services.deps


class Order(Event):
    """Ship an order."""

    item: str = Field(description="What to ship")
    count: int = Field(1, ge=1)
    weight: float = 1

    @model_validator(mode="after")
    def _allowed(self):
        if self.item == "lava":
            raise ValueError("it cannot be shipped")
        return self


class Shipped(Event):
    parcel: str


def shipping(waits=False):
    @state
    async def ship(run, order: Order) -> Shipped:
        run.deps.append(f"shipped {order.count} {order.item}")
        await anyio.sleep(3600 if order.item == "slow" else 0)
        return Shipped(parcel="P1")

    confirm = State("confirm")
    ending = (
        [ship.on(Shipped).to(confirm), confirm.on(Approve).to(done)] if waits else ship.on(Shipped).to(done)
    )
    return Machine("shipping", ending, ship.on(Failed).to(gave_up), initial=ship)


@pytest.mark.parametrize(
    "options", [{}, {"chat": False}, {"name": "expert"}, {"name": "expert", "chat": False}]
)
def test_any_assistant_is_a_tool_and_the_two_conversations_stay_apart(options):
    inner = ScriptedModel("Rome")
    expert = tool(assistant(inner, **options), name="geography", description="Knows capitals.")
    outer = ScriptedModel(task("geography", "Capital of Italy?"), "It is Rome.")
    agent = Agent(assistant(outer, tools=[expert]))
    outcome = agent.run(UserQueryReceived(content="A private question"))
    assert agent.machine.check(strict=True)
    [schema] = outer.requests[0].tools
    assert (schema.description, list(schema.json_schema["properties"])) == ("Knows capitals.", ["content"])
    assert [message.content for message in inner.requests[0].messages] == ["Capital of Italy?"]
    assert [message.content for message in transcript(outcome)] == [
        "A private question",
        "",
        "Rome",
        "It is Rome.",
    ]
    assert (outcome.usage.calls, outcome.usage.input_tokens, outcome.degraded) == (3, 30, False)


def test_a_bare_assistant_with_no_name_is_a_tool_too():
    _, outcome = chat(assistant(ScriptedModel("Rome")), calls=[task("subagent")])
    assert outcome.event.content == "Rome"


def test_a_chat_that_is_a_tool_keeps_its_tools_and_rules_even_if_they_came_from_generators():
    calls = [tool_call(refund, amount=n) for n in (1, 2)]
    agent, _ = chat(calling(calls, iter([refund]), name="billing", require=iter([at_most_once(refund)])))
    assert len(paid(agent)) == 1


def test_any_machine_takes_its_first_event_as_arguments_and_gives_its_last():
    made = tool(shipping())
    assert made.schema.description == "Ship an order."
    assert made.schema.json_schema["required"] == ["item"]
    assert made.schema.json_schema["properties"]["item"]["description"] == "What to ship"
    agent, outcome = chat(made, calls=[tool_call(made, item="tea", count=2)])
    assert json.loads(outcome.event.content) == {"event": "Shipped", "data": {"parcel": "P1"}}
    assert paid(agent) == ["shipped 2 tea"]


@pytest.mark.parametrize(
    "arguments", ['{"item": "lava"}', '{"item": "a", "count": 0}', '{"item": "a", "weight": NaN}']
)
def test_arguments_that_are_no_first_event_start_nothing(arguments):
    agent, outcome = chat(shipping(), calls=[tool_call("shipping", arguments)])
    assert "bad arguments for shipping" in outcome.event.content
    assert (outcome.children, paid(agent)) == ([], [])


def test_a_machine_that_cannot_be_a_tool_is_refused_with_the_fix():
    wait, turn, rest = State("wait"), Turn(ScriptedModel()), State("rest")
    own_chat = [
        turn.rows(answered=rest, handed_over=rest, failed=gave_up),
        rest.on(UserQueryReceived).to(turn),
    ]
    for machine, fix in (
        (Machine("vague", wait.on(Approve).to(done), initial=wait), "Have 'wait' take one type"),
        (Machine("monitor", wait.on(Approve).stay(), initial=wait, forever=True), "Drop forever=True"),
        (Machine("chat", own_chat, initial=turn), "Lead its turn to a Final"),
    ):
        with pytest.raises(TypeError, match=fix):
            tool(machine)
    each = Each[Order]("each", shipping())
    assert (
        "item"
        in tool(Machine("typed", each.on(Joined).to(done), initial=each)).schema.json_schema["properties"]
    )
    outcome = agent_for(lambda run: run.call(tool(shipping()), item="tea")).run()
    assert "use Each(name, machine)" in outcome.event.message


def test_approvals_and_questions_at_any_depth_are_answered_through_the_chat(location):
    def machine():
        middle = calling(
            [task("billing"), task("travel")], [billing(500), booking(name="travel")], name="desk"
        )
        return calling([task("desk")], [middle])

    done = []
    with Agent(machine(), store=location, deps=done) as agent:
        approval, question = agent.run(GO, id="chat").pending
    assert (approval.event.arguments, question.event.text) == ({"amount": 500}, "Which seat?")
    with Agent(machine(), store=location, deps=done) as agent:
        left = agent.send("chat", Respond(call=question.id, answer={"row": 4})).pending
        assert [run.id for run in left] == [approval.id]
        outcome = agent.send("chat", Approve(call=approval.id))
        assert (outcome.event.content, outcome.usage.calls) == ("paid 500 | row 4", 8)
    assert sorted(done) == ["booked 4 on hold-LX1", "held LX1", "paid 500"]


def test_an_answer_that_names_a_call_never_goes_to_a_machine_that_would_take_any():
    agent, outcome = chat(
        billing(500), shipping(waits=True), calls=[task("billing"), tool_call("shipping", item="a")]
    )
    refunding, confirming = (run.id for run in outcome.pending)
    agent.send("chat", Approve(call=refunding))
    with pytest.raises(EventRefused):
        agent.send("chat", Approve(call=refunding))
    assert [run.id for run in agent.get("chat").pending] == [confirming]


def test_the_call_itself_can_need_approval_and_an_edit_reaches_the_sub_agent():
    made = tool(
        shipping(), approval=lambda args: args.count > 1 and Approver(name="customer", requester=True)
    )
    agent, outcome = chat(made, calls=[tool_call(made, item="tea", count=9)])
    assert paid(agent) == []
    agent.send(
        "chat", Approve(call=outcome.pending[0].id, arguments={"item": "tea", "count": 2}), actor="ben"
    )
    assert paid(agent) == ["shipped 2 tea"]


@pytest.mark.anyio
async def test_several_in_one_reply_run_side_by_side_even_with_hooks():
    arrived, both = [], anyio.Event()

    async def meet(request):
        arrived.append(request)
        if len(arrived) == 2:
            both.set()
        await both.wait()
        return request.messages[0].content

    expert = assistant(ScriptedModel(default=meet), name="expert")
    machine = calling([task("expert", "a"), task("expert", "b")], [expert])
    async with Agent(machine, hooks=[Policy(lambda call: True)]) as agent:
        with anyio.fail_after(20):
            assert (await agent.arun(GO)).event.content == "a | b"


def test_it_draws_on_the_parents_limits():
    looping = ScriptedModel(default=lambda request: tool_call(refund, amount=len(request.messages) * 2))
    _, outcome = chat(assistant(looping, tools=[refund], name="billing"), agent={"limits": Limits(calls=4)})
    assert (outcome.state, outcome.event.code) == ("handed_over", "calls")
    assert (len(looping.requests), outcome.usage.calls) == (3, 4)


@pytest.mark.parametrize("how", ["interrupt", "cancel the call", "cancel the sub-agent", "time out"])
def test_a_sub_agent_that_is_stopped_leaves_nothing_waiting_and_its_usage_counts(how):
    with VirtualClock() as clock:
        agent, outcome = chat(tool(billing(500), timeout=60))
        [call] = outcome.children
        {
            "interrupt": lambda: agent.send("chat", Interrupt()),
            "cancel the call": lambda: agent.cancel(call.id),
            "cancel the sub-agent": lambda: agent.cancel(call.children[0].id),
            "time out": lambda: clock.advance(timedelta(seconds=60), agent),
        }[how]()
        after = agent.get("chat")
        assert [run.id for run in agent.runs(children=True, status="waiting")] == ["chat"]
        assert after.usage.calls == (3 if after.state == "answered" else 2)
        assert (after.state == "answered") == (how in ("cancel the sub-agent", "time out"))
        assert (
            agent.send("chat", GO).pending[0].event.name == "refund"
        )  # it had done nothing, so it may start again
    assert paid(agent) == []


def test_cancelling_the_chat_cancels_every_descendant():
    agent, _ = chat(billing(500))
    agent.cancel("chat")
    assert [run.status for run in agent.runs(children=True)] == ["cancelled"] * 4


def test_a_hand_over_is_told_to_the_model_with_what_had_been_done():
    down = ScriptedModel(tool_call(refund, amount=5), default=Failure("permanent", "the model is gone"))
    _, outcome = chat(assistant(down, tools=[refund], name="billing"))
    assert outcome.event.content == (
        "Error: billing stopped with no answer: the model is gone. "
        'It had got this far, which a new call would not know: refund {"amount": 5} (done).'
    )
    assert outcome.degraded and transcript(outcome)[-2].is_error


def test_a_bug_in_a_sub_agent_is_told_to_the_model_without_what_was_raised():
    @tool(repeatable=True)
    def divide() -> float:
        return 1 / 0

    _, outcome = chat(calling([tool_call(divide)], [divide], name="maths"))
    assert outcome.event.content == "Error: maths broke, through no fault of the call."
    assert outcome.degraded and "1 / 0" in outcome.children[0].children[0].event.traceback


def test_after_an_effect_in_doubt_a_reworded_call_needs_a_person_once():
    inner = ScriptedModel(tool_call(refund, amount=13), default="Checked.")
    outer = ScriptedModel(
        task("billing", "Refund"), task("billing", "Please refund"), "Ok", task("billing"), "Ok"
    )
    agent = Agent(assistant(outer, tools=[assistant(inner, tools=[refund], name="billing")]), deps=[])
    outcome = agent.run(GO, id="chat")
    assert (outcome.state, outcome.event.kind) == ("handed_over", "unknown")
    [waiting] = agent.send("chat", GO).pending
    assert 'refund {"amount": 13} (may or may not have taken effect)' in waiting.event.reason
    assert (len(inner.requests), paid(agent)) == (1, ["paid 13"])
    agent.send("chat", Approve(call=waiting.id))
    assert agent.send("chat", GO).state == "answered"


def test_an_interrupted_sub_agent_that_had_acted_is_not_started_again_unasked():
    agent, _ = chat(billing(5, 500))
    agent.send("chat", Interrupt())
    assert 'refund {"amount": 5} (done)' in agent.send("chat", GO).pending[0].event.reason
    assert paid(agent) == ["paid 5"]


def test_a_step_that_is_cut_short_by_the_timeout_is_in_doubt():
    with VirtualClock():
        _, outcome = chat(tool(shipping(), timeout=60), calls=[tool_call("shipping", item="slow")])
    assert (outcome.state, outcome.event.kind) == ("handed_over", "unknown")
    assert "the step 'ship' (may or may not" in transcript(outcome)[-1].content


def test_hooks_and_policy_see_one_tool_call():
    seen = []

    @hook("before", "tool")
    def reword(call):
        seen.append(call.name)
        return {"content": call.input["content"] + "!"}

    @hook("after", "tool")
    def shout(call, result):
        return result.upper()

    parrot = assistant(ScriptedModel(default=lambda request: request.messages[0].content), name="parrot")
    policy = Policy(lambda call: "rude" not in call.input["content"] or "be polite", points=["tool"])
    agent, outcome = chat(
        parrot,
        calls=[task("parrot", "hello"), task("parrot", "rude")],
        agent={"hooks": [reword, shout, policy]},
    )
    assert (outcome.event.content, seen) == ("HELLO! | Error: be polite", ["parrot"] * 2)
    assert [run.machine for run in agent.runs(children=True)].count("parrot") == 1


def test_rules_hold_the_call_and_the_calls_inside_it():
    expert = billing(5)
    agent, outcome = chat(
        expert, calls=[task("billing", "a"), task("billing", "b")], require=at_most_once(expert)
    )
    assert (paid(agent), outcome.event.content.count("refused by the rule")) == (["paid 5"], 1)
    agent, outcome = chat(expert, book, require=only_after(refund, book))
    assert (paid(agent), outcome.event.content.count("refused by the rule")) == ([], 1)


@pytest.mark.parametrize("verdict", ["Fine.", Failure("permanent", "down")])
def test_it_has_succeeded_for_a_rule_only_if_it_gave_an_answer(verdict):
    reviewer = assistant(ScriptedModel(verdict), name="reviewer")
    model = ScriptedModel(task("reviewer"), tool_call(refund, amount=5), "Done")
    agent = Agent(assistant(model, tools=[reviewer, refund], require=only_after(refund, reviewer)), deps=[])
    agent.run(GO)
    assert paid(agent) == (["paid 5"] if verdict == "Fine." else [])


@pytest.mark.slow
def test_no_crash_repeats_an_effect():
    def nothing_twice(outcome, done):
        return len(done) == len(set(done))

    machine = calling([task("billing")], [billing(5, 500)], chat=False)
    scenario = Scenario(machine, GO, deps=list, answers=[Approve()], invariants=[nothing_twice])
    assert replay(scenario).outcome.event.content == "paid 5 | paid 500"
    assert breaches_after_a_crash(scenario) == {}


def test_check_the_diagram_and_diff_look_inside_it():
    def parent(child):
        return calling([], [child])

    assert "'shipping/confirm' can wait for Approve for ever" in str(parent(shipping(waits=True)).check())
    assert "billing.think" in parent(billing(5)).to_dot()
    before, same, after = (parent(billing(5, system=text)).to_graph() for text in ("Pay.", "Pay.", "Refuse."))
    assert "system" in str(diff(before, after)) and not diff(before, same)


def test_a_call_that_waited_before_the_assistant_had_a_sub_agent_can_still_be_approved():
    old, outcome = chat(refund, calls=[tool_call(refund, amount=500)])
    new = Agent(calling([], [refund, billing(5)]), store=old._store, deps=[])
    assert new.send("chat", Approve(call=outcome.pending[0].id)).event.content == "paid 500"


def test_a_new_message_withdraws_the_approvals_inside_it():
    agent, _ = chat(billing(500), withdraw_on_query=True)
    agent.send("chat", UserQueryReceived(content="No, wait!"))
    told = [message.content for message in transcript(agent.get("chat"))]
    assert "No, wait!" in told and "cancelled before anyone approved it" in told[2] and paid(agent) == []


def test_the_function_of_a_sub_agent_makes_another_with_other_terms():
    agent, _ = chat(tool(tool(billing(5)).function, name="again"))
    assert paid(agent) == ["paid 5"]


def test_a_rehearsal_goes_on_when_a_late_answer_is_what_makes_a_question_lapse():
    machine = calling([task("travel")], [booking("A", "B", name="travel")], chat=False)
    scenario = Scenario(machine, GO, deps=list, answers=[Respond(answer={"row": 2})])
    for hung in (2, 3):  # while one call hangs, nothing fires the timer of the other's question
        trial = replay(scenario, [f"state:route#{hung}=hang"])
        assert (trial.broken, trial.outcome.state) == ({}, "answered")
