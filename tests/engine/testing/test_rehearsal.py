import itertools
from dataclasses import replace

import pytest

from stateward.engine import (
    Approve,
    Failed,
    Limits,
    Machine,
    Reject,
    Retry,
    State,
    UserQueryReceived,
    recover,
    state,
    tool,
)
from stateward.engine.testing import Scenario, ScriptedModel, rehearse, replay, tool_call
from stateward.machines import assistant
from tests.support.families import items, joining
from tests.support.kit import Answer, Go, Note, Ok, asking, done, gave_up, single
from tests.support.shop import Shop, charged_once, scenario


def scripts(result):
    return {breach.name: breach.script for breach in result.breaches}


@pytest.fixture(scope="module")
def sound():
    return rehearse(scenario(), combinations=10)


@pytest.mark.slow
def test_a_sound_machine_comes_through_and_only_a_row_that_no_answer_fits_is_left(sound):
    assert sound, sound
    assert sound.trials > 100
    assert sound.untaken == ("ask --Order--> abandoned",)


@pytest.mark.slow
def test_the_picture_picks_out_the_rows_never_taken(sound):
    (marked,) = [
        line
        for line in sound.picture().render("dot").decode().splitlines()
        if "s_ask -> " in line and "never" in line
    ]
    assert "Order" in marked and "Resolved" not in marked


@pytest.mark.slow
def test_it_catches_a_double_charge_and_the_script_replays():
    (breach,) = rehearse(scenario("double charge"), combinations=0).breaches
    assert (breach.name, breach.script) == ("charged_once", ("tool:pay#1=lost-reply",))
    assert breach.message.startswith("the card was charged 2 times") and breach.reproducible
    assert replay(scenario("double charge"), breach.script).deps.charges == [40, 40]
    assert replay(scenario(), breach.script).deps.charges == [40]


def test_a_crash_between_an_effect_and_its_record_is_tried():
    assert replay(scenario("double charge"), ["record#3=crash-before"]).deps.charges == [40, 40]
    assert replay(scenario("double charge"), ["record#3=crash-after"]).deps.charges == [40]
    trial = replay(scenario(), ["record#2=crash-after"])
    assert (trial.outcome.path[:3], trial.deps.charges) == (["charge", "charge.verify", "charge.retry"], [40])


def test_it_finds_a_bug_that_only_a_crash_shows():
    async def work(run, go) -> Ok:
        run.deps.append("paid")
        return Ok()

    machine = single(work, lambda work: work.on(Failed).to(gave_up), repeatable=True)
    result = rehearse(
        Scenario(machine, deps=list, invariants=[lambda outcome, paid: len(paid) < 2]), combinations=0
    )
    assert list(scripts(result).values()) == [("record#2=crash-before",)]


@pytest.mark.slow
def test_it_catches_an_unrouted_failure_in_a_state_that_only_a_failure_leads_to():
    found = scripts(rehearse(scenario("unrouted failure"), combinations=0))
    assert list(found) == ["unrouted failure in courier"]
    assert [fault.partition("#")[0] for fault in found["unrouted failure in courier"]] == [
        "state:ship",
        "state:courier",
    ]


@pytest.mark.slow
def test_it_catches_an_endless_loop_that_needs_a_lasting_outage():
    short = replace(scenario("endless loop"), limits=Limits(steps=10))
    assert scripts(rehearse(short, combinations=0)) == {"endless loop": ("state:ship#1+=transient",)}


@pytest.mark.slow
def test_it_catches_a_bug_in_a_fallback_that_escalation_would_hide():
    (breach,) = rehearse(scenario("typo"), combinations=0).breaches
    assert breach.name == "bug in courier" and "AttributeError" in breach.message
    assert rehearse(replace(scenario("typo"), tolerate=["bug"]), combinations=0)


@pytest.mark.slow
def test_a_breach_that_needs_two_faults_is_found_in_combination_and_shrunk_to_them():
    async def work(run, event) -> Ok:
        return Ok()

    a, b, c = (state(name=name)(work) for name in "abc")
    rows = [[s.on(Ok).to(t), s.on(Failed).to(t)] for s, t in itertools.pairwise([a, b, c, done])]

    def a_or_c_worked(outcome, deps):
        failures = [r for r in outcome.records if r.type == "Failed" and r.data["code"] != "seconds"]
        return not {failure.source for failure in failures} >= {"a", "c"}

    given = Scenario(Machine("m", rows, initial=a), invariants=[a_or_c_worked])
    assert rehearse(given, combinations=0)
    result = rehearse(given, combinations=8, faults=6, seed=1)
    (breach,) = result.breaches
    assert len(breach.script) == 2 and replay(given, breach.script).broken
    assert not any(replay(given, [f]).broken for f in breach.script if f.startswith("state"))
    assert rehearse(given, combinations=8, faults=6, seed=1).to_dict() == result.to_dict()


def test_a_run_that_is_wrong_with_no_fault_is_reported_at_once():
    result = rehearse(replace(scenario(), invariants=[lambda outcome, shop: shop.nothing]))
    assert result.trials == 1 and "no fault is needed" in str(result) and "AttributeError" in str(result)


def test_state_outside_the_fakes_is_pointed_out():
    count = itertools.count()
    (breach,) = rehearse(replace(scenario(), invariants=[lambda outcome, shop: next(count) > 0])).breaches
    assert not breach.reproducible and "Keep all state in deps" in str(breach)


