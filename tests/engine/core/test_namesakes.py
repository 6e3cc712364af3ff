"""A message about two classes with one name says that there are two."""

import pytest
from pydantic import BaseModel, create_model

from stateward.engine import (
    Agent,
    DefinitionError,
    Each,
    Event,
    EventRefused,
    Joined,
    Machine,
    NotStorable,
    State,
    only_after,
    state,
)
from stateward.engine.core.codec import encode
from tests.support.kit import Ok, asking, done, single

REDEFINED = "Order was redefined"


def cell():
    class Order(Event):
        n: int = 0

    return Order


Old, New = cell(), cell()


@state
async def take(run, order: Old) -> Ok:
    return Ok()


def waiting():
    agent = Agent(asking(lambda ask: ask.on(Old).stay()))
    agent.run(id="r")
    return agent


@pytest.mark.parametrize("kind", [New, create_model("Rush", __base__=New)])
def test_a_refused_event(kind):
    with pytest.raises(EventRefused, match=REDEFINED):
        waiting().send("r", kind())


def test_a_class_from_another_module_is_named_with_its_module():
    with pytest.raises(EventRefused, match=r"billing:Order and \S+Order are two classes with one name"):
        waiting().send("r", create_model("Order", __base__=Event, __module__="billing")())


def test_an_event_that_is_only_of_the_wrong_type_is_not_said_to_be_redefined():
    with pytest.raises(EventRefused) as refused:
        waiting().send("r", Ok())
    assert "two classes" not in str(refused.value)


def test_an_event_for_a_child():
    each = Each("each", asking(lambda ask: ask.on(Old).stay()))
    agent = Agent(Machine("parent", each.on(Joined).to(done), initial=each))
    agent.run(id="r")
    with pytest.raises(EventRefused, match=REDEFINED):
        agent.send("r", New())


def test_a_first_event():
    with pytest.raises(EventRefused, match=REDEFINED):
        Agent(Machine("m", take.on(Ok).to(done), initial=take)).run(New())


def test_an_activitys_result_whether_declared_or_not():
    async def declared(run, event) -> Old:
        return New()

    for activity in (declared, lambda run, event: New()):
        work = state(activity)
        assert REDEFINED in Agent(Machine("m", work.on(Old).to(done), initial=work)).run().event.message


def test_a_question_to_the_log():
    outcome = Agent(single(lambda run, event: run.log.last(New))).run(Old())
    assert REDEFINED in outcome.event.message


def test_each_fault_of_a_definition():
    @state
    async def make(run, event) -> Old:
        return Old()

    with pytest.raises(DefinitionError) as error:
        Machine("m", make.on(New).to(take), take.on(Ok).to(done), initial=make)
    assert str(error.value).count(REDEFINED) == 3


def test_a_requirement():
    ask = State("ask")
    machine = Machine("m", ask.on(Old).to(done), initial=ask, require=only_after(done, New))
    assert REDEFINED in str(machine.check())


def test_a_field_that_would_be_read_back_as_the_other_class():
    old = create_model("Item", __base__=BaseModel)
    new = create_model("Item", __base__=BaseModel)
    holder = create_model("Holder", __base__=Event, item=(old, ...))
    with pytest.raises(NotStorable, match="Item was redefined"):
        encode(holder.model_construct(item=new()), 1_000)
    outcome = Agent(single(lambda run, event: holder(item=new()))).run()
    assert "was it redefined?" in outcome.event.message
