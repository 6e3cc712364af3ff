import pytest

from stateward.engine import (
    Agent,
    Approve,
    Approver,
    EventRefused,
    Failure,
    FinalResponseReady,
    Question,
    Reject,
    Reply,
    Respond,
    Run,
    UserQueryReceived,
    at_most_once,
    only_after,
    tool,
)
from stateward.engine.testing import ScriptedModel, VirtualClock, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import Interrupt


def echo(request):
    return " | ".join(message.content for message in request.messages if message.role == "tool")


def refunding(order="7"):
    return tool_call("refund", order=order, amount=250)


def seq_of(outcome, type, nth=0):
    return [record.seq for record in outcome.records if record.type == type][nth]


@pytest.mark.parametrize(("value", "told"), [("lost", "lost"), (Failure("transient", "down"), "Error: down")])
@pytest.mark.parametrize("nth", [0, 1])
def test_the_model_reads_a_replaced_result_beside_the_others(start, shop, value, told, nth):
    calls = [tool_call("lookup", order="1"), tool_call("lookup", order="2")]
    agent, chat = start(ScriptedModel(calls, default=echo))
    at = seq_of(chat, "ToolCallSucceeded", nth)
    fork = agent.resume(agent.fork("chat", at=at, replace=value, hold=True).id)
    assert fork.event.content == chat.event.content.replace(chat.records[at - 1].data["result"], told)
    assert len(shop.done) == 2
    difference = chat.compare(fork).difference
    assert (difference.kind, difference.name, difference.part) == ("call", "lookup", "result")


def test_a_replaced_reply_is_part_of_the_conversation_from_then_on(start):
    model = ScriptedModel("Hi.", default="Yes.")
    agent, _ = start(model)
    for at, value in ((3, "Go away."), (4, FinalResponseReady(content="Go away."))):
        agent.send(agent.fork("chat", at=at, replace=value).id, UserQueryReceived(content="Really?"))
        assert [m.content for m in model.requests[-1].messages] == ["Hello", "Go away.", "Really?"]


def test_calls_in_a_replaced_reply_are_held_by_the_rules_and_wait_for_approval(start, shop):
    agent, _ = start(ScriptedModel("Hi.", default=echo), require=[only_after(shop.refund, shop.lookup)])
    refused = agent.fork("chat", at=3, replace=tool_call("refund", order="7", amount=5))
    assert (refused.event.content.startswith("Error"), shop.done) == (True, [])
    with pytest.raises(EventRefused, match="refund was not allowed to run"):
        agent.fork(refused.id, at=seq_of(refused, "ToolCallFailed"), replace="paid")
    waiting = agent.fork("chat", at=3, replace=[tool_call("lookup", order="7"), refunding()])
    assert [call.event.name for call in waiting.pending] == ["refund"]


def test_a_record_that_only_repeats_a_result_names_the_one_to_replace(start):
    agent, chat = start(ScriptedModel(tool_call("lookup", order="1"), default=echo))
    with pytest.raises(EventRefused, match=r"fork\('chat', at=6\) for the result of lookup"):
        agent.fork("chat", at=seq_of(chat, "ToolsAnswered"), replace="lost")


def test_an_approval_and_its_result_are_replaced_in_the_whole_chat(start, shop, location):
    model = ScriptedModel(refunding(), default=echo)
    agent, chat = start(model, store=location, require=[at_most_once(shop.refund)])
    call = chat.pending[0].id
    chat = agent.send("chat", Approve(call=call))
    for type in ("ChildEnded", "Joined", "ToolsAnswered"):
        with pytest.raises(EventRefused, match=rf"fork\('{call}', at=2\) for the Approve"):
            agent.fork("chat", at=seq_of(chat, type), replace="no")

    rejected = agent.fork(call, at=2, replace=Reject(call=call, reason="too much"), actor="ana")
    rejected = agent.resume(rejected.id)
    assert rejected.event.content.endswith("Their reason: too much")
    difference = chat.compare(rejected).difference
    assert (difference.first["type"], difference.second["type"]) == ("Approve", "Reject")

    paid = agent.fork(call, at=seq_of(agent.get(call), "ToolCallSucceeded"), replace="paid twice")
    assert (paid.event.content, len(shop.done)) == ("paid twice", 1)
    model.add(refunding())
    again = agent.send(paid.id, UserQueryReceived(content="Again"))
    assert (again.pending, len(shop.done)) == ([], 1)


