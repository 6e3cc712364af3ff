"""A query that comes while calls wait for approval: it withdraws them, or the approver is shown it."""

import contextlib
import json

import anyio
import pytest

from stateward.engine import (
    Agent,
    Approve,
    Approver,
    Archive,
    Each,
    EventRefused,
    Failure,
    Final,
    Joined,
    Machine,
    State,
    UserQueryReceived,
    tool,
)
from stateward.engine.testing import Scenario, ScriptedModel, replay, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import Turn, transcript
from tests.machines.assistants.conftest import Shop
from tests.machines.assistants.messages import results
from tests.machines.assistants.phased import closed, crashes, failed, query, said
from tests.support import handed_over
from tests.support.kit import Go, eventually
from tests.support.processes import Program

REFUND, WAIT = tool_call("refund", order="7", amount=250), query("No, wait!")
WITHDRAWN = "The call was cancelled before anyone approved it, so it was not made."


def test_a_new_message_withdraws_the_calls_and_is_read_at_once(start, shop, location):
    model = ScriptedModel([tool_call("lookup", order="7"), REFUND, REFUND], "Nothing is refunded.")
    agent, waiting = start(model, withdraw_on_query=True, store=location)
    assert agent.machine.check(strict=True)
    outcome = agent.send("chat", WAIT)
    assert (outcome.event.content, outcome.pending, outcome.degraded) == ("Nothing is refunded.", [], False)
    assert results(model.requests[1]) == ["order 7 cost 250", WITHDRAWN, WITHDRAWN]
    assert said(model.requests[1])[-1] == ("user", "No, wait!")
    assert "newer query" in agent.get(waiting.pending[0].id).event.reason
    for address in ("chat", waiting.pending[0].id):
        with pytest.raises(EventRefused):
            agent.send(address, Approve(call=waiting.pending[0].id))
    assert shop.done == [("lookup", "7")]


def test_a_later_turn_can_still_be_approved(start, shop):
    agent, _ = start(ScriptedModel(REFUND, REFUND, "Refunded."), withdraw_on_query=True)
    [call] = agent.send("chat", query("Yes, do")).pending
    assert call.newer_queries == []
    assert agent.send("chat", Approve(call=call.id)).state == "answered" and len(shop.done) == 1


@pytest.mark.anyio
async def test_a_message_that_came_while_the_model_thought_withdraws_its_calls(shop):
    async def reply(request):
        await agent.asend("chat", WAIT, wait=False)
        return REFUND

    model = ScriptedModel(reply, "Nothing is refunded.")
    async with Agent(assistant(model, tools=shop.tools, withdraw_on_query=True)) as agent:
        outcome = await agent.arun(query(), id="chat")
    assert (outcome.state, results(model.requests[1]), shop.done) == ("answered", [WITHDRAWN], [])


@pytest.mark.anyio
@pytest.mark.parametrize("is_lost", [False, True])
async def test_a_call_that_is_running_ends_as_it_would_have(location, is_lost):
    entered, opened = anyio.Event(), anyio.Event()

    @tool(approval=True)
    async def cancel(order: str) -> str:
        entered.set()
        await opened.wait()
        if is_lost:
            raise Failure("unknown", "no reply")
        return f"cancelled {order}"

    model = ScriptedModel([tool_call(cancel, order="7"), tool_call(cancel, order="8")], "One was cancelled.")
    machine = assistant(model, tools=[cancel], withdraw_on_query=True)
    async with Agent(machine, store=location) as agent, Agent(machine, store=location) as other:
        running, waiting = (await agent.arun(query(), id="chat")).pending
        async with anyio.create_task_group() as group:
            group.start_soon(other.asend, "chat", Approve(call=running.id))
            await entered.wait()
            group.start_soon(agent.asend, "chat", WAIT)
            await eventually(lambda: agent.get(waiting.id).status == "cancelled")
            opened.set()
        assert agent.get("chat").event.content == "One was cancelled."
    first, second = results(model.requests[1])
    assert ("may or may not" in first if is_lost else first == "cancelled 7") and second == WITHDRAWN


