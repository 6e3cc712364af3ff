"""What makes two calls the same call, and what the journal says was sent."""

import pytest

from stateward.engine import (
    Agent,
    LLMRequestSent,
    Machine,
    Run,
    Schema,
    State,
    ToolCallRequested,
    ToolCallSucceeded,
    hook,
    state,
)
from stateward.engine.testing import ScriptedModel
from tests.support.calls import agent_for, result_of
from tests.support.kit import Go, Ok


def described(text):
    return Schema(name="look", description=text, json_schema={"type": "object"})


def key_of_first(kind, body):
    return agent_for(body).run(id="r").log.all(kind)[0].call


def key_of_ask(prompt="Hello", **options):
    return key_of_first(LLMRequestSent, lambda run: run.ask(ScriptedModel("Hi."), prompt, **options))


def test_equal_requests_have_one_key_and_any_difference_makes_another():
    assert key_of_ask(tools=[described("a")]) == key_of_ask(tools=[described("a")])
    keys = [
        key_of_ask(),
        key_of_ask("Goodbye"),
        key_of_ask(system="Be brief."),
        key_of_ask(temperature=0),
        key_of_ask(temperature=1),
        *(key_of_ask(tools=[described(str(n))]) for n in range(20)),
    ]
    assert len(set(keys)) == len(keys)


def test_the_order_of_a_dicts_keys_makes_no_other_call_and_that_of_a_list_does():
    async def save(value: list):
        return None

    def key(value):
        return key_of_first(ToolCallSucceeded, lambda run: run.call(save, value))

    assert key([{"a": 1, "b": {"c": 2, "d": 3}}]) == key([{"b": {"d": 3, "c": 2}, "a": 1}])
    assert key([1, 2]) != key([2, 1])


def test_the_key_of_a_runs_work_and_of_a_call_never_change():
    """Services remember these, so work in flight across an upgrade must keep them."""

    async def charge(run: Run, amount: int, note: str) -> str:
        return run.key

    async def body(run):
        return run.key, await run.call(charge, 5, "é")

    (agent := agent_for(body)).run(id="r")
    assert agent.got == [("7218b19c-556d-437c-9e29-a6af3394a912", "61af88fa-108b-430b-98e6-80aa43d55dfa")]


def test_a_setting_that_a_hook_changes_in_place_is_journalled_as_sent():
    model, tools = ScriptedModel(default="Hi."), [described("a")]

    @hook("before", "model")
    def cool(call):
        call.input.settings["temperature"] = 0

    _, outcome = result_of(lambda run: run.ask(model, "Hello", tools=tools), cool)
    assert list(outcome.prompts.values()) == model.requests
    assert model.requests[0].settings == {"temperature": 0}


@pytest.mark.parametrize("depth", [140, 148, 190])
def test_a_deeply_nested_result_is_read_back(tmp_path, depth):
    value = []
    for _ in range(depth):
        value = [value]

    async def dig():
        return value

    agent = agent_for(lambda run: run.call(dig), store=tmp_path / "runs.db")
    assert agent.get(agent.run().id).log.last(ToolCallSucceeded).result == value


def test_a_schema_that_is_changed_in_place_is_journalled_as_sent():
    model, pick = ScriptedModel(default="Hi."), Schema(name="pick", json_schema={"enum": ["a"]})

    async def body(run):
        await run.ask(model, "Hello", tools=[pick])
        pick.json_schema["enum"].append("b")
        await run.ask(model, "Hello", tools=[pick])

    sent = result_of(body)[1].prompts.values()
    assert [request.tools[0].json_schema["enum"] for request in sent] == [["a"], ["a", "b"]]


def test_work_that_was_left_behind_keeps_its_key_when_the_state_has_new_work():
    runs, idle = [], State("idle")

    @state
    async def work(run, event):
        runs.append((run, run.key))
        return Ok()

    agent = Agent(Machine("m", work.on(Ok).to(idle), idle.on(Go).to(work, again=True), initial=work))
    agent.send(agent.run(Go()).id, Go())
    (first, key), (_, next_key) = runs
    assert first.key == key != next_key


def test_a_name_that_is_no_text_is_escaped_in_the_journal():
    async def save(value: dict):
        return None

    _, outcome = result_of(lambda run: run.call(save, {"\ud800": 1}))
    assert outcome.log.last(ToolCallRequested).arguments == {"value": {"\\ud800": 1}}
