"""An assistant whose answers are checked, on Temporal."""

import pytest

from stateward.engine import Approve, FinalResponseReady, UserQueryReceived, tool
from stateward.engine.correction import Verdict
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import DegradedAnswer
from tests.engine.temporal.test_phases import path

pytestmark = pytest.mark.temporal


def cites_the_result(run, answer):
    ok = any(result.content in answer.content for result in answer.results)
    return Verdict(ok=ok, feedback="Give the receipt.", score=len(answer.content))


def test_one_turn_is_corrected_through_an_approval_and_the_next_is_degraded(both):
    @tool(approval=True)
    async def pay() -> str:
        """Pay."""
        return "R-7"

    def scene(make):
        model = ScriptedModel("Paid.", tool_call(pay), "Paid: R-7.", "The best.", "Worse.")
        agent = make(assistant(model, tools=[pay], check=cites_the_result, attempts=2, degrade=True))
        [call] = agent.run(UserQueryReceived(content="Pay"), id="chat").pending
        agent.send("chat", Approve(call=call.id))
        outcome = agent.send("chat", UserQueryReceived(content="Again"))
        told = ["Give the receipt." in str(request.messages) for request in model.requests]
        return list(outcome.log.all(FinalResponseReady)), told

    assert both(scene, path) == (
        [
            FinalResponseReady(content="Paid: R-7."),
            DegradedAnswer(content="The best.", feedback="Give the receipt."),
        ],
        [False, True, True, False, True],
    )
