"""A verdict with fields of one's own, and `Verdict.kept`, which finds the one on the result that was handed on."""

import pytest

from stateward.engine import Agent, Event, Failure, Machine, Retry, State, recover, state
from stateward.engine.correction import Verdict, refine
from stateward.engine.testing import ScriptedModel
from tests.support.drafts import Draft, Task, marks, refined, writer
from tests.support.kit import Answer, Note, done, gave_up
from tests.support.time import virtual


class Marked(Verdict):
    tree: str


async def marks_tree(run, draft: Draft) -> Marked:
    return Marked(**dict(await marks(run, draft)), tree=f"tree of {draft.text}")


@state
async def restore(run, event: Event) -> Note:
    return Note(text=Marked.kept(run).tree)


def ending(*_):
    return [restore.on(Note).to(done), recover(restore, escalate=gave_up)]


@pytest.mark.parametrize(
    ("replies", "kept"),
    [(["a 9", "good 1"], "good 1"), (["a 1", "b 3", "c 2"], "b 3"), (["a", "b", "c"], "c")],
)
@virtual
async def test_it_is_the_one_that_passed_or_the_best_however_often_the_check_was_retried(replies, kept):
    tries = []

    async def flaky(run, draft: Draft):
        tries.append(draft)
        if len(tries) % 2:
            raise Failure("transient", "down")
        return await marks_tree(run, draft)

    def retrying(work, refinement):
        return recover(refinement.check, retry=Retry())

    work = writer(ScriptedModel(*replies))
    machine = refined(work, ending, retrying, check=flaky, passed=restore, degraded=restore)
    assert (await Agent(machine).arun(Task())).event.text == f"tree of {kept}"


@pytest.mark.parametrize("options", [{}, {"forever": True, "keep": 1}])
def test_it_is_there_for_another_agent_even_if_the_log_has_dropped_it(tmp_path, options):
    review = State("review")
    work = writer(ScriptedModel("a 3", "b 1", "c 2"))
    rows = ending, lambda *_: review.on(Answer).to(restore)
    machine = refined(work, *rows, check=marks_tree, passed=review, degraded=review, machine=options)
    with Agent(machine, store=tmp_path / "runs.db") as agent:
        agent.run(Task(), id="r")
    with Agent(machine, store=tmp_path / "runs.db") as agent:
        assert agent.send("r", Answer()).event.text == "tree of a 3"


def test_a_later_refine_with_other_verdicts_does_not_hide_it():
    @state
    async def polish(run, draft: Draft) -> Draft:
        return Draft(text="good2")

    write = writer(ScriptedModel("good"))
    rows = refine(write, check=marks_tree, passed=polish), refine(polish, check=marks, passed=restore)
    assert Agent(Machine("m", rows, ending(), initial=write)).run(Task()).event.text == "tree of good"


def test_it_says_so_if_the_attempts_have_not_ended():
    work = writer(ScriptedModel("a 1", Failure("permanent", "down")))
    outcome = Agent(refined(work, ending, check=marks_tree, escalate=restore)).run(Task())
    assert (outcome.state, outcome.event.error) == ("gave_up", "LookupError")
    assert "passed= or degraded=" in outcome.event.message


def test_an_earlier_attempt_does_not_stand_in_for_one_whose_verdict_was_plain():
    async def mixed(run, draft: Draft):
        return Verdict(ok=True) if draft.text == "good" else await marks_tree(run, draft)

    machine = refined(writer(ScriptedModel("a", "good")), ending, check=mixed, passed=restore)
    assert "is a Verdict, not a Marked" in Agent(machine).run(Task()).event.message
