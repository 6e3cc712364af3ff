from pathlib import Path

import pytest

from stateward.engine import Agent
from tests.engine.cli.orders import PIANO, shown
from tests.support.cli import stateward
from tests.support.kit import asking


@pytest.fixture(autouse=True)
def waiting(shop):
    stateward("run", "shop:app", PIANO, "--id", "o1", "--set", "ledger=first.txt")


def test_each_run_is_rebuilt_with_its_own_settings_in_its_own_folder(shop, monkeypatch):
    stateward("run", "shop:app", PIANO, "--id", "o2", "--set", "ledger=second.txt")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert stateward("send", "o1", "Approve", "--store", "../stateward.db").code == 0
    assert [file.name for file in shop.rglob("*.txt")] == ["first.txt"] and not list(Path().iterdir())


def test_a_setting_given_to_send_wins_and_is_remembered():
    stateward("send", "o1", "Discount", '{"percent": 1, "why": ""}', "--set", "ledger=new.txt")
    stateward("send", "o1", "Approve")
    assert Path("new.txt").exists()


def test_a_repeated_key_is_ignored_and_the_actor_is_journalled():
    Path("d.json").write_text('{"percent": 5, "why": "loyal"}')
    for fields in ("@d.json", "-"):
        stateward(
            "send", "o1", "Discount", fields, "--key", "k", "--actor", "ana", stdin=Path("d.json").read_text()
        )
    assert [
        (r["actor"], r["data"]["percent"]) for r in shown("o1")["records"] if r["type"] == "Discount"
    ] == [("ana", 5)]


def test_no_wait_records_the_event_and_starts_no_work():
    result = stateward("send", "o1", "Approve", "--no-wait")
    assert result.code == 0 and "stateward resume o1" in result.out
    assert shown("o1")["records"][-1]["type"] == "Approve" and not Path("first.txt").exists()
    assert stateward("resume", "o1").code == 0 and Path("first.txt").read_text() == "piano\n"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["o1", "aprove"], "Did you mean Approve?"),
        (["o1", "Discount"], 'Write it like {"percent": 0, "why": "..."}'),
        (["o1", "Approve", "yes"], "Invalid JSON"),
        (["o1", "Approve", '{"cal": 1}'], "cal: Extra inputs"),
        (["o1", "Approve", "@gone.json"], "cannot read"),
        (["o1", "Order", PIANO], "does not take Order"),
        (["o1", "Failed", '{"kind": "bug"}'], "only the engine"),
        (["o2", "Approve"], "there is no run 'o2'"),
        (["o1", "Approve", "--target", "shop:echo"], "belongs to machine 'shop'"),
        (["o1", "Approve", "--store", "gone.db"], "there is no store"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(words, said):
    before = shown("o1")["records"]
    result = stateward("send", *words)
    assert result.code == 2 and said in result.err
    assert shown("o1")["records"] == before and stateward("send", "o1", "Reject").code == 1


def test_a_run_started_from_python_needs_its_target_named():
    stateward("run", "tests.support.kit:asking")
    with Agent(asking(), store="stateward.db") as agent:
        agent.run(id="p")
    assert "--target" in stateward("send", "p", "Answer").err
    assert stateward("send", "p", "Answer", "--target", "tests.support.kit:asking").code == 0


def test_answering_a_child_reports_the_whole_run():
    out = stateward("run", "shop:wholesale", f'{{"type": "Order", "data": {PIANO}}}', "--id", "w").out
    assert "w/1.0 waits in approval: Priced price=900" in out and "stateward send w/1.0 Approve" in out
    [outcome] = stateward("send", "w/1.0", "Approve", "--json").lines
    assert (outcome["id"], outcome["status"]) == ("w", "done")
