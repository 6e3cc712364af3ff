import shlex

import pytest

from tests.support.cli import stateward

TARGET = "tests.support.shop:scenario"


@pytest.mark.slow
def test_a_breach_exits_1_with_a_command_that_replays_it():
    result = stateward("rehearse", TARGET, "--set", "bug=double charge", "--combinations", 0)
    assert result.code == 1 and "charged 2 times" in result.out
    again = stateward(*shlex.split(result.out.rpartition("To replay the first: ")[2])[1:])
    assert again.code == 1 and "ToolCallFailed" in again.out and "breach, charged_once" in again.out


def test_a_sound_machine_exits_0_and_its_untaken_rows_are_listed_and_drawn(tmp_path):
    result = stateward("rehearse", TARGET, "--combinations", 0, "--json", "--draw", tmp_path / "rows.dot")
    assert (result.code, result.lines[0]["untaken"]) == (0, ["ask --Order--> abandoned"])
    assert "never taken" in (tmp_path / "rows.dot").read_text()


def test_a_replay_gives_its_records_as_json():
    (trial,) = stateward("rehearse", TARGET, "--replay", "tool:pay#1=lost-reply", "--json").lines
    assert trial["ok"] and trial["outcome"]["path"] == ["charge", "charge.verify", "ship", "done"]


def test_a_target_with_no_fakes_is_never_run():
    result = stateward("rehearse", "tests.support.shop:checkout")
    assert result.code == 2 and "Scenario(machine" in result.err
