"""Calls, waits and rest in a stream, for an assistant and for any other machine."""

import itertools

import anyio
import pytest

from stateward.engine import (
    Agent,
    Approve,
    Approver,
    ChildEnded,
    Each,
    Failed,
    Failure,
    Final,
    Joined,
    Machine,
    Question,
    Reject,
    Respond,
    Spawn,
    Spawned,
    State,
    ToolCall,
    UserQueryReceived,
    state,
    tool,
)
from stateward.engine import updates as u
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import ApprovalRequested, Interrupt
from tests.support.kit import Answer, Go, Note, Ok
from tests.support.streams import as_json, folded, read
from tests.support.time import virtual

HELLO = UserQueryReceived(content="Hello")


@tool(approval=True)
async def pay(amount: int = 1) -> str:
    """Pay."""
    await anyio.sleep(10)
    return f"paid {amount}"


async def whole(agent, id="chat"):
    """The fold of the stream, which must be the same after a reconnect at any point."""
    updates = await read(agent, id)
    for n, update in enumerate(updates):
        assert folded(updates[: n + 1] + await read(agent, id, after=update.cursor)) == folded(updates)
    return folded(updates)


@virtual
async def test_approvals_end_by_an_answer_or_a_timeout_and_keep_the_models_ids():
    calls = [ToolCall(id=name, name="pay") for name in "xyz"]
    async with Agent(assistant(ScriptedModel(calls, "Done."), tools=[pay], approval_timeout=60)) as agent:
        pending = (await agent.arun(HELLO, id="chat")).pending
        rest = (await whole(agent)).rest
        assert (rest.outcome, [wait.call_id for wait in rest.waits]) == ("waiting", ["x", "y", "z"])
        assert [(w.run, w.deadline, w.kind) for w in rest.waits] == [
            (p.id, p.deadline, "approval") for p in pending
        ]
        cursor = (await read(agent))[-1].cursor
        await agent.asend(rest.waits[0].run, Approve(arguments={"amount": 5}), wait=False)
        after = await read(agent, after=cursor)
        assert [each.type for each in after] == ["wait_ended", "tool_returned", "rested"]
        assert (after[0].arguments, after[1].call_id, len(after[2].waits)) == ({"amount": 5}, "x", 2)
        await agent.asend(rest.waits[1].run, Reject())
        async with agent.serving():
            await anyio.sleep(70)
        view = await whole(agent)
    assert list(view.settled.values()) == ["approved", "rejected", "timed_out"]
    assert [status for _, status in view.statuses] == ["ok", "rejected", "rejected"]


@virtual
async def test_an_interrupt_withdraws_a_waiting_call_and_leaves_one_under_way_in_doubt():
    async with Agent(assistant(ScriptedModel([tool_call(pay), tool_call(pay)]), tools=[pay])) as agent:
        first, _ = (await agent.arun(HELLO, id="chat")).pending
        await agent.asend("chat", Approve(call=first.id), wait=False)
        await anyio.sleep(1)
        await agent.asend("chat", Interrupt())
        view = await whole(agent)
    assert list(view.settled.values()) == ["approved", "withdrawn"]
    assert (view.statuses, view.rest.outcome) == ([("pay", "unknown"), ("pay", "cancelled")], "interrupted")


@virtual
async def test_a_subagents_question_names_both_calls_though_their_models_gave_one_id():
    async def choose() -> Question[str]:
        """Choose."""
        return Question(text="Which?", choices=["a", "b"])

    helper = assistant(
        ScriptedModel(["Let me ask.", tool_call(choose)], "It is a."), tools=[choose], name="helper"
    )
    model = ScriptedModel(tool_call("helper", content="Help"), "Done.")
    async with Agent(assistant(model, tools=[tool(helper, description="Helps.")])) as agent:
        await agent.arun(HELLO, id="chat")
        view = await whole(agent)
        (outer, inner), [wait] = view.calls.values(), view.rest.waits
        assert outer.call_id == inner.call_id == "call_1"
        assert (wait.call, wait.parent, inner.parent) == (inner.id, outer.id, outer.id)
        assert (wait.kind, wait.text, wait.answer_schema["enum"]) == ("question", "Which?", ["a", "b"])
        await agent.asend(wait.run, Respond(answer="a"))
        view = await whole(agent)
    assert (view.results[outer.id].content, list(view.texts.values())) == ("It is a.", ["", "Done."])
    assert list(view.settled.values()) == ["answered"]