def test_silence_lets_the_next_answer_or_the_deadline_have_its_turn():
    machine = asking(lambda ask: ask.after(86_400).to(gave_up))
    given = Scenario(machine, answers=[Note(), Answer(text="a"), lambda waiting: Answer(text=waiting.state)])
    assert replay(given).outcome.event == Answer(text="a")
    assert replay(given, ["answer#2=silence"]).outcome.event == Answer(text="ask")
    assert replay(given, ["answer#2=silence", "answer#3=silence"]).outcome.state == "gave_up"
    assert rehearse(given, combinations=0).untaken == ()


def test_an_answer_is_taken_exactly_once_wherever_the_crash_falls():
    def heard_each_once(outcome, deps):
        assert [record.type for record in outcome.records] == ["Started", "Note", "Answer"]

    given = Scenario(
        asking(lambda ask: ask.on(Note).stay()), answers=[Note(), Answer()], invariants=[heard_each_once]
    )
    for nth, side in itertools.product((1, 2, 3), ("before", "after")):
        assert replay(given, [f"record#{nth}=crash-{side}"]).broken == {}


def test_a_hang_brings_out_a_working_states_timer():
    async def work(run, event) -> Ok:
        return Ok()

    machine = single(work, lambda work: work.on(Failed).to(gave_up), lambda work: work.after(30).to(gave_up))
    result = rehearse(Scenario(machine), combinations=0)
    assert result and result.untaken == ()
    unguarded = Scenario(single(work), limits=Limits(seconds=None))
    assert list(replay(unguarded, ["state:work#1=hang"]).broken) == ["hang in work"]


def test_a_monitor_is_played_for_as_long_as_it_is_told_with_pauses_between_answers():
    watching = State("watching")
    machine = Machine(
        "m", watching.on(Go).stay(), watching.after(100).to(watching), initial=watching, forever=True
    )
    trial = replay(Scenario(machine, answers=[Go(), 150, Go()], lasts=300))
    times = [
        (record.type, round(record.time - trial.outcome.created)) for record in trial.outcome.records[1:]
    ]
    assert times == [("Go", 0), ("Timeout", 100), ("Go", 150), ("Timeout", 200), ("Timeout", 300)]
    assert trial.broken == {}
    with pytest.raises(ValueError, match="lasts="):
        replay(Scenario(machine))


@pytest.mark.slow
def test_children_are_faulted_and_covered_and_their_scripts_replay_alike():
    async def work(run, go: Go) -> Ok:
        await run.call(run.deps.pay, go.n)
        return Ok()

    def each_charged_once(outcome, shop):
        assert len(set(shop.charges)) == len(shop.charges)

    child = single(work, lambda work: recover(work, retry=Retry(attempts=2), escalate=gave_up))
    given = Scenario(joining(child, over=items(1, 2)), deps=Shop, invariants=[each_charged_once])
    result = rehearse(given, combinations=5)
    assert result and result.untaken == (), result
    assert len({tuple(replay(given, ["tool:pay#2=permanent"]).deps.charges) for _ in range(8)}) == 1


def test_plain_functions_are_rehearsed_without_real_waits():
    def work(run, event) -> Ok:
        return Ok()

    machine = single(work, lambda work: recover(work, retry=Retry(wait=600, jitter=0), escalate=gave_up))
    outcome = replay(Scenario(machine), ["state:work#1=transient"]).outcome
    assert (outcome.status, round(outcome.updated - outcome.created)) == ("done", 600)


@pytest.mark.slow
def test_the_assistant_never_refunds_twice_or_without_approval():
    class Fakes(Shop):
        def __init__(self):
            super().__init__()
            self.model = ScriptedModel(tool_call("refund", amount=250), default="Done.")

    def machine(fakes):
        @tool(approval=True)
        async def refund(amount: int) -> None:
            """Pay an order back."""
            await fakes.pay(amount)

        return assistant(fakes.model, tools=[refund], chat=False)

    def only_if_approved(outcome, fakes):
        approvals = [r for child in outcome.children for r in child.records if r.type == "Approve"]
        return len(fakes.charges) <= len(approvals)

    given = Scenario(
        machine,
        UserQueryReceived(content="Refund it"),
        deps=Fakes,
        answers=[Approve(), Reject()],
        invariants=[charged_once, only_if_approved],
    )
    assert replay(given).deps.charges == [250]
    assert replay(given, ["model:scripted:model#1=transient"]).deps.charges == [250]
    result = rehearse(given, combinations=0)
    assert result, result


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("pay fails", "is not a fault"),
        ("record#1+=crash-after", "is not a fault"),
        ("tool:pay#1=silence", "Use one of: transient"),
        ("tool:pey#1=bug", "never came to tool:pey#1=bug. It came to: state:charge#1, tool:pay#1"),
    ],
)
def test_a_script_that_would_test_nothing_is_refused(fault, words):
    with pytest.raises(ValueError, match=words):
        replay(scenario(), [fault])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"deps": Shop()}, "fresh fakes"),
        ({"invariants": charged_once}, "a list of functions"),
        ({"invariants": [lambda outcome: True]}, "two arguments"),
        ({"answers": [Approve]}, "not an answer"),
        ({"answers": iter([])}, "takes a list"),
        ({"machine": "checkout"}, "needs a Machine"),
        ({"tolerate": ["all"]}, "'endless loop'"),
    ],
)
def test_a_wrong_scenario_says_what_to_write(change, words):
    with pytest.raises((TypeError, ValueError), match=words):
        replace(scenario(), **change)