def test_it_works_in_a_machine_that_defers_nothing_itself(shop):
    turn = Turn(ScriptedModel(REFUND, "Very well."), tools=shop.tools, withdraw_on_query=True)
    agent = Agent(Machine("m", turn.rows(answered=closed, handed_over=failed, failed=failed), initial=turn))
    agent.run(query(), id="chat")
    assert (agent.send("chat", WAIT).event.content, shop.done) == ("Very well.", [])


@pytest.mark.slow
def test_a_crash_at_any_record_leaves_the_call_withdrawn():
    def machine(shop):
        model = ScriptedModel(default=lambda request: "Very well." if results(request) else [REFUND, REFUND])
        return assistant(model, tools=shop.tools, withdraw_on_query=True)

    scenario = Scenario(machine, query(), deps=Shop, answers=[WAIT, lambda run: Approve(call=run.id)])
    for trial in crashes(scenario):
        told = [message.content for message in transcript(trial.outcome)]
        assert told == ["Hello", "", WITHDRAWN, WITHDRAWN, "No, wait!", "Very well."], trial.script
        assert not trial.deps.done


def test_an_approval_is_refused_once_the_message_is_stored_though_nothing_has_acted_on_it(tmp_path):
    model, paid = ScriptedModel("Very well."), []
    machine = handed_over.chat(model, paid, withdraw_on_query=True)
    with Agent(machine, store=handed_over.unpacked(tmp_path)) as agent:
        [call] = agent.get("waiting").pending
        assert call.newer_queries == ["No, wait!"]
        with pytest.raises(EventRefused, match="cancelled"):
            agent.send("waiting", Approve(call=call.id))
        assert (agent.get("waiting").event.content, paid) == ("Very well.", [])


RACE = """
    import json, sys, time
    from stateward.engine import *
    from stateward.engine.testing import ScriptedModel, tool_call
    from stateward.machines import assistant

    @tool(approval=True)
    def cancel(run: Run) -> str:
        with open("effects", "a") as effects:
            print(run.id, file=effects)
        return "cancelled"

    model = ScriptedModel(default=lambda request: "Well." if request.messages[1:] else tool_call(cancel))
    agent = Agent(assistant(model, tools=[cancel], withdraw_on_query=True), store="runs.db")
"""


@pytest.mark.slow
def test_a_message_and_an_approval_from_two_processes_never_both_win(tmp_path):
    program, count = Program(tmp_path, RACE), 24
    calls = program(
        f"for n in range({count}): print(agent.run(UserQueryReceived(content='Go'), id=str(n)).pending[0].id)"
    )
    racer = """
        for line in sys.stdin:
            call, delay = line.split()
            time.sleep(float(delay))
            try:
                print(agent.send(call.split("/")[0], {}).state, flush=True)
            except EventRefused:
                print("refused", flush=True)
    """
    events = ("Approve(call=call)", "UserQueryReceived(content='No, wait!')")
    with contextlib.ExitStack() as stack:
        racers = [stack.enter_context(program.start(racer.format(event), stdin=-1)) for event in events]
        approved = {}
        for n, call in enumerate(calls.split()):
            lead = (n - count / 2) ** 3 / 30_000  # mostly within a few milliseconds, either way
            for process, delay in zip(racers, (max(lead, 0), max(-lead, 0)), strict=True):
                print(call, delay, file=process.stdin, flush=True)
            answer, after_message = (process.stdout.readline().strip() for process in racers)
            approved[call] = answer != "refused"
            assert answer and after_message == "answered"
    assert set(approved.values()) == {True, False}
    assert (tmp_path / "effects").read_text().split() == [call for call in approved if approved[call]]
    with Archive(tmp_path / "runs.db") as archive:
        for call, was_approved in approved.items():
            told = [message.content for message in transcript(archive.get(call.split("/")[0]))]
            assert (told[2], told[-2]) == ("cancelled" if was_approved else WITHDRAWN, "No, wait!")


