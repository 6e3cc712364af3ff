"""`runs` with its filters, `inbox` and `apply`."""

import pytest

from stateward.engine import Agent, UserQueryReceived
from tests.support.cli import stateward
from tests.support.desk import desk, paid
from tests.support.kit import asking

TARGET = ("--target", "shop.py:machine")


@pytest.fixture
def agent(folder):
    (folder / "shop.py").write_text(
        "from tests.support.desk import desk\nmachine = desk('.', store=None).machine\n"
    )
    with desk(folder, store="stateward.db") as agent:
        for n, (actor, text) in enumerate([("ann", "refund 200"), ("bob", "refund 300"), ("bob", "refuse")]):
            query = UserQueryReceived(content=text)
            agent.run(query, id=f"chat-{n}", actor=actor, metadata={"customer": n})
        yield agent


def listed(*words):
    return [line["id"].partition("/")[0] for line in stateward(*words, "--json").lines]


def test_a_state_that_only_children_are_in_lists_them(agent):
    assert stateward("runs", "--state", "awaiting_approval").out.count("awaiting_approval") == 2
    assert listed("runs", "--state", "approvals") == ["chat-1", "chat-0"]


def test_runs_and_the_inbox_take_the_same_filters_and_cursor(agent):
    for command in ("runs", "inbox"):
        assert listed(command, "--actor", "bob") == ["chat-2", "chat-1"]
        assert listed(command, "--metadata", '{"customer": 0}', "--since", "1h") == ["chat-0"]
        cursor = stateward(command, "-n", "1").err.split()[-1].rstrip(".")
        assert listed(command, "--after", cursor) == ["chat-1", "chat-0"]
        assert "not a cursor" in stateward(command, "--after", "chat-1").err
        assert "takes a JSON object" in stateward(command, "--metadata", "customer=0").err
    assert [(line["actor"], line["metadata"]) for line in stateward("runs", "-n", "1", "--json").lines] == [
        ("bob", {"customer": 2})
    ]


def test_the_inbox_says_what_is_asked_and_shows_a_users_text_as_text(agent):
    agent.send("chat-0", UserQueryReceived(content="Stop\n\x1b[2J"))
    out = stateward("inbox").out
    for words in (
        "approval in awaiting_approval for ann",
        'asks: refund({"amount": 200})',
        "tried: think failed",
        "since written: Stop",
        "until: ",
    ):
        assert words in out
    assert "\x1b" not in out
    assert stateward("inbox", "--actor", "nobody").err == "Nothing waits for a person.\n"


def test_apply_counts_and_asks_before_it_acts(agent, folder):
    words = ("apply", "Approve", "--state", "awaiting_approval", "--actor", "olga", *TARGET)
    agent.send("chat-1", UserQueryReceived(content="No, wait"))
    for answer in ("", "n\n"):
        declined = stateward(*words, stdin=answer)
        assert (declined.code, paid(folder)) == (2, [])
        assert "Approve: 2 runs (2 in awaiting_approval).\nFor 1 of them the user has written" in declined.err
    accepted = stateward(*words, "--started-by", "ann", stdin="y\n")
    assert (accepted.code, paid(folder), accepted.err.splitlines()[-1]) == (0, [200], "1 done.")
    assert "olga" in [record.actor for record in agent.get("chat-0").children[0].records]


def test_apply_from_a_list_leaves_what_has_moved_since_and_can_be_repeated(agent, folder):
    (folder / "list").write_text(stateward("inbox", "--json").out)
    agent.cancel("chat-1")
    words = ("apply", "Approve", "--from", "list", "--yes", "--json", *TARGET)
    first, again = stateward(*words), stateward(*words)
    assert (first.code, [line["result"] for line in first.lines]) == (1, ["refused", "moved", "done"])
    assert ([line["result"] for line in again.lines], paid(folder)) == (["refused", "moved", "moved"], [200])
    assert "takes no filters" in stateward(*words, "--inbox").err
    (folder / "list").write_text("chat-0\n")
    assert "line 1 of --from" in stateward(*words).err


def test_apply_reports_the_runs_of_another_machine_and_acts_on_the_rest(agent):
    with Agent(asking(), store="stateward.db") as other:
        other.run(id="other")
    applied = stateward(
        "apply", "cancel", "--status", "waiting", "--reason", "closed", "-y", "--json", *TARGET
    )
    assert [line["result"] for line in applied.lines] == ["error", "done", "done", "done"]
    assert listed("inbox") == ["other"]
