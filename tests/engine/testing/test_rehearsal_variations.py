"""A rehearsal varies a model's choices, and the codes and waits of failures."""

import enum
from dataclasses import replace
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from stateward.engine import (
    Choice,
    Event,
    Failed,
    Final,
    Limits,
    Machine,
    Message,
    Retry,
    UserQueryReceived,
    anywhere,
    recover,
    state,
)
from stateward.engine.testing import Scenario, ScriptedModel, rehearse, replay
from stateward.engine.testing.rehearsal.trial import play
from stateward.engine.testing.rehearsal.variations import Variations
from stateward.machines import assistant
from tests.support.kit import Ok, done, gave_up, single
from tests.support.shop import Shop, charged_once

other = Final("other")


def variations(scenario):
    return [str(fault) for fault in play(scenario, (), Variations()).candidates if fault.state]


def scripts(result):
    return {breach.name: breach.script for breach in result.breaches}


class Useful(Event):
    """It answers the question."""


class NotUseful(Event):
    query: str = Field(examples=["refund policy"])


def grading(bound=2):
    @state(repeatable=True)
    async def grade(run, event) -> Useful | NotUseful:
        return await run.choose(run.deps, "Is it useful?")

    again = grade.on(NotUseful)
    machine = Machine(
        "m",
        grade.on(Useful).to(done),
        (again.at_most(bound, otherwise=other) if bound else again).to(grade),
        anywhere.on(Failed).to(gave_up),
        initial=grade,
    )
    useful = {"choice": {"event": "Useful", "data": {}}}
    return Scenario(machine, deps=lambda: ScriptedModel(default=useful, name="m"))


@pytest.mark.slow
def test_a_model_makes_each_of_its_choices_once_and_every_time():
    result = rehearse(grading(), combinations=5)
    assert result and result.untaken == (), result
    once = replay(grading(), ["model:m#1=choose:NotUseful"]).outcome
    assert once.path == ["grade", "grade", "done"] and once.log.last(NotUseful).query == "refund policy"
    assert replay(grading(), ["model:m#1+=choose:NotUseful"]).outcome.state == "other"


def test_a_loop_that_only_the_model_ends_is_found():
    result = rehearse(replace(grading(None), limits=Limits(steps=10)), combinations=0)
    assert scripts(result) == {"endless loop": ("model:m#1+=choose:NotUseful",)}


class Urgency(enum.Enum):
    LOW = "low"
    HIGH = "very high"


class Detail(BaseModel):
    urgency: Urgency = Urgency.LOW


class Triaged(Event):
    topic: Literal["billing", "spam"]
    is_angry: bool
    details: list[Detail]
    score: float = Field(ge=0, le=1)
    order: str | None


TRIAGED = Triaged(topic="billing", is_angry=False, details=[Detail()], score=0.9, order="7")


def triaging(guard, target=other, **options):
    @state(repeatable=True)
    async def triage(run, event) -> Triaged:
        return await run.ask(run.deps, "Sort it.", output=Triaged)

    rows = [
        triage.on(Triaged).when(guard).to(target),
        triage.on(Triaged).to(done),
        triage.on(Failed).to(gave_up),
    ]
    machine = Machine("m", rows, initial=triage)
    return Scenario(machine, deps=lambda: ScriptedModel(default=TRIAGED, name="m"), **options)


def never_other(outcome, deps):
    return outcome.state != "other"


@pytest.mark.parametrize(
    ("guard", "choice"),
    [
        (lambda log, it: it.topic == "spam", "topic=spam"),
        (lambda log, it: it.is_angry, "is_angry=true"),
        (lambda log, it: any(d.urgency is Urgency.HIGH for d in it.details), "details.0.urgency=very%20high"),
        (lambda log, it: not it.details, "details=empty"),
        (lambda log, it: it.score < 0.5, "score=0.45"),
        (lambda log, it: it.order is None, "order=null"),
    ],
)
@pytest.mark.slow
def test_a_typed_answer_is_varied_where_a_guard_routes_on_it(guard, choice):
    given = triaging(guard, invariants=[never_other])
    (breach,) = rehearse(given, combinations=0).breaches
    assert breach.script == (f"model:m#1=choose:{choice}",)
    assert replay(given, breach.script).outcome.state == "other"


