import random
from datetime import timedelta

import anyio
import pytest

from stateward.diagrams import diff
from stateward.engine import (
    Agent,
    Approve,
    Approver,
    EventRefused,
    Reject,
    Run,
    ToolCallSucceeded,
    UserQueryReceived,
    tool,
)
from stateward.engine.hooks import Policy
from stateward.engine.testing import Scenario, ScriptedModel, VirtualClock, replay, tool_call
from stateward.machines import assistant
from tests.machines.assistants.crashes import breaches_after_a_crash
from tests.machines.assistants.messages import echo

CUSTOMER = Approver(name="customer", requester=True)
SUPERVISOR = Approver(name="supervisor", actors=["sam", "sue"])


def by_amount(args):
    return [CUSTOMER, SUPERVISOR] if args.amount > 500 else args.amount > 100 and CUSTOMER


class Desk:
    """A chat in which the model has asked for one refund."""

    def __init__(self, approval, amount=900, *, actor="ben", metadata=None, store=None, hooks=(), **options):
        self.paid = []

        @tool(approval=approval)
        async def refund(amount: int) -> str:
            self.paid.append(amount)
            return f"paid {amount}"

        model = ScriptedModel(default=echo(tool_call(refund, amount=amount)))
        self.machine = assistant(model, tools=[refund], **options)
        self.agent = Agent(self.machine, store=store, hooks=hooks)
        self.agent.run(UserQueryReceived(content="Refund"), id="chat", actor=actor, metadata=metadata)

    @property
    def waiting(self):
        return self.agent.get("chat").pending[0]

    def approve(self, actor, amount=None, **options):
        arguments = None if amount is None else {"amount": amount}
        return self.agent.send(
            "chat", Approve(call=self.waiting.id, arguments=arguments), actor=actor, **options
        )

    def refuses(self, actor, match, **options):
        """Both answers are refused, at both addresses, and nothing is written."""
        call, before = self.waiting.id, [run.records for run in self.agent.runs(children=True)]
        assert not self.waiting.event.may_answer(actor, options.get("metadata"))
        for id in ("chat", call):
            for answer in (Approve(call=call), Reject(call=call)):
                with pytest.raises(EventRefused, match=match):
                    self.agent.send(id, answer, actor=actor, **options)
        assert [run.records for run in self.agent.runs(children=True)] == before


def test_a_call_needs_the_customer_and_then_a_supervisor(location):
    desk = Desk(by_amount, store=location)
    assert desk.machine.check(strict=True)
    asked = desk.waiting.event
    assert (asked.approver, asked.later, asked.requester) == (CUSTOMER, (SUPERVISOR,), "ben")
    desk.refuses("sam", r"still waits for customer \(the person who asked\), and 'sam' may not")
    desk.approve("ben")
    desk.agent.close()
    desk.agent = Agent(desk.machine, store=location)
    asked = desk.waiting.event
    assert (asked.approver, asked.later, asked.approved, desk.paid) == (
        SUPERVISOR,
        (),
        ((CUSTOMER, "ben"),),
        [],
    )
    desk.refuses("ben", r"supervisor \('sam' or 'sue'\), and 'ben' may not")
    desk.refuses(None, "a send with no actor may not")
    assert (desk.approve("sue").event.content, desk.paid) == ("paid 900", [900])
    desk.agent.close()


def test_one_person_serves_for_both_steps_only_if_a_step_says_so():
    desk = Desk([CUSTOMER, SUPERVISOR], actor="sam")
    desk.approve("sam")
    desk.refuses("sam", "needs another person, since 'sam' has approved it as customer")
    desk = Desk([CUSTOMER, SUPERVISOR.model_copy(update={"distinct": False})], actor="sam")
    desk.approve("sam")
    desk.approve("sam")
    assert desk.paid == [900]


@pytest.mark.parametrize("approval", [[Approver(name="staff")] * 2, Approver(name="peer", requester=False)])
def test_leaving_out_the_actor_does_not_make_another_person(approval):
    Desk(approval).refuses(None, "Send the answer with actor=")


