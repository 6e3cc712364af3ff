"""`anywhere` and `at_most(otherwise=)`."""

import pytest

from stateward import diagrams
from stateward.engine import (
    Agent,
    DefinitionError,
    EventRefused,
    Failed,
    Failure,
    Group,
    Machine,
    Retry,
    State,
    anywhere,
    recover,
    state,
)
from stateward.engine.testing import Scenario, VirtualClock, rehearse
from tests.support.kit import Answer, Go, Note, Ok, done, gave_up, raising

a, b, c = State("a"), State("b"), State("c")
STEPS = [a.on(Go).to(b), b.on(Go).to(c), c.on(Go).to(done)]


def sent(machine, *events):
    agent = Agent(machine)
    outcome = agent.run(id="r")
    for event in events:
        outcome = agent.send("r", event)
    return outcome


def seven(*more):
    def step(n):
        async def activity(run, event) -> Ok:
            if run.log.last(Go).n == n:
                raise Failure("permanent", "no")
            return Ok()

        return state(name=f"s{n}")(activity)

    steps = [step(n) for n in range(7)]
    rows = [one.on(Ok).to(other) for one, other in zip(steps, [*steps[1:], done], strict=True)]
    return Machine("seven", rows, more, initial=steps[0])


@pytest.mark.slow
def test_seven_states_that_fail_the_same_way_take_one_row_and_the_check_says_so():
    warnings = seven().check().warnings
    assert len(warnings) == 7
    assert all(
        "One row covers all 7 such states: anywhere.on(Failed).to(...)." in w.message for w in warnings
    )
    machine = seven(anywhere.on(Failed).to(gave_up))
    assert machine.check(strict=True)
    for n in range(7):
        assert Agent(machine).run(Go(n=n)).path[-2:] == [f"s{n}", "gave_up"]
    result = rehearse(Scenario(machine, Go(n=9)), combinations=0)
    assert result and not result.untaken, result


def test_it_is_drawn_once_and_shows_in_a_diff_and_on_a_path():
    machine = seven(anywhere.on(Failed).to(gave_up))
    assert machine.to_dot().count("-> s_gave_up") == machine.to_mermaid().count("| s_gave_up") == 1
    assert "added row anywhere on Failed: to gave_up" in str(
        diagrams.diff(seven().to_graph(), machine.to_graph())
    )
    taken = diagrams.locate(Agent(machine).run(Go(n=3)).records[-1].to_dict()).row
    assert f"row {taken}" in machine.to_dot()


def test_it_comes_after_a_states_rows_and_its_groups_wherever_it_is_written():
    rows = [anywhere.on(Note).to(gave_up), Group("g", a, b).on(Note).to(c), a.on(Note).to(b), STEPS]
    assert sent(Machine("m", rows, initial=a), Note(), Note(), Note()).path == ["a", "b", "c", "gave_up"]


@pytest.mark.parametrize("target", [lambda g: b, lambda g: g, lambda g: g.history()])
def test_it_does_not_apply_in_its_own_target(target):
    group = Group("g", b, c)
    machine = Machine("m", STEPS, group, anywhere.on(Note).to(target(group)), initial=a)
    assert sent(machine, Note()).state == "b"
    with pytest.raises(EventRefused, match="does not take Note"):
        sent(machine, Note(), *[Go()] * (target(group) is not b), Note())


def test_a_second_row_takes_what_happens_in_the_target_of_the_first():
    work, notify = (state(name=name)(raising(Failure("permanent", name))) for name in ("work", "notify"))
    rows = [work.on(Ok).to(done), notify.on(Ok).to(done), anywhere.on(Failed).to(notify)]
    [warning] = Machine("m", rows, initial=work).check().warnings
    assert "'notify'" in warning.message and "does not apply in its own target" in warning.message
    machine = Machine("m", rows, anywhere.on(Failed).to(gave_up), initial=work)
    assert machine.check(strict=True)
    assert Agent(machine).run().path == ["work", "notify", "gave_up"]


def test_it_takes_what_recover_leaves_and_spares_the_retries_of_its_target():
    def verify(run, failure):
        raise LookupError

    work = state(name="work")(raising(Failure("transient", ""), Failure("unknown", "")))
    tidy = state(name="tidy")(raising(Failure("unknown", "")))
    rows = [[s.on(Ok).to(done), recover(s, retry=Retry(), verify=verify)] for s in (work, tidy)]
    with VirtualClock(), Agent(Machine("m", rows, anywhere.on(Failed).to(tidy), initial=work)) as agent:
        outcome = agent.run()
    assert (outcome.status, outcome.path[2:]) == ("failed", ["work", "work.verify", "tidy", "tidy.verify"])


