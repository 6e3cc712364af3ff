import json
import shlex
from pathlib import Path

import pytest

from tests.engine.cli.orders import ANVIL, PEN, PIANO
from tests.support.cli import stateward

pytestmark = pytest.mark.usefixtures("shop")


def test_transitions_come_in_order_before_the_outcome():
    result = stateward("run", "shop:machine", PEN, "--id", "o1")
    lines = result.out.splitlines()
    assert [line.split()[1] for line in lines[:4]] == ["quote", "ship", "thank", "done"]
    assert (result.code, lines[4], Path("ledger.txt").read_text()) == (0, "o1: done", "pen\n")


@pytest.mark.parametrize(
    ("inputs", "code"),
    [
        ([PEN], 0),
        ([ANVIL], 1),
        (["{}"], 2),
        ([PIANO], 3),
        ([PEN, PIANO], 3),
        ([PIANO, ANVIL], 1),
        ([ANVIL, "{}"], 2),
    ],
)
def test_the_exit_status_is_the_worst_of_the_batch(inputs, code):
    assert stateward("run", "shop:machine", *inputs).code == code


def test_a_failed_run_says_why():
    assert "quote failed (permanent): no anvils left" in stateward("run", "shop:machine", ANVIL).out


def test_json_is_a_line_for_each_run_in_the_order_given():
    result = stateward("run", "shop:machine", PEN, PIANO, ANVIL, "--json", "--actor", "ana")
    assert [line["status"] for line in result.lines] == ["done", "waiting", "failed"]
    assert [line["records"][0]["actor"] for line in result.lines] == ["ana"] * 3


@pytest.mark.parametrize("id", ["o1", "-x", "it's; $(touch mine) [b]"])
def test_a_waiting_run_prints_commands_that_answer_it(id):
    result = stateward("run", "shop:machine", PIANO, f"--id={id}", "--store", "my runs.db")
    approve, discount, _ = (shlex.split(line) for line in result.out.splitlines() if "stateward send" in line)
    assert '{"percent": 0, "why": "..."}' in discount
    assert (stateward(*discount[1:]).code, stateward(*approve[1:]).code) == (3, 0)


def test_the_same_id_does_nothing_twice():
    stateward("run", "shop:machine", PEN, "--id", "o1")
    again, other = (stateward("run", "shop:machine", order, "--id", "o1") for order in (PEN, PIANO))
    assert again.code == 0 and "nothing was done again" in again.out
    assert other.code == 2 and "already exists" in other.err
    assert Path("ledger.txt").read_text() == "pen\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        '{"item": "thé\u2028"}\r\n\r\n{"item": "pen"}\r\n',
        json.dumps([{"item": "thé\u2028"}, {"type": "Order", "data": {"item": "pen"}}], indent=2),
    ],
)
def test_a_file_may_hold_lines_or_an_array(text, encoding):
    Path("orders.json").write_bytes(text.encode(encoding))
    for result in (
        stateward("run", "shop:machine", "orders.json", "--json"),
        stateward("run", "shop:machine", "-", "--json", stdin=text.encode(encoding)),
    ):
        assert [line["records"][0]["data"]["item"] for line in result.lines] == ["thé\u2028", "pen"]


def test_a_bad_line_is_named_and_the_rest_still_run():
    Path("orders.jsonl").write_text(f'{{"item\n{PEN}\n{{"item": 3}}\n{PEN}\n')
    result = stateward("run", "shop:machine", "orders.jsonl")
    first, second = result.err.splitlines()
    assert "orders.jsonl line 1" in first and "orders.jsonl line 3" in second and "item: " in second
    assert result.code == 2 and result.out.endswith("2 runs: 2 done. 2 bad inputs.\n")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], """needs an INPUT. Give it Order as JSON, like '{"item": "..."}'"""),
        (["pen"], "'pen' is neither JSON nor a file"),
        (["x" * 5000], "neither JSON nor a file"),
        (["gone.jsonl"], "cannot read 'gone.jsonl'"),
        (["."], "cannot read '.'"),
        (["-"], "standard input is empty"),
        (["[]"], "empty array"),
        (["[" * 100_000], "not a valid Order"),
        (["binary.json"], "not UTF-8"),
        ([PEN, PEN, "--id", "one"], "--id names one run"),
        ([PEN, "--id", ""], "--id must be text"),
        ([PEN, "--store", "shop.py"], "shop.py"),
        ([PEN, "--store", "nosuch://host/db"], "nosuch://"),
    ],
)
def test_bad_usage_is_one_message_and_leaves_no_store(words, said):
    Path("binary.json").write_bytes(b"{\xff\xfe\xfd")
    result = stateward("run", "shop:machine", *words)
    assert (result.code, result.out, result.err.count("error:")) == (2, "", 1) and said in result.err
    assert not Path("stateward.db").exists()


@pytest.mark.parametrize("query", ["hello there", "[urgent] what is in a.json", "shop.py"])
def test_plain_text_is_a_query(query):
    assert f"  You said: {query}\n" in stateward("run", "shop:echo", query).out


