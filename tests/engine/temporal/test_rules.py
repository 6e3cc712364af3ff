"""Rules on tools, on Temporal."""

import pytest

from stateward.engine import Approve, UserQueryReceived, at_most_once, only_after, only_if
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.machines.assistants.messages import results
from tests.support.bank import Bank, Teller, one_customer, said

pytestmark = pytest.mark.temporal


def test_an_assistant_is_held_to_its_rules(both):
    def scene(make):
        bank = Bank(pause=0.01)
        names = [tool_call("sign_in", customer=name) for name in ("ann", "ann ")]
        refunds = [tool_call("refund", order=order) for order in (1, 1, 2)]
        model = ScriptedModel(refunds[0], names, refunds, refunds[0], "Done.")
        rules = [
            only_after(bank.refund, bank.sign_in),
            only_if(bank.sign_in, one_customer),
            only_after(bank.refund, Approve, each=True),
            at_most_once(bank.refund, per="order"),
            only_if(bank.refund, lambda log, arguments: ("refund", 1) not in bank.done),
        ]
        agent = make(assistant(model, tools=bank.tools, require=rules))
        first, _ = agent.run(UserQueryReceived(content="Refund them"), id="chat").pending
        outcome = agent.send("chat", Approve(call=first.id))
        refused = sum("refused by the rule" in text for text in results(model.requests[-1]))
        return outcome.state, [name for name, _ in bank.done], refused

    assert both(scene, lambda run: (run.status, run.path)) == ("answered", ["sign_in", "refund"], 5)


def test_of_cousins_on_two_workers_one_makes_the_call(cluster):
    bank, teller = Bank(pause=0.05), Teller()
    machine = teller.machine(at_most_once(bank.refund), child=teller.child(2))
    agent, _ = cluster(machine), cluster(machine)
    agent.run(id="chat")
    assert sorted(teller.spread(agent, *[lambda run: run.call(bank.refund)] * 4)) == [*["denied"] * 3, "paid"]
    assert (said(teller.do(agent, lambda run: run.call(bank.refund))), len(bank.done)) == ("denied", 1)
