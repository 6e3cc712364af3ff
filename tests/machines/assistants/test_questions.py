import json
from datetime import date, timedelta
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, SecretStr

from stateward.diagrams import diff
from stateward.engine import (
    Agent,
    Approve,
    Event,
    EventRefused,
    Failure,
    Machine,
    Question,
    Reject,
    Respond,
    Run,
    ToolCallRequested,
    ToolCallSucceeded,
    UserQueryReceived,
    at_most_once,
    hook,
    only_after,
    tool,
)
from stateward.engine.runtime.commit_buffer import CommitBuffer
from stateward.engine.testing import Scenario, ScriptedModel, VirtualClock, replay, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import Interrupt, Turn, transcript
from tests.engine.views.test_compatibility import findings
from tests.machines.assistants.crashes import breaches_after_a_crash
from tests.machines.assistants.messages import echo
from tests.support.kit import done, gave_up
from tests.support.processes import ForkedProgram

GO = UserQueryReceived(content="Go")


class Seat(BaseModel):
    row: int = Field(ge=1, le=30)
    window: bool = False


class WhichSeat(Question[Seat]):
    hold: str

    async def answered(self, run: Run, seat: Seat) -> "str | WhichSeat":
        if seat.row == 13:
            return WhichSeat(text="There is no row 13. Which seat?", hold=self.hold)
        run.deps.append(f"booked {seat.row} on {self.hold}")
        return f"row {seat.row}"


@tool
async def book(run: Run, flight: str) -> WhichSeat:
    """Hold a place on a flight, and then book a seat."""
    run.deps.append(f"held {flight}")
    return WhichSeat(text="Which seat?", hold=f"hold-{flight}", timeout=timedelta(minutes=10))


def booking(*flights, **options):
    calls = [tool_call(book, flight=flight) for flight in flights or ["LX1"]]
    return assistant(ScriptedModel(default=echo(calls)), **{"tools": [book], **options})


def asking(question, returns=None, **options):
    """A chat whose one tool has returned this."""

    def ask():
        return question

    ask.__annotations__["return"] = returns or type(question)
    agent = Agent(assistant(ScriptedModel(default=echo(tool_call(ask))), tools=[tool(ask, **options)]))
    return agent, agent.run(GO, id="chat")


def answer(agent, value):
    return agent.send("chat", Respond(call=agent.get("chat").pending[0].id, answer=value))


def test_the_tools_further_code_gets_the_typed_answer_and_nothing_runs_twice(location):
    done = []
    assert booking().check(strict=True)
    with Agent(booking(), store=location, deps=done) as agent:
        [waiting] = agent.run(GO, id="chat").pending
    asked = waiting.event
    assert (asked.text, asked.name, asked.arguments) == ("Which seat?", "book", {"flight": "LX1"})
    assert (asked.answer_schema, waiting.takes) == (Seat.model_json_schema(), ("Respond", "Reject"))
    assert waiting.deadline - waiting.updated == pytest.approx(600, abs=1)
    with Agent(booking(), store=location, deps=done) as agent:
        assert answer(agent, {"row": 13}).pending[0].event.text.startswith("There is no row 13")
        outcome = answer(agent, {"row": 12})
        assert (outcome.event.content, done) == ("row 12", ["held LX1", "booked 12 on hold-LX1"])
        [requested], [succeeded] = map(outcome.children[0].log.all, (ToolCallRequested, ToolCallSucceeded))
    assert (requested.call, succeeded.result) == (succeeded.call, "row 12")


@pytest.mark.parametrize(
    ("question", "returns", "wrong", "why", "right"),
    [
        (Question[int](text="?"), None, "5", "valid integer", 5),
        (Question[int](text="?"), None, True, "valid integer", 0),
        (Question[bool](text="?"), None, "yes", "valid boolean", False),
        (Question[date](text="?"), None, "soon", "valid date", "2030-01-02"),
        (Question[Seat](text="?"), None, {"row": 99}, "row.*less than", {"row": 1, "window": True}),
        (Question(text="?"), None, None, "valid string", ""),
        (Question(text="?", choices=["a", "b"]), None, "c", 'one of \\["a", "b"\\]', "b"),
        (Question(text="?", choices=[1, 2]), str | Question[int], 3, "one of", 2),
        (Question(text="?"), Question[Annotated[int, Field(ge=1)]], 0, "greater than", 1),
    ],
)
def test_a_wrong_answer_is_refused_and_the_model_gets_the_right_one(question, returns, wrong, why, right):
    agent, outcome = asking(question, returns)
    [waiting] = outcome.pending
    assert waiting.event.answer_schema.get("enum", []) == question.choices
    for id in ("chat", waiting.id):
        with pytest.raises(EventRefused, match=f"still waits.*{why}"):
            agent.send(id, Respond(call=waiting.id, answer=wrong))
    assert agent.get(waiting.id).records == waiting.records
    assert json.loads(answer(agent, right).event.content) == {"question": "?", "answer": right}


