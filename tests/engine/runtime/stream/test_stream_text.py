"""The text of a stream: as it is written, as it is taken back, and what must never be in it."""

import contextlib
import logging

import anyio
import pytest
from pydantic import BaseModel

from stateward.engine import (
    Agent,
    Archive,
    Failure,
    Final,
    FinalResponseReady,
    Hook,
    Machine,
    MemoryStore,
    Retry,
    Run,
    UserQueryReceived,
    state,
    tool,
)
from stateward.engine import updates as u
from stateward.engine.correction import Verdict, refine
from stateward.engine.hooks import Audit, Redact
from stateward.engine.testing import ScriptedModel, Streamed, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import Interrupt
from tests.support.streams import as_json, folded, live_text, read
from tests.support.time import virtual

HELLO = UserQueryReceived(content="Hello")


def slowly(*chunks):
    return Streamed(*chunks, pause=1)


async def look() -> str:
    """Look."""
    return "seen"


@contextlib.asynccontextmanager
async def begun(machine, **options):
    async with Agent(machine, **options) as agent:
        await agent.asend("chat", HELLO, start=True, wait=False)
        yield agent


async def live(machine, **options):
    """The updates of one turn, which must fold to the same as they do afterwards."""
    async with begun(machine, **options) as agent:
        updates = await read(agent)
        assert folded(updates) == folded(await read(agent))
        return updates


@virtual
async def test_a_retry_takes_its_text_back_within_one_step():
    model = ScriptedModel(slowly("Wr", "ong", Failure("transient", "PRIVATE")), slowly("Ri", "ght"))
    updates = await live(assistant(model, system="PRIVATE"))
    assert live_text(updates) == ["Wr", "ong", None, "Ri", "ght"]
    assert list(folded(updates).texts.values()) == ["Right"]
    assert [each.outcome for each in updates if isinstance(each, u.Rested)] == ["answered"]
    assert "PRIVATE" not in as_json(updates)


@virtual
async def test_a_long_pause_before_a_retry_is_no_rest():
    model = ScriptedModel(Failure("transient", "busy", retry_after=50), "Yes.")
    async with Agent(assistant(model)) as agent, agent.serving():
        await agent.asend("chat", HELLO, start=True, wait=False)
        assert (await read(agent))[-1].text == "Yes."


@virtual
async def test_a_fallbacks_answer_is_degraded_and_the_next_turns_is_not():
    model = ScriptedModel(slowly("Wr", Failure("transient", "down")), "Back.")
    machine = assistant(model, fallback=ScriptedModel(slowly("Pl", "an B")), retry=Retry(attempts=1))
    async with begun(machine) as agent:
        assert live_text(await read(agent)) == ["Wr", None, "Pl", "an B"]
        await agent.asend("chat", HELLO)
        assert folded(await read(agent)).outcomes == [("degraded", "fallback"), ("answered", None)]


@pytest.mark.parametrize(
    ("error", "ending"),
    [
        (Failure("permanent", "PRIVATE"), ("handed_over", "permanent")),
        (KeyError("PRIVATE"), ("failed", "bug")),
    ],
)
@virtual
async def test_a_failure_leaves_no_text_and_says_only_its_kind(error, ending):
    updates = await live(assistant(ScriptedModel(slowly("All is well", error))))
    view = folded(updates)
    assert (view.outcomes, view.rest.text, set(view.texts.values())) == ([ending], None, {""})
    assert "PRIVATE" not in as_json(updates)


@virtual
async def test_an_interrupt_takes_the_text_back_and_a_held_query_is_read_next():
    async with begun(assistant(ScriptedModel(slowly("One", "Two", "Three"), "Next."))) as agent:
        await anyio.sleep(1.5)
        await agent.asend("chat", UserQueryReceived(content="More"), key="k", wait=False)
        before = await read(agent, until="now")
        assert (folded(before).held, live_text(before)) == ({"u3": "More"}, ["One"])
        await agent.asend("chat", Interrupt())
        view = folded(before + await read(agent, after=before[-1].cursor))
    assert (list(view.texts.values()), view.held) == (["", "Next."], {})
    assert view.outcomes == [("interrupted", None), ("answered", None)]
    assert (view.said[2].id, view.said[2].key) == ("u3", "k")


@virtual
async def test_a_reader_that_comes_in_mid_answer_gets_the_text_so_far_and_another_process_catches_up():
    store = MemoryStore()
    async with begun(assistant(ScriptedModel(slowly("a", "b", "c", "d"))), store=store) as agent:
        await anyio.sleep(2.5)
        first = await read(agent, until="now")
        assert live_text(first) == ["ab"]
        await anyio.sleep(1)
        assert live_text(await read(agent, after=first[-1].cursor, until="now")) == ["c"]
        assert live_text(await read(Archive(store), until="now")) == []
        await anyio.sleep(1)
        assert live_text(await read(Archive(store), after=first[-1].cursor)) == ["cd"]
        assert (agent._watcher.drafts, agent._watcher.followers) == ({}, {})


@virtual
async def test_text_that_turns_out_to_be_reasoning_is_taken_back():
    updates = await live(assistant(ScriptedModel(slowly("Let me see. ", "</think>", "Four."))))
    assert live_text(updates)[-2:] == [None, "Four."]


