"""Acting on a run, and reading its changes, with no widget."""

import json

import pytest

from stateward.engine import Agent, EventRefused, UserQueryReceived
from stateward.engine.explorer.actions import Actions
from stateward.engine.explorer.changes import changes_since
from tests.support.desk import desk, paid
from tests.support.kit import Note, asking


@pytest.fixture
def agent():
    with Agent(asking(lambda ask: ask.on(Note).stay())) as agent:
        agent.run(id="form")
        yield agent


def note(agent):
    return {
        "action": "send",
        "run": "form",
        "created": agent._store.head("form").created,
        "at": 1,
        "event": "Note",
    }


def test_a_cursor_survives_json_and_gives_only_what_is_new(agent):
    first = changes_since(agent._store, ["form"], actions=Actions(agent))
    assert list(json.loads(first.text)["runs"][0]["forms"]) == list(first.heads[0].takes)
    cursor = json.loads(json.dumps(first.cursor))
    assert changes_since(agent._store, ["form"], cursor).text is None
    agent.send("form", Note())
    news = json.loads(changes_since(agent._store, ["form"], cursor).text)
    assert ([step["seq"] for step in news["runs"][0]["trace"]], news["machines"]) == ([2], {})


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"event": "Failed"}, "and not 'Failed'"),
        ({"data": "{"}, "not a valid Note"),
        ({"actor": "boss"}, "actor: Extra inputs"),
        ({"action": "delete"}, "action: Input should be"),
        ({"at": 2}, "has moved on"),
        ({"created": 0.5}, "has moved on"),
    ],
)
def test_a_bad_or_stale_request_sends_nothing(agent, change, problem):
    with pytest.raises(EventRefused, match=problem):
        Actions(agent).perform(note(agent) | change, actor="ana")
    assert len(agent.get("form").records) == 1


def test_one_whose_answer_loses_a_race_with_another_process_is_told(agent, monkeypatch):
    request, send = note(agent), agent.apply

    def send_second(*arguments, **options):
        monkeypatch.undo()
        Actions(agent).perform(request, actor="ben")
        return send(*arguments, **options)

    monkeypatch.setattr(agent, "apply", send_second)
    with pytest.raises(EventRefused, match="moved"):
        Actions(agent).perform(request, actor="ana")
    assert [record.actor for record in agent.get("form").records] == [None, "ben"]


def test_a_warned_call_is_approved_singly_but_only_past_the_queries_that_were_shown(tmp_path):
    with desk(tmp_path, store=None) as agent:
        for text in ("refund 200 200", "Hurry"):
            agent.send("a", UserQueryReceived(content=text), start=True)
        item = agent.inbox()[0]
        click = {
            "action": "send",
            "run": item.id,
            "created": item.created,
            "at": item.seq,
            "event": "Approve",
        }
        with pytest.raises(EventRefused, match="Hurry"):
            Actions(agent).perform(click, actor="olga")
        assert paid(tmp_path) == []
        Actions(agent).perform(click | {"queries": ["Hurry"]}, actor="olga")
        assert item.why and paid(tmp_path) == [200]
