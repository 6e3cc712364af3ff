import pytest

from stateward.engine import (
    Agent,
    Event,
    EventRefused,
    Failed,
    Failure,
    Group,
    Machine,
    MachineChanged,
    Retry,
    State,
    recover,
    state,
)
from stateward.engine.core import snapshot
from stateward.engine.testing import VirtualClock
from tests.support.kit import Answer, Go, Note, Ok, done, gave_up, raising


class Pause(Event):
    pass


class Resume(Event):
    pass


class Nest:
    """outer holds left (a, b) and right (c). `heard` lists the hooks as they run."""

    def __init__(self):
        self.a, self.b, self.c, self.away = map(State, ("a", "b", "c", "away"))
        self.left, self.right = Group("left", self.a, self.b), Group("right", self.c)
        self.outer = Group("outer", self.left, self.right)
        self.heard = []
        for member in (self.a, self.b, self.c, self.away, self.left, self.right, self.outer):
            member.on_enter(lambda run, event: self.heard.append(f"+{run.state}"))
            member.on_exit(lambda run, event: self.heard.append(f"-{run.state}"))

    def machine(self, *rows, **options):
        ends = [self.outer.on(Answer).to(done), self.away.on(Answer).to(done)]
        return Machine("nest", rows, ends, initial=self.outer, tolerate=["unreachable"], **options)


@pytest.mark.parametrize(
    ("source", "target", "order"),
    [
        ("a", "b", "-a +b"),
        ("a", "a", "-a +a"),
        ("a", "c", "-a -left +right +c"),
        ("a", "left", "-a -left +left +a"),
        ("left", "b", "-a -left +left +b"),
        ("left", "left", "-a -left +left +a"),
        ("outer", "c", "-a -left -outer +outer +right +c"),
        ("a", "away", "-a -left -outer +away"),
    ],
)
def test_hooks_run_in_the_order_of_scxml(source, target, order):
    nest = Nest()
    with Agent(nest.machine(getattr(nest, source).on(Go).to(getattr(nest, target)))) as agent:
        agent.run(id="r")
        assert nest.heard == ["+outer", "+left", "+a"]
        agent.send("r", Go())
    assert nest.heard[3:] == order.split()


def test_a_states_row_comes_before_its_groups_whatever_the_order_written():
    nest = Nest()
    rows = [nest.outer.on(Go).to(nest.away), nest.left.on(Go).when(lambda log, go: go.n).to(nest.c)]
    rows += [nest.a.on(Go).when(lambda log, go: go.n == 2).to(nest.b)]
    with Agent(nest.machine(rows)) as agent:
        assert [agent.send(f"r{n}", Go(n=n), start=True).state for n in range(3)] == ["away", "c", "b"]


def test_a_groups_bounded_row_has_one_count_for_all_its_states(location):
    nest = Nest()
    machine = nest.machine(nest.a.on(Go).to(nest.b), nest.left.on(Note).at_most(2).stay())
    for event in (Note(), Go(), Note()):
        with Agent(machine, store=location) as agent:
            agent.send("r", event, start=True)
    with Agent(machine, store=location) as agent, pytest.raises(EventRefused):
        agent.send("r", Note())


@pytest.mark.parametrize(("deep", "expected"), [(True, "b"), (False, "a")])
def test_history_survives_a_restart(location, deep, expected):
    nest = Nest()
    machine = nest.machine(
        nest.a.on(Go).to(nest.b),
        nest.outer.on(Pause).to(nest.away),
        nest.away.on(Resume).to(nest.outer.history(deep=deep, default=nest.c)),
    )
    for event in (Go(), Pause(), Resume()):
        with Agent(machine, store=location) as agent:
            outcome = agent.send("r", event, start=True)
    assert outcome.state == expected
    assert nest.heard[-4:] == ["-away", "+outer", "+left", f"+{expected}"]


def test_history_follows_a_renamed_state_and_a_lost_one_falls_back_to_the_start(location):
    def build(name, **options):
        a, b, away = State("a"), State(name), State("away")
        group = Group("group", a, b)
        rows = [a.on(Go).to(b), group.on(Pause).to(away), away.on(Resume).to(group.history())]
        return Machine("m", rows, initial=group, **options)

    with Agent(build("old"), store=location) as agent:
        for run, event in [("r", Go()), ("r", Pause()), ("s", Go()), ("s", Pause()), ("inside", Go())]:
            agent.send(run, event, start=True)
    with Agent(build("new", renamed={"old": "new"}), store=location) as agent:
        assert agent.send("r", Resume()).state == "new"
    with Agent(build("new"), store=location) as agent:
        assert agent.send("s", Resume()).state == "a"
        with pytest.raises(MachineChanged, match="'old'"):
            agent.send("inside", Pause())


