"""What a resumed run does, and does not do again."""

import asyncio
import signal
import sys
import uuid

import anyio
import pytest
from pydantic import BaseModel

from stateward.engine import Agent, Limits, Machine, Retry, State, recover, state
from tests.support.kit import Answer, Go, Ok, done, interrupt, kinds, single
from tests.support.processes import ForkedProgram

LEDGER = """
    import os
    from stateward.engine import *

    def append(line):
        with open("ledger", "a") as ledger:
            ledger.write(line + "\\n")
"""


def ledger(folder):
    return (folder / "ledger").read_text().split()


@pytest.mark.slow
def test_resuming_runs_no_earlier_code_again(tmp_path):
    """Field case: a step writes to a ledger, then asks for a number; each answer is from a new process."""
    program = ForkedProgram(
        tmp_path,
        LEDGER
        + """
    class Said(Event):
        text: str
    class Bad(Event): ...
    class Number(Event):
        n: int

    @state
    def book(run, event) -> Bad:
        append("entry")
        return Bad()

    @state
    def check(run, said: Said) -> Number | Bad:
        append("checked:" + said.text)
        return Number(n=said.text) if said.text.isdigit() else Bad()

    ask = State("ask")
    rows = [book.on(Bad).to(ask), ask.on(Said).to(check), check.on(Bad).to(ask), check.on(Number).to(Final("end"))]
    agent = Agent(Machine("m", rows, initial=book), store="s.db")
    agent.run(id="r")
    """,
    )
    said = [program(f"print(repr(agent.send('r', Said(text={text!r})).event))") for text in ("x", "-1", "7")]
    assert said == ["Bad()", "Bad()", "Number(n=7)"]
    assert ledger(tmp_path) == ["entry", "checked:x", "checked:-1", "checked:7"]


@pytest.mark.parametrize("repeatable", [False, True])
def test_a_tool_whose_process_dies_is_repeated_only_if_it_says_so(tmp_path, repeatable):
    """Field case: a side effect must not happen twice."""
    program = ForkedProgram(
        tmp_path,
        LEDGER
        + f"""
    @tool(repeatable={repeatable})
    def pay(run: Run, amount: int) -> None:
        append(run.key)
        if dies:
            os._exit(9)

    @state(repeatable=True)
    async def work(run, event):
        await run.call(pay, 5)
        return Started()

    person, end = State("person"), Final("end")
    rows = [work.on(Started).to(end), recover(work, retry=Retry(), escalate=person), person.on(Started).to(end)]
    agent = Agent(Machine("m", rows, initial=work), store="s.db")
    """,
    )
    program("dies = True; agent.run(id='r')", exits=9)
    said = program("dies = False; o = agent.run(id='r'); print(o.state, getattr(o.event, 'kind', ''))")
    keys = ledger(tmp_path)
    assert (said, keys) == (("end", keys[:1] * 2) if repeatable else ("person unknown", keys[:1]))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_stops_the_work_and_leaves_the_run_as_a_crash_would(tmp_path):
    program = ForkedProgram(
        tmp_path,
        LEDGER
        + """
    import anyio, signal
    signal.signal(signal.SIGINT, signal.default_int_handler)

    @state
    async def work(run, event):
        print("working", flush=True)
        try:
            await anyio.sleep_forever()
        finally:
            append("stopped")

    agent = Agent(Machine("m", work.on(Started).to(Final("end")), initial=work), store="s.db")
    """,
    )
    then = """
        try:
            agent.run(id="r")
        except KeyboardInterrupt:
            print(agent.get("r").status, agent.run(id="r").event.kind)
    """
    with program.start(then) as process:
        assert process.stdout.readline() == "working\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60) == ("running unknown\n", "")
    assert ledger(tmp_path) == ["stopped"]


class Crash:
    """Awaiting it hangs the first time, and `Crash.during(agent)` cancels the run there."""

    def __init__(self):
        self.reached = anyio.Event()

    async def __call__(self):
        if not self.reached.is_set():
            self.reached.set()
            await anyio.sleep_forever()

    async def during(self, machine, location):
        await interrupt(lambda: Agent(machine, store=location).arun(Go(), id="r"), self.reached)
        assert Agent(machine, store=location).get("r").status == "running"
        return await Agent(machine, store=location).arun(Go(), id="r")


class Receipt(BaseModel):
    item: str
    raw: bytes


