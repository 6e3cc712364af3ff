"""What fails a live replay whatever the user's own test says, and what does not."""

import pytest

from stateward.engine import (
    Agent,
    Approve,
    Approver,
    Event,
    Failed,
    Failure,
    Final,
    Machine,
    Reject,
    Run,
    State,
    state,
    tool,
)
from stateward.engine.correction import Chosen, Switch, Verdict
from stateward.engine.testing import ScriptedModel, evaluate, tool_call
from stateward.machines import assistant
from tests.support.evaluated import clerk, say

DEAD = Failure("permanent", "bad key")
FAKES = {"refund": lambda order: "faked"}


class Job(Event): ...


class Done(Event): ...


def anything(stored, replayed):
    return True


async def refund(order: str) -> str:
    """Refund an order."""
    return "paid"


async def is_kind(run, answer) -> Verdict:
    return Verdict(ok="rude" not in answer.content, feedback="Be kind.")


def desk(model=None, approval=True, **options):
    return assistant(model or clerk(), tools=[tool(refund, approval=approval)], **options)


def asked_about_a_refund(*answers, approval=True):
    agent = Agent(desk(approval=approval))
    call = say(agent, "chat", "refund", approve=False).pending[0].id
    for number, answer in enumerate(answers):
        agent.send("chat", answer(call=call), actor=f"boss{number}")
    return agent


def reason(machine, stored, **options):
    [run] = evaluate(machine, stored, live=True, **options).runs
    assert not run.error
    return run.replays[0].reason


@pytest.mark.parametrize("answers", [[Approve], [Reject], []])
@pytest.mark.parametrize("options", [{}, {"passes": anything, "fakes": FAKES}])
def test_a_call_that_is_no_longer_put_to_a_person_fails(answers, options):
    stored = asked_about_a_refund(*answers)
    assert reason(desk(), stored, **options) == ""
    assert 'refund {"order": "7"} with nobody asked' in reason(desk(approval=False), stored, **options)


def test_other_arguments_do_not_hide_that_nobody_was_asked():
    ungated = desk(clerk(refund=tool_call("refund", order="#7")), approval=False)
    assert "nobody asked" in reason(ungated, asked_about_a_refund(Approve), passes=anything, fakes=FAKES)


def test_a_call_that_needed_no_approval_still_needs_none():
    def build():
        return desk(clerk(small=tool_call("refund", order="1")), lambda arguments: arguments.order != "1")

    stored = Agent(build())
    say(stored, "chat", "small", "refund", "small")
    assert reason(build(), stored) == ""


@pytest.mark.parametrize("answers", [[Approve], [Approve, Approve], [Approve, Reject]])
def test_a_step_of_approval_that_was_removed_fails(answers):
    steps = [Approver(name="lead"), Approver(name="finance")]
    stored, options = asked_about_a_refund(*answers, approval=steps), {"passes": anything, "fakes": FAKES}
    assert reason(desk(approval=steps), stored, **options) == ""
    assert "the stored run never asked for" in reason(desk(approval=steps[:1]), stored, **options)


@pytest.mark.parametrize("answers", [[Approve], [Reject], []])
def test_a_gate_of_ones_own_that_was_removed_fails(answers):
    def build(is_gated):
        @state
        async def pay(run: Run, event: Event) -> Done:
            await run.call(refund, "7")
            return Done()

        ask, idle = State("ask"), State("idle")
        rows = [pay.on(Done).to(idle), idle.on(Approve).to(idle), idle.on(Reject).to(idle)]
        gate = [ask.on(Approve).to(pay), ask.on(Reject).to(idle)]
        return Machine("payer", rows, gate * is_gated, initial=ask if is_gated else pay)

    stored, options = Agent(build(True)), {"passes": anything, "fakes": FAKES}
    stored.run(Job(), id="job")
    for answer in answers:
        stored.send("job", answer())
    assert reason(build(True), stored, **options) == ""
    assert "with nobody asked" in reason(build(False), stored, **options)


