"""A rehearsal varies the verdicts of checks."""

import itertools

import pytest

from stateward.engine import Event, Final, FinalResponseReady, Machine, UserQueryReceived, state
from stateward.engine.correction import Verdict, refine
from stateward.engine.testing import Scenario, ScriptedModel, rehearse, replay
from stateward.machines import assistant
from stateward.machines.assistants import DegradedAnswer
from tests.support.kit import Ok, done, gave_up


class Draft(Event):
    number: int


def writing(score=1.0, ok=True, numbers=itertools.repeat, typo=False, **options):
    @state(repeatable=True)
    async def write(run, event) -> Draft:
        return Draft(number=next(run.deps))

    async def is_good(run, draft: Draft) -> Verdict:
        return Verdict(ok=ok, score=score)

    @state(repeatable=True)
    async def best_effort(run, draft: Draft) -> Ok:
        assert not typo
        return Ok()

    rows = refine(write, check=is_good, attempts=5, passed=done, degraded=best_effort, escalate=gave_up)
    machine = Machine("m", rows, best_effort.on(Ok).to(Final("partial")), initial=write)
    return Scenario(machine, deps=lambda: numbers(1), **options)


@pytest.mark.parametrize(
    ("fault", "options", "scores", "stopped"),
    [
        ("#1=fail", {}, [0.5, 1], None),
        ("#1+=fail", {}, [0.5, 0.5], "same_result"),
        ("#1+=fail", {"numbers": itertools.count, "score": None}, [None] * 5, "no_attempts_left"),
        ("#1+=repeat", {"numbers": itertools.count}, [0.5, 0.5], "same_result"),
        ("#1+=stall", {}, [0.5, 0.5, 0.5], "no_progress"),
        ("#1+=stall", {"score": None}, [None] * 5, "no_attempts_left"),
        ("#1+=rise", {}, [0.5, 0.75, 0.875, 0.9375, 0.96875], "no_attempts_left"),
        ("#1+=rise", {"score": 0}, [-1, -0.5, -0.25, -0.125, -0.0625], "no_attempts_left"),
    ],
)
def test_each_variation_ends_the_attempts_in_its_own_way(fault, options, scores, stopped):
    outcome = replay(writing(**options), [f"check:write{fault}"]).outcome
    verdicts = outcome.log.all(Verdict)
    assert ([each.score for each in verdicts], verdicts[-1].stopped) == (scores, stopped)
    assert outcome.state == ("partial" if stopped else "done")


@pytest.mark.slow
def test_every_row_of_refine_is_taken_though_the_fake_is_always_right():
    result = rehearse(writing(), combinations=10)
    assert result and result.untaken == (), result


def test_a_bug_that_only_a_failing_check_leads_to_is_found():
    (breach,) = rehearse(writing(typo=True), combinations=0).breaches
    assert (breach.name, breach.script) == ("bug in best_effort", ("check:write#1+=fail",))


@pytest.mark.slow
def test_work_that_fails_its_check_is_never_made_to_pass_and_no_score_is_made_up():
    def as_the_check_has_it(outcome, deps):
        return outcome.state != "done" and all(each.score is None for each in outcome.log.all(Verdict))

    given = writing(ok=False, score=None, invariants=[as_the_check_has_it])
    assert rehearse(given, combinations=10)
    with pytest.raises(ValueError, match="never came to check:write#1=rise"):
        replay(given, ["check:write#1=rise"])


@pytest.mark.slow
def test_an_assistant_gives_a_plain_answer_only_after_a_pass_whatever_fails():
    async def is_good(run, answer):
        return Verdict(ok=True, score=1)

    def plain_only_if_passed(outcome, model):
        for answer in outcome.log.all(FinalResponseReady):
            assert outcome.log.last(Verdict).ok != isinstance(answer, DegradedAnswer)

    given = Scenario(
        lambda model: assistant(model, fallback=model, check=is_good, degrade=True, chat=False),
        UserQueryReceived(content="Hi"),
        deps=lambda: ScriptedModel(default="Hello."),
        invariants=[plain_only_if_passed],
    )
    result = rehearse(given, combinations=30)
    assert result, result
    words = ("drafting", "deliver", "best_effort", "pick_model")
    assert [row for row in result.untaken if any(word in row for word in words)] == []