def test_a_query_may_come_on_standard_input():
    assert "  You said: two\n  lines\n" in stateward("run", "shop:echo", "-", stdin="two\nlines\n").out


def test_text_stays_text_in_a_terminal(monkeypatch):
    text = "[red]a[/] :smile: \x1b]0;title\x07 \x9b2J \rb \u202e"
    monkeypatch.setenv("FORCE_COLOR", "1")
    commands = [
        ("run", "shop:echo", text, "--id", text),
        ("runs",),
        ("show", text),
        ("show", text, "--prompt", 2),
    ]
    for command in commands:
        out = stateward(*command).out
        assert "[red]a[/] :smile: \\x1b]0;title\\x07 \\x9b2J" in out
        assert not any(raw in out for raw in ("\x1b]", "\x07", "\x9b", "\r", "\u202e"))


def test_a_batch_has_a_progress_bar_in_a_terminal(monkeypatch):
    assert "/2" not in stateward("run", "shop:machine", PEN, PEN).out
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "2/2" in stateward("run", "shop:machine", PEN, PEN).out


def test_a_machine_that_starts_by_waiting_is_sent_its_inputs():
    Path("gate.py").write_text(
        "from shop import *\n"
        "gate = Machine('gate', approval.on(Discount).stay(), approval.on(Approve).to(done), initial=approval)"
    )
    result = stateward("run", "gate:gate", '{"percent": 1, "why": "x"}', "{}", "--id", "g", "--json")
    assert [r["type"] for r in result.lines[0]["records"]] == ["Started", "Discount", "Approve"]
    assert stateward("run", "gate:gate").code == 3


def test_a_conversation_says_how_to_go_on():
    Path("talk.py").write_text(
        "from shop import *\nidle = State('idle')\n"
        "talk = Machine('talk', answer.on(FinalResponseReady).to(idle), idle.on(UserQueryReceived).to(answer),"
        " initial=answer)"
    )
    assert stateward("run", "talk:talk", "hi", "--id", "t").out.endswith(
        """stateward send t UserQueryReceived '{"content": "..."}'\n"""
    )


def test_an_app_reads_its_own_inputs_and_describes_its_runs():
    Path("own.py").write_text(
        "from shop import *\nfrom stateward.engine import BadInput, Input\n"
        "def read(word):\n"
        "    yield BadInput('too short') if len(word) < 2 else Input(Order(item=word, price=int(word[-1])), id=word)\n"
        "own = App(machine, read=read, describe=lambda outcome: [f'{len(outcome.path)} states'])"
    )
    result = stateward("run", "own:own", "x", "pen", "pen1", "--quiet")
    assert "too short" in result.err and "pen: ValueError" in result.err and "own.py, line 4" in result.err
    assert result.out.startswith("pen1: done\n  4 states\n")


def test_a_quick_machine_loses_no_transition():
    Path("loop.py").write_text(
        "from shop import *\nfrom stateward.engine import Limits\n"
        "loop = App(Machine('loop', thank.on(Shipped).at_most(300).to(thank), thank.on(Shipped).to(done),"
        " initial=thank), limits=Limits(queue=100))"
    )
    assert stateward("run", "loop:loop", "{}", "--store", ":memory:").out.count("-> thank") == 301


BATCH = """
from stateward.engine import Each, Event, Failure, Final, Joined, Machine, state

class Batch(Event):
    n: int

@state
async def halve(run, batch: Batch) -> Batch:
    if batch.n % 2:
        raise Failure("permanent", f"{batch.n} is odd.")
    return Batch(n=batch.n // 2)

one = Machine("one", halve.on(Batch).to(Final("halved")), initial=halve)
each = Each[Batch]("each", one, over=lambda log, batch: [Batch(n=n) for n in range(batch.n)])
machine = Machine("batch", each.on(Joined).to(Final("finished")), initial=each)
"""


def test_the_type_of_an_each_that_comes_first_says_what_the_input_is():
    Path("batch.py").write_text(BATCH)
    assert stateward("run", "batch:machine", '{"n": 1}').code == 0
    for wrong in ([], ["some text"]):
        result = stateward("run", "batch:machine", *wrong)
        assert result.code == 2 and "Give it Batch as JSON" in result.out + result.err


def test_a_finished_batch_has_a_line_for_each_child():
    Path("batch.py").write_text(BATCH)
    out = stateward("run", "batch:machine", '{"n": 3}', "--id", "b").out
    assert "payload" not in out and out.splitlines()[-4:] == [
        "  Joined 2 done, 1 failed",
        "  b/1.0: done in halved: Batch n=0",
        "  b/1.1: failed in halve: Failed permanent: 1 is odd.",
        "  b/1.2: done in halved: Batch n=1",
    ]


def test_of_a_large_batch_the_failures_are_shown_first(monkeypatch):
    monkeypatch.setattr("stateward.engine.cli.reporting._MAX_CHILDREN", 2)
    Path("batch.py").write_text(BATCH)
    *_, first, second, rest = stateward("run", "batch:machine", '{"n": 5}', "--id", "b").out.splitlines()
    assert "b/1.1: failed" in first and "b/1.3: failed" in second and "And 3 more" in rest
