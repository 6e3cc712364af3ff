import re

import pytest

from stateward.diagrams import to_mermaid
from stateward.engine import Agent, Failed, Final, Machine, State
from tests.diagrams.graphs import graph, node, row
from tests.diagrams.readers import mermaid_boxes, mermaid_edges
from tests.support.gallery import Done, reminders, step


def labels(*rows):
    targets = [node(edge["target"]) for edge in rows if edge["target"]]
    return [
        label for *_, label in mermaid_edges(to_mermaid(graph("m", [node("start"), *targets], list(rows))))
    ]


def test_a_row_after_a_guarded_or_bounded_one_says_else():
    assert labels(row("start", "Go", "a", "big"), row("start", "Go", "b")) == ["Go [big]", "Go [else]"]
    spent = row("start", "Go", "b", label="Go (2)")
    assert labels(row("start", "Go", "a", at_most=1), spent) == ["Go at most once", "Go [else]"]


def test_several_guards_on_one_event_are_numbered_and_other_events_are_not():
    rows = row("start", "Go", "a", "big"), row("start", "Stop", "b", "sure"), row("start", "Go", "c", "odd")
    assert labels(*rows, row("start", "Go", "d")) == [
        "1. Go [big]",
        "Stop [sure]",
        "2. Go [odd]",
        "Go [else]",
    ]


def test_a_row_that_stays_has_its_place_in_the_order():
    machine = graph("m", [node("s"), node("a")], [row("s", "Go", "a", "big"), row("s", "Go", None)])
    assert mermaid_boxes(to_mermaid(machine))["s"] == ["stays on Go [else]"]


def test_timers_are_ranked_by_when_they_are_due_and_not_as_written():
    found = re.findall(r"after (\d+) d<br>due (\w+)", reminders().to_mermaid())
    assert found == [("30", "3rd"), ("7", "1st"), ("14", "2nd")]


def test_timers_whose_order_is_not_known_say_so():
    wait = State("wait")
    machine = Machine("m", wait.after(60).to(Final("a")), wait.at("09:00").to(Final("b")), initial=wait)
    assert [label for *_, label in mermaid_edges(machine.to_mermaid())] == [
        "after 1 min if due first",
        "at 09:00 UTC if due first",
    ]


class OutOfStock(Failed): ...


@pytest.mark.parametrize("failure", [Failed, OutOfStock])
def test_no_arrow_of_failure_is_solid(failure):
    work, tidy = step("work"), step("tidy")
    machine = Machine(
        "m", work.on(Done).to(tidy), work.on(failure).to(tidy), tidy.on(Done).to(Final("done")), initial=work
    )
    assert f's_work -.->|"{failure.__name__}"| s_tidy' in machine.to_mermaid()
    assert 's_work -->|"Done"| s_tidy' in machine.to_mermaid()


def test_an_arrow_of_failure_that_a_run_took_is_still_dashed():
    work, done = step("work"), Final("done")
    with Agent(
        Machine("m", work.on(Done).to(done), work.on(Failed).to(done), initial=work), deps="work"
    ) as agent:
        assert 's_work -.->|"Failed<br><i>step 1</i>"| s_done' in agent.run(Done()).to_mermaid()