@pytest.mark.slow
def test_a_choice_that_changes_no_route_breaks_no_invariant_about_the_fakes_answer():
    def as_scripted(outcome, model):
        return outcome.state != "done" or outcome.event == TRIAGED

    given = triaging(lambda log, it: it.is_angry, invariants=[as_scripted])
    assert "model:m#1=choose:topic=spam" in variations(given)
    assert rehearse(given, combinations=30)


class Refund(Event):
    amount: int = Field(gt=5)


def test_a_union_of_events_is_varied_and_then_the_fields_of_each():
    @state(repeatable=True)
    async def decide(run, event) -> Ok | Refund:
        return await run.ask(run.deps, "What now?", output=Ok | Refund)

    machine = Machine(
        "m",
        decide.on(Ok).to(done),
        decide.on(Refund).when(lambda log, refund: refund.amount > 100).to(other),
        decide.on(Refund).to(done),
        decide.on(Failed).to(gave_up),
        initial=decide,
    )
    given = Scenario(
        machine, deps=lambda: ScriptedModel(default={"value": {}}, name="m"), invariants=[never_other]
    )
    result = rehearse(given, combinations=0)
    assert result.untaken == ()
    assert scripts(result) == {"never_other": ("model:m#1=choose:Refund", "model:m#1=choose:amount=101")}


def test_a_large_enum_is_bounded_and_the_value_that_a_guard_tests_is_among_those_tried():
    class Country(Event):
        code: Literal[tuple(f"c{n}" for n in range(300))]

    async def work(run, event) -> Country:
        return await run.ask(run.deps, "Where?", output=Country)

    ask = state(work)
    rows = [ask.on(Country).when(lambda log, it: it.code == "c299").to(other), ask.on(Country).to(done)]
    given = Scenario(
        Machine("m", rows, initial=ask), deps=lambda: ScriptedModel(default={"code": "c0"}, name="m")
    )
    choices = [each for each in variations(given) if "choose" in each]
    assert len(choices) == 32 and choices[0] == "model:m#1=choose:code=c299"


def paying(*rows, calls=("pay",), **options):
    async def work(run, event) -> Ok:
        for name in calls:
            await run.call(getattr(run.deps, name), 40 if name == "pay" else "parcel")
        return Ok()

    machine = single(work, *rows, lambda work: work.on(Failed).to(gave_up))
    return Scenario(machine, deps=Shop, **options)


class Code(enum.StrEnum):
    DECLINED = "declined"


FINAL_CODES = frozenset({"declined"})


def is_final(failure):
    return failure.code in FINAL_CODES


@pytest.mark.parametrize(
    ("guard", "faults"),
    [
        (lambda log, f: f.code == "declined", ["permanent:declined"]),
        (lambda log, f: f.code == Code.DECLINED, ["permanent:declined"]),
        (lambda log, f: is_final(f), ["permanent:declined"]),
        (lambda log, f: f.kind == "soft" and f.code in ("declined", "stolen"), ["soft:declined"]),
        (lambda log, f: f.code == "http_503", ["transient:http_503"]),
        (lambda log, f: (f.code or "").startswith("http_4"), ["permanent:http_400", "transient:http_429"]),
        (lambda log, f: f.code == "timeout", ["unknown:timeout", "lost-reply:timeout"]),
        (lambda log, f: (f.retry_after or 0) > 120, ["transient@121s"]),
        # No tool can fail like these.
        (lambda log, f: f.code in ("depth", "steps", "breaker_open", "context_overflow"), []),
        (lambda log, f: f.code in ("not_passed", "hops", "messages", "children"), []),
        (lambda log, f: f.code in ("no_run", "ended", "queue", "not_started"), []),
        (lambda log, f: f.kind == "transient" and f.code == "http_404", []),
        (lambda log, f: f.source == "model" and f.code == "declined", []),
    ],
)
def test_a_call_fails_with_each_code_that_a_guard_tests_and_that_it_could_have(guard, faults):
    given = paying(lambda work: work.on(Failed).when(guard).to(other))
    assert variations(given) == [f"tool:pay#1={fault}" for fault in faults]
    assert all(replay(given, [each]).outcome.state == "other" for each in variations(given))


