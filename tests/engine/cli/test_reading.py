"""`runs` and `show`."""

import threading
from pathlib import Path

import pytest

from stateward.engine import Agent
from stateward.engine.cli import terminal
from tests.engine.cli.orders import listed
from tests.support.cli import stateward
from tests.support.kit import Answer, asking


@pytest.fixture
def stored(shop):
    for item, price in (("pen", 1), ("piano", 900), ("anvil", 1)):
        stateward("run", "shop:machine", f'{{"item": "{item}", "price": {price}}}', "--id", item)
    stateward("run", "shop:echo", "Hello\nthere", "--id", "chat")
    Path("shop.py").unlink()


@pytest.mark.parametrize(
    "words",
    [["runs"], ["show", "x"], ["export"], ["delete", "x"], ["prune", "--older-than", "1d"], ["draw", "--run", "x"],
     ["resume", "x"], ["cancel", "x"], ["fork", "x"]],
)  # fmt: skip
def test_no_command_on_stored_runs_creates_a_store(shop, words):
    result = stateward(*words)
    assert result.code == 2 and "there is no store at 'stateward.db'" in result.err
    assert [file.name for file in shop.iterdir()] == ["shop.py"]


def test_the_environment_names_the_store(shop, monkeypatch):
    monkeypatch.setenv("STATEWARD_STORE", "named.db")
    stateward("run", "shop:echo", "hi", "--id", "chat")
    assert "chat" in stateward("runs").out and not Path("stateward.db").exists()


def test_runs_prints_a_page_and_says_how_to_see_more_but_json_has_all(shop):
    with Agent(asking(), store="stateward.db") as agent:
        for n in range(50):
            agent.run(id=f"run-{n}")
        whole = stateward("runs")
        agent.run(id="run-50")
    page, more = stateward("runs"), stateward("runs", "--limit", "51")
    assert [(result.out.count("run-"), "--limit" in result.err) for result in (whole, page, more)] == [
        (50, False),
        (50, True),
        (51, False),
    ]
    assert "run-50 " in page.out and "run-0 " not in page.out and len(listed()) == 51


def test_runs_are_filtered(stored):
    assert (
        listed()
        == listed("--since", "1h")
        == listed("--since", "2001-01-01")
        == ["chat", "anvil", "piano", "pen"]
    )
    assert (
        listed("--status", "waiting,failed")
        == listed("--status=waiting", "--status=failed")
        == ["anvil", "piano"]
    )
    assert listed("--state", "approval") == ["piano"] and listed("-n", "1") == ["chat"]
    assert listed("--before", "2 days") == listed("--before", "2001-01-01T09:30+02:00") == []
    assert "Approve, Discount, Reject" in stateward("runs").out.splitlines()[3]


def test_bad_filters_and_numbers_are_explained(stored):
    for words, said in [
        (["runs", "--status", "wating"], "Did you mean waiting?"),
        (["runs", "--since", "yesterday"], "is not a time"),
        (["runs", "--state", "\udcff"], "not valid text"),
        (["runs", "-n", "9" * 30], "Invalid value for '--limit'"),
        (["runs", "--since", "2026"], "is not a time"),
        (["prune", "--older-than", "5ms"], "not a length of time"),
        (["prune", "--older-than", "30"], "not a length of time"),
        (["show", "pen", "--record", "0"], "has records 1 to 4"),
        (["show", "chat", "--prompt", "1"], "Its calls are records 2."),
    ]:
        result = stateward(*words)
        assert result.code == 2 and said in result.err


def test_show_needs_no_code(stored):
    result = stateward("show", "piano")
    assert result.code == 0
    for said in (
        'Order item="piano", price=900',
        "-> approval",
        "timer due in 60 min",
        "stateward send piano Approve",
    ):
        assert said in result.out


def test_a_waiting_runs_event_is_shown_whole(shop):
    with Agent(asking(), store="stateward.db") as agent:
        agent.run(Answer(text="word " * 500 + "\nthe end"), id="p")
    out = stateward("show", "p").out
    assert "word " * 499 + "word" in out and "  the end\n" in out


def test_the_explorer_is_one_file_that_replaces_only_a_page(stored):
    assert stateward("show", "anvil", "--html", "run.html").code == 0
    assert "no anvils left" in Path("run.html").read_text(encoding="utf-8")
    assert stateward("show", "anvil", "--html", "stateward.db").code == 2 and stateward("runs").code == 0


def test_a_whole_record_has_its_traceback(stored):
    assert 'raise Failure("permanent", "no anvils left")\n' in stateward("show", "anvil", "--record", 2).out


def test_the_prompt_is_shown_as_it_was_sent(stored):
    assert "1 model call, 10 tokens in and 5 out" in stateward("show", "chat").out
    prompt = stateward("show", "chat", "--prompt", 2).out
    assert prompt.endswith('settings {"temperature": 0}\n\nsystem\nBe brief.\n\nuser\nHello\nthere\n')
    [request] = stateward("show", "chat", "--prompt", 2, "--json").lines
    assert [message["content"] for message in request["messages"]] == ["Be brief.", "Hello\nthere"]


def test_follow_shows_new_records_until_the_run_ends(shop, monkeypatch):
    agent, say = Agent(asking(), store="stateward.db"), terminal.say
    answering = threading.Thread(target=agent.send, args=("p", Answer(text="later")))

    def answer_once_shown(*parts):
        if "Started" in str(parts):
            answering.start()
        return say(*parts)

    with agent:
        agent.run(id="p")
        monkeypatch.setattr(terminal, "say", answer_once_shown)
        out = stateward("show", "p", "--follow").out
        answering.join()
    assert 'Answer text="later"' in out and out.endswith("p: done\n")
    assert [record["seq"] for record in stateward("show", "p", "-f", "--json").lines] == [1, 2]
