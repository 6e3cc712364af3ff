"""A tool's event leaves its turn by a row, and a state of the user's own gives a turn a result."""

import anyio
import pytest
from pydantic import ValidationError

from stateward.engine import (
    Agent,
    Approve,
    Event,
    EventRefused,
    Failed,
    Failure,
    Final,
    Group,
    Machine,
    Reject,
    Retry,
    Run,
    State,
    hook,
    state,
    tool,
)
from stateward.engine.testing import Scenario, ScriptedModel, rehearse, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import Interrupt, ResultReady, RetryTurn, ToolAnswered, Turn, transcript
from tests.machines.assistants.messages import results
from tests.machines.assistants.phased import (
    NeedsReview,
    SignedIn,
    Store,
    chats,
    closed,
    crashes,
    failed,
    offered,
    query,
    said,
)
from tests.support.providers import PROTOCOLS, Answer, FakeProvider
from tests.support.time import virtual

SIGN_IN = tool_call("sign_in", name="ana")


class ToBilling(Event):
    pass


class ToSales(Event):
    pass


def transfer(to: str) -> ToBilling | ToSales:
    return ToBilling() if to == "billing" else ToSales()


def two_phases(model, tools, row=lambda anonymous: anonymous.on(SignedIn)):
    anonymous, member = (
        Turn(model, tools=tools, name="anonymous"),
        Turn(model, system="Serve.", name="member"),
    )
    return Machine("shop", chats(anonymous, member), row(anonymous).to(member), initial=anonymous)


def desks(model, **options):
    billing, sales = (Turn(model, tools=[transfer], name=name, **options) for name in ("billing", "sales"))
    front = Turn(model, tools=[transfer], name="front")
    staff = Group("staff", front, billing, sales)
    rows = staff.on(ToBilling).to(billing), staff.on(ToSales).to(sales)
    return Machine("desks", chats(front, billing, sales), rows, initial=front)


def test_the_next_turn_carries_on_at_once_and_gets_the_next_query():
    model = ScriptedModel(SIGN_IN, "Welcome.", "Again.")
    agent = Agent(two_phases(model, [Store().sign_in]))
    outcome = agent.run(query(), id="chat")
    assert outcome.path == ["anonymous.think", "anonymous.use_tools", "member.think", "member.answered"]
    assert said(model.requests[1]) == [
        ("system", "Serve."), ("user", "Hello"), ("assistant", ""), ("tool", '{"customer":"ana"}')
    ]  # fmt: skip
    assert (outcome.log.all(SignedIn), outcome.pending) == ([SignedIn(customer="ana")], [])
    assert agent.send("chat", query("More")).path[-2:] == ["member.think", "member.answered"]
    assert list(map(offered, model.requests)) == [["sign_in"], [], []]


@pytest.mark.anyio
async def test_the_turn_waits_for_approved_calls_and_an_approved_call_may_give_the_event(location):
    store = Store()
    async with Agent(store.machine(), store=location) as agent:
        outcome = await agent.arun(query(), id="chat")
        assert (outcome.state, store.done) == ("anonymous.approvals", ["sign_in"])
    for state_then in ("member.approvals", "member.answered"):
        async with Agent(store.machine(), store=location) as agent:
            outcome = await agent.asend("chat", Approve(call=agent.get("chat").pending[0].id))
            assert outcome.state == state_then
    assert results(store.model.requests[-1]) == ['{"customer":"ana"}', "subscribed", "Order 7 is upheld."]


def test_a_rejected_call_gives_no_event_and_does_not_hold_up_that_of_another():
    store = Store()
    agent = Agent(store.machine())
    outcome = agent.run(query(), id="chat")
    for _ in range(2):
        outcome = agent.send("chat", Reject(call=outcome.pending[0].id))
    assert (outcome.state, store.done) == ("member.answered", ["sign_in"]) and "review" not in outcome.path