def test_an_activity_with_no_calls_fails_with_the_code_itself_and_a_choice_may_test_it():
    sort = Choice("sort")
    rows = [sort.on(Failed).when(lambda log, f: f.code == "declined").to(other), sort.on(Failed).to(gave_up)]

    async def work(run, event) -> Ok:
        return Ok()

    given = Scenario(single(work, lambda work: [work.on(Failed).to(sort), rows]))
    assert variations(given) == ["state:work#1=permanent:declined"]
    assert rehearse(given, combinations=0).untaken == ()


def test_a_retry_on_a_timeout_is_found_to_charge_twice():
    def retried(work):
        return work.on(Failed).when(lambda log, f: f.code == "timeout").at_most(1).to(work, again=True)

    result = rehearse(paying(retried, invariants=[charged_once]), combinations=0)
    assert scripts(result) == {"charged_once": ("tool:pay#1=lost-reply:timeout",)}


@pytest.mark.slow
def test_a_code_that_may_belong_to_another_call_gives_only_a_possible_breach():
    def unpaid_if_declined(outcome, shop):
        return outcome.state != "other" or not shop.charges

    def declined(guard):
        return paying(
            lambda work: work.on(Failed).when(guard).to(other),
            calls=("pay", "post"),
            invariants=[unpaid_if_declined],
        )

    result = rehearse(declined(lambda log, f: f.code == "declined"), combinations=10)
    assert result and [each.script for each in result.possible] == [("tool:post#1=permanent:declined",)]
    assert "- possible, if that call can fail with that code, unpaid_if_declined" in str(result)
    pinned = rehearse(declined(lambda log, f: (f.name, f.code) == ("post", "declined")), combinations=0)
    assert (
        scripts(pinned) == {"unpaid_if_declined": ("tool:post#1=permanent:declined",)} and not pinned.possible
    )


def test_a_retry_after_beyond_patience_is_tried():
    given = paying(lambda work: recover(work, retry=Retry(patience=100), degraded=other))
    assert variations(given) == ["tool:pay#1=transient@101s"]
    assert replay(given, variations(given)).outcome.path == ["work", "other"]
    waited = replay(given, ["tool:pay#1=transient:http_429@90s"]).outcome
    assert (waited.state, round(waited.updated - waited.created)) == ("done", 90)


@pytest.mark.slow
def test_the_assistant_is_led_to_trim_by_an_overflow_and_by_a_rejection():
    history = tuple(Message(role=role, content="words " * 100) for role in ("user", "assistant") * 2)
    given = Scenario(
        lambda model: assistant(model, chat=False),
        UserQueryReceived(content="Hi", history=history),
        deps=lambda: ScriptedModel(default="Hello.", name="m"),
    )
    assert {"model:m#1=permanent:refusal", "model:m#1=permanent:http_400"} < set(variations(given))
    assert "trim" in replay(given, ["model:m#1=permanent:context_overflow"]).outcome.path
    result = rehearse(given, combinations=0)
    assert result and not [row for row in result.untaken if "trim" in row], result


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("tool:pay#1=choose:Useful", "Use one of: transient"),
        ("model:m#1=hang:timeout", "A kind may have a code"),
        ("model:m#1=transient@soon", "transient:http_429@60s"),
        ("model:m#1=choose:Useless", "The other choices were: model:m#1=choose:NotUseful"),
    ],
)
def test_a_variation_that_would_test_nothing_is_refused(fault, words):
    with pytest.raises(ValueError, match=words):
        replay(grading(), [fault])
