"""A call of `Run` that is never awaited does nothing, so the work that made it must not pass for done."""

import anyio
import pytest

from stateward.engine import Agent, Failed, Hook, Machine, Run, state
from stateward.engine.testing import ScriptedModel
from tests.support.kit import Note, Ok, done, single


def length(text: str) -> int:
    return len(text)


MODEL = ScriptedModel(default="Yes.")
CALLS = {
    "run.send": lambda run: run.send(run.id, Note()),
    "run.call": lambda run: run.call(length, "abc"),
    "run.ask": lambda run: run.ask(MODEL, "Well?"),
    "run.choose": lambda run: run.choose(MODEL, "Well?"),
    "run.memory.write": lambda run: run.memory.write("notes", "key", 1),
}


def failure(machine, **options):
    outcome = Agent(machine, **options).run()
    assert (outcome.status, type(outcome.event), outcome.event.kind) == ("failed", Failed, "bug")
    return outcome.event


@pytest.mark.parametrize("name", CALLS)
def test_in_an_activity(name):
    async def work(run, event) -> Ok:
        CALLS[name](run)
        await run.call(length, "later")
        return Ok()

    assert f"{name} was never awaited" in failure(single(work)).message


def test_in_a_plain_function_whose_message_names_the_way_that_works():
    def forgets(run, event) -> Ok:
        run.send(run.id, Note())
        return Ok()

    def works(run, event) -> Ok:
        anyio.from_thread.run(run.send, run.id, Note())
        return Ok()

    assert "anyio.from_thread.run(run.send, ...)" in failure(single(forgets)).message
    outcome = Agent(single(works, lambda work: work.on(Note).stay())).run()
    assert (outcome.status, outcome.log.count(Note)) == ("done", 1)


def test_in_a_tool():
    async def notify(run: Run) -> None:
        CALLS["run.send"](run)

    async def work(run, event) -> Ok:
        await run.call(notify)
        return Ok()

    assert failure(single(work)).name == "notify"


def test_in_a_state_hook():
    @state
    async def work(run, event) -> Ok:
        return Ok()

    @work.on_enter
    def announce(run, event):
        run.send(run.id, Note())

    assert failure(Machine("m", work.on(Ok).to(done), initial=work)).source == "hook"


def test_in_a_call_hook():
    async def work(run, event) -> Ok:
        await run.call(length, "abc")
        return Ok()

    class Forgetful(Hook):
        points = ("tool",)

        async def wrap(self, call, proceed):
            CALLS["run.send"](call.run)
            return await proceed()

    assert "never awaited" in failure(single(work), hooks=[Forgetful()]).message


def test_calls_that_are_awaited_later_or_in_other_tasks_are_not_taken_for_forgotten():
    async def work(run, event) -> Ok:
        first, second = run.call(length, "a"), run.call(len, "ab")
        async with anyio.create_task_group() as group:
            group.start_soon(run.call, length, "abc")
        return Ok(n=await second + await first)

    assert Agent(single(work)).run().event == Ok(n=3)
