"""The note on a result whose rows can all be used up."""

import pytest

from stateward.engine import Agent, Event, Failed, Final, Machine, anywhere, state
from tests.support.kit import Ok, done


class Poor(Event): ...


gave_up = Final("gave_up", status="failed")


@state(repeatable=True)
async def grade(run, event) -> Ok | Poor:
    return Poor()


@state(repeatable=True)
async def fetch(run, event) -> Ok:
    return Ok()


@pytest.mark.parametrize(
    ("rows", "is_spent"),
    [
        ([grade.on(Poor).at_most(2).to(fetch)], True),
        ([grade.on(Poor).at_most(2).to(fetch), grade.on(Poor).at_most(1).to(grade)], True),
        ([grade.on(Poor).at_most(2, per="input").to(grade, again=True)], True),
        ([grade.on(Poor).at_most(2, otherwise=gave_up).to(fetch)], False),
        ([grade.on(Poor).at_most(2).to(fetch), anywhere.on(Poor).to(gave_up)], False),
        ([grade.on(Poor).at_most(1).to(gave_up)], False),
    ],
)
def test_a_result_is_noted_exactly_if_a_run_is_left_with_no_row_for_it(rows, is_spent):
    always = fetch.on(Ok).to(grade), grade.on(Ok).to(done), anywhere.on(Failed).to(gave_up)
    machine = Machine("grading", *always, *rows, initial=fetch)
    report = machine.check(strict=True)
    assert report.ok
    assert [note.rule for note in report.notes] == ["spent bound"] * is_spent
    assert isinstance(Agent(machine).run().event, Failed) == is_spent


def test_a_bound_that_another_keeps_out_of_reach_is_not_noted():
    machine = Machine(
        "grading",
        fetch.on(Ok).at_most(2, otherwise=gave_up).to(grade),
        grade.on(Poor).at_most(2).to(fetch),
        grade.on(Ok).to(done),
        initial=fetch,
    )
    assert not machine.check().notes
