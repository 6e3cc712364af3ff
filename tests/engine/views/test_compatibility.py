import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stateward.engine import (
    Agent,
    Approve,
    Each,
    Event,
    EventRefused,
    Failed,
    Failure,
    Final,
    Group,
    Joined,
    Machine,
    MemoryStore,
    Retry,
    State,
    UserQueryReceived,
    recover,
    state,
    tool,
)
from stateward.engine.testing import ScriptedModel, VirtualClock, tool_call
from stateward.engine.views.compatibility import review
from stateward.machines import assistant
from tests.support.kit import Answer, Go, Note, Ok, done, gave_up

ask, other = State("ask"), State("other")


def from_ask(*rows, name="m", **options):
    return Machine(name, *rows, initial=ask, **options)


def findings(old, new, *steps, first=None):
    """Run the old machine through events and waits, and put its store to the new one."""
    store = MemoryStore()
    with VirtualClock() as time, Agent(old, store=store) as agent:
        agent.run(first, id="r")
        for step in steps:
            if isinstance(step, Event):
                try:
                    agent.send("r", step)
                except EventRefused:
                    continue
            elif step == "fork":
                agent.fork("r")
            else:
                time.advance(step, agent)
        return list(review(Agent(new, store=store)._services, old.name, time.now.timestamp()))


def would(old, new, *steps, **options):
    parting = findings(old, new, *steps, **options)[0].parting
    return parting and (parting.seq, parting.would)


@state
async def work(run, go: Go) -> Ok:
    if run.attempt <= go.n:
        raise Failure("transient", "busy")
    return Ok()


def test_fewer_retries_part_where_they_run_out():
    three, two = (
        Machine(
            "m", work.on(Ok).to(done), recover(work, retry=Retry(attempts=n), escalate=gave_up), initial=work
        )
        for n in (3, 2)
    )
    assert would(three, two, first=Go(n=1)) is None
    assert would(three, two, first=Go(n=2)) == (4, "go to gave_up")


def test_a_new_bound_counts_the_earlier_records():
    old, new = (
        from_ask(row.stay(), ask.on(Answer).to(done))
        for row in (ask.on(Note), ask.on(Note).at_most(2, per="run"))
    )
    assert would(old, new, Note(), Note(), Note()) == (4, "be refused")


def test_a_new_row_takes_a_failure_that_ended_a_run_and_the_reverse():
    bare, guarded = (
        Machine("m", work.on(Ok).to(done), rows, initial=work) for rows in ([], [work.on(Failed).to(gave_up)])
    )
    assert would(bare, guarded, first=Go(n=1)) == (2, "go to gave_up")
    assert would(guarded, bare, first=Go(n=1)) == (2, "end the run as failed, since no row takes it")


def test_a_mended_guard_takes_the_result_that_it_raised_on_and_the_reverse():
    broken, mended = (
        Machine("m", work.on(Ok).when(guard, "fits").to(done), initial=work)
        for guard in (lambda log, ok: 1 / ok.n, lambda log, ok: True)
    )
    assert would(broken, broken, first=Go()) is None
    assert would(broken, mended, first=Go()) == (2, "go to done")
    assert "fits raises ZeroDivisionError" in would(mended, broken, first=Go())[1]


def test_a_changed_timer_parts_only_runs_that_it_would_catch():
    hour, minute = (from_ask(ask.on(Answer).to(done), ask.after(seconds=s).to(gave_up)) for s in (3600, 60))
    caught = (2, "have timed out (1 min) and gone to gave_up")
    assert would(hour, minute, 30, Answer()) is would(hour, minute, 4000) is would(minute, hour, 90) is None
    assert would(hour, minute, 90, Answer()) == would(hour, minute, 90) == caught
    assert would(minute, from_ask(ask.on(Answer).to(done)), 90) == (2, "go on waiting")


def test_an_ending_that_changed_its_status_is_a_parting():
    old, new = (from_ask(ask.on(Answer).to(Final("end", status=status))) for status in ("done", "failed"))
    assert would(old, new, Answer()) == (2, "go to end, which now ends as failed")


def test_each_way_to_strand_a_waiting_run_is_found():
    old = from_ask(ask.on(Note).to(other), other.on(Answer).to(done))

    async def act(run, event) -> Ok: ...

    working, timed = state(name="other")(act), State("other")
    for new, said in [
        (from_ask(ask.on(Note).to(done)), "no longer has"),
        (from_ask(ask.on(Note).to(Final("other"))), "now final"),
        (from_ask(ask.on(Note).to(working), working.on(Ok).to(done)), "now has an activity"),
        (from_ask(ask.on(Note).to(timed), timed.after(seconds=9).to(done)), "takes no outside event"),
        (from_ask(ask.on(Note).to(other), other.on(Answer).to(done), name="n"), "belongs to machine 'm'"),
    ]:
        assert said in findings(old, new, Note())[0].stranded
        assert findings(old, new, Note(), Answer())[0].stranded is None


