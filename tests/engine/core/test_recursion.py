"""Defining, checking, drawing and comparing a machine that contains itself."""

import itertools
import json

import pytest

from stateward import diagrams
from stateward.engine import (
    Agent,
    Approve,
    DefinitionError,
    Each,
    Failed,
    Joined,
    Machine,
    State,
    at_most_once,
    followed_by,
    only_after,
    tool,
)
from stateward.engine.testing import Scenario, rehearse
from tests.support.families import joining
from tests.support.kit import Go, asking, done, gave_up
from tests.support.tables import Done, maybe, working
from tests.support.trees import branches, ping_pong, tree, widths

deeper = Each("deeper", lambda: at_module_level, depth=2)
at_module_level = Machine("module", deeper.on(Joined).to(done), deeper.on(Failed).to(done), initial=deeper)


def test_a_machine_at_module_level_contains_itself():
    with Agent(at_module_level) as agent:
        assert widths(agent.run()) == [1, 1, 1]


def test_the_function_is_called_once_and_only_when_the_machine_is_used():
    calls = []
    machine = joining(lambda: calls.append(1) or machine, depth=1)
    parent = joining(machine, name="outer")
    assert (repr(machine), calls) == ("<Machine 'parent': 2 states>", [])
    assert parent.check() and machine.check() and calls == [1]


def test_a_table_that_is_built_again_from_the_same_states_contains_the_new_machine():
    each = Each("each", lambda: machine, depth=1)
    machine = Machine("again", each.on(Joined).to(done), initial=each)
    first = machine.fingerprint
    machine = Machine("again", each.on(Joined).to(done), each.on(Failed).to(done), initial=each)
    assert machine.fingerprint != first


def test_a_function_may_give_a_machine_that_does_not_recurse_and_then_changes_nothing():
    child = asking()
    assert joining(lambda: child).to_graph() == joining(child).to_graph()


@pytest.mark.parametrize("depth", [0, -1, 51, 2.0, "3", True])
def test_a_bad_depth_is_refused(depth):
    with pytest.raises(ValueError, match="from 1 to 50"):
        Each("deeper", asking(), depth=depth)


def test_a_function_that_could_never_be_called_is_refused_at_once():
    async def later(): ...

    for given in (lambda log, event: None, later, "research"):
        with pytest.raises(TypeError, match="lambda: machine"):
            Each("deeper", given, depth=1)


def endless():
    machine = joining(lambda: machine)
    return machine


def endless_beside_a_bounded_cycle():
    bounded, free = Each("bounded", lambda: machine, depth=2), Each("free", lambda: machine)
    machine = Machine("both", bounded.on(Joined).to(free), free.on(Joined).to(done), initial=bounded)
    return machine


def rebuilt():
    return joining(rebuilt, depth=2)


names = itertools.count()


def renamed():
    return joining(renamed, depth=2, name=f"level {next(names)}")


def stranger_required():
    return tree(2, require=at_most_once(State("stranger")))


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (endless, "Endless recursion: 'each' leads back to 'parent'"),
        (lambda: joining(endless(), name="outer"), "Endless recursion"),
        (lambda: ping_pong(None, None)[0], "Endless recursion: 'serve' leads back to 'ping'"),
        (endless_beside_a_bounded_cycle, "Endless recursion: 'free'"),
        (lambda: joining(lambda: None, depth=1), "gives 'each' its machine returned None"),
        (lambda: joining(lambda: [asking()], depth=1), "returned list"),
        (lambda: joining(lambda: Machine, depth=1), "returned type"),
        (lambda: joining(lambda: {}["research"], depth=1), "raised KeyError: 'research'"),
        (rebuilt, "a second machine called 'parent'"),
        (renamed, "over 1,000 machines"),
        (stranger_required, "require= names 'stranger'"),
    ],
)
def test_a_fault_is_raised_by_every_use_and_before_a_store_is_opened(make, complaint, tmp_path):
    machine = make()
    uses = (machine.check, machine.to_dot, machine.to_graph, lambda: Agent(machine, store=tmp_path / "x.db"))
    for use in uses[-1:] if make is renamed else uses:
        with pytest.raises(DefinitionError, match=complaint):
            use()
    assert not list(tmp_path.iterdir())


def test_a_machine_that_was_used_too_early_works_once_its_child_exists():
    early = joining(lambda: late)
    with pytest.raises(DefinitionError, match="NameError"):
        early.check()
    late = asking()
    assert early.to_graph() == joining(late).to_graph()


def test_faults_of_its_own_rows_are_still_raised_as_it_is_built():
    each = Each("each", lambda: None, depth=1)
    with pytest.raises(DefinitionError, match="returns Joined, which no row takes"):
        Machine("m", each.on(Failed).to(done), initial=each)


def test_fingerprints_do_not_depend_on_which_machine_is_used_first():
    def prints(order):
        ping, pong = ping_pong(2, None)
        machines = [ping, pong, joining(pong)]
        return {machines[index].name: machines[index].fingerprint for index in order}

    assert len({json.dumps(prints(order), sort_keys=True) for order in itertools.permutations(range(3))}) == 1


