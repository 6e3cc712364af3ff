import pytest

from stateward.engine import (
    Choice,
    Event,
    Failed,
    Group,
    Machine,
    Retry,
    State,
    anywhere,
    followed_by,
    only_after,
    recover,
)
from tests.support.routed import desk
from tests.support.tables import Again, Done, Go, done, failed, maybe, working

route, second = Choice("route"), Choice("second")
FAILS = anywhere.on(Failed).to(failed)


def found(report):
    return [(finding.rule, finding.path) for finding in (*report.faults, *report.warnings)]


def test_a_sound_machine_passes_with_its_visits_counted():
    report = desk().check(strict=True)
    assert report, report
    assert [report.visits[name] for name in ("route", "size", "answered", "work")] == [1, 1, 2, 3]


def test_an_input_with_only_guarded_rows_is_a_warning_and_one_with_none_is_a_fault():
    work = working("work", Done | Again)
    rows = [work.on(Done).to(route), work.on(Again).to(route), route.on(Event).to(second), FAILS]
    report = Machine("m", rows, second.on(Done).when(maybe).to(done), initial=work).check()
    [fault], [warning] = report.faults, report.warnings
    assert (fault.rule, fault.path, fault.rows) == (
        "unrouted input",
        ("work", "route", "second"),
        ("Again", "Event"),
    )
    assert "'second' can be given Again, which no row takes" in fault.message
    assert "'second' can be given Done, which no row is sure to take" in warning.message


@pytest.mark.parametrize("begin", [lambda: route.on(Go).when(maybe), lambda: route.on(Go).at_most(1)])
def test_the_first_event_of_a_run_needs_a_sure_row_too(begin):
    assert found(Machine("m", begin().to(done), initial=route).check()) == [("unrouted input", ("route",))]


def test_a_row_for_a_base_class_hands_on_only_the_declared_results():
    class Graded(Event): ...

    class Good(Graded): ...

    class Bad(Graded): ...

    grade = working("grade", Good | Bad)
    rows = [grade.on(Graded).to(route), route.on(Good).to(done), FAILS]
    assert Machine("m", rows, route.on(Bad).to(failed), initial=grade).check(strict=True)
    assert "given Bad" in Machine("m", rows, initial=grade).check().faults[0].message


def test_a_choice_that_two_types_pass_through_is_no_loop():
    one, two = working("one", Again), working("two", Done)
    rows = [one.on(Again).to(route), route.on(Again).to(two), two.on(Done).to(route), route.on(Done).to(done)]
    report = Machine("m", rows, FAILS, anywhere.on(Go).to(one), initial=one).check(strict=True)
    assert report, report
    assert report.visits_per_turn["route"] == 2


def test_a_loop_through_choices_needs_a_bound():
    def machine(back):
        return Machine(
            "m", route.on(Go).when(maybe).to(done), route.on(Go).to(second), back.to(route), initial=route
        )

    assert [rule for rule, _ in found(machine(second.on(Go)).check())] == ["endless loop"]
    assert machine(second.on(Go).at_most(3, otherwise=failed)).check(strict=True)


def test_a_row_for_what_never_enters_is_dead():
    work = working("work")
    rows = [work.on(Done).to(route), route.on(Done).to(done), route.on(Go).to(failed), FAILS]
    assert found(Machine("m", rows, initial=work).check()) == [("dead row", ("work", "route"))]


def test_a_retried_group_that_starts_with_a_choice_gets_its_old_input():
    work = working("work")
    steps = Group("steps", route, work)
    rows = [route.on(Go).to(work), work.on(Done).to(done), recover(steps, retry=Retry(), escalate=failed)]
    report = Machine("m", rows, initial=steps).check(strict=True)
    assert report, report


def test_requirements_are_proved_through_a_choice():
    ask, pay = State("ask"), working("pay")
    rows = [ask.on(Go).to(route), ask.on(Again).to(route), route.on(Go).to(pay), pay.on(Done).to(done), FAILS]
    require = [only_after(pay, Go, each=True), followed_by(route, pay, done, failed)]
    assert len(Machine("m", rows, route.on(Again).to(done), initial=ask, require=require).check().proved) == 2
    assert not Machine("m", rows, route.on(Again).to(pay), initial=ask, require=require).check()


def test_an_event_that_a_choice_passes_on_again_is_not_fresh():
    ask, pay = State("ask"), working("pay")
    rows = [ask.on(Go).to(route), route.on(Go).to(pay), FAILS]
    twice = pay.on(Done).at_most(1, otherwise=done).to(route, again=True)
    [fault] = Machine("m", rows, twice, initial=ask, require=only_after(pay, Go, each=True)).check().faults
    assert "entered again with no fresh Go" in fault.message