def test_a_monitor_keeps_its_history_and_group_timer_through_a_snapshot(store, monkeypatch):
    monkeypatch.setattr(snapshot, "EVERY", 10)
    nest = Nest()
    rows = [nest.a.on(Go).to(nest.b), nest.left.on(Pause).to(nest.c), nest.c.on(Note).stay()]
    rows += [nest.c.on(Resume).to(nest.left.history()), nest.outer.after(3600).to(gave_up)]
    machine = nest.machine(rows, forever=True)
    with Agent(machine, store=store) as agent:
        deadline = agent.run(id="r").deadline
        for event in (Go(), Pause(), *[Note()] * 12):
            agent.send("r", event)
    assert store.snapshot("r")
    with Agent(machine, store=store) as agent:
        outcome = agent.send("r", Resume())
    assert (outcome.state, outcome.deadline) == ("b", deadline)


def test_a_groups_timer_runs_across_its_states_and_restarts_and_starts_afresh_on_re_entry(location):
    nest = Nest()
    machine = nest.machine(
        nest.a.on(Go).to(nest.b),
        nest.left.after(100).to(nest.away),
        nest.away.on(Resume).to(nest.left.history()),
    )
    with VirtualClock() as clock:
        with Agent(machine, store=location) as agent:
            deadline = agent.run(id="r").deadline
            clock.advance(60, agent)
            assert agent.send("r", Go()).deadline == deadline
        with Agent(machine, store=location) as agent:
            clock.advance(41, agent)
            assert agent.get("r").state == "away"
            outcome = agent.send("r", Resume())
    assert (outcome.state, outcome.deadline) == ("b", deadline + 101)


def test_a_groups_timer_cuts_retries_short_and_a_retry_does_not_leave_the_group():
    activity = raising(*[Failure("transient", "busy")] * 9)
    work, heard = state(name="work")(activity), []
    group = Group("group", work)
    group.on_enter(lambda run, event: heard.append("enter"))
    group.on_exit(lambda run, event: heard.append("exit"))
    retry = Retry(attempts=9, wait=10, factor=1, jitter=0)
    machine = Machine(
        "m", work.on(Ok).to(done), recover(work, retry=retry), group.after(25).to(gave_up), initial=group
    )
    with VirtualClock() as clock, Agent(machine) as agent:
        assert agent.run().state == "gave_up"
        assert (clock.elapsed, activity.tries, heard) == (25, [1, 2, 3], ["enter", "exit"])


def test_a_groups_failing_hook_skips_no_other_and_is_routed_from_the_state_entered():
    nest = Nest()
    nest.right.on_enter(lambda run, event: 1 / 0)
    with Agent(nest.machine(nest.a.on(Go).to(nest.c), nest.right.on(Failed).to(gave_up))) as agent:
        outcome = agent.send("r", Go(), start=True)
    assert (outcome.path, outcome.event.source) == (["a", "c", "gave_up"], "hook")
    assert nest.heard[5:7] == ["+right", "+c"]


def test_a_group_holds_events_for_a_state_after_it(location):
    nest = Nest()
    machine = nest.machine(
        nest.left.defer(Note), nest.a.on(Go).to(nest.b), nest.b.on(Go).to(nest.c), nest.c.on(Note).to(done)
    )
    for event in (Note(text="early"), Go(), Go()):
        with Agent(machine, store=location) as agent:
            outcome = agent.send("r", event, start=True)
    assert (outcome.status, outcome.event) == ("done", Note(text="early"))


def test_history_with_again_gives_interrupted_work_its_own_input_back():
    seen, away = [], State("away")

    @state
    async def first(run, go: Go) -> Ok:
        return Ok(n=go.n + 1)

    @state
    async def second(run, ok: Ok) -> Answer:
        seen.append(ok.n)
        if len(seen) == 1:
            raise Failure("permanent", "no")
        return Answer()

    group = Group("group", first, second)
    rows = [first.on(Ok).to(second), second.on(Answer).to(done), group.on(Failed).to(away)]
    with Agent(Machine("m", rows, away.on(Resume).to(group.history(), again=True), initial=group)) as agent:
        agent.run(Go(n=1), id="r")
        assert (agent.send("r", Resume()).status, seen) == ("done", [2, 2])


def test_history_after_a_pause_in_a_retry_wait_goes_on_with_the_work():
    activity, away = raising(Failure("transient", "busy")), State("away")
    work = state(name="work")(activity)
    group = Group("group", work)
    rows = [
        work.on(Ok).to(done),
        recover(work, retry=Retry(wait=10, jitter=0)),
        group.after(5).at_most(1).to(away),
    ]
    machine = Machine("m", rows, away.on(Resume).to(group.history(), again=True), initial=group)
    with VirtualClock(), Agent(machine) as agent:
        assert agent.run(id="r").path == ["work", "work.retry", "away"]
        assert agent.send("r", Resume()).path[3:] == ["work.retry", "work", "done"]


def test_a_degraded_group_marks_the_run():
    a, b = State("a"), State("b")
    lesser = Group("lesser", b, role="degraded")
    with Agent(Machine("m", a.on(Go).to(lesser), b.on(Go).to(done), initial=a)) as agent:
        assert not agent.run(id="r").degraded
        assert agent.send("r", Go()).degraded


def test_changing_a_record_changes_no_later_run():
    inner = State("inner")
    machine = Machine("m", inner.on(Go).to(done), initial=Group("outer", inner))
    Agent(machine).run().records[0].detail["enters"].clear()
    assert Agent(machine).run().records[0].detail["enters"] == ["outer", "inner"]
