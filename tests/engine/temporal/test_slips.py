"""A model's slips, odd results and rejected prompts, on Temporal as they are locally."""

from datetime import date

import pytest

from stateward.engine import Failure, Image, Retry, UserQueryReceived
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant

pytestmark = pytest.mark.temporal


def test_a_chat_goes_on_through_them_all(both):
    def scene(make):
        async def rows():
            return [{"day": date(2030, 1, 13), "note": "\0" * 20}, Image(url="https://example.com/a.png")]

        rejected = Failure("permanent", "HTTP 400: no", code="http_400")
        model = ScriptedModel("<function=rows>{}", tool_call(rows), rejected, "<think>Hm.</think>One row.")
        agent = make(assistant(model, tools=[rows], retry=Retry(wait=0.01), max_result=100))
        outcome = agent.run(UserQueryReceived(content="Which rows?"), id="chat")
        told = model.requests[-1].messages[-1]
        assert (outcome.event.content, told.images) == ("One row.", ())
        assert "2030-01-13" in told.content and "was cut" in told.content
        return outcome.path, told.content

    both(scene)
