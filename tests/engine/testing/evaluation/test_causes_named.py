"""A difference is reported in the words of what caused it."""

import itertools

import pytest

from stateward.engine import Agent, Question, tool
from stateward.engine.correction import Verdict
from stateward.engine.testing import ScriptedModel, evaluate
from stateward.machines import assistant
from tests.support.evaluated import clerk, say


async def refund(order: str) -> str:
    return "paid"


async def refund_or_ask(order: str) -> str | Question[int]:
    return "paid"


def reports(evaluation):
    return str(evaluation), evaluation.to_markdown(), evaluation.to_html()


@pytest.mark.parametrize("function", [refund, refund_or_ask])
@pytest.mark.parametrize(("was_gated", "said"), [(True, "no longer waits"), (False, "now waits")])
@pytest.mark.slow
def test_a_changed_threshold_is_told_as_one_of_approval(function, was_gated, said):
    def desk(is_gated):
        return assistant(clerk(), tools=[tool(function, name="refund", approval=lambda arguments: is_gated)])

    stored = Agent(desk(was_gated))
    say(stored, "chat", "refund")
    for report in reports(evaluate(desk(not was_gated), stored)):
        assert f"A call of refund {said} for approval" in report


class Marked(Verdict):
    tree: str = "4b825dc"


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Verdict, Marked])
@pytest.mark.parametrize("options", [{"attempts": 2}, {"attempts": 1}, {"attempts": 1, "degrade": True}])
def test_feedback_that_varies_is_told_with_its_fix(options, kind):
    folders = itertools.count()

    async def check(run, answer) -> Verdict:
        return kind(ok=False, feedback=f"3 failed in /tmp/{next(folders)}")

    machine = assistant(ScriptedModel("One.", "Two."), check=check, **options)
    stored = Agent(machine)
    say(stored, "chat", "Hello")
    for report in reports(evaluate(machine, stored)):
        assert "Only the feedback of a check differs" in report and "run.call" in report
