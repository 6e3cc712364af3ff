"""A call whose outcome is unknown keeps its chat in the inbox, until a person says what happened."""

import anyio
import pytest

from stateward.engine import (
    Agent,
    Approve,
    CallChecked,
    EventRefused,
    Failure,
    UserQueryReceived,
    tool,
)
from stateward.engine.core.snapshot import WHOLE_EVERY
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.support.lost_refunds import LosingShop, ask_for_refund, lost

THANKS = UserQueryReceived(content="ok, thanks")


@pytest.mark.parametrize("approval", [False, True])
@pytest.mark.parametrize("error", [lost(), ValueError("reply lost")], ids=["unknown", "bug"])
def test_the_chat_stays_in_the_inbox_when_its_user_writes_again(tmp_path, error, approval):
    shop = LosingShop(error, approval)
    with Agent(shop.machine, store=tmp_path / "runs.db") as agent:
        assert ask_for_refund(agent, approval=approval).state == "handed_over"
        assert agent.send("c", THANKS).state == "answered"
    with Agent(shop.machine, store=tmp_path / "runs.db") as agent:
        agent.send("c", THANKS)
        [item] = agent.inbox()
        [call] = item.in_doubt
        assert (item.kind, call["key"], call["name"]) == ("in_doubt", shop.keys[0], "refund")
        assert call["arguments"] == {"order": "7"} and "reply lost" in call["why"]

        [applied] = agent.apply([item], CallChecked(key=call["key"], happened=True), actor="sam")
        assert (applied.result, applied.state, agent.inbox()) == ("done", "answered", [])
        assert (agent.get("c").records[-1].type, agent.get("c").records[-1].actor) == ("CallChecked", "sam")
        assert "at most once" in ask_for_refund(agent).event.content


@pytest.mark.parametrize("approval", [False, True])
def test_a_call_that_did_not_happen_no_longer_counts_for_at_most_once(approval):
    shop = LosingShop(lost(), approval)
    with Agent(shop.machine) as agent:
        ask_for_refund(agent, approval=approval)
        [applied] = agent.apply(agent.inbox(), CallChecked(key=shop.keys[0], happened=False))
        assert (applied.result, applied.state) == ("done", "handed_over")
        assert ask_for_refund(agent, approval=True).event.content == "Seen: Paid."
        assert (len(shop.keys), agent.inbox()) == (2, [])
        assert "at most once" in ask_for_refund(agent).event.content


@pytest.mark.parametrize("approval", [False, True])
def test_after_a_crash_the_item_says_so_once_and_the_order_can_be_freed(tmp_path, approval):
    shop, store = LosingShop(None, approval), tmp_path / "runs.db"

    async def crash():
        async def work():
            outcome = await agent.arun(UserQueryReceived(content="refund 7"), id="c")
            await agent.asend("c", Approve(call=(await outcome.aload()).pending[0].id))

        async with Agent(shop.machine, store=store) as agent, anyio.create_task_group() as tasks:
            tasks.start_soon(work)
            while not shop.keys:
                await anyio.sleep(0.001)
            tasks.cancel_scope.cancel()

    anyio.run(crash)
    with Agent(shop.machine, store=store) as agent:
        assert agent.resume("c").state == "handed_over"
        [item] = agent.inbox()
        assert (item.why, item.tried) == ("Nobody knows whether refund took effect.", [])
        assert [(call["key"], "crash" in call["why"]) for call in item.in_doubt] == [(shop.keys[0], True)]
        agent.send("c", CallChecked(key=shop.keys[0], happened=False))
        assert ask_for_refund(agent, approval=True).event.content == "Seen: Paid."


def test_a_call_can_be_checked_while_another_waits_for_approval():
    shop = LosingShop(lost(), approval=True)
    with Agent(shop.machine) as agent:
        ask_for_refund(agent, approval=True)
        [waiting] = ask_for_refund(agent, "8").pending
        assert [item.kind for item in agent.inbox()] == ["approval", "in_doubt"]
        agent.send("c", CallChecked(key=shop.keys[0], happened=True))
        assert [item.kind for item in agent.inbox()] == ["approval"]
        assert agent.send("c", Approve(call=waiting.id)).event.content == "Seen: Paid."


def test_only_a_call_in_doubt_can_be_checked_and_only_once():
    shop = LosingShop(lost())
    with Agent(shop.machine) as agent:
        ask_for_refund(agent)
        with pytest.raises(EventRefused, match=f"no call in doubt with the key 'other'.*{shop.keys[0]}"):
            agent.send("c", CallChecked(key="other", happened=False))
        agent.send("c", CallChecked(key=shop.keys[0], happened=True))
        with pytest.raises(EventRefused, match="checked already"):
            agent.send("c", CallChecked(key=shop.keys[0], happened=False))


def test_an_imported_chat_is_still_in_the_inbox(tmp_path):
    shop = LosingShop(lost())
    with Agent(shop.machine) as first, Agent(shop.machine) as second:
        ask_for_refund(first)
        first.send("c", THANKS)
        first.export(tmp_path / "runs.jsonl")
        second.import_(tmp_path / "runs.jsonl")
        assert [item.in_doubt[0]["key"] for item in second.inbox()] == shop.keys


def test_a_call_that_is_known_to_have_failed_is_not_in_doubt():
    with Agent(LosingShop(Failure("permanent", "no such order")).machine) as agent:
        assert (ask_for_refund(agent).state, agent.inbox()) == ("answered", [])


def test_a_call_in_doubt_outlasts_a_snapshot(tmp_path):
    shop = LosingShop(lost())
    with Agent(shop.machine, store=tmp_path / "runs.db") as agent:
        ask_for_refund(agent)
        while len(agent.send("c", THANKS).records) < WHOLE_EVERY + 10:
            pass
    with Agent(shop.machine, store=tmp_path / "runs.db") as agent:
        agent.send("c", THANKS)
        assert [item.kind for item in agent.inbox()] == ["in_doubt"]
        agent.send("c", CallChecked(key=shop.keys[0], happened=False))
        assert ask_for_refund(agent, approval=True).event.content == "Seen: Paid."


def test_a_call_inside_a_sub_agent_is_listed_under_the_chat():
    shop = LosingShop(lost())
    clerk = tool(shop.machine, name="clerk", description="Handles refunds.")
    [parameter] = clerk.schema.json_schema["required"]
    model = ScriptedModel(tool_call(clerk, **{parameter: "refund 7"}), default="Fine.")
    with Agent(assistant(model, tools=[clerk], name="front")) as agent:
        assert agent.run(UserQueryReceived(content="Help"), id="c").state == "handed_over"
        agent.send("c", THANKS)
        [item] = agent.inbox()
        assert (item.id, [call["key"] for call in item.in_doubt]) == ("c", shop.keys)
        agent.send("c", CallChecked(key=shop.keys[0], happened=True))
        assert agent.inbox() == []
