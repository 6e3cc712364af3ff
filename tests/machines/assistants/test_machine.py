"""Turns: answers, what lies between them, and what is stored."""

from datetime import timedelta

import anyio
import pytest
from pydantic import BaseModel

from stateward.engine import (
    Agent,
    Chunk,
    Failure,
    FinalResponseReady,
    Image,
    Message,
    Reply,
    Retry,
    StatewardError,
    ToolCall,
    UserQueryReceived,
    hook,
    tool,
)
from stateward.engine.testing import ScriptedModel, Streamed, VirtualClock, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import transcript


class Weather(BaseModel):
    city: str
    degrees: int


def said(messages):
    return [(message.role, message.content) for message in messages]


@pytest.mark.parametrize("chat", [True, False])
@pytest.mark.parametrize("fallback", [None, "openai:other"])
def test_every_form_of_it_passes_the_strict_check(shop, chat, fallback):
    report = assistant("ollama:any", tools=shop.tools, fallback=fallback, chat=chat).check(strict=True)
    assert report, report


def test_after_an_answer_it_waits_for_the_next_query_and_remembers(start):
    model = ScriptedModel("Hi.", "Bye.")
    agent, outcome = start(model, system="Be brief.")
    assert (outcome.status, outcome.state, outcome.pending) == ("waiting", "answered", [])
    assert outcome.event == FinalResponseReady(content="Hi.")
    picture = Image(url="https://example.com/a.png")
    outcome = agent.send("chat", UserQueryReceived(content="Go", images=(picture,)))
    assert (outcome.event.content, outcome.usage.calls) == ("Bye.", 2)
    sent = model.requests[1].messages
    assert said(sent) == [("system", "Be brief."), ("user", "Hello"), ("assistant", "Hi."), ("user", "Go")]
    assert sent[-1].images == (picture,)


def test_without_chat_it_ends_after_one_turn(start):
    _, outcome = start(ScriptedModel("Hi."), chat=False)
    assert (outcome.status, outcome.path, outcome.event.content) == ("done", ["think", "answered"], "Hi.")


def test_an_idle_chat_closes(start):
    with VirtualClock() as clock:
        agent, _ = start(ScriptedModel("Hi."), idle=timedelta(hours=1))
        clock.advance(timedelta(hours=1), agent)
        assert (agent.get("chat").status, agent.get("chat").state) == ("done", "closed")


def test_the_system_prompt_may_depend_on_who_asks():
    async def system(run):
        return f"You help {run.actor}."

    model = ScriptedModel(default="Hi.")
    agent = Agent(assistant(model, system=system))
    for actor in ("ana", "ben"):
        agent.send("chat", UserQueryReceived(content="Hello"), actor=actor, start=True)
    assert [request.messages[0].content for request in model.requests] == ["You help ana.", "You help ben."]


def test_a_typed_answer_comes_after_tools_and_repair_and_is_typed_when_read_back(start, shop, tmp_path):
    oslo = Weather(city="Oslo", degrees=3)
    model = ScriptedModel(tool_call(shop.lookup, order="7"), {"city": "Oslo"}, oslo)
    _, outcome = start(model, output=Weather, store=tmp_path / "runs.db")
    assert (outcome.event.output, outcome.event.content) == (oslo, oslo.model_dump_json())
    assert "degrees: Field required" in model.requests[2].messages[-1].content
    assert model.requests[0].output.name == "Weather"
    with Agent(assistant(model, tools=shop.tools, output=Weather), store=tmp_path / "runs.db") as later:
        assert later.get("chat").event.output == oslo
        assert said(transcript(later.get("chat")))[-1] == ("assistant", oslo.model_dump_json())


def test_an_output_type_need_not_be_a_model(start):
    assert start(ScriptedModel({"value": [1, 2]}), output=list[int])[1].event.output == [1, 2]


def test_an_empty_answer_is_asked_for_again(start):
    model = ScriptedModel(" ", "Hi.")
    assert start(model)[1].event.content == "Hi."
    assert "it was empty" in model.requests[1].messages[-1].content


def test_a_paused_reply_is_sent_back_to_be_continued(start):
    paused = Reply(message=Message(role="assistant", content="Searching"), finish="pause")
    model = ScriptedModel(paused, "Found.")
    assert start(model)[1].event.content == "Found."
    assert model.requests[1].messages[-1] == paused.message


