"""`cancel`, `fork`, `compare`, `delete`, `prune`, `export` and `import`."""

from pathlib import Path

import pytest

from stateward.engine import Agent, UserQueryReceived, tool
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.engine.cli.orders import PEN, PIANO, listed, shown
from tests.support.cli import stateward


@pytest.fixture(autouse=True)
def stored(shop):
    stateward("run", "shop:app", PEN, "--id", "pen", "--set", "ledger=mine.txt")
    stateward("run", "shop:app", PIANO, "--id", "piano")


def test_cancel_journals_who_and_why_and_leaves_an_ended_run():
    result = stateward("cancel", "piano", "--reason", "too big", "--actor", "ana", "--json")
    last = result.lines[0]["records"][-1]
    assert (result.code, last["actor"], last["data"]) == (0, "ana", {"reason": "too big"})
    assert stateward("cancel", "pen").out.startswith("pen: done")


def test_a_fork_names_the_effects_that_it_would_repeat_and_waits_for_resume():
    original = shown("pen")
    result = stateward("fork", "pen", "--at", 2, "--id", "again")
    assert (
        result.code == 3 and "the activity of 'ship'" in result.out and "stateward resume again" in result.out
    )
    assert Path("mine.txt").read_text() == "pen\n"
    assert stateward("resume", "again").code == 0 and Path("mine.txt").read_text() == "pen\npen\n"
    assert shown("pen") == original
    assert "records 1 to 4" in stateward("fork", "pen", "--at", 9).err


def test_a_fork_in_json_lists_its_repeats():
    assert (
        "the activity of 'ship'"
        in stateward("fork", "pen", "--at", 2, "--json").lines[0]["records"][-1]["detail"]["repeats"]
    )


def test_a_fork_takes_another_event_and_can_be_held():
    stateward("send", "piano", "Reject")
    at = next(record["seq"] for record in shown("piano")["records"] if record["type"] == "Reject")
    options = ("--at", at, "--id", "bought", "--hold", "--actor", "ana")
    assert "not a valid Approve" in stateward("fork", "piano", "--replace", 'Approve {"x": 1}', *options).err
    assert "needs --at" in stateward("fork", "piano", "--replace", "Approve").err
    assert "stateward resume bought" in stateward("fork", "piano", "--replace", "Approve", *options).out
    assert "Approve by ana (replaced)" in stateward("show", "bought").out and not Path("ledger.txt").exists()
    assert stateward("resume", "bought").code == 0 and Path("ledger.txt").read_text() == "piano\n"


def test_a_forks_settings_are_not_the_originals():
    stateward("fork", "piano", "--id", "twin", "--set", "ledger=twin.txt")
    for id in ("piano", "twin"):
        stateward("send", id, "Approve")
    assert Path("twin.txt").read_text() == Path("ledger.txt").read_text() == "piano\n"


def test_delete_removes_nothing_if_an_id_is_wrong():
    assert stateward("delete", "pen", "pan").code == 2 and listed() == ["piano", "pen"]
    assert stateward("delete", "pen", "pen").code == 0 and listed() == ["piano"]


def test_prune_removes_only_old_runs_that_have_ended():
    assert stateward("prune", "--older-than", "1h").out == "Deleted 0 runs.\n"
    assert stateward("prune", "--older-than", "0s", "--dry-run").out == "pen\n" and len(listed()) == 2
    assert stateward("prune", "--older-than", "0s").out == "Deleted 1 run.\n" and listed() == ["piano"]


def test_an_export_goes_into_another_store_and_carries_on_there():
    stateward("export", "-o", "all.jsonl")
    piped = stateward("import", "-", "--store", "new.db", stdin=stateward("export", "piano").data)
    assert piped.out == stateward("import", "all.jsonl", "--store", "new.db").out == "Imported 1 new run.\n"
    assert shown("pen", "--store", "new.db") == shown("pen")
    assert stateward("send", "piano", "Approve", "--store", "new.db", "--target", "shop:app").code == 0


def test_a_bad_import_leaves_no_store():
    result = stateward("import", "shop.py", "--store", "new.db")
    assert result.code == 2 and "line 1 of 'shop.py'" in result.err and not Path("new.db").exists()


def test_show_and_runs_say_that_a_fork_is_held():
    stateward("fork", "pen", "--at", 2, "--id", "again")
    assert "held until it is resumed" in stateward("show", "again").out
    assert ["(held)" in line for line in stateward("runs").out.splitlines()[1:]] == [True, False, False]
    assert [run["held"] for run in stateward("runs", "--json").lines] == [True, False, False]
    assert shown("again")["held"] and not shown("pen")["held"]


def test_compare_prints_the_first_difference_and_exits_with_1_if_there_is_one():
    stateward("fork", "pen", "--id", "twin")
    same = stateward("compare", "pen", "twin")
    assert (same.code, same.out) == (0, "The runs took the same path\n")
    other = stateward("compare", "pen", "piano", "-o", "both.svg")
    assert other.code == 1 and "piano" in other.out and "<svg" in Path("both.svg").read_text()
    [found] = stateward("compare", "pen", "piano", "--json").lines
    assert found["differ"] and found["difference"]["records"] == [["pen", 1], ["piano", 1]]
    assert stateward("compare", "pen", "pan").code == 2
    assert stateward("compare", "pen", "piano", "-o", "both.dot").code == 2


def test_runs_lists_what_a_chats_call_waits_for():
    @tool(approval=True)
    async def refund() -> str:
        return "paid"

    with Agent(assistant(ScriptedModel(tool_call(refund)), tools=[refund]), store="chats.db") as agent:
        agent.run(UserQueryReceived(content="Hi"), id="chat")
    out = stateward("runs", "--store", "chats.db").out
    assert "Approve, Reject" in out and "Interrupt" not in out
    stateward("export", "-o", "all.jsonl")
    stateward("import", "all.jsonl", "--store", "chats.db")
    assert stateward("compare", "chat", "pen", "--store", "chats.db").code == 2
