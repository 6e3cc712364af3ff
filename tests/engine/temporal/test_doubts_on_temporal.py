"""Calls in doubt, in a chat that runs on Temporal."""

import pytest

from stateward.engine import CallChecked, UserQueryReceived
from tests.support.lost_refunds import LosingShop, ask_for_refund, lost

pytestmark = pytest.mark.temporal


def test_a_call_stays_in_the_inbox_until_it_is_checked(cluster):
    shop = LosingShop(lost(), approval=True)
    agent = cluster(shop.machine)
    ask_for_refund(agent, approval=True)
    agent.send("c", UserQueryReceived(content="ok, thanks"))
    assert [call["key"] for item in agent.inbox() for call in item.in_doubt] == shop.keys
    agent.send("c", CallChecked(key=shop.keys[0], happened=False))
    assert agent.inbox() == []
    assert ask_for_refund(agent, approval=True).event.content == "Seen: Paid."
