"""A call whose outcome is unknown keeps its chat in the inbox, until a person says what happened."""

import anyio
import pytest

from stateward.engine import (
    Agent,
    Approve,
    CallChecked,
    EventRefused,
    Failure,
    Final,
    Machine,
    UserQueryReceived,
    at_most_once,
    tool,
)
from stateward.engine.core.snapshot import WHOLE_EVERY
from stateward.engine.testing import ScriptedModel, evaluate, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import Interrupt, Turn
from tests.support.lost_refunds import LosingShop, ask_for_refund, lost

THANKS = UserQueryReceived(content="ok, thanks")
GO = UserQueryReceived(content="go")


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


def listed(agent):
    return [(item.id, call["key"]) for item in agent.inbox() for call in item.in_doubt]


def calling(*calls):
    """A model that makes these calls for the query "go", and otherwise repeats what it was last told."""

    def reply(request):
        last = request.messages[-1].content
        return list(calls) if last == "go" else f"Seen: {last}"

    return ScriptedModel(default=reply)


def two_refunds(shop, **options):
    model = calling(tool_call(shop.refund, order="7"), tool_call(shop.refund, order="8"))
    return assistant(model, tools=[shop.refund], require=[at_most_once(shop.refund, per="order")], **options)


@pytest.mark.parametrize("stop", [Interrupt(), THANKS], ids=["interrupt", "query"])
def test_a_call_is_listed_while_another_of_its_reply_waits_and_after_the_turn_stops(stop):
    shop = LosingShop(lost(), approval=True)
    with Agent(two_refunds(shop, withdraw_on_query=True)) as agent:
        agent.send("c", Approve(call=agent.run(GO, id="c").pending[0].id))
        assert listed(agent) == [("c", shop.keys[0])]
        agent.send("c", stop)
        agent.send("c", THANKS)
        assert listed(agent) == [("c", shop.keys[0])]


def test_a_check_made_while_another_call_waits_frees_the_order_and_is_not_asked_for_again():
    shop = LosingShop(lost(), approval=True)
    with Agent(two_refunds(shop)) as agent:
        first, second = agent.run(GO, id="c").pending
        agent.send("c", Approve(call=first.id))
        agent.send("c", CallChecked(key=shop.keys[0], happened=False))
        assert (agent.send("c", Approve(call=second.id)).state, listed(agent)) == ("handed_over", [])
        [again] = agent.send("c", GO).pending
        assert again.event.arguments == {"order": "7"}
        assert "did not happen" in again.event.reason


async def start_hanging_refund(agent, shop, tasks, approval):
    async def work():
        outcome = await agent.arun(UserQueryReceived(content="refund 7"), id="c")
        if approval:
            await agent.asend("c", Approve(call=(await outcome.aload()).pending[0].id))

    tasks.start_soon(work)
    while not shop.keys:
        await anyio.sleep(0.001)


@pytest.mark.parametrize("crashes", [False, True])
@pytest.mark.parametrize("approval", [False, True])
def test_a_call_that_interrupt_cut_short_is_listed(tmp_path, approval, crashes):
    shop, store = LosingShop(None, approval), tmp_path / "runs.db"
    machine = shop.machine

    async def main():
        async with Agent(machine, store=store) as agent, anyio.create_task_group() as tasks:
            await start_hanging_refund(agent, shop, tasks, approval)
            if crashes:
                tasks.cancel_scope.cancel()
            else:
                await agent.asend("c", Interrupt())

    anyio.run(main)
    with Agent(machine, store=store) as agent:
        if crashes:
            agent.send("c", Interrupt())
        assert (agent.get("c").state, listed(agent)) == ("interrupted", [("c", shop.keys[0])])
        agent.send("c", CallChecked(key=shop.keys[0], happened=False))
        assert agent.inbox() == []
        assert ask_for_refund(agent, approval=True).event.content == "Seen: Paid."
    assert [replay.passed for replay in evaluate(machine, store).runs[0].replays] == [True]


@pytest.mark.parametrize(
    ("error", "seconds"),
    [pytest.param(None, 1, marks=pytest.mark.slow), (ValueError("no receipt"), 60)],
    ids=["timer", "bug"],
)
def test_a_call_is_listed_when_a_row_of_the_users_stops_the_turn(error, seconds):
    shop = LosingShop(error)
    turn = Turn(calling(tool_call(shop.refund, order="7")), tools=[shop.refund])
    stopped = turn.between_turns.interrupted
    rows = turn.chat_rows(closed=Final("closed"), failed=stopped), turn.after(seconds).to(stopped)
    with Agent(Machine("desk", *rows, initial=turn)) as agent:
        assert (agent.run(GO, id="c").state, listed(agent)) == ("interrupted", [("c", shop.keys[0])])


@pytest.mark.parametrize("hand_over_on_bug", [False, True])
def test_a_bug_in_a_sub_agents_call_hands_over_and_no_model_is_told_what_was_raised(hand_over_on_bug):
    shop = LosingShop(KeyError("receipt"))
    billing = assistant(
        calling(tool_call(shop.refund, order="7")), tools=[shop.refund], hand_over_on_bug=hand_over_on_bug
    )
    clerk = tool(billing, name="clerk", description="Handles refunds.")
    model = calling(tool_call(clerk, content="go"))
    with Agent(assistant(model, tools=[clerk])) as agent:
        assert (agent.run(GO, id="c").state, listed(agent)) == ("handed_over", [("c", shop.keys[0])])
        agent.send("c", THANKS)
        assert "receipt" not in str(model.requests[-1].messages)


def test_a_call_in_doubt_inside_a_repeatable_sub_agent_is_listed():
    shop = LosingShop(lost())
    clerk = tool(shop.machine, name="clerk", description="Handles refunds.", repeatable=True)
    with Agent(assistant(calling(tool_call(clerk, content="refund 7")), tools=[clerk])) as agent:
        assert (agent.run(GO, id="c").state, listed(agent)) == ("answered", [("c", shop.keys[0])])


@pytest.mark.parametrize("approval", [False, True])
def test_a_doubt_stays_the_originals_wherever_it_is_forked(approval):
    shop = LosingShop(lost(), approval)
    with Agent(shop.machine) as agent:
        records = ask_for_refund(agent, approval=approval).records
        called = next(r.seq for r in records if r.type in ("ToolCallRequested", "ChildEnded"))
        check = CallChecked(key=shop.keys[0], happened=False)
        for at in range(called, len(records) + 1):
            fork = agent.fork("c", at=at, hold=True).id
            with pytest.raises(EventRefused, match="still held"):
                agent.send(fork, check)
            assert [item.kind for item in agent.inbox() if item.id == fork] == ["held"]
            if agent.resume(fork).pending:  # it asks for the call afresh
                agent.cancel(fork)
                continue
            with pytest.raises(EventRefused, match="forked from"):
                agent.send(fork, check)
        assert listed(agent) == [("c", shop.keys[0])]
        agent.send("c", check)
        assert "at most once" in agent.send(fork, UserQueryReceived(content="refund 7")).event.content


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("approval", [False, True])
def test_an_evaluation_replays_the_check(tmp_path, approval, live):
    shop = LosingShop(lost(), approval)
    with Agent(shop.machine, store=tmp_path / "runs.db") as agent:
        ask_for_refund(agent, approval=approval)
        agent.send("c", CallChecked(key=shop.keys[0], happened=False))
        ask_for_refund(agent, approval=True)
    report = evaluate(shop.machine, tmp_path / "runs.db", live=live)
    assert [[replay.passed for replay in run.replays] for run in report.runs] == [[True]], report
