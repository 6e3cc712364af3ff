"""With the real library. Making a dataset of stored runs is the manual's sample, which tests/test_docs.py runs."""

import sys
from dataclasses import dataclass

import anyio
import pytest
from opentelemetry.sdk.trace import TracerProvider

from stateward.engine import Agent, StatewardError, UserQueryReceived
from stateward.engine.hooks import Tracing
from stateward.engine.testing import ScriptedModel, aevaluate, evaluate, tool_call
from stateward.machines import assistant

LOOKS_UP = tool_call("weather", city="Oslo")


async def weather(city: str) -> str:
    return "rain"


def forecaster(*steps):
    return assistant(ScriptedModel(*steps), tools=[weather])


@pytest.fixture
def stored():
    with Agent(forecaster(LOOKS_UP, "It rains.")) as agent:
        agent.run(UserQueryReceived(content="Oslo?"), id="chat")
        yield agent


@pytest.fixture
def evals():
    return pytest.importorskip("pydantic_evals.evaluators", reason="needs the evals extra")


def reasons(stored, evaluators, *steps, repeat=1):
    [run] = evaluate(forecaster(*steps), stored, live=True, repeat=repeat, evaluators=evaluators).runs
    assert not run.error
    return [replay.reason for replay in run.replays]


def test_evaluators_decide_what_passes(stored, evals):
    steps = LOOKS_UP, "It rains.", "Rain, I guess."
    assert reasons(stored, [evals.EqualsExpected()], *steps, repeat=2) == ["", "EqualsExpected failed"]
    assert reasons(stored, [evals.Contains("rain", case_sensitive=False)], *steps, repeat=2) == ["", ""]


def test_each_replay_is_judged_on_its_own_spans(stored, evals):
    by_spans = [
        evals.HasMatchingSpan({"name_equals": "execute_tool weather"}),
        evals.ToolCorrectness(["weather"]),
        evals.ArgumentCorrectness("weather", {"city": "Oslo"}),
        evals.MaxModelRequests(2),
    ]
    unrecorded = tool_call("weather", city="Rome")
    steps = LOOKS_UP, "Wet.", LOOKS_UP, unrecorded, "No idea.", LOOKS_UP, "Wet."
    first, stopped, lazy, last = reasons(stored, by_spans, *steps, repeat=4)
    assert (first, last) == ("", "") and "no fake" in stopped
    assert lazy.startswith("HasMatchingSpan failed; ToolCorrectness failed") and "MaxModel" not in lazy


def test_an_evaluator_that_raises_or_only_scores_passes_nothing(stored, evals):
    @dataclass
    class Length(evals.Evaluator):
        def evaluate(self, ctx):
            return 1 / len(ctx.output.strip("."))

    assert "a score alone" in reasons(stored, [Length()], "Wet.")[0]
    assert "Length raised ZeroDivisionError" in reasons(stored, [Length(), evals.Contains(".")], ".")[0]


@pytest.mark.parametrize("loop", ["trio", "asyncio"])
def test_a_model_judges_under_either_loop(stored, evals, loop):
    from pydantic_ai.models.test import TestModel

    model = TestModel(custom_output_args={"reason": "rude", "pass": False, "score": 0})
    judge = evals.LLMJudge("It is polite", model=model)
    done = anyio.run(
        lambda: aevaluate(forecaster("No."), stored, live=True, evaluators=[judge]), backend=loop
    )
    assert done.runs[0].replays[0].reason == "LLMJudge failed: rude"


@pytest.mark.parametrize("loop", ["trio", "asyncio"])
def test_a_dataset_runs_against_a_machine_and_each_case_sees_its_own_spans(evals, loop, monkeypatch):
    from pydantic_evals import Case, Dataset

    provider = TracerProvider()
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", provider)  # setting it is for good

    def play(request):
        return LOOKS_UP if request.messages[-1].content == "Oslo?" else "Wet."

    async def main():
        async with Agent(assistant(ScriptedModel(default=play), tools=[weather]), hooks=[Tracing()]) as agent:

            async def answer(query):
                return (await agent.arun(UserQueryReceived(content=query))).event.content

            cases = [Case(name=query, inputs=query, expected_output="Wet.") for query in ("Oslo?", "Hi")]
            evaluators = [evals.EqualsExpected(), evals.ToolCorrectness(["weather"])]
            return await Dataset(name="d", cases=cases, evaluators=evaluators).evaluate(
                answer, progress=False
            )

    report = anyio.run(main, backend=loop)
    assert [[each.value for each in case.assertions.values()] for case in report.cases] == [
        [True, True],
        [True, False],
    ]


def test_bad_arguments_name_the_fix(stored, evals):
    for wrong in ([], [len], evals.EqualsExpected()):
        with pytest.raises(TypeError, match="a list of pydantic-evals evaluators"):
            evaluate(forecaster(), stored, live=True, evaluators=wrong)
    with pytest.raises(ValueError, match="evaluators is for a live evaluation"):
        evaluate(forecaster(), stored, evaluators=[evals.EqualsExpected()])
    with pytest.raises(TypeError, match="not both"):
        evaluate(forecaster(), stored, live=True, evaluators=[evals.EqualsExpected()], passes=max)


def test_without_the_extra_the_error_says_what_to_install(stored, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_evals.evaluators", None)
    with pytest.raises(StatewardError, match=r'pip install "stateward\[evals\]"'):
        evaluate(forecaster(), stored, live=True, evaluators=[object()])
