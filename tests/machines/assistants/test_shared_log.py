"""Hooks and tools see the whole chat in `run.log`, though an approved call runs in a child."""

import gzip

import anyio
import pytest

from stateward.engine import (
    Agent,
    Approve,
    Each,
    Event,
    Failure,
    FinalResponseReady,
    Joined,
    LLMResponseReceived,
    Machine,
    MemoryStore,
    Reject,
    Run,
    State,
    ToolCallRequested,
    ToolCallSucceeded,
    UserQueryReceived,
    fold,
    hook,
    tool,
)
from stateward.engine.core import snapshot
from stateward.engine.testing import ScriptedModel
from stateward.machines.assistants import ApprovalRequested, Interrupt, Turn, transcript
from tests.support import repeats
from tests.support.kit import done, eventually, gave_up, until
from tests.support.processes import Program
from tests.support.repeats import Outside, one_refund_a_chat, query, refunds


class Refunded(Event):
    amount: int


@fold(Refunded, start=[])
def amounts(so_far: list[int], refunded: Refunded) -> list[int]:
    so_far.append(refunded.amount)
    return so_far


@hook("before", "tool", only="refund")
def one_attempt_a_chat(call):
    if call.run.log.count(ToolCallRequested):
        raise Failure("denied", "one refund a chat")


def paid(outside):
    return [int(what.split()[1]) for _, what, _ in outside.effects]


def ask(agent, *numbers, id="chat"):
    """Send a query, and approve each call that then waits."""
    outcome = agent.send(id, query(*numbers), start=True)
    for call in outcome.pending:
        outcome = agent.send(id, Approve(call=call.id))
    return outcome


def answer(agent, kind, id="chat"):
    """Approve or reject the one call that waits."""
    [call] = agent.get(id).pending
    return agent.send(id, kind(call=call.id))


def tell(agent, amount):
    """Ask for a refund, or with None approve the one that waits."""
    return answer(agent, Approve) if amount is None else agent.send("chat", query(amount), start=True)


def watching(look):
    """A refund that records what `look(run)` gives before it pays."""
    seen = []

    @tool(approval=lambda args: args.amount > 100)
    async def refund(run: Run, amount: int) -> str:
        seen.append(look(run))
        run.emit(Refunded(amount=amount))
        return f"paid {amount}"

    return refund, seen


def results(log):
    return [made.result for made in log.all(ToolCallSucceeded)]


@pytest.mark.parametrize("rule", [one_refund_a_chat, one_attempt_a_chat], ids=["succeeded", "requested"])
@pytest.mark.parametrize(
    "turns", [[[20], [500], [600]], [[500], [20]], [[500], [600], [20]], [[500, 600]], [[500, 20]]], ids=str
)
def test_a_hook_that_allows_one_refund_a_chat_allows_one(rule, turns):
    agent = Agent(refunds(), deps=(outside := Outside()), hooks=[rule])
    for numbers in turns:
        assert ask(agent, *numbers).state == "answered"
    assert len(paid(outside)) == 1


def test_it_holds_when_each_event_is_sent_by_a_new_agent(location):
    outside = Outside()
    for amount in (500, None, 600, None, 20):
        with Agent(refunds(hooks=[one_refund_a_chat]), store=location, deps=outside) as agent:
            tell(agent, amount)
    assert paid(outside) == [500]


def test_a_tool_sees_the_query_its_own_approval_and_every_earlier_call_once_and_in_order():
    def look(run):
        log, approval = run.log, run.log.last(ApprovalRequested, None)
        assert log.run == run.id
        assert log.count(ToolCallSucceeded, within=3600) == len(results(log)) == len(log.fold(amounts))
        assert log.all(Refunded, last=2) == log.all(Refunded)[-2:]
        own = approval.arguments["amount"] if log.count(Approve) else None
        return log.last(UserQueryReceived).content, own, list(log.fold(amounts))

    refund, seen = watching(look)
    agent = Agent(refunds(tools=[refund]))
    for numbers in ([500], [20], [600, 700], [30]):
        assert ask(agent, *numbers).state == "answered"
    assert seen == [
        ("500", 500, []),
        ("20", None, [500]),
        ("600 700", 600, [500, 20]),
        ("600 700", 700, [500, 20, 600]),
        ("30", None, [500, 20, 600, 700]),
    ]


def test_a_rejected_call_is_no_call():
    agent = Agent(refunds(), deps=(outside := Outside()), hooks=[one_attempt_a_chat])
    agent.send("chat", query(500), start=True)
    answer(agent, Reject)
    ask(agent, 20)
    assert paid(outside) == [20]


def in_a_loop(turn, **options):
    idle = State("idle")
    rows = [turn.rows(answered=idle, handed_over=idle, failed=gave_up), idle.on(UserQueryReceived).to(turn)]
    return Machine("chat", rows, initial=turn, **options)


