"""A `Policy` is asked before a person is. One whose answer may depend on the approval still works."""

import pytest

from stateward.engine import Agent, Approve, UserQueryReceived, hook, tool
from stateward.engine.correction import Breaker
from stateward.engine.hooks import InjectHeaders, Policy, RetryCalls
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant


def asked(*hooks):
    paid = []

    @tool(approval=True)
    async def refund(amount: int) -> str:
        paid.append(amount)
        return "paid"

    model = ScriptedModel(tool_call(refund, amount=500), "Done.")
    agent = Agent(assistant(model, tools=[refund]), hooks=hooks)
    return (
        agent,
        agent.run(UserQueryReceived(content="Refund"), id="chat", metadata={"role": "customer"}),
        paid,
    )


def policy(decide):
    return Policy(decide, points=["tool"])


def small(call):
    return call.input["amount"] <= 100


@pytest.mark.parametrize(
    "decide",
    [
        lambda call: call.run.log.last(Approve) is not None,
        lambda call: call.run.log.last(Approve, None) is not None,
        lambda call: call.run.log.count(Approve) == 1,
        lambda call: call.run.metadata.get("role") == "manager",
    ],
)
def test_a_policy_that_looks_at_the_approval_is_left_until_there_is_one(decide):
    agent, outcome, paid = asked(policy(decide))
    agent.send("chat", Approve(call=outcome.pending[0].id), metadata={"role": "manager"})
    assert paid == [500]


def test_such_a_policy_still_denies_the_approved_call():
    agent, outcome, paid = asked(policy(lambda call: call.run.metadata["role"] == "manager"))
    assert agent.send("chat", Approve(call=outcome.pending[0].id)).state == "answered"
    assert paid == []


def test_a_policy_is_left_until_a_hook_has_had_its_chance_to_change_the_arguments():
    @hook("before", "tool")
    def clamp(call):
        return {"amount": min(call.input["amount"], 100)}

    agent, outcome, paid = asked(clamp, policy(small))
    agent.send("chat", Approve(call=outcome.pending[0].id))
    assert paid == [100]


@pytest.mark.parametrize(
    "other",
    [
        hook("after", "tool", id="after")(lambda call, result: None),
        hook("before", "tool", id="elsewhere", only=["lookup"])(lambda call: None),
        hook("before", "tool", id="looks", observer=True)(lambda call: None),
        InjectHeaders({"x-shop": "7"}, only=["refund"]),
        RetryCalls(),
        Breaker(),
    ],
)
def test_hooks_that_cannot_change_the_arguments_do_not_put_it_off(other):
    _, outcome, paid = asked(other, policy(small))
    assert (outcome.state, outcome.children, paid) == ("answered", [], [])
