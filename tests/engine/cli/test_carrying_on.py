"""Trying a turn again, and what an approver is shown of newer messages, on the command line."""

import json

import pytest

from tests.engine.cli.test_chat import fake, refunds  # noqa: F401
from tests.support.cli import stateward
from tests.support.providers import Error

pytestmark = pytest.mark.usefixtures("folder")


def test_a_turn_is_tried_again_in_a_chat_or_by_send(fake):  # noqa: F811
    fake.add(Error(403), "Back.", Error(403), "Back again.")
    chat = stateward("chat", *fake.words, "--id", "c", stdin="One\n/retry\n/retry\nTwo\n")
    assert chat.code == 0 and "Back." in chat.out
    assert "Type /retry" in chat.err and "There is no turn to try again." in chat.err
    assert "stateward send c RetryTurn" in stateward("show", "c").out
    assert "Back again." in stateward("send", "c", "RetryTurn").out
    assert [message.content for message in fake.requests[-1].messages] == ["One", "Back.", "Two"]


def test_a_newer_message_is_shown_wherever_the_call_is(fake):  # noqa: F811
    fake.add(refunds(5))
    assert "written since" not in stateward("chat", *fake.words, "--id", "c", stdin="Refund\n").out
    sent = stateward("send", "c", "UserQueryReceived", json.dumps({"content": "No, [bold]wait!\x1b[2J"}))
    [call] = json.loads(stateward("show", "c", "--json").out)["pending"]
    assert call["newer_queries"] == ["No, [bold]wait!\x1b[2J"]
    for shown in (
        sent,
        stateward("show", "c"),
        stateward("show", call["id"]),
        stateward("chat", "--id", "c"),
    ):
        assert "The user has written since: No, [bold]wait!\\x1b[2J" in shown.out
    assert "the user has written since" in stateward("runs", "--children").out


def test_in_a_machine_with_no_such_row_retry_is_only_text(fake):  # noqa: F811
    fake.add("Hello.")
    assert "Hello." in stateward("chat", *fake.words, "--set", "chat=false", stdin="/retry\n").out
    assert fake.requests[0].messages[-1].content == "/retry"