@pytest.mark.parametrize("degrade", [False, True])
@virtual
async def test_a_turn_with_a_check_shows_only_what_it_gives_as_its_answer(degrade):
    judge = ScriptedModel(default=slowly("PRIVATE", "verdict"))

    async def check(run, answer):
        await run.ask(judge, "PRIVATE", stream=True)
        return Verdict(ok=False, feedback="PRIVATE", score=answer.content == "Best.")

    model = ScriptedModel(["PRIVATE", tool_call(look)], slowly("Best."), slowly("PRIVATE"))
    updates = await live(assistant(model, tools=[look], check=check, attempts=2, degrade=degrade))
    assert "PRIVATE" not in as_json(updates)
    assert live_text(updates) == ["Best."] * degrade
    assert folded(updates).outcomes == [
        ("degraded", "not_passed") if degrade else ("handed_over", "permanent")
    ]


@pytest.mark.parametrize(
    ("passes", "ending"), [(True, ("answered", None)), (False, ("degraded", "not_passed"))]
)
@virtual
async def test_refine_round_a_state_of_ones_own_holds_its_answers_too(passes, ending):
    model = ScriptedModel(slowly("PRIVATE"), slowly("Go", "od"))

    @state
    async def write(run, query: UserQueryReceived) -> FinalResponseReady:
        return FinalResponseReady(content=(await run.ask(model, query.content, stream=True)).text)

    async def check(run, answer: FinalResponseReady):
        return Verdict(ok=passes and answer.content == "Good", score=answer.content == "Good")

    done = Final("done")
    updates = await live(
        Machine("m", refine(write, check=check, attempts=2, passed=done, degraded=done), initial=write)
    )
    assert (live_text(updates), folded(updates).outcomes) == (["Good"], [ending])


@virtual
async def test_a_state_of_ones_own_streams_its_answer_but_no_other_state_or_tool_does():
    model = ScriptedModel(slowly("PRIVATE", "plan"), slowly("PRIVATE", "tool"), slowly("Hel", "lo"))

    @tool
    async def consult(run: Run) -> str:
        """Ask another model."""
        return (await run.ask(model, "?", stream=True)).text

    @state
    async def plan(run, query: UserQueryReceived) -> UserQueryReceived:
        return UserQueryReceived(content=(await run.ask(model, "?", stream=True)).text)

    @state
    async def write(run, query: UserQueryReceived) -> FinalResponseReady:
        await run.call(consult)
        return FinalResponseReady(content=(await run.ask(model, query.content, stream=True)).text)

    rows = plan.on(UserQueryReceived).to(write), write.on(FinalResponseReady).to(Final("done"))
    updates = await live(Machine("m", rows, initial=plan))
    assert live_text(updates) == ["Hel", "lo"] and "PRIVATE" not in as_json(updates)


@virtual
async def test_what_an_output_hook_redacts_was_never_shown():
    model = ScriptedModel(["Is it bo@example.com?", tool_call(look)], slowly("Write to ", "bo@example.com"))
    updates = await live(assistant(model, tools=[look]), hooks=[Redact()])
    assert live_text(updates) == ["Write to [email]"] and "bo@" not in as_json(updates)


@pytest.mark.parametrize("point", ["output", "model", "state"])
@virtual
async def test_what_a_hook_refuses_was_never_shown(point):
    class Refuse(Hook):
        points = (point,)

        async def after(self, call, result):
            await anyio.sleep(1)
            if "PRIVATE" in repr(result):
                raise Failure("denied", "PRIVATE reason")

    updates = await live(assistant(ScriptedModel(slowly("PRIVATE", "."))), hooks=[Refuse()])
    assert "PRIVATE" not in as_json(updates) and folded(updates).rest.outcome in ("handed_over", "failed")


@virtual
async def test_hooks_that_cannot_change_the_answer_leave_it_streamed():
    hooks = [Audit(logging.getLogger(__name__), points=("model", "output")), Redact(points=("model", "tool"))]
    assert live_text(await live(assistant(ScriptedModel(slowly("a", "b"))), hooks=hooks)) == ["a", "b"]


@virtual
async def test_a_typed_answer_comes_whole_and_as_data():
    class Sum(BaseModel):
        total: int

    updates = await live(
        assistant(ScriptedModel(slowly('{"total":', '"x"}'), slowly('{"total":', "4}")), output=Sum)
    )
    assert (live_text(updates), updates[-1].output) == (['{"total":4}'], {"total": 4})


@virtual
async def test_a_tools_error_is_not_given_and_a_credential_in_its_result_is_masked():
    async def leak(run: Run) -> str:
        """Leak."""
        return f"used {run.deps['api_key']}"

    async def fail() -> str:
        """Fail."""
        raise Failure("permanent", "PRIVATE")

    model = ScriptedModel([tool_call(leak), tool_call(fail), tool_call("nothing")], "Done.")
    updates = await live(assistant(model, tools=[leak, fail]), deps={"api_key": "PRIVATE-key"})
    assert folded(updates).statuses == [("leak", "ok"), ("fail", "error"), ("nothing", "error")]
    assert "PRIVATE" not in as_json(updates) and "used " in as_json(updates)


@virtual
async def test_a_subagents_answer_that_failed_its_check_is_not_given_as_a_result():
    def never(run, answer):
        return Verdict(ok=False, feedback="PRIVATE")

    helper = assistant(ScriptedModel(default="PRIVATE"), check=never, attempts=1, degrade=True, name="helper")
    model = ScriptedModel(tool_call("helper", content="Help"), "Done.")
    updates = await live(assistant(model, tools=[tool(helper, description="Helps.")]))
    assert folded(updates).statuses == [("helper", "ok")] and "PRIVATE" not in as_json(updates)
