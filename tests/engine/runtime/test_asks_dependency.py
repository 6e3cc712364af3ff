from stateward.engine import Agent, Failure
from stateward.engine.testing import ScriptedModel
from tests.support.kit import Ok, single


def test_a_model_call_that_names_a_dependency_has_its_breaker():
    model = ScriptedModel(default=Failure("transient", "busy"))

    async def work(run, event):
        await run.ask(model, "Hello", dependency="llm")
        return Ok()

    with Agent(single(work)) as agent:
        failures = [agent.run().event for _ in range(6)]
    assert [(f.kind, f.dependency) for f in failures] == [("transient", "llm")] * 5 + [("unavailable", "llm")]
    assert [request.settings for request in model.requests] == [{}] * 5
