from datetime import timedelta

import pytest

from stateward.engine import Agent, Approve, EventRefused, Failure, Reject, Run, UserQueryReceived, hook, tool
from stateward.engine.testing import ScriptedModel, VirtualClock, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import Interrupt, transcript
from tests.machines.assistants.messages import results
from tests.support.processes import ForkedProgram


def refunding(amount=250, order="7"):
    return tool_call("refund", order=order, amount=amount)


def test_a_call_waits_for_approval_and_then_runs_as_its_requester():
    seen = []

    @tool(approval=lambda args: args.amount > 100)
    async def refund(run: Run, order: str, amount: float) -> str:
        seen.append((run.actor, order, amount))
        return "paid"

    agent = Agent(assistant(ScriptedModel(refunding(), "Done."), tools=[refund], fallback="openai:gpt-5"))
    outcome = agent.run(UserQueryReceived(content="Refund order 7, it was 250"), id="chat-1", actor="ben")
    [call] = outcome.pending
    assert (outcome.status, seen) == ("waiting", [])
    assert (call.event.name, call.event.arguments) == ("refund", {"order": "7", "amount": 250})
    outcome = agent.send("chat-1", Approve(call=call.id), actor="ana")
    assert (outcome.event.content, outcome.pending, outcome.degraded) == ("Done.", [], False)
    assert seen == [("ben", "7", 250)]
    assert [record.actor for record in agent.get(call.id).records if record.type == "Approve"] == ["ana"]


def test_a_turn_with_no_approval_has_no_child_run(start, shop):
    _, outcome = start(ScriptedModel([refunding(5), tool_call("lookup", order="7")], "Done."))
    assert (outcome.path, outcome.children) == (["think", "use_tools", "think", "answered"], [])
    assert sorted(shop.done) == [("lookup", "7"), ("refund", "7", 5)]


def test_parallel_approvals_each_get_their_own_answer(start, shop):
    """Field case: parallel approvals get mixed up."""
    model = ScriptedModel([refunding(500, order) for order in "ABC"], "Done.")
    agent, outcome = start(model)
    ids = {call.event.arguments["order"]: call.id for call in outcome.pending}
    assert len(set(ids.values())) == 3
    for order, amount in (("C", 3), ("A", 1), ("B", 2)):
        before = [run.records for run in agent.runs(children=True)]
        with pytest.raises(EventRefused, match=ids[order]):
            agent.send("chat", Approve())
        assert [run.records for run in agent.runs(children=True)] == before
        outcome = agent.send("chat", Approve(call=ids[order], arguments={"order": order, "amount": amount}))
        assert shop.done[-1] == ("refund", order, amount)
    assert (len(shop.done), outcome.event.content) == (3, "Done.")
    assert [text[-6:] for text in results(model.requests[1])] == ["paid 1", "paid 2", "paid 3"]


def test_a_rejected_call_never_runs_and_a_safe_one_does_not_wait(start, shop):
    """Field case: a rejected call still runs."""
    model = ScriptedModel([refunding(), tool_call("lookup", order="7")], "Sorry.")
    agent, outcome = start(model)
    assert shop.done == [("lookup", "7")]
    outcome = agent.send("chat", Reject(call=outcome.pending[0].id, reason="Past 30 days"), actor="ana")
    assert shop.done == [("lookup", "7")]
    assert results(model.requests[1]) == [
        "A person rejected this call, so it was not made. Their reason: Past 30 days",
        "order 7 cost 250",
    ]
    assert any("Past 30 days" in record.payload for record in outcome.records)
    [refusal] = [record for record in outcome.children[0].records if record.type == "Reject"]
    assert (refusal.actor, refusal.data["reason"]) == ("ana", "Past 30 days")


def test_an_edited_call_runs_as_edited_and_the_original_needs_a_new_approval(start, shop):
    """Field case: an edited call is followed by the original."""
    model = ScriptedModel(refunding(500), refunding(500))
    agent, outcome = start(model)
    first = outcome.pending[0].id
    outcome = agent.send("chat", Approve(call=first, arguments={"order": "7", "amount": 50}))
    [told] = results(model.requests[1])
    assert 'A person changed the arguments to {"order": "7", "amount": 50}' in told
    with pytest.raises(EventRefused, match=outcome.pending[0].id):
        agent.send("chat", Approve(call=first))
    assert shop.done == [("refund", "7", 50)]


def test_an_edit_that_does_not_fit_the_tool_is_refused_and_the_call_still_waits(start, shop):
    agent, outcome = start(ScriptedModel(refunding(), "Done."))
    call = outcome.pending[0].id
    for addressee in ("chat", call):
        with pytest.raises(EventRefused, match=r"still waits.*amount"):
            agent.send(addressee, Approve(call=call, arguments={"order": "7", "amount": "lots"}))
    agent.send(call, Approve())
    assert (shop.done, agent.get("chat").event.content) == ([("refund", "7", 250)], "Done.")


