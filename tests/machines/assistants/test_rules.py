"""Rules on an assistant's tools, and what they mean for approvals."""

import pytest

from stateward.engine import (
    Agent,
    Approve,
    Event,
    Failure,
    Final,
    Machine,
    Reject,
    Run,
    State,
    ToolCallFailed,
    ToolCallSucceeded,
    UserQueryReceived,
    at_most_once,
    hook,
    only_after,
    only_if,
    tool,
)
from stateward.engine.hooks import Policy, PolicyDecided
from stateward.engine.testing import Scenario, ScriptedModel, rehearse, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import Turn, transcript
from tests.machines.assistants.messages import results


def refunding(amount=5, order="7"):
    return tool_call("refund", order=order, amount=amount)


def looking(order="7"):
    return tool_call("lookup", order=order)


def approve(agent, outcome, **options):
    return agent.send("chat", Approve(call=outcome.pending[0].id, **options))


def test_the_model_is_told_the_rule_and_can_then_meet_it(start, shop):
    model = ScriptedModel(refunding(), looking(), refunding(), "Done.")
    _, outcome = start(model, require=[only_after(shop.refund.function, shop.lookup)])
    assert results(model.requests[-1]) == [
        "Error: refund was refused by the rule that it is called only after lookup. "
        "First a call of lookup must succeed.",
        "order 7 cost 250",
        "paid 5",
    ]
    assert (outcome.state, [each.kind for each in outcome.log.all(ToolCallFailed)]) == (
        "answered",
        ["denied"],
    )


def test_a_plain_function_in_a_rule_stands_for_the_tool_made_of_it(start):
    def wipe() -> str:
        raise AssertionError

    model = ScriptedModel(tool_call("tidy"), "No.")
    start(model, tools=[tool(wipe, name="tidy")], require=only_if(wipe, lambda log, arguments: "Never."))
    assert results(model.requests[-1])[0].endswith("Never.")


@pytest.mark.parametrize(("each", "asked"), [(True, 3), (False, 1)])
def test_a_rule_sends_the_call_to_a_person(start, shop, each, asked):
    model = ScriptedModel(refunding(1), refunding(2), refunding(3), "Done.")
    agent, outcome = start(model, require=[only_after(shop.refund, Approve, each=each)])
    assert shop.done == []
    for _ in range(asked):
        outcome = approve(agent, outcome)
    assert (outcome.state, len(shop.done)) == ("answered", 3)


def test_one_approval_serves_the_rule_and_the_tool(start, shop):
    agent, outcome = start(
        ScriptedModel(refunding(500), "Done."), require=only_after(shop.refund, Approve, each=True)
    )
    assert (approve(agent, outcome).state, len(shop.done)) == ("answered", 1)


@pytest.mark.parametrize("each", [True, False])
def test_an_approval_of_another_tool_or_a_rejection_does_not_count(start, shop, each):
    model = ScriptedModel(refunding(500), looking(), looking(), "Done.")
    agent, outcome = start(model, require=only_after(shop.lookup, Approve, each=each))
    outcome = agent.send("chat", Reject(call=approve(agent, outcome).pending[0].id))
    assert ([call.event.name for call in outcome.pending], shop.done) == (["lookup"], [("refund", "7", 500)])


def test_an_approval_serves_no_call_but_its_own(start, shop):
    async def attempt(run, amount):
        with pytest.raises(Failure, match="a person must approve the call"):
            await run.call(shop.refund, "7", amount)

    @hook("before", "tool", only="refund")
    async def first(call):
        if call.input["amount"] == 5:
            await attempt(call.run, 6)

    @hook("after", "tool", only="refund")
    async def again(call, result):
        if not shop.done[1:]:
            shop.done.append("again")
            await attempt(call.run, 4)

    @tool(approval=True)
    async def wrapper(run: Run) -> str:
        await attempt(run, 7)
        return "refused"

    model = ScriptedModel(refunding(), tool_call(wrapper), "Done.")
    options = {"tools": [shop.refund, wrapper], "hooks": [first, again]}
    agent, outcome = start(model, require=only_after(shop.refund, Approve, each=True), **options)
    approve(agent, approve(agent, outcome))
    assert (results(model.requests[-1]), shop.done) == (["paid 5", "refused"], [("refund", "7", 5), "again"])


