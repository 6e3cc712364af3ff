"""Hooks at the "run" point can stop work from starting, but cannot undo what is recorded."""

import pytest

from stateward.engine import Agent, EventRefused, Failure, hook
from tests.support.kit import Answer, asking


@hook("before", "run")
def gate(call):
    if call.input == Answer(text="bad"):
        raise Failure("denied", "not that")


@pytest.mark.parametrize("status", ["waiting", "done"])
def test_denying_a_send_refuses_the_sender_and_leaves_the_run(location, status):
    agent = Agent(asking(), hooks=[gate], store=location)
    agent.run(id="r")
    if status == "done":
        agent.send("r", Answer())
    with pytest.raises(EventRefused, match="did not take the event: not that"):
        agent.send("r", Answer(text="bad"))
    outcome = agent.get("r")
    assert (outcome.status, outcome.records[-1].data["action"]) == (status, "denied")


def test_denying_a_start_fails_the_run():
    outcome = Agent(asking(), hooks=[gate]).run(Answer(text="bad"))
    assert (outcome.status, outcome.event.kind) == ("failed", "denied")


def test_a_hook_that_fails_after_the_run_has_rested_is_recorded_and_changes_nothing():
    agent = Agent(asking(), hooks=[hook("after", "run", id="late")(lambda call, status: 1 / 0)])
    assert agent.run(id="r").status == "waiting"
    outcome = agent.send("r", Answer())
    assert (outcome.status, outcome.records[-1].data["action"]) == ("done", "failed")