def test_an_event_that_no_longer_parses_strands_its_run():
    class Stricter(Event, tag="Note"):
        author: str

    old, new = (from_ask(ask.on(kind).stay(), ask.on(Answer).to(done)) for kind in (Note, Stricter))
    [found] = findings(old, new, Note())
    assert "no longer accepts" in found.stranded and found.parting.seq == 2


def test_children_are_replayed_too():
    def parent(waiting):
        each = Each(
            "each", Machine("child", waiting.on(Answer).to(done), initial=waiting), over=lambda log, e: [Go()]
        )
        return Machine("m", each.on(Joined).to(done), initial=each)

    found = {f.run: f.stranded for f in findings(parent(ask), parent(other))}
    assert found["r"] is None and "no longer has" in found["r/1.0"]


def pay(order: str, amount: int) -> str: ...
def pay_in(order: str, amount: int, currency: str) -> str: ...
def pay_all(order: str) -> str: ...
def pay_numbered(order: int, amount: int) -> str: ...
def pay_with_note(order: str, amount: int, note: str = "") -> None: ...


@pytest.mark.parametrize(
    ("tools", "said"),
    [
        ([], "there is no tool called 'refund'"),
        ([tool(pay, approval=True)], "there is no tool called 'refund'. The tools are: pay"),
        ([tool(pay_in, name="refund", approval=True)], "currency"),
        ([tool(pay_all, name="refund", approval=True)], "amount: Extra"),
        ([tool(pay_numbered, name="refund", approval=True)], "order: Input should be a valid integer"),
        ([tool(pay_with_note, name="refund", approval=True)], None),
    ],
)
def test_a_waiting_approval_is_stranded_exactly_if_the_new_tools_would_refuse_it(tools, said):
    model, store = ScriptedModel(tool_call("refund", order="A7", amount=5), default="Done."), MemoryStore()
    with Agent(assistant(model, tools=[tool(pay, name="refund", approval=True)]), store=store) as agent:
        [waiting] = agent.run(UserQueryReceived(content="Refund it.")).pending
    with Agent(assistant(model, tools=tools), store=store) as agent:
        [stranded] = [
            found.stranded for found in review(agent._services, "assistant", 0) if found.run == waiting.id
        ]
        if said is None:
            assert stranded is None and agent.send(waiting.id, Approve()).status == "done"
        else:
            assert said in stranded
            with pytest.raises(EventRefused):
                agent.send(waiting.id, Approve())


def always(log, event):
    return True


around = Group("around", ask)


@pytest.mark.parametrize(
    ("rows", "restarts"),
    [
        ([ask.on(Note).when(always, "reworded").at_most(2).stay()], True),
        ([ask.on(Note).at_most(2).stay()], True),
        ([ask.on(Event).when(always).at_most(2).stay()], True),
        ([ask.on(Note).when(always).at_most(2, per="turn").stay()], True),
        ([around.on(Note).when(always).at_most(2).stay()], True),
        ([ask.on(Note).when(lambda log, note: False, "never").at_most(2).stay()], True),
        ([ask.on(Note).when(always).at_most(3).stay()], False),
        ([ask.on(Note).when(lambda log, note: True, "always").at_most(2).stay()], False),
        ([ask.on(Note).when(always, "reworded").stay()], False),
        ([], False),
    ],
)
def test_a_count_that_would_start_again_is_found_in_runs_that_have_not_ended(rows, restarts):
    rest = [ask.on(Note).when(always, "spare").at_most(1).stay(), ask.on(Answer).to(done)]
    old = from_ask(ask.on(Note).when(always).at_most(2).stay(), rest)
    new = from_ask(rest, rows, tolerate=["shadowed"])
    [found] = findings(old, new, Note())
    assert ["has taken 'Note [always]' 1 time, " in text for text in found.restarted] == [True] * restarts
    assert findings(old, new)[0].restarted == findings(old, new, Note(), Answer())[0].restarted == ()


def test_a_timer_of_another_length_restarts_its_count():
    old, new = (from_ask(ask.after(s).at_most(3).to(ask), ask.on(Answer).to(done)) for s in (60, 50))
    assert "'after 1 min' 2 times, but its row 'after 50 s'" in findings(old, new, 130)[0].restarted[0]


@pytest.mark.slow
@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from([Go(), Go(n=1), Go(n=5), Note(), Note(text="r"), Answer(), 20, 70, "fork"]),
        max_size=12,
    )
)
def test_no_run_parts_from_the_table_that_it_ran_on(steps):
    open_ = Group("open", ask, other, work, initial=ask)
    machine = Machine(
        "m",
        ask.on(Go).to(work),
        ask.on(Note).when(lambda log, note: note.text == log.run).at_most(2).stay(),
        ask.defer(Answer),
        ask.after(seconds=60).when(lambda log, timeout: log.count(Note) > 0).to(other),
        work.on(Ok).to(other),
        recover(work, retry=Retry(attempts=3), escalate=other),
        other.on(Answer).to(ask),
        other.after(seconds=30).to(ask),
        open_.after(seconds=300).to(gave_up),
        initial=open_,
    )
    assert not [
        found
        for found in findings(machine, machine, *steps)
        if found.parting or found.stranded or found.restarted
    ]
