import pytest

from stateward.engine import Approve, UserQueryReceived, tool
from stateward.engine.runtime import applying
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.support.kit import Answer, Note, asking

pytestmark = pytest.mark.temporal


def results(applied):
    return [each.result for each in applied]


def test_the_inbox_is_listed_and_acted_on(cluster):
    @tool(approval=True)
    async def refund() -> str:
        return "paid"

    model = ScriptedModel(tool_call(refund), default=lambda request: request.messages[-1].content)
    agent = cluster(assistant(model, tools=[refund]))
    agent.run(UserQueryReceived(content="Hi"), id="chat", actor="ann")
    held = agent.fork("chat", hold=True, actor="olga")
    assert results(agent.apply(agent.inbox(actor="olga"), "resume", actor="olga")) == ["done"]
    assert ("ResumedOnRequest", "olga") in [(r.type, r.actor) for r in agent.get(held.id).records]
    counted = agent.inbox(actor="ann")
    assert results(agent.apply(counted, Approve()) + agent.apply(counted, Approve())) == ["done", "moved"]
    assert agent.resume("chat").event.content == "paid"
    assert results(agent.apply([agent.get(held.id)], "cancel")) == ["done"]
    assert agent.inbox() == []


def test_the_workflow_refuses_an_action_on_a_run_that_has_just_moved(cluster, monkeypatch):
    agent = cluster(asking(lambda ask: ask.on(Note).stay()))
    counted, send = [agent.run(id="r")], applying.sending.send

    async def overtaken(*arguments):
        monkeypatch.undo()
        await agent.asend("r", Note())
        return await send(*arguments)

    monkeypatch.setattr(applying.sending, "send", overtaken)
    assert results(agent.apply(counted, Answer())) == ["moved"]
    assert agent.get("r").status == "waiting"
