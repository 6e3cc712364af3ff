import pytest

from stateward.engine import Agent, Failure, Message, UserQueryReceived
from stateward.engine.hooks import HistorySummarised, SummariseHistory, TrimHistory, estimate_tokens
from stateward.engine.testing import ScriptedModel
from stateward.machines import assistant
from stateward.machines.assistants import transcript
from tests.support.calls import failure_of
from tests.support.providers import PROTOCOLS, Answer, FakeProvider


async def look(n: int) -> str:
    return f"fact {n} " * 30


def chat(protocol, make_hook, location, turns=4, rounds=3):
    """A chat of parallel calls against a provider that checks pairing, with a new agent for each turn."""
    calls = [Answer(calls=[("look", {"n": n}), ("look", {"n": -n})]) for n in range(1, turns * rounds + 1)]
    script = [step for turn in range(turns) for step in (*calls[turn * rounds :][:rounds], f"answer {turn}")]
    with FakeProvider(*script) as fake:
        machine = assistant(fake.model(protocol), tools=[look], system="Be brief.")
        for turn in range(turns):
            with Agent(machine, hooks=[make_hook()], store=location) as agent:
                outcome = agent.send("chat", UserQueryReceived(content=f"question {turn}"), start=True)
                assert outcome.event.content == f"answer {turn}"
                log = outcome.log
    return [seen.messages for seen in fake.requests], log


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_trimmed_prompts_fit_and_a_strict_provider_takes_them(protocol, tmp_path):
    prompts, log = chat(protocol, lambda: TrimHistory(tokens=400), tmp_path / "runs.db", turns=2)
    assert 250 < max(map(estimate_tokens, prompts)) <= 400
    system, note, _, question, *_ = (message.content for message in prompts[-1])
    assert (system, question) == ("Be brief.", "question 1") and 'look {"n": 4}' in note
    assert len(transcript(log)) == 22


def test_a_summary_is_made_once_and_serves_later_prompts_and_agents(tmp_path):
    writer = ScriptedModel(default=lambda request: f"notes {len(writer.requests)}", name="scripted:writer")
    prompts, log = chat("anthropic", lambda: SummariseHistory(writer, tokens=700), tmp_path / "runs.db")
    summaries = log.all(HistorySummarised)
    assert max(map(estimate_tokens, prompts)) <= 700 and 2 <= len(summaries) <= 4
    assert summaries[-1].summary in prompts[-1][1].content and prompts[-1][0].content == "Be brief."
    asked = [request.messages[-1].content for request in writer.requests]
    assert sum("question 0" in text for text in asked) == 1 and "notes 1" in asked[1]
    assert any("question 3" in message.content for message in prompts[-1])
    assert not any("notes" in message.content for message in transcript(log))


def test_one_long_turn_keeps_its_question(tmp_path):
    writer = ScriptedModel(default="notes")
    prompts, _ = chat(
        "openai", lambda: SummariseHistory(writer, tokens=500), tmp_path / "r.db", turns=1, rounds=8
    )
    summary, question = (message.content for message in prompts[-1][1:3])
    assert summary.startswith("Summary of the conversation so far:\nnotes") and question == "question 0"


def test_a_summary_that_fails_fails_the_call_with_its_kind():
    long = [Message(role=role, content="word " * 100) for role in ("user", "assistant", "user")]
    summarise = SummariseHistory(ScriptedModel(Failure("transient", "busy")), tokens=200)
    failure, _ = failure_of(lambda run: run.ask(ScriptedModel(), long), summarise)
    assert (failure.kind, failure.message) == ("transient", "busy")
