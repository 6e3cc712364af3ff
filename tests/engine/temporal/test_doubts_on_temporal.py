"""Calls in doubt, in a chat that runs on Temporal."""

import time

import pytest

from stateward.engine import Approve, CallChecked, UserQueryReceived
from stateward.machines.assistants import Interrupt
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


@pytest.mark.parametrize("approval", [False, True])
def test_a_call_that_interrupt_cut_short_is_listed(cluster, approval):
    shop = LosingShop(None, approval)
    agent = cluster(shop.machine)
    outcome = agent.send("c", UserQueryReceived(content="refund 7"), start=True, wait=approval)
    if approval:
        agent.send("c", Approve(call=outcome.pending[0].id), wait=False)
    deadline = time.monotonic() + 30
    while not shop.keys and time.monotonic() < deadline:
        time.sleep(0.01)
    assert agent.send("c", Interrupt()).state == "interrupted"
    assert [call["key"] for item in agent.inbox() for call in item.in_doubt] == [shop.keys[0]]