def test_the_check_passes_it_and_names_each_state_once():
    @tool
    def pay() -> None: ...

    report = tree(3, require=[at_most_once(pay)]).check(strict=True)
    assert report, report
    assert report.visits == dict.fromkeys(["visit", "ask", "deeper", "gave_up", "done"], 1)
    assert len(report.enforced) == 1 and list(report.tools) == ["pay"]


def test_the_check_wants_a_row_for_the_failure_and_a_bound_on_trying_again():
    unrouted = joining(lambda: unrouted, depth=2)
    assert [(f.rule, f.path) for f in unrouted.check().warnings] == [("unrouted failure", ("each",))]
    stubborn = joining(lambda: stubborn, lambda each: each.on(Failed).to(each), depth=2)
    assert [fault.rule for fault in stubborn.check().faults] == ["endless loop"]


def breach(rows_of, require, **options):
    pay, each = working("pay"), Each("deeper", lambda: machine, depth=3, **options)
    first = State("first")
    ends = [each.on(Joined).to(done), each.on(Failed).to(gave_up), first.after(1).to(gave_up)]
    machine = Machine("m", rows_of(first, pay, each), ends, initial=first, require=require(pay))
    return [fault.message.partition(", but ")[2] for fault in machine.check().faults]


def test_at_most_once_is_judged_on_the_whole_tree():
    def at_the_bottom(first, pay, each):
        return [first.on(Go).when(maybe).to(pay), first.on(Go).to(each), pay.on(Done).to(done)]

    def at_every_level(first, pay, each):
        return [first.on(Go).to(pay), pay.on(Done).to(each)]

    assert breach(at_the_bottom, at_most_once) == []
    assert breach(at_the_bottom, at_most_once, over=branches(2)) == [
        "several children of 'deeper' can enter it."
    ]
    assert breach(at_every_level, at_most_once) == ["it can be entered again."]


def test_only_after_and_followed_by_are_proved_through_the_recursion():
    def approved(first, pay, each):
        return [first.on(Approve).to(pay), pay.on(Done).to(each), pay.on(Failed).to(each)]

    assert breach(approved, lambda pay: only_after(pay, Approve, each=True), over=branches(2)) == []
    assert breach(approved, lambda pay: only_after(pay, Go)) == ["it can be reached with no Go."]
    assert breach(approved, lambda pay: followed_by(pay, done, gave_up)) == []
    assert breach(approved, lambda pay: followed_by(pay, done)) == ["the run can end in 'gave_up' first."]


def names_in(graph):
    return [graph["name"], *(n for node in graph["states"] for c in node["children"] for n in names_in(c))]


def test_a_picture_has_the_machine_once():
    machine = tree(4)
    for text in (machine.to_dot(), machine.to_mermaid()):
        assert text.count("for each: tree (recursive)") == text.count("to depth 4") == 1
    assert names_in(machine.to_graph()) == ["tree"]
    assert names_in(joining(ping_pong(2, None)[1]).to_graph()) == ["parent", "pong", "ping"]


def test_machines_that_all_run_each_other_are_each_drawn_and_checked_once():
    machines, pay = {}, working("pay")
    for n in range(14):
        each = Each("each", [lambda other=other: machines[other] for other in range(14)], depth=1)
        rows = [each.on(Joined).to(pay), pay.on(Done).to(done)]
        machines[n] = Machine(f"m{n}", rows, initial=each, require=only_after(pay, Joined))
    assert sorted(names_in(machines[0].to_graph())) == sorted(f"m{n}" for n in range(14))
    assert len(machines[0].check().proved) == 14


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        (tree(4), tree(4), []),
        (tree(4), tree(5), ["changed state deeper: depth: 4 → 5"]),
        (ping_pong(2, None)[0], ping_pong(2, 1)[0], ["changed state serve / pong / back: depth: none → 1"]),
    ],
)
def test_diff_sees_a_change_of_depth(old, new, changes):
    assert list(map(str, diagrams.diff(old.to_graph(), new.to_graph()).changes)) == changes
    assert (old.fingerprint != new.fingerprint) == bool(changes)


@pytest.mark.parametrize("as_a_child", [False, True])
@pytest.mark.slow
def test_a_rehearsal_counts_a_row_that_was_taken_at_any_depth(as_a_child):
    machine = (
        joining(tree(1, asks_at=1), lambda each: each.on(Failed).to(done))
        if as_a_child
        else tree(1, asks_at=1)
    )
    rehearsal = rehearse(Scenario(machine, Go(), answers=[Approve()]), combinations=0)
    assert rehearsal, rehearsal
    assert not [row for row in rehearsal.untaken if "Approve" in row or "too_deep" in row]
    assert any("deeper --Failed--> gave_up" in row for row in rehearsal.untaken)
