import pytest

from stateward.engine import (
    Approve,
    DefinitionError,
    Each,
    Failed,
    Group,
    Joined,
    Machine,
    Reject,
    Retry,
    State,
    at_most_once,
    followed_by,
    only_after,
    recover,
)
from tests.support.tables import Again, Done, Go, done, failed, maybe, working

assess, charge, ship, refund, ask = (*map(working, ("assess", "charge", "ship", "refund")), State("ask"))


def breach(requirement, *rows, initial):
    report = Machine("m", rows, initial=initial, require=[requirement], tolerate=["unreachable"]).check()
    faults = [fault for fault in report.faults if fault.rule == "requirement"]
    assert bool(faults) != (str(requirement) in report.proved)
    return (faults[0].path, faults[0].message.partition(", but ")[2]) if faults else None


def approval():
    rows = [assess.on(Done).to(ask), ask.on(Approve).to(refund), ask.on(Reject).to(done)]
    return [*rows, refund.on(Done).to(done)]


def test_a_state_behind_an_approval_is_proved_and_a_way_round_it_is_shown():
    wanted = only_after(refund, Approve)
    assert breach(wanted, approval(), initial=assess) is None
    small = assess.on(Done).when(maybe).to(refund)
    assert breach(wanted, small, approval(), initial=assess)[0] == ("assess", "refund")
    assert breach(wanted, approval(), ask.after(60).to(refund), initial=assess)[0] == (
        "assess",
        "ask",
        "refund",
    )


def test_a_history_is_a_way_in():
    desk = Group("desk", ask, refund)
    back = assess.on(Failed).to(desk.history(default=refund))
    assert breach(only_after(refund, Approve), approval(), back, initial=assess)[0] == ("assess", "refund")


def test_a_retry_is_a_second_entry():
    rows = [assess.on(Done).to(charge), charge.on(Done).to(done), recover(assess, retry=Retry())]
    assert breach(at_most_once(charge), rows, initial=assess) is None
    path, _ = breach(at_most_once(charge), rows, recover(charge, retry=Retry()), initial=assess)
    assert path == ("assess", "charge", "charge.retry", "charge")


def test_a_state_in_a_loop_is_entered_once_if_its_one_row_in_is_taken_once():
    rows = [ask.on(Go).at_most(1).to(charge), charge.on(Done).to(ask), ask.on(Done).to(done)]
    assert breach(at_most_once(charge), rows, initial=ask) is None


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([charge.on(Failed).to(refund)], None),
        ([recover(charge, retry=Retry(), escalate=refund)], None),
        ([], "a failure in 'charge' can end the run first."),
        ([charge.on(Failed).to(failed)], "the run can end in 'failed' first."),
        ([charge.on(Failed).to(ask), ask.on(Go).to(refund)], "the run can wait in 'ask' for ever."),
        (
            [charge.on(Failed).to(ask), ask.on(Again).to(charge), ask.after(9).to(refund)],
            "the run can go round this loop for ever.",
        ),
    ],
)
def test_followed_by_allows_no_end_wait_or_loop_in_between(rows, expected):
    ends = [charge.on(Done).to(ship), ship.on(Done).to(done), refund.on(Done).to(done)]
    found = breach(followed_by(charge, ship, refund), ends, rows, initial=charge)
    assert (found and found[1]) == expected


def fan(*rows, initial, **options):
    each = Each("each", Machine("child", rows, initial=initial), **options)
    return each, [each.on(Joined).to(done), each.on(Failed).to(failed)]


def test_an_approval_may_be_in_the_parent_or_in_the_child():
    wanted = only_after(refund, Approve)
    each, rows = fan(refund.on(Done).to(done), initial=refund)
    assert breach(wanted, rows, initial=each)[0] == ("each", "child/refund")
    assert breach(wanted, rows, ask.on(Approve).to(each), initial=ask) is None
    each, rows = fan(approval(), initial=assess)
    assert breach(wanted, rows, initial=each) is None