@pytest.mark.anyio
async def test_finished_calls_are_served_from_the_journal_typed_in_any_order(location):
    crash, bought, got, order = Crash(), [], {}, ["a", "b", "a"]

    async def buy(item: str, tags: set[str]) -> Receipt:
        bought.append(item)
        return Receipt(item=item, raw=b"raw")

    async def work(run, event):
        async def one(item):
            got[item] = await run.call(buy, item, tags={"x", "y", "z"})

        async with anyio.create_task_group() as group:
            for item in order:
                group.start_soon(one, item)
        order.sort(reverse=True)
        await crash()
        return Ok()

    outcome = await crash.during(single(work, repeatable=True), location)
    assert (outcome.status, sorted(bought)) == ("done", ["a", "a", "b"])
    assert got == {item: Receipt(item=item, raw=b"raw") for item in "ab"}
    assert ("note", "Resumed") in kinds(outcome)


@pytest.mark.anyio
async def test_an_activity_that_does_not_say_it_is_repeatable_becomes_unknown(location):
    crash, tries = Crash(), []

    async def work(run, event):
        tries.append(run.key)
        await crash()

    outcome = await crash.during(single(work), location)
    assert (outcome.status, outcome.event.kind, [outcome.event.key]) == ("failed", "unknown", tries)


@pytest.mark.anyio
async def test_a_call_whose_arguments_differ_on_replay_is_not_taken_for_a_new_one(location):
    crash, charged = Crash(), []

    async def charge(reference: str) -> None:
        charged.append(reference)

    async def work(run, event):
        await run.call(charge, str(uuid.uuid4()))
        await crash()

    outcome = await crash.during(single(work, repeatable=True), location)
    assert (outcome.event.kind, len(charged)) == ("unknown", 1)
    assert "with other arguments" in outcome.event.message


@pytest.mark.anyio
async def test_state_hooks_run_again_after_a_crash_but_not_after_a_clean_stop(location):
    crash, pages, ask = Crash(), [], State("ask")

    @ask.on_enter
    async def page(run, event):
        pages.append(run.key)
        await crash()

    machine = Machine("m", ask.on(Answer).to(done), initial=ask)
    assert (await crash.during(machine, location)).status == "waiting"
    await Agent(machine, store=location).arun(Go(), id="r")
    assert pages == pages[:1] * 2


@pytest.mark.anyio
async def test_a_cancelled_sender_jams_nothing(location):
    """Field case: a transition is cancelled while a hook sleeps."""
    crash, first, second, alive = Crash(), State("first"), State("second"), anyio.Event()

    @second.on_enter
    async def slow(run, event):
        await crash()

    agent = Agent(
        Machine("m", first.on(Go).to(second), second.on(Answer).to(done), initial=first), store=location
    )
    async with anyio.create_task_group() as group:
        bystander = anyio.Event()

        async def unrelated():
            await bystander.wait()
            alive.set()

        group.start_soon(unrelated)
        await interrupt(lambda: agent.asend("r", Go(), start=True), crash.reached)
        assert agent.get("r").state == "second"
        assert (await agent.asend("r", Answer())).status == "done"
        bystander.set()
    assert alive.is_set()


def test_native_asyncio_cancellation_is_a_crash_too(location):
    async def main():
        crash = Crash()
        agent = Agent(single(lambda run, event: crash()), store=location)
        task = asyncio.create_task(agent.arun(id="r"))
        await crash.reached.wait()
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), (await agent.arun(id="r")).event.kind

    assert asyncio.run(main()) == (True, "unknown")


@pytest.mark.anyio
async def test_an_activity_that_keeps_killing_its_process_is_given_up():
    reached = [None]

    async def poison(run, event):
        reached[0].set()
        await anyio.sleep_forever()

    agent = Agent(single(poison, repeatable=True), limits=Limits(resumes=2))
    for _ in range(3):
        reached[0] = anyio.Event()
        await interrupt(lambda: agent.arun(id="r"), reached[0])
    assert (await agent.arun(id="r")).event.kind == "exhausted"


@pytest.mark.anyio
async def test_a_hook_that_fails_after_a_crash_does_not_get_the_activity_retried(location):
    crash, tries = Crash(), []

    @state
    async def work(run, event):
        tries.append(1)
        await crash()

    @work.on_enter
    async def announce(run, event):
        if tries:
            raise ConnectionRefusedError

    machine = Machine("m", work.on(Ok).to(done), recover(work, retry=Retry(wait=0)), initial=work)
    outcome = await crash.during(machine, location)
    assert (kinds(outcome)[1:], outcome.event.kind, tries) == (
        [("late", "Failed"), ("end", "Failed")],
        "unknown",
        [1],
    )
