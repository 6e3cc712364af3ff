"""What becomes of a waiting call when the code, its arguments or the rest of the chat change."""

import itertools

import pytest

from stateward.engine import (
    Agent,
    Approve,
    Approver,
    EventRefused,
    Reject,
    UserQueryReceived,
    at_most_once,
    only_if,
    tool,
)
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import transcript
from tests.machines.assistants.messages import echo
from tests.machines.assistants.test_approvers import CUSTOMER, SUPERVISOR, Desk

GO = UserQueryReceived(content="Go")
BOTH = [CUSTOMER, SUPERVISOR]


def deployed(tmp_path, before, after):
    """A chat whose call began to wait under one `approval=`, and an agent that has another."""
    Desk(before, 400, store=tmp_path / "runs.db").agent.close()
    desk = Desk(after, 400)
    desk.paid.clear()  # of its own chat, which is not in the store
    desk.agent = Agent(desk.machine, store=tmp_path / "runs.db")
    return desk


@pytest.mark.parametrize("after", [BOTH, lambda args: BOTH, lambda run, args: BOTH, SUPERVISOR])
def test_a_step_that_a_deploy_adds_is_asked(tmp_path, after):
    desk = deployed(tmp_path, CUSTOMER, after)
    desk.approve("ben")
    assert (desk.paid, desk.waiting.event.approver) == ([], SUPERVISOR)
    desk.approve("sam")
    assert desk.paid == [400]


def test_anybodys_approval_does_not_serve_for_a_step_that_a_deploy_adds(tmp_path):
    desk = deployed(tmp_path, True, CUSTOMER)
    desk.approve("eve")
    assert desk.paid == []
    desk.approve("ben")
    assert desk.paid == [400]


@pytest.mark.parametrize("after", [CUSTOMER, lambda args: False])
def test_a_deploy_takes_no_step_away(tmp_path, after):
    desk = deployed(tmp_path, BOTH, after)
    desk.approve("ben")
    assert (desk.paid, desk.waiting.event.approver) == ([], SUPERVISOR)
    desk.approve("sam")
    assert desk.paid == [400]


def test_a_call_with_steps_to_come_can_only_be_rejected_once_no_tool_has_steps(tmp_path):
    desk = deployed(tmp_path, BOTH, True)
    with pytest.raises(EventRefused, match="needs further approvers"):
        desk.approve("ben")
    assert (desk.agent.send("chat", Reject(call=desk.waiting.id), actor="ben").pending, desk.paid) == ([], [])


def test_a_step_whose_people_change_is_not_asked_again_of_one_who_is_still_among_them():
    rota = itertools.count()
    desk = Desk(lambda run, args: Approver(name="on call", actors=["sam", f"temp {next(rota)}"]))
    desk.approve("sam")
    assert desk.paid == [900]


def test_repeating_an_approval_from_before_an_edit_does_not_undo_the_edit():
    desk = Desk(BOTH)
    desk.approve("ben")
    desk.approve("sam", 600)
    with pytest.raises(EventRefused, match=r'has approved these arguments already.*\{"amount": 600\}'):
        desk.approve("ben", 900)
    desk.approve("ben", 600)
    assert desk.paid == [600]


@pytest.mark.parametrize("answer", [Approve, Reject])
def test_a_second_answer_is_told_that_the_call_has_been_answered(answer):
    desk = Desk(True)
    call = desk.waiting.id
    desk.approve("ben")
    with pytest.raises(EventRefused, match=f"call '{call}' .* has been answered already"):
        desk.agent.send("chat", answer(call=call))


class Shop:
    """A chat that refunds by itself and through two sub-agents, each order at most once."""

    def __init__(self, reply, *, orders=(1,), approval=True, ruled_in="chat", store=None):
        self.paid = []

        @tool(approval=approval)
        async def refund(order: int) -> str:
            self.paid.append(order)
            return "paid"

        def rules(place):
            return [at_most_once(refund, per="order")] if place == ruled_in else []

        def helper(name, orders):
            model = ScriptedModel(default=echo([tool_call(refund, order=order) for order in orders]))
            return assistant(model, tools=[refund], name=name, require=rules("sub-agents"))

        calls = [
            tool_call(refund, order=1) if name == "itself" else tool_call(name, content="Do it")
            for name in reply.split()
        ]
        tools = [refund, helper("billing", orders), helper("returns", [1])]
        machine = assistant(ScriptedModel(default=echo(calls)), tools=tools, require=rules("chat"))
        self.agent = Agent(machine, store=store)

    def start(self):
        return sorted(self.agent.run(GO, id="chat", actor="ben").pending, key=lambda call: call.id)


@pytest.mark.parametrize("reply", ["itself billing", "billing itself", "billing returns"])
@pytest.mark.parametrize("address", ["chat", "call"])
def test_a_waiting_call_is_withdrawn_when_another_run_of_the_chat_forbids_it(reply, address):
    shop = Shop(reply)
    first, _ = shop.start()
    shop.agent.send("chat" if address == "chat" else first.id, Approve(call=first.id))
    outcome = shop.agent.get("chat")
    assert (outcome.pending, shop.paid) == ([], [1])
    assert "at most once per order" in transcript(outcome)[-1].content


@pytest.mark.parametrize("reply", ["billing itself", "billing returns"])
def test_it_is_withdrawn_while_the_sub_agent_that_forbade_it_still_waits(reply, location):
    shop = Shop(reply, orders=(1, 2), store=location)
    first, second, _ = shop.start()
    assert [call.id for call in shop.agent.send("chat", Approve(call=first.id)).pending] == [second.id]
    shop.agent.close()


def test_a_sub_agents_own_rule_withdraws_its_call():
    shop = Shop("billing returns", ruled_in="sub-agents")
    first, _ = shop.start()
    assert shop.agent.send("chat", Approve(call=first.id)).pending == []


def test_a_waiting_call_is_judged_by_its_edited_arguments():
    shop = Shop("billing returns", orders=(2,), approval=BOTH)
    edited, other = shop.start()
    shop.agent.send("chat", Approve(call=edited.id, arguments={"order": 1}), actor="ben")
    shop.agent.send("chat", Approve(call=other.id), actor="ben")
    assert shop.agent.send("chat", Approve(call=other.id), actor="sam").pending == []
    assert shop.paid == [1]


def test_resuming_a_chat_withdraws_a_call_that_a_deploy_has_forbidden(tmp_path):
    @tool(approval=True)
    async def refund() -> str:
        return "paid"

    def agent(*rules):
        machine = assistant(ScriptedModel(default=echo(tool_call(refund))), tools=[refund], require=rules)
        return Agent(machine, store=tmp_path / "runs.db")

    with agent() as before:
        assert before.run(GO, id="chat").pending
    with agent(only_if(refund, lambda log, arguments: "Refunds are closed.")) as after:
        assert "Refunds are closed." in after.resume("chat").event.content