def test_a_question_takes_no_approval_and_no_answer_that_names_no_call():
    agent, outcome = asking(Question(text="?"))
    for event in (Approve(call=outcome.pending[0].id), Respond(answer="x")):
        with pytest.raises(EventRefused):
            agent.send("chat", event)
    assert agent.get("chat").pending[0].records == outcome.pending[0].records


def test_a_tool_that_need_not_ask_gives_its_result_at_once():
    assert asking("known", str | Question[str])[1].event.content == "known"


@pytest.mark.parametrize("returns", [str, object, Question[str]])
def test_a_question_that_the_annotation_does_not_name_is_a_bug_that_says_so(returns):
    _, outcome = asking(Question[int](text="?"), returns)
    assert (outcome.status, outcome.event.message[-24:]) == ("failed", " Write -> Question[int].")


def test_a_question_that_could_not_be_made_again_is_not_asked():
    class Secretive(Question[str]):
        token: SecretStr

    _, outcome = asking(Secretive(text="?", token="hunter2"))
    assert outcome.status == "failed" and "secrets are never journalled" in outcome.event.message


def test_questions_of_one_reply_each_get_their_own_answer():
    agent = Agent(booking("A", "B"), deps=[])
    first, second = agent.run(GO, id="chat").pending
    agent.send("chat", Respond(call=second.id, answer={"row": 2}))
    assert agent.send("chat", Respond(call=first.id, answer={"row": 1})).event.content == "row 1 | row 2"


def test_a_declined_or_lapsed_question_is_told_to_the_model_and_the_call_counts_as_made():
    done = []
    with VirtualClock() as clock:
        agent = Agent(booking("A", "B", require=at_most_once(book, per="flight")), deps=done)
        agent.send("chat", Reject(call=agent.run(GO, id="chat").pending[0].id, reason="No thanks"))
        clock.advance(timedelta(minutes=10), agent)
        assert agent.get("chat").event.content.split(" | ") == [
            "The tool asked 'Which seat?', and the user declined to answer, so it went no further. "
            "Their reason: No thanks",
            "The tool asked 'Which seat?', and nobody answered in time, so it went no further.",
        ]
        assert agent.send("chat", GO).event.content.count("refused by the rule") == 2
    assert sorted(done) == ["held A", "held B"]


def test_an_interrupt_withdraws_the_question_and_leaves_no_doubt():
    agent = Agent(booking(), deps=[])
    [waiting] = agent.run(GO, id="chat").pending
    assert "withdrawn unanswered" in transcript(agent.send("chat", Interrupt()))[-1].content
    with pytest.raises(EventRefused):
        agent.send(waiting.id, Respond(answer={"row": 1}))
    assert agent.send("chat", GO).pending[0].state == "awaiting_answer"


def test_approval_comes_first_and_verify_sees_only_the_result():
    verified = []
    careful = tool(book.function, approval=True, verify=lambda *seen: verified.append(seen) or True)
    agent = Agent(booking(tools=[careful]), deps=[])
    agent.send("chat", Approve(call=agent.run(GO, id="chat").pending[0].id, arguments={"flight": "LX2"}))
    assert answer(agent, {"row": 3}).event.content.endswith("not wanted. Its result: row 3")
    assert [(args.flight, result) for args, result in verified] == [("LX2", "row 3")]


def test_hooks_see_one_call_with_its_arguments_and_its_result():
    seen = []

    @hook("before", "tool")
    def before(call):
        seen.append(("before", call.name, call.key))
        return {"flight": "LX9"}

    @hook("after", "tool")
    def after(call, result):
        seen.append(("after", call.name, call.key))
        return result.upper()

    agent = Agent(booking(), deps=(done := []), hooks=[before, after])
    agent.run(GO, id="chat")
    answer(agent, {"row": 13})
    assert (answer(agent, {"row": 1}).event.content, done[0]) == ("ROW 1", "held LX9")
    assert seen == [(part, "book", seen[0][2]) for part in ("before", "after")]


@pytest.mark.parametrize(
    ("code", "told"), [(1234, "secret"), (1, "refused by the rule"), (None, "refused by the rule")]
)
def test_a_tool_has_succeeded_for_a_rule_only_once_its_answer_is_accepted(code, told):
    class Code(Question[int]):
        def answered(self, run, given):
            if given != 1234:
                raise Failure("denied", "wrong code")
            return "signed in"

    def sign_in() -> Code:
        return Code(text="Your code?")

    def balance() -> str:
        return "secret"

    model = ScriptedModel(tool_call(sign_in), tool_call(balance), default=echo([]))
    agent = Agent(assistant(model, tools=[sign_in, balance], require=only_after(balance, sign_in)))
    call = agent.run(GO, id="chat").pending[0].id
    assert (
        told
        in agent.send("chat", Respond(call=call, answer=code) if code else Reject(call=call)).event.content
    )