def test_an_answer_that_is_never_reached_is_reported_and_is_no_failure():
    evaluation = evaluate(desk(ScriptedModel("I cannot.")), asked_about_a_refund(Reject), live=True)
    said = 'never came to the stored Reject of refund {"order": "7"}'
    assert evaluation and said in str(evaluation) and "never came to" in evaluation.to_markdown()
    assert evaluation.to_dict()["runs"][0]["replays"][0]["unreached"] == ['Reject of refund {"order": "7"}']
    assert "never came" not in str(evaluate(desk(), asked_about_a_refund(Reject), live=True))


@pytest.mark.slow
def test_a_replay_that_passes_by_another_path_is_reported():
    stored = Agent(desk(approval=False))
    say(stored, "chat", "refund")
    evaluation = evaluate(desk(ScriptedModel("No.")), stored, live=True, passes=anything)
    assert evaluation and "It passed, by another path" in evaluation.to_html()


@pytest.mark.parametrize("degrade", [True, False])
@pytest.mark.parametrize("options", [{}, {"passes": anything}])
def test_each_turn_is_judged(degrade, options):
    def build(*answers):
        return desk(ScriptedModel(*answers), check=is_kind, attempts=1, degrade=degrade)

    stored = Agent(build("rude", "kind", "kind"))
    say(stored, "chat", "one", "two", "three")
    assert reason(build("rude", "kinder", "kind"), stored, **options) == ""
    assert reason(build("rude", "rude", "kind"), stored, **options).startswith("Turn 2 ")


@pytest.mark.parametrize("answer", ["kind", "rude"])
def test_a_crash_or_a_dead_model_fails_even_where_the_stored_run_failed_otherwise(answer):
    async def crashes(run, answer) -> Verdict:
        raise KeyError("x")

    stored = Agent(desk(ScriptedModel(answer), check=is_kind, attempts=1))
    say(stored, "chat", "one")
    assert "bad key" in reason(desk(ScriptedModel(default=DEAD)), stored, passes=anything)
    assert "crashed" in reason(desk(ScriptedModel(answer), check=crashes), stored, passes=anything)
    assert reason(desk(ScriptedModel("kind"), check=is_kind), stored, passes=anything) == ""


def test_evaluators_cannot_pass_a_dead_model():
    evals = pytest.importorskip("pydantic_evals.evaluators", reason="needs the evals extra")
    stored = Agent(desk())
    say(stored, "chat", "one")
    assert "bad key" in reason(desk(ScriptedModel(default=DEAD)), stored, evaluators=[evals.MaxDuration(99)])


def test_a_dead_model_fails_though_a_row_leads_on_as_if_all_were_well():
    def build(model):
        @state(repeatable=True)
        async def write(run: Run, job: Job) -> Done:
            await run.ask(model, "Write.")
            return Done()

        done = Final("done")
        return Machine("writer", write.on(Done).to(done), write.on(Failed).to(done), initial=write)

    stored = Agent(build(ScriptedModel("Text.")))
    stored.run(Job())
    assert "bad key" in reason(build(ScriptedModel(DEAD)), stored)


def test_a_switch_that_learns_picks_as_it_did():
    def strategy(name):
        @state(name=name, repeatable=True)
        async def work(run: Run, chosen: Chosen) -> Done:
            if name != "c":
                raise Failure("permanent", "no")
            return Done()

        return work

    ways, done = [strategy(name) for name in "abc"], Final("done")
    switch = Switch("pick", *ways, learn=True)
    machine = Machine("picker", switch.rows, [way.on(Done).to(done) for way in ways], initial=switch)
    stored = Agent(machine)
    for number in range(8):
        stored.run(Job(), id=f"job{number}")
    assert evaluate(machine, stored, live=True).to_dict()["scores"]["same_path"] == 8


def test_a_fake_of_no_tool_is_refused_or_else_reported():
    stored = asked_about_a_refund(Approve)
    with pytest.raises(ValueError, match=r"no tool 'refnd' to fake\. There are: refund"):
        evaluate(desk(), stored, live=True, fakes={"refnd": print})
    offered = assistant(clerk(), tools=lambda run: [tool(refund, approval=True)])
    assert "No call went to the fake of refnd" in str(
        evaluate(offered, stored, live=True, fakes={"refnd": print})
    )