def test_with_no_row_the_event_is_an_ordinary_result():
    model = ScriptedModel(SIGN_IN, "Welcome.")
    outcome = Agent(assistant(model, tools=[Store().sign_in])).run(query())
    assert outcome.path == ["think", "use_tools", "think", "answered"]
    assert (results(model.requests[1]), outcome.log.count(SignedIn)) == (['{"customer":"ana"}'], 0)


@pytest.mark.parametrize(("name", "phase"), [("ana", "member"), ("bo", "anonymous"), ("nobody", "anonymous")])
def test_a_guard_decides_and_sees_the_results(name, phase):
    def is_ana(log, event):
        return event.customer == "ana" and log.last(ToolAnswered).name == "sign_in"

    model = ScriptedModel(tool_call("sign_in", name=name), "Hello.")
    machine = two_phases(model, [Store().sign_in], lambda turn: turn.on(SignedIn).when(is_ana))
    outcome = Agent(machine).run(query())
    assert (outcome.state, outcome.log.count(SignedIn)) == (f"{phase}.answered", phase == "member")
    assert len(results(model.requests[1])) == 1


def test_a_guard_that_raises_is_a_bug_and_not_a_refusal():
    machine = two_phases(
        ScriptedModel(SIGN_IN), [Store().sign_in], lambda t: t.on(SignedIn).when(lambda log, e: 1 / 0)
    )
    outcome = Agent(machine).run(query())
    assert (outcome.state, outcome.event.source, outcome.event.error) == (
        "failed",
        "guard",
        "ZeroDivisionError",
    )


@virtual
async def test_a_guard_that_stops_passing_at_the_last_moment_leaves_an_ordinary_result():
    opened = []

    def is_open(log, event):
        opened.append(log.now)
        return log.now < opened[0] + 30

    @hook("wrap", "state")
    async def slow(call, proceed):
        result = await proceed(call.input)
        await anyio.sleep(60)
        return result

    model = ScriptedModel(SIGN_IN, "Hello.")
    machine = two_phases(model, [Store().sign_in], lambda turn: turn.on(SignedIn).when(is_open))
    async with Agent(machine, hooks=[slow]) as agent:
        assert (await agent.arun(query())).state == "anonymous.answered"
    assert len(opened) == 2 and results(model.requests[1]) == ['{"customer":"ana"}']


def test_a_bound_runs_out_and_a_stay_row_does_not_take_a_tools_event():
    model = ScriptedModel(*[tool_call(transfer, to=to) for to in ("sales", "sales", "billing")], "Done.")
    turn = Turn(model, tools=[transfer])
    rows = turn.on(ToSales).at_most(1).to(turn), turn.on(ToBilling).stay()
    outcome = Agent(Machine("m", chats(turn), rows, initial=turn)).run(query())
    assert (outcome.state, outcome.log.count(ToSales), outcome.log.count(ToBilling)) == ("answered", 1, 0)


@pytest.mark.parametrize("to", ["billing", "sales"])
@pytest.mark.parametrize("approval", [False, True])
@pytest.mark.parametrize("returns", [ToBilling | ToSales, Event, None])
def test_events_with_the_same_fields_keep_their_class(to, approval, returns):
    def route(to: str):
        return transfer(to)

    if returns:
        route.__annotations__["return"] = returns
    model = ScriptedModel(tool_call(route, to=to), "Hello.")
    front = Turn(model, tools=[tool(route, approval=approval)])
    billing, sales = Turn(model, name="billing"), Turn(model, name="sales")
    rows = front.on(ToBilling).to(billing), front.on(ToSales).to(sales)
    agent = Agent(Machine("m", chats(front, billing, sales), rows, initial=front))
    for call in agent.run(query(), id="chat").pending:
        agent.send("chat", Approve(call=call.id))
    assert agent.get("chat").state == f"{to}.answered"


