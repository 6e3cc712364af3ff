"""The command line shows a checked answer only once it is given, and says when it did not pass."""

import pytest

from tests.support.cli import stateward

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
    assert done.out.startswith("right\n") and "did not pass is_right in 2 attempts" in done.out
    assert "wrong" not in done.out + done.err and "worse" not in done.out + done.err


def test_a_degraded_answer_is_marked_in_a_chat_its_recap_and_a_run():
    words = (TARGET, "--set", "drafts=wrong worse", "--set", "degrade=true")
    assert stateward("chat", *words, "--id", "c", stdin="One\n").out == f"worse\n{NOTE}\n"
    assert stateward("chat", "--id", "c", stdin="").out == f"> One\nworse\n{NOTE}\n"
    assert NOTE in stateward("run", *words, "One").out
