"""`refine` and a live evaluation, against a real server such as llama.cpp. The calls are short."""

import pytest

from stateward.engine import Agent, LLMResponseReceived
from stateward.engine.correction import Verdict
from stateward.engine.testing import ScriptedModel, evaluate
from tests.support.sql_tasks import TASKS, is_solved
from tests.support.sql_tasks.writer import LIVE_URL, NO_SERVER, SYSTEM, Question, live_model, writer

pytestmark = [pytest.mark.live, pytest.mark.skipif(not LIVE_URL, reason=NO_SERVER), pytest.mark.timeout(300)]
TASK = TASKS["p1"]


def test_a_real_model_is_sent_the_feedback_and_its_next_answer_is_checked():
    """The first answer is planted, so that there is a second whatever the model."""
    model = ScriptedModel("SELECT total FROM products", default=live_model().complete)
    outcome = Agent(writer(model, attempts=2)).run(Question(task=TASK.name))

    *_, answer, feedback = model.requests[1].messages
    assert answer.content == "SELECT total FROM products" and "no such column: total" in feedback.content
    real = outcome.log.last(LLMResponseReceived)
    assert real.usage.input_tokens > 100 and outcome.event.sql in real.reply.text
    assert [verdict.attempt for verdict in outcome.log.all(Verdict)] == [1, 2]
    assert outcome.state == ("passed" if outcome.log.last(Verdict).ok else "not_passed")


def test_a_live_evaluation_asks_a_real_model_with_the_changed_prompt():
    agent = Agent(writer(live_model(), attempts=1))
    agent.run(Question(task=TASK.name), id="stored")
    changed = writer(live_model(), attempts=1, system=f"{SYSTEM}Use only these columns.")
    assert evaluate(writer(live_model(), attempts=1), agent)
    assert evaluate(changed, agent).failed[0].divergence.kind == "prompt"

    scored = evaluate(
        changed, agent, live=True, repeat=2, passes=lambda _, now: is_solved(TASK, now.event.sql)
    )

    [run] = scored.runs
    assert len(run.replays) == 2
    for number, replay in enumerate(run.replays):
        stored, replayed = scored.pair("stored", number)
        [prompt] = replayed.prompts.values()
        assert prompt.messages[0].content.endswith("Use only these columns.")
        assert replayed.usage.input_tokens > stored.usage.input_tokens
        assert replay.passed == is_solved(TASK, replayed.event.sql)
