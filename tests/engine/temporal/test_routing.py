import pytest

from tests.support.kit import until
from tests.support.routed import PATHS, Signed, Ticket, Withdrawn, desk

pytestmark = pytest.mark.temporal


def test_choices_and_rows_of_anywhere_take_the_same_paths(both):
    def scene(make):
        agent = make(desk(on_enter=lambda run, event: None), deps=(inputs := []))
        paths = {size: " ".join(agent.run(Ticket(size=size), id=f"t{size}").path) for size in PATHS}
        signed = agent.send("t20", Signed(), actor="ana")
        agent.run(Ticket(size=30), id="t30")
        return paths, signed.path[-3:], inputs[-1], agent.send("t30", Withdrawn()).state

    assert both(scene) == (PATHS, ["answered", "work", "done"], "Signed", "dropped")


def test_a_timer_leads_through_a_choice(both):
    def scene(make):
        agent = make(desk(patience=0.05), deps=[])
        agent.run(Ticket(size=20), id="late")
        until(lambda: agent.resume("late").status == "failed")
        return agent.get("late").path

    assert both(scene) == ["route", "size", "sign", "answered", "dropped"]
