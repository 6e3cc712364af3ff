"""`runs` with its filters, `inbox` and `apply`."""

import pytest

from stateward.engine import Agent, UserQueryReceived
from stateward.engine.cli.commands import apply
from tests.support.cli import stateward
from tests.support.desk import desk, held_fork, paid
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
        assert "Approve: 1 run (1 in awaiting_approval).\nLeft out: 1 whose user has written" in declined.err
        assert "no actor" not in declined.err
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


def results(applied):
    return {line["id"].partition("/")[0]: line["result"] for line in applied.lines}


@pytest.mark.parametrize("when", ["before", "after listing", "while it asks"])
def test_apply_approves_no_call_whose_user_has_written(agent, folder, monkeypatch, when):
    def stop():
        agent.send("chat-0", UserQueryReceived(content="STOP"))

    (folder / "list").write_text(stateward("inbox", "--state", "awaiting_approval", "--json").out)
    monkeypatch.setattr(apply, "_confirm", stop if when == "while it asks" else lambda: None)
    if when != "while it asks":
        stop()
    chosen = ("--from", "list") if when == "after listing" else ("--state", "awaiting_approval")
    applied = stateward("apply", "Approve", *chosen, "--json", *TARGET)
    assert (results(applied), paid(folder)) == ({"chat-0": "left_out", "chat-1": "done"}, [300])
    assert applied.code == 1
    assert "stateward show chat-0/" in applied.err


def test_apply_counts_apart_the_calls_that_may_repeat_an_effect(agent, folder):
    agent.run(UserQueryReceived(content="refund 400 400"), id="twice", actor="cy")
    applied = stateward("apply", "Approve", "--state", "awaiting_approval", *TARGET, stdin="y\n")
    asked = applied.err.partition("Go ahead?")[0]
    assert "Approve: 2 runs" in asked
    assert "Left out: 2 that may repeat an effect" in asked
    assert "no actor" in asked
    assert (applied.code, paid(folder)) == (1, [200, 300])
    nothing = stateward("apply", "Approve", "--inbox", "--started-by", "cy", *TARGET)
    assert (nothing.code, "Go ahead?" in nothing.err, paid(folder)) == (1, False, [200, 300])


@pytest.mark.parametrize("action", ["RetryTurn", "resume"])
def test_apply_counts_apart_a_held_fork_whatever_the_action(agent, action):
    held_fork(agent)
    asked = stateward("apply", action, "--state", "handed_over", *TARGET, stdin="n\n").err
    assert f"{action}: 1 run (1 in handed_over).\nLeft out: 1 that may repeat an effect" in asked


def test_apply_fails_if_a_run_is_handed_over_again(agent):
    applied = stateward("apply", "RetryTurn", "--state", "handed_over", "-y", *TARGET)
    assert (applied.code, applied.err.splitlines()[-1]) == (1, "1 still failing.")


def test_apply_needs_a_filter_or_all_and_leaves_out_ended_runs(agent):
    refused = stateward("apply", "cancel", "--actor", "bob", "-y", *TARGET)
    assert (refused.code, "--started-by bob" in refused.err, "--all" in refused.err) == (2, True, True)
    assert stateward("apply", "cancel", "--children", "-y", *TARGET).code == 2
    assert agent.runs(status="cancelled") == []
    agent.cancel("chat-0")
    applied = stateward("apply", "cancel", "--all", "-y", "--json", *TARGET)
    assert (applied.code, results(applied)) == (0, {"chat-2": "done", "chat-1": "done"})
    assert "cancel: 2 runs" in applied.err


@pytest.mark.parametrize(("words", "code"), [(["runs"], 0), (["inbox"], 0), (["apply", "cancel", "-y"], 2)])
def test_a_state_that_no_machine_has_is_named_with_the_nearest(agent, words, code):
    for more in ([], ["--json"]):
        typo = stateward(*words, "--state", "awaiting_aproval", *more)
        assert (typo.code, "Did you mean awaiting_approval?" in typo.err) == (code, True)
    empty = stateward(*words, "--state", "think")
    assert (empty.code, "no machine" in empty.err.lower()) == (0, False)
