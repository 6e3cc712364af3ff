"""Rows that fail or never fire, and hooks whose failure no row takes."""

import os
import random
from collections import Counter

import pytest

from stateward.engine import (
    Agent,
    Cancelled,
    DefinitionError,
    Each,
    Event,
    Failed,
    Final,
    Group,
    Joined,
    Machine,
    NotDone,
    Retry,
    State,
    Timeout,
    recover,
    state,
)
from stateward.engine.correction import Switch
from tests.support.every_run import Moment, Oracle, explore
from tests.support.tables import Again, Done, Go, done, failed, maybe, working


class Inner(Event, internal=True):
    pass


def taking(name, kind, returns=Done):
    def activity(run, event: kind) -> returns:
        return Done()

    return state(name=name)(activity)


def found(machine, rule):
    report = machine.check()
    levels = {"fault": report.faults, "warning": report.warnings, "note": report.notes}
    return [(level, f.path) for level, findings in levels.items() for f in findings if f.rule == rule]


def test_again_into_a_state_that_was_never_entered_is_a_fault():
    first, second = taking("first", Event), taking("second", Go)
    rows = [first.on(Done).to(second, again=True), second.on(Done).to(done)]
    machine = Machine("m", rows, [recover(s, escalate=failed) for s in (first, second)], initial=first)
    assert found(machine, "no input") == [("fault", ("first", "second"))]
    assert Agent(machine).run().status == "failed"


@pytest.mark.parametrize(("guard", "level"), [(None, "warning"), (maybe, "note")])
def test_again_into_a_state_that_one_path_skips_fails_a_strict_check_unless_it_is_guarded(guard, level):
    start, work, ask = State("start"), taking("work", Go), State("ask")
    back = ask.on(Again).when(guard) if guard else ask.on(Again)
    rows = [start.on(Go).to(work), start.on(Done).to(ask), work.on(Done).to(ask), ask.on(Done).to(done)]
    machine = Machine("m", rows, back.to(work, again=True), initial=start)
    assert found(machine, "no input") == [(level, ("start", "ask", "work"))]


def test_again_is_sound_after_a_sure_visit_or_into_a_state_that_takes_the_event():
    work, ask, other = taking("work", Go), State("ask"), taking("other", Done)
    rows = [work.on(Done).to(ask), ask.on(Again).to(work, again=True), ask.on(Done).to(other, again=True)]
    machine = Machine("m", rows, other.on(Done).to(done), recover(work, retry=Retry()), initial=work)
    assert found(machine, "no input") == []


@pytest.mark.parametrize(
    ("skips", "expected"), [(False, []), (True, [("warning", ("start", "paused", "a"))])]
)
def test_again_into_a_history_needs_only_that_the_group_was_entered(skips, expected):
    start, a, b, paused = State("start"), taking("a", Go), taking("b", Done), State("paused")
    group = Group("group", a, b)
    rows = [start.on(Go).to(a), a.on(Done).to(b), b.on(Done).to(done), group.on(Again).to(paused)]
    rows += [paused.on(Again).to(group.history(), again=True), *[start.on(Again).to(paused)] * skips]
    assert found(Machine("m", rows, initial=start), "no input") == expected


def test_a_wrong_input_is_told_to_add_again_only_where_that_works():
    first, second = taking("first", Go), taking("second", Go)
    with pytest.raises(DefinitionError, match="or go through a state that returns Go"):
        Machine("m", first.on(Done).to(second), second.on(Done).to(done), initial=first)
    with pytest.raises(DefinitionError, match="or add again=True"):
        Machine("m", first.on(Done).to(ask := State("ask")), ask.on(Again).to(first), initial=first)


