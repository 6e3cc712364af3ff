"""The console acts through a `TemporalAgent` as it does through any other."""

import pytest

from stateward.engine.console.protocols import Operator
from stateward.engine.console.service import Console
from tests.support.shop_chats import Shop

pytestmark = pytest.mark.temporal


def test_a_chat_is_started_approved_and_cancelled_from_the_console(cluster):
    shop = Shop()
    with shop.agent() as local:
        agent = cluster(local.machine)
    console = Console(agent, agent)

    def page(ask, **fields):
        reply = console.reply({"ask": ask, **fields}, Operator("sam"))
        assert "error" not in reply, reply
        return reply

    page("say", id="try", key="k", event="UserQueryReceived", data='{"content": "Order A-1, 249 back"}')
    agent.resume("try")
    (item,) = page("chat", id="try")["waits"]
    seen = {"run": item["id"], "created": item["created"], "at": item["at"]}
    page("act", request={"action": "send", "event": "Approve", **seen}, newer=0)
    assert page("chat", id="try")["updates"][-1]["text"] == "Here is what I found. Refunded 249.00."
    (result,) = page("many", runs=page("select", of={"ask": "runs"})["runs"], action="cancel")["results"]
    assert (result["result"], result["status"], shop.paid) == ("done", "cancelled", [("A-1", 249)])
