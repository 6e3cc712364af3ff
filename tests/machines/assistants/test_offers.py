"""A turn whose tools are a function of the run."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import pytest

from stateward import diagrams
from stateward.engine import (
    Agent,
    Approve,
    Machine,
    Run,
    Tool,
    ToolCallRequested,
    ToolCallSucceeded,
    at_most_once,
    only_after,
    tool,
)
from stateward.engine.testing import Scenario, ScriptedModel, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import Turn, transcript
from tests.machines.assistants.messages import results
from tests.machines.assistants.phased import SignedIn, Store, chats, crashes, offered, query

LOOKUP, REFUND = tool_call("lookup", order="7"), tool_call("refund", order="7", amount=250)


@pytest.mark.parametrize("is_async", [False, True])
def test_only_what_is_on_offer_is_shown_or_run(start, shop, is_async):
    def tools(run):
        return shop.tools if run.log.count(ToolCallSucceeded) else [shop.lookup]

    async def fetched(run: Run) -> list[Tool]:
        return tools(run)

    small = tool_call("refund", order="7", amount=5)
    model = ScriptedModel([small, LOOKUP], small, "Done.")
    start(model, tools=fetched if is_async else tools)
    assert list(map(offered, model.requests)) == [["lookup"], ["lookup", "refund"], ["lookup", "refund"]]
    assert shop.done == [("lookup", "7"), ("refund", "7", 5)]
    assert "no tool called 'refund'. The tools are: lookup." in results(model.requests[1])[0]


@pytest.mark.parametrize("before", [True, False])
def test_a_tool_must_be_on_offer_both_when_the_model_is_asked_and_when_it_is_called(start, shop, before):
    model = ScriptedModel(LOOKUP, "Done.")
    start(model, tools=lambda run: shop.tools if bool(model.requests) != before else [])
    assert shop.done == [] and "no tool called 'lookup'" in results(model.requests[1])[0]


def test_a_call_that_is_no_longer_on_offer_when_it_is_approved_is_not_made(start, shop):
    model, tools = ScriptedModel(REFUND, "Sorry."), list(shop.tools)
    agent, outcome = start(model, tools=lambda run: tools)
    tools.remove(shop.refund)
    assert agent.send("chat", Approve(call=outcome.pending[0].id)).state == "answered"
    assert shop.done == [] and "approved, but not made: there is no tool" in results(model.requests[1])[0]


@pytest.mark.parametrize(("amount", "done"), [(120, [("refund", "7", 120)]), ("lots", [])])
def test_edited_arguments_are_checked_before_the_call(start, shop, amount, done):
    agent, outcome = start(ScriptedModel(REFUND, "Well."), tools=lambda run: shop.tools)
    edited = Approve(call=outcome.pending[0].id, arguments={"order": "7", "amount": amount})
    assert (agent.send("chat", edited).state, shop.done) == ("answered", done)


def test_a_model_that_keeps_calling_what_is_not_on_offer_is_stopped(start, shop):
    _, outcome = start(ScriptedModel(default=REFUND), tools=lambda run: [shop.lookup])
    assert (outcome.event.code, outcome.pending, shop.done) == ("bad_arguments", [], [])


def test_rules_hold_the_tools_that_the_function_gives(start, shop):
    rules = [only_after(shop.refund, shop.lookup), at_most_once(shop.refund)]
    model = ScriptedModel(REFUND, LOOKUP, REFUND, REFUND, "Done.")
    agent, outcome = start(model, tools=lambda run: shop.tools, require=rules)
    assert agent.machine.check(strict=True)
    assert agent.send("chat", Approve(call=outcome.pending[0].id)).state == "answered"
    assert shop.done == [("lookup", "7"), ("refund", "7", 250)]


class OneShot:
    """A tool that is on offer until it has been called."""

    def __init__(self, approval, names):
        self.done = []

        @tool(approval=approval)
        async def sign_in(name: str, remember: bool = True) -> SignedIn:
            self.done.append(name)
            return SignedIn(customer=name)

        calls = [tool_call(sign_in, name=name) for name in names]
        model = ScriptedModel(default=lambda request: "Hello." if results(request) else calls)
        anonymous = Turn(model, tools=lambda run: [] if run.log.count(ToolCallRequested) else [sign_in])
        member = Turn(model, name="member")
        self.machine = Machine(
            "m", chats(anonymous, member), anonymous.on(SignedIn).to(member), initial=anonymous
        )


@pytest.mark.parametrize(("approval", "names"), [(False, ["ana"]), (True, ["ana"]), (False, ["ana", "bo"])])
@pytest.mark.slow
def test_after_a_crash_a_call_that_ended_its_own_offer_is_neither_repeated_nor_denied(approval, names):
    deps = functools.partial(OneShot, approval, names)
    scenario = Scenario(
        lambda fakes: fakes.machine, query(), deps=deps, answers=[lambda run: Approve(call=run.id)]
    )
    ends = set()
    for trial in crashes(scenario):
        told = [message.content for message in transcript(trial.outcome) if message.role == "tool"]
        assert len(set(trial.deps.done)) == len(trial.deps.done), trial.script
        for name, content in zip(names, told, strict=True):
            in_doubt = "may or may not" in content
            assert in_doubt or (name in content) == (name in trial.deps.done), trial.script
        if trial.outcome.log.count(ToolCallSucceeded) == len(names):
            assert trial.outcome.log.all(SignedIn) == [SignedIn(customer="ana")], trial.script
        ends.add(trial.outcome.path[-2])
    assert ends == {"member.answered", "handed_over"}


def test_one_tool_with_no_brackets_is_still_an_error():
    def lookup(order: str) -> str: ...
    def now() -> str: ...
    def whoami(run: Run) -> str: ...
    def orders(run: "Run[Any]") -> list[str]: ...
    def find(run: Run, name: str): ...
    def search(words: str) -> list: ...

    for function in (lookup, now, whoami, orders, find, search, tool(whoami), Store().subscribe):
        with pytest.raises(TypeError, match=rf"Write tools=\[{function.__name__}\]"):
            assistant("ollama:any", tools=function)


def test_a_function_of_the_run_is_known_however_it_is_annotated():
    def one(run: Run[int]) -> Sequence[Callable[..., Any]]: ...
    def two(run: "Run") -> "list[Tool[..., Any]]": ...
    def three(run: Run, plan="gold") -> list: ...
    async def four(run: Any) -> list[Any]: ...

    for function in (one, two, three, four, functools.partial(three, plan="free")):
        assert assistant("ollama:any", tools=function).check(strict=True)


@pytest.mark.parametrize("given", [None, "lookup", ["lookup"], Store().subscribe])
def test_a_function_that_gives_no_list_of_tools_is_a_bug_that_says_so(start, given):
    _, outcome = start(ScriptedModel("Hello."), tools=lambda run: given)
    assert outcome.state == "failed" and "must return a list of tools" in outcome.event.message


def test_check_the_diagram_and_diff_say_what_they_can(shop):
    def machine(tool):
        def by_plan(run):
            return [tool]

        return assistant("ollama:any", tools=by_plan)

    before, after = machine(shop.refund), machine(tool(shop.refund.function))
    [note] = before.check(strict=True).notes
    assert (note.rule, "'by_plan'" in note.message) == ("unknown tools", True)
    assert "by_plan(run)" in before.to_dot()
    assert not diagrams.diff(before.to_graph(), machine(shop.refund).to_graph())
    assert "approval" in str(diagrams.diff(before.to_graph(), after.to_graph()))


def test_a_tool_that_the_function_gives_can_change_the_phase_with_no_dead_row():
    store, model = Store(), ScriptedModel(tool_call("sign_in", name="ana"), "Hello.")
    anonymous, member = Turn(model, tools=lambda run: [store.sign_in]), Turn(model, name="member")
    machine = Machine("m", chats(anonymous, member), anonymous.on(SignedIn).to(member), initial=anonymous)
    assert machine.check(strict=True)
    assert Agent(machine).run(query()).state == "member.answered"
