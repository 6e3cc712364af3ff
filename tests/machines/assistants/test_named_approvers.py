"""Code cannot call a tool past its named approvers, and the reports say only what holds."""

import functools

import pytest

from stateward import diagrams
from stateward.diagrams.scene import compose
from stateward.diagrams.table import tabulate
from stateward.engine import (
    Agent,
    Approve,
    Approver,
    Each,
    Event,
    EventRefused,
    Failed,
    Final,
    Joined,
    Machine,
    Run,
    State,
    UserQueryReceived,
    at_most_once,
    only_after,
    state,
    tool,
)
from stateward.engine.testing import Scenario, ScriptedModel, rehearse, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import Turn
from tests.support.kit import Ok, done

customer = Approver(name="customer", requester=True)
supervisor = Approver(name="supervisor", metadata={"role": "supervisor"})
BOTH = "customer (the person who asked), then supervisor (with role='supervisor')"


def refund(order: str, amount: float) -> str:
    return "paid"


def exchange(order: str) -> str:
    return "exchanged"


def nested(approval, way=lambda held: held, rules=lambda held, outer: []):
    """What is paid when another tool calls one with this approval, and the kinds of that call's failures."""
    paid = []

    def pay(amount: float) -> str:
        paid.append(amount)
        return "paid"

    held = tool(pay, approval=approval)

    async def give_back(run: Run) -> str:
        return await run.call(way(held), amount=900)

    model = ScriptedModel(tool_call(give_back), "Done.")
    with Agent(assistant(model, tools=[held, give_back], require=rules(held, give_back))) as agent:
        outcome = agent.run(UserQueryReceived(content="Go"), id="c", actor="ann")
        if outcome.pending:
            outcome = agent.send("c", Approve(call=outcome.pending[0].id), actor="eve")
        records = [record for run in (outcome, *outcome.children) for record in run.records]
    failed = [r.data for r in records if r.type == "ToolCallFailed" and r.data["name"] != "give_back"]
    return paid, [failure["kind"] for failure in failed]


@pytest.mark.parametrize(
    "approval",
    [
        supervisor,
        [customer, supervisor],
        lambda args: supervisor if args.amount > 500 else False,
        lambda run, args: Approver(name="manager"),
        lambda args: supervisor if args.misspelt else False,
    ],
)
@pytest.mark.parametrize(
    "way",
    [
        lambda held: held,
        lambda held: held.function,
        functools.partial,
        lambda held: tool(held.function, name="other"),
    ],
)
def test_code_cannot_call_a_tool_past_its_named_approvers(approval, way):
    assert nested(approval, way) == ([], ["denied"])


def test_another_tools_approval_does_not_stand_for_them():
    assert nested(supervisor, rules=lambda *both: only_after(list(both), Approve)) == ([], ["denied"])


@pytest.mark.parametrize(
    "approval",
    [True, lambda args: True, lambda args: args.misspelt, lambda args: args.amount > 1000 and supervisor],
)
def test_code_still_skips_an_approval_that_names_nobody(approval):
    assert nested(approval) == ([900], [])


def desk(approval, *rules):
    return assistant(ScriptedModel(), tools=[tool(refund, approval=approval), exchange], require=rules)


def over(limit, *steps):
    return lambda args: list(steps) if args.amount > limit else False


def test_check_calls_an_approval_enforced_only_if_code_cannot_skip_it():
    named = str(desk([customer, supervisor]).check())
    assert f"- enforced: refund is called only with the approval of {BOTH}" in named
    for approval in (True, lambda args: args.amount > 1, over(1, supervisor)):
        report = str(desk(approval).check())
        assert "- enforced" not in report and "- asked when a model calls it: refund" in report
        assert "only_after(refund, Approve, each=True)" in report
    assert "each=True" not in str(desk(True, only_after(refund, Approve, each=True)).check())


def test_reports_say_what_an_allowance_is_counted_over():
    machine = desk(
        False, at_most_once([refund, exchange], per="order"), only_after([refund, exchange], Approve)
    )
    assert machine.check().tools["refund"] == (
        "at most once per order in one chat, shared by refund, exchange",
        "only after Approve, once in one chat, shared by refund, exchange",
    )
    table = diagrams.to_markdown(machine.to_graph())
    assert "at most once per order in one chat, shared by these tools" in table
    assert "in one chat" in machine.to_dot()


def test_a_child_that_is_not_part_of_the_chat_has_an_allowance_of_its_own():
    work = state(name="work", tools=[tool(refund)])(lambda run, event: Ok())
    each = Each("each", Machine("child", work.on(Ok).to(done), initial=work, require=at_most_once(refund)))
    machine = Machine("m", each.on(Joined).to(done), initial=each)
    assert machine.check().tools["refund"] == ("at most once in one run of child",)
    assert "at most once in one run of child" in machine.to_dot()