def test_a_fork_can_answer_the_other_way():
    agent = Agent(booking(), deps=(done := []))
    agent.run(GO, id="chat")
    fork = agent.fork("chat")
    answer(agent, {"row": 1})
    assert agent.send(fork.id, Respond(call=fork.pending[0].id, answer={"row": 2})).event.content == "row 2"
    assert done.count("held LX1") == 1


@pytest.mark.slow
def test_no_crash_repeats_either_part_of_the_tool():
    def nothing_twice(outcome, done):
        return len(done) == len(set(done))

    answers = [Respond(answer={"row": 13}), Respond(answer={"row": 2})]
    scenario = Scenario(booking(chat=False), GO, deps=list, answers=answers, invariants=[nothing_twice])
    assert replay(scenario).deps == ["held LX1", "booked 2 on hold-LX1"]
    assert breaches_after_a_crash(scenario) == {}


@pytest.mark.slow
def test_a_process_killed_while_it_uses_the_answer_does_not_use_it_again(tmp_path):
    program = ForkedProgram(
        tmp_path,
        """
        import os
        from stateward.engine import Agent, Question, Respond, UserQueryReceived
        from stateward.engine.testing import ScriptedModel, tool_call
        from stateward.machines import assistant

        class HowMuch(Question[int]):
            def answered(self, run, amount):
                with open("ledger", "a") as ledger:
                    ledger.write(f"paid {amount}")
                os._exit(9)

        def pay() -> HowMuch:
            return HowMuch(text="How much?")

        agent = Agent(assistant(ScriptedModel(tool_call(pay)), tools=[pay]), store="runs.db")
        """,
    )
    program(
        "agent.send(agent.run(UserQueryReceived(content='Pay'), id='c').pending[0].id, Respond(answer=5))",
        exits=9,
    )
    assert program("o = agent.resume('c'); print(o.state, o.event.kind)") == "handed_over unknown"
    assert (tmp_path / "ledger").read_text() == "paid 5"


def test_a_new_message_can_withdraw_a_question():
    model = ScriptedModel(tool_call(book, flight="A"), "Then I will not.")
    agent = Agent(assistant(model, tools=[book], withdraw_on_query=True), deps=[])
    agent.run(GO, id="chat")
    assert agent.send("chat", UserQueryReceived(content="Never mind")).event.content == "Then I will not."
    told = [message.content for message in model.requests[1].messages]
    assert "withdrawn unanswered" in told[2] and told[-1] == "Never mind"


def test_the_code_that_takes_an_answer_may_change_the_phase():
    class SignedIn(Event):
        code: int

    class Code(Question[int]):
        def answered(self, run, code) -> SignedIn:
            return SignedIn(code=code)

    def sign_in() -> Code:
        return Code(text="Your code?")

    guest = Turn(ScriptedModel(tool_call(sign_in)), tools=[sign_in], name="guest")
    member = Turn(ScriptedModel("Welcome"), name="member")
    rows = [turn.rows(answered=done, handed_over=gave_up, failed=gave_up) for turn in (guest, member)]
    agent = Agent(Machine("shop", guest.on(SignedIn).to(member), rows, initial=guest))
    agent.run(GO, id="chat")
    assert answer(agent, 7).path[-2:] == ["member.think", "done"]


def test_a_function_of_the_run_cannot_offer_a_tool_that_asks():
    outcome = Agent(booking(tools=lambda run: [book])).run(GO)
    assert outcome.status == "failed" and "Give tools= a list" in outcome.event.message


def test_diff_shows_a_changed_question_and_the_waiting_call_that_it_strands():
    old, new = (asking(kind(text="?"))[0].machine for kind in (Question[int], Question[bool]))
    assert "questions of ask" in str(diff(old.to_graph(), new.to_graph()))
    assert "its question could not be answered" in str(findings(old, new, first=GO))
    assert not any(found.stranded for found in findings(old, old, first=GO))


def test_a_call_that_the_further_code_forgets_to_await_fails_the_tool():
    class Sure(Question[bool]):
        def answered(self, run, is_sure):
            run.call(len, "pay")
            return "paid"

    agent, _ = asking(Sure(text="Pay?"))
    answer(agent, True)
    records = agent.get("chat").children[0].records
    assert "run.call was never awaited" in str([r.data for r in records if r.type == "ToolCallFailed"])


def test_the_further_code_does_not_begin_in_a_run_that_is_being_cancelled(monkeypatch):
    async def fence():  # as on Temporal, where a cancellation is slow to arrive
        raise Failure("denied", "it is being cancelled")

    done = []
    agent = Agent(booking(), deps=done)
    agent.run(GO, id="chat")
    monkeypatch.setattr(CommitBuffer, "fence", property(lambda journal: fence if journal.parent else None))
    answer(agent, {"row": 3})
    assert done == ["held LX1"]
