"""The command line shows a checked answer only once it is given, and says when it did not pass."""

import signal

import pytest

from tests.support.cli import started, stateward

MACHINE = """
from stateward.engine.correction import Verdict
from stateward.engine.testing import ScriptedModel
from stateward.machines import assistant

def is_right(run, answer):
    return Verdict(ok=answer.content == "right", feedback="Count again.")

def machine(drafts: str, degrade: bool = False):
    return assistant(ScriptedModel(*drafts.split()), check=is_right, attempts=2, degrade=degrade)
"""
TARGET = "checked_chat.py:machine"
NOTE = "That answer did not pass its check. Count again."


@pytest.fixture(autouse=True)
def written(folder):
    (folder / "checked_chat.py").write_text(MACHINE)


def test_chat_shows_no_failed_draft():
    done = stateward("chat", TARGET, "--set", "drafts=wrong right wrong worse", stdin="One\nTwo\n")
    assert done.out.startswith("right\n") and "no answer passed its check" in done.out
    assert "wrong" not in done.out + done.err and "worse" not in done.out + done.err


def test_a_degraded_answer_is_marked_in_a_chat_its_recap_and_a_run():
    words = (TARGET, "--set", "drafts=wrong worse", "--set", "degrade=true")
    assert stateward("chat", *words, "--id", "c", stdin="One\n").out == f"worse\n{NOTE}\n"
    assert stateward("chat", "--id", "c", stdin="").out == f"> One\nworse\n{NOTE}\n"
    assert NOTE in stateward("run", *words, "One").out


OWN_FIELDS = """
from stateward.engine.correction import Verdict
from stateward.engine.testing import ScriptedModel
from stateward.machines import assistant

class Marked(Verdict):
    quote: str

def check(run, answer):
    return Marked(ok=False, feedback="No.", quote=answer.content)

machine = assistant(ScriptedModel(default="SECRET"), check=check, attempts=1)
"""


def test_a_verdict_with_fields_of_its_own_is_shown_as_a_verdict_and_its_fields_are_withheld(folder):
    (folder / "own_fields.py").write_text(OWN_FIELDS)
    (printed,) = shows_nothing_held("run", "own_fields.py:machine", "One", "--id", "c", "--json").lines
    assert [r["data"]["stopped"] for r in printed["records"] if r["type"] == "Marked"] == ["no_attempts_left"]
    shown = stateward("show", "c").out
    assert "Marked attempt 1 did not pass: No." in shown and "The best was attempt 1." in shown


QUOTING = """
from pydantic import BaseModel
from stateward.engine import tool
from stateward.engine.correction import Verdict, judge
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant

class Total(BaseModel):
    amount: int

@tool
def look(at: str) -> str:
    "Look."
    return "seen"

async def quotes(run, answer):
    await run.call(look, at=answer.content)
    return Verdict(ok=answer.content == "right", feedback=f"It says {answer.content}")

def machine(how: str):
    drafts = ["SECRET", ["SECRET", tool_call(look, at="sky")], "right" if how == "passes" else "SECRET!"]
    check = {
        "bug": lambda run, answer: int(answer.content),
        "judge": judge(ScriptedModel(default={"ok": False, "feedback": "SECRET"}), "Right.", stream=True),
    }.get(how, quotes)
    model = ScriptedModel(*[] if how == "typed" else drafts, default='{"amount": "SECRET"}')
    return assistant(model, tools=[look], check=check, output=Total if how == "typed" else None)
"""


def quoting(folder, how):
    (folder / "quoting.py").write_text(QUOTING)
    return "quoting.py:machine", "--set", f"how={how}"


def shows_nothing_held(*words, **options):
    done = stateward(*words, **options)
    assert done.code != 2 and done.out and "SECRET" not in done.out + done.err, done.out + done.err
    return done


@pytest.mark.slow
@pytest.mark.parametrize(
    "how",
    ["fails", *(pytest.param(how, marks=pytest.mark.slow) for how in ("passes", "bug", "judge", "typed"))],
)
def test_only_show_prints_held_text_or_what_quotes_it(folder, how):
    target = quoting(folder, how)
    assert ("right" in shows_nothing_held("run", *target, "One", "--id", "c").out) == (how == "passes")
    shows_nothing_held("run", *target, "One", "--json")
    shows_nothing_held("chat", *target, stdin="One\n")
    shows_nothing_held("resume", "c")
    (printed,) = shows_nothing_held("resume", "c", "--json").lines
    (whole,) = stateward("show", "c", "--json").lines
    assert [r["type"] for r in printed["records"]] == [r["type"] for r in whole["records"]]
    assert "SECRET" in str(whole)
    assert (printed["event"] == whole["event"]) == (how != "bug")
    if how != "bug":
        shows_nothing_held("send", "c", "UserQueryReceived", '{"content": "Two"}')
        shows_nothing_held("send", "c", "UserQueryReceived", '{"content": "Three"}', "--json")


@pytest.mark.slow
@pytest.mark.parametrize(("how", "last"), [("fails", "-> handed_over"), ("bug", "-> failed")])
def test_serve_prints_no_held_text(folder, how, last):
    target = quoting(folder, how)
    stateward("run", *quoting(folder, "passes"), "One", "--id", "c")
    stateward("send", "c", "UserQueryReceived", '{"content": "Two"}', "--no-wait")
    with started("serve", *target) as server:
        lines = [""]
        while last not in lines[-1]:
            lines.append(server.stdout.readline())
            assert lines[-1]
        server.send_signal(signal.SIGTERM)
        printed = "".join(lines) + server.stdout.read()
    assert "AnswerDrafted" in printed and "SECRET" not in printed
