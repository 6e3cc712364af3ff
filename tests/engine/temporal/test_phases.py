"""Phases, trying a turn again and withdrawing approvals, on Temporal."""

import threading

import pytest

from stateward.engine import Approve, EventRefused, Failure, Retry, tool
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import RetryTurn
from tests.machines.assistants.messages import results
from tests.machines.assistants.phased import Store, query, said
from tests.support import handed_over
from tests.support.kit import until

pytestmark = pytest.mark.temporal


def path(outcome):
    return outcome.status, outcome.degraded, outcome.path, [*map(path, outcome.children)]


def test_a_chat_changes_phase_and_is_given_a_review(both):
    def scene(make):
        store = Store()
        agent = make(store.machine())
        outcome = agent.run(query(), id="chat")
        while outcome.pending:
            outcome = agent.send("chat", Approve(call=outcome.pending[0].id))
        return outcome.state, outcome.event.content, store.done

    assert both(scene, path) == (
        "member.answered",
        "Last: Order 7 is upheld.",
        ["sign_in", "subscribe", "complain"],
    )


def test_a_turn_with_chosen_tools_is_tried_again_and_its_call_is_withdrawn(both):
    def scene(make):
        store = Store()
        model = ScriptedModel(Failure("transient", "busy"), tool_call("subscribe"), "Very well.")
        options = {"retry": Retry(attempts=1), "withdraw_on_query": True}
        agent = make(assistant(model, tools=lambda run: [store.subscribe], **options))
        assert agent.run(query(), id="chat").pending == []
        [call] = agent.send("chat", RetryTurn()).pending
        answer = agent.send("chat", query("No, wait!")).event.content
        with pytest.raises(EventRefused):
            agent.send("chat", Approve(call=call.id))
        return answer, store.done, [role for role, _ in said(model.requests[-1])]

    assert both(scene, path) == ("Very well.", [], ["user", "assistant", "tool", "assistant", "user"])


def test_a_message_leaves_a_running_call_to_finish(cluster):
    entered, opened = threading.Event(), threading.Event()

    @tool(approval=True)
    def cancel(order: str) -> str:
        entered.set()
        assert opened.wait(60)
        return f"cancelled {order}"

    model = ScriptedModel([tool_call(cancel, order="7"), tool_call(cancel, order="8")], "One was cancelled.")
    agent = cluster(assistant(model, tools=[cancel], withdraw_on_query=True))
    running, waiting = agent.run(query(), id="chat").pending
    agent.send("chat", Approve(call=running.id), wait=False)
    assert entered.wait(60)
    agent.send("chat", query("No, wait!"), wait=False)
    until(lambda: agent.get(waiting.id).status == "cancelled")
    opened.set()
    until(lambda: agent.get("chat").state == "answered")
    first, second = results(model.requests[1])
    assert first == "cancelled 7" and "not made" in second


def test_the_first_releases_chats_are_tried_again_and_withdrawn(cluster):
    handed_over.unpacked(cluster.store.parent)
    paid = []
    agent = cluster(handed_over.chat(ScriptedModel(default="Well."), paid, withdraw_on_query=True))
    assert agent.send("outage", RetryTurn()).event.content == "Well."
    with pytest.raises(EventRefused):
        agent.send("waiting", Approve(call=agent.get("waiting").pending[0].id))
    until(lambda: agent.get("waiting").state == "answered")
    assert paid == []