@pytest.mark.parametrize("amount", ["NaN", '"nan"', "Infinity", "1e999", '1, "amount": 500', '"500"'])
def test_no_spelling_of_an_amount_slips_past_the_test_or_ends_the_chat(start, shop, amount):
    call = tool_call("refund", '{"order": "7", "amount": %s}' % amount)  # noqa: UP031
    _, outcome = start(ScriptedModel(call, "Sorry."))
    assert (outcome.status, shop.done) == ("waiting", [])
    assert [float(call.event.arguments["amount"]) for call in outcome.pending] in ([], [500])


def test_its_own_hooks_also_cover_an_approved_call(start, shop):
    @hook("before", "tool")
    def closed(call):
        raise Failure("denied", "the till is closed")

    model = ScriptedModel(refunding(), "Sorry.")
    agent, outcome = start(model, hooks=[closed])
    agent.send("chat", Approve(call=outcome.pending[0].id))
    assert (shop.done, results(model.requests[1])) == ([], ["Error: the till is closed"])


def test_a_fork_can_answer_a_call_the_other_way(start, shop):
    agent, outcome = start(ScriptedModel(refunding(), default=lambda request: request.messages[-1].content))
    fork = agent.fork("chat")
    assert agent.send("chat", Approve(call=outcome.pending[0].id)).event.content == "paid 250"
    assert "rejected" in agent.send(fork.id, Reject(call=fork.pending[0].id)).event.content
    assert len(shop.done) == 1


def test_a_call_that_nobody_approves_is_rejected_in_time(start, shop):
    model = ScriptedModel(refunding(), "Nobody answered.")
    with VirtualClock() as clock:
        agent, _ = start(model, approval_timeout=timedelta(hours=1))
        clock.advance(timedelta(hours=1), agent)
        assert (agent.get("chat").state, shop.done) == ("answered", [])
    assert results(model.requests[1]) == ["Nobody approved this call in time, so it was not made."]


def test_retry_and_fallback_do_not_swallow_the_pause(start, shop):
    """Field case: retry wrappers swallow a pause."""

    @hook("wrap", "tool", "model", "state")
    async def insist(call, proceed):
        try:
            return await proceed()
        except Exception:
            return await proceed()

    model, other = ScriptedModel(refunding(), "Done."), ScriptedModel()
    agent, outcome = start(model, fallback=other, agent_hooks=[insist])
    outcome = agent.resume("chat")
    assert (outcome.path, len(outcome.children)) == (["think", "use_tools", "approvals"], 1)
    assert (len(model.requests), other.requests, shop.done) == (1, [], [])
    assert agent.send("chat", Approve(call=outcome.pending[0].id)).event.content == "Done."
    assert (other.requests, len(shop.done)) == ([], 1)


def test_an_interrupt_withdraws_what_waits_and_keeps_what_was_approved(start, shop):
    agent, outcome = start(ScriptedModel([refunding(order="A"), refunding(order="B")]))
    first, second = (call.id for call in outcome.pending)
    agent.send("chat", Approve(call=first))
    outcome = agent.send("chat", Interrupt())
    assert (outcome.state, outcome.pending) == ("interrupted", [])
    paid, withdrawn = transcript(outcome)[-2:]
    assert paid.content == "paid 250" and "cancelled" in withdrawn.content
    with pytest.raises(EventRefused):
        agent.send(second, Approve())
    assert len(shop.done) == 1


def test_a_bug_in_an_approved_call_fails_the_run_with_its_traceback(start):
    @tool(approval=True)
    async def divide() -> float:
        return 1 / 0

    agent, outcome = start(ScriptedModel(tool_call(divide)), tools=[divide])
    outcome = agent.send("chat", Approve(call=outcome.pending[0].id))
    assert (outcome.status, outcome.event.error) == ("failed", "ZeroDivisionError")
    assert "return 1 / 0" in outcome.event.traceback


@pytest.mark.slow
@pytest.mark.parametrize("approval", [False, True])
def test_a_process_killed_in_a_call_does_not_make_it_again(tmp_path, approval):
    program = ForkedProgram(
        tmp_path,
        f"""
        import os
        from stateward.engine import Agent, Approve, UserQueryReceived, tool
        from stateward.engine.testing import ScriptedModel, tool_call
        from stateward.machines import assistant

        @tool(approval={approval})
        def pay() -> str:
            with open("ledger", "a") as ledger:
                ledger.write("paid\\n")
            os._exit(9)

        agent = Agent(assistant(ScriptedModel(tool_call(pay)), tools=[pay]), store="runs.db")
        """,
    )
    program(
        "agent.send(agent.run(UserQueryReceived(content='Pay'), id='c').pending[0].id, Approve())", exits=9
    )
    assert program("o = agent.resume('c'); print(o.state, o.event.kind)") == "handed_over unknown"
    assert (tmp_path / "ledger").read_text() == "paid\n"
