import pytest

from stateward.engine import Approve, EventRefused, Failure, Reject, UserQueryReceived, tool
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.engine.runtime.test_fork_holds import Retire, Unheard, thinking
from tests.engine.runtime.test_fork_replacing import quoting, shop
from tests.support.kit import Answer

pytestmark = pytest.mark.temporal


@pytest.mark.slow
def test_a_fork_has_a_replaced_result_or_failure_and_makes_no_call_again(cluster):
    agent = cluster(quoting(made := [])[0])
    agent.run(id="r")
    assert agent.fork("r", at=5, replace=0, hold=True, new_id="f").status == "waiting"
    assert agent.resume("f").event.text == "heard first 0"
    assert agent.fork("r", at=5, replace=Failure("transient", "down")).state == "gave_up"
    assert made == ["first"]


def test_a_fork_held_in_a_wait_does_not_enter_it_again(cluster):
    agent = cluster(shop([], entered := []))
    agent.run(id="r")
    agent.fork("r", new_id="f", hold=True)
    assert agent.resume("f").takes == ("Answer",)
    assert (agent.send("f", Answer(text="no")).state, entered) == ("declined", ["r"])


@pytest.mark.slow
def test_a_rejection_is_replaced_by_an_approval(cluster):
    @tool(approval=True)
    async def refund() -> str:
        return "paid"

    model = ScriptedModel(tool_call(refund), default=lambda request: request.messages[-1].content)
    agent = cluster(assistant(model, tools=[refund]))
    call = agent.run(UserQueryReceived(content="Hi"), id="chat").pending[0].id
    held = agent.fork("chat", hold=True)
    assert [each.event.name for each in agent.resume(held.id).pending] == ["refund"]
    agent.send("chat", Reject(call=call))
    assert agent.resume(agent.fork(call, at=2, replace=Approve(), hold=True).id).event.content == "paid"


def test_a_refused_event_leaves_a_fork_held_and_one_that_it_takes_releases_it(cluster):
    agent = cluster(thinking(paid := []))
    agent.run(id="r")
    fork = agent.fork("r", at=4, new_id="f")
    with pytest.raises(EventRefused, match="still held"):
        agent.send("f", Unheard())
    assert (agent.get("f")._head, paid) == (fork._head, ["r"])
    assert (agent.send("f", Retire()).status, paid) == ("done", ["r", "f"])