def test_the_conversation_holds_the_answer_as_a_hook_left_it(start):
    censor = hook("before", "output")(lambda call: FinalResponseReady(content="[removed]"))
    _, outcome = start(ScriptedModel("The code is 1234."), agent_hooks=[censor])
    assert said(transcript(outcome))[-1] == ("assistant", "[removed]")


def test_a_query_sent_in_mid_turn_is_answered_next():
    model = ScriptedModel(Streamed("One", pause=10), "Two")

    async def impatient():
        await agent.asend("chat", UserQueryReceived(content="1"), start=True, wait=False)
        await anyio.sleep(1)
        return await agent.asend("chat", UserQueryReceived(content="2"))

    with VirtualClock() as clock:
        agent = Agent(assistant(model))
        assert [m.content for m in transcript(clock.run(impatient))] == ["1", "One", "2", "Two"]


@pytest.mark.anyio
async def test_chunks_reach_a_watcher_with_their_attempt():
    model = ScriptedModel(Streamed("Hal", Failure("transient", "cut")), Streamed("Who", "le"))
    agent, chunks = Agent(assistant(model, retry=Retry(wait=0))), []

    async def watch():
        chunks.extend(
            [item async for item in agent.watch("chat", until="waiting") if isinstance(item, Chunk)]
        )

    async with agent, anyio.create_task_group() as group:
        group.start_soon(watch)
        await anyio.wait_all_tasks_blocked()
        outcome = await agent.arun(UserQueryReceived(content="Hello"), id="chat")
    assert [(chunk.attempt, chunk.text) for chunk in chunks] == [(1, "Hal"), (2, "Who"), (2, "le")]
    assert said(transcript(outcome)) == [("user", "Hello"), ("assistant", "Whole")]


def test_a_history_from_elsewhere_is_paired_before_it_is_sent():
    calls = (ToolCall(id="a", name="f"), ToolCall(id="b", name="f"))
    history = (
        Message(role="user", content="Earlier"),
        Message(role="tool", content="orphan", call_id="z"),
        Message(role="assistant", tool_calls=calls),
        Message(role="tool", content="B", call_id="b"),
    )
    model = ScriptedModel("Hi.")
    Agent(assistant(model)).run(UserQueryReceived(content="Now", history=history))
    results = [(m.call_id, m.is_error) for m in model.requests[0].messages if m.role == "tool"]
    assert results == [("a", True), ("b", False)]


def test_mistakes_in_using_it_name_their_fix(shop):
    with pytest.raises(TypeError, match=r"tools=\[lookup\]"):
        assistant("ollama:any", tools=shop.lookup)
    with pytest.raises(ValueError, match="two tools are called 'lookup'"):
        assistant("ollama:any", tools=[shop.lookup, tool(name="lookup")(shop.refund.function)])
    with pytest.raises(ValueError, match="rounds=0"):
        assistant("ollama:any", rounds=0)
    with pytest.raises(StatewardError, match="does not start with a provider"):
        assistant("ollama:any", fallback="gpt-5")
    outcome = Agent(assistant(ScriptedModel())).run()
    assert outcome.status == "failed" and "Start with UserQueryReceived" in outcome.event.message


@pytest.mark.slow
def test_storage_grows_in_step_with_the_turns(tmp_path):
    """Field case: storage grows with the square of the turns."""
    context = "The fixed context. " + "x" * 200_000

    async def page(number: int) -> str:
        return f"{number:05}" * 1_000

    def stored(turns):
        model = ScriptedModel(*(tool_call(page, number=n) for n in range(turns)), "Done.")
        folder = tmp_path / str(turns)
        folder.mkdir()
        with Agent(
            assistant(model, tools=[page], system=context, rounds=200), store=folder / "runs.db"
        ) as agent:
            assert agent.run(UserQueryReceived(content="Read")).event.content == "Done."
        return b"".join(file.read_bytes() for file in folder.iterdir() if file.is_file())

    small, large = stored(100), stored(200)
    assert len(large) <= 2.2 * len(small)
    assert len(large) < 2.5 * (200_000 + 200 * 5_000)
    assert large.count(b"The fixed context.") == 1
