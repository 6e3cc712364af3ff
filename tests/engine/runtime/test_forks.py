import anyio
import pytest

from stateward.engine import (
    Agent,
    Final,
    Machine,
    State,
    state,
)
from tests.support.kit import Answer, Ok, asking, done
from tests.support.time import virtual


def shop(charged):
    async def charge(amount: int) -> None:
        charged.append(amount)

    @state(repeatable=True)
    async def pay(run, event):
        await run.call(charge, 5)
        return Ok()

    ask = State("ask")
    return Machine(
        "shop",
        ask.on(Answer).when(lambda log, e: e.text == "yes").to(pay),
        ask.on(Answer).to(Final("declined")),
        ask.after(100).to(Final("expired")),
        pay.on(Ok).to(done),
        initial=ask,
    )


@virtual
async def test_a_fork_takes_its_own_answer_names_its_parent_and_leaves_it_alone(location):
    """Field case: a fork must not reuse the old answer."""
    agent = Agent(shop(charged := []), store=location)
    await agent.arun(id="r")
    original = (await agent.asend("r", Answer(text="yes"))).records
    await anyio.sleep(1000)
    fork = await agent.afork("r", at=1)
    assert (fork.status, fork.forked_from, fork.repeats) == (
        "waiting",
        "r",
        ['the call charge {"amount": 5}'],
    )
    assert (await agent.asend(fork.id, Answer(text="no"))).path == ["ask", "declined"]
    assert (agent.get("r").records, charged) == (original, [5])


@virtual
async def test_a_fork_that_would_repeat_an_effect_waits_to_be_resumed(location):
    agent = Agent(shop(charged := []), store=location)
    await agent.asend("r", Answer(text="yes"), start=True)
    async with agent.serving():
        fork = await agent.afork("r", at=2, new_id="f")
        await anyio.sleep(1000)
    assert (fork.state, len(fork.repeats), charged) == ("pay", 1, [5])
    assert ((await agent.aresume("f")).status, charged) == ("done", [5, 5])


@virtual
async def test_a_fork_after_a_finished_call_carries_on_without_making_it_again(location):
    agent = Agent(shop(charged := []), store=location)
    original = await agent.asend("r", Answer(text="yes"), start=True)
    assert original.records[3].type == "ToolCallSucceeded"
    fork = await agent.afork("r", at=4)
    assert (fork.status, fork.repeats, charged) == ("done", [], [5])


def test_a_fork_outside_the_run_says_where_it_can_be():
    agent = Agent(asking())
    agent.run(id="r")
    with pytest.raises(ValueError, match="has records 1 to 1"):
        agent.fork("r", at=2)
