"""A `Spawn` in `diff`, the diagrams, the command line and the explorer."""

import pytest

from stateward import diagrams
from stateward.engine import Agent, ChildEnded, Machine, MemoryStore, Spawn, Spawned, State
from stateward.engine.testing import VirtualClock
from stateward.engine.views.compatibility import review
from tests.diagrams.browser import browser_page
from tests.support.cli import stateward
from tests.support.kit import Go, Note, done, gave_up
from tests.support.spawners import desk, gathering, job


def played(machine, *events, store=None):
    with VirtualClock() as clock, Agent(machine, store=store) as agent:
        agent.run(id="r")
        for event in events:
            agent.send("r", event), clock.advance(5)
        return agent.get("r")


def finding(old, new, *events):
    played(old, *events, store=(store := MemoryStore()))
    return next(review(Agent(new, store=store)._services, old.name, 0))


def test_diff_names_a_new_limit_and_a_change_in_the_child():
    changes = str(diagrams.diff(desk(job()).to_graph(), desk(job(repeatable=False), limit=2).to_graph()))
    assert "limit" in changes and "repeatable" in changes


def test_stored_runs_agree_with_the_same_table():
    same = finding(gathering(job(), 1, -2, 0, limit=2), gathering(job(), 1, -2, 0, limit=2))
    assert (same.parting, same.stranded) == (None, None)


@pytest.mark.parametrize(
    ("hears", "would"), [(False, "stay"), (True, "be left for a later state, or only noted")]
)
def test_diff_finds_an_end_that_would_now_go_another_way(hears, would):
    parting = finding(desk(job(), hears=hears), desk(job(), hears=not hears), Go(n=1)).parting
    assert (parting.event, parting.would) == ("ChildEnded", would)


def test_diff_finds_a_run_that_would_wait_for_an_end_that_no_row_takes():
    def version(row):
        launch, wait = Spawn("launch", job(), over=lambda log, event: [Go(n=0)]), State("wait")
        return Machine("m", launch.on(Spawned).to(wait), row(wait).to(done), initial=launch)

    found = finding(version(lambda wait: wait.on(ChildEnded)), version(lambda wait: wait.after(60)))
    assert "takes no ChildEnded" in found.stranded


def test_the_diagrams_say_that_it_is_in_the_background():
    machine = desk(job())
    assert all("in the background: job" in text for text in (machine.to_dot(), machine.to_mermaid()))
    assert "rounded,filled,dashed" in machine.to_dot()
    assert "shape=cds" in machine.to_dot(collapse=["launch"])


def test_show_tells_of_each_child_and_of_work_that_is_left(tmp_path):
    store = tmp_path / "runs.db"
    played(desk(job()), Go(n=-1), store=store)
    with VirtualClock(), Agent(desk(job()), store=store) as agent:
        agent.send("r", Go(n=600))
        agent.close(grace=0)
    shown = stateward("show", "r", "--store", store).out
    for words in ("1 child run queued by launch", "1 started", "r/2.0 failed, 0 to come", "stateward serve"):
        assert words in shown


@pytest.mark.browser
def test_the_explorer_tells_of_each_end_and_opens_that_child():
    outcome = played(gathering(job(), 1, -2, 0, limit=2, more=lambda wait: wait.on(Note).to(gave_up)), Note())
    with browser_page() as page:
        page.set_content(outcome.to_html())
        text = page.locator(".explorer").inner_text()
        assert all(words in text for words in ("Spawn 3 child runs", "3 child runs in the background"))
        page.locator(".record", has_text="Child 1.0 cancelled").click()
        page.keyboard.press("Enter")
        page.get_by_text("Cancelled").first.wait_for()
