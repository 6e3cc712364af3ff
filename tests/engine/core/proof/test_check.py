import json
from itertools import pairwise

import pytest

from stateward.engine import (
    Approve,
    Each,
    Event,
    Failed,
    Final,
    Group,
    Joined,
    Machine,
    Retry,
    State,
    Timeout,
    UserQueryReceived,
    recover,
)
from tests.support.tables import Again, Done, Go, done, failed, maybe, working


def rules(machine, strict=False):
    return [fault.rule for fault in machine.check(strict=strict).faults]


def recovering(**more):
    work, other, ask = working("work"), working("other"), State("ask")
    rows = [
        work.on(Done).to(done),
        other.on(Done).to(done),
        recover(work, retry=Retry(attempts=3), degraded=other, escalate=ask, **more),
        ask.after(3600).to(failed),
    ]
    return work, ask, rows


def test_what_recover_writes_passes_strictly_and_the_visits_are_its_attempts():
    work, ask, rows = recovering()
    report = Machine("m", rows, ask.on(Go).to(done), initial=work).check(strict=True)
    assert report.ok and not report.warnings
    assert report.visits == {"work": 3, "work.retry": 2, "other": 1, "ask": 1, "done": 1, "failed": 1}


def test_a_verified_retry_passes_strictly_though_the_verify_state_restarts_its_own_count():
    work, ask, rows = recovering(verify=lambda run, failure: None)
    report = Machine("m", rows, ask.on(Go).to(done), initial=work).check(strict=True)
    assert report.ok and report.visits["work.verify"] == 3


def test_a_person_who_can_ask_for_another_try_unbounds_the_run_but_not_the_turn():
    work, ask, rows = recovering()
    report = Machine("m", rows, ask.on(Go).to(work, again=True), initial=work).check(strict=True)
    assert report.ok
    assert (report.visits["work"], report.visits_per_turn["work"], report.visits["done"]) == (None, 3, 1)


def test_a_guard_does_not_bound_a_loop_and_the_path_ends_with_one_lap():
    plan, draft, review = working("plan"), working("draft"), working("review", Done | Again)
    rows = [plan.on(Done).to(draft), draft.on(Done).to(review), review.on(Done).to(done)]
    (fault,) = Machine("m", rows, review.on(Again).when(maybe).to(draft), initial=plan).check().faults
    assert (fault.rule, fault.path) == ("endless loop", ("plan", "draft", "review", "draft"))
    assert "plan --Done--> draft --Done--> review --Again [maybe]--> draft" in str(fault)

    report = Machine("m", rows, review.on(Again).at_most(4).to(draft), initial=plan).check()
    assert report.ok and report.visits == {"plan": 1, "draft": 5, "review": 5, "done": 1}


def test_retries_inside_a_bounded_loop_multiply():
    work, review = working("work"), working("review", Done | Again)
    rows = [work.on(Done).to(review), recover(work, retry=Retry(attempts=3)), review.on(Done).to(done)]
    assert Machine("m", rows, review.on(Again).at_most(4).to(work), initial=work).check().visits["work"] == 15


@pytest.mark.parametrize(("again", "expected"), [(True, []), (False, ["endless loop"])])
def test_a_count_per_input_bounds_only_a_loop_that_keeps_the_input(again, expected):
    work = working("work", Done | Again)
    back = work.on(Again).at_most(3, per="input").to(work, again=again)
    assert rules(Machine("m", back, work.on(Done).to(done), initial=work)) == expected


def test_the_lap_shown_is_the_endless_one_and_not_the_shorter_bounded_retry():
    work, a, b = working("work"), working("a"), working("b")
    rows = [recover(work, retry=Retry(), degraded=a), a.on(Done).to(b), b.on(Done).to(work)]
    (fault,) = Machine("m", work.on(Done).to(done), rows, initial=work).check().faults
    assert fault.path == ("work", "a", "b", "work")


@pytest.mark.parametrize(("returns", "visits"), [(Done, 4), (Done | Failed, None)])
def test_a_retry_guard_bounds_a_loop_unless_the_work_may_return_an_old_failure(returns, visits):
    retry, work, wait = Retry(attempts=4), working("work", returns), State("wait")
    rows = [work.on(Failed).when(retry.allows).to(wait), wait.after(retry).to(work, again=True)]
    report = Machine("m", rows, work.on(Done).to(done), initial=work).check()
    assert (report.visits["work"], report.ok) == (visits, visits is not None)


@pytest.mark.parametrize(("returns", "expected"), [(Done, []), (Event, ["endless loop"])])
def test_a_row_for_an_outside_event_is_a_loop_if_the_activity_may_return_that_event(returns, expected):
    work = working("work", returns)
    assert rules(Machine("m", work.on(Go).to(work), work.on(Done).to(done), initial=work)) == expected


def test_a_failing_hook_can_loop_through_a_groups_failure_row():
    work, ask = working("work"), State("ask")
    rows = [Group("all", work, ask).on(Failed).to(ask), work.on(Done).to(done), ask.on(Go).to(done)]
    assert rules(Machine("m", rows, initial=work)) == []
    ask.on_enter(lambda run, event: None)
    assert Machine("m", rows, initial=work).check().faults[0].path == ("work", "ask", "ask")


def test_a_loop_of_outside_events_with_no_way_out_is_a_trap():
    start, a, b = State("start"), State("a"), State("b")
    rows = [start.on(Done).to(done), start.on(Go).to(a), a.on(Go).to(b), b.on(Go).to(a)]
    (fault,) = Machine("m", rows, initial=start).check().faults
    assert (fault.rule, fault.path) == ("no way to finish", ("start", "a"))