def test_metadata_counts_only_if_it_came_with_the_answer():
    manager = Approver(name="manager", metadata={"roles": "manager"})
    desk = Desk([manager, manager], metadata={"roles": "manager"})
    desk.refuses("eve", "with roles='manager'")
    desk.approve("mia", metadata={"roles": ["staff", "manager"]})
    desk.refuses("eve", "with roles='manager'")
    desk.refuses("eve", "with roles='manager'", metadata={"roles": "not a manager"})
    desk.approve("max", metadata={"roles": "manager"})
    assert desk.paid == [900]


def test_an_edit_over_a_threshold_brings_in_the_supervisor():
    desk = Desk(by_amount, 200)
    desk.approve("ben", 9_000)
    asked = desk.waiting.event
    assert (asked.approver, asked.arguments, asked.edited, desk.paid) == (
        SUPERVISOR,
        {"amount": 9_000},
        True,
        [],
    )
    assert 'changed the arguments to {"amount": 9000}' in desk.approve("sam", 9_000).event.content
    assert desk.paid == [9_000]


def test_a_supervisors_edit_goes_back_to_the_customer_and_an_edit_removes_no_step():
    desk = Desk(by_amount)
    desk.approve("ben", 50)
    desk.approve("sam", 20)
    assert (desk.waiting.event.approver, desk.waiting.event.arguments) == (CUSTOMER, {"amount": 20})
    desk.approve("ben", 20)  # the same arguments are no edit
    assert desk.paid == [20]


def test_an_edit_to_a_call_that_anybody_may_approve_is_made_at_once():
    desk = Desk(lambda args: args.amount > 100)
    desk.approve(None, 5_000)
    assert desk.paid == [5_000]


@pytest.mark.parametrize("seed", range(25))
def test_whatever_people_send_the_call_has_the_approvals_that_its_arguments_need(seed):
    chance = random.Random(seed)
    requester, first = chance.choice(["ben", "sam"]), chance.choice([200, 900])
    desk, amount, saw = Desk(by_amount, first, actor=requester), first, set()
    for _ in range(40):
        actor, edit = chance.choice(["ben", "sam", "sue", None]), chance.choice([None, None, 50, 200, 900])
        if desk.paid or not desk.waiting.event.may_answer(actor):
            continue
        edit = edit or (amount if desk.waiting.event.edited else None)
        try:
            desk.approve(actor, edit)
        except EventRefused as refusal:
            assert edit != amount and "approved these arguments already" in str(refusal)
            continue
        amount, saw = (amount, saw | {actor}) if edit in (None, amount) else (edit, {actor})
    assert desk.paid == [amount] and requester in saw
    assert max(first, amount) <= 500 or saw & {"sam", "sue"} - {requester}


def test_each_step_has_the_whole_timeout_and_the_model_is_told_which_one_lapsed():
    with VirtualClock() as clock:
        desk = Desk(by_amount, approval_timeout=timedelta(hours=1))
        clock.advance(timedelta(minutes=50), desk.agent)
        desk.approve("ben")
        clock.advance(timedelta(minutes=50), desk.agent)
        assert desk.waiting.event.approver == SUPERVISOR
        clock.advance(timedelta(minutes=10), desk.agent)
        assert desk.agent.get("chat").event.content.endswith("It was waiting for: supervisor.")


def test_a_supervisor_is_not_asked_about_an_edit_that_the_policy_forbids():
    desk = Desk(
        by_amount, hooks=[Policy(lambda call: call.input["amount"] < 1_000 or "too much", points=["tool"])]
    )
    outcome = desk.approve("ben", 5_000)
    assert (outcome.pending, desk.paid) == ([], []) and outcome.event.content.endswith("Error: too much")


