"""Rules on calls that wait in the middle: for an answer, for a second approver, or for a sub-agent."""

import pytest

from stateward.engine import (
    Approve,
    Approver,
    Failure,
    Question,
    Respond,
    Run,
    at_most_once,
    only_after,
    only_if,
    tool,
)
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.machines.assistants.messages import results
from tests.support.bank import Bank, customers, one_customer


class Code(Question[int]):
    customer: str

    async def answered(self, run: Run, code: int) -> str:
        if code != 1234:
            raise Failure("permanent", "wrong code")
        return self.customer


@tool
async def sign_in(customer: str) -> Code:
    return Code(text="Your code?", customer=customer)


def test_a_guard_is_asked_again_when_its_call_has_its_answer(start):
    model = ScriptedModel([tool_call(sign_in, customer=name) for name in "ab"], "Done.")
    agent, outcome = start(model, tools=[sign_in], require=only_if(sign_in, one_customer))
    for call in outcome.pending:
        agent.send("chat", Respond(call=call.id, answer=1234))
    first, second = results(model.requests[-1])
    assert (first, second.endswith("Another customer is signed in.")) == ("a", True)


def test_a_call_that_has_asked_its_question_counts_however_it_ends(start):
    model = ScriptedModel(*[tool_call(sign_in, customer="a")] * 2, "Done.")
    agent, outcome = start(model, tools=[sign_in], require=at_most_once(sign_in))
    assert agent.send("chat", Respond(call=outcome.pending[0].id, answer=1)).state == "answered"


def test_a_waiting_call_is_judged_as_its_last_approver_left_it(start):
    @tool(approval=lambda args: [Approver(name="clerk"), Approver(name="manager")])
    async def pay(order: int) -> str:
        return "paid"

    def approve(call, **options):
        return agent.send("chat", Approve(call=call.id, **options), actor=call.event.approver.name)

    model = ScriptedModel([tool_call(pay, order=n) for n in (1, 2)], "Done.")
    agent, outcome = start(model, tools=[pay], require=at_most_once(pay, per="order"))
    for index, order in ((0, 3), (1, 1)):
        outcome = approve(outcome.pending[index], arguments={"order": order})
    while outcome.pending:
        outcome = approve(outcome.pending[-1], arguments=outcome.pending[-1].event.arguments)
    assert [text[-4:] for text in results(model.requests[-1])] == ["paid", "paid"]


def test_a_machine_in_a_rule_stands_for_the_tool_made_of_it(start):
    helper, model = (
        assistant(ScriptedModel("Hi."), name="helper"),
        ScriptedModel(tool_call("ask", content="Go"), "No."),
    )
    start(model, tools=[tool(helper, name="ask")], require=only_if(helper, lambda log, arguments: "Never."))
    assert results(model.requests[-1])[0].endswith("Never.")


@pytest.mark.parametrize("owner", ["chat", "sub-agent"])
def test_asking_a_sub_agent_twice_gets_round_no_rule(start, owner):
    bank, seen = Bank(), []
    rules = [
        only_after(bank.refund, bank.sign_in),
        only_if(bank.refund, lambda log, arguments: not seen.append(customers(log))),
        only_after(bank.refund, Approve, each=True),
        at_most_once(bank.refund, per="order"),
    ]
    inner = ScriptedModel(default=lambda request: "Tried." if results(request) else tool_call("refund"))
    billing = assistant(inner, tools=[bank.refund], name="billing", require=rules * (owner != "chat"))
    task = tool_call("billing", content="Refund")
    model = ScriptedModel(task, tool_call("sign_in", customer="ann"), task, task, "Done.")
    agent, outcome = start(model, tools=[bank.sign_in, billing], require=rules * (owner == "chat"))
    assert agent.send("chat", Approve(call=outcome.pending[0].id)).state == "answered"
    assert (bank.done, seen[-1]) == ([("sign_in", "ann"), ("refund", 7)], ["ann"])