def test_a_call_that_was_answered_later_waits_again_in_the_fork(start, shop):
    agent, chat = start(ScriptedModel([refunding("1"), refunding("2")], default=echo))
    first, second = (call.id for call in chat.pending)
    for call in (first, second):
        agent.send("chat", Reject(call=call))
    fork = agent.fork(first, at=2, replace=Approve(), hold=True)
    assert shop.done == []
    [waiting] = agent.resume(fork.id).pending
    assert agent.send(fork.id, Approve(call=waiting.id)).event.content == "paid 250 | paid 250"


def test_a_replaced_approval_needs_an_approver_and_arguments_that_fit(start):
    @tool(approval=Approver(name="boss", metadata={"role": "boss"}))
    async def refund(order: str, amount: float) -> str:
        return "paid"

    agent, chat = start(ScriptedModel(refunding(), default=echo), tools=[refund])
    call, boss = chat.pending[0].id, {"actor": "ana", "metadata": {"role": "boss"}}
    agent.send("chat", Reject(call=call), **boss)
    with pytest.raises(EventRefused, match="may not answer"):
        agent.fork(call, at=2, replace=Approve(), actor="bo")
    with pytest.raises(EventRefused, match="bad arguments"):
        agent.fork(call, at=2, replace=Approve(arguments={"order": "7"}), **boss)
    assert agent.fork(call, at=2, replace=Approve(), **boss).event.content == "paid"


class WhichRow(Question[int]):
    async def answered(self, run: Run, row: int) -> str:
        return f"row {row}"


def test_replacing_any_record_of_a_family_with_itself_gives_the_same_story(shop):
    """A chat with a plain call, a question and a sub-agent that needs approval."""

    async def book() -> WhichRow:
        return WhichRow(text="Which row?")

    def model(*calls):
        return ScriptedModel(default=lambda request: echo(request) or list(calls))

    def answer_all(run):
        while run.pending:
            call = run.pending[0]
            answer = Approve(call=call.id) if "Approve" in call.takes else Respond(call=call.id, answer=12)
            run = agent.send(run.id, answer)
        return run

    billing = tool(assistant(model(refunding()), tools=[shop.refund]), name="billing")
    calls = tool_call(shop.lookup, order="7"), tool_call(book), tool_call(billing, content="Refund 7")
    agent = Agent(assistant(model(*calls), tools=[shop.lookup, book, billing], chat=False))
    family, replaced = [answer_all(agent.run(UserQueryReceived(content="Hi"), id="chat"))], 0
    for run in family:
        family += run.children
        for record in run.records:
            if record.type in ("ToolCallSucceeded", "LLMResponseReceived"):
                same = Reply(**record.data["reply"]) if "reply" in record.data else record.data["result"]
            elif record.type in ("Approve", "Respond", "FinalResponseReady"):
                same = run._registry().event_of(record)
            else:
                continue
            done = len(shop.done)
            fork = agent.fork(run.id, at=record.seq, replace=same, hold=True)
            assert len(shop.done) == done
            assert family[0].compare(answer_all(agent.resume(fork.id))).difference is None, record
            assert len(shop.done) - done <= len(fork.repeats), record
            replaced += 1
    assert replaced == 12


@pytest.mark.parametrize("then", ["send", "cancel"])
def test_a_held_chat_keeps_its_waiting_call_past_its_timeout(start, shop, then, tmp_path):
    with VirtualClock() as clock:
        agent, _ = start(ScriptedModel(refunding(), default=echo), approval_timeout=100)
        clock.advance(50, agent)
        [call] = agent.fork("chat", new_id="f", hold=True).children
        if then == "send":
            assert agent.send("f", Approve(call=call.id)).event.content == "paid 250"
            return
        clock.advance(100, agent)
        assert (agent.get("chat").state, agent.get(call.id).state) == ("answered", "awaiting_approval")
        agent.export(tmp_path / "f.jsonl", ["f"])
        assert "f" in Agent(agent.machine).import_(tmp_path / "f.jsonl")
        assert [child.status for child in agent.cancel("f").children] == ["cancelled"]


def test_what_interrupted_a_wait_for_approval_can_be_a_query_instead(start, shop):
    agent, _ = start(ScriptedModel(refunding(), default=lambda request: request.messages[-1].content))
    at = seq_of(agent.send("chat", Interrupt()), "Interrupt")
    stopped = agent.fork("chat", at=at, replace=Interrupt())
    assert (stopped.state, [child.status for child in stopped.children]) == ("interrupted", ["cancelled"])
    fork = agent.fork("chat", at=at, replace=UserQueryReceived(content="And?"))
    answered = agent.send(fork.id, Approve(call=fork.pending[0].id))
    assert (answered.event.content, len(shop.done)) == ("And?", 1)
