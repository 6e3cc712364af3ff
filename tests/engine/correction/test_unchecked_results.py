"""A table in which a result of refined work could leave without its check is refused."""

import pytest

from stateward.engine import (
    Agent,
    Choice,
    DefinitionError,
    Event,
    FinalResponseReady,
    Group,
    Machine,
    Retry,
    recover,
    state,
)
from stateward.engine.correction import Verdict, refine
from stateward.engine.testing import ScriptedModel
from stateward.machines.assistants import Turn
from tests.support.drafts import Draft, Task, marks, writer
from tests.support.kit import Answer, Note, Ok, done, gave_up


class ShortDraft(Draft): ...


def always(log, event):
    return True


def unannotated(run, result):
    return Verdict(ok=False)


@pytest.mark.parametrize("event", [Draft, ShortDraft, Event])
def test_an_earlier_row_of_the_work_is_refused_and_told_where_to_go(event):
    write = writer(None)
    with pytest.raises(
        DefinitionError, match=r"Unchecked result: .*'write' to 'done'.*'write.check'.*passed="
    ):
        Machine(
            "m", write.on(event).when(always).to(done), refine(write, check=marks, passed=done), initial=write
        )


@pytest.mark.parametrize(
    "way", ["its own row", "an inner group", "a choice", "an inner refine", "a final state"]
)
def test_a_row_within_a_group_that_wins_over_the_groups_is_refused(way):
    write, pick = writer(None), Choice("pick")
    inner = Group("inner", write)
    members, rows = {
        "its own row": ([write], write.on(Draft).when(always).to(done)),
        "an inner group": ([inner], inner.on(Draft).when(always).to(done)),
        "a choice": ([write, pick], [write.on(Draft).to(pick), pick.on(Draft).when(always).to(done)]),
        "an inner refine": ([write], refine(write, check=marks, passed=done)),
        "a final state": ([write, done], write.on(Draft).when(always).to(done)),
    }[way]
    job = Group("job", *members)
    with pytest.raises(DefinitionError, match=r"Unchecked result: .* to 'done'.*'job.check'"):
        Machine("m", refine(job, check=marks, passed=done), rows, initial=job)


def test_a_choice_within_a_group_is_refused_though_nothing_is_annotated():
    write, pick = state(name="write")(lambda run, task: Draft(text="a")), Choice("pick")
    job, rows = Group("job", write, pick), [write.on(Draft).to(pick), pick.on(Draft).to(done)]
    with pytest.raises(DefinitionError, match="Unchecked result: the row 'Draft' from 'pick'"):
        Machine("m", refine(job, check=unannotated, passed=done), rows, initial=job)


def test_a_group_in_which_no_result_reaches_the_check_is_refused():
    @state
    async def publish(run, draft: Draft) -> Ok: ...

    write = writer(None)
    job = Group("job", write, publish)
    rows = [write.on(Draft).to(publish), publish.on(Ok).to(done), recover(write, retry=Retry())]
    with pytest.raises(DefinitionError, match=r"'job.check' would never run.*Draft"):
        Machine("m", refine(job, check=marks, passed=done), rows, initial=job)


def test_only_an_annotation_of_the_check_lets_another_result_go_unchecked():
    @state
    async def look_up(run, task: Task) -> Task | Note:
        return Note()

    write = writer(None)
    job = Group("job", look_up, write)
    rows = [look_up.on(Task).to(write), look_up.on(Note).to(done)]
    assert (
        Agent(Machine("m", refine(job, check=marks, passed=done), rows, initial=job)).run(Task()).state
        == "done"
    )
    with pytest.raises(DefinitionError, match=r"Unchecked result: .*'Note'.*annotat"):
        Machine("m", refine(job, check=unannotated, passed=done), rows, initial=job)


def test_work_with_no_annotations_may_have_rows_for_outside_events_after_refines():
    write = state(name="write")(lambda run, task: Draft(text="a"))
    refinement, row = refine(write, check=unannotated, passed=done), write.on(Answer).to(gave_up)
    assert Agent(Machine("m", refinement, row, initial=write)).run(Task()).log.count(Verdict) == 2
    with pytest.raises(DefinitionError, match="Unchecked result"):
        Machine("m", row, refinement, initial=write)


@pytest.mark.parametrize("check", [marks, unannotated])
def test_failures_timers_outside_events_and_rows_that_stay_in_the_work_are_allowed(check):
    write = writer(ScriptedModel(default="a"))
    rows = [
        recover(write, retry=Retry(), escalate=gave_up),
        write.after(60).to(gave_up),
        write.on(Answer).to(gave_up),
        write.on(Draft).at_most(1).to(write, again=True),
    ]
    machine = Machine("m", rows, refine(write, check=check, passed=done, attempts=1), initial=write)
    assert Agent(machine).run(Task()).path == ["write", "write", "write.check"]


def of_the_answer(run, answer: FinalResponseReady):
    return Verdict(ok=False)


def test_a_turn_is_told_to_use_its_own_check():
    with pytest.raises(TypeError, match=r"Turn\(\.\.\., check="):
        refine(Turn(ScriptedModel()), check=of_the_answer, passed=done)


@pytest.mark.parametrize("check", [of_the_answer, unannotated])
def test_a_group_round_a_turn_whose_answer_goes_past_the_check_is_refused(check):
    turn = Turn(ScriptedModel())
    job = Group("job", turn)
    rows = turn.rows(answered=done, handed_over=gave_up, failed=gave_up)
    with pytest.raises(DefinitionError, match="Unchecked result: the row 'FinalResponseReady'"):
        Machine("m", refine(job, check=check, passed=done), rows, initial=job)
