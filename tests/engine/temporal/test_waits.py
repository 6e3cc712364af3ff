import pytest

from stateward.engine import Approve, EventRefused, Limits, Respond, at_most_once, tool
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import Interrupt
from tests.machines.assistants.test_approvers import CUSTOMER, SUPERVISOR
from tests.machines.assistants.test_questions import GO, booking
from tests.machines.assistants.test_subagents import billing, calling, refund, task

pytestmark = pytest.mark.temporal


def paths(outcome):
    """Siblings work side by side, so the order of their parent's notes may differ."""
    return outcome.status, outcome.path, outcome.usage.calls, [paths(child) for child in outcome.children]


def test_two_approvers_and_a_question_inside_sub_agents(both):
    def scene(make):
        careful = tool(refund.function, approval=[CUSTOMER, SUPERVISOR])
        desk = calling([tool_call(refund, amount=500)], [careful], name="desk")
        machine = calling([task("desk"), task("travel")], [desk, booking(name="travel")])
        agent = make(machine, deps=(done := []))
        call, question = (run.id for run in agent.run(GO, id="chat", actor="ben").pending)
        with pytest.raises(EventRefused, match="'sam' may not answer"):
            agent.send("chat", Approve(call=call), actor="sam")
        with pytest.raises(EventRefused, match="still waits"):
            agent.send("chat", Respond(call=question, answer="front"))
        step = agent.send("chat", Approve(call=call), actor="ben").pending[0].event.approver
        agent.send("chat", Respond(call=question, answer={"row": 4}))
        return step, agent.send("chat", Approve(call=call), actor="sam").event.content, done

    done = ["held LX1", "booked 4 on hold-LX1", "paid 500"]
    assert both(scene, paths) == (SUPERVISOR, "paid 500 | row 4", done)


def test_an_interrupted_sub_agent_is_cancelled_counted_and_not_started_again_unasked(both):
    def scene(make):
        agent = make(calling([task("billing")], [billing(5, 500)]), deps=[])
        agent.run(GO, id="chat")
        calls = agent.send("chat", Interrupt()).usage.calls
        return calls, agent.send("chat", GO).pending[0].event.reason

    assert both(scene, paths) == (
        2,
        'An earlier call of billing did not finish: refund {"amount": 5} (done).',
    )


def test_a_sub_agent_draws_on_its_parents_limits(both):
    def scene(make):
        looping = ScriptedModel(default=lambda request: tool_call(refund, amount=len(request.messages) * 2))
        machine = calling([task("billing")], [assistant(looping, tools=[refund], name="billing")])
        outcome = make(machine, deps=[], limits=Limits(calls=3)).run(GO, id="chat")
        return outcome.event.code, len(looping.requests)

    assert both(scene, paths) == ("calls", 2)


def test_a_call_in_one_sub_agent_withdraws_the_same_call_in_another(both):
    def scene(make):
        tools = [billing(500), calling([tool_call(refund, amount=500)], [refund], name="returns")]
        machine = calling([task("billing"), task("returns")], tools, require=[at_most_once(refund)])
        agent = make(machine, deps=(done := []))
        first = min(call.id for call in agent.run(GO, id="chat").pending)
        return agent.send("chat", Approve(call=first)).state, done

    assert both(scene, paths) == ("answered", ["paid 500"])
