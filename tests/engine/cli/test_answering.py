import inspect
import json
import shlex

import pytest

from stateward.engine import Agent
from tests.support import lost_refunds
from tests.support.cli import stateward
from tests.support.lost_refunds import LosingShop, ask_for_refund, lost

DESK = """
from pydantic import BaseModel
from stateward.engine import Approver, Question, tool
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant

class Seat(BaseModel):
    row: int
    window: bool = False

def seat() -> Question[Seat]:
    return Question(text="Which [bold]seat?")

def code() -> Question[str]:
    return Question(text="Which code?", choices=["007", "42"])

@tool(approval=[Approver(name="customer", requester=True), Approver(name="boss", metadata={"role": "boss"})])
def refund(amount: int = 1) -> str:
    return "paid"

def step(request):
    last = request.messages[-1]
    return last.content if last.role == "tool" else tool_call(last.content)

machine = assistant(ScriptedModel(default=step), tools=[seat, code, refund])
"""


@pytest.fixture
def chat(folder):
    (folder / "desk.py").write_text(DESK)
    return lambda stdin: stateward("chat", "desk:machine", "--id", "c", "--actor", "ben", stdin=stdin)


def test_chat_asks_field_by_field_and_again_after_a_wrong_answer(chat):
    result = chat("seat\nfront\n\n12\ny\ncode\n42\ncode\n/skip not now\n")
    assert result.code == 0 and "valid integer" in result.err
    assert result.out.count("Question: Which [bold]seat?") == 2 and "007 | 42; /skip declines" in result.out
    for told in ('"answer":{"row":12,"window":true}', '"answer":"42"', "Their reason: not now"):
        assert told in result.out


def test_show_has_the_question_and_send_answers_it(chat):
    assert chat("seat\n").code == 3
    [waiting] = stateward("show", "c", "--json").lines[0]["pending"]
    assert waiting["event"]["data"]["answer_schema"]["required"] == ["row"]
    shown = stateward("show", "c").out
    assert "Which [bold]seat?" in shown and """Respond '{"answer": {"row": 0}}'""" in shown
    wrong = stateward("send", waiting["id"], "Respond", '{"answer": 3}')
    assert wrong.code != 0 and "still waits" in wrong.err
    right = stateward(
        "send", "c", "Respond", json.dumps({"call": waiting["id"], "answer": {"row": 3}}), "--json"
    )
    assert '"row":3' in right.lines[0]["event"]["data"]["content"]


def test_chat_leaves_a_step_to_the_person_whose_it_is(chat):
    result = chat("refund\ny\ny\n")
    assert (result.code, result.err.count("still waits")) == (3, 0)
    assert "It is for boss (with role='boss') to answer" in result.out
    call = stateward("show", "c", "--json").lines[0]["pending"][0]["id"]
    assert "may not answer" in stateward("send", call, "Approve", "--actor", "sam").err
    assert "a JSON object" in stateward("send", call, "Approve", "--metadata", "boss").err
    sent = stateward("send", call, "Approve", "--actor", "sam", "--metadata", '{"role": "boss"}', "--json")
    assert sent.lines[0]["event"]["data"]["content"] == "paid"


def test_the_command_that_is_offered_after_an_edit_repeats_the_arguments(chat):
    assert """Approve '{"arguments": {"amount": 5}}'""" in chat('refund\ne {"amount": 5}\n').out


def test_the_offered_command_works_and_show_then_names_each_approver(chat):
    chat("refund\ny\n")
    [offered] = [
        line for line in stateward("show", "c").out.splitlines() if "send" in line and "Approve " in line
    ]
    assert stateward(*shlex.split(offered.replace("NAME", "sam"))[1:]).err == ""
    shown = stateward("show", "c").out
    assert "refund {} approved by ben as customer (the person who asked)" in shown
    assert "refund {} approved by sam as boss (with role='boss')" in shown
    [copied] = [line for line in shown.splitlines() if "ChildLogsCopied" in line]
    assert "refund succeeded" in copied and "[[" not in copied


def test_check_leads_with_its_verdict_and_keeps_a_long_table_for_a_flag(chat):
    brief, full = stateward("check", "desk:machine").out, stateward("check", "desk:machine", "--visits").out
    assert brief.startswith("machine 'assistant': no faults") and full.startswith(brief.splitlines()[0])
    assert "most visits a turn" in full and "most visits a turn" not in brief and "--visits" in brief


def test_the_inbox_says_whom_an_approval_waits_for_and_who_really_asked(folder):
    (folder / "desk.py").write_text(DESK)
    stateward("run", "desk:machine", "code", "--id", "d", "--actor", "ben")
    stateward("send", stateward("inbox", "--json").lines[0]["id"], "Reject")
    stateward("send", "d", "UserQueryReceived", '{"content": "refund"}', "--actor", "olga")
    assert "Waits for customer (the person who asked)." in stateward("inbox").out
    call = stateward("inbox", "--json").lines[0]["id"]
    stateward("send", call, "Approve", "--actor", "olga")
    assert (
        "approvers: Waits for boss (with role='boss'). Asked for by olga, who did not start this chat. "
        "Approved by olga as customer."
    ) in stateward("inbox").out
    shown = stateward("show", call).out
    assert "It is for boss" in shown and "Answer it with" not in shown
    again = stateward("send", call, "Approve", "--actor", "olga", "--metadata", '{"role": "boss"}')
    assert "It needs another person" in again.err


def test_a_call_in_doubt_is_listed_with_its_key_and_checked_by_the_command_that_show_prints(folder):
    (folder / "desk.py").write_text(
        DESK.replace('return Question(text="Which code?"', "raise TimeoutError  #")
    )
    stateward("run", "desk:machine", "code", "--id", "d")
    [call] = stateward("inbox", "--json").lines[0]["in_doubt"]
    assert f"key: {call['key']}" in stateward("inbox").out
    [command] = [line for line in stateward("show", "d").out.splitlines() if '"happened": false' in line]
    assert stateward(*shlex.split(command)[1:]).err == ""
    assert stateward("inbox", "--json").lines[0]["in_doubt"] == []


@pytest.mark.slow
def test_the_check_of_a_chat_that_a_program_started_asks_for_the_target_and_is_confirmed(folder):
    shop = LosingShop(lost())
    (folder / "desk.py").write_text(inspect.getsource(lost_refunds) + "machine = LosingShop(lost()).machine")
    with Agent(shop.machine, store=folder / "runs.db") as agent:
        ask_for_refund(agent)
    commands = [
        line for line in stateward("show", "c", "--store", "runs.db").out.splitlines() if " send " in line
    ]
    assert all("--target TARGET" in command for command in commands)
    [command] = [line for line in commands if '"happened": false' in line]
    sent = stateward(*shlex.split(command.replace("TARGET", "desk:machine"))[1:])
    assert f"Recorded that the call {shop.keys[0]} did not happen." in sent.out
    assert "--target" not in stateward("show", "c", "--store", "runs.db").out

    with Agent(shop.machine, store=folder / "runs.db") as agent:
        assert ask_for_refund(agent, approval=True).event.content == "Seen: Paid."
    made = stateward("make-test", "desk:machine", "c", "--store", "runs.db")
    assert made.code == 0, made
