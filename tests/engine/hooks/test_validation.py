from decimal import Decimal

import pytest
from pydantic import BaseModel

from stateward.engine import Agent, FinalResponseReady, Machine, Retry, recover, state, tool
from stateward.engine.hooks import Validate
from stateward.engine.testing import ScriptedModel, tool_call
from tests.support.calls import agent_for, result_of
from tests.support.kit import Go, Ok, done, single


class Quote(BaseModel):
    price: float


def giving(value):
    return lambda: value


def positive(quote):
    if quote.price <= 0:
        raise ValueError("nothing is free")


@pytest.mark.parametrize(
    ("options", "good", "bad", "words"),
    [
        ({"schema": Quote}, {"price": 1}, {"cost": 1}, "price: Field required"),
        ({"schema": {"type": "array", "maxItems": 1}}, [1], [1, 2], "too long"),
        ({"minimum": 0, "maximum": 1_000}, 1_000, 1_000.5, "1000.5 is not between 0 and 1,000"),
        ({"minimum": 0}, 0, float("nan"), "nan is not between"),
        ({"maximum": 5}, 5, True, "must be a number, not bool"),
        ({"schema": Decimal, "maximum": 5}, "4.5", "5.5", "5.5 is not between"),
        ({"field": "lines.0.n", "maximum": 5}, {"lines": [{"n": 5}]}, {"lines": []}, "it is missing"),
        ({"check": str.isupper}, "A", "a", "did not pass the check isupper"),
        ({"check": lambda text: text.strip()}, "a", " ", "did not pass the check"),
        ({"schema": Quote, "check": positive}, {"price": 1}, {"price": 0}, "nothing is free"),
    ],
)
def test_a_tools_result_is_judged(options, good, bad, words):
    outcomes = []
    for value in (good, bad):
        look = tool(giving(value), name="look", repeatable=True)
        outcomes.append(
            agent_for(lambda run, look=look: run.call(look), Validate(**options, points=["tool"])).run(Go())
        )
    assert outcomes[0].status == "done"
    assert outcomes[1].event.kind == "invalid" and words in outcomes[1].event.message


@pytest.mark.parametrize("point", ["model", "output"])
def test_a_refused_answer_is_asked_for_again_with_the_reason(point):
    model = ScriptedModel('{"price": 900}', '{"price": 90}')

    @state
    async def answer(run, event):
        return FinalResponseReady(content=(await run.ask(model, "How much?")).text)

    machine = Machine(
        "m", answer.on(FinalResponseReady).to(done), recover(answer, retry=Retry(wait=0)), initial=answer
    )
    outcome = Agent(machine, hooks=[Validate(field="price", maximum=100, points=[point])]).run(Go())
    assert outcome.event.content == '{"price": 90}'
    assert "900 is not between" in model.requests[1].messages[-1].content


def test_text_stays_text_for_a_check_and_a_request_for_tools_is_not_an_answer():
    model = ScriptedModel("12", tool_call("look"))

    async def body(run):
        return [await run.ask(model, "?") for _ in range(2)]

    assert result_of(body, Validate(str, check=str.isdigit, points=["model"]))[0][0].text == "12"


def test_the_event_that_ends_a_run_is_judged_by_a_field():
    async def work(run, event):
        return Ok(n=event.n)

    agent = Agent(single(work), hooks=[Validate(field="n", maximum=3)])
    assert [agent.run(Go(n=n)).status for n in (3, 4)] == ["done", "failed"]


@pytest.mark.parametrize(
    "options", [{}, {"minimum": 2, "maximum": 1}, {"schema": {"type": "text"}}, {"check": 1}]
)
def test_a_validator_that_makes_no_sense_is_refused(options):
    with pytest.raises((TypeError, ValueError), match=r"Validate|JSON Schema"):
        Validate(**options)