def test_the_system_function_state_hooks_and_run_hooks_see_approved_calls():
    seen = {"system": [], "state": [], "run": []}

    def system(run):
        seen["system"].append(results(run.log))
        return "Be brief."

    def entered(run, event):
        seen["state"].append(results(run.log))

    @hook("before", "run")
    def began(call):
        seen["run"].append(results(call.run.log))

    turn = Turn(ScriptedModel(default=repeats.refunding), tools=[repeats.refund], system=system)
    agent = Agent(in_a_loop(turn, on_enter=entered), deps=Outside(), hooks=[began])
    ask(agent, 500)
    assert seen["system"] == [[], ["paid 500"]]
    assert seen["state"][-3:] == [["paid 500"]] * 3
    seen["run"].clear()
    ask(agent, 600)
    assert {calls[0] for calls in seen["run"]} == {"paid 500"}


def test_what_an_approved_tool_asks_a_model_is_counted_once_and_stays_out_of_the_conversation():
    @tool(approval=True)
    async def refund(run: Run, amount: int) -> str:
        await run.ask(ScriptedModel("An aside."), "Is it fair?")
        run.emit(FinalResponseReady(content="An aside."))
        return "paid"

    replies = []
    agent = Agent(
        refunds(tools=[refund], system=lambda run: replies.append(run.log.count(LLMResponseReceived)))
    )
    outcome = ask(agent, 500)
    assert (outcome.usage.calls, agent.get("chat").usage.calls, replies) == (3, 3, [0, 1])
    assert [message.content for message in transcript(outcome)] == ["500", "", "paid", "Done."]
    assert [message.content for message in [*outcome.prompts.values()][-1].messages] == ["500", "", "paid"]


def test_a_subscriber_hears_of_an_approved_call_once():
    with Agent(refunds(), deps=Outside()) as agent:
        agent.subscribe(ToolCallSucceeded, (heard := []).append)
        ask(agent, 500)
    assert len(heard) == 1


def test_an_assistant_that_is_a_child_has_a_chat_of_its_own():
    chats = Each("chats", refunds(chat=False), over=lambda log, event: [query(20, 500), query(600, 700)])
    machine = Machine("desk", chats.on(Joined).to(done), initial=chats)
    agent = Agent(machine, deps=(outside := Outside()), hooks=[one_refund_a_chat])
    for call in agent.run(id="r").pending:
        agent.send(call.id, Approve())
    assert (agent.get("r").status, paid(outside)) == ("done", [20, 600])


@pytest.mark.anyio
async def test_calls_approved_at_the_same_moment_take_turns(location):
    class Slow(Outside):
        async def do(self, run, what):
            await anyio.sleep(0.02)
            await super().do(run, what)

    options = {"store": location, "deps": (outside := Slow()), "hooks": [one_refund_a_chat]}
    async with Agent(refunds(), **options) as one, Agent(refunds(), **options) as other:
        pending = (await one.arun(query(500, 600, 700), id="chat")).pending
        async with anyio.create_task_group() as group:
            for agent, call in zip((one, other, one), pending, strict=True):
                group.start_soon(agent.asend, call.id, Approve())
        assert (await one.aresume("chat")).state == "answered"
    assert len(paid(outside)) == 1


@pytest.mark.anyio
async def test_approved_calls_that_cannot_read_the_log_still_run_side_by_side():
    begun = []

    @tool(approval=True)
    async def refund(amount: int) -> str:
        begun.append(amount)
        await eventually(lambda: len(begun) == 2)
        return "paid"

    async with Agent(refunds(tools=[refund])) as agent:
        async with anyio.create_task_group() as group:
            for call in (await agent.arun(query(500, 600), id="chat")).pending:
                group.start_soon(agent.asend, call.id, Approve())
        outcome = await agent.aresume("chat")
    assert [message.content for message in transcript(outcome)[2:4]] == ["paid", "paid"]


@pytest.mark.slow
def test_a_call_waits_for_its_sibling_in_another_process_and_sees_it_though_that_is_killed(tmp_path):
    path, hooks = tmp_path / "runs.db", [one_attempt_a_chat]
    agent = Agent(refunds(), store=path, deps=(outside := Outside()), hooks=hooks)
    first, second = agent.run(query(500, 600), id="chat").pending
    source = f"""
        import sys, anyio
        sys.path.append({str(repeats.FIXTURE.parents[2])!r})
        from tests.support.repeats import *

        class Hanging:
            async def do(self, run, what):
                print(what, flush=True)
                await anyio.sleep_forever()

        Agent(refunds(), store="runs.db", deps=Hanging()).send({first.id!r}, Approve())
    """
    with agent, Program(tmp_path, source).start("") as other:
        try:
            assert other.stdout.readline() == "refund 500\n"
            agent.send(second.id, Approve(), wait=False)
            assert agent.get(second.id).state == "call_tool"
        finally:
            other.kill()
        until(lambda: agent.get(second.id).status == "done")
    assert (paid(outside), agent.get(second.id).event.content) == ([], "Error: one refund a chat")