@pytest.mark.parametrize(
    ("owner", "event", "is_dead"),
    [
        *[(owner, Inner, True) for owner in ("work", "ask", "each", "group")],
        *[("work", event, True) for event in (Joined, Timeout, Cancelled)],
        *[("ask", event, True) for event in (Joined, NotDone)],
        *[("group", event, False) for event in (Joined, Timeout, Failed, Again)],
        ("ask", Failed, False),
        ("untyped", Inner, False),
    ],
)
def test_a_row_for_an_internal_event_that_nothing_produces_is_a_warning(owner, event, is_dead):
    work, untyped, ask = working("work"), working("untyped", Event), State("ask")
    each = Each("each", Machine("child", initial=done))
    group = Group("group", work, ask, each)
    rows = [
        work.on(Done).to(ask),
        ask.after(1).to(each),
        each.on(Joined).to(untyped),
        untyped.on(Done).to(done),
    ]
    source = {s.name: s for s in (work, untyped, ask, each, group)}[owner]
    machine = Machine("m", rows, source.on(event).to(failed), initial=work)
    assert [level for level, _ in found(machine, "dead row")] == ["warning"] * is_dead


@pytest.mark.parametrize("in_switch", [False, True])
def test_a_groups_row_for_what_its_verify_returns_is_not_dead(in_switch):
    @state
    async def work(run, event) -> Done:
        raise ConnectionResetError

    group, terms = Group("group", work), {"verify": lambda run, failure: Inner(), "escalate": failed}
    first = Switch("switch", group, **terms) if in_switch else group
    recovery = first.rows if in_switch else recover(group, **terms)
    machine = Machine("m", work.on(Done).to(done), group.on(Inner).to(done), recovery, initial=first)
    assert Agent(machine).run().path[-2:] == ["group.verify", "done"]
    assert machine.check(strict=True)


@pytest.mark.parametrize(
    ("takes", "over", "fails"),
    [(Go, None, True), (Done, None, False), (Event, None, False), (Go, lambda log, event: [Go()], False)],
)
def test_an_each_that_hands_its_child_an_event_that_it_cannot_take_is_a_warning(takes, over, fails):
    work, first = taking("work", Event), taking("first", takes)
    each = Each("each", Machine("child", first.on(Done).to(done), initial=first), over=over)
    machine = Machine("m", work.on(Done).to(each), each.on(Joined).to(done), initial=work)
    assert found(machine, "no input") == [("warning", ("work", "each"))] * fails
    assert getattr(Agent(machine).run().event, "ok", False) is not fails


def test_a_dead_row_of_a_child_is_reported_once_though_a_verify_state_copies_it():
    work = working("work")
    rows = [work.on(Done).to(done), work.on(Inner).to(done), recover(work, verify=maybe, escalate=failed)]
    each = Each("each", Machine("child", rows, initial=work))
    machine = Machine("m", each.on(Joined).to(done), each.on(Failed).to(failed), initial=each)
    [fault] = machine.check(strict=True).faults
    assert "the row 'Inner' of 'child/work' can never be taken" in fault.message


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("ask.on_enter", ["ask"]),
        ("work.on_exit", ["ask", "failed"]),
        ("group.on_enter", ["ask"]),
        ("ask.on_exit", ["end"]),
        ("end.on_enter", ["end"]),
        ("machine.on_enter", ["ask", "failed", "end"]),
        ("work.on_enter", []),
    ],
)
@pytest.mark.parametrize("is_routed", [False, True])
def test_a_hook_that_can_end_the_run_with_no_row_is_a_note(where, expected, is_routed):
    work, ask, end = working("work"), State("ask"), Final("end")
    group, (owner, _, when) = Group("group", ask), where.partition(".")
    if owner != "machine":
        getattr({s.name: s for s in (work, ask, end, group)}[owner], when)(maybe)
    rows = [work.on(Done).to(ask), work.on(Failed).to(failed), ask.on(Go).to(end), ask.after(1).to(end)]
    rows += [group.on(Failed).stay()] * is_routed
    options = {when: maybe} if owner == "machine" else {}
    report = Machine("m", rows, group, initial=work, **options).check(strict=True)
    assert report and not report.warnings
    assert [note.path[-1] for note in report.notes] == [n for n in expected if n != "ask" or not is_routed]
    assert str(report).count("- note, unrouted hook failure: if the hook 'maybe'") == len(report.notes)