def test_it_can_stay_and_defer_and_an_ended_run_takes_nothing():
    machine = Machine(
        "m", STEPS, anywhere.on(Note).stay(), anywhere.defer(Answer), c.on(Answer).to(done), initial=a
    )
    outcome = sent(machine, Note(), Answer(), Go(), Note(), Go())
    assert (outcome.path, outcome.log.count(Note)) == (["a", "b", "c", "done"], 2)
    with pytest.raises(EventRefused, match="has ended"):
        sent(machine, Go(), Go(), Go(), Note())


def test_its_bound_is_one_count_and_otherwise_spares_the_first_target_too():
    machine = Machine("m", STEPS, anywhere.on(Note).at_most(2, otherwise=gave_up).to(a), initial=a)
    assert sent(machine, Go(), Note(), Go(), Go(), Note(), Go(), Note()).path == [*"ababcab", "gave_up"]
    with pytest.raises(EventRefused):
        sent(machine, Note())


def test_with_again_the_target_gets_its_old_input():
    inputs = []

    @state
    async def work(run, event) -> Ok:
        inputs.append(event)
        return Ok()

    rows = [work.on(Ok).to(a), STEPS, anywhere.on(Note).to(work, again=True)]
    sent(Machine("m", rows, initial=work), Go(), Note())
    assert inputs[0] == inputs[1]


def test_a_move_within_a_group_leaves_its_timer_running():
    rows = [STEPS, Group("g", a, b, c).after(10).to(gave_up), anywhere.on(Note).to(c)]
    with VirtualClock() as clock, Agent(Machine("m", rows, initial=a)) as agent:
        deadline = agent.run(id="r").deadline
        clock.advance(5, agent)
        assert agent.send("r", Note()).deadline == deadline


def test_it_holds_only_in_the_machine_that_lists_it():
    before = Machine("m", STEPS, initial=a).fingerprint
    assert sent(Machine("m", STEPS, anywhere.on(Note).to(gave_up), initial=a), Note()).state == "gave_up"
    plain = Machine("m", STEPS, initial=a)
    assert plain.fingerprint == before
    with pytest.raises(EventRefused):
        sent(plain, Note())


@pytest.mark.parametrize(
    ("part", "fault"),
    [
        (anywhere.after(5).to(done), "so it has no timer"),
        (anywhere.on(Note).at_most(1, per="input").to(done), "cannot count per"),
        (a.on(Note).to(anywhere), "leads to anywhere"),
        (Group("g", a, anywhere), "cannot be in 'g'"),
        (recover(anywhere, retry=Retry()), "leads to anywhere"),
        ([anywhere.on(Note).stay(), anywhere.on(Note).to(b)], "Shadowed row"),
        (a.on(Note).at_most(1, otherwise="b").to(b), "leads to 'b', which is not a state"),
    ],
)
def test_what_cannot_be_meant_is_refused(part, fault):
    with pytest.raises(DefinitionError, match=fault):
        Machine("m", STEPS, part, initial=a)


def test_it_is_not_a_state_to_start_in_or_to_hook():
    with pytest.raises(DefinitionError, match="can start in"):
        Machine("m", STEPS, initial=anywhere)
    with pytest.raises(TypeError, match=r"Machine\(on_enter"):
        anywhere.on_enter(print)


def urgent(log, event):
    return event.text == "!"


@pytest.mark.parametrize(
    "finish", [lambda on: on.to(a), lambda on: on.to(a, again=True), lambda on: on.stay()]
)
def test_otherwise_is_the_two_rows_that_one_could_write(finish):
    guarded = a.on(Note).when(urgent)
    by_hand = Machine("m", STEPS, finish(guarded.at_most(2, per="turn")), guarded.to(gave_up), initial=a)
    for begun in (
        guarded.at_most(2, per="turn", otherwise=gave_up),
        a.on(Note).at_most(2, per="turn", otherwise=gave_up).when(urgent),
    ):
        assert Machine("m", STEPS, finish(begun), initial=a).to_graph() == by_hand.to_graph()


def test_otherwise_keeps_the_guard_and_the_timer():
    rows = [
        a.on(Note).when(urgent).at_most(1, otherwise=c).to(a),
        c.after(1).at_most(1, otherwise=gave_up).to(c),
    ]
    with VirtualClock() as clock, Agent(Machine("m", STEPS, rows, initial=a)) as agent:
        agent.run(id="r")
        agent.send("r", Note(text="!"))
        with pytest.raises(EventRefused):
            agent.send("r", Note())
        agent.send("r", Note(text="!"))
        clock.advance(3, agent)
        assert agent.get("r").path == ["a", "a", "c", "c", "gave_up"]


def test_otherwise_must_take_the_event():
    @state
    async def reply(run, answer: Answer) -> Ok: ...

    with pytest.raises(DefinitionError, match="gives 'reply' a Note, but it takes Answer"):
        Machine("m", STEPS, a.on(Note).at_most(1, otherwise=reply).to(a), reply.on(Ok).to(done), initial=a)
