import pytest

from stateward.engine import Agent, Machine, Run, State, hook, state
from tests.support.families import items, joining
from tests.support.kit import Answer, Ok, done


def family(seen):
    """Three levels. The lowest waits, and then says who its relatives are from a hook and from a tool."""

    async def look(run: Run) -> None:
        seen.append((run.id, run.parent, run.root))

    @state
    async def work(run, event) -> Ok:
        await run.call(look)
        return Ok()

    work.on_enter(lambda run, event: look(run))
    ask = State("ask")
    lowest = Machine("lowest", ask.on(Answer).to(work), work.on(Ok).to(done), initial=ask)
    return joining(joining(lowest, over=items(0), name="middle"), over=items(0))


@pytest.mark.parametrize("id", ["top", "looks/1.0"])
def test_a_grandchild_that_is_woken_alone_knows_its_parent_and_root(location, id):
    seen = []
    with Agent(family(seen), store=location) as agent:
        [waiting] = agent.run(id=id).pending
    with Agent(family(seen), store=location) as agent:
        agent.send(waiting.id, Answer())
    assert seen == [(f"{id}/1.0/1.0", f"{id}/1.0", id)] * 2


def test_hooks_round_each_run_see_them():
    seen = set()

    @hook("before", "run")
    def look(call):
        seen.add((call.run.id, call.run.parent, call.run.root))

    Agent(family([]), hooks=[look]).run(id="r")
    assert seen == {("r", None, "r"), ("r/1.0", "r", "r"), ("r/1.0/1.0", "r/1.0", "r")}


def test_a_fork_is_the_root_of_its_own_family():
    seen = []
    agent = Agent(family(seen))
    agent.run(id="r")
    agent.send(agent.fork("r", new_id="whole").id, Answer())
    agent.send(agent.fork("r/1.0/1.0", new_id="alone").id, Answer())
    assert seen[::2] == [("whole/1.0/1.0", "whole/1.0", "whole"), ("alone", None, "alone")]