def random_machine(rng, guard):
    """Unlike those of test_soundness.py, its states are choosy about their inputs, and some events are internal."""
    leaves = [
        taking(f"s{n}", rng.choice([Go, Done]) if n else Event, rng.choice([Done, Done, Done | Inner]))
        if rng.random() < 0.6
        else State(f"s{n}")
        for n in range(rng.randint(2, 4))
    ]
    groups = [Group("inner", *leaves[-2:])] if len(leaves) > 2 and rng.random() < 0.6 else []
    if groups and len(leaves) > 3 and rng.random() < 0.5:
        groups.append(Group("outer", leaves[1], groups[0]))
    end = Final("end")
    targets = [*leaves, *groups, end, *(group.history(deep=rng.random() < 0.5) for group in groups)]
    rows = []
    for _ in range(rng.randint(2, 5)):
        begun = rng.choice(leaves + groups).on(rng.choice([Go, Go, Again, Done, Inner, Failed, Timeout]))
        begun = begun.when(guard) if rng.random() < 0.15 else begun
        rows.append(begun.to(rng.choice(targets), again=rng.random() < 0.7))
    for leaf, after in zip(leaves, [*leaves[1:], end], strict=True):
        rows += [leaf.on(Done).to(after, again=True), *[leaf.after(1).to(end)] * (rng.random() < 0.3)]
        rows += [leaf.on(Inner).to(end)] * bool(leaf._hints and leaf._hints.returns is not Done)
    for hooked in (*leaves, *groups, end):
        if rng.random() < 0.2:
            rng.choice([hooked.on_enter, hooked.on_exit])(maybe)
    return Machine("random", rows, groups, initial=leaves[0], tolerate=["unreachable", "shadowed"])


def what_walks_find(machine, oracle, monkeypatch):
    """The rows taken, those that lacked an input, and the states where a hook ended the run, on any walk."""
    taken, lacking, halted = set(), set(), set()
    actions, after, key = Moment.actions, Moment.after, Moment.key

    def with_inner(moment):
        yield from actions(moment)
        if not moment.ended and moment.hooks_ran and moment.interpreter.has_work:
            yield lambda m: m.interpreter.complete_activity(Inner(), m.now)

    def watched(moment, action):
        hop = after(moment, action)
        for record, event in hop.to.interpreter.unsaved if hop else ():
            taken.add((record.detail.get("owner", record.source), record.row))
            if isinstance(event, Failed) and event.source == "guard" and event.name != "guard":
                lacking.add((moment.node.name, event.name))
            if record.kind == "end" and event.source == "hook" and moment.node.kind == "waiting":
                halted.add(record.source)
        if hop and hop.entered and hop.to.node.kind == "final" and hop.to.has_hooks():
            halted.add(hop.to.node.name)
        return hop

    with monkeypatch.context() as patch:
        patch.setattr(Moment, "actions", with_inner)
        patch.setattr(Moment, "after", watched)
        patch.setattr(
            Moment, "key", lambda moment: (key(moment), frozenset(moment.interpreter.run_state.work))
        )
        explore(machine, oracle, most=80)
    return taken, lacking, halted


@pytest.mark.slow
def test_the_check_agrees_with_walks_of_random_machines(monkeypatch):
    tally = Counter()
    for seed in range(int(os.environ.get("STATEWARD_MACHINES", 250))):
        oracle = Oracle()
        try:
            machine = random_machine(random.Random(seed), oracle.guard)
        except DefinitionError:
            continue
        report = machine.check()
        said = {rule: [] for rule in ("no input", "dead row", "unrouted hook failure")}
        for finding in (*report.faults, *report.warnings, *report.notes):
            said.get(finding.rule, []).append(finding)
        taken, lacking, halted = what_walks_find(machine, oracle, monkeypatch)
        reported = {(finding.path[-2], finding.rows[-1]) for finding in said["no input"]}
        assert lacking <= reported, f"seed {seed}"
        assert halted <= {note.path[-1] for note in said["unrouted hook failure"]}, f"seed {seed}"
        for owner, label in taken:
            assert not any(f"{label!r} of {owner!r}" in dead.message for dead in said["dead row"]), (
                f"seed {seed}"
            )
        tally.update(machines=1, lacking=len(lacking), unconfirmed=len(reported - lacking))
        tally.update(halted=len(halted), dead=len(said["dead row"]))
    print(tally)
    assert min(tally["lacking"], tally["halted"], tally["dead"]) >= 20, tally
    assert tally["unconfirmed"] < tally["lacking"] / 2, tally