def test_a_child_per_item_enters_its_states_many_times():
    each, rows = fan(charge.on(Done).to(done), initial=charge)
    assert breach(at_most_once(charge), rows, initial=each) is None
    assert breach(at_most_once(charge), rows, each.on(Go).to(each), initial=each)[0] == ("each", "each")
    each, rows = fan(charge.on(Done).to(done), initial=charge, over=lambda log, event: [])
    assert breach(at_most_once(charge), rows, initial=each)[1] == "several children of 'each' can enter it."


def test_a_child_that_can_be_cancelled_cannot_promise_what_follows():
    child = [charge.on(Done).to(ship), charge.on(Failed).to(ship), ship.on(Done).to(done)]
    each, rows = fan(child, initial=charge)
    assert breach(followed_by(charge, ship), rows, initial=each) is None
    assert breach(followed_by(charge, ship), rows, each.after(9).to(failed), initial=each)
    each, rows = fan(child, initial=charge, join="first")
    assert breach(followed_by(charge, ship), rows, initial=each)


def test_a_child_that_waits_for_ever_holds_up_what_must_follow_in_its_parent():
    each, _ = fan(ask.on(Go).to(done), initial=ask)
    rows = [each.on(Joined).to(ship), each.on(Failed).to(ship), ship.on(Done).to(done)]
    assert breach(followed_by(each, ship), rows, initial=each)[1] == "the run can wait in 'each' for ever."
    assert breach(followed_by(each, ship), rows, each.after(9).to(ship), initial=each) is None


def test_a_childs_own_requirements_are_checked_with_its_parent():
    child = Machine("child", refund.on(Done).to(done), initial=refund, require=only_after(refund, Approve))
    each = Each("each", child)
    (fault,) = Machine("m", each.on(Joined).to(done), initial=each).check().faults
    assert fault.message.startswith("in 'child', 'refund' is entered only after Approve, but")


def test_a_requirement_that_could_never_fail_is_refused():
    with pytest.raises(DefinitionError) as raised:
        Machine("m", ask.on(Go).to(done), initial=ask, require=[followed_by(ask, ship), "be safe"])
    assert (
        "names 'ship'" in raised.value.faults[0]
        and "'be safe' is not a requirement" in raised.value.faults[1]
    )
    for wrong in (
        lambda: only_after(Approve, refund),
        lambda: at_most_once("a"),
        lambda: followed_by(ask, Go),
    ):
        with pytest.raises(TypeError, match="takes"):
            wrong()


def test_each_entry_needs_an_event_of_its_own():
    wanted, rows = only_after(refund, Approve, each=True), approval()[:-1]
    assert breach(wanted, rows, refund.on(Done).to(ask), initial=assess) is None
    again = [refund.on(Done).to(ship), ship.on(Done).when(maybe).to(refund), ship.on(Done).to(done)]
    assert breach(only_after(refund, Approve), rows, again, initial=assess) is None
    assert breach(wanted, rows, again, initial=assess) == (
        ("assess", "ask", "refund", "ship", "refund"),
        "it can be entered again with no fresh Approve.",
    )


def test_children_take_an_event_each_or_one_of_them_uses_its_parents():
    def found(child, after=done, **options):
        each = Each("each", child, **options)
        rows = [ask.on(Approve).to(each), each.on(Joined).when(maybe).to(each if after is None else after)]
        return breach(only_after(refund, Approve, each=True), rows, each.on(Joined).to(done), initial=ask)

    sign, several = State("sign"), {"over": lambda log, event: [event, event]}
    bold = Machine("bold", refund.on(Done).to(done), initial=refund)
    careful = Machine("careful", sign.on(Approve).to(refund), refund.on(Done).to(sign), initial=sign)
    twice = Machine("twice", refund.on(Done).at_most(1).to(refund), refund.on(Done).to(done), initial=refund)
    assert (found(bold), found(bold, ask), found(careful, None, **several)) == (None, None, None)
    assert found(bold, **several)[1] == "several children of 'each' can enter it after one Approve."
    assert found(bold, None)[1] == found(twice)[1] == "it can be entered again with no fresh Approve."