def test_a_way_out_that_can_be_used_up_is_no_way_out():
    a, b = State("a"), State("b")
    rows = [a.on(Go).at_most(1).to(b), b.on(Done).to(done)]
    assert rules(Machine("m", rows, initial=a)) == []
    assert rules(Machine("m", rows, b.on(Again).to(a), initial=a)) == ["no way to finish"]


def test_a_timer_that_always_loses_to_another_is_no_way_out():
    a, b = State("a"), State("b")
    rows = [a.after(5).to(b), b.on(Go).to(a)]
    assert rules(Machine("m", rows, a.after(1).to(done), initial=a)) == []
    assert rules(Machine("m", rows, a.after(9).to(done), initial=a)) == ["no way to finish"]


def test_unrouted_failures_and_endless_waits_are_warnings_until_strict():
    work, ask = working("work"), State("ask")
    rows = [work.on(Done).to(ask), recover(work, retry=Retry()), ask.on(Approve).to(done)]
    machine = Machine("m", rows, initial=work)
    assert machine.check()
    found = [(warning.rule, warning.path) for warning in machine.check().warnings]
    assert found == [("unrouted failure", ("work",)), ("no deadline", ("work", "ask"))]
    assert machine.check(strict=True).faults == machine.check().warnings
    assert not machine.check(strict=True)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (lambda ask, group: [group.after(9).to(failed)], []),
        (lambda ask, group: [ask.after(9).at_most(2).to(ask), ask.after(9).to(failed)], []),
        (lambda ask, group: [ask.after(9).when(maybe).to(failed)], ["no deadline"]),
        (lambda ask, group: [ask.after(9).stay()], ["no deadline"]),
        (lambda ask, group: [group.after(9).to(failed), ask.on(Timeout).to(ask)], ["no deadline"]),
    ],
    ids=["a group's", "reminders", "guarded", "only recorded", "caught inside its group"],
)
def test_a_timer_is_a_deadline_only_if_it_surely_ends_the_wait(rows, expected):
    ask = State("ask")
    group = Group("group", ask)
    machine = Machine("m", ask.on(Go).to(done), rows(ask, group), initial=group, tolerate=["unreachable"])
    assert [warning.rule for warning in machine.check().warnings] == expected


def test_a_chat_is_bounded_in_each_turn():
    idle, think, act = State("idle"), working("think", Done | Again), working("act")
    chat = Machine(
        "chat",
        idle.on(UserQueryReceived).to(think),
        idle.after(86_400).to(done),
        think.on(Again).at_most(8, per="turn").to(act),
        think.on(Done).to(idle),
        act.on(Done).to(think),
        recover(think, retry=Retry(attempts=2)),
        Group("turn", think, act).on(Failed).to(idle),
        initial=idle,
    )
    report = chat.check(strict=True)
    assert report.ok
    assert (report.visits_per_turn["think"], report.visits_per_turn["act"], report.visits["think"]) == (
        18,
        8,
        None,
    )


def monitor(rest=60, deadline=True, forever=True):
    watching, probe, ask = State("watching"), working("probe"), State("ask")
    rows = [watching.on(Go).to(probe), watching.after(rest).to(probe), probe.on(Done).to(watching)]
    rows += [recover(probe, retry=Retry(), escalate=ask), ask.on(Done).to(watching)]
    rows += [ask.after(600).to(watching)] if deadline else []
    return Machine("monitor", rows, initial=watching, forever=forever)


def test_a_monitor_may_poll_for_ever_if_it_rests_and_says_so():
    assert rules(monitor(), strict=True) == []
    assert monitor().check().visits_per_turn["probe"] == 3
    assert rules(monitor(rest=0)) == ["endless loop"]
    assert rules(monitor(deadline=False), strict=True) == ["no deadline"]
    assert rules(monitor(forever=False)) == ["endless loop", "no way to finish"]


def parent_of(child, *, deadline=False):
    each = Each("each", child)
    rows = [each.on(Joined).to(done), each.on(Failed).to(failed), [each.after(9).to(failed)] * deadline]
    return Machine(f"above {child.name}", rows, initial=each)


def test_a_grandchilds_fault_has_a_path_from_the_top():
    work = working("work", Done | Again)
    child = Machine("child", work.on(Again).to(work), work.on(Done).to(done), initial=work)
    report = parent_of(parent_of(child)).check()
    assert report.faults[0].path == ("each", "above child/each", "child/work", "child/work")
    assert report.visits["child/work"] is None
    assert json.loads(json.dumps(report.to_dict()))["faults"][0]["rows"] == ["child", "child", "Again"]


def test_a_parents_timer_is_a_deadline_for_its_children():
    ask = State("ask")
    child = Machine("child", ask.on(Approve).to(done), initial=ask)
    assert rules(parent_of(child), strict=True) == ["no deadline"]
    assert rules(parent_of(child, deadline=True), strict=True) == []


def test_a_child_that_lives_for_ever_never_joins():
    assert rules(parent_of(monitor())) == ["no way to finish"]
    assert rules(parent_of(monitor(), deadline=True)) == []


def test_a_chain_of_thousands_of_states_is_checked_and_its_path_is_shown_in_brief():
    states = [State(f"s{n}") for n in range(1500)]
    rows = [a.after(1).to(b) for a, b in pairwise(states)]
    (warning,) = Machine("m", rows, states[-1].on(Go).to(Final("end")), initial=states[0]).check().warnings
    assert len(warning.path) == 1500
    assert "s4 (1484 more) s1489 --after 1 s--> s1490" in str(warning)
