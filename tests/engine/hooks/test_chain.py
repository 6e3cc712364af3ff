import time
from dataclasses import dataclass

import anyio
import pytest

from stateward.engine import (
    Agent,
    Each,
    Failed,
    Failure,
    FinalResponseReady,
    Hook,
    HookActed,
    Joined,
    Machine,
    Message,
    Reply,
    State,
    hook,
    state,
    tool,
)
from stateward.engine.hooks.hook import POINTS
from stateward.engine.testing import ScriptedModel, VirtualClock
from tests.support.calls import agent_for, doings, failure_of, result_of
from tests.support.kit import Answer, Go, Ok, done, raising, single


async def echo(value):
    return value


async def broken():
    raise ConnectionError("no route")


def echoing(value=1):
    return lambda run: run.call(echo, value)


class Noting(Hook):
    def __init__(self, id, notes, points=("tool",)):
        self.id, self.notes, self.points = id, notes, points

    def before(self, call):
        self.notes.append(f"{self.id} before")

    async def wrap(self, call, proceed):
        self.notes.append(f"{self.id} in")
        try:
            return await proceed()
        finally:
            self.notes.append(f"{self.id} out")

    async def after(self, call, result):
        self.notes.append(f"{self.id} after")

    def error(self, call, failure):
        self.notes.append(f"{self.id} error")


@pytest.mark.parametrize("fails", [False, True])
def test_hooks_nest_from_the_agent_to_the_state_to_the_tool(fails):
    notes = []
    of_agent, of_state, of_tool, last = (Noting(name, notes) for name in "ASTL")
    last.innermost = True
    called = tool(broken if fails else echo, hooks=[of_tool])
    agent = agent_for(
        lambda run: run.call(called, *[1][fails:]), last, of_agent, state_hooks=[of_state, of_agent]
    )
    outcome = agent.run(Go())
    end = "error" if fails else "after"
    going_in = [f"{name} {part}" for name in "ASTL" for part in ("before", "in")]
    assert notes == going_in + [f"{name} {part}" for name in "LTSA" for part in ("out", end)]
    assert agent.chain("tool", state="work", tool=called) == [of_agent, of_state, of_tool, last]
    assert agent.chain("tool") == [of_agent, last] and agent.chain("model") == []
    assert doings(outcome) == []


@pytest.mark.anyio
async def test_every_point_is_reached_with_its_name_input_and_result():
    seen = {}

    @hook("after", *POINTS)
    def look(call, result):
        seen.setdefault(call.point, []).append((call.name, type(call.input).__name__, type(result).__name__))

    async def work(run, event):
        await run.ask(ScriptedModel("hi"), "hello")
        await run.call(echo, 1)
        await run.memory.write("notes", "a", 1)
        await run.memory.read("notes", "a")
        return Ok()

    each = Each("each", single(work))
    await Agent(Machine("top", each.on(Joined).to(done), initial=each), hooks=[look]).arun(Go())
    assert seen == {
        "run": [("single", "Go", "str"), ("top", "Go", "str")],
        "state": [("work", "Go", "Ok"), ("each", "Go", "Joined")],
        "model": [("scripted:model", "Request", "Reply")],
        "tool": [("echo", "dict", "int")],
        "memory.write": [("notes", "Memo", "NoneType")],
        "memory.read": [("notes", "dict", "list")],
        "handoff": [("single", "Go", "Child")],
        "output": [("each", "Joined", "Joined")],
    }


@pytest.mark.parametrize("point", [point for point in POINTS if point != "handoff"])
def test_a_denial_at_any_point_fails_the_run_and_names_the_hook(point):
    @hook("before", point)
    def gate(call):
        raise Failure("denied", "not today")

    async def body(run):
        await run.ask(ScriptedModel("hi"), "hello")
        await run.call(echo, 1)
        await run.memory.write("notes", "a", await run.memory.read("notes", "a"))

    failure, outcome = failure_of(body, gate)
    assert (failure.kind, failure.source, failure.name, failure.message) == (
        "denied",
        "hook",
        "gate",
        "not today",
    )
    assert outcome.status == "failed" and doings(outcome) == [("gate", "denied")]


