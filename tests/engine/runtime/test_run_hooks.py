"""Hooks at the "run" point can stop work from starting, but cannot undo what is recorded."""

import pytest

from stateward.engine import Agent, EventRefused, Failure, hook
from tests.support.kit import Answer, Go, asking, raising, single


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


def test_an_error_hook_around_the_run_hears_of_its_failure():
    heard = []
    alarm = hook("error", "run")(lambda call, failure: heard.append(failure.message))
    assert Agent(single(raising()), hooks=[alarm]).run(Go()).status == "done"
    assert Agent(single(raising(ValueError("bad"))), hooks=[alarm]).run(Go()).status == "failed"
    assert heard == ["bad"]


def test_a_run_hook_goes_round_each_stretch_of_work():
    seen = []
    look = hook("after", "run")(lambda call, status: seen.append((type(call.input), status)))
    agent = Agent(asking(), hooks=[look])
    agent.send(agent.run(Go()).id, Answer())
    assert seen == [(Go, "waiting"), (Answer, "done")]
