"""What a newcomer gets wrong, and what the error then says."""

import pytest
from pydantic import BaseModel

from stateward.engine import Agent, Each, EventRefused, NotStorable, Retry, RunNotFound, recover, state, tool
from stateward.engine.hooks import Redact
from stateward.engine.testing import ScriptedModel
from tests.support.calls import failure_of
from tests.support.kit import Go, Note, Ok, asking, single


async def work(run, event):
    return Ok()


class Plain(BaseModel):
    pass


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: Agent(single(work), limits=50), r"Limits\(steps=50\)"),
        (lambda: Agent(single(work), deps_for=lambda actor: actor), r"\(run_id, actor\)"),
        (lambda: Agent(single(work), memory={}), "read, write and search"),
        (lambda: Agent(single(work), hooks=Redact()), r"hooks=\[...\]"),
        (lambda: Each("each", single(work), hooks=Redact()), r"hooks=\[...\]"),
        (lambda: state(hooks=Redact())(work), r"hooks=\[...\]"),
        (lambda: state(tools=tool(work))(work), r"tools=\[...\]"),
        (lambda: state(tools=[work])(work), "Put @tool on"),
        (lambda: tool(hooks=Redact())(work), r"hooks=\[...\]"),
        (lambda: recover(work, retry=Retry()), "Put @state on"),
    ],
)
def test_a_wrong_option_is_refused_at_once_with_the_right_one(mistake, advice):
    with pytest.raises(TypeError, match=advice):
        mistake()


@pytest.mark.parametrize(
    ("model", "advice"),
    [(None, "Agent(deps=...)"), ({"model": "gpt-5"}, "is not a model"), (ScriptedModel, "is not a model")],
)
def test_asking_what_is_no_model_says_so(model, advice):
    failure, _ = failure_of(lambda run: run.ask(model, "Hello"))
    assert advice in failure.message


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize(
    ("result", "advice"),
    [
        (lambda run: None, "`return` missing"),
        (lambda run: run.ask(ScriptedModel(Ok()), "Hello", output=Ok), "Write `await run.ask(...)`"),
        (lambda run: work(run, Go()), "`await` missing"),
        (lambda run: Ok, "Write Ok(...)"),
        (lambda run: {"n": 1}, "subclass of Event"),
        (lambda run: Plain(), "subclass of Event"),
    ],
)
def test_an_activity_that_returns_no_event_is_told_the_likely_slip(result, advice):
    async def slip(run, event):
        return result(run)

    assert advice in Agent(single(slip)).run(Go()).event.message


def test_mistaken_calls_say_what_to_write():
    async def work(run, event: Go): ...

    agent = Agent(single(work))
    with pytest.raises(TypeError, match=r"Write Go\(...\)"):
        agent.run(Go)
    with pytest.raises(EventRefused, match="starts in 'work', which takes Go, not Note"):
        agent.run(Note())
    with pytest.raises(RunNotFound, match="no run 'nope'"):
        agent.send("nope", Go())
    with pytest.raises(ValueError, match="must be text"):
        agent.run(Go(), id=17)


def test_metadata_has_a_limit_however_it_is_built_up():
    agent = Agent(asking(lambda ask: ask.on(Note).stay()))
    with pytest.raises(NotStorable, match="the limit is 256,000"):
        agent.run(id="r", metadata={"file": "x" * 256_000})
    agent.run(id="r", metadata={"file": "x" * 150_000})
    with pytest.raises(EventRefused, match="would be over 256,000 bytes"):
        agent.send("r", Note(), metadata={"another": "x" * 150_000})
    assert len(agent.send("r", Note(), metadata={"file": "y" * 150_000}).records) == 2


def test_a_memory_that_is_empty_is_still_used():
    class Notebook(dict):
        read = write = search = None

    notebook = Notebook()
    assert Agent(asking(), memory=notebook).memory is notebook


@pytest.mark.anyio
async def test_watching_until_what_never_comes_is_refused():
    agent = Agent(single(work))
    await agent.arun(id="r")
    with pytest.raises(ValueError, match='"ended" or "waiting"'):
        [record async for record in agent.watch("r", until="rest")]  # which is the word of `stream`


@pytest.mark.anyio
@pytest.mark.parametrize("concurrency", [0, -1, None])
async def test_serving_with_no_room_for_a_run_is_refused(concurrency):
    with pytest.raises(ValueError, match="whole number from 1"):
        async with Agent(single(work)).serving(concurrency=concurrency):
            pass