def test_an_approval_that_the_chat_took_for_something_else_serves_no_call(shop):
    turn, ask, end = Turn(ScriptedModel(refunding()), tools=shop.tools), State("ask"), Final("end")
    rows = [ask.on(Approve).to(turn), turn.rows(answered=end, handed_over=end, failed=end)]
    with Agent(
        Machine("own", rows, initial=ask, require=only_after(shop.refund, Approve, each=True))
    ) as agent:
        agent.run(UserQueryReceived(content="Hello"), id="chat")
        assert (len(agent.send("chat", Approve()).pending), shop.done) == (1, [])


def test_edited_arguments_are_judged_too(start, shop):
    model = ScriptedModel(refunding(500), refunding(500), "Done.")
    rules = (
        only_if(shop.refund, lambda log, a: a["amount"] < 900 or "Too much."),
        only_after(shop.refund, Approve, each=True),
    )
    agent, outcome = start(model, require=rules)
    outcome = approve(agent, outcome, arguments={"order": "7", "amount": 900})
    [told] = results(model.requests[-1])
    assert (shop.done, told.endswith("Too much."), "was made" in told, "900" in told) == (
        [],
        True,
        False,
        True,
    )
    approve(agent, outcome, arguments={"order": "7", "amount": 800})
    assert shop.done == [("refund", "7", 800)]


def test_a_forbidden_call_is_not_put_before_a_person(start, shop):
    calls = [refunding(500), refunding(600), refunding(700, "8"), refunding(5, "8"), refunding(999, "9")]
    model = ScriptedModel(calls, "Done.")
    policy = Policy(lambda call: call.input["amount"] < 900 or "Too much.", points=["tool"])
    agent, outcome = start(model, require=at_most_once(shop.refund, per="order"), hooks=[policy])
    assert [call.event.arguments["amount"] for call in outcome.pending] == [500]
    outcome = approve(agent, outcome)
    told = results(model.requests[-1])
    assert [told[0], told[3], told[4]] == ["paid 500", "paid 5", "Error: Too much."]
    assert ("comes before it" in told[1], "called for this order already" in told[2]) == (True, True)
    assert [each.allowed for each in outcome.log.all(PolicyDecided)] == [True, False]


def test_a_policy_is_asked_before_a_person_where_there_is_no_rule(start, shop):
    model = ScriptedModel(refunding(500), "No.")
    _, outcome = start(model, agent_hooks=[Policy(lambda call: "Closed.", points=["tool"])])
    assert (outcome.state, outcome.children, results(model.requests[-1])) == (
        "answered",
        [],
        ["Error: Closed."],
    )


def test_a_call_for_approval_is_judged_after_the_other_calls_of_its_reply(start, shop):
    _, outcome = start(
        ScriptedModel([refunding(500), looking()]), require=only_after(shop.refund, shop.lookup)
    )
    assert len(outcome.pending) == 1


def under_1000(log, arguments):
    paid = sum(float(call.result.split()[1]) for call in log.all(ToolCallSucceeded))
    return paid + arguments["amount"] <= 1000 or "That is over the chat's limit."


def test_a_waiting_call_that_has_become_forbidden_is_withdrawn(start, shop):
    model = ScriptedModel([refunding(600), refunding(700), refunding(300)], "Done.")
    agent, outcome = start(model, require=only_if(shop.refund, under_1000))
    assert len(outcome.pending) == 3
    outcome = approve(agent, outcome)
    assert [call.event.arguments["amount"] for call in outcome.pending] == [300]
    assert approve(agent, outcome).state == "answered"
    first, second, third = results(model.requests[-1])
    assert (first, second.endswith("That is over the chat's limit."), third) == ("paid 600", True, "paid 300")