def test_of_two_events_the_first_in_the_reply_wins_and_the_model_is_told_of_the_other():
    model = ScriptedModel([tool_call(transfer, to=to) for to in ("sales", "billing", "sales")], "Hello.")
    outcome = Agent(desks(model)).run(query())
    assert (outcome.state, outcome.log.count(ToBilling)) == ("sales.answered", 0)
    first, passed_over, same = results(model.requests[1])
    assert first == same == "{}" and "Nothing was done about this result" in passed_over


def test_an_event_that_no_row_takes_gives_way_to_a_later_one():
    model = ScriptedModel([tool_call(transfer, to="sales"), SIGN_IN], "Hello.")
    assert Agent(two_phases(model, [transfer, Store().sign_in])).run(query()).state == "member.answered"


def test_a_call_in_doubt_hands_over_in_the_phase_that_made_it():
    def pay() -> str:
        raise Failure("unknown", "no reply")

    model = ScriptedModel([SIGN_IN, tool_call(pay)])
    assert Agent(two_phases(model, [Store().sign_in, pay])).run(query()).state == "anonymous.handed_over"


def test_hand_offs_back_and_forth_are_proved_to_end_and_do():
    def bounce(request):
        return tool_call(transfer, to="sales" if len(request.messages) % 4 == 1 else "billing")

    machine = desks(ScriptedModel(default=bounce), rounds=3, repeats=50)
    report = machine.check(strict=True)
    assert report and report.visits_per_turn["sales.use_tools"] == 3
    outcome = Agent(machine).run(query())
    assert (outcome.event.code, outcome.path.count("sales.use_tools")) == ("rounds", 3)


def test_check_knows_which_turn_can_produce_an_event():
    report = Store().machine().check(strict=True)
    assert report and not report.notes and "'member' is entered only after SignedIn" in "".join(report.proved)
    [dead] = two_phases("ollama:any", [transfer]).check().warnings
    assert (dead.rule, "SignedIn" in dead.message) == ("dead row", True)


def test_check_notes_an_event_that_can_be_sent_from_outside_and_an_internal_one_is_refused():
    [note] = two_phases("ollama:any", [transfer], lambda turn: turn.on(ToSales)).check(strict=True).notes
    assert note.rule == "outside event" and "class ToSales(Event, internal=True)" in note.message
    agent = Agent(Store().machine())
    agent.run(query(), id="chat")
    with pytest.raises(EventRefused):
        agent.send("chat", SignedIn(customer="mallory"))
    assert agent.get("chat").state == "anonymous.approvals"


@pytest.mark.anyio
async def test_an_event_that_is_not_internal_can_still_be_sent_while_the_tools_work():
    entered = anyio.Event()

    async def slow() -> ToSales:
        entered.set()
        await anyio.sleep_forever()

    model = ScriptedModel(tool_call(slow), "Hello.")
    async with Agent(two_phases(model, [slow], lambda turn: turn.on(ToSales))) as agent:
        await agent.asend("chat", query(), start=True, wait=False)
        await entered.wait()
        outcome = await agent.asend("chat", ToSales(), actor="ana")
    assert outcome.state == "member.answered" and "cancelled" in results(model.requests[1])[0]
    assert [(r.origin, r.actor) for r in outcome.records if r.type == "ToSales"] == [("outside", "ana")]


@virtual
async def test_each_phase_defers_queries_takes_an_interrupt_and_closes_when_idle():
    store = Store()
    async with Agent(store.machine()) as agent, agent.serving():
        outcome = await agent.arun(query(), id="chat")
        await agent.asend("chat", query("Held"))
        outcome = await agent.asend("chat", Approve(call=outcome.pending[0].id))
        assert outcome.state == "member.approvals"
        outcome = await agent.asend("chat", Interrupt())
        assert outcome.path[-3:] == ["member.interrupted", "member.think", "member.answered"]
        assert outcome.event.content == "Last: Held"
        await anyio.sleep(31 * 86_400)
        assert agent.get("chat").state == "closed"


