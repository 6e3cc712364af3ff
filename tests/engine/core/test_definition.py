import pytest

from stateward.engine import (
    DefinitionError,
    Event,
    Failed,
    Final,
    Group,
    Machine,
    Retry,
    State,
    recover,
    state,
)
from tests.support.kit import Answer, Go, Note, Ok, done


def faults(*rows, initial, **options):
    with pytest.raises(DefinitionError) as caught:
        Machine("m", *rows, initial=initial, **options)
    return caught.value


def test_one_error_lists_every_fault_with_its_fix():
    @state
    async def work(run, event: Go) -> Ok | Note: ...

    async def slow(log, event): ...

    stuck, island = State("stuck"), State("island")
    error = faults(
        work.on(Ok).to(stuck),
        work.on(Ok).when(slow).to(done),
        island.on(Go).to(Final("done")),
        initial=work,
    )
    text = str(error)
    assert len(error.faults) == 7
    assert "Unreachable state: nothing leads from 'work' to 'island'. Add a row" in text
    assert "Dead end: no row leaves 'stuck'. Add one" in text
    assert "Shadowed row: in 'work', 'Ok [slow]' is never tried" in text
    assert "Duplicate name: 2 states are called 'done'" in text
    assert "Async guard: 'slow' in 'work'" in text
    assert "'work' returns Note, which no row takes. Add work.on(Note).to(...)" in text


def test_a_row_for_a_base_type_shadows_one_for_its_subclass():
    ask = State("ask")
    assert "Shadowed" in str(faults(ask.on(Event).stay(), ask.on(Answer).to(done), initial=ask))


def test_a_bounded_or_guarded_row_shadows_nothing():
    ask = State("ask")
    rows = [ask.on(Go).at_most(1).stay(), ask.on(Go).when(lambda log, e: e.n).stay(), ask.on(Go).to(done)]
    assert [row["label"] for row in Machine("m", rows, initial=ask).to_graph()["rows"]] == [
        "Go",
        "Go [e.n]",
        "Go (2)",
    ]


def test_string_annotations_that_name_local_classes_are_checked():
    class Local(Event): ...

    @state
    async def work(run, event: "Go") -> "Ok | Local": ...

    assert "returns Local, which no row takes" in str(faults(work.on(Ok).to(done), initial=work))


def test_a_row_into_a_state_that_cannot_take_its_event_is_a_fault():
    @state
    async def work(run, event: Go) -> Ok: ...

    ask = State("ask")
    error = faults(ask.on(Answer).to(work), work.on(Ok).to(done), initial=ask)
    assert "gives 'work' a Answer, but it takes Go" in str(error)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (lambda s: s.on(Go), "is unfinished. Add .to() or .stay()"),
        (lambda s: s.on(Go).to("done"), "leads to 'done', which is not a state"),
        (lambda s: "Go", "'Go' is not a row"),
        (lambda s: s.on(Go).when(lambda event: True).stay(), "Write it as (log, event)"),
        (lambda s: done.on(Go).to(s), "'done' is final"),
        (lambda s: s.defer(Failed), "Only outside events can be held"),
        (lambda s: [Group("a", s), Group("b", s)], "'ask' is in both 'a' and 'b'"),
        (lambda s: Group("a", s, initial=done), "Group 'a' cannot start in 'done'"),
    ],
)
def test_a_malformed_row_is_named(row, message):
    ask = State("ask")
    assert message in str(faults(ask.on(Answer).to(done), row(ask), initial=ask))


def test_two_event_classes_with_one_tag_are_a_fault():
    class Other(Event, tag="Answer"): ...

    ask = State("ask")
    assert "both tagged 'Answer'" in str(faults(ask.on(Answer).to(done), ask.on(Other).to(done), initial=ask))


def test_a_state_that_only_records_needs_a_machine_that_lives_for_ever():
    watch = State("watch")
    assert "pass forever=True" in str(faults(watch.on(Go).stay(), initial=watch))
    assert Machine("m", watch.on(Go).stay(), initial=watch, forever=True).to_graph()["forever"]


def test_a_row_on_an_exception_class_shows_the_right_call():
    with pytest.raises(TypeError, match=r"\.on\(Failed\)\.when"):
        State("s").on(TimeoutError)


@pytest.mark.parametrize("seconds", [-1, float("nan"), "5", None])
def test_a_timer_needs_a_real_duration(seconds):
    with pytest.raises(ValueError, match="seconds or a timedelta"):
        State("s").after(seconds)


def test_lambdas_on_one_line_are_labelled_with_their_own_text():
    ask = State("ask")
    rows = [ask.on(Go).when(lambda _, e: e.n > 1).stay(), ask.on(Go).when(lambda _, e: e.n < 0).to(done)]
    assert [row["guard"] for row in Machine("m", rows, initial=ask).to_graph()["rows"]] == [
        "e.n > 1",
        "e.n < 0",
    ]


def test_a_lambda_with_no_source_still_has_words():
    ask = State("ask")
    machine = Machine("m", ask.on(Answer).when(eval("lambda log, e: e.text")).to(done), initial=ask)
    assert machine.to_graph()["rows"][0]["guard"] == "test of text"


def test_recover_writes_only_ordinary_states_and_rows():
    @state
    async def work(run, event: Go) -> Ok: ...

    @state
    async def other(run, failure: Failed) -> Ok: ...

    person = State("person")
    graph = Machine(
        "m",
        [s.on(Ok).to(done) for s in (work, other, person)],
        recover(work, retry=Retry(attempts=3), degraded=other, escalate=person),
        initial=work,
    ).to_graph()
    assert {(r["source"], r["label"], r["at_most"], r["target"]) for r in graph["rows"] if r["recovery"]} == {
        ("work", "Failed [retryable]", 2, "work.retry"),
        ("work.retry", "after backoff from 0.5 s", None, "work"),
        ("work", "Failed [can fall back]", None, "other"),
        ("work", "Failed", None, "person"),
        ("other", "Failed", None, "person"),
    }
    roles = {s["name"]: s["role"] for s in graph["states"] if s["role"]}
    assert roles == {"work.retry": "retry", "other": "degraded", "person": "escalate"}
    assert other.role is None


def test_a_degraded_state_can_be_shared_and_have_recovery_of_its_own():
    async def activity(run, event) -> Ok: ...

    first, second, other = (state(name=name)(activity) for name in ("first", "second", "other"))
    graph = Machine(
        "m",
        first.on(Ok).to(second),
        [s.on(Ok).to(done) for s in (second, other)],
        [recover(s, degraded=other, escalate=done) for s in (first, second)],
        recover(other, retry=Retry()),
        initial=first,
    ).to_graph()
    assert [r["label"] for r in graph["rows"] if r["source"] == "other"] == [
        "Ok",
        "Failed [retryable]",
        "Failed",
    ]


def test_the_fingerprint_follows_the_table():
    def build(seconds):
        ask = State("ask")
        return Machine("m", ask.after(seconds).to(done), initial=ask).fingerprint

    assert build(1) == build(1) != build(2)


@pytest.mark.parametrize("late", [lambda row: row.when(lambda log, event: True), lambda row: row.at_most(2)])
def test_a_guard_or_bound_after_the_target_is_shown_the_right_order(late):
    with pytest.raises(TypeError, match=r"when\(guard\).at_most\(n\).to\(target\)"):
        late(State("a").on(Go).to(done))