def test_a_hook_on_an_each_can_change_or_deny_a_child_and_hears_of_its_failure():
    class Gate(Hook):
        points = ("handoff",)

        def before(self, call):
            if call.input.n == 1:
                raise Failure("denied", "not that one")
            return Go(n=call.input.n * 10)

        def error(self, call, failure):
            told.append(failure.message)

    async def work(run, event):
        return Ok(n=100 // (event.n - 30))

    told = []
    each = Each("each", single(work), over=lambda log, event: [Go(n=n) for n in (1, 2, 3)], hooks=[Gate()])
    outcome = Agent(Machine("top", each.on(Joined).to(done), initial=each)).run(Go())
    assert outcome.event.results(Ok) == [Ok(n=-10)] and outcome.event.result(0, Failed).kind == "denied"
    assert len(outcome.children) == 2 and len(told) == 1 and told[0].endswith("by zero")


def test_changes_are_journalled_with_the_hook_the_call_and_the_time():
    @hook("before", "tool", id="double")
    async def slow(call):
        await anyio.sleep(0.02)
        return {"value": call.input["value"] * 2}

    started = time.perf_counter()
    result, outcome = result_of(echoing(2), slow, hook("after", "tool", id="plus")(lambda call, n: n + 1))
    elapsed = time.perf_counter() - started
    first, second = outcome.log.all(HookActed)
    intent = next(record.data for record in outcome.records if record.type == "ToolCallRequested")
    assert result == 5 and intent["arguments"] == {"value": 4}
    assert (first.hook, first.point, first.name, first.message) == ("double", "tool", "echo", "the input")
    assert (second.hook, second.message) == ("plus", "the result")
    assert first.call == intent["call"] and first.seconds >= 0.02
    assert first.seconds + second.seconds < elapsed  # neither is charged with the other's time


@pytest.mark.parametrize("observer", [False, True])
@pytest.mark.parametrize("part", ["before", "after", "wrap"])
def test_a_change_made_in_place_is_recorded_or_if_an_observers_lost(part, observer):
    async def wrap(call, proceed):
        (result := await proceed())["items"].append(2)
        return result

    meddle = {
        "before": lambda call: call.input["value"]["items"].append(2),
        "after": lambda call, result: result["items"].append(2),
        "wrap": wrap,
    }[part]
    given = {"items": [1]}
    result, outcome = result_of(echoing(given), hook(part, "tool", id="sly", observer=observer)(meddle))
    assert result == {"items": [1] if observer else [1, 2]} and given == {"items": [1]}
    assert doings(outcome) == ([] if observer else [("sly", "changed")])


@pytest.mark.parametrize("part", ["before", "after", "wrap"])
def test_a_failing_guard_stops_the_call_and_a_failing_observer_does_not(part):
    async def faulty(*arguments):
        raise KeyError("oops")

    failure, outcome = failure_of(echoing(), hook(part, "tool")(faulty))
    assert (failure.kind, failure.source, failure.name) == ("bug", "hook", "faulty")
    assert doings(outcome) == [("faulty", "failed")]
    assert any(record.type == "ToolCallRequested" for record in outcome.records) == (part == "after")
    result, outcome = result_of(echoing(), hook(part, "tool", observer=True)(faulty))
    assert result == 1 and doings(outcome) == [("faulty", "failed")]


def test_an_observer_cannot_deny_repeat_skip_or_swallow():
    made = []

    async def effect():
        made.append(1)
        raise ConnectionError("no route")

    async def swallow(call, proceed):
        try:
            await proceed()
        except Exception:
            return "fine"

    async def twice(call, proceed):
        try:
            await proceed()
        finally:
            await proceed()

    async def deny(call, proceed):
        raise Failure("denied", "no")

    for wrap in (swallow, twice, deny, lambda call, proceed: anyio.sleep(0)):
        made.clear()
        failure, _ = failure_of(lambda run: run.call(effect), hook("wrap", "tool", observer=True)(wrap))
        assert (failure.message, failure.source, made) == ("no route", "tool", [1])


async def substitute(call, proceed):
    try:
        return await proceed()
    except ConnectionError:
        return Ok(n=7)


async def replace(call, proceed):
    try:
        return await proceed()
    except ConnectionError:
        raise Failure("permanent", "something else") from None


@pytest.mark.parametrize(
    ("part", "function", "status"),
    [
        ("wrap", substitute, "done"),
        ("wrap", replace, "failed"),
        ("error", lambda call, failure: Ok(n=7), "done"),
        ("error", lambda call, failure: 1 / 0, "failed"),
    ],
)
def test_no_hook_can_lose_an_error(part, function, status):
    machine = single(raising(ConnectionError("no route")))
    outcome = Agent(machine, hooks=[hook(part, "state", id="h")(function)]).run(Go())
    handled = [acted.message for acted in outcome.log.all(HookActed) if acted.action == "handled"]
    assert outcome.status == status and handled == ["transient: no route"]


def test_each_failure_of_calls_made_side_by_side_is_recorded():
    @hook("wrap", "model")
    async def hedge(call, proceed):
        replies = []

        async def one():
            try:
                replies.append(await proceed())
            except Failure:
                await anyio.sleep(0)

        async with anyio.create_task_group() as group:
            for _ in range(3):
                group.start_soon(one)
        return replies[0]

    model = ScriptedModel(Failure("transient", "a"), Failure("transient", "b"), "fine")
    reply, outcome = result_of(lambda run: run.ask(model, "?"), hedge)
    assert reply.text == "fine" and doings(outcome) == [("hedge", "handled")] * 2


def test_a_wrap_that_gives_up_waiting_leaves_a_record():
    @hook("wrap", "tool")
    async def impatient(call, proceed):
        with anyio.move_on_after(1):
            return await proceed()
        return "too slow"

    async def slow():
        await anyio.sleep(60)

    with VirtualClock():
        result, outcome = result_of(lambda run: run.call(slow), impatient)
    assert result == "too slow" and doings(outcome) == [("impatient", "handled"), ("impatient", "changed")]


def test_a_wrap_can_answer_without_the_call():
    cached = Reply(message=Message(role="assistant", content="cached"))

    @hook("wrap", "model")
    async def cache(call, proceed):
        return cached

    reply, outcome = result_of(lambda run: run.ask(ScriptedModel(), "?"), cache)
    assert reply == cached and doings(outcome) == [("cache", "changed")] and outcome.usage.calls == 0


@pytest.mark.parametrize("point", ["tool", "state", "run"])
def test_a_wrap_cannot_repeat_work_that_did_not_say_it_may_be(point):
    paid = []

    @hook("wrap", point)
    async def twice(call, proceed):
        await proceed()
        return await proceed()

    async def pay():
        paid.append(1)

    outcome = agent_for(lambda run: run.call(pay), twice).run(Go())
    assert paid == [1] and (point == "run" or outcome.status == "failed")
    assert point == "tool" or "may not repeat" in outcome.log.last(HookActed).message


@pytest.mark.parametrize(
    ("part", "point", "function", "words"),
    [
        ("before", "tool", lambda call: True, "must be of type dict, not bool"),
        ("before", "model", lambda call: "text", "must be of type Request, not str"),
        ("after", "model", lambda call, reply: "text", "must be of type Reply, not str"),
        ("after", "output", lambda call, event: "text", "must be of type Event, not str"),
        ("wrap", "model", lambda call, proceed: anyio.sleep(0), "must be of type Reply, not NoneType"),
        ("before", "run", lambda call: Go(n=1), "cannot choose the input of a run"),
        ("wrap", "run", lambda call, proceed: echo("done"), "cannot choose the result of a run"),
    ],
)
def test_a_wrong_return_value_is_blamed_on_the_hook(part, point, function, words):
    async def body(run):
        await run.call(echo, (await run.ask(ScriptedModel("hi"), "?")).text)

    failure, outcome = failure_of(body, hook(part, point, id="wrong")(function))
    assert (failure.kind, failure.source, failure.name) == ("bug", "hook", "wrong")
    assert words in failure.message and doings(outcome) == [("wrong", "failed")]


def test_hooks_around_a_run_can_call_and_remember():
    class Bookends(Hook):
        points = ("run",)

        async def before(self, call):
            await call.run.call(echo, 1)

        async def after(self, call, status):
            await call.run.memory.write(
                "runs", call.run.id, [status, await call.run.call(echo, call.run.state)]
            )

    agent = agent_for(echoing(1), Bookends())
    outcome = agent.run(Go(), id="a")
    assert [record.type for record in outcome.records].count("ToolCallRequested") == 3
    assert anyio.run(agent.memory.read, "runs", "a") == ["done", "done"] and outcome.event == Ok()


def test_the_output_of_a_run_that_goes_on_waiting_is_hooked():
    @state
    async def answer(run, event):
        return FinalResponseReady(content="hello")

    idle = State("idle")
    machine = Machine(
        "chat", answer.on(FinalResponseReady).to(idle), idle.on(Answer).to(done), initial=answer
    )
    shout = hook("after", "output")(lambda call, event: FinalResponseReady(content=event.content.upper()))
    assert Agent(machine, hooks=[shout]).run(Go()).event.content == "HELLO"


@pytest.mark.anyio
async def test_local_is_per_run_and_per_hook_and_attributes_are_shared():
    @dataclass
    class Counting(Hook):
        total: int = 0

        def after(self, call, result):
            self.total += 1
            call.local["n"] = call.local.get("n", 0) + 1
            return call.local["n"]

    async def body(run):
        return [await run.call(echo, 0) for _ in range(3)]

    first, second = Counting(), Counting()
    agent = agent_for(body, first, second)
    async with anyio.create_task_group() as group:
        for _ in range(5):
            group.start_soon(agent.arun, Go())
    assert agent.got == [[1, 2, 3]] * 5 and first.total == second.total == 15


def test_only_picks_calls_by_name_dependency_or_provider():
    seen = []
    picky = hook("before", "tool", "model", only=["a", "crm", "acme"])(lambda call: seen.append(call.name))
    tools = [tool(echo, name="a"), tool(echo, name="b", dependency="crm"), tool(echo, name="c")]

    async def body(run):
        for each in tools:
            await run.call(each, 1)
        for name in ("acme:big", "other:big"):
            await run.ask(ScriptedModel("hi", name=name), "?")

    agent = agent_for(body, picky)
    agent.run(Go())
    assert seen == ["a", "b", "acme:big"]
    assert [agent.chain("tool", tool=each) for each in tools] == [[picky], [picky], []]