def test_rows_may_lead_from_where_one_phase_waits_to_where_another_does():
    class SignOut(Event):
        pass

    model = ScriptedModel(SIGN_IN, "Welcome.", "Who are you?")
    anonymous, member = Turn(model, tools=[Store().sign_in], name="anonymous"), Turn(model, name="member")
    rows = anonymous.on(SignedIn).to(member), member.between_turns.on(SignOut).to(anonymous.between_turns)
    agent = Agent(Machine("m", chats(anonymous, member), rows, initial=anonymous))
    agent.run(query(), id="chat")
    agent.send("chat", SignOut())
    assert agent.send("chat", query()).state == "anonymous.answered"


def complain(order: str) -> NeedsReview:
    return NeedsReview(order=order)


def reviewed(model, *more):
    """A chat in which a person reviews each complaint, and may tell the model things between turns."""
    turn, review = Turn(model, tools=[complain, *more]), State("review")
    return Machine(
        "m",
        chats(turn),
        turn.on(NeedsReview).to(review),
        review.on(ResultReady).to(turn),
        review.on(Interrupt).to(turn.between_turns),
        review.after(3600).to(closed),
        turn.on(ResultReady).stay(),
        turn.between_turns.on(ResultReady).to(turn),
        initial=turn,
    )


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_result_replaces_that_of_its_own_call_and_no_prompt_is_rewritten(protocol, tmp_path):
    def lookup() -> str:
        return "found"

    calls = [("lookup", {}), ("complain", {"order": "7"}), ("lookup", {})]
    with FakeProvider(Answer(calls=calls, thinking="Hmm."), "Upheld.", "It has shipped.", "Bye.") as fake:
        with Agent(reviewed(fake.model(protocol), lookup), store=tmp_path / "runs.db") as agent:
            assert agent.run(query(), id="chat").state == "review"
        with Agent(reviewed(fake.model(protocol), lookup), store=tmp_path / "runs.db") as agent:
            agent.send("chat", ResultReady(content="Upheld by Ana."))
            agent.send("chat", ResultReady(content="The parcel has left."))
            outcome = agent.send("chat", query("Thanks"))
            prompts, whole = [list(p.messages) for p in outcome.prompts.values()], transcript(outcome)
    assert results(fake.requests[1]) == ["found", "Upheld by Ana.", "found"]
    assert said(fake.requests[2])[-2:] == [("assistant", "Upheld."), ("user", "The parcel has left.")]
    assert len(prompts) == 4 and all(whole[: len(prompt)] == prompt for prompt in prompts)


def test_a_review_that_gives_no_result_leaves_the_event_as_the_result():
    model = ScriptedModel(tool_call(complain, order="7"), "Well.")
    agent = Agent(reviewed(model))
    agent.run(query(), id="chat")
    agent.send("chat", Interrupt())
    agent.send("chat", query("So?"))
    assert results(model.requests[1]) == ['{"order":"7"}']


def test_a_reviewer_may_be_a_model_and_may_add_to_its_result():
    model = ScriptedModel(tool_call(complain, order="7"), "Fair.", "It is upheld.")

    @state
    async def review(run: Run, needed: NeedsReview) -> ResultReady:
        run.emit(ResultReady(content="Reviewed."))
        return ResultReady(content=(await run.ask(model, "Is it fair?")).text)

    turn = Turn(model, tools=[complain])
    rows = turn.on(NeedsReview).to(review), review.on(ResultReady).to(turn)
    Agent(Machine("m", chats(turn), rows, initial=turn)).run(query())
    assert said(model.requests[-1]) == [("user", "Hello"), ("assistant", ""), ("tool", "Reviewed.\n\nFair.")]


