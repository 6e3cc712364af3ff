"""`stateward eval`."""

import pytest

from tests.support.cli import folder, stateward  # noqa: F401

TARGET = """
from stateward.engine import tool
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant

@tool
def look_up(order: str) -> str:
    "Look an order up."
    open("effects", "a").write(order)
    return "sent"

def app(system="Be brief.", order="7"):
    def step(request):
        print("asked")
        return tool_call(look_up, order=order) if request.messages[-1].role == "user" else "It was sent."
    return assistant(ScriptedModel(default=step), tools=[look_up], system=system, chat=False)

def fake(order):
    return "lost"

def is_long(stored, replayed):
    return len(replayed.event.content) > 100
"""


@pytest.fixture(autouse=True)
def shop(folder):  # noqa: F811
    (folder / "desk.py").write_text(TARGET)
    for id in "ab":
        assert stateward("run", "desk:app", f"Where is {id}?", "--id", id).code == 0
    yield
    assert (folder / "effects").read_text() == "77"


def test_it_exits_with_1_if_anything_differs():
    same = stateward("eval", "desk:app")
    assert (same.code, same.out.strip()) == (0, "2 stored runs of 'assistant': 2 unchanged.")
    changed = stateward("eval", "desk:app", "--set", "system=Be [red]kind\x1b.")
    assert changed.code == 1 and "\x1b" not in changed.out
    assert "a: differs in 'think', at record 2" in changed.out and "Be [red]kind" in changed.out


def test_there_is_a_progress_bar_in_a_terminal_and_never_in_the_json(monkeypatch):
    assert "/2" not in stateward("eval", "desk:app").out
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "2/2" in stateward("eval", "desk:app").out
    assert len(stateward("eval", "desk:app", "--json").lines) == 3


def test_json_has_a_line_for_each_run_and_then_the_totals():
    first, second, totals = stateward("eval", "desk:app", "--set", "system=Be kind.", "--json").lines
    assert (first["id"], second["id"], first["status"]) == ("a", "b", "failed")
    found = first["replays"][0]["divergence"]
    assert (found["kind"], found["stored"], found["replayed"]) == ("prompt", "Be brief.", "Be kind.")
    assert (totals["ok"], totals["failed"]) == (False, 2)


@pytest.mark.parametrize(
    ("words", "ids"),
    [
        (["a"], ["a"]),
        (["-n", 1], ["b"]),
        (["--status", "done", "--since", "1h"], ["a", "b"]),
        (["a", "--state", "answered"], ["a"]),
    ],
)
def test_ids_and_filters_choose_the_runs(words, ids):
    assert [line["id"] for line in stateward("eval", "desk:app", "--json", *words).lines[:-1]] == ids


def test_nothing_replayed_is_no_success():
    result = stateward("eval", "desk:app", "--status", "failed")
    assert result.code == 1 and "no stored runs" in result.out
    result = stateward("eval", "desk:app", "a", "nobody")
    assert result.code == 1 and "1 unchanged, 1 could not be replayed" in result.out


def test_an_export_will_do_as_the_store():
    assert stateward("export", "-o", "runs.jsonl").code == 0
    assert stateward("eval", "desk:app", "--store", "runs.jsonl").code == 0


def test_live_with_a_fake_and_a_test_of_ones_own():
    live = ("eval", "desk:app", "--live", "--repeat", 2)
    assert "2 passed all 2 times" in stateward(*live).out
    assert stateward(*live, "--json").lines[-1]["scores"]["now"]["tokens"] == 30
    assert "there is no fake for look_up" in stateward(*live, "--set", "order=8").out
    assert (
        "It did not call look_up" in stateward(*live, "--set", "order=8", "--fake", "look_up=desk:fake").out
    )
    assert "is_long returned False" in stateward(*live, "--passes", "desk:is_long").out


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["--repeat", 2], "Add --live"),
        (["--live", "--fake", "desk:fake"], "names no tool"),
        (["--live", "--passes", "desk:nothing"], "has no 'nothing'"),
        (["--assume", "thinking"], "no state 'thinking'"),
        (["--store", "missing.db"], "there is no store"),
        (["--status", "dine"], "not a status"),
    ],
)
def test_bad_usage(words, problem, tmp_path):
    result = stateward("eval", "desk:app", *words)
    assert result.code == 2 and problem in result.err
    assert not (tmp_path / "missing.db").exists()


def test_the_children_of_a_batch_are_played_one_by_one(folder):  # noqa: F811
    (folder / "many.py").write_text(
        "from stateward.engine import Each, Final, Joined, Machine\n"
        "from stateward.engine.testing import ScriptedModel\n"
        "from stateward.machines import assistant\n"
        "def one(system=''): return assistant(ScriptedModel(default='Hi'), system=system, name='one', chat=False)\n"
        "each = Each('each', one(), over=lambda log, query: [query] * 2)\n"
        "batch = Machine('batch', each.on(Joined).to(Final('done')), initial=each)\n"
    )
    assert stateward("run", "many:batch", "Hello", "--id", "c").code == 0
    assert "2 stored runs of 'one': 2 unchanged." in stateward("eval", "many:one").out
    assert "1 unchanged" in stateward("eval", "many:one", "c/1.0", "--status", "done").out
    changed = stateward("eval", "many:one", "--set", "system=Be kind.").out
    assert "c/1.0: differs" in changed and "c/1.1: differs" in changed