@pytest.mark.anyio
async def test_an_approved_call_that_was_interrupted_is_in_the_log():
    class Hanging(Outside):
        async def do(self, run, what):
            await super().do(run, what)
            await anyio.sleep_forever()

    async with Agent(refunds(), deps=(outside := Hanging()), hooks=[one_attempt_a_chat]) as agent:
        [call] = (await agent.arun(query(500), id="chat")).pending
        await agent.asend(call.id, Approve(), wait=False)
        await eventually(lambda: outside.effects)
        await agent.asend("chat", Interrupt())
        with anyio.fail_after(10):
            assert (await agent.asend("chat", query(20))).state == "answered"
    assert paid(outside) == [500]


def test_a_fork_at_any_record_sees_the_calls_before_it_and_none_after():
    refund, seen = watching(lambda run: results(run.log))
    agent = Agent(refunds(tools=[refund]))
    records = ask(agent, 500).records
    started, ended = (
        next(r.seq for r in records if r.type == tag) for tag in ("ChildrenStarted", "ChildEnded")
    )
    for at in range(started, len(records) + 1):
        if agent.resume(id := agent.fork("chat", at=at).id).pending:
            answer(agent, Reject, id)
        ask(agent, 600, id=id)
        assert seen[-1] == ["paid 500"] * (at >= ended)


def test_a_fork_needs_nothing_of_its_original():
    agent = Agent(refunds(), deps=(outside := Outside()), hooks=[one_refund_a_chat])
    ask(agent, 500)
    agent.fork("chat", new_id="fork")
    agent.delete("chat")
    ask(agent, 20, 600, id="fork")
    assert paid(outside) == [500]


def test_a_chat_that_never_ends_keeps_approved_calls_in_its_folds(monkeypatch):
    monkeypatch.setattr(snapshot, "EVERY", 5)
    refund, seen = watching(lambda run: (run.log.count(ToolCallSucceeded), list(run.log.fold(amounts))))
    turn = Turn(ScriptedModel(default=repeats.refunding), tools=[refund])
    machine, store = in_a_loop(turn, forever=True, folds=[amounts]), MemoryStore()
    for amount in (500, None, 20, 600, None, 30):
        tell(Agent(machine, store=store), amount)
    assert store.snapshot("chat")
    assert seen == [(0, []), (1, [500]), (2, [500, 20]), (3, [500, 20, 600])]


def test_an_approval_costs_no_more_in_a_long_chat():
    steps = []

    class Counting(MemoryStore):
        def records(self, run, after, upto):
            steps.extend(found := super().records(run, after, upto))
            return found

    @fold(start=0)
    def every_event(so_far, event):
        steps.append(event)
        return so_far + 1

    refund, _ = watching(lambda run: run.log.fold(every_event))
    agent, costs = Agent(refunds(tools=[refund]), store=Counting()), []
    for n in range(30):
        steps.clear()
        ask(agent, 500 + n)
        costs.append(len(steps))
    assert 0 < costs[-1] <= costs[2]


@pytest.mark.parametrize("id", ["answered", "pending", "fork"])
def test_the_approved_calls_of_a_chat_that_the_release_stored_are_seen_where_they_happened(id, tmp_path):
    (path := tmp_path / "runs.db").write_bytes(gzip.decompress(repeats.FIXTURE.read_bytes()))
    refund, seen = watching(lambda run: results(run.log))
    with Agent(refunds(tools=[refund]), store=path) as agent:
        answer(agent, Approve, id) if id == "pending" else ask(agent, 600, id=id)
    with Agent(refunds(tools=[refund]), store=path) as agent:
        ask(agent, 30, id=id)
    assert seen == [["paid 500", "paid 20"], ["paid 500", "paid 20", "paid 600"]]


@pytest.mark.anyio
async def test_an_approved_call_does_not_read_the_chat_from_a_driver_that_has_an_older_copy():
    stalled, carry_on = anyio.Event(), anyio.Event()

    @hook("before", "run")
    async def stall(call):
        if call.run.id == "chat" and not stalled.is_set():
            stalled.set()
            await carry_on.wait()

    outside, store = Outside(), MemoryStore()
    busy, slow = (
        Agent(refunds(), store=store, deps=outside, hooks=[one_attempt_a_chat, *more])
        for more in ([], [stall])
    )
    await busy.asend("chat", query(20), start=True)
    async with anyio.create_task_group() as group:
        group.start_soon(slow.aresume, "chat")
        await stalled.wait()
        [call] = (await busy.asend("chat", query(500))).pending
        await slow.asend(call.id, Approve(), wait=False)
        await eventually(lambda: busy.get(call.id).status == "done")
        carry_on.set()
    assert paid(outside) == [20]
