"""The console's Python side, asked as its page asks."""

import json

import pytest

from stateward.engine import (
    Agent,
    Archive,
    FinalResponseReady,
    Machine,
    Reject,
    State,
    UserQueryReceived,
    state,
)
from stateward.engine.console import lists, requests
from stateward.engine.console.protocols import Operator
from stateward.engine.console.service import Console
from stateward.engine.correction import Monitor
from tests.support.desk import desk, held_fork, paid
from tests.support.kit import Go, done
from tests.support.shop_chats import Shop, ask

OLGA = Operator("olga", {"role": "supervisor"})
REFUND = "Order A-1 arrived cracked. Can I have my 249 back?"


class Page:
    def __init__(self, archive, agent=None):
        self.console = Console(archive, agent)

    def __call__(self, ask, **fields):
        return json.loads(json.dumps(self.console.reply({"ask": ask, **fields}, OLGA)))

    def ids(self, ask, **fields):
        return [run["id"] for run in self(ask, **fields)["runs"]]

    def answer(self, item, event, data="{}"):
        request = {
            "run": item["id"],
            "created": item["created"],
            "at": item["at"],
            "event": event,
            "data": data,
            "queries": item["newer_queries"],
        }
        return self("act", request={"action": "send", **request}, newer=item["newer"])


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def agent(shop):
    with shop.agent() as agent:
        yield agent


@pytest.fixture
def page(agent):
    return Page(agent, agent)


def test_runs_are_filtered_and_paged_with_their_cost_and_failures(agent, page, monkeypatch):
    ask(agent, "lost", "Where is order X-9?", "ana", plan="pro", seats=3)
    ask(agent, "found", "Where is order A-9?", "ben", plan="pro", seats="3")
    call = ask(agent, "refund", REFUND, "ana").pending[0].id

    refund, found, lost = page("runs")["runs"]
    assert (lost["first"], lost["actor"], lost["failures"]) == ("Where is order X-9?", "ana", 1)
    assert lost["cost"] == agent.get("lost").usage.cost > 0
    assert (refund["asks"], found["asks"], found["failures"]) == (True, False, 0)
    assert page.ids("runs", actor="ana") == ["refund", "lost"]
    assert page.ids("runs", metadata="plan = pro, seats=3") == ["lost"]
    assert page.ids("runs", metadata='seats="3"') == ["found"]
    assert page.ids("runs", state="awaiting_approval") == [call]
    assert page.ids("runs", status="done") == page.ids("runs", within="0.000001") == []
    counted = {(n["state"], n["child"]): n["runs"] for n in page("counts")["counts"]}
    assert counted == {
        ("answered", False): 2,
        ("approvals", False): 1,
        ("awaiting_approval", True): 1,
    }

    monkeypatch.setattr(lists, "PAGE", 2)
    assert page.ids("runs", after=page("runs")["next"]) == ["lost"]
    assert page("runs", actor="ana")["next"] is None
    monkeypatch.setattr(requests, "MAX_SELECTED", 2)
    assert page("select", of={"ask": "runs"})["more"]


@pytest.mark.parametrize(
    ("request_", "told"),
    [
        ({"ask": "runs", "status": "lost"}, "status"),
        ({"ask": "runs", "stat": "failed"}, "stat"),
        ({"ask": "runs", "within": "-1"}, "within"),
        ({"ask": "runs", "metadata": "pro"}, "Write it as plan=pro"),
        ({"ask": "inbox", "after": "7"}, "not a cursor"),
        ({"ask": "run", "id": "nobody"}, "nobody"),
        ({"ask": "drawing", "machine": "other"}, "no run of the machine 'other'"),
        (
            {"ask": "say", "id": "a", "key": "k", "event": "Failed", "data": "{}"},
            "These can: UserQueryReceived",
        ),
        ({"ask": "many", "runs": [], "action": "cancel", "actor": "sam"}, "actor"),
        ({"ask": "many", "runs": [], "action": "send", "event": "Reject", "data": '{"reason": 1}'}, "reason"),
        ([], "cannot do this"),
    ],
)
def test_a_bad_request_is_told_why(page, request_, told):
    assert told in page.console.reply(request_, OLGA)["error"]


def test_an_answer_is_journalled_as_the_operators_and_counts_once(shop, agent, page):
    ask(agent, "chat", REFUND)
    (row,) = page("inbox")["runs"]
    item = page("item", id=row["id"])["item"]
    assert (item["kind"], item["query"]) == ("approval", REFUND)
    assert item["tried"] == ['find_order({"order": "A-1"}) succeeded']
    assert json.loads(item["event"])["arguments"] == {"order": "A-1", "amount": 249}
    assert list(item["forms"]) == ["Approve", "Reject"] and page("about")["waiting"] == 1

    assert "error" not in page.answer(item, "Approve")
    assert "moved on" in page.answer(item, "Approve")["error"]
    assert shop.paid == [("A-1", 249)]
    (approval,) = [record for record in agent.get(item["id"]).records if record.type == "Approve"]
    assert (approval.actor, approval.metadata) == OLGA
    assert (page("item", id=row["id"])["item"], page("about")["waiting"]) == (None, 0)


