"""The kernel's side of the notebook explorer. The browser's side is in tests/notebooks."""

import json
import time

import anyio
import pytest

from stateward.engine import Agent, Approve, Archive, Machine, Reject, RunNotFound, State, UserQueryReceived
from stateward.engine.explorer import follower
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.support.explored import QUERY, refund, support
from tests.support.kit import Answer, Go, Note, Ok, asking, eventually, single

pytest.importorskip("anywidget")
pytestmark = pytest.mark.anyio


class View:
    """What a browser would make of the widget's state."""

    def __init__(self, outcome, agent=None):
        self.follower = follower.Follower(outcome._store, outcome.id, agent, "ana", None, 600)
        self.viewer = self.follower.viewer
        self.problems = []
        self.viewer.send = lambda message: message.get("problem") and self.problems.append(message["problem"])
        VIEWS.append(self)

    @property
    def runs(self):
        runs = {}
        for text in (self.viewer.base, self.viewer.tail):
            for run in json.loads(text)["runs"]:
                runs[run["id"]] = run | {"trace": runs.get(run["id"], {}).get("trace", []) + run["trace"]}
        return runs

    def click(self, action, run, **extra):
        shown = self.runs[run]
        request = {"action": action, "run": run, "created": shown["created"], "at": len(shown["trace"])}
        if action in ("approve", "reject"):
            request |= {"action": "send", "event": action.title()}
        request |= extra
        self.viewer._handle_custom_msg(request, [])

    async def rests(self):
        await eventually(lambda: not self.viewer.live)


VIEWS = []


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(follower, "POLL_INTERVAL", 0.005)
    yield
    while VIEWS:
        VIEWS.pop().viewer.close()


async def test_it_follows_a_run_in_a_store_until_that_ends(tmp_path):
    async with Agent(asking(lambda ask: ask.on(Note).stay()), store=tmp_path / "runs.db") as agent:
        await agent.arun(id="form")
        view = View(Archive(tmp_path / "runs.db").get("form"))
        base = view.viewer.base
        await agent.asend("form", Note())
        await eventually(lambda: len(view.runs["form"]["trace"]) == 2)
        assert view.viewer.live and view.viewer.base == base
        for _ in range(220):
            await agent.asend("form", Note())
        await agent.asend("form", Answer())
        await view.rests()
    assert [step["seq"] for step in view.runs["form"]["trace"]] == list(range(1, 224))
    assert view.runs["form"]["status"] == "done" and len(view.viewer.tail) < len(view.viewer.base) / 4


@pytest.mark.parametrize(
    ("action", "told"), [("approve", "Refunded 249."), ("reject", "Their reason: too much")]
)
async def test_a_double_click_answers_a_child_once_on_the_callers_own_loop(action, told):
    agent = support()
    waiting = await agent.arun(QUERY)
    view, call = View(waiting, agent), waiting.pending[0].id
    for _ in range(2):
        view.click(action, call, data='{"reason": "too much"}' if action == "reject" else "{}")
    await view.rests()
    assert agent.get(waiting.id).event.content.endswith(told)
    assert [(r.type, r.actor) for r in agent.get(call).records if r.actor] == [(action.title(), "ana")]
    assert view.runs[waiting.id]["status"] == "done"


async def test_a_click_on_an_old_view_or_without_an_agent_sends_nothing():
    agent = support()
    waiting = await agent.arun(QUERY)
    stale, reader, call = View(waiting, agent), View(waiting), waiting.pending[0].id
    stale.click("approve", call, at=0)
    reader.click("approve", call)
    await eventually(lambda: stale.problems and reader.problems)
    assert "has moved on" in stale.problems[0] and "outcome.explore(agent)" in reader.problems[0]
    assert agent.get(call).status == "waiting"


def questions():
    """A run that asks again as soon as it is answered."""
    ask = State("ask")
    return Agent(Machine("questions", ask.on(Approve).to(ask), ask.on(Reject).to(ask), initial=ask))


async def answers(agent, *views):
    await eventually(lambda: not any(view.follower._acting for view in views))
    return [record.type for record in agent.get("form").records if record.actor]


@pytest.mark.parametrize("explorers", [1, 2])
async def test_two_answers_to_one_question_never_answer_the_next(explorers):
    agent = questions()
    waiting = await agent.arun(id="form")
    views = [View(waiting, agent) for _ in range(explorers)]
    views[0].click("approve", "form", at=1)
    views[-1].click("reject", "form", at=1)
    time.sleep(0.05)  # the agent's loop is held, so both clicks find the question still open
    assert len(await answers(agent, *views)) == 1