def test_without_the_option_the_approver_is_shown_what_waits(start, location):
    model = ScriptedModel(REFUND, "Refunded.", REFUND, "Refunded.", "Bye.")
    agent, outcome = start(model, store=location)
    assert outcome.pending[0].newer_queries == []
    agent.send("chat", WAIT)
    outcome = agent.send("chat", query("Are you there?"))
    [call] = outcome.pending
    assert call.newer_queries == agent.get(call.id).newer_queries == ["No, wait!", "Are you there?"]
    assert json.loads(json.dumps(outcome.to_dict()))["pending"][0]["newer_queries"] == call.newer_queries
    [call] = agent.send("chat", Approve(call=call.id)).pending
    assert call.newer_queries == ["Are you there?"]
    assert agent.send("chat", Approve(call=call.id)).newer_queries == []


def test_queries_are_found_behind_many_records_in_a_subclass_and_from_any_depth(shop):
    class Spoken(UserQueryReceived):
        pass

    lookups = [tool_call("lookup", order=str(n)) for n in range(40)]
    chat = assistant(ScriptedModel(REFUND, [*lookups, REFUND]), tools=shop.tools, chat=False)
    ask, idle = Each("ask", chat), State("idle")
    rows = ask.on(Joined).to(idle), ask.defer(UserQueryReceived), idle.on(Go).to(Final("done"))
    agent = Agent(Machine("desk", rows, initial=ask))
    [call] = agent.run(query(), id="desk").pending
    agent.send("desk", Spoken(content="No, wait!"))
    [call] = agent.send("desk", Approve(call=call.id)).pending
    assert call.newer_queries == agent.get(call.id).newer_queries == ["No, wait!"]


def with_a_sub_agent(shop, **options):
    """Its sub-agent asks for the refund a second time if the first is not made."""
    steps = [[tool_call("lookup", order="7"), REFUND], REFUND, "It is not refunded."]
    inner = ScriptedModel(default=lambda r: steps[[m.role for m in r.messages].count("assistant")])
    billing = assistant(inner, tools=shop.tools, chat=False, name="billing")
    outer = ScriptedModel(
        default=lambda r: "Well." if results(r) else tool_call("billing", content="Refund 7")
    )
    return assistant(outer, tools=[billing], **options)


@pytest.mark.slow
def test_the_calls_of_a_sub_agent_are_withdrawn_too_also_after_a_crash():
    def machine(shop):
        return with_a_sub_agent(shop, withdraw_on_query=True)

    scenario = Scenario(machine, query(), deps=Shop, answers=[WAIT, lambda run: Approve(call=run.id)])
    for script in ([], *([f"record#{number}=crash-after"] for number in range(24, 48, 2))):
        trial = replay(scenario, script)
        told = [message.content for message in transcript(trial.outcome)]
        assert told[2:] == ["It is not refunded.", "Well.", "No, wait!", "Well."], script
        assert (trial.deps.done, trial.broken) == ([("lookup", "7")], {}), script


def test_the_approver_of_a_sub_agents_call_is_shown_the_message(shop):
    agent = Agent(with_a_sub_agent(shop))
    agent.run(query(), id="chat")
    [call] = agent.send("chat", WAIT).pending
    assert (call.event.name, call.newer_queries) == ("refund", ["No, wait!"])


def test_a_call_that_waits_for_its_second_approver_is_withdrawn(start, shop):
    refund = tool(shop.refund.function, approval=[Approver(name="customer"), Approver(name="supervisor")])
    model = ScriptedModel(REFUND, "Very well.")
    agent, outcome = start(model, tools=[refund], withdraw_on_query=True)
    assert agent.send("chat", Approve(call=outcome.pending[0].id), actor="ana").pending
    assert agent.send("chat", WAIT).event.content == "Very well."
    assert (results(model.requests[1]), shop.done) == ([WITHDRAWN], [])