def test_with_no_call_pending_it_joins_a_query_that_has_not_been_sent():
    @state
    async def look_up(run: Run, event: Event) -> ResultReady:
        return ResultReady(content="She is a gold member.")

    model = ScriptedModel("Hello.")
    turn = Turn(model)
    rows = turn.rows(answered=Final("done"), handed_over=failed, failed=failed)
    machine = Machine(
        "m", rows, look_up.on(ResultReady).to(turn), look_up.on(Failed).to(failed), initial=look_up
    )
    outcome = Agent(machine).run(query())
    assert said(model.requests[0]) == [("user", "Hello\n\nShe is a gold member.")]
    assert transcript(outcome)[0] == model.requests[0].messages[0]


def test_it_never_joins_a_query_that_has_been_sent():
    model = ScriptedModel(Failure("permanent", "down"), "Back.")
    agent = Agent(reviewed(model))
    agent.run(query(), id="chat")
    agent.send("chat", ResultReady(content="Be quick."))
    assert [role for role, _ in said(model.requests[1])] == ["user", "assistant", "user"]
    assert said(model.requests[1])[::2] == [("user", "Hello"), ("user", "Be quick.")]


def test_one_that_comes_while_calls_wait_is_given_after_their_results():
    store = Store()
    model = ScriptedModel(tool_call("subscribe"), "Done.")
    agent = Agent(reviewed(model, store.subscribe))
    [call] = agent.run(query(), id="chat").pending
    agent.send("chat", ResultReady(content="Be quick."))
    agent.send("chat", Approve(call=call.id))
    assert results(model.requests[1]) == ["subscribed"] and said(model.requests[1])[-1] == (
        "user",
        "Be quick.",
    )


@pytest.mark.parametrize("content", ["", " \n"])
def test_a_blank_result_is_refused_since_providers_reject_it(content):
    with pytest.raises(ValidationError):
        ResultReady(content=content)


@pytest.mark.slow
def test_a_crash_at_any_record_loses_no_event_and_repeats_no_call():
    scenario = Scenario(Store.machine, query(), deps=Store, answers=[lambda run: Approve(call=run.id)] * 2)
    in_doubt = 0
    for trial in crashes(scenario):
        outcome, store = trial.outcome, trial.deps
        assert len(store.done) == len(set(store.done)), trial.script
        if outcome.log.count(Failed):
            in_doubt += 1
            assert outcome.log.last(Failed).kind == "unknown"
        else:
            assert (outcome.log.count(SignedIn), outcome.log.count(NeedsReview)) == (1, 1), trial.script
            assert results(store.model.requests[-1])[-1] == "Order 7 is upheld."
    assert in_doubt == 3  # a crash inside each of the three calls


@pytest.mark.slow
def test_a_rehearsal_takes_the_rows_of_a_tools_event_and_of_a_retry():
    def machine(store):
        model = ScriptedModel(default=lambda request: "Hello." if results(request) else SIGN_IN)
        turn = Turn(model, tools=[store.sign_in], retry=Retry(attempts=1))
        return Machine("m", chats(turn), turn.on(SignedIn).to(Final("done")), initial=turn)

    def once(outcome, store):
        return len(store.done) <= 1

    scenario = Scenario(machine, query(), deps=Store, answers=[RetryTurn()], invariants=[once])
    result = rehearse(scenario, combinations=0)
    assert result, result
    untaken = " ".join(map(str, result.untaken))
    assert "Interrupt" in untaken and "SignedIn" not in untaken and "RetryTurn" not in untaken


@pytest.mark.slow
def test_a_long_chat_is_reviewed_from_its_snapshots(tmp_path):
    model = ScriptedModel(
        default=lambda r: "Well." if r.messages[-1].role == "tool" else tool_call(complain, order="7")
    )
    for n in range(20):
        with Agent(reviewed(model), store=tmp_path / "runs.db") as agent:
            agent.send("chat", query(str(n)), start=True)
        with Agent(reviewed(model), store=tmp_path / "runs.db") as agent:
            agent.send("chat", ResultReady(content=f"Review {n}"))
            has_snapshot = agent._store.snapshot("chat") is not None
    assert has_snapshot and results(model.requests[-1]) == [f"Review {n}" for n in range(20)]