@pytest.mark.parametrize("approval", [[customer, supervisor], over(500, customer, supervisor)])
def test_pictures_say_who_must_approve(approval):
    machine = desk(approval)
    for text in (machine.to_dot(), machine.to_mermaid(), diagrams.to_markdown(machine.to_graph())):
        assert "customer" in text and "supervisor" in text


def test_the_manuals_recipe_leaves_three_boxes_for_each_phase():
    turns, end = [Turn(ScriptedModel(), tools=lambda run: [], name=name) for name in "ab"], Final("end")
    rows = [turn.chat_rows(closed=end, failed=end) for turn in turns]
    machine = Machine("m", turns[0].on(Ok).to(turns[1]), rows, initial=turns[0])
    scene = compose(tabulate(machine.to_graph()), collapse=["a", "a.between_turns", "b", "b.between_turns"])
    assert {box.lines[0].text for box in scene.boxes.values()} == {
        "end", "a", "a.between_turns", "a.hand_over", "b", "b.between_turns", "b.hand_over",
    }  # fmt: skip


def test_a_stored_picture_is_not_reused_for_other_approvers():
    assert desk([customer, supervisor]).fingerprint != desk([customer]).fingerprint


anyone = Approver(name="supervisor")


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ([customer, supervisor], [customer], "weakened"),
        (supervisor, anyone, "weakened"),
        (supervisor, True, "weakened"),
        (True, False, "weakened"),
        ([supervisor, supervisor], supervisor, "weakened"),
        (Approver(name="a", actors=["x"]), Approver(name="a", actors=["x", "y"]), "weakened"),
        ([customer, anyone], [customer, Approver(name="supervisor", distinct=False)], "weakened"),
        (over(500, customer, supervisor), over(500, customer, anyone), "weakened"),
        (over(500, customer, supervisor), over(500, customer), "weakened"),
        (over(500, supervisor), over(5000, supervisor), "may be weakened"),
        (supervisor, over(500, supervisor), "may be weakened"),
        ([customer], [customer, supervisor], "tightened"),
        (over(500, anyone), over(500, supervisor), "tightened"),
        (False, over(500, anyone), "tightened"),
        ([customer, supervisor], [supervisor, customer], "as strict"),
    ],
)
def test_diff_judges_a_change_of_approvers_once(old, new, verdict):
    changes = diagrams.diff(desk(old).to_graph(), desk(new).to_graph()).changes
    [change] = [str(change) for change in changes if change.what == "rule"]
    assert change.startswith(f"changed rule refund: {verdict}: ")
    assert not any("tool refund, approval" in str(change) for change in changes)
    assert not diagrams.diff(desk(old).to_graph(), desk(old).to_graph())


def test_diff_sees_an_event_opened_to_any_sender():
    def graph(internal):
        class SignedIn(Event, internal=internal):
            pass

        turn, end = Turn(ScriptedModel(), tools=lambda run: []), Final("end")
        return Machine(
            "shop", turn.chat_rows(closed=end, failed=end), turn.on(SignedIn).to(end), initial=turn
        ).to_graph()

    assert str(diagrams.diff(graph(True), graph(False))) == (
        "changed rule SignedIn: weakened: internal → any sender can send it"
    )
    assert "tightened" in str(diagrams.diff(graph(False), graph(True)))


@pytest.mark.parametrize("role", ["supervisor", "Supervisor"])
def test_a_rehearsal_says_which_answers_were_never_accepted(role):
    @tool
    async def pay() -> str:
        return "paid"

    @state(tools=[pay])
    async def paying(run, event) -> Ok:
        await run.call(pay)
        return Ok()

    def is_theirs(log, approved):
        if log._sender and log._sender.metadata != supervisor.metadata:
            raise EventRefused("they may not answer.")
        return True

    ask = State("ask")  # a whole assistant takes some hundreds of trials
    rows = ask.on(Approve).when(is_theirs).to(paying), paying.on(Ok).to(done), paying.on(Failed).to(done)
    scenario = Scenario(Machine("m", *rows, initial=ask), answers=[(Approve(), "sam", {"role": role})])
    result = rehearse(scenario, combinations=0)
    heading, *lines = str(result).splitlines()
    if role == "supervisor":
        assert "never accepted" not in str(result) and "never called" not in str(result)
        return
    assert "but 1 answer was never accepted" in heading
    assert (
        lines[0].startswith("- never accepted: answer 1, Approve by 'sam'") and "may not answer" in lines[0]
    )
    assert lines[1] == "- never called: pay"
    assert len(result.to_dict()["unaccepted"]) == 1
