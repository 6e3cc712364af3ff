"""One action on many runs."""

import anyio
import pytest

from stateward.engine import Agent, Approve, EventRefused, Failure, Reject, Retry, Timeout, UserQueryReceived
from stateward.engine.runtime import applying
from stateward.engine.testing import ScriptedModel
from stateward.machines import assistant
from stateward.machines.assistants import RetryTurn
from tests.support.desk import desk, paid
from tests.support.families import items, joining
from tests.support.kit import Answer, Gate, Go, Note, Ok, asking, interrupt, single


def say(agent, id, text):
    return agent.send(id, UserQueryReceived(content=text), start=True)


def results(applied):
    return {each.id: each.result for each in applied}


def noting():
    return asking(lambda ask: ask.on(Note).stay())


def test_each_call_is_approved_once_by_its_actor_and_its_chat_goes_on(tmp_path, location):
    with desk(tmp_path, store=location) as agent:
        say(agent, "a", "refund 200 300")
        say(agent, "b", "refund 400")
        counted = agent.inbox()
        assert results(agent.apply(counted, Approve(), actor="olga")) == {item.id: "done" for item in counted}
        assert {each.result for each in agent.apply(counted, Approve(), actor="olga")} == {"moved"}
        assert paid(tmp_path) == [200, 300, 400]
        assert [run.state for run in agent.runs()] == ["answered"] * 2
        for item in counted:
            (approval,) = (record for record in agent.get(item.id).records if record.type == "Approve")
            assert (approval.actor, approval.data["call"]) == ("olga", item.id)