def test_nothing_is_approved_past_a_message_that_the_operator_has_not_seen(shop, agent, page):
    call = ask(agent, "chat", REFUND).pending[0].id
    item, selected = page("item", id=call)["item"], page("select", of={"ask": "inbox"})["runs"]
    ask(agent, "chat", "Wait, I will keep it.")

    assert "has written since" in page.answer(item, "Approve")["error"]
    approve, reject, _ = page("choices", runs=selected)["choices"]
    assert (approve["ids"], reject["ids"]) == ([], [call])
    assert approve["left_out"] == ["Left out, since their users have written again: 1."]
    (result,) = page("many", runs=selected, action="send", event="Approve")["results"]
    assert (result["result"], shop.paid) == ("left_out", [])

    item = page("item", id=call)["item"]
    assert item["newer_queries"] == ["Wait, I will keep it."]
    assert "error" not in page.answer(item, "Approve") and shop.paid


def test_what_may_repeat_an_effect_is_left_out_of_an_action_on_many(tmp_path):
    with desk(tmp_path, store=None) as agent:
        page, left_out = Page(agent, agent), "Left out, since they may repeat an effect: {}.".format
        plain = ask(agent, "plain", "refund 300").pending[0].id
        ask(agent, "twice", "refund 200 200")
        selected = page("select", of={"ask": "inbox"})["runs"]
        approve = page("choices", runs=selected)["choices"][0]
        assert (approve["ids"], approve["left_out"]) == ([plain], [left_out(2)])
        results = page("many", runs=selected, action="send", event="Approve")["results"]
        assert sorted(each["result"] for each in results) == ["done", "left_out", "left_out"]
        assert paid(tmp_path) == [300]

        agent.resume("plain")
        agent.fork("plain", at=1, new_id="fork", hold=True)
        (fork,) = [row for row in page("inbox")["runs"] if row["id"] == "fork"]
        resume = page("choices", runs=[{name: fork[name] for name in ("id", "created", "at")}])["choices"][0]
        assert (resume["action"], resume["ids"], resume["left_out"]) == ("resume", [], [left_out(1)])
        assert "refund" in fork["warning"]


def test_the_dialog_leaves_out_a_held_fork_for_any_event_as_the_action_does(tmp_path):
    with desk(tmp_path, store=None) as agent:
        page = Page(agent, agent)
        held_fork(agent)
        selected = page("select", of={"ask": "inbox"})["runs"]
        offered = {
            each.get("event", each["action"]): each for each in page("choices", runs=selected)["choices"]
        }
        assert (offered["RetryTurn"]["ids"], offered["cancel"]["ids"]) == ([], ["fork"])
        assert offered["RetryTurn"]["left_out"] == ["Left out, since they may repeat an effect: 1."]
        (result,) = page("many", runs=selected, action="send", event="RetryTurn")["results"]
        assert result["result"] == "left_out"


def test_all_that_an_outage_hit_is_tried_again_but_for_what_has_moved(shop, agent, page):
    shop.is_down = True
    for id in ("a", "b"):
        ask(agent, id, "Do you ship to Norway?")
    shop.is_down = False
    failures = page("failures", within="3600")
    (cause,) = failures["causes"]
    assert (cause["what"], cause["name"], cause["runs"]) == ("handed_over", "model", 2)
    assert [(each["dependency"], each["failures"]) for each in failures["health"]] == [("model", 4)]
    assert page.ids("cause", cause=cause["key"]) == ["b", "a"]
    selected = page("select", of={"ask": "cause", "cause": cause["key"]})["runs"]
    ask(agent, "b", "Hello?")

    offered = page("choices", runs=selected)
    assert offered["moved"] == 1
    assert [(c.get("event", c["action"]), c["ids"]) for c in offered["choices"]] == [
        ("RetryTurn", ["a"]),
        ("cancel", ["a"]),
    ]
    shop.is_down = True
    results = page("many", runs=selected, action="send", event="RetryTurn")["results"]
    assert [each["result"] for each in results] == ["moved", "still_failing"]

    shop.is_down = False
    Monitor(agent).reset("model")
    selected[1:] = page("select", of={"ask": "inbox"})["runs"]
    for expected in (["moved", "done"], ["moved", "moved"]):
        results = page("many", runs=selected, action="send", event="RetryTurn")["results"]
        assert [each["result"] for each in results] == expected
    assert [r.actor for r in agent.get("a").records if r.type == "RetryTurn"] == ["olga"] * 2
    assert agent.get("a").state == "answered"