async def test_an_answer_to_a_question_that_has_gone_does_not_answer_the_next(monkeypatch):
    monkeypatch.setattr(follower, "POLL_INTERVAL", 1)
    agent = questions()
    view = View(await agent.arun(id="form"), agent)
    await agent.asend("form", Reject())
    view.click("approve", "form")
    assert await answers(agent, view) == [] and "has moved on" in view.problems[0]


@pytest.mark.parametrize("action", ["approve", "fork"])
async def test_a_new_run_with_the_id_of_the_one_shown_is_left_alone(action):
    agent = questions()
    view = View(await agent.arun(id="form"), agent)
    with view.follower._reading:
        agent.delete("form")
        await agent.arun(id="form")
    await view.rests()
    view.click(action, "form")
    assert await answers(agent, view) == [] and len(agent.runs()) == 1
    assert "another has its id" in view.problems[0]


async def test_a_double_click_forks_once_and_a_later_click_forks_again():
    agent = questions()
    view = View(await agent.arun(id="form"), agent)
    for _ in range(2):
        view.click("fork", "form")
    await answers(agent, view)
    view.click(
        "fork", view.viewer.focused
    )  # the view has turned to the fork, whose button is in the same place
    await answers(agent, view)
    assert len(agent.runs()) == 2
    await anyio.sleep(follower.DOUBLE_CLICK)
    view.click("fork", "form", at=99)
    await eventually(lambda: view.problems)
    view.click("fork", "form")
    await eventually(lambda: len(agent.runs()) == 3)


async def test_a_fork_can_have_a_typed_replacement_and_be_held():
    agent = Agent(asking())
    view = View(await agent.asend("form", Answer(), start=True), agent)
    view.click("fork", "form", replace='{"text": "other"}', hold=True)
    await eventually(lambda: view.viewer.focused)
    last = view.runs[view.viewer.focused]["trace"][-1]
    assert (last["data"], last["actor"], last["detail"]["replaces"]) == ({"text": "other"}, "ana", 2)


async def test_a_fork_that_would_repeat_work_is_shown_and_held_until_it_is_resumed():
    worked = []

    async def work(run, go):
        worked.append(run.id)
        return Ok()

    agent = Agent(single(work))
    view = View(await agent.arun(Go(), id="job"), agent)
    assert not view.viewer.live
    view.click("fork", "job", at=1)
    await eventually(lambda: view.viewer.focused)
    fork = view.viewer.focused
    await anyio.sleep(0.02)
    assert view.runs[fork]["held"] and worked == ["job"]
    view.click("resume", fork)
    await view.rests()
    assert view.runs[fork]["status"] == "done" and worked == ["job", fork]


async def test_following_stops_when_the_run_is_deleted_or_newer_explorers_crowd_it_out(monkeypatch):
    monkeypatch.setattr(follower, "MAX_FOLLOWED", 1)
    monkeypatch.setattr(follower, "_following", type(follower._following)())
    agent = Agent(asking())
    outcome = await agent.arun()
    old, new = View(outcome), View(outcome)
    await old.rests()
    assert new.viewer.live and not old.problems
    agent.delete(outcome.id)
    await new.rests()
    assert "No longer following" in new.problems[0]


def test_outside_a_kernel_an_outcome_is_a_picture():
    assert list(Agent(asking()).run()._repr_mimebundle_()) == ["image/svg+xml"]


def test_bad_settings_are_refused_before_anything_is_shown():
    outcome = Agent(asking()).run()
    with pytest.raises(TypeError, match="through an Agent"):
        outcome.explore("runs.db")
    with pytest.raises(RunNotFound):
        outcome.explore(Agent(asking()))
    with pytest.raises(ValueError, match="pixels"):
        outcome.explore(height="100%")


async def test_a_run_begun_in_the_background_is_followed_from_its_first_record():
    go_on = anyio.Event()

    async def work(run, go):
        await go_on.wait()
        return Ok()

    agent = Agent(single(work))
    view = View(await agent.asend("job", Go(), start=True, wait=False))
    assert (view.runs["job"]["status"], view.viewer.live) == ("running", True)
    go_on.set()
    await view.rests()
    assert [step["target"] for step in view.runs["job"]["trace"]] == ["work", "done"]


async def test_an_explorer_of_a_call_alone_is_told_of_its_chats_newer_queries():
    model = ScriptedModel(tool_call(refund, order="7", amount=500), default="Done.")
    async with Agent(assistant(model, tools=[refund])) as agent:
        [call] = (await agent.arun(QUERY, id="chat")).pending
        view = View(call, agent)
        await agent.asend("chat", UserQueryReceived(content="Any news?"))
        await eventually(lambda: view.runs[call.id].get("queries_above") == ["Any news?"])
        view.click("approve", call.id, queries=["Any news?"])
        await view.rests()
        assert (view.problems, view.runs[call.id]["status"]) == ([], "done")
