"""Hooks at the "run" point can stop work from starting, but cannot undo what is recorded."""

import anyio
import pytest

from stateward.engine import Agent, Cancelled, EventRefused, Failure, Retry, hook, recover
from tests.support.families import items, joining
from tests.support.kit import Answer, Gate, Go, asking, raising, single
from tests.support.time import virtual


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


@pytest.mark.parametrize("children", [0, 2])
def test_a_hook_cannot_deny_a_cancellation(location, children):
    @hook("before", "run")
    def deny(call):
        if isinstance(call.input, Cancelled):
            raise Failure("denied", "never")

    machine = joining(asking(), over=items(*range(children))) if children else asking()
    agent = Agent(machine, hooks=[deny], store=location)
    agent.run(id="r")
    assert agent.cancel("r").status == "cancelled"
    assert [child.status for child in agent.get("r").children] == ["cancelled"] * children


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


@virtual
async def test_work_that_a_hook_cancels_counts_as_interrupted():
    @hook("wrap", "run")
    async def impatient(call, proceed):
        with anyio.fail_after(1):
            return await proceed()

    work = Gate()
    agent = Agent(single(work, lambda s: recover(s, retry=Retry(wait=0))), hooks=[impatient])
    assert ((await agent.arun()).event.kind, work.count) == ("unknown", 1)