FORMS = {
    "items": lambda agent: agent.inbox(),
    "seqs": lambda agent: {item.id: item.seq for item in agent.inbox()},
    "outcomes": lambda agent: agent.runs(children=True, state="awaiting_approval"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("is_listed_first", [True, False])
def test_a_call_whose_user_has_written_since_is_left_out(tmp_path, form, is_listed_first):
    with desk(tmp_path, store=None) as agent:
        say(agent, "a", "refund 200")
        say(agent, "b", "refund 300")
        counted = FORMS[form](agent)
        say(agent, "a", "STOP")
        done, left = agent.apply(counted if is_listed_first else FORMS[form](agent), Approve())
        assert (done.result, left.result, paid(tmp_path)) == ("done", "left_out", [300])
        assert "'STOP'" in left.message


def test_one_call_is_approved_past_the_queries_that_were_shown_and_no_other(tmp_path):
    with desk(tmp_path, store=None) as agent:
        for text in ("refund 200", "Hurry", "Hurry"):
            say(agent, "a", text)
        for shown in ([], ["Hurry"], ["Hurry", "Other"]):
            assert agent.apply(agent.inbox(), Approve(), shown=shown)[0].result == "left_out"
        with pytest.raises(TypeError, match="one run"):
            agent.apply({"a": 1, "b": 1}, Approve(), shown=[])
        with pytest.raises(TypeError, match="list"):
            agent.apply(agent.inbox(), Approve(), shown="Hurry")
        assert paid(tmp_path) == []
        assert agent.apply(agent.inbox(), Approve(), shown=["Hurry"] * 2)[0].result == "done"
        assert paid(tmp_path) == [200]


@pytest.mark.parametrize("form", FORMS)
def test_a_call_that_may_repeat_an_effect_is_approved_only_singly(tmp_path, form):
    with desk(tmp_path, store=None) as agent:
        say(agent, "a", "refund 200 200 300")
        applied = agent.apply(FORMS[form](agent), Approve())
        assert sorted(each.result for each in applied) == ["done", "left_out", "left_out"]
        one, other = agent.inbox()
        assert one.why in agent.apply([one], Approve())[0].message
        assert agent.apply([agent.get("a")], Approve(call=one.id))[0].result == "left_out"
        assert paid(tmp_path) == [300]
        assert agent.apply([one], Approve(), shown=[])[0].result == "done"
        assert agent.apply([other], Reject())[0].result == "done"
        assert paid(tmp_path) == [200, 300]


def test_a_call_of_a_fork_whose_original_has_made_it_is_left_out(tmp_path):
    with desk(tmp_path, store=None) as agent:
        at = len(say(agent, "a", "refund 200").records)
        agent.apply(agent.inbox(), Approve())
        agent.fork("a", at=at, new_id="b", hold=True)
        applied = agent.apply(agent.inbox(), Approve())
        assert ("left_out" in results(applied).values(), paid(tmp_path)) == (True, [200])


def test_a_fork_that_may_repeat_an_effect_is_resumed_only_by_somebody_who_has_read_it():
    payments = []

    async def pay(run, event):
        payments.append(run.id)
        return Ok()

    with Agent(single(pay)) as agent:
        agent.run(Go(), id="a")
        held = [agent.fork("a", at=1, new_id="b")]
        assert (results(agent.apply(held, "resume")), payments) == ({"b": "left_out"}, ["a"])
        assert (results(agent.apply(held, "resume", shown=[])), payments) == ({"b": "done"}, ["a", "b"])


def test_a_run_that_is_handed_over_again_is_still_failing():
    model = ScriptedModel(*[Failure("transient", "down")] * 2, default="Back.")
    with Agent(assistant(model, retry=Retry(attempts=1))) as agent:
        say(agent, "a", "Hello")
        (again,) = agent.apply(agent.inbox(), RetryTurn())
        assert (again.result, again.state) == ("still_failing", "handed_over")
        assert "down" in again.message
        assert agent.apply(agent.inbox(), RetryTurn())[0].result == "done"


def test_an_approver_rule_holds_for_many_as_for_one(tmp_path):
    with desk(tmp_path, store=None) as agent:
        agent.send("a", UserQueryReceived(content="refund 50"), start=True, actor="ann")
        (refused,) = agent.apply(agent.inbox(), Approve(), actor="olga")
        assert (refused.result, paid(tmp_path)) == ("refused", [])


def test_all_that_an_outage_handed_over_is_tried_again():
    model = ScriptedModel(*[Failure("transient", "down")] * 3, default="Back.")
    with Agent(assistant(model, retry=Retry(attempts=1))) as agent:
        for id in "abc":
            say(agent, id, "Hello")
        counted = agent.inbox(state="handed_over")
        say(agent, "b", "Anyone?")
        applied = agent.apply(counted, RetryTurn(), actor="olga")
        assert [(each.id, each.result, each.state) for each in applied] == [
            ("c", "done", "answered"),
            ("b", "moved", None),
            ("a", "done", "answered"),
        ]


def test_one_runs_refusal_or_absence_does_not_stop_the_others():
    with Agent(noting()) as agent:
        for id in ("gone", "ended", "waits"):
            agent.run(id=id)
        agent.send("ended", Answer())
        counted = agent.runs()
        agent.delete("gone")
        assert results(agent.apply(counted, Go())) == {
            "waits": "refused",
            "ended": "refused",
            "gone": "error",
        }
        assert results(agent.apply(counted, "cancel", actor="olga", reason="stale"))["waits"] == "done"
        last = agent.get("waits").records[-1]
        assert (last.type, last.actor, last.data) == ("Cancelled", "olga", {"reason": "stale"})


@pytest.mark.anyio
@pytest.mark.parametrize("action", [Answer(), "cancel"])
async def test_a_run_that_moves_after_its_head_was_checked_is_left_alone(action, monkeypatch):
    async with Agent(noting()) as agent:
        counted, send = [await agent.arun(id="r")], applying.sending.send

        async def overtaken(*arguments):
            monkeypatch.undo()
            await agent.asend("r", Note())
            return await send(*arguments)

        monkeypatch.setattr(applying.sending, "send", overtaken)
        assert results(await agent.aapply(counted, action)) == {"r": "moved"}
        assert (await agent.aget("r")).status == "waiting"


@pytest.mark.anyio
async def test_two_operators_who_act_at_once_act_once(location):
    async with Agent(noting(), store=location) as one, Agent(noting(), store=location) as other:
        counted, applied = [await one.arun() for _ in range(5)], []

        async def act(agent):
            applied.extend(await agent.aapply(counted, Note()))

        async with anyio.create_task_group() as tasks:
            for agent in (one, other, one):
                tasks.start_soon(act, agent)
        assert sorted(each.result for each in applied) == ["done"] * 5 + ["moved"] * 10
        assert [len((await run.aload()).records) for run in await one.aruns()] == [2] * 5


def test_an_event_that_a_child_takes_is_not_taken_twice():
    with Agent(joining(noting(), over=items(1))) as agent:
        counted = [agent.run(Go())]
        for _ in range(2):
            agent.apply(counted, Note())
        assert [record.type for record in counted[0].children[0].records].count("Note") == 1


@pytest.mark.anyio
async def test_crashed_runs_are_resumed_and_the_journal_says_by_whom(location):
    gate = Gate()
    async with Agent(single(gate, repeatable=True), store=location) as agent:
        await interrupt(lambda: agent.arun(Go(), id="r"), gate.entered)
        gate.opened.set()
        (applied,) = await agent.aapply(await agent.aruns(status="running"), "resume", actor="olga")
        assert (applied.result, applied.status) == ("done", "done")
        records = (await (await agent.aget("r")).aload()).records
        assert [(r.type, r.actor) for r in records[1:3]] == [("ResumedOnRequest", "olga"), ("Resumed", None)]


def test_only_a_resume_releases_a_held_fork_that_waits_for_no_such_event(tmp_path):
    with desk(tmp_path, store=None) as agent:
        say(agent, "a", "refund 200")
        held = [agent.fork("a", new_id="fork", hold=True)]
        assert results(agent.apply(held, RetryTurn())) == {"fork": "refused"}
        assert results(agent.apply([*held, agent.get("a")], "resume")) == {"fork": "done", "a": "refused"}
        assert [item.kind for item in agent.inbox()] == ["approval"] * 2


def test_what_is_not_runs_or_an_action_is_refused_before_anything_is_done():
    agent = Agent(asking())
    runs = [agent.run()]
    for given, action, options, advice in [
        (["r"], "cancel", {}, "is not runs"),
        ({"r": "1"}, "cancel", {}, "seq"),
        (runs, "delete", {}, "is not an action"),
        (runs, Answer, {}, "is not an action"),
        (runs, Answer(), {"reason": "why"}, "reason="),
    ]:
        with pytest.raises(TypeError, match=advice):
            agent.apply(given, action, **options)
    with pytest.raises(EventRefused, match="only the engine"):
        agent.apply(runs, Timeout(state="ask", timer="1 s"))