@virtual
async def test_each_step_of_an_approval_says_who_may_answer_as_the_run_does_and_names_nobody():
    steps = [
        Approver(name="lead", actors=["PRIVATE-sam", "ana"]),
        Approver(name="finance", requester=False, metadata={"team": "PRIVATE"}),
        Approver(name="anybody else"),
    ]
    machine = assistant(
        ScriptedModel(tool_call("pay"), "Done."),
        tools=[tool(lambda: "paid", name="pay", description="Pay.", approval=steps)],
    )
    senders = list(itertools.product([None, "ana", "PRIVATE-sam", "bo"], [None, {"team": "PRIVATE"}]))
    async with Agent(machine) as agent:
        outcome = await agent.arun(HELLO, id="chat", actor="ana")
        for step, actor in zip(steps, ["PRIVATE-sam", "bo", "ana"], strict=True):
            [wait], asked = (await whole(agent)).rest.waits, outcome.pending[0].log.last(ApprovalRequested)
            assert wait.approver == step.name
            assert [wait.may_answer(*each) for each in senders] == [
                asked.may_answer(*each) for each in senders
            ]
            assert not u.WaitStarted.model_validate_json(wait.model_dump_json()).may_answer(actor)
            outcome = await agent.asend(
                "chat", Approve(call=wait.run), actor=actor, metadata={"team": "PRIVATE"}
            )
        assert "PRIVATE" not in as_json(await read(agent))


def asking():
    ask = State("ask")
    return Machine("asking", ask.on(Answer).to(Final("done")), ask.after(60).to(Final("late")), initial=ask)


@pytest.mark.parametrize(
    ("target", "ending"),
    [
        (State("next", role="escalate"), "handed_over"),
        (State("next"), "failed"),
        (Final("next"), "failed"),
        (None, "failed"),
    ],
)
@virtual
async def test_a_failure_of_any_machine_is_never_done_wherever_it_leads(target, ending):
    @state
    async def work(run, go: Go) -> Ok:
        raise Failure("permanent", "PRIVATE")

    done, waits = Final("done"), target is not None and not isinstance(target, Final)
    rows = [
        work.on(Ok).to(done),
        work.on(Failed).to(target) if target else [],
        target.on(Answer).to(done) if waits else [],
    ]
    async with Agent(Machine("m", rows, initial=work)) as agent:
        outcome = await agent.arun(Go(), id="chat")
        view = await whole(agent)
        assert (view.states, view.outcomes) == (outcome.path, [(ending, "permanent")])
        assert [(wait.kind, wait.takes) for wait in view.rest.waits] == [("event", ("Answer",))] * waits
        assert "PRIVATE" not in as_json(await read(agent))
        if waits:
            await agent.asend("chat", Answer())
            view = await whole(agent)
            assert (view.rest.outcome, view.rest.ended, list(view.settled.values())) == (
                "done",
                True,
                ["answered"],
            )


@virtual
async def test_the_waits_of_an_eachs_children_are_given():
    each = Each("each", asking(), over=lambda log, go: [Go(), Go()])
    async with Agent(Machine("m", each.on(Joined).to(Final("done")), initial=each)) as agent:
        pending = (await agent.arun(Go(), id="chat")).pending
        assert [wait.run for wait in (await whole(agent)).rest.waits] == [run.id for run in pending]
        for run in pending:
            await agent.asend(run.id, Answer())
        assert (await whole(agent)).rest.outcome == "done"


@virtual
async def test_a_spawned_childs_wait_outlasts_the_turn_that_began_it():
    @state
    async def work(run, note: Note) -> Ok:
        return Ok()

    launch, idle = Spawn("launch", asking(), over=lambda log, go: [Go(), Go()]), State("idle")
    rows = [
        launch.on(Spawned).to(idle),
        idle.on(Note).to(work),
        work.on(Ok).to(idle),
        idle.on(ChildEnded).stay(),
    ]
    async with Agent(Machine("m", rows, initial=launch, forever=True)) as agent:
        await agent.arun(Go(), id="chat")
        await anyio.sleep(1)
        await agent.asend("chat", Note())
        runs = [wait.run for wait in (await whole(agent)).rest.waits]
        assert runs == ["chat", "chat/1.0", "chat/1.1"]
        assert [wait.run for wait in (await read(agent, after="turn"))[-1].waits] == runs
        await agent.asend("chat/1.0", Answer())
        await agent.acancel("chat")
        view = await whole(agent)
    assert [view.settled[id] for id, wait in view.waits.items() if wait.run != "chat"] == [
        "answered",
        "withdrawn",
    ]


@virtual
async def test_a_fork_has_its_originals_history_and_waits_of_its_own():
    model = ScriptedModel(tool_call(pay), "Paid.", tool_call(pay))
    async with Agent(assistant(model, tools=[pay])) as agent:
        [call] = (await agent.arun(HELLO, id="chat")).pending
        await agent.asend(call.id, Approve())
        last = (await agent.asend("chat", HELLO)).records[-1]
        fork = await agent.afork("chat", at=last.seq)
        view = await whole(agent, fork.id)
    assert view.statuses == [("pay", "ok")] and list(view.texts.values()) == ["", "Paid.", ""]
    assert [wait.run for wait in view.rest.waits] == [run.id for run in fork.pending] != []