def test_approval_may_look_at_the_run():
    def unless_staff(run, args):
        return run.actor != "sam"

    assert Desk(unless_staff, actor="sam").paid == [900]
    assert Desk(unless_staff).waiting.event.approver is None


def test_a_second_parameter_with_a_default_does_not_make_a_function_of_the_run():
    assert Desk(lambda args, limit=1_000: args.amount > limit).paid == [900]


@pytest.mark.parametrize("approval", [[], "sam", ["sam"], [CUSTOMER, True], lambda a, b, c: True])
def test_anything_else_is_refused_when_the_tool_is_made(approval):
    with pytest.raises(TypeError, match="an Approver, or a list"):
        Desk(approval)


def paying(approval):
    @tool(approval=approval)
    async def refund(run: Run, amount: int) -> str:
        run.deps.append(amount)
        return "paid"

    return assistant(ScriptedModel(default=echo(tool_call(refund, amount=900))), tools=[refund], chat=False)


def test_a_call_that_was_let_through_is_not_put_to_a_person_after_a_crash():
    machine = paying(lambda run, args: run.log.count(ToolCallSucceeded) > 0 or bool(run.deps))

    def paid_at_most_once(outcome, paid):
        return len(paid) <= 1

    scenario = Scenario(
        machine,
        UserQueryReceived(content="Go"),
        deps=list,
        answers=[Approve()],
        invariants=[paid_at_most_once],
    )
    assert breaches_after_a_crash(scenario) == {}


@pytest.mark.slow
def test_no_crash_pays_without_both_approvals():
    def paid_only_if_both_approved(outcome, paid):
        approvers = [r.actor for child in outcome.children for r in child.records if r.type == "Approve"]
        return paid == [] or (paid, approvers) == ([700], ["ben", "sam", "ben"])

    edited = Approve(arguments={"amount": 700})
    answers = [(Approve(), "ben"), (edited, "sam"), (edited, "ben")]
    scenario = Scenario(
        paying(by_amount), UserQueryReceived(content="Go"), deps=list, actor="ben", answers=answers,
        invariants=[paid_only_if_both_approved],
    )  # fmt: skip
    assert replay(scenario).deps == [700]
    assert breaches_after_a_crash(scenario) == {}


def test_an_approval_of_the_arguments_of_before_an_edit_does_not_count_for_the_new_ones():
    desk = Desk([SUPERVISOR, SUPERVISOR])
    desk.approve("sam", 9_000)  # while Sue's screen still shows 900
    with pytest.raises(EventRefused, match=r'Approve\(arguments=\{"amount": 9000\}\)'):
        desk.approve("sue")
    desk.approve("sue", 900)
    assert (desk.paid, desk.waiting.event.approved) == ([], ((SUPERVISOR, "sue"),))


@pytest.mark.anyio
async def test_one_person_answering_from_two_processes_at_once_approves_one_step(tmp_path):
    desk = await anyio.to_thread.run_sync(lambda: Desk([SUPERVISOR] * 2, store=tmp_path / "runs.db"))
    call, refused = desk.waiting.id, []

    async def approve():
        async with Agent(desk.machine, store=tmp_path / "runs.db") as agent:
            try:
                await agent.asend(call, Approve(), actor="sam")
            except EventRefused as error:
                refused.append(error)

    async with anyio.create_task_group() as group:
        for _ in range(3):
            group.start_soon(approve)
    assert (len(refused), desk.paid, desk.waiting.event.approved) == (2, [], ((SUPERVISOR, "sam"),))
    await anyio.to_thread.run_sync(desk.agent.close)


def test_check_and_diff_show_the_steps():
    both, one = paying([CUSTOMER, SUPERVISOR]), paying([CUSTOMER])
    assert "approval of customer (the person who asked), then supervisor ('sam' or 'sue')" in str(
        both.check()
    )
    assert "approval" in str(diff(both.to_graph(), one.to_graph()))
    assert not diff(both.to_graph(), paying([CUSTOMER, SUPERVISOR]).to_graph())