def test_a_call_is_judged_again_just_before_it_is_made(start, shop):
    is_open = [True]
    model = ScriptedModel(refunding(500), "Done.")
    agent, outcome = start(model, require=only_if(shop.refund, lambda log, a: is_open[0] or "Closed."))
    is_open[0] = False
    approve(agent, outcome)
    assert (shop.done, results(model.requests[-1])[0][-7:]) == ([], "Closed.")


def test_a_call_in_doubt_is_not_offered_for_another_go(start):
    @tool
    async def charge() -> str:
        raise Failure("unknown", "no reply")

    model = ScriptedModel(tool_call(charge), tool_call(charge), "I cannot.")
    agent, outcome = start(model, tools=[charge], require=at_most_once(charge))
    assert outcome.state == "handed_over"
    outcome = agent.send("chat", UserQueryReceived(content="Try again"))
    assert (outcome.state, "may have taken effect" in results(model.requests[-1])[-1]) == ("answered", True)


class Checked(Event, internal=True):
    pass


@pytest.mark.parametrize("approval", [False, True])
@pytest.mark.parametrize("has_row", [False, True])
def test_an_event_that_a_tool_returns_counts_once(shop, has_row, approval):
    @tool(approval=approval)
    async def check() -> Checked:
        return Checked()

    model = ScriptedModel(refunding(1), [tool_call(check), refunding(2)], refunding(3), refunding(4), "Done.")
    turn, end = Turn(model, tools=[check, shop.refund]), Final("end")
    rows = [turn.rows(answered=end, handed_over=end, failed=end), [turn.on(Checked).to(turn)] * has_row]
    with Agent(
        Machine("own", rows, initial=turn, require=only_after(shop.refund, Checked, each=True))
    ) as agent:
        outcome = agent.run(UserQueryReceived(content="Hello"), id="chat")
        outcome = approve(agent, outcome) if approval else outcome
    assert (outcome.status, [amount for _, _, amount in shop.done]) in (("done", [2]), ("done", [3]))


def test_rules_hold_tools_that_are_a_function_of_the_run(start, shop):
    model = ScriptedModel(refunding(1), refunding(2), "Done.")
    rules = only_after(shop.refund, Approve, each=True), at_most_once(shop.refund)
    agent, outcome = start(model, tools=lambda run: shop.tools, require=rules)
    assert (approve(agent, outcome).state, shop.done) == ("answered", [("refund", "7", 1)])


def test_a_history_that_a_client_sends_satisfies_no_rule(start, shop):
    rule = only_after(shop.refund, shop.lookup)
    _, earlier = start(ScriptedModel(looking(), "Found."), require=rule)
    with Agent(assistant(ScriptedModel(refunding(), "No."), tools=shop.tools, require=rule)) as agent:
        agent.run(UserQueryReceived(content="Refund it", history=transcript(earlier)))
    assert shop.done == [("lookup", "7")]


@pytest.mark.slow
def test_a_rehearsal_breaks_no_rule_whatever_fails():
    @tool
    async def pay(run: Run, amount: int) -> str:
        run.deps.append(amount)
        return "paid"

    def reckless(request):
        return "Done." if results(request)[3:] else [tool_call(pay, amount=n) for n in (1, 2)]

    def machine(paid):
        rules = only_after(pay, Approve, each=True), at_most_once(pay)
        return assistant(ScriptedModel(default=reckless), tools=[pay], chat=False, require=rules)

    def paid_at_most_once(outcome, paid):
        assert len(paid) <= 1

    answers = [lambda run: Approve(call=run.id) if run.state == "awaiting_approval" else None] * 2
    query = UserQueryReceived(content="Pay")
    report = rehearse(
        Scenario(machine, query, deps=list, answers=answers, invariants=[paid_at_most_once]), combinations=0
    )
    assert report, report
