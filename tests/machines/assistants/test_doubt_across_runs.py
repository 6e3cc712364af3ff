"""A call in doubt is known wherever in its chat the same call is next made."""

import pytest

from stateward.engine import Agent, Approve, Approver, Failure, Run, UserQueryReceived, hook, tool
from stateward.engine.testing import Scenario, ScriptedModel, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import RetryTurn, transcript
from tests.machines.assistants.crashes import breaches_after_a_crash
from tests.machines.assistants.messages import echo

GO = UserQueryReceived(content="Go")
WARNING = "An earlier call like this one may have taken effect."
CUSTOMER = Approver(name="customer", requester=True)


class Desk:
    """A chat that can refund by itself, or through sub-agents. The reply to the first refund is lost."""

    def __init__(self, *replies, approval=False, store=None, hooks=()):
        self.paid = []

        @tool(approval=approval, hooks=hooks)
        async def refund(amount: float, note: str = "") -> str:
            self.paid.append(amount)
            if len(self.paid) == 1:
                raise Failure("unknown", "the reply was lost")
            return "paid"

        def calling(name, call, tools):
            return assistant(ScriptedModel(default=echo(call)), tools=tools, name=name)

        calls = {name: tool_call(name, content="Do it") for name in ("billing", "returns", "manager")}
        calls |= {"itself": tool_call(refund, amount=50.0, note=""), "other": tool_call(refund, amount=7)}
        billing, returns, clerk = (
            calling(name, tool_call(refund, amount=50), [refund]) for name in ("billing", "returns", "clerk")
        )
        manager = calling("manager", tool_call("clerk", content="Do it"), [clerk])
        model = ScriptedModel(*([calls[name] for name in each.split()] for each in replies), default="Done.")
        self.agent = Agent(assistant(model, tools=[refund, billing, returns, manager]), store=store)
        self.first = self.agent.run(GO, id="chat", actor="ann")

    def approve(self, call):
        return self.agent.send("chat", Approve(call=call.id), actor="ann")

    def up_to_the_refund(self):
        outcome = self.agent.send("chat", RetryTurn(), actor="ann")
        while outcome.pending and outcome.pending[0].event.name != "refund":
            outcome = self.approve(outcome.pending[0])
        return outcome


PLACES = ("itself", "billing", "returns", "manager")


@pytest.mark.slow
@pytest.mark.parametrize("second", PLACES)
@pytest.mark.parametrize("first", ["itself", "billing", "manager"])
def test_the_same_call_needs_a_person_wherever_it_is_made(first, second):
    desk = Desk(first, second)
    assert desk.first.state == "handed_over"
    [call] = desk.up_to_the_refund().pending
    assert (call.event.reason, desk.paid) == (WARNING, [50])


@hook("before", "tool", only="refund")
def in_cents(call):
    return {**call.input, "amount": call.input["amount"] * 100}


@pytest.mark.parametrize(
    "places", [("itself", "billing"), ("billing", "itself"), ("billing", "returns"), ("manager", "billing")]
)
def test_a_hook_that_rewrites_the_arguments_hides_neither_the_doubt_nor_its_settling(places):
    desk = Desk(*places, "returns", hooks=[in_cents])
    [call] = desk.up_to_the_refund().pending
    assert (call.event.reason, desk.paid) == (WARNING, [5000])
    assert (desk.approve(call).state, desk.paid) == ("answered", [5000] * 3)


def test_the_calls_own_approver_is_warned(location):
    desk = Desk("billing", "billing", approval=CUSTOMER, store=location)
    desk.approve(desk.first.pending[0])
    [call] = desk.up_to_the_refund().pending
    assert (call.event.approver, call.event.reason) == (CUSTOMER, WARNING)
    desk.agent.close()


def test_a_call_with_other_arguments_is_made():
    desk = Desk("billing", "other")
    assert (desk.up_to_the_refund().state, desk.paid) == ("answered", [50, 7])


@pytest.mark.parametrize("places", [("billing", "itself", "returns"), ("itself", "billing", "itself")])
def test_a_success_settles_the_doubt_for_the_whole_chat(places):
    desk = Desk(*places)
    [call] = desk.up_to_the_refund().pending
    assert (desk.approve(call).state, desk.paid) == ("answered", [50] * 3)


def test_an_approval_of_a_call_that_was_shown_before_the_doubt_arose_does_not_make_it():
    desk = Desk("billing returns", approval=True)
    one, other = desk.first.pending
    desk.approve(one)
    outcome = desk.approve(other)
    assert desk.paid == [50]
    assert "approved, but not made" in transcript(outcome)[-1].content


@pytest.mark.slow
@pytest.mark.parametrize("hooks", [[], [in_cents]])
def test_no_crash_has_a_sub_agents_call_made_twice_without_a_warning(hooks):
    @tool(hooks=hooks)
    async def refund(run: Run, amount: int) -> str:
        run.deps.append(amount)
        return "paid"

    def twice_only_if_warned(outcome, paid):
        asked = [r.data for child in outcome.children for r in child.records if r.type == "ApprovalRequested"]
        return len(paid) <= 1 or any(each["reason"] == WARNING for each in asked)

    def again_if_in_doubt(request):
        if request.messages[-1].role != "tool":
            return tool_call("billing", content="Do it")
        is_first = sum(message.role == "tool" for message in request.messages) == 1
        return tool_call(refund, amount=5) if is_first and request.messages[-1].is_error else "Done."

    billing = assistant(ScriptedModel(default=echo(tool_call(refund, amount=5))), tools=[refund])
    tools = [refund, tool(billing, name="billing", repeatable=True)]  # so the chat is not handed over
    machine = assistant(ScriptedModel(default=again_if_in_doubt), tools=tools, chat=False)
    scenario = Scenario(machine, GO, deps=list, answers=[Approve()], invariants=[twice_only_if_warned])
    assert breaches_after_a_crash(scenario) == {}