def test_a_selection_leaves_alone_a_new_run_with_the_same_id(agent, page):
    ask(agent, "a", "Hello")
    selected = page("select", of={"ask": "runs"})["runs"]
    agent.delete("a")
    ask(agent, "a", "Hello")
    assert page("many", runs=selected, action="cancel")["results"][0]["result"] == "moved"
    selected = page("select", of={"ask": "runs"})["runs"]
    page("many", runs=selected, action="cancel", data='{"reason": "a test"}')
    assert agent.get("a").event.reason == "a test"


def test_an_archive_shows_every_machine_and_acts_on_none(shop, tmp_path):
    waits = State("waits")
    other = Machine(
        "other",
        waits.on(Reject).to(done),
        initial=waits,
    )
    with shop.agent(store=tmp_path / "runs.db") as agent, Agent(other, store=tmp_path / "runs.db") as second:
        ask(agent, "chat", "Hello")
        second.run(id="theirs")
        assert Page(agent, agent).ids("runs") == ["chat"]
    with Archive(tmp_path / "runs.db") as archive:
        page = Page(archive)
        assert page.ids("runs") == ["theirs", "chat"]
        assert (page("about")["title"], page("about")["acts"]) == ("runs.db", False)
        item, seen = page("item", id="theirs")["item"], page("select", of={"ask": "inbox"})["runs"]
        assert item["forms"] == {}
        for reply in (
            page.answer(item, "Reject"),
            page("many", runs=seen, action="cancel"),
            page("beginning"),
        ):
            assert "only reads" in reply["error"]
        assert archive.get("theirs").status == "waiting"


def test_a_machine_that_is_no_chat_starts_from_a_form_and_only_once():
    made = []

    @state
    async def work(run, go: Go) -> Go:
        made.append((go.n, run.actor))
        return go

    with Agent(Machine("once", work.on(Go).to(done), initial=work)) as agent:
        page = Page(agent, agent)
        beginning = page("beginning")
        assert (beginning["chat"], list(beginning["forms"]["Go"]["properties"])) == (False, ["n"])
        for _ in range(2):
            assert "error" not in page("say", id="try", key="k", event="Go", data='{"n": 3}')
        assert (agent.resume("try").status, made) == ("done", [(3, "olga")])


def test_a_cell_is_checked_when_it_is_made_and_is_text_outside_a_notebook(agent):
    with pytest.raises(ValueError, match="400 or more"):
        agent.explore(height=100)
    assert "needs a notebook" in repr(agent.explore())
    assert agent._repr_mimebundle_() == {}


@pytest.mark.postgres
def test_every_tab_is_read_and_acted_on_in_postgresql(shop, postgres_url):
    with shop.agent(store=postgres_url) as agent, Archive(postgres_url) as archive:
        page, reader = Page(agent, agent), Page(archive)
        page("say", id="try", key="k", event="UserQueryReceived", data=json.dumps({"content": REFUND}))
        call = agent.resume("try").pending[0].id
        shop.is_down = True
        ask(agent, "down", "Hello", "ana", plan="pro")
        shop.is_down = False

        assert reader("about")["title"] == "All runs"  # and not the address, which has a password
        assert reader.ids("runs") == ["down", "try"]
        assert reader.ids("runs", actor="ana", metadata="plan=pro", within="3600") == ["down"]
        assert sorted(reader.ids("inbox")) == ["down", call]
        assert {n["state"] for n in reader("counts")["counts"]} == {
            "approvals",
            "awaiting_approval",
            "handed_over",
        }
        assert "error" not in reader("drawing", machine="assistant")
        assert [run["id"] for run in json.loads(reader("run", id=call)["text"])["runs"]] == ["try", call]

        (item,) = page("chat", id="try")["waits"]
        assert "error" not in page.answer(item, "Approve") and shop.paid == [("A-1", 249)]
        (cause,) = page("failures")["causes"]
        selected = page("select", of={"ask": "cause", "cause": cause["key"]})["runs"]
        for expected in ("done", "moved"):
            (result,) = page("many", runs=selected, action="send", event="RetryTurn")["results"]
            assert result["result"] == expected
        assert reader("about")["waiting"] == 0


def test_a_chat_that_a_person_answers_has_no_form_to_write_as_its_user():
    person = State("with_person")
    rows = [person.on(kind).to(person) for kind in (UserQueryReceived, FinalResponseReady)]
    with Agent(Machine("desk", rows, person.on(Reject).to(done), initial=person)) as agent:
        agent.run(UserQueryReceived(content="Hello?"), id="c")
        assert list(Page(agent, agent)("item", id="c")["item"]["forms"]) == ["FinalResponseReady", "Reject"]
